"""Chapter 11's tables as text: the published figures, ours, and the ledger."""

from collections.abc import Sequence

import pandas as pd

from companion.book.evidence import ledger, records
from companion.book.evidence.ledger import Setting

MISSING = "–"


def printed(paper: str, source: str, index: str = "method") -> pd.DataFrame:
    """A published table's accuracies in per cent, with a column for each dataset."""
    rows = records.published(paper, source).query("quantity == 'accuracy'")
    names = (
        rows["method"] + (" (" + rows["note"] + ")").fillna("")
        if index == "method"
        else rows[index]
    )
    rows = rows.assign(
        **{index: names},
        cell=[f"{100 * value:.2f}".removesuffix("0") for value in rows["value"]],
        published=rows["dataset"] + rows["boxes"].map({True: ", boxes", False: ""}),
    )
    table = rows.pivot_table("cell", index, "published", ", ".join, MISSING, sort=False)
    order = [f"{name}{box}" for box in (", boxes", "") for name in records.BENCHMARKS]
    table = table.filter(order).rename_axis(index=None, columns="published, %")
    return table.rename(index=lambda name: f"{name:g}" if isinstance(name, float) else name)


def _cell(rows: pd.DataFrame, quantity: str) -> str:
    if rows.empty:
        return MISSING
    row = rows.iloc[0]
    if quantity == "accuracy":
        return f"{100 * row['accuracy']:.1f} ({100 * row['low']:.1f}–{100 * row['high']:.1f})"
    return f"{row[quantity]:.3g}"


def measured(
    settings: Sequence[Setting], methods: Sequence[str], quantity: str = "accuracy"
) -> pd.DataFrame:
    """A column for each setting that ran any of `methods`: per cent and interval, or a size."""
    table = pd.DataFrame(
        {s.name: [_cell(s.mean(method), quantity) for method in methods] for s in settings},
        index=methods,
    ).rename_axis(columns="ours, %" if quantity == "accuracy" else None)
    return table.loc[:, (table != MISSING).any()]


def lambdas(settings: Sequence[Setting]) -> pd.DataFrame:
    """Nakka's Table 4, published and measured."""
    table = printed("nakka", "Table 4", "attention_weight").add_prefix("published: ")
    for setting in settings:
        runs = [setting.mean("att-netvlad", attention_weight=w, flip=False) for w in ledger.LAMBDAS]
        if any(map(len, runs)):
            table[setting.name] = [_cell(rows, "accuracy") for rows in runs]
    return table.rename_axis(index="λ", columns=None)


def _figure(value: float, unit: str) -> str:
    if pd.isna(value):
        return MISSING
    forms = {"points": f"{100 * value:+z.1f}", "%": f"{value:.0%}", "times": f"{value:.0f}×"}
    return forms.get(unit, f"{value:.2f}")


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    """One setting's `ledger.ledger` as text."""
    text = {
        name: [_figure(*pair) for pair in zip(rows[name], rows["unit"], strict=True)]
        for name in ("published", "ours", "low", "high")
    }
    table = rows.assign(**text).set_index("claim")
    table["95% interval"] = (table["low"] + " to " + table["high"]).where(
        table["low"] != MISSING, MISSING
    )
    table["seeds"] = table["seeds"].map("{:g}".format).replace("nan", MISSING)
    return table[["verdict", "ours", "95% interval", "seeds", "published", "unit"]]
