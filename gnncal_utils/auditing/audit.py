"""`audit`, and its `Report` as text, JSON, a page and a table of nodes."""

import json
import math
import re
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..calibrators.base import Calibrator
from ..calibrators.registry import make_calibrator
from ..core import storage
from ..core.errors import InputError, check_integer, check_number
from ..core.multilabel import MultiLabel, of_tasks
from ..core.notes import Note, caught_notes, codes_of
from ..core.numerics import pick_device
from ..core.predictions import Predictions, check_predictions
from .advice import MOST_STEPS, steps
from .measuring import measure
from .page import Code, Section, render
from .results import NodeTable, Options, Results
from .sections import SECTIONS, TASK_SECTIONS
from .tasks import TaskTable, measure_tasks

MOST_QUERIES = 5000  # nodes whose neighbourhoods are computed
JSON_VERSION = 1  # new keys leave it as it is
IN_JSON = (
    *("name", "seed", "version", "reading", "tests", "edge_correlation", "reliability", "by_class", "binary"),
    *("local", "regions", "groups", "recommendation", "comparison", "acceptance", "left_out"),
    *("steps", "distrusted", "tasks"),
)
TEXT_WIDTH = 100
# Control characters, and those that reverse the direction of text: a user's names must not steer a terminal.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _plain(value: Any) -> Any:
    """`value` as JSON can hold it. A table becomes a list of rows, and a number that is not finite becomes None."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.drop(columns="nodes", errors="ignore").to_dict("records"))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _wrapped(line: str | Code) -> str:
    """A line that starts with spaces is a list's item, and its further lines are indented more. Code stays whole."""
    if isinstance(line, Code):
        return f"       {UNPRINTABLE.sub(' ', line.text)}"
    indent = "     " if line.startswith(" ") else ""
    line = UNPRINTABLE.sub(" ", line).replace(" %", "\0%")  # a figure stays on one line with its percent sign
    return textwrap.fill(line, TEXT_WIDTH, subsequent_indent=indent, break_on_hyphens=False).replace("\0", " ")


@dataclass(repr=False, eq=False)
class Report(Results):
    """What `audit` found. It shows itself in Jupyter, and `print` gives a short version. Shares are fractions.

    Attributes:
        verdict: one sentence.
        findings: the verdict as keywords: `calibrated`, `too_few_nodes`, `over_confident`, `under_confident`
            or `miscalibrated`, and `locally_miscalibrated`, which may follow one of the last three. `suspect_labels`
            stands alone: the labels do not seem to fit the classes, as when the accuracy is clearly below chance.
        steps, advice: the first three steps to take, and all steps as one text.
        calibrator: the recommended calibrator, fitted; None without validation nodes, or with suspect labels.
        recommendation: its `method`, whether it `changes_predictions`, the scores `after` it, their `gain`
            with intervals, and the errors that it `mends`, `leaves` and `adds`, or `cannot_tell` about.
        metrics: accuracy, NLL, Brier score and ECE, beside what a calibrated model would score.
        tests: for each test behind the verdict, its `p_value`, its `level`, and whether it `rejected`.
        edge_correlation: how far the errors of neighbours go together; None without edges.
        reliability, by_class, factors: the tables behind the figures.
        binary: for two classes, the `positive` one's base rate, mean probability, AUROC, recall, ECE and reliability.
        local: the local bias with its interval, and the LCE; None without an embedding.
        map, map_nodes: the map's (M, 2) points and (M,) local errors, and the (M,) rows that they stand for.
        regions: the table of `worst_regions`, with some ids of each region as `examples`.
        groups: the same for every group of `Predictions.groups`, with or without an error. For two classes it
            has each group's mean `probability` and true `rate`.
        distrusted: how many nodes the column `distrust` of `node_table` marks.
        tasks: for a `MultiLabel`, a row for each task, worst first. The `metrics` are then means over the tasks.
        comparison: with `against`, the other model's `name` and the table of `compare` as `metrics`.
        acceptance: the share of predictions that can be accepted at 1, 5 and 10 % error; None without val or calib.
        name, seed, version, reading: what was audited, by which gnncal, and how much was read.
        left_out: the sections that the input did not allow, each with what would allow it.
        notes: what was guessed or ignored, and the warnings of the audit. Each is a text with a `code`.

    >>> report = gu.audit(gu.Predictions(probs=[0.9, 0.1] * 100, labels=[1, 0, 0, 1] * 50))
    >>> report.findings
    ['over_confident']
    >>> report.to_dict()["accuracy"]
    0.5
    >>> report.save("audit.html")
    """

    _nodes: NodeTable | TaskTable | None = field(default=None, kw_only=True)

    @property
    def advice(self) -> str:
        """What to do, in plain words."""
        return " ".join(step.text for step in steps(self))

    @property
    def steps(self) -> list[str]:
        """The first steps to take, at most three."""
        return [step.text for step in steps(self)[:MOST_STEPS]]

    def node_table(self) -> pd.DataFrame:
        """A row for every node, in the order of the input. It is computed when asked for.

        The columns are `node` (your id, or else the row's number), `part`, whether the node was `scored`,
        its `label`, its `predicted` class, its `confidence`, and whether it is `correct`. `local_error` is a
        scored node's value on the map, where positive is over-confident; it is NaN for the others.

        `regions` names those of `Report.regions` that the node lies in, joined by "; ". Regions need no label,
        so nodes that were not scored lie in them too. With an embedding, `cluster` numbers its cluster.

        `distrust` is true for the nodes that have an error of their own, beyond the overall one. For two classes,
        `probability` is that of the positive one. For a `MultiLabel`, the first three columns and `distrust` are
        followed by each task's `prob_NAME` and `label_NAME`.

        >>> ids = [f"paper {number}" for number in range(100)]
        >>> table = gu.audit(gu.Predictions(probs=[0.9] * 100, labels=[0, 1] * 50, node_ids=ids)).node_table()
        >>> table.loc[0, ["node", "regions"]].tolist()
        ['paper 0', 'predicted class 1']
        """
        if self._nodes is None:
            raise InputError("this report was not made by audit(), so it does not know the nodes")
        return self._nodes.build(self)

    def to_dict(self) -> dict[str, Any]:
        """All the numbers as plain values, ready for JSON. docs/reference/report.md lists the keys."""
        values = {"format_version": JSON_VERSION, "verdict": self.verdict, "findings": self.findings}
        values |= {"advice": self.advice, **self.metrics}
        values |= {name: getattr(self, name) for name in IN_JSON}
        values["notes"] = [str(note) for note in self.notes]
        values["note_codes"] = codes_of(self.notes)
        values["factors"] = {name: curve.reset_index() for name, curve in self.factors.items()}
        return _plain(values | self.more)

    def to_json(self) -> str:
        """`to_dict` as JSON text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def save(self, path: storage.PathLike) -> None:
        """Write `.json`, or one self-contained `.html` page, as the ending of `path` says."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".html", ".htm"):
            raise InputError(f"{path}: a report is saved as .html or .json")
        storage.write_text(path, self.to_json() if suffix == ".json" else self._html(whole=True))

    def _sections(self) -> list[Section]:
        return [section(self) for section in (SECTIONS if self.tasks is None else TASK_SECTIONS)]

    def _html(self, *, whole: bool) -> str:
        return render(self, self._sections(), whole=whole)

    def _repr_html_(self) -> str:
        return self._html(whole=False)

    def __repr__(self) -> str:
        paragraphs = ("\n".join(map(_wrapped, section.text)) for section in self._sections())
        return "\n\n".join(filter(None, paragraphs))


class TasksReport(Report):
    """The report on a `MultiLabel`. Its calibrator costs more than all of its tests, so it is fitted when asked for."""

    def __init__(self, given: MultiLabel, options: Options) -> None:
        super().__init__(name=given.name, seed=options.seed, version=__version__)
        del self.calibrator
        self._given = of_tasks(dict(given.items()))  # later assignments to the caller's object do not reach it
        self._device = options.device

    @cached_property
    def calibrator(self) -> Calibrator | None:  # type: ignore[override]
        if self.recommendation is None:
            return None
        return make_calibrator("auto", seed=self.seed, device=self._device).fit(self._given)


def audit(
    pred: Predictions | MultiLabel,
    *,
    against: Predictions | None = None,
    bins: int = 15,
    ess: float = 30,
    seed: int = 0,
    device: str = "auto",
) -> Report:
    """Can these confidences be trusted, where not, and what would help?

    The labelled test nodes are scored, or every labelled node if there is no split. The recommended
    calibrator is chosen on the validation nodes. The same input and `seed` give the same report.
    Rows that are pairs or whole graphs get the sections that apply to them. A `MultiLabel` gets one verdict for
    all its tasks, and a table of them.

    Args:
        pred: the predictions, with labels. Edges let the tests allow for neighbours that err together.
            An embedding adds the local error, and groups are tested like any other region.
        against: another model's predictions for the same nodes, to compare with.
        bins: the number of confidence bins, of equal width.
        ess: about how many similar nodes make up a neighbourhood (its effective sample size).
        seed: of every random choice.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Returns:
        A `Report`. A `CalibrationWarning` that arises on the way is among its `notes`.

    >>> pred = gu.Predictions(probs=[0.9, 0.1] * 100, labels=[1, 0, 0, 1] * 50)
    >>> gu.audit(pred).verdict
    'Over-confident by 40.0 points: mean confidence is 90.0 % and accuracy 50.0 %.'
    """
    if not isinstance(pred, MultiLabel):
        check_predictions(pred)
    elif against is not None:
        raise InputError("a comparison takes one task at a time; in Python, pass tasks[name] and against=other[name]")
    if against is not None:
        check_predictions(against)
    pick_device(device)
    options = Options(
        bins=check_integer("bins", bins, 1, 10**6),
        ess=check_number("ess", ess, 1),
        seed=check_integer("seed", seed, 0, 2**32 - 1),
        device=device,
        queries=MOST_QUERIES,
    )
    with caught_notes() as warned:
        if isinstance(pred, MultiLabel):
            report: Report = TasksReport(pred, options)
            report._nodes = measure_tasks(report, pred, options)
        else:
            report = Report(name=pred.name, seed=options.seed, version=__version__)
            report._nodes = measure(report, pred, against, options)
    sentences = [Note(note.code, f"{note.rstrip('.')}.") for note in warned]
    report.notes += [note for note in sentences if note not in report.notes]
    return report
