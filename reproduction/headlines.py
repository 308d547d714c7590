"""The README's findings."""

import textwrap

from .calibrator_tables import GATS, by_graph, change, rerun_gain
from .ferrini import FIVE, floor_shares
from .hsu import compared, local_tests
from .performance import times_faster
from .sources import HELD_OUT, SEVEN, runs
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
    return (
        "**LCE overstates local error, though some exists.** Where we come closest to Ferrini's LCE, a "
        f"calibrated model scores {shares.min():.0f} to {shares.max():.0f} % as much. A cautious test that removes "
        f"the noise finds local error in {tests['found'].sum()} of {len(tests)} runs on seven graphs."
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
    seven = by_graph(gains, SEVEN).mean()
    held_out = by_graph(gains, HELD_OUT)["all"]
    return (
        f"**Our calibrator's log loss is {seven['all']:.0f} % below that of GATS, with the same predicted classes** "
        f"({len(gains.loc[SEVEN])} runs of small GCNs and GATs). But it was designed on these seven graphs, and reads "
        f"node features and embeddings, which GATS does not. Without them it gains {seven['neither']:.0f} %. On three "
        f"held-out graphs it gained {held_out.min():z.0f} to {held_out.max():.0f} %, the last with a worse ECE on one "
        f"model. A later design, which had seen that graph, gains {rerun_gain(held_out.idxmax()):.0f} % there. "
        "These runs are [older than the present code](docs/results/calibrators.md)."
    )


def _speed() -> str:
    return (
        f"**Training is fast.** An epoch is {times_faster('GCN epoch'):.0f} times faster than plain PyG for a GCN, "
        f"and {times_faster('GAT epoch'):.0f} for a GAT (geometric means over the seven graphs, on "
        "two CPU cores), partly because features stay sparse."
    )


def headlines() -> str:
    findings = (_noise, _local_error, _hsu_cells, _our_calibrator, _speed)
    texts = [finding().replace(" %", "\0%") for finding in findings]  # no line ends before a percent sign
    wrapped = [textwrap.fill(text, 120, initial_indent="- ", subsequent_indent="  ") for text in texts]
    return "\n".join(wrapped).replace("\0", " ")


BLOCKS = (headlines,)
