"""The binary package for one of Debian's servers."""

import email.utils
import gzip
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

from harness import build
from harness.versions import major_of, setting

from . import control, maintainer

CONTROL = """\
Package: {package}
Source: schemaevo
Version: {version}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {kilobytes}
Depends: postgresql-{major}, {libraries}
Section: database
Priority: optional
Description: {summary}
 An extension for PostgreSQL {major} that classifies each schema change, lets
 the safe ones run, holds the others for a decision, and keeps the data that
 they would destroy.
"""

CHANGELOG = """\
schemaevo ({version}) unstable; urgency=medium

  * Package this version for PostgreSQL {major}. See changelog.gz for more.

 -- {maintainer}  {date}
"""


def is_debians(pg_config: str) -> bool:
    return (setting(pg_config, "bindir")
            == f"/usr/lib/postgresql/{major_of(pg_config)}/bin")


def _files(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file())


def _add_manual(source: Path, folder: Path) -> None:
    for page in [*source.glob("README.md"), *source.glob("docs/*.md")]:
        copy = folder / page.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(page, copy)
    shutil.copyfile(source / "LICENSE", folder / "copyright")


def _add_changelogs(source: Path, folder: Path, version: str,
                    major: int) -> None:
    """The project's and the package's, under the names that Debian gives."""
    built = int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
    entry = CHANGELOG.format(
        version=version, major=major, maintainer=maintainer(),
        date=email.utils.format_datetime(
            datetime.fromtimestamp(built, timezone.utc)))
    for name, content in (
            ("changelog.gz", (source / "docs/changelog.md").read_bytes()),
            ("changelog.Debian.gz", entry.encode())):
        (folder / name).write_bytes(gzip.compress(content, mtime=0))


def _libraries(binaries: list[Path], scratch: Path) -> str:
    """dpkg-shlibdeps runs only beside a debian/control."""
    (scratch / "debian").mkdir()
    (scratch / "debian" / "control").touch()
    return subprocess.check_output(
        ["dpkg-shlibdeps", "-O", "--warnings=0", *binaries], cwd=scratch,
        text=True).strip().removeprefix("shlibs:Depends=")


def make_deb(source: Path, folder: Path, pg_config: str) -> Path:
    if not is_debians(pg_config):
        raise ValueError(f"{pg_config} is not that of a server installed "
                         "from Debian's packages; set PG_CONFIG")
    major = major_of(pg_config)
    package = f"postgresql-{major}-schemaevo"
    version = control(source, "default_version") + "-1"
    architecture = subprocess.check_output(
        ["dpkg", "--print-architecture"], text=True).strip()
    path = folder / f"{package}_{version}_{architecture}.deb"
    folder.mkdir(parents=True, exist_ok=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        build.make(pg_config, "install", f"DESTDIR={root}", flags="",
                   source=source)
        manual = root / "usr/share/doc" / package
        _add_manual(source, manual)
        _add_changelogs(source, manual, version, major)
        files = _files(root)
        binaries = [file for file in files
                    if file.read_bytes().startswith(b"\x7fELF")]
        subprocess.run(["strip", "--strip-unneeded", *binaries], check=True)

        (root / "DEBIAN").mkdir()
        (root / "DEBIAN/md5sums").write_text("".join(
            f"{hashlib.md5(file.read_bytes()).hexdigest()}  "
            f"{file.relative_to(root)}\n" for file in files))
        (root / "DEBIAN/control").write_text(CONTROL.format(
            package=package, version=version, architecture=architecture,
            major=major, summary=control(source, "comment"),
            maintainer=maintainer(),
            kilobytes=sum(file.stat().st_size for file in files) // 1024,
            libraries=_libraries(binaries, Path(scratch))))
        for name in ("postinst", "prerm"):
            script = root / "DEBIAN" / name
            script.write_text(Path(__file__).with_name(name).read_text()
                              .replace("@MAJOR@", str(major)))
            script.chmod(0o755)
        subprocess.run(["dpkg-deb", "--root-owner-group", "--build", root,
                        path], check=True, stdout=subprocess.DEVNULL)
    return path
