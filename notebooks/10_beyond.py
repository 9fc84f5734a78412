# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 10. Is pooling still worth it?
#
# Both papers build on VGG-16, a network of 2014. Today you would take a stronger pretrained
# backbone, freeze it, and fit a linear classifier to its usual output: a *linear probe*. (For a
# CNN, that output is the mean descriptor.) Does a clever pooling add anything to that? In this
# chapter we join the two papers, add one later idea, the matrix square root, and change the
# backbone. Then we let the network look twice. Every result stands beside the probe on the same
# backbone, because the gain over it is all that the pooling can take credit for. The diagram shows
# the parts of the head; the attention, the matrix root and the class token can each be left out.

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
backbones = ["dinov2", "convnext"]
width = 256  # principal axes that these backbones' descriptors are reduced to
small_widths = [32, 64, 96]  # the candidates for a small head
megabytes = 1.0  # the most that a small head may weigh

# %% tags=["set-up"]
import matplotlib.pyplot as plt
import pandas as pd
import torch
from torch.testing import assert_close

from companion import book, nn
from companion.book.evidence import comparisons, records
from companion.book.figures import plots, standings
from companion.book.figures.diagrams import Block, pipeline
from companion.datasets.images import read_view
from companion.features import second_look
from companion.methods.spec import AUTO_OPTIONS, specify
from companion.model.explain import as_map, as_pixels
from companion.training import left_out, svm

book.use_theme()
study = book.Study(book.read_parameters(globals()))

# %% tags=["diagram"] jupyter={"source_hidden": true}
# The code of the diagram
figure = pipeline(
    [None, None, Block("Attention", "weights w", "learned")],
    [
        Block("Backbone", "frozen", "backbone"),
        Block("Descriptors", "N × D", "data"),
        Block("Gram matrix", "G, weighted"),
        Block("Matrix root", "√G"),
        Block("Signed root,\nunit length"),
        Block("Classifier", "C scores", "learned"),
    ],
    [*[None] * 5, Block("Class token", "of a transformer", "data")],
    links=[
        ("Descriptors", "Attention"),
        ("Attention", "Gram matrix"),
        ("Backbone", "Class token"),
        ("Class token", "Classifier"),
    ],
    title="Three optional additions to bilinear pooling: attention, a matrix root, a class token",
)
study.show(figure, "10_model")

# %% [markdown]
# ## Attention meets second order
#
# Attention ([chapter 3](03_attention.ipynb)) makes weights $w_i \ge 0$ that sum to one over the $N$
# places. Nakka and Salzmann put them into VLAD's sum (their Eq. 6). Bilinear pooling is a sum over
# the descriptors $x_i \in \mathbb{R}^D$ too, so it takes them in the same way:
#
# $$
# G = \sum_i w_i x_i x_i^\top = \sum_i (\sqrt{w_i}\, x_i)(\sqrt{w_i}\, x_i)^\top.
# $$
#
# This is the plain Gram matrix of rescaled descriptors, so all that Kong and Fowlkes derive still
# holds. With $W = U_+ U_+^\top - U_- U_-^\top$ (their Eq. 4) and
# $\operatorname{tr}(U U^\top x x^\top) = \lVert U^\top x \rVert^2$, a class's score becomes a
# weighted vote of the places:
#
# $$
# \operatorname{tr}(W G) + b
# = \sum_i w_i \big( \lVert U_+^\top x_i \rVert^2 - \lVert U_-^\top x_i \rVert^2 \big) + b.
# $$

# %%
torch.manual_seed(0)
x = torch.randn(1, 40, 8, dtype=torch.float64)
w = torch.rand(1, 40, dtype=torch.float64).softmax(1)
G = sum(w_i * torch.outer(x_i, x_i) for w_i, x_i in zip(w[0], x[0], strict=True))
assert_close(nn.gram(x, w)[0], G)

layer = nn.LowRankBilinear(8, 3, rank=4, projection=None, normalize="none").double()
plus, minus = layer.factors.chunk(2, dim=-1)
votes = (x @ plus).square().sum(-1) - (x @ minus).square().sum(-1)  # [C, N]
assert_close(layer(x, w)[0], votes @ w[0] + layer.bias)

# %% [markdown]
# These are the methods `att-bilinear` and `att-lrbp`. There is a reason to expect little of them on
# a CNN: $x_i x_i^\top$ already weighs a place by $\lVert x_i \rVert^2$, and
# [chapter 9](09_what_it_sees.ipynb) measured how well a descriptor's magnitude alone finds the
# object. A transformer normalises each patch's descriptor, which evens out their lengths and so
# weakens that free attention.
#
# ## The matrix square root
#
# Write $G = Q \operatorname{diag}(\sigma_j) Q^\top$, with orthonormal eigenvectors in $Q$ and
# eigenvalues $\sigma_j \ge 0$. A texture that covers a hundred places gives its direction a hundred
# times the eigenvalue of an equally strong mark that covers one, although the mark may be what
# names the species. The signed root of [chapter 5](05_bilinear_svm.ipynb) damps large *entries*,
# which cures this only for patterns that lie along one channel. To damp large *directions*, Lin and
# Maji take
#
# $$
# G^{1/2} = Q \operatorname{diag}(\sqrt{\sigma_j})\, Q^\top.
# $$
#
# An eigendecomposition for each image is slow, and its gradient blows up when two eigenvalues meet.
# We can get by with matrix products alone.
#
# **For one number.** (In this section $a$, $r$ and $y$ are plain numbers, and not an assignment, a
# rank and a label.) To find $r = 1 / \sqrt a$, apply Newton's method to $f(r) = r^{-2} - a$, whose
# slope is $-2 r^{-3}$:
#
# $$
# r \leftarrow r - \frac{r^{-2} - a}{-2 r^{-3}} = r \, \frac{3 - a r^2}{2}.
# $$
#
# No division by a variable is left. Carry $y = a r$ along, which tends to $a / \sqrt a = \sqrt a$.
# Then $a r^2 = r y$, and both are multiplied by the same factor: $t = (3 - r y) / 2$,
# $y \leftarrow y t$, $r \leftarrow t r$, starting from $y = a$ and $r = 1$.
#
# **Why it converges.** Let $e = 1 - r y$ be the error, so that $t = 1 + e / 2$. After a step it is
#
# $$
# 1 - (1 - e)(1 + e / 2)^2 = \frac{3 e^2 + e^3}{4}.
# $$
#
# For $0 < a \le 1$ the error starts in $[0, 1)$, where this is at most $e^2$. So $e \to 0$, and
# $r y = a r^2 \to 1$. For $a = 0$, $y$ stays at 0, which is already the root.
#
# **For a matrix.** Put $A = G / \lVert G \rVert_F$, whose eigenvalues lie in $[0, 1]$ because
# $\lVert G \rVert_F^2 = \sum_j \sigma_j^2$. Start from $Y = A$ and $R = I$, the identity, and
# repeat
#
# $$
# T = \tfrac12 (3 I - R Y), \qquad Y \leftarrow Y T, \qquad R \leftarrow T R.
# $$
#
# Each of these matrices is a polynomial in $A$ and so has $A$'s eigenvectors. In that basis all are
# diagonal, and the scalar iteration runs on every eigenvalue at once. This is the *Newton-Schulz*
# iteration. At the end we undo the scaling: $G^{1/2} \approx \sqrt{\lVert G \rVert_F}\, Y$.


# %%
def newton_schulz(G, steps):
    identity = torch.eye(len(G), dtype=G.dtype)
    Y, R = G / G.norm(), identity
    for _ in range(steps):
        T = (3 * identity - R @ Y) / 2
        Y, R = Y @ T, T @ R
    return G.norm().sqrt() * Y


sigma, Q = torch.linalg.eigh(G)
assert_close(newton_schulz(G, 15), Q @ sigma.sqrt().diag() @ Q.T)
assert_close(nn.matrix_sqrt(G, steps=5), newton_schulz(G, 5))

# %%
a = torch.logspace(-6, 0, 100, dtype=torch.float64)
figure, axes = plt.subplots(figsize=(6, 3.4))
axes.loglog(a, a, ":", color="0.5", label="no root")
for steps in (2, 5, 8):
    roots = nn.matrix_sqrt(a.diag(), steps).diagonal()
    axes.loglog(a, roots, label=f"{steps} steps")
axes.loglog(a, a.sqrt(), "--", color="black", label="exact root")
axes.set(
    xlabel="eigenvalue before", ylabel="eigenvalue after", title="Large eigenvalues come first"
)
axes.legend()
study.show(figure, "10_newton_schulz")

# %% [markdown]
# Each curve follows the exact root for large eigenvalues, and peels away to run parallel to "no
# root" for small ones. Stopping early therefore evens out the strong directions without raising the
# faintest as far as the exact root would. `matrix_sqrt=True` takes five steps, before the usual
# signed root and unit length.
#
# ## On the papers' backbone
#
# Neither paper has a schedule for these models, so this chapter uses the package's own recipe, on
# frozen backbones, at every profile.

# %%
own = {"recipe": "default", "tune": "head"}
runs = [study.run(m, **own) for m in ("probe", "bilinear", "att-bilinear", "lrbp", "att-lrbp")]
runs.append(study.run("bilinear", matrix_sqrt=True, **own))
live = records.live_title(study.data)
study.show(standings.over_the_probe(comparisons.gains(pd.DataFrame(runs)), live), "10_combined")

# %% [markdown]
# A dot is a model's accuracy less the probe's, and its line is the paired 95% interval. On the
# right are the accuracy itself and the size of the head. Full bilinear pooling is well ahead of the
# probe. The specimens are synthetic, so the finer order is left to the photographs at the chapter's
# end.
#
# ## Modern backbones
#
# **ConvNeXt** is a convolutional network, and its last map is a set of descriptors as VGG's is. Its
# probe classifies their mean. **DINOv2** is a vision transformer trained without labels. It cuts
# the image into patches of 14 pixels and gives a descriptor for each, and one more vector, the
# *class token*, that has gathered from all of them. Its probe classifies that token.
#
# The token is a pooling already, and a well-trained one, so there is no need to choose. With
# `class_token=True` the classifier reads the pooled vector $z$ and the token $q$ side by side, each
# at unit length. The inner product of two images is then $z^\top z' + q^\top q'$, and the SVM uses
# the sum of two kernels.
#
# ### Attention with nothing to learn
#
# The token can also say where to look. It describes the image's subject, in the same space as the
# patches, so patches of the subject should resemble it more than those of the background do.
# `token_attention=β` turns that into pooling weights:
#
# $$
# w_i = \frac{e^{\beta \cos(x_i, q)}}{\sum_j e^{\beta \cos(x_j, q)}}.
# $$
#
# Here $\beta$ is a sharpness, like chapter 2's $\alpha$, and $\beta = 0$ gives uniform weights.
# These weights never see a label, so unlike chapter 3's they cannot overfit a small training set.

# %%
beta, q = AUTO_OPTIONS["token_attention"], torch.randn(8, dtype=torch.float64)
likeness = torch.stack([(beta * (x_i @ q) / (x_i.norm() * q.norm())).exp() for x_i in x[0]])
assert_close(nn.token_attention(x, q[None], beta)[0], likeness / likeness.sum())

# %% [markdown]
# ### A second look
#
# Weights can only favour descriptors that exist. If the bird fills a tenth of the picture, a few
# patches cover its head, and no weighting brings back the ring around its eye. So apply Nakka and
# Salzmann's idea to the *pixels*: glance at a small copy of the image, find the subject, and spend
# the real pass on that region alone, cut from a copy with twice the detail.
#
# In a transformer's last block the class token attends to the patches, which gives a map $g$ for
# free. Subtract its median and drop what is negative, so that an even background counts for
# nothing. Read what is left as a distribution over positions, with mean $\mu$ and standard
# deviation $s$ on each axis. The region is $\mu \pm 2 s$, moved back inside the view if need be. A
# subject that fills over half of the view gains little from a crop, and is seen whole.


# %%
def region(gaze):  # [side, side] -> the centre and the half-sides, as (x, y) from −1 to 1
    mass = (gaze - gaze.median()).relu()
    margins = torch.stack([mass.sum(0), mass.sum(1)]) / mass.sum()
    places = (2 * torch.arange(len(gaze)) + 1) / len(gaze) - 1
    centre = margins @ places
    spread = (margins * (places - centre[:, None]).square()).sum(1).sqrt()
    half = (second_look.SPREAD * spread).clamp(second_look.SMALLEST, 1)
    if half.prod() > second_look.LARGEST:
        half = torch.ones(2)
    return torch.stack([centre.clamp(half - 1, 1 - half), half])


sized = {"backbone": "dinov2", "image_size": study.settings.image_size, **own}
twice = study.fit("auto", study.data.subset(2, 2), second_look=True, **sized)
vit, rows = twice.backbone, study.data.test.groupby("target").head(1).head(5)
views = [read_view(row.path, row.crop, vit.size, twice.spec.resize) for row in rows.itertuples()]
pixels = torch.cat([as_pixels(twice, view) for view in views])
gazes = vit.glance(pixels).cpu()
regions = torch.stack([region(torch.from_numpy(gaze)) for gaze in as_map(gazes)])
assert_close(regions, second_look.region(gazes), atol=1e-4, rtol=0)

# %%
corners = (torch.cat([regions[:, 0] - regions[:, 1], regions.sum(1)], 1) + 1) / 2
middles = (torch.cat([-regions[:, 1], regions[:, 1]], 1) + 1) / 2
crops = [
    view.resize((224, 224), box=(vit.size * box).clamp(0, vit.size).tolist())
    for boxes in (corners, middles)
    for view, box in zip(views, boxes, strict=True)
]
titles = [name for name in ("glance", "second look", "control: the middle") for _ in views]
figure = plots.gallery(views + crops, titles, [*as_map(gazes), *[None] * len(crops)], len(views))
for ax, box in zip(figure.axes, corners.tolist(), strict=False):
    plots.outline(ax, box)
study.show(figure, "10_second_look")

# %% [markdown]
# The token finds the bird with no label to guide it, and the second look holds it whole, where a
# crop of the same size from the middle can cut off its head. In the first picture its attention is
# spread wide, so all of the view is kept. The glance has a quarter of the patches, and both looks
# together cost far less than an image and its mirror.
#
# The second look has a map $g$ of its own, and that makes better pooling weights than the cosines
# do: it is what the network itself chose to read. With `second_look=True` the backbone scales each
# patch by $\sqrt{N g_i}$, for $g$ that sums to one. By this chapter's first equation, the plain
# Gram matrix of what it returns is then the weighted one.

# %%
weighed = second_look.weigh(x, w)
assert_close(nn.gram(weighed)[0], G)

# %% [markdown]
# ### Squares in place of the hinge
#
# [Chapter 5](05_bilinear_svm.ipynb)'s SVMs are trained one class at a time and then compared, yet
# nothing puts their scores on one scale: each rests on its own few support vectors. Charge
# $(y_n - \theta^\top z_n - b)^2$ in place of the hinge, and every image counts for every class.
# With weight $\kappa$ on that loss, as before, the gradients vanish where
#
# $$
# \theta = \sum_n \gamma_n z_n, \qquad \sum_n \gamma_n = 0, \qquad
# \gamma_n = 2 \kappa \, (y_n - \theta^\top z_n - b),
# $$
#
# the last being just a name for the scaled residual. Put the first into it, and call the kernel
# $\Gamma_{n n'} = z_n^\top z_{n'}$. What is left is linear in $\gamma$ and $b$:
#
# $$
# \Big( \Gamma + \frac{I}{2 \kappa} \Big) \gamma + b \, \mathbf{1} = y, \qquad
# \mathbf{1}^\top \gamma = 0.
# $$
#
# This is ridge regression, or the *least-squares SVM* (`svm_loss="squares"`). The matrix is the
# same for every class, so one factorisation serves them all.

# %%
z, labels, kappa = torch.randn(12, 30, dtype=torch.float64), torch.arange(12) % 3, 10.0
everyone = torch.ones(12, dtype=torch.bool).numpy()
gamma, b = svm.solve_squares((z @ z.T).numpy(), labels.numpy(), 3, kappa, everyone)

theta = (torch.tensor(gamma[0]) @ z).requires_grad_()
bias, y = torch.tensor(b[0], requires_grad=True), 2.0 * (labels == 0) - 1
objective = theta @ theta / 2 + kappa * (y - z @ theta - bias).square().sum()
for slope in torch.autograd.grad(objective, [theta, bias]):
    assert_close(slope, torch.zeros_like(slope))

# %% [markdown]
# Squares bring a gift. Let $H$ be the upper left block of that system's inverse, so that
# $\gamma = H y$. Had image $n$ been left out of training, its residual would be exactly
# $\gamma_n / H_{nn}$. So one inverse scores every training image as if it were new.

# %%
kernel = (z @ z.T).numpy()
at_once = left_out.left_out(kernel, labels.numpy(), kappa, groups=torch.arange(12).numpy())
for n in range(12):
    gamma, b = svm.solve_squares(kernel, labels.numpy(), 3, kappa, (torch.arange(12) != n).numpy())
    assert_close(at_once[n], gamma @ kernel[n] + b)

# %% [markdown]
# With `svm_c=None` the package chooses $\kappa$ this way for each dataset, and with it the weight
# of the pooled kernel beside the token's. That weight may be zero, which leaves the probe.
#
# ### Putting it together
#
# Two details remain. The pooled matrix grows as $D^2$, so `reduce=m` first projects the descriptors
# on their $m$ principal axes: Kong and Fowlkes's projection $P$, left at its start. And the signed
# root was made for rectified channels, each of which detects something. A principal axis has no
# such meaning, and its entries lie on both sides of zero, where a root enlarges noise most. So
# after the matrix root we leave it out (`signed_root=False`). We call the sum of these choices
# `auto`. On DINOv2 it takes the second look. On a CNN, which has no token, it does without the
# options that use one. These backbones find the specimens easy, so ten of each class will do, for
# training and for testing.

# %%
data = study.data.subset(per_class=10) if study.data.protocol.synthetic else study.data
modern, rooted = [], {}
for name in backbones:
    rooted[name] = {"backbone": name, "image_size": study.settings.image_size or 224, **own}
    modern.append(study.run("probe", data, **rooted[name]))
    modern.append(study.run("auto", data, reduce=width, **rooted[name]))

# %% [markdown]
# ## A small head, chosen honestly
#
# For $C$ classes the head stores $D m$ numbers for the projection, and for each class one triangle
# of $m(m + 1) / 2$ weights, a bias, and $D$ weights for the token. Which $m$ should we take?
#
# It is tempting to try several and report the best test accuracy. That figure would be too high,
# since the best of several noisy scores is partly the luckiest. `data.validation()`
# sets a fifth of the *training* images aside as a stand-in test set. We choose there, taking the
# most accurate head no larger than the parameter `megabytes`. Then we train again on all the
# training images, and score the real test set once.

# %%
validation, tried = data.validation(), []
for m in small_widths:
    model = study.fit("auto", validation, reduce=m, **rooted[backbones[0]])
    tried.append(
        {"reduce": m, "megabytes": model.head.megabytes, "held_out": model.score(validation)}
    )
tried = pd.DataFrame(tried)
study.keep(tried, "10_small_heads")

light = tried[tried["megabytes"] <= max(megabytes, tried["megabytes"].min())]
choice = int(light.loc[light["held_out"].idxmax(), "reduce"])
modern.append(study.run("auto", data, reduce=choice, **rooted[backbones[0]]))
print(f"Chosen on {len(validation.test)} held-out training images: reduce={choice}.")
if tried["megabytes"].min() > megabytes:
    print(f"No candidate is under {megabytes:g} MB for this many classes, so that is the smallest.")
book.in_percent(tried.set_index("reduce"), "held_out")

# %%
study.show(standings.over_the_probe(comparisons.gains(pd.DataFrame(modern)), live), "10_modern")

# %% [markdown]
# Pooling lifts ConvNeXt well above its mean descriptor. On DINOv2 it is about two points ahead of
# the token alone, which so few images can't tell from chance. The small heads tie on theirs, and
# the smallest is taken.
#
# ## What `auto` stands for
#
# `companion.fit(data)` uses the method `auto`. Here it is, read from the package. If you change a
# setting for your own images, choose it on `data.validation()` as above.

# %%
auto = specify(study.data, "auto")
print(f"{auto.method} on {auto.backbone} at {auto.image_size} px")
pd.Series(AUTO_OPTIONS, name="value", dtype=object).to_frame().T

# %% [markdown]
# ## On photographs
#
# These are the runs recorded in `data/results/`, drawn in the same way, all with frozen backbones.
# Each saw ImageNet in its pretraining, and ImageNet shares some photographs with CUB's test
# set, which may flatter them there. Where a dataset has several probes, the best one is shown.

# %%
recorded = {run: comparisons.gains(table) for run, table in records.recorded().items()}
for run, table in recorded.items():
    if len(table):
        study.show(standings.over_the_probe(table, f"Recorded: {run}"), f"10_recorded_{run}")

# %% [markdown]
# The answer depends on the task. Among cars, pooling the patches halves the probe's errors. Among
# these birds it lifts ConvNeXt by 4.8 points, but only to where DINOv2's class token already
# stands. On DINOv2, pooling alone is a point behind that token. The second look brings `auto` to
# 91.3%, against the probe's 90.8%, with under half of the arithmetic, though a lead so small may be
# chance. On VGG-16, learned attention lowers the accuracy of both second-order methods.
#
# The second look gains most where a few patches decide. On cartons that differ by their lettering
# it is [about ten points ahead of the probe](../docs/methods.md#a-second-look).
#
# The last figure sets the papers' methods beside `auto`: what each head costs, and what it
# scores on the birds. An accuracy there is uncertain by about two points each way.

# %%
birds = records.recorded()["CUB-50"]
study.show(
    standings.sizes(comparisons.contenders(birds), "Recorded: CUB-50, frozen backbones"), "10_sizes"
)

# %% [markdown]
# ## What we learned
#
# - Attention only makes weights, so it composes with second-order pooling with no new algebra.
#   Whether it helps is a question for the data.
# - The matrix square root evens out directions, where the signed root evens out entries. A few
#   matrix products approximate it.
# - A pooling's worth is its paired gain over a probe on the same backbone, at the same size.
# - Pooling is still worth it where the backbone's own summary misses the details, as on cars.
# - Settings are chosen on held-out training images. The test images are for reporting.
#
# ## Exercises
#
# **1.** Rotate every descriptor by an orthogonal matrix $O$. Show that the matrix root of the new
# Gram matrix is $O G^{1/2} O^\top$, and that the signed root has no such property.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 1
# OGOᵀ has G's eigenvalues and rotated eigenvectors. The signed root depends on the channels chosen.
turn = torch.linalg.qr(torch.randn(8, 8, dtype=torch.float64)).Q
assert_close(nn.matrix_sqrt(turn @ G @ turn.T), turn @ nn.matrix_sqrt(G) @ turn.T)
assert not torch.allclose(nn.signed_sqrt(turn @ G @ turn.T), turn @ nn.signed_sqrt(G) @ turn.T)

# %% [markdown]
# **2.** By what factor do five steps multiply a very small eigenvalue of $A$? The exact root
# multiplies $10^{-10}$ by $10^5$.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 2
# While ry is near zero, t is 3/2 at every step, so the factor is 1.5⁵, about 7.6.
faint = torch.tensor([1, 1e-10], dtype=torch.float64).diag()
assert_close(nn.matrix_sqrt(faint, steps=5)[1, 1].item() / 1e-10, 1.5**5, rtol=1e-6, atol=0)

# %% [markdown]
# **3.** Shrink a bird to half its size, and put it in one corner of a grey picture. Predict the
# region of the second look, and then see it with `twice.explain`.

# %% tags=["solution"] jupyter={"source_hidden": true, "outputs_hidden": true}
# Solution 3
# The region follows the bird into its corner, so the second look sees it much as before.
small = views[0].resize((vit.size // 2,) * 2)
corner = views[0].point(lambda _: 128)
corner.paste(small)
seen = twice.explain(corner)
left, top, right, bottom = seen.region
assert left + right <= 1.01 and top + bottom <= 1.01  # its centre is not in the empty part
figure = plots.gallery([corner])
plots.outline(figure.axes[0], seen.region)
study.show(figure, "10_corner")

# %% [markdown]
# ## References
#
# - T.-Y. Lin and S. Maji. *Improved bilinear pooling with CNNs.* BMVC 2017.
# - P. Li, J. Xie, Q. Wang and Z. Gao. *Towards faster training of global covariance pooling
#   networks by iterative matrix square root normalization.* CVPR 2018.
# - J. A. K. Suykens and J. Vandewalle. *Least squares support vector machine classifiers.* Neural
#   Processing Letters 9, 1999.
# - N. J. Higham. *Functions of Matrices: Theory and Computation.* SIAM, 2008.
# - Z. Liu et al. *A ConvNet for the 2020s.* CVPR 2022.
# - M. Oquab et al. *DINOv2: learning robust visual features without supervision.* TMLR 2024.
