# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 11. Which of the papers' claims hold?
#
# We have derived both papers and trained their models. This chapter sets every table that they
# print beside our own, and gives each of their claims a verdict. Three kinds of figure appear, and
# they are never mixed:
#
# - **Published** figures are the papers', from `data/published.csv`. Those behind Kong and
#   Fowlkes's plots come from their released code.
# - **Recorded** figures come from this package's runs on photographs, kept in `data/results/`.
#   CUB-50 is the first 50 of CUB's 200 species, which is an easier task than the papers'.
#   Cars-224 is all of Stanford Cars, cropped to the boxes, at half the papers' image size.
#   Cars-49 is its first 49 classes.
# - **Live** figures are computed as this notebook runs. On the default `specimens`, which are
#   synthetic, they show how a verdict is reached and decide nothing about the papers.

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

# %% tags=["set-up"]
from html import escape

import numpy as np
import pandas as pd
from IPython.display import HTML, display
from torch.testing import assert_close

from companion import book, results
from companion.book.analysis import spectra
from companion.book.evidence import ledger, records, scoreboard
from companion.book.figures import plots, standings

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %% [markdown]
# The live run needs every method of both papers, on photographs also Nakka and Salzmann's sweep of
# $\lambda$, and the bilinear SVM cut down as in chapters [5](05_bilinear_svm.ipynb) and
# [8](08_codecomposition.ipynb). Models that an earlier chapter trained are reused.

# %%
nakka = ["fc-conv", "attention", "netbow", "att-netbow", "netvlad", "att-netvlad"]
averages = ["gap", "att-gap", "netvlad", "att-netvlad"]
kong = ["fc", "fisher", "bilinear", "maclaurin", "sketch", "lrbp"]
methods = dict.fromkeys(nakka + averages + kong)
has_fc = "vgg" in study.settings.backbone  # the two FC baselines are VGG's own layers
own = {"lrbp": {"loss": "hinge"}}  # the paper's loss, and with it the paper's normalisation
runs = [study.run(m, **own.get(m, {})) for m in methods if has_fc or not m.startswith("fc")]

# The paper's Table 4 has a shorter schedule than its other tables.
short = study.settings.epochs or ledger.TABLE_4_EPOCHS
schedule = {"epochs": short} if study.settings.profile == "paper" else {}
for weight in () if study.data.protocol.synthetic else ledger.LAMBDAS:
    runs.append(study.run("att-netvlad", attention_weight=weight, flip=False, **schedule))

# %%
bilinear = study.fit("bilinear")
eigenvalues = spectra.spectrum(spectra.matrices(bilinear))[0].sort(descending=True).values
widths = [m for m in (10, 30, 50, 100) if m <= eigenvalues.shape[1]]
grid = spectra.grid(bilinear, study.data, [2, 4, 8, 10], [None, *widths])
cuts = {
    "05_spectrum": pd.DataFrame({"mean": eigenvalues.mean(0)}),
    "05_ranks": grid,
    "08_grid": grid,
}

recorded = ledger.recorded()
live = list(ledger.settings(f"Live: {study.data.name}", pd.DataFrame(runs), cuts))
settings = recorded + live
ledgers = [ledger.ledger(setting) for setting in settings]
ledgers = [rows for rows in ledgers if rows["ours"].notna().any()]
study.keep(pd.concat(map(ledger.ledger, live)), "11_ledger")
study.show(standings.verdicts(pd.concat(ledgers)), "11_verdicts")

# %% [markdown]
# That is the answer in brief. There is a column for each *setting*, a dataset and a way of training
# within which models can be compared. Those not marked "Live" are recorded, and an empty cell was
# not run.
#
# - **Attention's gain on VLAD holds on birds, under the paper's recipe.** Over three seeds we find
#   +2.5 points (+0.4 to +4.5) at 448 px, where the paper has +3.7. On a frozen backbone it is +0.9,
#   which is undecided, as is the +0.5 under our own, shorter tuning. On frozen cars attention
#   lowers all three poolings. That ours are cropped to the car is no excuse, since the paper gains
#   on cropped cars too.
# - **That LRBP matches full bilinear pooling is undecided.** Under the paper's recipe it is 2.1
#   points behind (0.2 to 4.1) on birds at 224 px, over three seeds. With one seed it is 1.7 behind
#   at 448 px, and 3.0 on Cars-49. So it does trail, where the paper has them level, but perhaps by
#   less than the two points that we count as a match. On a frozen backbone it is 3.2 and 10.5
#   points behind on birds and cars.
# - **Much of the rest holds on birds:** attention helps a bag of words, $\lambda$ hardly matters,
#   bilinear pooling beats Fisher vectors, and a tuned SVM survives the cut to $r = 8$ and $m =
#   100$. Our spectrum is far flatter than the paper's, tuned or not.
#
# A verdict says that a difference appears, and not why. These two recorded tables change one thing
# at a time, on held-out training images of CUB-50. The first takes Nakka and Salzmann's recipe
# apart ([chapter 4](04_attentional_vlad.ipynb)), over three seeds. The second asks what makes a
# spectrum steep ([chapter 5](05_bilinear_svm.ipynb)), with one; the paper's second eigenvalue is
# 18% of its first.

# %%
causes = records.recorded("04_causes")["CUB-50"].query("variant != 'frozen' and blocks == 'unit'")
causes = causes.groupby(["first", "weights"]).apply(lambda r: pd.Series(results.over_seeds(r)))
steepness = records.recorded("05_causes")["CUB-50"].set_index("variant")[["second", "accuracy"]]
display(book.in_percent(causes.drop(columns="seeds")))
display(book.in_percent(steepness.sort_values("second"), "second"))

# %% [markdown]
# Plain VLAD does about as well as the attentional one if its first stage is attention's
# pre-training, or nothing at all. The paper does not say what its baseline's was, and the warm-up
# is our own guess. So the gain is real against *that* baseline, and we cannot credit it to the
# weights. And no single change gives the published spectrum.
#
# The rest of the chapter says how a cell gets its word.
#
# ## How to compare two accuracies
#
# Two models are scored on the same $n$ test images. Let $d_j$ be $+1$ if only the first gets image
# $j$ right, $-1$ if only the second does, and $0$ if both or neither do. Call the counts of the
# first two cases $n_+$ and $n_-$. The difference in accuracy is the mean of the $d_j$:
#
# $$
# \Delta = \frac{n_+ - n_-}{n}.
# $$
#
# Since $d_j^2$ is one where the models disagree and zero elsewhere, the variance of one $d_j$, the
# mean square less the squared mean, is $(n_+ + n_-) / n - \Delta^2$. A mean of $n$ independent
# images has $1 / n$ of that variance and is close to normal, which gives the 95% interval
#
# $$
# \Delta \pm 1.96 \sqrt{\frac1n \Big( \frac{n_+ + n_-}{n} - \Delta^2 \Big)}.
# $$
#
# Only disagreements widen it, so similar models can be told apart even when their separate
# intervals overlap. If they never disagreed the width would be zero, however few the images.
# Agresti and Min's remedy is to add half an image to each of the four outcomes first: both right,
# both wrong, and the two kinds of disagreement.

# %%
pair = pd.DataFrame(runs).query("flip").set_index("method")["correct"]
first, second = results.unpack(pair["att-netvlad"]), results.unpack(pair["netvlad"])

d = np.concatenate([first.astype(float) - second, [1, -1, 0, 0]])
counts = np.concatenate([np.ones(len(first)), [0.5] * 4])
centre = np.average(d, weights=counts)
reach = 1.959964 * np.sqrt(np.average((d - centre) ** 2, weights=counts) / counts.sum())

found = results.paired(first, second)
assert_close([found["low"], found["high"]], [centre - reach, centre + reach])
print(f"Live, attention's gain on VLAD: {100 * found['difference']:+.1f} points,", end=" ")
print(f"from {100 * found['low']:+.1f} to {100 * found['high']:+.1f}, on {len(first)} images.")

# %% [markdown]
# Another seed would give two other models. Where several were run, Student's interval for the mean
# of their differences measures that luck. It is independent of the images', so the two half-widths
# add as squares (`results.over_seeds`).
#
# ## From an interval to a verdict
#
# An interval that contains zero doesn't show that two models are equal; the test set may just be
# small. So each kind of claim needs a margin that says how much is worth caring about. Whatever
# meets neither condition below is *undecided*. And one seed on one subset can't refute a paper:
# with fewer than three, a claim that fails is only *not seen here*.

# %%
gain, match = f"{100 * ledger.GAIN:g}", f"{100 * ledger.MATCH:g}"
rules = {
    "A beats B": ("interval above 0", f"otherwise, interval below +{gain} point"),
    "A matches B, or is enough": (f"interval above −{match} points", "interval below that"),
    "flat in λ": (f"every interval within ±{match} points", "one interval wholly outside"),
    "PSNR predicts accuracy": (f"interval of ρ above {ledger.CORRELATION}", "interval below that"),
    "the spectrum falls steeply": (
        f"second eigenvalue over first: under {ledger.STEEP:g} times the paper's",
        "otherwise",
    ),
    "a hundredth of the size": (f"at least {ledger.SMALLER:g} times smaller", "otherwise"),
}
pd.DataFrame(rules, index=[ledger.HOLDS, ledger.FAILS]).T

# %% [markdown]
# Here $\rho$ is Spearman's correlation between PSNR and accuracy, over a grid of cut models like
# [chapter 8](08_codecomposition.ipynb)'s. It is 1 if the two put the models in the same order, and
# near 0 if the orders are unrelated. Its interval comes from drawing the test images again, with
# replacement. It is given with and without rank 2, where accuracy dips in the paper's own Fig. 3
# too. The eigenvalues are the sorted ones averaged over classes, as in Kong and Fowlkes's
# Fig. 2. Sizes count whole matrices, as they do, and the ratio grows with the number of classes.
# For $\lambda$, each value is compared with 0.4 and the largest change is shown.
#
# A claim is *not run* where a setting lacks one of its models, and *not claimed* where the paper
# doesn't make it. Kong and Fowlkes cut their SVM only on birds, and their hundredth is for 200
# classes. In Nakka and Salzmann's Table 5, attention lowers the accuracy of global average pooling
# (GAP) on birds.
#
# A check is worth something only if it can fail. Kong and Fowlkes say that most eigenvalues are
# near zero, with a few large ones, but that is true of shuffled labels too ([chapter
# 5](05_bilinear_svm.ipynb)). So the ledger asks whether the spectrum falls as theirs does.
#
# ## The ledger
#
# Unfold a setting for its figures. `published` is the paper's, on the nearest of its benchmarks.

# %%
for rows in ledgers:
    table = scoreboard.readable(rows[rows["verdict"] != ledger.NOT_RUN]).to_html()
    name = escape(rows["setting"].iloc[0])
    display(HTML(f"<details><summary>{name}</summary>{table}</details>"))

# %% [markdown]
# Among this many 95% intervals an occasional miss is to be expected. They count every image alike,
# even on MIT Indoor, whose accuracy is a mean over classes. The papers give no intervals.
#
# ## Nakka and Salzmann's tables
#
# ### Table 1: attention with structured pooling
#
# Each table comes first as published, in per cent, and then as we measure it, with 95% intervals.
# Compare the *order* of the methods: with other classes and other training, the levels must differ.
# `fc-conv` is the row that the paper calls VGG-16.

# %%
display(scoreboard.printed("nakka", "Table 1"), scoreboard.measured(settings, nakka))

# %% [markdown]
# ### Tables 2 and 3: earlier work
#
# These set attentional NetVLAD against other published systems, which we don't implement. Our copy
# of Table 2, on MIT Indoor, shows the earlier figures but not whose they are. Our own figures for
# `att-netvlad` are in the table above.

# %%
display(scoreboard.printed("nakka", "Table 2"), scoreboard.printed("nakka", "Table 3"))

# %% [markdown]
# ### Table 4: the weight λ of the attention loss
#
# As in the paper, these are scored without the mirror image. Only the `paper` profile also follows
# its 20 epochs.

# %%
scoreboard.lambdas(settings)

# %% [markdown]
# ### Table 5: attention with average pooling

# %%
display(scoreboard.printed("nakka", "Table 5"), scoreboard.measured(settings, averages))

# %% [markdown]
# ## Kong and Fowlkes's tables
#
# ### Table 2: accuracy

# %%
display(scoreboard.printed("kong", "Table 2"), scoreboard.measured(settings, kong))

# %%
birds = records.published("kong", "Table 2").query("dataset == 'cub' and quantity == 'accuracy'")
panels = {"Published: CUB-200, all tuned": birds.rename(columns={"value": "accuracy"})}
for setting in settings:
    if len(rows := pd.concat([setting.mean(method) for method in kong])) > 1:
        panels[setting.name] = rows
study.show(plots.accuracies(panels, kong), "11_kong_table2")

# %% [markdown]
# On birds the paper's pattern is a staircase: fully connected layers, then Fisher vectors, then the
# four second-order methods on one step. Our frozen birds have the staircase, but the compact
# methods and LRBP stand a little below the full model. On our frozen cars Fisher vectors are level
# with it. Tuning raises both LRBP and the full model on birds, and halves the gap between them.
#
# ### Table 1, and Table 2's last row: size
#
# The paper's sizes are for 200 classes, with dimensions and megabytes rounded as it prints them.
# [Chapter 8](08_codecomposition.ipynb) derives them, with the operation counts. `features` is the
# length of the pooled vector, `feature_megabytes` the size of the pooling's own parameters,
# `class_megabytes` that of one class's classifier, and `megabytes` the total.

# %%
costs = records.published("kong", "Table 1").fillna({"note": ""})
costs.pivot_table("value", ["method", "note"], "quantity", sort=False).map("{:,g}".format)

# %% [markdown]
# Ours are the megabytes of each head as saved, for the run's own number of classes. Full bilinear
# stores one triangle of each symmetric matrix, and Random Maclaurin one byte for each random sign.
# `fc` counts only its last layer, since the others belong to the backbone.

# %%
sizes = records.published("kong", "Table 2").query("quantity == 'megabytes'").set_index("method")
table = scoreboard.measured(settings, kong, "head_megabytes")
table.insert(0, "published", sizes["value"])
table

# %% [markdown]
# ### Table 3: the datasets

# %%
published = records.published("kong", "Table 3")
published = published.pivot_table("value", "dataset", "quantity", sort=False)
ours = pd.DataFrame({s.name: s.rows[published.columns].iloc[0] for s in settings}).T
pd.concat([published.rename(index="published: {}".format), ours]).astype(int)

# %% [markdown]
# ## What we learned
#
# - Two models on the same images are compared by their disagreements.
# - "No significant difference" is not "the same". To claim a match takes a margin, fixed first, and
#   enough images.
# - A verdict belongs to a setting. A frozen backbone can't refute what a paper found by tuning one,
#   but it does say what to expect if you freeze yours.
# - To add a column of your own, run the book on your dataset:
#   [reproducing](../docs/reproducing.md) has the commands.
#
# ## Exercises
#
# **1.** On 1,000 images one model gets 800 right, and another gets the same 800 and 20 more. Do
# their separate intervals overlap? Does the second beat the first?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# They overlap, and yet twenty wins without a loss are no accident.
worse, better = np.arange(1000) < 800, np.arange(1000) < 820
assert results.accuracy(better)["low"] < results.accuracy(worse)["high"]
assert results.paired(better, worse)["low"] > 0

# %% [markdown]
# **2.** Two equally accurate models disagree on a tenth of the images. Guess how many test images
# it takes to show that they match within two points. Then try some sizes.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# With Δ = 0 we need 1.96 √(0.1 / n) < 0.02, so n > 960. A small test set leaves it undecided.
for n in (100, 300, 900, 1000, 3000):
    place = np.arange(n) % 20
    low = results.paired(place != 0, place != 1)["low"]
    print(f"{n} images: the interval reaches down to {100 * low:.1f} points")
    assert (low > -0.02) == (n > 960)

# %% [markdown]
# **3.** Kong and Fowlkes's Table 2 puts LRBP ahead of full bilinear pooling on CUB. Could that lead
# be significant, if the two disagree on even one test image in twenty?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# No: the lead is about a dozen images, a third of the interval's reach. It does show a match.
figures, n = birds.set_index("method")["value"], published.loc["cub", "test"]
lead = figures["lrbp"] - figures["bilinear"]
assert -0.02 < lead - 1.96 * np.sqrt((0.05 - lead**2) / n) < 0

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - A. Agresti and Y. Min. *Simple improved confidence intervals for comparing matched proportions.*
#   Statistics in Medicine, 2005.
