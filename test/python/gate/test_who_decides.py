"""Admins of a scope, approvers, and whom an approval is for."""

import pytest

from support.database import Database
from support.people import Person, an_admin

RENAME = "ALTER TABLE item RENAME qty TO amount"
RENAME_BILL = "ALTER TABLE billing.bill RENAME sum TO total"


def reload(db, copy):
    db.server.sql(db.server.run("pg_dump", db.name).stdout, copy.name)


@pytest.fixture
def shop(db):
    db.owner.run("""
        CREATE SCHEMA billing;
        CREATE TABLE billing.bill (id int PRIMARY KEY, sum int, memo text);
        CREATE TABLE billing.old AS SELECT 1 AS id;
        INSERT INTO billing.bill VALUES (1, 10, 'first')""")
    return db


def test_an_admin_of_a_scope_decides_and_sees_only_there(shop):
    dba = an_admin(shop, "billing.*")
    inside, outside = shop.owner.held(RENAME_BILL), shop.owner.held(RENAME)
    assert dba.values("SELECT id FROM schemaevo.pending") == [inside]
    assert dba.values("SELECT table_name FROM schemaevo.changes") == [
        "billing.bill"]
    for call in ("approve", "apply", "reject"):
        dba.fails("42501", f"SELECT schemaevo.{call}(%s)", outside)
    dba.call("apply", inside)
    assert "total" in shop.owner.columns("billing.bill")


def test_a_proposal_that_reaches_beyond_the_scope_is_not_its_own(shop):
    shop.admin.run("SELECT schemaevo.set_policy('drop_table', 'confirm')")
    both = shop.owner.held("DROP TABLE billing.old, item")
    an_admin(shop, "billing.*").fails(
        "42501", "SELECT schemaevo.approve(%s)", both)


def test_it_handles_kept_data_only_there(shop):
    dba = an_admin(shop, "billing.*")
    shop.owner.run("""
        ALTER TABLE billing.bill DROP memo; DROP TABLE billing.old;
        ALTER TABLE item DROP note""")
    outside = shop.kept_id("public.item", "note")
    for call in ("kept_rows(%s)", "kept_text(%s, 'note')", "restore(%s)",
                 "archive(%s)", "purge(%s, 'x')",
                 "erase(%s, '{\"id\": 1}', 'x')"):
        dba.fails("42501", f"SELECT schemaevo.{call}", outside)
    assert dba.count("schemaevo.dumped_rows() AS r",
                     "r::text LIKE '%%public.item,note%%'") == 0
    assert dba.values("SELECT r FROM schemaevo.kept AS k,"
                      " schemaevo.kept_rows(k.id) AS r ORDER BY k.id") == [
        {"id": 1, "memo": "first"}, {"id": 1}]
    dba.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert shop.kept() == [("column", "public.item", "note")]


def test_it_moves_no_table_or_rule_out_of_its_scope(shop):
    dba = an_admin(shop, "billing.*")
    out = shop.owner.held("ALTER TABLE billing.bill SET SCHEMA public")
    dba.fails("42501", "SELECT schemaevo.approve(%s)", out)
    dba.call("reject", out)
    dba.call("apply", shop.owner.held("ALTER TABLE billing.bill RENAME TO b"))


def test_it_restores_no_table_to_a_role_that_it_cannot_be(shop):
    dba, other = an_admin(shop, "billing.*"), an_admin(shop)
    shop.owner.run("DROP TABLE billing.old")
    dba.fails("42501", "SELECT schemaevo.restore(%s, %s)",
              shop.kept_id("billing.old"), other.name)


def test_deciding_works_under_a_publication_for_all_tables(db):
    db.admin.run("CREATE PUBLICATION everything FOR ALL TABLES")
    an_admin(db, "public.*").call("approve", db.owner.held(RENAME))
    db.admin.run("SELECT schemaevo.revoke_admin('app')")
    db.owner.run(RENAME)
    assert db.admin.count("schemaevo.audit", "event = 'revoke_admin'") == 0
    assert db.admin.values("""
        SELECT relname FROM pg_class AS c
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'r'
          AND relreplident = 'd' AND relname <> '_dump'
          AND NOT EXISTS (SELECT FROM pg_index
                          WHERE indrelid = c.oid AND indisprimary)""") == []


def test_a_name_in_the_vault_is_in_no_scope(shop):
    dba = an_admin(shop, "*.item*")
    shop.owner.run("CREATE TABLE other (a int); DROP TABLE other")
    assert dba.run("""
        SELECT schemaevo.is_admin('public.item'),
               schemaevo.is_admin('schemaevo_vault.item_1')""") == [
        (True, False)]
    assert dba.count("schemaevo.kept") == 0


def test_it_edits_the_policy_only_there_and_nothing_wider(shop):
    dba = an_admin(shop, "billing.*")
    shop.admin.run("""
        SELECT schemaevo.set_policy('drop_table', 'deny', '*.old'),
               schemaevo.set_policy('narrow_type', 'block', approvers => 1)""")
    shop.owner.run("ALTER TABLE item ADD n int")
    dba.call("set_policy", "rename_column", "allow", "billing.b*")
    dba.call("set_policy", "drop_table", "allow", "billing.bill")
    dba.call("set_policy", "narrow_type", "block", "billing.*", 2)
    dba.call("set_retention", "billing.*", "1 day")
    for call in ("set_policy('rename_column', 'allow')",
                 "set_policy('rename_column', 'allow', 'billing*.*')",
                 "set_policy('drop_table', 'allow', 'billing.ol*')",
                 "set_policy('narrow_type', 'block', 'billing.bill')",
                 "reset_policy('narrow_type')", "set_retention('*', '1 day')",
                 "reset_retention('public.*')", "prune_changes('0')",
                 "purge_older_than('0', 'x')", "open_window('app', '1h', 'x')",
                 f"grant_admin('{dba.name}')", "grant_viewer('app')",
                 "waive_seam({}, 'x')".format(
                     shop.admin.value("SELECT id FROM schemaevo.seams"))):
        dba.fails("42501", f"SELECT schemaevo.{call}")
    shop.owner.run(RENAME_BILL)


def test_scopes_add_up_are_inherited_and_go_with_drop_owned(shop):
    team = an_admin(shop, "billing.*")
    member = Person(shop, "member", f"IN ROLE {team.name}")
    covered = """SELECT schemaevo.is_admin('billing.bill'),
                        schemaevo.is_admin('public.item')"""
    grant = f"SELECT schemaevo.grant_admin('{team.name}', 'public.item')"
    shop.admin.run(grant)
    assert member.run(covered) == [(True, True)]
    assert "still an admin of billing.*" in shop.admin.value(
        "SELECT schemaevo.revoke_admin(%s, 'public.item')", team.name)
    assert member.run(covered) == [(True, False)]
    shop.admin.run(f"DROP OWNED BY {team.name}")
    assert member.run(covered) == [(False, False)]
    shop.admin.run(grant)
    assert member.run(covered) == [(False, True)]


def need_approvers(db, count, change_class="rename_column"):
    db.admin.run("SELECT schemaevo.set_policy(%s, 'confirm', approvers => %s)",
                 change_class, count)


def test_the_proposers_login_cannot_approve_under_any_role(db):
    need_approvers(db, 1)
    team = an_admin(db)
    ann, bob = (Person(db, name, f"IN ROLE app, {team.name}")
                for name in ("ann", "bob"))
    ann.run("SET ROLE app")
    proposal = ann.held(RENAME)
    ann.run(f"SET ROLE {team.name}")
    for call in ("approve", "apply"):
        ann.fails("42501", f"SELECT schemaevo.{call}(%s)", proposal)
    bob.run(f"SET ROLE {team.name}")
    bob.call("approve", proposal)
    ann.run("SET ROLE app")
    ann.run(RENAME)


def test_a_login_that_retries_another_proposal_is_a_proposer_too(db):
    need_approvers(db, 1)
    ann = an_admin(db, options="IN ROLE app")
    proposal = db.admin.value(
        "SELECT proposal_id FROM schemaevo.propose(%s, 'app')", RENAME)
    ann.run("SET ROLE app")
    assert ann.held(RENAME) == proposal
    ann.run("RESET ROLE")
    ann.fails("42501", "SELECT schemaevo.approve(%s)", proposal)


@pytest.mark.parametrize("approvers", [1, 2])
def test_the_login_that_runs_it_is_no_approver(db, approvers):
    need_approvers(db, approvers)
    ann = an_admin(db, options="IN ROLE app")
    ann.call("approve", db.admin.value(
        "SELECT proposal_id FROM schemaevo.propose(%s, 'app')", RENAME))
    ann.run("SET ROLE app")
    ann.held(RENAME)
    assert db.admin.values("SELECT approvals FROM schemaevo.pending") == [0]


def test_the_count_follows_the_rules_of_the_table_and_its_partitions(db):
    db.owner.run("""CREATE TABLE event (a int) PARTITION BY LIST (a);
                    CREATE TABLE part PARTITION OF event DEFAULT""")
    need_approvers(db, 1)
    db.owner.held("ALTER TABLE event RENAME a TO b")
    needed = "SELECT approvers FROM schemaevo.pending"
    need_approvers(db, 0)
    assert db.admin.value(needed) == 0
    db.admin.run("""SELECT schemaevo.set_policy(
        'rename_column', 'confirm', 'public.part', approvers => 2)""")
    assert db.admin.value(needed) == 2


def test_two_approvers_are_two_logins(db):
    need_approvers(db, 2)
    ann, bob = an_admin(db), an_admin(db)
    proposal = db.owner.held(RENAME)
    ann.fails("55000", "SELECT schemaevo.apply(%s)", proposal)
    for _ in range(2):
        assert "1 of its 2" in ann.call("approve", proposal)
    assert db.owner.held(RENAME) == proposal
    assert bob.run("SELECT approvers, approvals FROM schemaevo.pending") == [
        (2, 1)]
    bob.call("apply", proposal)
    assert "amount" in db.owner.columns("item")


def test_approvers_have_to_agree_on_the_mapping(db):
    need_approvers(db, 2, "replace_column")
    ann, bob = an_admin(db), an_admin(db)
    replace = "ALTER TABLE item DROP qty, ADD amount int"
    proposal = db.owner.held(replace)
    ann.call("approve", proposal, None, "{}")
    assert "1 of its 2" in bob.call("approve", proposal, None,
                                    '{"qty": "amount"}')
    ann.call("approve", proposal)
    assert "1 of its 2" in ann.call("approve", proposal, None, "{}")
    db.owner.held(replace)


def test_the_rule_in_force_when_it_runs_counts(db):
    proposal = db.admin.held(RENAME)
    db.approve(proposal)
    need_approvers(db, 1)
    again = db.admin.held(RENAME)
    assert again != proposal
    db.admin.fails("42501", "SELECT schemaevo.approve(%s)", again)
    need_approvers(db, 0)
    db.admin.run(RENAME)


def test_a_rule_keeps_its_approvers_through_a_rename(db):
    db.admin.run("""SELECT schemaevo.set_policy(
        'rename_column', 'confirm', 'public.item', approvers => 1)""")
    db.migrate("ALTER TABLE item RENAME TO thing")
    proposal = db.admin.held("ALTER TABLE thing RENAME qty TO n")
    db.admin.fails("42501", "SELECT schemaevo.approve(%s)", proposal)


@pytest.mark.parametrize("approvers, is_own, passes", [
    (1, False, True), (1, True, False), (2, False, False)])
def test_a_window_is_one_approver(db, approvers, is_own, passes):
    need_approvers(db, approvers)
    ann = an_admin(db, options="IN ROLE app")
    ann.call("open_window", "app", "1 hour", "a deploy")
    ann.run("SET ROLE app")
    session = ann if is_own else db.owner
    (session.run if passes else session.held)(RENAME)
    assert ("amount" in db.owner.columns("item")) == passes


@pytest.mark.parametrize("arguments", [
    "'allow', approvers => 1", "'confirm', approvers => -1",
    "'confirm', approvers => NULL"])
def test_bad_approvers(db, arguments):
    db.admin.fails(
        "22023", f"SELECT schemaevo.set_policy('rename_column', {arguments})")


def let_through(db, role, way):
    """By an approval of RENAME, or by a window."""
    if way == "window":
        db.admin.run("SELECT schemaevo.open_window(%s, '1h', 'x')", role.name)
    else:
        db.approve(role.held(RENAME))


@pytest.mark.parametrize("way", ["approval", "window"])
def test_nothing_passes_to_a_new_role_of_the_same_name(db, way):
    old = Person(db, "deploy", "IN ROLE app")
    let_through(db, old, way)
    old.close()
    db.admin.run(f"DROP ROLE {old.name};"
                 f"CREATE ROLE {old.name} LOGIN IN ROLE app")
    db.session(old.name).held(RENAME)
    assert db.admin.count("schemaevo.windows") == 0
    assert db.admin.count("schemaevo.proposals", "status = 'approved'") == 0

    with Database.create(db.server, guarded=False) as copy:
        reload(db, copy)
        copy.session(old.name).held(RENAME)


@pytest.mark.parametrize("way", ["approval", "window"])
def test_both_follow_a_renamed_role_even_through_a_dump(db, way):
    old = Person(db, "deploy", "IN ROLE app")
    let_through(db, old, way)
    db.admin.run(f"ALTER ROLE {old.name} RENAME TO {old.name}_b;"
                 f"CREATE ROLE {old.name} LOGIN IN ROLE app")
    with Database.create(db.server, guarded=False) as copy:
        reload(db, copy)
        for database in (db, copy):
            database.session(old.name).held(RENAME)
            database.session(f"{old.name}_b").run(RENAME)


def test_scopes_viewers_votes_and_the_audit_are_dumped(shop):
    need_approvers(shop, 2)
    ann, bob = an_admin(shop, "billing.*"), an_admin(shop)
    shop.admin.run("SELECT schemaevo.grant_viewer('app')")
    proposal = shop.owner.held(RENAME_BILL)
    bob.call("approve", proposal)
    with Database.create(shop.server, guarded=False) as copy:
        reload(shop, copy)
        audit = "SELECT a::text FROM schemaevo.audit AS a ORDER BY id"
        assert copy.owner.run(audit) == shop.admin.run(audit)
        assert not copy.session(ann.name).value("SELECT schemaevo.is_admin()")
        copy.session(ann.name).run("SELECT schemaevo.approve(%s)", proposal)
        copy.owner.run(RENAME_BILL)
