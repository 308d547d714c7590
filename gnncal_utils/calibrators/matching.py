"""Holding new data against the data of a fit: are its classes, groups and inputs the same, and have its scores moved?

No label is read, so the error on the new data stays unknown. In each function, `name` is what a message calls the fit.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.notes import Note, ShiftWarning, listed, warn
from ..core.predictions import Predictions, changed
from ..core.sparse import compact
from ..core.values import canonical
from .inputs import OPTIONAL, how_to_give, offered

ABSENT = -1
Profile = dict[str, Any]  # what a set of rows is like; see `_profile`
Summary = dict[str, Any]  # the class names, and the profiles that count as usual

# Confidences are compared at these levels. They lie between round numbers, so that rounding moves no row across one.
LEVELS = np.concatenate([np.arange(0.005, 1, 0.01), [0.9985, 0.9995, 0.99985, 0.99995]])
CLEAR = 0.1  # the least share of rows that must have moved
FALSE_ALARM = 0.002  # for each of the two comparisons


def places_of(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where each value stands among the `known` ones, or ABSENT. The same spelling goes before an equal value."""
    by_spelling = {name: place for place, name in enumerate(known)}
    by_value = {canonical(name): place for place, name in enumerate(known)}
    return [by_spelling.get(value, by_value.get(canonical(value), ABSENT)) for value in values]


def match_classes(name: str, fitted: list[str], given: list[str]) -> list[int]:
    """Where each class of the fit stands among the `given` ones: by name, or by position if one side has no names."""
    positions = list(range(len(fitted)))
    if len(fitted) == len(given):
        places = places_of(fitted, given)
        if sorted(places) == positions:
            return places
        numbers = [str(position) for position in positions]
        if positions in (places_of(fitted, numbers), places_of(given, numbers)):
            return positions
    raise InputError(f"{name} was fitted on the classes {fitted}, but the predictions have {given}")


def match_features(name: str, fitted: list[str] | None, pred: Predictions) -> Predictions:
    """`pred` with the features that the fit had, in its order. Without names on both sides, it is `pred` itself."""
    if not fitted or pred.features is None or not pred.feature_names or pred.feature_names == fitted:
        return pred
    places = {title: place for place, title in enumerate(pred.feature_names)}
    if missing := [title for title in fitted if title not in places]:
        raise InputError(
            f"{name} was fitted with {len(fitted):,} features, of which the table lacks: {listed(missing)}"
        )
    return changed(pred, features=compact(pred.features)[:, [places[title] for title in fitted]])


def check_inputs(name: str, wanted: Collection[str], fitted: Mapping[str, int], pred: Predictions) -> None:
    """Refuse predictions that lack a `wanted` input, or have it with another width than the fit had."""
    given = offered(pred)
    for each in sorted(wanted):
        what = OPTIONAL[each]
        width = fitted.get(each)
        described = f"{what} of {width:,} columns" if width else what
        if each not in given:
            raise InputError(f"{name} was fitted with {described}, which these predictions lack; {how_to_give(each)}")
        if width and given[each] != width:
            raise InputError(f"{name} was fitted with {described}, but these predictions have {given[each]:,} columns")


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
        both = [usual[0], _profile(pred, trained)]
        shares = [1 - trained.mean(), trained.mean()]
        mixed = {key: np.average([each[key] for each in both], 0, shares) for key in ("below", "classes")}
        usual.append(usual[0] | {key: values.round(5).tolist() for key, values in mixed.items()})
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
