"""The client itself."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, Unpack

from sandfarm.client.events import RECORD_PARSERS, Event
from sandfarm.errors import SandfarmError
from sandfarm.evaluations.aio import AsyncEvaluations
from sandfarm.evaluations.checks import require_all_judged
from sandfarm.evaluations.datasets import Source
from sandfarm.evaluations.models import EvaluationOptions, ProblemSet, SampleResult
from sandfarm.fleet.aio import AsyncFleet
from sandfarm.fleet.models import Scope, Stats
from sandfarm.jobs.aio import AsyncJobs
from sandfarm.network.aio import AsyncSecrets
from sandfarm.operations.aio import AsyncOperations
from sandfarm.operations.event_reader import EventReader
from sandfarm.registries.aio import AsyncRegistries
from sandfarm.sandboxes.aio import AsyncSandbox, AsyncSnapshots
from sandfarm.sandboxes.models import SandboxFilters, SandboxInfo, SandboxOptions
from sandfarm.templates.aio import AsyncTemplates
from sandfarm.tenants.aio import AsyncKeys, AsyncProjects
from sandfarm.transport import calls
from sandfarm.transport import on_asyncio as runtime
from sandfarm.transport.aio import AsyncTransport
from sandfarm.transport.calls import Call, path_of, read_one, read_page
from sandfarm.transport.discovery import find_farm
from sandfarm.volumes.aio import AsyncVolumes
from sandfarm.volumes.models import with_plain_mounts
from sandfarm.webhooks.aio import AsyncWebhooks


class AsyncClient:
    """A connection to a farm, safe to share between threads if it blocks, and between tasks if it uses asyncio.

    Without arguments it uses SANDFARM_URL and SANDFARM_API_KEY, or else this machine's embedded farm.
    Calls that are safe to repeat are repeated for `retry_for` seconds while the farm is unavailable.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_for: float = 15.0) -> None:
        self._transport = AsyncTransport(find_farm(url, api_key), retry_for)
        self.operations = AsyncOperations(self._transport)
        self.snapshots = AsyncSnapshots(self._transport)
        self.volumes = AsyncVolumes(self._transport)
        self.jobs = AsyncJobs(self._transport)
        self.projects = AsyncProjects(self._transport)
        self.keys = AsyncKeys(self._transport)
        self.secrets = AsyncSecrets(self._transport)
        self.templates = AsyncTemplates(self._transport)
        self.registries = AsyncRegistries(self._transport)
        self.webhooks = AsyncWebhooks(self._transport)
        self.fleet = AsyncFleet(self._transport)
        self.evaluations = AsyncEvaluations(self._transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    @runtime.enterable
    async def create(
        self, template: str = "base", *, wait: bool = True, **options: Unpack[SandboxOptions]
    ) -> AsyncSandbox:
        """Create a sandbox and wait until it runs, which includes waiting for room on a full farm."""
        is_replaced = template == "base" and (options.get("snapshot") or options.get("image"))
        body = calls.given_options({"template": None if is_replaced else template, **with_plain_mounts(options)})
        # The farm waits only briefly, since the caller cannot clean up before it knows the id.
        headers = calls.idempotency_header() | calls.wait_header(1 if wait else 0)
        call = Call("POST", "/v1/sandboxes", read_one(SandboxInfo, "sandbox"), json=body, headers=headers)
        sandbox = AsyncSandbox(self._transport, await self._transport.send(call))
        if wait:
            async with AsyncExitStack() as unless_running:
                await unless_running.enter_async_context(sandbox)  # An interrupted wait must not leave it behind.
                await sandbox.wait_until_running()
                unless_running.pop_all()
        return sandbox

    async def evaluate(
        self, problems: Source | ProblemSet, samples: Source, **options: Unpack[EvaluationOptions]
    ) -> list[SampleResult]:
        """Judge samples, and return their results in order. Raises EvaluationIncomplete after any farm_error.

        Both are paths or lists of dicts. In a loop, pass what `evaluations.upload_problems` returned.
        """
        evaluation = await self.evaluations.submit(problems, samples, **options)
        try:
            evaluation = await self.evaluations.wait(evaluation.id)
        except runtime.Interruption:  # The caller does not know the id, so nobody would read the results.
            with suppress(SandfarmError):
                await self.evaluations.cancel(evaluation.id)
            raise
        results = await self.evaluations.results(evaluation.id)
        require_all_judged(evaluation, results)
        return results

    async def get(self, sandbox_id: str) -> AsyncSandbox:
        call = Call("GET", path_of("sandboxes", sandbox_id), read_one(SandboxInfo))
        return AsyncSandbox(self._transport, await self._transport.send(call))

    async def list(self, **filters: Unpack[SandboxFilters]) -> list[AsyncSandbox]:
        """Find sandboxes, newest first."""
        call = Call("GET", "/v1/sandboxes", read_page(SandboxInfo), calls.label_query(filters))
        return [AsyncSandbox(self._transport, info) async for info in self._transport.pages(call)]

    async def events(self, *, after: int | None = None) -> AsyncIterator[Event]:
        """Follow every change in the project, from the first iteration on or after an earlier event's id."""
        reader = EventReader("/v1/events", RECORD_PARSERS, after=after)
        async for event_id, record in self._transport.follow(reader, "event stream"):
            yield Event(event_id, record)

    async def stats(self, scope: Scope | None = None, *, history: int = 0) -> Stats:
        """Count records by state: the fleet's for an operator key, else the project's. `history` is in seconds."""
        return await self._transport.send(
            Call("GET", "/v1/stats", read_one(Stats), {"scope": scope, "history": history})
        )

    async def request(self, method: str, path: str, json: Any = None) -> Any:
        """Call any JSON route, such as the operators' `/v1/hosts`."""
        method = method.upper()
        call = Call(
            method, path, lambda reply: reply.json() if reply.content else None, json=json, repeatable=method == "GET"
        )
        return await self._transport.send(call)
