"""The numbers in the prose of chapters 10 and 11, and of the README, are the recorded ones."""

import pandas as pd
import pytest

from companion import results
from companion.book.evidence import comparisons, ledger, records
from companion.book.home import resources
from companion.book.publish import chapters

VLAD, LRBP = "Attention improves VLAD", "LRBP matches bilinear"
BIRDS, CARS = "CUB-50, frozen, 448 px", "Cars-224, frozen, 224 px"
LARGE, SMALL = (f"CUB-50, papers' recipes, {size} px" for size in (448, 224))
FEW_CARS = "Cars-49, papers' recipes, 224 px"
SETTINGS = {setting.name: setting for setting in ledger.recorded()}


def prose(chapter):
    if chapter is None:
        return " ".join((resources() / "README.md").read_text("utf-8").split())
    cells = chapters.read(chapters.find()[chapter].with_suffix(".py")).cells
    return " ".join(" ".join(c.source for c in cells if c.cell_type == "markdown").split())


def found(setting, claim):
    row = pd.Series(ledger.CLAIMS[claim][1](SETTINGS[setting]))
    return pd.Series({k: 100 * v if k in ("ours", "low", "high") else v for k, v in row.items()})


@pytest.mark.parametrize(
    ("setting", "claim"),
    [(LARGE, VLAD), (SMALL, VLAD), (LARGE, LRBP), (SMALL, LRBP), (FEW_CARS, LRBP)],
)
def test_the_readmes_answer(setting, claim):
    row, (run, _, size) = found(setting, claim), setting.split(", ")
    pair = ("netvlad", "att-netvlad") if claim == VLAD else ("bilinear", "lrbp")
    first, second = (100 * SETTINGS[setting].select(method)["accuracy"].mean() for method in pair)
    lead = f"{row.ours:+.1f} ({row.low:+.1f} to {row.high:+.1f})".replace("-", "−")
    assert f"| {run}, {size} | {row.seeds} | {first:.1f} | {second:.1f} | {lead} |" in prose(None)
    words = "gain on VLAD" if claim == VLAD else "full bilinear pooling is"
    assert all(f"{words} {row.verdict}" in prose(chapter) for chapter in (11, None))


def test_the_scoreboards_summary():
    vlad, frozen = (found(name, VLAD) for name in (LARGE, BIRDS))
    small, *others = (found(name, LRBP) for name in (SMALL, LARGE, FEW_CARS, BIRDS, CARS))
    large, few, birds, cars = (-row.ours for row in others)
    for phrase in (
        f"find {vlad.ours:+.1f} points ({vlad.low:+.1f} to {vlad.high:+.1f}) at 448 px",
        f"it is {frozen.ours:+.1f}, which is {frozen.verdict}",
        f"as is the {found('CUB-50, last block tuned, 448 px', VLAD).ours:+.1f} under our own",
        f"{-small.ours:.1f} points behind ({-small.high:.1f} to {-small.low:.1f})",
        f"{large:.1f} behind at 448 px, and {few:.1f} on Cars-49",
        f"is {birds:.1f} and {cars:.1f} points behind",
    ):
        assert phrase in prose(11)


@pytest.mark.parametrize("name", [BIRDS, CARS, LARGE, SMALL, FEW_CARS])
def test_a_settings_cuts_are_of_its_own_model(name):
    whole = SETTINGS[name].cut("05_ranks", 512, None)["correct"].item()
    own = SETTINGS[name].select("bilinear").query("seed == 0")["correct"].item()
    assert (results.unpack(whole) != results.unpack(own)).mean() < 0.005  # half precision rounds


def test_the_gains_over_the_probe():
    gains = comparisons.gains(records.recorded()["CUB-50"])
    convnext, dino = (gains[gains["backbone"].str.startswith(name)] for name in ("conv", "dino"))
    (auto,) = dino[dino["name"] == "auto, 294 px"]["accuracy"]
    (probe,) = dino[dino["method"] == "probe"]["accuracy"]
    assert f"ConvNeXt by {100 * convnext['difference'].max():.1f} points" in prose(10)
    assert f"to {auto:.1%}, against the probe's {probe:.1%}" in prose(10)
    assert dino["difference"].max() > 0 > dino["low"].max()
