"""Compares what explain() says of a script with what the gate then logs."""

from collections import Counter
from dataclasses import dataclass, field

from replay.script import Statement, split

from .session import Session

# A table, a column, a class, an action, and whether it rewrites the table.
Verdict = tuple[str, str | None, str, str, bool]


@dataclass
class Explained:
    """What explain() says of one statement."""

    statement: str
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    unknown: str | None = None  # the reason


def as_script(transactions: list[str]) -> tuple[str, list[list[Statement]]]:
    """One script, and each transaction's statements with their lines in it."""
    statements: list[list[Statement]] = []
    script = ""
    for transaction in transactions:
        statements.append([])
        for statement in split(transaction):
            text = statement.text.strip().removesuffix(";")
            statements[-1].append(Statement(script.count("\n") + 1, text))
            script += f"{text};\n"
        script += "COMMIT;\n"
    return script, statements


def explain(session: Session,
            transactions: list[str]) -> list[list[Explained]]:
    """Explains these as one script. Returns a list for each transaction."""
    script, statements = as_script(transactions)
    lines = {each.line: Explained(each.text)
             for transaction in statements for each in transaction}
    explained = [[lines[each.line] for each in transaction]
                 for transaction in statements]

    for line, note, table, column, cls, action, rewrites in session.run("""
            SELECT line, note, table_name, column_name, change_class, action,
                   rewrites
            FROM schemaevo.explain(%s)
            WHERE change_class IS NOT NULL""", script):
        if action == "unknown":
            lines[line].unknown = note
        else:
            lines[line].verdicts[table, column, cls, action, rewrites] += 1
    return explained


def last_change(admin: Session) -> int:
    return int(admin.value(
        "SELECT coalesce(max(id), 0) FROM schemaevo.changes"))


def check_against_log(admin: Session, explained: list[Explained],
                      since: int) -> None:
    """Each statement that is not unknown must have logged just its verdicts.

    Call it once the transaction has run, with last_change() from before.
    """
    logged = admin.run("""
        SELECT statement, table_name, column_name, change_class, action,
               detail ? 'rewrites'
        FROM schemaevo.changes
        WHERE id > %s AND outcome NOT IN ('held', 'denied')
          AND NOT (detail ? 'part_of_replacement'
                   AND NOT detail ? 'archive_reason'
                   AND action IN ('allow', 'retire', 'archive'))""", since)
    # The log tells statements apart only by their text.
    for text in {each.statement for each in explained}:
        alike = [each for each in explained if each.statement == text]
        if any(each.unknown for each in alike):
            continue
        said = sum((each.verdicts for each in alike), Counter[Verdict]())
        done = Counter(row[1:] for row in logged if row[0] == text)
        assert said == done, f"{text}\nexplained: {said}\nlogged: {done}"
    if not any(each.unknown for each in explained):
        assert len(logged) == sum(each.verdicts.total() for each in explained)
