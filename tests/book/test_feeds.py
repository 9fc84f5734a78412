"""What the first paper's chapters train on, and what they measure of a model's attention."""

from copy import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from companion import book
from companion.book.analysis import attending
from companion.book.analysis.feeds import feeds, grade
from companion.book.settings import is_saved_run


@pytest.fixture(scope="module")
def study(weaves):
    made = book.Study(book.resolve(backbone="resnet18", image_size=64, epochs=1, device="cpu"))
    made.data = weaves
    return made


@pytest.fixture(scope="module")
def model(study):
    return study.fit("att-netvlad", words=4)


def test_feeds_hold_the_backbones_descriptors_on_one_scale(study, model):
    train, test = feeds(study)
    assert train.map(torch.square).mean() == pytest.approx(1, rel=0.05)
    plain = torch.cat(list(model.descriptors(study.data.test)))
    assert_close(test.map(lambda x: x), plain * train.scale)
    x, y = test.take(study.data.test.iloc[[7, 2]])
    assert_close(x, plain[[7, 2]] * train.scale)
    assert y.tolist() == study.data.test["target"][[7, 2]].tolist()
    assert train.sample(len(train) + 1).shape == (2 * len(train), x.shape[2])


def test_an_epoch_has_each_image_once_with_its_class_and_some_mirrored(study):
    torch.manual_seed(0)
    train, _ = feeds(study)
    x, y = map(torch.cat, zip(*train.shuffled(), strict=True))
    cached = [train.model.describe(views) for views in train.features.stream([0, 1])]
    views = torch.cat([torch.stack([plain, mirror], 1) for (plain, _), (mirror, _) in cached])
    found = torch.cdist(x.flatten(1), train.scale * views.float().flatten(0, 1).flatten(1)).argmin(
        1
    )
    rows, flips = np.divmod(found.numpy(), 2)
    assert sorted(rows) == list(range(len(train))) != list(rows)
    assert set(flips) == {0, 1}
    assert y.tolist() == train.targets[rows].tolist()

    wrong = train.mislabelled().targets
    assert sorted(wrong) == sorted(train.targets) and list(wrong) != list(train.targets)
    assert train.targets.tolist() == study.data.train["target"].tolist()


def test_grade_is_the_models_own_score(study, model):
    assert grade(model.test_scores(study.data), study.data)["accuracy"] == model.score(study.data)


def test_the_controls_owe_nothing_to_training(study, model):
    longer = study.fit("att-netvlad", words=4, epochs=2)
    first, second = (attending.controls(each, study.data.test) for each in (model, longer))
    assert [torch.equal(first[name], second[name]) for name in first] == [True, True, False]
    seen = model.explain(study.data.test["path"][3]).maps["attention"]
    np.testing.assert_allclose(first["trained attention"][3], seen.flatten(), atol=0.01)


def test_the_most_reweighed_cell_is_the_one_whose_members_are_weighed_unlike():
    assigned = torch.eye(2)[[0, 0, 1, 1]][None]
    assert attending.most_reweighed(assigned, torch.tensor([[0.4, 0.4, 0.19, 0.01]])) == 1


def test_geometry_compares_every_pair(study, model):
    table = study.data.test
    x = torch.cat(list(model.descriptors(table)))
    vectors, cosines = model.head.trace(x)[0], {True: [], False: []}
    for i, j in combinations(range(len(table)), 2):
        cosines[table["target"][i] == table["target"][j]].append((vectors[i] @ vectors[j]).item())
    found = attending.geometry(model, table).set_index("weights").loc["Attention"]
    closer = np.greater.outer(cosines[True], cosines[False]).mean()
    expected = [np.mean(cosines[True]), np.mean(cosines[False]), closer]
    assert found.tolist() == pytest.approx(expected, abs=2e-3)


def test_table_4_scores_each_weight_without_the_mirror(study):
    table = attending.table_4(study, [1, 0.01, 1])
    assert table["attention_weight"].tolist() == [0.01, 1]
    model = study.fit("att-netvlad", attention_weight=1)
    assert table["accuracy"][1] == pytest.approx(model.score(study.data, flip=False))
    scores = model.head.attend(torch.cat(list(model.descriptors(study.data.test))))[0]
    assert table["branch"][1] == np.mean(scores.argmax(1).numpy() == study.data.test["target"])


def test_only_the_default_settings_are_the_saved_run(tmp_path):
    assert is_saved_run(replace(book.Settings(), output=tmp_path, device="cpu"))
    assert not is_saved_run(replace(book.Settings(), seed=1))
