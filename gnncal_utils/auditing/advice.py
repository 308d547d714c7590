"""What to do about the verdict, in plain words."""

from typing import Any

from ..calibrators.auto import labels_needed
from ..core.notes import codes_of
from .results import Results
from .verdict import rate_is_off
from .wording import METRICS, change, counted, in_a_list, interval, percent, points

ERRORS = {"overall": "the overall error", "classes": "the error in the classes", "local": "the local error"}
ENOUGH_TO_SCORE = 500  # nodes on which chance alone gives an ECE of a few points
LEAST_OF_RARER = 20  # nodes, which give the rate of their class to within about a quarter
LOW_RECALL = 0.1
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
