"""Turns an image into a release, unless the project has pulled it before.

Its name in the build cache, where S is the project, or the space of shared templates:

    image S REFERENCE  the release that a pull gave, with the image's settings
"""

import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandfarm_core.records import Template
from sandfarm_core.settings import Settings
from sandfarm_core.storage.chunks import SHARED_SPACE
from sandfarm_core.templates.builds import EMPTY_IMAGE
from sandfarm_core.templates.images import ImageReference
from sandfarm_core.templates.store import Cached
from sandfarm_workers.images.jail import JailedFailure
from sandfarm_workers.images.layers import Layer
from sandfarm_workers.images.nodes import BadArchive
from sandfarm_workers.registries.refusals import Limited
from sandfarm_workers.registries.sources import Source, Sources
from sandfarm_workers.registries.turns import Turns
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.tasks.attempt import Attempt
from sandfarm_workers.templates.builds.image_config import ImageConfig
from sandfarm_workers.templates.builds.log import BuildLog
from sandfarm_workers.templates.builds.plan import BuildFailed, require_room_for
from sandfarm_workers.templates.builds.pulling import PullFailed, RemoteImage, open_image
from sandfarm_workers.templates.builds.registry_gate import has_private_address
from sandfarm_workers.templates.releases import Releases, key_of


class Importer:
    def __init__(
        self, settings: Settings, artifacts: Artifacts, attempt: Attempt, log: BuildLog, releases: Releases, space: str
    ) -> None:
        self._settings = settings
        self._artifacts = artifacts
        self._attempt = attempt
        self._log = log
        self._releases = releases
        self._space = space

    def template_of(self, image: str, *, pull: bool) -> tuple[Template, ImageConfig]:
        """With `pull`, the registry is asked even if the image was pulled before."""
        name, stored = f"image {self._space} {image}", self._attempt.store.templates.objects
        if not pull and (cached := stored.find(name)):
            self._log.say(f"using {image} as it was pulled before")
        else:
            cached = stored.name(name, self._pull(image), replace=True)
        config = msgspec.json.decode(cached.detail, type=ImageConfig)
        return _template_of(key_of(cached), config), config

    def _pull(self, image: str) -> Cached:
        config, layers = (ImageConfig(), list[Layer]()) if image == EMPTY_IMAGE else self._from_any_source(image)
        layers.append(self._releases.boot_layer(layers, _template_of("", config).cwd or "/"))
        return replace(self._releases.release(layers), detail=msgspec.json.encode(config).decode())

    def _from_any_source(self, image: str) -> tuple[ImageConfig, list[Layer]]:
        """One that fails is not asked again. One that limits the farm is, until the build's time is up."""
        reference, sources = ImageReference.parse(image), self._sources()
        turns = Turns(self._attempt.store.database, self._attempt.task, self._log.say)
        failures: dict[ImageReference, str] = {}
        try:
            # They are read anew each time, since a login may be replaced during a long wait.
            while left := [source for source in sources.of(reference) if source.image not in failures]:
                if source := turns.take(left):
                    self._log.say(f"pulling {image} from {source.title}")
                    try:
                        with suppress(Limited):
                            return self._from(source, turns)
                    except (PullFailed, BadArchive, JailedFailure) as error:
                        failures[source.image] = f"{error} (asked {source.title})"
                        if left[1:]:
                            self._log.say(f"that failed: {error}")
                self._log.keep_up()
        except BuildFailed as error:
            raise BuildFailed(error.code, f"{error}{turns.excuse}") from None
        raise PullFailed("; ".join([failures.pop(reference), *failures.values()]))

    def _sources(self) -> Sources:
        store, build = self._attempt.store, self._attempt.task
        given = store.builds.credentials(build.id, self._settings.secrets_key)
        return Sources(self._settings, store.database, build.project, self._space == SHARED_SPACE, given)

    def _from(self, source: Source, turns: Turns) -> tuple[ImageConfig, list[Layer]]:
        settings, layers = self._settings, list[Layer]()
        # The operator has named it, which opens it to this pull and to no other. A public one stays behind the proxy.
        if source.is_mirror and has_private_address(source.image.registry):
            settings = replace(settings, private_registries=(*settings.private_registries, source.image.registry))
        gateways = self._attempt.store.hosts.gateways()
        with self._artifacts.cache.scratch() as scratch:
            (folder := scratch / "jail").mkdir()
            check, refused = self._log.keep_up, partial(turns.note_refusal, source)
            with open_image(source.image, source.credentials, folder, settings, gateways, check, refused) as remote:
                turns.note_answer(source)
                for blob in remote.layers:
                    download = partial(self._download, remote, len(layers))
                    layers.append(self._releases.pulled_layer(blob.digest, layers, download))
                return remote.config, layers

    def _download(self, remote: RemoteImage, index: int, target: Path) -> None:
        blob = remote.layers[index]
        self._log.say(f"downloading layer {index + 1} of {len(remote.layers)}, of {blob.size / 1e6:.1f} MB")
        remote.download(blob, target)


def _template_of(release: str, config: ImageConfig) -> Template:
    pairs = (entry.partition("=") for entry in config.env or [])
    env = {name: value for name, has_value, value in pairs if name and has_value}
    try:
        require_room_for(env)
    except ValueError as error:
        raise PullFailed(str(error)) from None
    cwd = posixpath.join("/", config.working_dir or "")
    return Template(
        name="image", release=release, user=config.user or "root", cwd=cwd, env=env, shell=config.shell or None
    )
