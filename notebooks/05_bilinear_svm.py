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
# # 5. How much of a bilinear classifier do we need?
#
# A red patch is weak evidence for a species, and so is a wing. A red patch *on* a wing may settle
# the matter. Bilinear pooling records such meetings: for every pair of channels, how strongly the
# two fire in the same place. The price is a weight for every pair and every class, which for VGG-16
# and 200 species is over fifty million weights.
#
# Kong and Fowlkes (2017) noticed that these weights form a symmetric matrix, and that a matrix has
# eigenvalues. This chapter follows the first half of their Section 2. We derive the classifier,
# prove their Theorem 1, and then see how many of the eigenvalues can be thrown away. Equation,
# theorem and figure numbers are the paper's.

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
ranks = [1, 2, 4, 6, 8, 10, 20, 50]  # the full rank D is always added

# %% tags=["set-up"]
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn, results
from companion.book.analysis import spectra
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.datasets.images import read_view
from companion.training import svm

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %% [markdown]
# Here is where we are going. We train the model, and look at one test image as the model holds it.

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
# Each matrix has a row and a column for every channel; the picture shows the channels that this
# image excites most. Red is positive and blue negative, on a separate scale in each panel. The
# image becomes $Z$, its class is described by $W$, and the score is the sum of their entrywise
# product, plus a bias. The last panel is rebuilt from just eight eigenvalues of $W$ and their
# eigenvectors.
#
# The default images, the *specimens*, are synthetic. They are good for learning how the method
# works, but only photographs can decide a claim. So where we have them, our plots also show runs
# *recorded* on photographs, and the paper's *published* values, each in a panel of its own.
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
# Since $Z$ is symmetric, the package stores only its upper triangle, scaled so that every inner
# product is unchanged. We check both facts on a toy set of images, which will serve us again.

# %%
torch.manual_seed(0)
y = torch.tensor([1.0, -1.0], dtype=torch.float64).repeat(20)  # 40 images, of two classes
toy = torch.randn(40, 5, 8, dtype=torch.float64)  # each has N = 5 descriptors of D = 8 channels
toy[..., 1] += y[:, None] * toy[..., 0]  # the label says how the first two channels move together


def bilinear(x):
    gram = sum(torch.outer(x_i, x_i) for x_i in x) / len(x)
    rooted = gram.sign() * gram.abs().sqrt()
    return rooted / rooted.norm()


Z = torch.stack([bilinear(x) for x in toy])
z = Z.flatten(1)
layer = nn.BilinearPool(dim=8)
assert_close(layer.unfold(layer(toy)), Z)
assert_close(layer(toy) @ layer(toy).T, z @ z.T)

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
theta, bias = torch.zeros(64, dtype=torch.float64), -1.0
as_printed = (1 - y * (z @ theta) + bias).relu().mean()
as_meant = (1 - y * (z @ theta + bias)).relu().mean()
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
# The images enter only through their $S \times S$ table of inner products, the *kernel*, which all
# the classes share. This is the problem that the package solves, with $\kappa$ as its option
# `svm_c`. We need not take the solver on trust. Any $\theta$ and $b$ give an upper bound on the
# optimum, and any admissible $\beta$ a lower one. If the two meet, both are optimal.

# %%
kappa = 10.0
signed, biases = svm.solve((z @ z.T).numpy(), (y < 0).long().numpy(), classes=2, c=kappa)
beta, bias = y * torch.from_numpy(signed[0]), biases[0]  # the solver gives βₙyₙ for each class
theta = (beta * y) @ z

upper = theta @ theta / 2 + kappa * (1 - y * (z @ theta + bias)).relu().sum()
lower = beta.sum() - theta @ theta / 2
print(f"The optimum lies between {lower:.3f} and {upper:.3f}.")
print(f"{(beta > 0).sum()} of the {len(y)} images have β > 0: they are the support vectors.")
assert beta.min() >= 0 and beta.max() <= kappa and abs(beta @ y) < 1e-9
assert 0 <= upper - lower < 0.01 * upper

# %% [markdown]
# When it fits a model, the package differs in one detail. It scores an image by averaging over the
# image and its mirror, and for a linear classifier that is the score of the mean of their two
# vectors. So it trains on that mean as well. A mean of symmetric matrices is symmetric, and nothing
# below changes.
#
# Two settings change more. If the backbone is tuned, as in the `paper` profile, gradient descent
# does that first, and the SVMs are then fitted to the final descriptors. And on a training set too
# large for the kernel, [a softmax classifier takes their place](../docs/methods.md).
#
# ## Theorem 1: the weights are a symmetric matrix
#
# Fold $\theta$ back into a $D \times D$ matrix $W$, so that $\theta = \operatorname{vec} W$, and
# state the problem for matrices:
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
W = theta.reshape(8, 8)
assert_close(W, W.T)
assert_close(W, sum(beta_n * y_n * Z_n for beta_n, y_n, Z_n in zip(beta, y, Z, strict=True)))
assert_close(torch.stack([torch.trace(W.T @ Z_n) for Z_n in Z]), z @ theta)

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
sigma, psi = torch.linalg.eigh(W)
U_plus = psi[:, sigma > 0] * sigma[sigma > 0].sqrt()
U_minus = psi[:, sigma < 0] * sigma[sigma < 0].abs().sqrt()
assert_close(U_plus @ U_plus.T - U_minus @ U_minus.T, W)
print("Eigenvalues:", sigma.flip(0).numpy().round(1))
print("Strongest factor for the class:", U_plus[:, -1].numpy().round(1))
print("Strongest factor against it:   ", U_minus[:, 0].numpy().round(1))

# %% [markdown]
# The SVM has found how the toy was made. One eigenvalue stands out at each end, and their factors
# are mostly the sum and the difference of the first two channels.
#
# Must a few eigenvalues always suffice? The paper argues from Eq. 3 that
# $\operatorname{rank} W^\ast < \min(S, D)$, so that few images force a low rank. **This is a second
# slip.** The bound counts one for each image, but $X_n X_n^\top$ is a sum of $N$ outer products,
# and has a rank of up to $N$. What holds, without the normalisation, is
#
# $$
# \operatorname{rank} W^\ast \le \min(S N, D) .
# $$
#
# Two of our toy images are enough for full rank:

# %%
grams = nn.gram(toy[:2]).flatten(1)  # one image of each class, with no normalisation
signed, _ = svm.solve((grams @ grams.T).numpy(), torch.arange(2).numpy(), classes=2, c=kappa)
found = torch.linalg.matrix_rank((torch.from_numpy(signed[0]) @ grams).reshape(8, 8))
print(f"S = 2, N = 5, D = 8: the printed bound is below 2, and the rank is {found}.")
assert found == 8

# %% [markdown]
# At the paper's size a single image has more locations than channels, so the true bound is just
# $D$. No harm is done, because the paper's real evidence is a measurement, and we can repeat it.
#
# ## The spectrum of a trained classifier
#
# For each class we sort the eigenvalues of $W$ from the most positive to the most negative, and
# then take the mean and the standard deviation over the classes at each position. (This is the
# trained model of the opening picture again, and no longer the toy.)

# %%
eigenvalues = torch.linalg.eigvalsh(weights).flip(1)  # [C, D]
spectrum = pd.DataFrame(
    {
        "position": range(1, dim + 1),
        "mean": eigenvalues.mean(0).numpy(),
        "std": eigenvalues.std(0).numpy(),
        "magnitude": eigenvalues.abs().mean(0).numpy(),
    }
)
study.keep(spectrum, "05_spectrum")

paper = records.kong("Fig 2", "eigenvalue").rename(columns={"eigenvalue": "mean"})
panels = records.sources(data, spectrum, records.recorded("05_spectrum"), paper)
study.show(figures.spectra(panels), "05_spectrum")

# %%
magnitudes = eigenvalues.abs().sort(descending=True).values
small = (magnitudes < magnitudes[:, :1] / 10).float().mean()
share = (magnitudes[:, :8].square().sum(1) / magnitudes.square().sum(1)).mean()
print(f"{small:.1%} of the eigenvalues are under a tenth of their class's largest.")
print(f"The largest 8 of {dim} hold {share:.1%} of ‖W‖², on average.")

# %% [markdown]
# This reproduces the paper's Fig. 2, and like it leaves out the middle of the spectrum. Compare the
# shapes and not the heights, which depend on $\lambda$. The paper's claim is that a few eigenvalues
# at each end tower over the rest, and the two printed lines say how true that is here. The
# published panel holds only the few values that we have from the authors' released code, so a
# missing bar there is unknown, and not zero.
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
# No matrix of rank $r$ comes closer (Eckart and Young, 1936). Storing its factors takes $D r$
# numbers in place of $D^2$. The naive way to the best approximation is a singular value
# decomposition, and the package's eigenvalues must agree with it.

# %%
left, singular, right = torch.linalg.svd(W)
values, vectors = spectra.spectrum(W)  # largest magnitude first
for r in range(1, 9):
    W_r = spectra.rebuild(*spectra.truncate(values, vectors, r))
    assert_close(W_r, left[:, :r] * singular[:r] @ right[:r])
    assert_close((W - W_r).square().sum(), values[r:].square().sum())

# %% [markdown]
# Now we cut every class's trained classifier to the same rank, keep its bias, and score the test
# images. Nothing is trained again.

# %%
tried = sorted({r for r in [*ranks, 8] if r < dim} | {dim})
by_rank = spectra.grid(model, data, tried)
study.keep(by_rank, "05_ranks")

paper = records.kong("Fig 3", "accuracy")
panels = records.sources(data, by_rank, records.recorded("05_ranks"), paper)
study.show(figures.rank_curves(panels), "05_ranks")

# %%
for title, table in panels.items():
    if "correct" in table:  # the paper does not say which images it got right
        correct = table.set_index("rank")["correct"].map(results.unpack)
        change = results.paired(correct[8], correct[correct.index.max()])
        points, low, high = (100 * change[key] for key in ("difference", "low", "high"))
        print(f"{title}: rank 8 less full rank is {points:+.1f} points ({low:+.1f} to {high:+.1f})")

# %% [markdown]
# This reproduces the paper's Fig. 3. Look for the rank at which a curve joins the dotted line: in
# the published one, rank 10 is about a point short of rank 512. The printed 95% intervals compare
# two models image by image, which is a sharper test than the overlap of two bands.
#
# The published curve *falls* from rank 1 to rank 2. How can a better approximation be a worse
# classifier? We approximate each $W$ on its own, while the prediction compares scores across the
# classes. Dropping a term takes from a class's score the amount $\sigma_j \psi_j^\top Z \psi_j$,
# and its bias was fitted with that term in place. At a very low rank one class may lose mostly
# evidence for it and another mostly evidence against, and then their scores are no longer on one
# scale.
#
# Move the slider to see the three things that the rank trades. On the left are the eigenvalues of
# the class in our opening picture, coloured if they are kept. It starts at the paper's $r = 8$. The
# "full" size counts all $D^2$ entries of each matrix in float32, as the paper does.


# %%
def draw(rank):
    return figures.rank_frame(own_values, by_rank, rank)


book.slider(draw, "05_rank", study.settings.output, rank=book.Axis("rank r", tried, 8))

# %% [markdown]
# ## What we learned
#
# - Bilinear pooling describes an image by its Gram matrix: which channels fire together.
# - An SVM's weights are a signed sum of training images (Eq. 3). So they form a symmetric matrix
#   (Theorem 1), and that splits into factors for the class and factors against it (Eq. 4).
# - Nothing forces this matrix to have a low rank. Whether a few eigenvalues suffice is a question
#   for experiment, and the spectrum and the accuracy curve answer it for each dataset.
# - Cutting a trained classifier saves storage, but we had to train the large one first.
#   [Chapter 6](06_compact_bilinear.ipynb) shrinks the feature instead, and
#   [chapter 7](07_frobenius_margin.ipynb) trains the factors directly.
#
# ## Exercises
#
# **1.** Show that cutting $W$ to rank $r$ moves no image's score by more than the root of the sum
# of the dropped $\sigma_j^2$. Check it on the toy images.
#
# <details><summary>Derivation</summary>
#
# The score moves by $\langle W - W_r, Z \rangle$. By the Cauchy-Schwarz inequality its size is at
# most $\lVert W - W_r \rVert_F \lVert Z \rVert_F$, and $\lVert Z \rVert_F = 1$.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# The bound is reached only by an image whose Z is a multiple of the part that was dropped.
for r in range(1, 8):
    dropped = W - spectra.rebuild(*spectra.truncate(values, vectors, r))
    moved, bound = (z @ dropped.flatten()).abs().max(), values[r:].norm()
    print(f"rank {r}: scores move by up to {moved:.2f}, and the bound is {bound:.2f}")
    assert moved <= bound

# %% [markdown]
# **2.** Without normalisation, Eq. 3 is already a difference of two positive semidefinite matrices,
# one for each label. Are they the $U_+ U_+^\top$ and $U_- U_-^\top$ of Eq. 4? Compare their traces
# on the toy images.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# No. The two labels' images have much in common, and that cancels in the difference. Eq. 4 holds
# only what is left: its two parts are orthogonal, and have the smallest traces of any such split.
G = nn.gram(toy)
kernel = G.flatten(1) @ G.flatten(1).T
signed = torch.from_numpy(svm.solve(kernel.numpy(), (y < 0).long().numpy(), 2, kappa)[0][0])
from_positives = (signed.relu()[:, None, None] * G).sum(0)
from_eigenvalues = torch.linalg.eigvalsh((signed[:, None, None] * G).sum(0)).relu().sum()
print(f"Trace of the positive part: {from_positives.trace():.2f} in Eq. 3")
print(f"                            {from_eigenvalues:.2f} in Eq. 4")
assert from_eigenvalues < from_positives.trace()

# %% [markdown]
# **3.** An image with a single descriptor has a Gram matrix of rank 1. What is the rank of its $Z$?
# And with two descriptors? What follows for the bound $\min(SN, D)$?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# The signed root of a product is the product of the signed roots, so one outer product stays one.
# The root of a sum has no such form, and the rank jumps. With the normalisation, then, not even
# the corrected bound applies.
one, two = (torch.linalg.matrix_rank(bilinear(toy[0, :count])) for count in (1, 2))
print(f"Rank of Z: {one} from one descriptor, {two} from two")
assert one == 1 and two > 2

# %% [markdown]
# ## References
#
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - T.-Y. Lin, A. RoyChowdhury and S. Maji. *Bilinear CNN models for fine-grained visual
#   recognition.* ICCV 2015. The full bilinear model and its normalisation.
# - C. Cortes and V. Vapnik. *Support-vector networks.* Machine Learning 20, 1995.
# - S. Boyd and L. Vandenberghe. *Convex Optimization.* Cambridge University Press, 2004. Chapter 5
#   explains duality.
# - C. Eckart and G. Young. *The approximation of one matrix by another of lower rank.*
#   Psychometrika 1, 1936.
