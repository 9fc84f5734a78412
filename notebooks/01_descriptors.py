# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 1. What is left of an image after a CNN?
#
# A network trained on ImageNet ends in a thousand scores, and by then a stripe above a sparrow's
# eye is long forgotten. A few layers earlier it is still there, as a pattern of activations at one
# place. Both papers stop the network at that point, and replace what comes after.
#
# This chapter looks at what the network hands us there, and at the three usual ways of turning it
# into a class. They are the baselines that the rest of the book tries to beat.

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
import pandas as pd
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from companion import book, nn, results
from companion.book.evidence import comparisons, records
from companion.book.figures import plots
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline

book.use_theme()
study = book.Study(book.read_parameters(globals()))
torch.manual_seed(study.settings.seed)
data = study.data

# %%
shown = data.train[data.train["target"] < 3].groupby("target").head(6).sort_values("target")
columns = shown["target"].value_counts().max()
figure = plots.gallery(figures.views(shown), list(shown["label"]), columns=columns)
study.show(figure, "01_examples")
data

# %% [markdown]
# These are training images of the first few classes. Before reading on, try to say what the images
# of one class share that the others lack.
#
# ## The datasets
#
# The default pictures are the tour's synthetic **specimens**. The papers use photographs.
# Kong and Fowlkes use four benchmarks, which their Table 3 describes.

# %%
sizes = records.published("kong", "Table 3").pivot_table("value", "dataset", "quantity")
sizes.loc[f"this run ({data.name})"] = pd.Series(
    {"classes": len(data.classes), "train": len(data.train), "test": len(data.test)}
)
sizes["train per class"] = sizes["train"] / sizes["classes"]
sizes[["classes", "train", "test", "train per class"]].round().astype(int)

# %% [markdown]
# The classes are bird species (`cub`), car models (`cars`), aircraft variants (`aircraft`) and
# words for textures (`dtd`). Nakka and Salzmann replace the textures with 67 kinds of indoor scene
# (`indoor`), and also report results on images cropped to the object's bounding box (`boxes=True`).
# [The data guide](../data/README.md) says how to get each.
#
# The last column shapes both papers. A few dozen images a class cannot train a deep network from
# nothing. So both start from VGG-16 trained on ImageNet, keep its convolutional layers, which we
# call the **backbone**, and ask what should go on top.
#
# ## A feature map is a set of descriptors
#
# The backbone turns an image into a feature map with $D$ channels on a grid of locations. It is
# usual to picture this as $D$ small images, one for each filter. Cut it the other way. Number the
# locations $i = 1, \dots, N$, row by row, and collect the $D$ values at location $i$ into a vector
# $x_i \in \mathbb{R}^D$. This **descriptor** says what the image looks like around that place. Side
# by side, the descriptors form a matrix
#
# $$
# X = [x_1, \dots, x_N] \in \mathbb{R}^{D \times N}.
# $$
#
# Code holds its transpose, with a batch of $B$ images in front: `[B, N, D]`.

# %%
feature_map = torch.randn(1, 5, 3, 4, dtype=torch.float64)  # 5 channels on a grid of 3 × 4
by_hand = [feature_map[0, :, row, column] for row in range(3) for column in range(4)]
assert_close(nn.as_descriptors(feature_map)[0], torch.stack(by_hand))

# %% [markdown]
# Now for an image. We fit the simplest model of the book, which we explain below, and borrow its
# backbone. The book's first fit sends every image through the backbone and keeps the result on
# disk, so this cell is slow unless another chapter has run before it.

# %%
gap = study.fit("gap")
rows = data.test.sort_values("target", kind="stable").groupby("target").head(2).head(6)
images = figures.views(rows, gap.spec.resize)
raw = torch.cat(list(gap.descriptors(rows)))
x = gap.head.descriptors(raw).cpu()  # rescaled, and rectified if the method asks for it

telling = x[0] @ gap.head.classifier.weight[rows["target"].iloc[0]].cpu()
place = int(telling.argmax())
study.show(figures.feature_map(images[0], x[0], place), "01_feature_map")
print(f"N = {x.shape[1]} descriptors of length D = {x.shape[2]}")
print(f"{(x == 0).float().mean():.0%} of their entries are zero")

# %% [markdown]
# The marked location is the one that tells this model most about the species, and its descriptor is
# drawn in the middle. It is one column of the matrix on the right, and that matrix is all that the
# classifier will be told about the image. Most of it is zero, because VGG's last convolution is
# followed by a ReLU. The option `relu` says on which side of that a method reads.
#
# ### How much does a descriptor see?
#
# Far more than its cell. Suppose that neighbouring units of some layer lie `jump` pixels apart, and
# that each depends on a square `field` pixels wide, its *receptive field*. A unit of the next layer
# reads a row of `window` such units, which span `field + (window - 1) * jump` pixels, and its
# `stride` puts the new units `jump * stride` apart. For the pixels themselves, `field` and `jump`
# are 1. Both papers read VGG-16 at `conv5_3`, after thirteen $3 \times 3$ convolutions and four
# $2 \times 2$ poolings of stride 2. We run the recursion, and check it by asking autograd which
# pixels of a line one output depends on.

# %%
convolution, halving = (3, 1), (2, 2)  # window and stride
layers = [layer for count in (2, 2, 3, 3, 3) for layer in [convolution] * count + [halving]][:-1]

field, jump = 1, 1
signal = line = torch.ones(1, 448, requires_grad=True)
for window, stride in layers:
    field, jump = field + (window - 1) * jump, jump * stride
    signal = F.avg_pool1d(signal, window, stride)  # any layer of this shape has the same reach

signal[0, 0].backward()
assert line.grad.count_nonzero() == field
print(f"VGG-16 has a descriptor every {jump} px, and each depends on {field} × {field} px")

# %% [markdown]
# So descriptors overlap heavily, and the maps that we draw from them are blurred by nature. It also
# shows what both papers gain by enlarging their images to 448 pixels or more: a descriptor then
# describes a part of the bird, where at 224 pixels it could see most of the picture.
#
# ### Descriptors can be compared
#
# The same filters act at every location, so two descriptors are comparable wherever they come from.
# Take the marked descriptor $q$, and draw the cosine
# $q^\top x_i / (\lVert q \rVert \lVert x_i \rVert)$ over its own image and several others.

# %%
cosines = F.cosine_similarity(x, x[0, place], dim=-1)
titles = [
    f"{label}\nbest cosine {best:.2f}"
    for label, best in zip(rows["label"], cosines.amax(1), strict=True)
]
study.show(figures.overlays(images, titles, cosines), "01_similarity")

# %% [markdown]
# Each map turns yellow at that image's best matches for $q$. It finds every bird, wherever that
# sits and whichever way it faces. It finds some insects too, but its closest match is in the bird
# of its own species. This suggests treating the descriptors as a **set**: what is in the image
# matters, and where it is does not.
#
# ## Three ways from descriptors to a class
#
# **Fully connected layers (`fc`).** VGG-16's own answer is to flatten the map and multiply by a
# matrix. Split that matrix into one block $A_i$ for each location. With a bias $b$, the layer's
# output is
#
# $$
# h = \sum_{i=1}^N A_i x_i + b.
# $$
#
# Each location has weights of its own. A stripe learned in the top left corner must be learned
# again in the bottom right, and $N$ is fixed for ever: VGG's first such layer expects $7 \times 7$
# locations, which is what a last pooling leaves of a 224-pixel image. This is Kong's FC-VGG16, and
# they run it at that size. **At any other size our `fc` averages the map to 7 × 7**, so that it can
# share its descriptors with every other method; set `image_size=224` for Kong's setting.
#
# **The same layers, slid over the map (`fc-conv`).** A matrix that reads $7 \times 7$ locations is
# a convolution with a $7 \times 7$ kernel, evaluated once. On a larger map it can be evaluated at
# every offset, and the results averaged. This is the row called VGG-16 in Nakka's Table 1. Where
# the map is no larger than the kernel there is one offset, and `fc-conv` computes what `fc` does.

# %%
large = torch.randn(1, 5, 9, 9, dtype=torch.float64)
matrix = torch.randn(3, 5 * 7 * 7, dtype=torch.float64)

windows = [large[0, :, i : i + 7, j : j + 7].flatten() for i in range(3) for j in range(3)]
window_by_window = torch.stack([matrix @ window for window in windows]).mean(0)
assert_close(F.conv2d(large, matrix.view(3, 5, 7, 7)).mean((0, 2, 3)), window_by_window)

# %% [markdown]
# **Global average pooling (`gap`).** Now insist that position shall not matter. If swapping any two
# descriptors is to leave $h$ unchanged, all the blocks must be equal. Write $A_i = A / N$, and
#
# $$
# h = A \left( \frac{1}{N} \sum_{i=1}^N x_i \right) + b.
# $$
#
# So the mean is not one choice among many: every linear function that ignores order is a function
# of the mean. A function that turns a set of any size into one vector of fixed length is a
# **pooling**. Every pooling in this book starts from a weighted sum of some function $\phi$ of the
# descriptors,
#
# $$
# \sum_{i=1}^N w_i \, \phi(x_i), \qquad w_i \ge 0, \quad \sum_{i=1}^N w_i = 1,
# $$
#
# and `gap` is the plainest: $\phi(x) = x$ and $w_i = 1 / N$.

# %%
one = x[:1].double()
N = one.shape[1]
pool = nn.AveragePool()

assert_close(pool(one)[0], sum(one[0, i] / N for i in range(N)))
assert_close(pool(one[:, torch.randperm(N)]), pool(one))  # order does not matter

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
scores = Block("Classifier", "C scores", "learned")
diagram = pipeline(
    [None, None, Block("Shrink", "to 7 × 7"), Block("fc6, fc7", "once", "backbone"), scores],
    [
        Block("Image", kind="data"),
        Block("Backbone", "N descriptors\nof length D", "backbone"),
        Block("Slide fc6, fc7", "at every offset", "backbone"),
        Block("Average", "over offsets"),
        scores,
    ],
    [None, None, Block("Pool", "Σ xᵢ / N"), Block("Unit length", "D numbers"), scores],
    links=[("Backbone", "Shrink"), ("Backbone", "Pool")],
    title="Three baselines: fc (top), fc-conv (middle) and gap (bottom)",
)
study.show(diagram, "01_baselines")

# %% [markdown]
# ## Training the baselines
#
# `fc6` and `fc7` are VGG's two hidden fully connected layers, with their ImageNet weights. In all
# three models we scale the last vector to unit length and fit a linear classifier to it, with one
# score for each class $c = 1, \dots, C$. The package's [default recipe](../docs/methods.md) fits it
# as a *support vector machine* (SVM), which [chapter 5](05_bilinear_svm.ipynb) derives. Until then
# it is enough to know that an SVM is a linear layer, trained on another loss than cross-entropy.
#
# A test image's scores are averaged with its mirror image's. Other backbones have no `fc6`, so for
# them only `gap` is run.

# %%
is_vgg = gap.spec.backbone.startswith("vgg")
methods = ["fc", "fc-conv", "gap"] if is_vgg else ["gap"]
live = study.compare(methods)

sources = [("kong", "Table 2"), ("nakka", "Table 1"), ("nakka", "Table 5")]
published = pd.concat([records.published(*source) for source in sources])
study.show(plots.accuracies(comparisons.panels(data, live, published), methods), "01_accuracy")
print(f"Guessing would score {1 / len(data.classes):.1%}")

# %% [markdown]
# The plain mean holds its own against two layers of over a hundred million weights. It wins on the
# specimens, and on cars by 57.4% to 51.3%. At 224 pixels there is no room to slide, so `fc` and
# `fc-conv` tie. On the larger pictures of real birds sliding pays, and `fc-conv` leads `gap` by
# 75.9% to 72.3%.
#
# **Live** numbers were computed just now. **Recorded** ones come from this code on photographs.
# **Published** ones are the papers', with the backbone fine-tuned: `fc` from Kong's Table 2, and
# `fc-conv` and `gap` from Nakka's Tables 1 and 5. The panels differ in data and in training, so
# compare their patterns and not their values. Each bar is a 95% interval for the luck of the draw
# of test images.
#
# ## What the mean sees, and what it forgets
#
# Because `gap` is linear up to its rescaling, its score can be shared out among the locations. Let
# $\bar{x}$ be the mean descriptor, $t_c$ the classifier's weights for class $c$, and $b$ that
# class's bias. Its score is
#
# $$
# t_c^\top \frac{\bar{x}}{\lVert \bar{x} \rVert} + b
# = \frac{1}{N} \sum_{i=1}^N \frac{t_c^\top x_i}{\lVert \bar{x} \rVert} + b.
# $$
#
# Every location casts a vote, and the score is their mean plus the bias. Drawn on the grid, the
# votes are the *class activation map* of Zhou et al.

# %%
classifier = gap.head.classifier
votes = x @ classifier.weight.cpu().T / x.mean(1).norm(dim=-1)[:, None, None]  # [B, N, C]
assert_close(votes.mean(1) + classifier.bias.cpu(), gap.head(raw).cpu(), atol=1e-3, rtol=1e-3)

for_truth = votes[range(len(rows)), :, rows["target"].tolist()]
study.show(figures.overlays(images, list(rows["label"]), for_truth), "01_votes")

# %% [markdown]
# The votes for the true class come mostly from the bird. Votes against it are not drawn. The
# formula has two weaknesses, and the book follows both.
#
# 1. **The mean blends everything.** A red wing with a black head can average to the same vector as
#    a black wing with a red head. The cure is a richer $\phi$: residuals to a codebook in
#    [chapter 2](02_soft_vlad.ipynb), and products of channels in
#    [chapter 5](05_bilinear_svm.ipynb).
# 2. **Every location has the same weight**, a leaf as much as a beak. The cure is to learn the
#    $w_i$, which is attention: [chapter 3](03_attention.ipynb).
#
# ## The answer
#
# What is left is a set of $N$ descriptors of length $D$, each of a wide patch. They can be compared
# wherever they come from, so a classifier need not care about their order. But a linear function
# that ignores order sees only their mean. To see more we need a non-linear $\phi$, or weights that
# depend on the image.
#
# ## Exercises
#
# **1.** Let four channels stand for *red*, *black*, *wing* and *head*. Write the two birds of the
# first weakness as two descriptors each, and show that `gap` cannot tell them apart. Find a $\phi$
# that can.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# Each bird has one of every feature, so the means agree. The outer product φ(x) = x xᵀ records
# which features fire at the same place: red with wing in one bird, red with head in the other.
red, black, wing, head = torch.eye(4, dtype=torch.float64)
two = torch.stack([red + wing, black + head, black + wing, red + head]).view(2, 2, 4)
assert_close(pool(two)[0], pool(two)[1])

products = pool((two[..., :, None] * two[..., None, :]).flatten(2))
assert not torch.allclose(products[0], products[1])

# %% [markdown]
# **2.** Take as $q$ the *longest* descriptor of the first image, or the *shortest*. Predict where
# each one's matches lie in the other images. Then draw the cosines again.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# A long descriptor belongs to something that ImageNet taught, a bird or an insect, and matches its
# like. A short one is background and matches all over. A cosine ignores length, as VLAD will.
lengths = x[0].norm(dim=-1)
chosen = {"like the longest": int(lengths.argmax()), "like the shortest": int(lengths.argmin())}
likeness = {name: F.cosine_similarity(x, x[0, i], dim=-1) for name, i in chosen.items()}
study.show(figures.map_rows(images, list(rows["label"]), likeness), "01_other_queries")
assert likeness["like the longest"][0].argmax() == lengths.argmax()  # it finds itself

# %% [markdown]
# **3.** A model with accuracy $p$, tested on $n$ images, has a standard error of
# $\sqrt{p (1 - p) / n}$, and a 95% interval reaches about 1.96 of those to each side. How many test
# images pin an accuracy of 80% down to one point each way? Check with `results.accuracy`, and
# compare with the table of datasets.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# Solve 1.96 √(p (1 − p) / n) = 0.01 for n. It takes about as many images as CUB's whole test set,
# so a lead of a few tenths of a point in a published table is weak evidence.
needed = round(0.8 * 0.2 * (1.96 / 0.01) ** 2)
interval = results.accuracy((torch.arange(needed) < 0.8 * needed).numpy())
assert abs((interval["high"] - interval["low"]) / 2 - 0.01) < 1e-4
print(f"{needed:,} test images")

# %% [markdown]
# ## References
#
# - K. K. Nakka and M. Salzmann. *Deep attentional structured representation learning for visual
#   recognition.* BMVC 2018.
# - S. Kong and C. Fowlkes. *Low-rank bilinear pooling for fine-grained classification.* CVPR 2017.
# - K. Simonyan and A. Zisserman. *Very deep convolutional networks for large-scale image
#   recognition.* ICLR 2015.
# - B. Zhou, A. Khosla, A. Lapedriza, A. Oliva and A. Torralba. *Learning deep features for
#   discriminative localization.* CVPR 2016.
# - C. Wah, S. Branson, P. Welinder, P. Perona and S. Belongie. *The Caltech-UCSD Birds-200-2011
#   dataset.* 2011.
