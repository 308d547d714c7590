"""From the tests' results to the verdict: its keywords, and one sentence."""

from typing import Any

import pandas as pd

from .checks import Tested
from .results import Results
from .wording import counted, percent, points, short

LEAST_NODES = 30  # for any verdict
LEAST_TO_PASS = 100  # nodes, for the verdict "calibrated"
LEAST_OF_RARER = 20  # nodes, which give the rate of their class to within about a quarter
COARSEST = 0.10  # an error that chance alone can reach; beyond it, passing a test says little
CLEARLY_LARGER = 1.25  # times
LOW_RECALL = 0.1
LEAST_POSITIVES = 3  # before it is news that the model misses them


def rate_is_off(row: Any) -> bool:
    """Whether a class's share of the labels differs from its mean probability by more than chance, and by a tenth."""
    rarer = min(row["rate"], 1 - row["rate"])
    return not row["low"] <= row["rate"] <= row["high"] and abs(row["probability"] - row["rate"]) >= rarer / 10


def too_rare(nodes: int, probability: float, rate: float) -> bool:
    """Whether one of two classes has so few nodes, both expected and seen, that passing a test says little."""
    return nodes * min(max(probability, rate), 1 - min(probability, rate)) < LEAST_OF_RARER


def class_error(row: Any, name: str) -> str:
    """What is wrong with the class of this row of `class_test`, which the sentence calls `name`."""
    if rate_is_off(row):
        return (
            f"the mean probability of {name} is {percent(row['probability'])} for a true rate of {percent(row['rate'])}"
        )
    given = percent(row["band_probability"])
    return f"where {name} gets a probability of about {given}, its true rate is {percent(row['band_rate'])}"


def _worst_class(by_class: pd.DataFrame, results: Results) -> tuple[pd.Series, str]:
    """The class that is most clearly off, and its error. Of two classes, that is the positive one."""
    ranked = by_class.assign(closeness=-(by_class["probability"] - by_class["rate"]).abs())
    if results.binary:
        ranked = ranked[ranked["class"] == results.binary["positive"]]
    row = ranked.sort_values(["p_value", "closeness"]).iloc[0]
    return row, class_error(row, f"class {short(row['class'])}")


def _region_error(region: pd.Series) -> str:
    figures = f"{percent(region['confidence'], 0)} sure and {percent(region['accuracy'], 0)} right"
    return f"the region “{short(region['region'])}” is {figures}"


def _local_error(tested: Tested, results: Results) -> str:
    """For an error that the confidence alone does not explain."""
    checks = tested.checks
    odd_groups = tested.groups.query("beyond_global")
    if "groups" in tested.tests and len(odd_groups):
        group = odd_groups.loc[(odd_groups["rate"] - odd_groups["usual_rate"]).abs().idxmax()]
        rate = f"the group “{short(group['region'])}” has a true rate of {percent(group['rate'])}"
        if tested.rejected("overall") or tested.rejected("classes"):
            if not group["rate_low"] <= group["usual_rate"] <= group["rate_high"]:
                return f"{rate}, and others with such probabilities have {percent(group['usual_rate'])}"
        elif not group["rate_low"] <= group["probability"] <= group["rate_high"]:
            return f"{rate} for a predicted {percent(group['probability'])}"
    if checks.local is not None and tested.rejected("local"):
        return f"similar {results.about} share errors of about {points(checks.local.rms)}"
    return _region_error(checks.all_regions.query("beyond_global").iloc[0])


def _only_a_region(tested: Tested) -> str | None:
    """The worst region's error, if no other test found one. It may be local, or the whole model's."""
    others = tested.rejected("overall") or tested.rejected("classes") or tested.checks.locally_miscalibrated
    return _region_error(tested.checks.regions.iloc[0]) if tested.rejected("regions") and not others else None


def errors_found(tested: Tested, results: Results) -> dict[str, str]:
    """The kinds of error that the tests found, each with its size in words."""
    errors = {}
    if tested.rejected("overall"):
        size = points(tested.checks.overall.observed)
        errors["overall"] = f"an overall error (the probabilities are off by {size} on average)"
    elif region := _only_a_region(tested):
        errors["overall"] = f"an error that may be the whole model's ({region})"
    if tested.rejected("classes"):
        errors["classes"] = f"an error in the classes ({_worst_class(tested.checks.classes, results)[1]})"
    if tested.checks.locally_miscalibrated:
        errors["local"] = f"a local error ({_local_error(tested, results)})"
    return errors


def _global(results: Results) -> tuple[str, str] | None:
    """The keyword and the clause for an error of the model as a whole, if one was found."""
    row, of_class = _worst_class(results.by_class, results)
    by_class = f"miscalibrated: {of_class}"
    if not results.rejected("overall"):
        return ("miscalibrated", by_class) if results.rejected("classes") else None

    # An over-confident model fails the class test too. A class leads the sentence only if its error is the larger.
    metrics = results.metrics
    ece = results.errors["ece"]
    class_gap = (results.by_class["probability"] - results.by_class["rate"]).abs().max()
    class_leads = results.rejected("classes") and class_gap > CLEARLY_LARGER * ece
    if results.binary:  # whose ECE is at least that gap
        class_leads = rate_is_off(row) and class_gap > ece / CLEARLY_LARGER
    gap = metrics["confidence"] - metrics["accuracy"]
    if abs(gap) < ece / 3:
        both_ways = "miscalibrated in both directions: some probabilities are too high, and others too low"
        return "miscalibrated", by_class if class_leads or (results.binary and class_gap > ece / 2) else both_ways
    side = "over" if gap > 0 else "under"
    size = f"{side}-confident by {points(abs(gap))}"
    if class_leads:
        return f"{side}_confident", by_class if results.binary else f"{by_class}, and the model is {size}"
    if results.binary and rate_is_off(row):
        return f"{side}_confident", f"{size}, and {of_class}"
    means = f"mean confidence is {percent(metrics['confidence'])} and accuracy {percent(metrics['accuracy'])}"
    return f"{side}_confident", f"{size}: {means}"


def _why_undecided(results: Results) -> str | None:
    """Why it says little that no test finds an error, if it does."""
    nodes = results.metrics["nodes"]
    binary = results.binary
    if nodes < LEAST_TO_PASS or results.errors["ece_high"] > COARSEST:
        along = "where they share a node" if results.about == "pairs" else "along edges"
        linked = f" whose errors may go together {along}" if (results.edge_correlation or 0) > 0 else ""
        noise = points(results.errors["ece_high"])
        return f"on {counted(nodes, results.row)}{linked}, chance alone gives errors of up to {noise}"
    if binary and too_rare(nodes, binary["mean_probability"], binary["base_rate"]):
        rarer = min(binary["positives"], nodes - binary["positives"])
        return f"of the {nodes:,} scored {results.about}, one class has only {rarer:,}"
    return None


def _calibration(results: Results, tested: Tested) -> tuple[list[str], str]:
    findings = []
    clauses = []
    if results.metrics["nodes"] >= LEAST_NODES:
        if whole := _global(results):
            findings.append(whole[0])
            clauses.append(whole[1])
        elif region := _only_a_region(tested):
            findings.append("miscalibrated")
            clauses.append(f"miscalibrated: {region}; the tests cannot tell whether the rest shares that error")
        if tested.checks.locally_miscalibrated:
            opening = "locally miscalibrated: the average holds, but"
            if whole:
                opening = "it is also locally miscalibrated, as"
            elif _why_undecided(results):
                opening = "locally miscalibrated: the tests cannot tell whether the average holds, but"
            findings.append("locally_miscalibrated")
            clauses.append(f"{opening} {_local_error(tested, results)}")
    if findings:
        return findings, "; ".join(clauses)
    if reason := _why_undecided(results):
        return ["too_few_nodes"], f"cannot tell whether it is calibrated: {reason}"
    nodes = counted(results.metrics["nodes"], results.row)
    return ["calibrated"], f"calibrated as far as {nodes} can show: no test finds more error than chance would give"


def missed_tasks(tasks: pd.DataFrame) -> pd.DataFrame:
    """The tasks of which the model finds no positive."""
    return tasks[(tasks["found"] == 0) & (tasks["positives"] >= LEAST_POSITIVES)]


def finds_few(results: Results) -> bool:
    """Whether the model misses nearly all of the positive class, or in some task all of it."""
    if results.tasks is not None:
        return not missed_tasks(results.tasks).empty
    binary = results.binary
    return binary is not None and binary["positives"] >= LEAST_POSITIVES and binary["recall"] < LOW_RECALL


def verdict(results: Results, tested: Tested) -> tuple[list[str], str]:
    """The findings as keywords, and as a sentence. That a model finds next to nothing comes before all else."""
    if doubt := results.more.get("suspect_labels"):
        return ["suspect_labels"], f"Check the labels: {doubt['reason']}."
    findings, text = _calibration(results, tested)
    if not (results.binary and finds_few(results)):
        return findings, f"{text[0].upper()}{text[1:]}."
    binary = results.binary
    found = f"only {binary['found']:,}" if binary["found"] else "none"
    positives = f"{counted(binary['positives'], results.row)} of class {short(binary['positive'])}"
    subject = "the tests" if findings == ["too_few_nodes"] else "its probabilities are"
    return findings, f"The model finds {found} of the {positives}; {subject} {text}."
