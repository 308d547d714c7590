"""The report's sections. Each turns results into blocks for the page, and into shorter lines for `print`."""

from functools import partial
from typing import Any

import pandas as pd

from .. import plots
from ..metrics.verdict import BUDGET
from . import page
from .page import Aside, Block, Cell, Code, Items, PageTable, Picture, Section, SideBySide
from .results import Results
from .verdict import LEAST_NODES, advice, commands, rate_is_off
from .wording import METRICS, change, counted, in_a_list, interval, p_value, percent, points, score, short, span

CLASSES_ON_PAGE = 8
REGIONS_ON_PAGE = 8
REGIONS_IN_TEXT = 3
GROUPS_ON_PAGE = 20
GROUPS_IN_TEXT = 5

ABSENT = Section()
# For each metric, the key of what a calibrated model would score.
FLOORS = {"accuracy": "confidence", "ece": "ece_floor", "nll": "nll_floor", "brier": "brier_floor"}
PAIRED = "The ranges are 95 % intervals for the paired difference. For accuracy and ECE it is in points."
QUESTIONS = {
    "overall": "Does accuracy match confidence?",
    "classes": "Does each class occur as often as its probabilities say?",
    "local": "Is the error the same all over the embedding?",
    "regions": "Does accuracy match confidence in every named region?",
}
# Each factor's axis and caption.
FACTORS = {
    "distance": ("hops to a training node", "5 stands for five or more."),
    "relative_confidence": ("confidence minus neighbours'", "To the right, a node is surer than its neighbours."),
    "homophily": (
        "homophily",
        "To the right, more neighbours share the true label. Even a calibrated model (dashed) falls.",
    ),
}


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _what_to_do(results: Results) -> Section:
    paragraphs = advice(results)
    code = commands(results)
    text = [results.verdict, "", "What to do:", *paragraphs, *_indented(code)]
    return Section("What to do", [*paragraphs, Code(code)], text)


def _counts(results: Results) -> dict[str, str]:
    reading = results.reading
    parts = [f"{count:,} {part}" for part, count in (reading["parts"] or {}).items()]
    counts = {
        "rows": f"{reading['rows']:,}, of which {reading['labelled']:,} labelled",
        "parts": ", ".join(parts) or "no split",
        "scored": f"{counted(reading['scored'], results.row)}, with {reading['classes']:,} classes",
    }
    if results.about != "graphs":
        counts["edges"] = "none" if reading["edges"] is None else f"{reading['edges']:,} distinct and undirected"
    for topic in ("embedding", "features"):
        if reading[topic] is not None:
            counts[topic] = counted(reading[topic], "column")
    if reading["groups"]:
        counts["groups"] = in_a_list(reading["groups"])
    if reading["calibrated_by"]:
        counts["already calibrated by"] = reading["calibrated_by"]
    return counts


def _what_was_read(results: Results) -> Section:
    """A line for each topic, with its counts and how it was read; then the notes."""
    texts = _counts(results)
    sources = results.reading["source"]
    # Some sources need no count beside them: there is nothing to count, or a file's reader has done so.
    # Only that reader describes the rows. In a saved file with a model, the other topics are an adapter's.
    alone = {"edges"} if results.reading["edges"] is None else set()
    if "rows" in sources:
        alone |= {"rows"} if "model" in sources else {"rows", "parts", "features"}
    for topic, source in sources.items():
        if topic not in texts or topic in alone:
            texts[topic] = source
        elif source:
            texts[topic] += f" ({source})"
    lines = [f"{topic.capitalize()}: {text}" for topic, text in texts.items()]
    notes = [f"Note: {note}" for note in results.notes]
    return Section("What was read", [Items(lines + notes)], ["What was read:", *_indented(lines), *notes])


def _scores(results: Results) -> Section:
    metrics = results.metrics
    heading = f"Scores on {counted(metrics['nodes'], results.row)}"
    text = [f"{heading} (in brackets, if it were calibrated):"]
    rows = []
    for metric, (name, meaning) in METRICS.items():
        observed = score(metric, metrics[metric])
        floor = score(metric, metrics[FLOORS[metric]])
        band = span(metrics["ece_low"], metrics["ece_high"]) if metric == "ece" else ""
        rows.append([Cell(name, meaning), Cell(observed), Cell(floor, band)])
        text.append(f"  {name} {observed} ({floor}): {meaning}")
    how = "The last column is what the same probabilities score if they are true; the range holds 95 % of cases."
    table = PageTable(["Metric", "Observed", "If calibrated"], rows, how)
    caption = (
        f"{results.about.capitalize()} in {metrics['bins']} bins of confidence, with 95 % intervals. Above the "
        f"diagonal is under-confident, and below it over-confident. Grey bars count the {results.about}."
    )
    description = "Accuracy against confidence, bin by bin"
    picture = Picture(lambda figure: plots.reliability(results.reliability, figure.subplots()), description, caption)
    return Section(heading, [SideBySide([table, picture])], text)


def _differences_table(differences: dict[str, Any], first: str, second: str, how: str) -> PageTable:
    """`differences` is the table of `compare`, by metric and then by column."""
    rows = []
    for metric, (name, _) in METRICS.items():
        row = differences[metric]
        difference = Cell(change(metric, row["difference"]), interval(metric, row))
        rows.append([Cell(name), Cell(score(metric, row["a"])), Cell(score(metric, row["b"])), difference])
    return PageTable(["Metric", first, second, "Change"], rows, how)


def _comparison(results: Results) -> Section:
    if results.comparison is None:
        return ABSENT
    clear: dict[str, list[str]] = {"better": [], "worse": []}
    lines = []
    for metric, (name, _) in METRICS.items():
        row = results.comparison["metrics"][metric]
        difference = f"{change(metric, row['difference'])}, {interval(metric, row, '95 % interval ')}"
        lines.append(f"  {name}: {score(metric, row['b'])} against {score(metric, row['a'])} ({difference})")
        if row["low"] > 0 or row["high"] < 0:
            gained = row["difference"] > 0 if metric == "accuracy" else row["difference"] < 0
            clear["better" if gained else "worse"].append("accuracy" if metric == "accuracy" else name)
    other = f"the other model ({short(name)})" if (name := results.comparison["name"]) else "the other model"
    finding = ", but ".join(f"{word} in {in_a_list(names)}" for word, names in clear.items() if names)
    summary = f"No difference from {other} is beyond chance."
    if finding:
        summary = f"Compared with {other}, this one is {finding}."
    how = f"{PAIRED} Each is a test on its own, and none covers what another training seed would give."
    table = _differences_table(results.comparison["metrics"], "Other", "This", how)
    return Section("Against the other model", [summary, table], [summary, *lines])


def _positive_class(results: Results) -> Section:
    binary = results.binary
    if binary is None:
        return ABSENT
    metrics = [
        ("Base rate", percent(binary["base_rate"]), f"the share of {results.about} that are positive"),
        ("Mean prediction", percent(binary["mean_probability"]), "the mean P(positive), which should match it"),
    ]
    if binary["auroc"] is not None:
        meaning = "the chance that a positive ranks above a negative; 0.5 is guessing"
        metrics.append(("AUROC", f"{binary['auroc']:.3f}", meaning))
    if binary["recall"] is not None:
        meaning = f"it finds {binary['found']:,} of {binary['positives']:,} positives"
        metrics.append(("Recall", percent(binary["recall"]), meaning))
    if binary["precision"] is not None:
        meaning = f"{binary['found']:,} of the {binary['flagged']:,} {results.about} that it calls positive are so"
        metrics.append(("Precision", percent(binary["precision"]), meaning))
    table = PageTable(["Metric", "Observed"], [[Cell(name, meaning), Cell(value)] for name, value, meaning in metrics])
    caption = f"Below the diagonal, the model overstates the chance of a positive. Grey bars count the {results.about}."
    draw = partial(page.draw_positives, binary["reliability"], results.about)
    picture = Picture(draw, "The rate of positives against P(positive), bin by bin", caption, (3.7, 4.3))
    positive = short(binary["positive"])
    text = [f"The positive class is {positive}:", *(f"  {name} {value}: {meaning}" for name, value, meaning in metrics)]
    return Section(f"The positive class: {positive}", [SideBySide([table, picture])], text)


def _class_fault(row: pd.Series) -> str:
    if rate_is_off(row):
        return "Too likely." if row["probability"] > row["rate"] else "Too unlikely."
    return f"Where it gets about {percent(row['band_probability'])}, its rate is {percent(row['band_rate'])}."


def _classes(results: Results) -> Section:
    if results.binary is not None:
        return ABSENT
    shown = results.by_class.sort_values("p_value", kind="stable").head(CLASSES_ON_PAGE).sort_index()
    rows = []
    for _, row in shown.iterrows():
        fault = _class_fault(row) if row["rejected"] else ""
        expected = Cell(percent(row["probability"]), span(row["low"], row["high"]))
        rows.append([Cell(row["class"], fault), expected, Cell(percent(row["rate"]))])
    how = "If the probabilities are true, a class's rate lies in the grey range 95 % of the time."
    if len(shown) < len(results.by_class):
        how += f" These are the {len(shown)} of {len(results.by_class)} classes that fit worst."
    return Section("Classes", [PageTable(["Class", "Mean probability", "True rate"], rows, how)])


def _tests(results: Results) -> Section:
    if results.metrics["nodes"] < LEAST_NODES:
        return ABSENT
    rows = []
    for name, test in results.tests.items():
        evidence = "by intervals" if test["p_value"] is None else p_value(test["p_value"])
        answer = "no" if test["rejected"] else "no fault found"
        rows.append([Cell(QUESTIONS[name]), Cell(evidence, f"level {test['level']:g}"), Cell(answer)])
    how = (
        "A p-value is the chance that a calibrated model looks this bad, and counts as a fault at or under its level. "
        f"The levels add up to at most {percent(sum(BUDGET.values()), 0)}, the chance of faulting a calibrated model."
    )
    text = []
    if results.edge_correlation is not None:
        pairs = results.about == "pairs"
        where, who = ("of pairs that share a node", "they") if pairs else ("along edges", "neighbours")
        text.append(
            f"The correlation of errors {where} is {results.edge_correlation:.2f} (0 if {who} err independently). "
            "It is no fault in itself, and the tests allow for it."
        )
    table = PageTable(["Question", "p-value", "Answer"], rows, how)
    return Section("The tests behind the verdict", [table, *text], text)


def _shown_regions(results: Results) -> pd.DataFrame:
    """Numbered from 1. Those with an error of their own come first: the others only repeat the overall error."""
    shown = results.regions.sort_values("beyond_global", ascending=False, kind="stable").head(REGIONS_ON_PAGE)
    return shown.set_axis(range(1, len(shown) + 1))


def _local_error(results: Results) -> Section:
    local = results.local
    if local is None or results.map is None:
        return ABSENT
    rows = results.about
    if results.rejected("local"):
        size = f"{points(local['rms'])} (95 % interval {100 * local['low']:.1f} to {100 * local['high']:.1f})"
        finding = f"Beyond any overall error, similar {rows} share errors of about {size}."
    elif results.regions["beyond_global"].any():
        finding = (
            f"Some named regions have an error of their own, though similar {rows} in general share none that shows."
        )
    else:
        finding = f"No local error was found, though one of up to {points(local['high'])} could be missed."
    lce = local["lce"]
    meaning = (
        f"local calibration error: the gap between confidence and accuracy among about {local['ess']:g} {rows} that "
        "are similar in the embedding and in confidence"
    )
    floor = Cell(percent(lce["floor"]), span(lce["low"], lce["high"]))
    cells = [Cell("LCE", meaning), Cell(percent(lce["observed"])), floor]
    how = f"LCE adds up the overall error, the local error and the noise of so few {rows}, so the verdict ignores it."
    table = PageTable(["Metric", "Observed", "If calibrated"], [cells], how)
    caption = (
        f"Each dot is a {results.row}, placed by its embedding and coloured by the error around it, less the overall "
        "error. Single dots are noisy: look for patches. Far outliers are pulled in."
    )
    if len(results.regions):
        caption += " A number marks the middle of one of the regions below, if it lies in one place."
    draw = partial(page.draw_map, *results.map, results.map_nodes, _shown_regions(results))
    picture = Picture(draw, "The embedding, coloured by local error", caption)
    return Section("Local error", [finding, SideBySide([picture, table])], [finding])


def _region_row(name: str, detail: str, region: Any) -> list[Cell]:
    accuracy = Cell(percent(region.accuracy), span(region.low, region.high))
    return [Cell(name, detail), Cell(percent(region.confidence)), accuracy]


def _region_maps(results: Results, shown: pd.DataFrame) -> list[Block]:
    if results.map is None:
        return []
    pictures = []
    for first in range(0, len(shown), page.MAPS_IN_ROW):
        some = shown.iloc[first : first + page.MAPS_IN_ROW]
        draw = partial(page.draw_regions, results.map[0], results.map_nodes, some)
        description = f"The map, with the {results.about} of regions {some.index[0]} to {some.index[-1]} in colour"
        pictures.append(Picture(draw, description, size=(3.7, 1.25)))
    return [SideBySide(pictures), Aside("Each region on the map: red is over-confident, and blue under-confident.")]


def _worst_regions(results: Results) -> Section:
    if results.regions.empty:
        return Section("Worst regions", ["No region's accuracy differs from its confidence by more than chance."])
    shown = _shown_regions(results)
    rows = []
    lines = []
    for region in shown.itertuples():
        ids = ", ".join(short(str(name)) for name in region.examples)
        members = f"{counted(region.size, results.row)}, such as {ids}"
        kind = "Has an error of its own" if region.beyond_global else "The overall or a class's error could explain it"
        rows.append(_region_row(f"({region.Index}) {region.region}", f"{kind}. {members}.", region))
        means = f"confidence {percent(region.confidence, 0)}, accuracy {percent(region.accuracy, 0)}"
        lines.append(f"  {region.region}: {means}; {members}")
    how = (
        f"{len(shown)} of the {len(results.regions)} found. Regions overlap, and the intervals are widened for the "
        f"number of regions examined. report.node_table(), or --nodes FILE.csv, gives all {results.about} of every "
        "region."
    )
    table = PageTable(["Region", "Confidence", "Accuracy"], rows, how)
    title = f"Worst regions (report.node_table(), or --nodes FILE.csv, gives their {results.about}):"
    return Section("Worst regions", [table, *_region_maps(results, shown)], [title, *lines[:REGIONS_IN_TEXT]])


def _groups(results: Results) -> Section:
    groups = results.groups
    if groups.empty:
        return ABSENT
    rows = []
    lines = []
    for group in groups.head(GROUPS_ON_PAGE).itertuples():
        side = "over-confident" if group.confidence > group.accuracy else "under-confident"
        cause = "an error of its own" if group.beyond_global else "which the overall error could explain"
        state = f"{side}, {cause}" if group.found else "no fault found"
        rows.append(_region_row(group.region, f"{counted(group.size, results.row)}: {state}", group))
        if group.beyond_global:
            lines.append(f"  {group.region}: {state}")
    summary = f"Your groups: {len(groups):,} tested, {groups['beyond_global'].sum():,} with an error of their own."
    how = f"{summary} A group is off if its confidence lies outside the interval of its accuracy."
    if len(groups) > GROUPS_ON_PAGE:
        how += f" These are the {GROUPS_ON_PAGE} that fit worst; report.groups and the JSON have all."
    table = PageTable(["Group", "Confidence", "Accuracy"], rows, how)
    return Section("Your groups", [table], [summary, *lines[:GROUPS_IN_TEXT]])


def _graph_factors(results: Results) -> Section:
    if not results.factors:
        return ABSENT
    pictures = []
    for factor, curve in results.factors.items():
        axis, caption = FACTORS[factor]
        draw = partial(page.draw_factor, curve, axis)
        pictures.append(Picture(draw, f"Over-confidence by {axis}", caption, (2.8, 2.4)))
    how = "Over-confidence is confidence minus accuracy. A calibrated model stays in the grey band 95 % of the time."
    return Section("Along the graph", [Aside(f"{how} These curves are no part of the verdict."), SideBySide(pictures)])


def _recalibrated(results: Results) -> Section:
    if results.recommendation is None or results.recommendation["gain"] is None:
        return ABSENT
    table = _differences_table(results.recommendation["gain"], "Before", "After", PAIRED)
    return Section("Before and after recalibrating", [table])


def _acceptance(results: Results) -> Section:
    found = results.acceptance
    if found is None:
        return ABSENT
    rows = []
    shares = []
    for level in found["levels"]:
        if level["accepted"]:
            share = Cell(percent(level["accepted"], 0))
            wrong = Cell(percent(level["wrong"]))
        else:
            needed = level["labels_needed"]
            share = Cell("none", f"needs {needed} labels" if found["labels"] < needed else "")
            wrong = Cell("")
        rows.append([Cell(percent(level["error"], 0)), share, wrong])
        shares.append(f"{share.text} ({share.detail})" if share.detail else share.text)
    labels = f"{found['labels']:,} {found['part']} labels"
    how = "Each bound is for all such rows together, and not for one batch. "
    how += f"It holds with {percent(found['confidence'], 0)} confidence, from {labels}"
    how += "." if found["part"] == "calib" else "; less surely if those stopped the model."
    if found["score"] == "auto":
        how += " gu.Acceptance and gnncal decide make the rule."
    else:
        how += " This ranks by the model's confidence. gu.Acceptance and gnncal decide use more evidence."
    table = PageTable(["Allowed error", "Accepted", "Wrong among those"], rows, how)
    text = f"At 1, 5 and 10 % error, this share can be accepted: {in_a_list(shares)}. {how}"
    return Section("What can be accepted", [table], [text])


def _closing(results: Results) -> Section:
    """What was left out, and where the report comes from."""
    subject = f" of {results.name}" if results.name else ""
    origin = f"Audit{subject} by gnncal {results.version}, with seed {results.seed}."
    missing = Items([f"{part.capitalize()}. {remedy}" for part, remedy in results.left_out.items()])
    text = [f"Left out: {part}. {remedy}" for part, remedy in results.left_out.items()]
    return Section("Left out" if text else "", [missing, Aside(origin)], [*text, origin])


# In the order in which they are shown.
SECTIONS = (
    *(_what_to_do, _what_was_read, _scores, _comparison, _positive_class, _classes, _tests),
    *(_local_error, _worst_regions, _groups, _graph_factors, _recalibrated, _acceptance, _closing),
)
