"""A random deploy's undo script brings back the schema and the values.

A twin without the extension shows which steps fit. SEEDS=FIRST-LAST in the
environment asks for a longer search.
"""

import re

import psycopg2
import pytest

from replay.admin import Admin
from replay.migration import Migration, ReplayError
from support.database import Database
from support.random_ddl import Generator, read_tables
from support.seeds import seeds
from support.undo import State, caveats, last_transaction, run_script

ROUNDS = 3
STEPS = 8
REJECT = """SELECT schemaevo.reject(id) FROM schemaevo.proposals
            WHERE status = 'approved'"""
# Only a transaction that has logged a change has a script.
ALWAYS = "CREATE TABLE last (id int); ALTER TABLE last ADD a int"
HARMLESS = ("The position", "The USING", "The inherited",
            "The type of generated")


def migrate(db, script, keep_mappings):
    Migration("deploy", script).run(
        db.owner.connection, Admin(db.admin.connection, keep_mappings).remedy)


def draw(generator, count, is_deploy):
    """Steps that stock has run, in a transaction that is left open.

    A deploy writes rows only to its own tables, since rows are not undone. Nor
    can any but a composite's last attribute be put back.
    """
    stock = generator.stock
    stock.run("BEGIN")
    taken = []

    def take(sql):
        stock.run("SAVEPOINT step")
        try:
            stock.run(sql)
            taken.append(sql)
        except psycopg2.Error:
            stock.run("ROLLBACK TO step")

    while len(taken) < count:
        tables = read_tables(stock)
        sql = generator.step(tables).sql
        if is_deploy and (sql.startswith("INSERT")
                          or sql.endswith("DROP ATTRIBUTE y")):
            continue
        take(sql)
        for table in read_tables(stock):
            if not table.bound and table.oid not in {t.oid for t in tables}:
                take(generator.rows_for(table).sql)
    return taken


@pytest.mark.parametrize("seed", seeds(3))
def test_random_deploys(cluster, seed):
    """On a failure, the captured output is the script that led to it."""
    with (Database.create(cluster, guarded=False) as stock,
          Database.create(cluster) as db):
        if seed % 3 == 0:
            db.admin.run(
                "SELECT schemaevo.set_policy('drop_column', 'archive')")
        generator = Generator(seed, stock.owner)
        for number in range(ROUNDS):
            for sql in draw(generator, STEPS if number else 3 * STEPS, False):
                print(f"{sql};")
                migrate(db, sql, False)
            stock.owner.run("COMMIT")
            db.admin.run("SELECT schemaevo.archive(id) FROM schemaevo.kept "
                         "WHERE retired_as IS NOT NULL")

            db.admin.run(REJECT)
            before = State(db)
            deploy = ";\n".join([*draw(generator, STEPS, True), ALWAYS])
            stock.owner.run("ROLLBACK")
            print(f"BEGIN;\n{deploy};\nCOMMIT;")
            try:
                migrate(db, deploy, keep_mappings=seed % 2 == 0)
            except ReplayError:  # the values did not fit the new column
                db.admin.run(REJECT)
                migrate(db, deploy, keep_mappings=False)
            script = db.owner.value("SELECT schemaevo.undo_script(%s)",
                                    last_transaction(db))
            print(script)
            if any(caveat.startswith("Perhaps") for caveat in caveats(script)):
                break
            assert [caveat for caveat in caveats(script)
                    if not caveat.startswith(HARMLESS)
                    and "which left it" not in caveat] == []
            print(run_script(db, script))
            after = State(db)
            if "which left it" in script:
                after.rows = before.rows
            if "The type of generated" not in script:
                before.check_same(after)
            if re.search("which left it|The inherited|The type of", script):
                break  # the twin is no longer alike
