"""How often the audit's verdict faults a calibrated model whose neighbours err together, and finds a planted bias.

`python -m reproduction.validity` adds the rows that `results/validity.csv` lacks.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import norm
from sklearn.cluster import KMeans

import gnncal_utils as gu
from gnncal_utils.metrics.checks import BUDGET, Checker

from .sources import ROOT, markdown

PATH = ROOT / "results/validity.csv"
DATASETS = ["cora", "citeseer", "photo"]
CORA_RHO = 0.43
RHOS = [0, CORA_RHO / 2, CORA_RHO, 0.6]
PLANTED = 0.12
DRAWS = 400


class Worlds:
    """Labels for the test nodes of `pred`, drawn so that the truth is known.

    Node i is right when Φ(uᵢ) < its chance, where u = √ρ × smooth noise + √(1 − ρ) × white noise. Smooth noise is
    white noise after `steps` steps of a random walk that may stay in place, scaled to variance 1. A wrong node
    gets another class, in proportion to the probabilities.
    """

    def __init__(self, pred: gu.Predictions, steps: int = 2) -> None:
        scored = pred.mask().numpy()
        looped = pred.context.adjacency + sp.eye_array(len(scored))
        walk = sp.csr_array(looped / looped.sum(1)[:, None])
        reach = walk[scored]
        for _ in range(steps - 1):
            reach = reach @ walk
        self.smoothing = sp.csr_array(reach / np.sqrt(reach.power(2).sum(1))[:, None])
        self.probs = pred.probs[scored].double().numpy()
        # Other clusters than the audit's own, and every other one is over-confident.
        clusters = KMeans(8, n_init=1, random_state=1).fit_predict(pred.embedding[scored].numpy())
        self.side = np.where(clusters % 2, 1, -1)

    def chance(self, bias: float) -> np.ndarray:
        """Each node's chance of being right: its confidence ± `bias`, within 0 and 1."""
        return np.clip(self.probs.max(1) - bias * self.side, 0, 1)

    def labels(self, rho: float, bias: float, rng: np.random.Generator) -> np.ndarray:
        smooth = self.smoothing @ rng.standard_normal(self.smoothing.shape[1])
        latent = rho**0.5 * smooth + (1 - rho) ** 0.5 * rng.standard_normal(len(smooth))
        predicted = self.probs.argmax(1)
        rivals = np.log(self.probs + 1e-300) + rng.gumbel(size=self.probs.shape)
        rivals[np.arange(len(predicted)), predicted] = -np.inf
        return np.where(norm.cdf(latent) < self.chance(bias), predicted, rivals.argmax(1))


def simulate(checker: Checker, worlds: Worlds, rho: float, bias: float, draws: int, seed: int = 0) -> dict[str, float]:
    """Of `draws` worlds, in how many the verdict and each of its tests finds a fault; and the mean edge correlation."""
    rng = np.random.default_rng([seed, round(1000 * rho), round(1000 * bias)])
    rows = []
    for _ in range(draws):
        checks = checker.run(worlds.labels(rho, bias, rng))
        found = {"verdict": checks.miscalibrated, "locally": checks.locally_miscalibrated}
        rows.append(found | checks.rejected | {"edge_correlation": checks.edge_correlation / draws})
    return pd.DataFrame(rows).sum().to_dict()


def model(dataset: str) -> gu.Predictions:
    graph = gu.load_graph(dataset)
    config = gu.experiments.hsu_config(dataset, "gcn")
    return gu.experiments.stored_train(graph, gu.kfold_split(graph, 0, 0), config, seed=0, device="cpu")
