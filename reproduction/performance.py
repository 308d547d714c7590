"""The saved benchmark rows as tables."""

import numpy as np
import pandas as pd

from .sources import ROOT, markdown

EPOCHS = ["epochs", "output_heads"]  # the parts of the benchmark that time an epoch
STACKS = ["operators", "stacks"]


def measured() -> pd.DataFrame:
    rows = pd.read_csv(ROOT / "benchmarks/measured.csv").query("device == 'cpu'")
    return rows.assign(ratio=rows["baseline"] / rows["ours"], csr_ratio=rows["csr_baseline"] / rows["ours"])


def times_faster(work: str, column: str = "ratio") -> float:
    """The geometric mean over the graphs."""
    return float(np.exp(np.log(measured().query("work == @work")[column]).mean()))


def epochs() -> str:
    rows = measured().query("part in @EPOCHS")
    names = {"case": "graph", "ours": "ours (ms)", "baseline": "PyG (ms)", "ratio": "times faster"}
    names |= {"csr_baseline": "PyG with CSR (ms)", "csr_ratio": "times faster than that"}
    rows = rows.assign(share=(100 * rows["gb_per_s"] / rows["copy_gb_per_s"]).map("{:.0f}".format, "ignore"))
    names["share"] = "share of bandwidth (%)"
    works = rows.groupby("work", sort=False)
    table = pd.concat(part for _, part in works)[["work", *names]].reset_index(drop=True)
    lines = [
        f"- {work}: {times_faster(work):.1f} times faster in geometric mean, and at least {part['ratio'].min():.1f}. "
        f"Against CSR: {times_faster(work, 'csr_ratio'):.1f} times."
        for work, part in works
    ]
    return "\n".join([markdown(table.rename(columns=names), 1), "", *lines])


def stacks() -> str:
    return _table(measured().query("part in @STACKS"))


def other_work() -> str:
    return _table(measured().query("part not in @EPOCHS and part not in @STACKS"))


def _table(measurements: pd.DataFrame) -> str:
    rows = []
    for row in measurements.itertuples():
        unit = "" if row.unit == "absolute" else f" {row.unit}"
        cells = {"work": row.work, "case": row.case, "ours": f"{row.ours:.3g}{unit}"}
        cells["baseline"] = "" if pd.isna(row.baseline) else f"{row.baseline:.4g}{unit}"
        cells["baseline / ours"] = f"{row.ratio:.2f}" if np.isfinite(row.ratio) else ""
        rows.append(cells | {"processor": row.processor})
    return markdown(pd.DataFrame(rows))


BLOCKS = (epochs, stacks, other_work)
