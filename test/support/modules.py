"""Build a C module that a test loads into its server."""

import os
import subprocess
from pathlib import Path

from harness import Installation
from harness.versions import build_path


def compile_module(installation: Installation, source: Path) -> str:
    """Returns the library's path, which is in the installation's $libdir."""
    library = installation.pkglibdir / source.with_suffix(".so").name
    subprocess.run(
        [installation.setting("cc").split()[0], "-std=gnu17", "-shared",
         "-fPIC", "-D_GNU_SOURCE", "-o", library,
         "-I", installation.setting("includedir-server"), source],
        env={**os.environ, "PATH": build_path(installation.pg_config)},
        check=True, umask=0o022)
    return str(library)
