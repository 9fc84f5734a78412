# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 5. How much of a bilinear classifier do we need?
#
# A red patch is weak evidence for a species, and so is a wing. A red patch *on* a wing may settle
# the matter. Bilinear pooling records such meetings: for every pair of channels, how strongly the
# two fire in the same place. The price is a weight for every pair and every class, which for VGG-16
# and 200 species is over fifty million weights.
#
# Kong and Fowlkes (2017) noticed that these weights form a symmetric matrix, and that a matrix has
# eigenvalues. In this chapter we build the classifier, train it, and see how many of its
# eigenvalues can be thrown away. Equation, theorem and figure numbers are the paper's.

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
ranks = [1, 2, 4, 6, 8, 10, 20, 50]  # the full rank D is always added

# %% tags=["set-up"]
import torch
from torch.testing import assert_close

from companion import book
from companion.book.analysis import spectra
from companion.book.analysis.handful import both_views, handful
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import tradeoffs
from companion.book.figures.diagrams import Block, pipeline
from companion.datasets.images import read_view

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %% [markdown]
# Here is where we are going: the package's trained model, and one test image as the model holds it.

# %%
data = study.data
model = study.fit("bilinear")
weights = spectra.matrices(model)  # a matrix W for each class: [C, D, D]
dim = weights.shape[-1]

example = data.test.iloc[0]
described = model.head.descriptors(next(model.descriptors(data.test.head(1))))
pooled = model.head.pooling.unfold(model.head.pooling(described))[0].cpu()
own = weights[example.target]
own_values, own_vectors = spectra.spectrum(own)
print(data, model, sep="\n")

# %%
busiest = pooled.diagonal().topk(min(40, dim)).indices
matrices = {
    "The image, pooled: Z": pooled,
    "Its class's weights: W": own,
    "W from 8 eigenvalues": spectra.rebuild(*spectra.truncate(own_values, own_vectors, 8)),
}
corners = {title: matrix[busiest][:, busiest] for title, matrix in matrices.items()}
view = read_view(example.path, example.crop, 224, model.spec.resize)
study.show(figures.image_and_matrices(view, example.label, corners), "05_opening")

# %% [markdown]
# Each matrix has a row and a column for every channel, and the picture shows the channels that this
# image excites most. Red is positive and blue negative. The image becomes $Z$, its class is
# described by $W$, and the score is the sum of their entrywise product, plus a bias. The last panel
# is rebuilt from just eight of $W$'s eigenvalues, and the pattern is still there.
#
# ## Pooling pairs of channels
#
# As in [chapter 1](01_descriptors.ipynb), the backbone turns an image into $N$ descriptors
# $x_i \in \mathbb{R}^D$, one for each location (in VGG, after the ReLU). The outer product
# $x_i x_i^\top$ is a $D \times D$ matrix whose entry $(p, q)$ is channel $p$ times channel $q$ at
# that location. Its average over the image is the **Gram matrix**
#
# $$
# G = \sum_{i=1}^N w_i \, x_i x_i^\top ,
# $$
#
# where the pooling weights $w_i$ sum to one. In this chapter they are all $1 / N$, so $G$ is the
# paper's $XX^\top$ divided by $N$, with $X \in \mathbb{R}^{D \times N}$ holding the descriptors as
# columns. (Our code holds the transpose, a descriptor in each row.)
#
# What does $G$ know that the average descriptor does not? Take two channels, "red" and "wing", and
# two locations. One bird has a red wing. The other has a plain wing, and is red somewhere else.

# %%
red_wing = torch.tensor([[1.0, 1.0], [0.0, 0.0]])
red_elsewhere = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
for name, x in {"red wing": red_wing, "red elsewhere": red_elsewhere}.items():
    print(f"{name:14} average {x.mean(0).tolist()}   G {(x.T @ x / len(x)).tolist()}")

# %% [markdown]
# The averages are equal, and the entry off the diagonal tells the birds apart.
#
# Two normalisations follow (the paper's Section 5.3). A signed square root of each entry keeps a
# pattern that covers half the image from drowning one that appears once. Then the whole matrix is
# scaled to unit length:
#
# $$
# \tilde{G}_{pq} = \operatorname{sign}(G_{pq}) \sqrt{\lvert G_{pq} \rvert},
# \qquad Z = \tilde{G} / \lVert \tilde{G} \rVert_F,
# \qquad z = \operatorname{vec} Z .
# $$
#
# Here $\operatorname{vec}$ lays a matrix's entries out as one vector. We shall also need the inner
# product of two matrices, and the *Frobenius norm* that goes with it:
#
# $$
# \langle A, B \rangle = \sum_{p, q} A_{pq} B_{pq} = \operatorname{tr}(A^\top B)
# = (\operatorname{vec} A)^\top \operatorname{vec} B,
# \qquad \lVert A \rVert_F^2 = \langle A, A \rangle .
# $$
#
# That is all we need to pool the images. As the package does, we average each image's $z$ with its
# mirror's. We work by hand on a `handful` of images, which by default is all the synthetic
# specimens, and of a large dataset its first few hundred. The package's model of the same images,
# `twin`, lends us its descriptors, and will check our answer.


# %%
def bilinear(x):  # [..., N, D] -> [..., D, D]
    gram = x.mT @ x / x.shape[-2]
    rooted = gram.sign() * (gram.abs() + 1e-20).sqrt()  # a root is slow at exactly zero
    return rooted / rooted.norm(dim=(-2, -1), keepdim=True)


def pool(table):  # [images, D²]
    return torch.stack([bilinear(x).mean(0).flatten() for x in both_views(twin, table)])


few, D = handful(data), min(dim, 512)
twin = model if few is data and dim == D else study.fit("bilinear", few, reduce=D)
z, z_test = pool(few.train), pool(few.test)
targets, test_targets = (twin.runtime.send([*rows["target"]]) for rows in (few.train, few.test))
print(f"{len(z)} training images, each of {z.shape[1]:,} numbers")

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
blocks = [
    Block("Image", kind="data"),
    Block("Backbone", "N descriptors\nof length D", "backbone"),
    Block("Gram matrix", "G = Σ wᵢ xᵢxᵢᵀ\nD × D"),
    Block("Normalise", "signed root,\nunit length: Z"),
    Block("C SVMs", "⟨W, Z⟩ + b\nD × D each", "learned"),
    Block("Scores", "one a class", "data"),
]
study.show(pipeline(blocks, title="Full bilinear pooling (after Kong's Fig. 1b)"), "05_model")

# %% [markdown]
# ## A support vector machine
#
# Each of the $C$ classes gets a linear classifier of its own, trained to tell it from all the
# others, and an image goes to the class with the highest score. So consider one class. Training
# image $n = 1, \dots, S$ has the vector $z_n$, and the label $y_n = +1$ if it belongs to the class,
# or $-1$ if not. Its score is $\theta^\top z_n + b$, with weights $\theta$ and a bias $b$. (The
# paper writes $\mathbf{w}$ for $\theta$; we have spent that letter on the pooling weights.)
#
# A support vector machine (SVM) asks for more than the right sign. It wants $y_n$ times the score
# to reach 1, and charges for the shortfall. That charge is the *hinge loss*. A penalty of strength
# $\lambda > 0$ keeps the weights small, so that they cannot reach 1 by mere scaling:
#
# $$
# \min_{\theta, b} \; \frac{1}{S} \sum_{n=1}^S \max\left(0, 1 - y_n (\theta^\top z_n + b)\right)
# {} + \frac{\lambda}{2} \lVert \theta \rVert^2
# \tag{1}
# $$
#
# **A slip in print.** The paper's Eqs. 1, 2, 6 and 8 put the bias outside the bracket, as
# $1 - y_n \theta^\top z_n + b$. It is a typographical matter, for the gradient in its Eq. 10
# assumes our form. But do not copy it into code: a classifier that ignores the image would be
# perfect.

# %%
y, score, b = torch.tensor([+1, -1]), 0.0, -1.0  # one image of each label, and θ = 0
as_printed, as_meant = (1 - y * score + b).relu().mean(), (1 - y * (score + b)).relu().mean()
print(f"Loss at θ = 0, b = −1: {as_printed:g} as printed, {as_meant:g} as meant")
assert as_printed == 0 < as_meant

# %% [markdown]
# ## The dual: weights are sums of images
#
# Equation 1 has $D^2$ unknown weights, and we have far fewer images than that. We now trade it for
# a problem with one unknown for each image.
#
# **Step 1: remove the maximum.** Divide by $\lambda$, write $\kappa = 1 / (\lambda S)$, and give
# each image a variable $\xi_n$ for its shortfall. Minimising pushes $\xi_n$ down onto the larger of
# its two bounds, which is the hinge, so this is the same problem:
#
# $$
# \min_{\theta, b, \xi} \; \tfrac{1}{2} \lVert \theta \rVert^2 + \kappa \sum_n \xi_n
# \quad \text{subject to} \quad \xi_n \ge 1 - y_n (\theta^\top z_n + b), \quad \xi_n \ge 0 .
# $$
#
# **Step 2: put a price on each constraint.** With multipliers $\beta_n \ge 0$ (the paper's
# $\alpha$) and $\mu_n \ge 0$, the Lagrangian is
#
# $$
# L = \tfrac{1}{2} \lVert \theta \rVert^2 + \kappa \sum_n \xi_n
# {} + \sum_n \beta_n \left(1 - y_n (\theta^\top z_n + b) - \xi_n\right) - \sum_n \mu_n \xi_n .
# $$
#
# Wherever the constraints hold, the two new terms are at most zero. So the minimum of $L$ is a
# lower bound on our problem, whatever the prices. For a convex problem with linear constraints,
# such as this, the best of these bounds is exact (Boyd and Vandenberghe, Section 5.2).
#
# **Step 3: minimise $L$.** It is a bowl in $\theta$, lowest where its gradient is zero. It is
# linear in $b$ and in each $\xi_n$, so unless those slopes are zero too, its minimum is $-\infty$
# and the bound is useless. The three conditions are
#
# $$
# \theta = \sum_n \beta_n y_n z_n, \qquad \sum_n \beta_n y_n = 0, \qquad \beta_n = \kappa - \mu_n .
# $$
#
# **Step 4: substitute.** The second equation removes $b$ from $L$. The third removes every $\xi_n$,
# and, as $\mu_n \ge 0$, says that $\beta_n \le \kappa$. By the first,
# $\sum_n \beta_n y_n \theta^\top z_n$ is $\lVert \theta \rVert^2$. What remains is
# $\sum_n \beta_n - \frac{1}{2} \lVert \theta \rVert^2$, and finding the best bound is the **dual
# problem**:
#
# $$
# \max_{\beta} \; \sum_n \beta_n
# {} - \tfrac{1}{2} \sum_{n, n'} \beta_n \beta_{n'} y_n y_{n'} \, z_n^\top z_{n'}
# \quad \text{subject to} \quad 0 \le \beta_n \le \kappa, \quad \sum_n \beta_n y_n = 0 .
# $$
#
# The images enter only through their $S \times S$ table of inner products, the *kernel* $K$, which
# all the classes share. The package calls $\kappa$ `svm_c`.
#
# ### Solving it
#
# Write $a_n = \beta_n y_n$. The dual then asks us to maximise $a^\top y - \frac{1}{2} a^\top K a$,
# with each $a_n$ between 0 and $\kappa y_n$, and with $\sum_n a_n = 0$. Its slope is $y - K a$:
# each image's label, less its score without the bias.
#
# The sum must stay zero, so the smallest move raises one $a_i$ and lowers another $a_j$ by as much.
# Raise the one with the greatest slope and lower the one with the least, among those with room to
# move. Along that line the objective is a parabola with the curvature $K_{ii} + K_{jj} - 2 K_{ij}$,
# so we step to its top, or to the nearest bound. When the two slopes are equal no move helps, and
# their common value is the bias. This is *sequential minimal optimisation* (Platt, 1998).


# %%
def solve(K, y, kappa):
    low, high = (kappa * y).clamp(max=0), (kappa * y).clamp(min=0)
    a = torch.zeros_like(y)
    for _ in range(100 * len(y)):
        slope = y - K @ a
        i = slope.where(a < high, -torch.inf).argmax()
        j = slope.where(a > low, torch.inf).argmin()
        if slope[i] - slope[j] < 1e-3:
            break
        top = (slope[i] - slope[j]) / (K[i, i] + K[j, j] - 2 * K[i, j]).clamp(min=1e-6)
        step = min(top, high[i] - a[i], a[j] - low[j])
        a[i] += step
        a[j] -= step
    return a, (slope[i] + slope[j]) / 2


def train(targets, kappa=10.0):
    """One SVM for each class: the weights [C, D, D] and the biases [C]."""
    labels = [2.0 * (targets == c) - 1 for c in range(len(few.classes))]
    a, b = map(torch.stack, zip(*(solve(K, y, kappa) for y in labels), strict=True))
    return (a @ z).unflatten(1, (D, D)), b  # θ = Σ aₙzₙ, folded into a matrix


def accuracy(W, b):
    return ((z_test @ W.flatten(1).T + b).argmax(1) == test_targets).float().mean().item()


K = z @ z.T
W, b = train(targets)

# %% [markdown]
# The package stores only one triangle of each matrix, and hands the dual to a library. It must
# arrive at the same scores.

# %%
assert_close((z_test @ W.flatten(1).T + b).cpu(), twin.test_scores(few), atol=0.05, rtol=0)
print(f"Test accuracy: {accuracy(W, b):.1%} by hand, {twin.correct(few).mean():.1%} by the package")

# %% [markdown]
# ## Theorem 1: the weights are a symmetric matrix
#
# We have just folded $\theta$ into a $D \times D$ matrix $W$, so that
# $\theta = \operatorname{vec} W$. The paper states the problem again for matrices:
#
# $$
# \min_{W, b} \; \frac{1}{S} \sum_{n=1}^S \max\left(0, 1 - y_n (\operatorname{tr}(W^\top Z_n) + b)
# \right) + \frac{\lambda}{2} \lVert W \rVert_F^2
# \tag{2}
# $$
#
# The paper leaves the normalisation out for brevity, and has $X_n X_n^\top$ in place of $Z_n$. The
# theorem holds for any symmetric matrices.
#
# **Theorem 1.** If $\theta^\ast$ solves Eq. 1, then the matrix $W^\ast$ with
# $\operatorname{vec} W^\ast = \theta^\ast$ solves Eq. 2, and it is symmetric.
#
# *Proof.* The map $\operatorname{vec}$ pairs each matrix with exactly one vector, and keeps inner
# products: $\operatorname{tr}(W^\top Z_n) = \theta^\top z_n$ and
# $\lVert W \rVert_F = \lVert \theta \rVert$. So the two objectives are equal at every pair of
# corresponding points, and their minimisers correspond.
#
# For the symmetry, write any $W$ as $M + A$, with the symmetric $M = (W + W^\top) / 2$ and
# $A = (W - W^\top) / 2$. Since $A_{pq} = -A_{qp}$, the terms $(p, q)$ and $(q, p)$ cancel in the
# inner product of $A$ with any symmetric matrix. Hence $\langle A, Z_n \rangle = 0$, and $M$ gives
# each image the same score as $W$. Likewise $\langle A, M \rangle = 0$, so
# $\lVert W \rVert_F^2 = \lVert M \rVert_F^2 + \lVert A \rVert_F^2$. Unless $A = 0$, then, $M$ has
# the same loss as $W$ and a smaller penalty, and $W$ is not optimal. ∎
#
# The dual shows the same thing at a glance. Fold $\theta = \sum_n \beta_n y_n z_n$ into a matrix:
#
# $$
# W^\ast = \sum_{n : \, y_n = +1} \beta_n Z_n - \sum_{n : \, y_n = -1} \beta_n Z_n
# \tag{3}
# $$

# %%
assert_close(W, W.mT, atol=1e-4, rtol=0)

# %% [markdown]
# ## Evidence for, and evidence against
#
# A symmetric matrix has real eigenvalues $\sigma_j$ and orthonormal eigenvectors $\psi_j$. Sort its
# terms by sign, and move each eigenvalue's square root into its vector:
#
# $$
# \begin{aligned}
# W &= \sum_{j=1}^D \sigma_j \psi_j \psi_j^\top
# = \sum_{\sigma_j > 0} \sigma_j \psi_j \psi_j^\top
# {} - \sum_{\sigma_j < 0} \lvert \sigma_j \rvert \psi_j \psi_j^\top \\
# &= U_+ U_+^\top - U_- U_-^\top
# \end{aligned}
# \tag{4}
# $$
#
# The columns of $U_+$ are the vectors $\sqrt{\sigma_j} \, \psi_j$ with positive $\sigma_j$, and
# those of $U_-$ are the $\sqrt{\lvert \sigma_j \rvert} \, \psi_j$ with negative $\sigma_j$. We call
# the columns *factors*. To see what one does, forget the normalisation for a moment. A factor $u$
# contributes $\langle u u^\top, G \rangle = \sum_i w_i (u^\top x_i)^2$: it is a filter, and we
# measure the energy of its response over the image. The energy of $U_+$ counts for the class, and
# that of $U_-$ against it.

# %%
sigma, psi = torch.linalg.eigh(W.cpu().double())  # [C, D] in rising order, and [C, D, D]
sigma, psi = sigma.float(), psi.float()

U, positive = psi[0] * sigma[0].abs().sqrt(), sigma[0] > 0  # the first class's factors
U_plus, U_minus = U[:, positive], U[:, ~positive]
assert_close(U_plus @ U_plus.T - U_minus @ U_minus.T, W[0].cpu(), atol=1e-4, rtol=0)

# %% [markdown]
# Must a few factors always suffice? The paper argues from Eq. 3 that
# $\operatorname{rank} W^\ast < \min(S, D)$, so that few images force a low rank. **This is a second
# slip.** The bound counts one for each image, but $X_n X_n^\top$ is a sum of $N$ outer products.
# What holds, without the normalisation, is $\operatorname{rank} W^\ast \le \min(S N, D)$. With one
# image of each label the two prices are equal, so $W^\ast$ is a multiple of the difference of two
# Gram matrices, and even that can have full rank:

# %%
torch.manual_seed(study.settings.seed)
one, other = torch.randn(2, 5, 8, dtype=torch.float64)
found = torch.linalg.matrix_rank(one.T @ one - other.T @ other)
print(f"S = 2, N = 5, D = 8: the printed bound is below 2, and the rank is {found}.")
assert found == 8

# %% [markdown]
# So nothing forces a low rank. The paper's real evidence is a measurement, and we can repeat it.
#
# ## The spectrum of a trained classifier
#
# We sort each class's eigenvalues, and average them over the classes. Their size depends on
# $\kappa$, so we draw each spectrum relative to its largest. As a control we train the same SVMs on
# shuffled labels, which leave nothing to learn. Beside the live run are runs *recorded* on
# photographs, and the five *published* values that we have from the authors' released code.

# %%
spectrum = spectra.summary(weights)
study.keep(spectrum, "05_spectrum")
shuffled, _ = train(targets[torch.randperm(len(targets))])

paper = records.kong("Fig 2", "eigenvalue").rename(columns={"eigenvalue": "mean"})
sources = records.sources(data, spectrum, records.recorded("05_spectrum"), paper)
sources["Control: live, labels shuffled"] = spectra.summary(shuffled)
study.show(tradeoffs.spectra(sources), "05_spectrum")

# %% [markdown]
# **Our spectra are much flatter than the published one.** The second eigenvalue is 18% of the first
# in the paper. It is 53% on our 50 species of birds, and 68% on cars.
#
# The control is a warning. Shuffled labels give a falling curve too, only somewhat flatter than the
# true labels do, because any sum of these matrices leans on the few directions in which descriptors
# are strong. So a falling spectrum does not show that the small eigenvalues are useless. For that
# we must take them away, and test.
#
# ## Cutting to rank $r$
#
# Keep the $r$ eigenvalues of largest magnitude, whatever their signs, and call the result $W_r$.
# Since $\langle \psi_j \psi_j^\top, \psi_l \psi_l^\top \rangle = (\psi_j^\top \psi_l)^2$, the
# matrices $\psi_j \psi_j^\top$ are orthonormal, and Pythagoras gives the error:
#
# $$
# \lVert W - W_r \rVert_F^2 = \sum_{j \text{ dropped}} \sigma_j^2 .
# $$
#
# No matrix of rank $r$ comes closer (Eckart and Young, 1936), and its factors take $D r$ numbers in
# place of $D^2$. We cut every class to the same rank, keep its bias, and train nothing again.


# %%
def rebuild(kept):
    """The matrices with the eigenvalues `kept` [C, D] in place of their own."""
    return ((psi * kept[:, None]) @ psi.mT).to(W.device)


def cut(r):
    place = sigma.abs().argsort(descending=True).argsort()  # 0 for the largest magnitude
    return rebuild(sigma * (place < r))


by_package = spectra.rebuild(*spectra.truncate(*spectra.spectrum(W.cpu()), 8))
assert_close(cut(8).cpu(), by_package, atol=1e-3, rtol=0)
for r in (1, 2, 8, D):
    print(f"rank {r:3}: {accuracy(cut(r), b):.1%}")

# %% [markdown]
# The package's `spectra.grid` does the same for any number of images and ranks.

# %%
tried = sorted({*spectra.sizes("ranks", ranks, dim), 8, dim})
by_rank = spectra.grid(model, data, tried)
study.keep(by_rank, "05_ranks")

paper = records.kong("Fig 3", "accuracy")
sources = records.sources(data, by_rank, records.recorded("05_ranks"), paper)
study.show(tradeoffs.rank_curves(sources), "05_ranks")

# %% [markdown]
# On birds the paper's claim holds, flat spectrum or not. Rank 10 costs 1.1 points in the paper, and
# 0.8 on CUB-50. On cars, for which the paper makes no such claim, rank 10 costs 9.1 points, and it
# takes rank 50 to come within one.
#
# On photographs the curves *fall* from rank 1 to rank 2. How can a better approximation be a worse
# classifier? We cut each $W$ on its own, but the prediction compares scores across the classes.
# The dropped terms added something to every image's score, a different amount for each class, and
# the biases were fitted with them in place. Exercise 1 mends that.
#
# Move the slider to see what the rank trades. On the left are the largest eigenvalues of the class
# in our opening picture, coloured if they are kept.


# %%
def draw(rank):
    return tradeoffs.rank_frame(own_values, by_rank, rank)


book.slider(draw, "05_rank", study.settings.output, rank=book.Axis("rank r", tried, 8))

# %% [markdown]
# ## What makes a spectrum steep?
#
# Our backbone is frozen, and our SVM is only one reading of the paper's. So we changed one thing at
# a time, and recorded the results on 500 held-out training images of CUB-50, at 224 px with one
# seed. `second` is the second eigenvalue over the first, and `C` is $\kappa$. `squares` and
# `softmax` are other losses, `no-bias` leaves the vectors uncentred, and `tuned` trains the whole
# backbone by the paper's recipe.

# %%
causes = records.recorded("05_causes")["CUB-50"].set_index("variant").sort_values("second")
shares = ["second", "rank_2", "rank_2_recentred", "rank_8"]
book.in_percent(causes[[*shares, "accuracy"]], *shares)

# %% [markdown]
# Nothing reaches the paper's 18%. A much stronger penalty on squares gets to 32%, but costs 10
# points of accuracy. Tuning is the one change that makes the spectrum steeper at no cost, from 50%
# to 40%, and it also makes rank 2 far less harmful. Here are three tuned models on their test
# images.

# %%
paper = records.kong("Fig 2", "eigenvalue").rename(columns={"eigenvalue": "mean"})
sources = records.sources(data, spectrum[:0], records.tuned("05_spectrum"), paper)
study.show(tradeoffs.spectra(sources), "05_spectrum_tuned")

paper = records.kong("Fig 3", "accuracy")
sources = records.sources(data, by_rank[:0], records.tuned("05_ranks"), paper)
study.show(tradeoffs.rank_curves(sources), "05_ranks_tuned")

# %% [markdown]
# At 448 px the tuned birds' second eigenvalue is 44% of the first, so the published spectrum
# remains unexplained. We have not tried all 200 species, nor VGG's original weights. On the tuned
# cars rank 10 costs only 1.1 points, though they have a quarter of the classes, which may help as
# much as the tuning does.
#
# ## So how much do we need?
#
# About 10 eigenvalues of the 512 for birds, and 50 for cars on a frozen backbone. An SVM's weights
# are a signed sum of training images, so they form a symmetric matrix, and that splits into filters
# for the class and filters against it. A few of each carry most of the accuracy. No theorem
# promises this, so measure it on your own images.
#
# We still had to train the large classifier in order to cut it.
# [Chapter 6](06_compact_bilinear.ipynb) shrinks the feature instead, and
# [chapter 7](07_frobenius_margin.ipynb) trains the factors directly.
#
# ## Exercises
#
# **1.** After a cut, change each bias so that the *mean* training image keeps the score that it had
# before. At which ranks do you expect this to matter? Try 1, 2 and 8.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# It matters most at the lowest ranks, where it gives back nearly all that the specimens lost. The
# images are all much alike, so most of what a cut takes from a score is the same for every image.
mean = z.mean(0)
for r in (1, 2, 8):
    recentred = b + (W - cut(r)).flatten(1) @ mean
    assert_close(cut(r).flatten(1) @ mean + recentred, W.flatten(1) @ mean + b, atol=1e-3, rtol=0)
    print(f"rank {r}: {accuracy(cut(r), b):.1%} plain, {accuracy(cut(r), recentred):.1%} recentred")

# %% [markdown]
# **2.** Which says more, the evidence for a class or the evidence against it? Make a guess. Then
# keep only the positive eigenvalues, or only the negative ones, and recentre the biases as above.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# Either half does nearly as well as both. The negative factors are not a small correction: they
# describe what a class's rivals have and it lacks, and that names it too.
halves = {"for": rebuild(sigma.clamp(min=0)), "against": rebuild(sigma.clamp(max=0))}
assert_close(sum(halves.values()), W, atol=1e-3, rtol=0)
for name, kept in (halves | {"both": W}).items():
    print(f"{name:8} {accuracy(kept, b + (W - kept).flatten(1) @ mean):.1%}")

# %% [markdown]
# **3.** An image with a single descriptor has a Gram matrix of rank 1. What is the rank of its $Z$?
# And with two descriptors? What follows for the bound $\min(SN, D)$?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# The signed root of a product is the product of the signed roots, so one outer product stays one.
# The root of a sum has no such form, and the rank jumps. With the normalisation, then, not even
# the corrected bound applies.
one, two = (torch.linalg.matrix_rank(bilinear(other[:count])) for count in (1, 2))
print(f"Rank of Z: {one} from one descriptor, {two} from two")
assert one == 1 and two > 2

# %% [markdown]
# ## References
#
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - T.-Y. Lin, A. RoyChowdhury and S. Maji. *Bilinear CNN models for fine-grained visual
#   recognition.* ICCV 2015. The full bilinear model and its normalisation.
# - C. Cortes and V. Vapnik. *Support-vector networks.* Machine Learning 20, 1995.
# - J. Platt. *Sequential minimal optimization: a fast algorithm for training support vector
#   machines.* Microsoft Research, MSR-TR-98-14, 1998.
# - S. Boyd and L. Vandenberghe. *Convex Optimization.* Cambridge University Press, 2004. Chapter 5
#   explains duality.
# - C. Eckart and G. Young. *The approximation of one matrix by another of lower rank.*
#   Psychometrika 1, 1936.
