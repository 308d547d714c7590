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
MARGIN = 0.1  # by which an accuracy is clearly below 1 / classes, and an AUROC differs from 0.5
MARGIN_FOR_TWO = 0.05  # the same for two classes, where a swap takes a weak model only a little below chance
MOVES_NAMED = 3

# A tie is a set of rows with exactly the same scores. Different rows tie too: through rounding, in one leaf of a tree,
# or as twins in a graph. These limits tell copies from such ties.
LEAST_COPIES = 0.25  # of the scored rows; in the full Citeseer graph, a fifth are another node's twin
LEAST_WRONG_TIES = 3
MOST_MIXED = 0.25  # rows in ties with several labels, for each row in a tie that repeats a mistake
LEAST_WRONG_SIZE = 2 / 3  # of the mean size of all ties; a tree's wrong leaves are its small ones
LEAST_SHARED = 0.05  # of the smaller part's rows, beyond those that two parts share by chance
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


def _ranking(probs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The AUROC of the commonest label's probability, and the p-value for its lying below 0.5."""
    commonest = np.bincount(labels).argmax()
    own = labels == commonest
    if own.all():
        return 0, 0  # there is no ranking that could speak for the model
    test = mannwhitneyu(probs[own, commonest], probs[~own, commonest], alternative="less")
    return test.statistic / own.sum() / (~own).sum(), test.pvalue


def _chance_missed(probs: np.ndarray, labels: np.ndarray) -> float | None:
    """The accuracy of guessing, if the model's is clearly below it.

    Guessing each class as often as the model predicts it is the fair rival under class imbalance. But if the model
    nearly always predicts one class, that guess is the model. Then the rival gives all classes the same chance.
    A model that was trained with class weights may lose to that one, but it still ranks the rows well.
    """
    classes = probs.shape[1]
    predicted = probs.argmax(1)
    rows = len(labels)
    hits = np.sum(predicted == labels)
    chance = float(np.bincount(predicted, minlength=classes)[labels].mean() / rows)
    if hits / rows <= chance / 2 and binom.cdf(hits, rows, chance) <= LEVEL:
        return chance
    even = 1 / classes
    if binom.cdf(hits, rows, even) > LEVEL:
        return None
    auroc, p_value = _ranking(probs, labels)
    margin = MARGIN_FOR_TWO if classes == 2 else MARGIN
    far_below = hits / rows <= even / 2 and auroc < 0.5 + MARGIN
    in_reverse = hits / rows <= even - margin and auroc <= 0.5 - margin and p_value <= LEVEL
    return even if far_below or in_reverse else None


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
    """How often each pair of scores (`tie`) and label occurs in each part, and whether it is `wrong`."""
    masks = {part: pred.mask(part).numpy() for part in ALL_PARTS}
    labels = pred.labels.numpy()
    scores = pd.DataFrame(getattr(pred, pred.score_kind).numpy(), copy=False)
    rows = pd.DataFrame(masks | {"label": labels, "wrong": pred.probs.argmax(1).numpy() != labels})
    rows["tie"] = pd.util.hash_pandas_object(scores, index=False)
    rows = rows[np.any(list(masks.values()), axis=0)]
    return rows.groupby(["tie", "label", "wrong"], sort=False, as_index=False).sum()


def _nearly_all(holds: pd.Series) -> bool:
    return len(holds) >= LEAST_DISTINCT and holds.mean() >= NEARLY_ALL


def _repeated(scored: pd.DataFrame) -> bool:
    """Whether many of these distinct test rows seem to have been copied."""
    counts = scored["test"]
    if len(scored) > (1 - LEAST_COPIES) * counts.sum():
        return False
    # Whatever the rounding or the accuracy, only copying makes all counts multiples of one number.
    # A split that was made after the copying keeps that only in the sum over its parts.
    for each in (counts, scored[list(ALL_PARTS)].sum(axis=1)):
        times = each.mode().min()
        if times > 1 and _nearly_all(each % times == 0):
            return True
    # Different rows that tie have different labels about as often as they share a mistake.
    # Copies never differ, and repeat a mistake as often as any row. Rows of the commonest label agree anyway.
    mixed = scored["tie"].duplicated(keep=False)
    alike = counts[~mixed & (counts > 1)]
    commonest = counts.groupby(scored["label"]).sum().idxmax()
    mistakes = alike[scored["wrong"] & (scored["label"] != commonest)]
    return (
        len(mistakes) >= LEAST_WRONG_TIES
        and mistakes.mean() >= LEAST_WRONG_SIZE * alike.mean()
        and counts[mixed].sum() <= MOST_MIXED * mistakes.sum()
    )


def _shared(test: pd.Series, other: pd.Series) -> bool:
    """Whether two parts, given as the counts of each distinct row, have more in common than a random split gives."""
    if any(_nearly_all((test == other)[part > 0]) for part in (test, other)):  # one is a copy as a whole
        return True
    in_both = ((test > 0) & (other > 0)).sum()
    if in_both < LEAST_DISTINCT:
        return False
    counts = (test + other)[test + other > 1]
    share = test.sum() / (test + other).sum()
    chances = 1 - share**counts - (1 - share) ** counts  # that a row's occurrences do not all land in one part
    many = in_both - chances.sum() >= LEAST_SHARED * min(test.sum(), other.sum())
    return many and binom.sf(in_both - 1, len(chances), chances.mean()) <= LEVEL


def notes_on_copies(pred: Predictions) -> list[Note]:
    """Notes on test rows that seem to be copies: of one another, or of rows in another part."""
    distinct = _distinct_rows(pred)
    row = NOUNS[pred.about]
    in_test = distinct[distinct["test"] > 0]
    scored = in_test["test"].sum()
    notes = []
    if _repeated(in_test):
        text = (
            f"{scored - len(in_test):,} of the {scored:,} scored {row}s repeat another's scores and label exactly. "
            f"If they are copies, the tests take {len(in_test):,} {row}s for {scored:,}, and can find errors that are "
            "only chance. Keep one of each."
        )
        notes.append(Note("rows_repeated", text))
    for part in ("val", "calib", "train"):
        if _shared(distinct["test"], distinct[part]):
            count = in_test.loc[in_test[part] > 0, "test"].sum()
            text = (
                f"{count:,} of the {scored:,} scored {row}s have exactly the scores and label of a {part} {row}. If "
                f"they are copies, they flatter whatever was fitted on the {part} {row}s. Keep each in one part."
            )
            notes.append(Note("rows_in_two_parts", text))
    return notes
