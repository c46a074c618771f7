"""Start the shop's servers, and run steps on them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness import Installation, Server
from harness.script import Psql

from .step import Paragraph, read_step

STEPS = sorted(Path(__file__).with_name("steps").glob("*.sql"))


def start_server(stack: ExitStack, installation: Installation) -> Server:
    server = stack.enter_context(Server(installation, wal_level="logical"))
    server.sql("CREATE ROLE dba LOGIN SUPERUSER; CREATE ROLE app LOGIN;"
               "CREATE DATABASE shop OWNER app;")
    return server


class _Terminal:
    """A psql that connects anew wherever the speaker changes."""

    def __init__(self, psql: Psql, servers: dict[str, Server]) -> None:
        self.psql = psql
        self.servers = servers
        self.speaker = ("source", "dba")

    def start(self, paragraph: Paragraph) -> None:
        block = paragraph.block
        if self.speaker != (paragraph.server, paragraph.role):
            self.speaker = (paragraph.server, paragraph.role)
            conninfo = self.servers[paragraph.server].conninfo(
                "shop", paragraph.role)
            block = replace(block, sql=(
                f"\\set QUIET on\n\\connect '{conninfo}'\n\\set QUIET off\n"
                + block.sql))
        self.psql.start(block)

    def run(self, paragraph: Paragraph) -> str:
        """Returns the output, or just the SQL of one that is left waiting."""
        if not paragraph.resumes:
            self.start(paragraph)
        if paragraph.waits:
            return paragraph.block.sql + "\n(waiting)"
        return self.psql.finish(paragraph.block)


def _run_step(step: list[Paragraph],
              servers: dict[str, Server]) -> Iterator[tuple[Paragraph, str]]:
    source = servers["source"]
    variables = [f"--set={name}={server.conninfo('shop', 'dba')}"
                 for name, server in servers.items()]
    with ExitStack() as stack:
        terminals = {
            name: _Terminal(stack.enter_context(Psql(
                source, "--echo-queries", *variables,
                source.conninfo("shop", "dba"))), servers)
            for name in {paragraph.session for paragraph in step}}
        for paragraph in step:
            yield paragraph, terminals[paragraph.session].run(paragraph)


def run_steps(source: Server,
              paths: list[Path]) -> Iterator[tuple[Paragraph, str]]:
    """Yield each paragraph with its output. Other servers start as needed."""
    steps = [read_step(path) for path in paths]
    others = {each.server for step in steps for each in step} - {"source"}
    with ExitStack() as stack:
        servers = {name: start_server(stack, source.installation)
                   for name in others} | {"source": source}
        for step in steps:
            yield from _run_step(step, servers)
