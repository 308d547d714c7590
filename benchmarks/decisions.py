"""Rules at ogbn-arxiv's size. Each pair of figures comes from a process of its own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gnncal_utils as gu

from .scale import _train
from .timing import Row, in_new_process, peak_bytes, row, seconds


def _decide(path: Path, rule: gu.PredictionSets | gu.Acceptance) -> tuple[float, float]:
    pred = gu.load_predictions(path)
    return seconds(lambda: rule.fit(pred).predict(pred)), peak_bytes() / 1e9


def decisions(device: str) -> Iterator[Row]:
    """Fitting and predicting with `score="auto"`, given edges, features and embedding."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.npz")
        in_new_process(_train, 1, gu.TrainConfig(normalize=False, max_epochs=5), device, path)
        for work, rule in (("prediction sets", gu.PredictionSets()), ("acceptance", gu.Acceptance(error=0.2))):
            time, memory = in_new_process(_decide, path, rule)
            yield row(work, "arxiv's size", "s", time)
            yield row(f"{work} memory", "arxiv's size", "GB", memory)
