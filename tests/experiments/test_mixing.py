"""A sweep folder never mixes graphs or options, and never replaces a row."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.datasets.graph_file import write_graph
from gnncal_utils.experiments.protocols import ferrini, hsu, profiles, runner
from gnncal_utils.experiments.sweep import run as sweeps
from gnncal_utils.experiments.sweep.ledger import Ledger, Model, Origin
from gnncal_utils.experiments.sweep.runner import SweepRunner
from gnncal_utils.experiments.sweep.summary import summarise
from gnncal_utils.experiments.sweep.workers import Workers
from gnncal_utils.training.trainer import Trainer, trained_many
from tests.pretend_cuda import PretendCuda

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored/sweep_v1"  # both protocols on tiny.npz, as format version 1 wrote them
TINY = STORED / "tiny.npz"
STORED_V2 = ROOT / "tests/stored/sweep_v2"  # the sweeps of `V2_SWEEPS` on tiny.npz, as format version 2 wrote them
V2_SWEEPS = [
    {"backbones": [], "calibrators": []},
    {"backbones": [], "calibrators": [], "recipe": "inferred", "runs": 1},
    {"backbones": ["sage"], "runs": 1},
    {"protocol": "ferrini"},
    {"protocol": "ferrini", "recipe": "inferred"},
]


def sweep(out, *datasets, protocol="hsu", **changes):
    options = {"profile": "smoke", "jobs": 1, "device": "cpu"}
    if protocol == "hsu":
        options |= {"backbones": ["gcn"], "calibrators": ["ts"], "runs": 2}
    return sweeps.sweep(protocol, list(map(str, datasets or [TINY])), out, **options | changes)


def files(out):
    return {path.name: path.read_bytes() for path in (out / "runs").glob("[!.]*")}


def rows(out):
    return pd.read_csv(out / "runs/hsu-gcn-tiny.csv", index_col="slot")


def edited(folder, part):
    graph = gu.load_graph(TINY)
    if part == "masks":
        graph.val_mask, graph.test_mask = graph.test_mask, graph.val_mask
    else:
        values = graph[part].view(-1)
        values[0] = 1 if values[0] != 1 else 2
    write_graph(graph, folder / part / "tiny.npz")
    return folder / part / "tiny.npz"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORED, tmp_path / "old")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNNCAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        assert sweep(out) == []
    return out


@pytest.fixture
def new(made, tmp_path):
    return shutil.copytree(made, tmp_path / "new")


@pytest.fixture
def with_a_gpu(cuda):
    return {"device": "cuda"}


@pytest.fixture
def stacks_matter(monkeypatch):
    """Stacks of two, and a trainer whose result depends on the stack by far more than rounding. Gives their seeds."""
    made = []

    def stacks(graph, runs, device, stack):
        size = stack or 2
        return [list(range(len(runs)))[start : start + size] for start in range(0, len(runs), size)]

    def train(graph, runs, device, stack):
        made.append([seed for *_, seed in runs])
        for number, run in trained_many(graph, runs, device, 1):
            yield number, replace(run, logits=run.logits * len(runs))

    monkeypatch.setattr(runner, "stacks", stacks)
    monkeypatch.setattr(runner, "trained_many", train)
    return made


@pytest.fixture
def lose_the_store(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("GNNCAL_CACHE", tempfile.mkdtemp(dir=tmp_path))


@pytest.mark.slow
def test_two_files_of_one_name_are_refused_unless_they_are_one_graph(tmp_path):
    for part in ("x", "masks"):
        with pytest.raises(gu.InputError, match="different graphs with the same name"):
            sweep(tmp_path / "out", TINY, edited(tmp_path, part))
    assert not (tmp_path / "out").exists()
    assert sweep(tmp_path / "out", TINY, shutil.copy(TINY, tmp_path), runs=1) == []


@pytest.mark.parametrize("version", ["old", "new"])
def test_an_edited_graph_is_refused_whichever_table_it_would_join(version, request, tmp_path, monkeypatch):
    out = request.getfixturevalue(version)
    before = files(out)
    monkeypatch.setattr(Trainer, "run", None)
    for part in ("x", "y", "edge_index"):
        for changes in ({"runs": 1}, {"backbones": ["gat"]}, {"protocol": "ferrini"}):
            with pytest.raises(gu.InputError, match=r"another graph called tiny.*--out"):
                sweep(out, edited(tmp_path, part), **changes)
    assert files(out) == before


def test_other_masks_are_refused_by_the_protocol_that_uses_them(old, tmp_path):
    def tune(path):
        ledger = Ledger(tmp_path / "new", "smoke")
        ferrini.Ferrini(SweepRunner(gu.load_graph(path), "cpu", Workers(), ledger, []), [0]).tune()

    tune(TINY)
    with pytest.raises(gu.InputError, match="its split"):
        tune(edited(tmp_path, "masks"))
    with pytest.raises(gu.InputError, match="another split"):
        sweep(old, edited(tmp_path, "masks"), protocol="ferrini")


def test_new_options_are_refused_until_the_old_rows_are_deleted(new, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hsu, "hsu_config", lambda dataset, backbone: gu.TrainConfig(backbone, hidden=8))
        with pytest.raises(gu.InputError, match="training settings differ"):
            sweep(new)
    assert sweep(new, calibrators=["rbs"]) == []
    monkeypatch.setattr(profiles, "tuned_options", lambda name, *_: {"bins": 5} if name == "rbs" else {})
    with pytest.raises(gu.InputError, match=r"rbs\.bins=2, not 5"):
        sweep(new, calibrators=["rbs"])
    rows(new).query("method != 'rbs'").to_csv(new / "runs/hsu-gcn-tiny.csv")
    assert sweep(new, calibrators=["rbs"]) == []


def test_deleted_tables_free_the_name(new, tmp_path):
    for path in new.glob("runs/*.csv"):
        path.unlink()
    assert sweep(new, edited(tmp_path, "y"), runs=1) == []


def test_a_sweep_that_started_earlier_cannot_add_another_graph(new):
    late = pd.DataFrame({"slot": ["ts/default/07"], "run": ["0"]})
    with pytest.raises(gu.InputError, match="another graph"):
        Ledger(new, "smoke").add("hsu-gat-tiny", late, Origin("tiny", "another digest", {}, {}), Model("0", ["0"], 1))


def test_an_old_folder_that_is_mixed_already_is_refused(old):
    table = rows(old)
    table.loc[table["seed"] == 1, "run"] = "ffffffffffffffff"
    table.to_csv(old / "runs/hsu-gcn-tiny.csv")
    with pytest.raises(gu.InputError, match="seed 1"):
        sweep(old, runs=1)


def test_the_summary_keeps_names_apart_and_refuses_a_copied_table(old):
    table = rows(old)
    for name in ("NA", "null"):
        table.assign(dataset=name).to_csv(old / f"runs/hsu-gcn-{name}.csv")
    assert summarise(old).query("paper == 'hsu' and runs > 0").groupby("dataset")["runs"].max().tolist() == [2, 2, 2]
    table.to_csv(old / "runs/hsu-gcn-tiny (1).csv")
    with pytest.raises(gu.InputError, match="both hold rows of tiny"):
        summarise(old)


def test_an_old_folder_continues_and_keeps_its_rows(old):
    before = rows(old)
    assert sweep(old, runs=3, calibrators=["ts", "vs"]) == []
    pd.testing.assert_frame_equal(rows(old).loc[before.index, before.columns], before)
    assert len(rows(old)) == 3 * 4


@pytest.mark.slow
def test_a_folder_of_version_2_gives_its_tables_again_and_continues(tmp_path, monkeypatch):
    """It records every option of every calibrator, so a changed default is noticed here."""
    out = tmp_path / "out"
    shutil.copytree(STORED_V2 / "runs", out / "runs")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run", None)
        for changes in V2_SWEEPS:
            assert sweep(out, **changes) == []
    assert files(out) == files(STORED_V2)
    for name in ("summary.csv", "paired.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / name), pd.read_csv(STORED_V2 / name), atol=2e-4)

    before = rows(out)
    before.query("method != 'vs'").to_csv(out / "runs/hsu-gcn-tiny.csv")
    assert sweep(out, runs=3, calibrators=["vs"]) == []
    assert set(rows(out).index) - set(before.index) == {"uncalibrated/published/02", "vs/published/02"}
    pd.testing.assert_series_equal(rows(out).loc[before.index, "nll"], before["nll"], atol=1e-4)


def test_a_drawn_split_is_the_one_that_old_rows_were_made_with():
    graph = gu.load_graph(TINY)
    stored = [graph.pop(f"{part}_mask") for part in ("train", "val", "test")]
    split = gu.public_split(graph)
    assert all(map(torch.equal, (split.train, split.val, split.test), stored))


def test_a_gpu_redoes_nothing(old, with_a_gpu, monkeypatch):
    monkeypatch.setattr(Trainer, "run", None)
    assert sweep(old, **with_a_gpu) == sweep(old, protocol="ferrini", **with_a_gpu) == []
    assert files(old) == files(STORED)
    stored = pd.read_csv(STORED / "summary.csv").query("runs > 0")
    assert len(pd.read_csv(old / "summary.csv").merge(stored)) == len(stored)


def test_a_gpu_measures_what_is_missing_on_the_backbone_of_the_other_rows(old, with_a_gpu):
    assert sweep(old, calibrators=["vs"], **with_a_gpu) == []
    assert rows(old).groupby("seed")["run"].agg(["size", "nunique"]).to_numpy().tolist() == [[4, 1], [4, 1]]


def test_a_gpus_sweep_continues_on_a_cpu_only_with_its_models(tmp_path, lose_the_store, monkeypatch):
    out = tmp_path / "out"
    with PretendCuda():
        assert sweep(out, device="cuda") == []
    before = rows(out)
    with monkeypatch.context() as patch:
        patch.setenv("GNNCAL_CACHE", str(tmp_path / "empty"))
        failures = sweep(out, runs=3, calibrators=["ts", "vs"])
    assert len(failures) == 2
    assert all(run in failure for run, failure in zip(before["run"].unique(), failures, strict=True))
    assert set(rows(out).drop(before.index)["seed"]) == {2}

    assert sweep(out, runs=3, calibrators=["ts", "vs"]) == []
    lose_the_store()
    with PretendCuda():
        assert sweep(out, runs=3, calibrators=["ets"], device="cuda") == []
    assert rows(out).groupby("seed")["run"].nunique().tolist() == [1, 1, 1]
    assert set(gu.experiments.paired_table(rows(out))["runs"]) == {3}


def test_a_sweep_that_stopped_anywhere_ends_with_the_same_rows(tmp_path, stacks_matter, lose_the_store):
    out = tmp_path / "out"
    assert sweep(out, runs=3) == []
    assert stacks_matter == [[0, 1], [2]]
    whole = files(out)
    rows(out).query("seed != 1 and method != 'ts'").to_csv(out / "runs/hsu-gcn-tiny.csv")
    lose_the_store()
    assert sweep(out, runs=3) == []
    assert files(out) == whole

    rows(out).query("seed != 1").to_csv(out / "runs/hsu-gcn-tiny.csv")
    lose_the_store()
    assert sweep(out, runs=3) == []
    assert stacks_matter[-1] == [0, 1]
    assert files(out) == whole


@pytest.mark.parametrize("kept", ["seed >= 0", "method == 'ts'"], ids=["all rows", "no uncalibrated row"])
def test_another_stack_gets_no_rows_beside_those_of_the_first(kept, tmp_path, stacks_matter, lose_the_store):
    out = tmp_path / "out"
    assert sweep(out, runs=3) == []
    rows(out).query(kept).to_csv(out / "runs/hsu-gcn-tiny.csv")
    lose_the_store()
    assert len(sweep(out, runs=3, calibrators=["vs"], stack=1)) == 2
    assert rows(out).query("method == 'vs'")["seed"].tolist() == [2]  # it was alone both times


def test_the_runs_of_a_release_are_trained_alone_again(old, stacks_matter, lose_the_store):
    for calibrator in ("vs", "ets"):
        lose_the_store()
        assert sweep(old, calibrators=[calibrator]) == []
    assert stacks_matter == [[0], [1]] * 2


def test_a_sweep_that_started_earlier_cannot_add_another_model(new):
    first = rows(new).loc["uncalibrated/published/00"]
    ledger = Ledger(new, "smoke")
    origin = Origin("tiny", ledger.record("hsu-gcn-tiny")["graph"], {}, {})
    before = files(new)
    for model in (Model(first["run"], [first["run"]], first["nll"] + 0.01), Model("0", ["0", first["run"]], 1)):
        with pytest.raises(gu.InputError, match=first["run"]):
            ledger.add("hsu-gcn-tiny", pd.DataFrame({"slot": ["vs/published/00"], "run": [model.run]}), origin, model)
    assert files(new) == before


def test_a_study_stacks_only_what_the_store_lacks(stacks_matter):
    gu.experiments.Study(TINY, "smoke", seeds=[1], device="cpu").hsu_runs()
    gu.experiments.Study(TINY, "smoke", seeds=[0, 1, 2], device="cpu").hsu_table("gcn", [], local=False)
    assert stacks_matter == [[1], [0, 2]]


@pytest.mark.parametrize("remedy", ["the first store", "deleted rows"])
@pytest.mark.slow
def test_a_backbone_that_comes_out_otherwise_gets_no_rows(remedy, tmp_path, monkeypatch):
    out, table = tmp_path / "out", tmp_path / "out/runs/hsu-gcn-tiny.csv"
    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "first"))
    assert sweep(out) == []
    before = rows(out)

    def on_another_cpu(graph, runs, device, stack):
        """Seed 0 differs in its last digits, and seed 1 is another model."""
        for number, run in trained_many(graph, runs, device, stack):
            yield number, replace(run, logits=run.logits * (1.000001, 1.5)[runs[number][2]])

    monkeypatch.setattr(runner, "trained_many", on_another_cpu)
    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "second"))
    (failure,) = sweep(out, calibrators=["ts", "vs"])
    assert "hsu-gcn-tiny.csv, seed 1" in failure
    assert f"{before.loc['uncalibrated/published/01', 'nll']:.4f} there" in failure
    assert set(rows(out).index) - set(before.index) == {"vs/published/00"}
    pd.testing.assert_frame_equal(rows(out).loc[before.index], before)

    if remedy == "the first store":
        monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "first"))
    else:
        rows(out).query("seed != 1").to_csv(table)
    assert sweep(out, calibrators=["ts", "vs"]) == []
    assert len(rows(out)) == 2 * 4


@pytest.mark.slow
def test_the_committed_results_continue_on_a_gpu(folder, tmp_path, with_a_gpu, monkeypatch):
    monkeypatch.setattr(Trainer, "run", None)
    out, cora = shutil.copytree(ROOT / "results", tmp_path / "results"), folder("GNNCAL_DATA") / "cora.npz"
    assert sweep(out, cora, protocol="ferrini", profile="paper", **with_a_gpu) == []
    assert sweep(out, cora, profile="paper", runs=75, calibrators=["ts", "gats"], **with_a_gpu) == []
    pubmed = folder("GNNCAL_DATA") / "pubmed.npz"  # so large that only its first five runs have local metrics
    assert (
        sweep(out, pubmed, profile="paper", runs=15, backbones=["gat"], calibrators=["ts", "gats"], **with_a_gpu) == []
    )
    assert files(out) == files(ROOT / "results")


def test_a_misspelt_calibrator_is_refused():
    with pytest.raises(gu.InputError, match=r"gats.*got 'gast'"):
        gu.experiments.Study(TINY, "smoke").hsu_table("gcn", ["gast"])


def test_a_summary_never_averages_the_binned_and_the_fixed_local_bias(tmp_path):
    common = {"backbone": "gcn", "method": "ts", "recipe": "default", "nll": 0.5}
    binned, fixed = common | {"local_bias": 0.02}, common | {"local_bias": 0.06, "fixed_neighbours": 1}
    (tmp_path / "runs").mkdir()
    for name, some in {"continued": [binned, fixed], "old": [binned]}.items():
        pd.DataFrame(some).assign(dataset=name).to_csv(tmp_path / f"runs/hsu-gcn-{name}.csv", index=False)
    means = summarise(tmp_path).query("metric == 'local_bias'").set_index("dataset")["mean"]
    assert means.to_dict() == {"continued": 6, "old": 2}
