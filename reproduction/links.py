"""How often an audit faults a calibrated link predictor whose pairs err together, with and without their nodes.

`python -m reproduction.links` writes `results/links.csv`.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import ndtri

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.core.graph import adjacency, propagation
from gnncal_utils.metrics.verdict import Checker

from .sources import ROOT, markdown

PATH = ROOT / "results/links.csv"
DRAWS = 200
# The pairs, the share ρ of a label's latent variance that its two nodes bring, over how many steps that has spread,
# and what is added to every true logit.
CASES = [
    ("balanced", 0.0, 0, 0.0),
    ("balanced", 0.5, 0, 0.0),
    ("balanced", 0.5, 2, 0.0),
    ("queries", 0.2, 0, 0.0),
    ("queries", 0.5, 0, 0.0),
    ("queries", 0.5, 2, 0.0),
    ("balanced", 0.5, 0, -0.5),
    ("queries", 0.2, 0, -0.5),
]


def scored_pairs(graph, design: str) -> gu.Predictions:
    """A tenth of the edges and as many random pairs, or 40 nodes with 50 candidates each, scored by similarity."""
    rng = np.random.default_rng(0)
    edges = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]]
    hidden = rng.random(edges.shape[1]) < 0.1
    if design == "balanced":
        pairs = np.c_[edges[:, hidden], rng.integers(graph.num_nodes, size=(2, hidden.sum()))]
    else:
        pairs = np.stack([rng.permutation(graph.num_nodes)[:40].repeat(50), rng.integers(graph.num_nodes, size=2000)])
    spread = propagation(adjacency(edges[:, ~hidden], graph.num_nodes))
    vectors = spread @ (spread @ graph.x.numpy())
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = (vectors[pairs[0]] * vectors[pairs[1]]).sum(1)
    logits = 2 * (similarity - similarity.mean()) / similarity.std()
    return gu.from_links(pairs, logits=logits, labels=np.zeros(len(logits)), edge_index=edges[:, ~hidden])


def node_noise(pred: gu.Predictions, steps: int) -> sp.csr_array:
    """From white noise on the nodes to each pair's share of it, with variance 1."""
    reach = pred.links.ends(np.arange(len(pred.labels)))
    for _ in range(steps):
        reach = reach @ propagation(pred.links.graph)
    return sp.csr_array(reach / np.sqrt(reach.power(2).sum(1))[:, None])


def simulate(pred: gu.Predictions, rho: float, steps: int, shift: float, draws: int = DRAWS) -> dict[str, int]:
    """In how many worlds the verdict finds a fault, for these pairs and for the same scores as unrelated rows."""
    checkers = {
        "as_pairs": Checker(pred, device="cpu"),
        "as_independent": Checker(gu.Predictions(logits=pred.logits, labels=pred.labels), device="cpu"),
    }
    reach = node_noise(pred, steps)
    threshold = ndtri((pred.logits[:, 1].double() + shift).sigmoid().numpy())
    rng = np.random.default_rng(1)
    found = dict.fromkeys(checkers, 0)
    for _ in range(draws):
        shared = reach @ rng.standard_normal(reach.shape[1])
        labels = rho**0.5 * shared + (1 - rho) ** 0.5 * rng.standard_normal(len(shared)) < threshold
        for name, checker in checkers.items():
            found[name] += checker.run(labels.astype(np.int64)).miscalibrated
    return found


def main() -> None:
    graph = gu.load_graph("cora")
    rows = []
    for design, rho, steps, shift in CASES:
        found = simulate(scored_pairs(graph, design), rho, steps, shift)
        rows.append({"pairs": design, "rho": rho, "steps": steps, "shift": shift, "draws": DRAWS} | found)
        print(rows[-1], flush=True)
    storage.write_text(PATH, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))


def link_findings() -> str:
    rows = pd.read_csv(PATH)
    table = rows[["pairs"]].assign(**{key: rows[key].map("{:g}".format) for key in ("rho", "steps", "shift", "draws")})
    for name in ("as_pairs", "as_independent"):
        table[name.replace("_", " ")] = 100 * rows[name] / rows["draws"]
    return markdown(table.rename(columns={"rho": "ρ"}), digits=1)


BLOCKS = (link_findings,)

if __name__ == "__main__":
    main()
