# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 12. Will it work on my images?
#
# You have a folder of moths, fabrics or faulty welds. You want a model that names them, an honest
# figure for how often it is right, and some idea of why it is sometimes wrong. This chapter does
# that job from the folder to an exported model.
#
# **To use your own images,** set `dataset` below to the path of a folder or a CSV, and `output` to
# a folder that will keep the model and its report. If `dataset` is the name of one of the book's
# datasets instead, the chapter copies a few of its classes into a folder, and treats that as yours.
# By default they are the synthetic specimens, which show the steps and prove nothing.

# %% tags=["parameters"]
profile = None  # "tiny", "laptop" or "paper"; any None here is filled from the profile
dataset = None
root = None
num_classes = None
per_class = None
boxes = None
backbone = None
image_size = None
tune = None
epochs = None
device = None
seed = None
output = None
candidates = ["gap", "lrbp", "auto"]  # the methods to choose among

# %% tags=["set-up"]
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.testing import assert_close

import companion
from companion import book, results
from companion.book.figures import plots
from companion.book.figures.diagrams import Block, pipeline
from companion.book.report import assess
from companion.datasets import NAMES
from companion.datasets.images import read_view
from companion.methods.spec import specify
from companion.model.explain import as_pixels

book.use_theme()
study = book.Study(book.read_parameters(globals()))
scratch = tempfile.TemporaryDirectory()  # removed when the kernel stops

# %%
if study.settings.dataset in NAMES:
    folder = Path(scratch.name, "my-images")
    for row in study.data.table.query("target < 6").groupby("target").head(30).itertuples():
        place = folder / row.label.replace("/", "-")
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(row.path, place / f"{row.Index:03}.jpg")
    data = companion.load_dataset(folder)
else:
    data = study.data

examples = data.train.groupby("target").head(1).head(6)
views = [read_view(row.path, row.crop, 224, "squash") for row in examples.itertuples()]
study.show(plots.gallery(views, list(examples["label"])), "12_images")
data

# %% [markdown]
# The model sees a square. It is the whole image, squeezed to fit, so nothing at the sides is lost.
# Pass `resize="crop"` to `fit` to keep the proportions and take the central square instead.
#
# ## The folder and its split
#
# `load_dataset` takes one folder for each class, or a CSV that lists the files:
#
# ```text
# moths/                     path,label
#   tiger/001.jpg            2024/001.jpg,tiger
#   tiger/002.heic           2024/002.heic,tiger
#   hawk/003.png             2025/003.png,hawk
# ```
#
# If the images come without a split, it holds out a fifth of each class for testing, the same fifth
# every time. It also compares the pictures themselves, and puts the frames of a burst, or a
# photograph and its smaller copy, in one `group`. A group stays on one side, or the test would
# reward memory.

# %%
shared = set(data.train["group"]) & set(data.test["group"])
scenes = data.table["group"].nunique()
print(f"{len(data.table)} images show {scenes} scenes, of which {len(shared)} are on both sides.")
pd.crosstab(data.table["label"], data.table["split"]).head(12)

# %% [markdown]
# It can't tell that two *different* scenes show the same moth. If you photographed each individual
# from several sides, name the individual in a `group` column of the CSV.
# [Your images](../docs/your-images.md) has the details.
#
# ## Choose without looking at the test images
#
# The best of several scores is partly the luckiest, so the images that choose a method cannot also
# measure it (exercise 2; Cawley and Talbot, 2010). `data.validation()` is a dataset made of the
# training images alone, with a part of them in the role of the test split.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
steps = [
    Block("Training\nimages", kind="data"),
    Block("Validation\nsplit", "four fifths\nand one fifth"),
    Block("Candidates", "fit and score\neach of them", "learned"),
    Block("Winner", "fit again, on all\ntraining images", "learned"),
    Block("Report", "scored once"),
]
locked = [None, None, None, None, Block("Test images", "untouched\nuntil the end", "data")]
figure = pipeline(steps, locked, links=[("Test images", "Report")], title="Choose, then measure")
study.show(figure, "12_protocol")

# %% [markdown]
# The default candidates are there for different reasons:
#
# - `gap`, average pooling ([chapter 1](01_descriptors.ipynb)), is the baseline to beat.
# - `lrbp`, low-rank bilinear pooling ([chapter 7](07_frobenius_margin.ipynb)), records which
#   features occur together, and has a small *head*, the part of a model above its backbone.
# - `auto` is what `companion.fit` uses when you name no method: a fixed recipe, built from the
#   ideas of [chapter 10](10_beyond.ipynb), that brings its own DINOv2 backbone and image size.
#
# In this notebook the parameters override that backbone and size, so that all candidates share one
# set of descriptors. **For the full `auto`,** call `companion.fit(data)` with nothing else, or set
# `backbone` and `image_size` above to the values printed here.

# %%
full = specify(data, "auto")
print(f"auto is {full.method} with backbone={full.backbone!r}, image_size={full.image_size}")

# %%
validation, rows = data.validation(), []
for method in candidates:
    tried = study.fit(method, validation, recipe="default")
    scored = assess(tried, validation).accuracy
    rows.append({"method": method, **scored, "head_megabytes": tried.head.megabytes})
choices = pd.DataFrame(rows)
title = f"Live, on {len(validation.test)} validation images"
study.show(plots.accuracies({title: choices}), "12_choice")
book.in_percent(choices.set_index("method"))

# %% [markdown]
# With few validation images the intervals are wide, and a small lead means little. We fix the rule
# beforehand: take the highest accuracy, and on a tie the smaller head. The winner is then trained
# again, on all the training images.

# %%
ranked = choices.sort_values(["accuracy", "head_megabytes"], ascending=[False, True])
model = study.fit(ranked["method"].iloc[0], data, recipe="default")
model

# %% [markdown]
# ## The report
#
# Now, and only now, we turn to the test images. The command `companion fit` calls the same
# functions for its report.

# %%
report = assess(model, data)
print(report.headline)
book.in_percent(report.per_class().sort_values("recall").head(12), "recall", "precision")

# %% [markdown]
# The weakest classes come first. **Recall** is the share of a class's images that the model got
# right, with its 95% interval (Wilson, 1927) from `low` to `high`. **Precision** is the share of
# the images given that label which deserved it. When classes are very unequal, a model can earn a
# high accuracy by always naming the largest. That is why the first line gives two more figures.

# %%
study.show(report.confusion_figure(), "12_confusion")

# %% [markdown]
# A row is a true class and a column a predicted one, so everything off the diagonal is a mistake.
# Two cells that mirror each other mean two classes that look alike. A whole column of them means a
# class that attracts whatever is unclear.

# %%
study.show(report.mistakes_figure(), "12_mistakes")

# %% [markdown]
# These are the mistakes of which the model was surest or, if it made none, its closest calls. Under
# each is a map: the attention if the model has any, else the places that raised the predicted
# class's score ([chapter 9](09_what_it_sees.ipynb)). They suggest what to do next:
#
# | If you see | Then |
# |---|---|
# | that the model is right and the label wrong | check the labels, of the training images too |
# | a map on the background, a ruler or a caption | vary those within each class, or crop them off |
# | a map on the object, but a detail too fine to see | raise `image_size` |
# | the right part and the wrong class | add images of both, or try `tune="last-block"` |
#
# Whatever you change after seeing these images has been chosen on them. Compare it on the
# validation split, and keep fresh images for the final figure.
#
# ## Save, load, predict
#
# A saved model is one file. It holds the backbone, the head, the class names and the way images are
# resized, so it needs neither the training images nor the internet. Beside it goes the report, as
# one page that you can send to someone, with its tables as CSV. The page contains the test images
# of its worst mistakes.

# %%
kept = study.settings.output or Path(scratch.name)
file = kept / "12_model.safetensors"
model.save(file)
page = report.write(kept / "12_model-report")
print(f"The file has {file.stat().st_size / 1e6:.0f} MB, {model.head.megabytes:.2f} in the head.")
print("The report has", ", ".join(sorted(path.name for path in page.parent.iterdir())))

# %% [markdown]
# `predict` takes files or folders. The loaded model must answer as the one in memory does.

# %%
paths = data.test.groupby("target").head(1)["path"].head(4)
answers = companion.load(file, study.settings.device).predict(paths, top=2)
pd.testing.assert_frame_equal(answers, model.predict(paths, top=2), atol=1e-3)
answers.assign(path=["/".join(Path(path).parts[-2:]) for path in answers["path"]]).round(2)

# %% [markdown]
# A classifier's raw scores $f_c$ are not probabilities, least of all those of the support vector
# machine ([chapter 5](05_bilinear_svm.ipynb)) with which most methods end. The model reports
# $\operatorname{softmax}_c(f_c / T)$, where the **temperature** $T$ is the one number under which
# the true labels of some held-out images are most likely (Guo et al., 2017). It changes the
# confidence and never the ranking.
#
# Those images are your `val` split, if you have one. Otherwise they are about a fifth of the
# training images, or fewer of a large set, which the model first does without and then learns
# too. The probabilities sum to one over *your* classes:
# shown a teapot, the model will still name a moth.
#
# ## Export
#
# The model is an ordinary module from square RGB images, with values from 0 to 255, to the logits
# $f_c / T$. So `torch.export` can turn it into a program that runs without this package.

# %%
portable = companion.load(file, "cpu", "float32")
size, resize = portable.backbone.size, portable.spec.resize
pixels = torch.cat([as_pixels(portable, read_view(path, None, size, resize)) for path in paths])
any_batch = {"pixels": {0: torch.export.Dim.DYNAMIC}}
program = torch.export.export(portable, (pixels,), dynamic_shapes=any_batch)
exported = program.module()
assert_close(exported(pixels[:1]), portable(pixels[:1]), atol=1e-3, rtol=1e-3)

# %% [markdown]
# `torch.export.save(program, "moths.pt2")` writes it to a file. The program holds no class names,
# which are `model.classes`, and it leaves decoding and resizing to you.
#
# ## The same job from a shell
#
# ```bash
# companion fit moths --output moths.safetensors
# companion predict moths.safetensors new-photos --top 3 --output labels.csv --overlays maps
# ```
#
# The first trains `auto`, resumes if it was interrupted, and writes `moths-report/index.html`. See
# [the commands](../docs/commands.md) for the options.
#
# ## What we learned
#
# - Split by whatever must be new at test time, which may be the individual and not the file.
# - Choose on validation images, and score the test images once.
# - The weakest classes and the surest mistakes say more about the next step than the accuracy does.
# - One file holds the model, and its probabilities compare only the classes that it knows.
#
# ## Exercises
#
# **1.** Suppose that your model is right nine times in ten. About how many test images make the 95%
# interval three points wide on each side?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# The half-width is about 1.96 √(p(1 − p) / n), so n = 0.9 × 0.1 × (1.96 / 0.03)², or some 380.
# Half that width takes four times as many.
needed = round(0.9 * 0.1 * (1.96 / 0.03) ** 2)
bounds = results.accuracy(np.arange(needed) < 0.9 * needed)
assert abs((bounds["high"] - bounds["low"]) / 2 - 0.03) < 0.001

# %% [markdown]
# **2.** Ten models are each right 80% of the time, and err independently. You score them on the
# same 50 images and report the best score. Simulate it: what do you report, on average, and what
# does the winner score on 50 fresh images?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# About 88%, and then 80%: the eight points were luck. Real models share many of their mistakes,
# which shrinks this bias but does not remove it.
first, fresh = np.random.default_rng(0).binomial(50, 0.8, (2, 10_000, 10)) / 50
winners = np.arange(10_000), first.argmax(1)
assert 0.87 < first[winners].mean() < 0.89
assert 0.79 < fresh[winners].mean() < 0.81

# %% [markdown]
# **3.** `predict` averages the scores of an image and its mirror, and the exported program does
# not. Get the probabilities of `portable.predict` from `exported`.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Average the logits, then take the softmax. The temperature is already inside the program.
logits = (exported(pixels) + exported(pixels.flip(-1))) / 2
expected = portable.predict(paths)["probability"]
np.testing.assert_allclose(logits.softmax(1).amax(1), expected, atol=0.01)

# %% [markdown]
# ## References
#
# - C. Guo, G. Pleiss, Y. Sun and K. Q. Weinberger. *On calibration of modern neural networks.*
#   ICML 2017.
# - G. C. Cawley and N. L. C. Talbot. *On over-fitting in model selection and subsequent selection
#   bias in performance evaluation.* JMLR 11, 2010.
# - E. B. Wilson. *Probable inference, the law of succession, and statistical inference.* Journal of
#   the American Statistical Association 22, 1927.
# - M. Oquab et al. *DINOv2: learning robust visual features without supervision.* TMLR 2024.
