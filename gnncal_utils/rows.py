"""The rows of `Predictions`: a model's scores, and what else is known of each row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from .arrays import TINY, as_logits, as_probs
from .split import Split


class Scores:
    """Logits and probabilities, kept in step. `kind` names the one that was given; the other follows from it.

    PyTorch counts the changes that are made to a tensor in place. If one of the two was changed so,
    as by `logits[3] = 0`, it becomes the given one, and the other is computed again.
    """

    def __init__(self, kind: str, values: Tensor, floor: float = TINY) -> None:
        self.floor = floor
        self._take(kind, values)

    def _take(self, kind: str, values: Tensor) -> None:
        self._kind = kind
        self._logits = values if kind == "logits" else values.clamp(min=self.floor).log()
        self._probs = values if kind == "probs" else values.softmax(1)
        self._count_changes()

    def _count_changes(self) -> None:
        self._logit_changes = self._logits._version
        self._prob_changes = self._probs._version

    def _catch_up(self) -> None:
        if self._logits._version != self._logit_changes:
            self._take("logits", as_logits(self._logits))
        elif self._probs._version != self._prob_changes:
            self._take("probs", as_probs(self._probs))

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copied tensors count their changes anew."""
        vars(self).update(state)
        self._count_changes()

    @property
    def kind(self) -> str:
        self._catch_up()
        return self._kind

    @property
    def logits(self) -> Tensor:
        self._catch_up()
        return self._logits

    @property
    def probs(self) -> Tensor:
        self._catch_up()
        return self._probs

    @property
    def given(self) -> Tensor:
        return self.logits if self.kind == "logits" else self.probs


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked values, one for each of N rows. An unknown label is -1."""

    scores: Scores
    labels: Tensor
    class_names: list[str]
    split: Split | None = None
    embedding: Tensor | None = None
    node_ids: np.ndarray | None = None
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def logits(self) -> Tensor:
        return self.scores.logits

    @property
    def probs(self) -> Tensor:
        return self.scores.probs

    @property
    def floor(self) -> float:
        return self.scores.floor
