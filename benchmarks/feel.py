"""What people wait for before any work starts: the command's help, and the import."""

import statistics
import subprocess
import sys
import time

AFTER_TORCH = (
    "import time, torch; start = time.perf_counter(); import companion.nn; "
    "print(time.perf_counter() - start)"
)


def _help() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "companion", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def _import() -> float:
    return float(subprocess.check_output([sys.executable, "-c", AFTER_TORCH]))


def main() -> None:
    cases = ("companion --help", _help, 0.5), ("import companion.nn, after torch", _import, 0.2)
    for name, measure, limit in cases:
        seconds = statistics.median(measure() for _ in range(3))
        verdict = "met" if seconds <= limit else "MISSED"
        print(f"{name:<48} {seconds:6.3f} s  limit {limit} s {verdict}")


if __name__ == "__main__":
    main()
