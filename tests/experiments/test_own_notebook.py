"""Notebook 7, as people make it their own. Its cells run in this process, which saves starting a kernel."""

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
    cells = [cell.source for cell in nbformat.read(notebook_files()[6], 4).cells if cell.cell_type == "code"]

    def ran(example=None, **parameters):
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
    assert "usual for the example" not in printed
    assert Path("output/cora/calibrator.npz").exists()
    assert list(variables["pred"].groups) == ["features"]
    run(f"{OWN_MODEL}{NO_VALIDATION}.replace(name='GAT')\nstudy.graph", dataset="cora.npz")
    assert {path.name for path in contents("output")} == {"audit.html", "audit.png", "nodes.csv", "audit-source.txt"}


@pytest.mark.slow
def test_a_second_file_without_validation_nodes_gets_its_own_folder_and_no_calibrator(run):
    variables = run(predictions=write_predictions("a/model.csv", 0), groups="country")
    before = contents("output/model")
    assert not torch.equal(gu.load_predictions("output/model/calibrated.npz").logits, variables["pred"].logits)
    assert len(variables["report"].groups) == 2
    assert pd.read_csv("output/model/tables/nodes.csv")["node"][0] == "'=n0"

    study = run(predictions=write_predictions("b/model.csv", 1, parts=["test"]))["study"]
    assert contents("output/model").items() > before.items()
    assert (study.output_dir / "audit.html").exists()
    assert not list(study.output_dir.glob("*.npz"))


def test_a_chosen_folder_is_shared_only_by_the_same_predictions(pred, tmp_path):
    def folder(predictions):
        study = gu.experiments.Study(output_dir=tmp_path / "out")
        study.turn_to(predictions)
        (study.output_dir / "audit.html").touch()
        return study.output_dir

    others = [pred.replace(logits=pred.logits / 2), pred.replace(name="../other")]
    first = [folder(predictions) for predictions in (pred, *others)]
    assert [path.parent for path in first] == [tmp_path, tmp_path / "out", tmp_path / "out"]
    assert len(set(first)) == 3
    assert first == [folder(predictions) for predictions in (pred, *others)]


@pytest.mark.slow
def test_without_labels_it_stops_and_says_why(run):
    with pytest.raises(gu.InputError, match="true labels"):
        run(predictions=write_predictions("new.csv", 0, labelled=False))
    assert not [path for path in contents("output") if path.suffix != ".txt"]


def test_column_names_may_be_text():
    assert as_names("groups", '["a", "b c"]') == as_names("groups", "a, b c") == ["a", "b c"]
    with pytest.raises(gu.InputError, match="groups must be"):
        as_names("groups", 3)
