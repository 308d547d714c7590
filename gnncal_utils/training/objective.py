"""What training minimises, and what chooses the epoch. In each epoch t, Adam takes one step on

    loss = -mean over training nodes i of Σ_k q_ik ln p_ik,

where

    p_ik  is the probability of class k at node i: the softmax of its logits;
    q_ik  is the target: ε_t / K for each of the K classes, and 1 - ε_t more for i's label;
    ε_t   is the label smoothing. It is 0, which makes the loss the usual cross-entropy, unless `smoothing` is set.

The validation nodes choose the epoch whose weights are kept. Test labels tell only how many classes there are.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .config import TrainConfig
from .inputs import Supervision

NO_LABEL = -100  # of padding; PyTorch's losses skip it


class Objective:
    """For a stack of runs with these splits. Logits have the shape (runs, nodes, K)."""

    def __init__(self, splits: Sequence[Supervision], classes: int, config: TrainConfig, device: torch.device) -> None:
        self.config = config
        train, val = [split.train_labels for split in splits], [split.val_labels for split in splits]
        labels = pad_sequence(train, batch_first=True, padding_value=NO_LABEL)[..., None]
        self.val_labels = pad_sequence(val, batch_first=True, padding_value=NO_LABEL).to(device)
        self.val_labels_by_run = self.val_labels.unbind()
        # The loss is a sum of ln p_ik / divisor. A term that counts has -(its run's number of training nodes).
        divisors = torch.tensor([-float(len(own)) for own in train]).view(-1, 1, 1)
        self.for_labels = torch.where(labels == torch.arange(classes), divisors, torch.inf).to(device)
        self.for_all_classes = torch.where(labels != NO_LABEL, divisors * classes, torch.inf).to(device)

    def loss(self, logits: Tensor, epoch: int) -> Tensor:
        """The sum of the runs' losses. A run's weights affect only its own, so each gets the gradient of that."""
        if not (self.config.smoothing or self.config.smoothing_boost):
            return (logits.log_softmax(2) / self.for_labels).sum()
        # The smoothing of AU-LS may be negative, and then the 1e-9 is the loss's only lower bound.
        smoothing = self.config.smoothing + self.config.smoothing_boost / (1 + epoch)
        log_probs = (logits.softmax(2) + 1e-9).log()
        nll = (log_probs / self.for_labels).sum()
        return (1 - smoothing) * nll + smoothing * (log_probs / self.for_all_classes).sum()

    def criteria(self, logits: Tensor) -> Tensor:
        """A column for each run: its validation NLL, and for Hsu's rule its number of mistakes. Lower is better."""
        log_probs = logits.log_softmax(2)
        nll = torch.stack(list(map(F.nll_loss, log_probs.unbind(), self.val_labels_by_run)))
        if self.config.stop == "nll":
            return nll[None]
        mistakes = (logits.argmax(2) != self.val_labels).sum(1)
        return torch.stack([nll, mistakes])
