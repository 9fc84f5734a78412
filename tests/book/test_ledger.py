import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from companion import results
from companion.book.evidence import comparisons, ledger, records, scoreboard
from companion.book.evidence.ledger import FAILS, HOLDS, NOT_CLAIMED, NOT_RUN, NOT_SEEN, UNDECIDED
from companion.book.figures import standings, theme
from companion.features.backbones import timm_name
from companion.methods.spec import specify
from companion.methods.table import default_options

PAPERS = {"nakka": {"tune": "last-block", "resize": "squash"}, "kong": {"tune": "all"}}


def scored(right, start=0):
    """Made-up results on 2,000 images, of which `right` in a row are right."""
    correct = np.roll(np.arange(2000) < right, start)
    return results.accuracy(correct) | {"correct": results.pack(correct)}


def run(method, right, start=0, **changes):
    row = {"dataset": "cub", "train": 9, "test": 2000, "boxes": False, "method": method}
    row |= {"backbone": timm_name("vgg16"), "image_size": 448, "resize": "crop", "tune": "head"}
    row |= {"recipe": "default", "epochs": None, "seed": 0, "flip": True, "head_megabytes": 1.0}
    usual = dict(default_options(method))
    asked = {name: value for name, value in changes.items() if usual.get(name, value) != value}
    row |= {"classes": 50, "name": results.run_name(method, asked)}
    return row | usual | scored(right, start) | changes


def verdicts(*runs, **tables):
    """With three seeds that agree."""
    table = pd.DataFrame([row | {"seed": seed} for row in runs for seed in range(3)])
    (setting,) = ledger.settings("made up", table, tables)
    return ledger.ledger(setting).set_index("claim")


@pytest.mark.parametrize(
    ("right", "start", "beats", "matches"),
    [
        (1650, 0, HOLDS, HOLDS),
        (1600, 0, FAILS, HOLDS),
        (1600, 300, UNDECIDED, UNDECIDED),
        (1560, 0, FAILS, UNDECIDED),
        (1500, 0, FAILS, FAILS),
    ],
)
def test_verdicts_follow_the_paired_interval(right, start, beats, matches):
    firsts = [run(method, right, start) for method in ("att-netvlad", "sketch")]
    found = verdicts(*firsts, run("netvlad", 1600), run("bilinear", 1600))
    gain = found.loc["Attention improves VLAD"]
    assert gain["verdict"] == beats
    assert (gain["ours"], gain["published"]) == pytest.approx(((right - 1600) / 2000, 0.037))
    assert found.loc["Tensor Sketch matches bilinear", "verdict"] == matches
    assert (found["verdict"] == NOT_RUN).sum() == len(found) - 2


@pytest.mark.parametrize(
    ("facts", "published", "verdict"),
    [
        ({"benchmark": "cub"}, -0.008, NOT_CLAIMED),
        ({"benchmark": "cars", "cropped": True}, 0.018, HOLDS),
    ],
)
def test_gap_is_judged_where_the_paper_claims_it(facts, published, verdict):
    table = pd.DataFrame([run("gap", 1500), run("att-gap", 1600)]).assign(**facts)
    (setting,) = ledger.settings("made up", table)
    row = ledger.ledger(setting).set_index("claim").loc["Attention improves GAP"]
    assert (row["published"], row["verdict"]) == (pytest.approx(published), verdict)


@pytest.mark.parametrize(
    ("odd", "verdict"), [(1605, HOLDS), (1640, UNDECIDED), (1700, FAILS), (1500, FAILS)]
)
def test_flat_means_flat_in_both_directions(odd, verdict):
    rights = dict.fromkeys(ledger.LAMBDAS, 1600) | {0.01: odd}
    runs = [run("att-netvlad", n, attention_weight=w, flip=False) for w, n in rights.items()]
    row = verdicts(*runs).loc["Accuracy is flat in λ"]
    assert (row["verdict"], row["ours"]) == (verdict, pytest.approx((odd - 1600) / 2000))
    assert verdicts(*runs[1:]).loc["Accuracy is flat in λ", "verdict"] == NOT_RUN


def test_one_seed_refutes_nothing_and_seeds_that_disagree_decide_nothing():
    def verdict(*rights):
        runs = [run("att-netvlad", right, seed=seed) for seed, right in enumerate(rights)]
        runs += [run("netvlad", 1600, seed=seed) for seed in range(4)]
        (setting,) = ledger.settings("made up", pd.DataFrame(runs))
        return ledger.ledger(setting)["verdict"][0]

    assert (verdict(1500), verdict(1500, 1510, 1490)) == (NOT_SEEN, FAILS)
    assert (verdict(1700), verdict(1700, 1600, 1640)) == (HOLDS, UNDECIDED)


def test_claims_about_the_cut_svm():
    cells = [(8, 10, 20, 500), (8, 30, 25, 1200), (8, 100, 30, 1590), (2, 100, 40, 300)]
    rows = [{"rank": r, "projection": m, "psnr": psnr} | scored(n) for r, m, psnr, n in cells]
    grid = pd.DataFrame([*rows, {"rank": 10} | scored(1400)])
    spectrum = pd.DataFrame({"mean": [4, 1, 0.5, -3]})
    tables = {"05_spectrum": spectrum, "05_ranks": grid, "08_grid": grid}
    runs = run("bilinear", 1600, head_megabytes=30.0, classes=200), run("lrbp", 1600, loss="hinge")
    found = verdicts(*runs, **tables)
    assert found.tail(7)[["ours", "verdict"]].to_numpy().tolist() == [
        [0.25, HOLDS],
        [-0.1, NOT_SEEN],
        [-0.005, HOLDS],
        [pytest.approx(spearmanr(grid["psnr"][:4], grid["accuracy"][:4])[0]), NOT_SEEN],
        [pytest.approx(1), HOLDS],
        [0, HOLDS],
        [60, FAILS],
    ]
    flat = verdicts(*runs, **{"05_spectrum": pd.DataFrame({"mean": [3, 2, 1] + [0.01] * 500})})
    assert flat.loc["The spectrum falls steeply", "verdict"] == NOT_SEEN
    cars = verdicts(*(row | {"benchmark": "cars", "classes": 12} for row in runs), **tables)
    assert cars["verdict"].tail(7).tolist() == [NOT_CLAIMED] * 5 + [HOLDS, NOT_CLAIMED]
    level = verdicts(run("bilinear", 2000), **{"08_grid": grid.assign(**scored(2000))})
    assert level.loc["PSNR predicts accuracy over r and m", "verdict"] == UNDECIDED


def test_recorded_runs_are_compared_only_within_a_setting(tmp_path, monkeypatch):
    tuned = {"tune": "last-block", "epochs": 20}
    runs = [run("netvlad", 1700, **tuned), run("att-netvlad", 1800, **tuned), run("netvlad", 1600)]
    runs += [
        run("att-netvlad", 1500),
        run("att-netvlad", 9, words=8),
        run("netvlad", 9, validation=0.2),
    ]
    runs += [run("fc", 1000, image_size=224), run("fisher", 1400), run("netvlad", 9, backbone="x")]
    results.write_table(pd.DataFrame(runs), tmp_path / "data/results/Set/results.csv")
    published = records.resources() / "data/published.csv"
    (tmp_path / "data/published.csv").write_bytes(published.read_bytes())
    monkeypatch.setattr(records, "resources", lambda: tmp_path)
    settings = ledger.recorded()
    rows = pd.concat(map(ledger.ledger, settings))
    assert rows.dropna(subset="ours")[["setting", "ours"]].to_numpy().tolist() == [
        ["Set, frozen, 448 px", -0.05],
        ["Set, frozen, 448 px", 0.2],
        ["Set, last block tuned, 448 px, 20 epochs", 0.05],
    ]
    assert scoreboard.measured(settings, ["fc"]).to_numpy().tolist() == [["50.0 (47.8–52.2)"]]
    first = scoreboard.readable(ledger.ledger(settings[0])).iloc[0]
    assert (first["published"], first["ours"]) == ("+3.7", "-5.0")
    figure = standings.verdicts(rows)
    assert [text.get_text() for text in figure.axes[0].texts] == [
        verdict for verdict in rows["verdict"] if verdict != NOT_RUN
    ]
    theme.render(figure)


def test_the_papers_own_recipe_gets_its_verdicts(weaves):
    specs = [specify(weaves, method, recipe="paper") for method in ("att-netvlad", "attention")]
    runs = [
        run(spec.method, right, tune=spec.tune, recipe=spec.recipe, resize=spec.resize)
        | dict(spec.options)
        for spec, right in zip(specs, (1700, 1600), strict=True)
    ]
    assert verdicts(*runs).loc["Attentional VLAD beats attention alone", "verdict"] == HOLDS


def test_gains_are_over_the_probe_of_the_same_backbone_and_size():
    dino = {"backbone": timm_name("dinov2")}
    runs = [run("bilinear", 1900, matrix_sqrt=True, reduce=64, **dino), run("probe", 1800, **dino)]
    runs += [run("probe", 1000), run("lrbp", 1500), run("lrbp", 9, rank=2), run("gap", 9)]
    table = comparisons.gains(pd.DataFrame([*runs, run("bilinear", 9, image_size=224, **dino)]))
    assert dict(
        zip(table["backbone"] + ": " + table["name"], table["difference"], strict=True)
    ) == {
        "dinov2, 448 px: probe": 0,
        "dinov2, 448 px: bilinear, matrix_sqrt=True, reduce=64": 0.05,
        "vgg16, 448 px: probe": 0,
        "vgg16, 448 px: lrbp": 0.25,
    }
    figure = standings.over_the_probe(table, "made up")
    assert figure.axes[1].lines[1].get_xydata().tolist() == [[25, 1]]
    theme.render(figure)


def test_the_published_tables_agree_where_they_overlap():
    first = scoreboard.printed("nakka", "Table 1")
    for source in ("Table 2", "Table 3", "Table 5"):
        row = scoreboard.printed("nakka", source).loc["att-netvlad"]
        assert row.to_dict() == first.loc["att-netvlad", row.index].to_dict()
    assert scoreboard.printed("kong", "Table 2").loc["lrbp", "cub"] == "84.21"


def test_a_record_is_found_by_its_name_whatever_the_defaults_were():
    runs = [run("lrbp", 9) | {"rank": 6}, run("lrbp", 9, projection=None), run("lrbp", 9, rank=2)]
    table = pd.DataFrame(runs)
    assert records.select(table, "lrbp").index.tolist() == [0]
    assert records.select(table, "lrbp", projection=None).index.tolist() == [1]
    assert records.select(table, "lrbp", rank=6).index.tolist() == [0]
    assert records.select(table, "lrbp", rank=...).index.tolist() == [0, 2]
    assert records.select(table, "lrbp", token_attention=5).empty


def test_the_rows_of_format_1_get_their_names():
    vlad = {"method": "att-netvlad", "words": 64, "relu": False, "attention_weight": 0.4}
    lrbp = {"method": "lrbp", "relu": True, "rank": 8, "projection": 100, "penalty": 1e-4}
    auto = {"method": "bilinear", "reduce": 64} | records.FORMAT_1_AUTO
    rows = {
        "att-netvlad": vlad | {"recipe": "paper", "attention_relu": False},
        "att-netvlad, attention_weight=1": vlad | {"attention_weight": 1},
        "lrbp": lrbp | {"classes": 196, "penalty": 6.5e-6},
        "lrbp, penalty=0.0001": lrbp | {"classes": 196},
        "lrbp, projection=None": lrbp | {"projection": None},
        "auto, reduce=64": auto,
    }
    usual = {"dataset": "dtd", "recipe": "default", "classes": 47}
    table = records.with_names(pd.DataFrame([usual | row for row in rows.values()]))
    assert table["name"].tolist() == list(rows)
    assert set(table["benchmark"]) == {"dtd"}


def test_both_papers_own_recipes_are_one_setting_and_no_variant_joins_it():
    nakka, kong = ({"recipe": "paper"} | PAPERS[paper] for paper in ("nakka", "kong"))
    runs = [run("netvlad", 1600, **nakka), run("lrbp", 1600, **kong)]
    runs += [run("att-netvlad", 1600, flip=False, epochs=20, **nakka)]
    runs += [run("att-netvlad", 9, epochs=20, **nakka), run("bilinear", 9, **kong | nakka)]
    found = {s.name: s.rows.index.tolist() for s in ledger.settings("Set", pd.DataFrame(runs))}
    assert found == {
        "Set, last block tuned, 448 px, paper recipe": [4],
        "Set, papers' recipes, 448 px": [0, 1, 2],
        "Set, papers' recipes, 448 px, 20 epochs": [3],
    }


def test_a_row_of_someones_own_pooling_does_not_stop_the_ledger():
    runs = [run("netvlad", 1600), run("att-netvlad", 1650), run("gap", 9) | {"method": "power"}]
    assert verdicts(*runs).loc["Attention improves VLAD", "verdict"] == HOLDS
