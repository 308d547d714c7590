import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app

NAMES = ["=1+1", 'a, "b"', "@x", "é"]


def decide(line):
    return CliRunner().invoke(app, ["decide", *line.split()])


@pytest.fixture
def table(simulate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pred = simulate(400, 200)
    table = pd.DataFrame(pred.logits.numpy(), columns=[f"logit_{name}" for name in NAMES])
    table.insert(0, "node", [f"{row:04}" for row in range(600)])
    table["label"] = np.array(NAMES)[pred.labels]
    table["split"] = np.where(pred.split.calib, "calib", "test")
    table["site"] = ["north", "south"] * 300
    table["predicted"] = "theirs"
    table.to_csv("in.csv", index=False)
    return table


def test_decisions_stand_beside_the_input_and_equal_those_in_python(table):
    result = decide("in.csv --coverage 0.8 --error 0.2 --by site --out out.csv --save rules.npz")
    assert result.exit_code == 0, result.output
    assert "The new one is 'new_predicted'" in result.stderr
    out = pd.read_csv("out.csv", dtype={"node": str})
    assert list(out)[len(table.columns) :] == ["new_predicted", "chance_right", "accept", "prediction_set", "set_size"]
    assert out[["node", "site", "predicted"]].equals(table[["node", "site", "predicted"]])
    assert np.allclose(out["logit_é"], table["logit_é"], rtol=1e-14)
    assert not out.select_dtypes(exclude=["number", "bool"]).stack().str.match("[=@]").any()

    pred = gu.load_predictions("in.csv", groups=["site"])
    sets = gu.PredictionSets(0.8, by="site").fit(pred).predict(pred).numpy()
    assert [json.loads(text) for text in out["prediction_set"]] == [np.array(NAMES)[row].tolist() for row in sets]
    assert out["accept"].tolist() == gu.Acceptance(0.2).fit(pred).predict(pred).tolist()
    assert out["accept"].tolist() == gu.load_rule("rules.npz", "acceptance").predict(pred).tolist()
    assert gu.load_predictions("out.csv").labels.equal(pred.labels)
    with pytest.raises(gu.InputError, match="two rules"):
        gu.load_rule("rules.npz")

    table.drop(columns=["label", "split"]).iloc[::-1, ::-1].to_parquet("new.parquet")
    assert decide("new.parquet --load rules.npz --out new_out.parquet").exit_code == 0
    again = pd.read_parquet("new_out.parquet")[::-1].reset_index()
    assert again[["accept", "set_size"]].equals(out[["accept", "set_size"]])


def test_only_what_is_asked_for_is_written_and_problems_are_said_once(table, simulate):
    simulate(30).save("few.npz")
    result = decide("few.npz --error 0.05 --out out.csv --save rule.npz")
    assert result.stderr.count("at least 45 labels") == 1
    assert list(pd.read_csv("out.csv"))[-3:] == ["predicted", "chance_right", "accept"]
    simulate(500, scale=0.3).save("moved.npz")
    result = decide("moved.npz --load rule.npz --out out.csv")
    assert result.stderr.count("these scores differ") == result.stderr.count("at least 45 labels") == 1


def test_a_blank_cell_in_a_column_of_years_leaves_the_other_rows_in_their_groups(table):
    table["site"] = [2019, 2020] * 300
    table.to_csv("in.csv", index=False)
    assert decide("in.csv --coverage 0.8 --by site --out out.csv --save rules.npz").exit_code == 0
    table["site"] = table["site"].where(table.index > 0)
    table.to_csv("new.csv", index=False)
    assert "2019.0" in pd.read_csv("new.csv", dtype=str)["site"].tolist()
    assert decide("new.csv --load rules.npz --out new_out.csv").exit_code == 0
    before, after = (pd.read_csv(name)["set_size"].tolist() for name in ("out.csv", "new_out.csv"))
    assert after == [len(NAMES), *before[1:]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--coverage 90 --out out.csv", "fraction"),
        ("--error 0 --out out.csv", "fraction"),
        ("--recall 0.9 --out out.csv", "--positive"),
        ("--recall 0.9 --error 0.1 --out out.csv", "once for each"),
        ("--recall 0.9 --precision 0.9 --out out.csv", "exactly one"),
        ("--costs 10 --out out.csv", "two numbers"),
        ("--costs 1,10 --confidence 0.9 --out out.csv", "no guarantee"),
        ("--multilabel --out out.csv", "--recall"),
        ("--coverage 0.9 --confidence 0.9 --out out.csv", "--confidence belongs"),
        ("--by country --out out.csv", "country"),
        ("--load rule.npz --error 0.1 --out out.csv", "--error cannot"),
        ("--load absent.npz --out out.csv", "absent.npz"),
        ("--label none --out out.csv", "no row has a label"),
        ("--split none --out out.csv", "mark them with calib"),
        ("--out in.csv", "overwrite"),
        ("--out out.txt", "must end in"),
    ],
)
def test_bad_input_is_one_line(line, message, table, tmp_path):
    result = decide(f"in.csv {line}")
    assert result.exit_code == 2
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_output_that_lacks_a_character_does_not_fail(table):
    assert CliRunner(charset="cp1252").invoke(app, ["decide", "in.csv", "--out", "猫.csv"]).exit_code == 0


def test_per_batch_is_stricter_and_is_saved(table):
    table[400:].head(100).to_csv("batch.csv", index=False)
    shares = {}
    for flag in ("", "--per-batch"):
        assert decide(f"in.csv --error 0.2 {flag} --out out.csv --save rule.npz").exit_code == 0
        assert gu.load_rule("rule.npz").per_batch == bool(flag)
        assert decide("batch.csv --load rule.npz --out out.csv").exit_code == 0
        shares[flag] = pd.read_csv("out.csv")["accept"].mean()
    assert 0 < shares["--per-batch"] < shares[""]
    for line in ("--coverage 0.9 --per-batch", "--load rule.npz --per-batch"):
        result = decide(f"in.csv {line} --out out.csv")
        assert (result.exit_code, "--per-batch" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["decide", "calibrate"])
def test_fail_on_shift_writes_nothing_for_data_that_has_moved(command, table, tmp_path):
    def run(line):
        return CliRunner().invoke(app, [command, *line.split()])

    table.replace({"calib": "val"}).to_csv("in.csv", index=False)
    (4 * table.filter(like="logit")).to_csv("moved.csv", index=False)
    assert run("in.csv --out first.csv --save fit.npz --fail-on shift").exit_code == 0
    result = run("moved.csv --load fit.npz --out out.csv --fail-on shift")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "out.csv").exists()
    assert run("moved.csv --load fit.npz --out out.csv").exit_code == 0
    assert run("moved.csv --load fit.npz --out out.csv --fail-on drift").exit_code == 2


def test_by_goes_to_acceptance_unless_sets_are_asked_for_too(table):
    assert decide("in.csv --error 0.3 --by site --out out.csv --save rule.npz").exit_code == 0
    assert gu.load_rule("rule.npz").by == "site"
    assert decide("in.csv --load rule.npz --out out.csv").exit_code == 0
    result = decide("in.csv --error 0.3 --coverage 0.9 --by site --out out.csv --save rule.npz")
    assert gu.load_rule("rule.npz", "acceptance").by is None
    assert "--by applies to the sets" in result.stderr


@pytest.fixture
def frauds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    fraud = rng.beta(0.5, 3, 800)
    is_fraud = rng.random(800) < fraud
    scores = {"prob_fraud": fraud, "prob_sound": 1 - fraud, "sound_score": 1 - fraud, "score": fraud}
    labels = {"word": np.where(is_fraud, "fraud", "sound"), "is_fraud": 1 * is_fraud, "is_sound": 1 - is_fraud}
    return pd.DataFrame(scores | labels | {"split": "calib", "id": range(800)})


@pytest.mark.parametrize(
    ("old", "told", "new", "told_again"),
    [
        ("prob_fraud prob_sound word", "", "prob_sound prob_fraud", ""),
        ("prob_sound prob_fraud word", "", "prob_sound", "--prob prob_sound"),
        ("sound_score word", "--prob sound_score", "sound_score", "--prob sound_score"),
        (
            "sound_score word",
            "--prob sound_score --positive fraud",
            "sound_score",
            "--prob sound_score --positive fraud",
        ),
        ("score word", "--prob score --positive fraud", "score", "--prob score"),
        ("score is_fraud", "--prob score", "score", "--prob score"),
        ("score is_sound", "--prob score --positive 0", "score", "--prob score"),
    ],
)
def test_a_saved_threshold_finds_the_same_rows_in_a_file_without_labels(old, told, new, told_again, frauds):
    frauds[["id", "split", *old.split()]].to_csv("old.csv", index=False)
    frauds[["id", *new.split()]].to_csv("new.csv", index=False)
    assert decide(f"old.csv --label {old.split()[-1]} {told} --recall 0.9 --out out.csv --save r.npz").exit_code == 0
    assert decide(f"new.csv {told_again} --load r.npz --out new_out.csv").exit_code == 0
    pred = gu.Predictions(probs=frauds["score"], labels=frauds["is_fraud"], split=gu.Split(calib=range(800)))
    expected = gu.Threshold(recall=0.9).fit(pred).predict(pred).tolist()
    assert pd.read_csv("out.csv")["flag"].tolist() == pd.read_csv("new_out.csv")["flag"].tolist() == expected


def test_each_task_gets_its_columns_and_a_saved_rule_knows_that_there_are_tasks(frauds):
    table = frauds[["prob_fraud", "prob_sound", "split"]].assign(fraud=frauds["is_fraud"], sound=frauds["is_sound"])
    table.to_csv("old.csv", index=False)
    table[["prob_sound", "prob_fraud"]].to_csv("new.csv", index=False)
    assert decide("old.csv --multilabel --costs 1,4 --out out.csv --save rule.npz").exit_code == 0
    assert decide("new.csv --load rule.npz --out new_out.csv").exit_code == 0
    tasks = gu.load_predictions("old.csv", multilabel=True)
    expected = gu.Threshold(costs=(1, 4)).fit(tasks).predict(tasks).tolist()
    for name in ("out.csv", "new_out.csv"):
        assert pd.read_csv(name)[["flag_fraud", "flag_sound"]].to_numpy().tolist() == expected
