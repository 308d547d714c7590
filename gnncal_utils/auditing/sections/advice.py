"""The report's opening: the verdict, and what to do about it. It measures nothing, and words the others' results."""

from typing import Any

from ...calibrators.auto import labels_needed
from ...core.notes import codes_of
from ..page import Block, Code, Heading, Paragraph, Verdict
from ..section import Results, Section
from ..verdict import rate_is_off
from ..wording import METRICS, change, counted, in_a_list, interval, percent, points

ERRORS = {"overall": "the overall error", "classes": "the error in the classes", "local": "the local error"}
ENOUGH_TO_SCORE = 500  # nodes on which chance alone gives an ECE of a few points
LEAST_OF_RARER = 20  # nodes, which give the rate of their class to within about a quarter
LOW_RECALL = 0.1
CLASS_ADVICE = (
    "If predictions may change, try a method that can make a class more or less likely (it moves the intercept), "
    "such as vs or consensus_free."
)
LOCAL_ADVICE = (
    "Until the model itself improves, do not rely on a single {row}'s confidence where the error is local: "
    "report.node_table(), or --nodes FILE.csv, shows which {row}s those are."
)


def _is_faulty(results: Results) -> bool:
    return not {"calibrated", "too_few_nodes"} & set(results.findings)


def _needed(results: Results) -> int:
    """About how many validation labels a choice needs. With two classes, they must hold enough of the rarer."""
    needed = labels_needed(results.metrics["classes"])
    if results.binary and (rarer := min(results.binary["base_rate"], 1 - results.binary["base_rate"])):
        return max(needed, round(LEAST_OF_RARER / rarer / 100) * 100)
    return needed


def _more_labels(results: Results, have: int) -> str:
    needed = _needed(results)
    more = f" ({needed - have:,} more)" if have else ""
    rows = f"{results.row}s"
    return (
        f"Label about {needed:,} {rows}{more}, picked at random, mark them as validation {rows} (val), and audit again."
    )


def _without_calibrator(results: Results) -> list[str]:
    """There are no validation nodes, or they showed no gain from any calibrator."""
    recommendation = results.recommendation
    row = results.row
    if "too_few_nodes" in results.findings:
        return []
    if not _is_faulty(results):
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


def _remains(recommendation: dict[str, Any], opening: str, row: str) -> list[str]:
    leaves = recommendation["leaves"]
    if not leaves:
        return []
    text = f"{opening} {in_a_list(list(leaves.values()))}."
    if "classes" in leaves and not recommendation["changes_predictions"]:
        text += f" {CLASS_ADVICE}"
    return [f"{text} {LOCAL_ADVICE.format(row=row)}" if "local" in leaves else text]


def _harms(recommendation: dict[str, Any]) -> bool:
    return recommendation["gain"]["nll"]["low"] > 0


def _opening(results: Results, recommendation: dict[str, Any]) -> str:
    method = f"the method {recommendation['method']}"
    rows = f"{results.row}s"
    if _harms(recommendation):
        return f"Do not recalibrate yet: the validation {rows} favour {method}, but it harms the scored {rows}."
    if "overall" in recommendation["adds"] and not results.rejected("classes"):
        return f"Weigh a trade: {method} may sharpen single {rows}' probabilities, but puts the average confidence off."
    if earlier := results.reading["calibrated_by"]:
        return f"These scores come from {earlier} already. On other validation {rows} than its own, {method} may help."
    if _is_faulty(results):
        return f"Recalibrate with {method}."
    if "too_few_nodes" in results.findings:
        return f"The validation {rows} favour recalibrating with {method}."
    return f"Nothing needs fixing, but {method} may improve the probabilities further."


def _changes(results: Results, recommendation: dict[str, Any]) -> str:
    if not recommendation["changes_predictions"]:
        return "It keeps every predicted class."
    accuracy = recommendation["gain"]["accuracy"]
    text = (
        f"This moves the intercept, and so it changes predictions: {recommendation['changed_predictions']:,} of the "
        f"scored {results.row}s get another class, and accuracy goes from {percent(accuracy['a'])} to "
        f"{percent(accuracy['b'])}."
    )
    if results.binary and (after := recommendation["binary_after"])["found"] < results.binary["found"]:
        text += (
            f" It then finds {after['found']:,} of {after['positives']:,} positives, not {results.binary['found']:,}; "
            f"to flag the same {results.row}s as now, use a threshold below 50 %."
        )
    return text


def _basis(results: Results, recommendation: dict[str, Any]) -> str:
    have = recommendation["validation_nodes"]
    text = f"It was chosen on {counted(have, 'validation ' + results.row)}"
    if have < _needed(results):
        return f"{text}, too few to choose reliably. {_more_labels(results, have)}"
    return f"{text}."


def _instruction(results: Results, recommendation: dict[str, Any]) -> str:
    what = f"It {recommendation['summary']}."
    return " ".join(
        [_opening(results, recommendation), what, _changes(results, recommendation), _basis(results, recommendation)]
    )


def _gain(recommendation: dict[str, Any], row: str) -> str:
    ece = recommendation["gain"]["ece"]
    nll = recommendation["gain"]["nll"]
    text = (
        f"On the scored {row}s, ECE ({METRICS['ece'][1]}) goes from {percent(ece['a'])} to {percent(ece['b'])}. "
        f"NLL ({METRICS['nll'][1]}) goes from {nll['a']:.3f} to {nll['b']:.3f}, a change of "
        f"{change('nll', nll['difference'])} ({interval('nll', nll, '95 % interval ')})."
    )
    return text if nll["low"] > 0 or nll["high"] < 0 else f"{text} That could be chance."


def _outcome(results: Results, recommendation: dict[str, Any]) -> list[str]:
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
    sentences += _remains(recommendation, "It leaves", results.row)
    return [" ".join(sentences)] if sentences else []


def _missed_positives(results: Results) -> list[str]:
    binary = results.binary
    if binary is None or binary["recall"] is None or binary["recall"] >= LOW_RECALL:
        return []
    text = f"The model finds {binary['found']:,} of {counted(binary['positives'], 'positive')}"
    if binary["auroc"] is not None and binary["auroc"] < 0.55:
        return [f"{text}, and ranks them no better than guessing would. Calibration cannot fix that."]
    remedy = f"To catch them, flag the {results.row}s of highest probability instead."
    return [f"{text}: it predicts one only above 50 %. {remedy}"]


def _other_base_rate(results: Results) -> list[str]:
    """What to do if the probabilities were moved to a rate that the scored rows do not have."""
    found = results.reading["other_rate"]
    if found is None:
        return []
    rows = f"{results.row}s"
    return [
        f"Do not act on this verdict. The probabilities were moved to a base rate of "
        f"{percent(results.reading['stated_rate'])}, but {percent(found)} of the scored {rows} are positive. "
        f"Audit them before with_base_rate, or on {rows} that are drawn as in use; if these are, correct the rate."
    ]


def _share_of_links(results: Results) -> list[str]:
    """Tests of links are usually balanced, and real links are rare."""
    if results.about != "pairs" or results.binary is None or results.reading["stated_rate"] is not None:
        return []
    return [
        f"All this holds where {percent(results.binary['base_rate'])} of the pairs are links, as here. If links are "
        "rarer among the pairs that you will ask about, every probability is too high there: after any calibration, "
        "move them with with_base_rate(pred, rate)."
    ]


def _check_labels(results: Results) -> list[str]:
    """The usual causes of labels that do not fit the scores."""
    if "suspect_labels" not in results.findings:
        return []
    rows = f"{results.row}s"
    causes = "Label 0 must mean the class of the first column of scores, label 1 that of the second, and so on."
    unlabelled = results.reading["rows"] - results.reading["labelled"]
    if unlabelled and results.by_class["count"].iloc[-1] == 0:
        causes += (
            f" Here no scored {results.row} has the last class, and {unlabelled:,} count as unlabelled, which is what "
            "-1 means. If your classes count from -1, add 1 to every label."
        )
    return [
        f"Do not recalibrate, and do not rely on the figures below: the labels of the scored {rows} do not seem to "
        f"fit the classes of the scores. {causes}",
        "If the labels are right, the model has not learned this task. It then needs training, not calibration.",
    ]


def _remove_copies(results: Results) -> list[str]:
    if not {"rows_repeated", "rows_in_two_parts"} & set(codes_of(results.notes)):
        return []
    rows = f"{results.row}s"
    return [f"First look at the {rows} that seem to be copies (see the notes): this report takes them as distinct."]


def _recommended(results: Results) -> dict[str, Any] | None:
    """The recommendation, unless it is to change nothing."""
    recommendation = results.recommendation
    return recommendation if recommendation and recommendation["method"] != "none" else None


def advice(results: Results) -> list[str]:
    """What to do, as paragraphs."""
    if objection := _check_labels(results) or _other_base_rate(results):
        return objection
    paragraphs = _remove_copies(results)
    if "too_few_nodes" in results.findings:
        wanted = max(ENOUGH_TO_SCORE, 2 * results.metrics["nodes"])
        spread = "picked at random" if results.about == "graphs" else "spread over the graph"
        paragraphs.append(f"Label more test {results.row}s, about {wanted:,} in all and {spread}, and audit again.")
    if recommendation := _recommended(results):
        paragraphs += [_instruction(results, recommendation), _gain(recommendation, results.row)]
        paragraphs += _outcome(results, recommendation)
    else:
        paragraphs += _without_calibrator(results)
    return paragraphs + _missed_positives(results) + _share_of_links(results)


def _commands(results: Results) -> list[str]:
    recommendation = _recommended(results)
    if recommendation is None or _harms(recommendation) or _other_base_rate(results):
        return []
    flags = " --method vs" if recommendation["changes_predictions"] else ""
    flags += f" --seed {results.seed}" if results.seed else ""
    return [
        "# To recalibrate in Python:",
        "better = report.calibrator.transform(pred)",
        "# Or from a file, with this audit's inputs:",
        f"gnncal calibrate FILE{flags} --out calibrated.csv",
    ]


def _page(results: Results) -> list[Block]:
    blocks: list[Block] = [Verdict(results.verdict, results.findings[0]), Heading("What to do")]
    blocks += map(Paragraph, advice(results))
    return [*blocks, Code(commands)] if (commands := _commands(results)) else blocks


def _text(results: Results) -> list[str]:
    return [results.verdict, "", "What to do:", *advice(results), *(f"  {line}" for line in _commands(results))]


ADVICE = Section(name="advice", page=_page, text=_text)
