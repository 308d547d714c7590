"""CUDA against the CPU: on the GPU if there is one, and else on the pretend device.

`benchmarks.gpu` holds the plain case of each part, so that a GPU machine can run them without pytest.
"""

import copy
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from torch_geometric.loader import NodeLoader
from torch_geometric.nn import GraphSAGE

import gnncal_utils as gu
from benchmarks import gpu as benchmark
from gnncal_utils.core.numerics import pick_device
from gnncal_utils.datasets.graphs import synthetic_graph
from tests.adapters.test_loader import EveryNeighbour
from tests.pretend_cuda import PretendCuda

DEVICES = ("cpu", "cuda")
NUMERICAL = ("torch", "torch-geometric", "numpy", "scipy", "pandas", "scikit-learn", "lazy-loader")
COMMAND = """
import contextlib, importlib.machinery, runpy, sys
folder, *blocked = sys.argv[1:]
find = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name in blocked else find(name, *rest)
import torch
from tests.pretend_cuda import PretendCuda
sys.argv[1:] = [folder, "--runs", "2", "--epochs", "1"]
with contextlib.nullcontext() if torch.cuda.is_available() else PretendCuda():
    runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def assert_close(results):
    torch.testing.assert_close(*results, atol=benchmark.TOLERANCE, rtol=0)


@pytest.fixture(scope="module")
def small():
    return synthetic_graph(300, 700, 40, 3)


@pytest.fixture
def graphs(small, tmp_path):
    gu.save_graph(small, tmp_path / "cora.npz")
    return str(tmp_path)


def modules_beyond(packages):
    """The installed modules that an environment of just these packages would lack."""
    present, waiting = {"gnncal"}, list(packages)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in present:
            present.add(name)
            needs = map(Requirement, metadata.requires(name) or [])
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    owners = metadata.packages_distributions()
    modules = {module for module, names in owners.items() if present.isdisjoint(map(canonicalize_name, names))}
    return sorted(modules - {"tests", "benchmarks"} - sys.stdlib_module_names)


def test_the_command_passes_with_only_the_numerical_packages(graphs):
    blocked = modules_beyond(NUMERICAL)
    assert {"chardet", "matplotlib", "papermill", "platformdirs", "pyarrow"} <= set(blocked)
    command = [sys.executable, "-c", COMMAND, graphs, *blocked]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok ") == len(benchmark.CHECKS)
    assert done.stdout.count("×") == 6


@pytest.mark.parametrize(
    "result",
    [
        lambda graph, pred, device: torch.tensor(0.01 * (device == "cuda")),
        lambda graph, pred, device: torch.tensor(torch.nan),
        lambda graph, pred, device: torch.ones(2, device=device) + torch.ones(2),
    ],
    ids=["another value", "no value", "an error"],
)
def test_the_command_fails_unless_every_check_passes(result, graphs, pred, cuda, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "CHECKS", {"faulty": result})
    monkeypatch.setattr(benchmark, "time_training", lambda *_: None)
    monkeypatch.setattr(gu, "train", lambda *_, **__: pred)
    assert benchmark.main([graphs]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_command_stops_at_its_time_limit(cuda, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "load_graphs", lambda folder: time.sleep(60))
    assert benchmark.main(["--minutes", "0.005"]) == 1
    assert "Stopped" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["nowhere"], ["--device", "cpu"], ["--device", "cuda:99"], ["--minutes", "0"]])
def test_the_command_refuses_bad_arguments(arguments, cuda):
    with pytest.raises(SystemExit, match="2"):
        benchmark.main(arguments)


def test_auto_takes_a_gpu_that_works():
    with PretendCuda():
        assert pick_device("auto").type == "cuda"


def test_a_gpu_that_pytorch_cannot_drive_is_passed_over_with_one_line(small, warns):
    run = small, gu.public_split(small), gu.TrainConfig(max_epochs=2)
    with PretendCuda(drivable=False):
        with warns("gpu_unusable") as caught:
            results = [gu.train(*run).logits for _ in range(2)]
        with pytest.raises(gu.InputError, match="no kernel image"):
            gu.train(*run, device="cuda")
    assert [len(str(warning.message).splitlines()) for warning in caught] == [1]
    assert torch.equal(results[0], gu.train(*run, device="cpu").logits)


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("gcn", {"stop": "hsu", "smoothing": 0.1, "centroid_mix": (0.1, 0.2), "output_lr": 0.02}),
        ("gat", {"layers": 1, "output_heads": 2}),
        ("gat", {"centroid_mix": (0.1, 0.2)}),
        ("modern_gcn", {}),
    ],
)
def test_training_with_options_on_dense_features_that_lie_on_the_gpu(backbone, options, cuda):
    graph = synthetic_graph(200, 400, 8, 3, dense=True).to("cuda")
    config = gu.TrainConfig(backbone, dropout=0, max_epochs=3, **options)
    assert_close([gu.train(graph, gu.kfold_split(graph), config, device=device).probs for device in DEVICES])


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_a_fit_on_cuda_applies_on_the_cpu(pred, tmp_path, cuda):
    gets = gu.make_calibrator("gets", max_epochs=3, device="cuda").fit(pred)
    gets.save(tmp_path / "gets.npz")
    loaded = gu.load_calibrator(tmp_path / "gets.npz", device="cpu")
    assert_close([loaded.transform(pred).probs, gets.transform(pred).probs])


@pytest.mark.parametrize("kind", ["hops", "diffusion"])
def test_a_local_metric_by_graph_distance(pred, kind, cuda):
    near = gu.GraphLocality(pred.edge_index.cuda(), torch.arange(200, device="cuda"), kind)
    scored = pred.probs[:200].cuda(), pred.labels[:200].cuda(), near
    assert_close([gu.lce(*scored, gamma=1.0, kernel="laplacian", device=device).per_node for device in DEVICES])


@pytest.mark.parametrize(("model_on", "batches_on"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_neighbour_batches(small, model_on, batches_on, cuda):
    model = GraphSAGE(40, 8, 2, 3)
    expected = gu.from_model(model, small).logits
    options = {"input_nodes": torch.arange(100), "batch_size": 200, "transform": lambda batch: batch.to(batches_on)}
    loader = NodeLoader(copy.copy(small), EveryNeighbour(small, 2), **options)
    assert_close([gu.from_loader(model.to(model_on), test=loader).logits, expected])
