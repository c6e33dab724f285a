"""MkDocs's hook. It puts reference text from the code where a page says `<!-- generated: NAME -->`."""

import ast
import inspect
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, is_typeddict

import sandfarm
from sandfarm_api.app import ENDPOINTS
from sandfarm_api.openapi.document import openapi_document
from sandfarm_core import settings as settings_module

Json = dict[str, Any]
_NO_REAL_LIMIT = 1 << 30  # Such bounds only keep numbers in range.


def on_page_markdown(markdown: str, **_: object) -> str:
    writers = {"client": client, "commands": commands, "routes": routes, "settings": settings}
    return re.sub(r"(?m)^<!-- generated: (\w+) -->$", lambda found: "\n\n".join(writers[found[1]]()), markdown)


def _table(heads: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = [heads.split(", "), ["---"] * len(heads.split(", ")), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def settings() -> Iterator[str]:
    """A string after a field describes it, and a comment `# Section: NAME` before it begins a section."""
    source = inspect.getsource(settings_module.Settings)
    lines, defaults = source.splitlines(), settings_module.Settings()
    sections: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    for field, after in pairwise(definition.body):
        if not isinstance(field, ast.AnnAssign):
            continue
        name = ast.unparse(field.target)
        if not (isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)):
            raise ValueError(f"the setting {name} needs a string after it that describes it")
        section = re.findall(r"# Section: (.*)", "\n".join(lines[: field.lineno]))[-1]
        row = f"`{settings_module.variable(name)}`", _as_variable(getattr(defaults, name)), str(after.value.value)
        sections[section].append(row)
    for section, rows in sections.items():
        yield f"## {section}"
        yield _table("Variable, Default, Meaning", rows)


def _as_variable(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_as_variable, value))
    text = json.dumps(value).strip('"').removesuffix(".0")
    return text and f"`{text}`"


def commands() -> Iterator[str]:
    argv = [sys.executable, "-m", "typer", "sandfarm_cli.app", "utils", "docs", "--name", "sandfarm"]
    text = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout
    yield re.sub(r"(?m)^(# .*|\* `(-h, )?--help`.*)\n", "", text)  # The page has its own title, and says this once.


def client() -> Iterator[str]:
    """Lists for mkdocstrings what the package exports, what hangs on those classes, and their keyword options."""
    names = [name for name in sandfarm.__all__ if not name.startswith("Async")]
    exported = [value for name in names if inspect.isclass(value := getattr(sandfarm, name))]
    package = Path(sandfarm.__file__).parent
    defined = [
        (path.stem, value)
        for path in sorted([*package.glob("*/sync.py"), *package.glob("*/models.py"), package / "interpreter/cells.py"])
        if path.parent.name != "transport"
        for module in [import_module(f"sandfarm.{path.parent.name}.{path.stem}")]
        for name, value in vars(module).items()
        if inspect.isclass(value) and value.__module__ == module.__name__ and not name.startswith("_")
    ]
    calls = [sandfarm.Client, sandfarm.Sandbox, *(value for stem, value in defined if stem == "sync")]
    errors = [value for value in exported if issubclass(value, Exception)]
    sections = {
        "Calls": dict.fromkeys(calls),
        "Keyword options": [value for _, value in defined if is_typeddict(value)],
        "Records": [value for value in exported if value not in calls + errors],
        "Errors": errors,
    }
    for section, classes in sections.items():
        yield f"## {section}"
        yield from (f"::: {each.__module__}.{each.__name__}" for each in classes)


def routes() -> Iterator[str]:
    document = openapi_document(ENDPOINTS)
    by_tag: dict[str, list[str]] = defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            by_tag[operation["tags"][0]] += _route(f"{method.upper()} {path}", operation)
    for tag, paragraphs in by_tag.items():
        yield f"### Routes: {tag}"
        yield from paragraphs
    yield "## Schemas"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"#### {name} {{#schema-{name}}}"
        fields = schema.get("properties", {}).items()
        rows = [_field(field, each, field in schema.get("required", ())) for field, each in fields]
        yield _table("Field, Type, Meaning", rows) if rows else _type(schema)


def _route(title: str, operation: Json) -> Iterator[str]:
    yield f"#### `{title}`"
    yield f"{operation['summary']}. {operation.get('description', '')}"
    if rows := [
        _field(each["name"], each["schema"] | each, each.get("required") is True, f" ({each['in']})")
        for each in operation.get("parameters", ())
        if each["in"] != "path"
    ]:
        yield _table("Parameter, Type, Meaning", rows)
    successes = {status: reply for status, reply in sorted(operation["responses"].items()) if status < "400"}
    reply = " or ".join(dict.fromkeys(filter(None, map(_content, successes.values()))))
    body = _content(operation.get("requestBody", {}))
    yield f"{body and f'The body is {body}. '}It answers {' or '.join(successes)}{reply and f', with {reply}'}."


def _content(message: Json) -> str:
    return " or ".join(
        _type(content.get("schema", {})) if media == "application/json" else f"`{media}`"
        for media, content in message.get("content", {}).items()
    )


def _field(name: str, schema: Json, is_required: bool, place: str = "") -> tuple[str, str, str]:
    notes = [schema.get("description", "")]
    if schema.get("default") not in (None, "", [], {}):
        notes.append(f"The default is `{json.dumps(schema['default'])}`.")
    units = {"maximum": "", "maxLength": " characters", "maxItems": " items", "maxProperties": " keys"}
    for key, unit in units.items():
        if schema.get(key, _NO_REAL_LIMIT) < _NO_REAL_LIMIT:
            notes.append(f"At most {schema[key]:,.0f}{unit}.")
    return f"`{name}`{place}", _type(schema) + (", required" if is_required else ""), " ".join(notes)


def _type(schema: Json) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#schema-{name})"
    if choices := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
        return " or ".join(map(_type, choices))
    if "enum" in schema:
        return ", ".join(map(_as_variable, schema["enum"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict) and values:
        return f"map of {_type(values)}"
    kinds = schema.get("type", "any JSON")
    return kinds if isinstance(kinds, str) else " or ".join(kinds)
