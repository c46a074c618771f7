"""Build outside the source tree, once for each server and set of flags.

Each build is a copy of the sources under .build/, so that objects made for one
server are never linked for another, and plain "make" is left alone.
"""

import fcntl
import hashlib
import json
import os
import subprocess
from pathlib import Path

from .versions import build_path, major_of

SOURCE = Path(__file__).resolve().parents[3]

_INPUTS = ("Makefile", "*.control", "sql/*.mk", "sql/*/**/*.sql",
           "sql/functions/*/order", "src/**/*.[ch]",
           "src/**/*.mk", "src/*.map")
_PRODUCTS = ("*.so", "sql/schemaevo--*.sql", "src/bin/agent/schemaevo-agent",
             "src/bin/client/schemaevo")


def _inputs(source: Path) -> dict[str, bytes]:
    return {str(path.relative_to(source)): path.read_bytes()
            for pattern in _INPUTS for path in source.glob(pattern)}


def _synchronize(source: Path, folder: Path) -> None:
    """Touch only what differs, so that make rebuilds no more than that."""
    wanted = _inputs(source)
    manifest = folder / "inputs.json"
    before = json.loads(manifest.read_text()) if manifest.exists() else []
    for name in set(before) - set(wanted):
        (folder / name).unlink(missing_ok=True)
        # Make can't see that a prerequisite has gone.
        for pattern in _PRODUCTS:
            for product in folder.glob(pattern):
                product.unlink()
    for name, content in wanted.items():
        copy = folder / name
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    manifest.write_text(json.dumps(list(wanted)))


def usual_flags() -> str:
    """The extra flags that the test targets ask for. Other tools have none."""
    return " ".join(os.environ.get("SCHEMAEVO_CFLAGS", "").split())


def make(pg_config: str, *arguments: str, flags: str | None = None,
         source: Path = SOURCE) -> None:
    """Run make with extra compiler and linker flags, in their own folder."""
    if flags is None:
        flags = usual_flags()
    identity = subprocess.check_output([pg_config]) + flags.encode()
    digest = hashlib.sha256(identity).hexdigest()[:8]
    folder = source / ".build" / f"{major_of(pg_config)}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    # A calling make would pass its own PG_CONFIG down in these.
    env = {name: value for name, value in os.environ.items()
           if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    env["PATH"] = build_path(pg_config)
    if os.sep in pg_config:
        pg_config = os.path.abspath(pg_config)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _synchronize(source, folder)
        subprocess.run(
            ["make", "-s", f"-j{os.cpu_count() or 1}",
             f"PG_CONFIG={pg_config}", f"COPT={flags}", *arguments],
            cwd=folder, env=env, check=True, umask=0o022)
