"""Released scripts, which may never change: databases were made from them."""

import hashlib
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


def install_script(source: Path) -> bytes:
    return b"".join(part.read_bytes()
                    for part in sorted(source.glob("sql/install/*.sql")))


def released_versions(source: Path) -> dict[str, Path]:
    """Each one's install script."""
    return {Path(name).stem.partition("--")[2]: source / name
            for name in _checksums(source) if name.startswith("sql/released/")}


def violations(source: Path) -> list[str]:
    checksums = _checksums(source)
    found = [f"{name} was released, and has changed or gone"
             for name, digest in checksums.items()
             if not (source / name).exists()
             or _digest((source / name).read_bytes()) != digest]
    version = control(source, "default_version")
    digest = checksums.get(_frozen_name(version))
    if digest and digest != _digest(install_script(source)):
        found.append(f"sql/install/ has changed since {version} was released: "
                     "raise default_version, and write an update script")
    return found


def freeze(source: Path) -> Path:
    """Record this version's install script, and the updates that reach it."""
    version = control(source, "default_version")
    listed = _checksums(source)
    if _frozen_name(version) in listed:
        raise ValueError(f"{version} has already been released")
    frozen = source / _frozen_name(version)
    frozen.write_bytes(install_script(source))
    with open(source / LIST, "a") as checksums:
        for script in [frozen, *sorted(source.glob("sql/updates/*.sql"))]:
            name = str(script.relative_to(source))
            if name not in listed:
                checksums.write(f"{_digest(script.read_bytes())}  {name}\n")
    return frozen
