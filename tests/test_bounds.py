"""The lower bounds of the dependencies are the versions that `make test-lowest` installs."""

import re
import tomllib
from pathlib import Path

from typer.testing import CliRunner

from gnncal_utils.cli import app

ROOT = Path(__file__).parents[1]


def test_every_dependency_has_a_bound_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["dask"]
    pins = [re.sub(r"(\[.*\])?>=", "==", requirement) for requirement in wanted]
    assert all("==" in pin for pin in pins)
    lines = (ROOT / "constraints-lowest.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(pins) == sorted(line for line in lines if not line.startswith("#"))


def test_typer_and_click_agree_that_an_argument_is_missing():
    result = CliRunner().invoke(app, ["audit"])
    assert result.exit_code == 2
    assert "Missing argument" in result.output
