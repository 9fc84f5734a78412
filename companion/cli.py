"""The `companion` command. Each subcommand imports what it needs, so that `--help` is instant."""

import os
from collections.abc import Callable
from copy import replace
from pathlib import Path
from typing import Any

import click

from companion.system.cache import CACHED, cache_dir, weigh_cache
from companion.system.errors import InputError, unknown
from companion.system.files import legible

DATA_SETTINGS = ("root", "num_classes", "per_class", "boxes")
OPTIONS = "companion.options"  # where a command's context keeps the method's own options
BOOK_NEEDS = ("specimens", "vgg16", "convnext", "dinov2")


class Commands(click.Group):
    """Tells what the user can put right in a message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`; click ends quietly
            raise
        except InputError as error:
            raise click.ClickException(legible(str(error))) from None
        except OSError as error:
            place = f": {legible(str(error.filename))}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(str(unknown("command", args[0], self.commands)))
        return super().resolve_command(ctx, args)


class TrainingCommand(click.Command):
    """Also takes every option in the table of methods, which is too slow to import for `--help`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not set(args) & set(ctx.help_option_names):
            from companion.methods.table import default_options, method_names

            names = {name for method in method_names() for name in default_options(method)}
            for name in sorted(names - {parameter.name for parameter in self.params}):
                flag = f"--{name.replace('_', '-')}"
                self.params.append(click.Option([flag], expose_value=False, callback=_take_option))
        return super().parse_args(ctx, args)


class Place(click.Path):
    """A path in which `~` works even where the shell left it alone, as after `--output=`."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(Path(value).expanduser(), param, ctx)


FILE, FOLDER = Place(dir_okay=False, path_type=Path), Place(file_okay=False, path_type=Path)
root_option = click.option("--root", type=FOLDER, help="Holds the benchmarks (~/datasets).")
boxes_option = click.option("--boxes", is_flag=True, help="Crop to the benchmark's bounding boxes.")
force_option = click.option("--force", is_flag=True, help="Replace files that are not our own.")
device_option = click.option("--device", help="cuda, mps or cpu. By default the best one here.")


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """What `fit` and `sweep` share."""
    options = [
        root_option,
        click.option("--num-classes", type=int, help="Keep the first so many classes."),
        click.option("--per-class", type=int, help="Keep so many images a class in each split."),
        boxes_option,
        click.option(
            "--backbone", help="vgg16, resnet18, resnet50, convnext, dinov2 or a timm name."
        ),
        click.option("--image-size", type=int, help="The side of the square view, in pixels."),
        click.option("--resize", help="squash (the whole image) or crop (the central square)."),
        click.option("--tune", help="head (frozen backbone), last-block or all."),
        click.option("--recipe", help="default, or paper for the paper's own schedule."),
        click.option("--epochs", type=int, help="By default, as the recipe has it."),
        device_option,
        click.option("--precision", help="float32, bfloat16 or float16. By default the fastest."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pooling-companion")
def main() -> None:
    """Read and run the book, or train its models on your own images."""
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default an idle thread spins for milliseconds, on a core that another job is waiting
        # for. PyTorch reads this as it is imported, here and in the kernels that we start.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


@main.command(context_settings={"ignore_unknown_options": True})
@click.option("--folder", type=FOLDER, help="Work on a copy of the chapters in this folder.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path | None, arguments: tuple[str, ...]) -> None:
    """Open the chapters in JupyterLab.

    ARGUMENTS, such as --no-browser, go to JupyterLab.
    """
    from companion.book.publish import running

    running.lab(folder, arguments)


@main.command()
@click.argument("chapters", nargs=-1, metavar="[CHAPTER]...")
@click.option("-p", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="A parameter.")
@click.option("--output", type=FOLDER, help="Takes the notebooks, figures and tables (runs).")
@force_option
def run(chapters: tuple[str, ...], parameters: tuple, output: Path | None, force: bool) -> None:
    """Execute chapters, by number, or all of them.

    \b
    companion run 4 7 -p dataset cub -p num_classes 50
    """
    from companion.book.publish import running

    try:
        running.run(chapters, dict(parameters), output, force)
    except running.ChapterError as error:
        raise click.ClickException(legible(str(error))) from None


@main.command()
@click.option("--output", type=FOLDER, default="site", help="Takes the pages (site).")
@force_option
def site(output: Path, force: bool) -> None:
    """Build the book as a static website."""
    from companion.book.publish.site import build

    _say(build(output, force))


@main.command(cls=TrainingCommand)
@click.argument("dataset")
@click.argument("method", default="auto")
@click.option("--output", type=FILE, required=True, help="The model's file, NAME.safetensors.")
@training_options
@click.option("--seed", type=int, help="Seeds the training. The split stays the same.")
@click.option("--weights", type=FILE, help="The backbone's weights, in place of a download.")
@click.option("--final", is_flag=True, help="After scoring, train on every image and save that.")
@force_option
def fit(
    dataset: str,
    method: str,
    output: Path,
    weights: Path | None,
    final: bool,
    force: bool,
    **given: Any,
) -> None:
    """Train a model, save it, and write a report beside it.

    DATASET is a folder of class folders, a CSV (path, label), or one of specimens, cub, cars,
    aircraft, dtd and indoor.

    METHOD is auto (the default); a pooling (gap, netbow, netvlad, fisher, bilinear, maclaurin,
    sketch, lrbp) or its att- form; or a baseline (probe, fc, fc-conv, attention). Its own options
    follow as --rank 8, --attention-weight 0.4 or --matrix-sqrt true.

    If it is interrupted, the same command resumes.
    """
    import companion
    from companion.book import report
    from companion.model.file import SAVED_MODEL
    from companion.system import outputs, processes, runtime
    from companion.training.checkpoint import remove_checkpoints

    checkpoints = output.with_name(f"{output.name}.checkpoints")
    folder = output.with_name(f"{output.stem}-report")
    written = {output: SAVED_MODEL} | {folder / name: ours for name, ours in report.FILES.items()}
    source, hardware, settings = _divide(given)
    outputs.spare([Path(dataset).expanduser(), *filter(None, [weights])], written)
    outputs.claim(written, force)
    outputs.require_writable(checkpoints)
    data = companion.load_dataset(dataset, **source)
    outputs.spare(data.table["path"], written)
    with processes.together(runtime.choose(**hardware)):
        settings |= hardware | {"weights": weights, "checkpoints": checkpoints}
        model = companion.fit(data, method, **settings)
        kept = companion.fit(data.unsplit(), method, **settings) if final else model
        if not processes.is_first():
            return
        kept.save(output)
    _say(f"Saved {output}" + f", trained on all {len(data.table):,} images" * final)
    remove_checkpoints(checkpoints)
    assessed = report.assess(model, data)
    if final:
        remark = "The saved model was then trained on the test images too."
        assessed = replace(assessed, remarks=(remark,))
    _say(assessed.headline)
    _say(f"Report: {assessed.write(folder, force)}")


@main.command()
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, required=True, type=Place(path_type=Path))
@click.option("--top", type=click.IntRange(min=1), default=1, help="Labels for each image (1).")
@click.option("--output", type=FILE, help="The CSV file. By default it is printed.")
@click.option("--overlays", type=FOLDER, help="Takes a picture of where the model looked in each.")
@device_option
@click.option("--skip-unreadable", is_flag=True, help="Give a bad file's row its cause, and go on.")
@force_option
def predict(**given: Any) -> None:
    """Label images with a saved model.

    FILE is what `companion fit` saved. IMAGES are files, or folders to search.
    """
    from companion.book.labelling import label_images
    from companion.results import to_csv

    table = label_images(**given)
    if not given["output"]:
        click.echo(to_csv(table).encode(), nl=False)


@main.command()
@click.argument("file", type=FILE)
@click.argument("dataset")
@click.option("--output", type=FOLDER, required=True, help="Takes the report.")
@root_option
@boxes_option
@device_option
@force_option
def evaluate(
    file: Path, dataset: str, output: Path, device: str | None, force: bool, **source: Any
) -> None:
    """Score a saved model on labelled images, and write a report.

    DATASET is as for `companion fit`. If it has no split, all of it is scored.
    """
    import companion
    from companion.book import report
    from companion.system.outputs import claim

    claim({output / name: ours for name, ours in report.FILES.items()}, force)
    model = companion.load(file, device)
    model.runtime.announce()
    assessed = report.evaluate(model, companion.load_dataset(dataset, **source, for_testing=True))
    _say(assessed.headline)
    _say(f"Report: {assessed.write(output, force)}")


@main.command()
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, required=True, type=Place(path_type=Path))
@click.option("--output", type=FILE, required=True, help="The arrays' file, NAME.npz.")
@device_option
@force_option
def embed(**given: Any) -> None:
    """Write a vector for each image, for search or for finding duplicates."""
    from companion.book.labelling import write_vectors

    count, length = write_vectors(**given)
    _say(f"Saved {count:,} vectors of {length:,} numbers in {given['output']}")


@main.command()
@click.argument("file", type=FILE)
@click.argument("dataset")
@click.option("--output", type=FILE, required=True, help="The small model, NAME.safetensors.")
@click.option("--rank", type=int, default=8, help="The factors of each class, an even number (8).")
@click.option("--projection", type=int, default=100, help="The descriptors' new length (100).")
@root_option
@boxes_option
@device_option
@force_option
def compress(
    file: Path, dataset: str, output: Path, rank: int, projection: int, force: bool, **given: Any
) -> None:
    """Make a small low-rank model from a saved bilinear or auto one.

    DATASET is the one that it was trained on.
    """
    import companion
    from companion.model.file import SAVED_MODEL
    from companion.system import outputs

    outputs.spare([file], [output])
    outputs.claim({output: SAVED_MODEL}, force)
    full = companion.load(file, given.pop("device"))
    full.runtime.announce()
    data = companion.load_dataset(dataset, **given)
    data = data.subset(len(full.classes)) if data.protocol.benchmark else data
    (small := full.compress(data, rank, projection)).save(output)
    _say(f"Saved {output}")
    for model in (full, small) if set(data.test["label"]) <= set(full.classes) else ():
        _say(f"{model} scores {model.score(data):.1%}")


@main.command()
@click.argument("file", type=FILE)
@click.option("--output", type=FILE, required=True, help="The new file, NAME.onnx.")
@force_option
def export(file: Path, output: Path, force: bool) -> None:
    """Write a saved model as ONNX, to run without this package."""
    from companion import load
    from companion.model.export import EXPORTED
    from companion.system import outputs

    outputs.spare([file], [output])
    outputs.claim({output: EXPORTED}, force)
    load(file, "cpu", "float32").export(output)
    _say(f"Saved {output}")


@main.command(cls=TrainingCommand)
@click.option("--dataset", "datasets", multiple=True, required=True, help="Repeatable.")
@click.option("--method", "methods", multiple=True, required=True, help="Repeatable.")
@click.option("--seed", "seeds", type=int, multiple=True, default=[0], help="Repeatable (0).")
@click.option("--output", type=FOLDER, default="runs", help="Takes results.csv and curves (runs).")
@click.option(
    "--validation",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Score on this share of the training images, drawn by each seed, and not on the test set.",
)
@training_options
def sweep(
    datasets: tuple,
    methods: tuple,
    seeds: tuple,
    output: Path,
    validation: float | None,
    **given: Any,
) -> None:
    """Train and score every dataset, method and seed.

    What the output's results.csv already holds is skipped, and an interrupted run resumes. A
    method's own option, such as --rank 8, goes to the methods that it has an effect on.
    """
    import pandas as pd

    from companion import load_dataset, results
    from companion.system import processes, runtime
    from companion.training import sweeps

    source, hardware, settings = _divide(given)
    loaded, rows = [load_dataset(name, **source) for name in datasets], []
    with processes.together(runtime.choose(**hardware)):
        for row in sweeps.sweep(loaded, methods, seeds, output, validation, **hardware, **settings):
            if processes.is_first():
                rows.append(row)
                scored = f"{row['dataset']} (validation)" if validation else row["dataset"]
                _say(f"{scored}, {row['name']}, seed {row['seed']:g}: {results.interval(row)}")
    titles = "Mean accuracy, %", "Paired differences, in points"
    for title, table in (
        zip(titles, results.summary(pd.DataFrame(rows)), strict=True) if rows[1:] else ()
    ):
        if len(table):
            _say(f"\n{title}, with 95% intervals over the seeds and the images:")
            _say(table.to_string(index=False, float_format=lambda share: f"{100 * share:z.1f}"))


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@root_option
def fetch(names: tuple[str, ...], root: Path | None) -> None:
    """Get backbones and datasets ahead of an offline job.

    With no NAME, it gets what the book needs on the laptop profile.
    """
    import timm

    from companion.datasets import NAMES, load_dataset
    from companion.features.backbones import BACKBONES, fetch_weights

    known = [*NAMES, *BACKBONES]
    for name in names:
        if name not in known and not timm.is_model(name):
            raise InputError(f"{unknown('name', name, known)} Any timm name works too.")
    for name in names or BOOK_NEEDS:
        _say(f"{name}: {load_dataset(name, root) if name in NAMES else fetch_weights(name)}")


@main.command()
@click.option("--clear", is_flag=True, help="Remove what the package can compute again.")
def cache(clear: bool) -> None:
    """Show the size of the cache, or clear it."""
    root = cache_dir()
    _say(root)
    for part in CACHED:
        size = weigh_cache(part, remove=clear)
        click.echo(f"  {part:<10}{size / 1e6:>10,.1f} MB{' removed' if clear else ''}")
    if size := sum(path.stat().st_size for path in root.glob("weights/*.safetensors")):
        click.echo(f"  {'weights':<10}{size / 1e6:>10,.1f} MB (yours, never removed)")


def _divide(given: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """Sort a training command's options: for `load_dataset`, for `choose`, and for `specify`."""
    source = {name: given.pop(name) for name in DATA_SETTINGS}
    hardware = {name: given.pop(name) for name in ("device", "precision")}
    return source, hardware, given | click.get_current_context().meta.get(OPTIONS, {})


def _take_option(ctx: click.Context, option: click.Parameter, text: str | None) -> None:
    from companion.methods.options import Spelled

    if text is not None:
        ctx.meta.setdefault(OPTIONS, {})[option.name] = Spelled(text)


def _say(text: object) -> None:
    click.echo(legible(str(text)))
