import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import companion
from companion.datasets.images import read_view
from companion.features import second_look
from companion.features.backbones import Backbone, fetch_weights, timm_name
from companion.methods.spec import specify
from companion.system.runtime import Runtime
from tests.layouts import scene

BOX = torch.tensor([[[0.25, -0.5], [0.5, 0.5]]])  # of 16 pixels: columns 6 to 13, rows 0 to 7


def test_the_gaze_is_timms_own_attention_from_the_token():
    backbone = Backbone(timm_name("dinov2"), 56, "head", None, fetch_weights("dinov2"))
    block, seen = backbone.block[0], []
    block.attn.fused_attn = False
    block.attn.attn_drop.register_forward_hook(lambda *given: seen.append(given[-1]))
    block(tokens := backbone.body(255 * torch.rand(2, 3, 56, 56)))
    assert_close(
        second_look.token_gaze(block, tokens, 1), F.normalize(seen[0][:, :, 0, 1:], 1, -1).mean(1)
    )


def test_the_region_holds_what_was_attended_to_and_stays_in_the_view():
    gaze = torch.ones(3, 16, 16)
    gaze[0, 2:10, 8:14] = gaze[1, 15, 0] = 9
    centre, half = second_look.region(gaze.flatten(1)).unbind(1)
    assert centre[0].tolist() == pytest.approx([3 / 8, -1 / 4])
    assert (half[0] * 8 >= torch.tensor([3, 4])).all() and (
        half[0] * 8 < torch.tensor([4, 5])
    ).all()
    assert (centre.abs() + half <= 1 + 1e-6).all() and centre[1, 0] < 0 < centre[1, 1]
    assert half[2].tolist() == [1, 1]  # with nothing to look at, all of it


def test_a_large_subject_is_seen_whole():
    gaze = torch.ones(1, 16, 16)
    gaze[0, 2:13, 2:13] = 9  # two deviations each way would hold 62% of the view
    assert second_look.region(gaze.flatten(1)).tolist() == [[[0, 0], [1, 1]]]


def test_a_region_is_cut_out_and_its_map_put_back():
    ramps = torch.stack(torch.meshgrid(*[torch.arange(16.0)] * 2, indexing="xy"))[None]
    assert_close(second_look.enlarge(ramps, BOX, 8)[..., 1:, :], ramps[..., 1:8, 6:14])
    assert_close(second_look.shrink(ramps, 4), F.avg_pool2d(ramps, 4))
    heat = torch.zeros(1, 8, 8)
    heat[0, 2, 1] = 1
    assert second_look.put_back(heat, BOX)[0].nonzero().tolist() == [[2, 7]]


@pytest.mark.parametrize("method", ["auto", "probe"])
def test_the_module_the_cache_and_explain_all_take_it(weaves, tmp_path, method):
    options = {"backbone": "dinov2", "image_size": 56, "precision": "float32", "device": "cpu"}
    model = companion.fit(weaves, method, second_look=True, **options)
    assert repr(model).startswith(f"<{method} on") and model.backbone.size == 112
    scene(0).save(path := tmp_path / "a.png")
    pixels = torch.from_numpy(np.array(read_view(path, None, 112, "squash"))).movedim(-1, 0)
    expected, seen = model(pixels[None]).softmax(1).max().item(), model.explain(path)
    assert model.predict(path)["probability"].item() == pytest.approx(expected, abs=0.01)
    assert seen.probability == pytest.approx(expected, abs=0.01)
    assert seen.maps["evidence"].shape == (8, 8) and 0 <= min(seen.region) < max(seen.region) <= 1
    plain = companion.fit(weaves, method, second_look=False, **options | {"image_size": 112})
    assert plain.features(weaves.test).folder != model.features(weaves.test).folder


def test_the_glance_is_the_same_network_on_a_smaller_image():
    name, weights = timm_name("dinov2"), fetch_weights("dinov2")
    twice, small = (
        Backbone(name, 112, "head", None, weights, True),
        Backbone(name, 112, "head", None, weights),
    )
    small.body.net.set_input_size(img_size=(56, 56))
    pixels = 255 * torch.rand(2, 3, 224, 224)
    tokens = small.body(F.avg_pool2d(pixels, 4))
    assert_close(
        twice.glance(pixels), second_look.token_gaze(small.block[0], tokens, 1), atol=1e-4, rtol=0
    )


def test_weighed_patches_give_the_weighted_gram_matrix_and_the_token_stays():
    tokens, gaze = torch.randn(2, 10, 5), torch.rand(2, 9)
    weighed = second_look.weigh(tokens, gaze)
    expected = torch.einsum("bn,bni,bnj->bij", gaze / gaze.sum(1, True), *[tokens[:, 1:]] * 2)
    assert_close(companion.nn.gram(weighed[:, 1:]), expected)
    assert_close(weighed[:, 0], tokens[:, 0])


@pytest.mark.parametrize("held", [False, True])
def test_a_method_that_draws_mirrors_trains_on_the_one_view(weaves, monkeypatch, held):
    monkeypatch.setattr(Runtime, "can_hold", lambda *_: held)
    options = {"backbone": "dinov2", "image_size": 56, "second_look": True, "epochs": 2}
    model = companion.fit(weaves, "att-gap", **options)
    assert model.score(weaves) > 0.9
    assert not list(model.features(weaves.train).folder.glob("*/*-1"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (294, True, 0)),
        ({"second_look": False}, (336, False, 5)),
        ({"tune": "last-block"}, (336, False, 5)),
        ({"recipe": "paper"}, (336, False, 5)),
        ({"backbone": "convnext"}, (336, False, 5)),
    ],
)
def test_auto_looks_twice_with_a_frozen_dinov2_alone(weaves, given, expected):
    spec = specify(weaves, **given)
    assert (spec.image_size, spec.options.second_look, spec.options.token_attention) == expected
