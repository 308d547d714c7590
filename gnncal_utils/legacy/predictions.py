"""What files of earlier releases hold only as text: a base rate, and the kind of a note."""

import re

from ..core.notes import UNCODED

BASE_RATE = re.compile(r"with_base_rate\((0\.\d+|\d(?:\.\d+)?e-\d+)\)$")
NOTE_OPENINGS = {
    "no_features": "The graph has no features, so numbers made from its edges stand in",
    "label_leak": "These features give the label away, or nearly",
    "rounded_probabilities": "The model's probabilities came rounded",
}


def base_rate_in(calibrated_by: str | None) -> float | None:
    """The rate that ends a text such as `vs, then with_base_rate(0.01)`."""
    found = BASE_RATE.search(calibrated_by or "")
    return float(found[1]) if found else None


def code_of(text: str) -> str:
    """The code of a note that was saved without one."""
    return next((code for code, opening in NOTE_OPENINGS.items() if text.startswith(opening)), UNCODED)
