"""Start the shop's servers, and run steps on them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness import Installation, Server
from harness.script import Block, run_blocks

from .step import Paragraph, read_step

STEPS = sorted(Path(__file__).with_name("steps").glob("*.sql"))


def start_server(stack: ExitStack, installation: Installation) -> Server:
    server = stack.enter_context(Server(installation, wal_level="logical"))
    server.sql("CREATE ROLE dba LOGIN SUPERUSER; CREATE ROLE app LOGIN;"
               "CREATE DATABASE shop OWNER app;")
    return server


def _blocks_of(paragraphs: list[Paragraph],
               servers: dict[str, Server]) -> list[Block]:
    """Their SQL, with a new connection wherever the speaker changes."""
    blocks = []
    speaker = ("source", "dba")
    for paragraph in paragraphs:
        block = paragraph.block
        if speaker != (paragraph.server, paragraph.role):
            speaker = (paragraph.server, paragraph.role)
            conninfo = servers[speaker[0]].conninfo("shop", speaker[1])
            block = replace(block, sql=(
                f"\\set QUIET on\n\\connect '{conninfo}'\n\\set QUIET off\n"
                + block.sql))
        blocks.append(block)
    return blocks


def run_steps(source: Server,
              paths: list[Path]) -> Iterator[tuple[Paragraph, str]]:
    """Yield each paragraph with its output. Other servers start as needed."""
    steps = [read_step(path) for path in paths]
    others = {each.server for step in steps for each in step} - {"source"}
    with ExitStack() as stack:
        servers = {name: start_server(stack, source.installation)
                   for name in others} | {"source": source}
        variables = [f"--set={name}={server.conninfo('shop', 'dba')}"
                     for name, server in servers.items()]
        for step in steps:
            outputs = run_blocks(source, _blocks_of(step, servers),
                                 "--echo-queries", *variables,
                                 source.conninfo("shop", "dba"))
            yield from zip(step, outputs, strict=True)
