"""The seeds of a random search."""

import os

from harness.versions import major_of

OLDEST_SERVER = 15


def seeds(count: int) -> range:
    """Those of SEEDS=FIRST-LAST, or so many of this server version's own.

    So the runs of "make test-versions" each search something new.
    """
    if "SEEDS" in os.environ:
        first, _, last = os.environ["SEEDS"].partition("-")
        return range(int(first), int(last or first) + 1)
    major = major_of(os.environ.get("PG_CONFIG") or "pg_config")
    start = 1 + count * (major - OLDEST_SERVER)
    return range(start, start + count)
