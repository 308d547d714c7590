"""Advice on base rates. A verdict holds only where positives are as common as among the scored rows."""

from .results import Results
from .wording import noun, percent


def other_base_rate(results: Results) -> list[str]:
    """What to do if the probabilities were moved to a rate that the scored rows do not have."""
    found = results.reading["other_rate"]
    if found is None:
        return []
    rows = f"{noun(results)}s"
    return [
        f"Do not act on this verdict. The probabilities were moved to a base rate of "
        f"{percent(results.reading['stated_rate'])}, but {percent(found)} of the scored {rows} are positive. "
        f"Audit them before with_base_rate, or on {rows} that are drawn as in use; if these are, correct the rate."
    ]


def share_of_links(results: Results) -> list[str]:
    """Tests of links are usually balanced, and real links are rare."""
    if noun(results) != "pair" or results.binary is None or results.reading["stated_rate"] is not None:
        return []
    return [
        f"All this holds where {percent(results.binary['base_rate'])} of the pairs are links, as here. If links are "
        "rarer among the pairs that you will ask about, every probability is too high there: after any calibration, "
        "move them with with_base_rate(pred, rate)."
    ]
