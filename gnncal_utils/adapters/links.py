"""`Predictions` from a link predictor's scores, and their probabilities at another base rate."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import logit

from ..core.arrays import ArrayLike
from ..core.errors import InputError, check_share
from ..core.links import Links
from ..core.named_split import split_from
from ..core.notes import Note, warn, warn_and_keep
from ..core.predictions import Predictions, changed, check_predictions
from ..core.split import Split

MANY_ROWS = 20  # among so many logits, some lie outside [0, 1]
EXAMPLE_RATE = "0.001 for one positive in 1,000"


def _warnings(pred: Predictions, links: Links) -> Iterator[Note]:
    """What would make the held-out pairs flatter the model, or count twice."""
    held_out = (pred.mask("val") | pred.mask("calib") | pred.mask("test")) & (pred.labels > 0)
    codes = links.codes()
    if count := links.is_seen()[held_out.numpy()].sum():
        yield Note(
            "held_out_links_seen",
            f"{count:,} held-out links are in edge_index, in one direction or the other, so the model could see the "
            "answer. Take them out of the graph that it is given, and pass that graph.",
        )
    if pred.split and (count := np.isin(codes[held_out.numpy()], codes[pred.split.train.numpy()]).sum()):
        text = f"{count:,} held-out links are training pairs too, in one direction or the other."
        yield Note("held_out_links_trained", text)
    repeated = pd.Index(codes[pred.mask().numpy()]).duplicated()
    if repeated.sum() > len(repeated) / 10:
        yield Note(
            "repeated_pairs",
            f"{repeated.sum():,} scored pairs repeat another, in one direction or the other. Each copy counts as "
            "evidence, so the tests are too sure. In an undirected graph, keep each pair once.",
        )
    logits = pred.logits[:, 1]
    if pred.score_kind == "logits" and len(logits) >= MANY_ROWS and 0 <= logits.min() < logits.max() <= 1:
        text = "All logits lie between 0 and 1, as after a sigmoid. If they are probabilities, pass probs=."
        yield Note("logits_like_probabilities", text)


def from_links(
    pairs: ArrayLike,
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike = None,
    split: Split | Mapping[str, ArrayLike] | None = None,
    edge_index: ArrayLike = None,
    bipartite: bool = False,
    embedding: ArrayLike = None,
    class_names: Sequence[str] | None = None,
    groups: Mapping[str, ArrayLike] | None = None,
    name: str | None = None,
) -> Predictions:
    """A link predictor's scores for M pairs of nodes, as `Predictions` with one row a pair.

    Pairs that share a node may err together, and the tests of an audit allow for that. The probabilities are
    judged at the share of links among these pairs; `with_base_rate` moves them to the share in use.

    Args:
        pairs: (2, M) node numbers, such as PyG's `edge_label_index`; or (M, 2).
        logits, probs: one of the two, (M,) for the class "link". (M, K) scores tell K kinds of pair apart.
        labels: (M,) 1 for a link, 0 for none, and -1 if it is unknown.
        split: the training, validation and test pairs, as masks or row numbers; or a dict of them.
        edge_index: the edges that the model was given. They show leaks, and give an audit its regions.
        bipartite: whether the two ends are of different kinds, such as users and items, each numbered from 0.
        embedding: (M, D) hidden vectors of the pairs, which say what "local" means.
        class_names: a distinct text for each class; by default "no link" and "link".
        groups: for each name, (M,) values such as a country. An audit tests each group.
        name: what a report calls the model.

    Returns:
        `Predictions` whose `about` is "pairs", with the (2, M) `pairs`. Their `edge_index` is None, since no edge
        joins two rows. So calibrators that need neighbours refuse them.

    Warns:
        CalibrationWarning: if held-out links are among the given edges or the training pairs, or many pairs repeat.

    >>> gu.from_links([[0, 0, 1], [1, 2, 2]], logits=[2.0, -1.0, 0.5], labels=[1, 0, 1])
    Predictions(3 pairs, 2 classes, no split)
    """
    pred = Predictions(logits=logits, probs=probs)
    rows, classes = pred.probs.shape
    links = Links.of(pairs, rows, edge_index, bipartite)
    if isinstance(split, Mapping):
        split = split_from({"split": split}, rows) or split
    if class_names is None and classes == 2:
        class_names = ["no link", "link"]
    pred = pred.replace(
        links=links, labels=labels, split=split, embedding=embedding, class_names=class_names, groups=groups, name=name
    )
    warnings = list(_warnings(pred, links))
    for warning in warnings:
        warn(warning)
    notes = [*warnings, *pred.notes]
    if rows == 2:
        notes.append(Note("two_pairs", "With two pairs, each column of pairs was taken as a pair."))
    if classes == 2 and (count := links.is_seen()[pred.labels.numpy() == 0].sum()):
        text = f"{count:,} pairs that are labelled 0 are joined in edge_index, in one direction or the other."
        notes.append(Note("negative_pairs_joined", text))
    return changed(pred, notes=notes)


def _validation_rate(pred: Predictions, column: int, notes: list[Note]) -> float:
    probs, labels = pred.scored("val")
    if len(labels.unique()) < 2:
        raise InputError(
            "with_base_rate starts from the share of positives among the validation rows, and needs both classes "
            "there; mark such rows in the split, or give that share as from_rate= (0.5 for balanced samples)"
        )
    rate = float((labels == column).double().mean())
    chance = probs[:, column].double()
    noise = float((chance * (1 - chance)).sum().sqrt()) / len(labels)
    if abs(chance.mean() - rate) > max(3 * noise, min(rate, 1 - rate) / 10):
        text = (
            f"The move to a new base rate started from the validation rows' share of positives, {rate:.3g}, but their "
            f"mean probability is {chance.mean():.3g}. That error was carried along: calibrate first, as vs does."
        )
        notes.append(Note("base_rate_from_miscalibrated", text))
    return rate


def with_base_rate(pred: Predictions, rate: float, *, from_rate: float | None = None) -> Predictions:
    """The probabilities of two classes where a share `rate` of the rows is positive, by Bayes' rule.

    Every logit of the positive class moves by logit(rate) - logit(from_rate), so the ranking stays. The result is
    calibrated if `pred` was, and if its positives and its negatives were each drawn uniformly from those in use.
    So calibrate first, and do not use hard negatives.

    Args:
        pred: predictions with two classes, of pairs, nodes or graphs. The positive class is the second one,
            unless their `positive` was given.
        rate: the share of positives among the rows that the model will be asked about.
        from_rate: the share at which the probabilities hold now. By default it is `pred.base_rate`, which an earlier
            call sets, or else the share among the validation rows.

    Returns:
        New predictions, whose `base_rate` is `rate`.

    >>> pred = gu.Predictions(probs=[0.99, 0.01], labels=[1, 0], split=gu.Split(val=[0, 1]))
    >>> round(float(gu.with_base_rate(pred, 1e-4).probs[0, 1]), 4)
    0.0098
    """
    check_predictions(pred)
    if len(pred.class_names) != 2:
        raise InputError(f"a base rate is that of one class among two, but there are {len(pred.class_names)} classes")
    rate = check_share("rate", rate, EXAMPLE_RATE)
    positive = pred.positive if pred.positive_told else pred.class_names[1]
    column = pred.class_names.index(str(positive))
    notes = list(pred.notes)
    if positive != pred.positive:
        text = f"The rate was taken as that of the second class, {positive!r}, though {pred.positive!r} looks positive"
        warn_and_keep(Note("base_rate_of_second_class", f"{text}. To choose, give the predictions positive="), notes)
    if from_rate is None:
        from_rate = pred.base_rate or _validation_rate(pred, column, notes)
    shift = logit(rate) - logit(check_share("from_rate", from_rate, EXAMPLE_RATE))
    logits = pred.logits.clone()
    logits[:, column] += shift
    earlier = f"{pred.calibrated_by}, then " if pred.calibrated_by else ""
    maker = f"{earlier}with_base_rate({rate!r})"
    return changed(pred, logits=logits, notes=notes, calibrated_by=maker, base_rate=rate, positive=positive)
