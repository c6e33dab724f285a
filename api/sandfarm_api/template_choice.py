"""Finds the template that a request names, or has its image imported."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from marshmallow import Schema

from sandfarm_api.build_intake import import_image, parse_image
from sandfarm_api.fields import text
from sandfarm_api.template_names import get_tag, import_name
from sandfarm_api.template_schemas import registry_auth_field
from sandfarm_core.builds import Credentials
from sandfarm_core.errors import invalid
from sandfarm_core.records import BASE_TEMPLATE, Shape, Template

if TYPE_CHECKING:
    from sandfarm_api.farm import Farm


class ImageFields(Schema):
    """What a create takes in place of a template. All of these reach `choose_template` as keywords."""

    image = text(512, allow_none=True, metadata={"description": "An OCI image, which is imported on first use."})
    registry_auth = registry_auth_field()


@dataclass(frozen=True)
class Choice:
    template: Template
    awaits: str | None = None  # a build, whose `release_waiting` gives the real template
    shape: Shape | None = None  # the template's default size


def choose_template(
    farm: "Farm", project: str, name: str | None, image: str | None = None, registry_auth: Credentials | None = None
) -> Choice:
    if image is None:
        if registry_auth:
            raise invalid("registry_auth", "is of use only with `image`")
        tag = get_tag(farm.store, project, name or BASE_TEMPLATE)
        return Choice(tag.template, shape=tag.shape)
    if name not in (None, BASE_TEMPLATE):  # which clients send by default
        raise invalid("image", "must not be given together with `template`")
    reference = parse_image(image, "image")
    if imported := farm.store.templates.tags.find(project, import_name(reference)):
        return Choice(imported.template)
    build = import_image(farm, project, reference, registry_auth)
    return Choice(build.template, awaits=build.id)
