"""Keeps the egress proxy in step with the policies and secrets in Redis.

A machine whose policy is `none` costs nothing here, and the proxy starts only when one has another.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
from redis import RedisError

from sandfarm_core.errors import HostError, SandfarmError
from sandfarm_core.network.audit import Entry
from sandfarm_core.network.policy import decode_policy
from sandfarm_core.network.store import NetworkLog, Nudge, Nudges, Revision, Secrets, revisions
from sandfarm_core.records import Sandbox
from sandfarm_core.sealing import Sealer
from sandfarm_core.settings import Settings
from sandfarm_core.states import SandboxState
from sandfarm_core.store import Store
from sandfarm_guest.protocol import ProtocolError
from sandfarm_workers.host import linux
from sandfarm_workers.host.machine import HostFolder, Machine, Tenant
from sandfarm_workers.machines.agent import AgentCaller
from sandfarm_workers.machines.namespace import listen_at_edge, refuse_at_edge
from sandfarm_workers.network.proxy.control import Collect, Enforce, Poll, Release
from sandfarm_workers.network.proxy_keeper import ProxyKeeper, ProxyProcess

log = structlog.get_logger()

_NUDGE_REMEMBERED_S = 3600
_TRUST_WITHIN_S = 10
_READ_ALL_EVERY_S = 60  # A failover can take a revision back.
_FAILURES = (SandfarmError, OSError)


@dataclass
class _Link:
    """A claimed machine, and what the proxy has been told about it."""

    machine: Machine
    tenant: Tenant
    lock: threading.Lock = field(default_factory=threading.Lock)  # held from reading Redis to the proxy's reply
    proxy: ProxyProcess | None = None  # the one that holds its sockets
    enforced: Enforce | None = None
    is_offline: bool = False  # by the policy that was last read
    may_be_diverted: bool = False
    telling: threading.Lock = field(default_factory=threading.Lock)  # so that its agent hears the latest news last
    trusted: str = ""  # the roots that its agent was last given
    told_offline: bool | None = None
    giving_trust: Future[None] | None = None
    is_awake: bool = False  # so its agent answers
    is_closed: bool = False
    problem: str = ""
    revision: Revision | None = None  # as of which it was last compared with Redis


class Egress:
    def __init__(self, settings: Settings, host: HostFolder, store: Store, agent: AgentCaller) -> None:
        self._settings = settings
        self._host = host
        self._store = store
        self._agent = agent
        self._nudges = Nudges(store.database)
        self._links: dict[str, _Link] = {}
        self._nudged_at: dict[str, float] = {}  # by sandbox
        self._read_all_at = 0.0
        self._keeper = ProxyKeeper(settings, host, store)
        self._stopping = threading.Event()
        self._answering = ThreadPoolExecutor(16, "egress")
        self._trusting = ThreadPoolExecutor(4, "trust")  # apart, since guests can hold these up

    def start(self, adopted: list[Machine]) -> None:
        """Called once Redis is reachable, with the claimed machines that an earlier worker left."""
        self._host_id = self._settings.host_id or (self._host.root / "id").read_text()
        self._links |= {each.id: _Link(each, each.tenant, may_be_diverted=True) for each in adopted if each.tenant}
        threading.Thread(target=self._follow_nudges, name="nudges", daemon=True).start()
        with suppress(*_FAILURES, RedisError):  # A worker is not ready while its sandboxes have no way out.
            self.look_after()

    @contextmanager
    def opening(self, machine: Machine) -> Iterator[dict[str, Any]]:
        """Put a machine's tenant's policy in force. Yields fields for the agent's `claim`, which the block sends."""
        assert machine.tenant
        link = _Link(machine, machine.tenant, is_offline=not decode_policy(machine.tenant.network).connected)
        with link.telling:
            self._links[machine.id] = link  # A nudge either finds the link, or was noted before this looks for it.
            if not link.is_offline or machine.tenant.sandbox_id in self._nudged_at:
                self._update(link)
            link.trusted, link.told_offline = self._news(link)
            yield {"roots": link.trusted, "offline": link.told_offline}

    def catch_up(self, machine: Machine) -> None:
        """For a machine that runs again: a policy or a new authority may have come while it was frozen."""
        if link := self._links.get(machine.id):
            self._give_trust(link)

    def close(self, machine: Machine) -> None:
        """Let go of a machine that is about to be destroyed. May be repeated."""
        if link := self._links.pop(machine.id, None):
            with link.lock:
                link.is_closed = True
                self._release(link)

    def look_after(self) -> None:
        """Called every second. It makes up for lost nudges, and for a restart of the worker or the proxy."""
        proxy, guests_behind = self._keeper.refresh(), 0
        for link, record, revision in self._in_doubt():
            policy = decode_policy(record.network if record else link.tenant.network)
            is_enforced = link.enforced and link.enforced.policy == policy and link.proxy and link.proxy.is_alive()
            has_secrets = not policy.secrets or (link.revision and link.revision.secrets == revision.secrets)
            if (policy.connected or link.may_be_diverted) and not (is_enforced and has_secrets):
                with suppress(*_FAILURES):
                    self._update(link)
            link.revision = revision
            if self._is_behind(link) and not (record and record.state is SandboxState.PAUSED):
                guests_behind += self._lacks_trust(link)
                # A job or a build keeps the roots that it began with, as a build sets them aside at times.
                is_running = record and record.state is SandboxState.RUNNING
                if is_running and (link.giving_trust is None or link.giving_trust.done()):
                    link.giving_trust = self._trusting.submit(self._give_trust, link)
        self._keeper.report(self._host_id, guests_behind)
        for sandbox_id, nudged_at in list(self._nudged_at.items()):
            if time.monotonic() > nudged_at + _NUDGE_REMEMBERED_S:
                self._nudged_at.pop(sandbox_id, None)
        if proxy and proxy.is_alive():
            for link in filter(None, map(self._links.get, proxy.ask(Poll()).have_entries)):
                self._collect(link)

    def _in_doubt(self) -> Iterator[tuple[_Link, Sandbox | None, Revision]]:
        """The links that may not be as Redis says, with their records."""
        reads_all = time.monotonic() >= self._read_all_at
        if reads_all:
            self._read_all_at = time.monotonic() + _READ_ALL_EVERY_S
        for link in list(self._links.values()):
            if not link.machine.folder.exists():  # It was removed while it was being opened.
                self.close(link.machine)
            elif reads_all or link.problem or (link.proxy and not link.proxy.is_alive()):
                link.revision = None
        links = list(self._links.values())
        now = revisions(self._store.database, self._host_id, {link.tenant.project for link in links})
        links = [link for link in links if link.revision != now[link.tenant.project] or self._is_behind(link)]
        records = self._store.sandboxes.get_many([link.tenant.sandbox_id for link in links])
        return ((link, record, now[link.tenant.project]) for link, record in zip(links, records, strict=True))

    def stop(self) -> None:
        """The worker is ending. Its machines live on, with no way out until the next worker starts."""
        self._stopping.set()
        for link in list(self._links.values()):
            self.close(link.machine)
        self._keeper.stop()

    def _follow_nudges(self) -> None:
        while not self._stopping.is_set():
            try:
                if nudge := self._nudges.next(self._host_id):
                    self._answering.submit(self._answer, nudge)
            except RedisError:
                self._stopping.wait(1)
            except Exception:
                if not self._stopping.is_set():
                    log.exception("a nudge could not be read")

    def _answer(self, nudge: Nudge) -> None:
        if nudge.sandbox_id and not nudge.only_log:
            self._nudged_at[nudge.sandbox_id] = time.monotonic()
        problems = []
        for link in list(self._links.values()):
            if link.tenant.project != nudge.project or nudge.sandbox_id not in (None, link.tenant.sandbox_id):
                continue
            try:
                if nudge.only_log:
                    self._collect(link)
                elif nudge.sandbox_id or link.enforced or link.lock.locked():
                    self._update(link)
                    if nudge.sandbox_id and link.is_awake:
                        self._give_trust(link)
            except (*_FAILURES, RedisError) as error:
                link.revision = None  # so that it is tried again in a second
                problems.append(str(error))
        self._nudges.answer(nudge, "; ".join(dict.fromkeys(problems)))

    def _update(self, link: _Link) -> None:
        """Read the policy and its secrets anew, and return once they are in force."""
        with link.lock:
            try:
                if not link.is_closed:
                    self._enforce(link)
            except _FAILURES as error:
                self._release(link)  # Nothing gets out, rather than what an older policy allowed.
                if link.problem != str(error):
                    log.warning("a policy is not in force", sandbox_id=link.tenant.sandbox_id, error=str(error))
                link.problem = str(error)
                raise
            link.problem = ""

    def _enforce(self, link: _Link) -> None:
        (record,) = self._store.sandboxes.get_many([link.tenant.sandbox_id])  # Jobs and builds have none.
        policy = decode_policy(record.network if record else link.tenant.network)
        link.is_awake = record is not None and record.state in (SandboxState.STARTING, SandboxState.RUNNING)
        link.is_offline = not policy.connected
        if link.is_offline:
            self._release(link)
            if link.may_be_diverted:
                linux.in_disposable_thread(lambda: refuse_at_edge(link.machine))
                link.may_be_diverted = False
            return
        sealer, secrets = Sealer(self._settings.secrets_key), Secrets(self._store.database, link.tenant.project)
        opened, unreadable = secrets.open(sealer, policy.secrets, self._host_id) if policy.secrets else ([], [])
        if unreadable:
            raise HostError(f"secret {unreadable[0]!r} was stored with another SANDFARM_SECRETS_KEY than this host's")
        wanted, proxy = Enforce(link.machine.id, policy, opened), self._keeper.running()
        if link.proxy is not proxy:
            with ExitStack() as cleanup:  # The proxy has the only copies, so its end leaves nothing listening.
                listen = partial(listen_at_edge, link.machine, cleanup, is_refusing=not link.may_be_diverted)
                link.may_be_diverted = True
                proxy.ask(wanted, linux.in_disposable_thread(listen))
        elif wanted != link.enforced:
            proxy.ask(wanted)
        link.proxy, link.enforced = proxy, wanted

    def _release(self, link: _Link) -> None:
        proxy, link.proxy, link.enforced = link.proxy, None, None
        if proxy and proxy.is_alive():
            with suppress(HostError, RedisError):  # A proxy that failed is gone, and its sockets with it.
                self._keep(link, proxy.ask(Release(link.machine.id)).entries)

    def _collect(self, link: _Link) -> None:
        with link.lock:
            if link.proxy and link.proxy.is_alive():
                self._keep(link, link.proxy.ask(Collect(link.machine.id)).entries)

    def _keep(self, link: _Link, entries: list[Entry]) -> None:
        if entries:
            kept_s = self._settings.max_lifetime_s + self._settings.retention_s
            NetworkLog(self._store.database, link.tenant.project, link.tenant.sandbox_id).append(entries, kept_s)

    def _lacks_trust(self, link: _Link) -> bool:
        return link.enforced is not None and link.trusted != self._keeper.roots

    def _is_behind(self, link: _Link) -> bool:
        return self._lacks_trust(link) or link.told_offline != link.is_offline

    def _news(self, link: _Link) -> tuple[str, bool]:
        return self._keeper.roots if link.enforced else link.trusted, link.is_offline

    def _give_trust(self, link: _Link) -> None:
        """The guest's failure harms only the guest, and the policy is in force all the same."""
        with link.telling:
            if not self._is_behind(link):
                return
            roots, is_offline = self._news(link)
            try:
                self._agent.tell(link.machine, "trust", within_s=_TRUST_WITHIN_S, roots=roots, offline=is_offline)
            except HostError:  # It may have been paused just now.
                return
            except (SandfarmError, ProtocolError) as error:
                log.warning("an agent refused the authority", sandbox_id=link.tenant.sandbox_id, error=str(error))
            link.trusted, link.told_offline = roots, is_offline
