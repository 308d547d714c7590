"""What to do about the verdict, as short steps. The most urgent comes first."""

import math
from dataclasses import dataclass
from typing import Any

from ..calibrators.auto import labels_needed
from ..core.notes import codes_of
from ..decisions.threshold import Threshold
from .results import Results
from .verdict import COARSEST, LEAST_OF_RARER, LEAST_POSITIVES, missed_tasks, rate_is_off
from .wording import METHODS, counted, exact_percent, in_a_list, percent, points, short

MOST_STEPS = 3  # at the top of a report
ENOUGH_TO_SCORE = 500  # nodes on which chance alone gives an ECE of a few points
RECALL = 0.9  # of the threshold that the advice offers
LEAST_FOR_RECALL = Threshold(recall=RECALL).labels_needed  # positives
LEAST_AUROC = 0.55  # below it, a ranking is worth no more than a guess

# The notes with which a file's reader says that it chose how to read the labels.
LABELS_GUESSED = {"labels_guessed", "labels_read_as_names", "labels_read_as_places", "score_of_class_1"}
# The notes that put the whole report in doubt, and what each asks the reader to look at.
COPIES = "the {rows} that seem to be copies, which this report takes as distinct"
DOUBTS = {
    "rows_repeated": COPIES,
    "rows_in_two_parts": COPIES,
    "labels_may_count_from_minus_1": "the labels, where this report takes -1 as unlabelled",
    "logits_like_probabilities": "the scores, which this report takes as logits",
    "suspect_labels": "the labels, which in some tasks do not seem to fit the scores",
}
CLASS_ADVICE = "If predictions may change, try vector scaling, which can make a class more or less likely."


@dataclass(frozen=True)
class Step:
    """`code` does the step: a command if the audit was one, and otherwise a line of Python."""

    text: str
    code: str = ""


def _recalibrating(results: Results, method: str) -> str:
    if results.command_line is None:
        return "better = report.calibrator.transform(pred)"
    suffix = results.command_line.file.suffix.lower()
    output = f"calibrated{suffix if suffix in ('.npz', '.parquet') else '.csv'}"
    flags = [] if method == "auto" else ["--method", method]
    return results.command_line.line("calibrate", *flags, "--out", output=output)


def _flagging(results: Results) -> str:
    if results.command_line is None:
        return f"flagged = gu.Threshold(recall={RECALL}).fit(pred).predict(pred)"
    return results.command_line.line("decide", "--recall", str(RECALL), "--out", output="flagged.csv")


def _listing(results: Results) -> str:
    if results.command_line is None:
        return 'report.node_table().query("distrust")'
    return "" if results.command_line.wrote_nodes else results.command_line.line("audit", "--nodes", output="rows.csv")


def _check_labels(results: Results) -> list[Step]:
    """The usual causes of labels that do not fit the scores."""
    causes = "Label 0 must mean the class of the first column of scores, label 1 that of the second, and so on."
    unlabelled = results.reading["rows"] - results.reading["labelled"]
    if results.tasks is not None:
        causes = "Each column of scores must be for the label 1 of its own task."
    elif unlabelled and results.by_class["count"].iloc[-1] == 0:
        causes += (
            f" Here no scored {results.row} has the last class, and {unlabelled:,} count as unlabelled, which is what "
            "-1 means. If your classes count from -1, add 1 to every label."
        )
    if LABELS_GUESSED & set(codes_of(results.notes)):
        causes += " The notes say how the file's labels and scores were read."
    return [
        Step("Do not recalibrate, and do not rely on the figures below."),
        Step(f"Check how the labels are numbered. {causes}"),
        Step("If the labels are right, the model has not learned this task. It then needs training, not calibration."),
    ]


def _doubts(results: Results) -> list[Step]:
    doubts = dict.fromkeys(DOUBTS[code] for code in codes_of(results.notes) if code in DOUBTS)
    what = "; and at ".join(doubts).format(rows=results.about)
    return [Step(f"First look at {what}. The notes below say more.")] if doubts else []


def _for_rarer(results: Results) -> int:
    """With two classes, about how many labels hold enough of the rarer."""
    if results.binary and (rarer := min(results.binary["base_rate"], 1 - results.binary["base_rate"])):
        return round(LEAST_OF_RARER / rarer / 100) * 100
    return 0


def _needed(results: Results) -> int:
    """About how many validation labels the choice of a calibrator needs."""
    return max(labels_needed(results.metrics["classes"]), _for_rarer(results))


def _more_test_labels(results: Results) -> list[Step]:
    if "too_few_nodes" not in results.findings:
        return []
    reading = results.reading
    times = max(2, (results.errors.get("ece_high", 0) / COARSEST) ** 2)  # noise shrinks with the root of the count
    wanted = 100 * math.ceil(max(ENOUGH_TO_SCORE, times * reading["scored"], _for_rarer(results)) / 100)
    if reading["edges"] and wanted > reading["rows"] - reading["labelled"] + reading["scored"]:
        text = f"For a verdict, audit on a larger graph or on several: it takes about {wanted:,} test {results.about}."
        return [Step(text)]
    spread = "spread over the graph" if reading["edges"] else "picked at random"
    return [Step(f"Label more test {results.about}, about {wanted:,} in all and {spread}, and audit again.")]


def _more_labels(results: Results, have: int) -> str:
    needed = _needed(results)
    rows = results.about
    how_many = f"{needed:,} {rows} ({needed - have:,} more)" if have else f"{needed:,} {rows}"
    return f"Label about {how_many}, picked at random, mark them as validation {rows} (val), and audit again."


def _find_positives(results: Results) -> list[Step]:
    """For two classes, if the model misses most positives."""
    binary = results.binary
    if not binary or binary["positives"] < LEAST_POSITIVES or binary["recall"] >= 0.5:
        return []
    name = f"class {short(binary['positive'])}"
    if binary["auroc"] is not None and binary["auroc"] < LEAST_AUROC:
        return [Step(f"Improve the model: it ranks the {results.about} of {name} hardly better than guessing would.")]
    lower = binary["above_average"]
    text = f"To catch {name}, lower the threshold: at 50 % it finds {binary['found']:,} of {binary['positives']:,}."
    if lower["found"] > binary["found"]:
        text += (
            f" At {exact_percent(lower['threshold'])} it finds {lower['found']:,}, and flags "
            f"{percent(lower['flagged'] / results.metrics['nodes'], 0)} of the {results.about}."
        )
    if binary["positives_for_threshold"] < LEAST_FOR_RECALL:
        return [Step(text)]
    return [Step(f"{text} This sets a threshold that finds {percent(RECALL, 0)}:", _flagging(results))]


def _harms(recommendation: dict[str, Any]) -> bool:
    return recommendation["gain"]["nll"]["low"] > 0


def _opening(results: Results, recommendation: dict[str, Any]) -> str:
    method = METHODS[recommendation["method"]]
    rows = results.about
    if "overall" in recommendation["adds"] and not results.rejected("classes"):
        return f"Weigh a trade: {method} may sharpen single {rows}' probabilities, but puts their average off."
    if earlier := results.reading["calibrated_by"]:
        return f"These scores come from {earlier} already. On other validation {rows} than its own, {method} may help."
    if "calibrated" in results.findings:
        return f"Recalibrating is not needed, but {method} may improve the probabilities further."
    if "too_few_nodes" in results.findings:
        return f"Consider recalibrating with {method}, which the validation {rows} favour."
    return f"Recalibrate with {method}."


def _effect(results: Results, recommendation: dict[str, Any]) -> str:
    after = recommendation["binary_after"] or recommendation["after"]
    text = (
        f"The average error of the probabilities goes from {percent(results.errors['ece'])} to {percent(after['ece'])}"
    )
    proven = recommendation["mends"] or recommendation["gain"]["nll"]["high"] < 0
    text += "." if proven else ", though chance may explain that."
    if not recommendation["changed_predictions"] or not results.binary:
        return f"{text} No predicted class changes."
    found = results.binary["found"]
    text += (
        f" It changes {counted(recommendation['changed_predictions'], 'prediction')}, and then finds "
        f"{after['found']:,} of {counted(after['positives'], 'positive')}"
    )
    text += "." if after["found"] == found else f", not {found:,}."
    if after["found"] < found:
        text += f" To flag as many as now, use a threshold of {exact_percent(after['same_count_threshold'])}."
    return text


def _recalibrate(results: Results, recommendation: dict[str, Any]) -> list[Step]:
    rows = results.about
    method = recommendation["method"]
    if _harms(recommendation):
        return [Step(f"Do not recalibrate yet: the validation {rows} favour {METHODS[method]}, but it harms the rest.")]
    code = _recalibrating(results, method if recommendation["changes_predictions"] else "auto")
    text = f"{_opening(results, recommendation)} {_effect(results, recommendation)}"
    steps = [Step(text, "" if results.reading["calibrated_by"] else code)]
    if (have := recommendation["validation_nodes"]) < _needed(results):
        too_few = f"That choice rests on {counted(have, 'validation ' + results.row)}, too few to choose reliably."
        steps.append(Step(f"{too_few} {_more_labels(results, have)}"))
    return steps


def _cannot_recalibrate(results: Results) -> Step:
    """An error was found, but there are no validation nodes, or they showed no gain from any calibrator."""
    rows = results.about
    if results.recommendation is None and results.reading["stated_rate"] is not None:
        return Step("Calibrate the model's own scores first, and move them to the base rate afterwards.")
    if results.recommendation is None:
        text = f"Recalibrate, which needs labelled {rows} that are not scored. {_more_labels(results, 0)}"
        enough = results.metrics["nodes"] >= 2 * _needed(results)
        return Step(f"{text} Some of the scored {rows} would do." if enough else text)
    have = results.recommendation["validation_nodes"]
    if have < _needed(results):
        return Step(f"Too few validation {rows} to choose a calibrator: {have:,}. {_more_labels(results, have)}")
    text = f"No calibrator showed a gain on the {have:,} validation {rows}."
    return Step(f"{text} More of them, picked at random from {rows} like the scored ones, may change that.")


def _recalibrate_tasks(results: Results, recommendation: dict[str, Any]) -> list[Step]:
    have = counted(recommendation["validation_nodes"], f"validation {results.row}")
    text = f"Recalibrate all tasks together, on the {have}. "
    text += f"Their probabilities are off by {points(results.metrics['ece'])} on average. Some answers may then change."
    check = Step("Audit the result: with several tasks, this audit does not try the calibrator.")
    return [Step(text, _recalibrating(results, "auto")), check]


def _calibrate(results: Results, nothing_else: bool) -> list[Step]:
    recommendation = results.recommendation
    faulted = results.findings[0] not in ("calibrated", "too_few_nodes")
    if recommendation and results.tasks is not None:
        if faulted:
            return _recalibrate_tasks(results, recommendation)
    elif recommendation and recommendation["method"] != "none":
        return _recalibrate(results, recommendation)
    if faulted:
        return [_cannot_recalibrate(results)]
    if results.findings != ["calibrated"]:
        return []
    opening = "Change nothing" if nothing_else else "There is no need to recalibrate"
    return [Step(f"{opening}: on {results.about} like these, the probabilities can be read as true chances.")]


def _base_rate(results: Results) -> list[Step]:
    if results.about != "pairs" or not results.binary or results.reading["stated_rate"] is not None:
        return []
    text = (
        f"Mind the base rate: here {percent(results.binary['base_rate'])} of the pairs are links. If they are rarer in "
        "use, every probability is too high there. After any calibration, move them with with_base_rate(pred, rate)."
    )
    return [Step(text)]


def _classes_remain(results: Results) -> list[Step]:
    recommendation = results.recommendation
    if recommendation is None:
        off = results.rejected("classes") and any(rate_is_off(row) for _, row in results.by_class.iterrows())
        return [Step(CLASS_ADVICE)] if off else []
    if recommendation["changes_predictions"] or "classes" not in recommendation["leaves"]:
        return []
    return [Step(f"There remains {recommendation['leaves']['classes']}. {CLASS_ADVICE}")]


def _distrust(results: Results) -> list[Step]:
    if not results.distrusted:
        return []
    recommendation = results.recommendation or {}
    which = f"{counted(results.distrusted, results.row)} ({percent(results.distrusted / results.reading['rows'], 0)})"
    text = f"Distrust the probabilities of {which}, which have an error of their own."
    if "local" in recommendation.get("mends", ()):
        text += " Recalibrating removes it."
    elif "local" in recommendation.get("leaves", ()) and recommendation["method"] != "none":
        text += " Recalibrating does not remove that error fully."
    return [Step(f"{text} The table of {results.about} marks them in its column distrust.", _listing(results))]


def _find_in_tasks(results: Results) -> list[Step]:
    if results.tasks is None or not len(missed := missed_tasks(results.tasks)):
        return []
    names = [f"“{short(name)}”" for name in missed["task"][:2]] + [f"{len(missed) - 2:,} more"] * (len(missed) > 2)
    positives = counted(missed["positives"].sum(), "positive")
    text = f"Lower the threshold: at 50 % the model misses the {positives} of {in_a_list(names)}."
    if results.tasks["positives_for_threshold"].max() < LEAST_FOR_RECALL:
        return [Step(text)]
    offer = f"This sets thresholds that find {percent(RECALL, 0)}, in the tasks with labels enough:"
    return [Step(f"{text} {offer}", _flagging(results))]


def steps(results: Results) -> list[Step]:
    """What to do, the most urgent first."""
    rows = results.about
    if "suspect_labels" in results.findings:
        return _check_labels(results)
    if (found := results.reading["other_rate"]) is not None:
        moved = f"The probabilities were moved to a base rate of {percent(results.reading['stated_rate'])}"
        return [
            Step(f"Do not act on this verdict. {moved}, but {percent(found)} of the scored {rows} are positive."),
            Step(f"Audit them before with_base_rate, or on {rows} that are drawn as in use, or correct the rate."),
        ]
    first = [*_doubts(results), *_find_positives(results), *_find_in_tasks(results), *_more_test_labels(results)]
    later = [*_base_rate(results), *_distrust(results), *_classes_remain(results)]
    return [*first, *_calibrate(results, nothing_else=not first and not later), *later]
