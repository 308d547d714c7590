"""A calibrator and both rules as one `torch.nn.Module`, to put behind a model that is served in batches.

It holds the fits of ordinary objects that were fitted without edges, and runs the tensor code that they run.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..calibrators.auto import Auto
from ..calibrators.base import Calibrator
from ..calibrators.consensus.evidence import own_view
from ..calibrators.consensus.parts import Part
from ..calibrators.inputs import Scores, without_masks
from ..calibrators.state import State, within
from ..calibrators.updating import updated
from ..core.errors import InputError
from ..core.predictions import Predictions, changed, check_predictions
from .acceptance import Acceptance
from .estimate import log_odds_of
from .rule import decide_together
from .sets import PredictionSets


class _Tensors(nn.Module):
    """A state as buffers. They move between devices, but keep their precision, on which the thresholds depend."""

    def __init__(self, state: State) -> None:
        super().__init__()
        for name, values in state.items():
            self.register_buffer(name, values.clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda values: values.to(fn(values).device), recurse)

    def forward(self) -> State:
        return dict(self.named_buffers(remove_duplicate=False))


def _same_consensus(first: State, second: State) -> bool:
    names = within(first, "row_").keys() - {"rule"}
    if names != within(second, "row_").keys() - {"rule"}:
        return False
    return all(torch.equal(first[f"row_{name}"], second[f"row_{name}"]) for name in names)


class ServingHead(nn.Module):
    """What `serving_head` returns.

    Attributes:
        calibrator, acceptance, sets: the ordinary fitted objects, which give the same results from `Predictions`.
            They also warn of a shift, which the head cannot.
    """

    def __init__(self, calibrator: Calibrator, acceptance: Acceptance, sets: PredictionSets) -> None:
        super().__init__()
        self.calibrator = calibrator
        self.acceptance = acceptance
        self.sets = sets
        self.widths = {"logits": len(calibrator.class_names)}
        self.widths |= {name: width for name, width in calibrator.record.inputs.items() if name != "train"}
        self.lead = calibrator.record.lead

        consensuses = [rule._fitted().consensus for rule in (acceptance, sets)]
        states = [calibrator.state, *({} if each is None else each.state for each in consensuses)]
        # Fits to the same labels have the same consensus, which is worked out once.
        self.first_alike = [[_same_consensus(state, other) for other in states].index(True) for state in states]
        # No validation label reaches the evidence, so every consensus has learned the same.
        evidence = next((state for state in states if "row_weights" in state), {})
        own = ("row_", "update_", "fallback", "temperature")
        self.evidence = _Tensors({name: values for name, values in evidence.items() if not name.startswith(own)})
        self.fits = nn.ModuleList(
            _Tensors({name: values for name, values in state.items() if name.startswith(own)}) for state in states
        )
        self.thresholds = _Tensors(
            {
                "acceptance": torch.from_numpy(acceptance._state["thresholds"]),
                "sets": torch.from_numpy(sets._with_tolerance(sets._state["thresholds"])),
            }
        )

    def _checked(self, name: str, values: Tensor | None, rows: Any) -> Tensor | None:
        if name not in self.widths:
            return None
        width = self.widths[name]
        if not isinstance(values, Tensor) or values.layout != torch.strided:
            raise InputError(f"the head needs {name} as a dense tensor of shape (rows, {width}); got {type(values)}")
        shape = values.shape
        values = values[:, None] if values.ndim == 1 else values
        if name == "logits" and width == 2 and values.shape[1:] == (1,):  # the logit of class 1
            values = torch.cat([torch.zeros_like(values), values], dim=1)
        if values.shape[1:] != (width,) or (rows is not None and values.shape[0] != rows):
            expected = f"({'rows' if rows is None else rows}, {width})"
            raise InputError(f"{name} has shape {tuple(shape)}, but the head expects {expected}")
        return values.detach() if name == "logits" and values.dtype == torch.float64 else values.detach().float()

    def _calibrated(self, scores: Scores, embedding: Tensor | None, features: Tensor | None) -> list[Tensor]:
        """For each fit, the logits that its `transform` gives. It is a consensus, a temperature, or empty."""
        evidence = self.evidence()
        view = own_view(scores, embedding, features, evidence) if evidence else None
        consensuses: dict[int, Tensor] = {}
        results = []
        for first, fit in zip(self.first_alike, self.fits, strict=True):
            state = fit()
            logits = scores.logits
            if view is not None and "row_weights" in state:
                part = Part(view, within(state, "row_"))
                if first not in consensuses:
                    consensuses[first] = part.log_probs(slice(None))
                logits = part.logits(slice(None), consensuses[first]).to(logits.dtype)
            elif (temperature := state.get("fallback", state.get("temperature"))) is not None:
                logits = logits / temperature
            logits = updated(scores._replace(logits=logits), state).to(logits.dtype)
            results.append(logits.masked_fill(~scores.allowed, -torch.inf))
        return results

    def forward(
        self, logits: Tensor, embedding: Tensor | None = None, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(N, K) calibrated probabilities, (N,) booleans that accept a row's class, and (N, K) booleans for its set.

        Args:
            logits: (N, K), with the classes in the order of the fit.
            embedding: (N, D), if the fit had one.
            features: (N, F) and dense, if the fit had them.
        """
        logits = self._checked("logits", logits, None)  # type: ignore[assignment]
        embedding = self._checked("embedding", embedding, logits.shape[0])
        features = self._checked("features", features, logits.shape[0])
        with torch.autocast("cuda" if logits.is_cuda else "cpu", enabled=False):
            finite, ruled_out = without_masks(logits, self.lead)
            scores = Scores(finite, ~ruled_out, logits.softmax(1).argmax(1))
            calibrated, for_acceptance, for_sets = self._calibrated(scores, embedding, features)
            probs = calibrated.softmax(1)
        thresholds = self.thresholds()
        accept = log_odds_of(for_acceptance.double().softmax(1), scores.predicted) >= thresholds["acceptance"]
        left_out = 1 - for_sets.double().softmax(1) > thresholds["sets"]  # a row of NaN leaves no class out
        return probs, accept, ~left_out & scores.allowed

    def update(self, new: Predictions) -> "ServingHead":
        """A new head, on the CPU, from the `update` of the calibrator and of each rule.

        Args:
            new: the model's output on data that has moved, with labels for a random sample of its rows.
        """
        rows = _rows_alone(new)
        return ServingHead(self.calibrator.update(rows), self.acceptance.update(rows), self.sets.update(rows))


def _rows_alone(pred: Predictions) -> Predictions:
    """Without what a head is never given."""
    check_predictions(pred)
    return changed(pred, edge_index=None, node_ids=None)


def serving_head(
    pred: Predictions, error: float = 0.05, coverage: float = 0.9, *, confidence: float = 0.9, seed: int = 0
) -> ServingHead:
    """A `torch.nn.Module` from a model's tensors to calibrated probabilities, acceptance and prediction sets.

    It is `auto`, `Acceptance` and `PredictionSets`, fitted without the edges. So a row's result depends on that row
    alone, in any batch. It moves with `.to(device)`, and passes `torch.export`. It does not check for a shift.

    Args:
        pred: predictions with labelled `val` rows, and best with `calib` rows too. The head takes the embedding and
            the features if these have them.
        error: the largest share of wrong predictions among all that are accepted, over many batches.
        coverage: the least probability that a set holds the true class.
        confidence: the least probability, over the draw of the `calib` rows, that the error is that low.
        seed: of every random choice.

    >>> probs, labels = [0.99, 0.99, 0.6, 0.6] * 50, [1, 1, 1, 0] * 50
    >>> split = gu.Split(val=range(100), calib=range(100, 200))
    >>> head = gu.serving_head(gu.Predictions(probs=probs, labels=labels, split=split))
    >>> probs, accept, sets = head(torch.tensor([[0.01, 0.99], [0.4, 0.6]]).log())
    >>> accept.tolist()
    [True, False]
    """
    acceptance = Acceptance(error, confidence, seed=seed)
    sets = PredictionSets(coverage, seed=seed)
    rows = _rows_alone(pred)
    calibrator = Auto(seed=seed, device="cpu").fit(rows)
    decide_together([acceptance, sets], rows, fit=True)
    return ServingHead(calibrator, acceptance, sets)
