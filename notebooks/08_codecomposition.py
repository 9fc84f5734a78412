# ---
# jupyter:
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
# steps save at the paper's sizes. We prove which subspace is best, measure how small it can be, and
# find a cheap stand-in for it.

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
ranks = [2, 4, 8, 20]  # the grid's values of r
projections = None  # and of m; None takes a few that suit the number of classes

# %% tags=["set-up"]
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn, results
from companion.book.analysis import spectra
from companion.book.analysis.handful import both_views, handful
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import tradeoffs
from companion.book.figures.diagrams import Block, pipeline
from companion.methods.initialize import principal_axes

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %%
C, D, r, m = 200, 512, 8, 100  # the paper's sizes, on CUB-200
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
# <details><summary>Proof</summary>
#
# **Step 1: one matrix.** A squared Frobenius norm is a sum over columns. So with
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
# </details>
#
# So co-decomposition is one singular value decomposition. We apply it to chapter 5's trained SVMs,
# cut to rank 8, and check the error against the theorem and the result against the package.


# %%
def best_axes(factors):  # [C, D, r] -> the q's as columns, and the s's
    q, s, _ = torch.linalg.svd(torch.cat(list(factors), dim=1).double())
    return q.float(), s.float()


data = study.data
model = study.fit("bilinear")
weights = spectra.matrices(model)
classes, dim, _ = weights.shape
values, vectors = spectra.spectrum(weights)
U, signs = spectra.truncate(values, vectors, r)

q, s = best_axes(U)
P = q[:, :10]
V = P.T @ U
assert_close((U - P @ V).square().sum(), s[10:].square().sum(), atol=0, rtol=1e-3)
assert_close(torch.matmul(*spectra.codecompose(U, 10)), P @ V, atol=1e-3, rtol=0)
print(data)
print(f"10 axes hold {V.square().sum() / U.square().sum():.0%} of the {classes * r} factors' ‖M‖².")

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
# we take the largest magnitude in $M$.
#
# $M$ has only $C r$ columns, so any $m \ge C r$ is exact, and **a dataset with few classes makes
# co-decomposition look easier than it is**. The synthetic specimens have few. So for them we try
# smaller values of $m$ than the paper does, and let the runs recorded on photographs decide.

# %%
rs = spectra.sizes("ranks", ranks, dim)
ms = spectra.sizes("projections", projections or spectra.lossy_projections(classes * rs[0]), dim)
paper_rs, paper_ms = [r], [10, 20, 30, 50, m, 200, 300]
if study.settings.profile == "paper":
    paper_rs, paper_ms = range(2, 21, 2), range(10, 301, 10)  # the paper's whole grid

every_m = spectra.sizes("projections", [*ms, *paper_ms], dim)
grid = spectra.grid(model, data, sorted({*rs, *paper_rs}), every_m)
study.keep(grid, "08_grid")
chosen = grid[grid["rank"].isin(rs) & grid["projection"].isin(ms)]

recorded = records.recorded("08_grid")
shown = grid if study.settings.profile == "paper" else chosen
study.show(tradeoffs.grid_maps(records.sources(data, shown, recorded)), "08_grid")

# %% [markdown]
# Accuracy needs both sizes. At rank 2 no $m$ saves it, and with a very small $m$ no rank does. PSNR
# rises with $m$, as Theorem 2 says it must, but it is a guide only along a row: it is measured
# against factors that have been cut already, so its best cells, at rank 2, are poor classifiers.
#
# The paper settles on $r = 8$ and $m = 100$. Here is that row, over the published one.

# %%
recorded |= records.tuned("08_grid")
sources = records.sources(data, grid, recorded, records.kong("Fig 5", "accuracy"))
study.show(tradeoffs.projection_curves(sources, rank=r), "08_projection")

# %% [markdown]
# On birds it is a good choice. It costs 2.2 points against the uncut model on CUB-50, and the curve
# has nearly levelled off. On cars it costs 21.3 points. A backbone tuned by the paper's recipe
# suffers less: 1.1 points on the birds at 448 px, and 1.4 on the first 49 classes of cars. (The
# published row rises above the *uncut* model of the paper's Fig. 3, so the two seem to come from
# different trained models.)
#
# Move the sliders to see a classifier come apart. On the left is the first class's matrix as
# rebuilt from $P$ and its $V_c$, over the channels where its weights are largest. In the middle,
# the grey lines are the other ranks.

# %%
strongest = weights[0].norm(dim=1).topk(min(32, dim)).indices
cuts = {rank: spectra.truncate(values, vectors, rank) for rank in rs}
axes = {rank: best_axes(factors)[0] for rank, (factors, _) in cuts.items()}


def draw(rank, projection):
    (factors, sides), shared = cuts[rank], axes[rank][:, :projection]
    corner = spectra.rebuild(shared[strongest] @ shared.T @ factors[0], sides[0])
    return tradeoffs.grid_frame(corner, chosen, weights.nbytes / 1e6, rank, projection)


sliders = {"rank": book.Axis("rank r", rs, r), "projection": book.Axis("projection m", ms, m)}
book.slider(draw, "08_sizes", study.settings.output, **sliders)

# %% [markdown]
# ## Mending the cut
#
# The paper's cut has two faults. It keeps the old biases, although the dropped terms were part of
# every score. Chapter 5's first exercise *recentred* them, so that the mean training image keeps
# its scores. And the cut model is small but not fast: it still reads the signed root of the $D
# \times D$ Gram matrix, for a root does not commute with a projection (exercise 3).
#
# The package's `compress` mends both. It takes $P$ from Theorem 2, builds an LRBP that projects
# first, and trains its factors to imitate the full model's answers. The specimens lose too little
# at the paper's sizes to tell these three apart, so we cut harder.

# %%
small = model.compress(data, rank=4, projection=10)
correct = {"bilinear": results.pack(model.correct(data))}
for name, recentre in {"the paper's cut": False, "recentred": True}.items():
    correct[name] = spectra.grid(model, data, [4], [10], recentre)["correct"].item()
correct["compressed"] = results.pack(small.correct(data))
print(model, small, sep="\n")

runs = pd.DataFrame({"method": [*correct], "correct": [*correct.values()], "seed": 0})
sources = records.sources(data, spectra.against_full(runs), {})
study.show(tradeoffs.gaps(sources, "Three ways to shrink to r = 4 and m = 10"), "08_mended")

# %% [markdown]
# Recentring wins back part of the loss for nothing, and `compress` wins back most of it. So ten
# axes hold far more than the plain cut gets out of them: its weights were simply fitted for another
# model. Here is the same comparison recorded on photographs, with a frozen backbone, in points
# against the full model.

# %%
lost = {}
for run, rows in records.recorded("08_compressed").items():
    cells = rows.pivot_table("accuracy", ["rank", "projection"], "method", sort=False)
    lost[run] = 100 * (cells - rows.query("method == 'bilinear'")["accuracy"].item())
pd.concat(lost, axis=1).rename(index=int).sort_index().round(1)

# %% [markdown]
# At the paper's sizes `compress` loses nothing on the birds, and 2.1 points on the cars. Of these
# sizes, the smallest that comes within a point on the cars has $r = 16$ and $m = 100$. It takes 1.5
# MB, where the full model takes 103.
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
# not. We do not subtract the mean first, because the Gram matrix does not.
#
# How much of the trained classifiers does this subspace hold, although it never saw a label? We
# measure the share $\lVert P^\top M \rVert_F^2 / \lVert M \rVert_F^2$, against the best subspace
# and a random one.


# %%
def share(basis, factors):
    """The per cent of the factors' ‖M‖² that the first 1, 2, ... axes of a basis hold."""
    return 100 * (basis.T @ factors).square().sum((0, 2)).cumsum(0) / factors.square().sum()


torch.manual_seed(study.settings.seed)
images = (views[0].cpu() for views in both_views(model, handful(data).train))
sample = torch.cat([x[torch.randperm(len(x))[:30]] for x in images])
bases = {
    "best (Theorem 2)": q,
    "PCA of descriptors": torch.nn.functional.normalize(principal_axes(sample, dim), dim=0),
    "random": torch.linalg.qr(torch.randn(dim, dim)).Q,
}
shares = {name: share(basis, U) for name, basis in bases.items()}
assert all((kept <= shares["best (Theorem 2)"] + 0.01).all() for kept in shares.values())

labels = {"xlabel": "projection m", "ylabel": "share of ‖M‖² kept, %", "xscale": "log"}
figure = figures.curves(range(1, dim + 1), shares, title="Three ways to choose P", **labels)
study.show(figure, "08_pca")

# %% [markdown]
# A random subspace keeps about $m / D$. PCA keeps far more, and its first few axes are nearly as
# good as the best ones: the classifiers look mostly where the descriptors are strong. That is the
# start that chapter 7 gave $P$, and the gap to the top curve is why $P$ then learns.
#
# ## What each model costs
#
# We have now met every model in the paper's Table 1. There $d$ is the compact dimension of
# [chapter 6](06_compact_bilinear.ipynb), and $N$ the number of locations.
#
# | | feature | computing it | classifying it | numbers to store |
# |---|---|---|---|---|
# | Full bilinear | $D^2$ | $N D^2$ | $C D^2$ | $C D^2$ |
# | Random Maclaurin | $d$ | $N D d$ | $C d$ | $2 D d + C d$ |
# | Tensor Sketch | $d$ | $N (D + d \log d)$ | $C d$ | $2 D + C d$ |
# | LRBP-I | $m N$ | $N m D$ | $C r m N$ | $D m + C r m$ |
# | LRBP-II | $m^2$ | $N m D + N m^2$ | $C r m^2$ | $D m + C r m$ |
#
# At the paper's sizes, with four bytes a number and its "MB" of $2^{20}$ bytes, the last column is:


# %%
def megabytes(d):
    small = D * m + C * r * m
    return [4 * count / 2**20 for count in (C * D**2, 2 * D * d + C * d, 2 * D + C * d, small)]


costs = pd.DataFrame({"model": ["Full bilinear", "Random Maclaurin", "Tensor Sketch", "LRBP"]})
costs["published"] = records.kong("Table 2", "megabytes")["megabytes"].to_numpy()[2:]
costs["d = 8,192"], costs["d = 10,240"] = megabytes(8192), megabytes(10_240)
study.keep(costs, "08_costs")
print(f"Full bilinear is {megabytes(8192)[0] / megabytes(8192)[-1]:.0f} times the size of LRBP.")
costs.set_index("model").round(1)

# %% [markdown]
# **Two slips in print** show here. The table's caption gives $d = 8{,}192$, but its 48 MB and 8 MB
# belong to a $d$ of about 10,000. And the abstract calls LRBP "three orders" of magnitude smaller
# than the full model, while Section 4 says a hundred times. The truth lies between the two, and is
# impressive enough.
#
# ## What each model scores
#
# The paper's Table 2 sets these four against VGG's own fully connected layers, `fc`
# ([chapter 1](01_descriptors.ipynb)), and the Fisher vector ([chapter 2](02_soft_vlad.ipynb)).

# %%
methods = ["fc", "fisher", "bilinear", "maclaurin", "sketch", "lrbp"]
options = {method: {} for method in methods} | {"lrbp": {"loss": "hinge", "normalize": "pooled"}}
possible = methods if "vgg" in model.spec.backbone else methods[1:]
live = pd.DataFrame([study.run(method, **options[method]) for method in possible])
recorded = {
    name: pd.concat([records.select(rows, method, **options[method]) for method in methods])
    for name, rows in records.recorded().items()
}
sources = records.sources(data, live, recorded, records.kong("Table 2", "accuracy"))
gaps = {title: spectra.against_full(rows) for title, rows in sources.items()}
study.show(tradeoffs.gaps(gaps, "Five rivals of the full model (Kong's Table 2)"), "08_table2")
means = {title: rows.groupby("method")["accuracy"].mean() for title, rows in sources.items()}
(100 * pd.DataFrame(means).T[methods]).round(1).rename_axis(columns="accuracy, %")

# %% [markdown]
# In the paper, which tunes the backbone, the four second-order methods tie, at very different
# sizes. With a frozen backbone, as in these runs, the small models pay for their size on
# photographs: the full model beats all three on cars, and LRBP by the most. All of them beat `fc`.
# [Chapter 11](11_scoreboard.ipynb) has the tuned runs, and gives each of the paper's claims its
# verdict.
#
# ## So what do they have in common?
#
# A small subspace. The best one is spanned by the leading singular vectors of all the factors, and
# PCA of the descriptors finds much of it before any classifier exists. A class then costs $m r$
# numbers in place of $D^2$, which at the paper's sizes makes the model 248 times smaller. A hundred
# axes are enough for birds, and for cars too if the factors are fitted again.
#
# ## Exercises
#
# **1.** Would the subspace suit a class that had no say in it? Find $P$ from the first half of the
# classes, and measure the share that it holds of the other half's factors. Before you run it, guess
# where that falls among the three curves above.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Far above a random subspace, and close to PCA. So a good part of the subspace is truly shared, and
# that part is much what the descriptors alone would have told us. The rest is each class's own.
ours, theirs = U[: classes // 2], U[classes // 2 :]
trials = bases | {"best (Theorem 2)": best_axes(theirs)[0], "other classes'": best_axes(ours)[0]}
held = pd.Series({name: share(basis, theirs)[r - 1].item() for name, basis in trials.items()})
print(f"Per cent held by {r} axes:", held.round().to_string(), sep="\n")
assert held["random"] < held["other classes'"] < held["best (Theorem 2)"]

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
G = nn.gram(sample[None])[0]
B = spectra.rebuild(V[0], signs[0])
assert_close((P @ B @ P.T * G).sum(), (B * (P.T @ G @ P)).sum(), atol=0.1, rtol=1e-3)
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
