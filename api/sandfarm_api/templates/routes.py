from typing import Any

from marshmallow import Schema, fields

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BEGINS_WORK, BYTES, Call, Routes
from sandfarm_api.http.fields import count
from sandfarm_api.http.schemas import PageQuery, page_of, state_filter
from sandfarm_api.network.policies import stored_policy
from sandfarm_api.templates import catalog, intake, schemas
from sandfarm_api.templates.build_log import LogPage, read_log
from sandfarm_api.templates.names import canonical, get_tag
from sandfarm_core.errors import not_found
from sandfarm_core.records import Task
from sandfarm_core.templates.builds import Tag

routes = Routes("templates")


class BuildQuery(PageQuery):
    state = state_filter()
    template = fields.String(load_default=None)


class LogQuery(Schema):
    offset = count(0, 1 << 53, load_default=0, metadata={"description": "How many lines to skip."})


@routes.add("GET", "/templates", query=PageQuery(), reply=page_of(schemas.TemplateSchema))
def list_templates(call: Call) -> dict[str, Any]:
    """List the templates

    The project's own come first, newest first. The last page also has the shared and built-in ones.
    """
    tags, cursor = catalog.list_tags(call.store, call.project, call.query["limit"], call.query["cursor"])
    return {"data": tags, "next_cursor": cursor}


@routes.add("GET", "/templates/<name>", reply=schemas.TemplateSchema())
def get_template(call: Call, name: str) -> Tag:
    """Get a template"""
    return get_tag(call.store, call.project, name)


@routes.add("PUT", "/templates/<name>", body=schemas.NewTagSchema(), reply=schemas.TemplateSchema())
def tag_template(call: Call, name: str) -> Tag:
    """Make a name stand for a template, or for the result of a build"""
    return catalog.point_tag(call.store, call.key, name, **call.body)


@routes.add("PATCH", "/templates/<name>", body=schemas.TemplateChangeSchema(), reply=schemas.TemplateSchema())
def change_template(call: Call, name: str) -> Tag:
    """Set the size of a template's warm pool"""
    return catalog.resize_pool(call.store, call.key, name, call.body["pool_size"])


@routes.add("DELETE", "/templates/<name>", statuses=(204,))
def delete_template(call: Call, name: str) -> None:
    """Remove a template's name

    Its sandboxes and their snapshots go on working.
    """
    catalog.remove_tag(call.store, call.key, name)


@routes.add("POST", "/builds", body=schemas.NewBuildSchema(), reply=schemas.BuildSchema(), **BEGINS_WORK)
def start_build(call: Call) -> tuple[Task, int]:
    """Build a template

    With `Prefer: wait`, status 200 says that the build has ended; its `state` says how.
    """
    farm, wait_s = call.farm, inputs.preferred_wait_s()
    if call.body["shared"]:
        catalog.require_right_to_share(call.key)
    policies: dict[str, Any] = {
        name: stored_policy(farm.store, call.project, call.body.get(name)) for name in ("network", "sandbox_network")
    }
    build = intake.accept_build(farm, call.project, idempotency=inputs.idempotency(call.body), **(call.body | policies))
    if wait_s:
        build = call.await_end(call.store.builds, build.id, wait_s)
    return build, 200 if build.state.is_final else 202


@routes.add("GET", "/builds", query=BuildQuery(), reply=page_of(schemas.BuildSchema))
def list_builds(call: Call) -> Any:
    """List builds, newest first"""
    states, name = call.query["state"], call.query["template"] and canonical(call.query["template"])
    return call.page(call.store.builds, lambda build: build.state in states and name in (None, build.template.name))


@routes.add("GET", "/builds/<build_id>", reply=schemas.BuildSchema(), headers=("Prefer",))
def get_build(call: Call, build_id: str) -> Task:
    """Get a build, or wait for its end"""
    return call.await_end(call.store.builds, build_id, inputs.preferred_wait_s())


@routes.add("POST", "/builds/<build_id>/cancel", reply=schemas.BuildSchema())
def cancel_build(call: Call, build_id: str) -> Task:
    """Cancel a build that is queued or running"""
    return call.store.builds.cancel(call.project, build_id)


@routes.add("GET", "/builds/<build_id>/log", query=LogQuery(), reply=schemas.BuildLogSchema(), headers=("Prefer",))
def read_build_log(call: Call, build_id: str) -> LogPage:
    """Read a build's log

    With `Prefer: wait`, it answers as soon as there is a line after `offset`, or the build has ended.
    """
    return read_log(call.farm, call.project, build_id, call.query["offset"], inputs.preferred_wait_s())


@routes.add("GET", "/build-contexts/<sha256>", statuses=(204,))
def find_build_context(call: Call, sha256: str) -> None:
    """Ask whether the project has uploaded a context"""
    if not intake.has_context(call.farm, call.project, sha256):
        raise not_found("build context", sha256)


@routes.add("PUT", "/build-contexts/<sha256>", body=BYTES, statuses=(204,))
def upload_build_context(call: Call, sha256: str) -> None:
    """Upload the tar from which a COPY step takes its files"""
    intake.store_context(call.farm, call.project, sha256, inputs.body_blocks())
