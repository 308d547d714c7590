"""Users' methods in studies and plugins, and the tables that compare them."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gnncal_utils as gu
from gnncal_utils.experiments.sweep import plugins

PLUGIN = Path(__file__).with_name("a_plugin.py")


def test_the_examples_of_the_docs_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/guide/your-method.md").read_text(encoding="utf-8")
    notebook = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), notebook)
    assert gu.nll(*notebook["better"].scored()) < gu.nll(*notebook["pred"].scored())
    assert gu.make_calibrator("gats2").heads == 2
    assert r"synthetic & gin & by\_degree & default & nll" in capsys.readouterr().out


def test_a_plugin_is_a_file_a_name_or_a_package(tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "a_package").mkdir()
    for name in ("random.py", "a_package/methods.py"):
        (tmp_path / name).write_bytes(PLUGIN.read_bytes())
    found = []
    for name in (str(PLUGIN), "random", "a_package.methods"):
        own_registry()
        (plugin,) = plugins.load_plugins([name])
        found.append([method for method, _ in plugin.methods])
    assert found == [["backbone own-net", "calibrator own_ts"]] * 3
    with pytest.raises(gu.InputError, match="another version of the calibrator own_ts"):
        plugins.load_in_worker([replace(plugin, methods=(("calibrator own_ts", "newer"),))])
    with pytest.raises(gu.InputError, match="both register"):
        plugins.load_plugins([str(PLUGIN), "random.py"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", None, "No such file"),
        ("absent", None, "No module named 'absent'"),
        ("a/b", None, "name a module"),
        ("broken.py", "\n1 / 0", "line 2: ZeroDivisionError"),
        ("broken.py", "def", "SyntaxError"),
        ("empty.py", "", "calls neither"),
    ],
)
def test_a_bad_plugin_is_one_line(name, text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if text is not None:
        Path(name).write_text(text)
    with pytest.raises(gu.InputError, match=f"--plugin {name}.*{message}"):
        plugins.load_plugins([name])


def test_intervals_are_paired_and_count_splits_not_runs():
    rng = np.random.default_rng(0)
    base, gain = rng.random(12), rng.normal(0, 0.01, 12)

    def rows(method, recipe, values):
        table = pd.DataFrame(dict.fromkeys(["accuracy", "nll", "brier", "ece"], values)).reset_index(names="seed")
        return table.assign(dataset="g", backbone="gcn", method=method, recipe=recipe, run=table["seed"].astype(str))

    parts = [rows("ts", "published", base + 1), rows("ts", "default", base[:7]), rows("mine", "default", base + gain)]
    every = pd.concat(parts).sample(frac=1, random_state=0)
    row = gu.experiments.paired_table(every).query("method == 'mine' and metric == 'nll'").iloc[0]
    units = 100 * np.array([gain[[0, 5]].mean(), gain[[1, 6]].mean(), *gain[2:5]])
    expected = [units.mean(), *stats.ttest_1samp(units, 0).confidence_interval(), 7, 5]
    assert row[["difference", "low", "high", "runs", "splits"]].tolist() == pytest.approx(expected)
    assert gu.experiments.paired_table(every.query("seed in [0, 5]"))["low"].isna().all()
    for table, against, message in ((every, "gats", "against must"), (pd.concat([every] * 2), "ts", "twice")):
        with pytest.raises(gu.InputError, match=message):
            gu.experiments.paired_table(table, against)


def test_latex_keeps_text_as_text():
    table = pd.DataFrame({"a_b": [-1.234, np.nan], "n": [1, 2]}, index=[r"[x] \input{f}", "5% & $#~^<\n"])
    lines = gu.experiments.to_latex(table, "100% {sure}").splitlines()
    assert r"\caption{100\% \{sure\}}" in lines
    assert r" & a\_b & n \\" in lines
    assert r"{[}x{]} \textbackslash{}input\{f\} & $-$1.23 & 1 \\" in lines
    assert r"5\% \& \$\#\textasciitilde{}\textasciicircum{}$<$  &  & 2 \\" in lines
