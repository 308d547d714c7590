"""The sections of an audit, in the order in which they are shown. A new one is a `Section`, and a line below."""

from . import advice, comparison, local, overall, reading, regions, remedies

SECTIONS = (
    advice.ADVICE,
    reading.READING,
    overall.SCORES,
    comparison.COMPARISON,
    overall.POSITIVE_CLASS,
    overall.CLASSES,
    overall.TESTS,
    local.LOCAL_ERROR,
    regions.REGIONS,
    regions.GROUPS,
    local.GRAPH_FACTORS,
    remedies.CALIBRATOR,
    remedies.ACCEPTANCE,
    reading.CLOSING,
)
