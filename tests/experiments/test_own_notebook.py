"""Notebooks 7 and 8, as people make them their own. The cells run in this process, which saves starting a kernel."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.experiments.notebooks.execution import notebook_files
from gnncal_utils.experiments.notebooks.parameters import as_names

TINY = Path(__file__).parents[1] / "stored/sweep_v1/tiny.npz"
NO_VALIDATION = "pred = pred.replace(split=gu.Split(pred.split.train, None, pred.split.test))"
OWN_MODEL = f"""
data = gu.load_graph({str(TINY)!r})
torch.manual_seed(0)
pred = gu.from_model(torch.nn.Linear(20, 3), data)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the notebook, with `example` in place of the example's cell, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gnncal_utils.datasets.graphs.download", None)  # nothing here needs Cora

    def ran(example=None, number=7, **parameters):
        notebook = nbformat.read(notebook_files()[number - 1], 4)
        cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        variables = {}
        exec(cells[0], variables)
        variables |= parameters | {"device": "cpu"}
        with plt.rc_context():
            for source in cells[1:]:
                exec(example if example and "def example" in source else source, variables)
        plt.close("all")
        return variables

    return ran


def write_predictions(path, seed, parts=("val", "test"), labelled=True):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, 240)
    table = {
        "id": [f"=n{row}" for row in range(240)],
        "logit_0": 0,
        "logit_1": 3 * logits,
        "split": rng.choice(parts, 240),
    }
    table |= {"country": rng.choice(["de", "fr"], 240)}
    if labelled:
        table["label"] = (logits + rng.logistic(size=240) > 0).astype(int)
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame(table).to_csv(path, index=False)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_another_model_is_named_and_nothing_speaks_of_cora(run):
    variables = run(f"{OWN_MODEL}pred.features = pred.edge_index = None")  # a faster audit
    assert variables["study"].output_dir == Path("output/Linear")
    assert variables["report"].name == "Linear"
    texts = [text for path, text in contents("output").items() if path.suffix == ".csv"]
    assert len(texts) == 2
    assert not any(b"cora" in text.lower() for text in [*texts, variables["report"].to_json().encode()])


@pytest.mark.slow
def test_other_settings_fail_no_check_and_a_rerun_leaves_no_old_calibrator(run, capsys):
    shutil.copy(TINY, "cora.npz")
    variables = run(dataset="cora.npz", weight_decay=0.01)
    printed = capsys.readouterr().out
    assert "As the model is:" in printed
    assert "usual:" not in printed
    assert Path("output/cora/calibrator.npz").exists()
    assert list(variables["pred"].groups) == ["features"]
    run(f"{OWN_MODEL}{NO_VALIDATION}.replace(name='GAT')\nstudy.graph", dataset="cora.npz")
    assert {path.name for path in contents("output")} == {"audit.html", "audit.png", "nodes.csv", "audit-source.txt"}


@pytest.mark.slow
def test_a_retrained_model_goes_on_top_and_the_earlier_results_move_aside(run):
    variables = run(predictions=write_predictions("a/model.csv", 0), groups="country")
    before = contents("output/model")
    assert not torch.equal(gu.load_predictions("output/model/calibrated.npz").logits, variables["pred"].logits)
    assert len(variables["report"].groups) == 2
    assert pd.read_csv("output/model/tables/nodes.csv")["node"][0] == "'=n0"

    study = run(predictions=write_predictions("b/model.csv", 1, parts=["test"]))["study"]
    (aside,) = Path("output/model").glob("model.csv-*")
    assert {Path("output/model", path.relative_to(aside)): text for path, text in contents(aside).items()} == before
    assert study.output_dir == Path("output/model")
    assert (study.output_dir / "audit.html").exists()
    assert not list(study.output_dir.glob("*.npz"))


def test_a_chosen_folder_is_shared_only_by_models_of_one_name(pred, tmp_path):
    def folder(predictions):
        study = gu.experiments.Study(output_dir=tmp_path / "out")
        study.turn_to(predictions)
        (study.output_dir / "audit.html").touch()
        return study.output_dir

    others = [pred.replace(name="second"), pred.replace(name="../other")]
    first = [folder(predictions) for predictions in (pred, *others)]
    assert [path.parent for path in first] == [tmp_path, tmp_path / "out", tmp_path / "out"]
    assert len(set(first)) == 3
    assert first == [folder(predictions) for predictions in (pred, *others)]


def test_a_retrained_model_leaves_no_old_decisions_on_top(pred, tmp_path):
    study = gu.experiments.Study(output_dir=tmp_path / "out")
    study.turn_to(pred)
    study.save_table(pd.DataFrame({"flag": [True]}), "decisions")
    study.turn_to(pred.replace(logits=pred.logits / 2))
    (kept,) = study.output_dir.rglob("decisions.csv")
    assert kept.parents[2] == study.output_dir


@pytest.mark.slow
def test_without_labels_it_stops_and_says_why(run):
    with pytest.raises(gu.InputError, match="true labels"):
        run(predictions=write_predictions("new.csv", 0, labelled=False))
    assert not [path for path in contents("output") if path.suffix != ".txt"]


@pytest.mark.slow
@pytest.mark.parametrize("parts", [("val", "test"), ("calib",), ("train", "val", "calib", "test"), ("",)], ids=str)
def test_one_file_with_its_own_titles_goes_through_both_notebooks_to_a_saved_rule(run, parts, capsys):
    rng = np.random.default_rng(0)
    chance = rng.beta(0.5, 2, 1500)
    outcome = np.where(rng.random(1500) < chance, "fraud", "sound")
    table = pd.DataFrame({"account": [f"a{row}" for row in range(1500)], "risk": chance, "outcome": outcome})
    table["fold"] = rng.choice(parts, 1500)
    table.loc[1400:, ["outcome", "fold"]] = ""
    table.to_csv("march.csv", index=False)
    given = {"predictions": "march.csv", "label": "outcome", "id": "account", "positive": "fraud", "prob": "risk"}
    given["split"] = "fold" if parts[0] else "none"

    assert run(**given)["report"].binary["positive"] == "fraud"
    threshold = run(number=8, **given)["flagging"].threshold
    printed = capsys.readouterr().out
    assert f"{threshold:.6g}" in printed
    assert "cora" not in printed
    assert Path("output/march/audit.html").exists()
    decisions = pd.read_csv("output/march/tables/decisions.csv")
    assert decisions["node"].tolist() == table["account"][1400:].tolist()
    assert decisions["flag"].tolist() == (chance[1400:] >= threshold).tolist()
    assert gu.load_rule("output/march/threshold.npz").positive == "fraud"


def test_a_missing_file_says_where_it_was_looked_for(run):
    with pytest.raises(gu.InputError, match=re.escape(str(Path.cwd()))):
        run(predictions="absent.csv")


def test_column_names_may_be_text():
    assert as_names("groups", '["a", "b c"]') == as_names("groups", "a, b c") == ["a", "b c"]
    with pytest.raises(gu.InputError, match="groups must be"):
        as_names("groups", 3)
