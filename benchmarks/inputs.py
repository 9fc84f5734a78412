"""The arguments that name a benchmark's images."""

import argparse
from pathlib import Path

import companion
from companion.datasets import Dataset
from companion.datasets.folders import read_folder
from companion.datasets.table import Protocol, tabulate

NAMES = "dataset", "root", "benchmark", "num_classes", "per_class"


def parser(description: str | None, **defaults: int) -> argparse.ArgumentParser:
    """A command line with the options that `load` reads."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--dataset", default="specimens")
    made.add_argument("--root")
    made.add_argument("--benchmark", help="the published one that a folder is a copy of")
    made.add_argument("--num-classes", type=int)
    made.add_argument("--per-class", type=int)
    made.set_defaults(**defaults)
    return made


def load(args: argparse.Namespace) -> Dataset:
    """A folder with train/ and test/ is a benchmark here: its split stands, copies and all."""
    if not (folder := Path(args.dataset)).is_dir():
        return companion.load_dataset(
            args.dataset, args.root, args.num_classes, per_class=args.per_class
        )
    rows, protocol = read_folder(folder.absolute()), Protocol("crop", benchmark=args.benchmark)
    data = tabulate(folder.name, rows, sorted(set(rows["label"])), protocol=protocol)
    return data.subset(args.num_classes, args.per_class)
