"""Which images are trained on and which are scored, with each scene on one side."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from companion.datasets.images import digests
from companion.system.errors import InputError
from companion.system.files import fingerprint

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_in(name: str) -> str | None:
    """The one split that a name such as `training_data`, `seg_test` or `TrainSet` speaks of."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = {SPLIT_NAMES.get(re.sub("(set|data|images|imgs)$", "", word)) for word in words}
    found.discard(None)
    return found.pop() if len(found) == 1 else None


def hold_out(rows: pd.DataFrame, share: float, seed: int) -> NDArray[np.bool_]:
    """Mark a `share` of each class's groups: at least one, unless the class has no other.

    A group's place in the draw depends on its name and the seed alone, so a new image moves at most
    one other group across. Rows without a `group` are grouped by their bytes.
    """
    groups = rows.reindex(columns=["group"])["group"].to_numpy(object, copy=True)
    groups[pd.isna(groups)] = digests(rows["path"][pd.isna(groups)])
    classes = defaultdict(set)
    for group, label in zip(groups, rows["label"], strict=True):
        classes[group].add(label)
    left = Counter(label for labels in classes.values() for label in labels)
    wanted, held = Counter({label: max(1, round(share * n)) for label, n in left.items()}), set()
    for group in sorted(classes, key=lambda group: fingerprint(int(seed), group)):
        labels = classes[group]
        if sum(wanted[label] for label in labels) > 0 and all(left[label] > 1 for label in labels):
            held.add(group)
            left.subtract(labels)
            wanted.subtract(labels)
    return np.array([group in held for group in groups], bool)


def split_off_test(rows: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    """Split rows into `train` and `test`, by `hold_out`."""
    held = hold_out(rows, share, seed)
    if not held.any():
        raise InputError(
            "No image can be held out for testing: no class has training images of two different "
            "scenes or groups. Add images, raise per_class, or say which belong together in a "
            "CSV's `group` column."
        )
    return rows.assign(split=np.where(held, "test", "train"))
