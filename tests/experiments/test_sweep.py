"""Sweeps give the same tables however they are run, stopped or damaged. All servers are the tests' own, on loopback."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import torch
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.calibrators.published.scaling import VectorScaling
from gnncal_utils.cli import app
from gnncal_utils.datasets.graph_file import write_graph
from gnncal_utils.datasets.graphs import synthetic_graph
from gnncal_utils.experiments.protocols import runner
from gnncal_utils.experiments.protocols.cost import Costs
from gnncal_utils.experiments.sweep import run as sweeps
from gnncal_utils.experiments.sweep import workers
from gnncal_utils.training.trainer import ModuleTrainer, Trainer, trained_many

BIN = Path(sys.executable).parent
PLUGIN = str(Path(__file__).with_name("a_plugin.py"))
OPTIONS = {"profile": "smoke", "runs": 2, "device": "cpu", "plugins": [PLUGIN], "jobs": 1}
OPTIONS |= {"backbones": ["gat", "own-net"], "calibrators": ["ts", "gats", "support_ts", "own_ts"]}


def sweep(dataset, out, **changes):
    return sweeps.sweep("hsu", [dataset], out, **OPTIONS | changes)


def command(dataset, out, *more):
    line = ["sweep", "--protocol", "hsu", "--profile", "smoke", "--runs", 2, "--plugin", PLUGIN]
    line += [f"--{kind}={name}" for kind in ("backbone", "calibrator") for name in OPTIONS[f"{kind}s"]]
    return list(map(str, [*line, "--dataset", dataset, "--out", out, *more]))


def local_workers(pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            found += [child] if "LokyProcess" in " ".join(child.cmdline()) else []
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def tables(folder):
    return {path.name: path.read_text() for path in [*folder.rglob("*.csv"), *folder.glob("*.tex")]}


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    write_graph(synthetic_graph(400, 800, 40, 3), path := tmp_path_factory.mktemp("graph") / "small.npz")
    return str(path)


@pytest.fixture(scope="module")
def expected(dataset, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNNCAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        out = tmp_path_factory.mktemp("out")
        assert sweep(dataset, out) == []
    return tables(out)


@pytest.fixture
def start():
    """Starts programs, and ends each with its children when the test does."""

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def started(*line, **options):
            process = subprocess.Popen([BIN / line[0], *map(str, line[1:])], start_new_session=True, **options)
            stack.callback(end, process)
            return process

        yield started


def test_summary_is_the_mean_of_the_rows_in_percent(expected, tmp_path):
    for name, text in expected.items():
        (tmp_path / name).write_text(text)
    summary, rows = pd.read_csv(tmp_path / "summary.csv"), pd.read_csv(tmp_path / "hsu-gat-small.csv")
    assert ",".join(summary) == "paper,dataset,backbone,method,recipe,metric,bins,gamma,mean,sd,runs"
    cell = summary.query("dataset == 'small' and backbone == 'gat' and method == 'gats' and metric == 'ece'")
    values = 100 * rows.query("method == 'gats'")["ece"]
    assert cell[["bins", "mean", "sd", "runs"]].iloc[0].tolist() == pytest.approx(
        [15, values.mean(), values.std(ddof=0), 2], abs=1e-3
    )


def test_a_plugins_methods_get_their_paired_rows(expected, tmp_path):
    (tmp_path / "paired.csv").write_text(expected["paired.csv"])
    rows = pd.read_csv(tmp_path / "paired.csv").query("backbone == 'own-net' and method == 'own_ts'")
    assert rows.groupby("against")["metric"].count().to_dict() == {"ts": 4, "uncalibrated": 4}
    assert rows.query("metric == 'nll'").eval("low < difference < high and splits == 2").all()
    assert expected["paired.tex"].count("own\\_ts & default") == 2


@pytest.mark.slow
def test_two_sweeps_at_once_and_a_killed_local_worker(dataset, expected, tmp_path):
    with ThreadPoolExecutor() as threads:
        first = threads.submit(sweep, dataset, tmp_path / "out", jobs=2)
        wait_until(lambda: local_workers(os.getpid()))
        local_workers(os.getpid())[0].kill()
        wait_until(lambda: first.done() or list(tmp_path.glob("out/runs/hsu-own-net-*.csv")))
        assert sweep(dataset, tmp_path / "out") == first.result() == []
    assert tables(tmp_path / "out") == expected
    assert local_workers(os.getpid()) == []


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_loses_no_run(start, dataset, expected, tmp_path):
    process = start("gnncal", *command(dataset, tmp_path / "out", "--jobs", 2, "--device", "cpu"))
    wait_until(lambda: list((tmp_path / "out/runs").glob("*.csv")))
    children = psutil.Process(process.pid).children()
    assert len(local_workers(process.pid)) == 2
    process.kill()
    process.wait()
    wait_until(lambda: all(map(has_ended, children)))
    damaged, *finished = (tmp_path / "cache/runs").glob("*.npz")
    damaged.write_bytes(b"damaged")
    stamps = [path.stat().st_mtime_ns for path in finished]
    assert sweep(dataset, tmp_path / "out") == []
    assert tables(tmp_path / "out") == expected
    assert stamps
    assert stamps == [path.stat().st_mtime_ns for path in finished]


@pytest.mark.slow
def test_dask_from_no_workers_to_a_dead_scheduler(start, dataset, expected, tmp_path, monkeypatch):
    """The client has a GPU. The workers have none, and no shared folder, and one of them is killed."""
    from distributed import Client

    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = start("dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", tmp_path / "scheduler.json")
    with Client(scheduler_file=str(tmp_path / "scheduler.json"), timeout=120, set_as_default=False) as client:
        address = client.scheduler.address
    monkeypatch.setattr(sweeps, "pick_device", lambda device: torch.device("cuda"))
    sent = []  # each call's worker, and the key of its graph on the cluster

    def recorded(cluster, worker, *call, submit=workers.Cluster.submit, **options):
        future = submit(cluster, worker, *call, **options)
        sent.append((worker, cluster.reference.key))
        return future

    monkeypatch.setattr(workers.Cluster, "submit", recorded)

    def run(out, meanwhile):
        with ThreadPoolExecutor() as threads:
            acting = threads.submit(meanwhile)
            result = CliRunner().invoke(app, command(dataset, tmp_path / out, "--scheduler", address))
            acting.result()
        return result

    def start_two_and_kill_one():
        wait_until(lambda: sent)
        started = []
        for number in range(2):
            (home := tmp_path / f"worker{number}").mkdir()
            line = ["worker", address, *loopback, "--nthreads", 1, "--no-nanny"]
            environment = os.environ | {"GNNCAL_CACHE": str(home), "CUDA_VISIBLE_DEVICES": ""}
            started.append(start("dask", *line, cwd=home, env=environment))
        wait_until(lambda: len({worker for worker, _ in sent} - {None}) == 2)
        started[0].kill()

    result = run("out", start_two_and_kill_one)
    assert result.exit_code == 0, result.output
    assert result.output.count("has no workers") == 1
    assert tables(tmp_path / "out") == expected
    assert not list(tmp_path.glob("worker*/**/*.npz"))
    assert len({key for _, key in sent}) <= 2  # one reference, and another if the kill cancelled it

    def kill_the_scheduler():
        wait_until(lambda: list(tmp_path.glob("cut/runs/*.csv")))
        scheduler.kill()

    monkeypatch.setattr(workers, "PATIENCE", 5)
    logged = []
    monkeypatch.setattr(logging.getLogger("distributed.client"), "handle", logged.append)
    result = run("cut", kill_the_scheduler)
    assert result.exit_code == 2
    assert result.output.splitlines()[-1].startswith(f"error: the Dask scheduler at {address} is gone")
    assert not logged
    monkeypatch.setattr(sweeps, "pick_device", torch.device)
    assert sweep(dataset, tmp_path / "cut") == []
    assert tables(tmp_path / "cut") == expected


def test_a_call_that_kills_its_worker_is_tried_twice_and_fails_alone():
    calls = []

    def submit(worker, work, shared, **_):
        item = work.args[0]
        calls.append(item)
        future = Future()
        future.set_result(item) if item else future.set_exception(BrokenExecutor())
        return future

    pool = workers.Workers()
    pool.pool = SimpleNamespace(capacity=lambda: Counter("ab"), submit=submit)
    results = dict(pool.map([1, 0, 2], lambda item: item, None))
    assert (results[1], results[2], sorted(calls)) == (1, 2, [0, 0, 1, 2])
    assert isinstance(results[0], BrokenExecutor)


@pytest.mark.slow
def test_failures_are_reported_and_the_rest_goes_on(dataset, expected, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("out of memory")

    with monkeypatch.context() as patch:

        def seed_1_fails(graph, runs, *options):
            for number, run in trained_many(graph, runs, *options):
                yield number, RuntimeError("out of memory") if runs[number][2] == 1 else run

        patch.setattr(runner, "trained_many", seed_1_fails)
        patch.setattr(VectorScaling, "_fit", fail)
        changes = {"calibrators": ["vs", "ts"], "backbones": ["gat"]}
        failures = sweeps.sweep("hsu", ["kora", dataset], tmp_path, **OPTIONS | changes)
    assert len(failures) == 1 + 1 + 1 + 1
    assert "unknown data set" in failures[0]
    assert "seed 1: RuntimeError: out of memory" in failures[1]
    assert "vs/published/00: RuntimeError" in failures[2]
    assert sweep(dataset, tmp_path) == []
    assert tables(tmp_path) == expected


def test_a_summary_that_is_open_in_excel_costs_one_line(dataset, expected, tmp_path, monkeypatch):
    def locked(source, target, replace=os.replace):
        if Path(target).name == "summary.csv":
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    other = tmp_path / "=other.npz"
    other.write_bytes(Path(dataset).read_bytes())
    line = ["sweep", "--protocol=hsu", "--profile=smoke", "--backbone=gcn", "--calibrator=vs", "--jobs=1"]
    line += [f"--dataset={dataset}", f"--dataset={other}", f"--out={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", locked)
        result = CliRunner().invoke(app, line)
    assert result.exit_code == 1
    assert result.output.count("summary.csv: Access is denied. All rows are kept") == 1
    monkeypatch.setattr(Trainer, "run", None)
    assert CliRunner().invoke(app, line).exit_code == 0
    assert set(pd.read_csv(tmp_path / "summary.csv").query("runs > 0")["dataset"]) == {"small", "'=other"}


@pytest.mark.slow
def test_a_new_calibrator_reuses_backbones_and_rows_need_no_store(dataset, expected, tmp_path, monkeypatch):
    sweep(dataset, tmp_path / "out", calibrators=["ts"])
    monkeypatch.setattr(Trainer, "run", None)
    monkeypatch.setattr(ModuleTrainer, "run", None)
    assert sweep(dataset, tmp_path / "out") == []
    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "another machine"))
    assert sweep(dataset, tmp_path / "out") == []
    assert tables(tmp_path / "out") == expected

    edited = tmp_path / "a_plugin.py"
    for old, new, message in (("2.0", "3.0", "own_ts/default from other code"), ("relu", "tanh", "was edited")):
        edited.write_text(Path(PLUGIN).read_text().replace(old, new))
        with pytest.raises(gu.InputError, match=message):
            sweep(dataset, tmp_path / "out", plugins=[str(edited)])
    with pytest.raises(gu.InputError, match="holds a sweep of the smoke profile"):
        sweeps.sweep("hsu", [dataset], tmp_path / "out")
    (tmp_path / "out/runs/hsu-gat-small.csv").write_text(expected["hsu-gat-small.csv"][:-30])
    with pytest.raises(gu.InputError, match=r"hsu-gat-small\.csv: the table is damaged"):
        sweep(dataset, tmp_path / "out")


def test_an_estimate_covers_the_runs_that_are_missing(dataset, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sweeps.Plan, "run", lambda *_: None)
    monkeypatch.setattr(sweeps.SweepRunner, "check_unrecorded_tables", lambda *_: None)
    asked = []
    monkeypatch.setattr(Costs, "hsu", lambda costs, *work: asked.append(work) or 7200)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/hsu-gat-small.csv").write_text(expected["hsu-gat-small.csv"])
    for runs, backbones in ((2, ["gat"]), (5, ["gat"]), (2, ["gat", "sage"])):
        sweep(dataset, tmp_path, profile="quick", runs=runs, backbones=backbones, calibrators=[])
    assert asked == [(0, []), (3, ["gat"]), (2, ["sage"])]
    assert "1 to 4 hours" in capsys.readouterr().err


@pytest.mark.slow
def test_ferrini_fills_its_tables(dataset, tmp_path):
    assert sweeps.sweep("ferrini", [dataset], tmp_path, profile="smoke", jobs=1) == []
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
