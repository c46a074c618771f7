"""Print each violation as "file:line: message", and fail if there is one."""

import argparse
import sys
from pathlib import Path

from .rules import Layers, violations


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m layers")
    parser.add_argument("--layers", nargs="+", required=True, metavar="MODULE",
                        help="lowest first, with peers joined by +")
    parser.add_argument("--readable", nargs="*", default=[], metavar="TABLE",
                        help="tables that higher modules may read")
    parser.add_argument("--root", type=Path, default=Path(),
                        help="the top of the source tree")
    options = parser.parse_args()
    found = violations(options.root, Layers(options.layers), options.readable)
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
