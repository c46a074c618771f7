"""The examples in docs/pipelines.md run, and so does the demo."""

import re
import subprocess
import sys

import pytest

from harness.build import SOURCE
from support.pipeline import Link

pytestmark = pytest.mark.slow

EXAMPLE = re.compile(r"(?:<!-- on: (\w+) -->\n)?```sql\n(.*?)```", re.DOTALL)


def test_examples_run(pair):
    sides = {name: pair.database(getattr(pair, name).server, extension=False)
             for name in ("source", "target")}
    source, target = sides.values()
    link = Link(source, target)
    link.name = "warehouse"
    page = (SOURCE / "docs/pipelines.md").read_text(encoding="utf-8")

    subscribed = False
    for side, sql in EXAMPLE.findall(page):
        # A reader takes longer over each step than the target does.
        if side == "target" and subscribed:
            if "schemaevo.pending" in sql:
                link.held("rename_column")
            elif "skip_change" in sql:
                link.waits("was rejected")
            else:
                link.sync()
        elif subscribed:
            link.sync()
        database = sides[side]
        database.server.sql(
            sql.replace("host=source.example dbname=shop",
                        source.server.conninfo(source.name)), database.name)
        subscribed = subscribed or "CREATE SUBSCRIPTION" in sql

    link.sync()
    shared = "SELECT id, amount, added_at, token, code FROM item ORDER BY id"
    assert target.sql(shared) == source.sql(shared)


def test_demo_runs():
    subprocess.run([sys.executable, "-m", "demo.pipeline"], check=True,
                   stdout=subprocess.DEVNULL)
