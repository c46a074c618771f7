"""The replay tool, and the small history that comes with it."""

from pathlib import Path

import pytest

import replay
from replay.comparison import (DATABASE, OWNER, Options, Rule, run_guarded,
                               run_stock)
from replay.migration import Migration, ReplayError, read_history
from replay.script import split

SHOP = read_history(Path(replay.__file__).parent / "shop")


def run(cluster, history, options=Options(), guarded_history=None):
    reset = (f"DROP DATABASE IF EXISTS {DATABASE} (FORCE); "
             f"DROP ROLE IF EXISTS {OWNER}")
    cluster.sql(reset)
    schema = run_stock(cluster, history, options)
    cluster.sql(reset)
    return run_guarded(cluster, guarded_history or history, options, schema)


@pytest.mark.parametrize("options", [
    Options(),
    Options(superuser=True, keep_mappings=False,
            rules=(Rule("drop_column", "archive"),)),
], ids=["default", "archive"])
def test_history_ends_in_the_stock_schema(cluster, options):
    report = run(cluster, SHOP, options)
    assert not report.difference
    assert report.held_files == [
        "03_two_decisions.sql", "06_replace_column.sql", "07_concurrently.sql",
        "09_change_key.sql"]
    # Three columns, a table and a price; and the note, unless it was mapped.
    assert report.purged == (5 if options.keep_mappings else 6)


def test_explain_and_propose_foresee_the_history(cluster):
    report = run(cluster, SHOP, Options(explain=True, propose=True))
    assert report.disagreements == []
    assert all(report.blocking[what] for what in ("locks", "rewrites"))
    assert report.still_held == []
    assert not report.difference


def test_a_difference_is_reported(cluster):
    report = run(cluster, SHOP[:2], guarded_history=SHOP[:1])
    assert "-    country text NOT NULL" in report.difference.splitlines()


def test_a_schema_of_tables_alone_is_no_difference(cluster):
    history = [Migration("1_only.sql", "CREATE TABLE t (a int)")]
    assert not run(cluster, history).difference


def test_a_wider_sequence_is_no_difference_but_a_narrower_one_is(cluster):
    made = Migration("1_made.sql",
                     "CREATE TABLE t (a serial, b smallserial, c serial)")
    widened = Migration("2_widened.sql", "ALTER TABLE t"
                        " ALTER a TYPE bigint, ALTER b TYPE integer")
    assert not run(cluster, [made, widened]).difference

    by_hand = Migration("2_by_hand.sql", "ALTER SEQUENCE t_c_seq AS bigint")
    report = run(cluster, [made, by_hand], guarded_history=[made])
    assert "+    AS integer" in report.difference.splitlines()


def test_a_failure_names_its_file_and_line(cluster):
    broken = Migration("7_broken.sql", "SELECT 1;\n\nSELECT 1 / 0;")
    with pytest.raises(ReplayError, match=r"7_broken.sql:3: \[22012\]"):
        run(cluster, [broken])


def test_semicolons_that_end_no_statement():
    statements = [
        r"""SELECT ';', E'\';', "a;" /* ; /* ; */ ; */ -- ;""" "\n;",
        "DO $x$ BEGIN PERFORM $$;$$; END $x$;",
        "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2);",
        "CREATE FUNCTION f() BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; END;",
        "SELECT 2",
    ]
    assert [s.text for s in split("\n".join(statements))] == statements
