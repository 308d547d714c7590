"""Generated graphs of ogbn-arxiv's size and ten times that. Each figure comes from a process of its own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import gnncal_utils as gu
from gnncal_utils.datasets.graphs import synthetic_graph

from .timing import Row, in_new_process, peak_bytes, row, seconds


def arxiv_like(times: int = 1) -> Any:
    """With ogbn-arxiv's shares of training, validation and test nodes."""
    graph = synthetic_graph(169_343 * times, 1_200_000 * times, 128, 40, dense=True)
    place = torch.arange(graph.num_nodes) / graph.num_nodes
    graph.train_mask, graph.val_mask, graph.test_mask = place < 0.54, (place >= 0.54) & (place < 0.71), place >= 0.71
    return graph


def _train(times: int, config: gu.TrainConfig, device: str, path: Path) -> float:
    graph = arxiv_like(times)
    gu.train(graph, gu.public_split(graph), config, device=device).save(path)
    return peak_bytes() / 1e9


def _audit(path: Path, device: str) -> tuple[float, float]:
    time = seconds(lambda: gu.audit(gu.load_predictions(path), device=device).save(path.with_suffix(".html")))
    return time, peak_bytes() / 1e9


def scale(device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.npz")
        wide = gu.TrainConfig(hidden=256, layers=3, max_epochs=3)
        yield row("3-layer GCN memory, width 256", "arxiv's size", "GB", in_new_process(_train, 1, wide, device, path))
        for times, case in ((1, "arxiv's size"), (10, "10 × arxiv's size")):
            in_new_process(_train, times, gu.TrainConfig(normalize=False, max_epochs=5), device, path)
            time, memory = in_new_process(_audit, path, device)
            yield row("audit", case, "s", time)
            yield row("audit memory", case, "GB", memory)
