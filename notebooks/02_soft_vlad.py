# ---
# jupyter:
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
alphas = [0.3, 1, 3, 10, 30, 100, 300, 1000]  # the sharpnesses on the slider

# %% tags=["set-up"]
import copy

import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn
from companion.book.analysis.feeds import feeds, grade
from companion.book.evidence import comparisons, records
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.results import interval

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
# (The paper's Eq. 1 lists the blocks as $v_0, \dots, v_K$. That is a slip: $K + 1$ blocks of $D$
# numbers would not have the length $D K$ that its text gives.)
#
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
    """[..., K, D] -> [..., K * D]"""
    return F.normalize(F.normalize(blocks, dim=-1).flatten(-2), dim=-1)


hedged = torch.cat([first, first[::5].repeat(20, 1)])
v_hedged = vlad(hedged, codebook, hard_assign(hedged, codebook))

assert_close(normalise(v_hedged), normalise(v_first))
cosine = F.cosine_similarity(v_hedged.flatten(), v_first.flatten(), dim=0)
print(f"Without intra-normalisation, the hedge would bring the cosine down to {cosine:.2f}")

# %% [markdown]
# With it, the hedge changes nothing. That completes the layer.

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
# ## Build it, and train it
#
# Here is the diagram as a module. The loop over codewords has become a matrix product, because
# $\sum_i a_k(x_i) (x_i - b_k) = \sum_i a_k(x_i) \, x_i - N_k b_k$. We divide the sums by $N$, which
# the normalisation undoes.


# %%
class SoftVLAD(torch.nn.Module):
    def __init__(self, centres, alpha=100.0):
        super().__init__()
        self.codebook = torch.nn.Parameter(centres.clone())  # b: [K, D]
        self.slopes = torch.nn.Parameter(2 * alpha * centres)  # s: [K, D]
        self.offsets = torch.nn.Parameter(-alpha * centres.square().sum(-1))  # h: [K]

    def forward(self, x):  # [B, N, D]
        x = F.normalize(x, dim=-1)
        a = (x @ self.slopes.T + self.offsets).softmax(-1) / x.shape[1]  # Eq. 8: [B, N, K]
        v = a.mT @ x - a.sum(1)[..., None] * self.codebook  # Eq. 2: [B, K, D]
        return normalise(v)


# %% [markdown]
# Now we leave the toy. `feeds` hands us the descriptors of the training and the test images, on the
# GPU if there is one. The backbone is frozen, so they are computed once and read from a cache. As
# in the paper, they are taken before VGG's last ReLU. The codebook starts from k-means on a sample.


# %%
def k_means(points, K):
    centres = points[torch.randint(len(points), (K,)).tolist()]
    for _ in range(10):
        a = hard_assign(points, centres)
        counts = a.sum(0)[:, None]
        centres = torch.where(counts > 0, a.T @ points / counts, centres)  # an empty cell stays
    return centres


torch.manual_seed(study.settings.seed)
train, test = feeds(study)
sample = F.normalize(train.sample(10_000))
centres = k_means(sample, 64)

# %% [markdown]
# A linear classifier goes on top, and cross-entropy trains both. The classifier starts from nothing
# and takes large steps. The layer starts from something sensible and takes small ones.


# %%
def learn(centres):
    layer, classifier = SoftVLAD(centres), torch.nn.Linear(centres.numel(), len(data.classes))
    model = torch.nn.Sequential(layer, classifier).to(train.device)
    optimizer = torch.optim.Adam(layer.parameters(), lr=1e-3)
    optimizer.add_param_group({"params": classifier.parameters(), "lr": 3 / centres.numel() ** 0.5})
    losses = []
    for _ in range(study.settings.epochs or 6):
        for x, y in train.shuffled():
            loss = F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return model.requires_grad_(False), losses


model, losses = learn(centres)
study.show(figures.losses({"class loss": losses}, len(data.classes)), "02_learning")
print("Test accuracy:", interval(grade(test.map(model), data)))

# %% [markdown]
# It learns its training images within a few epochs, and gets most new ones right. The package's
# `nn.NetVLAD` is the same layer, arranged for speed. Given our parameters, it must give our
# vectors. Its cousin **NetBoW** is the soft histogram $\sum_i a_k(x_i)$. The paper does not say how
# that is normalised. We take its square root, which also damps bursts, and scale to unit length.

# %%
rows = figures.examples(data.test, 32, study.settings.seed)
seen = test.take(rows)[0].cpu()
ours, (K, D) = copy.deepcopy(model[0]).cpu().double(), centres.shape

netvlad = nn.NetVLAD(D, words=K).double()
netvlad.load_state_dict(ours.state_dict())
assert_close(netvlad(seen[:4].double()), ours(seen[:4].double()))

netbow = nn.NetBoW(D, words=K).double()
netbow.start(ours.codebook)
histogram = soft_assign(F.normalize(seen[0].double()), ours.codebook, 100).sum(0)
assert_close(netbow(seen[:1].double())[0], F.normalize(histogram.sqrt(), dim=0))

# %% [markdown]
# ### What did training change?

# %%
start = SoftVLAD(centres).requires_grad_(False)
for name in ("codebook", "slopes"):
    before, after = getattr(start, name), getattr(model[0], name)
    print(f"The {name} moved by {((after - before).norm() / before.norm()).item():.1%}")

old, new = ((sample @ layer.slopes.T + layer.offsets).argmax(1) for layer in (start, model[0]))
print(f"{(old != new).float().mean().item():.1%} of the descriptors changed their cell")

# %% [markdown]
# Very little. The codewords moved a bit, and the slopes far less: Adam moves every number by about
# the same amount, and the slopes start $2 \alpha = 200$ times as large. So the cells are still
# those of k-means. On a frozen backbone it is the classifier that learns. The soft assignment earns
# its keep when the backbone is trained too, since it lets the gradient through.
#
# ### What do the codewords stand for?
#
# A class's score is a sum over the blocks, so we can ask how much each codeword adds to the true
# class's lead. We take five, from the most useful to the least, and cut out the patches of test
# images that are nearest to each.

# %%
votes = model[1].weight.cpu()
votes = (votes - votes.mean(0))[rows["target"].tolist()] * ours(seen.double())
merit = votes.view(len(rows), K, D).sum(-1).mean(0)

seen = F.normalize(seen, dim=-1)
words = model[0].codebook.cpu()
distances = torch.cdist(seen, words[None])  # [B, N, K]
study.show(figures.word_patches(figures.views(rows, test.resize), distances, merit), "02_words")

# %% [markdown]
# Each row is one kind of thing, though nobody named it. The useful words are parts of a bird, and
# they are few. k-means knows nothing of the classes, and spends most words on everything else.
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
# At small $\alpha$ the cells melt together, and every block sees the same mean (exercise 2). At
# large $\alpha$ the assignment is hard and passes back almost no gradient (exercise 3). The paper's
# $\alpha = 100$ lies between. The toy's few codewords are far apart, so its cells look sharp. But
# the middle panel shows that many real descriptors are shared, between two or three codewords.
#
# The right-hand curve stays below 1 even for sharp cells. A cell that an image leaves empty has a
# block of zeros in hard VLAD. In soft VLAD it receives a trace of the descriptors nearby, and
# intra-normalisation enlarges that trace to full length.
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
# Its gradient by $b_k$ turns out to be Eq. 2 again: residuals, summed under a soft assignment. Its
# gradient by $\sigma_k$ is new, and says whether the image's descriptors are more or less *spread*
# than usual in that cell.
#
# <details><summary>Derivation, and the scale of each entry</summary>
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
# To put the entries on one scale, each is divided by its standard deviation for a descriptor drawn
# from the model, the root of its Fisher information. If the components hardly overlap, a share
# $\pi_k$ of descriptors has $\gamma_k = 1$ and a standard normal $u$, for which $u$ has variance 1
# and $u^2 - 1$ has variance 2. The divisors are then $\sqrt{\pi_k} / \sigma_k$ and
# $\sqrt{2 \pi_k} / \sigma_k$.
#
# </details>
#
# The *improved* Fisher vector takes the signed square root
# $\operatorname{sign}(t) \sqrt{\lvert t \rvert}$ of every entry $t$, against bursts, and scales the
# $2 K D$ numbers to unit length. We let autograd do the calculus, and compare with the package.

# %%
x = torch.randn(30, 6, dtype=torch.float64)
priors = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
means = torch.randn(4, 6, dtype=torch.float64, requires_grad=True)
spreads = (0.5 + torch.rand_like(means)).requires_grad_()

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
# vector a mean and a variance. We let the package train all three, with average pooling beside
# them. Its [default recipe](../docs/methods.md) is our loop with a better finish: it fits the
# classifier again as an SVM, and averages each test image with its mirror.

# %%
methods = ["gap", "netbow", "netvlad", "fisher"]
live = study.compare(methods)

nakka = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
kong = records.published("kong", "Table 2").query("method == 'fisher'")
published = pd.concat([nakka, kong]).drop_duplicates(["method", "dataset", "boxes", "quantity"])
panels = comparisons.panels(data, live, published)
study.show(plots.accuracies(panels, methods), "02_accuracy")
book.in_percent(live.set_index("method")[["accuracy", "low", "high", "head_megabytes"]])

# %% [markdown]
# It pays. On real birds VLAD gains 7.6 points over the mean, and on cars 23.2. Counting is not
# enough: BoW is well behind VLAD on both, with 64 times as many words. The Fisher vector's
# variances add nothing on those photographs, where it is a little behind VLAD.
#
# The price is in the last column: a vector of $K D$ numbers needs a classifier $K$ times as large
# as the mean does. (The published `fisher` is from Kong's Table 2 and the rest from Nakka's Tables
# 1 and 5. They were trained differently, so that panel does not rank the two.)
#
# ## The answer
#
# Sort the descriptors into cells, and average each cell apart, measured from its codeword (Eq. 2).
# A softmax makes the sorting differentiable (Eq. 3), and is only a linear layer in disguise
# (Eq. 8). Intra-normalisation then gives every cell the same say, however many descriptors it
# holds. That includes the cells that hold only leaves, which is where
# [chapter 3](03_attention.ipynb) comes in.
#
# ## Exercises
#
# **1.** What does VLAD become with a single codeword? Predict its accuracy, and whether 8 words
# will be nearer to 1 or to 64. Then run `learn` with both and look.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# One word is average pooling of unit descriptors, in which a leaf counts as much as a beak. It does
# badly. A handful of words already gives the bird cells of its own, and is no worse than 64.
smaller = {K: learn(k_means(sample, K))[0] for K in (1, 8)}
for K, each in (smaller | {64: model}).items():
    print(f"K = {K:>2}: {interval(grade(test.map(each), data))}")

single = smaller[1][0].cpu()
assert_close(single(seen), F.normalize(seen.mean(1) - single.codebook), atol=1e-4, rtol=0)

# %% [markdown]
# **2.** Show that at $\alpha = 0$ the blocks of Eq. 2 depend on the image only through its mean, so
# that VLAD knows no more than average pooling.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# Every assignment is 1 / K, so vₖ = (N / K)(mean − bₖ). Our two toy images share their mean.
blocks = [vlad(image, codebook, soft_assign(image, codebook, 0)) for image in (first, second)]
assert_close(blocks[0], len(first) / len(codebook) * (first.mean(0) - codebook))
assert_close(blocks[0], blocks[1])

# %% [markdown]
# **3.** Show that $\nabla_x a_k = 2 \alpha \, a_k \left(b_k - \sum_{k'} a_{k'} b_{k'}\right)$. Why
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
# Solution 3
point = first[:1]
shares = soft_assign(point, codebook, alpha)[0]
jacobian = torch.autograd.functional.jacobian(lambda p: soft_assign(p, codebook, alpha), point)
assert_close(jacobian.squeeze(), 2 * alpha * shares[:, None] * (codebook - shares @ codebook))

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
