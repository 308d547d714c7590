"""Reruns with settings inferred from the published numbers stand beside the rows as written, and replace none."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnncal_utils as gu
from benchmarks.baselines import dense_lce
from gnncal_utils.datasets.graph_file import write_graph
from gnncal_utils.experiments.protocols.measures import local_scores
from gnncal_utils.experiments.sweep.run import sweep
from gnncal_utils.experiments.sweep.summary import KEYS, summarise
from reproduction import further_runs

SMOKE = {"profile": "smoke", "jobs": 1, "device": "cpu"}


@pytest.fixture
def dataset(graph, tmp_path):
    write_graph(graph, path := tmp_path / "small.npz")
    return str(path)


@pytest.mark.parametrize(
    ("protocol", "options", "table"),
    [("hsu", {"backbones": ["gat"], "calibrators": ["ts"]}, "inferred-gat"), ("ferrini", {}, "inferred-local")],
)
@pytest.mark.slow
def test_each_inferred_row_has_its_published_row_beside_it(dataset, tmp_path, protocol, options, table):
    out = tmp_path / "out"
    assert sweep(protocol, [dataset], out, **SMOKE, **options) == []
    before = {path: path.read_text() for path in out.glob("runs/*.csv")}
    assert sweep(protocol, [dataset], out, recipe="inferred", **SMOKE, **options) == []
    assert {path: path.read_text() for path in before} == before
    assert set(out.glob("runs/*.csv")) - set(before) == {out / f"runs/{table}-small.csv"}

    summary = pd.read_csv(out / "summary.csv").query("dataset == 'small'")
    inferred = summary.query("recipe == 'inferred'")
    both = inferred.merge(summary.query("recipe == 'published'"), on=[key for key in KEYS if key != "recipe"])
    assert len(both) == len(inferred) > 0
    assert (both["mean_x"] != both["mean_y"]).mean() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [({"backbones": ["gcn"]}, "only Hsu's GAT"), ({"calibrators": ["auto"]}, "auto"), ({"recipe": "guess"}, "guess")],
)
def test_what_has_no_inferred_cell_is_refused(tmp_path, options, message):
    with pytest.raises(gu.InputError, match=message):
        sweep("hsu", ["synthetic"], tmp_path, **SMOKE | {"recipe": "inferred"} | options)


def test_the_other_embedding_and_kernel_follow_their_formula(pred):
    rows = local_scores(pred, 0, "cpu", queries=10**6, embedding="logits", kernel="d2/2gamma2")
    cell = pd.DataFrame(rows).query("gamma == 0.7 and bins == 15").iloc[0]
    logits = pred.logits[pred.mask()].double()
    error, ess = dense_lce(*pred.scored(), torch.cdist(logits, logits).square().float(), 2 * 0.7**2, 15)
    assert [cell["lce"], cell["ess"]] == pytest.approx([error.mean().item(), ess.mean().item()], rel=1e-3)


def test_floors_of_two_nulls_are_not_averaged(tmp_path):
    rows = {"dataset": "g", "backbone": "gcn", "method": "tuned", "recipe": "published", "bins": 15, "gamma": 1.0}
    rows |= {"lce": [0.1, 0.3], "floor": [0.01, 0.05], "local_bias": np.nan, "on_graph": [None, 1]}
    (tmp_path / "runs").mkdir()
    pd.DataFrame(rows).to_csv(tmp_path / "runs/ferrini-local-g.csv", index=False)
    summary = summarise(tmp_path).query("dataset == 'g'").set_index("metric")
    assert summary[["mean", "runs"]].T.to_dict("list") == {"lce": [20, 2], "lce_floor": [5, 1]}


def test_a_whole_share_is_the_usual_fit_and_a_quarter_is_not(pred):
    def row(share):
        return further_runs.on_a_share(pred, 0, "cpu", share=share, calibrator="ts", options={})[0]

    usual = gu.make_calibrator("ts").fit(pred).transform(pred)
    assert row(1)["nll"] == pytest.approx(gu.nll(*usual.scored()))
    assert row(0.25)["val_nodes"] == round(row(1)["val_nodes"] / 4)
    assert row(0.25)["nll"] != row(1)["nll"]
