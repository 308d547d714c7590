"""ECE on many rows, Ferrini's LCE table, and the audit of several tasks."""

import math
from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_calibration_error

import gnncal_utils as gu
from gnncal_utils.metrics.lce import GAMMAS
from reproduction.sources import MORE_DATA
from reproduction.tasks import humloc, trained

from .baselines import dense_lce
from .timing import Row, in_new_process, peak_bytes, row, seconds


def ece(device: str) -> Iterator[Row]:
    """On the CPU, where ECE always runs."""
    generator = torch.Generator().manual_seed(0)
    probs = (2 * torch.randn(10_000_000, 7, generator=generator)).softmax(1)
    labels = torch.where(torch.rand(len(probs), generator=generator) < 0.6, probs.argmax(1), 0)
    times = (
        seconds(lambda: gu.ece(probs, labels), 3),
        seconds(lambda: multiclass_calibration_error(probs, labels, 7), 3),
    )
    yield row("ECE", "10 million rows", "s", *times)
    confidence, predicted = probs.double().max(1)
    gaps, groups = confidence - (predicted == labels).double(), (confidence * 15).long().clamp(max=14)
    exact = sum(abs(math.fsum(gaps[groups == group].tolist())) for group in range(15)) / len(gaps)
    errors = abs(gu.ece(probs, labels) - exact), abs(float(multiclass_calibration_error(probs, labels, 7)) - exact)
    yield row("ECE error", "10 million rows", "absolute", *errors)


def _table(dense: bool, device: str, *arrays: object) -> tuple[float, float]:
    """Seconds, and the megabytes of peak memory that the table adds."""

    def table(probs: Tensor, labels: Tensor, embedding: Tensor) -> None:
        if not dense:
            gu.lce_table(probs, labels, embedding, device=device)
            return
        probs, labels, embedding = probs.to(device), labels.to(device), embedding.to(device)
        for gamma, bins in product(GAMMAS, (10, 15, 20)):
            dense_lce(probs, labels, torch.cdist(embedding, embedding).square(), gamma, bins)

    def peak() -> int:
        return peak_bytes() if device == "cpu" else torch.cuda.max_memory_allocated()

    inputs = [torch.as_tensor(array) for array in arrays]
    table(*(values[:50] for values in inputs))
    before = peak()
    return seconds(lambda: table(*inputs)), (peak() - before) / 1e6


def lce(device: str) -> Iterator[Row]:
    graph = gu.load_graph("pubmed")
    pred = gu.train(graph, gu.kfold_split(graph), gu.TrainConfig(normalize=False, max_epochs=200), device=device)
    inputs = [values[:10_000].numpy() for values in (*pred.scored(), pred.embedding[pred.mask()])]
    ours, dense = (in_new_process(_table, dense, device, *inputs) for dense in (False, True))
    yield row("LCE table", "10,000 nodes", "s", ours[0], dense[0])
    yield row("LCE table memory", "10,000 nodes", "MB", ours[1], dense[1])


def tasks(device: str) -> Iterator[Row]:
    if not (MORE_DATA / "humloc").is_dir():
        print("The audit of several tasks is left out: GNNCAL_MORE_DATA holds no humloc.")
        return
    model = trained(humloc(MORE_DATA / "humloc", 0), 0, weighted=False)
    shared = {name: getattr(model, name) for name in ("split", "edge_index", "features", "embedding")}
    tenfold = gu.MultiLabel(logits=model.logits.repeat(1, 10), labels=model.labels.repeat(1, 10), **shared)
    together = seconds(lambda: gu.audit(model, device=device), 2)
    one_by_one = seconds(lambda: [gu.audit(task, device=device) for _, task in model.items()])
    yield row("audit of all tasks", "HumLoc, 14 tasks", "s", together, one_by_one)
    yield row("audit of all tasks", "10 × the tasks", "×", seconds(lambda: gu.audit(tenfold, device=device)) / together)
