"""The contract that every calibrator keeps."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core import storage
from ..core.arrays import UNLABELLED, ArrayLike
from ..core.errors import InputError
from ..core.notes import warn
from ..core.predictions import Predictions, changed, check_predictions, graph_of
from ..core.sparse import compact, pick_device
from .cautions import check_inputs, in_words, match_classes, match_features, warn_if_worse, warn_of_absent_classes
from .hooks import call_apply, call_learn
from .inputs import OPTIONAL, Inputs, needed, offered, usual_lead
from .labelled import Labelled
from .options import check_options, whole
from .shift import Summary, summarise, warn_if_moved
from .subclasses import (
    check_methods,
    check_needs,
    check_reloads,
    is_built_in,
    make_dataclass,
    mend_annotations,
    saved_options,
)
from .temperature import fit_temperature, obstacle

State = dict[str, Tensor]
MOST_FOR_CHECK = 30_000  # validation nodes on which a finished fit is checked


@dataclass(frozen=True)
class Record:
    """What the data of a fit was like."""

    inputs: dict[str, int] = field(default_factory=dict)  # the optional inputs that it had, with their widths
    lead: float = 1.0  # see `usual_lead`
    calibrated_by: str | None = None  # the calibrator that had made its scores
    feature_names: list[str] | None = None
    scores: Summary | None = None  # files of format version 1 have none


def _break_ties(logits: Tensor, predicted: Tensor) -> Tensor:
    """Give the predicted class back its lead where rounding has taken it."""
    top = logits.amax(1)
    own = logits.gather(1, predicted[:, None])[:, 0]
    step = 1e-5 * top.abs().clamp(min=1)
    lost = (logits.softmax(1).argmax(1) != predicted) & (top - own <= step)
    return logits.index_put((lost.nonzero()[:, 0], predicted[lost]), (top + step)[lost])


def _with_classes_in(order: list[int], pred: Predictions) -> Predictions:
    new_number = torch.from_numpy(np.append(np.argsort(order), UNLABELLED))  # the label -1 picks the last entry
    return changed(pred, logits=pred.logits[:, order], labels=new_number[pred.labels])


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
    summary: ClassVar[str] = "adjusts the confidences"  # completes the sentence "It ..." in a report
    preserves_class: ClassVar[bool] = False
    needs: ClassVar[tuple[str, ...]] = ()  # of edges, features, embedding and train: those it cannot do without
    uses: ClassVar[tuple[str, ...]] = ()  # those it reads where they are given
    seed: int = whole(0, low=0)
    device: str = "auto"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        mend_annotations(cls)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        make_dataclass(cls)  # here and not above, so that a user's own @dataclass comes first
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_methods(type(self), Calibrator)
        check_needs(type(self))
        check_options(self)
        pick_device(self.device)
        self.state: State = {}
        self.class_names: list[str] = []
        self.record = Record()

    @property
    def moves_intercept(self) -> bool:
        """Can it make a class more likely everywhere? Then a model that is mostly wrong may still be mended."""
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
        return call_learn(self, prepared, val)

    def _logits(self, prepared: Any, state: State, nodes: np.ndarray) -> Tensor:
        """The calibrated logits of `nodes`."""
        return call_apply(self, prepared, state)[nodes]

    def _relies_on(self, state: State, given: Collection[str]) -> Collection[str]:
        """The optional inputs without which this fit cannot be applied. New data has those that are `given`."""
        return self.needs

    def _notes(self, given: Collection[str]) -> list[str]:
        """What to say when the fit is applied to data that has the `given` optional inputs."""
        return []

    def fit(self, pred: Predictions) -> Self:
        """Fit on the validation nodes, and return the calibrator. Test labels are never seen.

        A `CalibrationWarning` says when no fit is possible, and when the fit raises the validation nodes' NLL.
        """
        check_predictions(pred)
        labelled = Labelled.of(pred, "val")
        if not len(labelled.nodes):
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
                raise InputError(f"{self.name} needs {OPTIONAL[name][0]}; {OPTIONAL[name][1]}")
        if pred.calibrated_by:
            warn(f"these predictions are already calibrated, by {pred.calibrated_by}, and are now calibrated again")
        feature_names = pred.feature_names if "features" in given else None
        lead = usual_lead(pred.logits[labelled.nodes])
        record = Record(given, lead, pred.calibrated_by, feature_names, summarise(pred))
        inputs = Inputs.of(pred, given, record.lead)
        val = inputs.possible(labelled)
        if impossible := len(labelled.nodes) - len(val.nodes):
            problem = f"the model rules out the label of {impossible:,} of {len(labelled.nodes):,} validation nodes"
            if not len(val.nodes):
                raise InputError(f"{problem}, so there is nothing to fit on; check the labels and the masks")
            warn(f"{problem}. No calibrator can mend that, so they are left out of the fit")
        self.state = self._checked_fit(inputs, val, pred.class_names)
        self.class_names = list(pred.class_names)
        self.record = record
        return self

    def _given(self, pred: Predictions) -> dict[str, int]:
        return {name: width for name, width in offered(pred).items() if name in (*self.needs, *self.uses)}

    def _checked_fit(self, inputs: Inputs, val: Labelled, class_names: list[str]) -> State:
        logits = inputs.exact(val.nodes)
        if cause := obstacle(logits, val.labels, intercept=self.moves_intercept):
            temperature = max(1, fit_temperature(logits, val.labels, 100))
            outcome = "are left as they are" if temperature == 1 else f"are only softened (T = {temperature:.3g})"
            warn(f"{self.name} cannot be fitted: {cause}. Confidences {outcome}")
            return {"fallback": torch.tensor(float(temperature))}
        if not self.preserves_class:
            warn_of_absent_classes(self.name, inputs, val, class_names)
        learned = self._learn(inputs)
        prepared = self._prepare(inputs, learned)
        state = {name: value.detach().cpu() for name, value in (learned | self._fit(prepared, val)).items()}
        checked = val.sample(MOST_FOR_CHECK, self.seed)
        with torch.no_grad():
            after = inputs.bar(self._logits(prepared, state, checked.nodes), checked.nodes)
        warn_if_worse(self.name, inputs.exact(checked.nodes), after, checked.labels)
        return state

    def _check_fitted(self) -> None:
        if not self.state:
            raise InputError(f"{self.name} is not fitted yet; call fit(pred) first")

    def transform(self, pred: Predictions) -> Predictions:
        """New predictions for all nodes, of this graph or another. Only the labels of training nodes are seen.

        Their `notes` say if an input was left out. A `ShiftWarning` says if the scores differ from those of the fit.
        """
        check_predictions(pred)
        self._check_fitted()
        order = match_classes(self.name, self.class_names, pred.class_names)
        if pred.calibrated_by not in (None, self.record.calibrated_by):
            warn(
                f"these predictions are already calibrated, by {pred.calibrated_by}, so {self.name} corrects them "
                "twice. Apply it to the model's own output"
            )
        else:
            warn_if_moved(self.name, self.record.scores, pred)
        if order == sorted(order):
            logits, notes = self._apply(pred)
        else:
            logits, notes = self._apply(_with_classes_in(order, pred))
            logits = logits[:, np.argsort(order)]
        if self.preserves_class:
            logits = _break_ties(logits, pred.probs.argmax(1))
            if not is_built_in(type(self)) and (logits.argmax(1) != pred.probs.argmax(1)).any():
                warn(f"{self.name} changes predicted classes, though it declares preserves_class = True")
        maker = pred.calibrated_by if torch.equal(logits, pred.logits) else self.name
        return changed(pred, logits=logits, notes=[*pred.notes, *notes], calibrated_by=maker)

    def _apply(self, pred: Predictions) -> tuple[Tensor, list[str]]:
        """The calibrated logits of all nodes, and notes on the inputs."""
        if "fallback" in self.state:
            inputs = Inputs.of(pred, (), self.record.lead)
            logits = inputs.logits / self.state["fallback"]
            notes: list[str] = []
        else:
            inputs, notes = self._new_inputs(pred)
            with torch.no_grad():
                logits = self._logits(self._prepare(inputs, self.state), self.state, inputs.everyone)
        logits = logits.to("cpu", pred.logits.dtype)
        if inputs.ruled_out is not None:
            logits = torch.where(inputs.ruled_out, pred.logits, logits)
        if not logits.amax(1).isfinite().all():
            raise InputError(f"{self.name} gave values that are not finite; the inputs are far from those of its fit")
        return logits, notes

    def _new_inputs(self, pred: Predictions) -> tuple[Inputs, list[str]]:
        """The inputs that both the fit and `pred` have, and notes on any others."""
        given = self._given(pred)
        shared = [name for name in given if name in self.record.inputs]
        relied_on = self._relies_on(self.state, shared)
        notes = self._notes(shared)
        titles = self.record.feature_names
        if "features" in relied_on and titles and pred.feature_names and pred.feature_names != titles:
            places = match_features(self.name, titles, pred.feature_names)
            picked = compact(needed(pred.features))[:, places]
            if isinstance(picked, sp.csr_array):
                picked.sort_indices()
            pred = changed(pred, features=picked)
            notes.append("The features were picked and ordered by their names, as in the calibrator's fit.")
        check_inputs(self.name, relied_on, self.record.inputs, self._given(pred))
        if unused := set(given) - set(shared) - {"train"}:
            notes.append(f"{self.name} was fitted without {in_words(unused)}, and so does without here too.")
        return Inputs.of(pred, shared, self.record.lead), notes

    def save(self, path: storage.PathLike) -> None:
        """Write options and fitted values to an `.npz` file, which `load_calibrator` reads. It holds no code."""
        from .registry import CALIBRATORS  # which imports this module

        self._check_fitted()
        check_reloads(self, CALIBRATORS.get(self.name))
        options = saved_options(self)
        meta = {"name": self.name, "options": options, "class_names": self.class_names, "record": asdict(self.record)}
        storage.save(path, "calibrator", meta, {f"state_{name}": value for name, value in self.state.items()})
