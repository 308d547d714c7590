"""Calibrators and rules in use: on parts of a graph, for the batch in hand, and after a shift.

Usage: python -m reproduction.serving_runs [STUDY ...], which rewrites results/serving/STUDY.csv.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from joblib import Parallel, delayed
from torch_geometric.data import Data
from torch_geometric.transforms import NodePropertySplit

import gnncal_utils as gu
from gnncal_utils.core.graph import adjacency, edge_list, hops_from, propagation
from gnncal_utils.core.networks import GCN, Noise, gcn_weights, minimise, normalized
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.core.sparse import CPU, compact
from gnncal_utils.decisions.acceptance import candidate_thresholds, loosest_passing, threshold_for_batch
from gnncal_utils.decisions.estimate import Estimate
from gnncal_utils.experiments import hsu_config

from .sources import MORE_DATA, ROOT, SEVEN, graph_named

Rows = Iterator[dict[str, Any]]
Batches = list[tuple[gu.Predictions, np.ndarray | None]]  # each with its `rows`
SAVED = ROOT / "results/serving"
GRAPHS = [*SEVEN, "citeseer_full", "flickr", "minesweeper", "twitch_de", "twitch_engb"]
CALIB = 500
MOST_SCORED = 2048
NEW_NODES = 400
FAN_OUT = 10
DIVISIONS = 300
NEW_LABELS = 100
DRAWS = 20  # of the new labels


class Model:
    """A GCN with Hsu's settings that can be run on any graph."""

    def __init__(self, graph: Data, split: gu.Split, seed: int = 0) -> None:
        x = compact(graph.x)
        noise = Noise(seed, CPU)
        self.weights = gcn_weights([x.shape[1], 64, int(graph.y.max()) + 1], noise)
        train, val = (self._network(x, graph.edge_index, np.flatnonzero(part)) for part in (split.train, split.val))
        minimise(
            [{"params": list(self.weights.values()), "lr": 0.01, "weight_decay": hsu_config(graph.name).weight_decay}],
            lambda _: F.cross_entropy(train(self.weights, noise)[0], graph.y[split.train]),
            lambda: F.cross_entropy(val(self.weights)[0], graph.y[split.val]),
            max_epochs=500,
            patience=50,
        )

    def _network(self, x: Any, edges: torch.Tensor, nodes: np.ndarray) -> GCN:
        matrix = propagation(adjacency(edges, x.shape[0]))
        return GCN(matrix, normalized(x), nodes, layers=2, rate=0.5, input_rate=0, device=CPU)

    def __call__(self, x: Any, edges: torch.Tensor, **fields: Any) -> gu.Predictions:
        with torch.no_grad():
            logits, hidden = self._network(x, edges, np.arange(x.shape[0]))(self.weights)
        return gu.Predictions(logits=logits, embedding=hidden, features=x, edge_index=edges, **fields)


def _with_calib(graph: Data) -> gu.Split:
    """Hsu's split, with some of its test nodes as calib nodes."""
    split = gu.kfold_split(graph)
    test = np.random.default_rng(0).permutation(np.flatnonzero(split.test))
    return gu.Split(split.train, split.val, test[CALIB:], calib=test[:CALIB])


def _part(pred: gu.Predictions, x: Any, nodes: np.ndarray, **fields: Any) -> gu.Predictions:
    """These nodes, with their scores from the whole graph and the edges among them."""
    edges = edge_list(pred.adjacency[nodes][:, nodes])
    own = {"logits": pred.logits[nodes], "embedding": pred.embedding[nodes], "features": x[nodes], "edge_index": edges}
    return gu.Predictions(**own | fields)


def _sampled(pred: gu.Predictions, seeds: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, torch.Tensor]:
    """The nodes, seeds first, and the edges that two rounds of neighbour sampling reach."""
    place = {node: row for row, node in enumerate(seeds.tolist())}
    edges = []
    done = 0
    for _ in range(2):
        frontier = list(place)[done:]
        done = len(place)
        for node in frontier:
            neighbours = pred.adjacency.indices[pred.adjacency.indptr[node] : pred.adjacency.indptr[node + 1]]
            for other in rng.permutation(neighbours)[:FAN_OUT].tolist():
                edges.append((place[node], place.setdefault(other, len(place))))
    return np.array(list(place)), torch.tensor(edges).T


def _ways_to_serve(model: Model, pred: gu.Predictions, x: Any, scored: np.ndarray) -> Iterator[tuple[str, Batches]]:
    def chunks(size: int) -> list[np.ndarray]:
        return np.split(scored, range(size, len(scored), size))

    yield "whole graph", [(pred, scored)]
    for hops in (2, 1):
        batches: Batches = []
        for seeds in chunks(256):
            distance = hops_from(pred.adjacency, torch.from_numpy(np.isin(np.arange(len(pred.labels)), seeds)))
            nodes = np.r_[seeds, np.flatnonzero((distance > 0) & (distance <= hops))]
            batches.append((_part(pred, x, nodes), np.arange(len(seeds))))
        yield f"{hops}-hop context", batches
    yield "no edges", [(_part(pred, x, scored, edge_index=None), None)]
    for ids, suffix in ((False, ""), (True, ", ids")):
        for size in (64, 512, 2048):
            parts = [_part(pred, x, nodes, node_ids=nodes if ids else None) for nodes in chunks(size)]
            yield f"batches of {size:,}{suffix}", [(part, None) for part in parts]
        batches = []
        for seeds in chunks(256):
            nodes, edges = _sampled(pred, seeds, np.random.default_rng(0))
            batches.append((model(x[nodes], edges, node_ids=nodes if ids else None), np.arange(len(seeds))))
        yield f"sampled neighbours{suffix}", batches


def _fits(pred: gu.Predictions) -> dict[str, Any]:
    fits = {name: gu.make_calibrator(name).fit(pred) for name in ("ts", "auto", "consensus_free")}
    return fits | {"sets": gu.PredictionSets().fit(pred), "acceptance": gu.Acceptance(0.1).fit(pred)}


def _served(fits: dict[str, Any], batches: Batches, labels: torch.Tensor) -> dict[str, float]:
    row = {}
    for name in ("ts", "auto", "consensus_free"):
        probs = torch.cat([fits[name].transform(batch, rows).probs for batch, rows in batches])
        row |= {f"{name}_nll": gu.nll(probs, labels), f"{name}_ece": gu.ece(probs, labels)}
        if name == "ts":
            wrong = probs.argmax(1) != labels
    sets = []
    warned = []
    for batch, rows in batches:
        with caught_notes() as notes:
            sets.append(fits["sets"].predict(batch, rows))
        warned.append(codes_of(notes))
    accepted = torch.cat([fits["acceptance"].predict(batch, rows) for batch, rows in batches])
    return row | {
        "coverage": float(torch.cat(sets)[np.arange(len(labels)), labels].float().mean()),
        "accepted": float(accepted.float().mean()),
        "error": float(wrong[accepted].float().mean()),
        "warned": np.mean([bool(codes) for codes in warned]),
        "called_retrained": np.mean(["embedding_changed" in codes for codes in warned]),
    }


def parts(name: str) -> Rows:
    """Everything is fitted on the whole graph, and then given parts of it."""
    graph = graph_named(name)
    x = compact(graph.x)
    split = _with_calib(graph)
    model = Model(graph, split)
    pred = model(x, graph.edge_index, labels=graph.y, split=split)
    scored = np.random.default_rng(0).permutation(np.flatnonzero(split.test))[:MOST_SCORED]
    fits = _fits(pred)
    for case, batches in _ways_to_serve(model, pred, x, scored):
        yield {"case": case} | _served(fits, batches, graph.y[scored])
    retrained = Model(graph, split, seed=1)(x, graph.edge_index)
    yield {"case": "retrained model"} | _served(fits, [(retrained, scored)], graph.y[scored])

    halved = pred.replace(logits=pred.logits.half(), embedding=pred.embedding.half(), features=graph.x.half())
    moved = (fits["auto"].transform(halved).probs - fits["auto"].transform(pred).probs).abs().amax(1)
    yield {"case": "half precision", "moved": float(moved[halved.probs.argmax(1) == pred.probs.argmax(1)].max())}

    new = scored[:NEW_NODES]
    old = np.setdiff1d(np.arange(graph.num_nodes), new)
    old_split = gu.Split(**{part: getattr(split, part)[old] for part in ("train", "val", "test", "calib")})
    fits = _fits(model(x[old], edge_list(pred.adjacency[old][:, old]), labels=graph.y[old], split=old_split))
    alone = model(x[new], torch.empty((2, 0), dtype=torch.long))
    yield {"case": "new isolated nodes"} | _served(fits, [(alone, None)], graph.y[new])


def batch_bounds(name: str) -> Rows:
    """The estimate is fitted once. Then the other nodes are divided, again and again, into calib nodes and a batch."""
    graph = graph_named(name)
    split = _with_calib(graph)
    pred = Model(graph, split)(compact(graph.x), graph.edge_index, labels=graph.y, split=split)
    pool = np.flatnonzero(split.test | split.calib)
    estimated = Estimate.fit(pred, np.flatnonzero(split.val), seed=0).apply(pred)
    log_odds = estimated.log_odds[pool]
    wrong = estimated.predicted[pool] != graph.y.numpy()[pool]
    bound = {"error": 0.05, "confidence": 0.9}
    candidates = candidate_thresholds(log_odds, CALIB, **bound, calibrated=True)
    rng = np.random.default_rng(0)
    found = []
    for _ in range(DIVISIONS):
        calib, rest = np.split(rng.permutation(len(pool)), [CALIB])
        known = log_odds[calib], wrong[calib]
        for size in (100, 500):
            batch = rest[:size]
            thresholds = {
                "population": loosest_passing(candidates, *known, **bound),
                "per_batch": threshold_for_batch(log_odds[batch], *known, **bound, calibrated=True),
            }
            for rule, threshold in thresholds.items():
                accepted = batch[log_odds[batch] >= threshold]
                fails = wrong[accepted].sum() > bound["error"] * len(accepted)
                found.append({"size": size, "rule": rule, "fails": fails, "accepted": len(accepted) / size})
    yield from pd.DataFrame(found).groupby(["size", "rule"], as_index=False).mean().to_dict("records")


Shifted = tuple[gu.Predictions, gu.Predictions, np.ndarray]  # of the fit; of the new data; and which rows of it are new


def _twitch(language: str) -> Shifted:
    """Trained on the German graph, and run on another with the same features and label."""
    home = graph_named("twitch_de")
    if language == "ptbr":
        files = [MORE_DATA / f"twitch_ptbr/PTBR{end}" for end in ("_target.csv", "_edges.csv", ".json")]
        away = gu.read_graph(*files, id="new_id", label="mature")
        away.x = F.pad(away.x, (0, home.num_features - away.num_features))
    else:
        away = graph_named(f"twitch_{language}")
    split = _with_calib(home)
    model = Model(home, split)
    at_home = model(compact(home.x), home.edge_index, labels=home.y, split=split)
    return at_home, model(compact(away.x), away.edge_index, labels=away.y), np.arange(away.num_nodes)


def _one_graph(graph: Data, split: gu.Split, moved: np.ndarray) -> Shifted:
    pred = Model(graph, split)(compact(graph.x), graph.edge_index, labels=graph.y, split=split)
    return pred, pred.replace(split=None), moved


def _divided(nodes: np.ndarray, count: int) -> gu.Split:
    train, val, calib = np.split(np.random.default_rng(0).permutation(nodes), [len(nodes) // 2, 3 * len(nodes) // 4])
    return gu.Split(train, val, calib=calib, num_nodes=count)


def _by_property(name: str, shift: str) -> Shifted:
    """Bazhenov et al. 2023: the half of the nodes that are least popular, local or dense is new."""
    graph = graph_named(name)
    np.random.seed(0)
    masks = NodePropertySplit(shift, [0.3, 0.1, 0.1, 0.1, 0.4])(Data(edge_index=graph.edge_index, x=graph.x))
    split = gu.Split(masks.id_train_mask, masks.id_val_mask, calib=masks.id_test_mask)
    return _one_graph(graph, split, np.flatnonzero(masks.ood_val_mask | masks.ood_test_mask))


def bitcoin() -> Shifted:
    """Class 1 is a trader whose mean received rating is negative. The 40 % who came last are new."""
    ratings = pd.read_csv(MORE_DATA / "soc-sign-bitcoinotc.csv").set_axis(["giver", "taker", "rating", "time"], axis=1)
    ends, traders = pd.factorize(ratings.sort_values("time")[["giver", "taker"]].to_numpy().ravel())
    ratings = ratings.sort_values("time").assign(giver=ends[::2], taker=ends[1::2])
    received = ratings.groupby("taker")["rating"].agg(["mean", "size"]).reindex(range(len(traders)))
    given = ratings.groupby("giver")["rating"].agg(["mean", "min", "size"]).reindex(range(len(traders)))
    columns = [np.log1p(received["size"]), np.log1p(given["size"]), given["mean"] / 5, given["min"] / 5]
    x = torch.tensor(np.nan_to_num(np.column_stack([*columns, np.ones(len(traders))]))).float()
    labels = torch.tensor((received["mean"] < 0).to_numpy()).long()
    graph = Data(x, torch.from_numpy(ends.reshape(-1, 2).T.copy()), y=labels, name="bitcoin")
    early, late = np.split(np.arange(len(traders)), [int(0.6 * len(traders))])
    return _one_graph(graph, _divided(early, len(traders)), late)


SHIFTS: dict[str, Callable[[], Shifted]] = {
    "Twitch DE to ENGB": partial(_twitch, language="engb"),
    "Twitch DE to PTBR": partial(_twitch, language="ptbr"),
    **{
        f"{name}, by {shift}": partial(_by_property, name=name, shift=shift)
        for name in ("cora", "citeseer", "photo")
        for shift in ("popularity", "locality", "density")
    },
    "Bitcoin-OTC, later traders": bitcoin,
}


def updates(name: str) -> Rows:
    """The new data is scored before an update, and after one with random labels. Those rows are not scored."""
    home, away, moved = SHIFTS[name]()
    fits = gu.make_calibrator("auto").fit(home), gu.PredictionSets().fit(home)

    def measured(calibrator: Any, rule: gu.PredictionSets, rows: np.ndarray) -> dict[str, float]:
        with caught_notes() as notes:
            scored = calibrator.transform(away, rows).scored()
            sets = rule.predict(away, rows)
        coverage = float(sets[np.arange(len(rows)), away.labels[rows]].float().mean())
        row = {"ece": gu.ece(*scored), "nll": gu.nll(*scored), "coverage": coverage}
        return row | {"size": float(sets.sum(1).float().mean()), "warned": float(bool(notes))}

    yield {"when": "before"} | measured(*fits, moved)
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        known, rest = np.split(rng.permutation(moved), [NEW_LABELS])
        new = away.replace(labels=np.where(np.isin(np.arange(len(away.labels)), known), away.labels, np.nan))
        row = {"when": "after", "found_broken": float(fits[1].check(new, moved).broken)}
        yield row | measured(*(fit.update(new, moved) for fit in fits), rest)


STUDIES = {"parts": (parts, GRAPHS), "batch_bounds": (batch_bounds, GRAPHS), "updates": (updates, list(SHIFTS))}


def _table(study: Callable[[str], Rows], name: str) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=gu.CalibrationWarning):
        return pd.DataFrame({"graph": name} | row for row in study(name))


def main(*studies: str) -> None:
    SAVED.mkdir(exist_ok=True)
    for study in studies or STUDIES:
        run, names = STUDIES[study]
        tables = Parallel(n_jobs=-1)(delayed(_table)(run, name) for name in names)
        pd.concat(tables).to_csv(SAVED / f"{study}.csv", index=False, float_format="%.4f", lineterminator="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
