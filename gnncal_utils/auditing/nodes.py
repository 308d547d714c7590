"""The table of nodes, which is built only when it is asked for."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ..core.numerics import generator
from ..core.predictions import Predictions, indices
from ..core.split import ALL_PARTS, Split
from ..files.prediction_tables import ENDS
from ..metrics.local_bias import local_bias
from ..metrics.verdict import Checks
from .results import Options, Results

MOST_TOGETHER = 50_000  # nodes whose distances are all computed; the cost grows with the square


class NodeTable:
    """What the table needs of the predictions. Later changes to the scores or labels do not reach it."""

    def __init__(self, pred: Predictions, given_split: Split | None, checks: Checks, options: Options) -> None:
        confidence, predicted = pred.probs.max(1)
        self.confidence = confidence.double().numpy()
        self.predicted = predicted.numpy()
        self.labels = pred.labels.numpy().copy()
        self.class_names = list(pred.class_names)
        self.ids = pred.node_ids
        self.ends = {} if pred.pairs is None else dict(zip(ENDS, pred.pairs.numpy(), strict=True))
        self.split = given_split
        self.scored = indices(pred.mask())
        self.regions = checks.checker.regions.of_nodes
        self.found = checks.all_regions.query("found")[["column", "region"]]
        self.options: dict[str, Any] = {"bins": options.bins, "seed": options.seed, "device": options.device}
        # Where the audit sampled its queries, the other nodes' local errors are still to be computed.
        self.inputs = None
        if pred.embedding is not None and len(self.scored) > options.queries:
            self.inputs = (*pred.scored(), pred.embedding[pred.mask()])

    def _local_errors(self, results: Results) -> np.ndarray:
        errors = np.full(len(self.labels), np.nan)
        if results.local is None or results.map is None:
            return errors
        if self.inputs is None:
            errors[results.map_nodes] = results.map[1]
            return errors
        # Too many nodes are divided at random into shares. Each share finds its own bandwidth for the same ess.
        count = math.ceil(len(self.scored) / MOST_TOGETHER)
        width = {"gamma": results.local["gamma"]} if count == 1 else {"ess": results.local["ess"]}
        share_of_node = generator(results.seed, 31).permutation(len(self.scored)) % count
        for share in range(count):
            inside = share_of_node == share
            probs, labels, embedding = (values[inside] for values in self.inputs)
            bias = local_bias(probs, labels, embedding, draws=2, **width, **self.options)
            errors[self.scored[inside]] = bias.per_node
        return errors

    def _parts(self) -> np.ndarray:
        parts = np.full(len(self.labels), "", dtype=object)
        if self.split is not None:
            for part in ALL_PARTS:
                parts[getattr(self.split, part).numpy()] = part
        return parts

    def _regions(self) -> np.ndarray:
        """For each node, the names of the found regions that it lies in."""
        names = np.full(len(self.labels), "", dtype=object)
        for column, regions in self.regions.items():
            inside = regions.isin(self.found.loc[self.found["column"] == column, "region"]).to_numpy()
            separators = np.where(names[inside] == "", "", "; ").astype(object)
            names[inside] += separators + regions[inside].to_numpy(dtype=object)
        return names

    def build(self, results: Results) -> pd.DataFrame:
        rows = np.arange(len(self.labels))
        class_names = np.array([*self.class_names, None], dtype=object)  # label -1 picks the last
        correct = pd.array(self.predicted == self.labels, dtype="boolean")
        correct[self.labels < 0] = pd.NA
        columns = {
            "node": rows if self.ids is None else self.ids.astype(object),
            **self.ends,
            "part": self._parts(),
            "scored": np.isin(rows, self.scored),
            "label": class_names[self.labels],
            "predicted": class_names[self.predicted],
            "confidence": self.confidence,
            "correct": correct,
            "local_error": self._local_errors(results),
            "regions": self._regions(),
        }
        if "cluster" in self.regions:
            columns["cluster"] = self.regions["cluster"].cat.codes.astype(np.int64)
        return pd.DataFrame(columns)
