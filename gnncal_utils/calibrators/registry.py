"""Calibrators by name."""

from dataclasses import fields
from types import MappingProxyType
from typing import Any

from .. import storage
from ..arrays import as_tensor
from ..errors import InputError, check_choice
from .auto import Auto
from .base import Calibrator
from .cagcn import CaGCN
from .curves import Isotonic, Spline
from .gats import GATS
from .gets import GETS
from .grouped import RatioBinned, SimiMailbox
from .lore import LoRe
from .order_invariant import OrderInvariant
from .scaling import Dirichlet, EnsembleScaling, TemperatureScaling, VectorScaling
from .support import SupportStack, SupportTemperature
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
    Auto,
)
CALIBRATORS = MappingProxyType({kind.name: kind for kind in _KINDS})


def make_calibrator(name: str, **options: Any) -> Calibrator:
    """An unfitted calibrator. All take `seed` and `device`; `help(CALIBRATORS[name])` lists the rest."""
    check_choice("calibrator", name, CALIBRATORS)
    known = [option.name for option in fields(CALIBRATORS[name])]
    if unknown := sorted(set(options) - set(known)):
        raise InputError(f"{name} has no option {unknown[0]!r}; its options are {', '.join(known)}")
    return CALIBRATORS[name](**options)


def load_calibrator(path: storage.PathLike, *, device: str = "auto") -> Calibrator:
    """A calibrator as `save` wrote it, ready to `transform`."""
    with storage.naming(path):
        meta, arrays = storage.load(path, "calibrator")
        if not arrays or not {"name", "options", "class_names"} <= set(meta):
            raise InputError("this is not a saved calibrator")
        calibrator = make_calibrator(meta["name"], **meta["options"], device=device)
        calibrator.state = {name.removeprefix("state_"): as_tensor(name, value) for name, value in arrays.items()}
        calibrator.class_names = meta["class_names"]
    return calibrator
