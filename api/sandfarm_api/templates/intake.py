"""Accepts builds, and the contexts that they copy from."""

import hashlib
import hmac
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from sandfarm_api.farm import Farm
from sandfarm_api.network.policies import sealer_of
from sandfarm_api.templates.names import canonical, find_built_tag, find_tag, get_tag, import_name, writable_name
from sandfarm_api.templates.stages import Stages
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.placement.placement import Idempotency, Import
from sandfarm_core.records import BASE_TEMPLATE, Shape, Span, Startup, Task, TaskOrder, Template, new_id
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.states import Isolation, TaskKind
from sandfarm_core.tasks.builds import seal_for_build
from sandfarm_core.templates import builds
from sandfarm_core.templates.builds import BuildInput, Credentials, Tag
from sandfarm_core.templates.built_in import DOCKER_TEMPLATE
from sandfarm_core.templates.images import ImageReference
from sandfarm_core.templates.steps import Arg, From, Step, readers_of
from sandfarm_core.templates.store import Cached

MAX_CONTEXT_BYTES = 8 << 30
_PRIORITY = 100  # Someone is waiting, and perhaps the project's jobs too.


def parse_image(text: str, field: str) -> ImageReference:
    try:
        return ImageReference.parse(text)
    except ValueError as error:
        raise invalid(field, str(error)) from None


def accept_build(
    farm: Farm,
    project: str,
    name: str,
    *,
    more_names: Sequence[str] = (),
    build_id: str | None = None,
    steps: Sequence[From | Step] = (),
    from_image: str | None = None,
    from_template: str | None = None,
    registry_auth: Credentials | None = None,
    args: dict[str, str] | None = None,
    target: str | None = None,
    secrets: dict[str, str] | None = None,
    startup: Startup | None = None,
    entrypoint: bool = False,
    cpus: int | None = None,
    memory_mib: int | None = None,
    disk_mib: int | None = None,
    isolation: Isolation | None = None,
    network: str | None = None,
    sandbox_network: str | None = None,
    pool_size: int | None = None,
    shared: bool = False,
    pull: bool = False,
    no_cache: bool = False,
    idempotency: Idempotency | None = None,
) -> Task:
    """Queue a build. Both policies are as `stored_policy` returns them. The caller checks the right to share.

    A `build_id` must never have been given before, not even in a call that was refused.
    """
    name, args = writable_name(name), args or {}
    if sum([any(isinstance(step, From) for step in steps), from_image is not None, from_template is not None]) > 1:
        raise invalid("from_image", "give only one of this, `from_template` and a FROM step")

    def find_template(origin: str) -> Tag | None:
        # `FROM python` in the template `python` means the image, the second time too.
        if canonical(origin) == name:
            return None
        if canonical(origin) == DOCKER_TEMPLATE:  # Dockerfiles mean the image by it too, and not the built-in template.
            return find_built_tag(farm.store, project, DOCKER_TEMPLATE)
        return find_tag(farm.store, project, origin)

    def origin_without_from() -> Tag | str:
        if from_image is None:
            return get_tag(farm.store, project, from_template or BASE_TEMPLATE)
        return from_image if from_image == builds.EMPTY_IMAGE else str(parse_image(from_image, "from_image"))

    stages = Stages(steps, args, target, find_template, origin_without_from)
    _require_contexts(farm, project, steps)
    _require_one_registry(registry_auth, stages.roots)
    *earlier, last = stages.needed
    for stage in earlier:
        if stage.base:  # The task's own template can hold only one.
            farm.store.templates.objects.keep_release(stage.base.release)
    used, declared = _declared(step for stage in stages.needed for step in stage.steps), _declared(steps)

    base = root if isinstance(root := stages.roots[-1], Tag) else None
    shape = base.shape if base else None
    if cpus or memory_mib or disk_mib:
        usual = shape or choose_shape(farm.settings)
        sizes = cpus or usual.cpus, memory_mib or usual.memory_mib, disk_mib or usual.disk_mib
        shape = choose_shape(farm.settings, *sizes)
    build = BuildInput(
        owner=builds.SHARED if shared else project,
        more_names=[writable_name(each) for each in more_names],
        shape=shape,
        pool_size=pool_size,
        earlier=earlier,
        pull=pull,
        no_cache=no_cache,
        args={name: value for name, value in args.items() if name in used or name not in declared},
        startup=startup,
        entrypoint=entrypoint,
        network=sandbox_network,
        **msgspec.structs.asdict(last),
    )
    # The release keeps what the build starts from out of the garbage.
    release = base.template.release if base else ""
    # One host runs every stage.
    needs_microvm = any(stage.base and stage.base.needs_microvm for stage in stages.needed)
    template = Template(name=name, release=release, network=network, needs_microvm=needs_microvm)
    build_id = build_id or new_id("bld")
    sealed = seal_for_build(sealer_of(farm), build_id, secrets) if secrets else None
    return _submit(farm, project, build, template, shape, isolation, registry_auth, None, idempotency, build_id, sealed)


def _declared(steps: Iterable[From | Step]) -> set[str]:
    return {step.name for step in steps if isinstance(step, Arg)}


def _require_contexts(farm: Farm, project: str, steps: Sequence[From | Step]) -> None:
    for number, step in enumerate(steps):
        if any(reader.context and not has_context(farm, project, reader.context) for reader in readers_of(step)):
            raise invalid(f"steps.{number}.context", "upload it first")


def _require_one_registry(credentials: Credentials | None, roots: list[Tag | str]) -> None:
    images = [root for root in roots if isinstance(root, str) and root != builds.EMPTY_IMAGE]
    if credentials and len(registries := {ImageReference.parse(image).registry for image in images}) > 1:
        message = f"would be sent to each of {', '.join(sorted(registries))}; store a login for the one that needs it"
        raise invalid("registry_auth", message)


def import_image(
    farm: Farm, project: str, image: ImageReference, credentials: Credentials | None, *, is_ahead: bool = False
) -> Task:
    """Queue an image's import, or join the one that is under way. A wrong password fails only those who gave it.

    One that is ahead of its use counts against the quotas. So no sandbox joins it, which might hold the room it needs.
    """
    name = import_name(image)
    login = hmac.digest(farm.settings.secrets_key.encode(), msgspec.json.encode(credentials), "sha256")
    import_key = f"{project} {name} {login.hex()[:16]}"
    own = Import(key=f"{import_key} ahead" if is_ahead else import_key, is_ahead=is_ahead)
    if under_way := next(filter(None, map(farm.store.builds.open_import, {import_key, own.key})), None):
        return under_way
    build = BuildInput(owner=project, image=str(image), pull=True)
    return _submit(farm, project, build, Template(name=name, release=""), None, None, credentials, own)


def _submit(
    farm: Farm,
    project: str,
    build: BuildInput,
    template: Template,
    shape: Shape | None,
    isolation: Isolation | None,
    credentials: Credentials | None,
    as_import: Import | None = None,
    idempotency: Idempotency | None = None,
    build_id: str | None = None,
    sealed_secrets: str | None = None,
) -> Task:
    build_id, encoded = build_id or new_id("bld"), msgspec.json.encode(build)
    folder = f"builds/{build_id}"
    order = TaskOrder(
        id=build_id,
        kind=TaskKind.BUILD,
        template=template,
        shape=shape or choose_shape(farm.settings),
        input=Span(f"{folder}/input", 0, len(encoded)),
        priority=_PRIORITY,
        labels={},
        isolation=isolation,
    )
    can_seal = farm.settings.secrets_key  # An API need not have the key.
    login = seal_for_build(sealer_of(farm), build_id, credentials) if credentials and can_seal else credentials
    farm.objects_of(project).create(order.input.key, encoded)
    with farm.discarding_if_refused(folder):
        queued = farm.placement.submit_build(project, order, login, as_import, idempotency, sealed_secrets)
    if queued.id != build_id:
        farm.store.garbage.add(folder)
    return queued


def has_context(farm: Farm, project: str, context: str) -> bool:
    return farm.store.templates.objects.find(builds.context_name(project, context)) is not None


def store_context(farm: Farm, project: str, context: str, blocks: Iterable[bytes], *, verify: bool = True) -> None:
    """Keep a tar, which only a build's sandbox ever opens. Without `verify`, its name need not be its SHA-256."""
    with tempfile.NamedTemporaryFile() as spool:
        sha256 = hashlib.sha256()
        for block in blocks:
            sha256.update(block)
            spool.write(block)
            if spool.tell() > MAX_CONTEXT_BYTES:
                raise RequestError("too_large", f"body: must be at most {MAX_CONTEXT_BYTES} bytes")
        if verify and sha256.hexdigest() != context:
            raise invalid("body", f"its SHA-256 is {sha256.hexdigest()}, not the one in the path")
        spool.flush()
        folder, stored = f"build-contexts/{new_id('ctx')}", farm.store.templates.objects
        stored.register(folder)
        farm.objects_of(project).upload(f"{folder}/tar", Path(spool.name))
        stored.name(builds.context_name(project, context), Cached(folder=folder), replace=False)
