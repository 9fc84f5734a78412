"""What holds for every layer: gradients, invariances, precisions, export and refusals."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import functional_call
from torch.testing import assert_close

from companion import nn

DIM = 8
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


class Attended(torch.nn.Module):
    """Attention's logits beside the pooling that it weights."""

    def __init__(self, pooling):
        super().__init__()
        self.attention, self.pooling = nn.AttentionMaps(DIM, 3), pooling

    def forward(self, x, weights=None):
        logits, attended = self.attention(x)
        pooled = self.pooling(x, attended if weights is None else attended * weights)
        return torch.cat([logits, pooled], dim=1)


SCALE_FREE = {
    "netbow": lambda: nn.NetBoW(DIM, 5, alpha=5.0),
    "netvlad": lambda: nn.NetVLAD(DIM, 3, alpha=5.0),
    "sharp-netvlad": lambda: nn.NetVLAD(DIM, 8),
    "fisher": lambda: nn.FisherVector(DIM, 2),
    "bilinear": lambda: nn.BilinearPool(DIM),
    "rooted-bilinear": lambda: nn.BilinearPool(DIM, matrix_sqrt=True),
    "maclaurin": lambda: nn.RandomMaclaurin(DIM, 11),
    "sketch": lambda: nn.TensorSketch(DIM, 11),
    "lrbp": lambda: nn.LowRankBilinear(DIM, 3, 2, 5),
    "att-netvlad": lambda: Attended(nn.NetVLAD(DIM, 3, alpha=5.0)),
    "att-bilinear": lambda: Attended(nn.BilinearPool(DIM)),
}
LAYERS = SCALE_FREE | {
    "gap": nn.AveragePool,
    "lrbp-descriptors": lambda: nn.LowRankBilinear(DIM, 3, 2, 5, "descriptors"),
    "lrbp-none": lambda: nn.LowRankBilinear(DIM, 3, 2, None, "none"),
}
every_layer = pytest.mark.parametrize("name", LAYERS)
# Three locations take each layer's per-location form, and twelve its Gram form.
both_forms = pytest.mark.parametrize("grid", [(1, 3), (3, 4)], ids=["few", "many"])
# Tracing is slow, so it takes the second form only of the layers that have one.
every_graph = pytest.mark.parametrize(
    ("name", "grid"),
    [(name, (3, 4)) for name in LAYERS]
    + [(name, (1, 3)) for name in ("maclaurin", "sketch", "lrbp-none")],
    ids=str,
)


def build(name, grid=(3, 4), batch=2, seed=0, dtype=torch.float32):
    """A layer, a map and its weights."""
    torch.manual_seed(seed)
    x, scores = torch.randn(batch, DIM, *grid), torch.randn(batch, grid[0] * grid[1])
    return LAYERS[name]().to(dtype), x.to(dtype), scores.to(dtype).softmax(1)


def gradients(out, leaves):
    upstream = torch.linspace(-1, 1, out.numel()).view_as(out).to(out)
    return torch.autograd.grad(out, leaves, upstream)


@every_layer
@both_forms
def test_gradcheck(name, grid):
    layer, x, w = build(name, grid, batch=grid[0] // 2 + 1, dtype=torch.float64)
    parameters = dict(layer.named_parameters())

    def call(x, w, *values):
        return functional_call(layer, dict(zip(parameters, values, strict=True)), (x, w))

    inputs = x.requires_grad_(), w.requires_grad_(), *parameters.values()
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)


@every_layer
def test_each_gradient_is_the_same_when_asked_for_alone(name):
    layer, x, w = build(name, dtype=torch.float64)
    leaves = [x.requires_grad_(), w.requires_grad_(), *layer.parameters()]
    for leaf, expected in zip(leaves, gradients(layer(x, w), leaves), strict=True):
        for other in leaves:
            other.requires_grad_(other is leaf)
        assert_close(gradients(layer(x, w), leaf)[0], expected)


@every_layer
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    grid=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    seed=st.integers(0, 1000),
    scale=st.floats(1e-3, 1e3),
)
def test_invariances(name, grid, seed, scale):
    layer, x, w = build(name, grid, 3, seed, torch.float64)
    out, points, order = layer(x, w), nn.as_descriptors(x), torch.randperm(w.shape[1])
    assert out.shape == (3, getattr(layer, "out_features", out.shape[1]))
    assert_close(layer(points[:, order], w[:, order]), out)
    assert_close(layer(x.to(memory_format=torch.channels_last), w), out)
    assert_close(layer(x[1:2], w[1:2]), out[1:2])
    if name in SCALE_FREE:
        assert_close(layer(x, scale * w), out)
    if not name.startswith("att-"):
        assert_close(layer(x), layer(x, torch.full_like(w, 1 / w.shape[1])))
        twice = layer(points.repeat(1, 2, 1), torch.cat([w / 4, 3 * w / 4], dim=1))
        assert_close(twice, out)


@every_layer
@both_forms
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def test_zero_and_large_maps_stay_finite_under_autocast(name, grid, device, dtype):
    layer, x, w = (item.to(device) for item in build(name, grid, batch=4))
    x = torch.stack([0 * x[0], 2000 * x[1], 2000 * x[2].relu(), 1e-3 * x[3]])
    leaves = x.to(dtype).requires_grad_(), w.requires_grad_(), *layer.parameters()
    with torch.autocast(device, dtype):
        out = layer(*leaves[:2])
    assert out.dtype == torch.float32
    assert all(value.isfinite().all() for value in (out, *gradients(out, leaves)))


@every_layer
@both_forms
@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_is_close_to_float64(name, grid, device):
    layer, x, w = (item.to(device) for item in build(name, grid, dtype=torch.bfloat16))
    native = layer(x, w)
    with torch.autocast(device, torch.bfloat16):
        mixed = layer.float()(x, w)
    exact = layer.double()(x.double(), w.double())
    assert native.dtype == torch.bfloat16
    assert (native - exact).norm() < 0.03 * exact.norm()
    assert (mixed - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("name", ["netvlad", "sharp-netvlad"])
def test_netvlad_under_autocast_keeps_its_result_and_nearly_its_gradients(name):
    layer, x, w = build(name, (12, 12))
    leaves = x.requires_grad_(), w.requires_grad_(), *layer.parameters()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(x, w)
    assert_close(mixed, exact := layer(x, w))
    for found, expected in zip(gradients(mixed, leaves), gradients(exact, leaves), strict=True):
        assert (found - expected).norm() < 0.05 * expected.norm()


@every_graph
def test_export_takes_any_batch(name, grid):
    layer, x, _ = build(name, grid, batch=3)
    program = torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(program.module()(x[:2]), layer(x[:2]))
    assert_close(program.module()(x[:1]), layer(x[:1]))


@every_graph
def test_compiles_to_one_graph(name, grid):
    torch.compiler.reset()
    layer, x, w = build(name, grid, dtype=torch.float64)
    leaves = x.requires_grad_(), w.requires_grad_(), *layer.parameters()
    # This backend traces both passes as the default does, but needs no C++ compiler.
    compiled, eager = torch.compile(layer, fullgraph=True, backend="aot_eager")(x, w), layer(x, w)
    assert_close(compiled, eager)
    assert_close(gradients(compiled, leaves), gradients(eager, leaves))


def test_the_default_projection_fits_short_descriptors():
    layer = nn.LowRankBilinear(16, 5)
    shapes = {name: tuple(value.shape) for name, value in layer.named_parameters()}
    assert shapes == {"projection": (16, 16), "factors": (5, 16, 8), "bias": (5,)}
    assert layer(torch.ones(2, 16, 3, 3)).shape == (2, 5)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("rank=3 must be even", lambda: nn.LowRankBilinear(16, 5, rank=3)),
        ("rank=0", lambda: nn.LowRankBilinear(16, 5, rank=0)),
        ("rank=8.*length, 6", lambda: nn.LowRankBilinear(16, 5, projection=6)),
        ("projection=20 exceeds", lambda: nn.LowRankBilinear(16, 5, projection=20)),
        ("projection must be positive", lambda: nn.LowRankBilinear(16, 5, projection=0)),
        ("normalize='l2'", lambda: nn.LowRankBilinear(16, 5, normalize="l2")),
        ("form I", lambda: nn.LowRankBilinear(16, 5).form_one(torch.ones(1, 2, 16))),
        ("no P", lambda: nn.LowRankBilinear(8, 5, projection=None).start(torch.eye(8))),
        ("words must be positive", lambda: nn.NetVLAD(4, words=0)),
        ("centres must have shape", lambda: nn.NetVLAD(4, 2).start(torch.ones(1, 4))),
        ("built with dim=4", lambda: nn.BilinearPool(4)(torch.ones(1, 4, 5))),
        ("weights must have shape", lambda: nn.gram(torch.ones(2, 3, 4), torch.ones(3))),
        ("a map", lambda: nn.gram(torch.ones(3, 4))),
        ("no descriptor", lambda: nn.gram(torch.ones(1, 0, 4))),
        ("targets must", lambda: nn.frobenius_hinge(torch.ones(2, 3), torch.ones(2, 1).long())),
        (
            "variances must be positive",
            lambda: nn.FisherVector(2, 1).start(torch.ones(1), torch.ones(1, 2), torch.zeros(1, 2)),
        ),
    ],
)
def test_bad_input_is_refused_by_name(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_layers_import_torch_alone():
    code = "from sys import modules as m; import torch; a = {*m}; import companion.nn"
    code += "; print(*m.keys() - a)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} == {"companion", "lazy_loader"}


@every_layer
@both_forms
def test_torch_func_gives_each_images_own_gradient(name, grid):
    layer, x, w = build(name, grid, batch=3, dtype=torch.float64)

    def loss(values, one, weights):
        out = functional_call(layer, values, (one[None], weights[None]))
        return out.flatten() @ torch.linspace(-1, 1, out.numel()).to(out)

    values = dict(layer.named_parameters())
    found = torch.func.vmap(torch.func.grad(loss, (0, 1)), (None, 0, 0))(values, x, w)
    for i, one in enumerate(x):
        *own, slope = torch.autograd.grad(
            loss(values, one.requires_grad_(), w[i]), [*values.values(), one]
        )
        assert_close([[each[i] for each in found[0].values()], found[1][i]], [own, slope])


@pytest.mark.parametrize("steps", [12, 60, 500])
@pytest.mark.parametrize("rank", [0, 1, 5, 64])
def test_more_steps_never_spoil_the_matrix_root(rank, steps):
    torch.manual_seed(rank)
    x = torch.randn(3, rank, 64, requires_grad=True)
    root = nn.matrix_sqrt(square := x.mT @ x, steps)
    assert (root @ root - square).norm() <= 2e-3 * square.norm()
    assert torch.autograd.grad(root.sum(), x)[0].isfinite().all()
