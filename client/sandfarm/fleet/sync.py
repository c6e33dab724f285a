# Generated from aio.py by client/generate_sync.py. Change that file, not this one.
"""`client.fleet`, for operators."""

from sandfarm.fleet.models import BuiltIn, HostKind, Save, read_built_in
from sandfarm.transport.calls import Call, path_of, read_page
from sandfarm.transport.sync import Feature


class Fleet(Feature):
    def host_kinds(self) -> list[HostKind]:
        """The kinds that have a host or a save. To count the saves, the farm reads all of its sandboxes."""
        return self._transport.collect(Call("GET", "/v1/host-kinds", read_page(HostKind), {"recount": True}))

    def saves_on(self, kind: str) -> list[Save]:
        """The saves of all projects whose memory only that kind of host can load."""
        return self._transport.collect(Call("GET", path_of("host-kinds", kind, "/saves"), read_page(Save)))

    def built_in(self) -> BuiltIn:
        """How old the guest kernel, the tools and the built-in templates are, and how their update stands."""
        return self._transport.send(Call("GET", "/v1/built-in", read_built_in))

    def update_built_in(self) -> BuiltIn:
        """Begin to build them again from today's Debian packages. `built_in` shows the progress."""
        return self._transport.send(Call("POST", "/v1/built-in/update", read_built_in))
