"""Clocks and peak memory."""

import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

Row = dict[str, Any]


def row(work: str, case: str, unit: str, ours: float, baseline: float | None = None, **more: float) -> Row:
    return {"work": work, "case": case, "unit": unit, "ours": ours, "baseline": baseline, **more}


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The best of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes() -> int:
    """This process's peak resident memory. On Linux `getrusage` would start from the parent's."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
