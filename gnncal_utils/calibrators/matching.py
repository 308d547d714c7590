"""Holding new data against the data of a fit: are its classes, groups and inputs the same?

In each function, `name` is what a message calls the fit.
"""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import listed
from ..core.predictions import Predictions, changed
from ..core.sparse import compact
from ..core.values import places_of
from .inputs import OPTIONAL, how_to_give, offered
from .state import Record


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
        for place, one in enumerate(fitted if len(fitted) == 2 else ()):
            if one in given and f"not {one}" in (*fitted, *given):  # as one column of scores names its other class
                return positions if given[place] == one else positions[::-1]
    raise InputError(f"{name} was fitted on the classes {fitted}, but the predictions have {given}")


def in_order_of(name: str, fitted: list[str], pred: Predictions) -> tuple[Predictions, list[int]]:
    """`pred` with the classes of the fit, in their order; and where each of those stood in `pred`."""
    order = match_classes(name, fitted, pred.class_names)
    if order == sorted(order):
        return changed(pred, class_names=fitted), order
    new_label = torch.from_numpy(np.append(np.argsort(order), UNLABELLED))  # the label -1 picks the last entry
    scores = {pred.score_kind: getattr(pred, pred.score_kind)[:, order], "floor": pred.floor}
    labels = new_label[pred.labels]
    return changed(pred, **scores, labels=labels, class_names=fitted, calibrated_by=pred.calibrated_by), order


def positive_of_fit(pred: Predictions, record: Record, fitted: list[str], order: list[int]) -> Predictions:
    """`pred` with the positive class of the fit, unless it was told its own. `order` is that of `in_order_of`."""
    if pred.positive_told or record.positive is None:
        return pred
    positive = pred.class_names[order[fitted.index(record.positive)]]
    return changed(pred, positive=positive) if record.positive_told or positive != pred.positive else pred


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
