"""Run blocks of SQL in psql, checking how each one ends."""

import re
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .server import Server


class ScriptError(Exception):
    """A block did not end as it said it would."""


@dataclass
class Block:
    place: str  # file and line, for messages
    sql: str
    fails: str | None = None  # the SQLSTATE of its last statement
    shows: Sequence[str] = ()  # text that its output must have


def _check(block: Block, output: str, sqlstate: str) -> None:
    problem = None
    if sqlstate != (block.fails or "00000"):
        problem = (f"ended with SQLSTATE {sqlstate}, "
                   f"not {block.fails or '00000'}")
    elif block.fails and len(re.findall("^ERROR: ", output, re.M)) > 1:
        problem = "failed before its last statement"
    for text in block.shows:
        if text not in output:
            problem = problem or f'did not show "{text}"'
    if problem:
        raise ScriptError(f"{block.place}: {problem}:\n{output}")


class Psql:
    """A session, as a context manager. The arguments are psql's."""

    def __init__(self, server: Server, *arguments: str) -> None:
        self._marker = uuid.uuid4().hex
        self._process = subprocess.Popen(
            ["psql", "-X", "-f", "-", *arguments],
            env={**server.env, "PGCLIENTENCODING": "UTF8"},
            cwd=server.folder, encoding="utf-8", stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def __enter__(self) -> "Psql":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.communicate()

    def start(self, block: Block) -> None:
        """Send a block, without waiting for it. Call finish() next."""
        assert self._process.stdin
        # If psql has quit, finish() shows why.
        with suppress(BrokenPipeError):
            self._process.stdin.write(
                f"\\set ON_ERROR_STOP {'off' if block.fails else 'on'}\n"
                f"\\set SQLSTATE 00000\n{block.sql}\n"
                f"\\echo {self._marker} :SQLSTATE\n")
            self._process.stdin.flush()

    def finish(self, block: Block) -> str:
        """Wait for the block that was started, and return its output."""
        assert self._process.stdout
        output = ""
        for line in self._process.stdout:
            text, ended, sqlstate = line.partition(self._marker + " ")
            output += re.sub(r"^psql:<stdin>:\d+: ", "", text)
            if ended:
                _check(block, output, sqlstate.strip())
                return output
        raise ScriptError(f"{block.place}: failed:\n{output}")


def run_blocks(server: Server, blocks: Sequence[Block]) -> Iterator[str]:
    """Run them in one session, and yield each one's output as it ends."""
    with Psql(server) as psql:
        for block in blocks:
            psql.start(block)
            yield psql.finish(block)
