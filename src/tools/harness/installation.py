"""A private copy of a server installation, with this build added to it.

PostgreSQL finds its libraries and extensions relative to its programs, so a
copy serves without root and leaves the machine's own installation alone.
"""

import os
import shutil
import tempfile
from pathlib import Path

from . import build, sanitize, versions
from .build import SOURCE

__all__ = ["SOURCE", "Installation"]


class Installation:
    """With source=None it is stock, for a test to install into."""

    def __init__(self, pg_config: str | None = None,
                 source: Path | None = SOURCE) -> None:
        self.pg_config = pg_config or os.getenv("PG_CONFIG") or "pg_config"
        sanitized = bool(os.environ.get("SCHEMAEVO_SANITIZE"))
        self.server_env: dict[str, str] = {}
        self.root = Path(tempfile.mkdtemp(prefix="schemaevo-install-"))
        self.root.chmod(0o755)
        umask = os.umask(0o022)
        try:
            self.major = versions.major_of(self.pg_config)
            self.bindir = self._mirror("bindir")
            self.pkglibdir = self._mirror("pkglibdir")
            self.sharedir = self._mirror("sharedir")
            self._copy_programs()
            self._lend_pgtap()
            if sanitized:
                self.server_env = sanitize.env(self.pg_config, self.root)
            if source:
                build.make(
                    self.pg_config, "install", f"DESTDIR={self.root}",
                    flags=sanitize.FLAGS if sanitized else None,
                    source=source)
        except BaseException:
            self.remove()
            raise
        finally:
            os.umask(umask)

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def setting(self, name: str) -> str:
        return versions.setting(self.pg_config, name)

    def has_extension(self, name: str) -> bool:
        return (self.sharedir / "extension" / f"{name}.control").exists()

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def _mirror(self, setting: str) -> Path:
        """Link to every file but ours, which would be overwritten."""
        original = Path(self.setting(setting))
        mirror = self.root / original.relative_to("/")
        shutil.copytree(
            original,
            mirror,
            copy_function=os.symlink,
            ignore=shutil.ignore_patterns("schemaevo*", "bitcode"),
            dirs_exist_ok=True,
        )
        return mirror

    def _copy_programs(self) -> None:
        """These resolve links before they look for their neighbours."""
        for name in ("postgres", "initdb", "pg_ctl", "pg_upgrade"):
            program = self.bindir / name
            original = program.resolve()
            program.unlink()
            shutil.copy(original, program)
            if (original.parents[1] / "conda-meta").is_dir():
                self._relocate(program)

    def _relocate(self, program: Path) -> None:
        """Conda's builds use only the paths that it wrote into them.

        It pads those with zeros, which leaves room for the copy's own.
        """
        content = program.read_bytes()
        for mirror in (self.pkglibdir, self.sharedir):
            new = bytes(mirror) + b"\0"
            old = new.removeprefix(bytes(self.root)).ljust(len(new), b"\0")
            content = content.replace(old, new)
        program.write_bytes(content)

    def _lend_pgtap(self) -> None:
        if not self.has_extension("pgtap"):
            for path in versions.debian_pgtap():
                (self.sharedir / "extension" / path.name).symlink_to(path)
