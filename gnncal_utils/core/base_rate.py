import re

from ..legacy.predictions import base_rate_in
from .predictions import Predictions, changed
from .predictions import other_rate as _other_rate


def with_step(calibrated_by: str | None, rate: float) -> str:  # moved
    before = re.sub(r"(?:, then )?with_base_rate\(([\d.e-]+)\)$", "", calibrated_by or "")
    return f"{before}{', then ' if before else ''}with_base_rate({rate!r})"


def stated_rate(pred: Predictions) -> float | None:  # moved
    return pred.base_rate or base_rate_in(pred.calibrated_by)


def other_rate(pred: Predictions, part: str) -> float | None:  # moved
    return _other_rate(changed(pred, base_rate=stated_rate(pred)), part)
