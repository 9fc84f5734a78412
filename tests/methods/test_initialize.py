"""Each start is checked by what it is for, through the public call and through `fit`."""

import pytest
import torch
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal
from torch.nn import functional as F
from torch.testing import assert_close

import companion
from companion import nn

SMALL = {"backbone": "resnet18", "image_size": 64, "device": "cpu", "precision": "float32"}


@pytest.fixture
def clusters():
    """Eight long centres, and a map [B, D, H, W] of descriptors around them."""
    torch.manual_seed(0)
    centres = 30 * torch.randn(8, 16).abs()
    x = centres[torch.arange(800) % 8] + torch.randn(800, 16)
    return centres, x.view(8, 10, 10, 16).permute(0, 3, 1, 2)


@pytest.mark.parametrize("kind", [nn.NetVLAD, nn.NetBoW])
@pytest.mark.parametrize("by_hand", [False, True])
def test_every_word_gets_its_own_cluster(clusters, kind, by_hand):
    (centres, x), layer, state = clusters, kind(16, 8), torch.get_rng_state()
    layer.start(centres) if by_hand else companion.initialize(layer, x)
    assert layer.assign(x).argmax(-1).flatten().bincount().tolist() == [100] * 8
    assert torch.equal(state, torch.get_rng_state())


def test_a_layer_that_is_not_ours_is_refused(clusters):
    with pytest.raises(companion.InputError, match="Linear is not a layer of"):
        companion.initialize(torch.nn.Linear(16, 2), clusters[1])


def started(weaves, method, **options):
    model = companion.fit(weaves, method, **SMALL, **options)
    raw = torch.cat(list(model.descriptors(weaves.train)))
    return model.head, raw, model.head.descriptors(raw).flatten(0, 1)


@pytest.mark.parametrize("method", ["netbow", "netvlad"])
def test_fit_starts_a_codebook_at_the_means_of_its_cells(weaves, method):
    head, _, x = started(weaves, method, words=4, epochs=1)
    words, x = head.pooling.slopes / (2 * head.pooling.alpha), F.normalize(x)
    nearest = torch.cdist(x, words).argmin(1)
    assert_close(words, torch.stack([x[nearest == k].mean(0) for k in range(4)]), atol=0.01, rtol=0)


def test_fit_starts_a_mixture_that_beats_one_gaussian(weaves):
    head, _, x = started(weaves, "fisher", words=4)
    layer = head.pooling
    parts = Independent(Normal(layer.means, (layer.log_variances / 2).exp()), 1)
    mixture = MixtureSameFamily(Categorical(logits=layer.log_priors), parts)
    single = Independent(Normal(x.mean(0), (x.var(0) + 0.01).sqrt()), 1)
    assert mixture.log_prob(x).mean() > single.log_prob(x).mean()


def test_fit_starts_projections_on_the_principal_axes(weaves):
    low_rank, _, x = started(weaves, "lrbp", projection=8, epochs=1, rate=1e-6, loss="hinge")
    reduced, raw, _ = started(weaves, "gap", reduce=8)
    best = torch.linalg.svdvals(x)[:8].square().sum()
    for axes in (low_rank.pooling.projection, reduced.axes):
        assert (x @ torch.linalg.qr(axes).Q).square().sum() > 0.99 * best
    assert (raw * reduced.scale).square().mean().item() == pytest.approx(1, abs=0.1)


def test_fit_starts_attention_as_average_pooling(weaves):
    head, raw, _ = started(weaves, "att-gap", epochs=1, rate=1e-6)
    assert head.attention.agnostic(head.attended(raw)).mean().item() == pytest.approx(1, abs=0.1)
