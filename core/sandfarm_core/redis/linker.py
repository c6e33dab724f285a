"""Joins Lua modules into one script, since Redis has no `require`.

A module imports with `local timers = require('sandboxes.timers')`, which names a file of this package, and exports
with a final `return {name = name}`. Redis runs the whole of a script on each call, so one holds only what it needs,
and a module is run only when one of its members is first used.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
CONSTANTS = "redis.constants"  # the one module that is not a file: Python gives its values

_IMPORT = re.compile(r"^local (\w+) = require\('([\w.]+)'\)$", re.MULTILINE)
_EXPORTS = re.compile(r"^return \{(.*)\}\s*\Z", re.MULTILINE | re.DOTALL)
_COMMENT_OR_STRING = re.compile(r"""--.*|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\"""")
_MEMBER = re.compile(r"(function )?(?<!\w)(?<!\w\.)(\w+)\.(\w+)( =(?!=))?")
_OWNER = re.compile(rf"{_COMMENT_OR_STRING.pattern}|(?<!\w)(?<!\w\.)(\w+)(?=\.\w)")
_PLACE_IN_SCRIPT = re.compile(r"@?user_script: ?(\d+)")


class LinkError(Exception):
    pass


@dataclass(frozen=True)
class Member:
    """One `owner.name` in the code."""

    line: int
    owner: str
    name: str
    is_assigned: bool


@dataclass(frozen=True)
class Module:
    file: str
    text: str
    imports: dict[str, str]  # a local's name to the module that it stands for
    exports: set[str]
    members: list[Member]


@dataclass(frozen=True)
class Script:
    text: str
    files: list[tuple[int, str]]  # each after the number of the script's lines that precede it

    def locate(self, message: str) -> str:
        """Turn the script's line numbers in an error message into files and their lines."""

        def place(match: re.Match[str]) -> str:
            offset, file = self.files[bisect_right(self.files, int(match[1]) - 1, key=lambda each: each[0]) - 1]
            return f"{file}:{int(match[1]) - offset}"

        return _PLACE_IN_SCRIPT.sub(place, message)


def link(main: Path, constants: Mapping[str, str | int], runner: str | None = None, root: Path = ROOT) -> Script:
    """The script returns what `main` does, or what the `run` of the module `runner` makes of that."""
    values = ", ".join(f"{name} = {json.dumps(value)}" for name, value in constants.items())
    linked: dict[str, Module] = {}  # each after those that it imports

    def add(name: str, module: Module, importers: tuple[str, ...]) -> None:
        for needed in module.imports.values():
            if needed in (chain := (*importers, name)):
                raise LinkError(f"modules require each other: {' > '.join(chain[chain.index(needed) :])} > {needed}")
            if needed not in linked:
                add(needed, find(needed, module), chain)
        if name != "main" and not _EXPORTS.search(module.text):
            raise LinkError(f"{module.file}: a module must end with `return {{...}}`")
        _check_members(module, linked)
        linked[name] = module

    def find(name: str, importer: Module) -> Module:
        if name == CONSTANTS:
            return _parse(CONSTANTS, f"return {{{values}}}")
        try:
            return read(root / f"{name.replace('.', '/')}.lua")
        except FileNotFoundError:
            raise LinkError(f"{importer.file}: there is no module {name}") from None

    add("main", read(main), ())
    if runner:
        add(runner, find(runner, linked["main"]), ())
    text, files = "local loaded = {} ", []
    for name, module in linked.items():
        files.append((text.count("\n"), module.file))
        text += _definition(name, module)
    result = f"{_variable(runner)}().run({_variable('main')}())" if runner else f"{_variable('main')}()"
    return Script(f"{text}return {result}", files)


@cache
def read(path: Path) -> Module:
    return _parse(f"{path.parent.name}/{path.name}", path.read_text())


@cache
def _parse(file: str, text: str) -> Module:
    code = _COMMENT_OR_STRING.sub("", text)
    imports, exports = dict(_IMPORT.findall(text)), _EXPORTS.search(code)
    if len(re.findall(r"\brequire\b", code)) != len(imports):
        raise LinkError(f"{file}: each import must be a line of its own: local NAME = require('FOLDER.FILE')")
    members = [
        Member(number, owner, name, bool(definition or assignment))
        for number, line in enumerate(code.split("\n"), 1)
        for definition, owner, name, assignment in _MEMBER.findall(line)
    ]
    names = set(re.findall(r"(\w+) =", exports[1] if exports else ""))
    return Module(file, text, imports, names, members)


def _check_members(module: Module, linked: Mapping[str, Module]) -> None:
    """luacheck sees one file at a time, so it cannot tell a misspelt export."""
    for member in module.members:
        if imported := module.imports.get(member.owner):
            if member.is_assigned:
                raise LinkError(f"{module.file}:{member.line}: only {imported} may set its {member.name}")
            if member.name not in linked[imported].exports:
                raise LinkError(f"{module.file}:{member.line}: {imported} does not export {member.name}")


def _definition(name: str, module: Module) -> str:
    """A function that runs the module once, and returns its exports. It keeps the module's lines as they are."""

    def use(match: re.Match[str]) -> str:
        return f"{_variable(module.imports[match[1]])}()" if match[1] in module.imports else match[0]

    body, variable = _OWNER.sub(use, _IMPORT.sub("", module.text)), _variable(name)
    if name == "main":
        return f"local function {variable}() {body}\nend\n"
    body = _EXPORTS.sub(rf"loaded['{name}'] = {{\1}} return loaded['{name}']", body)
    return f"local function {variable}() if loaded['{name}'] then return loaded['{name}'] end {body}\nend\n"


def _variable(module_name: str) -> str:
    return "__" + module_name.replace(".", "__")
