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
# # 2. How can a network summarise a set without averaging it away?
#
# Here are two toy "images". Each is a set of descriptors, shown as dots, in a space of only two
# dimensions. They are plainly different. Yet they have the same mean, so the average pooling of
# [chapter 1](01_descriptors.ipynb) cannot tell them apart, and they even have the same number of
# dots in each coloured cell. What does tell them apart is the red arrows.
#
# This chapter turns those arrows into a layer that can be trained: NetVLAD. Equation numbers are
# those of Nakka and Salzmann.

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
alphas = [0.3, 1, 3, 10, 30, 100, 300, 1000]  # the sharpnesses on the slider

# %% tags=["set-up"]
import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn
from companion.book.evidence import comparisons, records
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.methods import METHODS

book.use_theme()
study = book.Study(book.read_parameters(globals()))
data = study.data

# %%
torch.manual_seed(0)  # the toy is the same in every run
angles = 2 * torch.pi * torch.arange(5, dtype=torch.float64) / 5
codebook = torch.stack([angles.sin(), angles.cos()], dim=1)  # five stars on a circle
sideways = 0.33 * torch.stack([angles.cos(), -angles.sin()], dim=1)
scatter = 0.07 * torch.randn(8, 5, 2, dtype=torch.float64)
first = (codebook + sideways + scatter).flatten(0, 1)
second = (codebook - sideways + scatter).flatten(0, 1)

assert_close(first.mean(0), second.mean(0))
study.show(figures.voronoi({"First image": first, "Second image": second}, codebook), "02_cells")

# %% [markdown]
# ## Count: the bag of words
#
# The mean fails because it adds up descriptors of different things: beaks, wings and leaves. So
# sort them first. Choose $K$ typical descriptors $b_1, \dots, b_K \in \mathbb{R}^D$, the
# **codewords** (the stars). Together they are the **codebook**. They usually come from *k-means*,
# which takes descriptors of training images and repeats two steps: give each to its nearest
# codeword, and move each codeword to the mean of those that it got. To describe an image, give each
# of its descriptors $x_i$ to the nearest codeword in the same way:
#
# $$
# a_k(x_i) = 1 \text{ if } k = \arg\min_{k'} \lVert x_i - b_{k'} \rVert,
# \quad \text{and } 0 \text{ otherwise.}
# $$
#
# The points that go to $b_k$ are its *Voronoi cell*, and $a_k$ is the **assignment**. The oldest
# summary of a set counts the descriptors in each cell, $N_k = \sum_{i=1}^N a_k(x_i)$, as one might
# describe a text by how often it uses each word. Hence its name, the **bag of words** (BoW).


# %%
def hard_assign(x, codebook):
    """Descriptors [N, D] and codewords [K, D] -> assignments [N, K]."""
    return F.one_hot(torch.cdist(x, codebook).argmin(-1), len(codebook)).to(x.dtype)


counts = hard_assign(first, codebook).sum(0)
assert_close(counts, hard_assign(second, codebook).sum(0))
counts

# %% [markdown]
# The two images have the same counts. A count says that a descriptor fell in a cell, and nothing of
# where in the cell it fell. If the cell means "beak", every bird has one; the species is in *how
# this beak differs from the usual beak*. BoW can recover that only by making the cells tiny. The
# paper gives it 4,096 words, and the method below just 64.
#
# ## Add up the differences: VLAD
#
# Keep the cells large, and record the difference itself. The **residual** of a descriptor is
# $x_i - b_k$, and the *vector of locally aggregated descriptors* (VLAD) sums the residuals in each
# cell:
#
# $$
# v_k = \sum_{i=1}^N a_k(x_i) \, (x_i - b_k) \tag{2}
# $$
#
# Split the sum, and $v_k = N_k (\bar{x}_k - b_k)$, where $\bar{x}_k$ is the mean of the descriptors
# in cell $k$. So VLAD is average pooling done cell by cell and measured from the codeword. The red
# arrows are the $\bar{x}_k - b_k$. The $K$ blocks are stacked into one vector of length $K D$:
#
# $$
# v = [v_1^\top, \dots, v_K^\top]^\top \tag{1}
# $$


# %%
def vlad(x, codebook, a):
    """Eq. 2, with assignments a [N, K] -> the blocks [K, D]."""
    return torch.stack([(a[:, k, None] * (x - b)).sum(0) for k, b in enumerate(codebook)])


v_first, v_second = (vlad(x, codebook, hard_assign(x, codebook)) for x in (first, second))
cosine = F.cosine_similarity(v_first.flatten(), v_second.flatten(), dim=0)
print(f"The cosine between the two images' VLAD vectors is {cosine:.2f}")

# %% [markdown]
# The images that looked identical to the mean and to BoW now point in nearly opposite directions.
#
# **A small slip in Eq. 1.** The paper lists the blocks as $v_0, v_1, \dots, v_K$, which is one more
# than there are codewords. Its text gives the length as $D K$, so the intention is clear, and we
# count from 1. With the paper's sizes:

# %%
K, D = 64, 512
length = nn.NetVLAD(D, words=K)(torch.randn(1, 10, D)).shape[1]
assert length == K * D
print(f"Blocks 0 to K would hold {len(range(K + 1)) * D:,} numbers; the vector has {length:,}")

# %% [markdown]
# ## Make it differentiable: soft assignment
#
# We want to train the codebook, and the backbone below it, by gradient descent. The $\arg\min$ is
# in the way. Move a descriptor a little and its assignment does not change, so the gradient of
# $a_k$ is zero; move it across a border and $v$ jumps. The remedy is to share each descriptor among
# the codewords, giving more to the nearer ones:
#
# $$
# a_k(x_i) = \frac{e^{-\alpha \lVert x_i - b_k \rVert^2}}
# {\sum_{k'} e^{-\alpha \lVert x_i - b_{k'} \rVert^2}} \tag{3}
# $$
#
# The shares are positive and sum to one. To see what the **sharpness** $\alpha$ does, divide two of
# them: $a_k / a_{k'} = e^{\alpha \Delta}$, where $\Delta$ is how much smaller the squared distance
# to $b_k$ is than to $b_{k'}$. At $\alpha = 0$ all shares are equal. As $\alpha$ grows, the nearest
# codeword takes everything, and we are back at the hard assignment.


# %%
def soft_assign(x, codebook, alpha):
    """Eq. 3."""
    return (-alpha * torch.cdist(x, codebook) ** 2).softmax(-1)


assert_close(soft_assign(first, codebook, 0), torch.full((40, 5), 1 / 5, dtype=torch.float64))
assert_close(soft_assign(first, codebook, 1e4), hard_assign(first, codebook))

# %% [markdown]
# A value of $\alpha$ means something only beside the scale of the descriptors, since doubling them
# and the codewords has the effect of multiplying $\alpha$ by four. The paper sets $\alpha = 100$
# and leaves the scale open. We follow the original NetVLAD and **scale every descriptor to unit
# length**, so that squared distances lie between 0 and 4 for any backbone.
#
# ## Untie the assignment from the codewords
#
# Expand the square in the exponent of Eq. 3:
#
# $$
# {-\alpha} \lVert x_i - b_k \rVert^2
# = -\alpha \lVert x_i \rVert^2 + 2 \alpha b_k^\top x_i - \alpha \lVert b_k \rVert^2.
# $$
#
# The first term is the same for every $k$. It puts the same factor above and below the line in
# Eq. 3, and cancels. Name what is left $s_k = 2 \alpha b_k$ and
# $h_k = -\alpha \lVert b_k \rVert^2$:
#
# $$
# a_k(x_i) = \frac{e^{s_k^\top x_i + h_k}}{\sum_{k'} e^{s_{k'}^\top x_i + h_{k'}}} \tag{8}
# $$
#
# This is a linear layer and a softmax, applied at every location: a $1 \times 1$ convolution.

# %%
alpha = 3.0
slopes, offsets = 2 * alpha * codebook, -alpha * codebook.square().sum(-1)
assert_close((first @ slopes.T + offsets).softmax(-1), soft_assign(first, codebook, alpha))

# %% [markdown]
# So far nothing has changed. NetVLAD's step is to use these formulas for $s_k$ and $h_k$ only as a
# *starting point*, and then train $s_k$, $h_k$ and $b_k$ as independent parameters. A codeword had
# two jobs, and they are now **decoupled**: $s_k$ and $h_k$ decide *which* descriptors a cell
# collects, and $b_k$ decides *from where* they are measured. Training may move $b_k$ to a point
# from which two species lie in clearly different directions, without redrawing the cell. After the
# start, $\alpha$ appears nowhere.
#
# ## Normalise twice
#
# Natural images repeat themselves. A hedge gives hundreds of almost equal descriptors, which fall
# in one cell, and since $v_k$ grows with $N_k$ that block drowns the others. This is called
# *burstiness*. The paper's remedy (Sec. 3.3) is to scale each block to unit length, which is called
# **intra-normalisation**, and then the whole vector. Let us plant a hedge in the first image, by
# repeating the descriptors of one cell.


# %%
def normalise(blocks):
    return F.normalize(F.normalize(blocks, dim=-1).flatten(), dim=0)


hedged = torch.cat([first, first[::5].repeat(20, 1)])
v_hedged = vlad(hedged, codebook, hard_assign(hedged, codebook))

assert_close(normalise(v_hedged), normalise(v_first))
cosine = F.cosine_similarity(v_hedged.flatten(), v_first.flatten(), dim=0)
print(f"Without intra-normalisation, the hedge would bring the cosine down to {cosine:.2f}")

# %% [markdown]
# With it, the hedge changes nothing. That completes the layer, which is drawn below, and the
# package's fast form must agree with our few lines. The package divides its sums by $N$, which the
# normalisation undoes. **NetBoW** is the soft histogram $\sum_i a_k(x_i)$; the paper does not say
# how it is normalised, and we take its square root, which also damps bursts, and scale that to unit
# length.

# %%
x = torch.randn(30, 6, dtype=torch.float64)
unit, centres = F.normalize(x), F.normalize(torch.randn(4, 6, dtype=torch.float64))
a = soft_assign(unit, centres, alpha)

netvlad, netbow = nn.NetVLAD(6, 4, alpha).double(), nn.NetBoW(6, 4, alpha).double()
netvlad.start(centres)
netbow.start(centres)
assert_close(netvlad(x[None])[0], normalise(vlad(unit, centres, a)))
assert_close(netbow(x[None])[0], F.normalize(a.sum(0).sqrt(), dim=0))

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
diagram = pipeline(
    [None, Block("Assign", "softmax(sₖᵀx + hₖ)\nEq. 8", "learned")],
    [
        Block("Descriptors", "N × D,\nunit length", "data"),
        None,
        Block("Sum", "Σ aₖ (x − bₖ)\nEq. 2"),
        Block("Normalise", "each block,\nthen all K D"),
        Block("Classifier", "C scores", "learned"),
    ],
    [None, Block("Residuals", "x − bₖ", "learned")],
    links=[
        ("Descriptors", "Assign"),
        ("Descriptors", "Residuals"),
        ("Assign", "Sum"),
        ("Residuals", "Sum"),
    ],
    title="NetVLAD",
)
study.show(diagram, "02_netvlad")

# %% [markdown]
# ## The words of real descriptors
#
# Now we train it on images. As in the paper, VGG's descriptors are taken before their ReLU, k-means
# gives the codebook its start, and gradient descent on the classifier's cross-entropy trains
# $s_k$, $h_k$ and $b_k$. Our default recipe then holds the layer fixed and fits the classifier
# afresh, as an SVM, just as it fitted `gap`'s.
#
# What do the codewords stand for? We rank the well-used ones by how strongly their descriptors
# fire, take five from the strongest to the weakest, and cut out the patches of test images that are
# nearest to each.

# %%
model = study.fit("netvlad")
layer = model.head.pooling
rows = figures.examples(data.test, 32, study.settings.seed)
seen = torch.cat([model.head.descriptors(batch) for batch in model.descriptors(rows)])
firing = seen.relu().norm(dim=-1).cpu()
seen, words = F.normalize(seen, dim=-1).cpu(), layer.codebook.cpu()

distances = torch.cdist(seen, words[None])  # [B, N, K]
patches = figures.word_patches(figures.views(rows, model.spec.resize), distances, firing)
study.show(patches, "02_words")

tied = 2 * layer.alpha * layer.codebook
print(f"Training left the slopes {(layer.slopes - tied).norm() / tied.norm():.1%} away from 2αb")

# %% [markdown]
# Each patch is the middle of what a descriptor sees. Look for what a row has in common, and for
# rows that show background: k-means knows nothing of the classes, and spends its words wherever
# there are many descriptors. We shall return to those in [chapter 4](04_attentional_vlad.ipynb).
# The printed line says how much use training made of the decoupling: at the start it was zero.
#
# ### How soft is α = 100?
#
# We put this codebook back into Eq. 3 and vary $\alpha$. The left panel shows the toy's cells, with
# colours mixed by their assignments. The middle one shows how much of each real descriptor goes to
# its nearest codeword. The right one compares each image's soft VLAD vector with its hard one.


# %%
def encode(assign):
    return torch.stack([normalise(vlad(x, words, assign(x))) for x in seen[:6]])


hard = encode(lambda x: hard_assign(x, words))
largest, likeness = {}, {}
for value in sorted(alphas):
    largest[value] = (-value * distances**2).softmax(-1).amax(-1)
    soft = encode(lambda x, value=value: soft_assign(x, words, value))
    likeness[value] = (soft * hard).sum(-1).mean().item()


def draw(alpha):
    return figures.sharpness(alpha, codebook, largest[alpha], pd.Series(likeness))


sharpness = book.Axis("sharpness α", sorted(alphas), 100)
book.slider(draw, "02_alpha", study.settings.output, alpha=sharpness)

# %% [markdown]
# At small $\alpha$ the cells melt together, and every block sees the same mean (exercise 1). At
# large $\alpha$ the assignment is hard and passes back almost no gradient (exercise 2). The useful
# values lie between: a descriptor is shared among a few nearby codewords, and no others. Judge that
# by the middle panel. The toy's few codewords lie far apart, so its cells turn sharp early.
#
# The right-hand curve can stay below 1 long after the cells look sharp. A cell that an image leaves
# empty has a block of zeros in hard VLAD. In soft VLAD it receives a trace of the descriptors
# nearby, and intra-normalisation enlarges that trace to full length.
#
# ## The Fisher vector: the same idea from probability
#
# Kong and Fowlkes compare their method with a relative of VLAD. Model the descriptors of all images
# as a mixture of $K$ Gaussians, with priors $\pi_k$, means $b_k$ and a vector of standard
# deviations $\sigma_k$, one for each channel. That is, a descriptor picks component $k$ with
# probability $\pi_k$, and is then drawn from the normal density $\mathcal{N}(x; b_k, \sigma_k^2)$.
# Now describe one image by *how the model would have to change to fit it better*: by the gradient
# of its mean log-likelihood
#
# $$
# \ell = \frac{1}{N} \sum_{i=1}^N \log \sum_{k=1}^K \pi_k \, \mathcal{N}(x_i; b_k, \sigma_k^2).
# $$
#
# The derivative of the logarithm of a sum is the derivative of each term's logarithm, weighted by
# that term's share of the sum. Here the share is the posterior probability of component $k$,
#
# $$
# \gamma_k(x_i) = \frac{\pi_k \, \mathcal{N}(x_i; b_k, \sigma_k^2)}
# {\sum_{k'} \pi_{k'} \, \mathcal{N}(x_i; b_{k'}, \sigma_{k'}^2)}.
# $$
#
# Write $u_{ik} = (x_i - b_k) / \sigma_k$, with all operations channel by channel. Each channel adds
# $-u_{ik}^2 / 2 - \log \sigma_k$ and a constant to $\log \mathcal{N}$, so
#
# $$
# \frac{\partial \ell}{\partial b_k} = \frac{1}{N} \sum_i \gamma_k(x_i) \frac{u_{ik}}{\sigma_k},
# \qquad
# \frac{\partial \ell}{\partial \sigma_k}
# = \frac{1}{N} \sum_i \gamma_k(x_i) \frac{u_{ik}^2 - 1}{\sigma_k}.
# $$
#
# But for its scale, the first is Eq. 2 again: residuals, summed under a soft assignment. The second
# is new, and says whether the image's descriptors are more or less *spread* than usual in that
# cell.
#
# To put the entries on one scale, each is divided by its standard deviation for a descriptor drawn
# from the model, the root of its Fisher information. If the components hardly overlap, a share
# $\pi_k$ of descriptors has $\gamma_k = 1$ and a standard normal $u$, for which $u$ has variance 1
# and $u^2 - 1$ has variance 2. The divisors are then $\sqrt{\pi_k} / \sigma_k$ and
# $\sqrt{2 \pi_k} / \sigma_k$. The *improved* Fisher vector finally takes the signed square root
# $\operatorname{sign}(t) \sqrt{\lvert t \rvert}$ of every entry $t$, against bursts, and scales the
# $2 K D$ numbers to unit length. We let autograd do the calculus, and compare with the package.

# %%
priors = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
means = centres.clone().requires_grad_()
spreads = (0.5 + torch.rand_like(centres)).requires_grad_()

log_terms = priors.log() + torch.distributions.Normal(means, spreads).log_prob(x[:, None]).sum(-1)
d_means, d_spreads = torch.autograd.grad(log_terms.logsumexp(-1).mean(), [means, spreads])

# The package, like scikit-image, negates the second half. A linear classifier cannot tell.
gradient = torch.stack([d_means, -d_spreads / 2**0.5]) * spreads / priors[:, None].sqrt()
rooted = (gradient.sign() * gradient.abs().sqrt()).flatten()

fisher = nn.FisherVector(6, words=4).double()
fisher.start(priors, means, spreads**2)
assert_close(fisher(x[None])[0], F.normalize(rooted, dim=0))

# %% [markdown]
# ## Does structure pay?
#
# The three poolings form a ladder. In each cell BoW keeps a count, VLAD a mean, and the Fisher
# vector a mean and a variance. We train all three, with average pooling beside them. Our default
# recipe does not refine every codebook by gradient descent; where it is in use, the cell names
# those that it leaves at their start.

# %%
methods = ["gap", "netbow", "netvlad", "fisher"]
live = study.compare(methods)

nakka = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
kong = records.published("kong", "Table 2").query("method == 'fisher'")
published = pd.concat([nakka, kong]).drop_duplicates(["method", "dataset", "boxes", "quantity"])
panels = comparisons.panels(data, live, published)
study.show(plots.accuracies(panels, methods), "02_accuracy")
if study.settings.profile != "paper":
    fixed = [method for method in methods[1:] if METHODS[method].rate == 0]
    print("Codebooks left at their start, under a trained classifier:", ", ".join(fixed) or "none")
book.in_percent(live.set_index("method")[["accuracy", "low", "high", "head_megabytes"]])

# %% [markdown]
# Read the accuracy together with the last column, the size of the pooling and its classifier. A
# vector of $K D$ numbers needs a classifier $K$ times as large as the mean does.
#
# The published `fisher` comes from Kong's Table 2 and the rest from Nakka's Tables 1 and 5. The two
# papers train differently, so that panel does not rank Fisher vectors against VLAD. And the default
# specimens are synthetic: for the order of the methods, trust a panel of photographs.
#
# ## What we learned
#
# - A codebook sorts descriptors into cells. BoW counts them, and VLAD sums their residuals (Eq. 2).
# - A softmax over distances makes the assignment differentiable (Eq. 3). It is a linear layer in
#   disguise (Eq. 8), which NetVLAD trains apart from the codewords.
# - Intra-normalisation gives every cell the same say, however many descriptors it holds.
# - The Fisher vector is the gradient of a Gaussian mixture's likelihood, and VLAD is a special case
#   of its first half.
# - All of them still let in every descriptor, background or not.
#
# ## Exercises
#
# **1.** Show that at $\alpha = 0$ the blocks of Eq. 2 depend on the image only through its mean, so
# that VLAD knows no more than average pooling.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Every assignment is 1 / K, so vₖ = (N / K)(mean − bₖ). Our two toy images share their mean.
blocks = [vlad(image, codebook, soft_assign(image, codebook, 0)) for image in (first, second)]
assert_close(blocks[0], len(first) / len(codebook) * (first.mean(0) - codebook))
assert_close(blocks[0], blocks[1])

# %% [markdown]
# **2.** Show that $\nabla_x a_k = 2 \alpha \, a_k \left(b_k - \sum_{k'} a_{k'} b_{k'}\right)$. Why
# does it vanish both for very small and for very large $\alpha$?
#
# <details><summary>Derivation</summary>
#
# By Eq. 8, $\log a_k = s_k^\top x + h_k - \log \sum_{k'} e^{s_{k'}^\top x + h_{k'}}$, whose
# gradient is $s_k - \sum_{k'} a_{k'} s_{k'}$. Multiply by $a_k$ and put in $s_k = 2 \alpha b_k$.
# For small $\alpha$ the factor in front vanishes. For large $\alpha$, away from the borders, either
# $a_k$ is exponentially small, or it is nearly 1 and the bracket is exponentially small.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
point = first[:1]
shares = soft_assign(point, codebook, alpha)[0]
jacobian = torch.autograd.functional.jacobian(lambda p: soft_assign(p, codebook, alpha), point)
assert_close(jacobian.squeeze(), 2 * alpha * shares[:, None] * (codebook - shares @ codebook))

# %% [markdown]
# **3.** For which Gaussian mixture is the posterior $\gamma_k$ exactly the assignment of Eq. 3?
# What standard deviation does $\alpha = 100$ stand for?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# With equal priors and one variance σ² for all, everything but exp(−‖x − bₖ‖² / 2σ²) cancels from
# the posterior. So α = 1 / 2σ², and α = 100 means a standard deviation of 0.07 in each channel.
components = torch.distributions.Normal(codebook, (1 / (2 * alpha)) ** 0.5)
posterior = components.log_prob(first[:, None]).sum(-1).softmax(-1)
assert_close(posterior, soft_assign(first, codebook, alpha))

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018. Secs. 3.1 and 3.3.
# - J. Sivic and A. Zisserman. *Video Google: a text retrieval approach to object matching in
#   videos.* ICCV 2003. The bag of words.
# - H. Jégou, M. Douze, C. Schmid and P. Pérez. *Aggregating local descriptors into a compact image
#   representation.* CVPR 2010. VLAD.
# - R. Arandjelović and A. Zisserman. *All about VLAD.* CVPR 2013. Intra-normalisation.
# - R. Arandjelović, P. Gronat, A. Torii, T. Pajdla and J. Sivic. *NetVLAD: CNN architecture for
#   weakly supervised place recognition.* CVPR 2016.
# - F. Perronnin, J. Sánchez and T. Mensink. *Improving the Fisher kernel for large-scale image
#   classification.* ECCV 2010.
