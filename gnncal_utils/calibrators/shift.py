"""Noticing that new scores differ from those of a fit. No label is read, so the new error stays unknown."""

import math
from typing import Any

import numpy as np

from ..core.notes import Note, ShiftWarning, warn
from ..core.predictions import Predictions
from .matching import match_classes

Profile = dict[str, Any]  # what a set of rows is like; see `_profile`
Summary = dict[str, Any]  # the class names, and the profiles that count as usual

# Confidences are compared at these levels. They lie between round numbers, so that rounding moves no row across one.
LEVELS = np.concatenate([np.arange(0.005, 1, 0.01), [0.9985, 0.9995, 0.99985, 0.99995]])
CLEAR = 0.1  # the least share of rows that must have moved
FALSE_ALARM = 0.002  # for each of the two comparisons


def _profile(pred: Predictions, rows: np.ndarray) -> Profile:
    """The share of `rows` below each level of confidence, and the share that is predicted in each class."""
    confidence, predicted = (values.numpy()[rows] for values in pred.probs.max(1))
    count = len(predicted)
    return {
        "rows": count,
        "floor": float(pred.floor),
        "below": (np.searchsorted(np.sort(confidence), LEVELS) / count).round(5).tolist(),
        "classes": (np.bincount(predicted, minlength=len(pred.class_names)) / count).round(5).tolist(),
    }


def _mixed(first: Profile, second: Profile, share: float) -> Profile:
    """The profile of rows of which `share` are like `second`, and the others like `first`."""
    mixed = {key: np.average([first[key], second[key]], 0, [1 - share, share]) for key in ("below", "classes")}
    return first | {key: values.round(5).tolist() for key, values in mixed.items()}


def _is_clear(distance: float, old: Profile, new: Profile, log_events: float) -> bool:
    """Is `distance` large, and beyond chance? It is the largest gap in the shares of exp(`log_events`) events.

    Chance is bounded by Hoeffding's inequality for each event.
    """
    variance = 1 / old["rows"] + 1 / new["rows"]
    chance = math.sqrt(variance * (log_events - math.log(FALSE_ALARM)) / 2)
    return distance > max(CLEAR, chance)


def _moves(old: Profile, new: Profile, class_names: list[str]) -> list[str]:
    """What differs clearly between two profiles, in words."""
    moves = []
    resolved = 0.99 * max(old["floor"], new["floor"]) <= 1 - LEVELS  # rounded scores cannot show the highest levels
    gaps = np.abs(np.subtract(old["below"], new["below"])) * resolved
    # The Kolmogorov-Smirnov distance. All levels together are as likely to stray as two events.
    if _is_clear(gaps.max(), old, new, math.log(2)):
        level = int(gaps.argmax())
        before, now = (1 - profile["below"][level] for profile in (old, new))
        moves.append(f"the share of confidences above {LEVELS[level]:.5g} went from {before:.0%} to {now:.0%}")

    gaps = np.abs(np.subtract(old["classes"], new["classes"]))
    # The total variation distance, which is the largest gap over all sets of classes.
    if _is_clear(gaps.sum() / 2, old, new, len(class_names) * math.log(2)):
        label = int(gaps.argmax())
        before, now = (profile["classes"][label] for profile in (old, new))
        moves.append(f"the share predicted as {class_names[label]!r} went from {before:.0%} to {now:.0%}")
    return moves


def _training_rows(pred: Predictions) -> np.ndarray:
    return np.zeros(len(pred.labels), dtype=bool) if pred.split is None else pred.split.train.numpy()


def summarise(pred: Predictions) -> Summary:
    """A few hundred numbers on the scores of a fit, ready for JSON. `pred` has labelled val or calib rows.

    All rows outside the training set stand for the fit if they resemble those rows, since more rows show a smaller
    shift. A model is surer of its training rows, which new data may hold unmarked. So a second profile mixes them in.
    """
    trained = _training_rows(pred)
    fitted = _profile(pred, (pred.mask("val") | pred.mask("calib")).numpy())
    untrained = _profile(pred, ~trained)
    usual = [fitted if _moves(fitted, untrained, pred.class_names) else untrained]
    if trained.any():
        usual.append(_mixed(usual[0], _profile(pred, trained), float(trained.mean())))
    return {"class_names": list(pred.class_names), "usual": usual}


def warn_if_moved(name: str, summary: Summary | None, pred: Predictions) -> None:
    """Raise a `ShiftWarning` if the scores of `pred` differ clearly from every usual profile of the `summary`."""
    trained = _training_rows(pred)
    if not summary or trained.all():
        return
    class_names = summary["class_names"]
    new = _profile(pred, ~trained)
    new["classes"] = np.take(new["classes"], match_classes(name, class_names, pred.class_names))
    moves = [_moves(old, new, class_names) for old in summary["usual"]]
    if all(moves):
        text = (
            f"these scores differ from those that {name} was fitted on: {', and '.join(moves[0])}. "
            "The fit may not hold here, and only labels can tell. Label some of these rows, and fit again"
        )
        warn(Note("scores_shifted", text), ShiftWarning)
