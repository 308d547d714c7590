"""What was read: counts, beside what the reader or the adapter said of its work."""

from typing import Any

from ...core.arrays import UNLABELLED
from ...core.base_rate import other_rate, stated_rate
from ...core.predictions import NOUNS
from ...core.split import parts_of
from ..blocks import Block, Heading, Items
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..wording import counted, listed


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
        counts["groups"] = listed(reading["groups"])
    if reading["calibrated_by"]:
        counts["already calibrated by"] = reading["calibrated_by"]
    return counts


def _joined(count: str, source: str) -> str:
    """A file's reader opens with the same count, which is then said once."""
    if not count or not source:
        return count or source
    return source if source.split()[0].rstrip(",") == count.split()[0].rstrip(",") else f"{count} ({source})"


def _lines(results: Results) -> list[str]:
    """A line for each topic: its counts, and how it was read."""
    counts = _counts(results.reading)
    sources = results.reading["source"]
    texts = {topic: _joined(counts.get(topic, ""), sources.get(topic, "").strip()) for topic in counts | sources}
    return [f"{topic.capitalize()}: {text}" for topic, text in texts.items()]


def _notes(results: Results) -> list[str]:
    return [f"Note: {note}" for note in results.notes]


def _page(results: Results) -> list[Block]:
    return [Heading("What was read"), Items(_lines(results) + _notes(results))]


def _text(results: Results) -> list[str]:
    return ["What was read:", *(f"  {line}" for line in _lines(results)), *_notes(results)]


SECTION = Section(name="what was read", measure=_measure, page=_page, text=_text)
