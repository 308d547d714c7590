"""Reading saved rules."""

from ..calibrators.state import saved_fit
from ..core import storage
from ..core.errors import InputError, check_choice
from .acceptance import Acceptance
from .rule import Rule
from .sets import PredictionSets

KINDS: dict[str, type[Acceptance] | type[PredictionSets]] = {"sets": PredictionSets, "acceptance": Acceptance}


def load_together(path: storage.PathLike) -> dict[str, Rule]:
    """What `save_together` wrote, by kind."""
    with saved_fit(path, "rule") as (meta, arrays):
        if not meta["rules"]:
            raise InputError("this is not a saved rule")
        return {kind: KINDS[kind](**saved["options"]).load_fit(meta, arrays) for kind, saved in meta["rules"].items()}


def load_rule(path: storage.PathLike, kind: str | None = None) -> Rule:
    """An `Acceptance` or `PredictionSets` as `save` wrote it, ready to `predict`.

    Args:
        path: an `.npz` file. It holds arrays and text, and never code.
        kind: `sets` or `acceptance`. It is needed only where `gnncal decide` saved both in one file.

    >>> pred = gu.Predictions(probs=[0.99] * 50, labels=[1] * 50, split=gu.Split(calib=range(50)))
    >>> gu.Acceptance(error=0.05).fit(pred).save("rule.npz")
    >>> gu.load_rule("rule.npz").predict(gu.Predictions(probs=[0.99, 0.6])).tolist()
    [True, False]
    """
    rules = load_together(path)
    if kind is None and len(rules) > 1:
        raise InputError(f"{path} holds two rules; say which with kind='sets' or kind='acceptance'")
    kind = next(iter(rules)) if kind is None else kind
    with storage.naming(path):
        check_choice("kind", kind, rules)
    return rules[kind]
