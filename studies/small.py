"""A frozen bilinear model against its plain cut, the recentred cut and `compress`, at each size."""

from collections.abc import Iterator, Sequence
from functools import partial

import companion
from companion.book.analysis import spectra
from companion.datasets import Dataset
from studies.running import Row, scored, study

SIZES = (8, 100), (8, 200), (16, 100), (16, 200), (32, 256), (4, 100), (4, 50)


def shrunk(data: Dataset, settings: Row, sizes: Sequence[tuple[int, int]]) -> Iterator[Row]:
    full = companion.fit(data, "bilinear", calibrate=False, **settings)
    yield {"method": "bilinear", "megabytes": full.head.megabytes} | scored(full.correct(data))
    ranks, projections = (sorted(set(side)) for side in zip(*sizes, strict=True))
    for method, recentre in {"cut": False, "recentred cut": True}.items():
        cells = spectra.grid(full, data, ranks, projections, recentre).drop(columns="psnr")
        chosen = (c for c in cells.to_dict("records") if (c["rank"], c["projection"]) in sizes)
        yield from ({"method": method} | cell for cell in chosen)
    for rank, projection in sizes:
        small = full.compress(data, rank, projection)
        size = {"rank": rank, "projection": projection, "megabytes": small.head.megabytes}
        yield {"method": "compressed"} | size | scored(small.correct(data))


def main(argv: Sequence[str] | None = None) -> None:
    variants = {"paper": partial(shrunk, sizes=SIZES[:1]), "all": partial(shrunk, sizes=SIZES)}
    study(__doc__, "08_compressed", variants, argv, validation=False)


if __name__ == "__main__":
    main()
