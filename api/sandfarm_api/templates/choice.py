"""Finds the template that a request names, or has its image imported."""

from dataclasses import dataclass
from difflib import get_close_matches

from marshmallow import Schema

from sandfarm_api.farm import Farm
from sandfarm_api.http.fields import text
from sandfarm_api.templates.catalog import list_tags
from sandfarm_api.templates.intake import import_image, parse_image
from sandfarm_api.templates.names import find_tag, import_name
from sandfarm_api.templates.schemas import registry_auth_field
from sandfarm_core.errors import RequestError, invalid, not_found
from sandfarm_core.records import BASE_TEMPLATE, Shape, Template
from sandfarm_core.store import Store
from sandfarm_core.templates.builds import Credentials

_NAMES_COMPARED = 100  # of a project's newest templates, with one that is not found


class ImageFields(Schema):
    """What a create takes in place of a template. All of these reach `choose_template` as keywords."""

    image = text(512, allow_none=True, metadata={"description": "An OCI image, which is imported on first use."})
    registry_auth = registry_auth_field()


@dataclass(frozen=True)
class Choice:
    template: Template
    awaits: str | None = None  # a build, whose end gives the real template
    shape: Shape | None = None  # the template's default size


def choose_template(
    farm: Farm, project: str, name: str | None, image: str | None = None, registry_auth: Credentials | None = None
) -> Choice:
    if image is None:
        if registry_auth:
            raise invalid("registry_auth", "is of use only with `image`")
        name = name or BASE_TEMPLATE
        if (tag := find_tag(farm.store, project, name)) is None:
            raise _no_template(farm.store, project, name)
        return Choice(tag.template, shape=tag.shape)
    if name not in (None, BASE_TEMPLATE):  # which clients send by default
        raise invalid("image", "must not be given together with `template`")
    reference = parse_image(image, "image")
    if imported := farm.store.templates.tags.find(project, import_name(reference)):
        return Choice(imported.template)
    build = import_image(farm, project, reference, registry_auth)
    return Choice(build.template, awaits=build.id)


def _no_template(store: Store, project: str, name: str) -> RequestError:
    error = not_found("template", name)
    tags, _ = list_tags(store, project, _NAMES_COMPARED, None)
    if similar := get_close_matches(name, [tag.template.name for tag in tags], n=1, cutoff=0.75):
        return RequestError(error.code, f"{error}; did you mean {similar[0]!r}?")
    if ":" in name or "/" in name:
        return RequestError(
            error.code, f"{error}; if that is an OCI image, give it as `image` or build a template from it"
        )
    return error
