# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 9. Does the model look at the bird?
#
# Neither paper's loss says where the bird is. Both papers report that the model finds it all the
# same, and both show pictures as proof. But a picture can be chosen, and the eye forgives a map
# that is roughly right. In this chapter we derive Kong and Fowlkes's three ways of drawing what a
# model sees, set Nakka and Salzmann's attention beside them, and then replace the eye by numbers.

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
examples = 3  # test images that get the two costly maps
segments = None  # superpixels an image; None is 200 at the paper profile, and 30 otherwise
shares = [0, 0.05, 0.1, 0.25, 0.5, 0.75]  # of the places, removed in the last experiment

# %% tags=["set-up"]
import copy

import numpy as np
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn
from companion.book.analysis import attending, localisation, saliency
from companion.book.evidence import records
from companion.book.figures import plots, seeing
from companion.book.figures.diagrams import Block, pipeline
from companion.model.explain import as_map, evidence

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %% [markdown]
# We need one model from each paper: attentional NetVLAD from
# [chapter 4](04_attentional_vlad.ipynb) and the low-rank bilinear classifier (LRBP) from
# [chapter 7](07_frobenius_margin.ipynb). A seed draws the example images, so nobody has picked
# them, and each is explained for its true class whether or not the model gets it right.

# %%
data = study.data
attender, lrbp = study.fit("att-netvlad"), study.fit("lrbp", loss="hinge")
chosen = data.test.sample(min(examples, len(data.test)), random_state=study.settings.seed)
rows = list(chosen.itertuples())
attended = [attender.explain(row.path, crop=row.crop, label=row.label) for row in rows]
seen = [lrbp.explain(row.path, crop=row.crop, label=row.label) for row in rows]

shown = attended[:4] + seen[:4]
titles = [f"{one.label}\nattention" for one in attended[:4]]
titles += [f"LRBP's evidence\np = {one.probability:.2f}" for one in seen[:4]]
heats = [one.heat for one in shown]
figure = plots.gallery([one.image for one in shown], titles, heats, columns=len(shown) // 2)
study.show(figure, "09_question")

# %% [markdown]
# Yellow places are those that each map favours, and $p$ is the probability that LRBP gives the true
# class. The top row is a part of the model: the pooling weights $w_i$ of the $N$ places. The bottom
# row is made afterwards, by asking a model that has no attention what it relied on.
#
# ## Evidence: what if this place counted for more?
#
# Every pooling in this book is a weighted sum over descriptors $x_i$, so we can put one question to
# them all. Let $s$ be a class's score less the mean score of all classes; a shift common to all
# changes no prediction. Give each place a gate $g_i$, and pool with the weights
# $\tilde w_i = g_i w_i / \sum_j g_j w_j$, which still sum to one. At $g = 1$ the quotient rule
# gives $\partial \tilde w_j / \partial g_i = w_i (\delta_{ij} - w_j)$, where $\delta_{ij}$ is one
# if $i = j$ and zero otherwise. By the chain rule, the *evidence* of place $i$ is
#
# $$
# e_i = \frac{\partial s}{\partial g_i}
# = \sum_j \frac{\partial s}{\partial w_j} \frac{\partial \tilde w_j}{\partial g_i}
# = w_i \Big( \frac{\partial s}{\partial w_i} - \sum_j w_j \frac{\partial s}{\partial w_j} \Big).
# $$
#
# It is positive where a place helps the class more than the image's average place does.
# `model.explain` averages it over the image and its mirror, and draws the positive part. (For VLAD
# it holds each block's scale fixed, since a part that fills a block alone would otherwise get no
# credit.) A finite difference, which nudges one gate and pools again, should give the same $e_i$.

# %%
head = copy.deepcopy(lrbp.head).cpu().double()
x = next(lrbp.descriptors(chosen.head(1))).cpu().double()
target = rows[0].target
derived = evidence(head, x, None, target)[0]


def lead_with(place, gate):
    gates = torch.ones(x.shape[:2], dtype=torch.float64)
    gates[0, place] = gate
    scores = head.classify(head.embed(x, None, gates / gates.sum()))[0]
    return scores[target] - scores.mean()


best, step = derived.argmax(), 1e-7
nudged = (lead_with(best, 1 + step) - lead_with(best, 1 - step)) / (2 * step)
assert_close(derived[best], nudged, rtol=1e-3, atol=1e-7)

# %% [markdown]
# ## Kong and Fowlkes's three visualisations
#
# Their Sec. 5.5 looks into the model at three depths: at the classifier's responses, at the
# descriptors, and from outside, at the score alone.

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
figure = pipeline(
    [None, None, Block("1. Back-\nprojection", "gradient to I", "data")],
    [
        Block("Pixels", "I", "data"),
        Block("Backbone", "descriptors X", "backbone"),
        Block("Factors", "responses UᵀX", "learned"),
        Block("Score", "‖U₊ᵀX‖²\n− ‖U₋ᵀX‖²"),
    ],
    [
        None,
        Block("2. Magnitude", "mean over\nchannels", "data"),
        None,
        Block("3. Removal", "hide pixels,\nscore again", "data"),
    ],
    links=[
        ("Backbone", "2. Magnitude"),
        ("Factors", "1. Back-\nprojection"),
        ("Score", "3. Removal"),
    ],
    title="Where each visualisation reads LRBP",
)
study.show(figure, "09_three_ways")

# %% [markdown]
# ### 1. Back-projection
#
# Put the descriptors in the columns of $X \in \mathbb{R}^{D \times N}$. Class $c$ scores
# $\lVert U_{+c}^\top X \rVert_F^2 - \lVert U_{-c}^\top X \rVert_F^2$ plus a bias (their Eq. 8),
# where $U_{+c}$ and $U_{-c}$ are its factors for and against. Stack the responses of all $C$
# classes into one matrix, the paper's $Y$ (in chapter 7 that letter stood for $P^\top X$):
#
# $$
# Y = [U_{+1}, U_{-1}, \dots, U_{+C}, U_{-C}]^\top X.
# $$
#
# Two kinds of response work against the true class $c^\ast$: those of its own $U_-$, and those of
# every other class's $U_+$. Let $\tilde Y$ be $Y$ with those rows set to zero. The paper treats
# $\tilde Y$ as a fixed target and backpropagates the difference to the pixels $I$. That is to take
# the gradient of half the squared length of $Y - \tilde Y$, in which only the zeroed rows survive
# the subtraction:
#
# $$
# \begin{aligned}
# E &= \tfrac12 \lVert Y - \tilde Y \rVert_F^2
# = \tfrac12 \Big( \lVert U_{-c^\ast}^\top X \rVert_F^2
#   {} + \sum_{c \ne c^\ast} \lVert U_{+c}^\top X \rVert_F^2 \Big) \\
# &= \tfrac12 \operatorname{tr}\big( A A^\top X X^\top \big),
# \end{aligned}
# $$
#
# where $A$ holds those factors side by side, and the last step is
# $\lVert A^\top X \rVert_F^2 = \operatorname{tr}(A^\top X X^\top A)$ with the trace rotated. So $E$
# needs only the pooled matrix. We check both steps on random numbers.

# %%
torch.manual_seed(0)
X = torch.randn(6, 10, dtype=torch.float64, requires_grad=True)
U = torch.randn(3, 2, 6, 2, dtype=torch.float64)  # class, sign (+ then −), D, r / 2
t = 1  # the true class

Y = U.mT @ X
wanted = Y.detach().clone()
wanted[t, 1] = 0
wanted[torch.arange(3) != t, 0] = 0
(sent_back,) = torch.autograd.grad(Y, X, Y.detach() - wanted)

A = torch.cat([U[c, 1 if c == t else 0] for c in range(3)], dim=1)
pooled = X.shape[1] * nn.gram(X.T[None])[0]
assert_close(torch.autograd.grad(torch.trace(A @ A.T @ pooled) / 2, X)[0], sent_back)

# %% [markdown]
# `back_projection` uses the last form, with the pooled matrix projected and normalised as the
# classifier sees it. The paper doesn't say how the gradient becomes a picture. We follow Simonyan
# et al., whom it cites, and draw the largest $\lvert \partial E / \partial I \rvert$ among a
# pixel's three colours. Read it with care: it marks the pixels that would most change the responses
# *against* the class, and with many classes nearly all of $A$ is the same whatever $c^\ast$ is.
#
# ### 2. Activation magnitude
#
# The second map is $\lVert x_i \rVert_1 / D$, the mean absolute value of a descriptor's $D$
# channels, after VGG's ReLU. It is chapter 3's descriptor length, but in the 1-norm, which a few
# loud channels sway less. It involves neither the class nor the classifier, and that makes it a
# good control: a map that does no better has shown nothing about the method.
#
# ### 3. Superpixel removal
#
# The third map needs no access to the model's inside. Cut the image into $M$ *superpixels*, patches
# of similar colour, with the SLIC algorithm. Try greying out each in turn, remove the one whose
# loss lowers the class's score least, and repeat. What goes last is what the class needs most.
#
# This greedy search tries $M + (M - 1) + \dots + 1 = M(M + 1) / 2$ images: 20,100 for the 200
# segments of the authors' finest setting. The `paper` profile does exactly that. The others use
# fewer segments and remove the better half of those left in each round, for about
# $M (1 + \frac12 + \frac14 + \dots) = 2M$ trials.

# %%
greedy = study.settings.profile == "paper"
count, share = segments or (200 if greedy else 30), 0 if greedy else 0.5
slopes = [saliency.back_projection(lrbp, one.image, one.label) for one in seen]
removals = [saliency.remove_superpixels(lrbp, one.image, one.label, count, share) for one in seen]
study.show(seeing.three_ways(seen[:4], slopes[:4], removals[:4]), "09_kong_fig8")

# %% [markdown]
# This reproduces Kong and Fowlkes's Fig. 8, with the back-projection lightly blurred for the page.
# The last column keeps only the superpixels that were the last to go. All three find the bird. The
# magnitude, which never asks the classifier, is as excited by the insects.
#
# The slider replays the search for the first image. The score holds or rises while the background
# goes, and falls when the bird does. Grey patches have edges that no training image had, so some of
# the change is a response to those.

# %%
total = len(removals[0])
stops = np.unique(np.linspace(0, total, 12).round().astype(int)).tolist()
curve = saliency.replay(lrbp, removals[0], seen[0].label, stops)


def draw(removed):
    return seeing.removing(removals[0], curve, removed, seen[0].label)


axis = book.Axis("superpixels removed", stops, 0.7 * total)
book.slider(draw, "09_superpixels", study.settings.output, removed=axis)

# %% [markdown]
# ## Attention, measured
#
# ### Is the map on the object?
#
# Some datasets, CUB and the specimens among them, have a box round each object, which no loss ever
# saw. Let $h_i \ge 0$ be a map and $o_i$ the fraction of place $i$'s cell that lies in the box. The
# map's share in the box, and the box's share of the image, are
#
# $$
# \text{share} = \frac{\sum_i h_i o_i}{\sum_i h_i}, \qquad \text{area} = \frac1N \sum_i o_i.
# $$
#
# A flat map's share equals the area, so the area is the figure to beat. But the share also rewards
# contrast: squaring a map changes it, though no place changes its rank. So we add two measures that
# depend on the order alone, and also equal the area by chance: how much of the map's *top tenth* is
# in the box, and how often its *peak* is. The removal map is nothing but an order, so judge it by
# those two.
#
# Attention, magnitude and chapter 3's untrained attention come from cached descriptors, and we
# measure them on every test image. The others are costly, so they meet only on the few examples.
# Each row states its number of images, $n$.

# %%
cheap = localisation.cheap_maps(attender, data.test)
untrained = attending.controls(attender, data.test)["untrained attention"]
every = cheap | {"untrained attention": as_map(untrained)}
kong = {
    "evidence": [one.maps["evidence"] for one in seen],
    "back-projection": slopes,
    "magnitude": [one.maps["magnitude"] for one in seen],
    "removal": [removal.turns for removal in removals],
}
few = {"attention": [one.heat for one in attended]}
in_boxes = pd.concat(
    [
        localisation.box_table(every, data.test, attender.spec.resize),
        localisation.box_table(few, chosen, attender.spec.resize),
        localisation.box_table(kong, chosen, lrbp.spec.resize),
    ],
    ignore_index=True,
)


def report(table, name, plot):
    """Keep a table, and draw it beside those recorded on photographs."""
    if table.empty:
        print(f"{data.name} lacks the annotations for this measure.")
    else:
        study.keep(table, name)
    if tables := records.sources(data, table, records.recorded(name)):
        study.show(plot(tables), name)


report(in_boxes, "09_boxes", seeing.boxes)

# %% [markdown]
# Every map beats its grey bar, so every map finds the bird. On the specimens, trained attention is
# ahead of both controls, because we planted things there that fool them.
#
# **On real birds, plain descriptor length beats attention** at ranking the places: 89.8% of the
# magnitude's top tenth lies in the box, against 84.3% of the attention's. Attention has the higher
# share, 81.3% against 67.3%, but that is its sharper contrast (exercise 1).
#
# ### Which parts does it favour?
#
# Nakka and Salzmann name the beak and the tail (their Fig. 4). CUB marks 15 parts on each bird, and
# the specimens have parts of their own. A part's *lift* is the map's value there divided by the
# map's mean, averaged over the images that show the part. A lift of one is indifference.

# %%
lifts = localisation.part_table(cheap, data, attender.spec.resize)
report(lifts, "09_parts", seeing.parts)
if len(lifts):
    favourites = lifts[lifts["map"] == "attention"].nlargest(3, "lift")
    print("Attention's favourites:", ", ".join(favourites["part"]))

# %% [markdown]
# On real birds attention favours the head: the eyes, the throat and the forehead. The paper's beak
# is high on the list, but its tail comes last, with a lift of 1.6. The magnitude ranks the parts in
# much the same order. Parts that lie close together often share a cell, and each descriptor sees
# well beyond its own, so read the ranking by regions of the body.
#
# ### Does the model need those places?
#
# A map can lie on the bird and still not be what the prediction rests on. To find out, take places
# away. We drop a share of each test image's descriptors, let attentional NetVLAD weigh and pool the
# rest, and score it again, without the mirror image. No pixel changes, so there are no grey edges
# to respond to. If attention marks what matters, removing the most attended places first should
# cost more accuracy than removing as many at random, and removing the least attended should cost
# less. A fourth curve removes the places of largest magnitude first.

# %%
noise = np.random.default_rng(study.settings.seed).random(cheap["attention"].shape)
guides = cheap | {"least attention": -cheap["attention"], "random": noise}
deleted = localisation.deletion(attender, data, guides, shares)
report(deleted, "09_deletion", seeing.deletion)

# %% [markdown]
# The model needs the places that it attends to. On real birds it starts at 79.8%. Without the most
# attended quarter of the places it gets 54.1%, and without a random quarter still 80.1%. It can
# lose the three quarters that it attends to least, and hardly notice.
#
# But **descriptor length wins again**. Removing the quarter of largest magnitude leaves only 43.7%,
# so length is the better guide to what this model needs than its own attention is. On the specimens
# the two are about level.
#
# ## The answer
#
# Yes, the model looks at the bird, and its prediction rests on what it sees there. But so does a
# map that never saw a label. On photographs of birds, plain descriptor length ranks the places
# better than the trained attention does. Attention pulls ahead only where the backbone is excited
# by the wrong things. A picture of attention proves little without that control beside it.
#
# ## Exercises
#
# **1.** Raise the magnitude to the fourth power, which takes no training at all. Predict which of
# the three box measures change, and in which direction. Then measure.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# No place changes its rank, so the top tenth and the peak stay. The share rises, since the map is
# now more sharply on its favourites. A high share may be nothing more than high contrast.
length = cheap["magnitude"].astype(float)
powers = {"magnitude": length, "its fourth power": length**4}
if len(both := localisation.box_table(powers, data.test, attender.spec.resize)):
    study.show(seeing.boxes({records.live_title(data): both}), "09_contrast")
    assert np.allclose(*both[["top_tenth", "peak"]].to_numpy())

# %% [markdown]
# **2.** Photographers put the bird in the middle. Make a map that never looks at the image, a blob
# at the centre, and measure it against a central box of a quarter of the view. What does that say
# of the area as a baseline?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# The blind map beats the area by far. Beating the area is necessary, and no proof of seeing.
bell = np.exp(-(np.linspace(-2, 2, 28) ** 2))
blind = localisation.in_box(np.outer(bell, bell), np.array([[0.25, 0.25], [0.75, 0.75]]))
assert np.isclose(blind["area"], 0.25) and blind["share"] > 0.7 and np.isclose(blind["peak"], 1)

# %% [markdown]
# **3.** Show that the evidence of all places sums to zero, whatever the pooling.
#
# <details><summary>Derivation</summary>
#
# Write $\bar s = \sum_j w_j \, \partial s / \partial w_j$. Then
# $\sum_i e_i = \bar s - \bar s \sum_i w_i = 0$, since the weights sum to one. Opening every gate
# alike changes nothing.
#
# </details>

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# The positive evidence that we draw is balanced by as much negative evidence elsewhere.
assert_close(derived.clamp(min=0).sum(), -derived.clamp(max=0).sum())

# %% [markdown]
# ## References
#
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018.
# - K. Simonyan, A. Vedaldi and A. Zisserman. *Deep inside convolutional networks: visualising image
#   classification models and saliency maps.* 2013.
# - R. Achanta et al. *SLIC superpixels compared to state-of-the-art superpixel methods.*
#   TPAMI 2012.
# - C. Wah et al. *The Caltech-UCSD Birds-200-2011 dataset.* 2011.
