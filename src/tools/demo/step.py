"""Read a step file into paragraphs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.script import Block


@dataclass
class Paragraph:
    block: Block
    story: list[str]
    role: str
    server: str
    session: str
    quiet: bool
    waits: bool
    resumes: bool


def _split(text: str) -> Iterator[tuple[int, list[str]]]:
    """At blank lines, other than those within dollar quotes."""
    lines: list[str] = []
    quote = None
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        if line.strip() or quote:
            lines.append(line)
            for tag in re.findall(r"\$(?:[A-Za-z_]\w*)?\$", line):
                quote = None if tag == quote else quote or tag
        elif lines:
            yield number - len(lines), lines
            lines = []
    if quote:
        raise ValueError(f"unterminated dollar quote {quote}")


def read_step(path: Path) -> list[Paragraph]:
    paragraphs = []
    role, server, session = "dba", "source", ""
    for number, lines in _split(path.read_text(encoding="utf-8")):
        story, shows, fails, flags = [], [], None, set()
        while lines and lines[0].startswith("--"):
            comment = lines.pop(0)[2:].strip()
            word, _, value = comment.partition(": ")
            if word == "as":
                role = value
            elif word == "on":
                server = value
            elif word == "session":
                session = value
            elif word == "fails":
                fails = value
            elif word == "shows":
                shows.append(value)
            elif comment in ("quiet", "waits", "resumes"):
                flags.add(comment)
            else:
                story.append(comment)
        block = Block(f"{path.name}:{number}", "\n".join(lines), fails, shows)
        paragraphs.append(Paragraph(
            block, story, role, server, session, quiet="quiet" in flags,
            waits="waits" in flags, resumes="resumes" in flags))
    return paragraphs
