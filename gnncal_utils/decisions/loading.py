"""Reading saved rules."""

from ..calibrators.state import within
from ..core import storage
from ..core.errors import InputError, check_choice
from ..core.notes import with_codes
from .acceptance import Acceptance
from .estimate import Estimate
from .rule import Rule
from .sets import PredictionSets

KINDS: dict[str, type[Acceptance] | type[PredictionSets]] = {"sets": PredictionSets, "acceptance": Acceptance}


def load_together(path: storage.PathLike) -> dict[str, Rule]:
    """What `save_together` wrote, by kind."""
    with storage.naming(path):
        meta, arrays = storage.load(path, "rule")
        if not meta.get("rules"):
            raise InputError("this is not a saved rule")
        rules: dict[str, Rule] = {}
        try:
            estimate = Estimate.unpack(meta["estimate"], within(arrays, "estimate_"))
            for kind, saved in meta["rules"].items():
                rule = rules[kind] = KINDS[kind](**saved["options"])
                rule.notes = with_codes(saved["notes"], saved.get("note_codes"))
                rule._estimate = estimate
                rule._state = within(arrays, f"{kind}_")
                if "thresholds" not in rule._state:
                    raise KeyError(kind)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError):
            raise InputError("this saved rule is damaged, or from a newer gnncal; save it again") from None
    return rules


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
