"""Files on disk to one table of images: the benchmarks, the specimens, and your own."""

from companion.datasets.finding import find_images
from companion.datasets.images import Box
from companion.datasets.loading import NAMES, load_dataset
from companion.datasets.table import Dataset

__all__ = ["NAMES", "Box", "Dataset", "find_images", "load_dataset"]
