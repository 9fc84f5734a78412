"""The arguments that name a benchmark's images."""

import argparse

import companion
from companion.datasets import Dataset


def parser(description: str | None, **defaults: int) -> argparse.ArgumentParser:
    """A command line with the options that `load` reads."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--dataset", default="specimens")
    made.add_argument("--root")
    made.add_argument("--num-classes", type=int)
    made.add_argument("--per-class", type=int)
    made.set_defaults(**defaults)
    return made


def load(args: argparse.Namespace) -> Dataset:
    return companion.load_dataset(
        args.dataset, args.root, args.num_classes, per_class=args.per_class
    )
