"""Which runs share a stack, and how many suit the device."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields

import numpy as np
import torch

from ..core.errors import check_integer
from .config import FAST, TrainConfig, input_dropout
from .inputs import Task, TrainingGraph

# The settings in which the runs of one stack may differ
OWN_SETTINGS = (
    "dropout",
    "input_dropout",
    "lr",
    "weight_decay",
    "output_lr",
    "output_weight_decay",
    "init",
    "centroid_mix",
)
GPU_SHARE = 0.5  # of the free memory, for one stack
# A CPU's limits are fixed, so that a list of runs gets the same stacks on every machine.
CPU_BYTES = 128 * 2**20  # for one stack
CACHE_BYTES = 4 * 2**20  # for the vectors that a sparse product looks up
FULL_WIDTH = 64  # from this width a product's time goes into arithmetic, and not into reading the matrix
LEAST_WIDTH, MOST_WIDTH = 96, 256  # of all runs together
RUNS_OF_A_SPLIT = 3  # from so many, a CPU trains GCNs of one split faster by themselves than in a larger stack


def plan(graph: TrainingGraph, tasks: dict[int, Task], device: torch.device, most: int | None) -> list[list[int]]:
    """The stacks, as lists of the keys of `tasks`. None has over `most` runs, or by default than suit the device."""
    if most is not None:
        most = check_integer("stack", most, 1)
    stacks = []
    for numbers in _alike(tasks, device):
        config = tasks[numbers[0]].config
        size = (most or stack_size(graph, config, device)) if config.backbone in FAST else 1
        count = math.ceil(len(numbers) / size)
        for part in range(count):
            stack = numbers[part * len(numbers) // count : (part + 1) * len(numbers) // count]
            # Neighbours with equal rates share operators.
            stacks.append(sorted(stack, key=lambda number: _rates(tasks[number].config)))
    return stacks


def _alike(tasks: dict[int, Task], device: torch.device) -> Iterable[list[int]]:
    """Groups of runs that may share a stack. Those of one split stand together."""
    by_split = defaultdict(list)
    for number, task in tasks.items():
        by_split[_shared_settings(task.config), task.supervision].append(number)
    groups = defaultdict(list)
    for (settings, split), numbers in by_split.items():
        is_gcn = tasks[numbers[0]].config.backbone == "gcn"
        by_themselves = is_gcn and device.type == "cpu" and len(numbers) >= RUNS_OF_A_SPLIT
        groups[settings, split if by_themselves else None].extend(numbers)
    return groups.values()


def _shared_settings(config: TrainConfig) -> tuple[object, ...]:
    shared = [getattr(config, option.name) for option in fields(config) if option.name not in OWN_SETTINGS]
    return (*shared, config.dropout > 0, input_dropout(config) > 0)


def _rates(config: TrainConfig) -> tuple[float, ...]:
    return config.dropout, input_dropout(config), config.lr, config.weight_decay


def stack_size(graph: TrainingGraph, config: TrainConfig, device: torch.device) -> int:
    """As many runs as fit into a share of a GPU's free memory. On a CPU, narrow runs that fit into its cache."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return max(1, int(GPU_SHARE * free) // run_bytes(graph, config))
    width = config.hidden if config.layers > 1 else config.output_heads * graph.classes
    if width >= FULL_WIDTH:
        return 1
    cached_width = CACHE_BYTES // (4 * (graph.nodes + graph.features))
    total_width = min(max(cached_width, LEAST_WIDTH), MOST_WIDTH)
    return max(1, min(total_width // width, CPU_BYTES // run_bytes(graph, config)))


def run_bytes(graph: TrainingGraph, config: TrainConfig) -> int:
    """About how much memory one more run takes, if its subgraphs are the whole graph."""
    widths = [config.hidden] * (config.layers - 1) + [config.output_heads * graph.classes]
    heads = [config.heads] * (config.layers - 1) + [config.output_heads]
    edges = graph.adjacency.nnz + graph.nodes
    numbers = 6 * graph.features * widths[0] + 6 * graph.nodes * sum(widths)
    numbers += edges * (20 * sum(heads) if config.backbone == "gat" else 7 * config.layers)
    x = graph.raw_x
    if isinstance(x, np.ndarray):
        numbers += 4 * x.size
    elif config.backbone == "gat" or input_dropout(config):
        numbers += 9 * x.nnz
    return 4 * numbers
