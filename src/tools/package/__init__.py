"""What a release is made of: the archive, the package and frozen scripts."""

import os
import re
from pathlib import Path


def maintainer() -> str:
    """A name and an address: the project's, or those in MAINTAINER."""
    return os.environ.get("MAINTAINER") or (
        "Schemaevo maintainers "
        "<maintainers@users.noreply.schemaevo.example>")


def control(source: Path, name: str) -> str:
    """A quoted value in the extension's control file."""
    text = (source / "schemaevo.control").read_text()
    value: str = re.findall(rf"^{name} = '(.*)'$", text, re.MULTILINE)[0]
    return value
