"""The manual's examples of pipelines run, and so does the demo."""

import re
import subprocess
import sys

import pytest

from harness.build import SOURCE
from support.pipeline import Link

pytestmark = pytest.mark.slow

EXAMPLE = re.compile(r"(?:<!-- on: (\w+) -->\n)?```sql\n(.*?)```", re.DOTALL)


def examples(pair, page):
    """A link between empty databases, and each example's side and SQL."""
    link = Link(*(pair.database(node.server, extension=False)
                  for node in (pair.source, pair.target)), "warehouse")
    text = (SOURCE / "docs" / page).read_text(encoding="utf-8")
    return link, EXAMPLE.findall(text)


def run(link, side, sql):
    database = getattr(link, side)
    conninfo = link.source.server.conninfo(link.source.name)
    database.server.sql(
        sql.replace("host=source.example dbname=shop", conninfo),
        database.name)


def test_examples_run(pair):
    link, blocks = examples(pair, "pipelines.md")
    subscribed = False
    for side, sql in blocks:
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
        run(link, side, sql)
        subscribed = subscribed or "CREATE SUBSCRIPTION" in sql

    link.sync()
    shared = "SELECT id, amount, added_at, token, code FROM item ORDER BY id"
    assert link.target.sql(shared) == link.source.sql(shared)


def test_examples_of_a_plain_source_run(pair):
    link, blocks = examples(pair, "plain-sources.md")
    for side, sql in blocks:
        run(link, side, sql)
        if "CREATE SUBSCRIPTION" in sql:
            link.sync()
    link.agree()
    assert "amount" in link.target.columns()


def test_demo_runs():
    subprocess.run([sys.executable, "-m", "demo.pipeline"], check=True,
                   stdout=subprocess.DEVNULL)
