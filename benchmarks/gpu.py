"""All that needs a GPU, the most valuable first. Run it again, and it goes on where it stopped.

A step needs neither Jupyter nor, once the weights and the images are here, a network. Its output is
kept in OUTPUT/<step>.txt.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import inputs


def steps(data: list[str], size: int, output: Path, rehearse: bool) -> dict[str, list[str]]:
    """Each step's module and arguments."""
    sized, short = [*data, "--image-size", str(size)], ["--epochs", "1", "--seed", "0"] * rehearse
    some = [] if rehearse else ["--num-classes", "10", "--per-class", "30"]
    found = {
        "tests": ["pytest", "-q", "tests/system/test_accelerator.py", "-k", "not chapter"],
        "jobs": ["benchmarks.jobs", *sized, *some, "--repeats", "0" if rehearse else "1"],
        "layers": ["benchmarks.layers", *["--only", "lrbp"] * rehearse],
        "throughput": ["benchmarks.throughput", *sized, *some, *["--no-compile"] * rehearse],
    }
    for method in ("netvlad", "att-netvlad", "bilinear", "lrbp"):
        found[method] = ["studies.pairs", *sized, *short, "--only", method, "--output", str(output)]
    return found


def main(argv: Sequence[str] | None = None) -> None:
    parser = inputs.parser(__doc__)
    parser.add_argument("--image-size", type=int, default=448)
    parser.add_argument("--output", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--only", nargs="+", help="the names of some steps")
    parser.add_argument("--rehearse", action="store_true", help="one seed, one epoch, one layer")
    args = parser.parse_args(argv)
    named = {name: getattr(args, name) for name in inputs.NAMES if getattr(args, name)}
    data = [f"--{name.replace('_', '-')}={value}" for name, value in named.items()]
    args.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, command in steps(data, args.image_size, args.output, args.rehearse).items():
        if (log := args.output / f"{name}.txt").exists() or name not in (args.only or [name]):
            continue
        done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True)
        print(f"{name}:\n{done.stdout}", flush=True)
        if done.returncode:  # the card's time is dear, so the other steps go on
            failed.append(name)
        else:
            log.write_text(done.stdout, "utf-8")
    if failed:
        sys.exit(f"These steps failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
