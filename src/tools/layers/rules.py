"""The rules that the modules keep.

- A module uses only itself and the modules below it: their headers, C
  functions and SQL objects. Peers do not use each other.
- A stored table is named only by the module that creates it. A few may be read
  from above, and the module "dump" reads them all. No module writes to
  another's table or view.
- Server hooks and event triggers are only in src/hooks.c and in the SQL module
  "hooks".
- The client programs in src/bin use only public SQL.
- Each function, internal object or C symbol that is named exists.

A message or a COMMENT may point the user to any public name.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .facts import SCHEMA, Facts, Use, read_c, read_sql

HOOKS_MODULE = "hooks"
HOOKS_FILE = Path("src/hooks.c")
DUMP_MODULE = "dump"
CLIENTS = "bin"
NOT_CHECKED = "tools"

Finding = tuple[int, str]  # a line and a message


class Layers:
    """The order of the modules: lowest first, with peers joined by "+"."""

    def __init__(self, layers: Sequence[str]) -> None:
        self.height = {module: height for height, layer in enumerate(layers)
                       for module in layer.split("+")}

    def objection(self, user: str, used: str) -> str | None:
        """Why one module may not use another, or None if it may."""
        if used == user or self.height[used] < self.height[user]:
            return None
        if self.height[used] == self.height[user]:
            return f"{used}, a peer of {user}"
        return f"{used}, which is above {user}"


class Violation(NamedTuple):
    path: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}"


@dataclass
class File:
    path: Path  # from the top of the tree
    module: str
    facts: Facts


class SqlObject(NamedTuple):
    kind: str
    module: str


def _read_files(root: Path) -> Iterator[File]:
    """The files directly in src/ load the library, so they are at the top."""
    for path in sorted(root.glob("src/**/*.[ch]")):
        name = path.relative_to(root)
        module = name.parts[1] if len(name.parts) > 2 else HOOKS_MODULE
        if module != NOT_CHECKED:
            yield File(name, module, read_c(path.read_text("utf-8")))
    for path in sorted(root.glob("sql/tables/*.sql")):
        yield File(path.relative_to(root), path.stem,
                   read_sql(path.read_text("utf-8")))
    for path in sorted(root.glob("sql/functions/*/*.sql")):
        yield File(path.relative_to(root), path.parent.name,
                   read_sql(path.read_text("utf-8")))


class Checker:
    """Knows which module defines each thing, and judges a file by that."""

    def __init__(self, root: Path, files: Sequence[File], layers: Layers,
                 readable: Collection[str]) -> None:
        self.root = root
        self.layers = layers
        self.readable = readable
        self.headers: dict[Path, str] = {}
        self.functions: dict[str, str] = {}
        self.objects: dict[str, SqlObject] = {}
        for file in files:
            if file.module not in layers.height:
                continue
            self.headers[(root / file.path).resolve()] = file.module
            for function in file.facts.functions:
                self.functions[function.name] = file.module
            for name, _, kind in file.facts.objects:
                self.objects.setdefault(name, SqlObject(kind, file.module))

    def check(self, file: File) -> Iterator[Finding]:
        """All that is wrong with one file."""
        if file.module == CLIENTS:
            yield from self._client(file)
        elif file.module not in self.layers.height:
            yield 1, f'"{file.module}" is not one of the layers'
        else:
            yield from self._c_dependencies(file)
            yield from self._definitions(file)
            yield from self._hooks(file)
            for use in file.facts.uses:
                if problem := self._judge_use(file.module, use):
                    yield use.line, problem

    def _included(self, file: File) -> Iterator[tuple[str, int, str]]:
        """The name, line and module of each header that is the extension's."""
        for name, line in file.facts.includes:
            for folder in (self.root / file.path.parent, self.root / "src"):
                if module := self.headers.get((folder / name).resolve()):
                    yield name, line, module
                    break

    def _client(self, file: File) -> Iterator[Finding]:
        for name, line, _ in self._included(file):
            yield line, f'a client program includes "{name}"'
        for use in file.facts.uses:
            if use.must_exist and use.name.startswith("_"):
                yield use.line, (f"a client program names {SCHEMA}.{use.name},"
                                 " which is internal")

    def _c_dependencies(self, file: File) -> Iterator[Finding]:
        for name, line, module in self._included(file):
            if why := self.layers.objection(file.module, module):
                yield line, f'"{name}" belongs to {why}'
        for name, line in file.facts.declared + file.facts.bound:
            module = self.functions.get(name, file.module)
            if why := self.layers.objection(file.module, module):
                yield line, f"C function {name} belongs to {why}"
        for name, line in file.facts.bound:
            if name not in self.functions:
                yield line, f"C function {name} is not defined"

    def _definitions(self, file: File) -> Iterator[Finding]:
        for name, line, _ in file.facts.objects:
            owner = self.objects[name].module
            if owner != file.module:
                yield line, f"{SCHEMA}.{name} is also defined in {owner}"

    def _hooks(self, file: File) -> Iterator[Finding]:
        if file.path.suffix == ".sql":
            home = f"the SQL module {HOOKS_MODULE}"
            is_home = file.module == HOOKS_MODULE
        else:
            home, is_home = str(HOOKS_FILE), file.path == HOOKS_FILE
        if not is_home:
            for name, line in file.facts.hooks:
                yield line, f"{name} belongs in {home}"

    def _judge_use(self, module: str, use: Use) -> str | None:
        if use.name not in self.objects:
            if use.must_exist:
                return f"{SCHEMA}.{use.name} is not defined"
            return None
        kind, owner = self.objects[use.name]
        if owner == module or (use.is_prose and not use.name.startswith("_")):
            return None
        what = f"{kind} {SCHEMA}.{use.name}"
        if why := self.layers.objection(module, owner):
            return f"{what} belongs to {why}"
        if (kind in ("table", "sequence") and use.name not in self.readable
                and module != DUMP_MODULE):
            return f"{what} may be named only by its owner, {owner}"
        if use.is_write:
            return f"{what} may be written only by its owner, {owner}"
        return None


def violations(root: Path, layers: Layers,
               readable: Collection[str] = ()) -> list[Violation]:
    """Every breach of the rules in a source tree, in order of place."""
    files = list(_read_files(root))
    if not files:
        return [Violation(root, 1, "there are no sources here")]
    checker = Checker(root, files, layers, readable)
    return sorted({Violation(file.path, line, message) for file in files
                   for line, message in checker.check(file)})
