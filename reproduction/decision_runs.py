"""The runs behind docs/results/decisions.md, into results/decisions/. Runs that are there already are skipped.

Usage: python -m reproduction.decision_runs
A run's scores are computed once, as a rule's `fit` does. Only the division into calib and test nodes is drawn again.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from mapie.risk_control import BinaryClassificationController
from scipy.stats import binom
from torch_geometric.data import Data
from torch_geometric.nn.models import GCN

import gnncal_utils as gu
from gnncal_utils.calibrators.inputs import Labelled
from gnncal_utils.core import storage
from gnncal_utils.core.numerics import generator
from gnncal_utils.decisions import scores
from gnncal_utils.decisions.acceptance import candidate_thresholds, loosest_passing
from gnncal_utils.decisions.estimate import Estimate, Estimated, Roles
from gnncal_utils.decisions.sets import conformal_threshold, coverage_range
from gnncal_utils.experiments import hsu_config, stored_train

from .serving_runs import bitcoin
from .sources import ROOT, SEVEN, graph_named

Rows = Iterator[dict[str, Any]]
RUNS = dict.fromkeys([*SEVEN, "flickr", "twitch_engb"], 1) | dict.fromkeys(["cora", "citeseer", "citeseer_full"], 3)
DIVISIONS = 200
MOST_CALIB = 1000
MOST_POOL = 6000  # of the test nodes
CONFIDENCE = 0.9
LEFT_OUT = {"all": {}, "no embedding": {"embedding": None}, "edges": {"embedding": None, "features": None}}
STREAM = 81  # the plain seed 0 gives an order that starts with all of minesweeper's mines
DRAWS = 1000  # of calib nodes with replacement
RARE_CLASS = ["bitcoin", "tolokers", "minesweeper"]
AIMS = [("recall", 0.8), ("recall", 0.9), ("precision", 0.5), ("precision", 0.7)]
SIDES = [*product(["ours", "mapie"], ["auto", "model"]), ("mapie with val", "model"), ("mapie in sequence", "model")]


def _estimated(pred: gu.Predictions, *, learns: bool = False) -> Estimated:
    val = np.flatnonzero(pred.mask("val"))
    return Estimate.fit(pred, val if learns else val[:0], seed=0).apply(pred)


def _sets(score: str, estimated: Estimated, pool: np.ndarray, labels: np.ndarray, is_calib: np.ndarray) -> Rows:
    values = scores.compute(score, estimated, scores.learn(score, estimated, 0), 0, pool)
    true_scores = values[np.arange(len(pool)), labels]
    for coverage in (0.9, 0.95):
        found = []
        for calib in is_calib:
            threshold = conformal_threshold(true_scores[calib], coverage)
            sizes = (values[~calib] <= threshold).sum(1)
            found.append([(true_scores[~calib] <= threshold).mean(), sizes.mean(), (sizes == 0).mean()])
        covered, size, empty = np.transpose(found)
        counts = np.array([calib.sum()]), np.array([(~calib).sum()])
        low, high = coverage_range(*counts, coverage, np.random.default_rng(0))
        row = {"rule": "sets", "score": score, "level": coverage, "size": size.mean(), "empty": empty.mean()}
        within = (low <= covered) & (covered <= high)
        yield row | {"coverage": covered.mean(), "low": low, "high": high, "within_floor": within.mean()}


def _acceptance(
    estimated: Estimated, untrained: np.ndarray, pool: np.ndarray, labels: np.ndarray, is_calib: np.ndarray
) -> Rows:
    log_odds = estimated.log_odds[pool]
    wrong = estimated.predicted[pool] != labels
    for error in (0.01, 0.05, 0.1):
        candidates = candidate_thresholds(
            estimated.log_odds[untrained], is_calib[0].sum(), error, CONFIDENCE, calibrated=estimated.calibrated
        )
        thresholds = [
            loosest_passing(candidates, log_odds[calib], wrong[calib], error, CONFIDENCE) for calib in is_calib
        ]
        accepted = log_odds >= np.array(thresholds)[:, None]  # (division, node)
        kept = (accepted & ~is_calib).sum(1)
        mistakes = (accepted & ~is_calib & wrong).sum(1)
        yield {
            "rule": "acceptance",
            "level": error,
            "accepted": kept.mean() / (~is_calib[0]).sum(),
            "over_in_pool": np.mean((accepted & wrong).sum(1) > error * accepted.sum(1)),
            "over_in_test": np.mean(mistakes > error * kept),
            "over_beyond_noise": np.mean(binom.sf(mistakes - 1, kept, error) <= 0.05),
        }


def comparison(graph: Any, seed: int) -> Rows:
    """Hsu's GCN. Its val nodes fit the estimates, and its test nodes are divided into calib and test nodes."""
    pred = stored_train(graph, gu.kfold_split(graph, seed), hsu_config(graph.name), seed=seed, device="cpu")
    rng = np.random.default_rng(seed)
    pool = rng.permutation(np.flatnonzero(pred.mask()))[:MOST_POOL]
    labels = pred.labels.numpy()[pool]
    count = min(MOST_CALIB, len(pool) // 2)
    is_calib = np.array([rng.permutation(len(pool)) < count for _ in range(DIVISIONS)])
    untrained = np.flatnonzero(~(pred.split.train | pred.split.val))
    about = {"calib": count, "accuracy": gu.accuracy(*pred.scored())}

    estimates = {"model": _estimated(pred), "ts": _estimated(gu.make_calibrator("ts").fit(pred).transform(pred))}
    estimates |= {inputs: _estimated(pred.replace(**changes), learns=True) for inputs, changes in LEFT_OUT.items()}
    for given, estimated in estimates.items():
        rows = list(_acceptance(estimated, untrained, pool, labels, is_calib))
        for score in ["auto"] if given in LEFT_OUT else scores.SCORES[1:]:
            rows += _sets(score, estimated, pool, labels, is_calib)
        yield from (about | {"given": given} | row for row in rows)


def _every_epoch(graph: Any, train: torch.Tensor, seed: int, epochs: int = 300) -> np.ndarray:
    """(epoch, node, class) probabilities of a GCN with the usual settings."""
    torch.manual_seed(seed)
    x = F.normalize(graph.x, p=1).to_sparse()
    model = GCN(x.shape[1], 64, 2, int(graph.y.max()) + 1, dropout=0.5, cached=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    probs = []
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x, graph.edge_index)[train], graph.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            probs.append(model.eval()(x, graph.edge_index).softmax(1).numpy())
    return np.array(probs)


def stopping(graph: Any, seed: int, draws: int = 2000, error: float = 0.15) -> Rows:
    """Random nodes pick the best epoch. The same nodes then set the thresholds, or else as many fresh ones do."""
    train = gu.kfold_split(graph, seed).train
    probs = _every_epoch(graph, train, seed)[:, ~train]
    labels = graph.y[~train].numpy()
    true_scores = 1 - probs[:, np.arange(len(labels)), labels]
    wrong = probs.argmax(2) != labels
    log_odds = torch.from_numpy(probs.max(2)).logit(1e-7).numpy()
    losses = {"nll": -np.log1p(-true_scores.clip(max=1 - 1e-7)), "accuracy": wrong}

    @cache
    def candidates(epoch: int, size: int) -> np.ndarray:
        return candidate_thresholds(log_odds[epoch], size, error, CONFIDENCE, calibrated=False)

    for size, stop in product((100, 500), losses):
        rng = np.random.default_rng(seed)
        found: dict[str, list[Any]] = {"same": [], "fresh": []}
        for _ in range(draws):
            same, fresh, test = np.split(rng.permutation(len(labels)), [size, 2 * size])
            epoch = int(losses[stop][:, same].mean(1).argmin())
            for name, nodes in (("same", same), ("fresh", fresh)):
                covered = true_scores[epoch, test] <= conformal_threshold(true_scores[epoch, nodes], 0.9)
                least = loosest_passing(
                    candidates(epoch, size), log_odds[epoch, nodes], wrong[epoch, nodes], error, CONFIDENCE
                )
                mistakes = wrong[epoch, log_odds[epoch] >= least]
                found[name].append([covered.mean(), mistakes.sum() > error * len(mistakes)])
        for name, values in found.items():
            coverage, over = np.mean(values, axis=0)
            yield {"size": size, "stop": stop, "nodes": name, "coverage": coverage, "over_in_pool": over}


def _rare_class_model(graph: Any, seed: int) -> gu.Predictions:
    """A GCN on 30 % of the nodes, stopped on 20 %. The other half are its test nodes."""
    nodes = generator(seed, STREAM).permutation(graph.num_nodes)
    split = gu.Split(*np.split(nodes, [int(0.3 * len(nodes)), len(nodes) // 2]))
    config = gu.TrainConfig(normalize=False, weight_decay=0, max_epochs=300)
    return stored_train(graph, split, config, seed=seed, device="cpu")


def _mapie_flags(
    aim: str, level: float, known: np.ndarray, positive: np.ndarray, probs: np.ndarray, method: str
) -> np.ndarray:
    """Fitted on the `known` probabilities. Where MAPIE finds no threshold, it flags all rows or none, as we do."""
    grid = np.linspace(0, 0.99, 100)  # its default. One that flags no row gets a p-value of NaN, and then none passes
    controller = BinaryClassificationController(
        lambda p: np.column_stack([1 - p, p]),
        aim,
        level,
        CONFIDENCE,
        list_predict_params=grid[grid <= known.max()],
        fwer_method=method,
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(known, positive.astype(int))
    if controller.best_predict_param is None:
        return np.full(len(probs), aim == "recall")
    return controller.predict(probs).astype(bool)


def thresholds(graph: Any, seed: int) -> Rows:
    """Half of the test nodes are calib nodes. MAPIE may also add the val nodes, from which our estimate learns."""
    pred = _rare_class_model(graph, seed)
    val, pool = (np.flatnonzero(pred.mask(part)) for part in ("val", "test"))
    everyone = np.arange(len(pred.labels))
    positive = pred.labels.numpy() == 1
    estimate = Estimate.fit(pred, val, seed=0)
    estimates = {"model": _estimated(pred), "auto": estimate.apply(pred)}
    by_row = {"model": None, "auto": estimate.apply(pred.replace(edge_index=None)) if estimate.has_two_parts else None}
    rng = np.random.default_rng(seed)
    divisions = [np.split(rng.permutation(pool), [len(pool) // 2]) for _ in range(DIVISIONS)]

    def flags(side: str, given: str, aim: str, level: float, calib: np.ndarray) -> np.ndarray:
        if side == "ours":
            options: dict[str, Any] = {aim: level, "confidence": CONFIDENCE}
            rule = gu.Threshold(**options)
            roles = Roles(val, Labelled(calib, pred.labels[calib]), pool, "calib", [])
            rule._fit_parts(estimates[given], by_row[given], roles)
            return rule._decide(estimates[given], everyone)
        known = np.r_[calib, val] if side == "mapie with val" else calib
        probs = estimates[given].probs[:, 1]
        method = "fixed_sequence" if side == "mapie in sequence" else "bonferroni_holm"
        return _mapie_flags(aim, level, probs[known], positive[known], probs, method)

    def fails(flagged: np.ndarray, aim: str, level: float, rows: np.ndarray) -> bool:
        counted = positive if aim == "recall" else flagged
        return bool((flagged & positive)[rows].sum() < level * counted[rows].sum() - 1e-9)

    for (aim, level), (side, given) in product(AIMS, SIDES):
        found = []
        for calib, test in divisions:
            flagged = flags(side, given, aim, level, calib)
            failures = [fails(flagged, aim, level, rows) for rows in (pool, test)]
            found.append([flagged[test].mean(), flagged[test][positive[test]].mean(), *failures])
        means = dict(zip(("flagged", "recall", "fails_in_pool", "fails_in_test"), np.mean(found, 0), strict=True))
        if (side, given) == ("ours", "auto"):  # drawn so, the pool is exactly the population of the guarantee
            draws = (flags(side, given, aim, level, rng.choice(pool, len(calib))) for _ in range(DRAWS))
            means["fails_in_draws"] = np.mean([fails(flagged, aim, level, pool) for flagged in draws])
        about = {"calib": len(calib), "positives": positive[pool].mean(), "aim": aim, "level": level}
        yield about | {"side": side, "given": given} | means


def _graph(name: str) -> Any:
    if name == "bitcoin":
        pred, _, _ = bitcoin()
        return Data(pred.features.to_dense(), pred.edge_index, y=pred.labels, name=name)
    return graph_named(name)


def main() -> None:
    jobs = [(comparison, name, seed) for seed, name in product(range(3), RUNS) if seed < RUNS[name]]
    jobs += [(stopping, "cora", 0), (stopping, "citeseer", 0), *((thresholds, name, 0) for name in RARE_CLASS)]
    for study, name, seed in jobs:
        path = ROOT / "results/decisions" / f"{study.__name__}.csv"
        rows = pd.read_csv(path).to_dict("records") if path.exists() else []
        job = {"dataset": name, "seed": seed}
        if any(job.items() <= row.items() for row in rows):
            continue
        rows += [job | row for row in study(_graph(name), seed)]
        storage.write_text(path, pd.DataFrame(rows).to_csv(index=False, float_format="%.5g", lineterminator="\n"))
        print(study.__name__, name, seed, flush=True)


if __name__ == "__main__":
    main()
