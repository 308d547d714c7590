"""The four tests behind an audit's verdict, under one null and one error budget."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..core.binning import bin_of
from ..core.predictions import Predictions, check_predictions
from .bias import LocalBias, estimate_bias, weights_of_others
from .classes import class_table
from .correlation import correlation_of
from .dependence import Redraws
from .faults import COLUMNS, region_table
from .fields import Fields, fields_of
from .local import against_floor
from .neighbourhoods import Neighbourhoods
from .nulls import NullTest, grouped_test, independent_errors
from .outcomes import Outcomes
from .regions import Regions
from .trend import Trend

# How often each test may fault a calibrated model. Together they do so at most 5 % of the time (Bonferroni).
BUDGET = {"overall": 0.015, "classes": 0.005, "local": 0.015, "regions": 0.015}
# Once a global error is found, it is wrongly called local as well at most 5 % of the time.
BEYOND_GLOBAL = 0.05 - BUDGET["local"]
LEAST_FOR_LOCAL = 200
KEPT_PAIRS = 2**25  # kernel weights that a `Checker` keeps between runs


@dataclass(frozen=True)
class Checks:
    """What the verdict rests on.

    Attributes:
        overall: the top-label ECE against its null.
        classes: the table of `class_test`, with a column `rejected`.
        local: the local bias; None without an embedding, or with too few nodes.
        all_regions: every tested region, with the columns of `worst_regions` and `found`.
        edge_correlation: the result of `edge_correlation`; None if no edge joins two scored nodes.
        redraws: the fitted null; None without edges, when the tests take nodes to be independent.
        checker: what the tests prepared. Its `regions.of_nodes` names every node's regions.
    """

    overall: NullTest
    classes: pd.DataFrame = field(repr=False)
    local: LocalBias | None
    all_regions: pd.DataFrame = field(repr=False)
    edge_correlation: float | None
    redraws: Redraws | None = field(repr=False)
    checker: "Checker" = field(repr=False)

    @property
    def regions(self) -> pd.DataFrame:
        """The regions that were found, as `worst_regions` gives them."""
        return self.all_regions.loc[self.all_regions["found"], COLUMNS]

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

    The arguments are those of `run_checks`.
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
        check_predictions(pred)
        self.pred = pred
        probs, labels = pred.scored()
        self.outcomes = Outcomes.of(probs, labels)
        self.class_names = pred.class_names
        self.bins = bin_of(self.outcomes.confidence, bins)
        self.independent = independent_errors(self.outcomes, self.bins, 999, seed)
        self.regions: Regions = Regions(pred, seed=seed, like=like.regions if like else None)
        self.fields: Fields | None = like.fields if like else fields_of(pred, self.regions.nodes, seed)
        if self.fields is not None:
            self.trend = Trend(self.outcomes, self.regions.cells)
        self.near = None
        if pred.embedding is not None and len(labels) >= max(LEAST_FOR_LOCAL, ess):
            self.near = Neighbourhoods(
                self.outcomes, pred.embedding[pred.mask()], bins, "gaussian", queries, seed, device
            )
            self.gamma = self.near.bandwidth(None, ess)
            few = len(self.near.queries) * self.near.most_ess <= KEPT_PAIRS
            self.kept = list(weights_of_others(self.near, self.gamma)) if few else None

    def run(self, labels: np.ndarray) -> Checks:
        """The tests, for these labels of the scored nodes."""
        outcomes = dataclasses.replace(self.outcomes, correct=self.outcomes.predicted == labels)
        redraws = correlation = local = None
        if self.fields is not None:
            redraws = Redraws.fit(self.fields, self.trend, outcomes)
            correlation = correlation_of(self.pred, self.regions.nodes, outcomes)
        overall = grouped_test(outcomes, self.bins, self.independent, redraws)
        classes = class_table(outcomes.probs.numpy(), labels, self.class_names, redraws)
        classes["rejected"] = classes["p_value"] <= BUDGET["classes"]
        if self.near is not None:
            blocks = self.kept or weights_of_others(self.near, self.gamma)
            local = estimate_bias(self.near, self.gamma, blocks, outcomes, redraws or 199)
        regions = region_table(self.regions, outcomes, redraws, BUDGET["regions"], BEYOND_GLOBAL)
        if overall.p_value > BUDGET["overall"]:  # no global error was found that could explain a region
            regions["beyond_global"] = regions["found"]
        # A class that is too likely throughout shows where it is predicted, too. That is one fault, and no local one.
        faulted = "predicted class " + classes.loc[classes["rejected"], "class"]
        regions.loc[regions["region"].isin(faulted), "beyond_global"] = False
        return Checks(overall, classes, local, regions, correlation, redraws, self)

    def lce(self, redraws: Redraws | None) -> NullTest | None:
        """The mean LCE beside its floor, at the local test's bandwidth. It is no part of the verdict."""
        if self.near is None:
            return None
        return against_floor(self.near, self.gamma, redraws or 79)


def run_checks(
    pred: Predictions,
    *,
    bins: int = 15,
    ess: float = 30,
    queries: int | None = 5000,
    seed: int = 0,
    device: str = "auto",
    like: Checker | None = None,
) -> Checks:
    """Test the top label, each class, the neighbourhoods and the regions of `pred`'s test nodes.

    Args:
        bins, ess, queries, device: as in `local_bias`.
        like: the `checker` of predictions that differ from `pred` only in their scores. Its clusters
            and random fields are used again.

    >>> checks = run_checks(gu.Predictions(probs=[0.75] * 400, labels=[1, 1, 1, 0] * 100))
    >>> checks.miscalibrated
    False
    """
    checker = Checker(pred, bins=bins, ess=ess, queries=queries, seed=seed, device=device, like=like)
    return checker.run(pred.scored()[1].numpy())
