# ---
# jupyter:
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
# We build it and train it, turn its one new knob until it breaks, and then repeat the paper's
# experiments to see what is gained.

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
lambdas = [0, 0.01, 0.03, 0.1, 0.4, 1, 3, 10, 100, 300, 1000, 10000]  # the slider's stops
attention_weights = None  # the λ of Table 4; None is the paper's four, on photographs only

# %% tags=["set-up"]
import copy

import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, initialize, nn
from companion.book.analysis import attending
from companion.book.analysis.feeds import feeds, grade
from companion.book.evidence import comparisons, ledger, records, scoreboard
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.book.settings import is_saved_run
from companion.results import interval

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
# Nothing in this step is peculiar to VLAD. Every pooling in the package is a sum over locations, so
# every one has an attentional form: `att-netbow` is the histogram $\sum_i w_i a_k(x_i)$, and
# `att-gap` is the mean $\sum_i w_i x_i$.
#
# Here is the whole diagram as one module. The attention is the layer that we checked in chapter 3,
# and the rest is chapter 2's `SoftVLAD` with $w_i$ in place of $1 / N$. VLAD sees the descriptors
# at unit length, while attention keeps their lengths.


# %%
def normalise(blocks):
    return F.normalize(F.normalize(blocks, dim=-1).flatten(1))


class AttentionalVLAD(torch.nn.Module):
    def __init__(self, attention, centres, classes, alpha=100.0):
        super().__init__()
        self.attention = attention
        self.codebook = torch.nn.Parameter(centres.clone())
        self.slopes = torch.nn.Parameter(2 * alpha * centres)
        self.offsets = torch.nn.Parameter(-alpha * centres.square().sum(-1))
        self.classifier = torch.nn.Linear(centres.numel(), classes)

    def blocks(self, x, w):  # [B, N, D] and [B, N] -> [B, K, D]
        x = F.normalize(x, dim=-1)
        a = w[..., None] * (x @ self.slopes.T + self.offsets).softmax(-1)  # Eq. 8, weighted
        return a.mT @ x - a.sum(1)[..., None] * self.codebook  # Eq. 6

    def forward(self, x):
        attention_scores, w = self.attention(x.relu())  # Eqs. 4 and 5
        return self.classifier(normalise(self.blocks(x, w))), attention_scores, w


# %% [markdown]
# `initialize` starts the two parts as we did by hand: the codebook by k-means, and the agnostic
# filter along the mean descriptor. We take 16 words and not the paper's 64, since we are going to
# train this model a dozen times.

# %%
train, test = feeds(study)
sample, C, K = train.sample(10_000), len(data.classes), 16
D = sample.shape[1]

attention = initialize(nn.AttentionMaps(D, C), sample.relu())
centres = initialize(nn.NetVLAD(D, words=K), sample).codebook.detach()
untrained = AttentionalVLAD(attention, centres, C).to(train.device)

# %% [markdown]
# ## Two losses
#
# The classifier on $v$ gives the prediction, and its cross-entropy is the class loss
# $L_{\text{cls}}$. The attention keeps its own scores, and their loss $L_{\text{att}}$ from Eq. 4.
# Training minimises
#
# $$
# L = L_{\text{cls}} + \lambda \, L_{\text{att}} \tag{7}
# $$
#
# with $\lambda = 0.4$ in the paper. Our loop is gradient descent with momentum. It caps the length
# of the gradient at one, so that no $\lambda$ can make it blow up.


# %%
def descent(model):
    rates = {model.attention: 0.3, model.classifier: 10.0}
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
    groups.append({"params": [model.codebook, model.slopes, model.offsets]})
    return torch.optim.SGD(groups, lr=1e-3, momentum=0.9)


def learn(model, weight, make_optimizer=descent):
    torch.manual_seed(study.settings.seed)  # every run gets the same batches
    model, losses = copy.deepcopy(model), {"class loss": [], "attention loss": []}
    optimizer = make_optimizer(model)
    for _ in range(study.settings.epochs or 6):
        for x, y in train.shuffled():
            scores, attention_scores, _ = model(x)
            class_loss = F.cross_entropy(scores, y)
            attention_loss = F.cross_entropy(attention_scores, y)
            optimizer.zero_grad()
            (class_loss + weight * attention_loss).backward()  # Eq. 7
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses["class loss"].append(class_loss.item())
            losses["attention loss"].append(attention_loss.item())
    return model, losses


def assess(model):
    """The accuracy of the prediction, and that of the attention `branch`'s own scores."""
    scores = test.map(lambda x: torch.stack(model(x)[:2], dim=1))
    return grade(scores[:, 0], data) | {"branch": grade(scores[:, 1], data)["accuracy"]}


trained, losses = learn(untrained, 0.4)
study.show(figures.losses(losses, C), "04_learning")
print("Test accuracy:", interval(assess(trained)))

# %% [markdown]
# Both losses fall, the class loss much faster. At test time only the VLAD branch predicts.
#
# Now the check. The package's `nn.NetVLAD` takes weights too. With our parameters it must give the
# same scores, and send the same gradient back to the attention's filters.

# %%
rows = figures.examples(data.test, 6, study.settings.seed)
x, y = (part.cpu() for part in test.take(rows))
x, ours = x.double(), copy.deepcopy(trained).cpu().double()
scores, _, w = ours(x)

layer = nn.NetVLAD(D, words=K).double()
layer.load_state_dict({name: getattr(ours, name) for name in ("codebook", "slopes", "offsets")})
theirs = ours.classifier(layer(x, ours.attention(x.relu())[1]))
assert_close(theirs, scores)

filters = list(ours.attention.parameters())
assert_close(*(torch.autograd.grad(F.cross_entropy(s, y), filters) for s in (theirs, scores)))

# %% [markdown]
# The attention filters now have two teachers. $L_{\text{att}}$ asks them to classify. To see what
# $L_{\text{cls}}$ asks, let $g_k = \partial L_{\text{cls}} / \partial v_k$ for the block before
# normalisation, so that $-g_k$ is the direction in which the classifier would like it to move. By
# Eq. 6, $\partial v_k / \partial w_i = a_k(x_i) \, (x_i - b_k)$, and the chain rule gives
#
# $$
# \frac{\partial L_{\text{cls}}}{\partial w_i} = \sum_{k=1}^K a_k(x_i) \, g_k^\top (x_i - b_k).
# $$
#
# So the class loss raises the weight of a location whose residual points the way that its cell
# ought to move, and lowers the others. Autograd agrees:

# %%
w = w.detach().requires_grad_()
blocks = ours.blocks(x, w)
g, d_w = torch.autograd.grad(F.cross_entropy(ours.classifier(normalise(blocks)), y), [blocks, w])

residuals = F.normalize(x, dim=-1)[:, :, None] - ours.codebook  # [B, N, K, D]
assert_close((layer.assign(x) * (g[:, None] * residuals).sum(-1)).sum(-1), d_w)

# %% [markdown]
# ## Turn λ until it breaks
#
# Does the attention need both teachers? We train the same model, from the same start and on the
# same batches, at each $\lambda$ on the slider.

# %%
models = {value: learn(untrained, value)[0] for value in sorted(set(lambdas))}
sweep = pd.DataFrame({"attention_weight": value} | assess(m) for value, m in models.items())

images = figures.views(rows, test.resize)
maps = {value: m(test.take(rows[:3])[0])[2] for value, m in models.items()}


def draw(weight):
    return figures.lambda_frame(weight, images[:3], maps, sweep)


axis = book.Axis("attention weight λ", list(maps), 0.4)
book.slider(draw, "04_lambda", study.settings.output, weight=axis)

# %% [markdown]
# It breaks at both ends, in different ways.
#
# - **At the left the attention breaks.** With only the class loss to teach it, its own scores are
#   no better than guessing, and the maps still light up insects. VLAD hardly minds.
# - **At the right VLAD breaks.** The maps are at their cleanest. But the attention loss takes up
#   nearly all of each capped step, so the classifier is starved and falls towards guessing.
#
# Between them, over several powers of ten, the prediction barely moves. The paper's Table 4 looks
# only at $\lambda$ from 0.0001 to 1. Here it is, beside our repeat of it with the package.

# %%
asked = attention_weights or (() if data.protocol.synthetic else ledger.LAMBDAS)
repeat = attending.table_4(study, asked)
if len(repeat):
    study.keep(repeat, "04_lambda")
sweeps = comparisons.panels(data, repeat, records.published("nakka", "Table 4"), "04_lambda")
study.show(figures.lambda_sweeps(sweeps), "04_lambda_sweep")

# %% [markdown]
# $\lambda$ hardly matters there, as the paper says. From its worst $\lambda$ to its best is 0.6
# points, and on our real birds 0.7. Even the attention branch survives a tiny $\lambda$ here,
# because the paper and the package train in **stages**: first the attention alone, on Eq. 4, and
# only then everything, on Eq. 7. So $\lambda$ does not decide whether attention is learned
# (exercise 1).
#
# ## Where it looks
#
# From here on we use the package's model, with its stages and all 64 words. The paper's Figs. 3
# to 8 show the weights over images of its four datasets. Here are ours, on random test images,
# under the two controls of chapter 3.

# %%
model = study.fit("att-netvlad")
rows = figures.examples(data.test, 12, study.settings.seed).tail(6)
images = figures.views(rows, model.spec.resize)
study.show(figures.map_rows(images, rows["label"], attending.controls(model, rows)), "04_maps")

# %% [markdown]
# As in chapter 3, every map is on the bird, and only the trained one leaves the other things out.
#
# ## What the weights do to a cell
#
# The paper explains its method with a sketch, Fig. 2. Two images of one class put descriptors into
# the same cell. Some come from the object, and their residuals agree. Others come from two
# different backgrounds, and pull the two sums apart. Turn those down, and the sums should line up.
#
# We draw that sketch with real residuals: two test images of the first class, and the cell in which
# the weights change the most. The model is the same on the left and right. Only the weights differ.

# %%
two = data.test.sort_values("target", kind="stable").head(2)
raw = torch.cat(list(model.descriptors(two)))
seen, weights = model.head.descriptors(raw), model.head.attend(raw)[1].cpu()
assigned = model.head.pooling.assign(seen).cpu()

cell = attending.most_reweighed(assigned, weights)
in_cell = (F.normalize(seen, dim=-1) - model.head.pooling.codebook[cell]).cpu()
shares = {"Uniform weights": assigned[..., cell], "Attention": weights * assigned[..., cell]}
study.show(figures.cell_geometry(in_cell, shares), "04_cell")

# %% [markdown]
# Each dot is a residual $x_i - b_k$, with an area that shows its share of the sum. Each arrow is an
# image's block $v_k$ at unit length. We see them on the plane that lies nearest to the four arrows,
# and the cosines in the titles are those of all $D$ dimensions. The arrows hardly turn. The sketch
# assumes a cell that mixes object and background, and this one holds a few similar residuals.
#
# One cell is an anecdote. So we also compare whole vectors, for many pairs of test images.
# *Separation* is the chance that a pair from one class has a higher cosine than a pair from two.

# %%
geometry = attending.geometry(model, data.test.query("target < 12").groupby("target").head(10))
study.keep(geometry, "04_geometry")
tables = records.sources(data, geometry, records.recorded("04_geometry"))
pd.concat({title: table.set_index("weights") for title, table in tables.items()}).round(3)

# %% [markdown]
# Attention helps a little. On real birds the separation rises from 0.78 to 0.81, and on the
# specimens it barely moves.
#
# Why so little? It is tempting to say that attention removes the background from $v$. But look at
# the normalisation. If all the weights in a cell are turned down, so is its block, and
# intra-normalisation then restores it to unit length:

# %%
muted = blocks.clone()
muted[:, 0] /= 1000  # as if attention had turned everything in the first cell down
present = blocks[:, 0].norm(dim=-1) > 1e-8  # in the images that have anything there
assert_close(normalise(muted)[present], normalise(blocks)[present])

# %% [markdown]
# So attention chooses among the descriptors *within* each cell, just as Fig. 2 draws it. It cannot
# choose among cells: one that holds only ladybirds keeps its full say. And k-means has already put
# birds and ladybirds in different cells, so there is little left to choose within one. BoW and
# average pooling have no such step, and there the weights should count for more.
#
# We can test that by taking the step away. This recorded table has VLAD at its k-means start under
# an SVM, on 500 held-out training images of CUB-50 at 224 px, as the mean of three seeds. Each
# block is scaled to unit length, to the root of its length, or not at all.

# %%
causes = records.recorded("04_causes")["CUB-50"]
frozen = causes.query("variant == 'frozen'").pivot_table("accuracy", "weights", "blocks")
book.in_percent(frozen[["unit", "root", "none"]], *frozen.columns)

# %% [markdown]
# Trained attention adds 3.7 points to blocks that are left alone, and nothing to blocks of unit
# length. It seems to mend the same fault as the normalisation does, and less well. Both controls,
# untrained attention and plain descriptor length, lead it in every column, by 1 to 5 points.
#
# ## Does it help? Tables 1 and 5
#
# The paper's Table 1 compares attentional NetVLAD and NetBoW with their plain forms, with attention
# alone and with VGG-16's own layers (`fc-conv`). These are its accuracies, in per cent:

# %%
scoreboard.printed("nakka", "Table 1")

# %% [markdown]
# Attention raises NetVLAD and NetBoW in every column. Table 5 adds average pooling, whose accuracy
# on birds attention *lowers*. We train the same models. Diamonds are the attentional forms, and the
# second figure has the paired differences.

# %%
methods = ["attention", "gap", "att-gap", "netbow", "att-netbow", "netvlad", "att-netvlad"]
methods = ["fc-conv", *methods] if model.spec.backbone.startswith("vgg") else methods
published = pd.concat([records.published("nakka", table) for table in ("Table 1", "Table 5")])
published = published.drop_duplicates(["method", "dataset", "boxes"])
panels = comparisons.panels(data, study.compare(methods), published)
whole = {title: rows for title, rows in panels.items() if rows["method"].nunique() > 2}
study.show(plots.accuracies(whole, methods), "04_accuracy")

pairs = [(f"att-{pooling}", pooling) for pooling in ("netvlad", "netbow", "gap")]
study.show(figures.gain_plot(comparisons.leads(panels, pairs)), "04_gains")

# %% [markdown]
# The specimens bear out the argument above. Attention gives the mean and BoW a large gain, and VLAD
# one too small to tell from zero.
#
# On real birds with a frozen backbone, attention adds 3.8 points to BoW and +0.9 to VLAD, whose
# interval includes zero. On cars it costs all three a little, VLAD 0.9 points.
#
# **Under the paper's own recipe the gain appears.** With conv5 tuned for all 70 epochs, and over
# three seeds, it is +2.5 points at 448 px and +2.3 at 224 px, and both intervals exclude zero. The
# paper reports +3.7 for VLAD on birds.
#
# ## Whose gain is it?
#
# That recipe changes two things at once. Attention weighs the places, and its 20 epochs of
# pre-training also teach conv5 the classes. The paper does not say what its plain NetVLAD did in
# that time, and we gave ours a *warm-up* on its own loss. This recorded table takes the recipe
# apart, on held-out training images as before. `first` is what happens in those 20 epochs, and
# `weights` is what VLAD pools with afterwards.

# %%
tuned = causes.query("variant != 'frozen'")
by_seed = tuned.pivot_table("accuracy", ["blocks", "first", "weights"], "seed")
(100 * by_seed.assign(mean=by_seed.mean(axis=1))).round(1).sort_index(ascending=False)

# %% [markdown]
# The whole method scores 78.3% and our baseline 77.1%. But keep attention's pre-training and throw
# its weights away, and VLAD still scores 78.1%. Skip the first stage altogether, and it scores
# 78.9%. So we find no gain that belongs to the weights, and some of the lead may be the harm that
# our warm-up does to the baseline. Nor do the weights help once the blocks are left alone.
#
# These are hints, not proofs: one variant moves by up to 5 points from seed to seed, and every
# difference among the four with unit blocks is within its interval.
#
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
heats = attending.controls(model, hardest)["trained attention"]
study.show(figures.overlays(pictures, titles, heats), "04_failures")
print(f"{(margins < 0).sum()} of {len(margins)} test images are misclassified")

# %% [markdown]
# Ours are not the paper's kind of failure. The map is on the bird, and the model takes it for a
# similar species. A map shows where the evidence was gathered, and not that it was read correctly.
#
# ## The answer
#
# With the paper's recipe, attentional VLAD beats plain VLAD on birds, as the paper says. We could
# not show that this is *because* it knows where to look. The attention does learn that, and it
# helps a pooling which mixes everything together. But VLAD has already sorted the bird from the
# background, and its intra-normalisation undoes most of what the weights do. On a frozen backbone,
# expect little. [Chapter 11](11_scoreboard.ipynb) weighs the evidence.
#
# ## Exercises
#
# **1.** Give the untrained model the attention of one that was trained with a large $\lambda$, and
# train it with $\lambda = 0$. Predict: does the attention branch fall to guessing, as it did at the
# left end of the slider? Then look.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# No. The class loss does not teach the filters to classify, but neither does it undo what they
# know. This is what the paper's first stage does for a small λ.
staged = copy.deepcopy(untrained)
staged.attention = models[max(models)].attention
staged = assess(learn(staged, 0)[0])
print(f"VLAD branch {staged['accuracy']:.1%}, attention branch {staged['branch']:.1%}")
if is_saved_run(study.settings) and min(models) == 0 and max(models) >= 10:
    assert staged["branch"] > sweep["branch"][0] + 0.2

# %% [markdown]
# **2.** The paper trains with Adam, which divides each parameter's step by the usual size of that
# parameter's gradient. Predict whether $\lambda = 1000$ still starves the classifier. Then try it.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# It does not. The classifier's gradient is tiny, and Adam scales it back up. The break at the right
# end belongs to the optimiser as much as to the loss.
adam = assess(learn(untrained, 1000, lambda m: torch.optim.Adam(m.parameters(), lr=0.01))[0])
plain = assess(models[1000] if 1000 in models else learn(untrained, 1000)[0])
print(f"At λ = 1000: {plain['accuracy']:.1%} with our loop, and {adam['accuracy']:.1%} with Adam")
if is_saved_run(study.settings):
    assert adam["accuracy"] > plain["accuracy"] + 0.1

# %% [markdown]
# **3.** Show that the denominator of Eq. 5 has no effect on attentional VLAD, and deduce that
# $\sum_i w_i \, \partial L_{\text{cls}} / \partial w_i = 0$. What does that mean for the locations?

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Scaling all weights by s scales every block by s, which the normalisation undoes. So the loss is
# constant in s, and its derivative at s = 1 is the sum above. The locations compete: if the class
# loss wants more of one, it wants less of another. (An empty block stays zero, so we skip those.)
filled = blocks.detach().norm(dim=-1) > 1e-12
assert_close(F.normalize(ours.blocks(x, 7 * w)[filled]), F.normalize(blocks[filled]))
assert_close((g * blocks).sum(-1)[filled].sum().item(), 0.0)  # Σ wᵢ ∂L/∂wᵢ = Σ gₖᵀvₖ, by Eq. 6

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018. Secs. 3.3, 4 and 6.
# - R. Arandjelović, P. Gronat, A. Torii, T. Pajdla and J. Sivic. *NetVLAD: CNN architecture for
#   weakly supervised place recognition.* CVPR 2016.
# - R. Girdhar and D. Ramanan. *Attentional pooling for action recognition.* NeurIPS 2017.
