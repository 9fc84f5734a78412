"""Train, score and record, unless that is already done: the unit of every sweep and chapter."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from companion import results
from companion.datasets import Dataset
from companion.datasets.images import digest, digests
from companion.features.backbones import fetch_weights
from companion.methods.code import code_facts
from companion.methods.spec import SETTINGS, departures, specify
from companion.model import Model
from companion.system.errors import InputError, unknown
from companion.system.files import fingerprint, stamp
from companion.system.outputs import require_writable
from companion.system.processes import is_first
from companion.system.runtime import choose
from companion.training.fit import fit, idle_options


@cache
def _digest_once(path: Path, _stamp: tuple) -> str:
    return digest(path)


def evaluate(model: Model, data: Dataset, flip: bool = True) -> dict[str, Any]:
    """Score a model: one row of `results.csv`, with every setting behind the figure."""
    correct, settings = model.correct(data, flip), asdict(model.spec)
    options, classes = settings.pop("options"), settings.pop("classes")
    return {
        "dataset": data.name,
        "benchmark": data.protocol.benchmark,
        "classes": len(classes),
        "train": len(data.train),
        "test": len(data.test),
        "validation": data.held_out,
        "boxes": data.boxes,
        "metric": data.metric,
        **settings,
        "flip": flip,
        **results.accuracy(correct, data.test_weights, data.groups("test")),
        "head_megabytes": model.head.megabytes,
        "seconds": round(float(model.history["seconds"].sum()), 1),
        "hardware": model.runtime.hardware,
        "precision": model.runtime.precision,
        "version": version("pooling-companion"),
        **options,
        "correct": results.pack(correct),
    }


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
    spec, chosen = specify(data, method, **settings), choose(device, precision)
    weights = fetch_weights(spec.backbone)
    facts = data.name, images, spec.facts(), _digest_once(weights, stamp(weights)), flip
    run = "r" + fingerprint(*facts, chosen.precision, *code_facts(spec.row))[:12]
    named = {"name": results.run_name(method, departures(data, method, **settings))}
    for row in results.read_results(output / "results.csv").to_dict("records"):
        if row["run"] == run:
            return {str(name): value for name, value in row.items() if value == value} | named
    settings |= {"device": device, "precision": precision, "checkpoints": output / "checkpoints"}
    model = fit(data, method, calibrate=False, **settings)
    row = named | evaluate(model, data, flip) | {"run": run}
    if is_first():
        results.write_table(model.history, output / "curves" / f"{run}.csv")
        results.record(row, output / "results.csv")
    return {name: value for name, value in row.items() if value is not None}


def sweep(
    datasets: Sequence[Dataset],
    methods: Sequence[str],
    seeds: Sequence[int],
    output: Path,
    validation: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    **given: Any,
) -> Iterator[dict[str, Any]]:
    """A `trial` of each combination, all checked first. An option goes where it has an effect."""
    require_writable(output)
    results.read_results(output / "results.csv")
    settings = {name: given.pop(name, None) for name in SETTINGS} | {"seed": min(seeds)}
    own, known, reasons = {}, set(), dict[str, str]()
    for data, method in product(datasets, methods):  # some faults show only in a built model
        known |= (takes := set(specify(data, method, **settings).options))
        offered = {name: value for name, value in given.items() if name in takes}
        spec = specify(data, method, **settings, **offered)
        model = Model(spec, choose(device, precision), fetch_weights(spec.backbone))
        idle, changed = idle_options(model, data), departures(data, method, **settings, **offered)
        own[data, method] = {k: v for k, v in offered.items() if not (k in idle and k in changed)}
        reasons |= idle
    for name in given.keys() - {name for options in own.values() for name in options}:
        if name not in known:
            raise unknown(f"option of {' or '.join(methods)}", name, sorted(known))
        raise InputError(f"{name} would do nothing here: {reasons[name]}. Leave it out.")
    for data, seed, method in product(datasets, seeds, methods):
        scored = data.validation(validation, seed) if validation else data
        options = settings | own[data, method] | {"seed": seed}
        row = trial(scored, method, output, True, device, precision, **options)
        namesakes = [other for other in datasets if other.name == data.name]
        yield row | {"dataset": data.name + f" #{namesakes.index(data) + 1}" * (len(namesakes) > 1)}
