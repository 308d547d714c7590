"""What each run of a stack keeps from epoch to epoch: Adam's moments, its best weights, and when it stops.

All of it stays on the device, so a GPU need not wait for Python. `minimise` in core/networks.py has the same rules for
a single model.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from ..core.networks import Weights

Rates = dict[str, tuple[float, float]]  # one run's learning rate and weight decay, for each of its weights
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def _of_runs(weights: Weights, runs: Tensor) -> Weights:
    return {name: weight.detach().index_select(0, runs) for name, weight in weights.items()}


class Adam:
    """Adam (Kingma and Ba 2015) on a stack's `weights`, where each run has its own `rates`."""

    def __init__(self, weights: Weights, rates: Sequence[Rates]) -> None:
        self.weights, self.rates = weights, rates
        self.means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.steps = weights["weight0"].new_zeros(())
        self._group()

    def _group(self) -> None:
        """One operator updates all that has the same rates. Neighbouring runs enter it as one slice of a weight."""
        self.groups: dict[tuple[float, float], list[tuple[str, slice]]] = {}
        for name, weight in self.weights.items():
            weight.requires_grad_()
            start = 0
            for rates, runs in groupby(own[name] for own in self.rates):
                end = start + len(list(runs))
                self.groups.setdefault(rates, []).append((name, slice(start, end)))
                start = end

    @torch.no_grad()
    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.weights.values()))
        grads = {name: gradient.contiguous() for name, gradient in zip(self.weights, gradients, strict=True)}
        self.steps += 1
        for (lr, decay), slices in self.groups.items():
            weights, slopes, means, squares = (
                [part[name] if len(self.groups) == 1 else part[name][runs] for name, runs in slices]
                for part in (self.weights, grads, self.means, self.squares)
            )
            steps = [self.steps] * len(slices)
            torch._fused_adam_(weights, slopes, means, squares, [], steps, lr=lr, weight_decay=decay, **ADAM)

    def keep(self, runs: list[int]) -> None:
        """Go on with only these runs."""
        index = torch.tensor(runs, device=self.steps.device)
        self.weights = _of_runs(self.weights, index)
        self.means = _of_runs(self.means, index)
        self.squares = _of_runs(self.squares, index)
        self.rates = [self.rates[run] for run in runs]
        self._group()


class EarlyStopping:
    """A run's weights are kept when all its criteria are at their best, and its patience is renewed when any is.

    A run stops when its patience is used up or its NLL is no longer finite. After that, nothing here changes for it.

    Attributes:
        weights: each run's best weights.
        running: whether it goes on.
        epochs: how many epochs it has run.
        deadline: the number of epochs at which it stops, unless its patience is renewed.
        best: its lowest value of each criterion. They are infinite if its first step diverged.
    """

    def __init__(self, weights: Weights, patience: int) -> None:
        self.patience = patience
        self.weights = {name: weight.detach().clone() for name, weight in weights.items()}
        first = weights["weight0"]
        self.running = first.new_ones(len(first), dtype=torch.bool)
        self.epochs = first.new_zeros(len(first), dtype=torch.int64)
        self.deadline = torch.zeros_like(self.epochs)
        self.best = first.new_full((1, len(first)), torch.inf)

    def update(self, epoch: int, criteria: Tensor, weights: Weights) -> None:
        self.epochs.masked_fill_(self.running, epoch + 1)
        self.running &= criteria[0] < torch.inf
        at_best = (criteria <= self.best) & self.running
        self.best = torch.where(at_best, criteria, self.best)
        self._save(weights, improved=at_best.all(0))
        self.deadline.masked_fill_(at_best.any(0), epoch + 1 + self.patience)
        self.running &= self.epochs < self.deadline

    def _save(self, weights: Weights, improved: Tensor) -> None:
        if improved.is_cpu and improved.numel() == 1:  # a CPU can be asked for free, and `where` is slower than a copy
            if improved:
                self.weights = {name: weight.detach().clone() for name, weight in weights.items()}
            return
        improved = improved.view(-1, 1, 1)
        for name, saved in self.weights.items():
            torch.where(improved, weights[name], saved, out=saved)

    def running_and_stopped(self) -> tuple[list[int], list[int]]:
        """The runs' places in the stack. This waits for the device."""
        flags = self.running.tolist()
        return [run for run, flag in enumerate(flags) if flag], [run for run, flag in enumerate(flags) if not flag]

    def results(self, runs: Iterable[int]) -> list[tuple[Weights | None, int]]:
        """Each one's best weights, as a stack of one, or None if it has none; and its number of epochs."""
        epochs, nll = self.epochs.tolist(), self.best[0].tolist()
        results = []
        for run in runs:
            weights = {name: weight[run : run + 1].clone() for name, weight in self.weights.items()}
            results.append((weights if math.isfinite(nll[run]) else None, epochs[run]))
        return results

    def keep(self, runs: list[int]) -> None:
        """Go on with only these runs."""
        index = torch.tensor(runs, device=self.running.device)
        self.weights = _of_runs(self.weights, index)
        self.running = self.running[index]
        self.epochs = self.epochs[index]
        self.deadline = self.deadline[index]
        self.best = self.best[:, index]
