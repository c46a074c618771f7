"""The code that the manual shows, for tests to run as it is written."""

import re

from harness.build import SOURCE


def recipes(page: str, heading: str, language: str) -> list[str]:
    """The blocks in one language between a page's heading and the next."""
    text = (SOURCE / "docs" / page).read_text(encoding="utf-8")
    [section] = [part for part in re.split(r"(?m)^##+ ", text)
                 if part.startswith(heading + "\n")]
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", section)


def recipe(page: str, heading: str, language: str) -> str:
    """The only such block."""
    [block] = recipes(page, heading, language)
    return block
