"""What chapters 5 to 8 take from the package to work by hand. `grid` is tested with the SVM."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import companion
from companion import results
from companion.book.analysis import handful, spectra


def test_a_summary_sorts_each_class_before_it_averages():
    table = spectra.summary(torch.tensor([[1.0, -4, 3], [5, -1, -2]]).diag_embed())
    assert table[["position", "mean", "magnitude"]].to_numpy().T.tolist() == [
        [1, 2, 3],
        [4, 0, -3],
        [4, 1, 3],
    ]


def test_a_parameter_is_one_number_or_several():
    assert spectra.sizes("ranks", 4, 512) == [4]
    assert spectra.sizes("ranks", [600, 8, 2, 8, 700], 512) == [2, 8, 512]
    assert spectra.strengths("penalties", (1, 0)) == [0.0, 1.0]


@pytest.mark.parametrize("bad", [[], [0], [2.5], "four", None])
def test_a_bad_size_is_refused_by_name(bad):
    with pytest.raises(companion.InputError, match="ranks"):
        spectra.sizes("ranks", bad)


@pytest.mark.parametrize(("classes", "rank"), [(2, 2), (12, 2), (12, 4), (200, 2)])
def test_no_default_projection_is_exact(classes, rank):
    factors = torch.randn(classes, 512, rank, generator=torch.Generator().manual_seed(0))
    largest = spectra.lossy_projections(classes * rank)[-1]
    assert spectra.psnr(factors, torch.matmul(*spectra.codecompose(factors, largest))) < 60


def test_methods_are_set_against_the_full_model_of_their_own_seed():
    def run(method, seed, right):
        correct = np.arange(10) < right
        scored = {"accuracy": correct.mean(), "correct": results.pack(correct)}
        return {"method": method, "seed": seed} | scored

    table = pd.DataFrame([run("bilinear", 0, 8), run("bilinear", 1, 4), run("lrbp", 0, 7)])
    (ours,) = spectra.against_full(table).itertuples()
    assert ours.low < ours.difference == pytest.approx(-0.1)
    printed = spectra.against_full(table[1:].drop(columns="correct"))
    assert printed.to_dict("records") == [{"method": "lrbp", "difference": pytest.approx(0.3)}]
    assert spectra.against_full(table[2:]).empty


def test_a_handful_is_the_start_of_a_large_set_and_all_of_a_small_one(monkeypatch):
    data = companion.load_dataset("specimens", num_classes=4, per_class=6)
    assert handful.handful(data) is data
    monkeypatch.setattr(handful, "CLASSES", 3)
    monkeypatch.setattr(handful, "PER_CLASS", 2)
    few = handful.handful(data)
    assert (few.classes, len(few.train), len(few.test)) == (data.classes[:3], 6, 6)


def test_both_views_pool_to_the_models_own_vectors(weaves):
    options = {"backbone": "resnet18", "image_size": 64, "reduce": 8, "precision": "float32"}
    model = companion.fit(weaves, "bilinear", **options)
    views = torch.stack([*handful.both_views(model, weaves.test)])
    pooled = sum(map(model.head.pooling, views.unbind(1))) / 2
    assert_close(pooled, torch.cat([*model.vectors(model.cached(weaves.test))]))
