"""Features that give the labels away. A model trained on them looks excellent and says nothing about new nodes."""

import numpy as np

from ..arrays import UNLABELLED
from .text_table import listed

ENOUGH_NODES = 10  # on each side of a threshold, or it may separate the classes by chance
NEAR_COPY = 0.8  # a copy of two balanced classes with 5 % of its values wrong still explains 0.81
LEAK = "These features give the label away, or nearly"


def telling_columns(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns of `x` that follow from the class, nearly do, or separate one class from all others."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != UNLABELLED])]
    sizes = np.array([len(members) for members in classes])
    if len(classes) < 2 or sizes.sum() < 2 * len(classes):
        return np.zeros(0, dtype=int)
    summaries = []
    for members in classes:
        values = x[members]
        summaries.append([values.min(0), values.max(0), values.mean(0, np.float64), values.var(0, np.float64)])
    lows, highs, means, variances = np.stack(summaries, axis=1)

    telling = (lows == highs).all(0) & (lows != lows[0]).any(0)
    if sizes.sum() >= ENOUGH_NODES * len(classes):
        # The variance of a column is that between the classes plus that within them.
        between = sizes @ (means - np.average(means, axis=0, weights=sizes)) ** 2
        telling |= between > NEAR_COPY * (between + sizes @ variances)
    for place, size in enumerate(sizes):
        if min(size, sizes.sum() - size) >= ENOUGH_NODES:
            apart = (highs[place] < lows) | (lows[place] > highs)
            telling |= np.delete(apart, place, axis=0).all(0)
    return np.flatnonzero(telling)


def leak_remark(x: np.ndarray, labels: np.ndarray, notes: list[str], titles: list[str] | None = None) -> str | None:
    """What to tell the user about such columns, if there are any and the `notes` do not say so yet."""
    if any(note.startswith(LEAK) for note in notes):
        return None
    columns = telling_columns(x, labels)
    if not len(columns):
        return None
    names = listed(titles[column] if titles else f"x[:, {column}]" for column in columns)
    return (
        f"{LEAK}: {names}. They were kept. If they are made from the label, "
        "or are not known when a prediction is needed, leave them out, or every result will be too good."
    )
