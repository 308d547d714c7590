"""Several labels: `auto` against Platt's scaling of each task, on the 14 locations of HumLoc's proteins.

`python -m reproduction.tasks` writes `results/tasks.csv`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_undirected

import gnncal_utils as gu
from gnncal_utils.core import storage

from .sources import MORE_DATA, ROOT, markdown

PATH = ROOT / "results/tasks.csv"
SEEDS = (10, 11, 12)
EPOCHS = 100


def humloc(folder: Path, seed: int) -> Data:
    """The graph, with 60 % of the proteins for training, 10 % for validation and 30 % for testing."""
    x, y = (torch.tensor(np.loadtxt(folder / f"{name}.csv", delimiter=",")).float() for name in ("features", "labels"))
    edges = torch.tensor(pd.read_csv(folder / "edge_list.csv").iloc[:, :2].to_numpy().T).long()
    tenth = torch.from_numpy(np.random.default_rng(seed).permutation(len(x)) % 10)
    masks = {"train_mask": tenth < 6, "val_mask": tenth == 6, "test_mask": tenth > 6}
    return Data(x=(x - x.mean(0)) / x.std(0), y=y, edge_index=to_undirected(edges), **masks)


def trained(data: Data, seed: int, weighted: bool) -> gu.MultiLabel:
    """A GCN's predictions. A `weighted` loss gives a task's positives as much weight as its negatives."""
    torch.manual_seed(seed)
    model = GCN(data.num_features, 64, 2, data.y.shape[1], dropout=0.3, cached=True)
    optimiser = torch.optim.Adam(model.parameters(), 0.02, weight_decay=1e-4)
    labels = data.y[data.train_mask]
    weights = (1 - labels).sum(0) / labels.sum(0).clamp(min=1) if weighted else None
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        logits = model(data.x, data.edge_index)[data.train_mask]
        F.binary_cross_entropy_with_logits(logits, labels, pos_weight=weights).backward()
        optimiser.step()
    return gu.from_model(model, data, multilabel=True)


def platt(task: gu.Predictions) -> Tensor:
    """A slope and an intercept, with Platt's softened targets, which keep the fit finite when positives are few."""
    log_odds = task.logits.diff().numpy()
    rows = task.mask("val").numpy()
    is_yes = task.labels.numpy()[rows] == 1
    targets = np.where(is_yes, (is_yes.sum() + 1) / (is_yes.sum() + 2), 1 / ((~is_yes).sum() + 2))
    twice = np.tile(log_odds[rows], (2, 1))  # once as a yes and once as a no, weighted by the target
    fit = LogisticRegression(C=1e6).fit(twice, np.repeat([1, 0], rows.sum()), np.r_[targets, 1 - targets])
    return torch.from_numpy(fit.decision_function(log_odds))


def log_loss(tasks: gu.MultiLabel) -> float:
    return float(np.mean([gu.nll(*task.scored()) for _, task in tasks.items()]))


def main() -> None:
    rows = []
    for seed in SEEDS:
        for loss in ("plain", "pos_weight"):
            tasks = trained(humloc(MORE_DATA / "humloc", seed), seed, weighted=loss == "pos_weight")
            bare = tasks.replace(edge_index=None, features=None, embedding=None, labels=tasks.labels)
            bare.split = gu.Split(val=tasks.split.val, test=tasks.split.test)
            results = {
                "the model": tasks,
                "Platt": tasks.replace(logits=torch.stack([platt(task) for _, task in tasks.items()], dim=1)),
                "auto, given what Platt is": gu.make_calibrator("auto").fit(bare).transform(bare),
                "auto, given all": gu.make_calibrator("auto").fit(tasks).transform(tasks),
            }
            rows.append({"loss": loss, "seed": seed} | {name: log_loss(result) for name, result in results.items()})
            print(rows[-1], flush=True)
    storage.write_text(PATH, pd.DataFrame(rows).round(5).to_csv(index=False, lineterminator="\n"))


def task_losses() -> str:
    rows = pd.read_csv(PATH).drop(columns="seed")
    return markdown(rows.groupby("loss", as_index=False).mean(), digits=4)


BLOCKS = (task_losses,)

if __name__ == "__main__":
    main()
