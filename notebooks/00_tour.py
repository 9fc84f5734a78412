# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 0. How do you tell two almost identical birds apart?
#
# A bird and a bus differ everywhere. Two species of warbler may differ in a stripe over the eye,
# while two photographs of the *same* warbler differ in pose, light and background. Telling such
# classes apart is called **fine-grained recognition**, and its difficulty is that the evidence is
# small and may lie anywhere in the picture.
#
# A convolutional network describes every place in an image. This book is about the step that comes
# next, **pooling**, which turns those hundreds of descriptions into one vector. We derive, train
# and test the answers of two papers:
#
# - Nakka and Salzmann (2018) learn *where to look*, and pool with **attentional NetVLAD**.
# - Kong and Fowlkes (2017) keep *which features occur together*, and make the resulting classifier
#   small with **low-rank bilinear pooling**.
#
# You need to know CNNs and linear algebra, and to read PyTorch. This chapter derives nothing. It
# trains one model, asks it where it looks, and lays out the road.
#
# The birds in this book are **synthetic**, so that it runs with no dataset to download. **For real
# photographs, set `profile = "birds"`** in the next cell, or run `companion run -p profile birds`.
# That fetches CUB-200 once (1.15 GB) and uses 12 of its species. The text describes the saved run.
# Other parameters give other figures, in every chapter.

# %% tags=["parameters"]
profile = None  # "tiny", "laptop", "birds" or "paper"; it fills any None here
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
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn
from companion.book.analysis import attending, localisation
from companion.book.evidence import records
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.book.report import assess
from companion.book.settings import is_saved_run
from companion.results import interval

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %%
data = study.data
classes = data.train.query("target < 4").groupby("target")
examples = pd.concat([classes.head(1).sort_values("target"), classes.tail(1).sort_values("target")])
views = figures.views(examples)
study.show(plots.gallery(views, list(examples["label"]), columns=len(views) // 2), "00_question")
data

# %% [markdown]
# Each column is one class. Try to find what its two pictures share that the next column lacks.
#
# We call these drawings **specimens**. A species has a coat and one small mark, and the insects and
# flowers mean nothing. Specimens show how a method works, but only real data decides a claim. So
# the book keeps three kinds of number apart: *published* in a paper, *recorded* by us on real
# photographs, and *live* in the notebook.
#
# ## Train, predict, explain
#
# In your own code the whole job is a few lines:
#
# ```python
# import companion
#
# data = companion.load_dataset("specimens")  # or "cub", or the path of your own folder
# model = companion.fit(data, "att-netvlad", backbone="vgg16", image_size=224)
# model.score(data)
# model.predict("bird.jpg")
# ```
#
# The chapters write `study.fit`, which calls `companion.fit` with the parameters at the top of the
# notebook and remembers the result. The first run takes a few minutes: it fetches the pretrained
# network, the **backbone**, and passes every image through it. All chapters then share that work.

# %%
model = study.fit("att-netvlad")
print(model)
print(assess(model, data).headline)
print(f"Guessing would get {1 / len(data.classes):.1%}.")

# %% [markdown]
# The **head** is everything above the backbone. The 95% interval says how far the accuracy could
# move with another draw of test images.
#
# Now for predictions, on the first test image of each of a few classes. Above each are the model's
# answer and the probability that it gives it.

# %%
unseen = data.test.groupby("target").head(1).head(6)
answers = model.predict(unseen)
titles = [
    f"{row.label}\n{row.probability:.0%}, {'right' if row.label == truth else 'wrong'}"
    for row, truth in zip(answers.itertuples(), unseen["label"], strict=True)
]
maps = attending.controls(model, unseen)
del maps["descriptor length"]
study.show(figures.map_rows(figures.views(unseen, model.spec.resize), titles, maps), "00_attention")

# %% [markdown]
# The bottom row is the model's **attention**: the weight that it gave to each place when it pooled,
# from clear through red to yellow. The row above is the same kind of map before any training. That
# one already finds the bird, along with everything else that the backbone knows. Training, on one
# class name for each image, has taught the map what to ignore.
#
# ## The one idea
#
# The backbone turns an image into a grid of $N$ places, with a vector $x_i \in \mathbb{R}^D$, a
# **descriptor**, at each place $i$. Every pooling in this book is a weighted sum over the places,
#
# $$
# \text{pooled} = \sum_{i=1}^{N} w_i \, \phi(x_i), \qquad w_i \ge 0, \quad \sum_{i=1}^{N} w_i = 1,
# $$
#
# followed by a normalisation and a linear classifier. That leaves two independent choices: the
# function $\phi$ says *what to keep* of a descriptor, and the weights $w_i$ say *where to look*.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
main = [
    Block("Image", kind="data"),
    Block("Backbone", "a CNN or a\ntransformer", "backbone"),
    Block("Descriptors", "N vectors xᵢ\nof length D", "data"),
    Block("Pooling", "Σ wᵢ φ(xᵢ)\nwhat to keep", "learned"),
    Block("Normalise"),
    Block("Classifier", "C scores", "learned"),
]
side = [None, None, None, Block("Attention", "weights wᵢ\nwhere to look", "learned")]
links = [("Descriptors", "Attention"), ("Attention", "Pooling")]
study.show(pipeline(main, side, links=links, title="The shape of the book's models"), "00_model")

# %% [markdown]
# | Pooling | $\phi(x)$ | What it keeps |
# |---|---|---|
# | average (`gap`) | $x$ | how strong each feature is |
# | bag of words (`netbow`) | $a_k(x)$ for each $k$ | how often each typical descriptor occurs |
# | VLAD (`netvlad`) | $a_k(x)(x - b_k)$ for each $k$ | how descriptors depart from typical ones |
# | bilinear (`bilinear`, `lrbp`) | $x x^\top$ | which features fire at the same place |
#
# Here $b_1, \dots, b_K$ are typical descriptors, called **codewords**, and $a_k(x)$ is the share of
# $x$ that is assigned to the $k$th. Without attention every weight is $1 / N$. The prefix `att-`
# learns the weights instead, and since it touches nothing else, it goes with any pooling.
#
# The book has a habit: write the idea in a few plain lines, then assert that the package's fast
# form agrees. Here it is for the first time, on a test image's descriptors and their attention.

# %%
batch = next(model.descriptors(unseen.head(1)))
x = model.head.descriptors(batch)[0].cpu().double()
w = model.head.attend(batch)[1][0].cpu().double()
w = w / w.sum()  # to double precision
N, D = x.shape
print(f"N = {N} descriptors of length D = {D}")


def pool(phi, x, w):
    return sum(w_i * phi(x_i) for x_i, w_i in zip(x, w, strict=True))


def outer(x_i):
    return torch.outer(x_i, x_i)


assert_close(pool(lambda x_i: x_i, x, w), nn.AveragePool()(x[None], w[None])[0])
assert_close(pool(outer, x, w), nn.gram(x[None], w[None])[0])

# %% [markdown]
# Does the choice matter? Here are the plainest pooling (`gap`), the first paper's (`att-netvlad`)
# and the second's (`lrbp`), all from the same pretrained backbone.

# %%
table = pd.DataFrame([study.run("gap"), study.run("att-netvlad"), study.run("lrbp", loss="hinge")])
study.show(plots.accuracies({records.live_title(data): table}), "00_accuracy")
for row in table.to_dict("records"):
    print(f"{row['method']:<12} {interval(row)}, with a head of {row['head_megabytes']:.2f} MB")

# %% [markdown]
# It does. Each mark is a test accuracy and its bar is the interval, and both papers' methods are
# well ahead of the plain mean. A richer $\phi$ is paid for in parameters, as the sizes show. How to
# keep the accuracy and lose the size is the subject of the second paper.
#
# ## The map
#
# Every chapter runs by itself. After chapter 1, read 2 to 4 for the first paper and 5 to 8 for the
# second, in either order. Chapters 9 to 11 draw on both. If you came with a folder of images, go
# straight to chapter 12.
#
# | Chapter | What you will be able to do |
# |---|---|
# | [1. Descriptors](01_descriptors.ipynb) | see a feature map as a set, and train the baselines |
# | [2. Soft VLAD](02_soft_vlad.ipynb) | go from counting codewords to a trainable layer |
# | [3. Attention](03_attention.ipynb) | learn where to look from class labels alone |
# | [4. Attentional VLAD](04_attentional_vlad.ipynb) | join the two, and test the first paper |
# | [5. The bilinear SVM](05_bilinear_svm.ipynb) | read a classifier's eigenvalues, and cut it |
# | [6. Compact pooling](06_compact_bilinear.ipynb) | shrink the features by random projection |
# | [7. The Frobenius margin](07_frobenius_margin.ipynb) | train a low-rank classifier directly |
# | [8. Co-decomposition](08_codecomposition.ipynb) | share one projection among all classes |
# | [9. What it sees](09_what_it_sees.ipynb) | find the pixels behind a decision |
# | [10. Beyond the papers](10_beyond.ipynb) | combine both ideas, on modern backbones |
# | [11. The scoreboard](11_scoreboard.ipynb) | see which of the papers' claims hold here |
# | [12. Your images](12_your_images.ipynb) | turn a folder into a saved model and a report |
#
# ## Notation
#
# The papers use the same letters for different things, $N$, $K$, $\alpha$ and $\lambda$ above all.
# The book keeps one notation, and quotes each paper's own equation numbers. These tables are for
# looking up: each symbol is explained where it first appears.
#
# | Throughout | This book | Nakka and Salzmann | Kong and Fowlkes |
# |---|---|---|---|
# | descriptor at place (or location) $i$ | $x_i$ | $\mathbf{x}_i$ | $\mathbf{x}_i$ |
# | its length | $D$ | $D$ | $c$ |
# | number of places | $N$ | $N = W \times H$ | $hw$ |
# | an image's descriptors | $X$, $D \times N$ | $\mathbf{X}$, a 3-D map | $\mathbf{X}$ |
# | class, and their number | $c$, $C$ | $c$ or $l$, $C$ | $k$, $K$ |
# | an image, and its true class | $I$, $c^\ast$ | $\mathbf{I}$, $c^\ast$ | |
# | training image, and their number | $n$, $S$ | $s$, $S$ (in a batch) | $i$, $N$ |
# | pooling weight | $w_i$ | $w(\mathbf{x}_i)$ | all equal to 1 |
# | what is kept of a descriptor | $\phi(x)$ | | |
# | Gram matrix | $G = \sum_i w_i x_i x_i^\top$ | | $\mathbf{X}\mathbf{X}^T$ |
# | a classifier's bias | $b$ | | $b$ |
#
# | Codebooks and attention (chapters 2 to 4) | This book | Nakka and Salzmann |
# |---|---|---|
# | codeword, and their number | $b_k$, $K$ | $\mathbf{b}_k$, $K$ |
# | assignment, and its sharpness | $a_k$, $\alpha$ | $a_k$, $\alpha$ |
# | the assignment's slope and offset | $s_k$, $h_k$ | $\mathbf{s}_k$, $h_k$ |
# | a codeword's block, and the VLAD vector | $v_k$, $v$ | $\mathbf{v}_k$, $\mathbf{v}$ |
# | class-agnostic filter | $u$ | $\mathbf{w}_{ca}$ |
# | class-specific filter | $t_c$ | a column of $\mathbf{W}_{cs}$ |
# | attention map of a class | $H_i^c$ | $\mathbf{H}_i^l$ |
# | a class's score, and its probability | $f_c$, $p_c$ | $p_c$ |
# | class loss and attention loss | $L_\text{cls}$, $L_\text{att}$ | $L_{cls}$, $L_{att}$ |
# | weight of the attention loss, `attention_weight` | $\lambda$ | $\lambda$ (Eq. 7) |
#
# | Bilinear classifiers (chapters 5 to 8) | This book | Kong and Fowlkes |
# |---|---|---|
# | $G$ normalised, and that as a vector | $Z$, $z$ | $\mathbf{z}$ |
# | label, one class against the rest | $y = \pm 1$ | $y_i$ |
# | a class's weights, as a matrix and as a vector | $W$, $\theta$ | $\mathbf{W}$, $\mathbf{w}$ |
# | inner product of matrices | $\langle W, Z \rangle$ | a trace |
# | Frobenius norm | $\lVert W \rVert_F$ | the same |
# | eigenvalues and eigenvectors of $W$ | $\sigma_j$, $\psi_j$ | $\Sigma$, $\Psi$ |
# | dual variables, and their bound `svm_c` | $\beta_n$, $\kappa$ | $\alpha_i$ |
# | length of a compact feature | $d$ | $d$ |
# | factors of $W$, and its rank | $U_+$, $U_-$, $r$ | $\mathbf{U}_+$, $\mathbf{U}_-$, $r$ |
# | hinge loss, and regulariser | $H_n$, $R$ | $H$, $R$ |
# | strength of the regulariser, LRBP's `penalty` | $\lambda$ | $\lambda$ (Eqs. 1 and 9) |
# | shared projection | $P$, $D \times m$ | $\mathbf{P}$, $c \times m$ |
# | a class's factors after it | $V_+$, $V_-$, together $V_c$ | $\mathbf{V}_k$ |
#
# Three letters serve twice, so that the equations look like the papers'. $\lambda$ weighs the
# attention loss in chapters 4 and 11, and the regulariser in chapters 5 and 7. $H$ is an attention
# map in the first half and a hinge loss in the second. And $b_k$ is a codeword, while a plain $b$
# is a bias. A derivation may also borrow a letter for a few lines, such as $\sigma_k$ for a
# standard deviation or $n$ for a number of test images, and says so when it does.
#
# Code holds descriptors as rows, so a batch of $B$ images is a tensor `[B, N, D]` of transposes
# $X^\top$.
#
# ## How to run the book
#
# | To | Run |
# |---|---|
# | read and edit in JupyterLab | `companion lab` |
# | execute every chapter | `companion run` |
# | execute one on real birds | `companion run 4 -p profile birds` |
# | get the weights before going offline | `companion fetch` |
#
# Each chapter begins with the same cell of [parameters](../docs/parameters.md). What you leave at
# `None` comes from the **profile**: `laptop` by default, `birds` for photographs, `tiny` for a
# quick check of the code, and `paper` for the papers' sizes and schedules, which need a GPU.
#
# On a hosted kernel such as Colab, upload the notebook and put one line in a new first cell. The
# package is not on PyPI, so name the repository that you cloned, or a wheel built from it:
#
# ```text
# %pip install "pooling-companion @ git+<URL of your clone>"
# ```
#
# ## The answer
#
# Describe every place, and add the descriptions up in a way that does not drown the small mark.
# Every pooling here is $\sum_i w_i \phi(x_i)$. One paper improves the weights $w_i$, and both use a
# richer $\phi$.
#
# ## Exercises
#
# **1.** Cut the feature map into its $N$ places and shuffle them, each with its weight. What
# happens to the pooled result, and why does that suit birds?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Nothing: a sum has no order. A wing bar counts the same wherever the pose has put it.
order = torch.randperm(N)
assert_close(nn.gram(x[None, order], w[None, order])[0], pool(outer, x, w))

# %% [markdown]
# **2.** Let the trained model see only the tenth of the places that it attends to most, and then
# only the half that it attends to least. Predict both accuracies, then measure them.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# The best tenth is as good as the whole image. The worst half is five times as large, and costs the
# model most of its right answers.
weights = localisation.cheap_maps(model, data.test)["attention"]
best = localisation.deletion(model, data, {"least attended go": -weights}, [0.9]).iloc[0]
worst = localisation.deletion(model, data, {"most attended go": weights}, [0.5]).iloc[0]
print(f"The best tenth: {interval(best)}\nThe worst half: {interval(worst)}")
if is_saved_run(study.settings):
    assert best["low"] > worst["high"]

# %% [markdown]
# **3.** Let $D = 2$, with one feature for "red" and one for "wing". Make two images of two places
# each that average pooling cannot tell apart, and that bilinear pooling can.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# One has a red wing and an empty place; the other a red berry and a plain wing. They hold as much
# red and as much wing, and only the product of the two features says whether they coincide.
red_wing = torch.tensor([[[1.0, 1.0], [0.0, 0.0]]])
red_berry = torch.tensor([[[1.0, 0.0], [0.0, 1.0]]])
assert_close(nn.AveragePool()(red_wing), nn.AveragePool()(red_berry))
assert nn.gram(red_wing)[0, 0, 1] == 0.5
assert nn.gram(red_berry)[0, 0, 1] == 0

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - R. Arandjelović et al. *NetVLAD: CNN architecture for weakly supervised place recognition.*
#   CVPR 2016.
# - T.-Y. Lin, A. RoyChowdhury and S. Maji. *Bilinear CNN models for fine-grained visual
#   recognition.* ICCV 2015.
