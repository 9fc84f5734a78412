"""Where each benchmark lies on disk, where it comes from, and its download."""

import re
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock

from companion.system.errors import InputError


@dataclass(frozen=True)
class Source:
    """A benchmark whose archive unpacks to `folder`, which must then hold `layout`.

    `marker` is a pattern that tells the folder under any name. `lists` are the addresses of text
    files that belong beside it.
    """

    title: str
    folder: str
    marker: str
    layout: str
    terms: str
    home: str
    url: str | None = None
    checksum: str | None = None
    gigabytes: float = 0
    lists: tuple[str, ...] = ()

    def by_hand(self, folder: Path) -> str:
        return f"Get it from {self.home} and unpack it: {folder} must hold {self.layout}."


SOURCES = {
    "cub": Source(
        "CUB-200-2011",
        "CUB_200_2011",
        "image_class_labels.txt",
        "images/, images.txt, classes.txt, image_class_labels.txt, train_test_split.txt and "
        "bounding_boxes.txt",
        "non-commercial research and education only",
        "https://data.caltech.edu/records/65de6-vp158",
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "md5:97eceeb196236b17998738112f37df78",
        1.15,
    ),
    "cars": Source(
        "Stanford Cars",
        "stanford_cars",
        "cars_*annos*.mat",
        "cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat, or else car_ims/ "
        "and cars_annos.mat",
        "research only",
        "https://www.kaggle.com/datasets/rickyyyyyyy/torchvision-stanford-cars",
    ),
    "aircraft": Source(
        "FGVC-Aircraft",
        "fgvc-aircraft-2013b",
        "data/variants.txt",
        "data/ with images/, variants.txt, images_box.txt, images_variant_trainval.txt and "
        "images_variant_test.txt",
        "non-commercial research only",
        "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/",
        "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
        "sha256:e4e323d410e29f0370c81eabdcbb0e2b813acea1de22891b70b58ff41bfc9834",
        2.75,
    ),
    "dtd": Source(
        "Describable Textures",
        "dtd",
        "labels/train1.txt",
        "images/ and labels/",
        "research only",
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/",
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
        "md5:fff73e5086ae6bdbea199a49dfb8a4c1",
        0.63,
    ),
    "indoor": Source(
        "MIT Indoor-67",
        "Images",
        "airport_inside",
        "a folder for each class, with TrainImages.txt and TestImages.txt beside it",
        "research only",
        "https://web.mit.edu/torralba/www/indoor.html or Kaggle (itsahmad/indoor-scenes-cvpr-2019)",
        "http://groups.csail.mit.edu/vision/LabelMe/NewImages/indoorCVPR_09.tar",
        "sha1:0b252516e746ba428b96af408d2e8162d9b08ac5",
        2.4,
        (
            "https://web.mit.edu/torralba/www/TrainImages.txt",
            "https://web.mit.edu/torralba/www/TestImages.txt",
        ),
    ),
}


def locate(source: Source, root: Path, download: bool) -> Path:
    """The benchmark's folder under `root` (or `root` itself), downloaded if need be."""
    folder = root if any(root.glob(source.marker)) else root / source.folder
    lists = {url: folder.parent / url.rsplit("/", 1)[-1] for url in source.lists}
    if folder.is_dir() and all(file.exists() for file in lists.values()):
        return folder
    if not (download and source.url):
        why = "download=False" if source.url else "it has no address to download from"
        raise InputError(f"{source.title} is not in {root}, and {why}. {source.by_hand(folder)}")
    try:
        with _staging(folder) as stage:
            for url, file in lists.items():
                if not file.exists():
                    _fetch_list(url, stage).replace(file)
            if not folder.is_dir():
                _fetch_archive(source, source.url, stage).replace(folder)
    except (OSError, ValueError, tarfile.TarError) as error:
        raise InputError(
            f"{source.title} could not be downloaded: {str(error).rstrip('.')}. "
            f"{source.by_hand(folder)}"
        ) from error
    return folder


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """An empty scratch folder beside `folder`, which one process holds at a time."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    stage = folder.with_name(f".{folder.name}.partial")
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        shutil.rmtree(stage, ignore_errors=True)  # A killed download leaves one behind.
        stage.mkdir()
        try:
            yield stage
        finally:
            shutil.rmtree(stage)


def _fetch(url: str, checksum: str | None, file: Path) -> Path:
    # Not pooch.retrieve, which logs advice for developers whenever a file has no checksum.
    pooch.HTTPDownloader(progressbar=checksum is not None)(url, str(file), None)
    if checksum is not None:
        algorithm, expected = checksum.split(":")
        if pooch.file_hash(str(file), algorithm) != expected:
            raise ValueError(f"what {url} sent has the wrong checksum, and was deleted")
    return file


def _fetch_list(url: str, stage: Path) -> Path:
    file = _fetch(url, None, stage / "list")
    if not re.fullmatch(rb"(\w+/[^<>\r\n]+(\r?\n|\Z))+", file.read_bytes().strip()):
        raise ValueError(f"what {url} sent is not a list of images, and was deleted")
    return file


def _fetch_archive(source: Source, url: str, stage: Path) -> Path:
    needed, free = 2 * source.gigabytes, shutil.disk_usage(stage).free / 1e9
    if needed > free:
        raise ValueError(f"unpacking needs {needed:.1f} GB, and root's disk has {free:.1f} GB free")
    print(
        f"Downloading {source.title} ({source.gigabytes} GB) into {stage.parent}.\n"
        f"Its terms: {source.terms}. See {source.home}",
        file=sys.stderr,
    )
    with tarfile.open(_fetch(url, source.checksum, stage / "archive")) as archive:
        archive.extractall(stage / "unpacked")
    return stage / "unpacked" / source.folder
