import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import companion
from companion.features import backbones
from companion.features.backbones import Backbone, fetch_weights, timm_name
from companion.system import runtime
from companion.system.errors import InputError


def pixels(size):
    return torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["vgg16", "resnet18", "convnext", "dinov2"])
def test_every_cut_gives_timms_own_features(name):
    size = 56 if name == "dinov2" else 64
    net = timm.create_model(timm_name(name), pretrained=True).eval()
    mean, std = (torch.tensor(net.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    x = (pixels(size) / 255 - mean) / std
    with torch.no_grad():
        if name == "dinov2":
            net.set_input_size(img_size=(size, size))
            tokens = net.forward_features(x)
            expected = tokens[:, 1:], tokens[:, 0]
        else:
            maps = net.features[:29](x) if name == "vgg16" else net.forward_features(x)
            expected = maps.flatten(2).mT, None
    for tune in ("head", "last-block", "all"):
        backbone = Backbone(timm_name(name), 64, tune, None, fetch_weights(name))
        found = backbone.tail(backbone.trunk(pixels(backbone.size).byte()))
        assert_close(found, expected, atol=2e-3, rtol=1e-3)
        assert (backbone.locations, backbone.dim) == found[0].shape[1:]
    if name == "vgg16":
        assert found[0].min() < 0  # before the ReLU
        with torch.no_grad():
            x = pixels(224)[:1]
            fc7 = net.pre_logits(net.forward_features((x / 255 - mean) / std)).flatten(1)
        dense = Backbone(timm_name(name), 224, "head", "fc", fetch_weights(name))
        assert_close(dense.tail(dense.trunk(x))[0][:, 0], fc7, atol=2e-3, rtol=1e-3)


def test_no_weights_are_drawn_only_to_be_replaced():
    before = torch.get_rng_state()
    Backbone(timm_name("vgg16"), 64, "head", None, None)
    assert torch.equal(torch.get_rng_state(), before)


def test_an_initialiser_that_rejects_outliers_still_gets_its_draws():
    with backbones._NoRandomStart():
        assert torch.full((50,), 9.0).normal_().max() < 8
        stale = torch.nn.Parameter(torch.full((50,), 9.0))
        assert torch.nn.init.trunc_normal_(stale).abs().max() <= 2


def test_any_timm_network_works_or_says_why_not():
    backbone = Backbone("mobilenetv3_small_050", 64, "head", None, None)
    assert backbone.tail(backbone.trunk(pixels(64)))[0].shape == (2, 4, backbone.dim)
    with pytest.raises(InputError, match="tune='head' or tune='all'"):
        Backbone("mobilenetv3_small_050", 64, "last-block", None, None)
    with pytest.raises(InputError, match="fully connected"):
        Backbone("resnet18", 64, "head", "fc", None)
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        timm_name("resnet81")


@pytest.mark.parametrize("name", ["pit_ti_224", "crossvit_tiny_240"])
def test_a_network_without_one_map_is_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        Backbone(name, 224, "head", None, None)


@pytest.mark.parametrize("classifier", [["fc"], ["fc.0", "fc.2"], []])
def test_weights_may_have_any_classifier_but_must_hold_all_the_rest(tmp_path, classifier):
    state = load_file(fetch_weights("resnet18"))
    state = {k: v + 1 if k == "bn1.bias" else v for k, v in state.items() if k[:3] != "fc."}
    state |= {f"{layer}.weight": torch.ones(7, 512) for layer in classifier}
    save_file(state, tmp_path / "tuned.safetensors")
    backbone = Backbone("resnet18", 64, "head", None, tmp_path / "tuned.safetensors")
    assert torch.equal(backbone.body.net.bn1.bias, state.pop("bn1.bias"))
    save_file(state, tmp_path / "partial.safetensors")
    with pytest.raises(InputError, match=r"partial\.safetensors does not hold"):
        Backbone("resnet18", 64, "head", None, tmp_path / "partial.safetensors")


def test_weights_can_be_supplied_where_there_is_no_network(cold_cache, monkeypatch):
    real = fetch_weights("resnet18")

    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(backbones, "hf_hub_download", offline)
    assert fetch_weights("resnet18") == real  # once fetched, the hub is not asked again
    monkeypatch.setattr(backbones, "try_to_load_from_cache", lambda *_: None)
    supplied = cold_cache / "weights" / "resnet18.a1_in1k.safetensors"
    with pytest.raises(InputError) as refusal:
        fetch_weights("resnet18")
    assert str(supplied) in str(refusal.value)
    supplied.parent.mkdir(parents=True)
    shutil.copy(real, supplied)
    assert fetch_weights("resnet18") == supplied


def test_the_wrong_weights_are_refused_by_name(weaves, tmp_path):
    (tmp_path / "page.safetensors").write_text("<html>Not found</html>")
    for file in (tmp_path / "page.safetensors", fetch_weights("dinov2"), tmp_path / "absent"):
        with pytest.raises(InputError, match=file.name):
            companion.fit(weaves, "gap", backbone="resnet18", image_size=64, weights=file)


def test_half_precision_is_chosen_only_where_it_is_fast(monkeypatch):
    monkeypatch.delenv("COMPANION_PRECISION", raising=False)
    for fast, dtype in [(True, torch.bfloat16), (False, torch.float32)]:
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda fast=fast: fast)
        assert runtime.choose("cpu").dtype == dtype
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_90"])
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    for generation, dtype in [(7, torch.float16), (9, torch.bfloat16)]:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_, g=generation: (g, 0))
        assert runtime.choose("cuda:0").dtype == dtype
    with pytest.raises(InputError, match="Did you mean 'cuda'"):
        runtime.choose("cude")
