"""What was read: counts, beside what the reader or the adapter said of its work."""

from typing import Any

from ...arrays import UNLABELLED
from ...split import PARTS
from ..blocks import Block, Heading, Items
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..wording import counted, listed


def _measure(subject: Subject, results: Results) -> None:
    pred = subject.given
    adjacency = pred.context.adjacency
    results.reading = {
        "rows": len(pred.labels),
        "labelled": int((pred.labels != UNLABELLED).sum()),
        "classes": len(pred.class_names),
        "parts": None if pred.split is None else {part: int(getattr(pred.split, part).sum()) for part in PARTS},
        "scored": int(subject.pred.mask().sum()),
        "edges": None if adjacency is None else adjacency.nnz // 2,
        "embedding": None if pred.embedding is None else pred.embedding.shape[1],
        "features": None if pred.features is None else pred.features.shape[1],
        "groups": list(pred.groups),
        "calibrated_by": pred.calibrated_by,
        "source": dict(pred.reading),
    }
    if adjacency is not None:
        results.reading["source"].setdefault("edges", "matched by row number")


def _counts(reading: dict[str, Any]) -> dict[str, str]:
    counts = {
        "rows": f"{reading['rows']:,}, of which {reading['labelled']:,} labelled, for {reading['classes']} classes"
    }
    parts = [f"{count:,} {part}" for part, count in (reading["parts"] or {}).items()]
    counts["parts"] = f"{', '.join(parts) or 'no split'}; {reading['scored']:,} scored"
    counts["edges"] = "none given" if reading["edges"] is None else f"{reading['edges']:,} distinct and undirected"
    for topic in ("embedding", "features"):
        if reading[topic] is not None:
            counts[topic] = counted(reading[topic], "column")
    if reading["groups"]:
        counts["groups"] = listed(reading["groups"])
    if reading["calibrated_by"]:
        counts["already calibrated by"] = reading["calibrated_by"]
    return counts


def _lines(results: Results) -> list[str]:
    """A line for each topic: its counts, and in brackets how it was read."""
    counts = _counts(results.reading)
    source = results.reading["source"]
    lines = []
    for topic, text in (counts | {topic: source[topic] for topic in source if topic not in counts}).items():
        how = f" ({source[topic]})" if topic in counts and topic in source else ""
        lines.append(f"{topic[:1].upper()}{topic[1:]}: {text}{how}")
    return lines


def _notes(results: Results) -> list[str]:
    return [f"Note: {note}" for note in results.notes]


def _page(results: Results) -> list[Block]:
    lines = _lines(results) if results.reading else []
    return [Heading("What was read"), Items(lines + _notes(results))]


def _text(results: Results) -> list[str]:
    lines = ["What was read:", *(f"  {line}" for line in _lines(results))] if results.reading else []
    return lines + _notes(results)


SECTION = Section(name="what was read", measure=_measure, page=_page, text=_text)
