"""Are these rows like those of the fit? Their scores, degrees and embedding can each show that they are not.

No label is read, so the error on the new data stays unknown. In each function, `name` is what a message calls the fit.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.stats import binom, norm, rankdata

from ..core.graph import degrees
from ..core.notes import Note, ShiftWarning, warn
from ..core.numerics import generator
from ..core.predictions import Predictions
from .inputs import Inputs, Labelled
from .matching import match_classes

Profile = dict[str, Any]  # what a set of rows is like; see `_profile`
Summary = dict[str, Any]  # the class names, the profiles that count as usual, and how the embedding follows the scores

# Confidences are compared at these levels. They lie between round numbers, so that rounding moves no row across one.
LEVELS = np.concatenate([np.arange(0.005, 1, 0.01), [0.9985, 0.9995, 0.99985, 0.99995]])
DEGREES = np.unique(np.geomspace(1, 10_000, 40).round())
CLEAR = 0.1  # the least share of rows that must have moved
FALSE_ALARM = 0.002  # for each comparison
MOST_ROWS = 5000  # in a sample that stands for many
MOST_AXES = 64  # of the embedding
UNUSUAL = 0.05  # the share of the fit's rows whose embedding counts as far from that of their class
LEAST_A_CLASS = 20  # rows, to show where a class lies in the embedding
MOST_EXAMPLES = 100
MOST_SKEW = 0.25  # between a class's share of the validation labels and its mean probability elsewhere
STREAM = 61
SKEWED = Note(
    "validation_unlike_rest",
    "the validation rows are unlike the rest: their classes are in other proportions. What they teach may not hold "
    "elsewhere, and auto then leaves the confidences as they are. Choose them at random",
)


def _profile(pred: Predictions, rows: np.ndarray, reads: Collection[str]) -> Profile:
    """The share of `rows` below each level of confidence and each degree, and the share predicted in each class."""
    confidence, predicted = (values.numpy() for values in pred.probs[rows].max(1))
    count = len(predicted)
    shares = {
        "below": np.searchsorted(np.sort(confidence), LEVELS),
        "classes": np.bincount(predicted, minlength=len(pred.class_names)),
    }
    if "edges" in reads and pred.adjacency is not None:
        shares["degrees"] = np.searchsorted(np.sort(degrees(pred.adjacency)[rows]), DEGREES)
    profile = {key: (counts / count).round(5).tolist() for key, counts in shares.items()}
    return {"rows": count, "floor": float(pred.floor)} | profile


def _is_clear(distance: float, old: Profile, new: Profile, log_events: float) -> bool:
    """Is `distance` large, and beyond chance? It is the largest gap in the shares of exp(`log_events`) events.

    Chance is bounded by Hoeffding's inequality for each event.
    """
    variance = 1 / old["rows"] + 1 / new["rows"]
    chance = math.sqrt(variance * (log_events - math.log(FALSE_ALARM)) / 2)
    return distance > max(CLEAR, chance)


def _moves(old: Profile, new: Profile, class_names: list[str]) -> list[str]:
    """What differs clearly between two profiles, in words."""
    moves = []
    resolved = 0.99 * max(old["floor"], new["floor"]) <= 1 - LEVELS  # rounded scores cannot show the highest levels
    gaps = np.abs(np.subtract(old["below"], new["below"])) * resolved
    # The Kolmogorov-Smirnov distance. All levels together are as likely to stray as two events.
    if _is_clear(gaps.max(), old, new, math.log(2)):
        level = int(gaps.argmax())
        before, now = (1 - profile["below"][level] for profile in (old, new))
        moves.append(f"the share of confidences above {LEVELS[level]:.5g} went from {before:.0%} to {now:.0%}")

    gaps = np.abs(np.subtract(old["classes"], new["classes"]))
    # The total variation distance, which is the largest gap over all sets of classes.
    if _is_clear(gaps.sum() / 2, old, new, len(class_names) * math.log(2)):
        label = int(gaps.argmax())
        before, now = (profile["classes"][label] for profile in (old, new))
        moves.append(f"the share predicted as {class_names[label]!r} went from {before:.0%} to {now:.0%}")
    return moves


def _degree_moves(old: Profile, new: Profile) -> list[str]:
    if "degrees" not in old or "degrees" not in new:
        return []
    gaps = np.abs(np.subtract(old["degrees"], new["degrees"]))
    if not _is_clear(gaps.max(), old, new, math.log(2)):
        return []
    level = int(gaps.argmax())
    before, now = (profile["degrees"][level] for profile in (old, new))
    which = "without edges" if level == 0 else f"with fewer than {DEGREES[level]:g} edges"
    return [f"the share of nodes {which} went from {before:.0%} to {now:.0%}"]


def _distances(embedding: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each row, one minus the cosine between its embedding and its centre."""
    lengths = np.linalg.norm(embedding, axis=1) * np.linalg.norm(centres, axis=1)
    return 1 - (embedding * centres).sum(1) / np.maximum(lengths, 1e-300)


def _learn_axes(embedding: np.ndarray, probs: np.ndarray) -> dict[str, Any]:
    """Where each predicted class lies. A model that is trained again may predict the same, but puts them elsewhere."""
    first = embedding[:, :MOST_AXES].astype(np.float64)
    predicted = probs.argmax(1)
    members = np.eye(probs.shape[1])[predicted] + 1e-9  # a class that is never predicted gets the mean of all
    centres = members.T @ first / members.sum(0)[:, None]
    usual = np.quantile(_distances(first, centres[predicted]), 1 - UNUSUAL) + 1e-3
    return {"width": embedding.shape[1], "centres": centres.tolist(), "usual_distance": float(usual)}


def _warn_if_axes_moved(name: str, summary: Summary, pred: Predictions, rows: np.ndarray) -> None:
    """Warn if the embedding of most `rows` lies far from where the fit's did, for the same predicted class."""
    axes = summary.get("axes")
    if not axes or pred.embedding is None or pred.embedding.shape[1] != axes["width"]:
        return
    rows = sample_of(rows)
    order = match_classes(name, summary["class_names"], pred.class_names)
    centres = np.array(axes["centres"])[pred.probs[rows][:, order].argmax(1).numpy()]
    far = int((_distances(pred.embedding[rows, :MOST_AXES].double().numpy(), centres) > axes["usual_distance"]).sum())
    if far > 0.75 * len(rows) and binom.sf(far - 1, len(rows), 2 * UNUSUAL) < FALSE_ALARM:
        text = (
            f"this embedding has other axes than the one that {name} was fitted on, as when a model is trained again. "
            "The result cannot be trusted; fit again on this model's output"
        )
        warn(Note("embedding_changed", text), ShiftWarning)


def _training_rows(pred: Predictions) -> np.ndarray:
    return np.zeros(len(pred.labels), dtype=bool) if pred.split is None else pred.split.train.numpy()


def sample_of(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= MOST_ROWS else generator(0, STREAM).choice(rows, MOST_ROWS, replace=False)


def summarise(
    pred: Predictions, labelled: np.ndarray, reads: Collection[str], pool: np.ndarray | None = None
) -> Summary:
    """A few hundred numbers on the data of a fit that `reads` these inputs, ready for JSON.

    `labelled` are the rows whose labels it uses. The `pool`, by default all rows outside the training set, stands for
    the fit if it resembles those, since more rows show a smaller shift. A model is surer of its training rows, which
    new data may hold unmarked. So a second profile mixes them in.
    """
    trained = _training_rows(pred)
    pool = np.flatnonzero(~trained) if pool is None else pool
    fitted = _profile(pred, labelled, reads)
    untrained = _profile(pred, pool, reads)
    usual = [fitted if _moves(fitted, untrained, pred.class_names) or _degree_moves(fitted, untrained) else untrained]
    if trained.any():
        both = [usual[0], _profile(pred, np.flatnonzero(trained), reads)]
        shares = [1 - trained.mean(), trained.mean()]
        keys = [key for key in ("below", "classes", "degrees") if key in fitted]
        mixed = {key: np.average([each[key] for each in both], 0, shares) for key in keys}
        usual.append(usual[0] | {key: values.round(5).tolist() for key, values in mixed.items()})
    summary: Summary = {"class_names": list(pred.class_names), "usual": usual}
    if "embedding" in reads and pred.embedding is not None and len(pool) >= LEAST_A_CLASS * len(pred.class_names):
        rows = sample_of(pool)
        summary["axes"] = _learn_axes(pred.embedding[rows].numpy(), pred.probs[rows].numpy())
    return summary


def with_examples(summary: Summary, examples: Labelled) -> Summary:
    """Keep a few of the `examples` that a fit learns almost by heart, so that an update can tell if they return."""
    return summary | {"examples": [part[:MOST_EXAMPLES].tolist() for part in examples]}


def warn_if_moved(
    name: str, summary: Summary | None, pred: Predictions, rows: np.ndarray, reads: Collection[str]
) -> None:
    """Give a `ShiftWarning` for each way in which these `rows` differ clearly from every usual profile.

    The scores always count. The edges and the embedding count if the fit `reads` them.
    """
    rows = np.unique(rows[~_training_rows(pred)[rows]])
    if not summary or not len(rows):
        return
    class_names = summary["class_names"]
    order = match_classes(name, class_names, pred.class_names)
    new = _profile(pred, rows, reads)
    new["classes"] = np.take(new["classes"], order)
    if all(moves := [_moves(old, new, class_names) for old in summary["usual"]]):
        text = (
            f"these scores differ from those that {name} was fitted on: {', and '.join(moves[0])}. "
            "The fit may not hold here, and only labels can tell. Label some of these rows at random, and update it"
        )
        warn(Note("scores_shifted", text), ShiftWarning)
    if "edges" in reads and all(moves := [_degree_moves(old, new) for old in summary["usual"]]):
        text = (
            f"these degrees differ from those that {name} was fitted on: {moves[0][0]}. The fit may not hold here. "
            "If this is part of a graph, give two hops of context and say with rows= which nodes count, or fit "
            "without edges. If the graph has changed, label some of these nodes at random, and update it"
        )
        warn(Note("degrees_moved", text), ShiftWarning)
    if "embedding" in reads:
        _warn_if_axes_moved(name, summary, pred, rows)


def check_update(
    name: str, old: Summary | None, pred: Predictions, known: Labelled, pool: np.ndarray, reads: Collection[str]
) -> Summary:
    """The summary after an update with the `known` labels. It warns of another model, and of the fit's own labels."""
    summary = summarise(pred, known.nodes, reads, pool)
    if not old:
        return summary
    if "embedding" in reads:
        _warn_if_axes_moved(name, old, pred, pool)
    summary |= {"axes": old.get("axes"), "examples": old.get("examples", [[], []])}  # the model is the same
    given = dict(zip(known.nodes.tolist(), known.labels.tolist(), strict=True))
    agree = [given[row] == label for row, label in zip(*summary["examples"], strict=True) if row in given]
    if len(agree) >= max(10, len(summary["examples"][0]) / 2) and all(agree):
        text = f"these are the rows and labels that {name} has learned from, so it looks too good on them"
        warn(Note("labels_reused", f"{text}. Give an update only new labels, or fit again"))
    return summary


def unlike_the_rest(all_probs: np.ndarray, rows: np.ndarray, pool: np.ndarray, level: float) -> bool:
    """Whether the scores of `rows` show them to be no random sample of the `pool`.

    The confidence and each class's probability get a rank test (Mann and Whitney's), together at that `level`.
    """
    rows = sample_of(rows)
    others = sample_of(np.setdiff1d(pool, rows))
    if not len(others):
        return False
    probs = all_probs[np.concatenate([rows, others])]
    columns = np.column_stack([probs.max(1), probs[:, 1:] if probs.shape[1] == 2 else probs])
    ranks = rankdata(columns, axis=0) / len(columns)
    gaps = np.abs(ranks[: len(rows)].mean(0) - ranks[len(rows) :].mean(0))
    noise = ranks.std(0) * math.sqrt(1 / len(rows) + 1 / len(others))
    return bool((gaps > np.maximum(CLEAR, norm.isf(level / 2 / len(gaps)) * noise)).any())


def check_random_sample(pred: Predictions, rows: np.ndarray, pool: np.ndarray) -> list[Note]:
    """Warn if the labelled `rows` were clearly not drawn at random from the `pool`. Returns that warning, if any."""
    if not unlike_the_rest(pred.probs.numpy(), rows, pool, FALSE_ALARM):
        return []
    text = (
        f"the {len(rows):,} labelled rows are not a random sample: their scores differ clearly from those of the other "
        "rows. What they show may not hold for those. Label rows at random, and not by their scores"
    )
    warn(Note("labels_not_random", text))
    return [Note("labels_not_random", f"{text[0].upper()}{text[1:]}.")]


def are_skewed(inputs: Inputs, val: Labelled, *, in_doubt: bool = False) -> bool:
    """Whether the validation labels are far from the classes of the other rows, as the model sees those.

    The fault could be the model's, which may favour a class. So the rows' scores must differ too; or else the labels
    must be nearly all of one class, in a fit that is `in_doubt` already.
    """
    others = np.setdiff1d(inputs.everyone, np.concatenate([inputs.train.nodes, val.nodes]))
    if not len(others):
        return False
    shares = np.bincount(val.labels.numpy(), minlength=inputs.classes) / len(val.labels)
    expected = inputs.probs[others].mean(0).numpy()
    noise = np.sqrt(expected * (1 - expected) / len(val.labels))
    if (np.abs(shares - expected) < np.maximum(3 * noise, MOST_SKEW)).all():
        return False
    return (in_doubt and shares.max() > 0.9) or unlike_the_rest(inputs.probs.numpy(), val.nodes, others, 0.01)
