"""Sweeps give the same tables however they are run, stopped or damaged. All servers are the tests' own, on loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest

import gnncal_utils as gu
from gnncal_utils.calibrators.linear import VectorScaling
from gnncal_utils.data.graph_file import write_graph
from gnncal_utils.experiments.sweep import sweep
from gnncal_utils.experiments.workers import Workers
from gnncal_utils.training.trainer import Trainer

BIN = Path(sys.executable).parent
OPTIONS = {"profile": "smoke", "runs": 6, "calibrators": ["ts", "gats", "support_ts"], "jobs": 1, "device": "cpu"}


def tables(folder):
    return {path.name: path.read_text() for path in folder.rglob("*.csv")}


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


@pytest.fixture(scope="module")
def dataset(graph, tmp_path_factory):
    write_graph(graph, path := tmp_path_factory.mktemp("graph") / "small.npz")
    return str(path)


@pytest.fixture(scope="module")
def expected(dataset, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNNCAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        out = tmp_path_factory.mktemp("out")
        assert sweep("hsu", [dataset], out, **OPTIONS) == []
    return tables(out)


@pytest.fixture
def start():
    """Starts programs, and ends each with its children when the test does."""

    def end(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def started(*line, **options):
            process = subprocess.Popen([BIN / line[0], *map(str, line[1:])], start_new_session=True, **options)
            stack.callback(end, process)
            return process

        yield started


@pytest.fixture
def command(dataset, tmp_path, start):
    line = "sweep --protocol hsu --profile smoke --runs 6 --device cpu"
    line += "".join(f" --calibrator {name}" for name in OPTIONS["calibrators"])
    return partial(start, "gnncal", *line.split(), "--dataset", dataset, "--out", tmp_path / "out")


def test_summary_is_the_mean_of_the_rows_in_percent(expected, tmp_path):
    for name, text in expected.items():
        (tmp_path / name).write_text(text)
    summary, rows = pd.read_csv(tmp_path / "summary.csv"), pd.read_csv(tmp_path / "hsu-gat-small.csv")
    assert ",".join(summary) == "paper,dataset,backbone,method,recipe,metric,bins,gamma,mean,sd,runs"
    cell = summary.query("dataset == 'small' and backbone == 'gat' and method == 'gats' and metric == 'ece'")
    values = 100 * rows.query("method == 'gats'")["ece"]
    assert cell[["bins", "mean", "sd", "runs"]].iloc[0].tolist() == pytest.approx(
        [15, values.mean(), values.std(ddof=0), 6], abs=1e-3
    )


def test_two_sweeps_at_once_and_a_killed_local_worker(command, expected, tmp_path):
    first, second = command("--jobs", 2), command("--jobs", 1)

    def workers():
        return [child for child in psutil.Process(first.pid).children() if "LokyProcess" in " ".join(child.cmdline())]

    wait_until(workers)
    workers()[0].kill()
    assert (first.wait(), second.wait()) == (0, 0)
    assert tables(tmp_path / "out") == expected


def test_a_killed_sweep_loses_no_run_and_a_damaged_one_is_redone(command, dataset, expected, tmp_path):
    process, store = command("--jobs", 1), tmp_path / "cache/runs"
    wait_until(lambda: list((tmp_path / "out/runs").glob("*.csv")))
    process.kill()
    process.wait()
    damaged, *finished = store.glob("*.npz")
    damaged.write_bytes(b"damaged")
    stamps = [path.stat().st_mtime_ns for path in finished]
    assert sweep("hsu", [dataset], tmp_path / "out", **OPTIONS) == []
    assert tables(tmp_path / "out") == expected
    assert len(stamps) >= 5
    assert stamps == [path.stat().st_mtime_ns for path in finished]


def test_dask_workers_without_a_shared_folder_one_of_them_killed(command, start, expected, tmp_path):
    from distributed import Client

    address = tmp_path / "scheduler.json"
    start(
        "dask",
        "scheduler",
        "--host",
        "127.0.0.1",
        "--port",
        0,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    )
    with Client(scheduler_file=str(address), timeout=120, set_as_default=False) as client:
        workers = []
        for number in range(2):
            (home := tmp_path / f"worker{number}").mkdir()
            line = [
                "worker",
                client.scheduler.address,
                "--host",
                "127.0.0.1",
                "--nthreads",
                1,
                "--no-nanny",
                "--no-dashboard",
            ]
            line += ["--dashboard-address", "127.0.0.1:0"]
            workers.append(start("dask", *line, cwd=home, env={**os.environ, "GNNCAL_CACHE": str(home)}))
        client.wait_for_workers(2, timeout=120)
        process = command("--scheduler", client.scheduler.address)
        wait_until(lambda: list((tmp_path / "out/runs").glob("*.csv")))
        assert all(client.run(lambda: "gnncal_utils.training.trainer" in __import__("sys").modules).values())
        workers[0].kill()
        assert process.wait() == 0
    assert tables(tmp_path / "out") == expected
    assert not list(tmp_path.glob("worker*/**/*.npz"))


def test_a_call_that_kills_its_worker_fails_alone():
    results = dict(Workers(2).map([1, 0, 2], lambda item: partial(abs, item) if item else partial(os._exit, 1)))
    assert (results[1], results[2]) == (1, 2)
    assert isinstance(results[0], Exception)


def test_failures_are_reported_and_the_rest_goes_on(dataset, expected, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("out of memory")

    with monkeypatch.context() as patch:
        run = Trainer.run
        patch.setattr(Trainer, "run", lambda self: fail() if self.noise._host.initial_seed() == 5 else run(self))
        patch.setattr(VectorScaling, "_fit", fail)
        failures = sweep(
            "hsu", ["kora", dataset], tmp_path, **OPTIONS | {"calibrators": ["vs", "ts"], "backbones": ["gcn"]}
        )
    assert len(failures) == 1 + 1 + 5
    assert "unknown data set" in failures[0]
    assert "seed 5: RuntimeError: out of memory" in failures[1]
    assert sweep("hsu", [dataset], tmp_path, **OPTIONS) == []
    assert tables(tmp_path) == expected


def test_a_new_calibrator_reuses_backbones_and_rows_need_no_store(dataset, expected, tmp_path, monkeypatch):
    sweep("hsu", [dataset], tmp_path / "out", **OPTIONS | {"calibrators": ["ts"]})
    monkeypatch.setattr(Trainer, "run", None)
    assert sweep("hsu", [dataset], tmp_path / "out", **OPTIONS) == []
    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "another machine"))
    assert sweep("hsu", [dataset], tmp_path / "out", **OPTIONS) == []
    assert tables(tmp_path / "out") == expected
    with pytest.raises(gu.InputError, match="holds a sweep of the smoke profile"):
        sweep("hsu", [dataset], tmp_path / "out")
    (tmp_path / "out/runs/hsu-gcn-small.csv").write_text(expected["hsu-gcn-small.csv"][:-30])
    with pytest.raises(gu.InputError, match=r"hsu-gcn-small\.csv: the table is damaged"):
        sweep("hsu", [dataset], tmp_path / "out", **OPTIONS)


def test_ferrini_fills_its_tables(dataset, tmp_path):
    assert sweep("ferrini", [dataset], tmp_path, profile="smoke", jobs=1) == []
    summary = pd.read_csv(tmp_path / "summary.csv").query("dataset == 'small' and recipe == 'published'")
    assert set(summary.query("metric == 'ece'")["method"]) == {"cagcn", "gats", "au_ls", "scar", "tuned"}
    assert len(summary.query("metric == 'lce'").dropna(subset="gamma")) == 18


def test_tuning_follows_the_validation_labels_and_ignores_the_test_labels(graph, tmp_path):
    split = gu.public_split(graph)

    def tuning(scrambled):
        changed = graph.clone()
        changed.train_mask, changed.val_mask, changed.test_mask = split.train, split.val, split.test
        if scrambled:  # every test label moves to the next class, so the least confident model scores best there
            changed.y[split.test] = (changed.y[split.test] + 1) % (graph.y.max() + 1)
        write_graph(changed, path := tmp_path / f"{scrambled}.npz")
        return gu.experiments.Study(str(path), "smoke").tuning

    usual = tuning(scrambled=False)
    scrambled = tuning(scrambled=True)
    assert (scrambled.grid_choice, scrambled.choice) == (usual.grid_choice, usual.choice)
    assert scrambled.second["val_nll"].equals(usual.second["val_nll"])
    assert scrambled.second["nll"].idxmin() != usual.second["nll"].idxmin()  # a choice by test NLL would have moved
    assert usual.choice.normalize == usual.second.loc[usual.second["val_nll"].idxmin(), "normalize"]
