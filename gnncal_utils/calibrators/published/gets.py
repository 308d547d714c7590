"""GETS, graph ensemble temperature scaling (Zhuang et al. 2025).

An expert is a two-layer GCN. There are seven, one for each non-empty subset of three inputs: the logits (z), a
projection of the features (x), and a vector for the node's degree (d). A gate gives each node's shares π of the
experts, whose outputs o scale its logits class by class: z ⊙ softplus(Σ_e π_e o_e).

All experts run as one wide GCN. Each feature projection is multiplied into the layer after it, which is the same
function at less cost.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.graph import degrees, propagation, receptive_field
from ...core.networks import DeviceFeatures, Noise, Weights, dropout, normalized
from ...core.sparse import Operator
from .. import options
from ..features import columns_in_use, narrowed
from ..inputs import Inputs, Labelled
from ..state import State
from .learned import Learned, Loss, Network

EXPERTS = 7
READERS = {"z": [0, 2, 4, 6], "x": [1, 2, 5, 6], "d": [3, 4, 5, 6]}  # the four experts that read each input
GATE = 4  # the gate's feature projection follows those of the four experts

Gate = Callable[[Weights, Noise | None], tuple[Tensor, Tensor]]
Experts = Callable[[Weights, Noise | None, Tensor], Tensor]


def _unevenness(values: Tensor) -> Tensor:
    """The squared coefficient of variation."""
    return values.var() / (values.mean().square() + 1e-10)


class GETS(Learned):
    """Seven small GCNs over logits, features and degree give a factor for each class.

    A noisy gate mixes the `top` experts, and `balance` weighs the loss that spreads their use.
    """

    name = "gets"
    needs = ("features", "edges")
    lr: float = options.number(1e-3)
    max_epochs: int = options.whole(1000)
    patience: int = options.whole(50)
    dropout: float = options.number(0.5, below=1)
    top: int = options.whole(2, high=EXPERTS - 1)
    feature_width: int = options.whole(16)
    degree_width: int = options.whole(16)
    hidden: int = options.whole(16)
    balance: float = options.number(1.0)

    def _learn(self, inputs: Inputs) -> State:
        columns = columns_in_use(inputs.features)
        return {} if columns is None else {"columns": torch.from_numpy(columns)}

    def _prepare(self, inputs: Inputs, state: State) -> Inputs:
        return replace(inputs, features=narrowed(normalized(inputs.features), state.get("columns")))

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        classes = inputs.classes
        columns = inputs.features.shape[1]
        widths = {"z": classes, "x": self.feature_width, "d": self.degree_width}

        def first_layer(name: str, expert: int) -> Tensor:
            """The rows of an expert's first layer that read one input, with Glorot's bound for the whole layer."""
            fan_in = sum(widths[each] for each in READERS if expert in READERS[each])
            return noise.uniform((6 / (fan_in + self.hidden)) ** 0.5, widths[name], self.hidden)

        weights = {name: torch.stack([first_layer(name, expert) for expert in READERS[name]]) for name in READERS}
        weights["hidden_bias"] = self.tensor(np.zeros(EXPERTS * self.hidden))
        weights["output_bias"] = self.tensor(np.zeros((EXPERTS, classes)))
        # The gate gives two numbers for each expert: a score, and the size of its noise.
        weights["gate_x"] = self.tensor(np.zeros((self.feature_width, 2 * EXPERTS)))
        weights["gate_z"] = self.tensor(np.zeros((classes, 2 * EXPERTS)))
        weights["output"] = torch.stack([noise.glorot(self.hidden, classes) for _ in range(EXPERTS)])
        weights["project"] = noise.uniform(columns**-0.5, GATE + 1, columns, self.feature_width)
        weights["project_bias"] = noise.uniform(columns**-0.5, GATE + 1, 1, self.feature_width)
        weights["degree"] = noise.normal(len(READERS["d"]), int(degrees(inputs.edges).max()) + 1, self.degree_width)
        return weights

    def _gate(self, inputs: Inputs, nodes: np.ndarray) -> Gate:
        """Each expert's share π of each node, and the loss that balances the experts."""
        x = DeviceFeatures(inputs.features[nodes], self._device)
        z = self.tensor(inputs.logits[nodes])

        def gate(weights: Weights, noise: Noise | None) -> tuple[Tensor, Tensor]:
            from_x = x.project(weights["project"][GATE] @ weights["gate_x"])
            from_x = from_x + weights["project_bias"][GATE] @ weights["gate_x"]
            scores, spread = (from_x + z @ weights["gate_z"]).chunk(2, dim=1)
            spread = F.softplus(spread) + 0.01
            noisy = scores + spread * noise.normal(*scores.shape) if noise else scores
            best, chosen = noisy.topk(self.top + 1)
            shares = torch.zeros_like(scores).scatter(1, chosen[:, :-1], best[:, :-1].softmax(1))
            # An expert is chosen when it beats the last of the others that would be.
            to_beat = torch.where(shares > 0, best[:, -1:], best[:, -2:-1])
            chance = torch.special.ndtr((scores - to_beat) / spread)
            return shares, _unevenness(shares.sum(0)) + _unevenness(chance.sum(0))

        return gate

    def _experts(self, inputs: Inputs, nodes: np.ndarray) -> Experts:
        """The calibrated logits, given the experts' shares."""
        blocks = receptive_field(propagation(inputs.edges), nodes, 2)
        first, second = (Operator(block.matrix, self._device) for block in blocks)
        in_reach = blocks[0].inputs  # the nodes within two hops
        x = DeviceFeatures(inputs.features[in_reach], self._device)
        z = self.tensor(inputs.logits[in_reach])
        degree = self.tensor(degrees(inputs.edges)[in_reach]).long()
        logits = self.tensor(inputs.logits[nodes])
        readers = {name: self.tensor(experts) for name, experts in READERS.items()}

        def widened(name: str, stacked: Tensor) -> Tensor:
            """From (4, rows, hidden) for an input's readers to (rows, 7 × hidden), with zeros for the other experts."""
            padded = stacked.new_zeros(EXPERTS, *stacked.shape[1:]).index_copy(0, readers[name], stacked)
            return padded.transpose(0, 1).flatten(1)

        def experts(weights: Weights, noise: Noise | None, shares: Tensor) -> Tensor:
            by_degree = widened("d", weights["degree"].detach() @ weights["d"])  # the authors' code never trains it
            from_d = by_degree.index_select(0, degree.clamp(max=len(by_degree) - 1))
            from_x = x.project(widened("x", weights["project"][:GATE] @ weights["x"]))
            x_bias = widened("x", weights["project_bias"][:GATE] @ weights["x"])
            total = from_x + torch.addmm(x_bias, z, widened("z", weights["z"])) + from_d
            hidden = (first @ total + weights["hidden_bias"]).relu_()
            hidden = second @ dropout(hidden, self.dropout, noise)
            weighted = hidden.view(len(logits), EXPERTS, -1) * shares[:, :, None]
            mixed = weighted.flatten(1) @ weights["output"].flatten(0, 1)
            return logits * F.softplus(mixed + shares @ weights["output_bias"])

        return experts

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        gate = self._gate(inputs, nodes)
        experts = self._experts(inputs, nodes)
        return lambda weights, noise: experts(weights, noise, gate(weights, noise)[0])

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL of `part`, and the balance of the experts over all nodes."""
        gate = self._gate(inputs, inputs.everyone)
        experts = self._experts(inputs, part.nodes)
        nodes = self.tensor(part.nodes)
        labels = self.tensor(part.labels)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            shares, imbalance = gate(weights, noise)
            logits = experts(weights, noise, shares.index_select(0, nodes))
            return F.cross_entropy(inputs.masked(logits, part.nodes), labels) + self.balance * imbalance

        return loss
