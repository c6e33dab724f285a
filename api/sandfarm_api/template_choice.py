"""Finds the template that a request names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from marshmallow import Schema

from sandfarm_core.errors import RequestError, not_found
from sandfarm_core.records import BASE_TEMPLATE, POLYGLOT_TEMPLATE, Shape, Template

if TYPE_CHECKING:
    from sandfarm_api.farm import Farm


class ImageFields(Schema):
    """What a create takes in place of a template. All of these reach `choose_template` as keywords."""


@dataclass(frozen=True)
class Choice:
    template: Template
    awaits: str | None = None  # a build, whose `release_waiting` gives the real template
    shape: Shape | None = None  # the template's default size


def choose_template(farm: "Farm", project: str, name: str | None, **image: Any) -> Choice:
    name = name or BASE_TEMPLATE
    if found := farm.store.templates.find(name):
        return Choice(found)
    if name in (BASE_TEMPLATE, POLYGLOT_TEMPLATE):
        raise RequestError("unavailable", f"the {name} template is not there yet; the first worker adds it")
    raise not_found("template", name)
