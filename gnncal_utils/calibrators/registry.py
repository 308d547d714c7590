"""Calibrators by name."""

from dataclasses import fields
from types import MappingProxyType
from typing import Any

from .. import storage
from ..arrays import as_tensor
from ..errors import InputError, check_choice
from .auto import Auto
from .base import Calibrator, Record
from .cagcn import CaGCN
from .consensus.calibrator import Consensus, FreeConsensus
from .curves import Isotonic, Spline
from .gats import GATS
from .gets import GETS
from .grouped import RatioBinned, SimiMailbox
from .linear import Dirichlet, VectorScaling
from .lore import LoRe
from .order_invariant import OrderInvariant
from .scaling import EnsembleScaling, TemperatureScaling
from .support import SupportStack, SupportTemperature
from .upgrade import upgrade
from .wats import WATS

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
CALIBRATORS = MappingProxyType({kind.name: kind for kind in _KINDS})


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
        path: an `.npz` file. It holds arrays and text, and never code.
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
        calibrator = make_calibrator(meta["name"], **meta["options"], device=device)
        calibrator.state = {name.removeprefix("state_"): as_tensor(name, value) for name, value in arrays.items()}
        calibrator.class_names = meta["class_names"]
        if "record" in meta:
            calibrator.record = Record(**meta["record"])
        else:
            upgrade(calibrator)
    return calibrator
