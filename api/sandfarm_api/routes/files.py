"""Files in a sandbox. Bytes stream through, and no path is ever opened on a host."""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from flask import Response
from marshmallow import Schema, fields, validate

from sandfarm_api import inputs
from sandfarm_api.endpoints import BYTES, Call, Routes, streamed
from sandfarm_api.fields import Timestamp, count, matching, refuse_nul, user_name
from sandfarm_api.guests import guest_link
from sandfarm_api.schemas import page_of
from sandfarm_core.guest_link import Entry, Listing, Ok, Written
from sandfarm_guest.protocol import FILE, Chunk

routes = Routes()


class PathQuery(Schema):
    path = fields.String(
        required=True,
        validate=[validate.Length(1, 4096), refuse_nul],
        metadata={"description": "A relative path is taken from the user's home folder."},
    )
    user = user_name()


class WriteQuery(PathQuery):
    mode = fields.String(
        validate=matching("[0-7]{3,4}", "octal, such as 755"),
        metadata={"description": "Octal permissions. By default 644, or those of the file that is replaced."},
    )


class ListQuery(PathQuery):
    limit = count(1, 500, load_default=500)
    cursor = fields.String(load_default="", validate=matching("([0-9a-f]{2}){0,255}", "a `next_cursor`"))


class EntrySchema(Schema):
    name = fields.String()
    path = fields.String()
    type = fields.String(metadata={"enum": ["file", "directory", "symlink", "other"]})
    size = fields.Integer()
    mode = fields.Integer()
    modified_at = Timestamp()


def _location(call: Call) -> dict[str, Any]:
    return {"path": call.query["path"], "user": call.query.get("user")}


@routes.add("GET", "/sandboxes/<sandbox_id>/files", query=PathQuery(), reply=BYTES)
def read_file(call: Call, sandbox_id: str) -> Response:
    """Read a file

    If reading fails midway the connection is cut, so a partial file never looks whole.
    """

    def download() -> Iterator[bytes]:
        with guest_link(call.farm, call.farm.running_sandbox(call.project, sandbox_id)) as link:
            link.ask(Ok, "read_file", **_location(call))
            yield from link.file_blocks()

    name = quote(os.path.basename(call.query["path"]), safe="", errors="surrogateescape")
    return streamed(download(), BYTES, {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"})


@routes.add("PUT", "/sandboxes/<sandbox_id>/files", query=WriteQuery(), body=BYTES, reply=EntrySchema())
def write_file(call: Call, sandbox_id: str) -> Entry:
    """Write a file

    Missing folders are made. The file is replaced only once all of it has arrived.
    """
    mode = int(call.query["mode"], 8) if "mode" in call.query else None
    with guest_link(call.farm, call.farm.running_sandbox(call.project, sandbox_id)) as link:
        link.ask(Ok, "write_file", mode=mode, **_location(call))
        offset = 0
        for block in inputs.body_blocks():
            link.send(Chunk(FILE, offset, block))
            offset += len(block)
        return link.ask(Written, "end").entry


@routes.add("GET", "/sandboxes/<sandbox_id>/files/entries", query=ListQuery(), reply=page_of(EntrySchema))
def list_directory(call: Call, sandbox_id: str) -> dict[str, Any]:
    """List a folder, by name"""
    page = {"after": call.query["cursor"], "limit": call.query["limit"]}
    with guest_link(call.farm, call.farm.running_sandbox(call.project, sandbox_id)) as link:
        listing = link.ask(Listing, "list_directory", **page, **_location(call))
    return {"data": listing.entries, "next_cursor": listing.more_after}
