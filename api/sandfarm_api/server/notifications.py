"""One Redis subscription for a whole API process. It only wakes readers, who then read records or logs."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from redis import RedisError

from sandfarm_core.redis.connections import trouble_with
from sandfarm_core.redis.database import Database
from sandfarm_core.states import OperationState

log = structlog.get_logger()

_FINAL_STATES = {state.value for state in OperationState if state.is_final}
_QUIET_S = 5
_READERS_AT_ONCE = 4
_ENDS_REMEMBERED = 1000


def changes_in(project: str) -> str:
    return f"project {project}"


def changes_of(record_id: str) -> str:
    return f"record {record_id}"


def end_of(operation_id: str) -> str:
    return f"end {operation_id}"


class Notifications:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: defaultdict[str, set[threading.Event]] = defaultdict(set)
        self._latest_ends: deque[str] = deque(maxlen=_ENDS_REMEMBERED)
        self._lock = threading.Lock()
        # One change can wake thousands of streams. They take turns, and leave the Redis connections to requests.
        self.turn_to_read = threading.Semaphore(_READERS_AT_ONCE)
        threading.Thread(target=self._listen, name="notifications", daemon=True).start()

    @contextmanager
    def watch(self, topic: str) -> Iterator[threading.Event]:
        """Clear the event, read, then wait for it, with a timeout: pub/sub may lose a message."""
        changed = threading.Event()
        with self._lock:
            self._watchers[topic].add(changed)
        try:
            yield changed
        finally:
            with self._lock:
                self._watchers[topic].discard(changed)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def has_just_ended(self, record_id: str) -> bool:
        return record_id in self._latest_ends

    def _listen(self) -> None:
        while True:
            try:
                with self._database.redis.pubsub() as subscription:
                    subscription.subscribe(self._database.changes_channel)
                    while True:
                        message = subscription.get_message(timeout=_QUIET_S)
                        if message is None:
                            subscription.ping()  # A dead connection shows only when written to.
                        elif message["type"] == "subscribe":
                            self._wake(list(self._watchers))  # Anything may have happened meanwhile.
                        elif message["type"] == "message":
                            self._pass_on(*message["data"].decode().split())
            except RedisError as error:
                log.warning(trouble_with(error), error=str(error))
                time.sleep(0.5)

    def _pass_on(self, project: str, record_id: str, state: str) -> None:
        if state in _FINAL_STATES:
            self._latest_ends.append(record_id)
            self._wake([end_of(record_id)])
        self._wake([changes_of(record_id), changes_in(project)])

    def _wake(self, topics: list[str]) -> None:
        with self._lock:
            for topic in topics:
                for changed in self._watchers.get(topic, ()):
                    changed.set()
