"""Whether a backbone that was trained again is still the model of a sweep's stored rows.

CPUs round differently, and training magnifies the difference. So one seed can give two models on two machines.
"""

import pandas as pd

from ..core.errors import InputError
from ..core.predictions import Predictions
from ..metrics.scores import nll

TOLERANCE = 1e-4  # of the test NLL: the last digit that the tables print


def check_same_model(pred: Predictions, rows: pd.DataFrame) -> None:
    """`rows` are the stored rows of one run. Its uncalibrated NLL tells the model from one of another machine."""
    if not {"method", "nll"} <= set(rows):
        return
    for stored in rows.loc[rows["method"] == "uncalibrated", "nll"].dropna():
        here = nll(*pred.scored())
        if abs(here - stored) > TOLERANCE:
            raise InputError(
                f"this machine's backbone is not the one of the stored rows (test NLL {here:.4f} here, {stored:.4f} "
                "there), as can happen on another kind of CPU. New rows would not pair with them, so none is added. "
                "Set GNNCAL_CACHE to a copy of the first machine's, or delete this seed's rows to have all made again"
            )
