"""Files in a sandbox."""

import json
import os
from collections.abc import Iterator
from typing import Any

from flask import Response, stream_with_context
from marshmallow import Schema, fields, validate

from sandfarm_api.files.guest import GuestFiles, WatchNotice
from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BYTES, EVENTS, TAR, Call, Routes, attachment, event_stream, streamed
from sandfarm_api.http.failures import describe
from sandfarm_api.http.fields import Timestamp, count, flag, matching, octal_mode, refuse_nul, seconds, user_name
from sandfarm_api.http.schemas import page_of
from sandfarm_api.sandboxes.links import Guest
from sandfarm_core.errors import RequestError
from sandfarm_core.guest.messages import Entry, FileChange

routes = Routes("files")


def _path() -> fields.String:
    about = {"description": "A relative path is taken from the user's home folder."}
    return fields.String(required=True, validate=[validate.Length(1, 4096), refuse_nul], metadata=about)


def _mode(default: str) -> fields.String:
    return octal_mode(metadata={"description": f"Octal permissions. By default {default}."})


class PathQuery(Schema):
    path = _path()
    user = user_name()


class WriteQuery(PathQuery):
    mode = _mode("644, or those of the file that is replaced")


class ArchiveQuery(PathQuery):
    hard_links = flag("Send a file with several names once, and its other names as hard links.")


class ListQuery(PathQuery):
    depth = count(1, 100, load_default=1)
    limit = count(1, 500, load_default=500)
    cursor = fields.String(load_default="", validate=matching("([0-9a-f]{2}){0,4096}", "a `next_cursor`"))


class StatQuery(PathQuery):
    follow_symlinks = flag("Describe what a link leads to, under its real path.")


class DirectoryQuery(PathQuery):
    mode = _mode("755")
    exist_ok = flag("Succeed if the folder is there already.")


class MoveQuery(PathQuery):
    destination = _path()


class RemoveQuery(PathQuery):
    recursive = flag("Remove a folder with all that it holds.")


class WatchQuery(PathQuery):
    recursive = flag("Watch the folders below it too.")
    timeout = seconds("When the watch ends")


class EntrySchema(Schema):
    name = fields.String()
    path = fields.String()
    type = fields.String(metadata={"enum": ["file", "directory", "symlink", "other"]})
    size = fields.Integer()
    mode = fields.Integer()
    modified_at = Timestamp()
    owner = fields.String(allow_none=True, metadata={"description": "A name, or else the number."})
    group = fields.String(allow_none=True)
    symlink_target = fields.String(allow_none=True, metadata={"description": "As the link spells it."})


def _files(call: Call, sandbox_id: str) -> GuestFiles:
    return GuestFiles(Guest(call.farm, call.project, sandbox_id, may_wake=inputs.may_wake()), call.query.get("user"))


def _given_mode(call: Call) -> int | None:
    return int(call.query["mode"], 8) if "mode" in call.query else None


@routes.add("GET", "/sandboxes/<sandbox_id>/files", query=PathQuery(), reply=BYTES)
def read_file(call: Call, sandbox_id: str) -> Response:
    """Read a file

    If reading fails midway the connection is cut, so a partial file never looks whole.
    """
    path = call.query["path"]
    return streamed(_files(call, sandbox_id).read(path), BYTES, attachment(os.path.basename(path)))


@routes.add("PUT", "/sandboxes/<sandbox_id>/files", query=WriteQuery(), body=BYTES, reply=EntrySchema())
def write_file(call: Call, sandbox_id: str) -> Entry:
    """Write a file

    Missing folders are made. The file is replaced only once all of it has arrived.
    """
    return _files(call, sandbox_id).write(call.query["path"], inputs.body_blocks(), _given_mode(call))


@routes.add("DELETE", "/sandboxes/<sandbox_id>/files", query=RemoveQuery(), statuses=(204,))
def remove_file(call: Call, sandbox_id: str) -> None:
    """Remove a file, a link or a folder"""
    _files(call, sandbox_id).remove(call.query["path"], recursive=call.query["recursive"])


@routes.add("GET", "/sandboxes/<sandbox_id>/files/entry", query=StatQuery(), reply=EntrySchema())
def stat_file(call: Call, sandbox_id: str) -> Entry:
    """Describe a file, a link or a folder"""
    return _files(call, sandbox_id).stat(call.query["path"], follow_symlinks=call.query["follow_symlinks"])


@routes.add("GET", "/sandboxes/<sandbox_id>/files/entries", query=ListQuery(), reply=page_of(EntrySchema))
def list_directory(call: Call, sandbox_id: str) -> dict[str, Any]:
    """List a folder, depth first and by name"""
    page = {name: call.query[name] for name in ("depth", "cursor", "limit")}
    listing = _files(call, sandbox_id).list(call.query["path"], **page)
    return {"data": listing.entries, "next_cursor": listing.more_after}


@routes.add("POST", "/sandboxes/<sandbox_id>/files/directory", query=DirectoryQuery(), reply=EntrySchema())
def make_directory(call: Call, sandbox_id: str) -> Entry:
    """Make a folder, and those above it"""
    query = call.query
    return _files(call, sandbox_id).make_directory(query["path"], mode=_given_mode(call), exist_ok=query["exist_ok"])


@routes.add("POST", "/sandboxes/<sandbox_id>/files/move", query=MoveQuery(), reply=EntrySchema())
def move_file(call: Call, sandbox_id: str) -> Entry:
    """Give a file or a folder another path

    Missing folders are made. A file or an empty folder at the destination is replaced.
    """
    return _files(call, sandbox_id).move(call.query["path"], call.query["destination"])


@routes.add("GET", "/sandboxes/<sandbox_id>/files/archive", query=ArchiveQuery(), reply=TAR)
def read_archive(call: Call, sandbox_id: str) -> Response:
    """Read what a folder holds, as a tar archive

    Code in the sandbox can shape the archive at will, so unpack it with care. `Sandfarm-File-Bytes`, if present,
    is the size of its files.
    """
    path = call.query["path"]
    headers = attachment(f"{os.path.basename(path.rstrip('/')) or 'root'}.tar")
    blocks = _files(call, sandbox_id).read_archive(
        path, lambda size: headers.update({"Sandfarm-File-Bytes": str(size)}), hard_links=call.query["hard_links"]
    )
    return streamed(blocks, TAR, headers)


@routes.add("PUT", "/sandboxes/<sandbox_id>/files/archive", query=PathQuery(), body=TAR, reply=EntrySchema())
def write_archive(call: Call, sandbox_id: str) -> Entry:
    """Unpack a tar archive, which may be compressed, into a folder

    The folder is made if it is missing. What it holds already stays, unless the archive has the same name.
    """
    return _files(call, sandbox_id).write_archive(call.query["path"], inputs.body_blocks())


@routes.add("GET", "/sandboxes/<sandbox_id>/files/events", query=WatchQuery(), reply=EVENTS)
def watch_directory(call: Call, sandbox_id: str) -> Response:
    """Follow the changes in a folder

    `ready` comes first, then a `change` for each, and last `end` or `error`.
    """
    query = call.query
    events = _files(call, sandbox_id).watch(query["path"], recursive=query["recursive"], timeout_s=query.get("timeout"))
    next(events)  # While it gets ready, a failure can still be a status.
    return event_stream(stream_with_context(_watch_messages(events)))


def _watch_messages(events: Iterator[FileChange | WatchNotice]) -> Iterator[str]:
    def message(name: str, data: dict[str, Any]) -> str:
        return f"event: {name}\ndata: {json.dumps(data)}\n\n"

    yield message("ready", {})
    try:
        for event in events:
            if isinstance(event, FileChange):
                yield message("change", {"type": event.type, "path": event.path, "is_directory": event.is_directory})
            else:
                yield ": heartbeat\n\n"
    except RequestError as error:
        yield message("error", describe(error))
    else:
        yield message("end", {})
