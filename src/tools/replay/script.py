"""Cut an SQL script into statements, where psql would."""

import re
from dataclasses import dataclass
from typing import Iterator

_TOKEN = re.compile(
    r"""
      (?P<blank>   \s+ | --[^\n]* )
    | (?P<comment> /\* )
    | (?P<quoted>  [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
                 | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?P=tag) )
    | (?P<word>    [^\W\d][\w$]* )
    | (?P<command> \\[^;:\n][^\n]* )
    | (?P<other>   . )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_COPY_IN = re.compile(r"\\?copy\b.*\bfrom\s+stdin\b", re.I | re.DOTALL)
_COPY_END = re.compile(r"^\\\.$", re.MULTILINE)


@dataclass(frozen=True)
class Statement:
    line: int
    text: str
    copy_data: str | None = None  # the lines after a COPY FROM STDIN

    @property
    def is_psql_command(self) -> bool:
        return self.text.startswith("\\")


def _comment_end(script: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(script, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(script)


def _next_span(script: str, position: int) -> tuple[int, int]:
    """The bounds of the next statement or psql command; empty at the end."""
    start = None
    depth = 0  # of parentheses, and of blocks in a BEGIN ATOMIC body
    in_body = False
    previous = ""
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["comment"]:
            position = _comment_end(script, token.start())
            continue
        if token["blank"] or (start is None and token[0] == ";"):
            continue
        if token["command"]:
            return token.span() if start is None else (start, token.start())
        if start is None:
            start = token.start()
        word = token[0].lower()
        if (previous, word) == ("begin", "atomic"):
            in_body = True
            depth += 1
        elif word == "(" or (in_body and word == "case"):
            depth += 1
        elif word == ")" or (in_body and word == "end"):
            depth = max(depth - 1, 0)
        elif word == ";" and depth == 0:
            break
        previous = word
    return (position if start is None else start), position


def split(script: str) -> Iterator[Statement]:
    line = 1
    counted = position = 0
    while True:
        start, position = _next_span(script, position)
        if start == position:
            return
        line += script.count("\n", counted, start)
        counted = start
        text = script[start:position].strip()
        data = None
        if _COPY_IN.match(text):
            end = _COPY_END.search(script, position)
            data = ""
            if end:
                data = script[position:end.start()].partition("\n")[2]
                position = end.end()
        yield Statement(line, text, data)
