"""Matching new data to the data of a fit: its classes, its groups, its features and its other inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import listed
from ..core.predictions import Predictions, changed
from ..core.values import canonical
from .inputs import OPTIONAL, how_to_give

ABSENT = -1
Columns = TypeVar("Columns", np.ndarray, Tensor)


def places_of(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where each value stands among the `known` ones, or ABSENT. The same spelling goes before an equal value.

    >>> places_of(["2019.0", "2021", "2020"], known=["2019", "2020.0"])
    [0, -1, 1]
    """
    by_spelling = {name: place for place, name in enumerate(known)}
    by_value = {canonical(name): place for place, name in enumerate(known)}
    return [by_spelling.get(value, by_value.get(canonical(value), ABSENT)) for value in values]


class ClassOrder(NamedTuple):
    """Translates between the order of classes that a fit had, and that of the predictions at hand."""

    places: list[int]  # where each class of the fit stands among those at hand

    @classmethod
    def match(cls, name: str, fitted: list[str], given: list[str]) -> "ClassOrder":
        """Classes match by name, and by position where one side has no names. `name` is that of the fit."""
        positions = list(range(len(fitted)))
        if len(fitted) == len(given):
            places = places_of(fitted, given)
            if sorted(places) == positions:
                return cls(places)
            numbers = [str(position) for position in positions]
            if positions in (places_of(fitted, numbers), places_of(given, numbers)):
                return cls(positions)
        raise InputError(f"{name} was fitted on the classes {fitted}, but the predictions have {given}")

    @property
    def numbers(self) -> np.ndarray:
        """The number that each class at hand had in the fit."""
        return np.argsort(self.places)

    def as_fitted(self, columns: Columns) -> Columns:
        """One column for each class, put into the order of the fit."""
        return columns[..., self.places]

    def as_given(self, columns: Columns) -> Columns:
        """The inverse of `as_fitted`."""
        return columns[..., self.numbers]

    def renumbered(self, pred: Predictions) -> Predictions:
        """`pred` with its scores and labels in the order of the fit."""
        if self.places == sorted(self.places):
            return pred
        new_label = torch.from_numpy(np.append(self.numbers, UNLABELLED))  # the label -1 picks the last entry
        return changed(pred, logits=self.as_fitted(pred.logits), labels=new_label[pred.labels])


def match_features(name: str, fitted: list[str], given: list[str]) -> list[int]:
    """Where each feature of the fit stands among the `given` ones."""
    places = {title: place for place, title in enumerate(given)}
    if missing := [title for title in fitted if title not in places]:
        raise InputError(
            f"{name} was fitted with {len(fitted):,} features, of which the table lacks: {listed(missing)}"
        )
    return [places[title] for title in fitted]


def check_inputs(name: str, wanted: Collection[str], fitted: Mapping[str, int], given: Mapping[str, int]) -> None:
    """Refuse predictions that lack a `wanted` input, or have it with another width than the fit had."""
    for each in sorted(wanted):
        what = OPTIONAL[each]
        width = fitted.get(each)
        described = f"{what} of {width:,} columns" if width else what
        if each not in given:
            raise InputError(f"{name} was fitted with {described}, which these predictions lack; {how_to_give(each)}")
        if width and given[each] != width:
            raise InputError(f"{name} was fitted with {described}, but these predictions have {given[each]:,} columns")


def in_words(names: Collection[str]) -> str:
    """Optional inputs, as a message names them."""
    words = [what for name, what in OPTIONAL.items() if name in names]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
