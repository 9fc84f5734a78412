"""Where each benchmark lies on disk, where it comes from, and its download."""

import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from shutil import disk_usage
from tempfile import TemporaryDirectory

import pooch

from companion.errors import InputError


@dataclass(frozen=True)
class Source:
    """A benchmark whose archive unpacks to `folder`, which must then hold `layout`.

    `lists` are the addresses of text files that belong beside that folder.
    """

    title: str
    folder: str
    layout: str
    terms: str
    home: str
    url: str | None = None
    checksum: str | None = None
    gigabytes: float = 0
    lists: tuple[str, ...] = ()

    def by_hand(self, root: Path) -> str:
        return (
            f"Get it from {self.home} and unpack it: {root / self.folder} must hold {self.layout}."
        )


SOURCES = {
    "cub": Source(
        "CUB-200-2011",
        "CUB_200_2011",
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
        "cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat, or else car_ims/ "
        "and cars_annos.mat",
        "research only",
        "https://www.kaggle.com/datasets/rickyyyyyyy/torchvision-stanford-cars",
    ),
    "aircraft": Source(
        "FGVC-Aircraft",
        "fgvc-aircraft-2013b",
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
        "a folder for each class, with TrainImages.txt and TestImages.txt beside it",
        "research only",
        "https://web.mit.edu/torralba/www/indoor.html (or Kaggle's itsahmad/indoor-scenes-cvpr-2019)",
        "http://groups.csail.mit.edu/vision/LabelMe/NewImages/indoorCVPR_09.tar",
        "sha1:0b252516e746ba428b96af408d2e8162d9b08ac5",
        2.4,
    ),
}


def locate(source: Source, root: Path, download: bool) -> Path:
    """The benchmark's folder under `root`."""
    if not (root / source.folder).is_dir():
        raise InputError(f"{source.title} is not in {root}. {source.by_hand(root)}")
    return root / source.folder
