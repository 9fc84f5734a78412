# ---
# jupyter:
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
# This chapter builds the attention module of Nakka and Salzmann's Secs. 3.2 and 3.3, which they
# take from Girdhar and Ramanan. We train it, and then ask what the training added. First, the map
# that costs nothing: how long each descriptor is.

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

# %% tags=["set-up"]
import copy

import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn
from companion.book.analysis import localisation
from companion.book.analysis.feeds import feeds, grade
from companion.book.evidence import comparisons, records
from companion.book.figures import plots, seeing
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.book.settings import is_saved_run
from companion.model.explain import as_map
from companion.results import interval

book.use_theme()
study = book.Study(book.read_parameters(globals()))
torch.manual_seed(study.settings.seed)
data = study.data

# %%
train, test = feeds(study)
rows = figures.examples(data.test, 6, study.settings.seed)
images, labels = figures.views(rows, test.resize), list(rows["label"])

lengths = test.map(lambda x: x.relu().norm(dim=-1))  # [images, N]
shown = rows.index.tolist()
study.show(figures.map_rows(images, labels, {"descriptor length": lengths[shown]}), "03_length")

# %% [markdown]
# These are test images, chosen at random. Each map runs from clear through red to yellow at its own
# maximum. VGG answers strongly to the bird. It also answers to ladybirds and butterflies, which it
# met in ImageNet, and which say nothing about the species. A learned map has to do better.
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
# outputs. The paper applies it to VGG's descriptors before their ReLU. We read them after it.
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
#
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
# $H_i^c$ is a product of two numbers of any sign, so a maximum can be negative, and the sum below
# the line can be zero. With random filters a location's maximum is negative with probability
# $2^{-C}$: never in the paper's 67 classes or more, but often in a folder of two. The paper leaves
# this case open. In our reading **a negative maximum counts as zero**, since such a place speaks
# for no class, and **an image with no positive maximum gets uniform weights**.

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
# ## Build it, and train it
#
# The $t_c$ start at random. A random $u$ would cut the image into patches of both signs, which
# training may never undo. So $u$ starts along the mean descriptor, scaled so that its map averages
# one. The module then begins as something close to average pooling.


# %%
class Attention(torch.nn.Module):
    def __init__(self, mean, classes):
        super().__init__()
        self.agnostic = torch.nn.Linear(len(mean), 1, bias=False)  # u
        self.specific = torch.nn.Linear(len(mean), classes, bias=False)  # the t_c
        self.agnostic.weight = torch.nn.Parameter(mean[None] / mean.square().sum())

    def forward(self, x):  # [B, N, D]
        x = x.relu()
        H = self.agnostic(x) * self.specific(x)  # [B, N, C]
        best = H.amax(-1).relu()
        best = best + (best.sum(1, keepdim=True) == 0)  # uniform, if nothing is positive
        return H.mean(1), best / best.sum(1, keepdim=True)  # the scores, and Eq. 5


untrained = Attention(train.sample(10_000).relu().mean(0), len(data.classes)).to(train.device)

# %% [markdown]
# The loop minimises Eq. 4. Note that it throws the weights away: no loss ever looks at them.


# %%
def learn(feed):
    model, losses = copy.deepcopy(untrained), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(study.settings.epochs or 15):
        for x, y in feed.shuffled():
            scores, _ = model(x)
            loss = F.cross_entropy(scores, y)  # Eq. 4
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return model.requires_grad_(False), losses


trained, losses = learn(train)
study.show(figures.losses({"attention loss": losses}, len(data.classes)), "03_learning")
print("Test accuracy:", interval(grade(test.map(lambda x: trained(x)[0]), data)))

# %% [markdown]
# The package's `nn.AttentionMaps`, given our filters, must give our scores and our weights.

# %%
x = test.take(rows)[0].relu().cpu().double()
ours = copy.deepcopy(trained).cpu().double()

layer = nn.AttentionMaps(x.shape[-1], len(data.classes)).double()
layer.load_state_dict(ours.state_dict())
assert_close(layer(x), ours(x))

# %% [markdown]
# ## What did training add?
#
# A map that lies on the bird proves nothing by itself. We set the trained weights beside two
# controls that never saw a label: the descriptors' length, and the same module before training.

# %%
maps = {
    "descriptor length": lengths,
    "untrained attention": test.map(lambda x: untrained(x)[1]),
    "trained attention": test.map(lambda x: trained(x)[1]),
}
study.show(figures.map_rows(images, labels, {k: w[shown] for k, w in maps.items()}), "03_weights")

# %% [markdown]
# All three find the bird. Even the untrained module does, because $H$ is quadratic in $x$: whatever
# the filters are, it is large where the descriptor is long. **What training adds is what the map
# leaves out.** The insects and flowers fade, and the bird stays.
#
# Six pictures could be luck. The specimens and CUB have a box round each bird, which no loss saw.
# Over all test images, we measure how much of each map's sum lies in the box, how much of its top
# tenth, and how often its peak. A map that knows nothing gets the box's area on all three.


# %%
def in_boxes(maps):
    return localisation.box_table({k: as_map(w) for k, w in maps.items()}, data.test, test.resize)


measured = in_boxes(maps)
if len(measured):  # not every dataset has boxes
    study.keep(measured, "03_controls")
if tables := records.sources(data, measured, records.recorded("03_controls")):
    study.show(seeing.boxes(tables), "03_controls")

# %% [markdown]
# On the specimens, the controls put their peak on something else in most images, and the trained
# map hardly ever does.
#
# But we planted those insects. In CUB's photographs there is seldom anything else for VGG to answer
# to, and **there training does not put the map on the bird any better**. On 12 species the
# untrained map has 86.5% of its sum in the box, and the trained one 83.4%. All three maps peak on
# the bird nearly every time.
#
# Here are the two factors of the trained map and their product, for each image's true class. Red is
# positive and blue is negative.

# %%
agnostic = ours.agnostic(x)[..., 0]
specific = ours.specific(x)[range(len(rows)), :, rows["target"].tolist()]
factors = {"class-agnostic": agnostic, "× class-specific": specific, "= H": agnostic * specific}
study.show(figures.signed_maps(images[:3], labels[:3], factors), "03_factors")

# %% [markdown]
# The agnostic filter has turned towards birds, though it still answers a little to insects. The
# class-specific one picks the part that speaks for this species, such as a streaked breast. The
# product is pale wherever either factor is.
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
u, t = ours.agnostic.weight[0], ours.specific.weight
G = x.mT @ x / x.shape[1]
f, weights = ours(x)

assert_close(nn.gram(x), G)
assert_close(u @ G @ t.T, f)
assert_close((G * torch.outer(u, t[0])).sum((1, 2)), f[:, 0])

# %% [markdown]
# This is the bridge between the book's two papers. Nakka and Salzmann use a classifier of rank one
# and look at its maps. Kong and Fowlkes, from [chapter 5](05_bilinear_svm.ipynb) on, start from the
# general $W_c$ and ask how low its rank can go.
#
# ## How good a classifier is it?
#
# The scores $f_c$ make the module a complete model, the row called *Attention* in the paper's
# Table 1. It adds a single filter, $u$, to a linear classifier on the mean, which makes `gap` the
# natural comparison. We let the package train both.

# %%
methods = ["gap", "attention"]
published = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
panels = comparisons.panels(data, study.compare(methods), published)
study.show(plots.accuracies(panels, methods), "03_accuracy")
study.show(figures.gain_plot(comparisons.leads(panels, [("attention", "gap")])), "03_gain")

# %% [markdown]
# The second figure has the differences. Both models were tested on the *same* images, so only the
# images on which they disagree say which is better. A **paired** interval rests on those, and is
# narrower than the separate bars suggest ([chapter 11](11_scoreboard.ipynb) derives it).
#
# On a frozen backbone that one filter is worth a lot: 8.1 points on real birds, and 3.9 on cars. In
# the paper, where the backbone is tuned, `gap` is the better of the two on birds.
#
# ## The answer
#
# Yes. A class-agnostic map times a class-specific one, averaged, is a class score, so labels are
# enough to train it (Eq. 4). The largest map at each location gives pooling weights (Eq. 5). But
# finding the bird is the backbone's doing. The labels teach the map which of the backbone's strong
# responses to ignore, and that shows only where there is something to ignore.
#
# As a classifier the module still reduces an image to one scaled mean, and so blends what
# [chapter 2](02_soft_vlad.ipynb) took care to keep apart. The paper's idea is to keep the weights,
# and hand them to a better pooling. That is [chapter 4](04_attentional_vlad.ipynb).
#
# ## Exercises
#
# **1.** Train the module on `train.mislabelled()`, the same images with their labels dealt out at
# random. Predict first: will the loss fall, and will the map still move to the bird? Then look.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# The loss falls a little, since images can be learned by heart. Any detail serves for that, so the
# map scatters over birds, butterflies and leaves. It was the labels' meaning that moved it.
fooled, wrong_losses = learn(train.mislabelled())
print(f"The loss went from {wrong_losses[0]:.2f} to {wrong_losses[-1]:.2f}")
both = {"true labels": maps["trained attention"], "random labels": test.map(lambda x: fooled(x)[1])}
study.show(figures.map_rows(images, labels, {k: w[shown] for k, w in both.items()}), "03_random")
if is_saved_run(study.settings):
    true_peak, random_peak = in_boxes(both)["peak"]
    assert true_peak > random_peak + 0.2

# %% [markdown]
# **2.** $G$ is symmetric, so only the symmetric part of $W_c = u \, t_c^\top$ affects the score.
# Show that this part is $U_+ U_+^\top - U_- U_-^\top$ for two vectors $U_+$ and $U_-$, and so that
# $f_c = \left( \lVert U_+^\top X \rVert^2 - \lVert U_-^\top X \rVert^2 \right) / N$. This is the
# very form of Kong and Fowlkes's classifier, at what they would call rank 2.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# Use ab = ((a + b)² − (a − b)²) / 4 with a = uᵀx and b = tᵀx: U₊ = (u + t) / 2, U₋ = (u − t) / 2.
plus, minus = (u + t[0]) / 2, (u - t[0]) / 2
assert_close(((x @ plus) ** 2 - (x @ minus) ** 2).mean(1), f[:, 0])

# %% [markdown]
# **3.** Add the same vector, say $u$, to every $t_c$. Predict what happens to the probabilities,
# and to the weights. Then try it.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Every score grows by uᵀG u, which the softmax ignores. But the maximum at location i grows by
# (uᵀxᵢ)². So Eq. 4 does not fully determine the weights: one reason to train them with VLAD too.
shifted = copy.deepcopy(ours)
shifted.specific.weight += u
new_scores, new_weights = shifted(x)
assert_close(new_scores.softmax(1), f.softmax(1))
assert not torch.allclose(new_weights, weights)
print(f"{(new_weights - weights).abs().sum(1).mean() / 2:.0%} of the weight has moved")

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018. Secs. 3.2 and 3.3.
# - R. Girdhar and D. Ramanan. *Attentional pooling for action recognition.* NeurIPS 2017. The
#   module, and its reading as low-rank second-order pooling.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
