"""The five tests, across two servers: python3 -m demo.pipeline"""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import Installation
from harness.script import ScriptError

from .__main__ import show
from .tour import run_steps, start_server


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with ExitStack() as stack:
            source = start_server(stack, stack.enter_context(Installation()))
            steps = [Path(__file__).with_suffix(".sql")]
            for paragraph, output in run_steps(source, steps):
                if not paragraph.quiet:
                    show(paragraph, output)
    except ScriptError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
