# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 6. Can a short random vector stand in for the Gram matrix?
#
# The Gram matrix of [chapter 5](05_bilinear_svm.ipynb) has a quarter of a million entries for
# VGG-16. Here is a reckless way to shrink it: give each entry a random sign, throw it into one of a
# few bins, and keep only the sum in each bin. The picture below does that to a toy matrix: red is
# positive, blue is negative, and the digits name the bins.
#
# It seems that nothing useful could survive. Yet this is *compact bilinear pooling* (Gao et al.,
# 2016), and with 8,192 bins it comes within two points of the full model on each dataset in Kong
# and Fowlkes's Table 2. It is the rival that their method has to beat (their Fig. 1c). We shall
# derive its two forms, Random Maclaurin and Tensor Sketch, and measure what each gives up.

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
sizes = [128, 512, 2048, 8192]  # values of the compact dimension d
draws = 3  # random maps over which the error is averaged

# %% tags=["set-up"]
from itertools import product

import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn
from companion.book.analysis import spectra
from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import tradeoffs
from companion.book.figures.diagrams import Block, pipeline

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %%
torch.manual_seed(0)
toy = torch.rand(2, 4, 6, dtype=torch.float64)  # two images: N = 4 descriptors, D = 6 channels
w = torch.rand(2, 4, dtype=torch.float64).softmax(1)  # their pooling weights
G = nn.gram(toy, w)

sketch = nn.TensorSketch(dim=6, out_features=7)
(s, t), (h, g) = sketch.signs.double(), sketch.hashes.long()
bins = (h[:, None] + g) % 7
study.show(figures.sketching(G[0] * s.outer(t), bins, sketch.project(toy, w)[0]), "06_opening")

# %% [markdown]
# ## What has to survive
#
# Chapter 5's dual problem saw the images only through their inner products. So we need not be able
# to rebuild the Gram matrix from the short vector. It is enough to keep inner products.
#
# Take two images, with descriptors $x_i$ and $x'_j$ in $\mathbb{R}^D$, pooling weights $w_i$ and
# $w'_j$, and Gram matrices $G = \sum_i w_i x_i x_i^\top$ and $G'$. For one pair of descriptors,
#
# $$
# \langle x x^\top, x' x'^\top \rangle = \sum_{p, q} x_p x_q \, x'_p x'_q
# = \Big(\sum_p x_p x'_p\Big) \Big(\sum_q x_q x'_q\Big) = (x^\top x')^2 ,
# $$
#
# where $p$ and $q$ run over the channels. An inner product is linear in each argument, so
#
# $$
# \langle G, G' \rangle = \sum_{i, j} w_i w'_j \, (x_i^\top x'_j)^2 .
# $$

# %%
exact = (G[0] * G[1]).sum()
assert_close(w[0] @ (toy[0] @ toy[1].T) ** 2 @ w[1], exact)

# %% [markdown]
# Bilinear pooling therefore compares every location of one image with every location of the other,
# by a squared inner product. Suppose that we find a random map $\phi$ from $\mathbb{R}^D$ to
# $\mathbb{R}^d$, with $d$ far below $D^2$, that gets this right on average over its random draws:
#
# $$
# \mathbb{E}\left[\phi(x)^\top \phi(x')\right] = (x^\top x')^2 .
# $$
#
# Then we can pool $\phi$ in place of the outer product. The vectors $f = \sum_i w_i \phi(x_i)$
# satisfy $\mathbb{E}[f^\top f'] = \langle G, G' \rangle$, by the same linearity. The map is drawn
# once, and then used for every image, in training and in testing.
#
# ## Random Maclaurin
#
# Let $s \in \lbrace -1, +1 \rbrace^D$ be a vector of fair, independent signs. Then
# $\mathbb{E}[s_p s_q]$ is 1 if $p = q$, and 0 otherwise. That one fact does all the work in this
# chapter. It gives
#
# $$
# \mathbb{E}\left[(s^\top x)(s^\top x')\right] = \sum_{p, q} \mathbb{E}[s_p s_q] \, x_p x'_q
# = x^\top x' .
# $$
#
# We want the square of this. So draw a second sign vector $t$, independent of the first. The
# expectation of a product of independent quantities is the product of their expectations:
#
# $$
# \mathbb{E}\left[(s^\top x)(t^\top x) \cdot (s^\top x')(t^\top x')\right] = (x^\top x')^2 .
# $$
#
# The single number $(s^\top x)(t^\top x)$ is thus a valid $\phi$, though a very noisy one. To
# quieten it, use $d$ independent pairs $s_k, t_k$ (Kar and Karnick, 2012):
#
# $$
# \phi_k(x) = \frac{1}{\sqrt{d}} \, (s_k^\top x)(t_k^\top x), \qquad k = 1, \dots, d .
# $$
#
# Now $\phi(x)^\top \phi(x')$ is the mean of $d$ independent estimates. Its variance is $1 / d$ of a
# single one's, so **the error falls as $1 / \sqrt{d}$**: half the error takes four times the
# length.
#
# With six channels there are only 64 sign vectors. We can go through every pair of them, and check
# the expectation exactly.

# %%
every_sign = torch.tensor(list(product([-1.0, 1.0], repeat=6)), dtype=torch.float64)
responses = toy @ every_sign.T  # sᵀxᵢ for each image, location and s
f = torch.einsum("bi,bis,bit->bst", w, responses, responses)  # pooled, for each pair (s, t)
assert_close((f[0] * f[1]).mean(), exact)
print(f"⟨G, G′⟩ = {exact:.2f}. A single pair of signs errs by about {(f[0] * f[1]).std():.2f}.")

# %% [markdown]
# ## Tensor Sketch
#
# Random Maclaurin stores $2Dd$ signs, and multiplies every descriptor by all of them. Tensor Sketch
# (Pham and Pagh, 2013) needs only $2D$ signs and $2D$ bin numbers.
#
# **Step 1: sketch a vector.** Give each channel $p$ a random sign $s_p$ and a random bin
# $h(p) \in \lbrace 0, \dots, d - 1 \rbrace$. The *count sketch* of $x$ (Charikar et al., 2002) adds
# each signed entry into its bin:
#
# $$
# \operatorname{cs}_{h, s}(x)_k = \sum_{p : \, h(p) = k} s_p x_p .
# $$
#
# The inner product of two such sketches has a term $s_p s_q x_p x'_q$ for each $p$ and $q$ that
# share a bin. The terms with $p = q$ add up to $x^\top x'$. The others are collisions, and their
# random signs make them zero on average.
#
# **Step 2: sketch the outer product.** Take second signs $t$ and bins $g$, independent of the
# first. Give entry $(p, q)$ of $x x^\top$ the sign $s_p t_q$ and the bin $h(p) + g(q)$, modulo $d$:
#
# $$
# \phi_k(x) = \sum_{p, q : \; h(p) + g(q) \equiv k} s_p t_q \, x_p x_q .
# $$
#
# This is the opening picture. In $\phi(x)^\top \phi(x')$, two entries $(p, q)$ and $(p', q')$ that
# share a bin carry the sign $s_p s_{p'} t_q t_{q'}$. Its mean is zero unless $p = p'$ and $q = q'$,
# and those terms add up to $(x^\top x')^2$, as required. Two different entries collide with
# probability $1 / d$, so the variance again falls as $1 / d$.
#
# **Step 3: avoid the outer product.** Group the terms by $l = h(p)$. Then $g(q)$ must be $k - l$,
# and the double sum falls apart into two count sketches:
#
# $$
# \phi_k(x) = \sum_{l=0}^{d-1} \operatorname{cs}_{h, s}(x)_l \operatorname{cs}_{g, t}(x)_{k-l} .
# $$
#
# With the index $k - l$ taken modulo $d$, this is a circular convolution. The fast Fourier
# transform (FFT) turns a convolution into an entrywise product, so it takes $O(D + d \log d)$ steps
# for each location. That is the textbook algorithm, and here it is, with the pooling.


# %%
def count_sketch(x, hashes, signs, d):
    return x.new_zeros(*x.shape[:-1], d).index_add(-1, hashes, signs * x)


def textbook_sketch(x, w, s, t, h, g, d):
    first, second = count_sketch(x, h, s, d), count_sketch(x, g, t, d)
    phi = torch.fft.irfft(torch.fft.rfft(first) * torch.fft.rfft(second), n=d)
    return (w[..., None] * phi).sum(1)


# The expectation over all 64 × 64 signs is exact for any bins, so we keep those of the picture.
chosen = torch.nn.functional.one_hot(bins, 7).double()
f = torch.einsum("bpq,sp,tq,pqk->bstk", G, every_sign, every_sign, chosen)
assert_close((f[0] * f[1]).sum(-1).mean(), exact)

# %% [markdown]
# ## The Gram shortcut
#
# Both maps are defined location by location. But look again: each $\phi_k(x)$ is a *linear*
# function of $x x^\top$. For Random Maclaurin,
# $(s_k^\top x)(t_k^\top x) = s_k^\top (x x^\top) t_k$, and for Tensor Sketch we built it so in
# step 2. A linear function of a weighted sum is the weighted sum of its values. So we may pool
# first, and apply the map once:
#
# $$
# f_k = \frac{1}{\sqrt{d}} \, s_k^\top G \, t_k \quad \text{(Maclaurin)},
# \qquad
# f_k = \sum_{p, q : \; h(p) + g(q) \equiv k} s_p t_q \, G_{pq} \quad \text{(Sketch)} .
# $$
#
# This approximates nothing: the numbers are the same. The package works this way, and must agree
# with the textbook forms.

# %%
maclaurin = nn.RandomMaclaurin(dim=6, out_features=7)
first, second = maclaurin.signs.double()  # [D, d] each: the sₖ and the tₖ, as columns
by_location = (w[..., None] * (toy @ first) * (toy @ second)).sum(1) / 7**0.5
assert_close(maclaurin.project(toy, w), by_location)
assert_close(sketch.project(toy, w), textbook_sketch(toy, w, s, t, h, g, d=7))

# %% [markdown]
# Why go back to the matrix that we set out to avoid? It is needed only for a moment, and it comes
# from one matrix product, the operation that processors do best.
#
# After pooling, both methods take the signed root and scale to unit length, and an SVM follows,
# just as in chapter 5.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
blocks = [
    Block("Image", kind="data"),
    Block("Backbone", "N descriptors\nof length D", "backbone"),
    Block("Gram matrix", "G = Σ wᵢ xᵢxᵢᵀ\nD × D"),
    Block("Random map", "Maclaurin or\nSketch: length d"),
    Block("Normalise", "signed root,\nunit length"),
    Block("C SVMs", "d weights each", "learned"),
]
study.show(pipeline(blocks, title="Compact bilinear pooling (after Kong's Fig. 1c)"), "06_model")

# %% [markdown]
# ## How large is the error?
#
# We take a few of the synthetic specimens, and scale each so that $\lVert G \rVert_F = 1$.
#
# A classifier lives on the *differences* between images, so we measure how well the squared
# distance $\lVert G - G' \rVert_F^2$ survives, for every pair. Its estimate is
# $\lVert f - f' \rVert^2 = f^\top f - 2 f^\top f' + f'^\top f'$, which is unbiased because each of
# the three inner products is. We plot the root mean square (RMS) of its relative error, over the
# pairs and over several draws of the map.

# %%
data = study.data
model = study.fit("bilinear")
few = data.train.sample(min(8, len(data.train)), random_state=study.settings.seed)
x = torch.cat([model.head.descriptors(batch).cpu() for batch in model.descriptors(few)])
x = x / nn.gram(x).norm(dim=(1, 2), keepdim=True).sqrt()
distances = torch.pdist(nn.gram(x).flatten(1)) ** 2
sizes = spectra.sizes("sizes", sizes)
layers = {"maclaurin": nn.RandomMaclaurin, "sketch": nn.TensorSketch}


def estimate(method, size):
    """The squared distances under each of several random maps: [draws, pairs]."""
    maps = [layers[method](x.shape[-1], size, seed=draw) for draw in range(draws)]
    return torch.stack([torch.pdist(layer.project(x)) ** 2 for layer in maps])


estimates = {(method, size): estimate(method, size) for method in layers for size in sizes}

# %%
errors = pd.DataFrame(list(estimates), columns=["method", "out_features"])
errors["error"] = [(e / distances - 1).square().mean().sqrt().item() for e in estimates.values()]
study.keep(errors, "06_errors")
study.show(tradeoffs.sketch_errors(errors), "06_errors")

# %% [markdown]
# Both axes are logarithmic, so the law $1 / \sqrt{d}$ is a straight line, and both maps follow it.
# The dotted line is the error of $d$ projections onto fully independent Gaussian directions, which
# would take $D^2$ random numbers each. Our far more frugal maps do about as well.
#
# ## How much accuracy does it cost?
#
# We train both methods at each $d$, and compare each with the full model, image by image.

# %%
runs = [study.run(method, out_features=size) for method in layers for size in sizes]
live = pd.DataFrame([*runs, study.run("bilinear")])
methods = ["bilinear", *layers]
recorded = {
    name: pd.concat([records.select(rows, method, out_features=...) for method in methods])
    for name, rows in records.recorded().items()
}
paper = records.kong("Table 2", "accuracy").query("method in @methods").assign(out_features=8192)

sources = records.sources(data, live, recorded, paper)
sources = {title: spectra.against_full(rows, "out_features") for title, rows in sources.items()}
study.show(tradeoffs.compact_curves(sources), "06_accuracy")

# %% [markdown]
# Short vectors cost a great deal, and the cost shrinks steadily as $d$ grows. At $d = 8{,}192$
# Tensor Sketch is 0.9 points behind the full model on CUB-50, and 2.0 on cars. Random Maclaurin is
# 3.0 and 4.9 behind. The paper finds next to no gap on birds, but it tunes the backbone with the
# map in place, and these runs leave it frozen.
#
# Our theory covers the vectors *before* normalisation. The full model takes the root of each entry
# of $G$, and a compact one takes the root of sums of entries. So a compact model is a close
# relative of the full one, and may land on either side of it.
#
# The slider puts the two measurements together. On the left each dot is a pair of images under one
# random map, and a perfect map would put it on the diagonal. On the right is the accuracy, with the
# size of each head in the title.


# %%
def draw(size):
    found = {method: estimates[method, size] for method in layers}
    return tradeoffs.compact_frame(distances, found, live, size)


book.slider(draw, "06_size", study.settings.output, size=book.Axis("dimension d", sizes, 8192))

# %% [markdown]
# ## So can it stand in?
#
# Yes. A classifier needs only inner products, and random signs keep those, with an error that falls
# as $1 / \sqrt{d}$. A few thousand numbers do nearly the work of a quarter of a million. Of the two
# maps, choose Tensor Sketch: it lost less on photographs, and has almost nothing to store.
#
# But neither map looks at the labels. They spend their $d$ numbers on all directions alike,
# although chapter 5 found that a class uses few. [Chapter 7](07_frobenius_margin.ipynb) learns
# which.
#
# ## Exercises
#
# **1.** The bins are random already. Do we need the signs as well? Predict whether the squared
# length of a Gram matrix comes out too large, too small or right when every sign is $+1$. Then try
# it on the specimens, with $d = 512$.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Far too large. After a ReLU no entry of G is negative, so the entries that share a bin pile up
# where they used to cancel. The true squared length is 1.
layer = nn.TensorSketch(x.shape[-1], 512)
with_signs = layer.project(x).square().sum(1).mean()
layer.signs.fill_(1)
without = layer.project(x).square().sum(1).mean()
print(f"Squared length: {with_signs:.2f} with signs, {without:.0f} without")
assert abs(with_signs - 1) < abs(without - 1)

# %% [markdown]
# **2.** With $d = D^2$ there is a bin for every entry. Choose $h$ and $g$ so that no two entries
# collide, and check that the inner product is then exact, whatever the signs.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# With channels counted from 0, h(p) = pD and g(q) = q send entry (p, q) to its place in vec G.
channels = torch.arange(6)
lossless = textbook_sketch(toy, w, s, t, h=6 * channels, g=channels, d=36)
assert_close(lossless, (G * s.outer(t)).flatten(1))
assert_close(lossless[0] @ lossless[1], exact)

# %% [markdown]
# **3.** Leave out the normalisation. Show that a linear classifier $\theta \in \mathbb{R}^d$ on
# Random Maclaurin features is a bilinear classifier $\langle W, G \rangle$, and find a symmetric
# $W$. Is its rank low?
#
# <details><summary>Derivation</summary>
#
# Since $s_k^\top G t_k = \langle s_k t_k^\top, G \rangle$, the score $\theta^\top f$ is
# $\langle M, G \rangle$ with $M = \sum_k \theta_k s_k t_k^\top / \sqrt{d}$. As in the proof of
# Theorem 1, $W = (M + M^\top) / 2$ gives the same scores.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# W is confined to the span of d matrices that nobody chose, and once d reaches D its rank is, as a
# rule, full. That is a different economy from the next chapter's few, learned factors.
theta = torch.randn(7, dtype=torch.float64)
M = (first * theta) @ second.T / 7**0.5
W = (M + M.T) / 2
assert_close((W * G).sum((1, 2)), maclaurin.project(toy, w) @ theta)
assert torch.linalg.matrix_rank(W) == 6

# %% [markdown]
# ## References
#
# - Y. Gao, O. Beijbom, N. Zhang and T. Darrell. *Compact bilinear pooling.* CVPR 2016.
# - P. Kar and H. Karnick. *Random feature maps for dot product kernels.* AISTATS 2012.
# - N. Pham and R. Pagh. *Fast and scalable polynomial kernels via explicit feature maps.* KDD 2013.
# - M. Charikar, K. Chen and M. Farach-Colton. *Finding frequent items in data streams.* ICALP 2002.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
