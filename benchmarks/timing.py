"""Time ours and a baseline in turn, in one process, after checking that they agree."""

import ctypes
import gc
import platform
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import torch


@dataclass(frozen=True)
class Comparison:
    """Median seconds and peak extra bytes of both sides."""

    name: str
    ours_seconds: float
    baseline_seconds: float
    ours_bytes: int
    baseline_bytes: int
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.ours_seconds

    def __str__(self) -> str:
        row = (
            f"{self.name:<48} {self.ratio:6.2f}x"
            f"  {self.ours_seconds * 1e3:8.1f} against {self.baseline_seconds * 1e3:8.1f} ms"
            f"  {self.ours_bytes / 1e6:5.0f} against {self.baseline_bytes / 1e6:5.0f} MB"
        )
        if self.target is None:
            return row
        return f"{row}  target {self.target:g}x {'met' if self.ratio >= self.target else 'MISSED'}"


def close(ours: Any, baseline: Any, tolerance: float = 1e-3) -> bool:
    """Whether two arrays have one shape and differ by at most `tolerance` of the second's norm."""
    a, b = (torch.as_tensor(side).detach().cpu().double() for side in (ours, baseline))
    return a.shape == b.shape and bool((a - b).norm() <= tolerance * b.norm())


def compare(
    name: str,
    ours: Callable[[], Any],
    baseline: Callable[[], Any],
    *,
    agree: Callable[[Any, Any], bool] = close,
    repeats: int = 5,
    seconds: float = 0.0,
    target: float | None = None,
    device: str = "cpu",
    clock: Callable[[], float] = time.perf_counter,
) -> Comparison:
    """Run each side once for its result and memory, then time the two alternately.

    Timing goes on for `repeats` rounds and for at least `seconds`. With `repeats=0`, which suits
    a long job or a cold cache, the first run is also the timed one.
    """

    def timed(job: Callable[[], Any]) -> tuple[Any, float]:
        start = clock()
        result = job()
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
        return result, clock() - start

    (our_result, our_first), our_bytes = _with_peak(lambda: timed(ours), device)
    (their_result, their_first), their_bytes = _with_peak(lambda: timed(baseline), device)
    if not agree(our_result, their_result):
        raise AssertionError(f"{name}: ours gave {our_result}, but the baseline {their_result}")
    rounds: list[tuple[float, float]] = []
    while len(rounds) < repeats or sum(map(sum, rounds)) < seconds:
        rounds.append((timed(ours)[1], timed(baseline)[1]))
    our_times, their_times = zip(*rounds or [(our_first, their_first)], strict=True)
    medians = statistics.median(our_times), statistics.median(their_times)
    return Comparison(name, *medians, our_bytes, their_bytes, target)


def _with_peak(job: Callable[[], Any], device: str) -> tuple[Any, int]:
    """The job's result, and how far memory rose: the card's, or the process's resident set."""
    gc.collect(0)
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return job(), torch.cuda.max_memory_allocated(device) - before
    if platform.libc_ver()[0] == "glibc":
        # Freed pages stay resident, and a job that reused them would seem to need nothing.
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = job()
    finally:
        done.set()
        watcher.join()
    return result, max(*samples, process.memory_info().rss) - samples[0]
