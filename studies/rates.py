"""The default recipe's rate for a tuned backbone against freezing, on held-out training images."""

from collections.abc import Iterator, Sequence
from functools import partial

import companion
from companion.datasets import Dataset
from studies.running import Row, scored, study

RATES = (3e-6, 1e-5, 3e-5, 1e-4)
MODELS = [(method, "vgg16") for method in ("att-netvlad", "bilinear", "lrbp")]
MODELS += [("netvlad", "resnet18"), ("probe", "dinov2")]


def tuned(data: Dataset, settings: Row, method: str, backbone: str, tune: str) -> Iterator[Row]:
    for rate in [None] if tune == "head" else RATES:
        chosen = {"backbone": backbone, "tune": tune, "backbone_rate": rate}
        model = companion.fit(data, method, calibrate=False, **settings | chosen)
        yield {"method": method} | chosen | scored(model.correct(data))


VARIANTS = {
    f"{method},{backbone},{tune}": partial(tuned, method=method, backbone=backbone, tune=tune)
    for tune in ("head", "last-block", "all")
    for method, backbone in MODELS
}


def main(argv: Sequence[str] | None = None) -> None:
    study(__doc__, "rates", VARIANTS, argv)


if __name__ == "__main__":
    main()
