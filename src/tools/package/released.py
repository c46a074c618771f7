"""Released scripts, which may never change: databases were made from them."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from . import control

LIST = "sql/released/checksums"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksums(source: Path) -> dict[str, str]:
    lines = [line.split() for line in (source / LIST).read_text().splitlines()
             if line.strip() and not line.startswith("#")]
    return {name: digest for digest, name in lines}


def _frozen_name(version: str) -> str:
    return f"sql/released/schemaevo--{version}.sql"


def assemble(source: Path, versions: str) -> bytes:
    """What make builds as the script for "0.2.0", or for "0.1.0--0.2.0"."""
    script = f"sql/schemaevo--{versions}.sql"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["make", "-sB", "-f", source.absolute() / "Makefile", script],
            cwd=folder, env={**os.environ, "MAKEFLAGS": ""}, check=True)
        return Path(folder, script).read_bytes()


def violations(source: Path) -> list[str]:
    """A line for each way in which the tree contradicts a release."""
    checksums = _checksums(source)
    found = [f"{name} was released, and has changed or gone"
             for name, digest in checksums.items()
             if not (source / name).exists()
             or _digest((source / name).read_bytes()) != digest]
    found += [f'{name} was not put there by "make freeze"'
              for path in sorted(source.glob(_frozen_name("*")))
              if (name := str(path.relative_to(source))) not in checksums]
    version = control(source, "default_version")
    digest = checksums.get(_frozen_name(version))
    if digest and digest != _digest(assemble(source, version)):
        found.append(f"the SQL has changed since {version} was released: "
                     "raise default_version in schemaevo.control")
    return found


def freeze(source: Path) -> Path:
    """Record this version's install script as released, and return its path.

    Update scripts are not recorded. Each release assembles its own.
    """
    version = control(source, "default_version")
    name = _frozen_name(version)
    if name in _checksums(source):
        raise ValueError(f"{version} has already been released")
    if found := violations(source):
        raise ValueError("\n".join(found))
    script = assemble(source, version)
    (source / name).write_bytes(script)
    with open(source / LIST, "a") as checksums:
        checksums.write(f"{_digest(script)}  {name}\n")
    return source / name
