"""What the client raises. A command's non-zero exit is a result, never one of these."""

from typing import Any


class SandfarmError(Exception):
    """`code` is stable and meant for programs; `docs/reference/http.md` lists the codes."""

    def __init__(
        self,
        message: str,
        code: str = "client_error",
        request_id: str | None = None,
        retryable: bool = False,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.request_id = request_id
        self.retryable = retryable
        self.details = details or {}


class InvalidRequest(SandfarmError, ValueError):
    """The request is wrong as it stands. The message names the field."""


class AuthenticationError(SandfarmError):
    """The key is missing, unknown, or not allowed to do this."""


class NotFound(SandfarmError, LookupError):
    """There is no such sandbox, operation, evaluation, command, template or file."""


class Unavailable(SandfarmError, ConnectionError):
    """The farm, or the sandbox's host, cannot be reached at present."""


class QuotaExceeded(SandfarmError):
    """The project has reached a quota, which `details["quota"]` names."""


class SandboxEnded(SandfarmError):
    """The sandbox has ended, or never started."""

    @property
    def reason(self) -> str:
        return str(self.details["reason"])


class OperationFailed(SandfarmError):
    """A sandbox could not be paused, suspended, woken, snapshotted, forked or rolled back."""


_CLASSES_BY_CODE: dict[str, type[SandfarmError]] = {
    "invalid_request": InvalidRequest,
    "too_large": InvalidRequest,
    "no_host_fits": InvalidRequest,
    "unauthorized": AuthenticationError,
    "forbidden": AuthenticationError,
    "not_found": NotFound,
    "file_not_found": NotFound,
    "quota_exceeded": QuotaExceeded,
    "queue_full": QuotaExceeded,
    "rate_limited": QuotaExceeded,
    "unavailable": Unavailable,
    "sandbox_ended": SandboxEnded,
    "wake_failed": OperationFailed,
    "incompatible_snapshot": OperationFailed,
}


def from_reply(reply: dict[str, Any]) -> SandfarmError:
    kind = _CLASSES_BY_CODE.get(reply["code"], SandfarmError)
    return kind(reply["message"], reply["code"], reply["request_id"], reply["retryable"], reply["details"])


def unavailable(message: str) -> Unavailable:
    return Unavailable(message, "unavailable", retryable=True)
