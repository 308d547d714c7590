"""GETS, graph ensemble temperature scaling (Zhuang et al. 2025)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError, check_integer
from ..graph import degrees, propagation, receptive_field
from ..predictions import Predictions, graph_of
from ..sparse import Operator, compact, pick_device
from ..tools.features import Features, normalized
from ..tools.loop import Weights
from ..tools.noise import Noise, dropout
from .base import Labelled, State, check_width
from .learned import Learned, Network

EXPERTS = 7  # one for each non-empty subset of the three inputs
USERS = {name: [expert for expert in range(EXPERTS) if (expert + 1) >> bit & 1] for bit, name in enumerate("zxd")}


def _spread(values: Tensor) -> Tensor:
    return values.var() / (values.mean().square() + 1e-10)


@dataclass(kw_only=True)
class GETS(Learned):
    """Seven small GCNs over logits (z), features (x) and degree (d) give a factor for each class.

    A noisy gate mixes the `top` experts, and `balance` weighs the loss that spreads their use. Each
    feature projection is multiplied into the layer after it, which is the same function at less cost.
    """

    name, preserves_class = "gets", False
    lr: float = 1e-3
    max_epochs: int = 1000
    patience: int = 50
    dropout: float = 0.5
    top: int = 2
    feature_width: int = 16
    degree_width: int = 16
    hidden: int = 16
    balance: float = 1.0

    def _inputs(self, pred: Predictions) -> Predictions:
        check_integer("top", self.top, 1, EXPERTS - 1)
        if pred.features is None:
            raise InputError("gets needs node features; pass features=")
        return pred

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        check_width("features", pred.features, state["project"].shape[1])
        return super()._logits(pred, state, nodes)

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        classes, features = pred.logits.shape[1], torch.as_tensor(pred.features).shape[1]
        widths = {"z": classes, "x": self.feature_width, "d": self.degree_width}
        fan_in = [sum(widths[name] for name in USERS if expert in USERS[name]) for expert in range(EXPERTS)]
        weights = {
            name: torch.stack(
                [noise.uniform((6 / (fan_in[e] + self.hidden)) ** 0.5, widths[name], self.hidden) for e in users]
            )
            for name, users in USERS.items()
        }
        zeros = {"hidden_bias": (EXPERTS * self.hidden,), "output_bias": (EXPERTS, classes)}
        zeros |= {"gate_x": (self.feature_width, 2 * EXPERTS), "gate_z": (classes, 2 * EXPERTS)}
        return (
            weights
            | {name: self._on_device(np.zeros(shape)) for name, shape in zeros.items()}
            | {
                "output": torch.stack([noise.glorot(self.hidden, classes) for _ in range(EXPERTS)]),
                "project": noise.uniform(
                    features**-0.5, 5, features, self.feature_width
                ),  # four experts', and the gate's
                "project_bias": noise.uniform(features**-0.5, 5, 1, self.feature_width),
                "degree": noise.normal(4, int(degrees(graph_of(pred, self.name)).max()) + 1, self.degree_width),
            }
        )

    def _gate(self, pred: Predictions, nodes: np.ndarray) -> Callable[[Weights, Noise | None], tuple[Tensor, Tensor]]:
        """Each expert's share of each node, and the balance loss."""
        x = Features(normalized(compact(torch.as_tensor(pred.features))[nodes]), pick_device(self.device))
        logits = self._on_device(pred.logits[nodes])

        def gate(weights: Weights, noise: Noise | None) -> tuple[Tensor, Tensor]:
            projected = (
                x.project(weights["project"][4] @ weights["gate_x"]) + weights["project_bias"][4] @ weights["gate_x"]
            )
            clean, width = (projected + logits @ weights["gate_z"]).chunk(2, dim=1)
            width = F.softplus(width) + 0.01
            best, chosen = (clean + width * noise.normal(*clean.shape) if noise else clean).topk(self.top + 1)
            shares = torch.zeros_like(clean).scatter(1, chosen[:, :-1], best[:, :-1].softmax(1))
            chance = torch.special.ndtr((clean - torch.where(shares > 0, best[:, -1:], best[:, -2:-1])) / width)
            return shares, _spread(shares.sum(0)) + _spread(chance.sum(0))

        return gate

    def _experts(self, pred: Predictions, nodes: np.ndarray) -> Callable[[Weights, Noise | None, Tensor], Tensor]:
        """The calibrated logits, given the experts' shares."""
        matrix, device = graph_of(pred, self.name), pick_device(self.device)
        blocks = receptive_field(propagation(matrix), nodes, 2)
        first, second, inputs = Operator(blocks[0].matrix, device), Operator(blocks[1].matrix, device), blocks[0].inputs
        x = Features(normalized(compact(torch.as_tensor(pred.features))[inputs]), device)
        logits, seen = self._on_device(pred.logits[nodes]), self._on_device(pred.logits[inputs])
        degree = self._on_device(degrees(matrix)[inputs]).long()
        users = {name: self._on_device(experts) for name, experts in USERS.items()}

        def experts(weights: Weights, noise: Noise | None, shares: Tensor) -> Tensor:
            def side_by_side(name: str, stacked: Tensor) -> Tensor:
                """(4, rows, hidden) for the experts that use an input, as (rows, 7 × hidden)."""
                padded = stacked.new_zeros(EXPERTS, *stacked.shape[1:]).index_copy(0, users[name], stacked)
                return padded.transpose(0, 1).flatten(1)

            by_degree = side_by_side(
                "d", weights["degree"].detach() @ weights["d"]
            )  # never trained by the authors' code
            total = x.project(side_by_side("x", weights["project"][:4] @ weights["x"]))
            total = total + torch.addmm(
                side_by_side("x", weights["project_bias"][:4] @ weights["x"]), seen, side_by_side("z", weights["z"])
            )
            total = total + by_degree.index_select(0, degree.clamp(max=len(by_degree) - 1))
            hidden = second @ dropout((first @ total + weights["hidden_bias"]).relu_(), self.dropout, noise)
            mixed = (hidden.view(len(logits), EXPERTS, -1) * shares[:, :, None]).flatten(1) @ weights["output"].flatten(
                0, 1
            )
            return logits * F.softplus(mixed + shares @ weights["output_bias"])

        return experts

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        gate, experts = self._gate(pred, nodes), self._experts(pred, nodes)
        return lambda weights, noise: experts(weights, noise, gate(weights, noise)[0])

    def _loss(self, pred: Predictions, part: Labelled) -> Network:
        gate, experts = self._gate(pred, np.arange(len(pred.logits))), self._experts(pred, part.nodes)
        nodes, labels = self._on_device(part.nodes), self._on_device(part.labels)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            shares, imbalance = gate(weights, noise)
            return (
                F.cross_entropy(experts(weights, noise, shares.index_select(0, nodes)), labels)
                + self.balance * imbalance
            )

        return loss
