"""A pipeline whose source lacks the extension."""

from typing import Any

from .pipeline import ITEM, ROWS, Link, Pair


class PlainLink(Link):
    """A subscription that catch_up() keeps in shape."""

    @classmethod
    def between(cls, pair: Pair, what: str = "FOR TABLE item",
                schema: str = ITEM, rows: str = ROWS,
                options: str = "") -> "PlainLink":
        """Give the pair a plain source, and follow it."""
        pair.source = pair.database(pair.source.server, extension=False)
        pair.both(schema)
        link = cls(pair.source, pair.target)
        link.run(rows)
        link.publish(what).subscribe(options).follow().sync()
        return link

    def publish(self, what: str) -> "PlainLink":
        self.source.sql(f"CREATE PUBLICATION {self.name} {what}")
        return self

    def run(self, *transactions: str) -> None:
        for script in filter(None, transactions):
            self.source.sql(script, "app")

    def catch_up(self) -> None:
        self.target.sql(f"CALL schemaevo.catch_up('{self.name}')")

    def pending(self) -> list[str]:
        return [kind for kind, in self.target.sql(
            "SELECT change_class FROM schemaevo.pending ORDER BY 1")]

    def asks(self, *classes: str) -> None:
        """Call until just these are proposed."""
        def proposed() -> bool:
            self.catch_up()
            return len(self.pending()) >= len(classes)
        self.target.until(proposed)
        assert self.pending() == sorted(classes)

    def decide(self, decision: str = "approve") -> None:
        self.target.sql(
            f"SELECT schemaevo.{decision}(id, 'test') FROM schemaevo.pending")

    def settle(self, approving: bool = False) -> list[str]:
        """Call until nothing is left to do. Returns what was approved."""
        approved: list[str] = []

        def settled() -> bool:
            self.catch_up()
            assert approving or not self.pending(), self.status()
            assert "tries again" not in self.status()
            approved.extend(self.pending())
            self.decide()
            return self.status().startswith("follows")
        try:
            self.target.until(settled)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.status()}") from None
        self.sync()
        return approved

    def doubted(self) -> list[Any]:
        """The table and column of each seam where rows may differ."""
        return self.target.sql(
            "SELECT substr(table_name, 8), column_name FROM schemaevo.seams"
            " WHERE status = 'open' AND cause = 'replication' ORDER BY 1, 2")

    def mend(self) -> None:
        """Close every such seam from the source."""
        while seams := self.target.sql(
                "SELECT id, column_name IS NULL FROM schemaevo.seams WHERE"
                " status = 'open' AND cause = 'replication' ORDER BY 2 DESC"):
            self.target.sql("CALL schemaevo.backfill_from_source"
                            f"({seams[0][0]}, recopy => {seams[0][1]})")

    def same(self, table: str = "item") -> None:
        """The tables agree in the columns that the source has."""
        self.sync()
        sent = self.source.rows(table)
        names = ", ".join(f'"{name}"' for name in self.source.columns(table))
        assert sent and sent == self.target.rows(
            f"(SELECT {names} FROM {table})")
