"""What the drivers of all the migration tools have in common."""

import re
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from support.database import OWNER, Database
from support.session import WATCHDOG_SECONDS

SOURCES = Path(__file__).parents[2] / "python" / "orm"
NODE = SOURCES / "node"

Result = subprocess.CompletedProcess[str]

# Each column's definition, in the language of one tool's models.
Columns = dict[str, Any]

# The stamp in a migration's name, a date, or a duration.
_TIMES = re.compile(r"\d{13,}|\d{4}[-_]\d\d[-_]\d\d[ _][\d:.]+"
                    r"|\w{3} \w{3} \d\d \d{4} [\d:]+|\b[\d.]+m?s\b")


class Project(ABC):
    """An application with one table, "item", which its owner migrates."""

    # The columns of the round trip. All tools give them the same meaning:
    #
    #   title       required, and never dropped
    #   note        indexed
    #   stock       required, with the default 7
    #   state       'new' or 'used', in the tool's kind of enum
    #   parent_id   a foreign key to another item
    #   color       plain text, which the last migration adds
    COLUMNS: ClassVar[Columns]

    # The pattern that finds the migrations in the project's folder.
    MIGRATIONS: ClassVar[str]

    # Whether a retired column would mislead it.
    READS_CATALOG: ClassVar[bool] = True

    ENVIRONMENT: ClassVar[dict[str, str]] = {}

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self.columns: Columns = {}
        self.edits = 0
        self.environment = dict(self.ENVIRONMENT)
        self._transcript: list[str] = []
        folder.mkdir(exist_ok=True)
        self.set_up()

    @abstractmethod
    def set_up(self) -> None:
        """Fill the empty folder."""

    @abstractmethod
    def generate(self, added: Columns, removed: Columns) -> None:
        """Write the migration to self.columns, which differ by these."""

    @abstractmethod
    def migrate(self, check: bool = True) -> Result:
        """Run the migrations that are pending."""

    @abstractmethod
    def roll_back(self) -> None:
        """Undo the newest migration."""

    def redo(self) -> None:
        """Run the migration that was rolled back."""
        self.migrate()

    @abstractmethod
    def inspect(self) -> None:
        """Have the tool print what it sees in the table."""

    def edit(self, **columns: Any) -> str:
        """Change the model, with None to remove a column.

        Returns the text of the migration that this gives.
        """
        removed = {name: self.columns.pop(name)
                   for name, column in columns.items() if column is None}
        added = {name: column for name, column in columns.items()
                 if column is not None}
        self.columns.update(added)
        self.edits += 1
        self.generate(added, removed)
        return self.record_file(self.newest_migration())

    def dump(self) -> None:
        """Have pg_dump print the table's definition."""
        self.run("pg_dump", "--table=item", "--schema-only", "--file=dump.sql")
        lines = (self.folder / "dump.sql").read_text().splitlines()
        # The key of psql's restricted mode is random.
        self.record("\n".join(line for line in lines
                              if "restrict" not in line))

    def newest_migration(self) -> Path:
        return max(self.folder.glob(self.MIGRATIONS))

    def run(self, *command: object, **options: Any) -> Result:
        """Run a program in the project's folder, and record what it gives."""
        server = self.database.server
        environment = {**server.env, **self.environment,
                       "PGUSER": OWNER, "PGDATABASE": self.database.name}
        # Never a terminal, at which a tool would ask questions.
        options.setdefault("input", "")
        result = server.run(*command, cwd=self.folder, env=environment,
                            timeout=2 * WATCHDOG_SECONDS, **options)
        self.record(f"{result.stdout}{result.stderr}exit {result.returncode}")
        return result

    def record(self, text: str) -> None:
        self._transcript.append(text)

    def record_file(self, path: Path) -> str:
        text = path.read_text()
        self.record(text)
        return text

    def take_transcript(self) -> str:
        """What was recorded since the last call, less times and places."""
        text = "\n".join(self._transcript)
        self._transcript.clear()
        text = text.replace(str(self.folder), "FOLDER")
        return _TIMES.sub("TIME", text.replace(self.database.name, "DATABASE"))
