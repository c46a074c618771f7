"""Real earlier releases, built from the project's own history."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import Installation, build
from harness.build import SOURCE

COMMITS = {"0.1.0": "1f7d9c508b7160e0df367c87a942868423dc45e6"}


def _source_of(version: str) -> Path:
    """Unpacked once, under .build/, where its objects are kept too."""
    commit = COMMITS[version]
    folder = SOURCE / ".build" / f"release-{commit[:12]}"
    folder.parent.mkdir(exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder
        git = ["git", "-C", str(SOURCE)]
        if not shutil.which("git") or subprocess.run(
                [*git, "cat-file", "-e", commit],
                stderr=subprocess.DEVNULL).returncode:
            pytest.skip(
                f"{version} is built from commit {commit[:7]}, which is not "
                "in this checkout: use a git clone with the whole history")
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        subprocess.run(
            ["tar", "-xC", partial], check=True,
            input=subprocess.check_output([*git, "archive", commit]))
        return partial.rename(folder)


def install_release(version: str, installation: Installation) -> None:
    """Add a release to a stock installation, or skip the test."""
    source = _source_of(version)
    # It is not the code under test, so the quickest build will do.
    build.make(installation.pg_config, "install",
               f"DESTDIR={installation.root}", flags="-O0 -g0 -w",
               source=source)
    script = f"schemaevo--{version}.sql"
    assert ((installation.sharedir / "extension" / script).read_bytes()
            == (SOURCE / "sql/released" / script).read_bytes())
