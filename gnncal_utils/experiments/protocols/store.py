"""The run store: finished trainings, one file each, found by what determines them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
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
from ...training.inputs import Request, TrainingGraph, class_count
from ...training.trainer import Run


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


def keep_run(key: str, run: Run) -> Run:
    """Store the run and return it. If another process has stored one meanwhile, that one stays, and is returned.

    It may come from another stack, and have been measured already.
    """
    if earlier := load_run(key):
        return earlier
    arrays = {"logits": run.logits, "embedding": run.embedding}
    storage.save(run_path(key), "run", {"key": key, "epochs": run.epochs}, arrays)
    return run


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
    return stored_train_many(graph, [(split, config or TrainConfig(), seed)], device)[0]


def stored_train_many(
    graph: Any, runs: Iterable[Request], device: str = "auto", stack: int | None = None
) -> list[Predictions]:
    """Like `train_many`, but only the runs that the store lacks are trained. Each is stored as its stack ends.

    A run is found as by `stored_train`, whichever stack it was trained in.

    Args:
        graph: a PyG `Data` with features `x` (N, F), `edge_index` (2, E) and labels `y` (N,).
        runs: a `(split, config, seed)` for each run.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        stack: the most runs to train at a time; by default as many as suit the device.

    >>> graph = gu.load_graph("synthetic")
    >>> split, config = gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=2)
    >>> len(gu.experiments.stored_train_many(graph, [(split, config, seed) for seed in range(3)]))
    3
    """
    runs = list(runs)
    keys = _keys(graph, runs, device)
    found = {key: run for key in set(keys) if (run := load_run(key))}
    missing = [key for key in dict.fromkeys(keys) if key not in found]
    requests = dict(zip(keys, runs, strict=True))
    for number, result in trainer.trained_many(graph, [requests[key] for key in missing], device, stack):
        key = missing[number]
        if isinstance(result, Exception):
            if len(runs) > 1:
                result.add_note(f"This concerns runs[{keys.index(key)}].")
            raise result
        found[key] = keep_run(key, result)
    return [found[key].predictions(graph, split) for key, (split, *_) in zip(keys, runs, strict=True)]


def _keys(graph: Any, runs: Sequence[Request], device: str) -> list[str]:
    """The key of each run. A bad request is refused here, before any run is trained."""
    inputs = TrainingGraph(graph)
    configs = {inputs.task(request).config for request in runs}
    arrays = to_arrays(graph, split=False)
    models = {config: own_model(arrays, config) for config in configs}
    content, kind = graph_digest(arrays), pick_device(device).type
    return [
        run_key(content, sized(split, inputs.nodes), config, seed, kind, models[config]) for split, config, seed in runs
    ]
