"""How often the audit's verdict faults a calibrated model whose neighbours err together, and finds a planted bias.

`python -m reproduction.validity` adds the rows that `results/validity.csv` lacks.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import norm
from sklearn.cluster import KMeans

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.datasets.graphs import synthetic_graph
from gnncal_utils.metrics.verdict import BUDGET, Checker

from .sources import ROOT, graph_named, hsu_run, markdown

PATH = ROOT / "results/validity.csv"
CORA_RHO = 0.43  # gives the correlation along edges that a GCN's real errors have on Cora


class Case(NamedTuple):
    dataset: str
    rho: float
    bias: float = 0.0  # added to the error of half of the clusters, and taken from the others'
    shift: float = 0.0  # added to every node's error
    steps: int = 2
    draws: int = 200


SMALL_AND_DENSE = "small and dense"
CASES = [
    case
    for dataset in ("cora", "citeseer", "photo", "twitch_de", SMALL_AND_DENSE)
    for case in (
        *(Case(dataset, rho) for rho in (0.0, CORA_RHO, 0.6)),
        Case(dataset, CORA_RHO, bias=0.12, draws=100),
        Case(dataset, CORA_RHO, shift=0.08, draws=100),
    )
]
CASES += [Case("cora", 0.6, steps=1), Case("cora", 0.6, steps=4), Case("twitch_de", 0.6, steps=4, draws=100)]


class Worlds:
    """Labels for the test nodes of `pred`, drawn so that the truth is known.

    Node i is right when Φ(uᵢ) < its chance, where u = √ρ × smooth noise + √(1 − ρ) × white noise. Smooth noise is
    white noise after `steps` steps of a random walk that may stay in place, scaled to variance 1. A wrong node
    gets another class, in proportion to the probabilities.
    """

    def __init__(self, pred: gu.Predictions, steps: int) -> None:
        scored = pred.mask().numpy()
        looped = pred.adjacency + sp.eye_array(len(scored))
        walk = sp.csr_array(looped / looped.sum(1)[:, None])
        reach = walk[scored]
        for _ in range(steps - 1):
            reach = reach @ walk
        self.smoothing = sp.csr_array(reach / np.sqrt(reach.power(2).sum(1))[:, None])
        self.probs = pred.probs[scored].double().numpy()
        # Other clusters than the audit's own, and every other one is over-confident.
        clusters = KMeans(8, n_init=1, random_state=1).fit_predict(pred.embedding[scored].numpy())
        self.side = np.where(clusters % 2, 1, -1)

    def labels(self, case: Case, rng: np.random.Generator) -> np.ndarray:
        return self.draw(self.probs.max(1) - case.bias * self.side - case.shift, case.rho, rng)

    def draw(self, chance: np.ndarray, rho: float, rng: np.random.Generator) -> np.ndarray:
        smooth = self.smoothing @ rng.standard_normal(self.smoothing.shape[1])
        latent = rho**0.5 * smooth + (1 - rho) ** 0.5 * rng.standard_normal(len(smooth))
        predicted = self.probs.argmax(1)
        rivals = np.log(self.probs + 1e-300) + rng.gumbel(size=self.probs.shape)
        rivals[np.arange(len(predicted)), predicted] = -np.inf
        return np.where(norm.cdf(latent) < chance, predicted, rivals.argmax(1))


def simulate(pred: gu.Predictions, case: Case) -> dict[str, float]:
    """In how many of the case's worlds the verdict and each of its tests finds a fault, and the mean edge correlation.

    An audit is `Checker(pred).run(labels)`. The first half sees no test label, so all worlds share it.
    """
    checker = Checker(pred, device="cpu")
    worlds = Worlds(pred, case.steps)
    rng = np.random.default_rng([round(1000 * value) for value in case[1:-1]])
    found = []
    correlations = []
    for _ in range(case.draws):
        checks = checker.run(worlds.labels(case, rng))
        found.append({"verdict": checks.miscalibrated, "as_local": checks.locally_miscalibrated} | checks.rejected)
        correlations.append(checks.edge_correlation)
    return pd.DataFrame(found).sum().to_dict() | {"edge_correlation": round(float(np.mean(correlations)), 4)}


@cache
def hsu_gcn(dataset: str) -> gu.Predictions:
    return hsu_run(graph_named(dataset))


def smooth_model(edges: int, nodes: int = 800) -> gu.Predictions:
    """Three classes, with logits and an embedding that are smooth on a graph with heavy-tailed degrees."""
    graph = synthetic_graph(nodes, edges, 8, 3, dense=True)
    looped = gu.Predictions(logits=graph.x, edge_index=graph.edge_index).adjacency + sp.eye_array(nodes)
    embedding = looped @ graph.x.numpy() / looped.sum(1)[:, None]
    logits = 1.5 * embedding[:, :3] / embedding[:, :3].std()
    return gu.Predictions(logits=logits, labels=graph.y, edge_index=graph.edge_index, embedding=embedding)


def main() -> None:
    rows = pd.read_csv(PATH).to_dict("records") if PATH.exists() else []
    done = {Case(*(row[name] for name in Case._fields)) for row in rows}
    for case in (case for case in CASES if case not in done):
        pred = smooth_model(12_000) if case.dataset == SMALL_AND_DENSE else hsu_gcn(case.dataset)
        rows.append(case._asdict() | simulate(pred, case))
        storage.write_text(PATH, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))
        print(rows[-1], flush=True)


def _rates(query: str, keys: list[str], outcomes: list[str]) -> str:
    rows = pd.read_csv(PATH).query(query)
    table = rows[["dataset"]].assign(**{key: rows[key].map("{:g}".format) for key in keys})
    table["edge correlation"] = rows["edge_correlation"].map("{:z.2f}".format)
    table["draws"] = rows["draws"]
    for outcome in outcomes:
        table[outcome.replace("_", " ")] = 100 * rows[outcome] / rows["draws"]
    return markdown(table.rename(columns={"rho": "ρ"}), digits=1)


def false_alarms() -> str:
    return _rates("bias == 0 and shift == 0", ["rho", "steps"], ["verdict", *BUDGET])


def planted_errors() -> str:
    return _rates("bias > 0 or shift > 0", ["bias", "shift"], ["verdict", "as_local", *BUDGET])


BLOCKS = (false_alarms, planted_errors)

if __name__ == "__main__":
    main()
