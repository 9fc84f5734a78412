import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.svm import SVC
from torch.testing import assert_close

import companion
from companion import results
from companion.book.analysis import spectra
from companion.features import pooled as embeddings
from companion.features.pooled import Embeddings
from companion.system import runtime
from companion.system.errors import InputError
from companion.system.runtime import choose
from companion.training import svm


def test_the_dual_solution_is_scikit_learns_linear_svm(monkeypatch):
    monkeypatch.setattr(embeddings, "BLOCK_ROWS", 16)
    targets, seen = np.arange(50) % 3, np.arange(50) % 7 > 0
    z = (
        torch.randn(50, 20, generator=torch.Generator().manual_seed(0))
        + torch.eye(3, 20)[targets]
        + 2
    )
    vectors = embeddings.Embeddings(z.split(7), 50, z[:5].mean(0), runtime.choose("cpu", "float32"))
    duals, biases = svm.solve(svm.kernel(vectors), targets, 3, 0.5, seen)
    weight = svm.primal(vectors, duals)
    bias = torch.from_numpy(biases).to(weight) - weight @ vectors.centre
    for target in range(3):
        expected = (
            SVC(kernel="linear", C=0.5).fit(z[seen], targets[seen] == target).decision_function(z)
        )
        assert_close(
            z @ weight[target] + bias[target], torch.tensor(expected).float(), atol=1e-2, rtol=0
        )


@pytest.fixture(scope="module")
def matrices():
    w = torch.randn(4, 12, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return w + w.mT


@pytest.mark.parametrize("rank", [1, 5, 12])
def test_truncation_is_the_best_approximation_of_its_rank(matrices, rank):
    u, s, vh = torch.linalg.svd(matrices)
    best = u[..., :rank] * s[:, None, :rank] @ vh[:, :rank]
    assert_close(spectra.rebuild(*spectra.truncate(*spectra.spectrum(matrices), rank)), best)


def test_a_matrix_with_many_silent_channels_has_its_spectrum():
    w = torch.zeros(1, 512, 512)
    w[0, 3, 7] = w[0, 7, 3] = 2.0
    values, _ = spectra.spectrum(w)
    assert values.dtype == torch.float32
    assert sorted(values[0, :3].tolist()) == pytest.approx([-2, 0, 2])


def test_codecomposition_leaves_the_smallest_singular_values(matrices):
    factors = matrices[..., :4]
    axes, small = spectra.codecompose(factors, 5)
    left = torch.linalg.svdvals(torch.cat(list(factors), dim=1))[5:].square().sum()
    assert_close((factors - axes @ small).square().sum(), left)
    assert spectra.psnr(torch.tensor([-10.0, 0.0]), torch.tensor([-9.0, 1.0])) == pytest.approx(20)
    with pytest.raises(InputError, match="projection=13"):
        spectra.codecompose(factors, 13)


@pytest.mark.parametrize("room", [1, 35_000, 2**28])  # for one, four or all nine cells at a time
def test_the_grid_equals_rebuilding_and_rescoring_each_cell(monkeypatch, room):
    monkeypatch.setattr(spectra, "SHARED_BYTES", room)
    data = companion.load_dataset("specimens", num_classes=4, per_class=6)
    options = {"backbone": "resnet18", "image_size": 64, "reduce": 32, "precision": "float32"}
    model = companion.fit(data, "bilinear", **options)
    table = spectra.grid(model, data, [1, 4, 32], [2, 10, 32])
    assert table["correct"].nunique() > 2
    assert table["accuracy"].iloc[-1] == pytest.approx(model.score(data))
    spectrum = spectra.spectrum(spectra.matrices(model))
    for cell in table.itertuples():
        factors, signs = spectra.truncate(*spectrum, cell.rank)
        axes, small = spectra.codecompose(factors, cell.projection)
        cut = spectra.rebuild(axes @ small, signs).to(model.runtime.device)
        model.head.classifier.weight.copy_(model.head.pooling.fold(cut))
        assert results.pack(model.correct(data)) == cell.correct
        assert (
            cell.megabytes == 4 * (32 * cell.projection + 4 * cell.rank * cell.projection + 4) / 1e6
        )


def test_the_squared_loss_is_scikit_learns_ridge_classifier():
    random = np.random.default_rng(0)
    z, targets, seen = random.normal(size=(40, 7)), np.arange(40) % 4, np.arange(40) % 5 > 0
    duals, biases = svm.solve_squares(z @ z.T, targets, 4, 10, seen)
    ridge = RidgeClassifier(alpha=1 / 20).fit(z[seen], targets[seen])
    np.testing.assert_allclose(duals @ z, ridge.coef_, atol=1e-8)
    np.testing.assert_allclose(biases, ridge.intercept_, atol=1e-8)


def test_a_fit_with_squares_is_ridge_on_the_pooled_vectors(weaves):
    options = {"backbone": "resnet18", "image_size": 64, "reduce": 8, "precision": "bfloat16"}
    model = companion.fit(weaves, "gap", svm_loss="squares", **options)
    z = torch.cat(list(model.vectors(model.cached(weaves.train)))).cpu().numpy()
    ridge = RidgeClassifier(alpha=1 / 20).fit(z, weaves.train["target"])
    found = model.raw_scores(model.cached(weaves.train))
    np.testing.assert_allclose(found, ridge.decision_function(z), atol=0.02)


def test_no_bfloat16_product_is_wide_enough_to_kill_amx():
    widths, a = (
        [],
        torch.randn(24, 2**16 + 5, generator=torch.Generator().manual_seed(0)).bfloat16(),
    )

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if "matmul" in func.__name__:
                widths.append(args[0].shape[1])
            return func(*args, **kwargs or {})

    vectors = Embeddings([a.float()], len(a), torch.zeros(a.shape[1]), choose("cpu", "bfloat16"))
    with Watching():
        found = svm.kernel(vectors)
    assert max(widths) <= 2**15
    np.testing.assert_allclose(found, a.double() @ a.double().T, rtol=0.01, atol=8)


def test_a_fitted_svm_is_scikit_learns_on_all_the_training_images(weaves):
    model = companion.fit(weaves, "gap", backbone="resnet18", image_size=64, precision="float32")
    vectors = torch.cat([*model.vectors(model.cached(weaves.train))]).cpu()
    for target, weight in enumerate(model.head.classifier.weight.cpu()):
        expected = SVC(C=10, kernel="linear").fit(vectors, weaves.train["target"] == target)
        np.testing.assert_allclose(weight, expected.coef_[0], atol=0.01)
