# ---
# jupyter:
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
# We derive the paper's Eqs. 5 to 10, write the model in both of its forms, and train them.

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
penalties = [0, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.1, 1, 10, 100]  # the slider's λ

# %% tags=["set-up"]
import pandas as pd
import torch
from torch.nn import Module, Parameter
from torch.nn import functional as F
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


def energy(matrices):
    """The squared Frobenius norm."""
    return matrices.square().sum()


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
# It is the SVM's own regulariser, plus a charge for overlap. The charge rules out no classifier,
# since any $W$ has orthogonal factors (Eq. 4). It only chooses among the ways to write one.


# %%
def regulariser(plus, minus):
    return energy(plus @ plus.mT) + energy(minus @ minus.mT) + energy(plus.mT @ minus)


assert_close(regulariser(U_plus, U_minus), energy(W) + 3 * energy(U_plus.T @ U_minus))

# %% [markdown]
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
# Neither slip changes the idea. Halving the hinge's term is the same as doubling $\lambda$ and
# halving the learning rate, and the other slip only raises the charge for overlap from 3 to 4. The
# paper's $\nabla_b = -y$ is right, and shows where the bias was meant to stand: outside the braces
# its derivative would be $+1$ for either label.

# %%
assert torch.autograd.grad(hinge, b)[0] == -y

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
#
# They part company over the normalisation (the paper's Section 5.1). Form II treats its small
# matrix as chapter 5 treated the large one: a signed root, then unit length. Form I has no pooled
# matrix, so it takes the signed root of the *descriptors*. That makes them two different models.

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
# Here are both, for all $C$ classes at once. The first half of a class's factors is $V_+$.


# %%
def signed_root(values):
    return values.sign() * (values.abs() + 1e-12).sqrt()


class LRBP(Module):
    def __init__(self, P, classes, r=8):
        super().__init__()
        m = P.shape[1]
        self.P = Parameter(P.clone())
        self.V = Parameter(torch.randn(classes, m, r) / (m * r) ** 0.5)
        self.b = Parameter(torch.zeros(classes))


class FormOne(LRBP):
    def forward(self, x):  # [B, N, D] -> [B, C]
        responses = torch.einsum("bnm,cmr->bncr", signed_root(x) @ self.P, self.V)
        plus, minus = responses.square().mean(1).chunk(2, dim=-1)
        return plus.sum(-1) - minus.sum(-1) + self.b  # Eq. 8


class FormTwo(LRBP):
    def pool(self, x):  # [B, N, D] -> [B, m²]
        Y = x @ self.P
        return F.normalize(signed_root(Y.mT @ Y).flatten(1))  # at unit length, 1 / N drops out

    def classify(self, z):  # [B, m²] -> [B, C]
        plus, minus = self.V.chunk(2, dim=-1)
        return z @ (plus @ plus.mT - minus @ minus.mT).flatten(1).T + self.b

    def forward(self, x):
        return self.classify(self.pool(x))


# %% [markdown]
# Which is cheaper? Count the multiplications for one image, after the projection. Form I applies
# $C r$ filters of length $m$ at $N$ locations. Form II takes $N m^2$ to pool, and then $m^2$ for
# each filter, which gives the paper's rule of thumb: use form I when $N < m$. But our `classify`
# does better. The matrix $V_+ V_+^\top - V_- V_-^\top$ does not depend on the image, so it *folds*
# the factors once for a whole batch, and each class then costs an image only $m^2$.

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
# ## Training
#
# Equation 9 is not convex in the factors (exercise 2), so chapter 5's dual is of no use here, and
# we follow the gradient. The loss adds up the classes' hinges, each class against the rest. As in
# the paper, $V$ starts at random, and $P$ waits until the classifier has settled, so that random
# factors cannot spoil a good start. Applying $R$ to $V$, and using Adam, are our own choices.


# %%
def objective(net, scores, targets, penalty):
    y = 2 * F.one_hot(targets, scores.shape[1]) - 1
    hinges = (1 - y * scores).relu().sum(1).mean()  # Eq. 8
    return hinges + penalty / 2 * regulariser(*net.V.chunk(2, dim=-1))  # Eq. 9


def train(net, forward, inputs, penalty, rate):
    groups = [{"params": [net.V, net.b], "lr": rate}, {"params": [net.P], "lr": 3e-3}]
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, passes)
    history = []
    for epoch in range(passes):
        net.P.requires_grad_(epoch >= passes // 4)
        total = right = 0
        for batch in torch.randperm(len(inputs)).split(16):
            scores = forward(inputs[batch])
            loss = objective(net, scores, targets[batch], penalty)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
            right += (scores.argmax(1) == targets[batch]).sum().item()
        schedule.step()
        history.append({"loss": total / len(inputs), "accuracy": right / len(inputs)})
    net.requires_grad_(False)
    return pd.DataFrame(history)


# %% [markdown]
# As in chapter 5 we take a `handful` of images, by default all the synthetic specimens, and borrow
# their descriptors from the package's own model. Each mirror image is one more to train on.

# %%
data, few = study.data, handful(study.data)
as_in_paper = {"loss": "hinge", "normalize": "pooled"}
model = study.fit("lrbp", **as_in_paper)
device, passes = model.runtime.device, study.settings.epochs or 12

x = torch.cat(list(both_views(model, few.train)))  # [2 × images, N, D]
x_test = torch.stack([image for image, _ in both_views(model, few.test)])
targets = model.runtime.send([*few.train["target"].repeat(2)])
test_targets = model.runtime.send([*few.test["target"]])
sample = x.flatten(0, 1)[:: 1 + x.shape[1] // 50].cpu()
classes, width = len(few.classes), min(m, x.shape[-1])
print(few)

# %%
torch.manual_seed(study.settings.seed)
start = principal_axes(sample, width)
one = FormOne(principal_axes(signed_root(sample), width), classes).to(device)
two = FormTwo(start, classes).to(device)
histories = {
    "form I": train(one, one, x, penalty=1e-2, rate=0.01),
    "form II": train(two, two, x, penalty=1e-3, rate=0.05),
}
study.show(figures.training(histories), "07_training")


# %%
def measure(scores, targets):
    return results.accuracy((scores.argmax(1) == targets).cpu().numpy())


print("Form I, by hand: ", results.interval(measure(one(x_test), test_targets)))
print("Form II, by hand:", results.interval(measure(two(x_test), test_targets)))

# %% [markdown]
# Both forms learn, and on new images they come within a few points of each other, which is less
# than this small test can settle. Form I gets there without ever forming a Gram matrix.
#
# The package's layer, given our weights, must give our scores and our loss. And where no pooled
# matrix is normalised, its two forms must agree with each other.

# %%
for net, normalize in (two, "pooled"), (one, "descriptors"):
    layer = nn.LowRankBilinear(x.shape[-1], classes, 8, width, normalize).to(device)
    layer.load_state_dict({"projection": net.P, "factors": net.V, "bias": net.b})
    scores = net(x[:8])
    assert_close(layer(x[:8]), scores, atol=0.01, rtol=0.01)
    loss = nn.frobenius_hinge(scores, targets[:8]) + 0.1 / 2 * layer.penalty()
    assert_close(loss, objective(net, scores, targets[:8], 0.1), atol=0, rtol=1e-4)
assert_close(layer.form_one(x[:8]), layer.form_two(x[:8]), atol=0.01, rtol=0.01)

# %% [markdown]
# ## What $\lambda$ does
#
# The paper does not state its $\lambda$. If $P$ stays at its start, each image need be pooled only
# once, and training takes a moment. So we can afford to train form II for many values.


# %%
def with_penalty(penalty, r=8):
    torch.manual_seed(study.settings.seed)
    net = FormTwo(start, classes, r).to(device)
    train(net, net.classify, z, penalty, rate=0.05)
    return net


z, z_test = (FormTwo(start, classes).to(device).pool(v).detach() for v in (x, x_test))
nets = {penalty: with_penalty(penalty) for penalty in spectra.strengths("penalties", penalties)}
by_penalty = pd.DataFrame(
    {"penalty": penalty, "training": measure(net.classify(z), targets)["accuracy"]}
    | measure(net.classify(z_test), test_targets)
    for penalty, net in nets.items()
)
study.keep(by_penalty, "07_penalty")


# %%
def draw(penalty):
    splits = {
        "Training images": (nets[penalty].classify(z).cpu(), targets.cpu()),
        "Test images": (nets[penalty].classify(z_test).cpu(), test_targets.cpu()),
    }
    return tradeoffs.penalty_frame(splits, by_penalty, penalty)


axis = book.Axis("penalty λ", list(nets), 1e-3)
book.slider(draw, "07_lambda", study.settings.output, penalty=axis)

# %% [markdown]
# The grey band is the margin. The hinge is content once an image scores at least $+1$ for its own
# class (red), and at most $-1$ for every other (blue). Scores beyond the axis pile up at its ends.
#
# On the left of the slider, with no penalty, the model learns every training image by heart, and
# the two colours part cleanly on those images alone. Move right and the factors shrink, so the red
# scores slide back across the margin. They end at $-1$ with the blue ones, because "not this class"
# is the right answer for most images, and a bias can say that at no cost. The accuracy outlasts the
# margin, for an image's own score has only to beat its other ones, but in the end it falls to
# chance.
#
# On photographs both ends do harm. On CUB-50 the package's model scores 73.4% with no penalty,
# 80.5% with $\lambda = 0.0001$, and 70.5% with $\lambda = 0.003$. These are test images: to
# *choose* $\lambda$, use validation images.
#
# ## Is it as good as the full model?
#
# For this we use the package's training, on all the images. Beside the paper's model we put the
# package's default `lrbp`, which departs from it: it has a smoothed softmax loss in place of the
# hinge, it takes [chapter 10](10_beyond.ipynb)'s matrix root, and it leaves $P$ at its start.

# %%
kinds = {"bilinear": ("bilinear", {}), "as in the paper": ("lrbp", as_in_paper)}
kinds["our default"] = "lrbp", {}
live = pd.DataFrame([study.run(k, **given) for k, given in kinds.values()]).assign(method=[*kinds])
recorded = {
    run: pd.concat(
        records.select(rows, method, **given).assign(method=name)
        for name, (method, given) in kinds.items()
    )
    for run, rows in records.recorded().items()
}
paper = records.kong("Table 2", "accuracy").replace({"lrbp": "as in the paper"})
sources = records.sources(data, live, recorded, paper[paper["method"].isin(kinds)])
sources = {title: spectra.against_full(rows) for title, rows in sources.items()}
study.show(tradeoffs.gaps(sources, "LRBP, trained directly"), "07_accuracy")

# %% [markdown]
# Not quite, with the backbone frozen. The specimens are too few to tell, but the paper's LRBP is
# 3.2 points behind the full model on CUB-50, and 10.5 on cars. Our default, of the same size, is
# only 0.6 and 3.2 behind. The paper tunes the whole backbone, and finds it 0.2 ahead on birds. When
# we follow that recipe, it is 2.1 points behind on CUB-50 at 224 px, over three seeds.
#
# ## So can we train it directly?
#
# Yes. A low-rank score is the energy of a few filters for the class, less that of a few against it,
# and it trains like any other layer, with or without a pooled matrix. The price is convexity, a
# $\lambda$ that needs care, and on hard data some accuracy. [Chapter 8](08_codecomposition.ipynb)
# explains the shared projection, which we have so far taken on trust.
#
# ## Exercises
#
# **1.** In chapter 5, cutting the SVM to rank 2 did real harm. What do you expect of a classifier
# that is *trained* at rank 2? And of one at rank 32? Try both with `with_penalty`.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# The rank hardly matters here. A cut leaves the biases wrong and the factors as they were, while
# training makes the best of the few factors that it has.
for rank in (2, 8, 32):
    net = with_penalty(1e-3, rank)
    assert net.V.shape == (classes, width, rank)
    print(f"rank {rank:2}:", results.interval(measure(net.classify(z_test), test_targets)))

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
