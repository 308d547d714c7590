"""The sections of an audit, in the order in which they are shown. A new one is a file here, and a line below."""

from . import (
    acceptance,
    advice,
    binary,
    classes,
    comparison,
    evidence,
    factors,
    groups,
    local,
    overall,
    reading,
    recommendation,
    regions,
    remarks,
)

SECTIONS = (
    advice.SECTION,
    reading.SECTION,
    overall.SECTION,
    comparison.SECTION,
    binary.SECTION,
    classes.SECTION,
    evidence.SECTION,
    local.SECTION,
    regions.SECTION,
    groups.SECTION,
    factors.SECTION,
    recommendation.SECTION,
    acceptance.SECTION,
    remarks.SECTION,
)
