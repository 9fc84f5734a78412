"""Each layer's forward and backward pass, against its best plain form under the same autocast.

    python -m benchmarks.layers [--images FOLDER] [--only NAME] [--frozen] [--precision P]

The targets apply to VGG-16's conv5_3 features of eight images. At the other shapes, which hold
synthetic descriptors, and with a batch of one, the target is to be no slower. The longest maps
come two to a batch, and the widest full bilinear has 12 classes, to fit in a laptop's memory.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import companion
from benchmarks.timing import close, compare
from companion import nn
from companion.system.runtime import PRECISIONS, Runtime, choose

CLASSES = 200
BATCH = 8


@dataclass(frozen=True)
class Case:
    """Two ways to map descriptors [B, N, D] to one result, and the parameters they train."""

    ours: Callable[[Tensor], Tensor]
    baseline: Callable[[Tensor], Tensor]
    parameters: Sequence[Tensor] = ()


def plain_root(z: Tensor) -> Tensor:
    return F.normalize(z.sign() * (z.abs() + 1e-12).sqrt())


def sketch(x: Tensor) -> Case:
    layer = nn.TensorSketch(x.shape[2]).to(x.device)
    size = layer.out_features

    def baseline(x: Tensor) -> Tensor:
        one, two = (
            torch.fft.rfft(
                x.new_zeros(*x.shape[:2], size).scatter_add_(2, bins.expand_as(x), x * signs)
            )
            for bins, signs in zip(layer.hashes.long(), layer.signs, strict=True)
        )
        return plain_root(torch.fft.irfft((one * two).mean(1), size))

    return Case(layer, baseline)


def maclaurin(x: Tensor) -> Case:
    layer = nn.RandomMaclaurin(x.shape[2]).to(x.device)
    one, two = layer.signs.float()
    return Case(layer, lambda x: plain_root(((x @ one) * (x @ two)).mean(1)))


def bilinear(x: Tensor) -> Case:
    layer = nn.BilinearPool(x.shape[2]).to(x.device)
    # At D = 2,048, 200 full classifiers and their gradients would take 6.7 GB.
    classes = min(CLASSES, CLASSES * 512**2 // x.shape[2] ** 2)
    half = torch.randn(classes, layer.out_features, device=x.device, requires_grad=True)
    full = layer.unfold(half.detach()).flatten(1).requires_grad_()

    def baseline(x: Tensor) -> Tensor:
        # The features are rectified, so the root needs no sign; L2 makes 1 / N needless.
        return F.linear(F.normalize((torch.bmm(x.mT, x).flatten(1) + 1e-12).sqrt()), full)

    return Case(lambda x: F.linear(layer(x), half), baseline, [half, full])


def lrbp(x: Tensor) -> Case:
    layer = nn.LowRankBilinear(x.shape[2], CLASSES, normalize="none").to(x.device)

    def baseline(x: Tensor) -> Tensor:
        # On channels-last descriptors, a 1 × 1 convolution is a matrix product.
        responses = x @ layer.projection @ layer.factors.transpose(0, 1).flatten(1)
        energy = (responses.square().sum(1) / x.shape[1]).view(len(x), CLASSES, 2, -1).sum(-1)
        return energy[..., 0] - energy[..., 1] + layer.bias

    return Case(layer, baseline, list(layer.parameters()))


def started_vlad(x: Tensor) -> nn.NetVLAD:
    """A codebook from three rounds of k-means, so that assignments are as sharp as in training."""
    layer = nn.NetVLAD(x.shape[2]).to(x.device)
    points = F.normalize(x.flatten(0, 1))
    centres = points[torch.randperm(len(points))[: layer.words]]
    for _ in range(3):
        members = F.one_hot(torch.cdist(points, centres).argmin(1), layer.words).float()
        centres = members.T @ points / members.sum(0).clamp_min(1).unsqueeze(1)
    # A codeword that equals its only member would leave a residual of pure rounding error.
    layer.start(0.99 * centres)
    return layer


def plain_vlad(layer: nn.NetVLAD, x: Tensor, weights: Tensor | float) -> Tensor:
    x = F.normalize(x, dim=-1)
    shares = F.linear(x, layer.slopes, layer.offsets).softmax(-1)
    # Like ours, it drops shares so small that their products would be slow subnormal numbers.
    shares = F.threshold(shares, 1e-19, 0.0) * weights
    blocks = shares.mT @ x - shares.sum(1).unsqueeze(-1) * layer.codebook
    return F.normalize(F.normalize(blocks, dim=-1).flatten(1))


def netvlad(x: Tensor) -> Case:
    layer = started_vlad(x)
    return Case(layer, lambda x: plain_vlad(layer, x, 1 / x.shape[1]), list(layer.parameters()))


def attentional_vlad(x: Tensor) -> Case:
    layer, attention = started_vlad(x), nn.AttentionMaps(x.shape[2], CLASSES).to(x.device)

    def ours(x: Tensor) -> Tensor:
        logits, weights = attention(x)
        return torch.cat([logits, layer(x, weights)], dim=1)

    def baseline(x: Tensor) -> Tensor:
        maps = attention.agnostic(x) * attention.specific(x)
        peaks = maps.max(-1, keepdim=True).values.relu()
        pooled = plain_vlad(layer, x, peaks / peaks.sum(1, keepdim=True))
        return torch.cat([maps.mean(1), pooled], dim=1)

    return Case(ours, baseline, [*layer.parameters(), *attention.parameters()])


# name: (builder, targets on VGG-16 features in float32 and in half, whether it reads after ReLU)
LAYERS = {
    "sketch": (sketch, (30, 30), True),
    "maclaurin": (maclaurin, (3, 3), True),
    "bilinear": (bilinear, (2, 2), True),
    "lrbp": (lrbp, (4, 4), True),
    "netvlad": (netvlad, (1.7, 2), False),
    "att-netvlad": (attentional_vlad, (2, 2), False),
}


def vgg_features(images: Path | None = None) -> Tensor:
    """conv5_3 before its ReLU, for eight images of a folder or of the specimens: [8, 784, 512]."""
    if images is None:
        paths = list(companion.load_dataset("specimens").train.path)
    else:
        suffixes = {".jpg", ".jpeg", ".png"}
        paths = sorted(path for path in images.rglob("*") if path.suffix.lower() in suffixes)
    if len(paths) < BATCH:
        raise SystemExit(f"{images} holds {len(paths)} JPEG or PNG images; {BATCH} are needed")
    trunk = timm.create_model("vgg16.tv_in1k", pretrained=True).features[:-2]
    prepare = timm.data.create_transform(448, crop_pct=1.0)
    chosen = paths[:: len(paths) // BATCH][:BATCH]
    with torch.no_grad():
        maps = [trunk(prepare(Image.open(path).convert("RGB"))[None]) for path in chosen]
    return nn.as_descriptors(torch.cat(maps)).contiguous()


def step(
    forward: Callable[[Tensor], Tensor], x: Tensor, parameters: Sequence[Tensor], where: Runtime
) -> Callable[[], Tensor]:
    """One forward and backward pass, as a job for `compare`."""
    leaves = [leaf for leaf in (x, *parameters) if leaf.requires_grad]

    def job() -> Tensor:
        with where.autocast():
            out = forward(x).float()
        if leaves:
            upstream = torch.linspace(-1, 1, out.shape[1], device=x.device).expand_as(out)
            torch.autograd.grad(out, leaves, upstream.contiguous(), allow_unused=True)
        return out.detach()

    return job


def product_share(job: Callable[[], Tensor]) -> float:
    """How much of a job's time on the CPU goes to matrix products: what no fusing can remove."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        job()
    times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    return sum(times.get(f"aten::{name}", 0) for name in ("mm", "bmm")) / sum(times.values())


def cases(
    features: Tensor, only: Sequence[str], frozen: bool, half: bool
) -> Iterator[tuple[str, Case, Tensor, float | None]]:
    """Each layer at each shape, as (name, case, x, target). `frozen` spares x's gradient."""
    torch.manual_seed(0)
    wide, long = torch.randn(BATCH, 196, 2048), torch.randn(2, 3136, 384)
    for name in only:
        build, goals, rectified = LAYERS[name]
        for source in (features, features[:1], wide, long):
            x = (source.relu() if rectified else source.clone()).to(features.device)
            case, target = build(x), None if frozen else goals[half] if source is features else 1
            x.requires_grad_(not frozen)
            yield f"{name} {' × '.join(map(str, x.shape))}", case, x, target


def measure(name: str, case: Case, x: Tensor, target: float | None, where: Runtime) -> str:
    """Half precision can spoil a plain form, so ours is held to that form's result in float32."""
    with torch.no_grad():
        exact = case.baseline(x)
    sides = [step(side, x, case.parameters, where) for side in (case.ours, case.baseline)]
    half = where.dtype != torch.float32
    found = compare(
        name,
        *sides,
        agree=lambda ours, _: close(ours, exact, 0.05 if half else 1e-3),
        seconds=2,
        target=target,
        device=str(where.device),
    )
    row = str(found)
    if x.is_cpu:
        row += f"  {product_share(sides[0]):.0%} in products"
    if half:
        ours, plain = ((side() - exact).norm() / exact.norm() for side in sides)
        row += f"  off by {ours:.1%} against {plain:.1%}"
    return row


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time each layer against its best plain form.")
    parser.add_argument("--images", type=Path, help="a folder of photographs (default: specimens)")
    parser.add_argument("--only", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    parser.add_argument("--frozen", action="store_true", help="take no gradient for the features")
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    args = parser.parse_args(argv)
    where = choose(args.device, args.precision)
    features = vgg_features(args.images).to(where.device)
    for case in cases(features, args.only, args.frozen, where.dtype != torch.float32):
        print(measure(*case, where), flush=True)


if __name__ == "__main__":
    main()
