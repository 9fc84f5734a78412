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
# # 3. Can a network learn where to look from labels alone?
#
# The poolings of the last two chapters give every location the same weight, a twig as much as a
# beak. We would like to weigh the places that decide the class. But nobody has marked those places:
# all we have is one label for each image.
#
# The maps below were learned from such labels and nothing else, by two kinds of linear filter and a
# product. This chapter derives them, following Secs. 3.2 and 3.3 of Nakka and Salzmann, who take
# the module from Girdhar and Ramanan. On the way it turns out to be a classifier of the kind that
# the second half of the book is about.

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

# %% tags=["set-up"]
import matplotlib.pyplot as plt
import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn
from companion.book.evidence import comparisons, records
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline

book.use_theme()
study = book.Study(book.read_parameters(globals()))
torch.manual_seed(study.settings.seed)
data = study.data

# %%
model = study.fit("attention")
rows = figures.examples(data.test, 6, study.settings.seed)
images, labels = figures.views(rows, model.spec.resize), list(rows["label"])
seen = model.head.attended(torch.cat(list(model.descriptors(rows))))
_, weights = model.head.attention(seen)
study.show(figures.overlays(images, labels, weights), "03_weights")

# %% [markdown]
# These are test images, chosen at random. Bright places have large weights, and each map is scaled
# to its own maximum.
#
# ## Two questions for each location
#
# Recall from [chapter 1](01_descriptors.ipynb) that a linear classifier on the mean descriptor is a
# vote. Location $i$ gives class $c$ the vote $t_c^\top x_i$, where $t_c \in \mathbb{R}^D$ is that
# class's filter. The votes form the **class-specific** map, which answers one question: *what does
# this place look like?*
#
# A patch of water may look a little like a duck, since ducks are often found on it. So we ask a
# second question, the same for every class: *is this place worth listening to?* One more filter
# $u \in \mathbb{R}^D$ answers it with $u^\top x_i$, the **class-agnostic** map. The attention map
# of class $c$ is the product of the two:
#
# $$
# H_i^c = (u^\top x_i) \, (t_c^\top x_i).
# $$
#
# A product acts like an *and*: it is large only where both factors are. A sum could not do this,
# for $u^\top x_i + t_c^\top x_i$ is just another linear filter. In the paper, $u$ is $w_{ca}$ and
# the $t_c$ are the columns of $W_{cs}$. Together they are a $1 \times 1$ convolution with $C + 1$
# outputs. The paper applies it to VGG's descriptors before their ReLU, and so does the `paper`
# profile. Our default is to read them after it (`attention_relu=True`).
#
# To train the filters, average each map into a class score $f_c$, and turn the scores into
# probabilities with a softmax:
#
# $$
# f_c = \frac{1}{N} \sum_{i=1}^N H_i^c, \qquad p_c = \frac{e^{f_c}}{\sum_{c'} e^{f_{c'}}}.
# $$
#
# The loss is the usual cross-entropy over $S$ training images $I_n$, each with its true class
# $c^*$. In practice it is taken a batch at a time:
#
# $$
# L_{\text{att}} = -\frac{1}{S} \sum_{n=1}^S \log p_{c^*}(I_n) \tag{4}
# $$
#
# Nothing here mentions position. But the loss falls when $H^{c^*}$ is large on what sets the class
# apart, and the filters can arrange that only by responding to those places.

# %%
S, N, D, C = 2, 7, 5, 3
x, truth = torch.randn(S, N, D, dtype=torch.float64), torch.tensor([2, 0])
layer = nn.AttentionMaps(D, C).double().requires_grad_(False)
u, t = layer.agnostic.weight[0], layer.specific.weight

H = torch.tensor([[[(u @ x_i) * (t_c @ x_i) for t_c in t] for x_i in image] for image in x])
f = H.mean(1)
p = f.exp() / f.exp().sum(-1, keepdim=True)
loss = -sum(p[n, truth[n]].log() for n in range(S)) / S

assert_close(layer.maps(x), H)
assert_close(F.cross_entropy(layer(x)[0], truth), loss)

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
diagram = pipeline(
    [None, Block("Agnostic", "one filter u\none map", "learned")],
    [
        Block("Descriptors", "N × D", "data"),
        None,
        Block("Product", "H: C maps"),
        Block("Scores", "mean over i"),
        Block("Cross-entropy", "Eq. 4", "loss"),
    ],
    [
        None,
        Block("Specific", "C filters t\nC maps", "learned"),
        None,
        Block("Best class", "max over c"),
        Block("Weights", "sum to one\nEq. 5", "data"),
    ],
    links=[
        ("Descriptors", "Agnostic"),
        ("Descriptors", "Specific"),
        ("Agnostic", "Product"),
        ("Specific", "Product"),
        ("Product", "Best class"),
    ],
    title="The attention module and its two outputs",
)
study.show(diagram, "03_module")

# %% [markdown]
# We come to the lower output, the weights, shortly. First, here are the two factors and their
# product in the trained model, for each image's true class. Red is positive and blue is negative.

# %%
trained = model.head.attention
agnostic = trained.agnostic(seen)[..., 0]
specific = trained.specific(seen)[range(len(rows)), :, rows["target"].tolist()]
maps = {"class-agnostic": agnostic, "× class-specific": specific, "= H": agnostic * specific}
study.show(figures.signed_maps(images[:3], labels[:3], maps), "03_factors")

# %% [markdown]
# The product is pale wherever either factor is, and red where they agree in sign. Do not read the
# agnostic map's colour as "important" or "unimportant". Replacing $u$ by $-u$ and every $t_c$ by
# $-t_c$ leaves $H$ as it was, so training may as well mark the object in blue. Only the product has
# a meaning.
#
# ## It is a bilinear classifier of rank one
#
# Write out the score. A number is its own transpose, so $t_c^\top x_i = x_i^\top t_c$, and the
# filters, which do not depend on $i$, come out of the sum:
#
# $$
# f_c = \frac{1}{N} \sum_i u^\top x_i \, x_i^\top t_c
# = u^\top \left( \frac{1}{N} \sum_i x_i x_i^\top \right) t_c = u^\top G \, t_c.
# $$
#
# The $D \times D$ matrix $G = X X^\top / N$ is the **Gram matrix** of the descriptors. It is a
# pooling in the sense of chapter 1, with $\phi(x) = x x^\top$, and its entry $G_{jl}$ says how
# strongly channels $j$ and $l$ fire *at the same place*. Now write the last product entry by entry:
#
# $$
# f_c = \sum_{j, l} u_j \, G_{jl} \, (t_c)_l = \sum_{j, l} (W_c)_{jl} \, G_{jl},
# \qquad W_c = u \, t_c^\top.
# $$
#
# So attention is a *linear* classifier on the entries of $G$, which is called a **bilinear**
# classifier. A general one has $D^2$ weights for each class. This one has a weight matrix of rank
# one, whose left factor all classes share.

# %%
G = x.mT @ x / N
W = torch.stack([torch.outer(u, t_c) for t_c in t])

assert_close(nn.gram(x), G)
assert_close((G[:, None] * W).sum((-2, -1)), f)
assert all(torch.linalg.matrix_rank(W) == 1)

# %% [markdown]
# This is the bridge between the book's two papers. Nakka and Salzmann use a classifier of rank one
# and look at its maps. Kong and Fowlkes, from [chapter 5](05_bilinear_svm.ipynb) on, start from the
# general $W_c$ and ask how low its rank can go.
#
# A third way to bracket the same product is the cheapest:
#
# $$
# f_c = t_c^\top \left( \frac{1}{N} \sum_i (u^\top x_i) \, x_i \right).
# $$
#
# Scale each descriptor by its agnostic value, average, and apply a linear classifier. This needs
# neither the $C$ maps nor $G$, and it is how the package computes the scores.

# %%
summary = ((x @ u)[..., None] * x).mean(1)
assert_close(summary @ t.T, f)
assert_close(layer.scores(x), f)

places, channels, classes = *seen.shape[1:], len(data.classes)
multiplications = {
    "through the maps": places * (channels * (classes + 1) + classes),
    "through the Gram matrix": (places + 1) * channels**2 + channels * classes,
    "through the scaled mean": 2 * places * channels + channels * classes,
}
pd.Series(multiplications).map("{:,}".format).to_frame("multiplications for one image of this run")

# %% [markdown]
# ## From C maps to one set of weights
#
# A pooling needs one weight for each location, and at test time we do not know which class's map to
# use. The paper lets each location take its *best* class, so that a place counts if it is good
# evidence for any class at all, and then scales the result to sum to one:
#
# $$
# w_i = \frac{\max_c H_i^c}{\sum_{i'} \max_c H_{i'}^c} \tag{5}
# $$
#
# ### What if the maxima are negative?
#
# Eq. 5 gives proper weights when the maxima are positive. Nothing forces that: $H_i^c$ is a product
# of two numbers of any sign, and it can be negative for every class. Two descriptors and two
# classes are enough to make the denominator zero, or nearly so.

# %%
small = nn.AttentionMaps(2, 2).double().requires_grad_(False)
small.agnostic.weight.copy_(torch.tensor([[1.0, 0.0]]))
small.specific.weight.copy_(torch.tensor([[0.0, 1.0], [0.0, 2.0]]))

for second in (-1.9, -2.0, -2.1):
    pair = torch.tensor([[[1.0, 1.0], [1.0, second]]], dtype=torch.float64)
    maxima = small.maps(pair)[0].amax(-1)
    print(f"maxima {maxima.numpy()}  Eq. 5: {(maxima / maxima.sum()).numpy()}", end="  ")
    print(f"ours: {small(pair)[1][0].numpy()}")

# %% [markdown]
# A slight change in one descriptor sends the weights through infinity, and swaps their signs. The
# paper leaves this case open, so the reading is ours: **a negative maximum counts as zero**, since
# such a place speaks for no class, and **an image with no positive maximum gets uniform weights**.
# Wherever all maxima are positive, this is Eq. 5 exactly.


# %%
def eq_5(H):
    """One image's maps [N, C] -> weights [N], in our reading."""
    evidence = H.amax(-1).clamp_min(0)
    return evidence / evidence.sum() if evidence.any() else torch.ones_like(evidence) / len(H)


assert_close(layer(x)[1], torch.stack([eq_5(maps) for maps in H]))

hopeless = torch.tensor([[[1.0, -1.0], [1.0, -3.0]]], dtype=torch.float64)
assert_close(small(hopeless)[1][0], eq_5(small.maps(hopeless)[0]))

# %% [markdown]
# How often does this happen? At the start of training the $t_c$ are independent and
# symmetric about zero, so each $H_i^c$ is negative with probability one half, and all $C$ of them
# with probability $2^{-C}$. The paper's datasets have 67 classes or more. A folder of your own may
# have two. We measure the share of negative maxima on our images: with random filters, whose dots
# should fall on the curve $2^{-C}$, and then with the trained ones.

# %%
points = seen.flatten(0, 1).cpu()
points = points[torch.randperm(len(points))[:100]]
responses = torch.randn(2000, 9, channels) @ points.T  # many draws of u and eight filters t
best_so_far = (responses[:, :1] * responses[:, 1:]).cummax(1).values
counts = torch.arange(1, 9)

figure, axes = plt.subplots(figsize=(5.5, 2.8))
axes.plot(counts, 100 * 0.5**counts, color="0.6", label="halved by each class")
measured = 100 * (best_so_far < 0).float().mean((0, 2))
axes.plot(counts, measured, "o", color=book.color("attention"), label="random filters")
axes.set(xlabel="classes C", ylabel="negative maxima, % of locations")
axes.legend()
study.show(figure, "03_negative_maxima")

negative = (trained.maps(seen).amax(-1) < 0).float().mean()
print(f"With the trained filters of {classes} classes, {negative:.2%} of the maxima are negative")

# %% [markdown]
# ## How good a classifier is it?
#
# The scores $f_c$ make the module a complete model, the row called *Attention* in the paper's
# Table 1. Here is how it learned.

# %%
study.show(plots.learning_curves(model.history, "attention"), "03_learning")

# %% [markdown]
# Both stages minimise Eq. 4, whose value is on the left. The second is called `joint` after its
# role in the next chapter; here it only carries on from the first.
#
# Any grey squares are the accuracy on images that were *held out*: not trained on at that point.
# Unless the dataset has a `val` split for the purpose, our default recipe keeps about a fifth of
# the training images, or fewer of a large set, out of the first stage. It uses them to fit the
# *temperature*, a divisor of the scores that makes the probabilities realistic
# ([chapter 12](12_your_images.ipynb)). They rejoin for the second stage, so the loss may step up
# there, and the training accuracy down.
#
# The module adds a single filter, $u$, to a linear classifier on the mean, which makes `gap` the
# natural comparison. It is not a pure test of $u$: `gap` also scales its mean to unit length, and
# by default is fitted as an SVM.

# %%
methods = ["gap", "attention"]
published = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
panels = comparisons.panels(data, study.compare(methods), published)
study.show(plots.accuracies(panels, methods), "03_accuracy")

leads = comparisons.leads(panels, [("attention", "gap")]).set_index(["pair", "source"])
(100 * leads.drop(columns="verdict")).round(1).rename(
    columns={"difference": "lead, points"}
).astype(object).fillna("–")

# %% [markdown]
# The panels show test accuracy, and the table asks whether the two models really differ. Both were
# tested on the *same* images, so the images that both get right, or both wrong, say nothing about
# which is better. A **paired** 95% interval, `low` to `high`, rests on the images where they
# disagree, and is usually narrower than the two separate bars suggest
# ([chapter 11](11_scoreboard.ipynb) derives it). If it includes zero, the run has not decided.
# Published figures come with no interval. And the default specimens are synthetic: they show the
# method, and prove nothing of it.
#
# Whichever wins, this classifier reduces an image to one scaled mean of $D$ numbers, and so blends
# what [chapter 2](02_soft_vlad.ipynb) took care to keep apart. The paper's idea is to keep the
# weights, and hand them to a better pooling. That is [chapter 4](04_attentional_vlad.ipynb).
#
# ## What we learned
#
# - An attention map is a class-agnostic map times a class-specific one. Averaging it gives a class
#   score, so labels are enough to train it (Eq. 4).
# - That score is $u^\top G \, t_c$: a bilinear classifier of rank one on the Gram matrix.
# - The largest map at each location, scaled to sum to one, gives pooling weights (Eq. 5).
# - Those maxima can be negative, above all with few classes. We count them as zero.
#
# ## Exercises
#
# **1.** Multiply all of an image's descriptors by 3. What happens to its scores, to its predicted
# class and to its weights? What if you multiply them by $-1$?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# H is quadratic in x. The scores grow ninefold, which makes the softmax more confident but keeps
# its winner, and the factor cancels in Eq. 5. The sign of x is lost altogether.
scores, plain = layer(x)
for factor in (3, -1):
    assert_close(layer(factor * x), (factor**2 * scores, plain))

# %% [markdown]
# **2.** $G$ is symmetric, so only the symmetric part of $W_c = u \, t_c^\top$ affects the score.
# Show that this part is $U_+ U_+^\top - U_- U_-^\top$ for two vectors $U_+$ and $U_-$, and so that
# $f_c = \left( \lVert U_+^\top X \rVert^2 - \lVert U_-^\top X \rVert^2 \right) / N$. This is the
# very form of Kong and Fowlkes's classifier, at what they would call rank 2.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# Use ab = ((a + b)² − (a − b)²) / 4 with a = uᵀx and b = tᵀx: U₊ = (u + t) / 2, U₋ = (u − t) / 2.
plus, minus = (u + t[0]) / 2, (u - t[0]) / 2
assert_close(torch.outer(plus, plus) - torch.outer(minus, minus), (W[0] + W[0].T) / 2)
assert_close(((x @ plus) ** 2 - (x @ minus) ** 2).mean(1), f[:, 0])

# %% [markdown]
# **3.** Add one and the same vector to every $t_c$. Show that the loss of Eq. 4 stays as it is,
# while the weights of Eq. 5 change. Which vector would make every maximum non-negative?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Adding g adds uᵀG g to every score, which the softmax ignores. But it adds (uᵀxᵢ)(gᵀxᵢ) to the
# maximum at location i. So Eq. 4 does not fully determine the weights, one reason to train them
# with the pooling too. With g = −mean(t), the maps sum to zero over c, so their maximum is ≥ 0.
centred = (x @ u)[..., None] * (x @ (t - t.mean(0)).T)
assert_close(F.cross_entropy(centred.mean(1), truth), loss)
assert (centred.amax(-1) >= 0).all()
assert not torch.allclose(eq_5(centred[0]), eq_5(H[0]))

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018. Secs. 3.2 and 3.3.
# - R. Girdhar and D. Ramanan. *Attentional pooling for action recognition.* NeurIPS 2017. The
#   module, and its reading as low-rank second-order pooling.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
