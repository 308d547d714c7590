"""Our default calibrator, which `calibrator` joins from three steps.

1. Collect all that speaks for each class: the `evidence` of graph and features, and the second `opinions`.
2. `weighing` gives each such support a weight.
3. `../ties.py` puts the model's own class back on top wherever another has overtaken it.

A fit takes these steps twice, and so has two `parts`: one that reads the graph, and one that reads each row alone.
"""
