"""Reports about the class that matters, the commands that they print, and the gate for CI."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.auditing.wording import interval
from gnncal_utils.cli import app
from reproduction.validity import smooth_model


def run(line):
    return CliRunner().invoke(app, shlex.split(line.removeprefix("gnncal")), catch_exceptions=False)


def on_one_line(text):
    return " ".join(str(text).split())


@pytest.fixture
def frauds(tmp_path, monkeypatch):
    """Calibrated scores that never reach 50 %."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    chance = 0.45 * rng.beta(0.6, 3, 4000)
    outcome = np.where(rng.random(4000) < chance, "fraud", "legit")
    split = rng.choice(["val", "test"], 4000)
    return pd.DataFrame({"prob_fraud": chance, "prob_legit": 1 - chance, "is it": outcome, "split": split})


@pytest.fixture
def too_likely(frauds):
    """Three times the odds of fraud, in a file whose name needs quoting."""
    odds = 3 * frauds["prob_fraud"] / frauds["prob_legit"]
    frauds.assign(prob_fraud=odds / (1 + odds), prob_legit=1 / (1 + odds)).to_csv("my scores.csv", index=False)
    return "audit 'my scores.csv' --label 'is it'"


def test_the_report_is_about_fraud_in_either_order_of_the_columns(frauds):
    verdicts = []
    for columns in (["prob_fraud", "prob_legit"], ["prob_legit", "prob_fraud"]):
        frauds[[*columns, "is it", "split"]].to_csv("in.csv", index=False)
        report = json.loads(run("audit in.csv --label 'is it' --json").stdout)
        assert (report["binary"]["positive"], report["binary"]["recall"]) == ("fraud", 0)
        assert "Change nothing" not in report["advice"]
        assert re.search(r"At [\d.]+ % it finds \d+", report["steps"][0])
        verdicts.append(report["verdict"])
    assert verdicts[0] == verdicts[1]
    assert re.match(r"The model finds none of the \d+ nodes of class fraud", verdicts[0])


def test_the_commands_run_as_printed(too_likely):
    commands = re.findall(r"^ +(gnncal .*)$", run(too_likely).stdout, re.MULTILINE)
    assert [command.split()[1] for command in commands] == ["decide", "calibrate"]
    assert [run(command).exit_code for command in commands] == [0, 0]
    assert run("audit calibrated.csv --label 'is it' --fail-on miscalibrated").exit_code == 0
    assert "flagged_2.csv" in run(too_likely).stdout


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", 0),
        ("--fail-on miscalibrated", 1),
        ("--max-ece 0.02", 1),
        ("--max-ece 0.5", 0),
        ("--max-ece 5", 2),
        ("--fail-on drift", 2),
        ("--fail-on miscalibrated --group absent", 2),
    ],
)
def test_the_gate(too_likely, flags, status):
    result = run(f"{too_likely} --json {flags}")
    assert result.exit_code == status
    if status < 2:
        assert json.loads(result.stdout)["findings"] != ["calibrated"]


def test_the_one_country_with_another_rate_stands_out():
    rng = np.random.default_rng(0)
    country = rng.choice(list("abcde"), 6000)
    labels = rng.random(6000) < np.where(country == "c", 0.128, 0.04)
    report = gu.audit(gu.Predictions(probs=rng.uniform(0.16, 0.18, 6000), labels=labels, groups={"country": country}))
    assert report.groups.query("beyond_global")["region"].tolist() == ["country = c"]
    assert report.groups["probability"].tolist() == pytest.approx([0.17] * 5, abs=0.001)
    assert "country = c" in report.verdict
    assert report.node_table()["distrust"].tolist() == (country == "c").tolist()


def test_the_advice_ties_no_rows_of_two_classes(simulated):
    pred = simulated(3000, lambda c, side: 0.3 * (side > 0), val=1500)
    report = gu.audit(pred)
    assert report.recommendation["method"] == "consensus_free"
    assert ((report.calibrator.transform(pred).probs[:, 1] - 0.5).abs() < 1e-4).float().mean() < 0.01


def test_where_the_tests_can_show_little_the_report_says_so():
    pred = smooth_model(12_000)
    wrong_together = (
        pred.adjacency @ (pred.adjacency @ np.random.default_rng(1).normal(size=800)) / pred.adjacency.sum(1)
    )
    right = wrong_together.argsort().argsort() / 800 < pred.probs.amax(1).numpy()
    report = gu.audit(pred.replace(labels=np.where(right, pred.probs.argmax(1), pred.probs.argsort(1)[:, 1])))
    assert report.metrics["ece_high"] > 0.1
    assert "calibrated" not in report.findings
    assert not re.search("no fault found|Change nothing", on_one_line(report._repr_html_()))


def test_what_is_said_of_recalibrating_is_possible(report):
    assert interval("ece", {"a": 0.19, "b": 0.043, "low": -0.33, "high": 0.01}) == "-19.0 to +1.0"
    gain = report.recommendation["gain"]["ece"]
    assert ("overall" in report.recommendation["mends"]) == (gain["high"] < 0)
    assert "If calibrated" not in report._repr_html_()
    assert len(report.steps) <= 3


def test_a_local_error_beside_a_coarse_overall_test_does_not_say_that_the_average_holds():
    labels = [1] * 39 + [0] + [1] * 13 + [0] * 27
    report = gu.audit(gu.Predictions(probs=[0.65] * 80, labels=labels, groups={"site": ["a"] * 40 + ["b"] * 40}))
    assert report.findings == ["locally_miscalibrated"]
    assert "cannot tell whether the average holds" in report.verdict
