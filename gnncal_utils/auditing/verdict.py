"""From test results to plain words."""

from typing import Any

import pandas as pd

LEVEL = 0.025  # for each of the global and the local test, so 5 % for the verdict
LEAST_NODES = 30
COARSEST = 0.10  # an ECE that chance alone can reach; beyond it, passing the test says little


def _overall(metrics: dict[str, Any]) -> tuple[str, str]:
    nodes, ece, noise = metrics["nodes"], 100 * metrics["ece"], 100 * metrics["ece_high"]
    gap, rejected = 100 * (metrics["confidence"] - metrics["accuracy"]), metrics["ece_p_value"] <= LEVEL
    these = "this one node" if nodes == 1 else f"these {nodes:,} nodes"
    evidence = f"ECE is {ece:.1f} %, where a calibrated model scores up to {noise:.1f} % on {these}."
    if nodes < LEAST_NODES or (not rejected and (nodes < 100 or metrics["ece_high"] > COARSEST)):
        return "too_few_nodes", f"Too few nodes to say. {evidence}"
    if not rejected:
        return "calibrated", f"Calibrated as far as {nodes:,} nodes can show. {evidence}"
    if abs(gap) < ece / 3:
        return (
            "miscalibrated",
            f"Miscalibrated in both directions: too sure at some confidences, too modest at others. {evidence}",
        )
    side = "over" if gap > 0 else "under"
    means = f"mean confidence is {100 * metrics['confidence']:.1f} % and accuracy {100 * metrics['accuracy']:.1f} %"
    return f"{side}_confident", f"{side.title()}-confident by {abs(gap):.1f} points: {means}. {evidence}"


def _place(region: pd.Series) -> str:
    return (
        f"{region['region']} (confidence {100 * region['confidence']:.0f} %, accuracy {100 * region['accuracy']:.0f} %)"
    )


def verdict(metrics: dict[str, Any], local: dict[str, Any] | None, regions: pd.DataFrame) -> tuple[list[str], str]:
    """The findings as keywords, and as text. Only the test against the global null finds a local error."""
    finding, text = _overall(metrics)
    if local and local["p_value"] <= LEVEL:
        size = f"{100 * local['rms']:.1f} points (95 % interval {100 * local['low']:.1f} to {100 * local['high']:.1f})"
        sentence = f"Locally miscalibrated: beyond any global error, neighbourhoods are off by about {size}."
        beyond = [_place(region) for _, region in regions.iterrows() if region["beyond_global"]][:2]
        where = (
            f"Worst: {'; '.join(beyond)}." if beyond else "It is spread over the embedding: no named region stands out."
        )
        if finding in ("calibrated", "too_few_nodes"):
            return ["locally_miscalibrated"], f"{sentence} {where} Overall the errors cancel. {text.partition('. ')[2]}"
        return [finding, "locally_miscalibrated"], f"{text} {sentence} {where}"
    if local:
        text += f" No local error was found, though one of up to {100 * local['high']:.1f} points could be missed."
    if finding == "calibrated" and len(regions):
        text += f" One group deserves a look: {_place(regions.iloc[0])}."
    return [finding], text
