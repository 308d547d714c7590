"""The contract that every calibrator keeps."""

import copy
import importlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import storage
from ..core.arrays import TINY, ArrayLike, as_tensor
from ..core.errors import InputError
from ..core.multilabel import MultiLabel, for_each_task, match_tasks, of_tasks
from ..core.notes import Note, listed, warn
from ..core.numerics import pick_device
from ..core.predictions import NOUNS, Predictions, changed, check_predictions, graph_of, indices, taken
from ..core.split import as_rows
from . import custom
from .inputs import OPTIONAL, Inputs, Labelled, Scores, how_to_give, in_words, offered, usual_lead
from .matching import check_inputs, in_order_of, match_features, positive_of_fit
from .options import check_options, saved_options, whole
from .shift import (
    SKEWED,
    are_skewed,
    check_random_sample,
    check_update,
    sample_of,
    summarise,
    warn_if_moved,
    with_examples,
)
from .state import Fit, Record, State, fits_within, joined_fits, prefixed
from .temperature import fit_temperature, obstacle
from .updating import fit_update, new_labels, ties_after, untrained_rows, updated

MOST_FOR_CHECK = 30_000  # validation nodes on which a finished fit is checked
FEW = 0.1  # up to this share of the rows, it is no news which part of a fit judges them
NLL_TOLERANCE = 1e-4  # a smaller rise is rounding
UNCHANGED = {"fallback": torch.ones(())}  # the state of a fit that leaves the confidences as they are
Given = TypeVar("Given", Predictions, MultiLabel)


class Applied(NamedTuple):
    """What a fit gives for n rows."""

    scores: Scores  # with the calibrated logits
    without_graph: np.ndarray | None  # (n,): see `Calibrator._without_graph`
    reads: set[str]  # the optional inputs that the logits depend on
    notes: list[Note]


@dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True)
class Calibrator:
    """A map from `Predictions` to better calibrated ones, fitted on the validation nodes.

    A fit keeps all that it learns in `state`, and applying it learns nothing. So a node's result depends only on
    that node and on what the graph connects it to.

    For a calibrator of your own, write `learn` and `apply`. The base class gives `fit`, `transform` and `save`, hides
    the labels, and checks the inputs. Attributes with a type and a default are options, beside `seed` and `device`.

    Attributes:
        name: what it is registered and saved as.
        preserves_class: True if it never changes a node's predicted class.
        needs: which of `edges`, `features`, `embedding` and `train` (the training nodes' labels) it reads.

    >>> class Flat(gu.Calibrator):
    ...     name = "flat"
    ...     def learn(self, pred):
    ...         return {"accuracy": gu.accuracy(*pred.scored("val"))}
    ...     def apply(self, pred, state):  # for two classes: every node is as sure as the model is right
    ...         return torch.where(pred.probs > 0.5, state["accuracy"], 1 - state["accuracy"]).log()
    >>> pred = gu.Predictions(probs=[[0.99, 0.01]] * 4, labels=[0, 0, 0, 1], split=gu.Split(val=range(4)))
    >>> round(float(Flat().fit(pred).transform(pred).probs[0, 0]), 4)
    0.75
    """

    name: ClassVar[str] = "this calibrator"
    summary: ClassVar[str] = "adjusts the confidences"  # an audit that recommends it says "It ..."
    preserves_class: ClassVar[bool] = False
    needs: ClassVar[tuple[str, ...]] = ()  # of edges, features, embedding and train: those it cannot do without
    uses: ClassVar[tuple[str, ...]] = ()  # those it reads where they are given
    _ties_classes: ClassVar[bool] = False  # whether it keeps the class by ties, and so can take any correction
    seed: int = whole(0, low=0)
    device: str = "auto"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        custom.correct_annotations(cls)
        if custom.is_built_in(cls):
            custom.make_dataclass(cls)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        custom.make_dataclass(cls)  # only now, so that a user's own @dataclass comes first
        return super().__new__(cls)

    def __post_init__(self) -> None:
        custom.check_class(type(self), Calibrator)
        check_options(self)
        pick_device(self.device)
        self.state: State = {}
        self.class_names: list[str] = []
        self.record = Record()
        self._tasks: dict[str, Calibrator] = {}

    @property
    def tasks(self) -> Mapping[str, "Calibrator"]:
        """After a fit on a `MultiLabel`, each task's own calibrator by name. Otherwise it is empty."""
        return self._tasks

    @property
    def moves_intercept(self) -> bool:
        """Can it make a class more likely everywhere? Then a model that is mostly wrong may still be calibrated."""
        return False

    def learn(self, pred: Predictions) -> Mapping[str, ArrayLike]:
        """All that the calibrator learns, as numbers or arrays by name.

        `pred` has the scores of all nodes, the labels of the validation nodes, and the inputs that `needs` lists.
        """
        raise NotImplementedError("call fit(pred)")

    def apply(self, pred: Predictions, state: State) -> ArrayLike:
        """The (N, K) calibrated logits. `state` is what `learn` returned, as tensors; `pred` has no val label."""
        raise NotImplementedError("call transform(pred)")

    # The built-in calibrators write the next four steps instead, which lets them share work between fit and check.

    def _learn(self, inputs: Inputs) -> State:
        """Statistics of all the nodes of the fit, such as centroids. No validation label is in reach."""
        return {}

    def _prepare(self, inputs: Inputs, state: State) -> Any:
        """What `_fit` and `_logits` read of the nodes, computed once. `state` holds what `_learn` gave."""
        return inputs

    def _fit(self, prepared: Any, val: Labelled) -> State:
        """What is learned from the validation labels."""
        return custom.call_learn(self, prepared, val)

    def _logits(self, prepared: Any, state: State, nodes: np.ndarray) -> Tensor:
        """The calibrated logits of `nodes`."""
        return custom.call_apply(self, prepared, state)[nodes]

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        """The optional inputs without which this fit cannot be applied. New data has those that are `given`."""
        return self.needs

    def _notes(self, given: Collection[str]) -> list[Note]:
        """What to say when the fit is applied to data that has the `given` optional inputs."""
        return []

    def _without_graph(self, inputs: Inputs) -> np.ndarray | None:
        """For a fit with a graph part and a row part: (N,) booleans, True for the rows that get the row part."""
        return None

    def _for_task(self) -> "Calibrator":
        """A calibrator for one task of a `MultiLabel`."""
        return copy.copy(self)

    def _fit_tasks(self, tasks: MultiLabel, names: list[str]) -> dict[str, "Calibrator"]:
        """A fit for each of the tasks with these `names`."""
        return for_each_task(names, lambda name: self._for_task().fit(tasks[name]))

    def fit(self, pred: Predictions | MultiLabel) -> Self:
        """Fit on the validation nodes, and return the calibrator. Test labels are never seen.

        A `CalibrationWarning` says when no fit is possible, and when the fit raises the validation nodes' NLL.

        Args:
            pred: predictions with labelled `val` nodes, and with the inputs that `needs` lists.
                Each task of a `MultiLabel` gets a fit of its own.
        """
        if isinstance(pred, MultiLabel):
            return self._with_tasks(self._all_tasks(pred))
        inputs, val, meta = self._for_fit(pred)
        return self.load_fit(meta, self._checked_fit(pred, inputs, val))

    def _all_tasks(self, tasks: MultiLabel) -> dict[str, "Calibrator"]:
        """The tasks' fits. One that has no validation label stays as it is, unless none has any."""
        labelled = [name for name, task in tasks.items() if task.mask("val").any()]
        fits = self._fit_tasks(tasks, labelled or tasks.task_names)
        if others := [name for name in tasks if name not in fits]:
            text = f"no validation row has a label for {listed(others)}, so those confidences are left as they are"
            warn(Note("task_without_labels", text))
            fits |= {name: self._for_task().load_fit({"class_names": ["0", "1"]}, UNCHANGED) for name in others}
        return {name: fits[name] for name in tasks}

    def _with_tasks(self, fits: dict[str, "Calibrator"]) -> Self:
        self.load_fit({"class_names": []}, {})
        self._tasks = fits
        return self

    def _for_fit(self, pred: Predictions) -> tuple[Inputs, Labelled, dict[str, Any]]:
        """What a fit may see, once it is checked: the inputs and the validation labels. Then the `meta` to keep."""
        check_predictions(pred)
        val = Labelled.of(pred, "val")
        if not len(val.nodes):
            raise InputError(
                "calibration needs labelled validation nodes; mark them with val in the split column, "
                "with val_mask, or with Split(train, val, test)"
                + (". The calib nodes serve only decisions" if pred.mask("calib").any() else "")
            )
        given = self._given(pred)
        if "edges" in self.needs and pred.about != "nodes":
            graph_of(pred, self.name)  # refuses, and says that pairs and whole graphs have no neighbours
        for name in self.needs:
            if name not in given:
                raise InputError(f"{self.name} needs {OPTIONAL[name]}; {how_to_give(name)}")
        if pred.calibrated_by:
            text = f"these predictions are already calibrated, by {pred.calibrated_by}, and are now calibrated again"
            warn(Note("already_calibrated", text))

        feature_names = pred.feature_names if "features" in given else None
        summary = summarise(pred, indices(pred.mask("val") | pred.mask("calib")), given)
        if "embedding" in self.uses:  # such a calibrator compares each row with its examples
            summary = with_examples(summary, val)
        lead = usual_lead(pred.logits[val.nodes])
        record = Record(given, lead, pred.calibrated_by, feature_names, summary, pred.positive, pred.positive_told)
        inputs = Inputs.of(pred, given, lead)
        val = _without_impossible_labels(inputs, val, NOUNS[pred.about])
        return inputs, val, {"class_names": list(pred.class_names), "record": vars(record)}

    def _given(self, pred: Predictions) -> dict[str, int]:
        """The optional inputs of `pred` that this calibrator reads, with their widths."""
        given = {name: width for name, width in offered(pred).items() if name in (*self.needs, *self.uses)}
        if "features" in given and type(self).learn is not Calibrator.learn:
            custom.check_dense_size(self.name, pred.features)
        return given

    def _checked_fit(self, pred: Predictions, inputs: Inputs, val: Labelled) -> State:
        """The four steps, with warnings. Where no fit can succeed, the state is a `fallback` temperature."""
        row = NOUNS[pred.about]
        logits = inputs.exact(val.nodes)
        if cause := obstacle(logits, val.labels, intercept=self.moves_intercept, row=row):
            temperature = max(1, fit_temperature(logits, val.labels, 100))
            outcome = "are left as they are" if temperature == 1 else f"are only softened (T = {temperature:.3g})"
            warn(Note(cause.code, f"{self.name} cannot be fitted: {cause}. Confidences {outcome}"))
            return {"fallback": torch.tensor(float(temperature))}
        if not self.preserves_class:
            _warn_of_absent_classes(self.name, inputs, val, pred.class_names, row)
        if (self._ties_classes or not self.preserves_class) and are_skewed(inputs, val):
            warn(SKEWED)  # such a calibrator would learn those proportions

        learned = self._learn(inputs)
        prepared = self._prepare(inputs, learned)
        state = {name: value.detach().cpu() for name, value in (learned | self._fit(prepared, val)).items()}

        checked = val.sample(MOST_FOR_CHECK, self.seed)
        with torch.no_grad():
            after = _nll(inputs.masked(self._logits(prepared, state, checked.nodes), checked.nodes), checked.labels)
        before = _nll(inputs.exact(checked.nodes), checked.labels)
        if not after <= before * (1 + NLL_TOLERANCE):
            text = f"{self.name} raises the NLL of the validation {row}s from {before:.4g} to {after:.4g}"
            warn(Note("nll_raised", f"{text}. Leave these confidences as they are, or use auto"))
        return state

    def _check_fitted(self) -> None:
        if not self.state and not self._tasks:
            raise InputError(f"{self.name} is not fitted yet; call fit(pred) first")

    def _check_single(self) -> None:
        self._check_fitted()
        if self._tasks:
            raise InputError(f"{self.name} was fitted on several tasks; the fit of each is in .tasks[name]")

    def transform(self, pred: Given, rows: ArrayLike = None) -> Given:
        """New predictions, for nodes of this graph or another. Only the labels of training nodes are seen.

        Their `notes` say if an input was left out. A `ShiftWarning` says if the rows differ from those of the fit.

        Args:
            pred: the model's own output, for the classes of the fit in any order. It needs no labels.
            rows: the rows that are asked for, as numbers or a mask; by default all. The result has only those, in
                that order, and no edges. The other rows are their context.
        """
        self._check_fitted()
        result: Any = self._transform_tasks(pred, rows) if self._tasks else self._transform(pred, rows)
        return result

    def _transform_tasks(self, tasks: Any, rows: ArrayLike) -> MultiLabel:
        fitted = match_tasks(self.name, list(self._tasks), tasks)
        by_task = for_each_task(tasks, lambda name: self._tasks[fitted[name]].transform(tasks[name], rows))
        result = of_tasks(by_task, calibrated_by=self.name)
        if self._for_task().preserves_class:
            return result
        before = tasks.probs[as_rows(rows, len(tasks[0].labels))]
        turned = ((result.probs > 0.5) != (before > 0.5)).sum()
        text = (
            f"For several labels, {self.name} may make a task likelier or less likely everywhere, by its intercept. "
            f"At 50 %, {turned:,} of {before.numel():,} answers have changed between yes and no."
        )
        return of_tasks(by_task, calibrated_by=self.name, notes=[*result.notes, Note("intercepts_moved", text)])

    def _transform(self, pred: Any, rows: ArrayLike) -> Predictions:
        check_predictions(pred)
        asked = as_rows(rows, len(pred.labels))
        ordered, order = in_order_of(self.name, self.class_names, pred)
        applied = self.apply_fit(ordered, asked)
        if pred.calibrated_by in (None, self.record.calibrated_by):
            warn_if_moved(self.name, self.record.scores, pred, asked, applied.reads)
        else:
            text = f"these predictions are already calibrated, by {pred.calibrated_by}, so {self.name} corrects twice"
            warn(Note("calibrated_twice", f"{text}. Apply it to the model's own output"))

        pred = pred if rows is None else taken(pred, asked)
        logits = applied.scores.logits[:, np.argsort(order)]
        if self.preserves_class:
            predicted = pred.probs.argmax(1)
            logits = _break_ties(logits, predicted)
            if not custom.is_built_in(type(self)) and (logits.argmax(1) != predicted).any():
                text = f"{self.name} changes predicted classes, though it declares preserves_class = True"
                warn(Note("class_not_preserved", text))
        maker = pred.calibrated_by if torch.equal(logits, pred.logits) else self.name
        result = changed(pred, logits=logits, notes=[*pred.notes, *applied.notes], calibrated_by=maker)
        return positive_of_fit(result, self.record, self.class_names, order)

    def apply_fit(self, pred: Predictions, rows: np.ndarray) -> "Applied":
        """For the package: `transform` without its checks of a shift. `pred` has the classes in the fit's order."""
        without_graph = None
        if "fallback" in self.state:
            inputs = Inputs.of(pred, (), self.record.lead)
            logits = inputs.logits[rows] / self.state["fallback"]
            notes: list[Note] = []
            reads = set()
        else:
            inputs, notes = self._new_inputs(pred)
            with torch.no_grad():
                logits = self._logits(self._prepare(inputs, self.state), self.state, rows)
            reads = set(self._relies_on(inputs.given))
            without_graph = self._without_graph(inputs)
        if without_graph is not None:
            without_graph = without_graph[rows]
            if without_graph.mean() < 1 - FEW:
                reads.add("edges")
            if without_graph.mean() > FEW:
                counts = f"{without_graph.sum():,} of {len(rows):,} rows lack their neighbourhood"
                notes.append(Note("row_part_used", f"{counts}, so {self.name} judged them by their own inputs alone."))

        scores = inputs.scores.take(rows)._replace(logits=logits.cpu())
        logits = torch.where(scores.allowed, updated(scores, self.state).to(pred.logits.dtype), pred.logits[rows])
        if not logits.amax(1).isfinite().all():
            raise InputError(f"{self.name} gave values that are not finite; the inputs are far from those of its fit")
        return Applied(scores._replace(logits=logits), without_graph, reads, notes)

    def update(self, new: Predictions | MultiLabel, rows: ArrayLike = None) -> Self:
        """A new calibrator for data that has moved, from this one and a few labels. This one stays as it is.

        It corrects this one's output by a temperature and, where that keeps its promises, a bias for each class. Both
        are shrunk toward no change. From then on, a shift is judged against `new`.

        Args:
            new: the model's own output on the new data, with labels for a random sample of it, such as 100 rows.
                If it has a split, its `val` rows serve, or else its `calib` rows; `train` and `test` never do.
            rows: the rows that the sample was drawn from, as numbers or a mask; by default all. The others are context.
        """
        self._check_fitted()
        if not self._tasks:
            return self._update(new, rows)
        tasks: Any = new
        given = {fitted: name for name, fitted in match_tasks(self.name, list(self._tasks), tasks).items()}
        fits = for_each_task(given, lambda name: self._tasks[name].update(tasks[given[name]], rows))
        return copy.copy(self)._with_tasks(self._tasks | fits)

    def _update(self, new: Any, rows: ArrayLike) -> Self:
        check_predictions(new)
        if new.calibrated_by not in (None, self.record.calibrated_by):
            raise InputError(f"an update needs the model's own output, but this is calibrated by {new.calibrated_by}")
        pred, _ = in_order_of(self.name, self.class_names, new)
        pool = untrained_rows(pred, rows)
        known = new_labels(pred, pool, ("val", "calib"))
        result = copy.copy(self)
        result.state = {name: values for name, values in self.state.items() if not name.startswith("update_")}
        applied = result.apply_fit(pred, np.arange(len(pred.labels)))
        if check_random_sample(pred, known.nodes, pool):
            pool = known.nodes  # the update is for rows like these
        summary = check_update(self.name, self.record.scores, pred, known, pool, applied.reads)
        result.record = replace(self.record, scores=summary)

        known = known.take(applied.scores.allowed[known.nodes, known.labels].numpy())
        biases = self._ties_classes or not self.preserves_class
        weights = fit_update(applied.scores.take(known.nodes), known.labels, self.state, biases=biases)
        result.state["update_weights"] = weights
        if self._ties_classes:
            result.state["update_rule"] = ties_after(applied.scores.take(sample_of(pool)), weights).best_correction()
        return result

    def _new_inputs(self, pred: Predictions) -> tuple[Inputs, list[Note]]:
        """The inputs that both the fit and `pred` have, and notes on any others."""
        given = self._given(pred)
        shared = [name for name in given if name in self.record.inputs]
        relied_on = self._relies_on(shared)
        notes = self._notes(shared)
        matched = match_features(self.name, self.record.feature_names, pred) if "features" in relied_on else pred
        if matched is not pred:
            notes.append(Note("features_matched_by_name", "The features were picked by their names, as in the fit."))
        check_inputs(self.name, relied_on, self.record.inputs, matched)
        if unused := set(given) - set(shared) - {"train"}:
            text = f"Since {self.name} was fitted without {in_words(unused)}, it does without here too."
            notes.append(Note("input_unused", text))
        return Inputs.of(matched, shared, self.record.lead), notes

    def dump_fit(self) -> Fit:
        """All that a fitted calibrator has and a new one lacks: plain values, and the `state`."""
        self._check_fitted()
        if self._tasks:
            return joined_fits({name: fit.dump_fit() for name, fit in self._tasks.items()})
        return {"class_names": self.class_names, "record": asdict(self.record)}, self.state

    def load_fit(self, meta: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> Self:
        """Take over the plain values `meta` and the `arrays` that `dump_fit` gave, and return the calibrator."""
        if fits := fits_within(meta, arrays):
            return self._with_tasks({name: self._for_task().load_fit(*fit) for name, fit in fits.items()})
        self._tasks = {}
        self.state = {name: as_tensor(name, values) for name, values in arrays.items()}
        self.class_names = meta["class_names"]
        self.record = Record(**meta.get("record", {}))
        return self

    def save(self, path: storage.PathLike) -> None:
        """Write options and fitted values to the `.npz` file `path`, for `load_calibrator`. It holds no code."""
        meta, arrays = self.dump_fit()
        custom.check_reloads(self)
        meta = {"name": self.name, "options": saved_options(self), **meta}
        storage.save(path, "calibrator", meta, prefixed(arrays, "state_"))


def from_legacy(name: str) -> Any:
    """A class or function of `legacy/calibrators.py`, which is imported only when an old name or file asks for it."""
    return getattr(importlib.import_module("..legacy.calibrators", __package__), name)


def _break_ties(logits: Tensor, predicted: Tensor) -> Tensor:
    """Give the predicted class back its lead where rounding has taken it."""
    top = logits.amax(1)
    own = logits.gather(1, predicted[:, None])[:, 0]
    step = 1e-5 * top.abs().clamp(min=1)
    lost = (logits.softmax(1).argmax(1) != predicted) & (top - own <= step)
    return logits.index_put((lost.nonzero()[:, 0], predicted[lost]), (top + step)[lost])


def _without_impossible_labels(inputs: Inputs, val: Labelled, row: str) -> Labelled:
    possible = inputs.possible(val)
    if impossible := len(val.nodes) - len(possible.nodes):
        problem = f"the model rules out the label of {impossible:,} of {len(val.nodes):,} validation {row}s"
        if not len(possible.nodes):
            raise InputError(f"{problem}, so there is nothing to fit on; check the labels and the masks")
        warn(Note("label_ruled_out", f"{problem}. No calibrator can change that, so they are left out of the fit"))
    return possible


def _warn_of_absent_classes(name: str, inputs: Inputs, val: Labelled, class_names: list[str], row: str) -> None:
    absent = torch.bincount(val.labels, minlength=inputs.classes) == 0
    if inputs.ruled_out is not None:
        absent &= ~inputs.ruled_out.all(0)
    if names := [class_names[label] for label in absent.nonzero()[:, 0].tolist()]:
        text = f"{name} may learn to rule out a class that no validation {row} has: {listed(names, 5)}"
        warn(Note("class_not_in_validation", f"{text}. Label {row}s of every class, or use auto"))


def _nll(logits: Tensor, labels: Tensor) -> float:
    losses = F.cross_entropy(logits.double().cpu(), labels, reduction="none")
    return float(losses.clamp(max=-np.log(TINY)).mean())
