"""`auto` beside DINOv2's linear probe at 336 px, with few training images a class and with all."""

from collections.abc import Iterator, Sequence
from copy import replace
from functools import partial

import pandas as pd

import companion
from companion.datasets import Dataset
from studies.running import Row, scored, study

PROBE = {"backbone": "dinov2", "image_size": 336, "resize": "squash"}
MODELS = {
    "auto": ("auto", {}),
    "auto, second_look=False": ("auto", {"second_look": False, "resize": "squash"}),
    "probe": ("probe", PROBE),
    "probe, svm_loss=squares": ("probe", PROBE | {"svm_loss": "squares"}),
}


def few(data: Dataset, settings: Row, shots: int | None) -> Iterator[Row]:
    train = (
        data.train.sample(frac=1, random_state=settings["seed"]).groupby("target").head(shots or 0)
    )
    some = replace(data, table=pd.concat([train, data.test], ignore_index=True)) if shots else data
    for name, (method, options) in MODELS.items():
        given = {key: value for key, value in settings.items() if value is not None}
        model = companion.fit(some, method, calibrate=False, **options | given)
        yield {"method": name, "per_class": shots} | scored(model.correct(some))


def main(argv: Sequence[str] | None = None) -> None:
    variants = {str(shots): partial(few, shots=shots) for shots in (2, 5, 10)}
    study(__doc__, "10_few", variants | {"all": partial(few, shots=None)}, argv, validation=False)


if __name__ == "__main__":
    main()
