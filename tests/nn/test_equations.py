"""Each layer against its equation, written naively in float64, or against a library."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture
from torch.testing import assert_close

from companion import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(count=12, dim=6, batch=2):
    """Descriptors, and weights that sum to one."""
    return torch.randn(batch, count, dim).double(), torch.randn(batch, count).double().softmax(1)


def outer_sum(x, w):
    return (w[..., None, None] * x[..., :, None] * x[..., None, :]).sum(1)


def root_l2(z):
    return F.normalize((z.sign() * z.abs().sqrt()).flatten(1))


def by_distance(x, centres, alpha):
    """Eq. 3's assignments [B, N, K] and the residuals [B, N, K, D]."""
    residuals = F.normalize(x, dim=-1)[:, :, None] - centres
    return (-alpha * residuals.square().sum(-1)).softmax(-1), residuals


def test_a_map_is_read_row_by_row():
    x = torch.randn(1, 4, 2, 3)
    assert_close(nn.as_descriptors(x)[0, 1 * 3 + 2], x[0, :, 1, 2])


def test_average():
    x, w = draw()
    assert_close(nn.AveragePool()(x), x.mean(1))
    assert_close(nn.AveragePool()(x, w), (w[..., None] * x).sum(1))


@pytest.mark.parametrize("dim", [1, 6, 128, 300])
def test_gram_and_its_gradients(dim):
    x, w = (t.requires_grad_() for t in draw(3, dim))
    ours, naive = nn.gram(x, w), outer_sum(x, w)
    assert_close(ours, naive)
    upstream = torch.randn_like(naive)
    assert_close(*(torch.autograd.grad(z, (x, w), upstream) for z in (ours, naive)))


def test_gram_of_float16_does_not_overflow():
    x = torch.full((1, 4, 2), 4096.0, dtype=torch.float16)
    with torch.autocast("cpu", torch.float16):
        assert_close(nn.gram(x), torch.full((1, 2, 2), 4096.0**2))


def test_signed_sqrt_is_unbiased_and_flat_at_zero():
    x = torch.tensor([-4.0, 0.0, 1e-12, 9.0], requires_grad=True)
    root = nn.signed_sqrt(x)
    root.sum().backward()
    assert_close(root, torch.tensor([-2.0, 0.0, 1e-6, 3.0]), atol=0, rtol=1e-6)
    assert_close(x.grad, torch.tensor([1 / 4, 0.0, 5e5, 1 / 6]), atol=0, rtol=1e-6)


def test_matrix_sqrt_converges_to_the_root():
    a = outer_sum(*draw(40))
    values, vectors = torch.linalg.eigh(a)
    root = vectors * values.sqrt()[:, None] @ vectors.mT
    errors = [(nn.matrix_sqrt(a, steps) - root).norm().item() for steps in range(1, 6)]
    assert errors == sorted(set(errors), reverse=True)
    assert_close(nn.matrix_sqrt(a, 12), root)


@pytest.mark.parametrize("alpha", [3.0, 100.0])
def test_netvlad_and_netbow(alpha):
    x, w = draw()
    centres = F.normalize(torch.randn(4, 6).double())
    vlad, bow = nn.NetVLAD(6, 4, alpha).double(), nn.NetBoW(6, 4, alpha).double()
    vlad.start(centres)
    bow.start(centres)
    shares, residuals = by_distance(x, centres, alpha)
    blocks = (w[..., None, None] * shares[..., None] * residuals).sum(1)
    assert_close(vlad.assign(x), shares)
    assert_close(vlad.residuals(x, w), blocks)
    assert_close(vlad(x, w), F.normalize(F.normalize(blocks, dim=-1).flatten(1)))
    assert_close(bow(x, w), root_l2((w[..., None] * shares).sum(1)))


def test_assignment_is_decoupled_from_the_codebook():
    x, _ = draw()
    layer = nn.NetVLAD(6, 4).double()
    shares, blocks = layer.assign(x), layer.residuals(x)
    layer.codebook.data += 1
    assert_close(layer.assign(x), shares)
    assert_close(layer.residuals(x), blocks - shares.mean(1)[..., None])


def test_fisher_vector_agrees_with_scikit_image():
    sample = np.random.default_rng(0).normal(1, 2, size=(200, 6))
    gmm = GaussianMixture(3, covariance_type="diag", random_state=0).fit(sample)
    layer = nn.FisherVector(6, 3).double()
    layer.start(*map(torch.from_numpy, (gmm.weights_, gmm.means_, gmm.covariances_)))
    x, _ = draw(batch=1)
    blocks = fisher_vector(x[0].numpy(), gmm, improved=True)[3:]
    assert_close(layer(x), F.normalize(torch.from_numpy(blocks)[None]))


@pytest.mark.parametrize("rooted", [False, True])
def test_the_triangle_stands_for_the_full_matrix(rooted):
    x, w = draw(batch=3)
    layer = nn.BilinearPool(6, matrix_sqrt=rooted)
    full = root_l2(nn.matrix_sqrt(outer_sum(x, w)) if rooted else outer_sum(x, w))
    z, classifiers = layer(x, w), torch.randn(5, 21).double()
    assert_close(z @ z.T, full @ full.T)
    assert_close(layer.unfold(z).flatten(1), full)
    assert_close(z @ classifiers.T, full @ layer.unfold(classifiers).flatten(1).T)


# Few descriptors take the per-location form, and many take the Gram matrix.
@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("size", [16, 601])
def test_random_maclaurin(count, size):
    x, w = draw(count, 8)
    layer = nn.RandomMaclaurin(8, size)
    one, two = layer.signs.double()
    naive = (w[..., None] * (x @ one) * (x @ two)).sum(1) / size**0.5
    assert_close(layer.project(x, w), naive)
    assert_close(layer(x, w), root_l2(naive))


@pytest.mark.parametrize("count", [20, 60])
@pytest.mark.parametrize("size", [16, 17])
def test_tensor_sketch(count, size):
    x, w = draw(count, 24)
    layer = nn.TensorSketch(24, size)
    one, two = (F.one_hot(layer.hashes.long(), size) * layer.signs[..., None]).double()
    convolved = sum((x @ one)[..., [k]] * (x @ two).roll(k, -1) for k in range(size))
    naive = (w[..., None] * convolved).sum(1)
    assert_close(layer.project(x, w), naive)
    assert_close(layer(x, w), root_l2(naive))


@pytest.mark.parametrize("kind", [nn.RandomMaclaurin, nn.TensorSketch])
def test_compact_poolings_estimate_the_bilinear_kernel(kind):
    x, w = draw(dim=16)
    z, full = kind(16).project(x.abs(), w), outer_sum(x.abs(), w).flatten(1)
    assert_close(z @ z.T, full @ full.T, rtol=0.1, atol=0)


@pytest.mark.parametrize("kind", [nn.RandomMaclaurin, nn.TensorSketch])
def test_draws_are_private_and_saved(kind):
    x, _ = draw()
    state = torch.get_rng_state()
    first, again, other = kind(6, 9, seed=1), kind(6, 9, seed=1), kind(6, 9, seed=2)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(again(x), first(x))
    assert not torch.allclose(other(x), first(x))
    other.load_state_dict(first.state_dict())
    assert_close(other(x), first(x))


@pytest.mark.parametrize("projection", [5, None])
@pytest.mark.parametrize("normalize", ["pooled", "descriptors", "none"])
def test_low_rank_scores(normalize, projection):
    x, w = draw()
    layer = nn.LowRankBilinear(6, 3, 4, projection, normalize).double()
    layer.bias.data.normal_()
    y = x.sign() * x.abs().sqrt() if normalize == "descriptors" else x
    if projection:
        basis = torch.randn(6, projection).double()
        layer.start(basis)
        y = y @ basis
    z = root_l2(outer_sum(y, w)) if normalize == "pooled" else outer_sum(y, w).flatten(1)
    plus, minus = layer.factors[..., :2], layer.factors[..., 2:]
    scores = z @ (plus @ plus.mT - minus @ minus.mT).flatten(1).T + layer.bias
    assert_close(layer.pool(x, w), z)
    assert_close(layer.classify(z), scores)
    assert_close(layer(x, w), scores)
    if normalize != "pooled":
        assert_close(layer.form_one(x, w), scores)


def test_penalty_is_equation_9():
    layer = nn.LowRankBilinear(6, 3, 4).double()
    plus, minus = layer.factors[..., :2], layer.factors[..., 2:]
    terms = plus @ plus.mT, minus @ minus.mT, plus.mT @ minus
    assert_close(layer.penalty(), sum(term.square().sum() for term in terms))


def test_hinge():
    scores = torch.tensor([[2.0, -0.5, -3.0], [0.5, -1.0, 0.25]])
    assert nn.frobenius_hinge(scores, torch.tensor([0, 2])) == (0.5 + 1.5 + 0.75) / 2


def test_attention():
    x, _ = draw()
    layer = nn.AttentionMaps(6, 2).double()
    maps = layer.agnostic(x) * layer.specific(x)
    peaks = maps.amax(-1)
    assert peaks.min() < 0 < peaks.max()
    assert_close(layer.maps(x), maps)
    assert_close(layer.scores(x), maps.mean(1))
    assert_close(layer(x), (maps.mean(1), F.normalize(peaks.relu(), p=1)))


def test_all_negative_attention_falls_back_to_uniform():
    x = draw()[0].requires_grad_()
    layer = nn.AttentionMaps(6, 2).double()
    layer.specific.weight.data[:] = -layer.agnostic.weight.data
    logits, weights = layer(x)
    assert_close(weights, torch.full_like(weights, 1 / 12))
    (logits.sum() + nn.NetVLAD(6, 4).double()(x, weights).sum()).backward()
    assert all(leaf.grad.isfinite().all() for leaf in (x, *layer.parameters()))


def test_bilinear_without_the_signed_root_keeps_the_matrices_cosines():
    x = torch.randn(3, 9, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    whole = F.normalize((x.mT @ x).flatten(1))
    found = nn.BilinearPool(5, signed_root=False)(x)
    assert_close(found @ found.T, whole @ whole.T)


def test_token_attention_is_a_softmax_of_cosines():
    x = torch.randn(3, 9, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x[0, 1] = 0
    token = 7 * x[:, 4]
    found = nn.token_attention(x, token, 5)
    assert_close(found, (5 * F.cosine_similarity(x, token[:, None], dim=-1)).softmax(1))
    assert found.argmax(1).tolist() == [4, 4, 4]
