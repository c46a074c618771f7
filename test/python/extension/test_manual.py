"""Every SQL example in the manual runs, and every link in it leads somewhere.

A page's sql blocks run in order, as a superuser, on a server of their own. A
block whose last statement is meant to fail has <!-- fails: SQLSTATE --> above.
A text block right after a sql block shows lines that psql must print for it.
"""

import re
import textwrap

import pytest

from harness import Server
from harness.build import SOURCE
from harness.script import Block, ScriptError, run_blocks

PAGES = sorted(str(path.relative_to(SOURCE)) for pattern in
               ("README.md", "docs/**/*.md") for path in SOURCE.glob(pattern))

# Their examples need two servers, and have tests of their own.
TWO_SERVERS = ("docs/pipelines.md", "docs/plain-sources.md")

FENCE = re.compile(r"^(?P<notes>(?: *<!--.*-->\n)*) *```(?P<language>.*)\n"
                   r"(?P<text>(?:.*\n)*?) *```$", re.MULTILINE)


def shown_after(page, fence):
    """The lines of the text block that comes next, with no prose between."""
    following = FENCE.match(page, fence.end() + len("\n\n"))
    if not following or following["language"] != "text":
        return []
    return lines_of(following["text"])


def lines_of(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def run_examples(server, blocks):
    """The lines that a block shows must be printed whole, and in order."""
    for block, output in zip(blocks, run_blocks(server, blocks), strict=True):
        printed = iter(lines_of(output))
        if not all(line in printed for line in block.shows):
            raise ScriptError(f"{block.place}: printed other lines:\n{output}")


def examples(name, page):
    blocks = []
    for fence in FENCE.finditer(page):
        if fence["language"].strip().lower() == "sql":
            line = page.count("\n", 0, fence.start("text"))
            fails = re.search(r"fails: (\w+)", fence["notes"])
            blocks.append(Block(f"{name}:{line}",
                                textwrap.dedent(fence["text"]),
                                fails and fails[1],
                                shown_after(page, fence)))
    return blocks


def examples_in(name):
    return examples(name, (SOURCE / name).read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", [
    name for name in PAGES if name not in TWO_SERVERS and examples_in(name)])
def test_examples_run(installation, name):
    blocks = examples_in(name)
    with Server(installation) as server:
        if not any(re.search(r"^CREATE EXTENSION schemaevo\b", block.sql, re.M)
                   for block in blocks):
            server.sql("CREATE EXTENSION schemaevo")
        run_examples(server, blocks)
        assert not server.faults()


def test_a_wrong_example_is_noticed(server):
    for note, sql, complaint in (
        ("", "SELECT 1 / 0;", "page:2: failed"),
        ("<!-- fails: 22012 -->", "SELECT 1;", "SQLSTATE 00000, not 22012"),
        ("<!-- fails: SE001 -->", "SELECT 1 / 0;", "22012, not SE001"),
        ("<!-- fails: 22012 -->", "SELEC; SELECT 1 / 0;", "before its last"),
    ):
        with pytest.raises(ScriptError, match=complaint):
            list(run_blocks(
                server, examples("page", f"{note}\n```sql\n{sql}\n```\n")))


@pytest.mark.parametrize("shown, complaint", [
    ("3", 'did not show "3"'),
    ("2\n10", "printed other lines"),
    ("0", "printed other lines"),
])
def test_wrong_output_is_noticed(server, shown, complaint):
    page = "```sql\nVALUES (10), (2);\n```\n\n```text\n{}\n```\n"
    run_examples(server, examples("page", page.format("10\n2")))
    with pytest.raises(ScriptError, match=complaint):
        run_examples(server, examples("page", page.format(shown)))


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)}


def test_links_lead_somewhere():
    broken = []
    for name in PAGES:
        page = SOURCE / name
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or anchor and anchor not in anchors(target):
                broken.append(f"{name}: {link}")
    assert broken == []
