"""The run store: finished trainings, one file each, found by what determines them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ...core import storage
from ...core.errors import InputError, check_integer
from ...core.numerics import pick_device
from ...core.predictions import Predictions
from ...core.split import PARTS, Split, sized
from ...datasets.graph_file import MASKS, to_arrays
from ...training import trainer
from ...training.backbones import model_digest
from ...training.config import TrainConfig
from ...training.trainer import Run, class_count


def digest(tensors: Iterable[Tensor | None], text: str = "") -> str:
    """The SHA-256 of the text, and then of the tensors' bytes."""
    sha = hashlib.sha256(text.encode())
    for values in tensors:
        sha.update(b"" if values is None else values.numpy().tobytes())
    return sha.hexdigest()


def graph_digest(arrays: storage.Arrays) -> str:
    """A digest of edges, features and labels that is the same on every machine."""
    sha = hashlib.sha256()
    for name in sorted(set(arrays) - set(MASKS)):
        sha.update(f"{name}{arrays[name].shape}".encode())
        sha.update(np.ascontiguousarray(arrays[name], dtype="<f4" if name.endswith("_data") else "<i8").data)
    return sha.hexdigest()


def own_model(arrays: storage.Arrays, config: TrainConfig) -> str | None:
    """The digest of a user's backbone, as it is built for this graph. None for a built-in one."""
    return model_digest(config, int(arrays["attr_shape"][1]), class_count(arrays["labels"]))


def run_key(graph: str, split: Split, config: TrainConfig, seed: int, device: str, model: str | None = None) -> str:
    """Only settings that differ from the defaults count, so a new option keeps old runs in reach.

    `model` is from `own_model`, so that an edited backbone does not get the runs of its earlier version.
    """
    defaults = asdict(TrainConfig())
    settings = {name: value for name, value in asdict(config).items() if value != defaults[name]}
    parts = [graph, settings, check_integer("seed", seed), device.partition(":")[0], trainer.TRAINER_VERSION]
    if model:
        parts.append(model)
    return digest([getattr(split, part) for part in PARTS], json.dumps(parts, sort_keys=True))[:16]


def run_path(key: str) -> Path:
    return storage.cache_folder() / "runs" / f"{key}.npz"


def load_run(key: str) -> Run | None:
    """None if the run is absent or damaged. The archive's checksums find damage."""
    try:
        meta, arrays = storage.load(run_path(key), "run")
        return Run(arrays["logits"], arrays["embedding"], meta["epochs"]) if meta["key"] == key else None
    except (OSError, InputError, KeyError):
        return None


def save_run(key: str, run: Run) -> None:
    arrays = {"logits": run.logits, "embedding": run.embedding}
    storage.save(run_path(key), "run", {"key": key, "epochs": run.epochs}, arrays)


def stored_train(
    graph: Any, split: Split, config: TrainConfig | None = None, *, seed: int = 0, device: str = "auto"
) -> Predictions:
    """Like `train`, but a run that is in the store under `GNNCAL_CACHE` is not trained again.

    A run is found by the graph's content (not its name), the split, the configuration, the seed and the kind of device.
    For a backbone of your own, the model's layers, initial weights and code count too.

    Args:
        graph: a PyG `Data` with features `x` (N, F), `edge_index` (2, E) and labels `y` (N,).
        split: the training, validation and test nodes.
        config: the backbone and its training; by default the standard GCN.
        seed: decides the initial weights and the dropout.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    >>> graph = gu.load_graph("synthetic")
    >>> arguments = graph, gu.public_split(graph), gu.TrainConfig(max_epochs=2)
    >>> torch.equal(gu.experiments.stored_train(*arguments).logits, gu.experiments.stored_train(*arguments).logits)
    True
    """
    arrays = to_arrays(graph, split=False)
    config = config or TrainConfig()
    split = sized(split, len(arrays["labels"]))
    key = run_key(graph_digest(arrays), split, config, seed, pick_device(device).type, own_model(arrays, config))
    if (run := load_run(key)) is None:
        run = trainer.trained(graph, split, config, seed, device)
        save_run(key, run)
    return run.predictions(graph, split)
