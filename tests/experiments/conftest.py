"""The longest tests start first, one on each of xdist's workers, so that none is left running alone at the end."""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """With `--dist worksteal` each worker starts on an equal stretch of the list, and later helps with the others'."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    if workers == 1:
        return
    long = [item for item in items if item.get_closest_marker("long")]
    ordered = [item for item in items if not item.get_closest_marker("long")]
    start = 0
    for worker in range(workers):
        ordered[start:start] = long[worker::workers]
        start += (len(items) - start) // (workers - worker)
    items[:] = ordered
