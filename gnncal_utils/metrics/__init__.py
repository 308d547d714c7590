"""How well do a model's probabilities match the labels? Errors are fractions; only tables and plots show percent.

Read outcomes.py first, for the terms. Then each file answers one question:

    scores.py           Is the model good? Accuracy, NLL and the Brier score
    ece.py              Is it as often right as it says? ECE, its variants and its test
    classes.py          Does each class occur as often as it says?
    lce.py              Is it calibrated around each node? LCE and its test
    local_bias.py       How much of that local error is no noise?
    regions.py          Which named sets of nodes are off?
    factors.py          Does the error follow the five factors of Hsu et al.?
    comparison.py       Is one model better than another?
    verdict.py          The four tests of an audit, together

They build on:

    outcomes.py         Confidence, correctness and the gap between them
    significance.py     P-values, intervals and the correction for many tests
    graph_null.py       What chance alone gives when neighbours err together
    fields.py           The random fields that this null is made of
    neighbourhoods.py   The kernel that says which nodes are near
"""
