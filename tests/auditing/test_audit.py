import json
import pickle
import re
import warnings
from functools import cache
from html import unescape

import matplotlib as mpl
import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.auditing import audit as auditing
from gnncal_utils.auditing import measuring
from gnncal_utils.core.notes import Note, codes_of, warn


@cache
def outputs(report):
    """The text, the JSON and the page, each on one line."""
    return [" ".join(text.split()) for text in (str(report), report.to_json(), unescape(report._repr_html_()))]


@pytest.mark.parametrize(
    ("nodes", "error", "findings", "words"),
    [
        (4000, lambda c, side: 0, ["calibrated"], "Calibrated as far as 4,000 nodes can show"),
        (4000, lambda c, side: 0.1, ["over_confident"], r"Over-confident by (9|10|11)\.\d points"),
        (4000, lambda c, side: -0.1, ["under_confident"], r"Under-confident by (9|10|11)\.\d points"),
        (4000, lambda c, side: 2 * (c - 0.735), ["miscalibrated"], "in both directions"),
        (4000, lambda c, side: 0.12 * side, ["locally_miscalibrated"], r"Locally miscalibrated.* 1\d\.\d points"),
        (4000, lambda c, side: 0.1 + 0.1 * side, ["over_confident", "locally_miscalibrated"], "Over.*also locally"),
        (40, lambda c, side: 0, ["too_few_nodes"], "Cannot tell"),
        (1, lambda c, side: 0, ["too_few_nodes"], "Cannot tell.* on 1 node,"),
    ],
)
def test_the_verdict_is_one_sentence_and_the_advice_follows(simulated, nodes, error, findings, words):
    report = gu.audit(simulated(nodes, error, seed=1))
    assert report.findings == findings
    assert re.search(words, report.verdict)
    assert ". " not in report.verdict
    assert ("locally miscalibrated" in report.verdict.lower()) == ("locally_miscalibrated" in findings)
    assert " ".join(str(report).split()).startswith(f"{report.verdict} What to do: 1. {report.steps[0]}")
    assert ("Change nothing" in report.advice) == (findings == ["calibrated"])


def test_a_full_report_repeats_and_saves(pred, report, tmp_path):
    style = dict(mpl.rcParams)
    assert not report.left_out
    assert report.to_json() == gu.audit(pred).to_json()
    assert report.metrics != gu.audit(pred, seed=1).metrics
    after = report.recommendation["after"]["nll"]
    assert after == gu.nll(*report.calibrator.transform(pred).scored()) < report.metrics["nll"]
    report.save(tmp_path / "report.json")
    report.save(tmp_path / "report.html")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved == report.to_dict() == pickle.loads(pickle.dumps(report)).to_dict()
    assert (saved["nodes"], saved["ece"]) == (pred.mask().sum(), gu.ece(*pred.scored()))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert dict(mpl.rcParams) == style


def test_the_keys_of_the_first_release_remain(report):
    saved = report.to_dict()
    top = "format_version verdict findings nodes classes bins accuracy nll brier ece ece_floor ece_low ece_high "
    top += (
        "ece_p_value confidence nll_floor brier_floor reliability local regions factors recommendation left_out notes"
    )
    assert set(top.split()) <= set(saved)
    assert saved["classes"] == 4
    assert {"rms", "low", "high", "mean_square", "gamma", "p_value", "ess", "queries", "lce"} <= set(saved["local"])
    assert {"method", "validation_nodes", "cross_validated_nll", "after"} <= set(saved["recommendation"])


def test_metrics_are_explained_where_they_first_appear(report):
    text, _, page = outputs(report)
    page = " ".join(re.sub("<[^>]*>", " ", page).split())
    for shown in (text, page):
        assert re.match(r"[\d .%:]*the average error", shown.split("ECE")[1])
        assert re.match(r"[\d .:]*the log loss", shown.split("NLL")[1])
        assert report.recommendation["summary"] in shown
    assert re.match(r"[\d .%to]*local calibration error", page.split("LCE")[1])


def test_it_records_what_it_describes(simulated):
    reading = {"edges": "matched by the column id", "sheet": "the first of 3"}
    edges = [[0, 1, 1, 2, 3], [1, 0, 2, 2, 4]]
    pred = simulated(150, lambda c, side: 0, val=30, name="fraud model 3", edge_index=edges, reading=reading)
    report = gu.audit(pred, seed=77)
    text, _, page = shown = outputs(report)
    for words in ("fraud model 3", gu.__version__, *reading.values()):
        assert all(words in output for output in shown)
    for words in ("seed 77", "Rows: 150", "0 train, 30 val, 120 test", "Edges: 3 "):
        assert words in text
        assert words in page
    saved = report.to_dict()
    assert (saved["seed"], saved["reading"]["rows"], saved["reading"]["edges"]) == (77, 150, 3)
    assert saved["reading"]["parts"] == {"train": 0, "val": 30, "test": 120}


def test_the_edge_correlation_is_a_number_and_without_edges_a_caveat(pred, report):
    assert report.to_dict()["edge_correlation"] == pytest.approx(gu.edge_correlation(pred))
    assert f"along edges is {report.edge_correlation:.2f}" in outputs(report)[0]
    assert "independence_assumed" not in codes_of(report.notes)
    bare = gu.audit(gu.Predictions(logits=pred.logits, labels=pred.labels))
    assert bare.edge_correlation is None
    assert bare.metrics["nodes"] == 900
    assert bare.to_dict()["note_codes"] == ["no_split", "independence_assumed"]
    assert bare.to_dict()["notes"] == bare.notes
    for output in outputs(bare):
        assert all(words in output for words in (bare.notes[1], "emb_0", "--edges", "validation nodes"))


def test_without_test_nodes_others_are_scored_and_it_says_so(simulated):
    pred = simulated(150, lambda c, side: 0)
    rest = gu.audit(pred.replace(split=gu.Split(range(10), range(10, 50))))
    only_val = gu.audit(pred.replace(split=gu.Split(range(100), range(100, 150))))
    assert (rest.metrics["nodes"], only_val.metrics["nodes"]) == (100, 50)
    assert (rest.notes[0].code, only_val.notes[0].code) == ("unmarked_rows_scored", "validation_rows_scored")
    assert only_val.recommendation is None
    with pytest.raises(gu.InputError, match="nothing to score"):
        gu.audit(pred.replace(split=gu.Split(range(150))))
    with pytest.raises(gu.InputError, match=r"no node has one.*labels="):
        gu.audit(gu.Predictions(logits=pred.logits))


def test_calib_rows_are_scored_only_if_no_others_are_left_and_it_says_so(simulated):
    pred = simulated(600, lambda c, side: 0).replace(embedding=None)
    kept = gu.audit(pred.replace(split=gu.Split(range(100), range(100, 200), calib=range(200, 450))))
    assert (kept.notes[0].code, kept.metrics["nodes"]) == ("unmarked_rows_scored", 150)
    assert (kept.acceptance["part"], kept.acceptance["labels"]) == ("calib", 250)

    scored = gu.audit(pred.replace(split=gu.Split(range(100), range(100, 200), calib=range(200, 600))))
    assert (scored.notes[0].code, scored.metrics["nodes"]) == ("calib_rows_scored", 400)
    assert (scored.acceptance["part"], scored.reading["parts"]["calib"]) == ("val", 400)
    assert set(scored.node_table().query("scored")["part"]) == {"calib"}

    alone = gu.audit(pred.replace(split=gu.Split(range(200), calib=range(200, 600))))
    assert (alone.notes[0].code, alone.acceptance) == ("calib_rows_scored", None)
    assert "as test" in alone.left_out["what can be accepted"]


def test_each_count_is_given_once_whoever_read_the_input(simulated, tmp_path):
    pred = simulated(150, lambda c, side: 0, val=30)
    gu.write_csv(pred, tmp_path / "table.csv")
    pred.replace(reading={"model": "a GCN", "parts": "from its masks"}).save(tmp_path / "adapted.npz")
    for name in ("table.csv", "adapted.npz"):
        text = str(gu.audit(gu.load_predictions(tmp_path / name)))
        assert text.count("30 val, 120 test") == text.count("150 labelled") == 1


def test_pairs_and_graphs_are_never_called_nodes(simulated):
    report = gu.audit(simulated(150, lambda c, side: 0.2, about="graphs"))
    assert len(report.left_out) == 2
    assert not re.search(r" nodes?\b", " ".join([report.verdict, report.advice, *report.left_out.values()]))


@pytest.mark.slow
def test_direction_repeats_and_loops_of_edges_change_nothing(pred, report):
    one_way = pred.edge_index[:, pred.edge_index[0] < pred.edge_index[1]]
    messy = torch.cat([one_way, one_way[:, :99], torch.arange(50).repeat(2, 1)], dim=1)
    assert gu.audit(pred.replace(edge_index=messy)).to_dict() == report.to_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [lambda p: {"embedding": torch.zeros(900, 1)}, lambda p: {"logits": 1e4 * p.logits}, lambda p: {"edge_index": []}],
)
def test_degenerate_input_still_gives_a_report(pred, change):
    report = gu.audit(pred.replace(**change(pred)))
    assert json.loads(report.to_json())["local"]["rms"] >= 0
    assert report.verdict in report._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("mask", [-np.inf, torch.finfo(torch.float32).min, -1e9])
def test_a_class_that_is_ruled_out_changes_no_score(pred, report, mask):
    logits = torch.cat([pred.logits, torch.full((900, 1), mask)], 1)
    masked = gu.audit(gu.Predictions(logits=logits, labels=pred.labels, split=pred.split, edge_index=pred.edge_index))
    for metric in ("accuracy", "nll", "brier", "ece"):
        assert masked.to_dict()[metric] == pytest.approx(report.metrics[metric], abs=1e-6)
    assert masked.recommendation["after"]["nll"] < masked.metrics["nll"]
    assert not re.search(r"\b(nan|inf)\b", str(masked))


@pytest.mark.slow
def test_sampled_queries_are_declared_and_the_node_table_has_them_all(pred, report, monkeypatch):
    monkeypatch.setattr(auditing, "MOST_QUERIES", 300)
    sampled = gu.audit(pred)
    assert sampled.local["sampling_error"] > 0
    assert sampled.local["queries"] == 300
    assert "queries_sampled" in set(codes_of(sampled.notes)) - set(codes_of(report.notes))
    errors = sampled.node_table()["local_error"]
    assert errors.notna().tolist() == pred.mask().tolist()
    np.testing.assert_allclose(errors[sampled.map_nodes], sampled.map[1], atol=5e-3)  # the bandwidth is a sample's


def test_a_warning_on_the_way_becomes_a_note_with_its_code(simulated, monkeypatch):
    class Narrower(gu.CalibrationWarning):
        pass

    def warning(pred):
        warn(Note("too_wide", "ours"), Narrower)
        warnings.warn("a library's", RuntimeWarning, stacklevel=1)
        return []

    monkeypatch.setattr(measuring, "notes_on_copies", warning)
    with pytest.warns(RuntimeWarning, match="a library's"):
        saved = gu.audit(simulated(50, lambda c, side: 0)).to_dict()
    assert (saved["notes"][-1], saved["note_codes"][-1]) == ("ours.", "too_wide")


def test_against_another_model(simulated):
    pred = simulated(1500, lambda c, side: 0, node_ids=[f"n{row}" for row in range(1500)]).replace(embedding=None)
    other = gu.Predictions(
        logits=3 * pred.logits.flip(0), labels=pred.labels.flip(0), node_ids=pred.node_ids[::-1], name="sharp one"
    )
    report = gu.audit(pred, against=other)
    assert report.to_dict()["comparison"] == {"name": "sharp one", "metrics": gu.compare(other, pred).to_dict("index")}
    for output in outputs(report)[::2]:
        assert "(sharp one), this one is better in ECE, NLL and Brier score." in output
    split = pred.replace(split=gu.Split(range(500)))  # the other model has neither that split, nor labels
    for bare in (other, other.replace(labels=None)):
        compared = gu.audit(split, against=bare).comparison["metrics"]["nll"]["a"]
        assert compared == pytest.approx(gu.nll((3 * pred.logits[500:]).softmax(1), pred.labels[500:]))
    assert "No difference" in str(gu.audit(pred, against=pred))
    with pytest.raises(gu.InputError, match=r"cannot compare.*different labels"):
        gu.audit(pred, against=other.replace(node_ids=None))
