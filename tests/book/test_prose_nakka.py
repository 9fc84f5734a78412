"""The numbers in the text of chapters 1 to 4 and 9 are the recorded and published ones."""

import pytest

from companion.book.evidence import ledger, records
from companion.book.publish import chapters

BIRDS, CARS = "CUB-50, frozen, 448 px", "Cars-224, frozen, 224 px"
TUNED = "CUB-50, last block tuned, 448 px"
PAPER = [f"CUB-50, papers' recipes, {size} px" for size in (448, 224)]
SETTINGS = {setting.name: setting for setting in ledger.recorded()}


def accuracy(setting, method):
    return SETTINGS[setting].select(method)["accuracy"].mean()


def lead(setting, first, second):
    return 100 * (accuracy(setting, first) - accuracy(setting, second))


def gain(setting, pooling):
    return lead(setting, f"att-{pooling}", pooling)


def kept(name, column, run="CUB-50", **where):
    """The first row of a chapter's recorded table that has these values."""
    table = records.recorded(name)[run]
    return table[table[list(where)].eq(list(where.values())).all(axis=1)][column].iloc[0]


def spread(accuracies):
    return 100 * (accuracies.max() - accuracies.min())


def left(order, removed):
    return kept("09_deletion", "accuracy", order=order, removed=removed)


def boxed(column, *maps):
    return [kept("09_boxes", column, map=name) for name in maps]


def printed(method):
    rows = records.published("nakka", "Table 1").query("dataset == 'cub' and boxes == False")
    return 100 * rows.set_index("method")["value"][method]


def weighted(weights, blocks):
    table = records.recorded("04_causes")["CUB-50"].query("variant == 'frozen'")
    return 100 * table.groupby(["weights", "blocks"])["accuracy"].mean()[weights, blocks]


def variants(*names):
    table = records.recorded("04_causes")["CUB-50"]
    return table.groupby("variant")["accuracy"].mean()[[*names]]


PHRASES = [
    (
        4,
        "adds {:.1f} points to blocks",
        [weighted("trained attention", "none") - weighted("uniform", "none")],
    ),
    (1, "on cars by {:.1%} to {:.1%}", [accuracy(CARS, m) for m in ("gap", "fc")]),
    (1, "leads `gap` by {:.1%} to {:.1%}", [accuracy(BIRDS, m) for m in ("fc-conv", "gap")]),
    (
        2,
        "gains {:.1f} points over the mean, and on cars {:.1f}.",
        [lead(s, "netvlad", "gap") for s in (BIRDS, CARS)],
    ),
    (
        3,
        "has {:.1%} of its sum in the box, and the trained one {:.1%}",
        [
            kept("03_controls", "share", "CUB-12", map=f"{m} attention")
            for m in ("untrained", "trained")
        ],
    ),
    (
        3,
        "{:.1f} points on real birds, and {:.1f} on cars",
        [lead(s, "attention", "gap") for s in (BIRDS, CARS)],
    ),
    (
        4,
        "to its best is {:.1f} points",
        [spread(records.published("nakka", "Table 4").query("dataset == 'cub'")["value"])],
    ),
    (4, "on our real birds {:.1f}.", [spread(records.recorded("04_lambda")["CUB-50"]["accuracy"])]),
    (4, "rises from {:.2f} to {:.2f}", records.recorded("04_geometry")["CUB-50"]["separation"]),
    (4, "adds {:.1f} points to BoW", [gain(BIRDS, "netbow")]),
    (4, "and {:+.1f} to VLAD", [gain(BIRDS, "netvlad")]),
    (4, "{:+.1f} points at 448 px and {:+.1f} at 224", [gain(s, "netvlad") for s in PAPER]),
    (4, "scores {:.1%} and our baseline {:.1%}", variants("attention", "warm-up")),
    (4, "VLAD still scores {:.1%}", variants("pre-training")),
    (4, "altogether, and it scores {:.1%}", variants("no-warm-up")),
    (4, "all three a little, VLAD {:.1f} points", [-gain(CARS, "netvlad")]),
    (4, "reports {:+.1f} for VLAD on birds", [printed("att-netvlad") - printed("netvlad")]),
    (
        9,
        "{:.1%} of the magnitude's top tenth lies in the box, against {:.1%}",
        boxed("top_tenth", "magnitude", "attention"),
    ),
    (9, "higher share, {:.1%} against {:.1%}", boxed("share", "attention", "magnitude")),
    (9, "with a lift of {:.1f}.", [kept("09_parts", "lift", map="attention", part="tail")]),
    (9, "it starts at {:.1%}", [left("random", 0)]),
    (
        9,
        "it gets {:.1%}, and without a random quarter still {:.1%}",
        [left("attention", 0.25), left("random", 0.25)],
    ),
    (9, "largest magnitude leaves only {:.1%}", [left("magnitude", 0.25)]),
]


@pytest.mark.parametrize(("chapter", "phrase", "values"), PHRASES)
def test_a_number_in_the_text_is_the_tables(chapter, phrase, values):
    cells = chapters.read(chapters.find()[chapter]).cells
    text = " ".join(word for cell in cells for word in cell.source.split())
    assert phrase.format(*values) in text.replace("−", "-")


@pytest.mark.parametrize("setting", [BIRDS, TUNED, *PAPER])
def test_attentions_gain_on_vlad_excludes_zero_under_the_papers_recipe_alone(setting):
    found = ledger.compare(*map(SETTINGS[setting].select, ("att-netvlad", "netvlad")))
    assert found["low"] > 0 if setting in PAPER else found["low"] < 0 < found["high"]
