"""The two kinds of figures that a chapter does not compute: published and recorded ones."""

import pandas as pd

from companion.book.chapters import resources
from companion.results import read_table


def published(paper: str, source: str) -> pd.DataFrame:
    """The numbers of one table or figure, such as `published("nakka", "Table 1")`."""
    table = pd.read_csv(resources() / "data" / "published.csv")
    return table[(table["paper"] == paper) & (table["source"] == source)].reset_index(drop=True)


def recorded(name: str = "results") -> dict[str, pd.DataFrame]:
    """The table `name` of each recorded run on real photographs that has it, by the run's name."""
    paths = sorted((resources() / "data" / "results").glob(f"*/{name}.csv"))
    return {path.parent.name: read_table(path) for path in paths}
