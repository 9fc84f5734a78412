"""The papers' claims, the margins that decide them, and the verdicts that follow from a run."""

from collections.abc import Callable, Container, Iterator, Mapping
from copy import replace
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from companion import results
from companion.book.evidence import records
from companion.methods.spec import PAPER_TUNES
from companion.methods.table import METHODS

# The margins come from the papers' words. Fitting one to a verdict would void the ledger.
GAIN = 0.01  # a gain in accuracy smaller than this is not worth a claim
MATCH = 0.02  # a loss in accuracy smaller than this counts as a match
STEEP = 2.0  # times the paper's own ratio of the second eigenvalue to the first
CORRELATION = 0.7  # the rank correlation of a "good guide"
SMALLER, MANY = 100.0, 196  # times; a ratio that Kong claims for about 200 classes
SEEDS = 3  # the fewest that can tell against a paper

HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "undecided"
NOT_SEEN, NOT_RUN, NOT_CLAIMED = "not seen here", "not run", "not claimed"
LAMBDAS = (0.0001, 0.01, 0.4, 1.0)  # Nakka's Table 4
TABLE_4_EPOCHS = 20
TABLES = ("05_spectrum", "05_ranks", "08_grid")
TUNES = {"head": "frozen", "last-block": "last block tuned", "all": "all tuned"}
TUNES |= {"paper": "papers' recipes"}
Finding = dict[str, Any]  # `ours`, `low`, `high` and `verdict`


@dataclass(frozen=True, eq=False)
class Setting:
    """Rows of results that differ only in the method, its options and the seed, so they compare."""

    name: str
    rows: pd.DataFrame
    dataset: str  # the published benchmark that stands nearest, with or without `boxes`
    boxes: bool
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def select(self, method: str, **options: Any) -> pd.DataFrame:
        """The method's row for each seed, at its default options but for `options`."""
        free: dict[str, Any] = dict.fromkeys(("backbone", "tune", "recipe", "epochs", "seed"), ...)
        if self.rows["tune"].iloc[0] != "head":  # a tuned run may have chosen its own rate
            free["backbone_rate"] = ...
        if method == "lrbp":  # the paper's, and not the package's default
            free["loss"] = "hinge"
        return records.select(self.rows, method, **free | options).drop_duplicates(
            "seed", keep="last"
        )

    def mean(self, method: str, **options: Any) -> pd.DataFrame:
        """`select` as at most one row, whose accuracy and interval are over the seeds."""
        rows = self.select(method, **options)
        return rows.head(1).assign(**results.over_seeds(rows)) if len(rows) else rows

    def cut(self, name: str, rank: int, projection: int | None) -> pd.DataFrame:
        """One row of a `spectra.grid`, if it is there."""
        if (table := self.tables.get(name)) is None:
            return pd.DataFrame()
        chosen = (table["rank"] == rank) & (table["projection"].fillna(0) == (projection or 0))
        return table[chosen].assign(seed=self.select("bilinear")["seed"].min())


def settings(
    name: str, table: pd.DataFrame, tables: Mapping[str, pd.DataFrame] | None = None
) -> Iterator[Setting]:
    """Split one backbone's results into settings, frozen ones first.

    `tables` describe a bilinear model, and go to the first setting that has one.
    """
    if table.empty:
        return
    table = table.reindex(columns=table.columns.union(["epochs", "reduce"]))
    # Kong's FC baseline has a size of its own, and is still compared with the others.
    size = table["image_size"].where(table["method"] != "fc", table["image_size"].max())
    # Each paper's recipe has its own cut and view, and Table 4 its own length. No claim compares
    # across those, so together they are one setting.
    pooling, own = table["method"].str.removeprefix("att-"), table["recipe"] == "paper"
    paper = pooling.map({name: row.paper for name, row in METHODS.items()})
    own &= table["tune"] == paper.map(PAPER_TUNES)
    own &= (paper == "kong") | (table["resize"] == "squash")
    short = own & ~table["flip"] & (table["epochs"] == TABLE_4_EPOCHS)
    shared = table.assign(
        tune=table["tune"].mask(own, "paper").map(list(TUNES).index),
        size=-size,
        epochs=table["epochs"].mask(short).fillna(0),
        resize=table["resize"].mask(own, ""),
    )[["tune", "size", "epochs", "recipe", "dataset", "boxes", "resize", "train", "test"]]
    for _, rows in table.groupby([shared[key] for key in shared]):
        first = shared.loc[rows.index[0]]
        tune = list(TUNES)[first["tune"]]
        words = [name, TUNES[tune], f"{-first['size']} px"]
        words += [first["dataset"]] * (table["dataset"].nunique() > 1)
        words += ["boxes"] * bool(first["boxes"])
        if tune != "paper":
            words += ["paper recipe"] * (first["recipe"] == "paper")
            words += [first["resize"]] * (table["resize"][~own].nunique() > 1)
        words += [f"{first['epochs']:g} epochs"] * bool(first["epochs"])
        facts = rows.reindex(columns=["benchmark", "cropped"]).iloc[0]
        dataset = facts["benchmark"] if pd.notna(facts["benchmark"]) else "cub"
        boxes = bool(first["boxes"]) or facts["cropped"] == True  # noqa: E712
        cuts = tables if tables and (rows["method"] == "bilinear").any() else {}
        tables = None if cuts else tables
        yield Setting(", ".join(words), rows, dataset, boxes, cuts)


def recorded() -> list[Setting]:
    """The settings of every recorded run on the papers' backbone."""
    kept, found = {name: records.recorded(name) | records.tuned(name) for name in TABLES}, []

    def cuts(title: str) -> dict[str, pd.DataFrame]:
        return {name: tables[title] for name, tables in kept.items() if title in tables}

    for run, table in records.recorded().items():
        tested = table.reindex(columns=["validation"])["validation"].isna()
        rows = table[table["backbone"].str.startswith("vgg16") & tested]
        for setting in settings(run, rows, cuts(run)):
            full = setting.select("bilinear", recipe="paper", tune="all")
            own = cuts(records.tuned_title(run, full["image_size"].max()))
            found.append(replace(setting, tables=own or setting.tables))
    return found


def judge(
    ours: float, low: float, high: float, above: float, below: float, seeds: float = 1
) -> Finding:
    """A claim holds if its interval lies above `above`, and fails if it lies below `below`."""
    verdict = HOLDS if low > above else _against(seeds) if high < below else UNDECIDED
    return {"ours": ours, "low": low, "high": high, "verdict": verdict, "seeds": seeds}


def _against(seeds: float) -> str:
    return FAILS if seeds >= SEEDS else NOT_SEEN


def compare(
    first: pd.DataFrame, second: pd.DataFrame, above: float = 0, below: float = GAIN
) -> Finding:
    """`judge` one method's lead over another on the seeds that both have: by default, as a gain."""
    if first.empty or second.empty or not set(first["seed"]) & set(second["seed"]):
        return {"verdict": NOT_RUN}
    lead = results.lead(first, second)
    return judge(lead["difference"], lead["low"], lead["high"], above, below, lead["seeds"])


def _unless(claimed: bool, found: Finding) -> Finding:
    """Keep the figure, but give no verdict on what a paper doesn't claim."""
    return found if claimed or found["verdict"] == NOT_RUN else found | {"verdict": NOT_CLAIMED}


def _on_birds(test: Callable[[Setting], Finding]) -> Callable[[Setting], Finding]:
    return lambda setting: _unless(setting.dataset == "cub", test(setting))


def _printed(paper: str, source: str, setting: Setting) -> pd.DataFrame:
    rows = records.published(paper, source)
    boxes = setting.boxes and rows["boxes"].any()
    return rows[(rows["dataset"] == setting.dataset) & (rows["boxes"] == boxes)]


def _gap(rows: pd.DataFrame, column: str, first: Any, second: Any) -> float:
    values = rows[rows["quantity"] == "accuracy"].set_index(column)["value"]
    return values.get(first, np.nan) - values.get(second, np.nan)


def _duel(
    paper: str, source: str, first: str, second: str, beats: bool = True
) -> Callable[[Setting], Finding]:
    def test(setting: Setting) -> Finding:
        margins = (0, GAIN) if beats else (-MATCH, -MATCH)
        found = compare(setting.select(first), setting.select(second), *margins)
        published = _gap(_printed(paper, source, setting), "method", first, second)
        claimed = published > 0 if beats else pd.notna(published)
        return _unless(claimed, found) | {"published": published}

    return test


def _flat(setting: Setting) -> Finding:
    """Every other λ against the paper's 0.4, in both directions. The largest change is shown."""
    runs = {w: setting.select("att-netvlad", attention_weight=w, flip=False) for w in LAMBDAS}
    printed, others = _printed("nakka", "Table 4", setting), [w for w in LAMBDAS if w != 0.4]
    published = {
        "published": max((_gap(printed, "attention_weight", w, 0.4) for w in others), key=abs)
    }
    pairs = [(runs[w], runs[0.4]) for w in others]
    found = [compare(*pair, -MATCH, -MATCH) for pair in pairs]
    verdicts = {f["verdict"] for f in found}
    verdicts |= {compare(b, a, -MATCH, -MATCH)["verdict"] for a, b in pairs}
    verdict = next(v for v in (NOT_RUN, FAILS, NOT_SEEN, UNDECIDED, HOLDS) if v in verdicts)
    largest = {} if verdict == NOT_RUN else max(found, key=lambda f: abs(f["ours"]))
    return _unless(len(printed) > 0, largest | {"verdict": verdict}) | published


def _steep(setting: Setting) -> Finding:
    """That most eigenvalues are small, or that ten hold most, is true of shuffled labels too."""
    if (table := setting.tables.get("05_spectrum")) is None:
        return {"verdict": NOT_RUN}
    ours, published = (
        largest.iloc[1] / largest.iloc[0]
        for largest in (
            table["mean"].nlargest(2),
            records.kong("Fig 2", "eigenvalue")["eigenvalue"].nlargest(2),
        )
    )
    verdict = HOLDS if ours < STEEP * published else NOT_SEEN
    return {"ours": ours, "published": published, "verdict": verdict, "seeds": 1}


def _enough(name: str, rank: int, projection: int | None) -> Callable[[Setting], Finding]:
    def test(setting: Setting) -> Finding:
        cut, printed = setting.cut(name, rank, projection), _printed("kong", "Fig 3", setting)
        found = compare(cut, setting.select("bilinear"), -MATCH, -MATCH)
        # The release's Figs 3 and 5 come from different models, and only Fig 3 has the uncut one.
        return found | ({} if projection else {"published": _gap(printed, "rank", rank, 512)})

    return test


def _guide(ranks: Container[int]) -> Callable[[Setting], Finding]:
    """Spearman's correlation of PSNR and accuracy. Its interval resamples the test images."""

    def test(setting: Setting) -> Finding:
        grid = setting.tables.get("08_grid", pd.DataFrame(columns=["rank", "psnr"]))
        grid = grid[grid["psnr"].notna() & grid["rank"].map(ranks.__contains__).astype(bool)]
        if len(grid) < 3:
            return {"verdict": NOT_RUN}
        correct = np.stack([results.unpack(cell) for cell in grid["correct"]]).astype(float)
        count = correct.shape[1]
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 1000)
        order = rankdata(np.vstack([np.ones(count), draws]) @ correct.T, axis=1)
        with np.errstate(invalid="ignore"):  # equal accuracies have no order, and so say nothing
            ours, *again = np.corrcoef(rankdata(grid["psnr"]), order)[0, 1:]
        low = np.quantile(np.nan_to_num(again, nan=-1), 0.025)
        high = np.quantile(np.nan_to_num(again, nan=1), 0.975)
        return judge(ours, low, high, CORRELATION, CORRELATION)

    return test


def _smaller(setting: Setting) -> Finding:
    sizes = records.published("kong", "Table 2").query("quantity == 'megabytes'")
    printed = sizes.set_index("method")["value"]
    published = {"published": printed["bilinear"] / printed["lrbp"]}
    full, small = setting.select("bilinear"), setting.select("lrbp")
    if full.empty or small.empty:
        return published | {"verdict": NOT_RUN}
    # The paper counts whole matrices, where the package stores one triangle of each.
    ratio = 2 * full["head_megabytes"].iloc[0] / small["head_megabytes"].iloc[0]
    found = {"ours": ratio, "verdict": HOLDS if ratio >= SMALLER else FAILS}  # no seed changes it
    return published | _unless(full["classes"].iloc[0] >= MANY, found)


# Each claim's unit, and its test. "points" and "%" are kept as fractions, like all accuracies.
CLAIMS: dict[str, tuple[str, Callable[[Setting], Finding]]] = {
    "Attention improves VLAD": ("points", _duel("nakka", "Table 1", "att-netvlad", "netvlad")),
    "Attention improves BoW": ("points", _duel("nakka", "Table 1", "att-netbow", "netbow")),
    "Attention improves GAP": ("points", _duel("nakka", "Table 5", "att-gap", "gap")),
    "Attentional VLAD beats attention alone": (
        "points",
        _duel("nakka", "Table 1", "att-netvlad", "attention"),
    ),
    "Accuracy is flat in λ": ("points", _flat),
    "Bilinear beats Fisher": ("points", _duel("kong", "Table 2", "bilinear", "fisher")),
    "Fisher beats FC": ("points", _duel("kong", "Table 2", "fisher", "fc")),
    "Random Maclaurin matches bilinear": (
        "points",
        _duel("kong", "Table 2", "maclaurin", "bilinear", beats=False),
    ),
    "Tensor Sketch matches bilinear": (
        "points",
        _duel("kong", "Table 2", "sketch", "bilinear", beats=False),
    ),
    "The spectrum falls steeply": ("%", _on_birds(_steep)),
    "Rank 10 is enough": ("points", _on_birds(_enough("05_ranks", 10, None))),
    "r = 8, m = 100 is enough": ("points", _on_birds(_enough("08_grid", 8, 100))),
    "PSNR predicts accuracy over r and m": ("ρ", _on_birds(_guide(range(2, 21)))),
    "The same without rank 2": ("ρ", _on_birds(_guide(range(3, 21)))),
    "LRBP matches bilinear": ("points", _duel("kong", "Table 2", "lrbp", "bilinear", beats=False)),
    "LRBP is a hundredth of its size": ("times", _smaller),
}
NAKKAS = 5  # the first so many claims; the rest are Kong's
COLUMNS = [
    "setting",
    "paper",
    "claim",
    "unit",
    "published",
    "ours",
    "low",
    "high",
    "seeds",
    "verdict",
]


def ledger(setting: Setting) -> pd.DataFrame:
    """A row for each claim: the published figure, ours with its 95% interval, and the verdict."""
    rows = [
        {"setting": setting.name, "claim": claim, "unit": unit} | test(setting)
        for claim, (unit, test) in CLAIMS.items()
    ]
    papers = ["Nakka & Salzmann"] * NAKKAS + ["Kong & Fowlkes"] * (len(rows) - NAKKAS)
    return pd.DataFrame(rows, columns=COLUMNS).assign(paper=papers)
