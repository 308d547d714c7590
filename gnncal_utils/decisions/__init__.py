"""Prediction sets and acceptance rules: an `estimate` of the classes' probabilities, and a threshold on it."""

from . import acceptance, sets  # noqa: F401  (`load_rule` knows the subclasses of `Rule` that are imported)
