"""Check CUDA against the CPU, and then time training on both: `python -m benchmarks.gpu [FOLDER]`.

It needs none of the packages for notebooks, figures or tables. The exit status is 1 unless every check has passed.
"""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_torch_csr_tensor

import gnncal_utils as gu
from gnncal_utils.core.networks import Noise
from gnncal_utils.core.numerics import pick_device, seeded
from gnncal_utils.datasets.catalogue import CATALOGUE
from gnncal_utils.datasets.graphs import synthetic_graph

from .baselines import PlainBackbone, plain_epochs
from .timing import seconds

GRAPHS = ("cora", "pubmed", "computers")  # small, large, and with many edges
CHECKED_EPOCHS = 5  # Adam magnifies rounding, so longer fits drift apart
TOLERANCE = 2e-3
LEARNED = ("vs", "dirichlet", "oi", "cagcn", "gats", "wats", "simi_mailbox")
FEW_RUNS = 5  # where all runs would take too long

Check = Callable[[Data, gu.Predictions, str], Tensor]  # from a graph, predictions on it and a device to a result


def hsu_runs(graph: Data, config: gu.TrainConfig, count: int) -> list[tuple[gu.Split, gu.TrainConfig, int]]:
    """The first of Hsu's 75 runs: five splits, with three folds each, with five seeds each."""
    splits = [gu.kfold_split(graph, split, fold) for split in range(5) for fold in range(3)]
    return [(splits[number // 5], config, number) for number in range(count)]


# The checks. The devices draw different random numbers, so all but the first have dropout off.


def dropout_mean(graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    """Over so many draws, a mean strays by about a tenth of the tolerance."""
    noise = Noise(0, torch.device(device))
    like = torch.empty(2**22, device=device)
    return torch.stack([noise.mask(like, rate).mean() for rate in (0.125, 0.1)])


def training(backbone: str, runs: int, graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    config = gu.TrainConfig(backbone, dropout=0, max_epochs=CHECKED_EPOCHS)
    requests = hsu_runs(graph, config, 75)[::3][:runs]  # some share a split, and some do not
    return torch.stack([result.logits for result in gu.train_many(graph, requests, device)])


def calibrator(name: str, graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    options = {"dropout": 0} if name in ("cagcn", "wats") else {}
    return gu.make_calibrator(name, device=device, max_epochs=CHECKED_EPOCHS, **options).fit(pred).transform(pred).probs


def local_metric(name: str, graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    return torch.as_tensor(getattr(gu, name)(pred.probs, pred.labels, pred.embedding, ess=30, device=device).per_node)


def _users_model(graph: Data, pred: gu.Predictions, device: str) -> GraphSAGE:
    with seeded(0, torch.device("cpu")):
        return GraphSAGE(graph.num_features, 16, 2, pred.logits.shape[1]).to(device)


def from_model(graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    data = Data(graph.x, graph.edge_index, y=graph.y).to(device)
    return gu.from_model(_users_model(graph, pred, device), data).logits


def from_loader(graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    loader = DataLoader([Data(graph.x, graph.edge_index, y=graph.y)] * 3, batch_size=2)
    return gu.from_loader(_users_model(graph, pred, device), test=loader).logits


def serving_head(graph: Data, pred: gu.Predictions, device: str) -> Tensor:
    head = gu.serving_head(pred).to(device)
    probs, _, _ = head(pred.logits.to(device), pred.embedding.to(device), graph.x.to(device))
    return probs


CHECKS: dict[str, Check] = {
    "dropout": dropout_mean,
    **{name: partial(training, name, 1) for name in ("gcn", "gat", "sage")},
    **{f"{name}, stacked": partial(training, name, 3) for name in ("gcn", "gat")},
    **{name: partial(calibrator, name) for name in LEARNED},
    **{name: partial(local_metric, name) for name in ("lce", "local_bias")},
    **{check.__name__: check for check in (from_model, from_loader, serving_head)},
}


def check(graph: Data, device: str) -> bool:
    """Print how far each result lies from the CPU's, and say whether all are within the tolerance."""
    print(f"\nLargest difference from the CPU on {graph.name}; at most {TOLERANCE:g} passes")
    pred = gu.train(graph, gu.kfold_split(graph), gu.TrainConfig(hidden=16, max_epochs=40), device="cpu")
    passed = []
    for name, result in CHECKS.items():
        try:
            difference = (result(graph, pred, device).cpu() - result(graph, pred, "cpu")).abs().max().item()
            passed.append(difference <= TOLERANCE)
            outcome = f"{difference:.1e}"
        except Exception as error:  # the other checks are still worth having
            passed.append(False)
            outcome = f"{type(error).__name__}: {error}"
        print(f"{name:16}{'ok' if passed[-1] else 'FAILED':8}{outcome}", flush=True)
    return all(passed)


# The timings


def _ours(graph: Data, config: gu.TrainConfig, runs: int, device: str, stack: int | None = None) -> float:
    """Seconds a run, after a warm-up."""
    gu.train_many(graph, hsu_runs(graph, replace(config, max_epochs=1), min(runs, 2)), device, stack)
    return seconds(partial(gu.train_many, graph, hsu_runs(graph, config, runs), device, stack)) / runs


def _plain(graph: Data, config: gu.TrainConfig, device: str) -> float:
    """Seconds for one run, after a warm-up, with the faster of an edge list and a CSR matrix."""
    split = gu.kfold_split(graph)
    nodes = split.train.nonzero()[:, 0], split.val.nonzero()[:, 0]  # with masks, each epoch would wait for the GPU
    parts = F.normalize(graph.x, p=1), graph.edge_index, graph.y, *nodes
    x, edges, y, train, val = (part.to(device) for part in parts)

    def run(adjacency: Tensor, epochs: int) -> None:
        model = PlainBackbone(config.backbone, x.shape[1], int(y.max()) + 1).to(device)
        plain_epochs(model, (x, adjacency), y, train, val, epochs)

    times = []
    for adjacency in (edges, to_torch_csr_tensor(edges, size=len(x))):
        run(adjacency, 1)
        times.append(seconds(partial(run, adjacency, config.max_epochs)))
    return min(times)


def time_training(graph: Data, device: str, runs: int, epochs: int) -> None:
    few = min(runs, FEW_RUNS)
    for backbone in ("gcn", "gat"):
        config = gu.TrainConfig(backbone, stop="hsu", max_epochs=epochs, patience=epochs)
        print(f"\n{backbone} on {graph.name}: seconds for a run of {epochs} epochs, and the speed against plain PyG")
        plain = _plain(graph, config, device)
        print(f"{'plain PyG on the GPU, 1 run':32}{plain:9.3g}", flush=True)
        sides = {
            f"GPU, {few} runs in turn": partial(_ours, graph, config, few, device, stack=1),
            f"GPU, {runs} runs stacked": partial(_ours, graph, config, runs, device),
            f"CPU, {few} runs": partial(_ours, graph, config, few, "cpu"),
        }
        for side, measure in sides.items():
            ours = measure()
            print(f"{side:32}{ours:9.3g}{plain / ours:8.1f} ×", flush=True)


# The command


def generated(name: str) -> Data:
    """A synthetic graph of about that graph's size. Its features are sparser than those of Pubmed and Computers."""
    entry = CATALOGUE[name]
    graph = synthetic_graph(entry.nodes, entry.edges // 2, entry.features, entry.classes)
    graph.name = f"a generated graph of {name}'s size"
    return graph


def load_graphs(folder: Path | None) -> list[Data]:
    if folder is None:
        return [generated(name) for name in GRAPHS]
    files = [path for name in GRAPHS if (path := folder / f"{name}.npz").is_file()]
    if not files:
        raise gu.InputError(f"{folder} holds none of {', '.join(f'{name}.npz' for name in GRAPHS)}")
    return [gu.load_graph(file) for file in files]


class OutOfTime(BaseException):
    """Like Ctrl-C, it passes the handlers that record one run's failure and go on."""


@contextmanager
def time_limit(minutes: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 60 * minutes, 1)  # it repeats, since a finaliser would swallow the error
        yield
    except OutOfTime:
        print(f"\nStopped after {minutes:g} minutes; the rest was not run.")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    folder = f"with any of {', '.join(GRAPHS)} as NAME.npz; by default, graphs of their sizes are generated"
    parser.add_argument("folder", nargs="?", type=Path, help=folder)
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--runs", type=int, default=75, help="in a stack; 1 to 75")
    parser.add_argument("--epochs", type=int, default=100, help="of each timed run; by default 100")
    parser.add_argument("--minutes", type=float, default=7, help="after which it stops; by default 7")
    options = parser.parse_args(arguments)
    if not (1 <= options.runs <= 75 and options.epochs >= 1 and 0 < options.minutes < 10**6):
        parser.error("--runs must be 1 to 75, and --epochs and --minutes above 0")
    if not options.device.startswith("cuda") or not torch.cuda.is_available():
        parser.error("it needs a CUDA device; `make bench` measures the CPU")

    passed = False
    with time_limit(options.minutes), warnings.catch_warnings(action="ignore"):  # such short fits warn of their quality
        try:
            device = pick_device(options.device)
            graphs = load_graphs(options.folder)
        except gu.InputError as error:
            parser.error(str(error))
        print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name(device)}")
        print(f"CPU threads: {torch.get_num_threads()}")
        with torch.cuda.device(device):  # so that the clock waits for this GPU
            passed = check(graphs[0], options.device)
            for graph in graphs:
                time_training(graph, options.device, options.runs, options.epochs)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
