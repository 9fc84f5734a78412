"""Which photographs show the same scene: a burst, or a copy that was resized or saved again.

A coarse look at thumbnails proposes a few pairs for each image, and phase correlation decides.
That gives every spatial frequency one vote on the shift between two pictures, so a shared outline
or a regular pattern, which hold few frequencies, does not make them one scene.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch.nn import functional as F

from companion.datasets.images import THUMBNAIL, digests, each, thumbnail
from companion.system.cache import cache_dir
from companion.system.errors import InputError
from companion.system.files import atomic, fingerprint
from companion.system.progress import progress

VERSION = 1  # raise it with any change to what counts as a copy
NEAR, ROUGHLY, ALIKE = 0.5, 0.27, 0.32  # what a pair needs: in its looks, at half size, and in full
NEIGHBOURS = 2  # tried for each image and each kind of look
BLOCK = 1024  # the most images among which every pair gets a look
WARPS = torch.tensor([*product((-0.14, -0.07, 0, 0.07, 0.14), (-0.07, 0, 0.07))])  # log zoom, turn
NUDGES = torch.tensor([*product((-0.025, 0, 0.025), repeat=2)])


def _thumbnails(paths: Sequence[str]) -> Tensor:
    def one(path: str) -> NDArray[np.uint8]:
        with suppress(InputError):  # a blank matches nothing, and `fit` lists every such file
            return thumbnail(path)
        return np.zeros((THUMBNAIL, THUMBNAIL), np.uint8)

    return torch.from_numpy(np.stack(each(one, paths, "Thumbnails")))


def _detail(images: Tensor) -> Tensor:
    """Edges at equal contrast everywhere, so that the backdrop counts as much as the subject."""
    side = images.shape[-1]
    blur = ((torch.arange(side)[:, None] - torch.arange(side)).abs() <= side // 32).float()
    blur /= blur.sum(1, keepdim=True)
    edges = images - blur @ images @ blur.T
    return edges * (blur @ edges.square() @ blur.T + 4).rsqrt()


def _spectra(images: Tensor, low: int, high: int) -> tuple[Tensor, Tensor]:
    """Frequencies [n, S, S / 2 + 1] of `low` to `high` cycles a side, and each one's cycles."""
    side = images.shape[-1]
    taper = torch.hann_window(side + 2, periodic=False)[1:-1] ** 0.25
    spectra = torch.fft.rfft2((images - images.mean((1, 2), keepdim=True)) * taper.outer(taper))
    cycles = side * torch.fft.fftfreq(side)[:, None].hypot(torch.fft.rfftfreq(side))
    cycles *= (cycles > low) & (cycles <= high)
    return spectra * (cycles > 0), cycles


def _votes(pairs: Tensor, warps: Tensor, low: int, high: int) -> Tensor:
    """The share that the best shift gets: pairs [2, n, S, S] and warps [n, W, 2] -> [n, W]."""
    (first, second), side = _detail(pairs), pairs.shape[-1]

    def phases(images: Tensor) -> Tensor:  # frequencies as faint as rounding hardly count
        spectra = _spectra(images, low, high)[0]
        return spectra * (spectra.real.square() + spectra.imag.square() + (side / 40) ** 2).rsqrt()

    target, near, best = phases(second).conj(), torch.arange(-side // 5, side // 5 + 1), []
    for zoom, turn in warps.permute(1, 2, 0):
        affine = zoom.exp() * torch.stack([turn**0, -turn, 0 * turn, turn, turn**0, 0 * turn])
        grid = F.affine_grid(affine.T.view(-1, 2, 3), [len(first), 1, side, side], False)
        moved = F.grid_sample(first[:, None], grid, "bilinear", "border", False)[:, 0]
        shifts = torch.fft.irfft2(phases(moved) * target, s=(side, side))
        best.append(shifts[:, near][:, :, near].amax((1, 2)))
    return torch.stack(best, 1) * side**2 / (math.pi * (high**2 - low**2))


def _agreement(first: Tensor, second: Tensor) -> Tensor:
    """How well each pair of thumbnails can be laid over each other: from 0, to 1 for a copy."""
    found = []
    for pairs in torch.stack([first, second]).float().split(128, dim=1):
        rough = _votes(F.avg_pool2d(pairs, 2), WARPS.expand(pairs.shape[1], -1, -1), 2, 11).max(1)
        fine, close = torch.zeros(pairs.shape[1]), rough.values > ROUGHLY
        if close.any():
            warps = WARPS[rough.indices[close], None] + NUDGES
            fine[close] = _votes(pairs[:, close], warps, 8, 22).amax(1)
        found.append(fine)
    return torch.cat(found)


def _looks(images: Tensor) -> Tensor:
    """[2, n, 80]: light and dark, which a zoom spares, and each frequency, which a shift does."""
    found = []
    for some in images.split(BLOCK):
        spectra, cycles = _spectra(F.avg_pool2d(some.float(), 2), 2, 7)
        grain = (spectra.abs() * cycles**1.5)[:, cycles > 0].sqrt()
        looks = F.avg_pool2d(some.float(), THUMBNAIL // 8).flatten(1), grain
        centred = (F.pad(x - x.mean(1, keepdim=True), (0, 80 - x.shape[1])) for x in looks)
        found.append(F.normalize(torch.stack([*centred]), dim=-1))
    return torch.cat(found, 1)


def _blocks(looks: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Cut `rows` in two across their widest spread until few enough are left."""
    if len(rows) <= BLOCK:
        yield rows
        return
    axis = torch.linalg.eigh(looks[rows].T.double().cov()).eigenvectors[:, -1].float()
    rows, half = rows[(looks[rows] @ axis).argsort(stable=True)], round(0.54 * len(rows))
    yield from _blocks(looks, rows[:half])  # they overlap, for the pairs that lie astride the cut
    yield from _blocks(looks, rows[-half:])


def _bar(rows: pd.DataFrame) -> float:
    """`ALIKE`, or more if even different classes agree, as they do under a fixed camera."""
    sample = rows[:: 1 + len(rows) // 128]
    images = _thumbnails(list(sample["path"]))
    classes, look = torch.tensor(pd.factorize(sample["label"])[0]), _looks(images)[0]
    others = (look @ look.T).masked_fill(classes[:, None] == classes, -2).argmax(1)
    usual = (_agreement(images, images[others]) * (classes != classes[others])).quantile(0.75)
    return max(ALIKE, 1 - (1 - usual.item()) ** 3)


def _copies(rows: pd.DataFrame, bar: float) -> Iterator[list[int]]:
    """Pairs of one class's rows, enough to link all that show a scene or its mirror image."""
    plain = _thumbnails(list(rows["path"]))
    scene, tried = torch.arange(len(rows)), set()
    for look, mirrored in zip(_looks(plain), _looks(plain.flip(-1)), strict=True):
        for block in _blocks(look + mirrored, torch.arange(len(rows))):
            images, both = torch.cat([plain[block], plain[block].flip(-1)]), block.repeat(2)
            cosines = look[block] @ torch.cat([look[block], mirrored[block]]).T
            active = list(range(len(block)))
            while active:  # an image tries its next neighbours for as long as it finds copies
                cosines[scene[block, None] == scene[both]] = -1
                values, nearest = cosines[active].topk(NEIGHBOURS)
                pairs, numbers = [], both.tolist()
                for i, k in (values > NEAR).nonzero().tolist():
                    one, other = active[i], int(nearest[i, k])
                    cosines[one, other] = -1
                    key = *sorted((numbers[one], numbers[other])), other < len(block)
                    if key not in tried:
                        tried.add(key)
                        pairs.append((one, other))
                if not pairs:
                    break
                found = torch.tensor(pairs)
                found = found[_agreement(*images[found.T]) >= bar]
                for one, other in both[found].tolist():
                    scene[scene == scene[other]] = int(scene[one])
                    yield rows.index[[one, other]].tolist()
                active = found[:, 0].unique().tolist()


def _near_copies(rows: pd.DataFrame) -> list[list[int]]:
    """`_copies` within each class, kept in the cache."""
    name = fingerprint(VERSION, *(list(x) for x in (rows.index, rows["content"], rows["label"])))
    kept = cache_dir() / "copies" / name
    with suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    bar, classes = _bar(rows), [some for _, some in rows.groupby("label")]
    pairs = [p for some in progress(classes, "Looking for copies") for p in _copies(some, bar)]
    with suppress(OSError), atomic(kept, durable=False) as scratch:
        scratch.write_text(json.dumps(pairs))
    return pairs


def find_groups(rows: pd.DataFrame) -> list[str]:
    """A name for each row's scene, from its `path`, its `label` and any `group` that it was given.

    Identical files always share one. Near-copies are looked for among the rows without a `group`.
    """
    rows = rows.reset_index(drop=True).assign(content=digests(rows["path"]))
    given = rows.reindex(columns=["group"])["group"]
    sets = DisjointSet(range(len(rows)))
    for column in (rows["content"], given.dropna()):
        first: dict[str, int] = {}
        for row, value in column.items():
            sets.merge(row, first.setdefault(value, row))  # type: ignore[arg-type]
    open_rows = rows[given.isna()].drop_duplicates(["content", "label"])
    for pair in _near_copies(open_rows) if len(open_rows) else ():
        sets.merge(*pair)
    # Named after the shortest path, as a later copy or frame tends to have a longer or later one.
    names, paths = list(given.astype(object).fillna(rows["content"])), list(rows["path"])
    found: dict[int, str] = {}
    for row in sorted(range(len(rows)), key=lambda row: (len(paths[row]), paths[row])):
        found.setdefault(sets[row], names[row])
    return [found[sets[row]] for row in range(len(rows))]
