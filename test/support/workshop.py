"""A database, some bare repositories and a stand-in for a forge."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import Server

from .session import raises

TEMPLATE = """
CREATE EXTENSION schemaevo;
SELECT schemaevo.grant_admin('bot');
GRANT CREATE ON SCHEMA public TO app;
SET ROLE app;
CREATE TABLE item (id integer PRIMARY KEY, sku text, qty integer);
CREATE TABLE stock (sku text PRIMARY KEY, qty integer);
INSERT INTO item VALUES (1, 'MUG', 12);
"""

RENAME = "ALTER TABLE item RENAME qty TO amount"
READER = "SELECT id FROM item WHERE qty > 0;\n"
PATCHED = "SELECT id FROM item WHERE amount > 0;\n"

# Keeps what it is given, in a folder for each pull request.
OPEN_REQUEST = """
request=$(mktemp -d "$FORGE/XXXXXX")
printf %s "$SCHEMAEVO_TITLE" > "$request/title"
printf %s "$SCHEMAEVO_BRANCH" > "$request/branch"
printf %s "$SCHEMAEVO_BASE" > "$request/base"
printf %s "$SCHEMAEVO_BODY" > "$request/body"
echo "https://forge.example/pull/$(ls "$FORGE" | wc -l)"
"""

Files = Mapping[str, str | bytes]


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def prepare(server: Server) -> None:
    """Make the roles, and the database that each workshop copies."""
    server.sql("CREATE ROLE bot LOGIN; CREATE ROLE app LOGIN;"
               " CREATE DATABASE shop")
    server.sql(TEMPLATE, "shop")


class Repository:
    """A bare repository, and a developer's clone of it."""

    def __init__(self, bare: Path, env: dict[str, str], files: Files) -> None:
        self.bare = bare
        self.clone = bare.with_suffix(".clone")
        self.env = {**env, **{
            f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER")
            for key, value in (("NAME", "test"), ("EMAIL", "test@localhost"))}}
        self.clone.mkdir()
        self.git("init", "--bare", "--template=", "-b", "trunk", bare)
        self.git("init", "--template=", "-b", "trunk")
        self.commit(files)

    def git(self, *arguments: object) -> bytes:
        return subprocess.run(
            ["git", *map(str, arguments)], cwd=self.clone, env=self.env,
            check=True, capture_output=True).stdout

    def remote(self, *arguments: object) -> bytes:
        return self.git("--git-dir", self.bare, *arguments)

    def commit(self, files: Files, branch: str = "trunk") -> None:
        for name, content in files.items():
            path = self.clone / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str)
                             else content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Work")
        self.git("push", self.bare, f"HEAD:refs/heads/{branch}")

    def branches(self) -> list[str]:
        """All but the default one."""
        names = self.remote("for-each-ref", "--format=%(refname:short)")
        return [name for name in names.decode().split() if name != "trunk"]

    def changes(self, branch: str | None = None) -> dict[str, bytes]:
        """The files that a branch changes; by default, the only branch."""
        if branch is None:
            [branch] = self.branches()
        names = self.remote("diff", "-z", "--name-only", f"trunk...{branch}")
        return {name: self.remote("cat-file", "blob", f"{branch}:{name}")
                for name in names.decode().split("\0") if name}

    def merge(self, *how: str) -> None:
        """Merge the only branch, and delete it."""
        [branch] = self.branches()
        self.git("fetch", self.bare, branch)
        self.git("merge", "--no-commit", *how, "FETCH_HEAD")
        self.commit({})
        self.remote("branch", "-D", branch)


class Workshop:
    def __init__(self, server: Server, folder: Path) -> None:
        self.server = server
        self.folder = folder
        self.forge = folder / "forge"
        self.scratch = folder / "scratch"
        self.forge.mkdir()
        self.scratch.mkdir()
        self.env = {name: value for name, value in server.env.items()
                    if not name.startswith(("GIT_", "XDG_"))}
        self.env.update(HOME=str(folder), GIT_CONFIG_NOSYSTEM="1",
                        TMPDIR=str(self.scratch), FORGE=str(self.forge),
                        PGDATABASE="work", PGUSER="bot")
        server.sql("DROP DATABASE IF EXISTS work WITH (FORCE);"
                   " CREATE DATABASE work TEMPLATE shop STRATEGY file_copy")

    def sql(self, script: str, user: str = "bot") -> str:
        return self.server.sql(script, "work", user)

    def register(self, name: str, address: object, **more: str) -> None:
        arguments = "".join(f", {key} => {literal(value)}"
                            for key, value in more.items())
        self.sql(f"SELECT schemaevo.register_consumer({literal(name)},"
                 f" repository => {literal(address)}{arguments})")

    def consumer(self, files: Files, name: str = "report",
                 **more: str) -> Repository:
        number = len(list(self.folder.glob("*.git")))
        repository = Repository(self.folder / f"{number}.git", self.env, files)
        self.register(name, repository.bare, **more)
        return repository

    def hold(self, statement: str) -> None:
        with raises("SE001"):
            self.sql(statement, "app")

    def approve(self) -> None:
        self.sql("SELECT schemaevo.approve(id, 'planned', mapping)"
                 " FROM schemaevo.pending")

    def change(self, statement: str = RENAME) -> None:
        """Run a statement that needs an approval."""
        self.hold(statement)
        self.approve()
        self.sql(statement, "app")

    def command(self, *options: str, test: str = "true",
                request: str = OPEN_REQUEST) -> list[str]:
        return ["schemaevo-agent", "--test-command", test, "--pr-command",
                request, *options]

    def run(self, *options: str, status: int = 0,
            **commands: str) -> subprocess.CompletedProcess[str]:
        result = self.server.run(*self.command("--once", *options, **commands),
                                 check=False, env=self.env, cwd=self.folder,
                                 timeout=120, errors="replace")
        assert result.returncode == status, result.stderr
        return result

    @contextmanager
    def started(self, *options: str,
                **commands: str) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(self.command(*options, **commands), env=self.env,
                              cwd=self.folder) as agent:
            try:
                yield agent
            finally:
                agent.terminate()

    def requests(self) -> list[dict[str, str]]:
        return [{part.name: part.read_text(encoding="utf-8")
                 for part in request.iterdir()}
                for request in sorted(self.forge.iterdir())]

    def patches(self) -> list[dict[str, Any]]:
        patches: list[dict[str, Any]] = json.loads(self.sql(
            "SELECT coalesce(json_agg(p ORDER BY id), '[]')"
            " FROM schemaevo.patches AS p"))
        return patches

    def patch(self) -> dict[str, Any]:
        [patch] = self.patches()
        return patch

    def statuses(self) -> list[tuple[str, str]]:
        return [(patch["target"], patch["status"]) for patch in self.patches()]
