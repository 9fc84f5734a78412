"""`auto` with its second look, against an image and its mirror at 336 px, on a cold cache."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from unittest import mock

import companion
from benchmarks import inputs
from benchmarks.timing import close, compare
from companion.system import runtime


def main(argv: Sequence[str] | None = None) -> None:
    data = inputs.load(inputs.parser(__doc__, num_classes=6, per_class=10).parse_args(argv))
    models, device = {}, str(runtime.choose().device)

    def fit(twice: bool) -> float:
        with (
            tempfile.TemporaryDirectory() as cold,
            mock.patch.dict(os.environ, COMPANION_CACHE=cold),
        ):
            models[twice] = companion.fit(data, second_look=twice)
        return models[twice].history["accuracy"].iloc[-1]

    def predict(twice: bool) -> float:
        with (
            tempfile.TemporaryDirectory() as cold,
            mock.patch.dict(os.environ, COMPANION_CACHE=cold),
        ):
            return (models[twice].predict(data.test)["label"] == data.test["label"]).mean()

    companion.fit(data.subset(2, 2), image_size=28)  # or the first side would pay for the imports
    for job, rows in ((fit, data.train), (predict, data.test)):
        name, sides = (
            f"{job.__name__}, {len(rows)} images",
            (partial(job, t) for t in (True, False)),
        )
        agree = partial(close, tolerance=0.15)
        print(compare(name, *sides, agree=agree, repeats=0, target=2, device=device), flush=True)


if __name__ == "__main__":
    main()
