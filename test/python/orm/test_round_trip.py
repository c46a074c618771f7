"""Each tool drops columns, rolls back, redoes that and writes its next
migration, with no rule, hook or ignore list. All that it prints and writes
must be what it gives on a stock twin.
"""

from contextlib import ExitStack

import pytest

from harness import Server
from support.database import Database
from support.orms.alembic import Alembic
from support.orms.django import Django
from support.orms.knex import Knex
from support.orms.prisma import Prisma
from support.orms.rails import Rails
from support.orms.typeorm import TypeORM
from support.snapshot import assert_same

pytestmark = pytest.mark.slow

# These would see an unfinished copy's index, so they rely on the commit's
# wait for the worker.
LIST_INVALID_INDEXES = [Alembic, Rails]

DROPPED = ["note", "stock", "state", "parent_id"]
INSERT = f"INSERT INTO item (title, {', '.join(DROPPED)}) VALUES "


class Twins:
    """The same project on a stock database, on one with the extension, and
    on one where its table counts as large, and is copied after the drop.
    """

    def __init__(self, stock, small, large):
        self.stock, self.large = stock, large
        self.guarded = [small, large]
        self.all = [stock, small, large]
        large.database.admin.run(f"ALTER DATABASE {large.database.name}"
                                 " SET schemaevo.small_table = 0")

    def do(self, step):
        """Take a step in each. Returns what it gave, the same in all."""
        for project in self.all:
            step(project)
        expected = self.stock.take_transcript()
        for project in self.guarded:
            assert_same(expected.splitlines(),
                        project.take_transcript().splitlines())
        return expected

    def write(self, statement):
        for project in self.all:
            project.database.owner.run(statement)


@pytest.fixture(params=[Alembic, Django, Knex, Prisma, Rails, TypeORM],
                ids=lambda tool: tool.__name__.lower())
def twins(request, installation, tmp_path):
    """With no worker, a copy stays unfinished while the tool runs."""
    workers = 8 if request.param in LIST_INVALID_INDEXES else 0
    with ExitStack() as stack:
        server = stack.enter_context(
            Server(installation, max_worker_processes=workers))
        databases = [stack.enter_context(Database.create(server, guarded))
                     for guarded in (False, True, True)]
        yield Twins(*(request.param(database, tmp_path / database.name)
                      for database in databases))
        assert not server.faults()


def rows(project):
    return project.database.owner.run("TABLE item ORDER BY id")


def newest_entry(database, column):
    return database.admin.value(
        "SELECT max(id) FROM schemaevo.kept WHERE column_name = %s", column)


def kept_values(database, column):
    """The column's values at its last drop, by the row's id."""
    kept = database.admin.values("SELECT schemaevo.kept_rows(%s)",
                                 newest_entry(database, column))
    return {row["id"]: row[column] for row in kept if row[column] is not None}


def are_complete(database):
    """The answers for the copies of the last drop."""
    return {database.admin.value(
        "SELECT complete FROM schemaevo.kept WHERE id = %s",
        newest_entry(database, column)) for column in DROPPED}


def drop(twins, step):
    """The step drops the columns, and their values must be kept."""
    values = {column: dict(twins.stock.database.owner.run(
        f"SELECT id, {column} FROM item WHERE {column} IS NOT NULL"))
        for column in DROPPED}
    assert all(values.values())
    twins.do(step)
    assert twins.stock.database.owner.columns("item") == ["id", "title"]
    for project in twins.guarded:
        assert {column: kept_values(project.database, column)
                for column in DROPPED} == values
    if twins.stock.READS_CATALOG:
        assert are_complete(twins.large.database) == {
            type(twins.stock) in LIST_INVALID_INDEXES}
        twins.do(lambda project: project.dump())


def restore(twins):
    """The old rows get their values, as those of stock do here by hand."""
    twins.stock.database.owner.run("""
        UPDATE item SET note = 'fragile', stock = 2, state = 'used'
        WHERE id = 1;
        UPDATE item SET stock = 5, state = 'new', parent_id = 1
        WHERE id = 2""")
    for project in twins.guarded:
        for column in DROPPED:
            project.database.admin.run("SELECT schemaevo.restore(%s)",
                                       newest_entry(project.database, column))
        assert rows(project) == rows(twins.stock)
        # The one value that a newer one has replaced.
        assert kept_values(project.database, "note") == {3: "chipped"}


def test_drop_roll_back_redo_and_generate(twins):
    columns = dict(twins.stock.COLUMNS)
    color = columns.pop("color")
    twins.do(lambda project: project.edit(**columns))
    twins.do(lambda project: project.migrate())
    twins.write(INSERT + "('Teapot', 'fragile', 2, 'used', NULL),"
                         " ('Lid', NULL, 5, 'new', 1),"
                         " ('Tray', 'chipped', 7, NULL, NULL)")

    twins.do(lambda project: project.edit(**dict.fromkeys(DROPPED)))
    drop(twins, lambda project: project.migrate())
    twins.do(lambda project: project.inspect())

    twins.do(lambda project: project.roll_back())
    twins.do(lambda project: project.inspect())
    twins.do(lambda project: project.dump())

    twins.write(INSERT + "('Cup', NULL, 7, 'new', 2), ('Jug', 'blue', 1,"
                         " NULL, NULL)")
    twins.write("UPDATE item SET note = 'mended' WHERE id = 3")
    restore(twins)

    drop(twins, lambda project: project.redo())

    twins.do(lambda project: project.edit(color=color))
    migration = twins.stock.newest_migration().read_text()
    assert "color" in migration
    assert not [column for column in DROPPED if column in migration]
    twins.do(lambda project: project.migrate())
    twins.do(lambda project: project.inspect())

    for project in twins.guarded:
        assert not project.database.admin.count("schemaevo.proposals")
