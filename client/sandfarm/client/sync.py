# Generated from aio.py by client/generate_sync.py. Change that file, not this one.
"""The client itself."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, Self, Unpack

from sandfarm.client.events import RECORD_PARSERS, Event
from sandfarm.errors import SandfarmError
from sandfarm.evaluations.checks import require_all_judged
from sandfarm.evaluations.datasets import Source
from sandfarm.evaluations.models import EvaluationOptions, ProblemSet, SampleResult
from sandfarm.evaluations.sync import Evaluations
from sandfarm.fleet.models import Scope, Stats
from sandfarm.fleet.sync import Fleet
from sandfarm.jobs.sync import Jobs
from sandfarm.network.sync import Secrets
from sandfarm.operations.event_reader import EventReader
from sandfarm.operations.sync import Operations
from sandfarm.registries.sync import Registries
from sandfarm.sandboxes.models import SandboxFilters, SandboxInfo, SandboxOptions
from sandfarm.sandboxes.sync import Sandbox, Snapshots
from sandfarm.templates.sync import Templates
from sandfarm.tenants.sync import Keys, Projects
from sandfarm.transport import calls
from sandfarm.transport import on_threads as runtime
from sandfarm.transport.calls import Call, path_of, read_one, read_page
from sandfarm.transport.discovery import find_farm
from sandfarm.transport.sync import Transport
from sandfarm.volumes.models import with_plain_mounts
from sandfarm.volumes.sync import Volumes
from sandfarm.webhooks.sync import Webhooks


class Client:
    """A connection to a farm, safe to share between threads if it blocks, and between tasks if it uses asyncio.

    Without arguments it uses SANDFARM_URL and SANDFARM_API_KEY, or else this machine's embedded farm.
    Calls that are safe to repeat are repeated for `retry_for` seconds while the farm is unavailable.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_for: float = 15.0) -> None:
        self._transport = Transport(find_farm(url, api_key), retry_for)
        self.operations = Operations(self._transport)
        self.snapshots = Snapshots(self._transport)
        self.volumes = Volumes(self._transport)
        self.jobs = Jobs(self._transport)
        self.projects = Projects(self._transport)
        self.keys = Keys(self._transport)
        self.secrets = Secrets(self._transport)
        self.templates = Templates(self._transport)
        self.registries = Registries(self._transport)
        self.webhooks = Webhooks(self._transport)
        self.fleet = Fleet(self._transport)
        self.evaluations = Evaluations(self._transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    @runtime.enterable
    def create(self, template: str = "base", *, wait: bool = True, **options: Unpack[SandboxOptions]) -> Sandbox:
        """Create a sandbox and wait until it runs, which includes waiting for room on a full farm."""
        is_replaced = template == "base" and (options.get("snapshot") or options.get("image"))
        body = calls.given_options({"template": None if is_replaced else template, **with_plain_mounts(options)})
        # The farm waits only briefly, since the caller cannot clean up before it knows the id.
        headers = calls.idempotency_header() | calls.wait_header(1 if wait else 0)
        call = Call("POST", "/v1/sandboxes", read_one(SandboxInfo, "sandbox"), json=body, headers=headers)
        sandbox = Sandbox(self._transport, self._transport.send(call))
        if wait:
            with ExitStack() as unless_running:
                unless_running.enter_context(sandbox)  # An interrupted wait must not leave it behind.
                sandbox.wait_until_running()
                unless_running.pop_all()
        return sandbox

    def evaluate(
        self, problems: Source | ProblemSet, samples: Source, **options: Unpack[EvaluationOptions]
    ) -> list[SampleResult]:
        """Judge samples, and return their results in order. Raises EvaluationIncomplete after any farm_error.

        Both are paths or lists of dicts. In a loop, pass what `evaluations.upload_problems` returned.
        """
        evaluation = self.evaluations.submit(problems, samples, **options)
        try:
            evaluation = self.evaluations.wait(evaluation.id)
        except runtime.Interruption:  # The caller does not know the id, so nobody would read the results.
            with suppress(SandfarmError):
                self.evaluations.cancel(evaluation.id)
            raise
        results = self.evaluations.results(evaluation.id)
        require_all_judged(evaluation, results)
        return results

    def get(self, sandbox_id: str) -> Sandbox:
        call = Call("GET", path_of("sandboxes", sandbox_id), read_one(SandboxInfo))
        return Sandbox(self._transport, self._transport.send(call))

    def list(self, **filters: Unpack[SandboxFilters]) -> list[Sandbox]:
        """Find sandboxes, newest first."""
        call = Call("GET", "/v1/sandboxes", read_page(SandboxInfo), calls.label_query(filters))
        return [Sandbox(self._transport, info) for info in self._transport.pages(call)]

    def events(self, *, after: int | None = None) -> Iterator[Event]:
        """Follow every change in the project, from the first iteration on or after an earlier event's id."""
        reader = EventReader("/v1/events", RECORD_PARSERS, after=after)
        for event_id, record in self._transport.follow(reader, "event stream"):
            yield Event(event_id, record)

    def stats(self, scope: Scope | None = None, *, history: int = 0) -> Stats:
        """Count records by state: the fleet's for an operator key, else the project's. `history` is in seconds."""
        return self._transport.send(Call("GET", "/v1/stats", read_one(Stats), {"scope": scope, "history": history}))

    def request(self, method: str, path: str, json: Any = None) -> Any:
        """Call any JSON route, such as the operators' `/v1/hosts`."""
        method = method.upper()
        call = Call(
            method, path, lambda reply: reply.json() if reply.content else None, json=json, repeatable=method == "GET"
        )
        return self._transport.send(call)
