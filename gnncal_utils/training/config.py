"""What to train."""

from dataclasses import KW_ONLY, dataclass

from ..core.errors import InputError, check_choice, check_integer, check_number, check_positive
from .backbones import BUILT_IN, FAST, check_backbone


@dataclass(frozen=True)
class TrainConfig:
    """A backbone and its training.

    Args:
        backbone: `gcn`, `gat`, `sage`, `modern_gcn`, or a name from `register_backbone`. A model of your own is
            free to read `hidden`, `layers`, the dropout rates and the heads, or to ignore them.
        hidden: width of each hidden layer; a GAT divides it among its heads.
        layers: 1 to 4 for `gcn` and `gat`, and any number for the others.
        dropout: rate on hidden layers, and on a GAT's attention.
        lr, weight_decay: of Adam, whose decay is coupled and includes the biases.
        normalize: divide each node's features by the sum of their sizes, where that exceeds 1.
        stop: `nll` keeps the epoch of lowest validation NLL. `hsu` keeps the last epoch at which
            validation NLL and accuracy were both at their best, and goes on while either is.
        max_epochs, patience: the most epochs in all, and in a row without progress.
        heads: attention heads in a GAT's hidden layers, whose outputs are put side by side.
        output_heads: attention heads in a GAT's last layer, whose outputs are averaged.
        input_dropout: rate on the features; by default `dropout` for a GAT, and 0 for the others.
        init: `glorot`, or `scar` for the shifted normal draws of SCAR's code.
        output_lr, output_weight_decay: the last layer's own values (SCAR, part 1).
        centroid_mix: SCAR's α and β (part 2), for the neighbours of training nodes and for the rest.
        smoothing, smoothing_boost: AU-LS's ε and γ; epoch t smooths labels by ε + γ / (1 + t).

    The defaults are the GCN of Kipf and Welling (2017), with 64 hidden units. A value out of range is an `InputError`.

    >>> config = gu.TrainConfig("gat", hidden=32, heads=4)
    >>> config.layers, config.weight_decay
    (2, 0.0005)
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
        if not isinstance(self.centroid_mix, tuple | list) or len(self.centroid_mix) != 2:
            raise InputError(f"centroid_mix must be a pair (alpha, beta); got {self.centroid_mix!r}")
        # Stored as plain ints and floats, so that equal settings share one key in the run store.
        checked: dict[str, object] = {
            "layers": check_integer("layers", self.layers, 1, 4 if self.backbone in FAST else float("inf")),
            "lr": check_positive("lr", self.lr),
            "centroid_mix": tuple(check_number("centroid_mix", share, 0, 1) for share in self.centroid_mix),
        }
        for name in ("hidden", "max_epochs", "patience", "heads", "output_heads"):
            checked[name] = check_integer(name, getattr(self, name), 1)
        for name, low, below in _RANGES:
            if getattr(self, name) is not None or not name.startswith(("input_", "output_")):
                checked[name] = check_number(name, getattr(self, name), low, below)
        vars(self).update(checked)
        if self.backbone == "gat" and self.layers > 1 and self.hidden % self.heads:
            raise InputError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        if self.output_heads > 1 and self.backbone != "gat" and self.backbone in BUILT_IN:
            raise InputError(f"output_heads belongs to a GAT; a {self.backbone} has no heads")
        if self.output_heads > 1 and any(self.centroid_mix):
            raise InputError("centroid_mix needs one column of weights for each class, so output_heads must be 1")
        if self.backbone not in FAST:
            for name in ("init", "output_lr", "output_weight_decay", "centroid_mix"):
                if getattr(self, name) != getattr(TrainConfig, name):
                    raise InputError(f"{name} belongs to SCAR, which only gcn and gat have; not {self.backbone}")


_RANGES = (
    ("dropout", 0, 1),
    ("input_dropout", 0, 1),
    ("weight_decay", 0, float("inf")),
    ("output_lr", 0, float("inf")),
    ("output_weight_decay", 0, float("inf")),
    ("smoothing", -1, 1),
    ("smoothing_boost", -1, 1),
)
