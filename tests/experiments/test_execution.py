"""How a run of a notebook ends, and which cells count as papermill's. The notebooks here are tiny."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import psutil
import pytest
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app
from gnncal_utils.core import threads
from gnncal_utils.experiments.notebooks import execution, run
from gnncal_utils.experiments.notebooks.execution import COMMON_KERNEL, NotebookFailed, execute, notebook_files

DEFAULTS = "dataset = 'cora'\nprofile = 'quick'\nmy_own = 1"


def write_notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in (DEFAULTS, *sources)]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": COMMON_KERNEL}), path)
    return path


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("os._exit(1)", 1, "its kernel died"),
        (f"os.kill({os.getpid()}, {int(signal.SIGINT)}); time.sleep(60)", 130, "holds the cells that ran"),
    ],
    ids=["a dead kernel", "Ctrl-C"],
)
@pytest.mark.slow
def test_a_run_ends_with_one_line_and_the_notebook_so_far(
    ending, status, message, tmp_path, monkeypatch, caplog, capfd
):
    source = write_notebook(tmp_path / "01_{tiny}.ipynb", "import os, time; print(output_dir)", ending, "print(2)")
    monkeypatch.setattr(run, "notebook_files", lambda: [source])
    out = tmp_path / "{out} {0} }"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    result = CliRunner().invoke(app, ["run", "--dataset", "synthetic", "--profile", "smoke", "--out", str(out)])
    signal.signal(signal.SIGINT, before)
    saved = out / "synthetic" / source.name
    assert result.exit_code == status
    assert str(saved) in result.output.splitlines()[-1]
    assert message in result.output.splitlines()[-1]
    assert not caplog.records
    assert "Traceback" not in capfd.readouterr().err
    outputs = [output for cell in nbformat.read(saved, 4).cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if "text" in output] == [f"{saved.parent}\n"]


@pytest.mark.parametrize("failing", ["main", "side"])
@pytest.mark.slow
def test_a_failure_in_either_process_ends_both(failing, tmp_path):
    """The first notebook waits until the second one's kernel runs, so the two do run at once."""
    marker = tmp_path / "pid"
    start = f"import os, pathlib, time; marker = pathlib.Path({str(marker)!r})"
    wait = "for _ in range(600):\n    if marker.exists(): break\n    time.sleep(0.1)\nassert marker.exists()"
    endings = {"main": ("1 / 0", "time.sleep(600)"), "side": ("pass", "1 / 0")}[failing]
    main = write_notebook(tmp_path / "main.ipynb", start, wait, endings[0])
    side = write_notebook(tmp_path / "side.ipynb", start, "marker.write_text(str(os.getpid()))", endings[1])
    with pytest.raises(NotebookFailed, match=f"{failing}.ipynb stopped: ZeroDivisionError"):
        execution.execute_all([main, side], [side], tmp_path / "out", {})
    kernels = [process for process in psutil.process_iter() if process.pid == int(marker.read_text())]
    _, alive = psutil.wait_procs(kernels, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(("cores", "edges", "numbers"), [(2, 10**4, [5, 6, 8]), (1, 10**4, []), (2, 10**7, [])])
def test_a_second_process_needs_a_second_core_and_a_small_graph(cores, edges, numbers, monkeypatch):
    monkeypatch.setattr(execution.joblib, "cpu_count", lambda: cores)
    assert [int(path.name[:2]) for path in execution.to_run_aside(notebook_files(), edges)] == numbers


def test_both_lanes_stay_with_a_gpu(graph, cuda, monkeypatch):
    monkeypatch.setattr(execution.joblib, "cpu_count", lambda: 2)
    assert len(run.NotebookRun("synthetic", graph, "smoke", "cuda").aside) == 3


@pytest.mark.slow
def test_notebooks_share_their_imports_and_nothing_else(tmp_path):
    look = "import sys; print('this' in sys.modules, 'left' in globals(), len(In))"
    leave = f"import os, pathlib, this; left = pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))"
    notebooks = [write_notebook(tmp_path / f"{name}.ipynb", look, leave) for name in "ab"]
    execution.execute_all(notebooks, [], tmp_path / "out", {})
    cells = [nbformat.read(tmp_path / "out" / path.name, 4).cells[1] for path in notebooks]
    assert [cell.outputs[0].text for cell in cells] == ["False False 3\n", "True False 3\n"]
    assert [cell.execution_count for cell in cells] == [2, 2]
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_notebook_that_names_no_protocol_runs_in_the_main_process(tmp_path, monkeypatch):
    monkeypatch.setattr(execution.joblib, "cpu_count", lambda: 2)
    own = write_notebook(tmp_path / "05_mine.ipynb", "study.hsu_runs()")
    assert execution.to_run_aside([own], 100) == []


@pytest.mark.slow
def test_a_killed_second_process_is_one_line(tmp_path):
    side = write_notebook(tmp_path / "side.ipynb", "import psutil; psutil.Process().parent().kill()")
    with pytest.raises(NotebookFailed, match="died"):
        execution.execute_all([side], [side], tmp_path / "out", {})


@pytest.mark.slow
def test_under_papermill_a_misspelt_name_stops_the_notebook(tmp_path):
    check = "from gnncal_utils.experiments.notebooks.parameters import *\nrefuse_unknown(['dataset', 'profile'])"
    with pytest.raises(gu.InputError, match="got 'datset'"):
        execute(write_notebook(tmp_path / "in.ipynb", check), tmp_path / "out.ipynb", {"datset": "synthetic"})


@pytest.fixture
def study_after(monkeypatch):
    """Makes a `Study` in a kernel that has run these cells."""

    def made(*cells, attended=False):
        shell = SimpleNamespace(user_ns={"In": ["", *cells]}, parent_header={"content": {"allow_stdin": attended}})
        study = gu.experiments.Study
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
            return study("synthetic")

    return made


@pytest.mark.parametrize("name", ["datset", "data", "seed", "Profile", "out_dir"])
def test_a_study_refuses_a_misspelt_name(study_after, name):
    with pytest.raises(gu.InputError, match=f"got '{name}'"):
        study_after(DEFAULTS, f"# Parameters\n{name} = 1\n")


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_a_users_own_cell_of_parameters_is_left_alone(study_after, warns):
    own = "# Parameters\nseed = 0\nlr = 0.1\n"
    assert study_after(DEFAULTS, own, attended=True).name == "synthetic"
    assert study_after(DEFAULTS, "seed = 0").name == "synthetic"
    assert study_after(own, DEFAULTS).name == "synthetic"
    assert study_after(DEFAULTS, "import torch", own).name == "synthetic"
    assert study_after(DEFAULTS, "# Parameters\ndataset = 'pubmed'\nmy_own = 2\n", own).name == "synthetic"
    assert study_after(DEFAULTS, "# Parameters\nnot Python at all").name == "synthetic"
    with warns("unknown_parameter"):
        study_after(DEFAULTS, "# Parameters\nlr = 0.1\n")


def test_importing_the_package_sets_how_threads_wait_before_any_library_reads_it():
    program = "import gnncal_utils, os, sys; print(os.environ['OMP_WAIT_POLICY'], {'numpy', 'torch'} & {*sys.modules})"
    environment = {name: value for name, value in os.environ.items() if name not in threads.OPENMP_CHOICES}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "PASSIVE set()\n"


@pytest.mark.parametrize("name", threads.OPENMP_CHOICES)
def test_a_users_choice_of_how_threads_wait_stands(name, monkeypatch):
    chosen = {name: "chosen", "OPENBLAS_THREAD_TIMEOUT": "30"}
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", after := dict(chosen))
        threads.let_idle_threads_sleep()
    assert after == chosen
