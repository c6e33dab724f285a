import json
from pathlib import Path
from typing import Any

import typer

sandbox_commands = typer.Typer()
secrets = typer.Typer(help="Store credentials for the egress proxy.", no_args_is_help=True)

POLICY_HELP = "Profiles and hosts with commas between them, JSON, @FILE of either, or `none`."
_MAX_FILE_BYTES = 1 << 20


def parse_policy_option(text: str | None) -> str | dict[str, Any] | None:
    """Turn an option's text into what the API takes. The API checks the rules."""
    if text is None:
        return None
    source = "the network policy"
    if text.startswith("@"):
        source, text = text[1:], _read_text(Path(text[1:]).expanduser())
    text = text.strip()
    if not text.startswith(("{", '["', "[{", '"')):
        words = [word for line in text.splitlines() for word in line.partition("#")[0].replace(",", " ").split()]
        if not words:
            raise typer.BadParameter(f"{source} is empty; `none` denies all")
        if words[0] != "[":
            return words[0] if len(words) == 1 else {"allow": words}
    try:
        policy: str | dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{source} is not JSON: {error}") from None
    return {"allow": policy} if isinstance(policy, list) else policy


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return _decode(file.read(_MAX_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise typer.BadParameter(f"cannot read {path}: {error.strerror}") from None


def _decode(data: bytes, source: str) -> str:
    if len(data) > _MAX_FILE_BYTES:
        raise typer.BadParameter(f"{source} has more than {_MAX_FILE_BYTES} bytes")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise typer.BadParameter(f"{source} is not UTF-8 text") from None
