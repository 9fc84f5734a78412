"""What `predict` and `embed` write: labels, pictures of where the model looked, and vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from companion import results
from companion.datasets import find_images
from companion.model import Model, load
from companion.system.errors import InputError
from companion.system.files import atomic, legible
from companion.system.outputs import claim, spare
from companion.system.progress import note, progress

# How our own earlier outputs begin. An overlay is a PNG of 900 × 492 pixels.
SHEET = rb"\A.{,3}path,label,probability(,(label_\d+|probability_\d+|overlay|unfamiliar|error))*\n"
OVERLAY = rb"\A\x89PNG.{8}IHDR\0\0\x03\x84\0\0\x01[\xeb\xec]"
VECTORS = rb"\APK.{28}pooling-companion\.npy"


def write_overlay(model: Model, image: str | Path, label: str, path: Path) -> None:
    """Save a PNG of what the model saw in an image, beside its map for this label."""
    from companion.book.figures import answers, theme  # over a second, and labels need neither

    seen = model.explain(image, label=label)
    with theme.themed(), atomic(path, durable=False) as scratch:
        figure = answers.pair(seen)
        figure.set_size_inches(7.5, 4.1)
        figure.suptitle(f"{answers.caption(model.classes, label, 70)} ({seen.probability:.0%})")
        theme.render(figure).save(scratch, "PNG")


def label_images(
    file: Path,
    images: Sequence[Path],
    top: int = 1,
    output: Path | None = None,
    overlays: Path | None = None,
    device: str | None = None,
    force: bool = False,
    skip_unreadable: bool = False,
) -> pd.DataFrame:
    """`predict` with the model in `file`, once no output would destroy anything."""
    paths, targets = find_images(images, must_exist=not skip_unreadable), []
    if overlays:
        if any(overlays.resolve().is_relative_to(given.resolve()) for given in images):
            raise InputError(
                f"Overlays in {overlays} would be mixed with the images, and be read as images the "
                "next time. Choose a folder outside them."
            )
        digits = len(str(len(paths)))  # the row's number keeps a/1.jpg, b/1.jpg and b/1.png apart
        stems = (legible(Path(path).stem).replace("\\", "_")[:50] for path in paths)
        targets = [overlays / f"{i:0{digits}}-{stem}.png" for i, stem in enumerate(stems, 1)]
    written = dict.fromkeys(targets, OVERLAY) | ({output: SHEET} if output else {})
    spare([file, *paths], written)
    claim(written, force)

    model = load(file, device)
    model.runtime.announce()
    table = model.predict(paths, top, skip_unreadable)
    labelled = table["label"].notna()
    if not labelled.all():
        note(f"{(~labelled).sum():,} of {len(table):,} images could not be read: see `error`.")
    if overlays:
        names = pd.Series([legible(str(target)) for target in targets]).where(labelled)
        table.insert(list(table).index("unfamiliar"), "overlay", names)
    if output:
        results.write_table(table, output, receipt=True)
    for i in progress(table.index[labelled] if overlays else (), "Overlays"):
        write_overlay(model, paths[i], table["label"][i], targets[i])
    return table


def write_vectors(
    file: Path, images: Sequence[Path], output: Path, device: str | None = None, force: bool = False
) -> tuple[int, ...]:
    """Save `embed` as the arrays `path` and `vectors`, and give the latter's shape."""
    paths = find_images(images)
    spare([file, *paths], [output])
    claim({output: VECTORS}, force)
    model = load(file, device)
    model.runtime.announce()
    arrays: dict = {"pooling-companion": repr(model), "path": paths, "vectors": model.embed(paths)}
    with atomic(output) as scratch, scratch.open("wb") as stream:
        np.savez(stream, **arrays)
    return arrays["vectors"].shape
