"""What a calibrator is handed. This is the one place where labels are hidden."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.notes import codes_of, option
from ..core.numerics import generator
from ..core.predictions import Predictions, indices
from ..core.sparse import compact

# The optional inputs, each with its name in a message.
OPTIONAL = {"edges": "the graph", "features": "node features", "embedding": "an embedding", "train": "training labels"}
FOLDS = 5  # of a cross-validation

# Models rule a class out with a logit such as -1e4, -1e9 or -inf. A logit counts as such a mask when it lies a
# thousand usual leads below its row's largest. That distance is kept within these bounds.
MASK_LEADS = 1000
MASK_BOUNDS = (5e3, 1e8)


class Labelled(NamedTuple):
    """Nodes whose labels a fit may use."""

    nodes: np.ndarray
    labels: Tensor

    @classmethod
    def of(cls, pred: Predictions, part: str) -> "Labelled":
        mask = pred.mask(part)
        return cls(indices(mask), pred.labels[mask])

    def take(self, chosen: np.ndarray) -> "Labelled":
        return Labelled(self.nodes[chosen], self.labels[chosen])

    def sample(self, most: int, seed: int) -> "Labelled":
        shuffled = generator(seed, 6).permutation(len(self.nodes))
        return self.take(np.sort(shuffled[:most]))

    def folds(self, seed: int, count: int = FOLDS) -> Iterator[tuple["Labelled", "Labelled"]]:
        """Pairs of nodes to fit on and nodes held out."""
        fold_of = generator(seed, 5).permutation(len(self.nodes)) % count
        for fold in range(min(count, len(self.nodes))):
            yield self.take(fold_of != fold), self.take(fold_of == fold)


NOBODY = Labelled(np.empty(0, dtype=np.int64), torch.empty(0, dtype=torch.long))


def how_to_give(name: str) -> str:
    """What a user does to give that optional input."""
    return {
        "edges": f"pass {option('edge_index', flag='edges')}",
        "features": f"pass {option('features')}",
        "embedding": "pass embedding= (in a table, columns emb_0, emb_1, ...)",
        "train": "mark labelled training nodes in the split",
    }[name]


def in_words(names: Collection[str]) -> str:
    """Optional inputs, as a message names them."""
    words = [what for name, what in OPTIONAL.items() if name in names]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def offered(pred: Predictions) -> dict[str, int]:
    """The optional inputs that `pred` has, each with its number of columns (0 where that does not apply)."""
    matrices = {"features": pred.features, "embedding": pred.embedding}
    found = {} if pred.edge_index is None else {"edges": 0}
    found |= {name: values.shape[1] for name, values in matrices.items() if values is not None}
    return found | {"train": 0} if pred.mask("train").any() else found


def lead_of(scores: Tensor) -> Tensor:
    """(N,): how far each row's largest score lies above the next."""
    return -scores.topk(2).values.diff()[:, 0]


def usual_lead(logits: Tensor) -> float:
    """The lower quartile of the rows' leads, leaving out ties and masks."""
    leads = lead_of(logits.double()).numpy()
    leads = leads[(leads > 0) & (leads < MASK_BOUNDS[1])]
    modest = leads[leads < MASK_BOUNDS[0]]
    if 10 * len(modest) >= len(leads):  # otherwise the model's logits are simply huge
        leads = modest
    return float(np.quantile(leads, 0.25)) if len(leads) else 1.0


def without_masks(logits: Tensor, lead: float) -> tuple[Tensor, Tensor]:
    """Finite logits, and where a class is ruled out. `lead` is the `usual_lead` of the fit."""
    reach = min(max(MASK_LEADS * lead, MASK_BOUNDS[0]), MASK_BOUNDS[1])
    ruled_out = logits < logits.amax(1, keepdim=True) - reach
    least = logits.masked_fill(ruled_out, torch.inf).amin(1, keepdim=True)
    return torch.where(ruled_out, least - lead, logits), ruled_out


class Scores(NamedTuple):
    """Scores as plain tensors, for the code that a serving head runs too."""

    logits: Tensor  # (N, K)
    allowed: Tensor  # (N, K): False where the model rules the class out
    predicted: Tensor  # (N,): the model's class

    def take(self, rows: Any) -> "Scores":
        return Scores(self.logits[rows], self.allowed[rows], self.predicted[rows])


def is_cut_out(pred: Predictions) -> bool:
    """Whether a loader has said that these rows are only the seed nodes of its batches."""
    return "seed_nodes_only" in codes_of(pred.notes)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The scores of all N nodes, and those optional inputs that the calibrator declared and the user gave.

    `logits` are finite. Where `ruled_out` is set, the model gave the class probability 0, and the logit is a
    stand-in just below the row's others, which a network can read. `exact` and `masked` put -inf there.
    """

    logits: Tensor  # (N, K)
    probs: Tensor  # (N, K)
    ruled_out: Tensor | None = None  # (N, K) booleans, or None where no class is ruled out
    edges: sp.csr_array | None = None  # the symmetric adjacency matrix
    features: Any = None  # (N, F): a SciPy matrix if most are 0, or else a NumPy array
    embedding: Tensor | None = None  # (N, D)
    train: Labelled = NOBODY
    derived: Any = None  # (N, ...): what a calibrator's `_prepare` has worked out for each node
    node_ids: np.ndarray | None = None
    cut_out: bool = False  # see `is_cut_out`

    @classmethod
    def of(cls, pred: Predictions, names: Collection[str], lead: float) -> "Inputs":
        """The scores, and the optional inputs in `names`. `lead` is the `usual_lead` of the fit."""
        logits, ruled_out = without_masks(pred.logits, lead)
        return cls(
            logits,
            pred.probs,
            ruled_out if ruled_out.any() else None,
            edges=pred.adjacency if "edges" in names else None,
            features=compact(pred.features) if pred.features is not None and "features" in names else None,
            embedding=pred.embedding if "embedding" in names else None,
            train=Labelled.of(pred, "train") if "train" in names else NOBODY,
            node_ids=pred.node_ids,
            cut_out=is_cut_out(pred),
        )

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @property
    def scores(self) -> Scores:
        allowed = torch.ones_like(self.logits, dtype=torch.bool) if self.ruled_out is None else ~self.ruled_out
        return Scores(self.logits, allowed, self.probs.argmax(1))

    @property
    def everyone(self) -> np.ndarray:
        return np.arange(len(self.logits))

    @property
    def train_mask(self) -> Tensor:
        return torch.from_numpy(np.isin(self.everyone, self.train.nodes))

    @property
    def given(self) -> set[str]:
        """The names of the optional inputs that are here."""
        names = {name for name in ("edges", "features", "embedding") if getattr(self, name) is not None}
        return names | {"train"} if len(self.train.nodes) else names

    def masked(self, logits: Tensor, nodes: np.ndarray) -> Tensor:
        """New `logits` of `nodes`, with -inf for the classes that are ruled out."""
        if self.ruled_out is None:
            return logits
        return logits.masked_fill(self.ruled_out[nodes].to(logits.device), -torch.inf)

    def exact(self, nodes: np.ndarray) -> Tensor:
        """The model's logits of `nodes`, with -inf for the classes that are ruled out."""
        return self.masked(self.logits[nodes], nodes)

    def correct(self, part: Labelled) -> Tensor:
        """Whether the model predicts each of these nodes' labels."""
        return self.probs[part.nodes].argmax(1) == part.labels

    def possible(self, part: Labelled) -> Labelled:
        """Without the nodes whose own label is ruled out. No calibrator can change their infinite loss."""
        if self.ruled_out is None:
            return part
        return part.take(~self.ruled_out.numpy()[part.nodes, part.labels.numpy()])
