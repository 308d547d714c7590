"""The README's findings, and every calibrator of the reproduction side by side on the same logits."""

import textwrap

import pandas as pd

from . import calibrator_tables as ours
from .hsu import PAIR, compared
from .sources import HELD_OUT, SEVEN, markdown, runs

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
        f"ECE of {band['ece_low']:.1f} to {band['ece_high']:.1f} %. The five methods of Ferrini's Table 1, rerun, "
        f"score {errors.min():.1f} to {errors.max():.1f} % (10 seeds)."
    )


def _local_error() -> str:
    tuned = runs("ferrini-local-*").query("method == 'tuned' and gamma.isna()")
    scaled = runs("hsu-*").query(f"method == 'ts' and recipe == 'default' and seed < 5 and dataset in {SEVEN}")
    cora = 100 * tuned.query("dataset == 'cora'")[["lce", "floor"]].mean()
    found = [f"{(rows['local_p'] <= 0.05).sum()} of {len(rows)}" for rows in (tuned, scaled)]
    bias = ours.local_bias_by_graph().mean()
    return (
        f"**LCE overstates local error, but local error exists.** The tuned GCN's LCE on Cora is {cora['lce']:.1f} %, "
        f"where a calibrated model scores {cora['floor']:.1f} %. A test that removes noise and global error finds "
        f"local error in {found[0]} tuned runs and {found[1]} temperature-scaled ones, but it takes nodes as "
        "independent, and so overstates. Allowing for neighbours that err together leaves a local bias of "
        f"{bias['`ts`']:.1f} points after temperature scaling."
    )


def _hsu_cells() -> str:
    near = compared()["near"]
    return (
        f"**Hsu's tables mostly reproduce.** {near.sum()} of {len(near)} cells on seven graphs lie within two "
        "published standard deviations (5 to 75 runs a cell)."
    )


def _our_calibrator() -> str:
    gains = -ours.change(ours.GATS)["auto"]
    seven = ours.by_graph(gains, SEVEN).mean()
    held_out = ours.by_graph(gains, HELD_OUT)
    count = len(gains.loc[[*SEVEN, *HELD_OUT]])
    return (
        f"**Our default calibrator lowers the NLL by {seven['all']:.0f} % against GATS, and keeps every prediction.** "
        "But it reads the node features and the embedding, which GATS does not, and it was designed on these seven "
        f"graphs. Without features the gain is {seven['no features']:.0f} %, and without either "
        f"{seven['neither']:.0f} %. "
        f"On three held-out graphs it runs from {held_out['all'].min():z.0f} to {held_out['all'].max():.0f} %, and "
        f"without either from {held_out['neither'].min():z.0f} to {held_out['neither'].max():.0f} % ({count} runs in "
        "all, GCN and GAT)."
    )


def headlines() -> str:
    findings = [finding().replace(" %", "\0%") for finding in (_noise, _local_error, _hsu_cells, _our_calibrator)]
    wrapped = [textwrap.fill(text, 120, initial_indent="- ", subsequent_indent="  ") for text in findings]
    return "\n".join(wrapped).replace("\0", " ")  # no line ends between a figure and its percent sign


BLOCKS = (all_calibrators, headlines)
