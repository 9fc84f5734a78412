"""Runs set beside each other: live, recorded and published, and one method's lead over another."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from companion import results
from companion.book.evidence import ledger, records
from companion.datasets import Dataset
from companion.features.backbones import BACKBONES

SECOND_ORDER = "(att-)?(bilinear.*|lrbp(, loss=hinge)?)|auto.*"  # the names of chapter 10's runs


def _recorded_runs(methods: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    for setting in ledger.recorded():
        rows = pd.concat([setting.select(method) for method in methods])
        if rows["method"].nunique() > 1:  # one alone compares with nothing
            yield setting.name, rows


def panels(
    data: Dataset, live: pd.DataFrame, published: pd.DataFrame, name: str | None = None
) -> dict[str, pd.DataFrame]:
    """Live, recorded and published accuracies, each under a title that says which it is.

    The recorded tables are those kept as `name`, or else the default runs of the live methods. The
    published rows are those nearest to `data`: its own if there are any, else CUB's without boxes.
    """
    kept = records.recorded(name) if name else dict(_recorded_runs(list(live["method"])))
    published = published[published["quantity"] == "accuracy"].rename(columns={"value": "accuracy"})
    for dataset, boxes in [(data.protocol.benchmark, data.boxes), ("cub", False)]:
        rows = published[(published["dataset"] == dataset) & (published["boxes"].eq(True) == boxes)]
        if len(rows):
            break
    benchmark = records.BENCHMARKS[str(dataset)] + (", with boxes" if boxes else "")
    return records.sources(data, live, kept, rows, benchmark)


def leads(tables: Mapping[str, pd.DataFrame], pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """For each table and pair of methods, the first's lead, with the ledger's verdict on ours."""
    found = []
    for source, table in tables.items():
        for names in pairs:
            first, second = (table[table["method"] == name] for name in names)
            if len(first) and len(second):
                lead = {"ours": first["accuracy"].mean() - second["accuracy"].mean()}
                lead = ledger.compare(first, second) if "correct" in table else lead
                found.append({"source": source, "pair": " − ".join(names)} | lead)
    columns = ["source", "pair", "ours", "low", "high", "verdict"]
    return pd.DataFrame(found, columns=columns).rename(columns={"ours": "difference"})


def gains(table: pd.DataFrame) -> pd.DataFrame:
    """Each frozen run's paired gain over the linear probe of the same backbone, size and images.

    Of several probes, the best counts. Of the papers' own backbone, only the second-order runs of
    chapter 10 are kept.
    """
    short, found = {name: key for key, name in BACKBONES.items()}, []
    table = table[(table["tune"] == "head") & table["flip"] & (table["seed"] == 0)]
    # A second look has a view of its own, so it faces the probe that has the largest.
    twice = table.reindex(columns=["second_look"])["second_look"].eq(True)
    largest = table[table["method"] == "probe"].sort_values("image_size").groupby("backbone").last()
    size, resize = (
        table[name].mask(twice, table["backbone"].map(largest[name]))
        for name in ("image_size", "resize")
    )
    looks = table["image_size"].map(", {:g} px".format).where(size != table["image_size"])
    table = table.assign(image_size=size, resize=resize, name=table["name"] + looks.fillna(""))
    keys = ["backbone", "image_size", "dataset", "boxes", "resize", "train", "test"]
    for (backbone, side, *_), rows in table.groupby(keys, sort=False):
        probes = rows[rows["method"] == "probe"].sort_values("accuracy", kind="stable")
        if probes.empty:
            continue
        others = rows.drop(probes.index).sort_values("accuracy")
        if backbone == BACKBONES["vgg16"]:
            others = others[others["name"].str.fullmatch(SECOND_ORDER)]
        probe = results.unpack(probes["correct"].iloc[-1])
        found += [
            {"backbone": f"{short.get(backbone, backbone)}, {side:g} px"}
            | {name: row[name] for name in ("name", "method", "accuracy", "head_megabytes")}
            | results.paired(results.unpack(row["correct"]), probe)
            for row in pd.concat([probes.tail(1), others]).to_dict("records")
        ]
    return pd.DataFrame(found)


def contenders(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The frozen runs of the papers' methods, and of `auto` and its probe, each under a title."""
    methods = "gap", "attention", "netvlad", "att-netvlad", "fisher", "bilinear", "sketch", "lrbp"
    papers = pd.concat([records.select(table, method).tail(1) for method in methods])
    papers = pd.concat([papers, table[table["name"] == "lrbp, loss=hinge"].head(1)])
    modern = gains(table[table["backbone"] == BACKBONES["dinov2"]])
    modern = modern[modern["name"].str.match("probe|auto(?!.*second_look)")]
    return {
        f"on vgg16, {papers['image_size'].max()} px": papers,
        "on dinov2": modern,
    }
