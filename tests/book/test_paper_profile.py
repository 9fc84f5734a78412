import pytest

from companion import book
from tests.layouts import WRITERS

STAGES = {
    "att-netvlad": ["attention", "joint"],
    "netvlad": ["warm-up", "joint"],
    "lrbp": ["classifier", "joint"],
    "bilinear": ["svm", "joint", "svm"],
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_paper_profile_runs_on_every_layout(name, tmp_path):
    WRITERS[name](tmp_path)
    cut = {"per_class": 2, "epochs": 1, "backbone": "resnet18", "image_size": 64}
    study = book.Study(book.resolve(profile="paper", dataset=name, root=tmp_path, **cut))
    for method, stages in STAGES.items():
        options = {"reduce": 32} if method == "bilinear" else {}
        row, model = study.run(method, **options), study.fit(method, **options)
        if name == "indoor" and "vlad" in method:
            stages = [stages[0], "classifier", "joint"]
        assert model.history["stage"].tolist() == stages
        assert row["tune"] == ("last-block" if "vlad" in method else "all")
        assert row["metric"] == ("per-class" if name == "indoor" else "per-image")
        assert row["accuracy"] == pytest.approx(model.score(study.data))
