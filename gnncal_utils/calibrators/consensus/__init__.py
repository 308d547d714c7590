"""Our default calibrator, which `calibrator` joins from three steps.

1. `supports` collects all that speaks for each class: the `evidence` of graph and features, and the second `opinions`.
2. `weighing` gives each support a weight.
3. `ties` puts the model's own class back on top wherever another has overtaken it.
"""
