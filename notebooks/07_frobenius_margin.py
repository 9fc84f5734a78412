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
# # 7. Can we train the small classifier directly?
#
# In [chapter 5](05_bilinear_svm.ipynb) we trained a $D \times D$ matrix for each class, and then
# threw most of it away. It would be better to train only the part that we keep. That is Kong and
# Fowlkes's *low-rank bilinear pooling* (LRBP), and it brings a bonus: the classifier can be
# evaluated without ever forming the Gram matrix.
#
# The picture shows the whole idea with two channels. Each dot is a descriptor. The two images have
# the same average, but their descriptors spread in different directions. A classifier of rank 2 is
# a pair of filters: a descriptor votes for the class with its squared response to $u_+$ (red), and
# against it with its squared response to $u_-$ (blue). The score is the mean vote.
#
# This chapter derives the paper's Eqs. 5 to 10, and trains the model with them.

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
penalty_multiples = [0, 1, 30, 1000]  # the values of λ to try, as multiples of the default

# %% tags=["set-up"]
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn, results
from companion.book.analysis import spectra
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import plots
from companion.book.figures.diagrams import Block, pipeline

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %%
torch.manual_seed(0)
u_plus, u_minus = torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
clouds = {}
for name, spread in {"In the class": [1.0, 0.3], "Not in the class": [0.3, 1.0]}.items():
    cloud = (torch.randn(80, 2) * torch.tensor(spread)) @ torch.stack([u_plus, u_minus])
    cloud -= cloud.mean(0)
    votes = (cloud @ u_plus) ** 2 - (cloud @ u_minus) ** 2
    clouds[f"{name}: score {votes.mean():+.2f}"] = cloud
study.show(figures.energy_landscape(clouds, u_plus, u_minus), "07_opening")

# %% [markdown]
# ## From a trace to two norms
#
# Consider one class. Chapter 5 wrote its weights as $W = U_+ U_+^\top - U_- U_-^\top$ (Eq. 4). Now
# we make $U_+$ and $U_-$ the parameters, and give each just $r / 2$ columns of length $D$. The rank
# of $W$ is then at most $r$, whatever training does. (Chapter 5's cut let the signs fall as they
# might; here at most $r / 2$ eigenvalues are positive, and at most $r / 2$ negative.) The objective
# keeps the shape of an SVM's:
#
# $$
# \min_{U_+, U_-, b} \; \frac{1}{S} \sum_{n=1}^S H_n + \frac{\lambda}{2} R(U_+, U_-)
# \tag{5}
# $$
#
# Here $H_n$ is the hinge loss of training image $n$, $b$ is the bias, and $R$ is a regulariser of
# strength $\lambda$. We take $H$ first and $R$ after it, and drop the index $n$.
#
# An image has the label $y = \pm 1$, descriptors $x_i$ and pooling weights $w_i$. To keep the
# paper's formulas, **let the columns of $X$ be $\sqrt{w_i} \, x_i$** in this chapter. Then
# $X X^\top$ is our Gram matrix $G = \sum_i w_i x_i x_i^\top$. Normalisation can wait until the end.
#
# The paper first writes the score as a single trace, by stacking the two parts:
#
# $$
# H = \max\left(0, 1 - y \left\lbrace \operatorname{tr}(\tilde{W}^\top \tilde{X}) + b
# \right\rbrace\right)
# \tag{6}
# $$
#
# $$
# \tilde{W} = \operatorname{diag}\left(U_+ U_+^\top, \; U_- U_-^\top\right), \qquad
# \tilde{X} = \operatorname{diag}\left(X X^\top, \; -X X^\top\right)
# \tag{7}
# $$
#
# where $\operatorname{diag}$ sets two blocks along the diagonal of a $2D \times 2D$ matrix. Such
# matrices multiply block by block, so the trace is
# $\operatorname{tr}(U_+ U_+^\top X X^\top) - \operatorname{tr}(U_- U_-^\top X X^\top)$, which is
# $\langle W, G \rangle$.
#
# Now the step that removes the Gram matrix. A trace is unchanged when its first factor moves to
# the end, and $\operatorname{tr}(A A^\top)$ is the squared Frobenius norm of $A$, the sum of its
# squared entries. So for either $U$,
#
# $$
# \operatorname{tr}(U U^\top X X^\top) = \operatorname{tr}(U^\top X X^\top U)
# = \operatorname{tr}\left((U^\top X)(U^\top X)^\top\right) = \lVert U^\top X \rVert_F^2 ,
# $$
#
# and the hinge loss becomes the **Frobenius margin**:
#
# $$
# H = \max\left(0, 1 - y \left\lbrace \lVert U_+^\top X \rVert_F^2 - \lVert U_-^\top X \rVert_F^2
# {} + b \right\rbrace\right)
# \tag{8}
# $$
#
# The Gram matrix has gone. $U^\top X$ is a $1 \times 1$ convolution of the feature map, and the
# norm squares its outputs and adds them up. (The paper prints $b$ outside the braces in Eqs. 6
# and 8. Chapter 5 showed why it belongs inside, and the gradient will show it again.)

# %%
x = torch.randn(6, 5, dtype=torch.float64)  # a toy image: N = 6 descriptors, D = 5 channels
w = torch.rand(6, dtype=torch.float64).softmax(0)
X = (w.sqrt()[:, None] * x).T
G = X @ X.T
U_plus, U_minus = torch.randn(2, 5, 2, dtype=torch.float64)  # rank r = 4
W = U_plus @ U_plus.T - U_minus @ U_minus.T


def energy(matrix):
    """The squared Frobenius norm."""
    return matrix.square().sum()


def score(plus, minus):
    return energy(plus.T @ X) - energy(minus.T @ X)


stacked = torch.block_diag(U_plus @ U_plus.T, U_minus @ U_minus.T)
assert_close(torch.trace(stacked.T @ torch.block_diag(G, -G)), score(U_plus, U_minus))  # Eq. 6
assert_close((W * G).sum(), score(U_plus, U_minus))  # chapter 5's ⟨W, G⟩

# %% [markdown]
# ## A regulariser that keeps the two parts apart
#
# The SVM's regulariser was $\lVert W \rVert_F^2$. Expand it. The same move inside a trace turns the
# cross term $\langle U_+ U_+^\top, U_- U_-^\top \rangle$ into $\lVert U_+^\top U_- \rVert_F^2$, so
#
# $$
# \lVert W \rVert_F^2 = \lVert U_+ U_+^\top \rVert_F^2 + \lVert U_- U_-^\top \rVert_F^2
# {} - 2 \lVert U_+^\top U_- \rVert_F^2 .
# $$
#
# The entries of $U_+^\top U_-$ are the inner products of each filter for the class with each filter
# against it. In chapter 5 the filters were eigenvectors, and these were all zero. Here the minus
# sign *rewards* overlap: two huge filters cost nothing as long as they cancel. The paper therefore
# gives the cross term a plus sign, and arrives at its final objective:
#
# $$
# \min_{U_+, U_-, b} \; \frac{1}{S} \sum_{n=1}^S H_n + \frac{\lambda}{2} \left(
# \lVert U_+ U_+^\top \rVert_F^2 + \lVert U_- U_-^\top \rVert_F^2 + \lVert U_+^\top U_- \rVert_F^2
# \right)
# \tag{9}
# $$
#
# Subtract the two expressions, and the bracket $R$ takes a telling form:
#
# $$
# R = \lVert W \rVert_F^2 + 3 \lVert U_+^\top U_- \rVert_F^2 .
# $$
#
# It is the SVM's own regulariser, plus a charge for overlap. To see the charge at work, start from
# orthogonal parts, and mix them by an amount $\tau$: replace $U_+$ with
# $U_+ \cosh \tau + U_- \sinh \tau$, and $U_-$ with $U_+ \sinh \tau + U_- \cosh \tau$. In $W$ the
# mixed terms cancel, and $\cosh^2 \tau - \sinh^2 \tau = 1$, so the classifier does not change at
# all.


# %%
def regulariser(plus, minus):
    return energy(plus @ plus.T) + energy(minus @ minus.T) + energy(plus.T @ minus)


assert_close(regulariser(U_plus, U_minus), energy(W) + 3 * energy(U_plus.T @ U_minus))

taus = torch.linspace(-0.5, 0.5, 41, dtype=torch.float64)
start, other = torch.eye(5, dtype=torch.float64)[:, :4].chunk(2, dim=1)
mixed = [(start * t.cosh() + other * t.sinh(), start * t.sinh() + other * t.cosh()) for t in taus]
lines = {
    "R of Eq. 9": torch.stack([regulariser(plus, minus) for plus, minus in mixed]),
    "‖W‖²": torch.stack([energy(plus @ plus.T - minus @ minus.T) for plus, minus in mixed]),
}
labels = {"xlabel": "mixing τ", "ylabel": "regulariser", "title": "One classifier, many factors"}
study.show(figures.curves(taus, lines, ylim=(0, None), **labels), "07_regulariser")

# %% [markdown]
# Every point on the horizontal axis is the same classifier. $\lVert W \rVert_F^2$ cannot tell them
# apart, so it would let the factors drift and grow. $R$ has its minimum at the orthogonal pair, and
# there the two agree.
#
# ## The gradients
#
# We need three derivatives. For each, nudge $U$ by a small matrix $E$, keep the terms that are
# linear in $E$, and write them as $\langle \nabla, E \rangle$. The matrix $\nabla$ is the gradient.
#
# 1. $\lVert U^\top X \rVert_F^2 = \operatorname{tr}(U^\top G U)$ changes by
#    $\operatorname{tr}(E^\top G U) + \operatorname{tr}(U^\top G E)$. As $G$ is symmetric, the two
#    are equal, and the gradient is $2 G U$.
# 2. $\lVert U_+^\top U_- \rVert_F^2$ has the same form, with $U_-$ in place of $X$. Its gradient
#    with respect to $U_+$ is $2 U_- U_-^\top U_+$.
# 3. $\lVert U U^\top \rVert_F^2$ changes by $2 \langle U U^\top, E U^\top + U E^\top \rangle$,
#    which is $4 \langle U U^\top U, E \rangle$. The gradient is $4 U U^\top U$.
#
# The hinge passes a gradient only while it is positive. Let $\delta = 1$ if $H > 0$, and 0
# otherwise. For one image, with the factor $\lambda / 2$ of Eq. 9,
#
# $$
# \begin{aligned}
# \nabla_{U_+} &= \lambda \left(2 U_+ U_+^\top U_+ + U_- U_-^\top U_+\right)
# {} - 2 \delta y \, X X^\top U_+ \\
# \nabla_{U_-} &= \lambda \left(2 U_- U_-^\top U_- + U_+ U_+^\top U_-\right)
# {} + 2 \delta y \, X X^\top U_- \\
# \nabla_b &= -\delta y
# \end{aligned}
# \tag{10}
# $$
#
# Read the first line as a step of descent. A positive image that misses its margin adds a multiple
# of $G U_+$ to $U_+$, which turns the filters towards the directions in which that image has most
# energy. A negative image turns them away.
#
# **Two slips in print.** The paper's Eq. 10 lacks the 2 in the hinge's term, and has
# $2 \lambda (U_+ U_+^\top U_+ + U_- U_-^\top U_+)$ for the regulariser's, which counts the cross
# term twice. The same goes for $U_-$. Automatic differentiation can referee.

# %%
plus, minus = U_plus.clone().requires_grad_(), U_minus.clone().requires_grad_()
b = torch.zeros((), dtype=torch.float64, requires_grad=True)
y, strength = -score(U_plus, U_minus).sign(), 0.3  # the label that this classifier gets wrong
hinge = (1 - y * (score(plus, minus) + b)).relu()
penalty_term = strength / 2 * regulariser(plus, minus)

report = {}
for name, U, V, sign in [("U₊", plus, minus, -1), ("U₋", minus, plus, +1)]:
    own, cross = U @ U.T @ U, V @ V.T @ U
    for term, value, ours, printed in [
        ("hinge", hinge, 2 * sign * y * G @ U, sign * y * G @ U),
        ("regulariser", penalty_term, strength * (2 * own + cross), 2 * strength * (own + cross)),
    ]:
        (true,) = torch.autograd.grad(value, U, retain_graph=True)
        assert_close(ours, true)
        report[name, term] = [((g - true).norm() / true.norm()).item() for g in (ours, printed)]
pd.DataFrame(report, index=["relative error, ours", "relative error, as printed"]).T.round(3)

# %% [markdown]
# Neither slip changes the idea. For the factors, halving the hinge's term is the same as doubling
# $\lambda$ and halving the learning rate. And the regulariser's term, as printed, is the gradient
# of $\lVert W \rVert_F^2 + 4 \lVert U_+^\top U_- \rVert_F^2$: a slightly higher charge for overlap.
# The paper's $\nabla_b = -y$ is right, and it confirms where the bias was meant to stand. With $b$
# outside the braces, the derivative would be $+1$ for either label.

# %%
for label in (+1, -1):  # at U = 0 the score is b, and both labels miss their margin
    (inside,) = torch.autograd.grad((1 - label * b).relu(), b)
    (outside,) = torch.autograd.grad((1 + b).relu(), b)
    print(f"y = {label:+}: ∂H/∂b is {inside:+g} with b inside, and {outside:+g} with b outside")
    assert inside == -label

# %% [markdown]
# ## Two ways to the same score
#
# The full model has one more part. All the classes share a projection
# $P \in \mathbb{R}^{D \times m}$ that shortens the descriptors, and each class has small factors
# $V_\pm \in \mathbb{R}^{m \times r/2}$, so that $U_\pm = P V_\pm$.
# [Chapter 8](08_codecomposition.ipynb) explains why that costs little, and why $P$ starts from the
# descriptors' principal components. With $Y = P^\top X$, we can read the trace identity either way:
#
# $$
# \underbrace{\lVert V_+^\top Y \rVert_F^2 - \lVert V_-^\top Y \rVert_F^2}_{\text{LRBP-I}}
# = \underbrace{\langle V_+ V_+^\top - V_- V_-^\top, \; Y Y^\top \rangle}_{\text{LRBP-II}}
# $$
#
# Form I filters every location, and then pools. Form II pools first, into an $m \times m$ Gram
# matrix that all the classes share.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
trunk = [
    Block("Image", kind="data"),
    Block("Backbone", "X: D × N", "backbone"),
    Block("Project", "Y = PᵀX\nm × N", "learned"),
]
first = [Block("I: filter", "V₊ᵀY and V₋ᵀY\nfor each class", "learned")]
first += [Block("Energy", "‖V₊ᵀY‖² −\n‖V₋ᵀY‖²"), Block("Hinge", "of score + b", "loss")]
second = [Block("II: pool", "YYᵀ: m × m\n(root, unit length)")]
second += [Block("Classify", "⟨V₊V₊ᵀ − V₋V₋ᵀ, ·⟩", "learned"), first[-1]]
title = "LRBP-I above, LRBP-II below (after Kong's Figs. 1d and 4)"
figure = pipeline(trunk + first, [None] * 3 + second, links=[("Project", "II: pool")], title=title)
study.show(figure, "07_model")

# %% [markdown]
# The package's layer has both forms, for all $C$ classes at once. Its loss adds up the classes'
# hinges, each class against the rest. It applies Eq. 9's regulariser to $V_\pm$, which is our
# choice where the paper is silent, and the same as applying it to $U_\pm$ if $P$ has orthonormal
# columns. Our training does not hold $P$ to that.

# %%
layer = nn.LowRankBilinear(dim=5, num_classes=3, rank=2, projection=4, normalize="none").double()
layer.requires_grad_(False).bias.normal_()
P, halves = layer.projection, [V.chunk(2, dim=1) for V in layer.factors]

naive = torch.stack([score(P @ V_plus, P @ V_minus) for V_plus, V_minus in halves]) + layer.bias
assert_close(layer.form_one(x[None], w[None])[0], naive)
assert_close(layer.form_two(x[None], w[None])[0], naive)
assert_close(layer.penalty(), sum(regulariser(*pair) for pair in halves))

signs = torch.tensor([-1, +1, -1])  # y for each class, if the image belongs to the second
assert_close(nn.frobenius_hinge(naive[None], torch.tensor([1])), (1 - signs * naive).relu().sum())

# %% [markdown]
# Which is cheaper? Count the multiplications for one image, after the projection.
#
# - Form I applies $C r$ filters of length $m$ at $N$ locations: $C r m N$.
# - Form II takes $N m^2$ to pool, and then $m^2$ for each of the $C r$ filters. With many classes
#   the second part dominates, and $C r m N$ against $C r m^2$ gives the paper's rule of thumb: use
#   form I when $N < m$.
# - We can do better than that. The matrix $V_+ V_+^\top - V_- V_-^\top$ does not depend on the
#   image. *Fold* it once for a whole batch, and each class costs an image only $m^2$. The package
#   does so, and still stores only the factors.

# %%
C, r, m, N = 200, 8, 100, 28 * 28  # the paper's sizes
counts = {
    "form I": C * r * m * N,
    "form II": N * m**2 + C * r * m**2,
    "form II, folded": N * m**2 + C * m**2,
}
for form, count in counts.items():
    print(f"{form:16} {count / 1e6:6.1f} million multiplications")

# %% [markdown]
# ### Where the normalisation goes
#
# Chapter 5 took the signed root of each entry of the pooled matrix, and scaled it to unit length.
# Form II can do the same to $Y Y^\top$ (`normalize="pooled"`, the package's default). Form I has no
# pooled matrix, so the paper's Section 5.1 takes the signed root of the *descriptors* instead
# (`"descriptors"`). These are two different models. Only with the second do the two forms still
# give one score.


# %%
def signed_root(values):
    return values.sign() * values.abs().sqrt()


Y = P.T @ X
Z = signed_root(Y @ Y.T) / signed_root(Y @ Y.T).norm()
folded = torch.stack([V_plus @ V_plus.T - V_minus @ V_minus.T for V_plus, V_minus in halves])
layer.normalize = "pooled"
assert_close(layer(x[None], w[None])[0], (folded * Z).sum((1, 2)) + layer.bias)

layer.normalize = "descriptors"
Y = P.T @ (w.sqrt()[:, None] * signed_root(x)).T
for form in (layer.form_one, layer.form_two):
    assert_close(form(x[None], w[None])[0], (folded * (Y @ Y.T)).sum((1, 2)) + layer.bias)

# %% [markdown]
# ## Training
#
# Equation 9 is not convex in the factors (exercise 2), so chapter 5's dual is of no use here. We
# start $V$ at random and $P$ at the principal components, and follow the gradient in two stages, as
# the paper's Section 5.1 does. The **classifier** stage trains only $V$ and $b$, so that random
# factors cannot spoil a good $P$. The **joint** stage trains $P$ with them, and the backbone too if
# it is tuned. The `paper` profile tunes the whole backbone, with the paper's optimiser. The other
# profiles use a schedule of our own, and by default leave it frozen.
#
# The default images, the specimens, are synthetic. They show how training behaves, and only
# photographs can decide a claim.

# %%
data = study.data
model = study.fit("lrbp")
shown = ("rank", "projection", "normalize", "loss", "penalty")
print(data, model, {name: model.spec.options[name] for name in shown}, sep="\n")
study.show(plots.learning_curves(model.history, "lrbp"), "07_training")

# %%
small, full = study.run("lrbp"), study.run("bilinear")
for row in (small, full):
    print(f"{row.method:9} {row.accuracy:6.1%} with a head of {row.head_megabytes:.3g} MB")
change = results.paired(results.unpack(small.correct), results.unpack(full.correct))
points, low, high = (100 * change[key] for key in ("difference", "low", "high"))
print(f"LRBP less full bilinear: {points:+.1f} points (95% interval {low:+.1f} to {high:+.1f})")

# %% [markdown]
# The plot draws the two stages end to end. The loss is Eq. 9, summed over the classes, and both it
# and the training accuracy are averages over an epoch. The grey squares are accuracies on held-out
# images: the classifier stage sets up to about a fifth of the training images aside, to calibrate
# the model's probabilities ([chapter 12](12_your_images.ipynb)). The joint stage trains on them as
# well, so it has no squares, unless the dataset brings a `val` split of its own.
#
# A jump between the stages is no fault. The held-out images are new to the model, the learning rate
# starts again from its peak, and the joint stage sees each image or its mirror, where the
# classifier stage saw the mean of their two pooled matrices.
#
# In the paper, with the backbone fine-tuned on CUB-200, LRBP reaches 84.21% against the full
# model's 84.01%. Chapter 8 sets its whole table beside our own.
#
# ## Margins
#
# The hinge is content once an image scores at least $+1$ for its own class, and at most $-1$ for
# every other. Has training achieved that?

# %%
splits = {
    "Training images": (model.raw_scores(model.features(data.train)), data.train["target"]),
    "Test images": (model.test_scores(data), data.test["target"]),
}
study.show(figures.margins(splits), "07_margins")
for name, (scores, targets) in splits.items():
    own = torch.nn.functional.one_hot(torch.tensor(targets.to_numpy(int)), len(data.classes)) == 1
    above, below = (scores[own] >= 1).float().mean(), (scores[~own] <= -1).float().mean()
    print(f"{name}: {above:.0%} of own scores reach +1, and {below:.0%} of the others −1.")

# %% [markdown]
# The grey band is the margin. A red score to the left of its right edge, or a blue one to the right
# of its left edge, pays the hinge. Once a training score has passed its edge, the hinge stops
# pushing it. Nothing has pushed the test scores, and the difference between the panels is the gap
# between fitting and generalising. An image inside the band can still be classified correctly, for
# its own score has only to beat its other ones.
#
# ## What $\lambda$ does
#
# The paper does not state its $\lambda$, so we try several, our default among them. That default
# falls when there are many classes: a class's own images are only $1 / C$ of the averaged hinge,
# while its penalty stays whole. Besides the accuracy we measure how far the two parts are from
# orthogonal, in a way that ignores their size:
#
# $$
# \text{overlap} = \frac{\lVert V_+^\top V_- \rVert_F^2}
# {\lVert V_+ V_+^\top \rVert_F \, \lVert V_- V_-^\top \rVert_F} .
# $$
#
# This is the cosine of the angle between the matrices $V_+ V_+^\top$ and $V_- V_-^\top$. It is 0
# when every filter for the class is orthogonal to every filter against it, and 1 when the two
# matrices are proportional. We average it over the classes.


# %%
def overlap(factors):
    parts = [(V @ V.mT).flatten(1) for V in factors.double().chunk(2, dim=-1)]
    return torch.cosine_similarity(*parts, eps=1e-30).mean().item()


default = model.spec.options["penalty"]
penalties = sorted({default} | {float(f"{k * default:g}") for k in penalty_multiples})
rows, trained = [], {}
for penalty in penalties:
    row, fitted = study.run("lrbp", penalty=penalty), study.fit("lrbp", penalty=penalty)
    factors = fitted.head.pooling.factors.cpu()
    trained[penalty] = fitted.test_scores(data), factors
    measured = {"overlap": overlap(factors), "norm": factors.norm(dim=(1, 2)).mean().item()}
    rows.append(row[["penalty", "accuracy", "low", "high"]].to_dict() | measured)
by_penalty = pd.DataFrame(rows)
study.keep(by_penalty, "07_penalty")
print(f"Random factors have an overlap of {overlap(torch.randn(factors.shape)):.1%}.")
book.in_percent(by_penalty.set_index("penalty"), "overlap")

# %%
panels = records.sources(data, by_penalty, records.recorded("07_penalty"))
study.show(figures.penalty_curves(panels), "07_penalties")

# %% [markdown]
# The solid line is the accuracy, and the dashed one the overlap, in per cent on the right-hand
# axis. In the table, `norm` is $\lVert V \rVert_F$ averaged over the classes. Judge the overlap
# against that of random factors, printed above the table: a few random directions among many are
# nearly orthogonal already, so a small overlap need not be the regulariser's doing. Its effect is
# the change from $\lambda = 0$. This sweep is for understanding. To *choose* $\lambda$, use
# validation images, and not these.
#
# The slider shows each of these models, starting at our default. On the left are its test scores,
# with any beyond the axis gathered at its ends. A strong enough penalty shrinks the factors, until
# the scores no longer reach the margin and huddle round the biases. In the middle are the angles
# between a class's filters. The cross term of Eq. 9 acts on the two blocks off the diagonal, and
# dark means orthogonal.


# %%
def draw(penalty):
    scores, factors = trained[penalty]
    return figures.penalty_frame(scores, data.test["target"], factors, by_penalty, penalty)


axis = book.Axis("penalty λ", penalties, default)
book.slider(draw, "07_lambda", study.settings.output, penalty=axis)

# %% [markdown]
# ## What we learned
#
# - A low-rank bilinear score is the energy of a few filters for the class, less the energy of a few
#   against it (Eq. 8). It needs no Gram matrix.
# - Equation 9's regulariser is the SVM's, plus a charge for overlap between the two sets of
#   filters.
# - Forms I and II are two orders of one computation, and the shapes decide which is cheaper. Only
#   form II can normalise the pooled matrix.
# - We gave up convexity. In return the model is small from the start, and trains like any other
#   layer of a network.
#
# ## Exercises
#
# **1.** Does the charge for overlap rule out any classifier? Given any $U_+$ and $U_-$, find
# factors that give the same $W$ and have $R = \lVert W \rVert_F^2$.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# It rules out none. W has at most r / 2 eigenvalues of each sign, so the factors of Eq. 4 fit in
# the same shapes. They give the same W with orthogonal parts, so the best factors for each W pay
# just the SVM's penalty. The charge only picks among equal factorisations.
columns, kept_signs = spectra.truncate(*spectra.spectrum(W), rank=4)
new_plus, new_minus = columns[:, kept_signs > 0], columns[:, kept_signs < 0]
assert new_plus.shape == U_plus.shape
assert_close(new_plus @ new_plus.T - new_minus @ new_minus.T, W)
assert_close(regulariser(new_plus, new_minus), energy(W))
assert regulariser(U_plus, U_minus) > energy(W)

# %% [markdown]
# **2.** A linear classifier can start from zero weights. Why can this one not? Use the same point
# to show that the hinge loss is not convex in the factors.
#
# <details><summary>Derivation</summary>
#
# Each term of $\nabla_{U_+}$ in Eq. 10 ends in $U_+$, and likewise for $U_-$. At zero both vanish,
# and descent never leaves. Also, $U$ and $-U$ give the same score. Their midpoint is $U = 0$, and
# if the loss is higher there than at both, then the loss is not convex.
#
# </details>


# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# With a positive image and no U₋, the hinge is 1 at zero, flat there, and lower on both sides.
def positive_hinge(U):
    return (1 - score(U, torch.zeros_like(U))).relu()


zero = torch.zeros_like(U_plus, requires_grad=True)
assert not torch.autograd.grad(positive_hinge(zero), zero)[0].any()
assert positive_hinge(U_plus) == positive_hinge(-U_plus) < positive_hinge(zero)

# %% [markdown]
# **3.** At the paper's $C$, $r$ and $m$, up to how many locations is form I cheaper than form II?
# And than the folded form II? What side has the largest square feature map that qualifies?
#
# <details><summary>Derivation</summary>
#
# $C r m N < N m^2 + C r m^2$ gives $N < C r m / (C r - m)$, which is close to the paper's $m$ when
# $C r$ is large. Against the folded form the bound is $C m / (C r - m)$, about $m / r$.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Once form II is folded, form I is cheaper only on a map of 3 × 3 or less, if the batch is large
# enough to make the folding free.
for per_class_cost, bound, side in [(r * m**2, C * r * m, 10), (m**2, C * m, 3)]:
    last = max(n for n in range(1, N) if C * r * m * n < n * m**2 + C * per_class_cost)
    assert last == bound // (C * r - m) and int(last**0.5) == side
    print(f"Form I is cheaper up to N = {last}: a map of {side} × {side}.")

# %% [markdown]
# ## References
#
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - L. Wolf, H. Jhuang and T. Hazan. *Modeling appearances with low-rank SVM.* CVPR 2007.
# - H. Pirsiavash, D. Ramanan and C. Fowlkes. *Bilinear classifiers for visual recognition.*
#   NIPS 2009. This and the one before use two different factors, $W = U V^\top$, which makes the
#   problem convex in each while the other is fixed.
