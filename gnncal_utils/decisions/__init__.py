"""Rules that accept rows, flag them or give them sets. Each is a threshold on an `estimate` of the probabilities."""

from . import acceptance, sets, threshold  # noqa: F401  (`load_rule` knows the subclasses of `Rule` that are imported)
