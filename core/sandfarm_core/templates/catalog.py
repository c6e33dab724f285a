"""The catalog of templates."""

import msgspec

from sandfarm_core.records import Template
from sandfarm_core.redis.database import Database
from sandfarm_core.templates.editions import Editions
from sandfarm_core.templates.store import BuildObjects, Tags


class Templates:
    """The built-in templates, and the way to all others."""

    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self.tags = Tags(database)
        self.editions = Editions(database)
        self.objects = BuildObjects(database)

    def find(self, name: str) -> Template | None:
        text = self._redis.hget("sf:templates", name)
        return msgspec.json.decode(text, type=Template) if text else None

    def all(self) -> list[Template]:
        templates = [msgspec.json.decode(text, type=Template) for text in self._redis.hvals("sf:templates")]
        return sorted(templates, key=lambda template: template.name)

    def add_if_absent(self, template: Template) -> Template:
        """Return the template that now has this name."""
        self._redis.hsetnx("sf:templates", template.name, msgspec.json.encode(template))
        return self.find(template.name) or template
