"""What `companion predict` writes: a sheet of labels, and a picture of where the model looked."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from companion import results
from companion.book.figures import answers, theme
from companion.datasets import find_images
from companion.model import Model, load
from companion.system.errors import InputError
from companion.system.files import atomic, legible
from companion.system.outputs import claim, spare
from companion.system.progress import progress

# How our own earlier outputs begin. An overlay is a PNG of 900 × 492 pixels.
SHEET = rb"\A(\xef\xbb\xbf)?path,label,probability(,label_\d+,probability_\d+)*(,overlay)?\n"
OVERLAY = rb"\A\x89PNG.{8}IHDR\0\0\x03\x84\0\0\x01[\xeb\xec]"


def write_overlay(model: Model, image: str | Path, label: str, path: Path) -> None:
    """Save a PNG of what the model saw in an image, beside its map for this label."""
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
) -> pd.DataFrame:
    """`predict` with the model in `file`, once no output would destroy anything."""
    paths, targets = find_images(images), []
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
    table = model.predict(paths, top)
    if overlays:
        table["overlay"] = [legible(str(target)) for target in targets]
    if output:
        results.write_table(table, output, receipt=True)
    for i in progress(range(len(targets)), "Overlays"):
        write_overlay(model, paths[i], table["label"][i], targets[i])
    return table
