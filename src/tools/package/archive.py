"""The source archive for PGXN."""

import json
import subprocess
import zipfile
from pathlib import Path

from harness.versions import SUPPORTED

from . import control, maintainer


def _meta(source: Path) -> dict[str, object]:
    version = control(source, "default_version")
    abstract = control(source, "comment")
    return {
        "name": "schemaevo",
        "abstract": abstract,
        "version": version,
        "maintainer": maintainer(),
        "license": "postgresql",
        "provides": {"schemaevo": {
            "abstract": abstract, "file": "schemaevo.control",
            "docfile": "README.md", "version": version}},
        "prereqs": {"runtime": {"requires": {
            "PostgreSQL": f"{SUPPORTED[0]}.0.0", "plpgsql": 0}}},
        "no_index": {"directory": ["expected", "sql", "test"]},
        "tags": ["ddl", "event trigger", "migration", "schema evolution"],
        "meta-spec": {"version": "1.0.0"},
    }


def _add(archive: zipfile.ZipFile, name: str, content: bytes,
         executable: bool = False) -> None:
    """Without a time, so that the same sources give the same archive."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (0o100755 if executable else 0o100644) << 16
    archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def make_archive(source: Path, folder: Path) -> Path:
    """Of the files that git tracks, as they are in the working tree."""
    if not (source / ".git").exists():
        raise ValueError("an archive can only be made from a git checkout")
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=source,
                                      text=True).split("\0")[:-1]
    top = "schemaevo-" + control(source, "default_version")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{top}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        _add(archive, f"{top}/META.json",
             json.dumps(_meta(source), indent=2).encode() + b"\n")
        for name in tracked:
            file = source / name
            _add(archive, f"{top}/{name}", file.read_bytes(),
                 executable=bool(file.stat().st_mode & 0o100))
    return path
