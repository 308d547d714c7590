"""What is audited: the predictions with the nodes to score, the options, and the tests that several sections use."""

from functools import cached_property
from typing import Any

from ..core.arrays import UNLABELLED
from ..core.errors import InputError, check_integer, check_number
from ..core.notes import Note
from ..core.predictions import NOUNS, Predictions, changed, check_predictions
from ..core.sparse import pick_device
from ..core.split import Split
from ..metrics.verdict import Checker, Checks, run_checks
from .sanity import suspect_labels


def with_test_nodes(pred: Predictions) -> Predictions:
    """Predictions whose test nodes are the ones to score, with a note if those were not marked as such."""
    labelled = pred.labels != UNLABELLED
    row = NOUNS[pred.about]
    if not labelled.any():
        raise InputError(
            f"an audit checks predictions against true labels, and no {row} has one; "
            "pass labels= (in a file, a column named label, or --label COLUMN)"
        )
    if pred.split is None:
        note = Note(
            "no_split", f"There is no split, so every labelled {row} was scored. Training {row}s flatter a model."
        )
        return changed(pred, notes=[*pred.notes, note])
    if pred.mask().any():
        return pred

    train, val, calib = map(pred.mask, ("train", "val", "calib"))
    rest = labelled & ~(train | val | calib)
    no_test = f"No labelled {row} is marked test, so the"
    if rest.any():
        split = Split(train, val, rest, calib=calib)
        parts = "train, val and calib" if calib.any() else "train and val"
        note = Note("unmarked_rows_scored", f"{no_test} labelled {row}s outside {parts} were scored.")
    elif calib.any():
        split = Split(train, val, calib)
        note = Note(
            "calib_rows_scored", f"{no_test} calib {row}s were scored, and they set no threshold in this audit."
        )
    elif val.any():
        split = Split(train, None, val)
        note = Note("validation_rows_scored", f"{no_test} validation {row}s were scored.")
    else:
        raise InputError(f"there is nothing to score: no {row} outside the training set has a label")
    return changed(pred, split=split, notes=[*pred.notes, note])


class Subject:
    """`given` is the caller's input. In `pred`, the test nodes are the ones to score. The rest is as in `audit`."""

    def __init__(
        self,
        pred: Predictions,
        *,
        against: Predictions | None,
        bins: int,
        ess: float,
        queries: int,
        seed: int,
        device: str,
    ) -> None:
        check_predictions(pred)
        if against is not None:
            check_predictions(against)
        pick_device(device)
        self.given = pred
        self.pred = with_test_nodes(pred)
        self.row = NOUNS[pred.about]
        self.against = against
        self.bins = check_integer("bins", bins, 1, 10**6)
        self.ess = check_number("ess", ess, 1)
        self.queries = queries
        self.seed = check_integer("seed", seed, 0, 2**32 - 1)
        self.device = device
        self.scored = int(self.pred.mask().sum())

    @cached_property
    def suspect_labels(self) -> dict[str, Any] | None:
        """Why the scored labels seem not to fit the classes; None if they do."""
        return suspect_labels(self.pred, self.seed)

    @cached_property
    def checks(self) -> Checks:
        """The tests behind the verdict."""
        return self._run_checks(self.pred, None)

    def checks_after(self, calibrated: Predictions) -> Checks:
        """The same tests for recalibrated predictions, with the same clusters and random draws."""
        return self._run_checks(calibrated, self.checks.checker)

    def _run_checks(self, pred: Predictions, like: Checker | None) -> Checks:
        return run_checks(
            pred, bins=self.bins, ess=self.ess, queries=self.queries, seed=self.seed, device=self.device, like=like
        )
