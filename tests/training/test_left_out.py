import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import companion
from companion.training import left_out


def test_scores_are_those_of_a_ridge_that_never_saw_the_group():
    random = np.random.default_rng(0)
    x, targets, groups = (
        random.normal(3, 1, (30, 50)),
        np.arange(30) % 3,
        random.integers(0, 20, 30),
    )
    labels, folds = 2 * np.eye(3)[targets] - 1, LeaveOneGroupOut()
    expected = cross_val_predict(Ridge(1 / (2 * 4)), x, labels, groups=groups, cv=folds)
    np.testing.assert_allclose(left_out.left_out(x @ x.T, targets, 4, groups), expected, atol=1e-8)


def test_the_part_that_knows_the_classes_gets_the_weight():
    random, targets = np.random.default_rng(0), np.arange(90) % 3
    noise, signal = random.normal(size=(2, 90, 200)) / 14
    signal[:, :3] += 0.3 * np.eye(3)[targets]
    kernels, groups = (noise @ noise.T, signal @ signal.T), np.arange(90)
    assert left_out.choose(*kernels, targets, groups)[1] < 1
    assert left_out.choose(*kernels[::-1], targets, groups)[1] > 1


@pytest.mark.parametrize("mix", [0.0, 3.0])
def test_auto_is_the_ridge_that_was_chosen(weaves, monkeypatch, mix):
    monkeypatch.setattr(left_out, "choose", lambda *_: (4.0, mix))
    model = companion.fit(weaves, image_size=56, reduce=16, svm_c=None, precision="float32")
    scale = np.r_[np.full(16 * 17 // 2, mix**0.5), np.ones(384)]
    sides = (model.vectors(model.cached(rows)) for rows in (weaves.train, weaves.test))
    train, test = (torch.cat([*batches]).cpu().numpy() * scale for batches in sides)
    ridge = Ridge(1 / (2 * 4)).fit(train, 2 * np.eye(3)[weaves.train["target"]] - 1)
    np.testing.assert_allclose(model.test_scores(weaves), ridge.predict(test), atol=1e-3)
