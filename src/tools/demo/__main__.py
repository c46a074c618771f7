"""Run the steps, showing each statement and what the server answers."""

import signal
import subprocess
import sys
from contextlib import ExitStack

from harness import Installation, Server
from harness.script import ScriptError

from .step import Paragraph
from .tour import STEPS, run_steps, start_server

WELCOME = """\
A throwaway server, removed when you quit. You are "dba", a superuser, and
"\\c - app" makes you the owner of the tables customer, product and item. Try:

    ALTER TABLE item RENAME qty TO amount;
    SELECT id, statement FROM schemaevo.pending;
"""

FAREWELL = """\
The servers and their files are gone. For a psql prompt on a throwaway server
with the shop schema, to try your own statements:

    make psql
"""


def show(paragraph: Paragraph, output: str) -> None:
    bold, plain = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("", "")
    for line in paragraph.story:
        if line.startswith("# "):
            print(f"\n{bold}{line[2:]}\n{'=' * len(line[2:])}{plain}\n")
        else:
            print(f"{bold}-- {line}{plain}")
    if output.strip():
        where = "" if paragraph.server == "source" else "@" + paragraph.server
        if paragraph.session:
            where += f" [{paragraph.session}]"
        print(f"{paragraph.role}{where}> {output.rstrip()}\n", flush=True)


def tour(server: Server, wanted: list[str]) -> None:
    paths = [path for path in STEPS if not wanted or path.stem in wanted]
    for paragraph, output in run_steps(server, paths):
        if not paragraph.quiet:
            show(paragraph, output)


def prompt(server: Server) -> int:
    """An interactive psql, in the shop as the first step leaves it."""
    list(run_steps(server, STEPS[:1]))
    print(WELCOME, flush=True)
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(
        ["psql", "-X", "--set=PROMPT1=%n%R%x> ", "-U", "dba", "shop"],
        env=server.env)


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    interactive = arguments == ["--psql"]
    unknown = set(arguments) - {path.stem for path in STEPS}
    if unknown and not interactive:
        print(f"no such step: {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    try:
        with ExitStack() as stack:
            server = start_server(stack, stack.enter_context(Installation()))
            if interactive:
                return prompt(server)
            tour(server, arguments)
    except ScriptError as error:
        print(error, file=sys.stderr)
        return 1
    print(FAREWELL, end="")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
