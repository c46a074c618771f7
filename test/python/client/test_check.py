"""schemaevo check: verdicts, exit statuses, formats and proposals."""

import pytest

from harness.build import SOURCE
from package import control
from support.database import Database

ADD = "ALTER TABLE item ADD extra int;\n"
RENAME = "ALTER TABLE item RENAME qty TO amount;\n"
NARROW = "ALTER TABLE item ALTER qty TYPE smallint;\n"


def test_text_has_the_place_verdict_lock_and_safer_steps(check):
    check.write({"m/1.sql": "-- first\n" + RENAME,
                 "m/2.sql": "\n\nCREATE INDEX by_amount ON item (amount);"})
    result = check.run("m")
    assert (result.returncode, result.stderr) == (1, "")
    lines = result.stdout.splitlines()
    assert lines[:4] == [
        'm/1.sql:2: confirm: rename of column "qty" to "amount"'
        ' on table "public.item"',
        "    lock: AccessExclusiveLock on public.item (16 kB)",
        'm/2.sql:3: allow: lock on table "public.item", which blocks writes'
        ' during the build of index "by_amount" on (amount)',
        "    lock: ShareLock on public.item (16 kB), while it is scanned"]
    assert lines[4] == "    safer, outside a transaction:"
    assert "        CREATE INDEX CONCURRENTLY by_amount" in result.stdout
    assert lines[-1] == "2 files: 1 finding needs a decision"
    assert check.db.owner.columns("item") == ["id", "qty", "note"]
    assert check.db.pending() == []


def test_only_what_runs_and_loses_nothing_is_safe(check):
    check.db.admin.run("SELECT schemaevo.set_policy('rename_table', 'deny')")
    for sql, verdict, result in (
            (ADD, "allow", "safe"),
            ("ALTER TABLE item DROP note", "retire", "safe"),
            ("DROP TABLE item", "archive", "safe"),
            (RENAME, "confirm", "needs_decision"),
            (NARROW, "block", "needs_decision"),
            ("ALTER TABLE item RENAME TO t", "deny", "needs_decision"),
            ("DO 'BEGIN NULL; END'", "unknown", "needs_decision"),
            ("TRUNCATE item", "truncate", "needs_decision"),
            ("CREATE TABLE t (); TRUNCATE t", "truncate", "needs_decision")):
        report = check.report("-", input=sql)
        assert report["result"] == result, sql
        assert [found["verdict"] for found in report["findings"]] == [verdict]


def test_json_has_typed_values(check):
    assert check.report("-", input=NARROW) == {
        "result": "needs_decision", "files": ["-"], "errors": [],
        "findings": [{
            "file": "-", "line": 1, "verdict": "block", "safe": False,
            "action": "block", "change_class": "narrow_type",
            "table_name": "public.item", "column_name": "qty",
            "note": check.db.owner.value(
                "SELECT note FROM schemaevo.explain(%s)", NARROW),
            "lock_mode": "AccessExclusiveLock", "scans": True,
            "rewrites": True, "table_bytes": 16384, "safer": None,
            "proposal_id": None}]}


def test_names_stay_data_in_every_format(check):
    column = "5%\n::error::\x1b\\"
    check.write({"a,b:%.sql": f'ALTER TABLE item RENAME qty TO "{column}"'})
    [found] = check.report("a,b:%.sql")["findings"]
    assert column in found["note"]

    shown = "5%\\x0a::error::\\x1b\\"
    assert shown in check.run("a,b:%.sql").stdout.splitlines()[0]
    assert check.run("--format=github", "./a,b:%.sql").stdout.splitlines() == [
        "::error file=a%2Cb%3A%25.sql,line=1,title=schemaevo%3A confirm::"
        f'rename of column "qty" to "{shown.replace("%", "%25")}" on table'
        ' "public.item"%0A    lock: AccessExclusiveLock on public.item'
        " (16 kB)",
        "1 file: 1 finding needs a decision"]


def test_github_levels(check):
    check.write({"1.sql": ADD + "CREATE INDEX ON item (qty);",
                 "2.sql": "\nSELEC"})
    lines = check.run("--format=github", "1.sql").stdout.splitlines()
    assert [line.split()[0] for line in lines] == [
        "::notice", "::warning", "1"]
    assert check.run("--format=github", "2.sql").stdout == (
        "::error file=2.sql,line=2,title=schemaevo%3A error::"
        'syntax error at or near "SELEC"\n')


def test_a_later_file_sees_what_an_earlier_one_made(check):
    check.write({"m/1.sql": "CREATE TABLE t (a bigint) -- no semicolon",
                 "m/2.sql": "",
                 "m/3.sql": "/* only a comment */",
                 "m/4.sql": "ALTER TABLE t ALTER a TYPE int"})
    assert check.verdicts("m") == [("m/4.sql:1", "narrow_type", "block")]


def test_a_doubt_names_the_file_that_causes_it(check):
    check.write({
        "m/1.sql": ADD + "\nDO 'BEGIN EXECUTE ''SELECT''; END';\n" + RENAME,
        "m/2.sql": "\nALTER TABLE item DROP note;"})
    found = check.report("m")["findings"]
    assert [(row["file"], row["line"]) for row in found] == [
        ("m/1.sql", 1), ("m/1.sql", 3), ("m/1.sql", 4), ("m/2.sql", 2)]
    assert found[2]["note"].startswith("it depends on what line 3 does")
    assert found[3]["note"].startswith("it depends on what m/1.sql:3 does")


@pytest.mark.parametrize("opening, closing", [
    ("SELECT '", "';"), ("SELECT $a$", "$a$;"), ("/*", "*/"),
    ('SELECT 1 AS "', '";'), ("SELECT (1", ");")])
def test_what_a_file_leaves_open_does_not_reach_the_next(
        check, opening, closing):
    check.write({"m/1.sql": f"{ADD}{opening}\nmore\n",
                 "m/2.sql": NARROW + closing})
    errors = check.errors("m")
    assert [error[0] for error in errors] == ["m/1.sql", "m/2.sql"]
    assert errors[0][1] in (2, 3) and "\n" not in errors[0][2]


def test_the_rows_of_a_copy_end_with_its_file(check):
    check.write({
        "m/1.sql": "COPY item FROM stdin;\n",
        "m/2.sql": NARROW + "COPY item FROM stdin;\n2\t2\tit's\n\\.\n" + ADD})
    assert check.verdicts("m") == [("m/2.sql:1", "narrow_type", "block"),
                                   ("m/2.sql:5", "add_column", "allow")]


def test_a_set_is_taken_to_end_with_its_file(check):
    check.db.owner.run("CREATE SCHEMA other; CREATE TABLE other.item (id int)")
    check.write({"m/1.sql": "SET search_path = other;\n" + ADD,
                 "m/2.sql": "ALTER TABLE item ADD more int"})
    assert [found["table_name"] for found in check.report("m")["findings"]
            ] == ["other.item", "public.item"]


def test_errors_name_the_file_and_the_line(check):
    check.db.admin.run("CREATE TABLE theirs (id int)")
    check.write({"ok.sql": ADD + "\n\n",
                 "syntax.sql": "\n\nALTER TABLE item FROB;",
                 "psql.sql": "\\set a 1\n\\i other.sql\n",
                 "rights.sql": "\nALTER TABLE theirs ADD a int;",
                 "missing.sql": "\n\n\nALTER TABLE nowhere ADD a int;"})
    assert check.errors("ok.sql", "syntax.sql", "psql.sql") == [
        ("syntax.sql", 3, 'syntax error at or near "FROB"'),
        ("psql.sql", 2, "this is a psql backslash command: \\i")]
    assert check.errors("ok.sql", "rights.sql") == [
        ("rights.sql", 2, "must be owner of table theirs")]
    result = check.run("missing.sql")
    assert (result.returncode, result.stdout, result.stderr) == (
        2, "", 'missing.sql:4: error: relation "nowhere" does not exist\n')


def test_files_as_people_save_them(check):
    text = f"-- caf\u00e9\n{ADD}\n{RENAME}"
    for content in (text.replace("\n", "\r\n").encode("utf-8-sig"),
                    text.replace("\n", "\r").encode(), text.encode("utf-16")):
        check.write({"m/1.sql": content,
                     "m/2.sql": "ALTER TABLE item DROP note"})
        assert [found[0] for found in check.verdicts("m")] == [
            "m/1.sql:2", "m/1.sql:4", "m/2.sql:1"]
    check.write({"m/1.sql": ("\n" + text).encode("cp1252"),
                 "m/2.sql": text.encode("utf-16-le")})
    assert check.errors("m") == [
        ("m/1.sql", 2, "byte 0xe9 is not part of UTF-8 text"),
        ("m/2.sql", 1, "byte 0x00 is not part of UTF-8 text")]
    check.write({"pasted.sql": ADD.replace(" ", "\u00a0")})
    assert "pasted.sql:1: hint: That text has a no-break space" in check.run(
        "pasted.sql").stderr


def test_nothing_to_check_is_an_error(check):
    check.write({"empty/README.md": "", "1.down.sql": RENAME})
    assert check.errors("empty") == [
        ("empty", None, "folder has no migrations")]
    assert check.errors("nowhere") == [
        ("nowhere", None, "could not open file: No such file or directory")]
    assert check.errors("-", input="\n") == [("-", None, "file is empty")]
    assert check.errors("1.down.sql") == [
        (None, None, "there is no migration to check")]


def test_every_other_failure_has_status_2(check, cluster):
    check.write({"1.sql": ADD})
    with Database.create(cluster, guarded=False) as stock:
        for arguments, complaint in (
                ([], "no file or folder given"),
                (["--nonsense", "1.sql"], 'Try "schemaevo --help"'),
                (["--format=xml", "1.sql"], "must be text, json or github"),
                (["--timeout=soon", "1.sql"], "--timeout"),
                (["--role=", "1.sql"], "--role must not be empty"),
                (["--role=nobody", "1.sql"], 'role "nobody" does not exist'),
                (["--role=postgres", "1.sql"], "permission denied"),
                (["-d", "nowhere", "1.sql"], '"nowhere" does not exist'),
                (["-d", stock.name, "1.sql"], "is not installed")):
            result = check.run(*arguments)
            assert (result.returncode, result.stdout) == (2, ""), arguments
            assert complaint in result.stderr


def test_help_and_version(cluster):
    version = control(SOURCE, "default_version")
    for arguments, status, shown in (
            (["--version"], 0, f"schemaevo {version} (PostgreSQL"),
            (["--help"], 0, "schemaevo watch [OPTION]"),
            (["check", "--help"], 0, "--propose"),
            (["watch", "-?"], 0, "--state-file"),
            ([], 2, "no command given"),
            (["chek"], 2, '"chek" is not a command')):
        result = cluster.run("schemaevo", *arguments, check=False)
        assert result.returncode == status
        assert shown in result.stdout + result.stderr


def test_one_round_of_approvals_gets_a_deploy_through(check):
    files = {"m/1.sql": NARROW, "m/2.sql": RENAME}
    check.write(files)

    def propose():
        return check.report("--propose", "--role=app", "m", user="postgres")

    filed = [found["proposal_id"] for found in propose()["findings"]]
    assert filed == check.db.pending() and len(filed) == 2
    check.db.approve(filed[0])
    assert [found["verdict"] for found in propose()["findings"]] == [
        "approved", "confirm"]
    check.db.approve(filed[1])
    assert propose()["result"] == "safe"
    assert check.db.pending() == []
    for sql in files.values():
        check.db.owner.run(sql)


def test_nothing_is_proposed_after_an_error(check):
    check.db.admin.run("CREATE TABLE theirs (id int)")
    for mistake in ("SELEC", "ALTER TABLE theirs ADD a int"):
        check.write({"m/1.sql": RENAME, "m/2.sql": mistake})
        assert check.errors("--propose", "m")[0][:2] == ("m/2.sql", 1)
        assert check.db.pending() == []


def test_a_viewer_checks_and_proposes_for_the_owner(check, viewer):
    check.write({"1.sql": RENAME})
    for role in ([], ["--role=app"]):
        assert check.verdicts(*role, "1.sql", user=viewer) == [
            ("1.sql:1", "rename_column", "confirm")]
    assert check.errors("--propose", "1.sql", user=viewer) == [
        ("1.sql", 1, "must be owner of table item")]
    assert "--role" in check.run("--propose", "1.sql", user=viewer).stderr
    assert check.db.pending() == []
    check.run("--propose", "--role=app", "1.sql", user=viewer)
    assert check.db.admin.run(
        "SELECT proposed_by, can_apply FROM schemaevo.proposals"
    ) == [("app", False)]


def test_a_role_is_judged_with_its_own_search_path(check, viewer):
    db = check.db
    db.owner.run("CREATE SCHEMA other; CREATE TABLE other.item (id int)")
    check.write({"m/1.sql": ADD, "m/2.sql": "ALTER TABLE item ADD more int"})

    def tables(**options):
        report = check.report("--role=app", "m", user=viewer, **options)
        return [found["table_name"] for found in report["findings"]]

    db.admin.run(f"ALTER ROLE {viewer} SET search_path = other")
    assert tables() == ["public.item"] * 2
    db.admin.run(f"ALTER ROLE app IN DATABASE {db.name}"
                 " SET search_path = \"it's\", other")
    assert tables() == ["other.item"] * 2
    assert tables(env={**db.server.env, "PGOPTIONS": "-c search_path=public"}
                  ) == ["public.item"] * 2


def test_a_role_that_becomes_another_at_its_login(check, viewer):
    db = check.db
    db.owner.run("CREATE SCHEMA app; CREATE TABLE app.pay (amt bigint)")
    db.admin.run("CREATE ROLE acts_as_app LOGIN NOINHERIT IN ROLE app;"
                 " ALTER ROLE acts_as_app SET role = app")
    sql = "ALTER TABLE IF EXISTS pay ALTER amt TYPE int"
    [found] = check.report("--propose", "--role=acts_as_app", "-", input=sql,
                           user=viewer)["findings"]
    assert (found["table_name"], found["verdict"]) == ("app.pay", "block")
    db.approve(found["proposal_id"])
    db.session("acts_as_app").run(sql)

    db.admin.run("REVOKE app FROM acts_as_app")
    assert check.errors("--role=acts_as_app", "-", input=ADD, user=viewer
                        ) == [("-", 1, "must be owner of table item")]
