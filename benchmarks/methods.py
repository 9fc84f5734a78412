"""Seconds for every method and visualisation on a warm cache, to show any that is out of line."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import companion
from benchmarks import inputs
from companion.book.analysis import saliency
from companion.methods.table import method_names


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(*arguments, **options), time.perf_counter() - start


def main(argv: Sequence[str] | None = None) -> None:
    parser = inputs.parser(__doc__)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--only", nargs="+", choices=method_names(), default=method_names())
    args = parser.parse_args(argv)
    data = inputs.load(args)
    companion.fit(data, "gap", image_size=args.image_size).score(data)  # fills the cache
    print(f"{data}\n{'':<20}{'fit':>8}{'score':>8}{'explain':>8}")
    for method in args.only:
        model, fitting = timed(companion.fit, data, method, image_size=args.image_size)
        seen, explaining = timed(model.explain, data.test["path"][0])
        scoring = timed(model.score, data)[1]
        print(f"{method:<20}{fitting:8.1f}{scoring:8.1f}{explaining:8.2f}", flush=True)
        if method == "lrbp":
            for view in (saliency.back_projection, saliency.remove_superpixels):
                print(f"  {view.__name__:<34}{timed(view, model, seen.image, seen.label)[1]:8.2f}")


if __name__ == "__main__":
    main()
