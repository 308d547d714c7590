"""Two faults of the input that would pass for a fault of the model: mixed-up labels, and rows that are copies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom, mannwhitneyu
from scipy.stats.contingency import crosstab

from ..core.notes import Note
from ..core.numerics import generator
from ..core.predictions import NOUNS, Predictions
from ..core.split import ALL_PARTS
from .wording import in_a_list, percent, short

# A model that has learned nothing scores near chance, and on a graph it can miss chance by more than independent
# rows would. So each sign of mixed-up labels must be large as well as significant.
LEVEL = 0.001
SHUFFLES = 999
SHUFFLE_STREAM = 32
MOST_SHUFFLED = 20_000  # rows
LEAST_GAIN = 0.2  # in accuracy, from another matching of labels to classes
LEAST_GAIN_IF_UNSURE = 0.5
UNSURE = 0.05  # an untrained model's mean confidence exceeds 1 / classes by less than this, and by less than half
MARGIN = 0.1  # by which an accuracy is clearly below 1 / classes, and an AUROC below 0.5
MARGIN_FOR_TWO = 0.05  # the same for two classes, where a swap takes a weak model only a little below chance
MOVES_NAMED = 3

# A tie is a set of rows with exactly the same scores. These limits tell copies from other ties.
LEAST_TIES = 5
LEAST_TIED = 0.2  # of a part's rows; in Cora, a tenth are twins that mostly share their label
LEAST_WRONG_TIES = 3
MOST_MIXED = 0.25  # ties with mixed labels, for each tie that repeats a mistake
LEAST_WRONG_SIZE = 2 / 3  # of the mean size of all ties; a tree's wrong leaves are its small ones
LEAST_DISTINCT = 10  # rows, before a pattern in their counts is more than luck
NEARLY_ALL = 0.9


def _best_matching(predicted: np.ndarray, labels: np.ndarray) -> tuple[dict[int, int], float]:
    """The class for each label that puts the accuracy furthest above chance, and how much further that is than now.

    Chance is what the same predictions would score on shuffled labels. So a model that always predicts
    one class gains nothing, however common the label that this class is matched to.
    """
    (given, classes), counts = crosstab(labels, predicted)
    shares = counts / len(labels)
    above_chance = shares - np.outer(shares.sum(1), shares.sum(0))
    rows, columns = linear_sum_assignment(above_chance, maximize=True)
    gain = above_chance[rows, columns].sum() - above_chance[given[:, None] == classes].sum()
    commonest_first = np.argsort(-counts[rows, columns], kind="stable")
    return {int(given[rows[pair]]): int(classes[columns[pair]]) for pair in commonest_first}, gain


def _other_matching(predicted: np.ndarray, labels: np.ndarray, names: list[str], least: float, seed: int) -> str | None:
    """A clause on the matching of labels to classes that gains at `least` this accuracy, if there is one."""
    matching, gain = _best_matching(predicted, labels)
    if gain < least:
        return None
    rematched = np.array([matching.get(label, -1) for label in range(len(names))])[labels]
    accuracy = np.mean(predicted == rematched)
    if accuracy - np.mean(predicted == labels) < least:
        return None
    # With few rows, the best of all matchings gains by luck. Shuffled labels show how much.
    rng = generator(seed, SHUFFLE_STREAM)
    sample = rng.permutation(len(labels))[:MOST_SHUFFLED]
    if any(_best_matching(predicted[sample], rng.permutation(labels[sample]))[1] >= gain for _ in range(SHUFFLES)):
        return None
    moves = [f"label {short(names[a])} meant class {short(names[b])}" for a, b in matching.items() if a != b]
    if len(moves) > MOVES_NAMED:
        moves[MOVES_NAMED:] = ["so on"]
    return f"would be {percent(accuracy)} if {in_a_list(moves)}"


def _ranks_in_reverse(probs: np.ndarray, labels: np.ndarray, margin: float) -> bool:
    """Whether the commonest label's rows get clearly less of its probability than the other rows do."""
    commonest = np.bincount(labels).argmax()
    own = labels == commonest
    if own.all():
        return True  # there is no ranking that could speak for the model
    test = mannwhitneyu(probs[own, commonest], probs[~own, commonest], alternative="less")
    auroc = test.statistic / own.sum() / (~own).sum()
    return bool(auroc <= 0.5 - margin and test.pvalue <= LEVEL)


def _chance_missed(probs: np.ndarray, labels: np.ndarray) -> float | None:
    """The accuracy of guessing, if the model's is clearly below it.

    Guessing each class as often as the model predicts it is the fair rival under class imbalance. But if the model
    nearly always predicts one class, that guess is the model. Then the rival gives all classes the same chance,
    and the ranking must be reversed as well, since a model that was trained with class weights may lose to it.
    """
    classes = probs.shape[1]
    predicted = probs.argmax(1)
    rows = len(labels)
    hits = np.sum(predicted == labels)
    chance = float(np.bincount(predicted, minlength=classes)[labels].mean() / rows)
    if hits / rows <= chance / 2 and binom.cdf(hits, rows, chance) <= LEVEL:
        return chance
    even = 1 / classes
    margin = MARGIN_FOR_TWO if classes == 2 else MARGIN
    below_even = hits / rows <= even - margin and binom.cdf(hits, rows, even) <= LEVEL
    return even if below_even and _ranks_in_reverse(probs, labels, margin) else None


def suspect_labels(pred: Predictions, seed: int) -> dict[str, Any] | None:
    """None if the test labels fit the classes. Else the `reason` to doubt it, and the `chance` that accuracy missed."""
    probs, labels = (values.numpy() for values in pred.scored())
    predicted = probs.argmax(1)
    even = 1 / probs.shape[1]
    unsure = probs.max(1).mean() < even + min(UNSURE, even / 2)
    chance = None if unsure else _chance_missed(probs, labels)
    other = _other_matching(predicted, labels, pred.class_names, LEAST_GAIN_IF_UNSURE if unsure else LEAST_GAIN, seed)
    if chance is None and other is None:
        return None
    reason = f"accuracy is {percent(np.mean(predicted == labels))}"
    if chance is not None:
        reason += f" where guessing would give {percent(chance)}"
    if other is not None:
        reason += f", but it {other}"
    return {"reason": reason, "chance": chance}


def _distinct_rows(pred: Predictions) -> pd.DataFrame:
    """How often each pair of scores (`tie`) and label occurs in each part, and whether it is `wrong`.

    A tie is `mixed` if it has several labels.
    """
    masks = {part: pred.mask(part).numpy() for part in ALL_PARTS}
    labels = pred.labels.numpy()
    scores = pd.DataFrame(getattr(pred, pred.score_kind).numpy(), copy=False)
    rows = pd.DataFrame(masks | {"label": labels, "wrong": pred.probs.argmax(1).numpy() != labels})
    rows["tie"] = pd.util.hash_pandas_object(scores, index=False)
    rows = rows[np.any(list(masks.values()), axis=0)]
    distinct = rows.groupby(["tie", "label", "wrong"], sort=False, as_index=False).sum()
    distinct["mixed"] = distinct["tie"].duplicated(keep=False)
    return distinct


def _repeating_mistakes(pred: Predictions, tied: pd.DataFrame, parts: list[str]) -> pd.DataFrame:
    """Those of these rows whose tie has one label, if they are many in one of the parts and look like copies.

    Different rows tie too: through rounding, in one leaf of a tree, or as twins in a graph. But then their labels
    differ about as often as they share a mistake. Copies never differ, and repeat a mistake as often as any row.
    """
    alike = tied[~tied["mixed"]]
    mistakes = alike["wrong"].sum()
    if len(alike) < LEAST_TIES or mistakes < LEAST_WRONG_TIES:
        return alike[:0]
    many = any(alike[part].sum() >= LEAST_TIED * int(pred.mask(part).sum()) for part in parts)
    sizes = alike[parts].sum(axis=1)
    repeats_mistakes = sizes[alike["wrong"]].mean() >= LEAST_WRONG_SIZE * sizes.mean()
    seldom_mixed = tied.loc[tied["mixed"], "tie"].nunique() <= MOST_MIXED * mistakes
    return alike if many and repeats_mistakes and seldom_mixed else alike[:0]


def _nearly_all(holds: pd.Series) -> bool:
    return len(holds) >= LEAST_DISTINCT and holds.mean() >= NEARLY_ALL


def _repeats(pred: Predictions, distinct: pd.DataFrame) -> int:
    """How many test rows seem to be copies of another."""
    scored = distinct[distinct["test"] > 0]
    # Whatever the rounding or the accuracy, only copying makes all counts multiples of one number.
    # A split that was made after the copying keeps that only in the sum over its parts.
    for counts, most_honest in ((scored["test"], 1), (scored[list(ALL_PARTS)].sum(axis=1), len(ALL_PARTS))):
        times = counts.mode().min()
        if times > most_honest and _nearly_all(counts % times == 0) and scored["mixed"].mean() < 0.5:
            return int(scored["test"].sum()) - len(scored)
    in_tie = distinct.groupby("tie")["test"].transform("sum")
    copies = _repeating_mistakes(pred, distinct[in_tie > 1], ["test"])
    return int(copies["test"].sum()) - len(copies)


def _shared(pred: Predictions, distinct: pd.DataFrame, part: str) -> int:
    """How many test rows seem to be copies of a row in `part`."""
    parts = ["test", part]
    as_often = distinct["test"] == distinct[part]
    if any(_nearly_all(as_often[distinct[each] > 0]) for each in parts):  # one of the two is a copy as a whole
        return int(distinct.loc[as_often, "test"].sum())
    in_tie = distinct.groupby("tie")[parts].transform("sum")
    return int(_repeating_mistakes(pred, distinct[in_tie.all(axis=1)], parts)["test"].sum())


def notes_on_copies(pred: Predictions) -> list[Note]:
    """Notes on test rows that seem to be copies: of one another, or of rows in another part."""
    distinct = _distinct_rows(pred)
    row = NOUNS[pred.about]
    scored = int(pred.mask().sum())
    notes = []
    if count := _repeats(pred, distinct):
        text = (
            f"{count:,} of the {scored:,} scored {row}s repeat another's scores and label exactly. If they are copies, "
            f"the tests take {scored - count:,} {row}s for {scored:,}, and can find errors that are only chance. "
            "Keep one of each."
        )
        notes.append(Note("rows_repeated", text))
    for part in ("val", "calib", "train"):
        if count := _shared(pred, distinct, part):
            text = (
                f"{count:,} of the {scored:,} scored {row}s have exactly the scores and label of a {part} {row}. If "
                f"they are copies, they flatter whatever was fitted on the {part} {row}s. Keep each in one part."
            )
            notes.append(Note("rows_in_two_parts", text))
    return notes
