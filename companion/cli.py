"""The `companion` command. Each subcommand imports what it needs, so that `--help` is instant."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import click

from companion.errors import InputError, unknown
from companion.storage import CACHED, cache_dir, require_writable, spare, weigh_cache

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
            raise click.ClickException(str(error)) from None
        except OSError as error:
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(str(unknown("command", args[0], self.commands)))
        return super().resolve_command(ctx, args)


class TrainingCommand(click.Command):
    """Also takes every option in the table of methods, which is too slow to import for `--help`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not set(args) & set(ctx.help_option_names):
            from companion.methods import default_options, method_names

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
device_option = click.option("--device", help="cuda, mps or cpu. By default the best one here.")


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """What `fit` and `sweep` share."""
    options = [
        root_option,
        click.option("--num-classes", type=int, help="Keep the first so many classes."),
        click.option("--per-class", type=int, help="Keep so many images a class in each split."),
        click.option("--boxes", is_flag=True, help="Crop to the benchmark's bounding boxes."),
        click.option(
            "--backbone", help="vgg16, resnet18, resnet50, convnext, dinov2 or a timm name."
        ),
        click.option("--image-size", type=int, help="The side of the square view, in pixels."),
        click.option("--resize", help="crop (the central square) or squash (the whole image)."),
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


@main.command(context_settings={"ignore_unknown_options": True})
@click.option("--folder", type=FOLDER, help="Work on a copy of the chapters in this folder.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path | None, arguments: tuple[str, ...]) -> None:
    """Open the chapters in JupyterLab.

    ARGUMENTS, such as --no-browser, go to JupyterLab.
    """
    from companion.book import running

    running.lab(folder, arguments)


@main.command()
@click.argument("chapters", nargs=-1, metavar="[CHAPTER]...")
@click.option("-p", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="A parameter.")
@click.option("--output", type=FOLDER, help="Takes the notebooks, figures and tables (runs).")
def run(chapters: tuple[str, ...], parameters: tuple, output: Path | None) -> None:
    """Execute chapters, by number, or all of them.

    \b
    companion run 4 7 -p dataset cub -p num_classes 50
    """
    from companion.book import running

    try:
        running.run(chapters, dict(parameters), output)
    except running.ChapterError as error:
        raise click.ClickException(str(error)) from None


@main.command()
@click.option("--output", type=FOLDER, default="site", help="Takes the pages (site).")
def site(output: Path) -> None:
    """Build the book as a static website."""
    from companion.book.site import build

    click.echo(build(output))


@main.command(cls=TrainingCommand)
@click.argument("dataset")
@click.argument("method", default="auto")
@click.option("--output", type=FILE, required=True, help="The model's file, NAME.safetensors.")
@training_options
@click.option("--seed", type=int, help="Seeds the training. The split stays the same.")
@click.option("--weights", type=FILE, help="The backbone's weights, in place of a download.")
def fit(dataset: str, method: str, output: Path, weights: Path | None, **given: Any) -> None:
    """Train a model, save it, and write a report beside it.

    DATASET is a folder of class folders, a CSV (path, label), or one of specimens, cub, cars,
    aircraft, dtd and indoor.

    METHOD is auto (the default); a pooling (gap, netbow, netvlad, fisher, bilinear, maclaurin,
    sketch, lrbp) or its att- form; or a baseline (probe, fc, fc-conv, attention). Its own options
    follow as --rank 8, --attention-weight 0.4 or --matrix-sqrt true.

    If it is interrupted, the same command resumes.
    """
    from companion import load_dataset, runtime, training
    from companion.book.report import assess

    checkpoints = output.with_name(f"{output.name}.checkpoints")
    folder = output.with_name(f"{output.stem}-report")
    source, hardware, settings = _divide(given)
    data = load_dataset(dataset, **source)
    spare([Path(dataset).expanduser(), *filter(None, [weights]), *data.table["path"]], [output])
    require_writable(output.parent, checkpoints, folder)
    with _processes(**hardware):
        model = training.fit(
            data, method, weights=weights, checkpoints=checkpoints, **hardware, **settings
        )
        if not runtime.is_first():
            return
        model.save(output)
    click.echo(f"Saved {output}")
    shutil.rmtree(checkpoints, ignore_errors=True)
    report = assess(model, data)
    click.echo(report.headline)
    click.echo(f"Report: {report.write(folder)}")


@main.command()
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, required=True, type=Place(path_type=Path))
@click.option("--top", type=click.IntRange(min=1), default=1, help="Labels for each image (1).")
@click.option("--output", type=FILE, help="The CSV file. By default it is printed.")
@click.option("--overlays", type=FOLDER, help="Takes a picture of where the model looked in each.")
@device_option
def predict(
    file: Path,
    images: tuple[Path, ...],
    top: int,
    output: Path | None,
    overlays: Path | None,
    device: str | None,
) -> None:
    """Label images with a saved model.

    FILE is what `companion fit` saved. IMAGES are files, or folders to search.
    """
    from companion import load, results
    from companion.book import report
    from companion.datasets import find_images
    from companion.progress import progress

    paths, targets = find_images(images), []
    if overlays:
        if any(overlays.resolve().is_relative_to(given.resolve()) for given in images):
            raise InputError(
                f"Overlays in {overlays} would be mixed with the images, and be read as images the "
                "next time. Choose a folder outside them."
            )
        digits = len(str(len(paths)))  # the row's number keeps a/1.jpg, b/1.jpg and b/1.png apart
        names = (f"{i:0{digits}}-{Path(path).stem[:50]}.png" for i, path in enumerate(paths, 1))
        targets = [overlays / name for name in names]
    written = [*filter(None, [output]), *targets]
    spare([file, *paths], written)
    require_writable(*{path.parent for path in written})

    model = load(file, device)
    table = model.predict(paths, top)
    if overlays:
        table["overlay"] = [str(target) for target in targets]
    if output:
        results.write_table(table, output)
    else:
        click.echo(results.to_csv(table).encode(), nl=False)
    for i in progress(range(len(targets)), "Overlays"):
        report.write_overlay(model, paths[i], table["label"][i], targets[i])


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
    method's own option, such as --rank 8, goes to the methods that have it.
    """
    from companion import load_dataset, results, runtime
    from companion.backbones import fetch_weights
    from companion.book.report import interval
    from companion.methods import specify
    from companion.model import Model
    from companion.trials import trial

    source, hardware, settings = _divide(given)
    loaded = [load_dataset(name, **source) for name in datasets]
    takes = {method: specify(loaded[0], method).options.keys() for method in methods}
    partial = {name for names in takes.values() for name in names}
    own = {
        method: {k: v for k, v in settings.items() if k in names or k not in partial}
        for method, names in takes.items()
    }
    require_writable(output)
    results.read_results(output / "results.csv")
    with _processes(**hardware):
        for data, method in product(loaded, methods):  # some faults show only in a built model
            spec = specify(data, method, seed=min(seeds), **own[method])
            Model(spec, runtime.choose(**hardware), fetch_weights(spec.backbone))
        for data, seed, method in product(loaded, seeds, methods):
            data = data.validation(validation, seed) if validation else data
            row = trial(data, method, output, seed=seed, **hardware, **own[method])
            if runtime.is_first():
                scored = f"{data.name} (validation)" if validation else data.name
                click.echo(f"{scored}, {method}, seed {seed}: {interval(row)}")


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@root_option
def fetch(names: tuple[str, ...], root: Path | None) -> None:
    """Get backbones and datasets ahead of an offline job.

    With no NAME, it gets what the book needs on the laptop profile.
    """
    import timm

    from companion.backbones import BACKBONES, fetch_weights
    from companion.datasets import NAMES, load_dataset

    known = [*NAMES, *BACKBONES]
    for name in names:
        if name not in known and not timm.is_model(name):
            raise InputError(f"{unknown('name', name, known)} Any timm name works too.")
    for name in names or BOOK_NEEDS:
        click.echo(f"{name}: {load_dataset(name, root) if name in NAMES else fetch_weights(name)}")


@main.command()
@click.option("--clear", is_flag=True, help="Remove what the package can compute again.")
def cache(clear: bool) -> None:
    """Show the size of the cache, or clear it."""
    root = cache_dir()
    click.echo(root)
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
    """Pass on a method's option, if given, as the number, truth value or None that it spells."""
    from companion.methods import CHOICES

    if text is not None:
        value: Any = {"true": True, "false": False, "none": None}.get(text.lower(), text)
        for number in (float, int):
            with suppress(ValueError):
                value = number(text)
        ctx.meta.setdefault(OPTIONS, {})[option.name] = text if option.name in CHOICES else value


@contextmanager
def _processes(device: str | None, precision: str | None) -> Iterator[None]:
    """Work with the other processes that a launcher started, if any, and part from them after."""
    import torch.distributed as dist

    from companion import runtime

    runtime.join(runtime.choose(device, precision))
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
