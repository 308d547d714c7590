"""The notebooks, through papermill, nbval and an installed wheel."""

import ast
import json
import os
import re
import site
import socket
import subprocess
import sys
import venv
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

import gnncal_utils as gu
from gnncal_utils.experiments.notebooks import run
from gnncal_utils.experiments.notebooks.execution import execute, notebook_files, on_hsu_runs
from gnncal_utils.experiments.notebooks.parameters import as_flag, as_number, as_seeds
from reproduction.notebooks import is_stale

ROOT = Path(__file__).parents[2]
NOTEBOOKS = notebook_files()
each_notebook = pytest.mark.parametrize(
    "notebook", [nbformat.read(path, 4) for path in NOTEBOOKS], ids=[path.stem for path in NOTEBOOKS]
)
# A first cell for nbval's copy. With it, a notebook fails if it saves a figure with an unlabelled axis.
DEMAND_LABELS = """
import gnncal_utils as gu

def save_labelled(study, figure, name, title, save=gu.experiments.Study.save_figure):
    for ax in figure.axes:
        assert ax.get_label() == "<colorbar>" or not ax.axison or (ax.get_xlabel() and ax.get_ylabel()), name
    save(study, figure, name, title)

gu.experiments.Study.save_figure = save_labelled
"""
FORGET = "%reset -f"
CHANGE_ECE = """
import gnncal_utils as gu
import pandas as pd

ece = gu.ece
gu.ece = lambda *given, bins: ece(*given, bins=1)
"""


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def nbval(cells, folder, environment):
    """On a notebook of these cells in `folder`, so that the figures do not land in the checkout."""
    for place, cell in enumerate(cells):
        cell.id = f"cell-{place}"  # cells of two notebooks may share an id
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "copy.ipynb")
    line = [sys.executable, "-m", "pytest", "-p", "nbval.plugin", "--nbval", "--nbval-current-env", "-qx", "copy.ipynb"]
    environment = os.environ | environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.long
@pytest.mark.parametrize("hsu", [False, True], ids=["public split", "Hsu's runs"])
@pytest.mark.slow
def test_nbval_on_cora_from_an_empty_run_store(hsu, folder, tmp_path):
    """Notebooks that share trainings share a run store, and a kernel too, which saves importing PyTorch for each.

    Each starts without variables.
    """
    cells = [nbformat.v4.new_code_cell(DEMAND_LABELS)]
    for path in NOTEBOOKS:
        if on_hsu_runs(path) == hsu:
            cells += [nbformat.v4.new_code_cell(FORGET), *code_cells(nbformat.read(path, 4))]
    result = nbval(cells, tmp_path, {"GNNCAL_DATA": str(folder("GNNCAL_DATA").resolve())})
    assert result.returncode == 0, result.stdout[-6000:]
    assert f"{len(cells)} passed" in result.stdout


@pytest.mark.slow
def test_nbval_notices_a_changed_ece_formula(tmp_path):
    by_hand = next(cell for cell in code_cells(nbformat.read(NOTEBOOKS[2], 4)) if "by_bin" in cell.source)
    result = nbval([nbformat.v4.new_code_cell(CHANGE_ECE), by_hand], tmp_path, {})
    assert result.returncode == 1
    assert "by gu:   0.0833" in result.stdout


@each_notebook
def test_committed_outputs_are_those_of_the_code_on_cora(notebook):
    assert not is_stale(notebook), "the code has changed since it was executed: run `make notebooks`"
    cells = code_cells(notebook)
    assert cells[0].metadata.tags == ["parameters"]
    assert re.search("cora: profile quick|GAT on cora", str([cell.outputs for cell in cells]))
    assert not any(out.output_type == "error" or out.get("name") == "stderr" for cell in cells for out in cell.outputs)


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda cells: cells[0].update(source="# Other prose"), False),
        (lambda cells: cells[-1].update(source="pass"), True),
        (lambda cells: cells[-1].update(execution_count=99), True),
        (lambda cells: cells.pop(), True),
    ],
    ids=["prose", "code", "a cell run again", "a cell removed"],
)
def test_what_makes_outputs_stale(change, stale):
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    change(notebook.cells)
    assert is_stale(notebook) == stale


@each_notebook
def test_the_package_is_imported_first_so_that_idle_threads_sleep(notebook):
    source = "\n".join(cell.source for cell in code_cells(notebook))
    assert re.search(r"^(?:import|from) (\w+)", source, re.MULTILINE)[1] == "gnncal_utils"


@each_notebook
def test_it_names_no_legacy_calibrator(notebook):
    assert not re.search("support_ts|support_stack", "\n".join(cell.source for cell in notebook.cells))


def test_every_notebook_is_found_and_numbered_in_turn():
    assert sorted((ROOT / "notebooks").glob("*.ipynb")) == NOTEBOOKS
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(1, len(NOTEBOOKS) + 1))


@each_notebook
def test_nbval_compares_a_result_of_the_package(notebook):
    compared = [cell for cell in code_cells(notebook) if "nbval-ignore-output" not in cell.metadata.get("tags", [])]
    assert any(cell.outputs and re.search(r"\bgu\.(?!plots)", cell.source) for cell in compared)


@each_notebook
def test_only_names_that_the_api_page_lists_are_used(notebook):
    source = "\n".join(cell.source for cell in code_cells(notebook))
    assert set(re.findall(r"\bgu\.(\w+)", source)) <= set(gu.__all__)
    assert not re.search(r"\._[a-z]|from gnncal_utils", source)
    listed = re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference/api.md").read_text())))
    used = re.findall(r"\b(?:gu\.plots|gu\.experiments|gu|study\.tuning|study|report|pred)\.(\w+)", source)
    assert set(used) - set(listed) == set()


@each_notebook
def test_a_question_gets_a_computed_answer_and_then_the_checks(notebook):
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", prose, re.MULTILINE)[-2:] == ["Answer", "Regression checks"]
    *others, answer, checks = code_cells(notebook)
    assert any(out.get("name") == "stdout" for out in answer.outputs)
    assert not any(re.search(r"^\s*assert ", cell.source, re.MULTILINE) for cell in [*others, answer])
    assert all(node.msg for node in ast.walk(ast.parse(checks.source)) if isinstance(node, ast.Assert))


@each_notebook
@pytest.mark.parametrize("changed", [{"dataset": "other/cora.npz"}, {"profile": "paper"}, {"seeds": [7]}], ids=str)
def test_the_checks_read_no_result_under_other_parameters(notebook, changed):
    cells = code_cells(notebook)
    variables = {}
    exec(cells[0].source, variables)
    exec(cells[-1].source, variables | changed)
    with pytest.raises(NameError):
        exec(cells[-1].source, variables)


@each_notebook
def test_tables_have_captions_and_no_progress_bar_is_kept(notebook):
    for cell in code_cells(notebook):
        for page in (out.data.get("text/html", "") for out in cell.outputs if "data" in out):
            assert page.count('class="dataframe"') <= page.count("<caption")
        assert not any("\r" in out.get("text", "") or "it/s" in out.get("text", "") for out in cell.outputs)


def test_a_captioned_table_is_whole_and_its_text_stays_text():
    table = pd.DataFrame({"id": ["<b>" + "x" * 200] * 100, "ece": [1.234, np.nan] * 50, "p": [0.0004, np.nan] * 50})
    page = gu.plots.captioned(table, "<i>Errors", digits=1)._repr_html_()
    assert "&lt;i&gt;Errors</caption>" in page
    assert page.count("&lt;b&gt;" + "x" * 200) == 100
    assert [page.count(f"<td>{text}</td>") for text in ("1.2", "&lt;0.001", "")] == [50, 50, 100]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_runs_alone_on_a_bare_graph(path, graph, tmp_path, monkeypatch, capsys):
    """It has two named classes, ids, and neither features nor a split. The cells run in this process, for speed."""
    monkeypatch.chdir(tmp_path)
    ids = pd.Index([f"user {node}" for node in range(graph.num_nodes)])
    bare = Data(edge_index=graph.edge_index, y=graph.y % 2, num_nodes=len(ids), node_ids=ids, class_names=["no", "yes"])
    gu.save_graph(bare, "bare.npz")
    defaults, *cells = code_cells(nbformat.read(path, 4))
    variables = {}
    exec(defaults.source, variables)
    variables |= {"dataset": "bare.npz", "profile": "smoke", "device": "cpu"}
    with plt.rc_context():
        for cell in cells[:-1]:
            capsys.readouterr()
            exec(cell.source, variables)
    plt.close("all")
    assert capsys.readouterr().out.startswith("This is no result")
    assert list(Path("output/bare").glob("figures/*.png")) or Path("output/bare/audit.html").exists()
    for table in Path("output/bare").glob("tables/*.csv"):
        assert pd.read_csv(table, dtype=str)["dataset"].str.contains("not a result").all()


@pytest.mark.long
@pytest.mark.slow
def test_an_installed_wheel_runs_notebooks_with_a_foreign_python3_kernel(pred, tmp_path):
    """The wheel goes into an environment of its own, which borrows only the dependencies."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(home := tmp_path / "env")
    install = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    (next(home.glob("lib/*/site-packages")) / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    installed = sorted(home.glob("lib/*/site-packages/gnncal_utils/notebooks/*.ipynb"))
    assert [path.name for path in installed] == [path.name for path in NOTEBOOKS]
    kept = ["03_global_calibration.ipynb", "08_decisions.ipynb"]  # one for each process; all are run by other tests
    for path in installed:
        if path.name not in kept:
            path.unlink()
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
    assert " auto " in printed
    assert "support_" not in printed
    assert sorted(path.name for path in out.glob("*.ipynb")) == kept
    assert len(list(out.glob("figures/*.png"))) > 3
    assert all("synthetic" in path.read_text() for path in out.glob("tables/*.csv"))
    pred.save(tmp_path / "mine.npz")
    assert "Under-confident" in output("gnncal", "audit", "mine.npz", "--html", "mine.html")


def test_only_the_unnamed_default_falls_back(tmp_path, monkeypatch):
    def record(notebooks, aside, folder, parameters):
        raise LookupError(parameters["dataset"])

    monkeypatch.setattr(run, "execute_all", record)
    with socket.socket() as closed:  # bound and not listening, so it refuses at once
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{closed.getsockname()[1]}")
        texts = run.run_notebooks([], "smoke", tmp_path, "cpu")
        assert "Cora is not available" in next(texts)
        assert "Running on `synthetic`" in next(texts)
        with pytest.raises(LookupError, match="synthetic"):
            list(texts)
        with pytest.raises(gu.InputError, match="Could not download cora"):
            next(run.run_notebooks(["cora"], "smoke", tmp_path, "cpu"))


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


@pytest.mark.slow
def test_papermill_passes_text(pred, tmp_path):
    pred.save(tmp_path / "mine.npz")
    parameters = {"seeds": "[3,1]", "normalize": "false", "weight_decay": "5e-4", "output_dir": str(tmp_path)}
    parameters |= {"predictions": str(tmp_path / "mine.npz"), "positive": 2}
    execute(NOTEBOOKS[6], tmp_path / "done.ipynb", parameters)
    assert gu.load_predictions(tmp_path / "calibrated.npz").positive == "2"
    assert len(gu.load_predictions(tmp_path / "calibrated.npz").labels) == 900
