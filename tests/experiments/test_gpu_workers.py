"""With GPUs, one worker of each trains, and the CPU's workers measure. The GPUs here are pretended."""

import threading
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from gnncal_utils.experiments.protocols import runner
from gnncal_utils.experiments.sweep import run as sweeps
from gnncal_utils.experiments.sweep import runner as sweep_runner
from gnncal_utils.experiments.sweep import workers
from gnncal_utils.training.trainer import trained_many
from tests.pretend_cuda import PretendCuda

TINY = str(Path(__file__).parents[1] / "stored/sweep_v1/tiny.npz")


def sweep(out, **changes):
    options = {"profile": "smoke", "backbones": ["gcn"], "calibrators": ["vs"], "runs": 4, "jobs": 2}
    return sweeps.sweep("hsu", [TINY], out, **options | changes)


@pytest.fixture
def calls(monkeypatch):
    """Local workers do their calls at once, in this process. Each call's worker, function and device are listed."""
    made = []

    def submit(pool, worker, work, shared, **_):
        call = work.args[0]
        made.append((worker, call.func.__name__, call.keywords["device"]))
        (future := Future()).set_result(work(shared))
        return future

    monkeypatch.setattr(workers.Processes, "submit", submit)
    return made


@pytest.fixture
def trainings(monkeypatch):
    """Any device may be named, and the CPU trains in its place. Each training's device and seeds are listed."""
    made = []

    def train(graph, runs, device, stack):
        made.append((device, [seed for *_, seed in runs]))
        return trained_many(graph, runs, "cpu", stack)

    for module in (runner, sweeps, workers):
        monkeypatch.setattr(module, "pick_device", lambda name: torch.device("cuda" if name == "auto" else name))
    monkeypatch.setattr(runner, "trained_many", train)
    return made


def test_the_sweep_itself_drives_a_single_gpu(calls, tmp_path):
    with PretendCuda() as gpu:
        assert sweep(tmp_path) == []
    assert gpu.operators
    assert set(calls) == {(0, "_measure", "cpu"), (1, "_measure", "cpu")}


@pytest.mark.parametrize(
    ("options", "most_rows", "expected"),
    [
        ({}, 10**6, [("cuda:0", [0, 1]), ("cuda:1", [2, 3])]),
        ({"jobs": 1}, 1, [("cuda:0", [0]), ("cuda:1", [1]), ("cuda:0", [2]), ("cuda:1", [3])]),
        ({"device": "cuda:1"}, 10**6, [("cuda:1", [0, 1, 2, 3])]),
    ],
    ids=["shares", "a large graph", "one GPU named"],
)
def test_two_gpus_share_the_training(options, most_rows, expected, calls, trainings, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(sweep_runner, "MOST_ROWS", most_rows)
    assert sweep(tmp_path, **options) == []
    assert trainings == expected
    assert all(worker == device for worker, function, device in calls if function == "_train")
    assert {(type(worker), device) for worker, function, device in calls if function == "_measure"} == {(int, "cpu")}


def test_workers_that_see_the_same_gpu_do_not_both_get_it(trainings, monkeypatch):
    def seen(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible.split(",")))
        return workers.gpus_here("auto")

    answers = {"a": seen("5"), "b": seen("5,7"), "c": seen("7"), "d": {}}
    alive = dict.fromkeys(answers, 1)
    cluster = object.__new__(workers.Cluster)
    vars(cluster).update(address="", seen={})
    cluster.client = SimpleNamespace(status="running", nthreads=lambda: alive, run=lambda *_, **__: answers)
    assert cluster.gpus("auto") == {"a": "cuda:0", "b": "cuda:1"}
    del alive["b"]
    assert cluster.gpus("auto") == {"a": "cuda:0", "c": "cuda:0"}


def first_has_a_gpu(device, dask_worker):
    return {("host", "0"): "cuda:0"} if dask_worker.name == 0 else {}


@pytest.mark.slow
def test_on_dask_the_gpus_worker_trains_until_it_is_lost(trainings, tmp_path, monkeypatch):
    """The cluster is the test's own: two workers in this process, on loopback."""
    from distributed import LocalCluster, get_worker

    monkeypatch.setattr(workers, "gpus_here", first_has_a_gpu)
    trainers = []
    lost, over = threading.Event(), threading.Event()

    def train(*given, train=runner.trained_many):
        trainers.append(get_worker().name)
        if lost.is_set() and trainers[-1] == 0:
            get_worker().loop.add_callback(get_worker().close, executor_wait=False)
            over.wait(60)
        return train(*given)

    monkeypatch.setattr(runner, "trained_many", train)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster:
        assert sweep(tmp_path / "out", scheduler=cluster.scheduler_address, runs=2) == []
        assert (trainers, trainings) == ([0], [("cuda:0", [0, 1])])
        lost.set()
        failures = sweep(tmp_path / "out", scheduler=cluster.scheduler_address, runs=3)
        over.set()
    assert (failures, trainers) == ([], [0, 0, 1])
    assert set(pd.read_csv(tmp_path / "out/runs/hsu-gcn-tiny.csv")["seed"]) == {0, 1, 2}
