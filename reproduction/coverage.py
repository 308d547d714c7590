"""How many runs stand behind the docs, against the number that their tables call for."""

import pandas as pd

from .sources import BACKBONES, PLANETOID, SEVEN, markdown, runs

SMALL = ["cora", "citeseer"]


def _count(tables: list[str], wanted: int, method: str | None = None) -> str:
    """The number of runs in whichever of `tables` has the fewest; in bold if that is under `wanted`."""
    counts = []
    for table in tables:
        rows = runs(table)
        if method and len(rows):
            rows = rows[rows["method"] == method]
        counts.append(rows["seed"].nunique() if len(rows) else 0)
    done = min(counts)
    return f"{done}" if done >= wanted else f"**{done} of {wanted}**"


def _column(name: str) -> dict[str, str]:
    def both(table: str, wanted: int, method: str | None = None) -> str:
        return _count([f"{table}-{backbone}-{name}" for backbone in BACKBONES], wanted, method)

    column = {
        "Hsu's tables": both("hsu", 75 if name in SMALL else 15, "gats"),
        "Factor tests": both("factors", 5),
        "Appendices D to H": both("appendix", 5),
    }
    if name in PLANETOID:
        column["Hsu's tables, inferred GAT"] = _count([f"inferred-gat-{name}"], 15)
        column["Ferrini's Table 1"] = _count([f"ferrini-global-{name}"], 10, "tuned")
        column["The same, grid on raw features"] = _count([f"ferrini-global-{name}"], 10, "raw_grid")
        column["Ferrini's Tables 2 and 3"] = _count([f"ferrini-local-{name}"], 10)
    if name == "cora":
        column["The same, inferred"] = _count([f"inferred-local-{name}"], 10)
    return column


def run_counts() -> str:
    return markdown(pd.DataFrame({name: _column(name) for name in SEVEN}).rename_axis("runs"))


BLOCKS = (run_counts,)
