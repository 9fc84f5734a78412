"""The numbers in the prose of chapters 10 and 11, and of the README, are the recorded ones."""

import pytest

from companion.book.evidence import comparisons, ledger, records
from companion.book.home import resources
from companion.book.publish import chapters

VLAD, LRBP = "Attention improves VLAD", "LRBP matches bilinear"
BIRDS, CARS = "CUB-50, frozen, 448 px", "Cars-224, frozen, 224 px"
TUNED = "CUB-50, last block tuned, 448 px"


def prose(chapter):
    if chapter is None:
        return " ".join((resources() / "README.md").read_text("utf-8").split())
    cells = chapters.read(chapters.find()[chapter].with_suffix(".py")).cells
    return " ".join(" ".join(c.source for c in cells if c.cell_type == "markdown").split())


@pytest.mark.parametrize("chapter", [11, None])
def test_the_two_verdicts(chapter):
    found = {s.name: ledger.ledger(s).set_index("claim") for s in ledger.recorded()}
    frozen, tuned, birds, cars = (
        found[name].loc[claim]
        for name, claim in [(BIRDS, VLAD), (TUNED, VLAD), (BIRDS, LRBP), (CARS, LRBP)]
    )
    for phrase in (
        f"gain on VLAD is {tuned.verdict}",
        f"find {100 * frozen.ours:+.1f} on a frozen backbone, which is {frozen.verdict}, and "
        f"−{-100 * tuned.ours:.1f}",
        f"is {birds.verdict} on birds, and {cars.verdict.removesuffix(' here')} on cars",
        f"is {-100 * birds.ours:.1f} and {-100 * cars.ours:.1f} points behind",
    ):
        assert phrase in prose(chapter)


def test_the_gains_over_the_probe():
    gains = comparisons.gains(records.recorded()["CUB-50"])
    convnext, dino = (gains[gains["backbone"].str.startswith(name)] for name in ("conv", "dino"))
    (auto,) = dino[dino["name"] == "auto, 294 px"]["accuracy"]
    (probe,) = dino[dino["method"] == "probe"]["accuracy"]
    assert f"ConvNeXt by {100 * convnext['difference'].max():.1f} points" in prose(10)
    assert f"to {auto:.1%}, against the probe's {probe:.1%}" in prose(10)
    assert dino["difference"].max() > 0 > dino["low"].max()
