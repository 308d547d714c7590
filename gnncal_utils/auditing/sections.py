"""The report's sections. Each turns results into blocks for the page, and into shorter lines for `print`."""

from functools import partial
from typing import Any

import pandas as pd

from .. import plots
from ..metrics.verdict import BUDGET
from . import page
from .advice import MOST_STEPS, Step, steps
from .page import Aside, Block, Cell, Code, Items, PageTable, Picture, Section, SideBySide, Steps
from .results import Results
from .verdict import COARSEST, LEAST_NODES, rate_is_off, too_rare
from .wording import (
    METHODS,
    METRICS,
    change,
    counted,
    in_a_list,
    interval,
    p_value,
    percent,
    points,
    score,
    short,
    span,
)

CLASSES_ON_PAGE = 8
REGIONS_ON_PAGE = 8
REGIONS_IN_TEXT = 3
GROUPS_ON_PAGE = 20
GROUPS_IN_TEXT = 5
TASKS_ON_PAGE = 50
TASKS_IN_TEXT = 15

ABSENT = Section()
ERRORS = {"overall": "the overall error", "classes": "the error in the classes", "local": "the local error"}
FLOOR = "what chance alone gives a calibrated model"
PAIRED = "The ranges are 95 % intervals for the paired difference. For accuracy and ECE it is in points."
QUESTIONS = {
    "overall": "Do the probabilities come true as often as they say?",
    "classes": "Does each class occur as often as its probabilities say?",
    "groups": "Is the positive class as common as predicted in each of your groups?",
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


def _numbered(some: list[Step]) -> list[str | Code]:
    lines: list[str | Code] = []
    for number, step in enumerate(some, 1):
        lines += [f"  {number}. {step.text}", Code(step.code)] if step.code else [f"  {number}. {step.text}"]
    return lines


def _overview(results: Results) -> Picture:
    axes = ("how sure the model is (%)", "how often it is right (%)")
    subject = ""
    if results.binary or results.tasks is not None:
        axes = ("probability that the model gives (%)", "how often it comes true (%)")
        subject = f"For class {short(results.binary['positive'])}. " if results.binary else "The worst tasks. "
    size = results.metrics["nodes"] // len(next(iter(results.overview.values())))
    caption = f"{subject}Below the dashed line the model claims too much, and above it too little."
    if size < 100 or "too_few_nodes" in results.findings:
        caption += " Chance alone can move these points far."
    draw = partial(page.draw_overview, results.overview, *axes)
    return Picture(draw, "What the model says against what happens", caption, (3.5, 3.3))


def _what_to_do(results: Results) -> Section:
    first = steps(results)[:MOST_STEPS]
    text = [results.verdict, "", "What to do:", *_numbered(first)]
    return Section("What to do", [SideBySide([Steps(first), _overview(results)])], text)


def _further_steps(results: Results) -> Section:
    rest = steps(results)[MOST_STEPS:]
    return Section("After that", [Steps(rest)], ["After that:", *_numbered(rest)]) if rest else ABSENT


def _counts(results: Results) -> dict[str, str]:
    reading = results.reading
    parts = [f"{count:,} {part}" for part, count in (reading["parts"] or {}).items()]
    counts = {
        "rows": f"{reading['rows']:,}, of which {reading['labelled']:,} labelled",
        "parts": ", ".join(parts) or "no split",
        "scored": f"{counted(reading['scored'], results.row)}, with {reading['classes']:,} classes",
    }
    if results.tasks is not None:
        counts["scored"] = f"{counted(reading['scored'], results.row)}, in {counted(reading['tasks'], 'yes/no task')}"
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


def _of_positive_class(binary: dict[str, Any], rows: str) -> list[tuple[str, str, str]]:
    """Each score's name, value and meaning."""
    scores = [
        ("True rate", percent(binary["base_rate"]), f"the share of {rows} that are positive"),
        ("Predicted rate", percent(binary["mean_probability"]), "the mean P(positive), which should match it"),
    ]
    if binary["recall"] is not None:
        meaning = f"at a threshold of 50 %, it finds {binary['found']:,} of {counted(binary['positives'], 'positive')}"
        scores.append(("Recall", percent(binary["recall"]), meaning))
    if binary["precision"] is not None:
        meaning = f"{binary['found']:,} of the {binary['flagged']:,} {rows} that it calls positive are so"
        scores.append(("Precision", percent(binary["precision"]), meaning))
    if binary["auroc"] is not None:
        meaning = "the chance that a positive ranks above a negative; 0.5 is guessing"
        scores.append(("AUROC", f"{binary['auroc']:.3f}", meaning))
    return scores


def _diagram(results: Results) -> Picture:
    rows = results.about
    how = f"{results.metrics['bins']} bins of equal width, with 95 % intervals. Grey bars count the {rows}."
    if results.binary:
        draw = partial(page.draw_positives, results.binary["reliability"], rows)
        return Picture(draw, "The rate of positives against P(positive), bin by bin", how, (3.7, 4.3))
    description = "Accuracy against confidence, bin by bin"
    return Picture(lambda figure: plots.reliability(results.reliability, figure.subplots()), description, how)


def _scores(results: Results) -> Section:
    """Only ECE stands beside a floor. Calibrating changes the probabilities, so no other score has one."""
    errors = results.errors
    heading = f"Scores on {counted(results.metrics['nodes'], results.row)}"
    name, meaning = METRICS["ece"]
    scores = []
    if results.binary:
        heading += f", where {short(results.binary['positive'])} is the positive class"
        meaning = "the average error of the probabilities: how far P(positive) lies from the true rate"
        scores = _of_positive_class(results.binary, results.about)
    scores += [
        (name, percent(errors["ece"]), meaning),
        (
            "Its floor",
            percent(errors["ece_floor"]),
            f"{FLOOR}; 19 times in 20 it is under {percent(errors['ece_high'])}",
        ),
    ]
    for metric in ("accuracy", "nll", "brier"):
        scores.append((METRICS[metric][0], score(metric, results.metrics[metric]), METRICS[metric][1]))
    table = PageTable(["Metric", "Observed"], [[Cell(name, meaning), Cell(value)] for name, value, meaning in scores])
    text = [f"{heading}:", *(f"  {name} {value}: {meaning}" for name, value, meaning in scores)]
    return Section(heading, [SideBySide([table, _diagram(results)])], text)


def _differences(differences: dict[str, Any]) -> dict[str, list[Cell]]:
    """A table's row for each metric. `differences` is the table of `compare`, by metric and then by column."""
    rows = {}
    for metric, (name, _) in METRICS.items():
        row = differences[metric]
        difference = Cell(change(metric, row["difference"]), interval(metric, row))
        rows[metric] = [Cell(name), Cell(score(metric, row["a"])), Cell(score(metric, row["b"])), difference]
    return rows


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
    if results.binary:
        lines.append(top_label := "Here ECE is that of the predicted class, and not of the positive one.")
        how += f" {top_label}"
    rows = list(_differences(results.comparison["metrics"]).values())
    table = PageTable(["Metric", "Other", "This", "Change"], rows, how)
    return Section("Against the other model", [summary, table], [summary, *lines])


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


def _passed(results: Results, test: str) -> str:
    """The answer of a test that found nothing. That means little if it could have missed a large error."""
    coarse = "too_few_nodes" in results.findings or results.errors["ece_high"] > COARSEST
    if test == "local" and results.local is not None:
        coarse = coarse or results.local["high"] > COARSEST
    return "cannot tell" if coarse else "no fault found"


def _tests(results: Results) -> Section:
    if results.metrics["nodes"] < LEAST_NODES:
        return ABSENT
    rows = []
    for name, test in results.tests.items():
        evidence = "by intervals" if test["p_value"] is None else p_value(test["p_value"])
        answer = "no" if test["rejected"] else _passed(results, name)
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
    elif _passed(results, "local") == "cannot tell":
        finding = (
            f"The tests cannot tell whether there is a local error: one of {points(local['high'])} could be missed."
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
    table = PageTable(["Metric", "Observed", "Floor"], [cells], f"The floor is {FLOOR}. {how}")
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
        if "regions" not in results.tests or _passed(results, "regions") == "cannot tell":
            return Section("Worst regions", ["The tests cannot tell whether some region is off."])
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


def _group_by_confidence(group: Any) -> tuple[str, list[Cell]]:
    """What the tests say of a group, and its two figures."""
    side = "over-confident" if group.confidence > group.accuracy else "under-confident"
    state = f"{side}, {'an error of its own' if group.beyond_global else 'which the overall error could explain'}"
    if not group.found:
        state = "cannot tell" if group.high - group.low > 2 * COARSEST else "no fault found"
    return state, _region_row("", "", group)[1:]


def _group_by_rate(group: Any) -> tuple[str, list[Cell]]:
    off = not group.rate_low <= group.probability <= group.rate_high
    state = f"predicted too {'high' if group.probability > group.rate else 'low'}"
    if group.beyond_global and not group.rate_low <= group.usual_rate <= group.rate_high:
        state = f"STANDS OUT: at such probabilities, the usual group has a true rate of {percent(group.usual_rate)}"
    elif group.found and not off:
        state = "its rate holds, but its confidence does not match its accuracy"
    elif group.found:
        state += ", an error of its own" if group.beyond_global else ", which the overall error could explain"
    elif off or group.rate_high - group.rate_low > 2 * COARSEST or too_rare(group.size, group.probability, group.rate):
        state = "cannot tell"
    else:
        state = "no fault found"
    return state, [Cell(percent(group.probability)), Cell(percent(group.rate), span(group.rate_low, group.rate_high))]


def _groups(results: Results) -> Section:
    groups = results.groups
    if groups.empty:
        return ABSENT
    by_rate = "rate" in groups
    titles = ["Predicted rate", "True rate"] if by_rate else ["Confidence", "Accuracy"]
    rows = []
    lines = []
    for group in groups.head(GROUPS_ON_PAGE).itertuples():
        state, figures = _group_by_rate(group) if by_rate else _group_by_confidence(group)
        name = f"{group.region}, in {group.task}" if "task" in groups else group.region
        rows.append([Cell(name, f"{counted(group.size, results.row)}: {state}"), *figures])
        lines.append(f"  {name}: {titles[0].lower()} {figures[0].text}, {titles[1].lower()} {figures[1].text}; {state}")
    summary = f"Your groups: {len(groups):,} tested, {groups['beyond_global'].sum():,} with an error of their own."
    how = "A group is off if its confidence lies outside the interval of its accuracy."
    if by_rate:
        how = "The grey range is a 95 % interval. The tests ask for more, since there are several groups."
    if len(groups) > GROUPS_ON_PAGE:
        how += f" These are the {GROUPS_ON_PAGE} that fit worst; report.groups and the JSON have all."
    table = PageTable(["Group", *titles], rows, f"{summary} {how}")
    return Section("Your groups", [table], [summary, *lines[:GROUPS_IN_TEXT]])


def _task_state(task: Any) -> str:
    if not task.nodes:
        return "Cannot tell: it has no test label."
    states = {"calibrated": "No fault found.", "too_few_nodes": "Cannot tell."}
    state = states.get(task.finding, f"Miscalibrated: {task.error}.")
    return f"{state} It finds {task.found:,} of {counted(task.positives, 'positive')}." if task.positives else state


def _tasks(results: Results) -> Section:
    assert results.tasks is not None
    rows = []
    lines = []
    for task in results.tasks.head(TASKS_ON_PAGE).itertuples():
        figures = [percent(share) if task.nodes else "" for share in (task.mean_probability, task.base_rate, task.ece)]
        rows.append([Cell(task.task, _task_state(task)), *map(Cell, figures)])
        lines.append(f"  {task.task}{f' (ECE {figures[2]})' if task.nodes else ''}. {_task_state(task)}")
    how = (
        "ECE is the average error of a task's probabilities, and chance alone gives some. A positive counts as found "
        "above 50 %. The tests share one budget: they fault a model whose tasks are all calibrated at most "
        f"{percent(results.tests['tasks']['level'], 0)} of the time."
    )

    def with_rest(shown: int, count: int = len(results.tasks)) -> str:
        return f"{how} These are {shown} of {count:,}; report.tasks and the JSON have all." if count > shown else how

    table = PageTable(["Task", "Predicted rate", "True rate", "ECE"], rows, with_rest(TASKS_ON_PAGE))
    heading = "The tasks, worst first"
    return Section(heading, [table], [f"{heading}:", *lines[:TASKS_IN_TEXT], with_rest(TASKS_IN_TEXT)])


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


def _outcome(recommendation: dict[str, Any]) -> list[str]:
    """What the calibrator fixes and what it leaves, by the tests that were made after it."""
    sentences = []
    if fixed := [ERRORS[kind] for kind in recommendation["mends"]]:
        sentences.append(f"It fixes {in_a_list(fixed)}.")
    if unclear := [ERRORS[kind] for kind in recommendation["cannot_tell"]]:
        sentences.append(f"The tests cannot tell whether it fixes {in_a_list(unclear)}: they could miss what is left.")
    if left := list(recommendation["leaves"].values()):
        sentences.append(f"It leaves {in_a_list(left)}.")
    if new := list(recommendation["adds"].values()):
        sentences.append(f"After it, the tests find {in_a_list(new)}. That is new, or they missed it before.")
    return sentences


def _recalibrated(results: Results) -> Section:
    recommendation = results.recommendation
    if recommendation is None or recommendation["gain"] is None:
        return ABSENT
    method = recommendation["method"]
    chosen = f"{METHODS[method].capitalize()} ({method}) {recommendation['summary']}."
    chosen += f" It was chosen on {counted(recommendation['validation_nodes'], 'validation ' + results.row)}."
    paragraph = " ".join([chosen, *_outcome(recommendation)])
    rows = _differences(recommendation["gain"])
    if results.binary:  # the positive class's ECE, for which `compare` has no interval
        before, after = results.binary["ece"], recommendation["binary_after"]["ece"]
        rows["ece"][1:] = [Cell(percent(before)), Cell(percent(after)), Cell(change("ece", after - before))]
    table = PageTable(["Metric", "Before", "After", "Change"], list(rows.values()), PAIRED)
    nll = recommendation["gain"]["nll"]
    figures = f"NLL goes from {nll['a']:.3f} to {nll['b']:.3f} ({interval('nll', nll, 'a change of ')}, at 95 %)."
    return Section("What recalibrating does", [paragraph, table], [f"{paragraph} {figures}"])


def _acceptance(results: Results) -> Section:
    found = results.acceptance
    if found is None:
        return ABSENT
    rows = []
    lines = []
    for level in found["levels"]:
        error = percent(level["error"], 0)
        if level["accepted"]:
            rows.append([Cell(error), Cell(percent(level["accepted"], 0)), Cell(percent(level["wrong"]))])
            lines.append(f"  {error}: {percent(level['accepted'], 0)} of the {results.about}")
            continue
        reason = f"the labels cannot prove so few errors even among the surest {results.about}"
        if found["labels"] < level["labels_needed"]:
            reason = f"proving that takes at least {level['labels_needed']:,} labels, and there are {found['labels']:,}"
        rows.append([Cell(error, f"None, because {reason}."), Cell("none"), Cell("")])
        lines.append(f"  {error}: none, because {reason}")
    labels = f"{found['labels']:,} {found['part']} labels"
    how = "Each bound is for all such rows together, and not for one batch. "
    how += f"It holds with {percent(found['confidence'], 0)} confidence, from {labels}"
    how += "." if found["part"] == "calib" else "; less surely if those stopped the model."
    if found["score"] == "auto":
        how += " gu.Acceptance and gnncal decide make the rule."
    else:
        how += " This ranks by the model's confidence. gu.Acceptance and gnncal decide use more evidence."
    table = PageTable(["Allowed error", "Accepted", "Wrong among those"], rows, how)
    title = "At 1, 5 and 10 % error, this share can be accepted without a check:"
    return Section("What can be accepted without a check", [table], [title, *lines, how])


def _closing(results: Results) -> Section:
    """What was left out, and where the report comes from."""
    subject = f" of {results.name}" if results.name else ""
    origin = f"Audit{subject} by gnncal {results.version}, with seed {results.seed}."
    missing = Items([f"{part.capitalize()}. {remedy}" for part, remedy in results.left_out.items()])
    text = [f"Left out: {part}. {remedy}" for part, remedy in results.left_out.items()]
    return Section("Left out" if text else "", [missing, Aside(origin)], [*text, origin])


# In the order in which they are shown.
SECTIONS = (
    *(_what_to_do, _further_steps, _comparison, _groups, _scores, _classes, _recalibrated, _local_error),
    *(_worst_regions, _acceptance, _tests, _graph_factors, _what_was_read, _closing),
)
TASK_SECTIONS = (_what_to_do, _further_steps, _tasks, _groups, _what_was_read, _closing)
