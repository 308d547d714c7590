"""From the tests' results to plain words: the verdict in one sentence, and what to do about it."""

from typing import Any

import pandas as pd

from ..calibrators.auto import labels_needed
from ..core.notes import codes_of
from ..metrics.verdict import Checks
from .results import Results
from .wording import METRICS, change, counted, in_a_list, interval, percent, points, short

LEAST_NODES = 30  # for any verdict
LEAST_TO_PASS = 100  # nodes, for the verdict "calibrated"
COARSEST = 0.10  # an ECE that chance alone can reach; beyond it, passing the test says little
CLEARLY_LARGER = 1.25  # times
ENOUGH_TO_SCORE = 500  # nodes on which chance alone gives an ECE of a few points
LEAST_OF_RARER = 20  # nodes, which give the rate of their class to within about a quarter
LOW_RECALL = 0.1

ERRORS = {"overall": "the overall error", "classes": "the error in the classes", "local": "the local error"}
# The notes with which a file's reader says that it chose how to read the labels.
LABELS_GUESSED = {"labels_guessed", "labels_read_as_names", "labels_read_as_places", "score_of_class_1"}
# The notes that put the whole report in doubt, and what each asks the reader to look at.
COPIES = "the {rows} that seem to be copies (see the notes): this report takes them as distinct"
DOUBTS = {
    "rows_repeated": COPIES,
    "rows_in_two_parts": COPIES,
    "labels_may_count_from_minus_1": "the labels (see the notes): this report takes -1 as unlabelled",
    "logits_like_probabilities": "the scores (see the notes): this report takes them as logits",
}
CLASS_ADVICE = (
    "If predictions may change, try a method that can make a class more or less likely (it moves the intercept), "
    "such as vs or consensus_free."
)
LOCAL_ADVICE = (
    "Until the model itself improves, do not rely on a single {row}'s confidence where the error is local: "
    "report.node_table(), or --nodes FILE.csv, shows which {row}s those are."
)


def rate_is_off(row: pd.Series) -> bool:
    """Whether a class's share of the labels differs from its mean probability by more than chance, and by a tenth."""
    rarer = min(row["rate"], 1 - row["rate"])
    return not row["low"] <= row["rate"] <= row["high"] and abs(row["probability"] - row["rate"]) >= rarer / 10


def _class_error(by_class: pd.DataFrame) -> str:
    """What is wrong with the class that is most clearly off. Of two classes, that is the positive one."""
    ranked = by_class.assign(closeness=-(by_class["probability"] - by_class["rate"]).abs())
    row = by_class.iloc[1] if len(by_class) == 2 else ranked.sort_values(["p_value", "closeness"]).iloc[0]
    name = short(row["class"])
    if rate_is_off(row):
        mean = percent(row["probability"])
        return f"the mean probability of class {name} is {mean} for a true rate of {percent(row['rate'])}"
    given = percent(row["band_probability"])
    return f"where class {name} gets a probability of about {given}, its true rate is {percent(row['band_rate'])}"


def _local_error(checks: Checks, row: str) -> str:
    """For an error that the confidence alone does not explain."""
    if checks.local is not None and checks.rejected["local"]:
        return f"similar {row}s share errors of about {points(checks.local.rms)}"
    region = checks.regions.query("beyond_global").iloc[0]
    figures = f"{percent(region['confidence'], 0)} sure and {percent(region['accuracy'], 0)} right"
    return f"the region “{short(region['region'])}” is {figures}"


def errors_found(checks: Checks, row: str) -> dict[str, str]:
    """The kinds of error that the tests found, each with its size in words."""
    errors = {}
    if checks.rejected["overall"]:
        gap = points(checks.overall.observed)
        errors["overall"] = f"an overall error (confidence and accuracy are {gap} apart on average)"
    if checks.rejected["classes"]:
        errors["classes"] = f"an error in the classes ({_class_error(checks.classes)})"
    if checks.locally_miscalibrated:
        errors["local"] = f"a local error ({_local_error(checks, row)})"
    return errors


def _global(results: Results) -> tuple[str, str] | None:
    """The keyword and the clause for an error of the model as a whole, if one was found."""
    by_class = _class_error(results.by_class) if results.rejected("classes") else None
    if not results.rejected("overall"):
        return ("miscalibrated", f"Miscalibrated: {by_class}") if by_class else None

    # An over-confident model fails the class test too. A class leads the sentence only if its error is the larger.
    metrics = results.metrics
    class_gap = (results.by_class["probability"] - results.by_class["rate"]).abs().max()
    class_leads = by_class is not None and class_gap > CLEARLY_LARGER * metrics["ece"]
    base_rate_is_off = by_class is not None and len(results.by_class) == 2 and rate_is_off(results.by_class.iloc[1])
    gap = metrics["confidence"] - metrics["accuracy"]
    if abs(gap) < metrics["ece"] / 3:
        if class_leads or base_rate_is_off:
            return "miscalibrated", f"Miscalibrated: {by_class}"
        return "miscalibrated", "Miscalibrated in both directions: too sure at some confidences, too modest at others"
    side = "over" if gap > 0 else "under"
    size = f"{side}-confident by {points(abs(gap))}"
    if class_leads:
        return f"{side}_confident", f"Miscalibrated: {by_class}, and the model is {size}"
    means = f"mean confidence is {percent(metrics['confidence'])} and accuracy {percent(metrics['accuracy'])}"
    return f"{side}_confident", size.capitalize() + (f", and {by_class}" if base_rate_is_off else f": {means}")


def verdict(results: Results, checks: Checks) -> tuple[list[str], str]:
    """The findings as keywords, and as a sentence."""
    if doubt := results.more.get("suspect_labels"):
        return ["suspect_labels"], f"Check the labels: {doubt['reason']}."
    metrics = results.metrics
    row = results.row
    nodes = counted(metrics["nodes"], row)
    noise = points(metrics["ece_high"])
    along = "where they share a node" if results.about == "pairs" else "along edges"
    linked = f" whose errors may go together {along}" if (results.edge_correlation or 0) > 0 else ""
    too_few = f"Too few {row}s to say: on {nodes}{linked}, chance alone gives errors of up to {noise}."
    if metrics["nodes"] < LEAST_NODES:
        return ["too_few_nodes"], too_few

    findings = []
    clauses = []
    if whole := _global(results):
        findings.append(whole[0])
        clauses.append(whole[1])
    if checks.locally_miscalibrated:
        local = _local_error(checks, row)
        if findings:
            clauses.append(f"it is also locally miscalibrated, as {local}")
        else:
            clauses.append(f"Locally miscalibrated: the average holds, but {local}")
        findings.append("locally_miscalibrated")
    if findings:
        return findings, "; ".join(clauses) + "."

    if metrics["nodes"] < LEAST_TO_PASS or metrics["ece_high"] > COARSEST:
        return ["too_few_nodes"], too_few
    return ["calibrated"], f"Calibrated as far as {nodes} can show: no test finds more error than chance would give."


def _check_labels(results: Results) -> list[str]:
    """The usual causes of labels that do not fit the scores."""
    causes = "Label 0 must mean the class of the first column of scores, label 1 that of the second, and so on."
    unlabelled = results.reading["rows"] - results.reading["labelled"]
    if unlabelled and results.by_class["count"].iloc[-1] == 0:
        causes += (
            f" Here no scored {results.row} has the last class, and {unlabelled:,} count as unlabelled, which is what "
            "-1 means. If your classes count from -1, add 1 to every label."
        )
    if LABELS_GUESSED & set(codes_of(results.notes)):
        causes += " The notes say how the file's labels and scores were read; check that first."
    return [
        f"Do not recalibrate, and do not rely on the figures below: the labels of the scored {results.about} do not "
        f"seem to fit the classes of the scores. {causes}",
        "If the labels are right, the model has not learned this task. It then needs training, not calibration.",
    ]


def _needed(results: Results) -> int:
    """About how many validation labels a choice needs. With two classes, they must hold enough of the rarer."""
    needed = labels_needed(results.metrics["classes"])
    if results.binary and (rarer := min(results.binary["base_rate"], 1 - results.binary["base_rate"])):
        return max(needed, round(LEAST_OF_RARER / rarer / 100) * 100)
    return needed


def _more_labels(results: Results, have: int) -> str:
    needed = _needed(results)
    rows = results.about
    how_many = f"{needed:,} {rows} ({needed - have:,} more)" if have else f"{needed:,} {rows}"
    return f"Label about {how_many}, picked at random, mark them as validation {rows} (val), and audit again."


def _remains(recommendation: dict[str, Any], opening: str, row: str) -> list[str]:
    leaves = recommendation["leaves"]
    if not leaves:
        return []
    text = f"{opening} {in_a_list(list(leaves.values()))}."
    if "classes" in leaves and not recommendation["changes_predictions"]:
        text += f" {CLASS_ADVICE}"
    return [f"{text} {LOCAL_ADVICE.format(row=row)}" if "local" in leaves else text]


def _without_calibrator(results: Results) -> list[str]:
    """There are no validation nodes, or they showed no gain from any calibrator."""
    recommendation = results.recommendation
    row = results.row
    if "calibrated" in results.findings:
        return [f"Change nothing: on {row}s like these, the confidences can be read as probabilities."]
    if recommendation is None and results.reading["stated_rate"] is not None:
        return ["Calibrate the model's own scores first, and move them to the base rate afterwards."]
    if recommendation is None:
        text = f"Recalibrate, which needs labelled {row}s that are not scored. {_more_labels(results, 0)}"
        if results.metrics["nodes"] >= 2 * _needed(results):
            text += f" Some of the scored {row}s would do."
        if results.rejected("classes") and any(rate_is_off(each) for _, each in results.by_class.iterrows()):
            text += f" {CLASS_ADVICE}"
        return [text, LOCAL_ADVICE.format(row=row)] if "locally_miscalibrated" in results.findings else [text]
    have = recommendation["validation_nodes"]
    if have < _needed(results):
        text = f"Too few validation {row}s to choose a calibrator: there {'is' if have == 1 else 'are'} {have:,}. "
        return [text + _more_labels(results, have), *_remains(recommendation, "Until then, there remains", row)]
    text = f"No calibrator showed a gain on the {have:,} validation {row}s."
    if {"overall", "classes"} & set(recommendation["leaves"]):
        text += f" More of them, picked at random from {row}s like the scored ones, may change that."
    return [text, *_remains(recommendation, "There remains", row)]


def _harms(recommendation: dict[str, Any]) -> bool:
    return recommendation["gain"]["nll"]["low"] > 0


def _opening(results: Results, recommendation: dict[str, Any]) -> str:
    method = f"the method {recommendation['method']}"
    rows = results.about
    if _harms(recommendation):
        return f"Do not recalibrate yet: the validation {rows} favour {method}, but it harms the scored {rows}."
    if "overall" in recommendation["adds"] and not results.rejected("classes"):
        return f"Weigh a trade: {method} may sharpen single {rows}' probabilities, but puts the average confidence off."
    if earlier := results.reading["calibrated_by"]:
        return f"These scores come from {earlier} already. On other validation {rows} than its own, {method} may help."
    if "calibrated" in results.findings:
        return f"Nothing needs fixing, but {method} may improve the probabilities further."
    if "too_few_nodes" in results.findings:
        return f"The validation {rows} favour recalibrating with {method}."
    return f"Recalibrate with {method}."


def _changes(results: Results, recommendation: dict[str, Any]) -> str:
    if not recommendation["changes_predictions"]:
        return "It keeps every predicted class."
    accuracy = recommendation["gain"]["accuracy"]
    text = (
        f"This moves the intercept, and so it changes predictions: {recommendation['changed_predictions']:,} of the "
        f"scored {results.about} get another class, and accuracy goes from {percent(accuracy['a'])} to "
        f"{percent(accuracy['b'])}."
    )
    if results.binary and (after := recommendation["binary_after"])["found"] < results.binary["found"]:
        text += (
            f" It then finds {after['found']:,} of {after['positives']:,} positives, not {results.binary['found']:,}; "
            f"to flag the same {results.about} as now, use a threshold below 50 %."
        )
    return text


def _instruction(results: Results, recommendation: dict[str, Any]) -> str:
    text = f"{_opening(results, recommendation)} It {recommendation['summary']}. {_changes(results, recommendation)}"
    have = recommendation["validation_nodes"]
    text += f" It was chosen on {counted(have, 'validation ' + results.row)}"
    if have < _needed(results):
        return f"{text}, too few to choose reliably. {_more_labels(results, have)}"
    return f"{text}."


def _gain(recommendation: dict[str, Any], row: str) -> str:
    ece = recommendation["gain"]["ece"]
    nll = recommendation["gain"]["nll"]
    text = (
        f"On the scored {row}s, ECE ({METRICS['ece'][1]}) goes from {percent(ece['a'])} to {percent(ece['b'])}. "
        f"NLL ({METRICS['nll'][1]}) goes from {nll['a']:.3f} to {nll['b']:.3f}, a change of "
        f"{change('nll', nll['difference'])} ({interval('nll', nll, '95 % interval ')})."
    )
    return text if nll["low"] > 0 or nll["high"] < 0 else f"{text} That could be chance."


def _outcome(results: Results, recommendation: dict[str, Any]) -> str:
    """What the calibrator fixes and what it leaves, by the tests that were made after it."""
    sentences = []
    if fixed := [ERRORS[kind] for kind in recommendation["mends"]]:
        sentences.append(f"It fixes {in_a_list(fixed)}, as far as the same tests can tell afterwards.")
    judged = [*recommendation["mends"], *recommendation["leaves"]]
    if "locally_miscalibrated" in results.findings and "local" not in judged:
        most = points(recommendation["local_after"]["high"])
        sentences.append(f"The local error can then no longer be told from chance, but up to {most} may remain.")
    elif fixed and not recommendation["leaves"] and not recommendation["adds"]:
        sentences.append("They find no error that remains.")
    if recommendation["adds"]:
        sentences.append(f"It brings {in_a_list(list(recommendation['adds'].values()))}.")
    return " ".join(sentences + _remains(recommendation, "It leaves", results.row))


def _on_positives(results: Results, binary: dict[str, Any]) -> list[str]:
    """For two classes: that the model finds hardly any positive, and that real links are rarer than those of a test."""
    paragraphs = []
    if binary["recall"] is not None and binary["recall"] < LOW_RECALL:
        text = f"The model finds {binary['found']:,} of {counted(binary['positives'], 'positive')}"
        if binary["auroc"] is not None and binary["auroc"] < 0.55:
            paragraphs.append(f"{text}, and ranks them no better than guessing would. Calibration cannot fix that.")
        else:
            remedy = f"To catch them, flag the {results.about} of highest probability instead."
            paragraphs.append(f"{text}: it predicts one only above 50 %. {remedy}")
    if results.about == "pairs" and results.reading["stated_rate"] is None:
        paragraphs.append(
            f"All this holds where {percent(binary['base_rate'])} of the pairs are links, as here. If links are rarer "
            "among the pairs that you will ask about, every probability is too high there: after any calibration, "
            "move them with with_base_rate(pred, rate)."
        )
    return paragraphs


def advice(results: Results) -> list[str]:
    """What to do, as paragraphs."""
    rows = results.about
    if "suspect_labels" in results.findings:
        return _check_labels(results)
    if (found := results.reading["other_rate"]) is not None:
        return [
            f"Do not act on this verdict. The probabilities were moved to a base rate of "
            f"{percent(results.reading['stated_rate'])}, but {percent(found)} of the scored {rows} are positive. "
            f"Audit them before with_base_rate, or on {rows} that are drawn as in use; if these are, correct the rate."
        ]
    doubts = dict.fromkeys(DOUBTS[code] for code in codes_of(results.notes) if code in DOUBTS)
    paragraphs = [f"First look at {doubt.format(rows=rows)}." for doubt in doubts]
    if "too_few_nodes" in results.findings:
        wanted = max(ENOUGH_TO_SCORE, 2 * results.metrics["nodes"])
        spread = "picked at random" if rows == "graphs" else "spread over the graph"
        paragraphs.append(f"Label more test {rows}, about {wanted:,} in all and {spread}, and audit again.")
    recommendation = results.recommendation
    if recommendation and recommendation["method"] != "none":
        paragraphs += [_instruction(results, recommendation), _gain(recommendation, results.row)]
        if outcome := _outcome(results, recommendation):
            paragraphs.append(outcome)
    elif "too_few_nodes" not in results.findings:
        paragraphs += _without_calibrator(results)
    if results.binary:
        paragraphs += _on_positives(results, results.binary)
    return paragraphs


def commands(results: Results) -> list[str]:
    """The lines that follow the advice, if that is to recalibrate."""
    recommendation = results.recommendation
    if recommendation is None or recommendation["method"] == "none":
        return []
    if _harms(recommendation) or results.reading["other_rate"] is not None:
        return []
    flags = " --method vs" if recommendation["changes_predictions"] else ""
    flags += f" --seed {results.seed}" if results.seed else ""
    return [
        "# To recalibrate in Python:",
        "better = report.calibrator.transform(pred)",
        "# Or from a file, with this audit's inputs:",
        f"gnncal calibrate FILE{flags} --out calibrated.csv",
    ]
