"""What went into the audit: what was read, with the notes on it; and at the report's end, what was left out."""

from typing import Any

from ...core.arrays import UNLABELLED
from ...core.base_rate import other_rate, stated_rate
from ...core.notes import Note
from ...core.predictions import NOUNS
from ...core.split import parts_of
from ..page import Aside, Block, Heading, Items
from ..sanity import notes_on_copies
from ..section import Results, Section
from ..subject import Subject
from ..wording import counted, in_a_list


def _measure(subject: Subject, results: Results) -> None:
    pred = subject.given
    adjacency = pred.context.adjacency
    if pred.links is not None and pred.links.seen is not None:
        adjacency = pred.links.graph
    split = pred.split
    results.reading = {
        "about": pred.about,
        "rows": len(pred.labels),
        "labelled": int((pred.labels != UNLABELLED).sum()),
        "classes": len(pred.class_names),
        "parts": None if split is None else {part: int(getattr(split, part).sum()) for part in parts_of(split)},
        "scored": int(subject.pred.mask().sum()),
        "edges": None if adjacency is None else adjacency.nnz // 2,
        "embedding": None if pred.embedding is None else pred.embedding.shape[1],
        "features": None if pred.features is None else pred.features.shape[1],
        "groups": list(pred.groups),
        "calibrated_by": pred.calibrated_by,
        "stated_rate": stated_rate(pred),
        "other_rate": other_rate(subject.pred, "test"),
        "source": dict(pred.reading),
    }
    if pred.links is not None and adjacency is not None:
        results.reading["source"]["edges"] = "those that the model saw"
    elif adjacency is not None:
        results.reading["source"].setdefault("edges", "matched by row number")

    results.notes += notes_on_copies(subject.pred)
    if doubt := subject.suspect_labels:
        results.more["suspect_labels"] = doubt
        results.notes.append(Note("suspect_labels", "The labels do not seem to fit the classes of the scores."))


def _counts(reading: dict[str, Any]) -> dict[str, str]:
    parts = [f"{count:,} {part}" for part, count in (reading["parts"] or {}).items()]
    counts = {
        "rows": f"{reading['rows']:,}, of which {reading['labelled']:,} labelled",
        "parts": ", ".join(parts) or "no split",
        "scored": f"{counted(reading['scored'], NOUNS[reading['about']])}, with {reading['classes']:,} classes",
        "edges": "none" if reading["edges"] is None else f"{reading['edges']:,} distinct and undirected",
    }
    if reading["about"] == "graphs":
        del counts["edges"]
    for topic in ("embedding", "features"):
        if reading[topic] is not None:
            counts[topic] = counted(reading[topic], "column")
    if reading["groups"]:
        counts["groups"] = in_a_list(reading["groups"])
    if reading["calibrated_by"]:
        counts["already calibrated by"] = reading["calibrated_by"]
    return counts


def _counted_by_reader(reading: dict[str, Any]) -> set[str]:
    """The topics whose source needs no count beside it: there is nothing to count, or a file's reader has done so.

    Only that reader describes the `rows`. In a saved file with a `model`, the other topics are an adapter's.
    """
    topics = {"edges"} if reading["edges"] is None else set()
    if "rows" in reading["source"]:
        topics |= {"rows"} if "model" in reading["source"] else {"rows", "parts", "features"}
    return topics


def _lines(results: Results) -> list[str]:
    """A line for each topic: its counts, and how it was read."""
    texts = _counts(results.reading)
    counted_already = _counted_by_reader(results.reading)
    for topic, source in results.reading["source"].items():
        if topic not in texts or topic in counted_already:
            texts[topic] = source
        elif source:
            texts[topic] += f" ({source})"
    return [f"{topic.capitalize()}: {text}" for topic, text in texts.items()]


def _notes(results: Results) -> list[str]:
    return [f"Note: {note}" for note in results.notes]


def _reading_page(results: Results) -> list[Block]:
    return [Heading("What was read"), Items(_lines(results) + _notes(results))]


def _reading_text(results: Results) -> list[str]:
    return ["What was read:", *(f"  {line}" for line in _lines(results)), *_notes(results)]


READING = Section(name="what was read", measure=_measure, page=_reading_page, text=_reading_text)


def _origin(results: Results) -> str:
    subject = f" of {results.name}" if results.name else ""
    return f"Audit{subject} by gnncal {results.version}, with seed {results.seed}."


def _closing_page(results: Results) -> list[Block]:
    missing = [f"{part.capitalize()}. {remedy}" for part, remedy in results.left_out.items()]
    left_out: list[Block] = [Heading("Left out"), Items(missing)] if missing else []
    return [*left_out, Aside(_origin(results))]


def _closing_text(results: Results) -> list[str]:
    return [*(f"Left out: {part}. {remedy}" for part, remedy in results.left_out.items()), _origin(results)]


CLOSING = Section(name="left out", page=_closing_page, text=_closing_text)
