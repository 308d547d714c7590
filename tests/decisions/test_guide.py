"""The code of the guide's page on rare classes runs as it stands, and prints what the page says."""

import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from gnncal_utils.cli import app

PAGE = Path(__file__).parents[2] / "docs/guide/rare-classes.md"


@pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")
def test_from_a_table_of_scores_to_next_months_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, commands, printed, python = re.findall(r"```\w+\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    names = {}
    exec(files, names)
    results = [CliRunner().invoke(app, line.split()[1:]) for line in commands.splitlines()]
    assert [(result.exit_code, "warning" in result.stderr) for result in results] == [(0, False)] * 2
    assert set(printed.splitlines()) <= {line for result in results for line in result.stdout.splitlines()}

    exec(python, names)
    flags = pd.read_csv("april_flagged.csv")["flag"]
    assert flags.tolist() == names["flagged"].tolist()
    assert flags[names["fraud"]].mean() > 0.87  # April's labels, which no file holds
    assert flags.mean() < 0.3
