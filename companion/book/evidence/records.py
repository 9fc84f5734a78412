"""The two kinds of figures that a chapter does not compute: published and recorded ones."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from companion.book.home import resources
from companion.datasets import Dataset
from companion.features.backbones import timm_name
from companion.results import read_table, run_name

BENCHMARKS = {
    "cub": "CUB-200",
    "dtd": "DTD",
    "cars": "Stanford Cars",
    "aircraft": "FGVC-Aircraft",
    "indoor": "MIT Indoor",
}
USUAL: dict[str, Any] = {"backbone": "vgg16", "tune": "head", "recipe": "default", "seed": 0}
USUAL |= {"epochs": None, "flip": True}

# The defaults of the release that wrote format 1. They never change.
FORMAT_1: dict[str, Any] = {"class_token": False, "token_attention": 0, "reduce": None, "rate": 1}
FORMAT_1 |= {"backbone_rate": None, "svm_c": 10, "svm_loss": "hinge", "alpha": 100, "rank": 8}
FORMAT_1 |= {"matrix_sqrt": False, "signed_root": True, "out_features": 8192, "projection": 100}
FORMAT_1 |= {"normalize": "pooled", "loss": "hinge", "attention_weight": 0.4}
FORMAT_1_AUTO: dict[str, Any] = {"matrix_sqrt": True, "signed_root": False, "class_token": True}
FORMAT_1_AUTO |= {"token_attention": 5, "svm_loss": "squares"}


def live_title(data: Dataset) -> str:
    """What heads the numbers that a chapter computes as it runs."""
    kind = "synthetic" if data.protocol.synthetic else f"{len(data.classes)} classes"
    return f"Live: {data.name} ({kind})"


def published(paper: str, source: str) -> pd.DataFrame:
    """The numbers of one table or figure, such as `published("nakka", "Table 1")`."""
    table = pd.read_csv(resources() / "data" / "published.csv")
    return table[(table["paper"] == paper) & (table["source"] == source)].reset_index(drop=True)


def kong(source: str, quantity: str) -> pd.DataFrame:
    """One quantity of a table or figure of Kong & Fowlkes, on CUB-200, under its name."""
    table = published("kong", source)
    rows = table[(table["quantity"] == quantity) & (table["dataset"] == "cub")]
    return rows.rename(columns={"value": quantity})


def recorded(name: str = "results") -> dict[str, pd.DataFrame]:
    """The table `name` of each recorded run on real photographs that has it, by the run's name."""
    paths = sorted((resources() / "data" / "results").glob(f"*/{name}.csv"))
    tables = {path.parent.name: read_table(path) for path in paths}
    return {run: with_names(t) for run, t in tables.items()} if name == "results" else tables


def tuned(name: str) -> dict[str, pd.DataFrame]:
    """The table `name` of each bilinear model that Kong's recipe tuned, by its run and size."""
    paths = sorted((resources() / "data" / "results").glob(f"*/tuned-vgg16-*/{name}.csv"))
    return {tuned_title(p.parts[-3], p.parts[-2].rpartition("-")[2]): read_table(p) for p in paths}


def tuned_title(run: str, size: int | str) -> str:
    return f"{run}, tuned, {size} px"


def sources(
    data: Dataset,
    live: pd.DataFrame,
    kept: Mapping[str, pd.DataFrame],
    paper: pd.DataFrame | None = None,
    benchmark: str = BENCHMARKS["cub"],
) -> dict[str, pd.DataFrame]:
    """This run's table, the recorded ones and the paper's, each under a title that says which."""
    tables = {live_title(data): live} | {f"Recorded: {run}": table for run, table in kept.items()}
    if paper is not None:
        tables[f"Published: {benchmark}"] = paper
    return {title: table for title, table in tables.items() if len(table)}


def select(table: pd.DataFrame, method: str, **wanted: Any) -> pd.DataFrame:
    """The runs that were asked for as `method`, with no option set on purpose but those `wanted`.

    The settings are `USUAL` unless they are `wanted` too, where `...` takes any value. The image
    size is left free, since each recorded run has its own.
    """
    names = [re.split(r", (\w+)=[^,]*", name) for name in table["name"]]
    chosen = [asked == method and set(rest) - {""} <= set(wanted) for asked, *rest in names]
    rows = table.loc[chosen]
    for name, value in (USUAL | wanted).items():
        if value is not ...:
            column = rows.reindex(columns=[name])[name]
            value = timm_name(value) if name == "backbone" else value
            rows = rows[column.isna() if value is None else column == value]
    return rows


def with_names(table: pd.DataFrame) -> pd.DataFrame:
    """Results with a `name` in every row. Format 1 wrote none, so its defaults give them."""

    def name(row: dict[Any, Any]) -> str:
        pooling, paper = row["method"].removeprefix("att-"), row["recipe"] == "paper"
        kong = pooling in ("fc", "bilinear", "maclaurin", "sketch", "lrbp")
        usual = FORMAT_1 | {
            "relu": kong or not (paper or pooling in ("netbow", "netvlad", "fisher")),
            "attention_relu": kong or pooling == "fisher" or not paper,
            "words": 4096 if pooling == "netbow" else 64,
            "penalty": float(f"{1e-4 * min(1, 50 / row['classes']) ** 2:.2g}"),
        }
        asked, given = row["method"], {k: row[k] for k in usual if pd.notna(row.get(k))}
        if asked == "bilinear" and FORMAT_1_AUTO.items() <= given.items():
            asked, usual = "auto", usual | FORMAT_1_AUTO | {"reduce": 256}
        given |= {"projection": None} if pooling == "lrbp" and "projection" not in given else {}
        return run_name(asked, {k: v for k, v in given.items() if v != usual[k]})

    rows = table.to_dict("records")
    known = table["dataset"].where(table["dataset"].isin(BENCHMARKS))  # nor had it this column
    table = table.assign(benchmark=table.get("benchmark", known).fillna(known))
    return table.assign(name=[r["name"] if pd.notna(r.get("name")) else name(r) for r in rows])
