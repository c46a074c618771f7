"""Reads what one C or SQL file defines, and what it uses."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .tokens import Token, c_tokens, sql_tokens, text_tokens

SCHEMA = "schemaevo"

_WRITES = (("insert", "into"), ("update",), ("delete", "from"),
           ("merge", "into"), ("truncate",), ("truncate", "table"))
_OBJECT_KINDS = ("table", "sequence", "view", "type", "domain", "function",
                 "procedure", "aggregate")
_MESSAGE_CALLS = ("errmsg", "errdetail", "errhint", "errcontext", "elog")
_EVENT_TRIGGER_WORDS = ("EventTriggerData", "CALLED_AS_EVENT_TRIGGER")

# A message that is built apart from its ereport or RAISE, such as
# "See schemaevo.status().", has an ordinary word before the name.
_IN_A_SENTENCE = re.compile(rf"[a-z][.;:]? {SCHEMA}\.\w")
_IN_A_QUERY = re.compile(r"\b(SELECT|FROM|JOIN|WHERE|CALL|EXECUTE|SET)\b"
                         rf"|\b(select|from|join|call) {SCHEMA}\.")


class Named(NamedTuple):
    name: str
    line: int


class Definition(NamedTuple):
    name: str
    line: int
    kind: str


class Use(NamedTuple):
    """A name that may be that of one of the extension's SQL objects."""

    name: str
    line: int
    must_exist: bool  # it can't be a setting, a variable or an alias's column
    is_write: bool
    is_prose: bool  # in a message or a COMMENT, and so never run


@dataclass
class Facts:
    objects: list[Definition] = field(default_factory=list)  # in SQL
    functions: list[Named] = field(default_factory=list)  # in C, not static
    uses: list[Use] = field(default_factory=list)
    includes: list[Named] = field(default_factory=list)
    declared: list[Named] = field(default_factory=list)  # C prototypes
    bound: list[Named] = field(default_factory=list)  # C symbols, by SQL
    hooks: list[Named] = field(default_factory=list)  # and event triggers


def _ends_with(tokens: list[Token], end: int, *texts: str) -> bool:
    """Whether the tokens just before tokens[end] are these."""
    before = tokens[max(end - len(texts), 0):end]
    return tuple(token.text for token in before) == texts


def _is_written(tokens: list[Token], start: int) -> bool:
    if _ends_with(tokens, start, "only"):
        start -= 1
    return any(_ends_with(tokens, start, *words) for words in _WRITES)


def _use_at(tokens: list[Token], at: int, is_prose: bool) -> list[Use]:
    """Internal names start with an underscore, and count without a schema."""
    kind, name, line = tokens[at]
    if kind != "word" or name == "_":
        return []
    if _ends_with(tokens, at, SCHEMA, "."):
        must_exist = (name.startswith("_")
                      or _ends_with(tokens, at + 2, name, "("))
        return [Use(name, line, must_exist, _is_written(tokens, at - 2),
                    is_prose)]
    if name.startswith("_") and not _ends_with(tokens, at, "."):
        return [Use(name, line, False, _is_written(tokens, at), is_prose)]
    return []


def _uses_in_string(string: Token, is_prose: bool) -> list[Use]:
    is_prose = is_prose or bool(_IN_A_SENTENCE.search(string.text)
                                and not _IN_A_QUERY.search(string.text))
    tokens = text_tokens(string)
    return [use for at in range(len(tokens))
            for use in _use_at(tokens, at, is_prose)]


def read_sql(source: str) -> Facts:
    """The facts of a file under sql/tables or sql/functions."""
    facts = Facts()
    tokens = sql_tokens(source)
    is_prose = False  # the strings of the present statement
    for at, token in enumerate(tokens):
        if token.kind == "string":
            facts.uses += _uses_in_string(token, is_prose)
            if _ends_with(tokens, at, "MODULE_PATHNAME", ","):
                facts.bound.append(Named(token.text, token.line))
            continue
        facts.uses += _use_at(tokens, at, False)
        if token.text == ";":
            is_prose = False
        elif token.text == "raise" or _ends_with(tokens, at, "comment", "on"):
            is_prose = True
        elif (_ends_with(tokens, at + 1, "event", "trigger")
              or _ends_with(tokens, at + 1, "returns", "event_trigger")):
            facts.hooks.append(Named("an event trigger", token.line))
        elif token.text in _OBJECT_KINDS and any(
                _ends_with(tokens, at, word)
                for word in ("create", "replace", "unlogged")):
            if _ends_with(tokens, at + 3, SCHEMA, "."):
                facts.objects.append(
                    Definition(tokens[at + 3].text, token.line, token.text))
    return facts


def _after_parentheses(tokens: list[Token], opening: int) -> str:
    depth = 0
    for at in range(opening, len(tokens) - 1):
        if tokens[at].kind == "mark":
            depth += {"(": 1, ")": -1}.get(tokens[at].text, 0)
        if depth == 0:
            return tokens[at + 1].text
    return ""


def _read_functions(tokens: list[Token], facts: Facts) -> None:
    """Finds the definitions and prototypes of functions with linkage."""
    depth = 0
    is_static = is_extern = False
    for at, (kind, text, line) in enumerate(tokens):
        if kind == "mark" and text in "{};":
            depth += {"{": 1, "}": -1}.get(text, 0)
            is_static = is_extern = False
        elif kind == "word":
            is_static |= text == "static"
            is_extern |= text == "extern"
            if (is_static or (depth > 0 and not is_extern)
                    or not _ends_with(tokens, at + 2, text, "(")):
                continue
            if _after_parentheses(tokens, at + 1) == "{":
                facts.functions.append(Named(text, line))
            else:
                facts.declared.append(Named(text, line))


def _read_hooks(tokens: list[Token], facts: Facts) -> None:
    """A server hook is a variable NAME_hook that is set, and is not ours."""
    assigned, ours = [], set()
    for at, (kind, text, line) in enumerate(tokens[:-1]):
        if kind != "word":
            continue
        before = tokens[at - 1]
        if text in _EVENT_TRIGGER_WORDS:
            facts.hooks.append(Named("an event trigger", line))
        elif text.endswith("_hook") and before.text not in (".", "->"):
            if before.kind == "word" and before.text not in ("else", "return"):
                ours.add(text)
            elif tokens[at + 1].text == "=":
                assigned.append(Named(text, line))
    facts.hooks += [hook for hook in assigned if hook.name not in ours]


def _read_string(string: Token, calls: list[str], facts: Facts) -> None:
    """"calls" has the functions that it is an argument of, outermost first."""
    is_prose = any(call.startswith(_MESSAGE_CALLS) for call in calls)
    uses = _uses_in_string(string, is_prose)
    if calls[-1:] == ["store_insert"]:
        uses = [use._replace(is_write=True) for use in uses]
    facts.uses += uses


def read_c(source: str) -> Facts:
    """The facts of a C file or header."""
    facts = Facts()
    tokens = c_tokens(source)
    calls: list[str] = []
    for at, token in enumerate(tokens):
        if token.kind == "string":
            if _ends_with(tokens, at, "#", "include"):
                facts.includes.append(Named(token.text, token.line))
            else:
                _read_string(token, calls, facts)
        elif token.text == "(":
            calls.append(tokens[at - 1].text)
        elif token.text == ")" and calls:
            calls.pop()
    _read_functions(tokens, facts)
    _read_hooks(tokens, facts)
    return facts
