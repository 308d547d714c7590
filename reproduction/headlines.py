"""The README's findings."""

import textwrap

from . import backbone_tables
from .calibrator_tables import FREE, GATS, OURS, by_graph, change, local_reduction, local_tests, refinement_share
from .ferrini import FIVE, floor_shares
from .hsu import compared
from .performance import times_faster
from .sources import SEVEN, runs
from .units import span


def _noise() -> str:
    table1 = runs("ferrini-global-cora")
    table1 = table1[table1["method"].isin(FIVE)]
    errors = 100 * table1.groupby("method")["ece"].mean()
    band = 100 * table1[["ece_low", "ece_high"]].mean()
    return (
        "**Much of a published error is noise.** On Cora's 1,000 test nodes a perfectly calibrated model scores an "
        f"ECE of {band['ece_low']:.1f} to {band['ece_high']:.1f} %, if its nodes err independently. Ferrini's five "
        f"methods score {errors.min():.1f} to {errors.max():.1f} % here ({table1['seed'].nunique()} seeds)."
    )


def _local_error() -> str:
    shares = floor_shares()
    tests = local_tests()
    less = local_reduction(SEVEN)
    return (
        "**Local error is real, though LCE overstates it.** Where we come closest to Ferrini's LCE, a calibrated model "
        f"scores {shares.min():.0f} to {shares.max():.0f} % as much. A measure without that noise finds local error "
        f"in {tests['found'].sum()} of {len(tests)} runs on seven graphs. Our calibrator removes "
        f"{less[OURS[0]]:.0f} % of it, or {less[FREE]:.0f} % if it may change predictions."
    )


def _hsu_cells() -> str:
    written = compared()["near"]
    counts = compared()["runs"]
    inferred = compared(inferred=True)["near"]
    return (
        f"**Hsu's tables mostly reproduce.** {written.sum()} of {len(written)} numbers lie within two published "
        f"standard deviations ({span(counts)} runs each), and {inferred.sum()} with a setting that we inferred from "
        "those same numbers. That test is too coarse to tell calibrators apart. Their method, GATS, leads its closest "
        "rivals by only a tenth of a point of ECE, but we did not run its best graph."
    )


def _our_calibrator() -> str:
    gains = -change(GATS)["auto"]
    small = by_graph(gains, SEVEN).mean()
    tuned = {name: backbone_tables.gain_over_gats(name).mean() for name in backbone_tables.METHODS}
    return (
        f"**Our calibrator's log loss is {small['all']:.0f} % below that of GATS on the papers' models, and "
        f"{tuned['auto']:.0f} % on [tuned ones](docs/results/backbones.md), with the same predicted classes** "
        f"({len(gains.loc[SEVEN])} and {backbone_tables.run_count()} runs). Unlike GATS, it reads features and "
        "embeddings, and takes known labels as evidence. Without features it gains "
        f"{small['no features']:.0f} and {tuned['auto, no features']:.0f} %, "
        f"and without embeddings too {small['neither']:.0f} and {tuned['auto, neither']:.0f} %. Of its gain over "
        f"one temperature, {refinement_share():.0f} and {backbone_tables.refinement_share():.0f} % is *refinement*: it "
        "tells right from wrong better, and is only a little better calibrated. It was designed on these graphs."
    )


def _speed() -> str:
    return (
        f"**Training is fast.** An epoch is {times_faster('GCN epoch'):.0f} times faster than plain PyG for a GCN, "
        f"and {times_faster('GAT epoch'):.0f} for a GAT (geometric means over the seven graphs, on "
        "one CPU core), partly because features stay sparse."
    )


def headlines() -> str:
    findings = (_noise, _local_error, _hsu_cells, _our_calibrator, _speed)
    texts = [finding().replace(" %", "\0%") for finding in findings]  # no line ends before a percent sign
    wrapped = [textwrap.fill(text, 120, initial_indent="- ", subsequent_indent="  ") for text in texts]
    return "\n".join(wrapped).replace("\0", " ")


BLOCKS = (headlines,)
