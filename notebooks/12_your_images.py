# ---
# jupyter:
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
# that job from the folder to labels for new photographs.
#
# **To use your own images,** set `dataset` below to the path of a folder or a CSV, `unlabelled` to
# a folder of photographs to label, and `output` to a folder for the model and its report. If
# `dataset` is the name of one of the book's datasets instead, the chapter copies a few of its
# classes into a folder, and treats that as yours. By default they are the synthetic specimens,
# which show the steps and prove nothing.

# %% tags=["parameters"]
profile = None  # "tiny", "laptop", "birds" or "paper"; any None here is filled from the profile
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
unlabelled = None  # a folder of new photographs

# %% tags=["set-up"]
import shutil
import tempfile
from copy import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import skimage.data
from PIL import Image

import companion
from companion import book, results
from companion.book.figures import plots
from companion.book.figures.diagrams import Block, pipeline
from companion.book.report import assess, evaluate
from companion.datasets import NAMES
from companion.datasets.images import read_view
from companion.methods.spec import specify
from companion.system.cache import cache_dir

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
# ### Which answers can I trust?
#
# A classifier's raw scores $f_c$ are not probabilities, least of all those of the support vector
# machine ([chapter 5](05_bilinear_svm.ipynb)) with which most methods end. The model reports
# $\operatorname{softmax}_c(f_c / T)$, where the **temperature** $T$ is the one number under which
# the true labels of some held-out training images are most likely (Guo et al., 2017). It changes
# the confidence and never the ranking.
#
# So you can accept the answers above some probability, and check the rest by hand. Each row gives
# the share of the images that such a rule keeps, and how often the model is right on them.

# %%
book.in_percent(report.thresholds().set_index("threshold"), "kept")

# %% [markdown]
# ### Are my labels right?
#
# The report also lists each training image for which the *other* training images speak against its
# label. To see that work, we give one image of an easy class the wrong label on purpose. The others
# on the list are false alarms, since every drawn bird's label is right: look before you relabel.

# %%
table, easy = data.table.copy(), report.per_class().nlargest(1, "recall")["label"].item()
victim = table.index[(table["split"] == "train") & (table["label"] == easy)][0]
wrong = (table.loc[victim, "target"] + 1) % len(data.classes)
table.loc[victim, ["label", "target"]] = data.classes[wrong], wrong
doubtful = assess(model, replace(data, table=table)).doubtful
planted = doubtful["path"] == table.loc[victim, "path"]
print(f"{len(doubtful)} of {len(data.train)} training labels look wrong.")
doubtful.assign(planted=planted).drop(columns="path").head().round(2)

# %% [markdown]
# ## Use every image, and save
#
# The test images have given their figure, so they may now teach. `data.unsplit()` trains on all of
# them. Keep quoting the figure above: this last model has nothing left to be scored on.
#
# A saved model is one file. It holds the backbone, the head, the class names and the way images are
# resized, so it needs neither the training images nor the internet. Beside it goes the report: one
# page that you can send to someone, with its tables as CSV and its figures as PDF. The page
# contains some of your images.

# %%
final = study.fit(ranked["method"].iloc[0], data.unsplit(), recipe="default")
kept = study.settings.output or cache_dir() / "saved" / data.name
final.save(file := kept / "12_model.safetensors")
print(f"The model, {file.stat().st_size / 1e6:.0f} MB: {file}")
print(f"The report: {report.write(kept / '12_model-report')}")

# %% [markdown]
# Both outlast this notebook's kernel. When you have labelled more photographs, `evaluate` scores a
# saved model on them. It leaves out, and says so, any class that the model lacks and any image that
# it was trained on. Here the first model meets the whole folder, and knows its own training images.

# %%
everything = replace(data, table=data.table.assign(split="test"))
scored = evaluate(model, everything)
print(*scored.remarks, scored.headline, sep="\n")

# %% [markdown]
# ## Take it elsewhere
#
# `export` writes one ONNX file, which runs without PyTorch or this package. It carries the class
# names and the input's size, and [the manual](../docs/your-images.md#export) has the few lines that
# label a photograph with it. An `auto` or `bilinear` model can first be made far
# smaller by `model.compress(data)` ([chapter 8](08_codecomposition.ipynb)).

# %%
final.export(exported := file.with_suffix(".onnx"))
{entry.key: entry.value for entry in onnx.load(exported).metadata_props}

# %% [markdown]
# ## Label new photographs
#
# This is what the model is for, and it needs only the file. `predict` takes files, folders, PIL
# images or a DataFrame with a column `path`. Without a folder of yours we make a few new pictures:
# three of ours slightly turned, a rocket (SpaceX's photograph, in the public domain), and a file
# that was cut off in copying.

# %%
if unlabelled is None:
    (unlabelled := Path(scratch.name, "new")).mkdir(exist_ok=True)
    for number, view in enumerate(views[:3]):
        view.rotate(8, Image.Resampling.BICUBIC).crop((14, 14, 210, 210)).save(
            unlabelled / f"{number}.jpg"
        )
    Image.fromarray(skimage.data.rocket()).save(unlabelled / "rocket.jpg")
    (unlabelled / "torn.jpg").write_bytes((unlabelled / "0.jpg").read_bytes()[:2000])

loaded = companion.load(file, study.settings.device)
answers = loaded.predict(unlabelled, skip_unreadable=True)
results.write_table(answers, kept / "12_labels.csv")
print(f"All {len(answers)} rows: {kept / '12_labels.csv'}")
causes = answers["error"].str.rpartition(": ")[2]
answers.assign(path=[Path(path).name for path in answers["path"]], error=causes).head(10).round(2)

# %%
shown = answers.dropna(subset="label").head(6)
pictures = [read_view(path, None, 224, "squash") for path in shown["path"]]
titles = [
    f"{row.label}\n{row.probability:.0%}" + ", unfamiliar" * bool(row.unfamiliar)
    for row in shown.itertuples()
]
study.show(plots.gallery(pictures, titles), "12_labels")

# %% [markdown]
# The rocket gets one of our labels, because the probabilities sum to one over *our* classes. What
# gives it away is the column `unfamiliar`: the image lies further from every training image than 19
# in 20 new images of these classes do. The torn file stops nothing, and gets its cause.
#
# `embed` gives each image's pooled vector at unit length, so an inner product measures likeness.
# That is all that a search needs. Here is the training image nearest to each new one.

# %%
known = data.train.groupby("target").head(10)
likeness = loaded.embed(shown) @ loaded.embed(known).T
nearest = [read_view(path, None, 224, "squash") for path in known["path"].iloc[likeness.argmax(1)]]
study.show(plots.gallery(nearest, [f"likeness {v:.2f}" for v in likeness.max(1)]), "12_nearest")

# %% [markdown]
# ## The same job from a shell
#
# ```bash
# companion fit moths --output moths.safetensors --final
# companion predict moths.safetensors new-photos --skip-unreadable --output labels.csv
# companion evaluate moths.safetensors more-moths --output more-report
# companion embed moths.safetensors new-photos --output vectors.npz
# companion export moths.safetensors --output moths.onnx
# ```
#
# The first trains `auto`, resumes if it was interrupted, and writes `moths-report/index.html`. To
# compare methods for a paper of your own, `companion sweep` ends with means, intervals and paired
# differences over seeds. See [the commands](../docs/commands.md).
#
# ## What we learned
#
# - Split by whatever must be new at test time, which may be the individual and not the file.
# - Choose on validation images, and score the test images once.
# - The weakest classes and the surest mistakes say more about the next step than the accuracy does.
# - A probability compares only the classes that the model knows. Look at `unfamiliar` too.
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
# **3.** Blur a photograph more and more. Which do you expect to warn you first, a falling
# `probability` or `unfamiliar`? Try it: `predict` takes PIL images.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Here both do. But a probability need not fall, since some class always suits a smear best. The
# distance to the training images is the safer sign.
widths = [224, 56, 28, 14, 4]
blurred = [views[0].resize((width, width)) for width in widths]
nearness = (loaded.embed(blurred) @ loaded.embed(known).T).max(1)
assert nearness[-1] < nearness[0]
loaded.predict(blurred).assign(likeness=nearness).drop(columns="path").set_axis(
    pd.Index(widths, name="pixels a side")
).round(2)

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
