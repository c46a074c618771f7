"""Run blocks of SQL in one psql session, checking how each one ends."""

import re
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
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


def _script(blocks: Sequence[Block], marker: str) -> str:
    return "".join(
        f"\\set ON_ERROR_STOP {'off' if block.fails else 'on'}\n"
        f"\\set SQLSTATE 00000\n{block.sql}\n\\echo {marker} :SQLSTATE\n"
        for block in blocks)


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


def run_blocks(server: Server, blocks: Sequence[Block],
               *arguments: str) -> Iterator[str]:
    """Yield each block's output as it ends. The arguments are psql's."""
    marker = uuid.uuid4().hex
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as script:
        script.write(_script(blocks, marker))
        script.flush()
        prefix = re.compile(rf"^psql:{re.escape(script.name)}:\d+: ")
        with subprocess.Popen(
            ["psql", "-X", "-f", script.name, *arguments],
            env={**server.env, "PGCLIENTENCODING": "UTF8"},
            cwd=server.folder, encoding="utf-8", stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        ) as psql:
            assert psql.stdout
            try:
                for block in blocks:
                    output = ""
                    for line in psql.stdout:
                        text, ended, sqlstate = line.partition(marker + " ")
                        output += prefix.sub("", text)
                        if ended:
                            break
                    else:
                        raise ScriptError(f"{block.place}: failed:\n{output}")
                    _check(block, output, sqlstate.strip())
                    yield output
            finally:
                psql.terminate()
