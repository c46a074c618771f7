"""python3 -m package dist|deb FOLDER, or python3 -m package freeze"""

import os
import sys
from pathlib import Path

from harness.build import SOURCE

from .archive import make_archive
from .debian import make_deb
from .released import freeze


def main(arguments: list[str]) -> None:
    match arguments:
        case ["dist", folder]:
            print(make_archive(SOURCE, Path(folder)))
        case ["deb", folder]:
            print(make_deb(SOURCE, Path(folder),
                           os.environ.get("PG_CONFIG", "pg_config")))
        case ["freeze"]:
            print(freeze(SOURCE))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except ValueError as error:
        sys.exit(str(error))
