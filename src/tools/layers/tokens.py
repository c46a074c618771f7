"""Splits C and SQL into words, strings and punctuation, less the comments."""

import re
from typing import Literal, NamedTuple


class Token(NamedTuple):
    kind: Literal["word", "string", "mark"]
    text: str  # of a string, without its quotes
    line: int


_C = re.compile(r"""
      /\*.*?\*/ | //[^\n]* | '(?:\\.|[^'\\])*'
    | "(?P<string>(?:\\.|[^"\\])*)"
    | (?P<word>\w+)
    | (?P<mark>->|[=!<>]=|\S)
""", re.VERBOSE | re.DOTALL)

_SQL = re.compile(r"""
      /\*.*?\*/ | --[^\n]* | ^\\[^\n]*
    | (?P<body>(?P<tag>\$(?:[a-z_]\w*)?\$)(?P<inside>.*?)(?P=tag))
    | E'(?P<escaped>(?:\\.|''|[^'\\])*)'
    | '(?P<string>(?:''|[^'])*)'
    | "(?P<quoted>[^"]*)"
    | (?P<word>\w+)
    | (?P<mark>\S)
""", re.VERBOSE | re.DOTALL | re.IGNORECASE | re.MULTILINE)


def c_tokens(source: str) -> list[Token]:
    """Adjacent string literals are one token, as they are to a compiler.

    A header's name is a string, also where it is written in angle brackets.
    """
    source = re.sub(r"(#[ \t]*include[ \t]*)<(.*?)>", r'\1"\2"', source)
    tokens: list[Token] = []
    line, counted = 1, 0
    for match in _C.finditer(source):
        line += source.count("\n", counted, match.start())
        counted = match.start()
        if match["string"] is not None:
            text = re.sub(r"\\[nt]", " ", match["string"])
            if tokens and tokens[-1].kind == "string":
                tokens[-1] = tokens[-1]._replace(text=tokens[-1].text + text)
            else:
                tokens.append(Token("string", text, line))
        elif match["word"]:
            tokens.append(Token("word", match["word"], line))
        elif match["mark"]:
            tokens.append(Token("mark", match["mark"], line))
    return tokens


def sql_tokens(source: str, line: int = 1) -> list[Token]:
    """Words come in lower case. Text between dollar quotes is read as SQL."""
    tokens: list[Token] = []
    counted = 0
    for match in _SQL.finditer(source):
        line += source.count("\n", counted, match.start())
        counted = match.start()
        kind = match.lastgroup
        if kind == "body":
            tokens += sql_tokens(match["inside"], line)
        elif kind in ("string", "escaped"):
            tokens.append(Token("string", match[kind], line))
        elif kind == "quoted":
            tokens.append(Token("word", match[kind], line))
        elif kind == "word":
            tokens.append(Token("word", match[kind].lower(), line))
        elif kind == "mark":
            tokens.append(Token("mark", match[kind], line))
    return tokens


def text_tokens(string: Token) -> list[Token]:
    """The words and marks in a string, which may be SQL, part of it, or prose.

    Quotes are passed over, since part of a statement need not balance them.
    """
    tokens = []
    for offset, text in enumerate(string.text.lower().split("\n")):
        for word, mark in re.findall(r"(\w+)|([^\s'\"\\])", text):
            tokens.append(Token("word" if word else "mark", word or mark,
                                string.line + offset))
    return tokens
