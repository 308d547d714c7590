"""What a `Study` makes of its data set: a name, a file or a `Data`; small or large; whole or with parts missing."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import gnncal_utils as gu
from gnncal_utils.calibrators.published.gats import GATS
from gnncal_utils.datasets.graphs import synthetic_graph
from gnncal_utils.experiments import Study
from gnncal_utils.experiments.notebooks import run as notebooks
from gnncal_utils.experiments.protocols import cost, profiles


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gnncal_utils.datasets.graphs.download", None)


@pytest.mark.parametrize("extras", [{}, {"predictions": "mine.csv"}])
def test_a_mistyped_data_set_is_refused_at_once_and_a_real_one_is_not_downloaded(extras):
    with pytest.raises(gu.InputError, match="unknown data set 'kora'"):
        Study("kora", **extras)
    with pytest.raises(gu.InputError, match=r"graph\.npz: No such file"):
        Study("graph.npz", **extras)
    assert "profile quick" in repr(Study("cora", **extras))
    assert not list(Path().iterdir())


def test_a_mistyped_calibrator_is_refused_with_the_names():
    with pytest.raises(gu.InputError, match=r"ts, .*gats.*got 'gast'"):
        Study("synthetic", "smoke").hsu_table("gcn", ["gast"])


def test_a_data_gives_the_runs_of_its_file_with_its_names(graph):
    ids = [f"n{row}" for row in range(900)]
    one_way = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]]
    data = Data(graph.x, one_way, y=graph.y[:, None], node_ids=ids, class_names=list("abcd"), name="../my graph")
    study = Study(data, "smoke")
    (run,) = study.hsu_runs()
    assert (run.node_ids.tolist(), run.class_names) == (ids, list("abcd"))
    assert (study.output_dir, data.name, data.num_edges) == (Path("output/my_graph"), "../my graph", one_way.shape[1])
    assert torch.equal(run.logits, gu.train(graph, run.split, gu.TrainConfig(stop="hsu", max_epochs=8)).logits)
    with pytest.raises(gu.InputError, match="has no edge_index"):
        Study(None)


def test_what_stands_in_is_said(graph, warns):
    with warns("no_features"):
        study = Study(Data(edge_index=graph.edge_index, y=graph.y))
    assert study.label == "graph (features made from the edges)"
    assert [note.code for note in study.notes] == ["no_features", "seeded_split"]
    assert f"{gu.public_split(graph).train.sum()} training" in repr(study)
    whole = gu.kfold_split(graph)
    masks = {f"{part}_mask": getattr(whole, part) for part in ("train", "val", "test")}
    assert Study(graph.clone().update(masks)).notes == []
    assert Study(graph.clone().update({"test_mask": whole.test})).notes[0].code == "split_completed"


def test_only_quick_is_reduced_and_only_on_large_graphs(graph, monkeypatch):
    assert [Study(name).reduced for name in ("cora", "citeseer", "pubmed", "tolokers")] == [False, False, False, True]
    assert Study("tolokers", "paper").backbones == Study("pubmed").backbones == ("gcn", "gat")
    monkeypatch.setattr(profiles, "MANY_EDGES", 1000)
    study = Study(graph)
    assert (study.seeds, study.backbones, study.max_epochs) == ([0], ("gcn",), 300)
    assert study.calibrator("gats").max_epochs == 300
    assert "reduced for its size" in study.label
    assert "at most 300 epochs" in repr(study)
    assert Study(graph, seeds=[4, 5]).seeds == [4, 5]


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_a_fit_is_made_again_only_if_something_differs(graph, monkeypatch):
    study = Study(graph, "smoke")
    (run,) = study.hsu_runs()
    fresh = study.calibrator("gats", seed=0).fit(run).transform(run)
    fits = []
    monkeypatch.setattr(GATS, "_fit", lambda *given, fit=GATS._fit: fits.append(1) or fit(*given))
    study.hsu_table("gcn", ["gats"], local=False)
    study.fit(run, "gats", seed=0).state.clear()
    assert torch.equal(study.fit(run, "gats", seed=0).transform(run).logits, fresh.logits)
    assert len(fits) == 1
    study.fit(run, "gats", seed=1)
    for change in (
        {"logits": 2 * run.logits},
        {"edge_index": run.edge_index[:, :99]},
        {"split": gu.public_split(graph)},
    ):
        study.fit(run.replace(**change), "gats", seed=0)
    assert len(fits) == 5


def test_homophily_leaves_out_unlabelled_nodes():
    graph = Data(torch.ones(5, 1), torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]), y=torch.tensor([0, 0, 1, -1, -1]))
    assert gu.experiments.graph_statistics(graph).loc["homophily (%)", "ours"] == 50


def test_an_estimate_follows_the_time_of_an_epoch_and_the_amount_of_work(graph, monkeypatch):
    def estimate(epoch, runs):
        monkeypatch.setattr(cost, "_epoch_seconds", lambda run: epoch)
        costs = cost.Costs(graph, profiles.PROFILES["paper"], "cpu")
        return costs.in_words(costs.hsu(runs, ["gcn"]))

    assert estimate(0.001, 1) is None
    assert estimate(0.1, 1) == estimate(0.01, 10)
    assert "8 to 30 minutes" in estimate(0.1, 1)  # 13 trainings and fits of 700 epochs
    assert "9 to 38 hours" in estimate(0.1, 75)


def test_the_set_up_is_no_part_of_an_epoch(monkeypatch):
    clock = [0]
    monkeypatch.setattr(cost.time, "perf_counter", lambda: clock[0])
    assert cost._epoch_seconds(lambda epochs: clock.insert(0, clock[0] + 0.5 + 0.1 * epochs)) == pytest.approx(0.1)


@pytest.mark.parametrize("datasets", [["synthetic"], []], ids=["named", "the default"])
def test_a_run_loads_its_graph_once(datasets, graph, monkeypatch):
    loaded = []
    monkeypatch.setattr(notebooks, "load_graph", lambda name, **_: loaded.append(name) or graph)
    monkeypatch.setattr(notebooks.NotebookRun, "execute", lambda *_: [])
    list(notebooks.run_notebooks(datasets, "smoke", Path("out"), "cpu"))
    assert loaded == (datasets or ["cora"])


def test_a_run_says_what_to_expect_before_it_starts(graph, monkeypatch):
    monkeypatch.setattr(profiles, "MANY_EDGES", 1000)
    monkeypatch.setattr(notebooks, "execute_all", None)
    monkeypatch.setattr(cost, "_epoch_seconds", lambda run: 0.1)  # a fast machine would have nothing to announce
    gu.save_graph(graph.clone().update({"notes": ["A guess."]}), "mine.npz")
    texts = list(itertools.islice(notebooks.run_notebooks(["mine.npz"], "quick", Path("out"), "cpu"), 3))
    assert texts[0] == "mine: A guess."
    assert "the quick profile is reduced" in texts[1]
    assert "mine: expect roughly" in texts[2]

    gu.save_graph(synthetic_graph(8, 10, 2, 2).update({"x": np.ones((8, 1))}), "tiny.npz")
    with pytest.raises(gu.InputError, match=r"tiny\.npz: the graph has too few labelled nodes"):
        next(notebooks.run_notebooks(["mine.npz", "tiny.npz"], "smoke", Path("out"), "cpu"))
    assert not Path("out").exists()
