"""The numbers in the prose of chapters 5 to 8 are those of the recorded and published tables."""

import pytest

from companion.book.evidence import records
from companion.book.publish import chapters

BIRDS, CARS = "CUB-50", "Cars-224"
TUNED = "CUB-50, tuned, 448 px", "Cars-49, tuned, 224 px"
AS_IN_PAPER = {"loss": "hinge", "normalize": "pooled"}


def accuracy(run, method, **wanted):
    wanted |= AS_IN_PAPER if method == "lrbp" else {}
    return 100 * records.select(records.recorded()[run], method, **wanted)["accuracy"].mean()


def behind(method, **wanted):
    return [
        accuracy(r, "bilinear", **wanted) - accuracy(r, method, **wanted) for r in (BIRDS, CARS)
    ]


def printed(source, by, quantity="accuracy"):
    return 100 * records.kong(source, quantity).set_index(by)[quantity]


def kept(name, run):
    return (records.recorded(name) | records.tuned(name))[run]


def cause(variant):
    return kept("05_causes", BIRDS).set_index("variant")["second"][variant]


def compressed(run, rank, projection):
    rows = kept("08_compressed", run).set_index("method")
    small = rows.loc["compressed"].set_index(["rank", "projection"]).loc[rank, projection]
    return 100 * (rows["accuracy"]["bilinear"] - small["accuracy"]), small["megabytes"]


def default_behind(run):
    ours = records.select(records.recorded()[run], "lrbp", loss="smoothed")["accuracy"].item()
    return accuracy(run, "bilinear") - 100 * ours


def tuned_behind():
    own = {"recipe": "paper", "tune": "all", "seed": ..., "image_size": 224}
    return accuracy(BIRDS, "bilinear", **own) - accuracy(BIRDS, "lrbp", **own)


def second(run):
    mean = kept("05_spectrum", run)["mean"]
    return mean[1] / mean[0]


def cost(run, rank, projection=None):
    ranks = 100 * kept("05_ranks", run).set_index("rank")["accuracy"]
    grid = 100 * kept("08_grid", run).set_index(["rank", "projection"])["accuracy"]
    return ranks[512] - (grid[rank, projection] if projection else ranks[rank])


def enough(run):
    return next(r for r in records.recorded("05_ranks")[run]["rank"] if cost(run, r) < 1)


FIG_2, FIG_3 = printed("Fig 2", "position", "eigenvalue"), printed("Fig 3", "rank")
TABLE_2 = printed("Table 2", "method")
CLAIMS = [
    (5, "is {:.0%} of the first in the paper", lambda: [FIG_2[2] / FIG_2[1]]),
    (
        5,
        "{:.0%} on our 50 species of birds, and {:.0%} on cars",
        lambda: map(second, (BIRDS, CARS)),
    ),
    (5, "Rank 10 costs {:.1f} points in the paper", lambda: [FIG_3[512] - FIG_3[10]]),
    (5, "in the paper, and {:.1f} on CUB-50", lambda: [cost(BIRDS, 10)]),
    (
        5,
        "rank 10 costs {:.1f} points, and it takes rank {}",
        lambda: [cost(CARS, 10), enough(CARS)],
    ),
    (
        5,
        "About {} eigenvalues of the 512 for birds, and {} for cars",
        lambda: map(enough, (BIRDS, CARS)),
    ),
    (6, "is {:.1f} points behind the full model on CUB-50, and {:.1f}", lambda: behind("sketch")),
    (6, "Random Maclaurin is {:.1f} and {:.1f} behind", lambda: behind("maclaurin")),
    (
        7,
        r"{:.1f}% with no penalty, {:.1f}% with $\lambda = 0.0001$, and {:.1f}% with",
        lambda: [accuracy(BIRDS, "lrbp", penalty=penalty) for penalty in (0, 1e-4, 3e-3)],
    ),
    (7, "is {:.1f} points behind the full model on CUB-50, and {:.1f}", lambda: behind("lrbp")),
    (7, "finds it {:.1f} ahead", lambda: [TABLE_2["lrbp"] - TABLE_2["bilinear"]]),
    (8, "costs {:.1f} points against the uncut model on CUB-50", lambda: [cost(BIRDS, 8, 100)]),
    (8, "On cars it costs {:.1f} points", lambda: [cost(CARS, 8, 100)]),
    (5, "on squares gets to {:.0%}", lambda: [cause("squares,C=0.01")]),
    (5, "no cost, from {:.0%} to {:.0%}", lambda: map(cause, ("default", "tuned"))),
    (5, "second eigenvalue is {:.0%} of the first, so", lambda: [second(TUNED[0])]),
    (5, "rank 10 costs only {:.1f} points", lambda: [cost(TUNED[1], 10)]),
    (7, "is only {:.1f} and {:.1f} behind", lambda: map(default_behind, (BIRDS, CARS))),
    (7, "{:.1f} points behind on CUB-50 at 224 px", lambda: [tuned_behind()]),
    (
        8,
        "{:.1f} points on the birds at 448 px, and {:.1f}",
        lambda: [cost(r, 8, 100) for r in TUNED],
    ),
    (8, "on the birds, and {:.1f} points on the cars", lambda: compressed(CARS, 8, 100)),
    (8, "It takes {1:.1f} MB", lambda: compressed(CARS, 16, 100)),
    (8, "{:.0f} times smaller", lambda: [200 * 512**2 / (512 * 100 + 200 * 8 * 100)]),
]


@pytest.mark.parametrize(("chapter", "phrase", "values"), CLAIMS)
def test_the_prose_quotes_the_tables(chapter, phrase, values):
    cells = chapters.read(chapters.find()[chapter]).cells
    prose = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert phrase.format(*values()) in " ".join(prose.split())
