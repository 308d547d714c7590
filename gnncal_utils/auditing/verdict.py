"""From the tests' results to one sentence."""

from typing import Any

import pandas as pd

from .results import Results
from .wording import counted, percent, points, short

LEAST_NODES = 30
LEAST_TO_PASS = 100
COARSEST = 0.10  # an ECE that chance alone can reach; beyond it, passing the test says little


def rate_is_off(row: pd.Series) -> bool:
    """Whether a class's share of the labels differs from its mean probability by more than chance."""
    return not row["low"] <= row["rate"] <= row["high"]


def class_error(by_class: pd.DataFrame) -> str:
    """What is wrong with the class that is most clearly off. Of two classes, that is the positive one."""
    ranked = by_class.assign(closeness=-(by_class["probability"] - by_class["rate"]).abs())
    row = by_class.iloc[1] if len(by_class) == 2 else ranked.sort_values(["p_value", "closeness"]).iloc[0]
    name = short(row["class"])
    if rate_is_off(row):
        mean = percent(row["probability"])
        return f"the mean probability of class {name} is {mean} for a true rate of {percent(row['rate'])}"
    given = percent(row["band_probability"])
    return f"where class {name} gets a probability of about {given}, its true rate is {percent(row['band_rate'])}"


def region_error(region: pd.Series) -> str:
    figures = f"{percent(region['confidence'], 0)} sure and {percent(region['accuracy'], 0)} right"
    return f"the region “{short(region['region'])}” is {figures}"


def _overall(metrics: dict[str, Any]) -> tuple[str, str]:
    """The keyword and the clause for an error that the top-label test has found."""
    gap = metrics["confidence"] - metrics["accuracy"]
    if abs(gap) < metrics["ece"] / 3:
        return "miscalibrated", "Miscalibrated in both directions: too sure at some confidences, too modest at others"
    side = "over" if gap > 0 else "under"
    means = f"mean confidence is {percent(metrics['confidence'])} and accuracy {percent(metrics['accuracy'])}"
    return f"{side}_confident", f"{side.title()}-confident by {points(abs(gap))}: {means}"


def _local(results: Results) -> str | None:
    """The clause for an error that the confidence alone does not explain, if one was found."""
    if results.local and results.rejected("local"):
        return f"similar nodes share errors of about {points(results.local['rms'])}"
    beyond = results.regions[results.regions["beyond_global"].astype(bool)]
    return region_error(beyond.iloc[0]) if len(beyond) else None


def verdict(results: Results) -> tuple[list[str], str]:
    """The findings as keywords, and as a sentence."""
    metrics = results.metrics
    nodes = counted(metrics["nodes"], "node")
    too_few = f"Too few nodes to say: on {nodes}, chance alone gives errors of up to {points(metrics['ece_high'])}."
    if metrics["nodes"] < LEAST_NODES:
        return ["too_few_nodes"], too_few

    findings = []
    clauses = []
    if results.rejected("overall"):
        finding, clause = _overall(metrics)
        findings.append(finding)
        clauses.append(clause)
    if results.rejected("classes") and not findings:
        findings.append("miscalibrated")
        clauses.append(f"Miscalibrated: {class_error(results.by_class)}")
    elif results.rejected("classes") and len(results.by_class) == 2 and rate_is_off(results.by_class.iloc[1]):
        clauses.append(class_error(results.by_class))
    if local := _local(results):
        opening = (
            "it is also locally miscalibrated, as" if findings else "Locally miscalibrated: the average holds, but"
        )
        findings.append("locally_miscalibrated")
        clauses.append(f"{opening} {local}")
    if findings:
        return findings, "; ".join(clauses) + "."

    if metrics["nodes"] < LEAST_TO_PASS or metrics["ece_high"] > COARSEST:
        return ["too_few_nodes"], too_few
    return ["calibrated"], f"Calibrated as far as {nodes} can show: no test finds more error than chance would give."
