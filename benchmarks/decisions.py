"""Rules at ogbn-arxiv's size, where each pair of figures comes from a process of its own; and on a small batch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gnncal_utils as gu
from gnncal_utils.core.notes import caught_notes

from .scale import _train
from .timing import Row, in_new_process, peak_bytes, row, seconds


def _decide(path: Path, rule: gu.PredictionSets | gu.Acceptance) -> tuple[float, float]:
    pred = gu.load_predictions(path)
    return seconds(lambda: rule.fit(pred).predict(pred)), peak_bytes() / 1e9


def _serve(pred: gu.Predictions, name: str, device: str) -> Row:
    calibrator, acceptance, sets = (
        fit.fit(pred) for fit in (gu.make_calibrator("auto"), gu.Acceptance(), gu.PredictionSets())
    )
    rows = np.flatnonzero(pred.mask())[:128]
    tensors = {name: getattr(pred, name)[rows] for name in ("logits", "embedding", "features")}
    batch = gu.Predictions(**tensors, edge_index=pred.adjacency[rows][:, rows])
    head = gu.serving_head(pred).to(device)
    on_device = [values.to(device) for values in tensors.values()]
    with caught_notes():
        three_calls = seconds(lambda: (calibrator.transform(batch), acceptance.predict(batch), sets.predict(batch)), 50)
    return row("serving head, 128 rows", name, "ms", 1000 * seconds(lambda: head(*on_device), 50), 1000 * three_calls)


def serving(device: str) -> Iterator[Row]:
    """The head, against a calibrator and two rules that were fitted with the graph."""
    for name in ("cora", "pubmed"):
        graph = gu.load_graph(name)
        split = gu.kfold_split(graph)
        calib, test = np.split(np.random.default_rng(0).permutation(np.flatnonzero(split.test)), [500])
        split = gu.Split(split.train, split.val, test, calib=calib)
        yield _serve(gu.train(graph, split, gu.TrainConfig(max_epochs=200), device=device), name, device)


def decisions(device: str) -> Iterator[Row]:
    """Fitting and predicting with `score="auto"`, given edges, features and embedding."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.npz")
        in_new_process(_train, 1, gu.TrainConfig(normalize=False, max_epochs=5), device, path)
        for work, rule in (("prediction sets", gu.PredictionSets()), ("acceptance", gu.Acceptance(error=0.2))):
            time, memory = in_new_process(_decide, path, rule)
            yield row(work, "arxiv's size", "s", time)
            yield row(f"{work} memory", "arxiv's size", "GB", memory)
