"""Predictions as a table, with one row a node: which columns hold the scores, and what the others say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from ..core.errors import InputError, RowError
from ..core.links import Links
from ..core.multilabel import MultiLabel
from ..core.notes import listed, option
from ..core.positive import named_class
from ..core.predictions import NOUNS, Predictions
from ..core.values import canonical
from .cells import is_number
from .columns import (
    LABEL_NAMES,
    NONE,
    SCORES,
    Choices,
    find_title,
    is_index,
    is_score,
    named_as_usual,
    named_by_user,
    plain,
)
from .ids import Key, NodeIds
from .labels import (
    class_names,
    find_labels,
    find_task_labels,
    in_counting_order,
    label_number,
    read_labels,
    read_task_labels,
)
from .sources import Source
from .splits import find_split, parts_text
from .tables import Table, TableKind, cells_of, read_table

# The columns that we write beside a user's.
CALIBRATED_BY = "calibrated_by"
BASE_RATE = "with_base_rate"
POSITIVE = "class_to_find"
ABOUT = "rows_are"
ENDS = ("pair_from", "pair_to")
BIPARTITE = "bipartite pairs"

# The second pattern is tried only where the first finds no column.
EMBEDDING = (re.compile(r"emb[\s_]+(\d+)", re.IGNORECASE), re.compile(r"emb(?:ed|edding)?[\s_.-]*(\d+)", re.IGNORECASE))
# In a title that the user named, these words say that it holds scores. What is left names the class.
SCORE_WORDS = re.compile(
    r"(?<![^\W_])(y|p|of|is|class|hat|scores?|logits?|pred(icted|iction)?|prob(s|a|as|ability|abilities)?)(?![^\W_])",
    re.IGNORECASE,
)
ENOUGH_ROWS = 30  # with fewer, the labels may equal the predicted classes by chance


@dataclass
class Layout:
    """A table of predictions, and what its columns were used for.

    Attributes:
        kind: `prob` or `logit`.
        scores: the place of each class's or task's scores. Of two classes, one may have None: the other's complement.
        unused: the places of the columns that have played no part so far.
    """

    table: Table
    kind: str
    scores: dict[str, int | None]
    embedding: list[int]
    unused: list[int]

    @property
    def taken(self) -> set[int]:
        return set(range(len(self.table.header))) - set(self.unused)

    def use(self, *places: int | None) -> None:
        used = set(places)
        self.unused = [place for place in self.unused if place not in used]

    def find(self, title: str) -> int | None:
        """The place of an unused column with this title, however it is spelt."""
        return next((place for place in self.unused if plain(self.table.header[place]) == plain(title)), None)

    def unused_titles(self, nodes: NodeIds) -> list[str]:
        """An index that only counts the rows is not worth a word."""
        table = self.table
        indexes = [place for place in self.unused if is_index(table.header[place])]
        counting = {place for place in indexes if Key(0, ids=table.texts(place)).counts_from(0)}
        titles = [table.titles[place] for place in self.unused if place not in counting]
        return [title for title in titles if title != nodes.key.title]


@dataclass
class PredictionTable(TableKind):
    choices: Choices

    def _holds_scores(self, title: str) -> bool:
        return is_score(title) or plain(title) in map(plain, (*self.choices.prob, *self.choices.logit))

    def is_header(self, cells: list[str]) -> bool:
        scores = sum(map(self._holds_scores, cells))
        if self.choices.prob or self.choices.logit:
            return scores > 0 and sum(map(bool, cells)) > 1
        one_is_enough = self.choices.multilabel or self.choices.positive is not None
        if scores == 1 and one_is_enough and sum(map(bool, cells)) > 1:
            return True
        return scores > 1 or (scores == 1 and bool({"label", "node"} & set(map(plain, cells))))

    def is_row(self, cells: list[str], header: list[str]) -> bool:
        return any(is_number(cell) and self._holds_scores(title) for title, cell in zip(header, cells, strict=False))


def _columns_matching(header: list[str], patterns: tuple[re.Pattern[str], ...], taken: set[int]) -> dict[Any, int]:
    """The places of the titles that match the first pattern that any does, by what the pattern captures."""
    for pattern in patterns:
        places: dict[Any, int] = {}
        for place, title in enumerate(header):
            if place not in taken and (match := pattern.fullmatch(title)):
                *kind, name = match.groups()
                if places.setdefault((*map(str.lower, kind), name), place) != place:
                    raise InputError(f"the column {title!r} appears twice")
        if places:
            return places
    return {}


def _usual_scores(table: Table, taken: set[int]) -> tuple[str, dict[str, int]]:
    """The kind of the columns `prob_CLASS` or `logit_CLASS`, and their places by class."""
    places = _columns_matching(table.header, SCORES, taken)
    kinds = {kind for kind, _ in places}
    name_them = f"with {option('prob')} or {option('logit')}"
    if not places:
        raise InputError(
            f"it needs a column prob_CLASS or logit_CLASS for each class, and has {listed(table.header, 20)}. "
            f"Name the columns of scores {name_them}; for two classes, one column is enough"
        )
    if len(kinds) > 1:
        raise InputError(f"there are both prob_ and logit_ columns; name those to use {name_them}")
    [kind] = kinds
    return kind, {name: place for (_, name), place in places.items()}


def _shared_start(titles: list[list[str]]) -> int:
    """How many words all the titles start with."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*titles, strict=False))))


def _classes_in_titles(titles: list[str]) -> list[str]:
    """What tells the titles apart: cat and dog for `cat_pred_proba` and `dog_pred_proba`."""
    words = [re.split(r"([\W_]+)", title) for title in titles]
    before = _shared_start(words)
    after = _shared_start([title[before:][::-1] for title in words])
    names = ["".join(title[before : len(title) - after]) for title in words]
    return names if all(names) and len(set(names)) == len(names) else titles


def _two_classes(table: Table, place: int, classes: list[str], positive: str | None) -> dict[str, int | None]:
    """For a single column of scores: the two classes, of which the labels show these `classes`.

    The column is about the class that its title names, or else the `positive` one, or else 1.
    """
    title = table.titles[place]
    named = SCORE_WORDS.sub("", title).strip(" _-.:()[]")
    if len(classes) > 2:
        raise InputError(
            f"{title!r} is the only column of scores, but there are {len(classes):,} classes; name a column for each"
        )
    if positive is not None and not classes and label_number(positive) not in (0, 1):
        classes = [positive]
    by_number = {label_number(name): name for name in classes}
    if set(by_number) <= {0, 1} or set(by_number) == {-1, 1}:
        no, yes = by_number.get(0, by_number.get(-1, "0")), by_number.get(1, "1")
        names_minus_one = no == "-1" and re.search(r"(?<![^\W_])-1\b", title)
        by_title: dict[int | None, str] = {0: no, 1: yes}
        titled = no if names_minus_one else by_title.get(label_number(named))
        scored = titled or (yes if positive is None else named_class(positive, [no, yes]))
        if titled is None and scored == yes:
            table.source.note("score_of_class_1", f"{title!r} was read as the score of the class {yes!r}.")
        elif titled is None:
            _note_score_of_positive(table, title, no, in_doubt=True)
        return {name: place if name == scored else None for name in (no, yes)}

    if positive is not None and len(classes) == 1 and plain(positive) != plain(classes[0]):
        classes = [*classes, positive]
    titled = next((name for name in classes if plain(name) == plain(named) != ""), None)
    may_name_other = len(classes) == 1 and named != ""  # the title may name a class that no row here has
    if titled is not None:
        scored = titled
    elif positive is None and may_name_other:
        scored = named
    elif positive is None:
        remedy = f"say which with {option('positive')}, or put that class's name in its title"
        raise InputError(f"{title!r} may be the score of any of {listed(classes)}; {remedy}")
    elif may_name_other and is_score(title):
        remedy = f"give each class a column, or leave out {option('positive')}"
        raise InputError(
            f"no label shows whether {title!r} is the score of {positive!r} or of the other class; {remedy}"
        )
    else:
        scored = named_class(positive, classes)
        _note_score_of_positive(table, title, scored, in_doubt=may_name_other)
    return {next((name for name in classes if name != scored), f"not {scored}"): None, scored: place}


def _note_score_of_positive(table: Table, title: str, positive: str, in_doubt: bool) -> None:
    note = f"{title!r} was read as the score of the positive class, {positive!r}, since its title names no class."
    (table.source.warn if in_doubt else table.source.note)("score_of_positive_class", note)


def _named_scores(table: Table, choices: Choices) -> tuple[str, dict[str, int]]:
    """The kind of the columns that the user named, and their places by class, in the user's order."""
    kind = "prob" if choices.prob else "logit"
    places = [find_title(table.titles, name, kind) for name in choices.prob or choices.logit]
    if len(set(places)) < len(places):
        raise InputError(f"{option(kind)} names a column twice")
    if any(table.vectors(place) is not None for place in places):
        raise InputError(f"{option(kind)} names a column of lists; give each class's scores a column of their own")
    titles = [table.titles[place] for place in places]
    names = _classes_in_titles(titles)
    if choices.multilabel:  # a task keeps its name, whichever others are named beside it
        usual = [name for _, name in _columns_matching(titles, SCORES, set())]
        names = usual if len(set(usual)) == len(titles) else names
    return kind, dict(zip(names, places, strict=True))


def _saved_positive(table: Table) -> str | None:
    """The positive class, if it was told before the table was written."""
    if POSITIVE not in table.header:
        return None
    names = set(table.texts(table.header.index(POSITIVE)))
    if len(names) > 1:
        raise InputError(f"the column {POSITIVE} must name the same class in every row")
    return names.pop() or None


def _find_scores(table: Table, choices: Choices, taken: set[int]) -> tuple[str, Mapping[str, int | None]]:
    """The kind of the scores, and their places by class or task."""
    named = choices.prob or choices.logit
    kind, scores = _named_scores(table, choices) if named else _usual_scores(table, taken)
    if len(scores) > 1 or choices.multilabel:
        return kind, scores
    [place] = scores.values()
    positive = _saved_positive(table) or (None if choices.positive is None else str(choices.positive))
    if not named and positive is None:
        told = option(kind, table.titles[place])
        raise InputError(f"there is a column for only one class. If there are two classes, give {told}")
    label_place = find_labels(table, choices.label, {place})
    classes = [] if label_place is None else class_names(table.texts(label_place))
    return kind, _two_classes(table, place, classes, positive)


def _layout(table: Table, choices: Choices) -> Layout:
    """The layout, with only the scores and the embedding marked as used."""
    if not table.has_header:
        raise InputError("the header is missing; it needs a title prob_CLASS or logit_CLASS for each class")
    if not len(table):
        raise InputError("there are no rows below the header")
    named = {choices.id, choices.label, choices.split, *choices.groups}
    taken = {place for place, title in enumerate(table.header) if title in named}
    kind, found = _find_scores(table, choices, taken)
    scores = {name: found[name] for name in in_counting_order(list(found))}
    numbered = _columns_matching(table.header, EMBEDDING, set())
    embedding = [numbered[key] for key in sorted(numbered, key=lambda key: int(key[0]))]
    layout = Layout(table, kind, scores, embedding, table.others(embedding))
    layout.use(*scores.values())
    return layout


def _scores(layout: Layout, multilabel: bool) -> np.ndarray:
    """The (N, K) scores. Beside a single column, the other class has the rest of the probability, or the logit 0."""
    places = list(layout.scores.values())
    columns = [place for place in places if place is not None]
    may_rule_out = layout.kind == "logit" and not multilabel
    given = [layout.table.numbers(place, are_scores=True, minus_infinity=may_rule_out) for place in columns]
    if None in places:
        given.insert(places.index(None), 1 - given[0] if layout.kind == "prob" else np.zeros_like(given[0]))
    return np.column_stack(given)


def _refuse_tasks(layout: Layout, name: str | None) -> None:
    """Refuse a column of yes and no for each class, if those show that a row is not one choice.

    The labels of a column `name`, or with a usual title, are believed, unless that is one of those columns.
    """
    table = layout.table
    scores = {place for place in layout.scores.values() if place is not None}
    given = [] if name is None else cells_of(name, ",")
    if len(given) > 1 and plain(name or "") not in map(plain, table.titles):
        raise InputError(f"{option('label')} names one column; for yes/no tasks, give {option('multilabel', True)}")
    if len(scores) < 2 or (name or "").lower() == NONE:
        return
    try:
        places = list(find_task_labels(table, list(layout.scores), scores).values())
        chosen = named_as_usual(table.titles, LABEL_NAMES if name is None else [plain(name)], scores)
        if len(places) < 2 or not set(chosen) <= set(places):
            return
        yeses = np.nansum(read_task_labels(table, places), axis=1)
    except InputError:  # they hold something else
        return
    # Probabilities show by their sum whether they are one choice, and a row without a yes may be unlabelled.
    if yeses.max() > 1 or (layout.kind == "logit" and yeses.min() == 0):
        raise InputError(
            f"the columns {table.listed(places)} look like the labels of several yes/no tasks; give "
            f"{option('multilabel', True)}. If each row has one class, give {option('label')} its column, or none"
        )


def _named_task_labels(layout: Layout, choices: Choices) -> dict[str, int]:
    """The label columns that the user named. Each goes with the task in its title, or else by the order of naming."""
    table = layout.table
    name = str(choices.label)
    whole = plain(name) in map(plain, table.titles)  # a title may hold commas
    places = [find_title(table.titles, one, "label") for one in ([name] if whole else cells_of(name, ","))]
    tasks = list(layout.scores)
    if not len(tasks) == len(places) == len(set(places) - layout.taken):
        raise InputError(
            f"{option('label')} must name a column for each of the tasks {listed(tasks)}, with commas between them"
        )
    titles = [table.titles[place] for place in places]
    by_task = dict(zip(map(plain, _classes_in_titles(titles)), places, strict=True))
    if len(by_task) == len(tasks) and set(by_task) == set(map(plain, tasks)):
        return {task: by_task[plain(task)] for task in tasks}
    if choices.prob or choices.logit:
        tasks = list(_named_scores(table, choices)[1])
    elif len(tasks) > 1:
        raise InputError(
            f"the titles {listed(titles)} do not show which of the tasks {listed(tasks)} each belongs to; "
            f"name the scores in the same order, with {option(layout.kind)}"
        )
    return dict(zip(tasks, places, strict=True))


def _task_labels(layout: Layout, choices: Choices, scores: np.ndarray) -> np.ndarray | None:
    """The (N, T) labels of the tasks. Those of a task without a column are unknown."""
    table = layout.table
    tasks = list(layout.scores)
    if (choices.label or "").lower() == NONE:
        return None
    found = _named_task_labels(layout, choices) if choices.label else find_task_labels(table, tasks, layout.taken)
    remedy = f"{option('label')} names other columns"
    if not found:
        table.source.note("no_labels", f"There is no column label_TASK or TASK, so no label is known; {remedy}.")
        return None
    if missing := [task for task in tasks if task not in found]:
        note = f"There is no column label_TASK or TASK for {listed(missing)}, whose labels are unknown; {remedy}."
        table.source.warn("tasks_without_labels", note)
    places = list(found.values())
    layout.use(*places)
    labels = np.full(scores.shape, np.nan)
    labels[:, [tasks.index(task) for task in found]] = read_task_labels(table, places)
    told = choices.label or all(plain(table.header[place]) != plain(task) for task, place in found.items())
    predicted = scores > (0.5 if layout.kind == "prob" else 0)
    if not told and len(labels) >= ENOUGH_ROWS and predicted.any() and np.array_equal(labels, predicted):
        raise InputError(f"{table.listed(places)} hold the predicted answers in every row; {remedy}, or none")
    return labels


def _labels(layout: Layout, name: str | None, scores: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
    """The labels, and the classes' names as the labels spell them."""
    table = layout.table
    names = list(layout.scores)
    place = find_labels(table, name, layout.taken)
    if place is None:
        if name is None:
            note = f"There is no column label, so every node is unlabelled; {option('label')} names another column."
            table.source.note("no_labels", note)
        return None, names
    title = table.titles[place]
    guessed = name is None and title.lower() != "label"
    layout.use(place)
    try:
        labels, names = read_labels(table.texts(place), names, table.source)
    except RowError as error:
        hint = f". If {title!r} does not hold the labels, give {option('label')} another column, or none"
        hint = hint if guessed else ""
        if re.search(r"[,;|\[]", table.texts(place)[error.row]):
            hint = f". Several labels a row need a column label_TASK each, and {option('multilabel', True)}"
        raise table.fault(error.row, f"the label {error.problem}{hint}") from None
    has_rival = name is None and named_as_usual(table.titles, LABEL_NAMES, layout.taken)
    if (guessed or has_rival) and len(labels) >= ENOUGH_ROWS and np.array_equal(labels, scores.argmax(1)):
        raise InputError(f"{title!r} is the predicted class in every row; say which is true with {option('label')}")
    return labels, names


def _node_numbers(texts: np.ndarray, source: Source) -> np.ndarray:
    """Node numbers stay as they are. Other ids are numbered in their sorted order."""
    distinct, places = np.unique(texts, return_inverse=True)
    ids = np.array(list(map(canonical, distinct)))
    if all(text.isascii() and text.isdecimal() and len(text) < 19 for text in ids):
        return ids.astype(np.int64)[places].reshape(texts.shape)
    note = f"The ids in {' and '.join(ENDS)} were numbered from 0 in their sorted order; reports show those."
    source.note("pair_ids_numbered", note)
    return np.unique(ids, return_inverse=True)[1][places].reshape(texts.shape)


def _about(layout: Layout) -> dict[str, Any]:
    """The arguments of `Predictions` that say what the rows are about. Rows that are nodes need no such column."""
    table = layout.table
    place = layout.find(ABOUT)
    ends = [end for end in map(layout.find, ENDS) if end is not None]
    if place is None and len(ends) < 2:
        return {}
    kinds = {"pairs"} if place is None else {text.strip().lower() for text in set(table.texts(place))}
    if len(kinds) != 1 or not kinds <= {*NOUNS, BIPARTITE}:
        raise InputError(f"the column {ABOUT} must hold one of {', '.join([*NOUNS, BIPARTITE])} in every row")
    [kind] = kinds
    layout.use(place)
    if kind not in ("pairs", BIPARTITE):
        return {"about": kind}
    if len(ends) < 2:
        raise InputError(f"rows that are pairs need their nodes, in the columns {' and '.join(ENDS)}")
    layout.use(*ends)
    texts = np.stack([table.texts(end) for end in ends]).astype(str)
    if (empty := (texts == "").any(0)).any():
        raise table.fault(int(empty.argmax()), "the pair lacks one of its nodes")
    return {"links": Links.of(_node_numbers(texts, table.source), len(table), None, kind == BIPARTITE)}


def _history(layout: Layout, multilabel: bool) -> dict[str, Any]:
    """The arguments that say what was done to the scores."""
    table = layout.table
    if CALIBRATED_BY not in table.header:
        return {}
    place = table.header.index(CALIBRATED_BY)
    rate_place = layout.find(BASE_RATE)
    layout.use(place, rate_place)
    calibrated_by = next(filter(None, table.texts(place)), None)
    if multilabel:
        return {"calibrated_by": calibrated_by}
    if rate_place is not None:
        return {"calibrated_by": calibrated_by, "base_rate": float(table.numbers(rate_place)[0])}
    from ..legacy.predictions import base_rate_in

    return {
        "calibrated_by": calibrated_by,
        "base_rate": base_rate_in(calibrated_by) if len(layout.scores) == 2 else None,
    }


def read_prediction_table(source: Source, choices: Choices) -> tuple[Predictions | MultiLabel, NodeIds, Layout]:
    """The predictions, the ways in which other files may name their rows, and the table that they came from."""
    table = read_table(source, PredictionTable(choices))
    choices = choices.among(table.titles)
    layout = _layout(table, choices)
    scores = _scores(layout, choices.multilabel)
    fields: dict[str, Any] = {f"{layout.kind}s": scores, "groups": {}, "reading": {}}
    if layout.embedding:
        fields["embedding"] = np.column_stack([table.numbers(place, are_scores=True) for place in layout.embedding])

    # What the user named is set aside first, so that no guess takes it.
    for argument, name in (("id", choices.id), ("split", choices.split)):
        if name is not None:
            layout.use(named_by_user(table.titles, name, argument))
    fields |= _about(layout) | _history(layout, choices.multilabel)
    if choices.multilabel:
        fields |= {"labels": _task_labels(layout, choices, scores), "task_names": list(layout.scores)}
    else:
        _refuse_tasks(layout, choices.label)
        fields["labels"], names = _labels(layout, choices.label, scores)
        fields |= {"class_names": names, "positive": _saved_positive(table)}
        layout.scores = dict(zip(names, layout.scores.values(), strict=True))
        layout.use(layout.find(POSITIVE))
    if found := find_split(table, choices.split, layout.taken):
        fields["split"] = found.split()
        fields["reading"]["parts"] = parts_text(fields["split"], found.titles)
        layout.use(*found.columns)
    groups = {name: find_title(table.titles, name, "groups", "group") for name in choices.groups}
    fields["groups"] = {name: table.texts(place) for name, place in groups.items()}
    layout.use(*groups.values())

    nodes = NodeIds.of(table, choices.id, layout.taken)
    if nodes.fault:
        raise nodes.fault
    nodes.settled |= nodes.key.title.lower() == "node"
    if nodes.key.ids is not None:
        layout.use(table.titles.index(nodes.key.title))
    make = MultiLabel if choices.multilabel else Predictions
    try:
        return make(**fields, node_ids=nodes.key.ids, copy=False), nodes, layout
    except RowError as error:
        raise table.fault(error.row, f"the row {error.problem}") from None
