"""The verdict and the advice agree with each other, and with what the advice then does."""

import re

import numpy as np
import pytest
import torch

import gnncal_utils as gu


def test_a_class_weighted_model_is_miscalibrated_and_its_intercept_is_moved(weighted):
    report = gu.audit(weighted)
    assert report.metrics["ece"] < 1e-9
    assert report.findings[0] == "miscalibrated"
    assert "class 1 is 37.5 % for a true rate of 10.0 %" in report.verdict
    binary = report.to_dict()["binary"]
    assert [binary[name] for name in ("base_rate", "mean_probability", "recall")] == pytest.approx([0.1, 0.375, 0.5])
    assert binary["auroc"] == pytest.approx((1 / 2 + 840 / 1080) / 2)
    assert (report.calibrator.name, report.recommendation["changes_predictions"]) == ("vs", True)
    assert "changes 300 predictions" in report.advice
    assert "finds 0 of 120 positives, not 60" in report.advice
    after = report.calibrator.transform(weighted).probs[:, 1]
    assert [after[0], after[-1]] == pytest.approx([0.2, 1 / 15], abs=0.01)
    assert not report.recommendation["leaves"]
    assert "P(positive)" in report._repr_html_()


@pytest.fixture
def shifted(draw_labels):
    def made(classes, shift):
        logits = torch.randn(3000, classes, generator=torch.Generator().manual_seed(0))
        labels = draw_labels(logits, 0)
        logits[:, 1] += shift
        return gu.Predictions(logits=logits, labels=labels, split=gu.Split(None, range(1000), range(1000, 3000)))

    return made


@pytest.mark.slow
@pytest.mark.parametrize("shift", [1.5, -1.5])
def test_a_shift_of_either_class_is_found_and_fixed(shifted, shift):
    report = gu.audit(shifted(2, shift))
    assert report.recommendation["method"] == "vs"
    assert "classes" in report.recommendation["mends"]
    assert report.recommendation["gain"]["nll"]["high"] < 0


def test_with_more_classes_predictions_are_kept_and_the_shift_is_named(shifted):
    report = gu.audit(shifted(4, 1.5))
    assert "mean probability of class 1" in report.verdict
    assert report.calibrator.preserves_class
    assert re.search("an error in the classes.*If predictions may change.*vector scaling", report.advice)


def test_auditing_calibrated_scores_is_no_second_calibration(simulated):
    pred = simulated(1500, lambda c, side: 0.1, val=500).replace(embedding=None)
    report = gu.audit(gu.make_calibrator("ts").fit(pred).transform(pred))
    assert "Already calibrated by: ts" in str(report)
    assert not {"already_calibrated", "calibrated_twice"} & set(report.to_dict()["note_codes"])


def test_without_validation_nodes_the_advice_still_names_vector_scaling(weighted):
    report = gu.audit(weighted.replace(split=None))
    assert report.calibrator is None
    assert re.search("Label about.*vector scaling", report.advice)


def test_a_temperature_is_enough_where_no_class_is_favoured(simulated):
    pred = simulated(3000, lambda c, side: 0.1, val=1000).replace(embedding=None)
    report = gu.audit(pred)
    assert torch.equal(report.calibrator.transform(pred).probs.argmax(1), pred.probs.argmax(1))
    assert "No predicted class changes" in report.advice
    gain = gu.compare(pred, report.calibrator.transform(pred)).loc["nll"]
    assert f"{gain['low']:+.3f} to {gain['high']:+.3f}" in " ".join(str(report).split())


def test_the_recommendation_ignores_test_labels(weighted):
    scrambled = weighted.replace(labels=torch.where(weighted.split.test, weighted.probs.argmax(1), weighted.labels))
    first, second = (gu.audit(pred) for pred in (weighted, scrambled))
    assert first.recommendation["cross_validated_nll"] == second.recommendation["cross_validated_nll"]
    assert torch.equal(first.calibrator.transform(weighted).probs, second.calibrator.transform(weighted).probs)
    assert second.advice.startswith("Do not recalibrate yet")


def test_a_model_that_finds_no_positive_is_told_so():
    rng = np.random.default_rng(0)
    probs = rng.uniform(0.02, 0.4, 3000)
    report = gu.audit(gu.Predictions(probs=probs, labels=rng.random(3000) < probs))
    assert report.findings == ["calibrated"]
    assert report.verdict.startswith(f"The model finds none of the {report.binary['positives']} nodes of class 1")
    assert "Change nothing" not in report.advice


@pytest.mark.slow
@pytest.mark.parametrize("val", [1, 10, 25])
@pytest.mark.parametrize("seed", range(3))
def test_too_few_validation_nodes_are_named_with_how_many_to_label(simulated, val, seed):
    report = gu.audit(simulated(1500, lambda c, side: 0.1, val, seed).replace(embedding=None))
    assert report.findings == ["over_confident"]
    assert "Change nothing" not in report.advice
    total, more = map(
        int, re.search(r"oo few.*to choose.*Label about (\d+) nodes \((\d+) more", report.advice).groups()
    )
    assert total - more == val


def test_a_rare_class_needs_more_labels():
    labels = np.arange(3100) % 100 == 0
    pred = gu.Predictions(probs=[0.2] * 3100, labels=labels, split=gu.Split(None, range(150), range(200, 3100)))
    assert "Label about 2,000 nodes (1,850 more)" in gu.audit(pred).advice


@pytest.mark.slow
def test_the_advice_says_what_it_fixes_and_what_it_leaves(simulated):
    unseen = np.arange(5000) >= 2000  # the validation rows do not show the local error
    pred = simulated(5000, lambda c, side: 0.08 + 0.136 * side * unseen, val=2000)
    report = gu.audit(pred)
    assert "overall" in report.recommendation["mends"]
    assert list(report.recommendation["leaves"]) == ["local"]
    left = gu.audit(report.calibrator.transform(pred)).local["rms"]
    text = " ".join(str(report).split())
    assert re.search(rf"It fixes the overall error.*It leaves a local error.* {100 * left:.1f} points", text)


@pytest.mark.slow
def test_a_local_error_that_nothing_fixes_is_not_met_with_change_nothing(simulated):
    unseen = np.arange(4000) >= 1000
    report = gu.audit(simulated(4000, lambda c, side: 0.136 * side * unseen, val=1000))
    assert report.findings == ["locally_miscalibrated"]
    assert "Change nothing" not in report.advice
    assert "Distrust the probabilities" in report.advice


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_one_story(simulated, seed):
    """From no local error to a plain one, beside an overall error or not."""
    report = gu.audit(simulated(1200, lambda c, side: 0.1 * (seed % 2) + 0.012 * seed * side, seed=seed))
    local = "locally_miscalibrated" in report.findings
    assert local == (report.tests["local"]["rejected"] or report.regions["beyond_global"].any())
    assert bool(re.search("No local error was found|cannot tell whether there is a local", str(report))) == (not local)
    assert (report.findings == ["calibrated"]) == (not any(test["rejected"] for test in report.tests.values()))
    assert report.regions.empty or report.findings != ["calibrated"]
