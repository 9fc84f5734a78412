"""The tables and figures of chapters 10 and 11, which set runs beside each other."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from companion import results
from companion.backbones import BACKBONES
from companion.book import ledger, records
from companion.book.ledger import Setting
from companion.book.theme import color
from companion.methods import AUTO, AUTO_OPTIONS, default_options

TINTS = {ledger.HOLDS: "#CCDDAA", ledger.FAILS: "#FFCCCC", ledger.UNDECIDED: "#EEEEBB"}
MISSING = "–"


def _label(method: str, options: dict[str, Any]) -> str:
    """A method with the options that are not at their defaults, in short where they are auto's."""
    shared = {name: value for name, value in AUTO_OPTIONS.items() if name != "reduce"}
    if method == AUTO["method"] and shared.items() <= options.items():
        method, options = "auto's head", {k: v for k, v in options.items() if k not in shared}
    words = [
        k if v is True else f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}"
        for k, v in options.items()
    ]
    return ", ".join([method, *words])


def gains(table: pd.DataFrame) -> pd.DataFrame:
    """Each frozen run's paired gain over the linear probe of the same backbone, size and images.

    Of several probes, the best counts. Of the papers' own backbone, only the second-order runs of
    chapter 10 are kept.
    """
    short, found = {name: key for key, name in BACKBONES.items()}, []
    table = table[(table["tune"] == "head") & table["flip"] & (table["seed"] == 0)]
    keys = ["backbone", "image_size", "dataset", "boxes", "resize", "train", "test"]
    for (backbone, size, *_), rows in table.groupby(keys, sort=False):
        probes = rows[rows["method"] == "probe"].sort_values("accuracy", kind="stable")
        if probes.empty:
            continue
        probe = probes.iloc[-1]
        others = rows.drop(probes.index).sort_values("accuracy")
        for row in pd.concat([probes.tail(1), others]).to_dict("records"):
            defaults = default_options(row["method"], row["classes"]).items()
            changed = {k: row[k] for k, v in defaults if pd.notna(row.get(k)) and row[k] != v}
            ours = row["method"].endswith(("probe", "bilinear", "lrbp")) and set(changed) <= set(
                AUTO_OPTIONS
            )
            if ours or backbone != BACKBONES["vgg16"]:
                found.append(
                    {"backbone": f"{short.get(backbone, backbone)}, {size} px"}
                    | {"model": _label(row["method"], changed)}
                    | {name: row[name] for name in ("method", "accuracy", "head_megabytes")}
                    | results.paired(
                        results.unpack(row["correct"]), results.unpack(probe["correct"])
                    )
                )
    return pd.DataFrame(found)


def over_the_probe(table: pd.DataFrame, title: str) -> Figure:
    """A table of `gains`, with each run's accuracy and the size of its head."""
    groups = table.groupby("backbone", sort=False)
    heights = groups.size() + 0.8
    size = 8.6, 1 + 0.24 * heights.sum() + 0.25 * len(heights)
    figure, axes = plt.subplots(
        len(heights), figsize=size, height_ratios=heights, sharex=True, squeeze=False
    )
    for ax, (backbone, rows) in zip(axes[:, 0], groups, strict=True):
        for y, row in enumerate(rows.to_dict("records")):
            shade = color(row["method"])
            if row["method"] != "probe":
                ax.hlines(y, 100 * row["low"], 100 * row["high"], color=shade)
            ax.plot(100 * row["difference"], y, "o", color=shade)
            facts = f"{row['accuracy']:.1%}, {row['head_megabytes']:.2f} MB"
            ax.text(1.02, y, facts, transform=ax.get_yaxis_transform(), va="center", fontsize=8)
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set_yticks(range(len(rows)), rows["model"])
        ax.set_ylim(len(rows) - 0.4, -0.6)
        ax.set_title(str(backbone), loc="left")
    ax.set_xlabel("gain over the probe, points (paired 95% interval)")
    figure.suptitle(title)
    return figure


def sizes(table: pd.DataFrame, title: str) -> Figure:
    """Accuracy against the size of the head, on frozen backbones: the papers' methods and auto."""
    methods = "gap", "attention", "netvlad", "att-netvlad", "fisher", "bilinear", "sketch", "lrbp"
    papers = pd.concat([records.select(table, method).tail(1) for method in methods])
    modern = gains(table[table["backbone"] == BACKBONES[str(AUTO["backbone"])]])
    modern = modern[modern["model"].str.match("probe|auto")]
    figure, ax = plt.subplots(figsize=(7.5, 4))
    for marker, rows in (("o", papers.assign(model=papers["method"])), ("s", modern)):
        for row in rows.to_dict("records"):
            place = row["head_megabytes"], 100 * row["accuracy"]
            ax.plot(*place, marker, color=color(row["method"]))
            label = "probe" if row["method"] == "probe" else row["model"]
            ax.annotate(label, place, (6, 0), textcoords="offset points", va="center", fontsize=8)
    ax.plot([], [], "s", color="0.4", label=f"on {', '.join(modern['backbone'].unique())}")
    ax.plot([], [], "o", color="0.4", label=f"on vgg16, {papers['image_size'].max()} px")
    ax.set(xscale="log", xlabel="size of the head, MB", ylabel="test accuracy, %", title=title)
    ax.margins(x=0.1, y=0.1)
    ax.legend(loc="lower right")
    return figure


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
        {s.name: [_cell(s.select(method), quantity) for method in methods] for s in settings},
        index=methods,
    ).rename_axis(columns="ours, %" if quantity == "accuracy" else None)
    return table.loc[:, (table != MISSING).any()]


def lambdas(settings: Sequence[Setting]) -> pd.DataFrame:
    """Nakka's Table 4, published and measured."""
    table = printed("nakka", "Table 4", "attention_weight").add_prefix("published: ")
    for setting in settings:
        runs = [
            setting.select("att-netvlad", attention_weight=w, flip=False) for w in ledger.LAMBDAS
        ]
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
    return table[["verdict", "ours", "95% interval", "published", "unit"]]


def verdicts(rows: pd.DataFrame) -> Figure:
    """Ledgers at a glance: a row for each claim, and a column for each setting."""
    claims, names = pd.Index(rows["claim"].unique()), pd.Index(rows["setting"].unique())
    size = min(9, 3.4 + 1.5 * len(names)), 1 + 0.27 * len(claims)
    figure, ax = plt.subplots(figsize=size)
    text = min(8, 45 / len(names))
    x, y = names.get_indexer(rows["setting"]), claims.get_indexer(rows["claim"])
    ax.barh(y, 0.96, 0.9, x - 0.48, color=[TINTS.get(v, "#F2F2F2") for v in rows["verdict"]])
    for place, verdict in zip(np.column_stack([x, y]), rows["verdict"], strict=True):
        ax.text(place[0], place[1], verdict, ha="center", va="center", fontsize=text)
    ax.set_xticks(range(len(names)), [name.replace(", ", ",\n") for name in names], fontsize=text)
    ax.set_yticks(range(len(claims)), claims)
    ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(claims) - 0.5, -0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    figure.suptitle("Which claims hold?")
    return figure
