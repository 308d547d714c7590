"""The notebooks as a student uses them: edited cells, exercises, links, and Answers on another graph."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest

import gnncal_utils as gu
from gnncal_utils.experiments.notebooks.execution import notebook_files

NOTEBOOKS = {int(path.name[:2]): nbformat.read(path, 4).cells for path in notebook_files()}
FOLDER = notebook_files()[0].parent
SOLUTION = re.compile(r"```python\n(.*?)\n```\n\nThis gives `(.*?)`", re.DOTALL)
# For each notebook's by-hand cells in turn: whole numbers, zeros and other sizes.
EDITS = {
    1: [["n, c = 10_000, 0.6", "c = 1", "c = 0"]],
    2: [["edges, H, W = [], [[0, 0, 1]] * 2, [[0, 1]] * 3"], ["truth, models = [1], {'wrong': [0], 'right': [1]}"]],
    3: [
        ["bins = 10", "bins = 20", "class_1, truth = [0, 1, 0.5], [0, 0, 1]", "class_1, truth = [1, 1], [1, 0]"],
        ["logits, labels = [[0, 0, 0]] * 2, [0, 2]", "labels = [0] * 4"],
    ],
    4: [["gamma = 0", "c, correct, h = 1, [0, 1, 1], [0, 0, 3]", "gamma, h = 7, [0, 1, 2, 3]"]],
    5: [
        [
            "g, theta, t0 = [2, 1], [0, 1, -1], 1",
            "g = [0, 0]",
            "logits[0], logits[1] = [0, -1, -2], [0, 0, 0]",
            "logits, edges, theta = [[1, 0], [0, 2], [3, 1], [0, 1], [1, 2]], [(0, 4), (0, 2)], [1, 2]",
        ]
    ],
    6: [["planted, n = 0.05, 2000", "planted, n = 0, 20"], ["own, neighbours, w = [1, 0, 0], [[0, 0, 1]], 2", "w = 0"]],
    7: [["p, ones, zeros = 1, 0, 3", "p, zeros = 0, 0"]],
    8: [
        ["coverage = 0.95", "of_true_class, new, coverage = [1, 0, 1], [[1, 0]], 0.5"],
        ["mistakes = {1: 0, 0.7: 0}", "nodes_each, error = 10, 0.2"],
    ],
    9: [["p = 1", "p = 0", "rate_in_test, rate_in_use = 0.1, 0.01"]],
}


def code_of(number):
    return [cell for cell in NOTEBOOKS[number] if cell.cell_type == "code"]


def is_by_hand(cell):
    return "by-hand" in cell.metadata.get("tags", [])


def names(source, kind):
    return {
        node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name) and isinstance(node.ctx, kind)
    }


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plt.rc_context():
        yield
    plt.close("all")


def started(number, **parameters):
    """The variables after the notebook's first two cells."""
    defaults, imports, *_ = code_of(number)
    variables = {}
    exec(defaults.source, variables)
    variables |= parameters | {"device": "cpu"}
    exec(imports.source, variables)
    return variables


def printed_after(edit, cell, number, capsys):
    """What the by-hand cell prints if `edit` follows its inputs, which stand above its first empty line."""
    variables = started(number)
    for definitions in code_of(number):
        if all(isinstance(node, ast.FunctionDef) for node in ast.parse(definitions.source).body):
            exec(definitions.source, variables)
    inputs, rest = cell.source.split("\n\n", 1)
    assert names(edit, ast.Store) <= names(inputs, ast.Store)
    exec("\n".join([inputs, edit, rest]), variables)
    printed = capsys.readouterr().out
    assert not re.search(r"\bnan\b", printed)
    assert re.findall("by hand: *(.*)", printed) == re.findall("by gu: *(.*)", printed)
    return printed


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
@pytest.mark.parametrize("number", NOTEBOOKS)
def test_the_cells_by_hand_survive_edits_and_agree_with_the_library(number, capsys):
    for cell, edits in zip(filter(is_by_hand, code_of(number)), EDITS[number], strict=True):
        as_given = printed_after("", cell, number, capsys)
        assert all(printed_after(edit, cell, number, capsys) != as_given for edit in edits)


@pytest.mark.parametrize("number", range(1, 7))
def test_each_solution_gives_what_it_says(number, capsys):
    solved = 0
    for cell, prose in zip(NOTEBOOKS[number], NOTEBOOKS[number][1:], strict=False):
        for edit, result in SOLUTION.findall(prose.source):
            assert result in printed_after(edit, cell, number, capsys)
            assert result not in printed_after("", cell, number, capsys)
            solved += 1
    assert solved


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_no_check_reads_what_an_edit_changes(number):
    *cells, checks = code_of(number)
    for name in names(checks.source, ast.Load) - names(checks.source, ast.Store):
        setting = [cell for cell in cells if name in names(cell.source, ast.Store)]
        assert not setting or not is_by_hand(setting[-1]), name


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_every_mention_of_a_page_or_a_notebook_is_a_link_that_opens(number):
    prose = "\n".join(cell.source for cell in NOTEBOOKS[number] if cell.cell_type == "markdown")
    for target in re.findall(r"\]\(([^)#]+)", prose):
        assert (FOLDER / target).exists(), target
    unlinked = re.sub(r"\[[^]]*\]\([^)]*\)", "", prose)
    assert not re.findall(r"docs/|\d\d_[a-z]|[Nn]otebooks? \d", unlinked)


def test_a_model_that_has_learned_nothing_is_named_before_the_answer(capsys):
    study = gu.experiments.Study()
    study.answer("Yes.", model=gu.Predictions(probs=[0.1] * 100, labels=[1] * 10 + [0] * 90))
    study.answer("No.", model=gu.Predictions(probs=[0.9, 0.1] * 50, labels=[1, 0] * 50))
    assert re.fullmatch(r"Take care.*90\.0%.*\nYes.\nNo.\n", capsys.readouterr().out, re.DOTALL)


def answer_of(number, capsys, **parameters):
    variables = started(number, output_dir="out", **parameters)
    for cell in code_of(number)[2:-1]:
        capsys.readouterr()
        exec(cell.source, variables)
    return " ".join(capsys.readouterr().out.split())


def table(name, index=1):
    return pd.read_csv(Path("out/tables", f"{name}.csv"), index_col=list(range(index)))


def test_citeseer_has_one_homophily(folder, capsys):
    answer = answer_of(1, capsys, dataset=str(folder("GNNCAL_DATA") / "citeseer.npz"))
    assert f"homophily is {table('statistics').loc['homophily (%)', 'ours']}%" in answer
    assert "48 nodes without a neighbour" in answer


@pytest.mark.slow
def test_the_answers_are_those_of_the_tables_on_another_graph(folder, capsys):
    given = {"dataset": str(folder("GNNCAL_DATA") / "chameleon_filtered.npz"), "seeds": [0]}

    answer = answer_of(2, capsys, **given)
    ece = table("tuned_against_standard").loc["ece"]
    floor = table("second_stage").sort_values("val_nll")["ece_floor"].iloc[0]
    assert f"from {ece.standard:.1f} to {ece.tuned:.1f}%; the floor is {floor:.1f}%" in answer
    assert ("cannot tell" in answer) == (ece.low <= 0 <= ece.high)

    answer = answer_of(3, capsys, **given)
    clear = table("against_tuned", 2).loc["ece"].query("p <= 0.05")
    lower, higher = re.search(r"lower ECE than it: (.*?)\. Clearly higher: (.*?)\. Clearly", answer).groups()
    assert re.findall(r"(\w+) \(", lower) == list(clear.query("difference < 0").index)
    assert re.findall(r"(\w+) \(", higher) == list(clear.query("difference > 0").index)
    assert f"ECE of {table('table1').loc['tuned', 'ece']:.1f}%" in answer

    answer = answer_of(4, capsys, **given)
    assert f"finds one in {np.sum(table('equal_ess')['p'] <= 0.05)} of the 2 runs" in answer

    answer = answer_of(6, capsys, **given)
    ts = table("local_bias_after").loc["ts"]
    assert float(re.search(r"about ([\d.]+) points", answer)[1]) == pytest.approx(ts.local_bias, abs=0.06)
    assert ("cannot tell" in answer) == (ts.still_found == 0)
