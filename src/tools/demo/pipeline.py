"""The five tests, across two servers: python3 -m demo.pipeline

They run from a source that has the extension, and then from one that lacks it.
"""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import Installation
from harness.script import ScriptError

from .__main__ import show
from .tour import run_steps, start_server


def run_part(installation: Installation, name: str) -> None:
    """On a pair of servers of its own."""
    steps = [Path(__file__).with_name(file)
             for file in ("pipeline_target.sql", name)]
    with ExitStack() as stack:
        source = start_server(stack, installation)
        for paragraph, output in run_steps(source, steps):
            if not paragraph.quiet:
                show(paragraph, output)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with Installation() as installation:
            run_part(installation, "pipeline.sql")
            run_part(installation, "pipeline_plain.sql")
    except ScriptError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
