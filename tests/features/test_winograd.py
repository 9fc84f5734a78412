import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from companion.features import winograd
from companion.features.backbones import Backbone, fetch_weights, timm_name


@pytest.fixture
def calls(monkeypatch):
    """Take any CPU for one with AVX2, and count the convolutions that go by tiles."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    spy = mock.Mock(wraps=winograd.convolve)
    monkeypatch.setattr(winograd, "convolve", spy)
    return spy


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 19), st.integers(1, 19)),
    outputs=st.integers(1, 5),
    strip=st.sampled_from([1, 2000, winograd.STRIP]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
    biased=st.booleans(),
    frozen=st.sets(st.sampled_from(["x", "weight"])),
)
def test_values_and_gradients_are_those_of_conv2d(shape, outputs, strip, layout, biased, frozen):
    torch.manual_seed(0)
    x = torch.randn(shape).double().to(memory_format=layout)
    weight = torch.randn(outputs, shape[1], 3, 3).double().to(memory_format=layout)
    bias = torch.randn(outputs).double().requires_grad_() if biased or len(frozen) == 2 else None
    leaves = [t.requires_grad_() for k, t in {"x": x, "weight": weight}.items() if k not in frozen]
    leaves += [] if bias is None else [bias]
    expected = F.conv2d(x, weight, bias, padding=1).relu_()
    upstream = torch.randn_like(expected)
    with mock.patch.object(winograd, "STRIP", strip):
        found = winograd.convolve(x, weight, bias).relu_()
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (found, expected)))


def test_vgg_in_float32_is_within_rounding_of_float64(calls):
    backbone = Backbone(timm_name("vgg16"), 128, "all", None, fetch_weights("vgg16"))
    pixels = torch.randint(256, (2, 3, 128, 128), generator=torch.Generator().manual_seed(0))
    found = backbone.tail(pixels.float())[0]
    assert calls.call_count == 9  # neither the first layer, of three channels, nor the 8 × 8 maps
    exact = backbone.double().tail(pixels.double())[0]
    assert calls.call_count == 9
    assert (found - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(
    "other",
    [
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 1)},
    ],
)
def test_other_kinds_of_convolution_are_left_alone(calls, other):
    plain = {"kernel_size": 3, "padding": 1}
    net = nn.Sequential(nn.Conv2d(128, 128, **plain), nn.Conv2d(128, 128, **plain | other))
    before, x = copy.deepcopy(net), torch.randn(1, 128, 24, 24)
    winograd.adopt(net)
    assert_close(net(x), before(x), atol=1e-4, rtol=1e-4)
    assert_close(net.state_dict(), before.state_dict())
    assert calls.call_count == 1


def test_half_precision_and_exported_graphs_keep_the_plain_operator(calls):
    layer, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 24, 24)
    winograd.adopt(layer)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    graph = torch.export.export(layer, (x,)).module()
    assert not calls.called
    assert_close(graph(x), layer(x), atol=1e-4, rtol=1e-4)
    assert calls.called
