"""What a release is made of: the archive, the package and frozen scripts."""

import re
from pathlib import Path


def control(source: Path, name: str) -> str:
    """A quoted value in the extension's control file."""
    text = (source / "schemaevo.control").read_text()
    value: str = re.findall(rf"^{name} = '(.*)'$", text, re.MULTILINE)[0]
    return value
