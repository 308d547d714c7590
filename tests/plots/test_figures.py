import io

import numpy as np
from matplotlib.figure import Figure

import gnncal_utils as gu


def test_the_diagram_shows_counts_and_intervals():
    table = gu.reliability([0.55, 0.95, 0.95, 0.95, 0.95], [1, 1, 1, 1, 0], bins=10)
    ax = gu.plots.reliability(table, Figure().subplots())
    assert [text.get_text() for text in ax.texts] == ["1", "4"]
    whiskers = [segment[:, 1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(whiskers, [[20.65, 100], [30.06, 95.44]], atol=0.01)


def test_a_regions_name_is_no_formula():
    pred = gu.Predictions(probs=[0.9] * 100, labels=[0, 1] * 50, class_names=["a", "$\\frac{$"])
    ax = gu.plots.regions(gu.worst_regions(pred), Figure().subplots())
    ax.figure.savefig(io.BytesIO())  # the broken formula would raise here
    assert any("$\\frac{$" in label.get_text() for label in ax.get_yticklabels())


def test_an_outlier_is_drawn_at_the_edge_of_a_map():
    points = np.random.default_rng(0).normal(size=(500, 2))
    points[0] = 1e6
    drawn = gu.plots.local_map(points, np.zeros(500), Figure().subplots()).collections[0].get_offsets()
    assert drawn.max() < 6
    np.testing.assert_array_equal(drawn[1:], points[1:])
