import io
import json
import re

import matplotlib as mpl
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import gnncal_utils as gu
from gnncal_utils.auditing import audit as auditing


def simulated(nodes, error, seed=0, **more):
    """Two classes in two regions; `error(confidence, side)` is the over-confidence."""
    rng = np.random.default_rng(seed)
    side, confidence = rng.choice([-1, 1], nodes), rng.uniform(0.62, 0.85, nodes)
    correct = rng.random(nodes) < confidence - error(confidence, side)
    probs, labels = np.where(side > 0, confidence, 1 - confidence), correct == (side > 0)
    return gu.Predictions(probs=probs, labels=labels, embedding=4 * side[:, None] + rng.normal(size=(nodes, 2)), **more)


@pytest.mark.parametrize(
    ("nodes", "error", "findings", "words"),
    [
        (4000, lambda c, side: 0, ["calibrated"], "Calibrated as far as 4,000 nodes can show"),
        (4000, lambda c, side: 0.1, ["over_confident"], r"Over-confident by (9|10)\.\d points"),
        (4000, lambda c, side: -0.1, ["under_confident"], r"Under-confident by (9|10)\.\d points"),
        (4000, lambda c, side: 2 * (c - 0.735), ["miscalibrated"], "in both directions"),
        (4000, lambda c, side: 0.12 * side, ["locally_miscalibrated"], "Locally miscalibrated.*Worst: predicted class"),
        (40, lambda c, side: 0, ["too_few_nodes"], "Too few nodes to say"),
        (1, lambda c, side: 0, ["too_few_nodes"], "Too few nodes to say"),
    ],
)
def test_verdicts(nodes, error, findings, words):
    report = gu.audit(simulated(nodes, error))
    assert report.findings == findings
    assert re.search(words, report.verdict)
    assert ("locally miscalibrated" in report.verdict.lower()) == ("locally_miscalibrated" in findings)
    assert "<img" in report._repr_html_()


def test_a_full_report_repeats_and_saves(pred, tmp_path):
    report, style = gu.audit(pred), dict(mpl.rcParams)
    assert not report.left_out
    assert report.to_json() == gu.audit(pred).to_json() != gu.audit(pred, seed=1).to_json()
    assert (
        report.recommendation["after"]["nll"]
        == gu.nll(*report.calibrator.transform(pred).scored())
        < report.metrics["nll"]
    )
    report.save(tmp_path / "report.json")
    report.save(tmp_path / "report.html")
    saved, page = json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.html").read_text()
    assert saved == report.to_dict()
    assert (saved["nodes"], saved["ece"]) == (pred.mask().sum(), gu.ece(*pred.scored()))
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3
    assert len(str(report).splitlines()) < 25
    assert dict(mpl.rcParams) == style


def test_the_recommendation_ignores_test_labels(pred, remake):
    scrambled = remake(pred, labels=torch.where(pred.split.test, 0, pred.labels))
    assert gu.audit(scrambled).calibrator.scores == gu.audit(pred).calibrator.scores


def test_missing_parts_say_what_would_enable_them(pred):
    report = gu.audit(gu.Predictions(logits=pred.logits, labels=pred.labels))
    assert report.metrics["nodes"] == 900
    for text in (str(report), report._repr_html_()):
        assert all(mend in text for mend in ("emb_0", "--edges", "validation nodes"))


def test_without_test_nodes_others_are_scored_and_it_says_so(pred, remake):
    rest = gu.audit(remake(pred, split=gu.Split(pred.split.train, pred.split.val)))
    only_val = gu.audit(remake(pred, split=gu.Split(~pred.split.val, pred.split.val)))
    assert (rest.metrics["nodes"], only_val.metrics["nodes"]) == (pred.split.test.sum(), pred.split.val.sum())
    assert "validation nodes were scored" in only_val.notes[0]
    assert only_val.recommendation is None
    with pytest.raises(gu.InputError, match="nothing to score"):
        gu.audit(remake(pred, split=gu.Split(range(900))))


def test_direction_repeats_and_loops_of_edges_change_nothing(pred, remake):
    one_way = pred.edge_index[:, pred.edge_index[0] < pred.edge_index[1]]
    messy = torch.cat([one_way, one_way[:, :99], torch.arange(50).repeat(2, 1)], dim=1)
    assert gu.audit(remake(pred, edge_index=messy)).to_dict() == gu.audit(pred).to_dict()


@pytest.mark.parametrize(
    "change",
    [lambda p: {"embedding": torch.zeros(900, 1)}, lambda p: {"logits": 1e4 * p.logits}, lambda p: {"edge_index": []}],
)
def test_degenerate_input_still_gives_a_report(pred, remake, change):
    report = gu.audit(remake(pred, **change(pred)))
    assert json.loads(report.to_json())["local"]["rms"] >= 0
    assert report.verdict in report._repr_html_()


def test_sampled_queries_are_declared(pred, monkeypatch):
    monkeypatch.setattr(auditing, "MOST_QUERIES", 300)
    report = gu.audit(pred)
    assert report.local["sampling_error"] > 0
    assert re.search("sample of 300 query nodes.*sampling error", report.notes[0])


def test_class_names_stay_text():
    names = ["<script>alert(1)</script>", "$\\frac{$ \x1b[2J"]
    report = gu.audit(simulated(4000, lambda c, side: 0.12 * side, class_names=names))
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert "\x1b" not in str(report)
    ax = gu.plots.regions(report.regions.replace("\x1b", "", regex=True), Figure().subplots())
    ax.figure.savefig(io.BytesIO())  # the broken formula would raise here
    assert any("$\\frac{$" in label.get_text() for label in ax.get_yticklabels())


def test_the_diagram_shows_counts_and_intervals():
    ax = gu.plots.reliability(
        gu.reliability([0.55, 0.95, 0.95, 0.95, 0.95], [1, 1, 1, 1, 0], bins=10), Figure().subplots()
    )
    assert [text.get_text() for text in ax.texts] == ["1", "4"]
    whiskers = [segment[:, 1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(whiskers, [[20.65, 100], [30.06, 95.44]], atol=0.01)
