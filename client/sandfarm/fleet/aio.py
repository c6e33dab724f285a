"""`client.fleet`, for operators."""

from sandfarm.fleet.models import BuiltIn, HostKind, Save, read_built_in
from sandfarm.transport.aio import AsyncFeature
from sandfarm.transport.calls import Call, path_of, read_page


class AsyncFleet(AsyncFeature):
    async def host_kinds(self) -> list[HostKind]:
        """The kinds that have a host or a save. To count the saves, the farm reads all of its sandboxes."""
        return await self._transport.collect(Call("GET", "/v1/host-kinds", read_page(HostKind), {"recount": True}))

    async def saves_on(self, kind: str) -> list[Save]:
        """The saves of all projects whose memory only that kind of host can load."""
        return await self._transport.collect(Call("GET", path_of("host-kinds", kind, "/saves"), read_page(Save)))

    async def built_in(self) -> BuiltIn:
        """How old the guest kernel, the tools and the built-in templates are, and how their update stands."""
        return await self._transport.send(Call("GET", "/v1/built-in", read_built_in))

    async def update_built_in(self) -> BuiltIn:
        """Begin to build them again from today's Debian packages. `built_in` shows the progress."""
        return await self._transport.send(Call("POST", "/v1/built-in/update", read_built_in))
