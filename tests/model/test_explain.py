import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from companion.features.backbones import fetch_weights
from companion.methods.spec import specify
from companion.model import Model
from companion.model.explain import evidence, lead
from companion.system.errors import InputError
from companion.system.runtime import choose

SMALL = {"netbow": {"words": 8}, "netvlad": {"words": 4}, "fisher": {"words": 2}}


def untrained(data, method, backbone="resnet18", **options):
    """A pretrained backbone under a random head: an explanation must be right for any weights."""
    options |= SMALL.get(method.removeprefix("att-"), {})
    spec = specify(data, method, backbone=backbone, image_size=64, **options)
    return Model(spec, choose("cpu", "float32"), fetch_weights(backbone))


@pytest.mark.parametrize(
    ("method", "backbone", "options", "side"),
    [
        ("attention", "resnet18", {}, 2),
        ("att-netvlad", "resnet18", {"tune": "last-block"}, 2),
        ("att-netbow", "resnet18", {}, 2),
        ("fisher", "resnet18", {}, 2),
        ("maclaurin", "resnet18", {"out_features": 64}, 2),
        ("sketch", "resnet18", {"out_features": 64}, 2),
        ("lrbp", "resnet18", {"tune": "all"}, 2),
        ("probe", "dinov2", {}, 4),
        ("netvlad", "dinov2", {"class_token": True}, 4),
        ("bilinear", "dinov2", {"class_token": True, "matrix_sqrt": True, "reduce": 16}, 4),
        ("fc-conv", "vgg16", {}, 4),
    ],
)
def test_it_explains_what_predict_says(weaves, cold_cache, method, backbone, options, side):
    model, path = untrained(weaves, method, backbone, **options), weaves.test["path"][0]
    found, predicted = model.explain(path), model.predict([path]).iloc[0]
    assert (found.label, found.probability) == (predicted["label"], predicted["probability"])
    assert found.image.size == (model.backbone.size,) * 2
    assert found.heat is found.maps["attention" if method.startswith("att") else "evidence"]
    for heat in found.maps.values():
        assert heat.shape == (side, side) and heat.min() >= 0
    assert any(model.explain(path, label=c).maps["evidence"].any() for c in model.classes)
    assert not list(cold_cache.glob("features/*"))


@pytest.mark.parametrize("method", ["gap", "att-bilinear", "lrbp"])
def test_evidence_is_the_effect_of_counting_a_place_for_more(weaves, method):
    head = untrained(weaves, method).head.double()
    x = torch.rand(1, 4, 512, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    start = head.attend(x)[1] if head.attention else torch.ones(1, 4, dtype=torch.float64)

    def score(nudge):
        weights = start * (1 + nudge)
        scores = head.classify(head.embed(x, None, weights / weights.sum()))[0]
        return scores[1] - scores.mean()

    steps = 1e-3 * torch.eye(4, dtype=torch.float64)  # the classifier's scores are float32
    naive = torch.stack([(score(step) - score(-step)) / 2e-3 for step in steps]).double()
    assert_close(evidence(head, x, None, 1)[0], naive, atol=0.03 * naive.abs().max(), rtol=0)


def test_attention_alone_credits_each_place_with_its_own_score(weaves):
    head = untrained(weaves, "attention").head
    x = torch.rand(1, 4, 512, generator=torch.Generator().manual_seed(0))
    alone = torch.stack([lead(head(place[None, None]), 2)[0] for place in x[0]])
    assert_close(evidence(head, x, None, 2)[0], (alone - alone.mean()) / 4)


def test_a_place_that_fills_a_vlad_block_alone_gets_the_credit(weaves):
    head, x = untrained(weaves, "netvlad").head, torch.eye(4, 512)[None]
    head.pooling.start(0.5 * x[0])
    head.classifier.weight.zero_()[0, 2 * 512 + 2] = 1
    found = evidence(head, x, None, 0)[0]
    assert found[2] > 0.1 and (found[[0, 1, 3]] < 0).all()


def test_evidence_follows_a_mirrored_image(weaves, tmp_path):
    model, path = untrained(weaves, "gap"), weaves.test["path"][0]
    Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirror.png")
    plain, mirror = (model.explain(p).maps["evidence"] for p in (path, tmp_path / "mirror.png"))
    np.testing.assert_allclose(mirror, plain[:, ::-1], atol=0.01 * plain.max())


def test_a_label_and_a_crop_are_honoured(weaves, tmp_path):
    model, path = untrained(weaves, "gap"), weaves.test["path"][0]
    Image.open(path).crop((8, 0, 72, 64)).save(tmp_path / "right.png")
    ranked = model.predict([tmp_path / "right.png"], top=3).iloc[0]
    found = model.explain(path, crop=(8, 0, 72, 64), label=ranked["label_3"])
    assert found.label == ranked["label_3"]
    assert found.probability == pytest.approx(ranked["probability_3"])
    with pytest.raises(InputError, match="Did you mean 'weave 1'"):
        model.explain(path, label="weave1")
    with pytest.raises(InputError, match="no such file"):
        model.explain(tmp_path / "absent.png")
