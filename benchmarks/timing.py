"""Clocks, counters and peak memory."""

import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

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


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a sweep's workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def bandwidth(device: str) -> float:
    """The bytes read and written each second by the copy of an array that is far larger than the caches."""
    source = torch.ones(2**27, device=device)
    target = source.clone()
    return 2 * source.nbytes / seconds(lambda: target.copy_(source), 3)


class Work(TorchDispatchMode):
    """Counts PyTorch's operators, but for views, and the bytes of each one's inputs and results."""

    operators = bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.operators += 1
            name = func.overloadpacket.__name__
            read = () if name.startswith("new_") or name.endswith("_like") else args
            written = () if "empty" in name else result
            self.bytes += sum(_bytes(part) for part in tree_leaves((read, written)) if isinstance(part, torch.Tensor))
        return result


def _bytes(tensor: torch.Tensor) -> int:
    return tensor.values().nbytes + tensor.col_indices().nbytes if tensor.is_sparse_csr else tensor.nbytes


def peak_bytes() -> int:
    """This process's peak resident memory. On Linux `getrusage` would start from the parent's."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
