"""Calibrators by name."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import fields
from types import MappingProxyType
from typing import Any, TypeVar

from ..core import storage
from ..core.errors import InputError, check_choice, check_name
from .auto import Auto
from .base import Calibrator, from_legacy
from .consensus.calibrator import Consensus, FreeConsensus
from .custom import REGISTERED, check_constructor, make_dataclass
from .options import restored_options
from .published.curves import Isotonic, LoRe, Spline
from .published.gats import GATS
from .published.gets import GETS
from .published.nodewise import WATS, CaGCN, RatioBinned, SimiMailbox
from .published.scaling import Dirichlet, EnsembleScaling, OrderInvariant, TemperatureScaling, VectorScaling
from .state import saved_fit, within


class _Classes(ChainMap[str, Any]):
    """A class of `legacy/` is listed by its name, and imported when it is looked up."""

    def __getitem__(self, name: str) -> type[Calibrator]:
        kind = super().__getitem__(name)
        return from_legacy(kind) if isinstance(kind, str) else kind

    # The rest of what a read-only view of a dict offers.

    def copy(self) -> Any:
        return dict(self)

    def __or__(self, other: Any) -> Any:
        return dict(self) | other

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __repr__(self) -> str:
        return repr(dict(self))


_ON_LOGITS = (TemperatureScaling, VectorScaling, EnsembleScaling, Isotonic, Spline, Dirichlet, OrderInvariant)
_ON_NEIGHBOURHOODS = (CaGCN, GATS, RatioBinned, SimiMailbox, GETS, WATS, LoRe)
_BUILT_IN = {
    **{kind.name: kind for kind in (*_ON_LOGITS, *_ON_NEIGHBOURHOODS)},
    "support_ts": "SupportTemperature",
    "support_stack": "SupportStack",
    **{kind.name: kind for kind in (Consensus, FreeConsensus, Auto)},
}
BUILT_IN = tuple(_BUILT_IN)
CALIBRATORS = MappingProxyType(_Classes(REGISTERED, _BUILT_IN))  # a view, which also shows what is registered later
Kind = TypeVar("Kind", bound=type[Calibrator])


def register_calibrator(kind: Kind) -> Kind:
    """A class decorator that makes a calibrator of your own known by its `name`.

    It can then be saved and loaded, made by `make_calibrator`, and compared in `Study.hsu_table` and `gnncal sweep`.
    Registering a name again replaces the class, as when a notebook's cell is run again.

    Args:
        kind: a subclass of `Calibrator`, or of a built-in one whose options it changes. Its `name` is a letter, then
            letters, digits and `_.+-`, and is not a built-in one's. Every option has a default.

    >>> @gu.register_calibrator
    ... class FiveBins(gu.CALIBRATORS["rbs"]):
    ...     name = "rbs5"
    ...     bins = 5
    >>> gu.make_calibrator("rbs5").bins
    5
    """
    if not (isinstance(kind, type) and issubclass(kind, Calibrator)):
        raise InputError(f"register_calibrator takes a subclass of gu.Calibrator; got {kind!r}")
    if "name" not in vars(kind):
        raise InputError(f"{kind.__name__} needs a name of its own, such as name = 'mine'")
    check_name("calibrator", kind.name, (*BUILT_IN, "uncalibrated", "none"))
    make_dataclass(kind)
    check_constructor(kind)
    REGISTERED[kind.name] = kind
    return kind


def make_calibrator(name: str, **options: Any) -> Calibrator:
    """An unfitted calibrator, with `fit`, `transform` and `save`.

    Args:
        name: a key of `CALIBRATORS`. `auto` chooses for you, and `ts` is temperature scaling (Guo et al. 2017).
        options: all take `seed` and `device`; `help(CALIBRATORS[name])` lists the rest.

    A model that is 99 % sure, but right on only three of its four validation nodes, is softened to 75 %:

    >>> pred = gu.Predictions(probs=[[0.99, 0.01]] * 4, labels=[0, 0, 0, 1], split=gu.Split(val=range(4)))
    >>> better = gu.make_calibrator("ts").fit(pred).transform(pred)
    >>> round(float(better.probs[0, 0]), 4)
    0.75
    """
    check_choice("calibrator", name, CALIBRATORS)
    known = [option.name for option in fields(CALIBRATORS[name])]
    if unknown := sorted(set(options) - set(known)):
        raise InputError(f"{name} has no option {unknown[0]!r}; its options are {', '.join(known)}")
    return CALIBRATORS[name](**options)


def load_calibrator(path: storage.PathLike, *, device: str = "auto") -> Calibrator:
    """A calibrator as `save` wrote it, ready to `transform`.

    Args:
        path: an `.npz` file. It holds arrays and text, and never code. So a calibrator of your own must
            be registered first.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    >>> pred = gu.Predictions(probs=[[0.99, 0.01]] * 4, labels=[0, 0, 0, 1], split=gu.Split(val=range(4)))
    >>> gu.make_calibrator("ts").fit(pred).save("ts.npz")
    >>> unlabelled = gu.Predictions(probs=[[0.01, 0.99]])
    >>> gu.load_calibrator("ts.npz").transform(unlabelled).probs.round(decimals=4).tolist()
    [[0.25, 0.75]]
    """
    with saved_fit(path, "calibrator") as (meta, arrays):
        name = meta["name"]
        if name not in CALIBRATORS:
            raise InputError(
                f"it holds the calibrator {name!r}, which is not known here. If it is your own, import the "
                "module that registers it, and then call load_calibrator; otherwise upgrade gnncal"
            )
        calibrator = make_calibrator(name, **restored_options(CALIBRATORS[name], meta["options"]), device=device)
        calibrator.load_fit(meta, within(arrays, "state_"))
        if "tasks" in meta:
            return calibrator
        if not calibrator.state:
            raise InputError("it holds no fitted values; save it again")
        if "record" not in meta:  # format version 1
            from_legacy("upgrade")(calibrator)
    return calibrator
