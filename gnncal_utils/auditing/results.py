"""What an audit finds, for the model and for each node. `measuring` fills it in; `sections` puts it into words."""

import math
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..calibrators.base import Calibrator
from ..core.notes import Note
from ..core.numerics import generator
from ..core.predictions import NOUNS, Predictions, indices, positive_column
from ..core.split import ALL_PARTS, Split
from ..files.prediction_tables import ENDS
from ..metrics.local_bias import local_bias
from ..metrics.verdict import Checks

MOST_TOGETHER = 50_000  # nodes whose distances are all computed; the cost grows with the square


@dataclass(frozen=True)
class Options:
    """Those of `audit`, and the most nodes whose neighbourhoods are computed."""

    bins: int
    ess: float
    seed: int
    device: str
    queries: int


@dataclass(frozen=True)
class CommandLine:
    """How the user called `gnncal audit`, so that the advice can give commands that run as they are printed."""

    file: Path
    reading: list[str]  # the flags that say how to read the file, which every command takes
    flags: dict[str, list[str]]  # further flags, by command
    wrote_nodes: bool

    def line(self, command: str, *flags: str, output: str) -> str:
        """The last of the `flags` takes the name of a new file, made from `output`: no file is overwritten."""
        path = Path(output)
        number = 1
        while path.exists():
            number += 1
            path = Path(output).with_stem(f"{Path(output).stem}_{number}")
        file = self.file.as_posix()
        file = f"./{file}" if file.startswith("-") else file
        return shlex.join(["gnncal", command, file, *self.reading, *self.flags.get(command, []), *flags, path.name])


@dataclass(repr=False, eq=False)
class Results:
    """`Report` documents the fields. `more` holds further keys of the JSON."""

    verdict: str = ""
    findings: list[str] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    reliability: pd.DataFrame = field(default_factory=pd.DataFrame)
    local: dict[str, Any] | None = None
    map: tuple[np.ndarray, np.ndarray] | None = None
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    factors: dict[str, pd.DataFrame] = field(default_factory=dict)
    recommendation: dict[str, Any] | None = None
    calibrator: Calibrator | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    name: str | None = None
    seed: int = 0
    version: str = ""
    reading: dict[str, Any] = field(default_factory=dict)
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    edge_correlation: float | None = None
    by_class: pd.DataFrame = field(default_factory=pd.DataFrame)
    binary: dict[str, Any] | None = None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    map_nodes: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    comparison: dict[str, Any] | None = None
    acceptance: dict[str, Any] | None = None
    more: dict[str, Any] = field(default_factory=dict)

    tasks: pd.DataFrame | None = None
    distrusted: int = 0
    overview: dict[str, pd.DataFrame] = field(default_factory=dict)
    command_line: CommandLine | None = None

    @property
    def errors(self) -> dict[str, Any]:
        """Where the verdict's `ece` stands, with its floor. For two classes it is that of the positive class."""
        return self.binary or self.metrics

    @property
    def about(self) -> str:
        """What the rows are: nodes, pairs or graphs."""
        return self.reading.get("about", "nodes")

    @property
    def row(self) -> str:
        """What one row is called: a node, a pair or a graph."""
        return NOUNS[self.about]

    def rejected(self, test: str) -> bool:
        """Whether this one of the verdict's tests was made, and found an error."""
        return test in self.tests and self.tests[test]["rejected"]


def row_columns(pred: Predictions, given_split: Split | None) -> dict[str, np.ndarray]:
    """The first columns of a table of nodes: which row it is, and whether it was scored."""
    rows = len(pred.labels)
    parts = [getattr(given_split, part).numpy() for part in ALL_PARTS] if given_split else None
    return {
        "node": np.arange(rows) if pred.node_ids is None else pred.node_ids.astype(object),
        **({} if pred.pairs is None else dict(zip(ENDS, pred.pairs.numpy(), strict=True))),
        "part": np.select(parts, ALL_PARTS, "") if parts else np.full(rows, ""),
        "scored": pred.mask().numpy(),
    }


class NodeTable:
    """What the table of nodes needs, so that it can be built later. Changes to the predictions do not reach it."""

    def __init__(
        self, pred: Predictions, given_split: Split | None, checks: Checks, distrust: np.ndarray, options: Options
    ) -> None:
        self.rows = row_columns(pred, given_split)
        self.last = {"distrust": distrust}
        if len(pred.class_names) == 2:
            self.last["probability"] = pred.probs[:, positive_column(pred)].numpy().astype(np.float64)
        confidence, predicted = pred.probs.max(1)
        self.confidence = confidence.double().numpy()
        self.predicted = predicted.numpy()
        self.labels = pred.labels.numpy().copy()
        self.class_names = list(pred.class_names)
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
        # Too many nodes are divided at random into shares.
        count = math.ceil(len(self.scored) / MOST_TOGETHER)
        share_of_node = generator(results.seed, 31).permutation(len(self.scored)) % count
        for share in range(count):
            inside = share_of_node == share
            probs, labels, embedding = (values[inside] for values in self.inputs)
            bias = local_bias(probs, labels, embedding, draws=2, ess=results.local["ess"], **self.options)
            errors[self.scored[inside]] = bias.per_node
        return errors

    def _regions(self) -> np.ndarray:
        """For each node, the names of the found regions that it lies in."""
        names = np.full(len(self.labels), "", dtype=object)
        for column, regions in self.regions.items():
            inside = regions.isin(self.found.loc[self.found["column"] == column, "region"]).to_numpy()
            separators = np.where(names[inside] == "", "", "; ").astype(object)
            names[inside] += separators + regions[inside].to_numpy(dtype=object)
        return names

    def build(self, results: Results) -> pd.DataFrame:
        class_names = np.array([*self.class_names, None], dtype=object)  # label -1 picks the last
        correct = pd.array(self.predicted == self.labels, dtype="boolean")
        correct[self.labels < 0] = pd.NA
        columns = {
            **self.rows,
            "label": class_names[self.labels],
            "predicted": class_names[self.predicted],
            "confidence": self.confidence,
            "correct": correct,
            "local_error": self._local_errors(results),
            "regions": self._regions(),
        }
        if "cluster" in self.regions:
            columns["cluster"] = self.regions["cluster"].cat.codes.astype(np.int64)
        return pd.DataFrame(columns | self.last)
