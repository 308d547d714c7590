"""conda must supply every dependency, or pip would put its own build beside conda's packages."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
IN_CONDA = {
    "matplotlib": "matplotlib-base",
    "seaborn": "seaborn-base",
    "torch": "pytorch-cpu",
    "torch-geometric": "pytorch_geometric",
}


def test_the_conda_environment_has_every_dependency_with_its_bound():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = {re.sub(r"^[\w-]+", lambda name: IN_CONDA.get(name[0], name[0]), line) for line in dependencies}
    listed = re.findall(r"^  - (\S+)", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    assert wanted - set(listed) == set()
