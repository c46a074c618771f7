"""schemaevo check reads a folder as the tool that owns it would."""

import pytest

DOWN = "ALTER TABLE item ALTER qty TYPE smallint;\n"

# In one transaction these two replace a column. In two, they don't.
ADD = "ALTER TABLE item ADD remark text;\n"
DROP = "ALTER TABLE item DROP note;\n"
TOGETHER = ["add_column", "replace_column"]
APART = ["add_column", "drop_column"]

# The files that run, in order, and others.
LAYOUTS = {
    "numbered": (["1.sql", "02_b.SQL", "9_c.sql", "10_d.sql", "seed.sql"],
                 ["README.md", ".#1.sql", "1.sql~"]),
    "prisma": (["0_init/migration.sql", "20231231120000_a/migration.sql",
                "20240101_b/migration.sql"], ["migration_lock.toml"]),
    "flyway": (["V1__a.sql", "z/V1.1__b.sql", "V1_2__c.sql", "V1.10__d.sql",
                "a/V2__e.sql", "V10__f.sql", "R__views.sql"],
               ["U2__e.sql", "B2__baseline.sql"]),
    "golang-migrate": (["9_a.up.sql", "10_shut_down.up.sql"],
                       ["9_a.down.sql", "10_shut_down.down.sql"]),
    "diesel": (["00000000000000_setup/up.sql", "20190101000000_a/up.sql",
                "2020-01-01-000000_b/up.sql", "20210101000000_c/up.sql"],
               ["2020-01-01-000000_b/down.sql"]),
    "drizzle": (["0000_a.sql", "0001_b.sql"],
                ["meta/_journal.json", "meta/0000_snapshot.json"]),
}


@pytest.mark.parametrize("tool", LAYOUTS)
def test_which_files_run_in_which_order(check, tool):
    run, others = LAYOUTS[tool]
    check.write({f"m/{name}": DOWN for name in others})
    # Each renames what the one before it has made.
    check.db.admin.run("SELECT schemaevo.set_policy('rename_column', 'allow')")
    check.db.owner.run("ALTER TABLE item ADD c0 int")
    check.write({f"m/{name}": f"ALTER TABLE item RENAME c{i} TO c{i + 1}"
                 for i, name in enumerate(run)})
    assert check.verdicts("m/") == [
        (f"m/{name}:1", "rename_column", "allow") for name in run]


@pytest.mark.parametrize("tool", LAYOUTS)
def test_named_files_are_sorted_only_on_request(check, tool):
    run, others = ([f"m/{name}" for name in names] for names in LAYOUTS[tool])
    check.write({name: "SELECT" for name in run + others})
    assert check.report(*run[::-1])["files"] == run[::-1]
    assert check.report("--sort", *others, *run[::-1])["files"] == run
    assert check.run("--sort", *others).stdout == "0 files: safe\n"


def test_sqitch_follows_its_plan(check):
    check.write({
        "p/sqitch.plan": "%syntax-version=1.0.0\n%project=p\n\n# note\n"
                         "zebra 2024-01-01T00:00:00Z A <a@b.example> # z\n"
                         "@v1 2024-01-01T00:00:00Z A <a@b.example>\n"
                         "+sub/ant [zebra] 2024-01-02T00:00:00Z A <a@b>\r\n"
                         "@v2 2024-01-02T00:00:00Z A <a@b.example>\n"
                         "zebra [zebra@v2] 2024-01-03T00:00:00Z A <a@b>",
        "p/deploy/zebra@v2.sql": "\\set ON_ERROR_STOP on\n" + ADD + DROP,
        "p/deploy/sub/ant.sql": "", "p/deploy/zebra.sql": "",
        "p/deploy/unplanned.sql": DOWN, "p/revert/zebra.sql": DOWN,
        "p/verify/zebra.sql": DOWN})
    for folder in ("p", "p/deploy"):
        assert check.report(folder)["files"] == [
            "p/deploy/zebra@v2.sql", "p/deploy/sub/ant.sql",
            "p/deploy/zebra.sql"]
        assert check.classes(folder) == APART
    assert check.classes("p/deploy/zebra@v2.sql", "p/revert/zebra.sql",
                         "p/verify/zebra.sql") == APART

    assert check.report(
        "--sort", "p/deploy/zebra.sql", "p/sqitch.plan",
        "p/deploy/sub/ant.sql", "p/deploy/zebra@v2.sql"
    )["files"] == check.report("p")["files"]

    assert check.errors(".") == [
        ("./p", None, "a sqitch project lies inside the folder")]

    check.write({"p/deploy/zebra@v2.sql": f"/* a */ BEGIN;{ADD}{DROP}COMMIT;"})
    assert check.classes("p") == TOGETHER
    (check.folder / "p/deploy/zebra.sql").unlink()
    assert check.errors("p")[0][0] == "p/deploy/zebra.sql"


@pytest.mark.parametrize("up, down", [
    ("-- migrate:up", "-- migrate:down"),
    ("-- +goose Up", "--  +goose  down"),
    ("-- migrate:up", "-- migrate:down transaction:false "),
    ("-- +migrate Up", "-- +migrate Down notransaction")])
def test_a_down_section_is_left_out(check, up, down):
    for end in ("\n", "\r\n", "\r"):
        check.write({
            "m/1.sql": f"{up}\n{ADD}{down}\n{DOWN}'".replace("\n", end),
            "m/2.sql": f"{down}\n{DOWN}\n{up}\n{DROP}".replace("\n", end)})
        assert [found[0] for found in check.verdicts("m")] == [
            "m/1.sql:2", "m/2.sql:5"]


def test_tern_has_no_up_marker(check):
    assert check.classes(
        "-", input=f"{ADD}---- create above / drop below ----\n{DOWN}"
    ) == ["add_column"]


def test_a_comment_that_only_resembles_a_marker_hides_nothing(check):
    for text in ("-- migrate:down\n", "-- migrate:up\n-- migrate:downtime\n",
                 "-- migrate:up\nSELECT; -- migrate:down\n",
                 "-- migrate:up\n  -- migrate:down\n",
                 "-- migrate:up\n-- migrate:down is empty on purpose\n",
                 "-- migrate:up\n-- MIGRATE:DOWN\n",
                 "-- migrate:up\n-- +goose Down\n-- Down Migration\n",
                 "-- +goose Up\n-- +goose Down comes later\n",
                 "-- +migrate Up\n--+migrate Down\n-- +migrate down\n",
                 "-- Down Migration\n"):
        assert check.classes("-", input=text + DOWN) == ["narrow_type"], text
    check.write({"V1__a.sql": f"-- Up Migration\n-- Down Migration\n{DOWN}"})
    assert check.classes("V1__a.sql") == ["narrow_type"]
    assert check.errors(
        "-", input=f"-- +goose Up\n-- +goose down\n{DOWN}-- +goose Down\n"
    ) == [("-", 4, "this is a second down marker")]


@pytest.mark.parametrize("name, classes", [
    ("1700000000000_a.sql", ["add_column"]),
    ("1_a.sql", ["add_column", "narrow_type"])])
def test_prose_is_a_marker_only_to_node_pg_migrate(check, name, classes):
    check.write({name: f"-- Up migration\n{ADD} --- down  migration\n{DOWN}"})
    assert check.classes(name) == classes


def test_a_dump_can_be_the_first_migration(check):
    check.write({
        "m/1.sql": "SELECT pg_catalog.set_config('search_path', '', false);\n"
                   "CREATE TABLE public.account (id int);",
        "m/2.sql": "ALTER TABLE account ADD n int; CREATE TABLE later ();"})
    assert check.classes("m") == ["add_column"]


def test_what_makes_one_transaction(check):
    both = ADD + DROP
    for number, (files, expected) in enumerate((
            ({"1.sql": both}, TOGETHER),
            ({"1.sql": ADD, "2.sql": DROP}, APART),
            ({"1.sql": f"BEGIN; {ADD}", "2.sql": DROP}, APART),
            ({"1.sql": f"{ADD} COMMIT; {DROP}"}, APART),
            ({"1.sql": f"-- +goose NO TRANSACTION\n-- +goose Up\n{both}"},
             APART),
            ({"1.sql": "-- +goose NO TRANSACTION\n-- +goose Up\n-- +goose "
                       f"StatementBegin\n{both}-- +goose StatementEnd\n"},
             TOGETHER),
            ({"1.sql": f"-- +migrate Up notransaction\n{both}"}, APART),
            ({"1.sql": f"-- migrate:up transaction:false\n{both}"}, TOGETHER),
            ({"1.sql": f"-- no-transaction\n{both}"}, TOGETHER),
            ({"1.sql": f"-- atlas:txmode none\n\n{both}"}, APART),
            ({"1.sql": f"---- tern: disable-tx ----\n{both}"}, APART),
            ({"1700000000001_a.sql": f"-- Up Migration\n{ADD}",
              "1700000000002_b.sql": f"-- Up Migration\n{DROP}"}, TOGETHER),
            ({"1.sql": f"-- migrate:up\n{both}"
                       "-- migrate:down transaction:false"}, TOGETHER),
            ({"1.sql": f"-- migrate:up\n{ADD}-- migrate:down\n"
                       f"-- migrate:up\n{DROP}"}, APART),
            ({"V1__a.sql": both,
              "V1__a.sql.conf": "executeInTransaction=false"}, APART),
            ({"1/up.sql": both,
              "1/metadata.toml": "run_in_transaction = false\n"}, TOGETHER),
            ({"1/up.sql": both,
              "1/metadata.toml": "run_in_transaction = true\n"}, TOGETHER),
            ({"0.sql": ADD, "1.sql": DROP, "meta/_journal.json": "{}"},
             TOGETHER),
            ({"0.sql": both.replace(";", "--> statement-breakpoint")},
             TOGETHER))):
        check.write({f"{number}/{name}": sql for name, sql in files.items()})
        assert check.classes(number) == expected, files
    assert check.classes("--single-transaction", 1) == TOGETHER
    assert check.classes("--no-transaction", 0) == APART
    assert check.classes("--no-transaction", "--one-string", 0) == TOGETHER


def test_no_commit_lands_inside_a_statement(check):
    check.write({"1.sql": f"""-- atlas:txmode none
        CREATE FUNCTION f() RETURNS int LANGUAGE sql BEGIN ATOMIC
            SELECT 1; SELECT CASE WHEN true THEN 2 END; END;
        COMMENT ON TABLE item IS E'\\';
        '; SELECT $a$;$a$ /* ; */, 1 AS ";"; \\echo it's; begin
        COPY item FROM stdin;\n2\t2\tit's; begin\n\\.\n{ADD}{DROP}"""})
    assert check.verdicts("1.sql") == [("1.sql:9", "add_column", "allow"),
                                       ("1.sql:10", "drop_column", "retire")]


def test_a_migration_in_another_language_is_not_safe(check):
    others = ["002_fill.go", "3.ddl", "4_a.sql.j2", "5.xml", "6_a.exs", "7_a",
              "8_a/up.rs", "V9__a.cs"]
    check.write({f"m/{name}": "text" for name in (
        *others, "embed.go", "002_fill_test.go", "001_a.md")})
    check.write({"m/001_a.sql": ADD})
    assert sorted(check.verdicts("m")) == [
        ("m/001_a.sql:1", "add_column", "allow"),
        *((f"m/{name}:None", "unknown", "unknown") for name in others)]


def test_after_skips_what_the_database_has(check):
    check.write({"f/V1__a.sql": DOWN, "f/V1.1__b.sql": DOWN,
                 "f/V2__c.sql": ADD,
                 "p/007_a/migration.sql": DOWN, "p/008_b/migration.sql": ADD})
    for folder, name in (("f", "1.1"), ("f", "V1.1__b"),
                         ("f", "f/V1.1__b.sql"), ("p", "007_a"), ("p", "7")):
        assert check.classes(f"--after={name}", folder) == ["add_column"]
    assert check.run("--after=2", "f").stdout == "0 files: safe\n"
    assert check.errors("--after=3", "f") == [
        (None, None, 'no migration has the name or version "3"')]


def test_after_does_not_skip_a_later_version_in_another_folder(check):
    check.write({"m/auth/001_a.sql": ADD, "m/auth/003_c.sql": DOWN,
                 "m/billing/002_b.sql": DROP, "m/billing/004_d.sql": ADD})
    assert check.errors("--after=2", "m") == [(
        "m/auth/003_c.sql", None,
        "--after would skip this file, although its version is later")]
    assert check.report("--after=4", "m")["files"] == []


@pytest.mark.parametrize("first, second, held_as", [
    ("ALTER TABLE item RENAME TO old;\n", "ALTER TABLE new RENAME TO item;\n",
     "rename_table"),
    ("ALTER TABLE item DROP CONSTRAINT item_pkey;\n",
     "ALTER TABLE item ADD PRIMARY KEY (id);\n", "change_key")])
def test_what_passes_only_as_one_query_string(check, first, second, held_as):
    check.db.owner.run("CREATE TABLE new (LIKE item INCLUDING ALL)")
    both = first + second
    begin, end = "-- +goose StatementBegin\n", "-- +goose StatementEnd\n"

    def unsafe(*arguments):
        return [(found["verdict"], found["change_class"]) for found
                in check.report(*arguments)["findings"] if not found["safe"]]

    split = [("one_string", None)]
    for number, (name, sql, expected) in enumerate((
            ("1.sql", both, split), ("V1__a.sql", both, split),
            ("1/migration.sql", both, split),
            ("1.sql", f"-- +goose Up\n{both}", split),
            ("1.sql", f"-- +goose Up\n{begin}{both}{end}", []),
            ("1.sql", f"-- migrate:up\n{both}", []),
            ("1.up.sql", both, []), ("1/up.sql", both, []))):
        check.write({f"{number}/{name}": sql})
        assert unsafe(number)[:1] == expected, (name, sql)
        if "goose" not in sql:
            assert unsafe("--one-string", number) == [], name

    check.write({"m/1.up.sql": first, "m/2.up.sql": second,
                 "g/1.sql": f"-- +goose Up\n{begin}{first}{end}{second}"})
    for arguments in (["g"], ["m"], ["-1", "--one-string", "m"]):
        assert held_as in [found[1] for found in unsafe(*arguments)]

    check.db.owner.held(first)
    check.db.owner.run(both)


def test_prisma_may_run_a_file_without_a_transaction(check):
    check.write({"m/1/migration.sql": """
        CREATE TABLE new (LIKE item INCLUDING ALL);
        ALTER TABLE item RENAME TO old;
        ALTER TABLE new RENAME TO item;"""})
    assert ("m/1/migration.sql:3", "unknown", "unknown") in check.verdicts("m")
    assert check.report("--one-string", "m")["result"] == "safe"


def test_a_set_may_outlast_its_file(check):
    check.db.owner.run("CREATE SCHEMA o; CREATE TABLE o.pay (amt bigint)")
    first = "SET search_path = o;"
    second = "ALTER TABLE IF EXISTS pay ALTER amt TYPE int;"
    check.write({"plain/1.sql": first, "plain/2.sql": second,
                 "kept/1.up.sql": first, "kept/2.up.sql": second,
                 "sqitch/sqitch.plan": "a\nb\n",
                 "sqitch/deploy/a.sql": first, "sqitch/deploy/b.sql": second})
    assert check.verdicts("kept") == [
        ("kept/2.up.sql:1", "narrow_type", "block")]
    assert check.verdicts("sqitch") == []
    [found] = check.report("plain")["findings"]
    assert (found["file"], found["verdict"]) == ("plain/2.sql", "unknown")
    assert "possibly block" in found["note"]


def test_what_cannot_run_in_the_transaction_of_its_tool(check):
    index = "CREATE /* it */ INDEX\nCONCURRENTLY ON item (qty);\n"
    for number, (name, sql, line) in enumerate((
            ("1.sql", f"-- migrate:up\n{index}", 2),
            ("1.sql", f"-- migrate:up transaction:false\n{index}", None),
            ("1.sql", f"-- migrate:up transaction:false\n{ADD}{index}", 3),
            ("1.sql", f"-- migrate:up\n-- migrate:down\n{index}", None),
            ("1.sql", f"-- +goose Up\n{ADD}REINDEX TABLE CONCURRENTLY item",
             3),
            ("1.sql", f"-- +goose Up\nCOMMIT;{index}", None),
            ("1.sql", f"-- +goose Up\nSELECT '{index}'", None),
            ("1.sql", "-- +goose NO TRANSACTION\n-- +goose Up\n"
                      f"{ADD}-- +goose StatementBegin\n{index}"
                      "-- +goose StatementEnd\n", None),
            ("1.up.sql", f"{index}-- done", None),
            ("1.up.sql", index + "SELECT", 1),
            ("1/up.sql", "DROP INDEX CONCURRENTLY IF EXISTS i", 1),
            ("V1__a.sql", index, None), ("1.sql", ADD + index, None),
            ("1.sql", f"BEGIN;\n{index}COMMIT;", 2))):
        check.write({f"{number}/{name}": sql})
        assert [(error["line"], error["message"])
                for error in check.report(number)["errors"]] == [
            (line, "this statement cannot run inside a transaction block")
        ] * bool(line), sql
