"""Run a command against a throwaway server: python3 -m harness COMMAND...

python3 -m harness --pg-config-for MAJOR finds or installs that version and
its compiler, and prints the path of its pg_config.
"""

import signal
import subprocess
import sys

from . import Installation, Server, versions


def run(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    Server.tune_for_tests()
    with Installation() as installation, Server(installation) as server:
        # An interactive psql takes Ctrl-C as its own.
        signal.signal(signal.SIGINT, lambda *_: None)
        status = subprocess.call(command, env=server.env)
        faults = server.faults()
        if faults:
            print(faults, file=sys.stderr)
        return status or bool(faults)


def main(arguments: list[str]) -> int:
    try:
        match arguments:
            case ["--pg-config-for", major]:
                pg_config = versions.pg_config_for(int(major))
                versions.build_path(pg_config)
                print(pg_config)
                return 0
            case [program, *_] if not program.startswith("-"):
                return run(arguments)
    except versions.Unavailable as error:
        print(error, file=sys.stderr)
        return 1
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
