"""`client.registries`."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from sandfarm.errors import InvalidRequest, QuotaExceeded
from sandfarm.registries.models import ImageImport, RegistryLogin
from sandfarm.templates.models import Build, read_build
from sandfarm.transport import on_asyncio as runtime
from sandfarm.transport.aio import AsyncFeature
from sandfarm.transport.calls import Call, path_of, read_json, read_nothing, read_one, read_page, wait_header

_LOGINS = "/v1/registry-logins"
_FOUND_AT_ONCE = 500
_SENT_CHARS = 513  # One more than a name may have, so that a long line is its own failure and not the request's.
_ROUND_S = 1.0  # in which each open build is asked about once


class AsyncRegistries(AsyncFeature):
    """Logins for the registries that images come from, and imports ahead of a run."""

    async def login(self, registry: str, username: str, password: str, *, shared: bool = False) -> RegistryLogin:
        """Store a login for `HOST[:PORT][/PATH]`. With `shared`, every project can pull all that it gives access to."""
        body = {"registry": registry, "username": username, "password": password, "shared": shared}
        return await self._transport.send(Call("PUT", _LOGINS, read_one(RegistryLogin), json=body))

    async def logout(self, registry: str, *, shared: bool = False) -> None:
        """Delete a login. The images that were pulled with it stay."""
        query = {"registry": registry, "shared": shared}
        await self._transport.send(Call("DELETE", _LOGINS, read_nothing, query, repeatable=False))

    async def import_images(
        self,
        images: Iterable[str],
        *,
        parallel: int = 8,
        on_result: Callable[[ImageImport], object] | None = None,
        on_wait: Callable[[Sequence[Build]], object] | None = None,
    ) -> list[ImageImport]:
        """Import the images that the project lacks, and return a result for each distinct one, in order.

        One that fails is a result, and stops no other. `on_result` gets each as it is known, and `on_wait` the open
        builds, oldest first, about once a second. If this is interrupted, those go on.
        """
        if isinstance(images, str):
            raise InvalidRequest("images: must be a list of images, not one string", "invalid_request")
        if parallel < 1:
            raise InvalidRequest("parallel: must be at least 1", "invalid_request")
        wanted, results = [*dict.fromkeys(images)], dict[str, ImageImport]()

        async def note(found: AsyncIterator[ImageImport]) -> None:
            async for result in found:
                results[result.image] = result
                await runtime.settle(on_result and on_result(result))

        await note(self._settled(wanted))
        await note(self._imported(deque(image for image in wanted if image not in results), parallel, on_wait))
        return [results[image] for image in wanted]

    async def _settled(self, images: Sequence[str]) -> AsyncIterator[ImageImport]:
        """Those that are there, and those that are no images."""
        for start in range(0, len(images), _FOUND_AT_ONCE):
            batch = images[start : start + _FOUND_AT_ONCE]
            body = {"images": [image[:_SENT_CHARS] for image in batch]}
            reply = await self._transport.send(Call("POST", "/v1/images/find", read_json, json=body))
            for image, found in zip(batch, reply["data"], strict=True):
                if found["template"]:
                    yield ImageImport(image, "present", found["template"])
                elif found["error"]:
                    yield ImageImport(image, "failed", error=found["error"])

    async def _imported(
        self, missing: deque[str], parallel: int, on_wait: Callable[[Sequence[Build]], object] | None
    ) -> AsyncIterator[ImageImport]:
        under_way: dict[str, str] = {}  # image to build
        while missing or under_way:
            while missing and len(under_way) < parallel:
                call = Call("POST", "/v1/images/import", read_json, json={"image": missing[0]})
                try:
                    started = await self._transport.send(call)
                except QuotaExceeded:
                    if not under_way:
                        raise
                    parallel = len(under_way)  # as many as the project may queue
                    break
                if started["build_id"]:
                    under_way[missing.popleft()] = started["build_id"]
                else:
                    yield ImageImport(missing.popleft(), "present", started["template"])
            still_open, wait = [], wait_header(_ROUND_S / max(1, len(under_way)))
            for image, build_id in [*under_way.items()]:
                build = await self._transport.send(Call("GET", path_of("builds", build_id), read_build, headers=wait))
                if build.ended_at:
                    del under_way[image]
                    wait = {}  # Its place should not stay empty for the rest of the round.
                    yield _result_of(image, build)
                else:
                    still_open.append(build)
            if on_wait and still_open:
                await runtime.settle(on_wait(still_open))

    async def list(self) -> list[RegistryLogin]:
        """The project's logins, and then the farm's."""
        return await self._transport.collect(Call("GET", _LOGINS, read_page(RegistryLogin)))


def _result_of(image: str, build: Build) -> ImageImport:
    if build.state == "succeeded":
        return ImageImport(image, "imported", build.template, build.id)
    return ImageImport(image, "failed", None, build.id, build.error["message"] if build.error else "it was canceled")
