"""The README's findings, and every calibrator of the reproduction side by side on the same logits."""

import textwrap

import pandas as pd

from . import calibrator_tables as ours
from .ferrini import floor_shares
from .hsu import compared, local_tests
from .sources import HELD_OUT, SEVEN, markdown, runs
from .units import PAIR, span

METRICS = ["nll", "brier", "accuracy", "ece", "ece_floor", "local_bias"]
READ_FEATURES = ("support_ts", "support_stack", "consensus", "consensus_free", "auto", "gets")


def _first_runs(method: str) -> pd.DataFrame:
    """The first run of each split, on the seven graphs. `ts` is the converged one, and `ts (Hsu's)` the paper's."""
    rows = runs("hsu-*").query(f"seed < 5 and dataset in {SEVEN}")
    names = rows["method"].mask((rows["method"] == "ts") & (rows["recipe"] == "published"), "ts (Hsu's)")
    return rows[names == method].set_index([*PAIR, "seed"])[METRICS].sort_index()


def all_calibrators() -> str:
    titles = {"nll": "NLL", "brier": "Brier", "ece": "ECE", "ece_floor": "floor", "local_bias": "local bias"}
    gats = _first_runs("gats")
    rows = {}
    for method in [*runs("hsu-*")["method"].unique(), "ts (Hsu's)"]:
        scores = _first_runs(method)
        if len(scores) < len(gats):  # a mean over fewer graphs would not compare with the others
            continue
        changes = (scores[METRICS[:2]] / gats[METRICS[:2]] - 1).mean().rename(titles).add_suffix(" against GATS (%)")
        label = f"{method} (reads features)" if method in READ_FEATURES else method
        rows[label] = 100 * pd.concat([changes, scores[METRICS[2:]].mean().rename(titles)])
    return markdown(pd.DataFrame(rows).T.sort_values("NLL against GATS (%)").rename_axis("method"))


def _noise() -> str:
    table1 = runs("ferrini-global-cora").query("method in ('cagcn', 'gats', 'au_ls', 'scar', 'tuned')")
    errors = 100 * table1.groupby("method")["ece"].mean()
    band = 100 * table1[["ece_low", "ece_high"]].mean()
    return (
        "**Much of a published error is noise.** On Cora's 1,000 test nodes a perfectly calibrated model scores an "
        f"ECE of {band['ece_low']:.1f} to {band['ece_high']:.1f} %, if its nodes err independently. The five methods "
        f"of Ferrini's Table 1, rerun, score {errors.min():.1f} to {errors.max():.1f} % (10 seeds)."
    )


def _local_error() -> str:
    shares = floor_shares()
    scaled = local_tests()
    found = scaled.groupby("dataset")["found"].sum()
    return (
        "**LCE overstates local error, though some exists.** Where our rerun comes closest to Ferrini's Table 2, "
        f"a calibrated model scores {shares.min():.0f} to {shares.max():.0f} % of the LCE. A test that removes noise "
        "and global error, and lets neighbours err together, finds local error in "
        f"{found.sum()} of {len(scaled)} temperature-scaled runs on {len(found)} graphs, {found.max()} of them on "
        f"{found.idxmax().capitalize()}."
    )


def _hsu_cells() -> str:
    written = compared()
    inferred = compared(inferred=True)["near"]
    return (
        f"**Hsu's tables mostly reproduce.** {written['near'].sum()} of {len(written)} cells on seven graphs lie "
        f"within two published standard deviations ({span(written['runs'])} runs a cell), and {inferred.sum()} "
        "with a GAT setting that we inferred from those same numbers. That count tests the backbones, and temperature "
        "scaling in every calibrator's place would pass as well. GATS's lead in ECE over its four closest rivals is "
        "about a tenth of a point, at the edge of what seven graphs can show."
    )


def _our_calibrator() -> str:
    gains = -ours.change(ours.GATS)["auto"]
    seven = ours.by_graph(gains, SEVEN).mean()
    held_out = ours.by_graph(gains, HELD_OUT)
    again = ours.by_run("nll", "after_mend")["auto", "all"]
    mended = ours.by_graph(100 * (1 - again / ours.by_run("nll")[ours.GATS]), ["flickr"]).item()
    count = len(gains.loc[[*SEVEN, *HELD_OUT]])
    return (
        f"**Our default calibrator lowers the NLL by {seven['all']:.0f} % against GATS, and keeps every prediction.** "
        "But it reads the node features and the embedding, which GATS does not, and it was designed on these seven "
        f"graphs. Without features the gain is {seven['no features']:.0f} %, and without either "
        f"{seven['neither']:.0f} %. "
        f"On three held-out graphs it runs from {held_out['all'].min():z.0f} to {held_out['all'].max():.0f} %, and "
        f"without either from {held_out['neither'].min():z.0f} to {held_out['neither'].max():.0f} % ({count} runs in "
        f"all, GCN and GAT). On one of the three it raised the ECE. With that mended, it gains {mended:.0f} % there."
    )


def headlines() -> str:
    findings = [finding().replace(" %", "\0%") for finding in (_noise, _local_error, _hsu_cells, _our_calibrator)]
    wrapped = [textwrap.fill(text, 120, initial_indent="- ", subsequent_indent="  ") for text in findings]
    return "\n".join(wrapped).replace("\0", " ")  # no line ends between a figure and its percent sign


BLOCKS = (all_calibrators, headlines)
