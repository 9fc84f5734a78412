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
# # 8. What do all the classifiers have in common?
#
# A low rank shrinks each class's classifier on its own. But the classes are all birds, or all cars.
# Their filters look at the same bills and wing bars, and ignore the same sky. If the filters of all
# the classes lie near one small subspace, we can store that subspace once, and describe each filter
# by a few coordinates in it.
#
# Kong and Fowlkes call this *co-decomposition* (their Section 3). The picture shows what the two
# steps save at the paper's sizes. In this chapter we prove which subspace is best, find a cheap
# stand-in for it, and then audit the paper's tables of cost and accuracy.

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
ranks = [2, 4, 8, 20]  # the sliders' positions; the grid adds a few between them
projections = [10, 30, 100, 300]

# %% tags=["set-up"]
import timeit

import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn, results
from companion.book.analysis import spectra
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import plots
from companion.book.figures.diagrams import Block, pipeline
from companion.methods.initialize import principal_axes

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %%
C, D, N, r, m, d = 200, 512, 28 * 28, 8, 100, 8192  # the paper's sizes, on CUB-200
counts = {
    "full matrices": C * D**2,
    f"rank r = {r}": C * D * r,
    f"and sharing m = {m} axes": D * m + C * m * r,
}
study.show(figures.areas(counts, f"The weights of {C} classes, by area"), "08_opening")

# %% [markdown]
# ## One projection for every class
#
# Recall from [chapter 5](05_bilinear_svm.ipynb) that class $c$ has the weight matrix
# $W = U_+ U_+^\top - U_- U_-^\top$. Put its $r$ factors side by side, as
# $U_c = [U_+, U_-] \in \mathbb{R}^{D \times r}$. We look for one matrix
# $P \in \mathbb{R}^{D \times m}$ with $m < D$, and a small $V_c \in \mathbb{R}^{m \times r}$ for
# each of the $C$ classes, such that $U_c \approx P V_c$:
#
# $$
# \min_{P, V_1, \dots, V_C} \; \sum_{c=1}^C \lVert U_c - P V_c \rVert_F^2
# \tag{11}
# $$
#
# This stores $D m + C m r$ numbers in place of $C D r$. It saves work too. A class's filters
# respond to a descriptor $x$ with $U_c^\top x \approx V_c^\top (P^\top x)$, and the bracket is the
# same for every class. So the network gains one shared $1 \times 1$ convolution, and all that
# follows it works with $m$ channels.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
blocks = [
    Block("Descriptors", "x: length D", "data"),
    Block("Shared P", "Pᵀx: length m\nD × m weights", "learned"),
    Block("Class 1: V₁", "m × r weights", "learned"),
    Block("Score 1", "energy for,\nless against", "data"),
]
last = [Block("Class C", "m × r weights", "learned"), Block("Score C", blocks[-1].detail, "data")]
title = "Co-decomposition: one projection, many small classifiers"
figure = pipeline(blocks, [None, None, *last], links=[("Shared P", "Class C")], title=title)
study.show(figure, "08_model")

# %% [markdown]
# ## Theorem 2: the best subspace
#
# Set all the classes' factors side by side, as
# $M = [U_1, \dots, U_C] \in \mathbb{R}^{D \times Cr}$. Let $s_1 \ge s_2 \ge \dots \ge s_D \ge 0$ be
# its singular values, padded with zeros if need be, and $q_1, \dots, q_D$ its left singular
# vectors. That is, the $q_j$ are orthonormal, and $M M^\top = \sum_j s_j^2 \, q_j q_j^\top$.
#
# **Theorem 2.** Equation 11 is solved by $P = [q_1, \dots, q_m]$ and $V_c = P^\top U_c$, and its
# minimum is $\sum_{j > m} s_j^2$. If $s_m > s_{m+1}$, the columns of every optimal $P$ span this
# same subspace.
#
# The paper states this without proof, and without the condition, which only rules out a tie.
#
# *Proof.* **Step 1: one matrix.** A squared Frobenius norm is a sum over columns. So with
# $V = [V_1, \dots, V_C]$, the objective is $\lVert M - P V \rVert_F^2$.
#
# **Step 2: $P$ may be orthonormal.** Take $m$ orthonormal columns $Q$ whose span contains $P$'s
# columns. Then $P = Q A$ for some $A$, and $P V = Q (A V)$. So we lose nothing by assuming that
# $P^\top P = I$.
#
# **Step 3: the best $V$ for a given $P$.** Split the error in two:
#
# $$
# M - P V = (M - P P^\top M) + P (P^\top M - V) .
# $$
#
# Multiplying the first part by $P^\top$ gives zero, so it is orthogonal to the second, and their
# squared norms add. Only the second depends on $V$, and $V = P^\top M$ makes it vanish. The first
# remains. To find its size, put $V = 0$ in the same split: as an orthonormal $P$ keeps lengths,
# $\lVert M - P P^\top M \rVert_F^2 = \lVert M \rVert_F^2 - \lVert P^\top M \rVert_F^2$.
#
# **Step 4: the best $P$.** We must therefore maximise
#
# $$
# \lVert P^\top M \rVert_F^2 = \operatorname{tr}(P^\top M M^\top P) = \sum_{j=1}^D s_j^2 \, h_j,
# \qquad h_j = \lVert P^\top q_j \rVert^2 .
# $$
#
# Each $h_j$ is the squared length of a unit vector's projection, so $0 \le h_j \le 1$. The $q_j$
# are an orthonormal basis, so $\sum_j h_j = \lVert P \rVert_F^2 = m$. We thus have a budget of $m$
# to spend, at most 1 in any place, and place $j$ pays $s_j^2$. The best is to spend it on the $m$
# places that pay most, and if $s_m > s_{m+1}$, nothing else does as well. Now $h_j = 1$ says that
# $q_j$ lies in the span of $P$, so $P$ spans the same subspace as $q_1, \dots, q_m$. Since
# $\lVert M \rVert_F^2 = \operatorname{tr}(M M^\top) = \sum_j s_j^2$, the error is
# $\sum_{j > m} s_j^2$.
#
# **Step 5: any other $P$.** Let $s_m > s_{m+1}$, and let $P$ be optimal but not orthonormal. Every
# $Q$ that step 2 allows is optimal too, so it spans $q_1, \dots, q_m$, and $P$'s columns lie in
# that subspace. They also fill it, or we could have made $q_D$ a column of $Q$. ∎
#
# We check the package against the theorem, and the theorem against a solver that knows nothing of
# it. That one starts from a random $P$, and alternates between least squares for $V$ and for $P$.

# %%
torch.manual_seed(0)
toy = torch.randn(5, 7, 2, dtype=torch.float64)  # the factors of 5 classes, with D = 7 and r = 2
M = torch.cat(list(toy), dim=1)
q, s, _ = torch.linalg.svd(M)

P, V = spectra.codecompose(toy, projection=3)
assert_close(P @ P.T, q[:, :3] @ q[:, :3].T)  # the same subspace, whatever the columns' signs
assert_close((toy - P @ V).square().sum(), s[3:].square().sum())

guess = torch.randn(7, 3, dtype=torch.float64)
for _ in range(600):
    coordinates = guess.pinverse() @ M
    guess = M @ coordinates.pinverse()
assert_close(guess @ coordinates, P @ P.T @ M)

# %% [markdown]
# ## How small can $r$ and $m$ be?
#
# The paper chooses its two sizes by a quick experiment (Section 5.2), which we repeat. Train the
# full bilinear SVM, cut each class to rank $r$, co-decompose the factors with $m$ axes, and test
# without training again. Besides the accuracy and the size, it reports how faithfully the factors
# are rebuilt, as a *peak signal-to-noise ratio* in decibels:
#
# $$
# \text{PSNR} = 10 \log_{10} \frac{\text{peak}^2}{\text{mean squared entry of } M - P V} .
# $$
#
# Ten more decibels mean a tenth of the squared error. The paper does not say what the peak is, and
# we take the largest magnitude in $M$. By Theorem 2 the denominator follows from the singular
# values alone.

# %%
by_theorem = 10 * torch.log10(M.abs().max() ** 2 / (s[3:].square().sum() / M.numel()))
assert_close(spectra.psnr(toy, P @ V), by_theorem.item())

# %% [markdown]
# Now for images. The default ones, the specimens, are synthetic: they teach, and only photographs
# can decide a claim. So wherever we have them, runs recorded on photographs and the paper's
# published values appear beside the live ones.

# %%
data = study.data
model = study.fit("bilinear")
weights = spectra.matrices(model)
classes, dim, _ = weights.shape

between = [r, 12], [20, 50, m, 200]
if study.settings.profile == "paper":
    between = range(2, 21, 2), range(10, 301, 10)  # the paper's own grid
all_ranks = sorted({value for value in [*ranks, *between[0]] if value <= dim})
all_projections = sorted({min(value, dim) for value in [*projections, *between[1]]})
grid = spectra.grid(model, data, all_ranks, all_projections)
study.keep(grid, "08_grid")

print(data)
recorded = records.recorded("08_grid")
study.show(figures.grid_maps(records.sources(data, grid, recorded)), "08_grid")

# %% [markdown]
# These reproduce the paper's Figs. 5, 6 and 7. Read them in this order.
#
# - **Size** is $4 (D m + C m r + C)$ bytes, with the biases. The shared $P$ is a fixed cost, and
#   with few classes it is most of the total.
# - **PSNR** rises with $m$, as Theorem 2 says it must. It is measured against the factors of the
#   same rank, so it cannot see what the cut to rank $r$ has already lost: compare along a row. A
#   cell marked ∞ is exact, up to rounding. $M$ has only $C r$ columns, so $m \ge C r$ loses
#   nothing, and **a dataset with few classes makes co-decomposition look easier than it is**.
# - **Accuracy** can be lost to either cut. Look for the cheapest cell that is as good as the top
#   right corner. (These are test images. To choose sizes for a model of your own, use validation
#   images.)
#
# The paper settles on $r = 8$ and $m = 100$. Here is that row, beside the values in its authors'
# released code. The published values rise above the *uncut* model of the paper's Fig. 3 (chapter
# 5), so the two figures seem to come from different trained models, and should not be compared.

# %%
panels = records.sources(data, grid, recorded, records.kong("Fig 5", "accuracy"))
study.show(figures.projection_curves(panels, rank=r), "08_projection")

full = study.run("bilinear")
cut = grid.set_index(["rank", "projection"]).loc[r, min(m, dim)]
change = results.paired(results.unpack(cut.correct), results.unpack(full.correct))
points, low, high = (100 * change[key] for key in ("difference", "low", "high"))
print(f"Live: {cut.accuracy:.1%} at the paper's r and m, and {full.accuracy:.1%} uncut.")
print(f"The difference is {points:+.1f} points (95% interval {low:+.1f} to {high:+.1f}).")

# %% [markdown]
# The sliders start at the paper's choice. On the left is the first class's matrix as rebuilt from
# $P$ and its $V_c$, over the channels where its weights are largest. In the middle, the grey lines
# are the other ranks. On the right, "full" counts all $D^2$ weights of every class.

# %%
values, vectors = spectra.spectrum(weights)
strongest = weights[0].norm(dim=1).topk(min(32, dim)).indices
rank_axis = book.Axis("rank r", [value for value in all_ranks if value in ranks], r)
projection_axis = book.Axis("projection m", sorted({min(v, dim) for v in projections}), m)

rebuilt = {}
for rank in rank_axis.values:
    factors, signs = spectra.truncate(values, vectors, rank)
    axes, small = spectra.codecompose(factors, dim)  # a smaller m takes the first of these axes
    for projection in projection_axis.values:
        kept = axes[strongest, :projection] @ small[0, :projection]
        rebuilt[rank, projection] = spectra.rebuild(kept, signs[0])


def draw(rank, projection):
    uncut = weights.nbytes / 1e6
    return figures.grid_frame(rebuilt[rank, projection], grid, uncut, rank, projection)


book.slider(draw, "08_sizes", study.settings.output, rank=rank_axis, projection=projection_axis)

# %% [markdown]
# This experiment is a guide to the sizes, and not yet the fast model. The SVM was trained on the
# signed root of the $D \times D$ Gram matrix, and a root does not commute with a projection. So the
# cut classifier is small to store, but still needs that large matrix to run. The model of
# [chapter 7](07_frobenius_margin.ipynb) projects first, and must be trained that way.
#
# ## Starting $P$ without any classifier
#
# Theorem 2 needs trained classifiers, and the point of LRBP is never to train the large ones. The
# paper's way out is to start $P$ from a principal component analysis (PCA) of the *descriptors*.
#
# Why should that work? Apply Theorem 2 with descriptors as the columns of $M$. It gives the $P$
# that best rebuilds the descriptors: the leading eigenvectors of $\sum_i x_i x_i^\top$. And
# wherever $P P^\top x \approx x$, any filter $u$ has $u^\top x \approx (P^\top u)^\top (P^\top x)$.
# So a subspace that keeps the descriptors keeps the responses of *every* classifier, trained or
# not. We do not subtract the mean first, because the Gram matrix does not. Nor do we even out the
# axes' variances (*whitening*): the package scales them all by one factor, which the next cell
# undoes.

# %%
few = data.train.sample(min(64, len(data.train)), random_state=study.settings.seed)
batches = [model.head.descriptors(batch).cpu() for batch in model.descriptors(few)]
sample = torch.cat(batches).flatten(0, 1)
sample = sample[torch.randperm(len(sample))[:10_000]]
pca = torch.nn.functional.normalize(principal_axes(sample, dim), dim=0)

toy_axes = torch.nn.functional.normalize(principal_axes(M.T, 3), dim=0)
assert_close(toy_axes @ toy_axes.T, (P @ P.T).float())  # PCA is Theorem 2 on other columns

# %% [markdown]
# How much of the trained classifiers does the PCA subspace hold, although it never saw a label? We
# measure the share $\lVert P^\top M \rVert_F^2 / \lVert M \rVert_F^2$ of step 3, for the factors of
# rank 8, against the best subspace and a random one.

# %%
factors, _ = spectra.truncate(values, vectors, r)
bases = {
    "best (Theorem 2)": spectra.codecompose(factors, dim)[0],
    "PCA of descriptors": pca,
    "random": torch.linalg.qr(torch.randn(dim, dim)).Q,
}
shares = {
    name: 100 * (basis.T @ factors).square().sum((0, 2)).cumsum(0) / factors.square().sum()
    for name, basis in bases.items()
}
assert all((share <= shares["best (Theorem 2)"] + 0.01).all() for share in shares.values())

labels = {"xlabel": "projection m", "ylabel": "share of ‖M‖² kept, %", "xscale": "log"}
figure = figures.curves(range(1, dim + 1), shares, title="Three ways to choose P", **labels)
study.show(figure, "08_pca")
at = min(m, dim)
print(f"At m = {at}:", ", ".join(f"{name} {share[at - 1]:.0f}%" for name, share in shares.items()))

# %% [markdown]
# No curve can rise above the best one, and a random subspace keeps about $m / D$. The height of the
# PCA curve between them is the head start. The rest is left to training, since LRBP goes on to
# learn $P$ with everything else.
#
# ## Table 1: what each model costs
#
# The paper's Table 1 gives these orders of cost, which we have met one by one in chapters 5 to 7.
# There $d$ is the compact dimension of [chapter 6](06_compact_bilinear.ipynb), and $N$ the number
# of locations.
#
# | | feature | computing it | classifying it | numbers to store |
# |---|---|---|---|---|
# | Full bilinear | $D^2$ | $N D^2$ | $C D^2$ | $C D^2$ |
# | Random Maclaurin | $d$ | $N D d$ | $C d$ | $2 D d + C d$ |
# | Tensor Sketch | $d$ | $N (D + d \log d)$ | $C d$ | $2 D + C d$ |
# | LRBP-I | $m N$ | $N m D$ | $C r m N$ | $D m + C r m$ |
# | LRBP-II | $m^2$ | $N m D + N m^2$ | $C r m^2$ | $D m + C r m$ |
#
# We build the real modules at the paper's sizes, whatever this run's data, count what they hold,
# and time them from descriptors to scores. The times are for this machine's CPU, in float32.


# %%
def with_classifier(pooling):
    head = torch.nn.Sequential(pooling, torch.nn.Linear(pooling.out_features, C))
    return head, head, pooling.out_features


x = torch.rand(4, N, D)
lrbp = nn.LowRankBilinear(D, C, rank=r, projection=m, normalize="descriptors")
heads = {  # the module, the function to time, and the length of its feature
    "Full bilinear": with_classifier(nn.BilinearPool(D)),
    "Random Maclaurin": with_classifier(nn.RandomMaclaurin(D, d)),
    "Tensor Sketch": with_classifier(nn.TensorSketch(D, d)),
    "LRBP-I": (lrbp, lrbp.form_one, (x[0] @ lrbp.projection).numel()),
    "LRBP-II": (lrbp, lrbp.form_two, lrbp.pool(x).shape[1]),
}


@torch.no_grad()
def cost(module, forward, feature):
    stored = module.state_dict().values()
    seconds = min(timeit.repeat(lambda: forward(x), number=1, repeat=3))
    return {
        "feature": feature,
        "numbers": sum(tensor.numel() for tensor in stored),
        "MiB": sum(tensor.nbytes for tensor in stored) / 2**20,
        "ms an image": 1000 * seconds / len(x),
    }


costs = pd.DataFrame([{"model": name} | cost(*head) for name, head in heads.items()])
study.keep(costs, "08_costs")
costs["published MB"] = records.kong("Table 1", "megabytes")["megabytes"].to_numpy()
assert costs["numbers"].iloc[-1] == D * m + C * r * m + C  # the formula, and the biases
costs.set_index("model").round(2)

# %% [markdown]
# The paper's "MB" is $2^{20}$ bytes, so this table uses that unit, the MiB; elsewhere in the book a
# megabyte is a million bytes. Our full model is half the published size because it stores one
# triangle of each symmetric matrix, and our Random Maclaurin keeps each sign in one byte rather
# than four. Our Tensor Sketch counts $2D$ bin numbers as well as its $2D$ signs. The times do not
# follow the orders of cost exactly: our compact layers take chapter 6's Gram shortcut, and our form
# II is folded. Nor do they include the backbone, which is the same for all.
#
# **Two slips in print.** The caption of Table 1 gives $d = 8{,}192$, but its totals of 48 MB and 8
# MB, repeated in Table 2, belong to a $d$ of about 10,000, the "10K" of its first row.

# %%
formulas = {
    f"d = {size:,}": {
        "Random Maclaurin": 2 * D * size + C * size,
        "Tensor Sketch": 2 * D + C * size,
    }
    for size in (d, 10_000, 10 * 1024)
}
as_float32 = 4 * pd.DataFrame(formulas) / 2**20
as_float32.join(costs.set_index("model")["published MB"]).round(1)

# %% [markdown]
# And the abstract calls the model "three orders" of magnitude smaller than the full one, while
# Section 4 says a hundred times. The truth lies between the two, and is impressive enough.

# %%
small_model = D * m + C * r * m
print(f"Full bilinear is {C * D**2 / small_model:.0f} times the size of LRBP.")
print(f"Tensor Sketch at d = {d:,} is {(2 * D + C * d) / small_model:.1f} times.")

# %% [markdown]
# ## Tables 2 and 3: what each model scores
#
# The paper tests on birds (`cub`), textures (`dtd`), cars and aircraft, with no boxes or parts. Its
# Table 3 gives their sizes, to which we add this run's.

# %%
sizes = records.published("kong", "Table 3").pivot_table("value", "dataset", "quantity")
sizes = sizes[["train", "test", "classes"]].astype(int).rename(index="published: {}".format)
sizes.loc[f"live: {data.name}"] = len(data.train), len(data.test), classes
sizes

# %% [markdown]
# Its Table 2 gives these accuracies, in per cent, with VGG-16 fine-tuned. `fc` is VGG's own fully
# connected layers ([chapter 1](01_descriptors.ipynb)), and `fisher` is the Fisher vector
# ([chapter 2](02_soft_vlad.ipynb)).

# %%
methods = ["fc", "fisher", "bilinear", "maclaurin", "sketch", "lrbp"]
table = records.published("kong", "Table 2")
printed = 100 * table[table["quantity"] == "accuracy"].pivot_table("value", "dataset", "method")
published_sizes = records.kong("Table 2", "megabytes").set_index("method")
printed.loc["size on cub, MB"] = published_sizes["megabytes"]
printed[methods].rename_axis("published")

# %% [markdown]
# We train the same methods on this run's data, leaving out `fc` if the backbone is not a VGG.

# %%
live = study.compare(methods if "vgg" in model.spec.backbone else methods[1:])
recorded = {
    name: pd.concat([records.select(rows, method) for method in methods])
    for name, rows in records.recorded().items()
}
panels = records.sources(data, live, recorded, records.kong("Table 2", "accuracy"))
study.show(plots.accuracies(panels, methods), "08_table2")
book.in_percent(live.set_index("method")[["accuracy", "low", "high", "head_megabytes"]])

# %% [markdown]
# Compare the order of the methods within a panel, and not the levels between panels, which differ
# in their images, their number of classes and whether the backbone was tuned. The paper's message
# is that the four second-order methods score much alike, at very different sizes. Its margins among
# them on birds are a few tenths of a point, while the 95% interval of one accuracy on 5,794 test
# images is about a point each way. So its table supports "as accurate, and far smaller" better than
# it supports any ranking. [Chapter 11](11_scoreboard.ipynb) puts each claim to the test.
#
# ## What we learned
#
# - The best shared subspace is spanned by the leading singular vectors of all the classes' factors,
#   and its error is the sum of the squared singular values that are left out (Theorem 2).
# - The same theorem, applied to descriptors, is PCA. That gives $P$ a start before any classifier
#   exists.
# - A class then costs $m r$ numbers in place of $D^2$. The projection is a fixed cost, so the
#   saving grows with the number of classes.
# - At the paper's sizes the head is 248 times smaller than the full bilinear one.
#
# ## Exercises
#
# **1.** The paper remarks that Eq. 11 has no unique solution. Given one, write down others whose
# $P$ is not orthonormal. Does chapter 7's regulariser, applied to $V$, tell them apart?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# For any invertible A, (PA)(A⁻¹V) = PV, so only the span of P is fixed. The regulariser does tell
# them apart: doubling P and halving V keeps every filter, and divides ‖VVᵀ‖² by 16. So, unless the
# pooled matrix is normalised, a learned P can weaken a penalty on V by growing.
A = torch.randn(3, 3, dtype=torch.float64)
assert_close((P @ A) @ (A.inverse() @ V), P @ V)
assert_close(((V / 2) @ (V / 2).mT).square().sum(), (V @ V.mT).square().sum() / 16)

# %% [markdown]
# **2.** With the paper's $D$, $r$ and $m$, how many classes does it take before co-decomposition
# saves any storage over the factors alone?
#
# <details><summary>Derivation</summary>
#
# We need $D m + C m r < C D r$, that is, $C > D m / (r (D - m))$.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# With fewer classes than this, the shared projection costs more than it saves.
fewest = next(count for count in range(1, C) if D * m + count * m * r < count * D * r)
print(f"It pays from {fewest} classes on.")
assert fewest == D * m // (r * (D - m)) + 1 == 16

# %% [markdown]
# **3.** Show that a co-decomposed classifier can read the small matrix $P^\top G P$ in place of the
# Gram matrix $G$. Then show that this fails once each matrix has had its signed root.
#
# <details><summary>Derivation</summary>
#
# With $B = V_+ V_+^\top - V_- V_-^\top$, the weights are $W = P B P^\top$. Moving $P$ round the
# trace gives $\operatorname{tr}(P B P^\top G) = \operatorname{tr}(B \, P^\top G P)$.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# The root acts entry by entry, so it depends on the axes in which the matrix is written.
G = nn.gram(M.T[None].abs())[0]  # any ten descriptors will do
B = spectra.rebuild(V[0], torch.tensor([1.0, -1.0]))
W = P @ B @ P.T
assert_close((W * G).sum(), (B * (P.T @ G @ P)).sum())
root_first, root_last = P.T @ nn.signed_sqrt(G) @ P, nn.signed_sqrt(P.T @ G @ P)
gap = (root_first - root_last).norm() / root_first.norm()
print(f"The two orders give matrices that differ by {gap:.0%}.")
assert gap > 0.1

# %% [markdown]
# ## References
#
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - C. Eckart and G. Young. *The approximation of one matrix by another of lower rank.*
#   Psychometrika 1, 1936. Theorem 2 is their result, applied to the stacked factors.
# - R. Ando and T. Zhang. *A framework for learning predictive structures from multiple tasks and
#   unlabeled data.* JMLR 6, 2005. A subspace shared by many classifiers.
# - Y. Gao, O. Beijbom, N. Zhang and T. Darrell. *Compact bilinear pooling.* CVPR 2016.
