"""Accuracies with their intervals, and the tidy table that keeps them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import NDArray

from companion.system.cache import cache_dir
from companion.system.errors import InputError
from companion.system.files import atomic, legible
from companion.system.outputs import writing

Z = 1.959964  # 95% of a normal variable lies within this many standard deviations
FORMULA = r"^(?=[=+\-@\t\r'])"  # text that a spreadsheet would run, or whose quote it would eat


def accuracy(
    correct: NDArray[np.bool_], weights: NDArray | None = None, groups: NDArray | None = None
) -> dict[str, float]:
    """`accuracy` with Wilson's 95% interval, `low` to `high`, over the draw of test images.

    Images that share a number in `groups` show one scene, and are taken to be one draw.
    """
    weights = np.ones(len(correct)) if weights is None else weights
    mean = float(np.average(correct, weights=weights))
    draws = weights if groups is None else np.bincount(groups, weights)
    count = draws.sum() ** 2 / np.square(draws).sum()  # unequal weights count for fewer images
    pull = Z**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = max(0.0, centre - reach), min(1.0, centre + reach)
    return {"accuracy": mean, "low": min(low, mean), "high": max(high, mean)}


def paired(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> dict[str, float]:
    """The `difference` in accuracy of two models on the same images, with its 95% interval.

    Only images on which they disagree carry information, so this is far narrower than the two
    separate intervals suggest. Half an image is added to each of the four outcomes (Agresti and
    Min's interval), so that it never has zero width.
    """
    wins, losses, count = (first & ~second).sum(), (second & ~first).sum(), len(first) + 2
    centre = (wins - losses) / count
    reach = Z * math.sqrt(((wins + losses + 1) / count - centre**2) / count)
    difference = (wins - losses) / len(first)
    return {"difference": float(difference), "low": centre - reach, "high": centre + reach}


def over_seeds(runs: pd.DataFrame, value: str = "accuracy") -> dict[str, float]:
    """The mean `value` of a row for each seed, with a 95% interval over both seeds and images.

    Student's interval over the seeds and the rows' own, `low` to `high`, add as squares.
    """
    from scipy.stats import t

    mean, count = runs[value].mean(), len(runs)
    seeds = t.ppf(0.975, count - 1) * runs[value].sem() if count > 1 else 0
    below, above = (math.hypot(runs[end].mean() - mean, seeds) for end in ("low", "high"))
    least = 0 if value == "accuracy" else -1
    return {
        value: mean,
        "low": max(least, mean - below),
        "high": min(1, mean + above),
        "seeds": count,
    }


def lead(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, float]:
    """`paired` for two methods' rows of results, `over_seeds` that both have."""
    both = pd.merge(*(rows[["seed", "correct"]] for rows in (first, second)), on="seed")
    cells = both[["correct_x", "correct_y"]].to_numpy()
    return over_seeds(pd.DataFrame([paired(*map(unpack, pair)) for pair in cells]), "difference")


def summary(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of a sweep's rows, each method's accuracy and each pair's difference, over the seeds."""
    means, leads = [], []
    for dataset, rows in runs.groupby("dataset", sort=False):
        methods = list(rows.groupby("name", sort=False))
        means += [{"dataset": dataset, "name": name} | over_seeds(some) for name, some in methods]
        for (before, theirs), (name, some) in combinations(methods, 2):
            leads.append({"dataset": dataset, "name": name, "less": before} | lead(some, theirs))
    return pd.DataFrame(means), pd.DataFrame(leads)


def pack(correct: NDArray[np.bool_]) -> str:
    """Which test images were right, as a table's cell: `<count>x<bits in hexadecimal>`."""
    return f"{len(correct)}x{np.packbits(correct).tobytes().hex()}"


def unpack(cell: str) -> NDArray[np.bool_]:
    count, bits = cell.split("x")
    return np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=int(count)) == 1


def interval(row: Mapping[str, Any]) -> str:
    """An `accuracy` with its `low` and `high`, in words."""
    return f"{row['accuracy']:.1%} (95% interval {row['low']:.1%} to {row['high']:.1%})"


def run_name(method: str, departures: Mapping[str, Any]) -> str:
    """What a run is found by: the method asked for, and the options that were set on purpose."""
    spelled = {k: f"{v:g}" if isinstance(v, float) else v for k, v in departures.items()}
    return ", ".join([method, *(f"{name}={value}" for name, value in spelled.items())])


def to_csv(table: pd.DataFrame) -> str:
    """A table as CSV in which text stays text: what looks like a formula gets a leading quote."""
    return legible(table.replace(FORMULA, "'", regex=True).to_csv(index=False, lineterminator="\n"))


def write_table(table: pd.DataFrame, path: Path, receipt: bool = False) -> None:
    """Save `to_csv`. With a `receipt`, `outputs.claim` will see if someone edits the file."""
    with (writing if receipt else atomic)(path) as scratch:
        text = to_csv(table)  # without the byte-order mark, Excel takes UTF-8 for a code page
        scratch.write_text(text, "utf-8" if text.isascii() else "utf-8-sig", newline="")


def read_table(path: Path) -> pd.DataFrame:
    """What `write_table` wrote. Labels such as `007` and `NA` come back as they went in."""
    text = dict.fromkeys(("dataset", "label", "run", "version"), str)
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    return table.replace("^'", "", regex=True)


def read_results(path: Path) -> pd.DataFrame:
    """A `results.csv`, or an empty table if there is none yet."""
    if not path.exists():
        return pd.DataFrame({"run": []})
    with suppress(ValueError):  # not text, or not a table
        if {"method", "run", "correct"} <= set(table := read_table(path)):
            return table
    raise InputError(f"{path} is not a table of this package's results. Choose another output.")


def record(row: dict[str, Any], path: Path) -> None:
    """Add a row to a `results.csv`, in place of any earlier one with the same `run`."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "results.lock"):  # two notebooks may share one output
        rows = [old for old in read_results(path).to_dict("records") if old["run"] != row["run"]]
        table = pd.DataFrame([*rows, row]).convert_dtypes()
        write_table(table[[*table.columns.drop(["run", "correct"]), "run", "correct"]], path)
