"""A unit of work: one backbone run, and what is measured on it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from ..calibrators.registry import BUILT_IN, make_calibrator
from ..core.fingerprint import fingerprint
from ..core.predictions import Predictions
from ..core.split import Split
from ..training.config import TrainConfig
from .ledger import CODE
from .measures import Rows

# Taken once a class, before its fits can have filled any cache of its own.
_digest_of: Callable[[type], str] = cache(fingerprint)


@dataclass(frozen=True)
class Measure:
    """`function(pred, seed, device)` gives rows, and `labels` are their first columns."""

    function: Callable[[Predictions, int, str], Rows]
    labels: dict[str, Any]

    def options(self) -> dict[str, Any]:
        """The arguments that are bound to `function`, and all options of its calibrator, as JSON gives them back."""
        bound = dict(getattr(self.function, "keywords", {}))
        given = bound.pop("options", None) or {}
        if bound.get("calibrator"):
            calibrator = make_calibrator(bound["calibrator"], **given)
            names = [option.name for option in fields(calibrator) if option.name not in ("seed", "device")]
            bound |= {f"{calibrator.name}.{name}": getattr(calibrator, name) for name in names}
            if calibrator.name not in BUILT_IN:
                bound[CODE] = _digest_of(type(calibrator))
        return json.loads(json.dumps(bound, default=str))


@dataclass(frozen=True)
class Job:
    """One backbone run, and what to measure on it. It is trained on `device`, or else on its runner's."""

    split: Split
    config: TrainConfig
    seed: int
    measures: Sequence[Measure] = ()
    device: str | None = None

    def slot(self, measure: Measure) -> str:
        return "/".join([*map(str, measure.labels.values()), f"{self.seed:02}"])


def described(jobs: Sequence[Job], task: str) -> str:
    """What a progress bar counts, such as `GCN, 28 settings` or `GAT (uncalibrated, ts)`."""
    text = " and ".join(dict.fromkeys(job.config.backbone.upper() for job in jobs))
    settings = len({job.config for job in jobs})
    if settings > 1:
        text += f", {settings} settings"
    labels = (measure.labels for job in jobs for measure in job.measures)
    methods = list(dict.fromkeys(label["method"] for label in labels if "method" in label))
    if task == "training" or not methods:
        return text
    if len(methods) > 3:
        return f"{text}, {len(methods)} methods"
    return f"{text} ({', '.join(methods)})"
