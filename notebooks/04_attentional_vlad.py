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
# # 4. Does VLAD get better if it knows where to look?
#
# VLAD describes *how* the parts of an image differ from the usual, but it listens to every location
# ([chapter 2](02_soft_vlad.ipynb)). Attention knows *where* to listen, but keeps only a mean
# ([chapter 3](03_attention.ipynb)). Nakka and Salzmann's proposal is to let each supply what the
# other lacks, in the network drawn below, our version of their Fig. 1.
#
# We derive it, look at what the weights do to real residuals, and then repeat the paper's
# experiments, with intervals, to see what is gained.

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
attention_weights = [0.0001, 0.01, 0.4, 1]  # the values of λ in the paper's Table 4

# %% tags=["set-up"]
import pandas as pd
import torch
from IPython.display import display
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn
from companion.book.evidence import comparisons, ledger, records, scoreboard
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.model.explain import as_map

book.use_theme()
study = book.Study(book.read_parameters(globals()))
torch.manual_seed(study.settings.seed)
data = study.data

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
diagram = pipeline(
    [
        None,
        None,
        Block("Attention", "C maps H", "learned"),
        Block("Scores", "mean of\neach map"),
        Block("Attention loss", "Eq. 4", "loss"),
    ],
    [
        Block("Image", kind="data"),
        Block("Backbone", "N descriptors\nof length D", "backbone"),
        None,
        Block("Weights", "from H\nEq. 5"),
        None,
        Block("Joint loss", "class loss +\nλ × attention loss\nEq. 7", "loss"),
    ],
    [
        None,
        None,
        Block("Residuals", "xᵢ − bₖ, assigned\nby Eq. 8", "learned"),
        Block("VLAD", "weighted, Eq. 6;\nnormalised"),
        Block("Classifier", "the prediction,\nand class loss", "learned"),
    ],
    links=[
        ("Backbone", "Attention"),
        ("Backbone", "Residuals"),
        ("Attention", "Weights"),
        ("Weights", "VLAD"),
        ("Attention loss", "Joint loss"),
        ("Classifier", "Joint loss"),
    ],
    title="Attentional NetVLAD (after Nakka and Salzmann, Fig. 1)",
)
study.show(diagram, "04_architecture")

# %% [markdown]
# ## One more factor
#
# We have two tools. The soft assignment $a_k(x_i)$ of Eq. 8 shares descriptor $x_i$ among $K$
# codewords $b_k$, and sums to one over $k$. The attention weight $w_i$ of Eq. 5 says how much
# location $i$ matters, and sums to one over $i$. Multiply each residual by both:
#
# $$
# v_k = \sum_{i=1}^N w_i \, a_k(x_i) \, (x_i - b_k) \tag{6}
# $$
#
# The assignment decides *which block* a residual goes to, and the weight *how much* it counts
# there. As before, each block is scaled to unit length, and then the whole vector $v$. Uniform
# weights give back Eq. 2 divided by $N$, which the normalisation cannot tell from Eq. 2 itself.
#
# In our reading, VLAD sees the descriptors at unit length, while attention keeps their lengths,
# and so can make use of how strongly a place responds. By default the two also read VGG on
# different sides of its last ReLU, VLAD before it and attention after. The paper, and the `paper`
# profile, read before it for both.

# %%
S, N, D, K, C = 2, 12, 6, 3, 4
x, truth = torch.randn(S, N, D, dtype=torch.float64), torch.tensor([3, 1])
attention = nn.AttentionMaps(D, C).double()
vlad = nn.NetVLAD(D, K, alpha=2.0).double()
classifier = torch.nn.Linear(K * D, C).double()

unit = F.normalize(x, dim=-1)
a = (unit @ vlad.slopes.T + vlad.offsets).softmax(-1)  # Eq. 8
residuals = unit[:, :, None] - vlad.codebook  # [S, N, K, D]


def eq_6(w, a):
    return (w[..., None, None] * a[..., None] * residuals).sum(1)


def normalise(blocks):
    return F.normalize(F.normalize(blocks, dim=-1).flatten(1))


attention_scores, w = attention(x)
assert_close(vlad(x, w), normalise(eq_6(w, a)))
assert_close(vlad(x), normalise(eq_6(torch.ones_like(w), a)))

# %% [markdown]
# Nothing in this step is peculiar to VLAD. Every pooling in the package is a sum over locations and
# takes `weights`, so every one has an attentional form: `att-netbow` is the histogram
# $\sum_i w_i a_k(x_i)$, and `att-gap` is the mean $\sum_i w_i x_i$.
#
# ## Two losses
#
# A linear classifier on $v$ gives the prediction, and its cross-entropy is the class loss
# $L_{\text{cls}}$. The attention module keeps its own scores, and their loss $L_{\text{att}}$ from
# Eq. 4. Training minimises
#
# $$
# L = L_{\text{cls}} + \lambda \, L_{\text{att}} \tag{7}
# $$
#
# with $\lambda = 0.4$ in the paper. In the package, $\lambda$ is `attention_weight`.
#
# The attention filters now have two teachers. $L_{\text{att}}$ asks them to classify. To see what
# $L_{\text{cls}}$ asks, let $g_k = \partial L_{\text{cls}} / \partial v_k$ for the block before
# normalisation, so that $-g_k$ is the direction in which the classifier would like it to move. By
# Eq. 6, $\partial v_k / \partial w_i = a_k(x_i) \, (x_i - b_k)$, and the chain rule gives
#
# $$
# \frac{\partial L_{\text{cls}}}{\partial w_i} = \sum_{k=1}^K a_k(x_i) \, g_k^\top (x_i - b_k).
# $$
#
# Gradient descent therefore raises the weight of a location whose residual points the way that its
# cell ought to move, and lowers the others. We check this against autograd, and then check that the
# naive forms and the package's layers send the same gradient of Eq. 7 back to the filters.

# %%
blocks = eq_6(w, a)
class_loss = F.cross_entropy(classifier(normalise(blocks)), truth)
g, d_w = torch.autograd.grad(class_loss, [blocks, w])
assert_close((a * (g[:, None] * residuals).sum(-1)).sum(-1), d_w)


# %%
def eq_7(v, attention_scores):
    return F.cross_entropy(classifier(v), truth) + 0.4 * F.cross_entropy(attention_scores, truth)


H = attention.agnostic(x) * attention.specific(x)
evidence = H.amax(-1).clamp_min(0)
naive = eq_7(normalise(eq_6(evidence / evidence.sum(1, keepdim=True), a)), H.mean(1))
fast = eq_7(vlad(x, w), attention_scores)

filters = list(attention.parameters())
assert_close(torch.autograd.grad(fast, filters), torch.autograd.grad(naive, filters))

# %% [markdown]
# ## Training in stages
#
# Random filters would give random weights, and VLAD would learn from noise. So the paper first
# trains attention alone, on Eq. 4, and then everything together, on Eq. 7. We start the codebook by
# k-means between the two. At test time only the VLAD branch predicts.
#
# The `paper` profile follows the schedule of its Sec. 4.2, whose "layers above conv5" we take to
# include the backbone's last block. The others use [our default recipe](../docs/methods.md), on a
# frozen backbone unless you set `tune`. It adds a last stage, which holds the attention and the
# codebook fixed and fits the classifier afresh, as for the plain poolings.

# %%
model = study.fit("att-netvlad")
study.show(plots.learning_curves(model.history, "att-netvlad"), "04_learning")

# %% [markdown]
# The stages are drawn apart because they measure different things. In the first, loss and accuracy
# are the attention module's. In the joint stage the loss is Eq. 7 and the accuracy is the VLAD
# branch's, so both curves start again.
#
# A stage called `svm` is solved in one step, and shows as one point, whose loss is the SVM's own
# ([chapter 5](05_bilinear_svm.ipynb)). Its grey square comes from a trial SVM, fitted without some
# of the images in order to set the temperature on them, as in chapter 3. Unless those are a `val`
# split, the earlier stages did train on them, so the square is no estimate of test accuracy.
#
# ## Where it looks
#
# The paper's Figs. 3 to 8 show the weights $w_i$ over images of its four datasets. Here they are
# for test images of ours, drawn at random; change `dataset` to get the others. Each map is scaled
# to its own maximum.


# %%
def attend(model, rows):
    """Attention's class scores [images, C] and weights [images, N] for rows of a table."""
    batches = [model.head.attend(batch) for batch in model.descriptors(rows)]
    return [torch.cat(part).cpu() for part in zip(*batches, strict=True)]


rows = figures.examples(data.test, 12, study.settings.seed)
images = figures.views(rows, model.spec.resize)
heats = list(as_map(attend(model, rows)[1]))
study.show(plots.gallery(images, list(rows["label"]), heats), "04_maps")

# %% [markdown]
# The paper finds its maps on beaks and tails, on headlights and logos. Ask of ours whether they are
# on the object at all, and then whether they cover it evenly or pick out a part.
#
# ## What the weights do to a cell
#
# The paper explains its method with a sketch, Fig. 2. Two images of one class put descriptors into
# the same cell. Some come from the object, and their residuals agree. Others come from two
# different backgrounds, and pull the two sums apart. Turn those down, and the sums should line up.
#
# We can draw that sketch with real residuals. Take two test images of the first class, and the cell
# in which the weights move most from some descriptors to others, in both images. The choice doesn't
# ask whether that helps. The model is the same on the left and right; only the weights differ.

# %%
layer = model.head.pooling
two = data.test.sort_values("target", kind="stable").head(2)
seen = model.head.descriptors(torch.cat(list(model.descriptors(two))))
assigned, weights = layer.assign(seen).cpu(), attend(model, two)[1]

weighted = weights[..., None] * assigned
moved = (F.normalize(weighted, p=1, dim=1) - F.normalize(assigned, p=1, dim=1)).abs().sum(1)
cell = int((moved * weighted.sum(1)).amin(0).argmax())
in_cell = (F.normalize(seen, dim=-1) - layer.codebook[cell]).cpu()
shares = {"Uniform weights": assigned[..., cell], "Attention": weighted[..., cell]}
study.show(figures.cell_geometry(in_cell, shares), "04_cell")
print(f"Cell {cell}, in images of", " and ".join(two["label"].unique()))

# %% [markdown]
# Each dot is a residual $x_i - b_k$, with an area that shows its share $w_i \, a_k(x_i)$ of the
# sum, and each arrow is an image's block $v_k$ at unit length. We see them projected on the plane
# that lies nearest to the four arrows; the cosines in the titles are those of all $D$ dimensions.
# The sketch predicts a higher cosine on the right, but it assumes a cell that mixes object and
# background. If a cell's residuals all point much the same way, no weights can turn its arrow far.
#
# One cell of one pair is an anecdote. If the sketch is right in general, attention should make
# whole vectors of the same class more alike *than those of different classes*. So we take many test
# images and compare every pair, again with one model under two sets of weights. The less the two
# histograms of a panel overlap, the better its vectors keep the classes apart.

# %%
many = data.test[data.test["target"] < 12].groupby("target").head(10)
vectors = {"Uniform weights": [], "Attention": []}
for batch in model.descriptors(many):
    seen = model.head.descriptors(batch)
    vectors["Uniform weights"].append(layer(seen).cpu())
    vectors["Attention"].append(layer(seen, model.head.attend(batch)[1]).cpu())

i, j = torch.triu_indices(len(many), len(many), offset=1)
targets = torch.tensor(many["target"].tolist())
same = targets[i] == targets[j]
cosines = {name: (torch.cat(v) @ torch.cat(v).T)[i, j] for name, v in vectors.items()}
study.show(figures.pair_cosines(cosines, same), "04_pairs")

# %%
geometry = pd.DataFrame(
    {
        "weights": name,
        "same class": cosine[same].mean().item(),
        "different classes": cosine[~same].mean().item(),
        "separation": (cosine[same, None] > cosine[~same]).float().mean().item(),
    }
    for name, cosine in cosines.items()
)
study.keep(geometry, "04_geometry")
tables = records.sources(data, geometry, records.recorded("04_geometry"))
pd.concat({title: table.set_index("weights") for title, table in tables.items()}).round(3)

# %% [markdown]
# The first two columns are mean cosines. *Separation* is the chance that a pair from one class has
# a higher cosine than a pair from two: 0.5 is no information, and 1 is perfect. The paper's picture
# predicts that it is higher with attention.
#
# ### What the weights cannot do
#
# It is tempting to say that attention removes the background from $v$. Look again at the
# normalisation. If all the weights in a cell are multiplied by a small number, so is its block, and
# intra-normalisation then restores it to unit length. With hard assignments this is exact:

# %%
nearest = a.argmax(-1)
hard = F.one_hot(nearest, K).double()
muted = torch.where(nearest == nearest[0, 0], w / 1000, w)  # turn one cell down a thousandfold
assert_close(normalise(eq_6(muted, hard)), normalise(eq_6(w, hard)))

# %% [markdown]
# So attention chooses among the descriptors *within* each cell, just as Fig. 2 draws it. It does
# not choose among cells: one that holds only leaves keeps its full length, unless its weights
# vanish outright, and it is left to the classifier to ignore it. BoW and average pooling have no
# such step. There the weights act in full, for better or worse.
#
# ## Does it help? Tables 1 and 5
#
# The paper's Table 1 compares attentional NetVLAD and NetBoW with their plain forms, with attention
# alone and with VGG-16's own layers (`fc-conv`). Its Table 5 adds average pooling. These are the
# published accuracies, in per cent:

# %%
display(scoreboard.printed("nakka", "Table 1"), scoreboard.printed("nakka", "Table 5"))

# %% [markdown]
# Attention raises NetVLAD and NetBoW in every column. It does not always help: on birds it *lowers*
# the accuracy of average pooling. Now we train the same eight models, or seven if the backbone is
# not a VGG.

# %%
methods = ["attention", "gap", "att-gap", "netbow", "att-netbow", "netvlad", "att-netvlad"]
methods = ["fc-conv", *methods] if model.spec.backbone.startswith("vgg") else methods
published = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
published = published.drop_duplicates(["method", "dataset", "boxes"])
panels = comparisons.panels(data, study.compare(methods), published)
study.show(plots.accuracies(panels, methods), "04_accuracy")

# %% [markdown]
# Diamonds are the attentional forms. The paper's claims are about *differences*, and those are
# better measured on paired images, as in chapter 3.

# %%
pairs = [(f"att-{pooling}", pooling) for pooling in ("netvlad", "netbow", "gap")]
leads = comparisons.leads(panels, [*pairs, ("att-netvlad", "attention")])
study.show(figures.gain_plot(leads), "04_gains")

for lead in leads.dropna().itertuples():
    print(
        f"{lead.source}: {lead.pair} = {100 * lead.difference:+.1f} points; a gain: {lead.verdict}"
    )

# %% [markdown]
# A bar wholly to the right of zero supports the first method of its pair, and one that crosses zero
# leaves the matter open. The crosses are the published differences, which come without intervals.
#
# Three cautions apply. The default specimens are synthetic, and cannot settle a claim about
# photographs. An interval covers the seed only where several were run. And the paper tunes
# the backbone's last block, so that $L_{\text{att}}$ also shapes the *descriptors*; on a frozen
# backbone attention can only reweigh them, which tests a weaker claim. Set `tune="last-block"` for
# the stronger one. [Chapter 11](11_scoreboard.ipynb) gathers the evidence.
#
# ## How much does λ matter? Table 4
#
# The paper varies $\lambda$ over four orders of magnitude and finds the accuracy almost unchanged.
# For this table it trains for 20 epochs and does not average over mirror images. We too test
# without the mirror, and under the `paper` profile we also stop at 20 epochs. Beside the accuracy
# of the model we measure that of the attention branch's own scores, on which $\lambda$ acts
# directly.

# %%
short = study.settings.epochs or ledger.TABLE_4_EPOCHS
schedule = {"epochs": short} if study.settings.profile == "paper" else {}
sweep, maps = [], {}
for value in sorted(set(attention_weights)):
    options = {"attention_weight": value, **schedule}
    row = study.run("att-netvlad", flip=False, **options)
    scores, weights = attend(study.fit("att-netvlad", **options), data.test)
    right = scores.argmax(1).numpy() == data.test["target"].to_numpy()
    branch = (right * data.test_weights).sum() / data.test_weights.sum()
    sweep.append({**row[["attention_weight", "accuracy", "low", "high"]], "branch": branch})
    maps[value] = weights[rows.index[:4].tolist()]

sweep = pd.DataFrame(sweep)
study.keep(sweep, "04_lambda")

# %%
sweeps = comparisons.panels(data, sweep, records.published("nakka", "Table 4"), "04_lambda")
study.show(figures.lambda_sweeps(sweeps), "04_lambda_sweep")
for title, table in sweeps.items():
    spread = 100 * (table["accuracy"].max() - table["accuracy"].min())
    print(f"{title}: {spread:.1f} points from the worst λ to the best")

# %% [markdown]
# Compare each spread with the width of its band, the 95% interval. There is a reason to expect a
# flat curve: whatever $\lambda$ is, the filters enter the joint stage already trained on
# $L_{\text{att}}$. So $\lambda$ does not decide *whether* attention is learned, but how firmly it
# is held to its first task while $L_{\text{cls}}$ pulls on it.
#
# The slider shows that pull. The upper row has the weights at each $\lambda$. The lower row has
# their change from the smallest $\lambda$, red for more and blue for less, with the share of the
# total weight that has moved. Its colours are stretched to suit each image's changes, so read the
# number for the size of the effect.


# %%
def draw(weight):
    return figures.lambda_frame(weight, images[:4], maps, sweep)


axis = book.Axis("attention weight λ", list(maps), 0.4)
book.slider(draw, "04_lambda", study.settings.output, weight=axis)

# %% [markdown]
# ## Where it fails
#
# The paper closes with failures, in Fig. 9, and blames them on attention that fell on the
# background. We pick ours by rule. An image's *margin* is the score of its true class less the best
# other score, so it is negative for a mistake. These are the test images with the lowest margins.

# %%
scores = model.test_scores(data)
is_true = F.one_hot(torch.tensor(data.test["target"].tolist()), len(data.classes)).bool()
rival = scores.masked_fill(is_true, -torch.inf).max(1)
margins = scores[is_true] - rival.values

worst = margins.argsort()[:5].tolist()
hardest = data.test.iloc[worst]
titles = [
    f"{label}\n{'taken for' if margins[n] < 0 else 'right, just ahead of'}\n"
    + data.classes[rival.indices[n]]
    for n, label in zip(worst, hardest["label"], strict=True)
]
pictures = figures.views(hardest, model.spec.resize)
study.show(figures.overlays(pictures, titles, attend(model, hardest)[1]), "04_failures")
print(f"{(margins < 0).sum()} of {len(margins)} test images are misclassified")

# %% [markdown]
# Sort them into two kinds. If the map is off the object, the model looked in the wrong place, which
# is the paper's kind of failure. If it is on the object, the model either missed the part that
# matters or could not tell two similar classes apart by it. A map shows where the evidence was
# gathered, and not that it was read correctly.
#
# ## What we learned
#
# - Attentional VLAD multiplies each residual by its location's weight (Eq. 6). The same step makes
#   an attentional form of any pooling.
# - Attention is trained first alone and then jointly (Eq. 7), where the class loss raises the
#   weights of locations whose residuals help.
# - Because of intra-normalisation, the weights steer each block's direction and not its length.
# - A convincing map is not a gain in accuracy. That takes a paired comparison on real images.
#
# ## Exercises
#
# **1.** Show that the denominator of Eq. 5 has no effect on attentional VLAD, and deduce that
# $\sum_i w_i \, \partial L_{\text{cls}} / \partial w_i = 0$. What does that mean for the locations?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Scaling all weights by s scales every block by s, which the normalisation undoes. So the loss is
# constant in s, and its derivative at s = 1 is the sum above. The locations compete: if the class
# loss wants more of one that is in use, it wants less of another.
assert_close(normalise(eq_6(7 * w, a)), normalise(eq_6(w, a)))
assert_close((w * d_w).sum(1), torch.zeros(S, dtype=torch.float64))

# %% [markdown]
# **2.** Suppose that attention were perfect: equal weights on the object, and zero elsewhere. Show
# that the result is plain VLAD on the object's descriptors. Why is this still not the same as
# cropping the image to the object?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# The zero terms drop out of Eq. 6, and the common weight cancels. But each remaining descriptor has
# a receptive field that reaches into the background, and a crop would also enlarge the object.
on_object = torch.arange(N) < 5
perfect = (on_object.double() / on_object.sum()).expand(S, N)
assert_close(vlad(x, perfect), vlad(x[:, on_object]))

# %% [markdown]
# **3.** How many locations does the trained attention really use? A common measure is
# $1 / \sum_i w_i^2$. Show that it lies between 1 and $N$, say when it reaches each end, and compute
# it for the images under "Where it looks".

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# As wᵢ ≤ 1, Σ wᵢ² ≤ Σ wᵢ = 1, with equality when one location has all the weight. By Cauchy and
# Schwarz, 1 = (Σ wᵢ)² ≤ N Σ wᵢ², with equality when the weights are uniform.
weights = attend(model, rows)[1]
used, locations = 1 / weights.square().sum(1), weights.shape[1]
assert ((used > 0.999) & (used < 1.001 * locations)).all()
print(f"In the median image, {used.median():.1f} of {locations} locations")

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018. Secs. 3.3, 4 and 6.
# - R. Arandjelović, P. Gronat, A. Torii, T. Pajdla and J. Sivic. *NetVLAD: CNN architecture for
#   weakly supervised place recognition.* CVPR 2016.
# - R. Girdhar and D. Ramanan. *Attentional pooling for action recognition.* NeurIPS 2017.
