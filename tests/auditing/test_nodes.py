"""Users can find the nodes: in the node table, by example ids, and on the map."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import gnncal_utils as gu
from gnncal_utils.auditing import audit as auditing
from gnncal_utils.auditing import page, results


@pytest.fixture(scope="module")
def biased(simulated):
    """The right side of the embedding, which is also the site "east", is over-confident."""
    pred = simulated(2500, lambda c, side: 0.15 * side, val=300, node_ids=[f"{row:05}" for row in range(2500, 0, -1)])
    site = np.where(pred.embedding[:, 0] > 0, "east", "west")
    site[-3:] = "rare"
    pred = pred.replace(groups={"site": site, "coin": np.arange(2500) % 2})
    return pred.replace(labels=torch.where(torch.arange(2500) < 50, -1, pred.labels))


def test_the_table_holds_every_region_under_the_users_ids(biased):
    report = gu.audit(biased)
    table = report.node_table()
    assert table["node"].tolist() == list(biased.node_ids)
    assert table["confidence"].tolist() == biased.probs.amax(1).tolist()
    assert table["label"].isna().sum() == table["correct"].isna().sum() == 50
    for region, saved in zip(report.regions.itertuples(), report.to_dict()["regions"], strict=True):
        members = table[table["scored"] & table["regions"].map(lambda names, r=region: r.region in names.split("; "))]
        assert members.index.tolist() == sorted(region.nodes)
        assert members["correct"].mean() == pytest.approx(region.accuracy)
        assert len(set(saved["examples"]) & set(members["node"])) == 5
    assert ", ".join(report.regions["examples"][0]) in report._repr_html_()
    east = biased.groups["site"] == "east"
    assert table["regions"].str.contains("site = east").tolist() == east.tolist()  # the unlabelled nodes too
    assert table["local_error"][east].mean() > 0.1 > -0.1 > table["local_error"][~east].mean()


def test_a_later_change_to_the_predictions_does_not_reach_the_table(biased):
    pred = biased.replace(embedding=None)
    report = gu.audit(pred)
    before = report.node_table()
    pred.logits[:] = 0
    pred.labels[:] = 0
    assert report.node_table().equals(before)


@pytest.mark.slow
def test_many_nodes_get_their_local_errors_in_shares(biased, monkeypatch):
    monkeypatch.setattr(auditing, "MOST_QUERIES", 300)
    monkeypatch.setattr(results, "MOST_TOGETHER", 1000)
    errors = gu.audit(biased).node_table()["local_error"]
    assert errors.notna().tolist() == biased.mask().tolist()
    assert errors[biased.groups["site"] == "east"].mean() > 0.1


def test_groups_reach_the_verdict_without_an_embedding(biased):
    report = gu.audit(biased.replace(embedding=None))
    assert report.findings == ["locally_miscalibrated"]
    assert "site = " in report.verdict
    found = dict(zip(report.groups["region"], report.groups["found"], strict=True))
    assert found == {"site = east": True, "site = west": True, "coin = 0": False, "coin = 1": False}
    assert "coin = 0" in report._repr_html_()
    (note,) = [note for note in report.notes if note.code == "groups_too_small"]
    assert "1 value of site" in note


@pytest.mark.slow
@pytest.mark.parametrize(("count", "far"), [(1, 1e3), (1, 1e6), (40, 1e3)])
def test_outliers_do_not_squash_the_map(biased, count, far):
    embedding = torch.nn.functional.pad(biased.embedding, (0, 3))
    embedding[-count:] = far * torch.randn(count, 5, generator=torch.Generator().manual_seed(0))
    report = gu.audit(biased.replace(embedding=embedding))
    assert "locally_miscalibrated" in report.findings
    assert report.local["rms"] > 0.1
    figure = Figure()
    page.draw_map(*report.map, report.map_nodes, report.regions.rename(lambda row: row + 1), figure)
    ax = figure.axes[0]
    across = np.asarray(ax.collections[0].get_offsets()[:, 0])
    assert np.ptp(np.quantile(across, [0.05, 0.95])) > 0.3 * np.ptp(ax.get_xlim())
    assert abs(np.corrcoef(across, biased.groups["site"][report.map_nodes] == "east")[0, 1]) > 0.9
    assert {text.get_text() for text in ax.texts} & {"1", "2"}  # the regions' marks
