"""The notebooks, through papermill, nbval and an installed wheel."""

import json
import os
import re
import site
import socket
import subprocess
import sys
import venv
from pathlib import Path

import nbformat
import pytest
from torch_geometric.datasets import Planetoid

import gnncal_utils as gu
from gnncal_utils.experiments import job
from gnncal_utils.experiments.notebooks import execute, notebook_files
from gnncal_utils.experiments.parameters import as_flag, as_number, as_seeds

ROOT = Path(__file__).parents[2]
NOTEBOOKS = notebook_files()


def nbval(notebook, folder, environment):
    """On a copy, so that the figures do not land in the checkout."""
    (folder / notebook.name).write_text(notebook.read_text())
    line = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-q", "-x", notebook.name]
    return subprocess.run(line, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("notebooks", [NOTEBOOKS[:4] + NOTEBOOKS[6:], NOTEBOOKS[4:6]], ids=["1-4, 7", "5, 6"])
def test_nbval_on_cora_from_an_empty_run_store(notebooks, folder, tmp_path):
    for notebook in notebooks:
        result = nbval(notebook, tmp_path, {"GNNCAL_DATA": str(folder("GNNCAL_DATA").resolve())})
        assert result.returncode == 0, result.stdout[-4000:]
        assert re.search(r"\d+ passed", result.stdout)


def test_nbval_notices_a_changed_ece_formula(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[2], 4)
    by_hand = next(place for place, cell in enumerate(notebook.cells) if "by_hand" in cell.source)
    change = nbformat.v4.new_code_cell("ece = gu.ece\ngu.ece = lambda *given, bins: ece(*given, bins=1)")
    notebook.cells = [*notebook.cells[:by_hand], change, notebook.cells[by_hand]]
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    result = nbval(tmp_path / "changed.ipynb", tmp_path, {})
    assert result.returncode == 1
    assert "by gu.ece 0.0833" in result.stdout


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_committed_notebooks_are_executed_on_cora_with_public_names(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert cells[0].metadata.tags == ["parameters"]
    assert all(cell.execution_count for cell in cells)
    assert "cora: profile quick" in cells[1].outputs[0].data["text/plain"]
    assert not any(out.output_type == "error" or out.get("name") == "stderr" for cell in cells for out in cell.outputs)
    source = "\n".join(cell.source for cell in cells)
    assert set(re.findall(r"\bgu\.(\w+)", source)) <= set(gu.__all__)
    assert not re.search(r"\._[a-z]|from gnncal_utils", source)


def test_an_installed_wheel_runs_everything_with_a_foreign_python3_kernel(pred, tmp_path):
    """The wheel goes into an environment of its own, which borrows only the dependencies."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(home := tmp_path / "env")
    install = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    (next(home.glob("lib/*/site-packages")) / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    (kernel := tmp_path / "jupyter/kernels/python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "other", "language": "python"}))
    environment = os.environ | {"JUPYTER_PATH": str(tmp_path / "jupyter"), "PYTHONPATH": ""}

    def output(program, *arguments):
        return subprocess.check_output([home / "bin" / program, *arguments], cwd=tmp_path, env=environment, text=True)

    assert str(home) in output("python", "-c", "import gnncal_utils; print(gnncal_utils.__file__)")
    printed, out = (
        output("gnncal", "run", "--dataset", "synthetic", "--profile", "smoke"),
        tmp_path / "output/synthetic",
    )
    assert re.search(r"synthetic.*not a result.*\n.*ece.*floor(.|\n)*tuned(.|\n)*output/synthetic/figures", printed)
    assert sorted(path.name for path in out.glob("*.ipynb")) == [path.name for path in NOTEBOOKS]
    assert len(NOTEBOOKS) == 7
    assert len(list(out.glob("figures/*.png"))) > 15
    assert all("synthetic" in path.read_text() for path in out.glob("tables/*.csv"))
    pred.save(tmp_path / "mine.npz")
    assert "Under-confident" in output("gnncal", "audit", "mine.npz", "--html", "mine.html")


def test_only_the_unnamed_default_falls_back(tmp_path, monkeypatch):
    def record(source, target, parameters):
        raise LookupError(parameters["dataset"])

    monkeypatch.setattr(job, "execute", record)
    with socket.socket() as closed:  # bound and not listening, so it refuses at once
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{closed.getsockname()[1]}")
        texts = job.run_notebooks([], "smoke", tmp_path, "cpu")
        assert "Cora is not available" in next(texts)
        assert "Running on `synthetic`" in next(texts)
        with pytest.raises(LookupError, match="synthetic"):
            next(texts)
        with pytest.raises(gu.InputError, match="Could not download cora"):
            next(job.run_notebooks(["cora"], "smoke", tmp_path, "cpu"))


def test_parameters_as_text_are_converted_or_refused():
    assert as_seeds("[0,1]") == as_seeds("0, 1") == as_seeds((0, 1)) == [0, 1]
    assert (as_seeds("None"), as_flag("x", "false"), as_flag("x", "True"), as_number("x", "5e-4")) == (
        None,
        False,
        True,
        5e-4,
    )
    for seeds in (3, "3", "[]", "[0,0]", "[0.5]", "all", [True]):
        with pytest.raises(gu.InputError, match="seeds"):
            as_seeds(seeds)
    for convert, value in ((as_flag, "no"), (as_flag, 0), (as_number, "5e"), (as_number, True)):
        with pytest.raises(gu.InputError, match="x must be"):
            convert("x", value)


def test_papermill_passes_text_and_a_misspelt_name_stops_the_notebook(pred, tmp_path):
    with pytest.raises(gu.InputError, match="got 'datset'"):
        execute(NOTEBOOKS[0], tmp_path / "typo.ipynb", {"datset": "synthetic", "dataset": "synthetic"})
    pred.save(tmp_path / "mine.npz")
    parameters = {"seeds": "[3,1]", "normalize": "false", "weight_decay": "5e-4", "output_dir": str(tmp_path)}
    execute(NOTEBOOKS[6], tmp_path / "done.ipynb", parameters | {"predictions": str(tmp_path / "mine.npz")})
    assert "seeds [3, 1]" in (tmp_path / "done.ipynb").read_text()
    assert len(gu.load_predictions(tmp_path / "calibrated.npz").labels) == 900
