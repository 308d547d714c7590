"""Calibrators by name."""

from dataclasses import fields
from types import MappingProxyType
from typing import Any, TypeVar

from ..core import storage
from ..core.arrays import as_tensor
from ..core.errors import InputError, check_choice, check_name
from .auto import Auto
from .base import Calibrator, Record
from .consensus.calibrator import Consensus, FreeConsensus
from .published.cagcn import CaGCN
from .published.curves import Isotonic, Spline
from .published.gats import GATS
from .published.gets import GETS
from .published.grouped import RatioBinned, SimiMailbox
from .published.linear import Dirichlet, VectorScaling
from .published.lore import LoRe
from .published.order_invariant import OrderInvariant
from .published.scaling import EnsembleScaling, TemperatureScaling
from .published.wats import WATS
from .subclasses import check_constructor, make_dataclass, restored
from .support import SupportStack, SupportTemperature
from .upgrade import upgrade

_KINDS: tuple[type[Calibrator], ...] = (
    TemperatureScaling,
    VectorScaling,
    EnsembleScaling,
    Isotonic,
    Spline,
    Dirichlet,
    OrderInvariant,
    CaGCN,
    GATS,
    RatioBinned,
    SimiMailbox,
    GETS,
    WATS,
    LoRe,
    SupportTemperature,
    SupportStack,
    Consensus,
    FreeConsensus,
    Auto,
)
_BY_NAME = {kind.name: kind for kind in _KINDS}
BUILT_IN = tuple(_BY_NAME)
CALIBRATORS = MappingProxyType(_BY_NAME)  # a view, which also shows what is registered later
Kind = TypeVar("Kind", bound=type[Calibrator])


def register_calibrator(kind: Kind) -> Kind:
    """A class decorator that makes a calibrator of your own known by its `name`.

    It can then be saved and loaded, made by `make_calibrator`, and compared in `Study.hsu_table` and `gnncal sweep`.
    Registering a name again replaces the class, as when a notebook's cell is run again.

    Args:
        kind: a subclass of `Calibrator`, or of a built-in one whose options it changes. Its `name` is a letter, then
            letters, digits and `_.+-`, and is not a built-in one's. Every option has a default.

    Returns:
        The class itself.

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
    _BY_NAME[kind.name] = kind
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
    with storage.naming(path):
        meta, arrays = storage.load(path, "calibrator")
        if not arrays or not {"name", "options", "class_names"} <= set(meta):
            raise InputError("this is not a saved calibrator")
        if not isinstance(meta["name"], str) or meta["name"] not in CALIBRATORS:
            raise InputError(
                f"it holds the calibrator {meta['name']!r}, which is not known here. If it is your own, import the "
                "module that registers it, and then call load_calibrator; otherwise upgrade gnncal"
            )
        options = restored(CALIBRATORS[meta["name"]], meta["options"])
        calibrator = make_calibrator(meta["name"], **options, device=device)
        calibrator.state = {name.removeprefix("state_"): as_tensor(name, value) for name, value in arrays.items()}
        calibrator.class_names = meta["class_names"]
        if "record" in meta:
            calibrator.record = Record(**meta["record"])
        else:
            upgrade(calibrator)
    return calibrator
