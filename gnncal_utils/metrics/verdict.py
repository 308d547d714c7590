"""Is the model miscalibrated in any way? The four tests behind an audit's verdict.

    overall   Is ECE above its floor? Of two classes, it is the positive one's. (ece.py)
    classes   Does each class occur as often as its probabilities say? (classes.py)
    local     Do nearby nodes share an error beyond the global one? (local_bias.py)
    regions   Is some named set of nodes off? (regions.py)

All four use one fitted null. Their levels add up to 5 %, so that together they fault a calibrated model at most that
often (Bonferroni).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..core.numerics import bin_of
from ..core.predictions import Predictions, positive_column
from .classes import class_table
from .ece import binned_test, independent_eces
from .fields import RandomFields, fields_of
from .graph_null import GraphNull, IndependentNull, Trend, correlation_of
from .lce import lce_against_floor
from .local_bias import LocalBias, estimate_bias, line_weights
from .neighbourhoods import NearestNeighbours, Neighbourhoods
from .outcomes import Outcomes, scored_nodes
from .regions import REGION_COLUMNS, Regions, region_table
from .significance import NullTest

BUDGET = {"overall": 0.015, "classes": 0.005, "local": 0.015, "regions": 0.015}  # each test's level
BEYOND_GLOBAL = 0.05 - BUDGET["local"]  # so that a global error is wrongly called local at most 5 % of the time
LEAST_FOR_LOCAL = 200  # scored nodes


def claims(outcomes: Outcomes, positive: int | None) -> tuple[np.ndarray, np.ndarray]:
    """What the model says of each node, as a chance, and whether that came true.

    That is the chance of the class in the column `positive`, or else the chance that the prediction is right.
    """
    if positive is None:
        return outcomes.confidence, outcomes.correct
    return outcomes.probs[:, positive].double().numpy().clip(0, 1), outcomes.labels == positive


@dataclass(frozen=True)
class Checks:
    """What the verdict rests on."""

    overall: NullTest  # of the ECE
    classes: pd.DataFrame  # the table of `class_test`, with a column `rejected`
    local: LocalBias | None  # None without an embedding, or with too few nodes
    all_regions: pd.DataFrame  # the table of `region_table`
    edge_correlation: float | None
    redraws: GraphNull | None  # the fitted null; None without edges
    checker: "Checker"

    @property
    def regions(self) -> pd.DataFrame:
        """The regions that were found, as `worst_regions` gives them."""
        return self.all_regions.loc[self.all_regions["found"], REGION_COLUMNS]

    @property
    def rejected(self) -> dict[str, bool]:
        """For each test of `BUDGET`, whether it found a fault."""
        return {
            "overall": self.overall.p_value <= BUDGET["overall"],
            "classes": bool(self.classes["rejected"].any()),
            "local": self.local is not None and self.local.test.p_value <= BUDGET["local"],
            "regions": bool(self.all_regions["found"].any()),
        }

    @property
    def miscalibrated(self) -> bool:
        """Whether any test found a fault."""
        return any(self.rejected.values())

    @property
    def locally_miscalibrated(self) -> bool:
        """Whether neighbourhoods, or a named region, are off by more than the global error explains."""
        return self.rejected["local"] or bool(self.all_regions["beyond_global"].any())


class Checker:
    """All that the tests need before they see the test labels. `run` takes those, as often as a simulation likes.

    `ess` and `queries` are those of `local_bias`. `like` is the checker of predictions that differ from `pred` only
    in their scores, whose clusters, random fields and nearest neighbours are used again.
    """

    def __init__(
        self,
        pred: Predictions,
        *,
        bins: int = 15,
        ess: float = 30,
        queries: int | None = 5000,
        seed: int = 0,
        device: str = "auto",
        like: "Checker | None" = None,
    ) -> None:
        self.pred = pred
        self.seed = seed
        self.ess = ess
        rows, self.outcomes = scored_nodes(pred)
        confidence = self.outcomes.confidence
        self.positive = positive_column(pred) if len(pred.class_names) == 2 else None
        chance, _ = claims(self.outcomes, self.positive)
        self.node_bins = bin_of(chance, bins)
        self.independent_eces = independent_eces(chance, self.node_bins, 999, seed)
        self.regions: Regions = Regions(pred, seed=seed, like=like.regions if like else None)
        self.fields: RandomFields | None = like.fields if like else fields_of(pred, rows, seed)
        if self.fields is not None:
            self.trend = Trend(self.outcomes, self.regions.cells)
        self.nearest: NearestNeighbours | None = None
        if pred.embedding is not None and len(confidence) >= max(LEAST_FOR_LOCAL, ess):
            embedding = pred.embedding[rows]
            self.in_bins = Neighbourhoods(self.outcomes, embedding, bins, "gaussian", queries, seed, device)  # for LCE
            self.near = Neighbourhoods(self.outcomes, embedding, 1, "gaussian", queries, seed, device)
            self.nearest = like.nearest if like and like.nearest else NearestNeighbours(self.near, None, ess)
            self.weights = line_weights(self.nearest, confidence, self.near.queries, bins)

    def run(self, labels: np.ndarray | None = None) -> Checks:
        """The tests, for these labels of the scored nodes; by default for their own."""
        outcomes = self.outcomes if labels is None else Outcomes(self.outcomes.probs, labels)
        null = correlation = local = None
        if self.fields is not None:
            null = GraphNull(self.fields, self.trend, outcomes)
            correlation = correlation_of(self.pred, self.regions.nodes, outcomes)

        overall = binned_test(*claims(outcomes, self.positive), self.node_bins, self.independent_eces, null)

        classes = class_table(outcomes, self.pred.class_names, null)
        classes["rejected"] = classes["p_value"] <= BUDGET["classes"]

        if self.nearest is not None:
            simulations = null or IndependentNull(199, self.seed)
            local = estimate_bias(self.near, self.nearest.gamma, [self.weights], outcomes, simulations)

        regions = region_table(self.regions, outcomes, null, BUDGET["regions"], BEYOND_GLOBAL)
        # A class that is too likely throughout shows where it is predicted, too. That is one fault, and no local one.
        class_regions = self.regions.of_nodes["class"].cat.categories
        of_rejected_class = regions["region"].isin(class_regions[classes["rejected"]])
        regions.loc[of_rejected_class, "beyond_global"] = False
        return Checks(overall, classes, local, regions, correlation, null, self)

    @cached_property
    def gamma(self) -> float:
        """The LCE's bandwidth, at which its neighbourhoods are worth `ess` nodes."""
        return self.in_bins.bandwidth(None, self.ess)

    def lce(self, null: GraphNull | None) -> NullTest | None:
        """The mean LCE beside its floor. It is no part of the verdict."""
        if self.nearest is None:
            return None
        return lce_against_floor(self.in_bins, self.gamma, null or IndependentNull(79, self.seed))
