"""How a model fares on its test images, as tables, figures and one page."""

from base64 import b64encode
from copy import replace
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from companion import results
from companion.book import pages
from companion.book.figures import answers, plots, theme
from companion.datasets import Dataset
from companion.datasets.images import read_view
from companion.model import Explanation, Model
from companion.system.errors import InputError
from companion.system.outputs import claim, writing
from companion.system.progress import note
from companion.training.left_out import doubtful_labels

FILES = {  # with what tells our own earlier one from any other file
    "index.html": rb'<link rel="icon" href="data:,">.*<h2>Classes, weakest first</h2>',
    "predictions.csv": rb"\A.{,3}path,label,predicted,probability,correct\n",
    "classes.csv": rb"\A.{,3}number,label,train,test,recall,low,high,precision\n",
    "confusion.csv": rb"\A.{,3}label,predicted,images\n",
    "curves.csv": rb"\A.{,3}stage,epoch,loss,accuracy,held_out,seconds\n",
    "thresholds.csv": rb"\A.{,3}threshold,kept,accuracy,low,high\n",
    "doubtful.csv": rb"\A.{,3}path,label,suggested,probability\n",
} | {
    f"{name}.pdf": rb"/Creator \(pooling-companion\)"
    for name in ("confusion", "mistakes", "curves")
}
THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A model's answers on a test split. `assess` makes one.

    `predictions` has a row for each test image: `path`, its true `label`, the `predicted` one, the
    `probability` of that, and whether it is `correct`.
    """

    model: Model
    data: Dataset
    predictions: pd.DataFrame
    remarks: tuple[str, ...] = ()  # what the reader of the page must know of these figures

    @property
    def accuracy(self) -> dict[str, float]:
        """`accuracy` by the dataset's protocol, with its 95% interval, `low` to `high`."""
        correct = self.predictions["correct"].to_numpy()
        return results.accuracy(correct, self.data.test_weights, self.data.groups("test"))

    @property
    def headline(self) -> str:
        """The accuracy, beside the two figures that show whether one large class has earned it."""
        tested, plain = self.predictions, self.data.metric == "per-image"
        commonest = (self.data.train if len(self.data.train) else tested)["label"].mode()[0]
        guessed = np.average(tested["label"] == commonest, weights=self.data.test_weights)
        recall = tested.groupby("label")["correct"].mean().mean()
        return (
            f"{'Accuracy' if plain else 'Mean accuracy of the classes'} on {len(tested):,} test "
            f"images: {results.interval(self.accuracy)}. "
            + f"Mean recall of the classes: {recall:.1%}. " * plain
            + f"Always guessing the commonest class: {guessed:.1%}"
        )

    def __repr__(self) -> str:
        return f"<{self.headline}>"

    def matrix(self) -> np.ndarray:
        """Counts [C, C] of test images, by true class down and predicted class across."""
        classes = pd.Index(self.model.classes)
        counts = np.zeros((len(classes), len(classes)), dtype=int)
        cells = (classes.get_indexer(self.predictions[name]) for name in ("label", "predicted"))
        np.add.at(counts, tuple(cells), 1)
        return counts

    def per_class(self) -> pd.DataFrame:
        """Each class's counts, its `recall` with a 95% interval, and its `precision`.

        Recall is missing for a class without test images, and precision for one never predicted.
        """
        counts, trained, rows = self.matrix(), self.data.train["label"].value_counts(), []
        correct, groups = self.predictions["correct"].to_numpy(), self.data.groups("test")
        for i, label in enumerate(self.model.classes):
            right, tested, named = counts[i, i], counts[i].sum(), counts[:, i].sum()
            row = {"number": i + 1, "label": label, "train": trained.get(label, 0), "test": tested}
            if tested:
                own = (self.predictions["label"] == label).to_numpy()
                row |= results.accuracy(correct[own], groups=groups[own])
            rows.append(row | {"precision": right / named if named else np.nan})
        columns = ["number", "label", "train", "test", "accuracy", "low", "high", "precision"]
        return pd.DataFrame(rows, columns=columns).rename(columns={"accuracy": "recall"})

    def confusions(self) -> pd.DataFrame:
        """The matrix's cells that aren't empty, fullest first: `label`, `predicted`, `images`."""
        cells = self.predictions.groupby(["label", "predicted"]).size().reset_index(name="images")
        return cells.sort_values("images", ascending=False, kind="stable", ignore_index=True)

    def thresholds(self) -> pd.DataFrame:
        """For each least `probability`, the share of images `kept` and the `accuracy` on them."""
        correct, groups = self.predictions["correct"].to_numpy(), self.data.groups("test")
        rows = []
        for threshold in THRESHOLDS:
            kept = self.predictions["probability"].to_numpy() >= threshold
            scored = results.accuracy(correct[kept], groups=groups[kept]) if kept.any() else {}
            rows.append({"threshold": threshold, "kept": kept.mean()} | scored)
        return pd.DataFrame(rows)

    @cached_property
    def doubtful(self) -> pd.DataFrame:
        """The training images whose labels look wrong, surest first.

        A classifier that has not seen an image's scene gives its `label` under 5%, and gives the
        `suggested` class a `probability` over a half.
        """
        if self.data.train.empty:
            return pd.DataFrame(columns=["path", "label", "suggested", "probability"])
        return doubtful_labels(self.model, self.data)

    def worst(self, count: int = 12) -> pd.DataFrame:
        """The mistakes of which the model was surest; if there are none, its closest calls."""
        wrong = self.predictions[~self.predictions["correct"]]
        if len(wrong):
            return wrong.nlargest(count, "probability")
        return self.predictions.nsmallest(count, "probability")

    def _explained(self, count: int) -> list[tuple[Any, Explanation]]:
        crops = self.data.test["crop"]
        return [
            (row, self.model.explain(row.path, crop=crops[row.Index], label=row.predicted))
            for row in self.worst(count).itertuples()
        ]

    def _worst_title(self) -> str:
        if self.predictions["correct"].all():
            return "No mistakes: the closest calls"
        return "The most confident mistakes"

    def confusion_figure(self) -> Figure:
        """The confusion matrix, with the mistakes in orange."""
        return answers.confusion(self.matrix(), self.model.classes)

    def mistakes_figure(self, count: int = 5) -> Figure:
        """The `worst` images, each above its map."""
        return self._mistakes(self._explained(count))

    def _mistakes(self, explained: list[tuple[Any, Explanation]]) -> Figure:
        rows, seen = zip(*explained, strict=True)
        caption = partial(answers.caption, self.model.classes)
        truths = [f"true:\n{caption(row.label)}" for row in rows]
        guesses = [f"predicted, {row.probability:.0%}:\n{caption(row.predicted)}" for row in rows]
        heats = [None] * len(seen) + [one.heat for one in seen]
        figure = plots.gallery([one.image for one in seen] * 2, truths + guesses, heats, len(seen))
        figure.set_figwidth(max(3.5, figure.get_figwidth()))
        figure.suptitle(self._worst_title())
        return figure

    def write(self, folder: str | Path, force: bool = False) -> Path:
        """Write the tables as CSV and a page that needs no other file, and give the page's path.

        Unless by `force`, only an earlier report's files are replaced.
        """
        folder = Path(folder).expanduser()
        claim({folder / name: ours for name, ours in FILES.items()}, force)
        tables = {"predictions": self.predictions, "classes": self.per_class()}
        tables |= {"confusion": self.confusions(), "curves": self.model.history}
        tables |= {"thresholds": self.thresholds(), "doubtful": self.doubtful}
        for name, table in tables.items():
            results.write_table(table, folder / f"{name}.csv", receipt=True)
        with theme.themed():
            explained = self._explained(12)
            figures = {
                "confusion": self.confusion_figure(),
                "mistakes": self._mistakes(explained[:5]),
            }
            epochs = self.model.history.query("stage != 'svm'")  # which is solved in one step
            if len(epochs) > 1:
                figures["curves"] = plots.learning_curves(epochs, self.model.name)
            else:
                (folder / "curves.pdf").unlink(missing_ok=True)  # an earlier model's
            for name, figure in figures.items():
                with writing(folder / f"{name}.pdf") as scratch:
                    theme.print_pdf(figure, scratch)
                plt.close(figure)  # or a notebook would show it
            with writing(folder / "index.html") as scratch:
                scratch.write_text(self._page(figures, explained), encoding="utf-8")
        return folder / "index.html"

    def _page(self, figures: dict[str, Figure], explained: list[tuple[Any, Explanation]]) -> str:
        model = self.model
        settings = {k: v for k, v in asdict(model.spec).items() if k not in ("options", "classes")}
        settings |= {**model.spec.options, "precision": model.runtime.precision}
        given = [(name, str(value)) for name, value in settings.items() if value is not None]
        return pages.render(
            "report.html",
            report=self,
            scenes=len(set(self.data.groups("test"))),
            worst_title=self._worst_title(),
            cards=((row, answers.pair(seen)) for row, seen in explained),
            figures=figures,
            short=lambda path: "/".join(Path(path).parts[-2:]),
            thumbnail=self._thumbnail,
            settings=pd.DataFrame(given, columns=["setting", "value"]),
            embed=_embed,
            percent="{:.0%}".format,
        )

    def _thumbnail(self, row: Any) -> str:
        view = read_view(row.path, self.data.train["crop"][row.Index], 200, self.model.spec.resize)
        return f"data:image/jpeg;base64,{b64encode(theme.encode(view, 'JPEG')).decode()}"


def assess(model: Model, data: Dataset) -> Report:
    """Run a model on `data.test`, averaging each image with its mirror as `Model.score` does.

    Args:
        model: What `fit` or `load` gave.
        data: The dataset that it was trained on. For any other, use `evaluate`.
    """
    targets = model.test_targets(data)
    scores = model.test_scores(data)
    chosen = scores.argmax(1).numpy()
    predictions = data.test[["path", "label"]].assign(
        predicted=[model.classes[i] for i in chosen],
        probability=model.probabilities(scores).amax(1).double().numpy(),
        correct=chosen == targets,
    )
    return Report(model, data, predictions)


def evaluate(model: Model, data: Dataset) -> Report:
    """`assess` on other images than the model's own dataset, as `companion evaluate` does.

    Classes that the model lacks and images that it was trained on are left out, and said to be.

    Args:
        model: What `fit` or `load` gave.
        data: Its test split is scored. `load_dataset(..., for_testing=True)` puts there all the
            images of a folder that has no split.
    """
    test, remarks = data.test, []
    if strangers := sorted(set(test["label"]) - set(model.classes)):
        test = test[test["label"].isin(model.classes)]
        remarks.append(f"Left out, as classes that the model lacks: {', '.join(strangers)}.")
    if model.memory is None:
        remarks.append(
            "This model does not record its training images, so some may be among these."
        )
    elif len(test) and (seen := model.trained_on(test)).any():
        test = test[~seen]
        remarks.append(f"Left out, as images that the model was trained on: {seen.sum():,}.")
    if test.empty:
        raise InputError(f"No test image of {data.name} is left to score. {' '.join(remarks)}")
    for remark in remarks:
        note(remark)
    return replace(assess(model, replace(data, table=test)), remarks=tuple(remarks))


def _embed(figure: Figure) -> tuple[str, int]:
    """A figure as an image's source and width."""
    data, metadata = theme.still(theme.render(figure), "")
    ((mime, notes),) = metadata.items()
    return f"data:{mime};base64,{data[mime]}", notes["width"]
