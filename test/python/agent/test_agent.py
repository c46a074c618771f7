"""schemaevo-agent from a change to a merge. The other files are slow."""

import json

import pytest

from support.workshop import PATCHED, READER, RENAME


def test_a_rename_becomes_a_tested_pull_request(shop):
    before = ("-- qty, per item\r\nSELECT i.qty,  s.qty AS held, 'qty'\r\n"
              "\tFROM item i JOIN stock s USING (sku) WHERE i.QTY > 0")
    repository = shop.consumer(
        {"sql/a.sql": before, "sql/b.sql": "SELECT qty FROM stock",
         "elsewhere.sql": READER}, path="sql", owner="#reports")
    trunk = repository.remote("rev-parse", "trunk")
    shop.sql("ALTER TABLE item ADD note text", "app")
    shop.change()
    shop.run(test="psql -XAt -U app -v ON_ERROR_STOP=1 -f sql/a.sql"
                  " && echo all green")

    assert repository.changes() == {"sql/a.sql": (
        b"-- qty, per item\r\nSELECT i.amount AS qty,  s.qty AS held, 'qty'"
        b"\r\n\tFROM item i JOIN stock s USING (sku) WHERE i.amount > 0")}
    assert repository.remote("rev-parse", "trunk") == trunk
    [request] = shop.requests()
    assert request["title"] == "Follow the rename of public.item.qty to amount"
    assert [request["branch"]] == repository.branches()
    assert request["base"] == "trunk"
    for part in (RENAME, "The same values under a new column name", "planned",
                 "+SELECT i.amount AS qty", "all green", "#reports",
                 "on public.item.note is open"):
        assert part in request["body"]
    patch = shop.patch()
    assert (patch["status"], patch["owner"], patch["pull_request"]) == (
        "proposed", "#reports", "https://forge.example/pull/1")
    assert patch["branch"] == request["branch"]
    assert "-SELECT i.qty" in patch["diff"]
    assert not list(shop.scratch.iterdir())


def test_holds_retries_and_reruns_make_one_pull_request(shop):
    repository = shop.consumer({"a.sql": READER})
    shop.hold(RENAME)
    shop.hold(RENAME)
    shop.run()
    [request] = shop.requests()
    assert "It had not run" in request["body"]
    shop.hold(RENAME)
    shop.run()
    shop.change()
    shop.run()
    shop.run()
    assert shop.requests() == [request]
    assert repository.changes() == {"a.sql": PATCHED.encode()}
    assert shop.statuses() == [("report", "proposed")]


def test_a_failing_test_pushes_nothing(shop):
    repository = shop.consumer({"a.sql": READER})
    shop.change()
    shop.run(test=r"printf 'out\377\0\n'; echo err >&2; exit 4", status=3)
    patch = shop.patch()
    assert (patch["status"], patch["reason"], patch["output"]) == (
        "failed", "the test command exited with status 4",
        "out\\xff\\x00\nerr\n")
    assert (repository.branches(), shop.requests()) == ([], [])

    shop.run()
    assert shop.requests() == []
    assert shop.sql("SELECT schemaevo.request_pull_request(change_id)"
                    " FROM schemaevo.patches") == "1"
    shop.run()
    assert len(shop.requests()) == 1
    assert shop.statuses() == [("report", "proposed")]


def test_a_dbt_model_is_patched_by_rule(shop):
    model = ("{{ config(tags=['qty']) }}\n{# qty #}\n"
             "with source as (select * from {{ source('shop', 'item') }})\n"
             "select id, %s as units, s.qty from source\n"
             "join {{ ref('stock') }} s using (sku)\n")
    repository = shop.consumer({"dbt_project.yml": "name: shop\n",
                                "models/m.sql": model % "source.qty"})
    shop.change()
    shop.run()
    assert repository.changes() == {
        "models/m.sql": (model % "source.amount").encode()}


def test_the_patch_command_does_what_no_rule_can(shop):
    program = f"QUERY = {READER!r}\n"
    repository = shop.consumer({"a.sql": READER, "job.py": program},
                               owner="#jobs")
    shop.change()
    shop.run()
    patch = shop.patch()
    assert (patch["status"], patch["needs_person"], patch["owner"]) == (
        "failed", True, "#jobs")
    assert "needs a person" in patch["reason"]
    assert "job.py: line 1" in patch["reason"]
    assert repository.branches() == []

    shop.sql("SELECT schemaevo.request_pull_request(change_id)"
             " FROM schemaevo.patches")
    shop.run("--patch-command",
             'cat > "$HOME/input"; sed -i s/qty/amount/ job.py')
    assert repository.changes() == {
        "a.sql": PATCHED.encode(), "job.py": f"QUERY = {PATCHED!r}\n".encode()}
    given = json.loads((shop.folder / "input").read_text())
    assert given["change"]["statement"].startswith(RENAME)
    assert given["schema_diff"] == {
        "old_table": "public.item", "new_table": "public.item",
        "old_column": {"name": "qty", "type": "integer"},
        "new_column": {"name": "amount", "type": "integer"},
        "other_columns": [{"name": "id", "type": "integer"},
                          {"name": "sku", "type": "text"}]}
    assert [(file["path"], file["content"]) for file in given["files"]] == [
        ("job.py", program)]
    assert "not by rule" in shop.requests()[0]["body"]


@pytest.mark.parametrize("ending", ["merge", "squash", "delete", "reject"])
def test_the_next_edge_waits_for_the_merge(shop, ending):
    shop.sql("CREATE TABLE summary AS SELECT id, qty FROM item", "app")
    first = shop.consumer({"summary.sql": "SELECT id, qty FROM item\n"},
                          "first", produces="public.summary")
    second = shop.consumer({"top.sql": "SELECT qty, id FROM summary\n"},
                           "second")
    shop.sql("ALTER TABLE item DROP qty", "app")
    shop.run()
    first.commit({"other.txt": "trunk moves on"})
    shop.run()
    assert first.changes() == {"summary.sql": b"SELECT id FROM item\n"}
    assert shop.statuses() == [("first", "proposed")]

    if ending == "delete":
        first.remote("branch", "-D", *first.branches())
    elif ending == "reject":
        shop.sql("SELECT schemaevo.reject_patch(id, 'no')"
                 " FROM schemaevo.patches")
    else:
        first.merge("--squash" if ending == "squash" else "--no-ff")
    shop.run()
    if ending in ("merge", "squash"):
        assert shop.statuses() == [("first", "applied"),
                                   ("second", "proposed")]
        assert second.changes() == {"top.sql": b"SELECT id FROM summary\n"}
    else:
        assert shop.statuses() == [("first", "rejected")]
        assert (second.branches(), len(shop.requests())) == ([], 1)
