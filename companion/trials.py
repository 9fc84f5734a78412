"""Train, score and record, unless that is already done: the unit of every sweep and chapter."""

from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from companion import results, runtime
from companion.backbones import fetch_weights
from companion.datasets import Dataset
from companion.datasets.images import digest, digests
from companion.features import fingerprint
from companion.methods import specify
from companion.storage import stamp
from companion.training import fit


@cache
def _digest_once(path: Path, _stamp: tuple) -> str:
    return digest(path)


def trial(
    data: Dataset,
    method: str,
    output: Path,
    flip: bool = True,
    device: str | None = None,
    precision: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """The row of `output/results.csv` for these images and settings, computed if it isn't there.

    Learning curves go to `output/curves/<run>.csv`, and checkpoints to `output/checkpoints/`.
    """
    images = digests(list(data.table["path"])), data.table[["label", "split", "crop"]].to_csv()
    spec, chosen = specify(data, method, **settings), runtime.choose(device, precision)
    weights = fetch_weights(spec.backbone)
    start = _digest_once(weights, stamp(weights))
    run = "r" + fingerprint(data.name, images, asdict(spec), start, flip, chosen.precision)[:12]
    for row in results.read_results(output / "results.csv").to_dict("records"):
        if row["run"] == run:
            return {str(name): value for name, value in row.items() if value == value}  # not NaN
    folder = output / "checkpoints"
    model = fit(data, method, device=device, precision=precision, checkpoints=folder, **settings)
    row = results.evaluate(model, data, flip) | {"run": run}
    if runtime.is_first():
        results.write_table(model.history, output / "curves" / f"{run}.csv")
        results.record(row, output / "results.csv")
    return {name: value for name, value in row.items() if value is not None}
