"""The saved benchmark rows against their targets."""

import numpy as np
import pandas as pd

from .sources import ROOT, markdown

# For each kind of work, the least ratio to its baseline, or the most that ours may take (by case, if that matters).
RATIOS = {"gats fit, 200 epochs": 5, "cagcn fit, 200 epochs": 5, "LCE table": 10, "LCE table memory": 10, "ECE": 1}
RATIOS |= {"sweep, 2 workers against 1": 1.7}
LIMITS = {"support_ts fit": 2, "support_stack fit": 2, "ECE error": 1e-9, "3-layer GCN memory, width 256": 4}
LIMITS |= {"audit": 120, "audit memory": 3, "audit, 10 × arxiv's size": 600, "audit memory, 10 × arxiv's size": 12}
LIMITS |= {"gnncal --help": 0.5, "gnncal audit --html": 10, "gnncal run": 600}
LIMITS |= {
    "gnncal run, cora, notebooks 1 to 4": 240,
    "gnncal run, cora, notebooks 1 to 5": 480,
    "gnncal run, cora, notebook 6": 120,
}
EPOCHS = {"GCN epoch": (20, 8), "GAT epoch": (12, 4)}


def measured() -> pd.DataFrame:
    rows = pd.read_csv(ROOT / "benchmarks/measured.csv").query("device == 'cpu'")
    return rows.assign(ratio=rows["baseline"] / rows["ours"], csr_ratio=rows["csr_baseline"] / rows["ours"])


def _geometric(work: str, column: str = "ratio") -> float:
    return float(np.exp(np.log(measured().query("work == @work")[column]).mean()))


def _met(met: bool) -> str:
    return "met" if met else "**missed**"


def epochs() -> str:
    rows = measured().query(f"work in {list(EPOCHS)}")
    names = {"case": "graph", "ours": "ours (ms)", "baseline": "PyG (ms)", "ratio": "times faster"}
    names |= {"csr_baseline": "PyG with CSR (ms)", "csr_ratio": "times faster than that"}
    lines = [
        markdown(rows.sort_values("work", ascending=False, kind="stable")[["work", *names]].rename(columns=names), 1),
        "",
    ]
    for work, (mean, least) in EPOCHS.items():
        lowest, overall = rows.query("work == @work")["ratio"].min(), _geometric(work)
        lines.append(
            f"- {work}: geometric mean {overall:.1f} times (target {mean}: {_met(overall >= mean)}), "
            f"lowest {lowest:.1f} (target {least}: {_met(lowest >= least)}). "
            f"Against CSR: {_geometric(work, 'csr_ratio'):.1f} times."
        )
    return "\n".join(lines)


def other_work() -> str:
    rows = []
    for row in measured().query(f"work not in {list(EPOCHS)}").itertuples():
        unit = "" if row.unit == "absolute" else f" {row.unit}"
        cells = {"work": row.work, "case": row.case, "ours": f"{row.ours:.3g}{unit}"}
        cells["baseline"] = "" if pd.isna(row.baseline) else f"{row.baseline:.4g}{unit}"
        if row.work in RATIOS:
            cells |= {
                "ratio": f"{row.ratio:.2f}",
                "target": f"ratio {RATIOS[row.work]}: {_met(row.ratio >= RATIOS[row.work])}",
            }
        else:
            limit = LIMITS.get(f"{row.work}, {row.case}", LIMITS[row.work])
            cells |= {"ratio": "", "target": f"under {limit:g}{unit}: {_met(row.ours < limit)}"}
        rows.append(cells)
    return markdown(pd.DataFrame(rows))


def speed() -> str:
    gcn, gat = map(_geometric, EPOCHS)
    return (
        f"- **It is fast.** An epoch is {gcn:.0f} times faster than plain PyG for a GCN, and {gat:.0f} for a GAT\n"
        "  (geometric means over the seven graphs, on two CPU cores)."
    )


BLOCKS = (epochs, other_work, speed)
