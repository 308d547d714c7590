"""From the tests' results to words: the verdict in one sentence, and each kind of error with its size."""

import pandas as pd

from ..metrics.verdict import Checks
from .results import Results
from .wording import counted, percent, points, short

LEAST_NODES = 30  # for any verdict
LEAST_TO_PASS = 100  # nodes, for the verdict "calibrated"
COARSEST = 0.10  # an ECE that chance alone can reach; beyond it, passing the test says little
CLEARLY_LARGER = 1.25  # times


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
