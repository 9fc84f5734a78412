"""How a model fares on its test images, as tables, figures and one page. Also the overlays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import colormaps, font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from companion import results
from companion.book import plots, theme
from companion.datasets import Dataset
from companion.explain import Explanation
from companion.model import Model
from companion.storage import atomic

NAMED = 40  # the most classes whose names fit beside a confusion matrix
COUNTED = 24  # the most whose cells can hold a number
NAME_WIDTH = 26  # characters
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { max-width: 100%; height: auto }
.table { max-height: 32rem; overflow: auto }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.8rem 0.2rem 0; text-align: left; border-bottom: 1px solid #eee }
thead th { position: sticky; top: 0; background: #fff }
.cards { display: grid; gap: 1.2rem; grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr)) }
figure { margin: 0; font-size: 0.9rem }
small { color: #595959 }
"""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A model's answers on a test split. `assess` makes one.

    `predictions` has a row for each test image: `path`, its true `label`, the `predicted` one, the
    `probability` of that, and whether it is `correct`.
    """

    model: Model
    data: Dataset
    predictions: pd.DataFrame

    @property
    def accuracy(self) -> dict[str, float]:
        """`accuracy` by the dataset's protocol, with its 95% interval, `low` to `high`."""
        return results.accuracy(self.predictions["correct"].to_numpy(), self.data.test_weights)

    @property
    def headline(self) -> str:
        name = "Mean accuracy of the classes" if self.data.metric == "per-class" else "Accuracy"
        return f"{name} on {len(self.predictions):,} test images: {interval(self.accuracy)}"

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
        for i, label in enumerate(self.model.classes):
            right, tested, named = counts[i, i], counts[i].sum(), counts[:, i].sum()
            row = {"number": i + 1, "label": label, "train": trained.get(label, 0), "test": tested}
            if tested:
                row |= results.accuracy(np.arange(tested) < right)
            rows.append(row | {"precision": right / named if named else np.nan})
        columns = ["number", "label", "train", "test", "accuracy", "low", "high", "precision"]
        return pd.DataFrame(rows, columns=columns).rename(columns={"accuracy": "recall"})

    def confusions(self) -> pd.DataFrame:
        """The matrix's cells that aren't empty, fullest first: `label`, `predicted`, `images`."""
        cells = self.predictions.groupby(["label", "predicted"]).size().reset_index(name="images")
        return cells.sort_values("images", ascending=False, kind="stable", ignore_index=True)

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
        """The confusion matrix. Mistakes have their own colour, so that a lone one shows."""
        counts = self.matrix()
        size = len(counts)
        shares = counts / counts.sum(1, keepdims=True).clip(min=1)
        depth = 0.3 + 0.7 * shares
        colours = colormaps["Oranges"](depth)
        np.einsum("iik->ik", colours)[:] = colormaps["Blues"](depth.diagonal())
        colours[counts == 0] = 1

        side = min(7.0 if size <= NAMED else 9.0, 2.2 + 0.24 * size)
        figure, ax = plt.subplots(figsize=(min(9, side + 2), side), layout="compressed")
        ax.imshow(colours, extent=(0.5, size + 0.5, size + 0.5, 0.5), interpolation="nearest")
        if size <= NAMED:
            numbers = range(1, size + 1)
            names = [f"{_legible(name)} [{n}]" for n, name in enumerate(self.model.classes, 1)]
            ax.set_xticks(numbers, map(str, numbers))
            ax.set_yticks(numbers, names)
            ax.tick_params(labelsize=8 if size <= COUNTED else 6.5)
        else:
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_locator(MaxNLocator(20, steps=[1, 2, 5, 10], integer=True))
            ax.grid(color="0.5", alpha=0.2, linewidth=0.5)
        for i, j in np.argwhere(counts).tolist() if size <= COUNTED else []:
            ink = "white" if shares[i, j] > 0.5 else "black"
            ax.text(j + 1, i + 1, counts[i, j], ha="center", va="center", color=ink, fontsize=8)
        ax.spines[:].set_visible(True)
        ax.set(xlabel="predicted class", ylabel="true class")
        figure.suptitle("Test images: right in blue, wrong in orange")
        return figure

    def mistakes_figure(self, count: int = 5) -> Figure:
        """The `worst` images, each above its map."""
        rows, seen = zip(*self._explained(count), strict=True)
        caption = partial(_caption, self.model)
        truths = [f"true:\n{caption(row.label)}" for row in rows]
        answers = [f"predicted, {row.probability:.0%}:\n{caption(row.predicted)}" for row in rows]
        heats = [None] * len(seen) + [one.heat for one in seen]
        figure = plots.gallery([one.image for one in seen] * 2, truths + answers, heats, len(seen))
        figure.set_figwidth(max(3.5, figure.get_figwidth()))
        figure.suptitle(self._worst_title())
        return figure

    def write(self, folder: str | Path) -> Path:
        """Write the tables as CSV and a page that needs no other file, and give the page's path."""
        folder = Path(folder).expanduser()
        results.write_table(self.predictions, folder / "predictions.csv")
        results.write_table(self.per_class(), folder / "classes.csv")
        results.write_table(self.confusions(), folder / "confusion.csv")
        results.write_table(self.model.history, folder / "curves.csv")
        with _themed(), atomic(folder / "index.html") as scratch:
            scratch.write_text(self._page(), encoding="utf-8")
        return folder / "index.html"

    def _page(self) -> str:
        model, spec = self.model, self.model.spec
        title = escape(f"{spec.method} on {self.data.name}")
        classes = self.per_class().sort_values("recall", kind="stable")
        mixed = self.confusions().query("label != predicted").head(15)
        settings = {k: v for k, v in asdict(spec).items() if k not in ("options", "classes")}
        settings |= spec.options | {"precision": model.runtime.precision}
        given = {name: str(value) for name, value in settings.items() if value is not None}
        shown = "its attention" if spec.attends else "the evidence for the predicted class"
        return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{STYLE}</style></head><body>
<h1>{title}</h1>
<p><strong>{self.headline}.</strong><br>
{len(model.classes):,} classes, {len(self.data.train):,} training images, and a head of
{model.head.megabytes:.3g} MB. The interval covers the luck of the test images, not of the seed.</p>
<h2>Classes, weakest first</h2>
<p>Recall is the share of a class's test images that the model got right, with its 95% interval from
low to high. Precision is the share of the images given that label which deserved it.</p>
{_table(classes)}
<h2>Confusion matrix</h2>
<p>Classes are numbered as in the table above. A darker cell holds more of its row's images.</p>
{_image(self.confusion_figure(), "The confusion matrix")}
{"<h3>The commonest mix-ups</h3>" + _table(mixed) if len(mixed) else ""}
<h2>{self._worst_title()}</h2>
<p>Each shows what the model saw, and {shown}: brighter is more.</p>
<div class="cards">{"".join(_card(*pair) for pair in self._explained(12))}</div>
<h2>Learning curves</h2>
<p>An SVM is solved in one step, so it shows as one point.</p>
{_image(plots.learning_curves(model.history, spec.method), "Loss and accuracy by epoch")}
<h2>Settings</h2>
{_table(pd.DataFrame({"setting": list(given), "value": list(given.values())}))}
</body></html>
"""


def assess(model: Model, data: Dataset) -> Report:
    """Run a model on `data.test`, averaging each image with its mirror as `Model.score` does."""
    targets = model.test_targets(data)
    scores = model.test_scores(data)
    chosen = scores.argmax(1).numpy()
    predictions = data.test[["path", "label"]].assign(
        predicted=[model.classes[i] for i in chosen],
        probability=(scores / model.head.temperature.cpu()).softmax(1).amax(1).double().numpy(),
        correct=chosen == targets,
    )
    return Report(model, data, predictions)


def interval(row: Mapping[str, Any]) -> str:
    """An `accuracy` with its `low` and `high`, in words."""
    return f"{row['accuracy']:.1%} (95% interval {row['low']:.1%} to {row['high']:.1%})"


def write_overlay(model: Model, image: str | Path, label: str, path: Path) -> None:
    """Save a PNG of what the model saw in an image, beside its map for this label."""
    seen = model.explain(image, label=label)
    with _themed(), atomic(path) as scratch:
        figure = _pair(seen)
        figure.set_size_inches(7.5, 4.1)
        figure.suptitle(f"{_caption(model, label, 70)} ({seen.probability:.0%})")
        theme.render(figure).save(scratch, "PNG")


@contextmanager
def _themed() -> Iterator[None]:
    """The book's look, without changing that of the caller's own figures."""
    with plt.rc_context():
        theme.use_theme()
        yield


def _legible(name: str, width: int = NAME_WIDTH) -> str:
    """A name cut to fit in a figure, or nothing if the font would draw it as empty boxes."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return ""
    # From the middle, since names that share a beginning differ at the end.
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def _caption(model: Model, label: str, width: int = NAME_WIDTH) -> str:
    return _legible(label, width) or f"class {model.classes.index(label) + 1}"


def _pair(seen: Explanation) -> Figure:
    return plots.gallery([seen.image] * 2, heats=[None, seen.heat])


def _card(row: Any, seen: Explanation) -> str:
    return (
        f"<figure>{_image(_pair(seen), 'The image beside its map')}<figcaption>"
        f"True: <b>{escape(row.label)}</b><br>"
        f"Predicted: <b>{escape(row.predicted)}</b> ({row.probability:.0%})<br>"
        f"<small>{escape('/'.join(Path(row.path).parts[-2:]))}</small></figcaption></figure>"
    )


def _image(figure: Figure, alt: str) -> str:
    data, metadata = theme.still(theme.render(figure), alt)
    ((mime, notes),) = metadata.items()
    return f'<img alt="{alt}" width="{notes["width"]}" src="data:{mime};base64,{data[mime]}">'


def _table(table: pd.DataFrame) -> str:
    markup = table.to_html(index=False, border=0, na_rep="–", float_format="{:.0%}".format)
    return f'<div class="table" tabindex="0">{markup}</div>'
