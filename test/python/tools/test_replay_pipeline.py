"""The replay tool's pipeline mode, on the small history that comes with it."""

from pathlib import Path

import pytest

import replay
from replay import pipeline
from replay.comparison import Options, Rule
from replay.migration import Migration, ReplayError, read_history

pytestmark = pytest.mark.slow

SHOP = read_history(Path(replay.__file__).parent / "shop")


@pytest.fixture
def run(installation):
    def seeded_after_one(history, is_plain=False, options=Options()):
        with (pipeline.new_server(installation) as source,
              pipeline.new_server(installation) as target):
            return pipeline.run_pipeline(source, target, history, 1, is_plain,
                                         options)
    return seeded_after_one


def history(*texts):
    return [Migration(f"{n}.sql", text) for n, text in enumerate(texts, 1)]


@pytest.mark.parametrize("is_plain", [False, True], ids=["extension", "plain"])
def test_the_shop_ends_with_equal_data(run, is_plain):
    report = run(SHOP, is_plain)
    assert report.faults == []
    assert report.tables == report.tables_with_rows == 4
    assert report.rounds["03_two_decisions.sql"] == 1
    assert report.emptied_for == ["09_change_key.sql"]


def test_seams_are_closed_and_a_table_without_a_key_is_updated(run):
    report = run(history(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "ALTER TABLE t ADD r float8 DEFAULT random()",
        "CREATE TABLE u AS SELECT 1 AS a; UPDATE u SET a = 2"))
    assert (report.faults, report.seams) == ([], 1)


def test_unequal_data_is_reported(run, monkeypatch):
    monkeypatch.setattr(pipeline.Target, "close_seams", lambda _: None)
    report = run(history("CREATE TABLE t (id int PRIMARY KEY)",
                         "ALTER TABLE t ADD r float8 DEFAULT random()"))
    assert report.faults[0].startswith("after 2.sql, public.t differs")


def test_a_stall_is_reported_with_its_file(run):
    with pytest.raises(ReplayError, match="at 2.sql: the target has stalled"):
        run(history("CREATE TABLE t (id int PRIMARY KEY, a int)",
                    "ALTER TABLE t RENAME a TO b"),
            options=Options(rules=(Rule("rename_column", "deny"),)))
