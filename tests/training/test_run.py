from copy import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.testing import assert_close

import companion
from companion.datasets.table import Protocol
from companion.features.backbones import fetch_weights
from companion.features.cache import Features
from companion.methods.heads import build_head
from companion.methods.spec import specify
from companion.methods.table import method_names
from companion.model import Model
from companion.system.errors import InputError
from companion.system.runtime import choose
from companion.training import checkpoint, recipes
from companion.training.loop import Descent, Objective, augment
from companion.training.run import Run

SMALL = {"backbone": "resnet18", "image_size": 64}
SCENES = Protocol(scenes=True)
EXACT = SMALL | {"device": "cpu"}  # a GPU adds in no fixed order


def small(method):
    """Options under which a method is quick."""
    sizes = {"bow": {"words": 32}, "maclaurin": {"out_features": 257}, "fisher": {"words": 4}}
    return next((options for name, options in sizes.items() if name in method), {})


def assert_learned(model, data):
    """A closing SVM would hide a stage that climbs, so each must lower its own loss."""
    assert model.score(data) > 0.9
    for stage, rows in model.history.query("stage != 'svm'").groupby("stage"):
        assert len(rows) > 1 and rows["loss"].iloc[-1] < rows["loss"].iloc[0], stage


@pytest.mark.parametrize("method", ["auto", *method_names()])
def test_every_method_learns(weaves, method):
    backbone = "vgg16" if method.startswith("fc") else "resnet18"
    model = companion.fit(
        weaves, method, backbone=backbone, image_size=64, epochs=8, **small(method)
    )
    assert_learned(model, weaves)


def test_every_pooling_takes_a_transformers_tokens(weaves):
    for method in ("probe", "attention", "att-gap", "netvlad", "fisher", "sketch", "att-lrbp"):
        options = {"backbone": "dinov2", "image_size": 56, "epochs": 8} | small(method)
        plain = companion.fit(weaves, method, **options)
        assert_learned(plain, weaves)
        if method != "probe":
            model = companion.fit(weaves, method, class_token=True, **options)
            assert_learned(model, weaves)
            assert model.head.width - plain.head.width == 384
            untrained = build_head(model.spec, model.backbone).classifier.weight
            assert model.head.classifier.weight.abs().max() > 1.5 * untrained.abs().max(), method


def test_auto_is_the_default_and_is_kept_resolved(weaves):
    model = companion.fit(weaves, image_size=56)
    assert model.spec.method in method_names()
    assert "dinov2" in model.spec.backbone
    assert model.score(weaves) > 0.9


@pytest.mark.parametrize("tune", ["head", "last-block", "all"])
def test_tune_decides_which_weights_move(weaves, tune):
    before = companion.fit(weaves, "gap", **SMALL).backbone.state_dict()
    model = companion.fit(weaves, "att-gap", tune=tune, epochs=8, **SMALL)
    after = model.backbone.state_dict()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    expected = {"head": set(), "last-block": {"block"}, "all": {"body", "block"}}[tune]
    assert {name.split(".")[0] for name in moved} == expected
    assert not any("running" in name for name in moved)
    assert_learned(model, weaves)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_every_precision_trains(weaves, precision):
    model = companion.fit(weaves, "att-lrbp", epochs=8, precision=precision, **SMALL)
    assert_learned(model, weaves)


def test_a_seed_fixes_the_result_and_leaves_the_global_one_alone(weaves):
    state = torch.get_rng_state()
    heads = [
        companion.fit(weaves, "att-netvlad", epochs=2, seed=s, **EXACT).head for s in (1, 1, 2)
    ]
    assert torch.equal(state, torch.get_rng_state())
    assert_close(heads[0].state_dict(), heads[1].state_dict(), atol=0, rtol=0)
    assert not torch.equal(heads[0].pooling.codebook, heads[2].pooling.codebook)


@pytest.mark.parametrize(
    ("method", "options", "stop"),
    [
        ("att-netvlad", {}, 2),
        ("att-netvlad", {}, 4),
        ("att-gap", {"tune": "last-block"}, 3),
        ("lrbp", {"tune": "all", "recipe": "paper"}, 6),
    ],
)
def test_an_interrupted_run_ends_where_an_uninterrupted_one_does(
    weaves, tmp_path, monkeypatch, method, options, stop
):
    data, options = weaves.subset(per_class=5), EXACT | {"epochs": 3} | options
    whole, epoch, calls = companion.fit(data, method, **options), Descent.epoch, []

    def interrupting(*arguments):
        calls.append(1)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return epoch(*arguments)

    monkeypatch.setattr(Descent, "epoch", interrupting)
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 0)
    with pytest.raises(KeyboardInterrupt):
        companion.fit(data, method, checkpoints=tmp_path, **options)
    resumed = companion.fit(data, method, checkpoints=tmp_path, **options)
    again = companion.fit(data, method, checkpoints=tmp_path, **options)
    assert len(calls) == (whole.history["stage"] != "svm").sum() + 1  # only the lost epoch repeats
    for model in (resumed, again):
        assert_close(model.state_dict(), whole.state_dict(), atol=0, rtol=0)
        assert model.history["loss"].tolist() == whole.history["loss"].tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: b"",
        lambda raw: bytes(len(raw)),
        lambda raw: raw[:-40] + bytes(40),
        lambda raw: raw.replace(b"head.scale", b"head.scalf"),
    ],
    ids=["empty", "zeros", "tail", "name"],
)
def test_a_damaged_checkpoint_starts_the_run_again(weaves, tmp_path, capsys, damage):
    whole = companion.fit(weaves, "gap", checkpoints=tmp_path, **EXACT)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    again = companion.fit(weaves, "gap", checkpoints=tmp_path, **EXACT)
    assert "is damaged, so this run starts again" in capsys.readouterr().err
    assert_close(again.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_sgd_survives_a_first_step_that_the_loss_scaler_skips(weaves, monkeypatch):
    empty_like, start = torch.empty_like, Descent.__init__

    def overflowing(self, *given):
        start(self, *given)
        self.scaler = torch.GradScaler(self.runtime.device.type, 2.0**120, backoff_factor=2.0**-112)

    monkeypatch.setattr(torch, "empty_like", lambda *a, **k: empty_like(*a, **k).fill_(torch.nan))
    monkeypatch.setattr(Descent, "__init__", overflowing)
    options = {"recipe": "paper", "tune": "last-block", "epochs": 1, "precision": "float16"}
    model = companion.fit(weaves, "lrbp", **SMALL, **options)
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_checkpoint_serves_no_other_run(weaves, tmp_path):
    relabelled = replace(weaves, table=weaves.table.assign(target=(weaves.table["target"] + 1) % 3))
    for data, options in [
        (weaves, {}),
        (weaves, {"svm_c": 1}),
        (relabelled, {}),
        (weaves.subset(per_class=5), {}),
    ]:
        companion.fit(data, "gap", checkpoints=tmp_path, **SMALL, **options)
    assert len(list(tmp_path.iterdir())) == 4


def test_each_stage_starts_from_the_last_ones_model(weaves, monkeypatch):
    epoch, states = Descent.epoch, []

    def watching(self, *arguments):
        def state():
            return {
                k: v.clone()
                for k, v in self.objective.model.state_dict().items()
                if "temperature" not in k
            }

        before, found = state(), epoch(self, *arguments)
        states.append((before, state()))
        return found

    monkeypatch.setattr(Descent, "epoch", watching)
    data = replace(weaves.subset(per_class=4), protocol=SCENES)
    model = companion.fit(data, "att-netvlad", recipe="paper", epochs=1, **SMALL)
    assert model.history["stage"].tolist() == ["attention", "classifier", "joint"]
    restarted = {k for k, v in states[0][1].items() if not torch.equal(v, states[1][0][k])}
    assert restarted and all(name.startswith("head.pooling.") for name in restarted)  # k-means
    assert_close(states[2][0], states[1][1], atol=0, rtol=0)


def plan(weaves, method, **options):
    spec = specify(weaves, method, backbone="resnet18", **options)
    return spec, recipes.stages(Model(spec, choose(), fetch_weights("resnet18")), weaves)


def test_the_paper_recipes_hold_what_the_papers_state(weaves):
    spec, (first, joint) = plan(weaves, "att-netvlad", recipe="paper")
    assert (spec.image_size, spec.tune, spec.options["attention_weight"]) == (
        448,
        "last-block",
        0.4,
    )
    assert (first.epochs, first.loss, set(first.rates.values())) == (20, "attention", {1e-4})
    assert (joint.epochs, joint.batch, joint.weight_decay, joint.epsilon) == (50, 16, 5e-4, 1e-4)
    assert (joint.rates["classifier"], joint.rates["backbone"]) == (1e-2, 1e-4)
    assert [joint.decay(e) for e in (14.9, 15, 30)] == pytest.approx([1, 0.1, 0.01])

    spec, stages = plan(replace(weaves, protocol=SCENES), "att-netvlad", recipe="paper")
    assert (spec.image_size, [stage.epochs for stage in stages]) == (512, [20, 5, 25])
    assert (stages[1].rates, set(stages[2].rates.values())) == ({"classifier": 1e-2}, {1e-5})

    spec, (first, joint) = plan(weaves, "lrbp", recipe="paper")
    assert (spec.tune, list(first.rates), joint.solver, joint.batch) == (
        "all",
        ["classifier"],
        "sgd",
        12,
    )
    assert (set(joint.rates.values()), joint.steps[0], joint.weight_decay) == ({1e-3}, 0.25, 5e-4)


@pytest.mark.parametrize(
    ("backbone", "tune", "rate"),
    [
        ("vgg16", "all", 1e-4),
        ("resnet50", "all", 1e-4),
        ("dinov2", "last-block", 1e-4),
        ("dinov2", "all", 3e-6),
        ("convnext", "all", 3e-6),
        ("dinov2", "head", None),
    ],
)
def test_a_tuned_backbone_gets_the_rate_that_suits_it(weaves, backbone, tune, rate):
    for method in ("auto", "gap"):
        assert specify(weaves, method, backbone=backbone, tune=tune).options.backbone_rate == rate


def test_the_rate_reaches_the_stage_and_none_is_that_of_format_1(weaves):
    for given, rate in [({}, 1e-4), ({"backbone_rate": None}, 3e-5), ({"recipe": "paper"}, 1e-3)]:
        assert plan(weaves, "lrbp", tune="all", **given)[1][-1].rates["backbone"] == rate


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_backbone_rate_moves_the_backbones_rate_alone(weaves, recipe):
    options = {"tune": "last-block", "recipe": recipe, "rate": 2}
    usual, changed = (
        plan(weaves, "att-netvlad", backbone_rate=rate, **options)[1] for rate in (None, 0.25)
    )
    for before, after in zip(usual, changed, strict=True):
        assert after.rates == {k: 0.5 if k == "backbone" else v for k, v in before.rates.items()}


@pytest.mark.parametrize("options", [{}, {"tune": "last-block"}, {"recipe": "paper"}])
@pytest.mark.parametrize(
    "pooling", [name[4:] for name in method_names() if name.startswith("att-")]
)
def test_attention_buys_no_other_solver_and_no_more_epochs(weaves, pooling, options):
    both = [plan(weaves, method, **options)[1] for method in (pooling, f"att-{pooling}")]
    assert both[0][-1].solver == both[1][-1].solver
    assert len({sum(s.epochs for s in stages if "backbone" in s.rates) for stages in both}) == 1


def test_the_joint_loss_is_each_papers_equation(weaves):
    options = {"attention_weight": 0.7, "penalty": 0.3, "precision": "float32", "epochs": 1}
    model = companion.fit(weaves, "att-lrbp", **SMALL, **options)
    targets, rows = weaves.train["target"].to_numpy(), np.arange(len(weaves.train))
    stage = recipes.Stage("joint", "adam", {"attention": 0.0}, loss="hinge", batch=len(rows))
    objective = Objective(model, stage, model.features(weaves.train), rows, targets)
    found = objective(*objective.inputs(rows, np.zeros((len(rows), 4))))[0]

    x, truth = torch.cat(list(model.descriptors(weaves.train))), model.runtime.send(targets)
    hinge = (1 - (2 * F.one_hot(truth) - 1) * model.head(x)).relu().sum(1).mean()
    attention = F.cross_entropy(model.head.attention.maps(model.head.attended(x)).mean(1), truth)
    assert_close(found, hinge + 0.7 * attention + 0.3 / 2 * model.head.pooling.penalty())


def test_augmentation_enlarges_a_square_inside_the_image():
    ramp = torch.arange(100.0).expand(2, 3, 100, 100)
    whole, corner = augment(ramp, torch.tensor([[1.0, 0.3, 0.9], [0.0, 1.0, 0.0]]))
    assert_close(whole, ramp[0], atol=1e-3, rtol=0)
    assert corner[0, 0, [0, -1]].tolist() == pytest.approx([20, 99], abs=0.2)


@pytest.mark.parametrize("counts", [[2, 2], [40, 3]])
@pytest.mark.parametrize("method", ["gap", "netvlad", "netbow", "fisher", "lrbp", "att-gap"])
def test_few_and_unequal_images_train(weave, tmp_path, counts, method):
    data = companion.load_dataset(weave(tmp_path, counts))  # fewer descriptors than codewords
    model = companion.fit(data, method, epochs=20, **SMALL)
    assert model.score(data) == 1
    assert (model.history.groupby("stage")["accuracy"].last() == 1).all()


def test_a_large_set_trains_without_the_kernel(weaves, monkeypatch):
    monkeypatch.setattr(recipes, "SVM_LIMIT", 10)
    model = companion.fit(weaves, "bilinear", epochs=5, **SMALL)
    assert set(model.history["stage"]) == {"classifier"}
    assert_learned(model, weaves)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("netvald", {}, "Did you mean 'netvlad'"),
        ("att-fc", {}, "Unknown method"),
        ("lrbp", {"rnak": 4}, "Did you mean 'rank'"),
        ("gap", {"rank": 4}, "option of gap"),
        ("gap", {"tune": "last_block"}, "Did you mean 'last-block'"),
        ("lrbp", {"rank": 7}, "rank=7 must be even"),
        ("lrbp", {"rank": 200}, "rank=200"),
        ("lrbp", {"penalty": -1}, "penalty must be a number from 0"),
        ("lrbp", {"epochs": 0}, "epochs must be a whole number above 0"),
        ("bilinear", {"matrix_sqrt": "false"}, "true or false"),
        ("gap", {"class_token": True}, "class_token would do nothing.*has no class token"),
        ("auto", {"token_attention": 2}, "token_attention would do nothing"),
        ("gap", {"relu": False}, "relu would do nothing"),
        ("gap", {"backbone_rate": 1e-4}, "backbone_rate would do nothing.*frozen"),
        ("gap", {"rate": 2}, "rate would do nothing"),
        ("lrbp", {"svm_c": 1}, "svm_c would do nothing"),
        ("attention", {"reduce": 8}, "reduce would do nothing"),
        ("probe", {"backbone": "dinov2", "class_token": True}, "class_token would do nothing"),
        ("netvlad", {"words": 10**9}, "GB"),
        ("maclaurin", {"out_features": 10**10}, "GB"),
    ],
)
def test_a_bad_setting_is_named_before_any_work(
    weaves, cold_cache, trunk_images, method, options, message
):
    with pytest.raises(InputError, match=message):
        companion.fit(weaves, method, **SMALL | options)
    assert not trunk_images


def test_a_loss_that_turns_nan_stops_the_run_and_spares_the_checkpoint(
    weaves, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 0)
    with pytest.raises(InputError, match="NaN or infinite"):
        companion.fit(weaves, "att-gap", rate=1e30, epochs=4, checkpoints=tmp_path, **SMALL)
    (last,) = tmp_path.iterdir()
    assert all(tensor.isfinite().all() for tensor in load_file(last).values())


@pytest.mark.parametrize("method", ["gap", "att-gap"])
def test_token_attention_weighs_the_pooling(weaves, method):
    options = {"backbone": "dinov2", "image_size": 56, "epochs": 1, "device": "cpu"}
    head = companion.fit(weaves, method, token_attention=4, **options).head
    x = torch.randn(2, 16, 384, generator=torch.Generator().manual_seed(0))
    weights = (4 * F.cosine_similarity(x, x[:, :1], dim=-1)).exp()
    weights *= 1 if head.attention is None else head.attend(x)[1]
    assert_close(head.trace(x, x[:, 0])[0], F.normalize((weights[..., None] * x).sum(1)))


def test_the_rates_follow_the_schedule_and_half_the_images_are_mirrored(weaves, monkeypatch):
    rates, flips, step, read = [], [], torch.optim.Adam.step, Features.read
    monkeypatch.setattr(
        torch.optim.Adam,
        "step",
        lambda self: rates.append(self.param_groups[0]["lr"]) or step(self),
    )
    monkeypatch.setattr(Features, "read", lambda *a: flips.extend(a[2]) or read(*a))
    companion.fit(weaves.subset(per_class=10), "attention", epochs=4, calibrate=False, **SMALL)
    assert rates[-4:] == pytest.approx(2e-3 * np.cos(np.pi * np.arange(4) / 8) ** 2)
    assert 0.35 < np.mean(flips[-120:]) < 0.65


def test_the_test_images_teach_nothing(weaves):
    table = weaves.table
    wrong = table.assign(target=table["target"].where(table["split"] == "train", 0))
    heads = [companion.fit(replace(weaves, table=t), "gap", **EXACT).head for t in (table, wrong)]
    assert_close(heads[0].state_dict(), heads[1].state_dict(), atol=0, rtol=0)


def test_a_costly_pooling_learns_from_the_places_that_attention_weighs_most(weaves):
    options = {"backbone": "resnet18", "image_size": 224, "out_features": 64, "epochs": 1}
    model = companion.fit(weaves.subset(per_class=2), "att-maclaurin", device="cpu", **options)
    run, head = Run(model, weaves.subset(per_class=2), None), model.head
    objective = Objective(model, run.stages[1], run.features, run.rows, run.targets)
    start, _ = objective.inputs(np.arange(2), np.zeros((2, 4)))
    with model.running():
        x = model.backbone.tail(start)[0]
        order = head.attend(x)[1].argsort(descending=True, stable=True).argsort()
        expected = head.classify(head.trace(x, gates=(order < 24).float())[0])
    assert (objective.places, x.shape[1]) == (24, 49)
    assert_close(objective.scores(start)[0], expected, atol=0.02, rtol=0)
