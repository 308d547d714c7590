import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app


def gnncal(line):
    return CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.fixture(autouse=True)
def files(pred, remake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids, labels = [f"{node:04}" for node in range(900)], torch.where(torch.arange(900) % 50 == 0, -1, pred.labels)
    gu.write_csv(remake(pred, labels=labels, node_ids=ids, class_names=list("wxyz")), "in.csv")
    gu.write_csv(remake(pred, split=None), "unsplit.csv")
    pd.DataFrame(pred.edge_index.T.numpy()).map(ids.__getitem__).to_csv("edges.csv", header=False, index=False)
    (tmp_path / "link.csv").hardlink_to("in.csv")


def test_help_imports_nothing_heavy():
    script = "import sys, gnncal_utils.cli; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert "calibrate" in gnncal("--help").stdout


def test_audit(tmp_path):
    result = gnncal("audit in.csv --edges edges.csv --json --html page.html")
    report = json.loads(result.stdout)
    assert {"nodes", "accuracy", "nll", "brier", "ece", "ece_floor", "ece_p_value"} <= set(report)
    assert report == gu.audit(gu.load_predictions("in.csv", "edges.csv")).to_dict()
    assert report["verdict"] in (tmp_path / "page.html").read_text()
    assert gnncal("audit in.csv").stdout.startswith("Under-confident by")


@pytest.mark.parametrize("out", ["out.csv", "out.npz"])
def test_calibrate_keeps_rows_ids_and_names_and_a_saved_calibrator_repeats_it(out):
    assert gnncal(f"calibrate in.csv --edges edges.csv --out {out} --save fitted.npz").exit_code == 0
    assert gnncal(f"calibrate in.csv --edges edges.csv --out again_{out} --load fitted.npz").exit_code == 0
    before, after, again = map(gu.load_predictions, ("in.csv", out, f"again_{out}"))
    assert (after.node_ids.tolist(), after.class_names) == (before.node_ids.tolist(), list("wxyz"))
    assert torch.equal(after.labels, before.labels)
    assert torch.equal(after.probs, again.probs)
    assert gu.nll(*after.scored()) < 0.8 * gu.nll(*before.scored())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit gone.csv", "gone.csv: No such file"),
        ("audit in.csv --html in.csv", "would overwrite"),
        ("audit in.csv --device cuda:99", "not available"),
        ("calibrate unsplit.csv --out out.csv", "mark them with val in the split column"),
        ("calibrate in.csv --out ./in.csv", "would overwrite"),
        ("calibrate in.csv --out link.csv", "would overwrite"),
        ("calibrate in.csv --edges edges.csv --out edges.csv", "would overwrite"),
        ("calibrate in.csv --out out.npz --save out.npz", "would overwrite"),
        ("calibrate in.csv --out out.xlsx", "must end in"),
        ("calibrate in.csv --out in.csv/out.csv --method ts", "in.csv/out.csv"),
        ("calibrate in.csv --out out.csv --method gats", "--edges"),
        ("calibrate in.csv --out out.csv --method best", "must be one of"),
        ("calibrate in.csv --out out.csv --method ts --load x.npz", "cannot be given too"),
        ("run --dataset kora", "unknown data set"),
        ("run --dataset synthetic --profile fast", "profile must be one of"),
        ("sweep --protocol guo", "protocol must be one of"),
        ("sweep --protocol ferrini --backbone gat", "belongs to the hsu protocol"),
    ],
)
def test_bad_input_is_one_line_and_status_2_and_changes_no_file(line, message, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = gnncal(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
