"""What to train, and how: the settings of one run. objective.py has the loss that they refer to."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from torch import nn

from ..core.errors import InputError, check_choice, check_integer, check_number, check_positive

FAST = ("gcn", "gat")  # an epoch of these computes only the nodes that can influence a labelled one
BUILT_IN = (*FAST, "sage", "modern_gcn")

Builder = Callable[[int, int, "TrainConfig"], nn.Module]
BUILDERS: dict[str, Builder] = {}  # users' own backbones, which `register_backbone` adds


def check_backbone(name: object) -> None:
    check_choice("backbone", name, [*BUILT_IN, *BUILDERS])


@dataclass(frozen=True)
class TrainConfig:
    """A backbone and its training. The defaults are the GCN of Kipf and Welling (2017), with 64 hidden units.

    SCAR (Huang et al. 2025) and adaptive unified label smoothing, AU-LS (Wang et al. 2024), are settings too.

    Args:
        backbone: `gcn` (the default), `gat`, `sage`, `modern_gcn`, or a name from `register_backbone`.
        hidden: the width of each hidden layer; by default 64. A GAT divides it among its heads.
        layers: how many; by default 2. `gcn` and `gat` allow 1 to 4.
        dropout: the rate on hidden layers and on a GAT's attention; by default 0.5.
        lr: Adam's learning rate; by default 0.01.
        weight_decay: Adam's L2 term, biases included; by default 0.0005. It is not AdamW's.
        normalize: divide each node's features by the sum of their absolute values, if that exceeds 1; by default True.
        stop: keep the epoch of lowest validation `nll` (the default); for `hsu`, the last with best NLL and accuracy.
        max_epochs: the most epochs in all; by default 2000.
        patience: the most epochs in a row without progress (for `hsu`, in either measure); by default 100.
        heads: attention heads in a GAT's hidden layers, whose outputs are put side by side; by default 8.
        output_heads: attention heads in a GAT's last layer, whose outputs are averaged; by default 1.
        input_dropout: the rate on the features; by default `dropout` for a GAT, and 0 for the others.
        init: how the first weights are drawn: `glorot` (the default), or `scar` for the shifted normal of SCAR's code.
        output_lr: the last layer's own learning rate (SCAR, part 1); by default `lr`.
        output_weight_decay: the last layer's own L2 term (SCAR, part 1); by default `weight_decay`.
        centroid_mix: how far the neighbours of training nodes, and how far the rest, move toward the centroid of
            their predicted class (SCAR, part 2); by default (0, 0).
        smoothing: AU-LS's ε; by default 0. Epoch t smooths the labels by ε + γ / (1 + t).
        smoothing_boost: AU-LS's γ; by default 0.

    >>> gu.TrainConfig("gat", hidden=32, heads=4).layers
    2
    """

    backbone: str = "gcn"
    hidden: int = 64
    layers: int = 2
    dropout: float = 0.5
    lr: float = 0.01
    weight_decay: float = 5e-4
    normalize: bool = True
    stop: str = "nll"
    max_epochs: int = 2000
    patience: int = 100
    _: KW_ONLY
    heads: int = 8
    output_heads: int = 1
    input_dropout: float | None = None
    init: str = "glorot"
    output_lr: float | None = None
    output_weight_decay: float | None = None
    centroid_mix: tuple[float, float] = (0.0, 0.0)
    smoothing: float = 0.0
    smoothing_boost: float = 0.0

    def __post_init__(self) -> None:
        check_backbone(self.backbone)
        check_choice("stop", self.stop, ("nll", "hsu"))
        check_choice("init", self.init, ("glorot", "scar"))
        check_choice("normalize", self.normalize, (True, False))
        vars(self).update(self._checked_numbers())
        if self.backbone == "gat" and self.layers > 1 and self.hidden % self.heads:
            raise InputError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        if self.output_heads > 1 and self.backbone != "gat" and self.backbone in BUILT_IN:
            raise InputError(f"output_heads belongs to a GAT; a {self.backbone} has no heads")
        if self.output_heads > 1 and any(self.centroid_mix):
            raise InputError("centroid_mix needs one column of weights for each class, so output_heads must be 1")
        for name in ("init", "output_lr", "output_weight_decay", "centroid_mix"):
            if self.backbone not in FAST and getattr(self, name) != getattr(TrainConfig, name):
                raise InputError(f"{name} belongs to SCAR, which only gcn and gat have; not {self.backbone}")

    def _checked_numbers(self) -> dict[str, object]:
        """The numbers as plain ints and floats, so that equal settings share one key in the run store."""
        if not isinstance(self.centroid_mix, tuple | list) or len(self.centroid_mix) != 2:
            raise InputError(f"centroid_mix must be a pair (alpha, beta); got {self.centroid_mix!r}")
        checked: dict[str, object] = {
            "layers": check_integer("layers", self.layers, 1, 4 if self.backbone in FAST else math.inf),
            "dropout": check_number("dropout", self.dropout, 0, 1),
            "lr": check_positive("lr", self.lr),
            "weight_decay": check_number("weight_decay", self.weight_decay, 0),
            "centroid_mix": tuple(check_number("centroid_mix", share, 0, 1) for share in self.centroid_mix),
            "smoothing": check_number("smoothing", self.smoothing, -1, 1),
            "smoothing_boost": check_number("smoothing_boost", self.smoothing_boost, -1, 1),
        }
        for name in ("hidden", "max_epochs", "patience", "heads", "output_heads"):
            checked[name] = check_integer(name, getattr(self, name), 1)
        for name, below in (("input_dropout", 1), ("output_lr", math.inf), ("output_weight_decay", math.inf)):
            if getattr(self, name) is not None:
                checked[name] = check_number(name, getattr(self, name), 0, below)
        return checked


def layer_widths(config: TrainConfig, features: int, classes: int) -> list[int]:
    """The width of the input, of each hidden layer and of the output."""
    return [features, *[config.hidden] * (config.layers - 1), classes]


def input_dropout(config: TrainConfig) -> float:
    """The dropout rate on the features, with its default filled in."""
    if config.input_dropout is not None:
        return config.input_dropout
    return config.dropout if config.backbone == "gat" else 0.0
