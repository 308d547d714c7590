"""Run the benchmarks, print each row, and with --save keep them for docs/results/performance.md."""

import argparse
import platform
import re
from pathlib import Path

import pandas as pd

from gnncal_utils.core.numerics import pick_device

from .busy import busy
from .commands import commands, large_run, notebooks, workers
from .decisions import decisions, serving
from .metrics import ece, lce, tasks
from .reading import reading
from .scale import scale
from .training import epochs, fits, operators, output_heads, stacks

IN_ORDER = (
    epochs,
    output_heads,
    operators,
    stacks,
    fits,
    lce,
    ece,
    tasks,
    reading,
    scale,
    decisions,
    serving,
    commands,
    workers,
    busy,
    notebooks,
    large_run,
)
PARTS = {part.__name__: part for part in IN_ORDER}
SAVED = Path(__file__).with_name("measured.csv")


def processor() -> str:
    """Its family, such as `Intel Xeon`, so that rows from different machines can be told apart."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    words = re.sub(r"\(\w+\)", "", named[1] if named else platform.machine()).split()
    return " ".join(words[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    try:
        device = str(pick_device(options.device))
    except ValueError as error:
        parser.error(str(error))
    for part in options.only or PARTS:
        rows = []
        for row in PARTS[part](device):
            rows.append({"part": part, "device": device, "processor": processor(), **row})
            against = "".join(
                f"   {name} {row[name]:.3g} ({row[name] / row['ours']:.1f} ×)"
                for name in ("baseline", "csr_baseline")
                if row.get(name) and row["ours"]
            )
            print(f"{row['work']:32}{row['case']:20}{row['ours']:9.3g} {row['unit']:3}{against}", flush=True)
        if options.save and rows:
            old = [pd.read_csv(SAVED).query("part != @part or device != @device")] if SAVED.exists() else []
            pd.concat([*old, pd.DataFrame(rows)]).to_csv(SAVED, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
