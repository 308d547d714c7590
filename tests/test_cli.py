import json
import subprocess
import sys

import numpy as np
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


def test_audit_with_groups_a_rival_and_a_node_table():
    table = pd.read_csv("in.csv", dtype=str).drop(columns="node").assign(country=["=1+1", "Peru"] * 450)
    table = table.assign(paper=[f"@{node}" for node in range(900)]).filter(regex="^(?!emb_)")
    table.to_csv("mine.csv", index=False)
    gnncal("calibrate mine.csv --id paper --method ts --out rival.npz")
    table.sample(frac=1, random_state=0).assign(split=table["split"].replace("val", "")).to_csv("turned.csv")
    result = gnncal("audit turned.csv --id paper --group country --against rival.npz --nodes nodes.csv --json")
    report = json.loads(result.stdout)
    pred = gu.load_predictions("turned.csv", id="paper", groups=["country"])
    direct = gu.audit(pred, against=gu.load_predictions("rival.npz"))
    assert report["comparison"] == direct.to_dict()["comparison"]
    assert "=1+1" in result.stdout
    nodes = pd.read_csv("nodes.csv")
    assert nodes["node"].tolist() == [f"'{node}" for node in pred.node_ids]
    assert list(nodes) == list(direct.node_table())
    assert np.allclose(nodes["confidence"], pred.probs.amax(1))


@pytest.mark.parametrize("out", ["out.csv", "out.npz"])
def test_calibrate_keeps_rows_ids_and_names_and_a_saved_calibrator_repeats_it(out):
    assert gnncal(f"calibrate in.csv --edges edges.csv --out {out} --save fitted.npz").exit_code == 0
    assert gnncal(f"calibrate in.csv --edges edges.csv --out again_{out} --load fitted.npz").exit_code == 0
    before, after, again = map(gu.load_predictions, ("in.csv", out, f"again_{out}"))
    assert (after.node_ids.tolist(), after.class_names) == (before.node_ids.tolist(), list("wxyz"))
    assert torch.equal(after.labels, before.labels)
    assert torch.equal(after.probs, again.probs)
    assert gu.nll(*after.scored()) < 0.8 * gu.nll(*before.scored())


EXTRAS = {
    "zip": "01234",
    "day": "03/04/2024",
    "price": "1.50",
    "text": 'a, "b"\n# c',
    "gap": "",
    "code": "NA",
    "n": "7",
}


@pytest.mark.parametrize("out", ["out.csv", "out.csv.gz", "out.parquet"])
def test_calibrate_keeps_every_column_and_explains_stale_ones(out):
    table = pd.read_csv("in.csv", dtype=str, keep_default_na=False).rename(columns={"node": "paper", "label": "topic"})
    table = table.assign(**EXTRAS, confidence="0.5")
    table.to_csv("wide.csv", index=False)
    result = gnncal(f"calibrate wide.csv --id paper --label topic --method ts --out {out}")
    assert "keeps 'confidence' unchanged" in result.stderr
    if out.endswith("parquet"):
        assert pd.read_parquet(out)["n"].dtype.kind == "i"
        written = pd.read_parquet(out).astype("string").fillna("")
    else:
        written = pd.read_csv(out, dtype=str, keep_default_na=False)
    assert list(written) == [*table, "calibrated_by"]
    texts = [title for title in table if not title.startswith(("prob_", "emb_"))]
    assert written[texts].to_numpy().tolist() == table[texts].to_numpy().tolist()
    before, after = gu.load_predictions("in.csv"), gu.load_predictions(out, label="topic")
    assert torch.equal(after.embedding, before.embedding)
    assert torch.allclose(after.probs, gu.make_calibrator("ts").fit(before).transform(before).probs)


def test_parquet_keeps_its_types():
    extras = {"day": pd.Timestamp("2024-03-04"), "small": np.float32(0.1), "formula": "=1+1"}
    table = pd.read_csv("in.csv", dtype={"node": str}).assign(**extras, tags=[["a", "b"]] * 900)
    table.to_parquet("in.parquet")
    for out in ("out.parquet", "out.csv"):
        assert gnncal(f"calibrate in.parquet --method ts --out {out}").exit_code == 0
    kept = ["node", "label", "split", *extras, "tags"]
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[kept], pd.read_parquet("in.parquet")[kept])
    first = pd.read_csv("out.csv", dtype=str).loc[0, [*extras, "tags"]]
    assert first.tolist() == ["2024-03-04 00:00:00", "0.1", "'=1+1", "['a', 'b']"]


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.npz"])
def test_calibrating_twice_warns(out):
    assert "warning" not in gnncal(f"calibrate in.csv --method ts --out {out} --save fitted.npz").stderr
    assert gu.load_predictions(out).name == out
    assert "warning" in gnncal(f"calibrate {out} --load fitted.npz --out again.csv").stderr


def test_a_saved_calibrator_needs_no_labels_and_takes_classes_in_any_order():
    gnncal("calibrate in.csv --method vs --out out.csv --save fitted.npz")
    titles = ["node", "prob_z", "prob_x", "prob_w", "prob_y"]
    pd.read_csv("in.csv", dtype=str)[titles].to_csv("new.csv", index=False)
    assert gnncal("calibrate new.csv --load fitted.npz --out new_out.csv").exit_code == 0
    assert np.allclose(pd.read_csv("new_out.csv")[titles], pd.read_csv("out.csv")[titles])
    assert "--label" in gnncal("audit new.csv").stderr
    assert "--load" in gnncal("calibrate new.csv --out x.csv").stderr


def test_features_reach_the_calibrator(pred):
    np.save("x.npy", pred.features.to_dense().numpy())
    line = "calibrate in.csv --edges edges.csv --method support_ts"
    gnncal(f"{line} --out plain.csv")
    assert "Features: 120 from x.npy" in gnncal(f"{line} --features x.npy --out out.csv").stdout
    assert not torch.allclose(gu.load_predictions("out.csv").probs, gu.load_predictions("plain.csv").probs, atol=1e-3)


def test_a_saved_calibrator_finds_its_features_by_title(pred):
    table = pd.DataFrame(pred.features.to_dense().numpy()).add_prefix("word ")
    for name, columns in (("x", table), ("turned", table.iloc[:, ::-1]), ("other", table.add_suffix("s"))):
        columns.to_csv(f"{name}.csv", index=False)
    line = "calibrate in.csv --edges edges.csv --features"
    gnncal(f"{line} x.csv --method support_ts --out out.csv --save fitted.npz")
    gnncal(f"{line} turned.csv --load fitted.npz --out again.csv")
    assert torch.equal(gu.load_predictions("out.csv").probs, gu.load_predictions("again.csv").probs)
    assert "the table lacks: 'word 0'" in gnncal(f"{line} other.csv --load fitted.npz --out again.csv").stderr


def test_a_folder_that_cannot_be_entered(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("pathlib.Path.open", refuse)  # permissions do not bind a test that runs as root
    result = gnncal("calibrate in.csv --out locked/out.csv")
    assert (result.exit_code, result.stderr) == (2, "error: locked/out.csv: Permission denied\n")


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
        pytest.param(f"calibrate in.csv --out {'x' * 300}.csv", "too long", id="long name"),
        pytest.param(f"calibrate in.csv --out out.csv --save new/{'x' * 300}.npz", "too long", id="long second name"),
        pytest.param(f"audit {'x' * 300}.csv --html page.html", "too long", id="long input"),
        ("audit in.csv --group country", "--group country: there is nothing of that name"),
        ("audit in.csv --against unsplit.csv --nodes unsplit.csv", "would overwrite"),
        ("audit in.csv --nodes nodes.txt", "must end in"),
        ("audit in.csv --id label", "the node id"),
        ("audit in.csv --split label", "is not one of train"),
        ("calibrate in.csv --features unsplit.csv --out unsplit.csv", "would overwrite"),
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
