"""The code of the guide's page on serving runs as it stands, in two processes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[1] / "docs/guide/serving.md"
CHECKS = """
assert [warning.category for warning in caught] == [gu.ShiftWarning] * len(caught) != []
caught.clear()
whole = gu.from_model(model, data)
torch.testing.assert_close(better.probs, calibrator.transform(whole).probs[seeds], atol=1e-4, rtol=0)
assert possible.shape == quick_probs.shape == (250, 6) and accepted.any()
rest = saved["later"][100:]
assert new_sets.predict(changed, rest)[range(900), data.y[rest]].float().mean() > 0.85
assert gu.ece(new_calibrator.transform(changed, rest).probs, data.y[rest]) < 0.1
assert not caught, [str(warning.message) for warning in caught]
"""
RECORDING = """
import warnings
import gnncal_utils as gu
caught = []
warnings.simplefilter("ignore")
warnings.simplefilter("always", gu.CalibrationWarning)
warnings.showwarning = lambda *what: caught.append(warnings.WarningMessage(*what))
"""


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.7", reason="PyTorch 2.6 cannot export the head")
def test_from_training_through_serving_to_an_update(tmp_path):
    train, head, serve, shift = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    quiet = "assert not caught, [str(warning.message) for warning in caught]\n"
    for script in (train + head + quiet, serve + quiet + shift + CHECKS):
        subprocess.run([sys.executable, "-c", RECORDING + script], cwd=tmp_path, check=True)
