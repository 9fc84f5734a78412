import csv
import warnings
from html.parser import HTMLParser
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import companion
from companion import results
from companion.book.figures import theme
from companion.book.report import Report, assess
from companion.datasets.table import tabulate

AWKWARD = ["$5 or $\\frac", "<img src=x>&amp;", "=1+1", "蛾"]


def invented(classes, images=400):
    """A report of random answers. The last class is never tested, and the first never predicted."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "path": "",
            "label": random.choice(classes[:-1], images),
            "predicted": random.choice(classes[1:], images),
            "probability": random.random(images),
            "split": "test",
        }
    )
    rows["correct"] = rows["label"] == rows["predicted"]
    return Report(SimpleNamespace(classes=classes), tabulate("invented", rows, classes), rows)


def test_the_tables_agree_with_scikit_learn():
    classes = ["d", "007", "NA", "a"]
    report = invented(classes)
    pair = report.predictions["label"], report.predictions["predicted"]
    expected = confusion_matrix(*pair, labels=classes)
    assert (report.matrix() == expected).all()
    cells = report.confusions()
    assert cells["images"].sum() == 400
    for label, predicted, images in cells.itertuples(index=False):
        assert images == expected[classes.index(label), classes.index(predicted)]

    precision, recall, _, support = precision_recall_fscore_support(
        *pair, labels=classes, average=None, zero_division=np.nan
    )
    table = report.per_class()
    np.testing.assert_allclose(
        table[["precision", "recall", "test"]].T, [precision, recall, support]
    )


def test_the_headline_shows_what_one_large_class_earns():
    labels = ["common"] * 19 + ["rare"]
    rows = pd.DataFrame({"path": "", "label": labels, "predicted": "common", "split": "test"})
    data = tabulate("skewed", pd.concat([rows, rows.assign(split="train")]), ["common", "rare"])
    headline = Report(None, data, rows.assign(correct=rows["label"] == "common")).headline
    assert headline.startswith("Accuracy on 20 test images: 95.0%")
    assert headline.endswith("classes: 50.0%. Always guessing the commonest class: 95.0%")


def test_thresholds_count_what_is_kept_and_how_much_of_it_is_right():
    report = invented(list("abcd"))
    for row in report.thresholds().itertuples():
        kept = report.predictions.query("probability >= @row.threshold")
        assert (row.kept, row.accuracy) == (len(kept) / 400, kept["correct"].mean())


def test_a_wrong_label_is_doubted_though_its_copy_agrees(weave, tmp_path):
    folder = weave(tmp_path, [15, 15, 15])
    wrong = (folder / "weave 0/0-3.png").rename(folder / "weave 1/wrong.png")
    wrong.copy(wrong.with_stem("wrong too"))
    data = companion.load_dataset(folder)
    model = companion.fit(data.unsplit(), "gap", backbone="resnet18", image_size=64)
    found = Report(model, data.unsplit(), None).doubtful
    assert sorted(found["path"]) == sorted(map(str, folder.glob("*/wrong*")))
    assert set(found["suggested"]) == {"weave 0"}


def test_the_worst_are_confident_mistakes_or_else_close_calls():
    report = invented(list("abcd"))
    rows = report.predictions
    surest = sorted(rows["probability"][~rows["correct"]], reverse=True)[:3]
    assert list(report.worst(3)["probability"]) == surest
    rows["correct"] = True
    assert list(report.worst(3)["probability"]) == sorted(rows["probability"])[:3]


@pytest.mark.parametrize("count", [2, 24, 40, 200])
def test_the_matrix_is_legible_for_any_number_of_classes(count):
    classes = [*AWKWARD, *(f"a very long name of a rare species {i}" for i in range(count))][:count]
    with plt.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # a missing glyph, or a collapsed layout
        theme.use_theme()
        figure = invented(classes).confusion_figure()
        theme.render(figure)
    (ax,) = figure.axes
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.get_window_extent().width / count >= 4  # pixels for each cell


def test_a_sheet_keeps_text_as_text_in_any_script(tmp_path):
    results.write_table(pd.DataFrame({"label": ["=1+1", "蛾"]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == "\ufefflabel\n'=1+1\n蛾\n".encode()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.links, self.words = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)


def test_the_page_stands_alone_and_shows_names_as_they_are(weaves, tmp_path):
    names = dict(zip(weaves.classes, AWKWARD[1:], strict=True))
    rows = weaves.table.assign(label=weaves.table["label"].map(names))
    planted = rows.index[(rows["split"] == "test") & (rows["label"] == "蛾")][0]
    rows.loc[planted, "label"] = AWKWARD[1]
    data = tabulate("<b>", rows, AWKWARD[1:])
    model = companion.fit(data, "gap", backbone="resnet18", image_size=64)

    report = assess(model, data)
    assert report.accuracy["accuracy"] == model.score(data)
    assert rows["path"][planted] in set(report.worst()["path"])
    fresh = model.predict(data.test["path"])
    np.testing.assert_allclose(report.predictions["probability"], fresh["probability"], atol=0.02)

    look = dict(plt.rcParams)
    page = Page(report.write(tmp_path).read_text(encoding="utf-8"))
    assert plt.rcParams["text.parse_math"] == look["text.parse_math"]
    assert len(page.links) >= 3
    assert model.history["stage"].tolist() == ["svm"]
    assert "Learning curves" not in page.words and not (tmp_path / "curves.pdf").exists()
    assert all(link.startswith("data:") for link in page.links)
    assert {*AWKWARD[1:], "gap on <b>"} <= set(page.words)
    with (tmp_path / "classes.csv").open(encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [AWKWARD[1], "'=1+1", "蛾"]

    figure = report.mistakes_figure(1)
    plt.close(figure)
    assert figure.axes[0].get_title() == f"true:\n{AWKWARD[1]}"
    assert figure.axes[1].get_title().endswith("class 3")


def test_writing_leaves_no_figure_for_a_notebook_to_show(weaves, tmp_path):
    before = plt.get_fignums()
    assess(companion.fit(weaves, "gap", backbone="resnet18", image_size=32), weaves).write(tmp_path)
    assert plt.get_fignums() == before
