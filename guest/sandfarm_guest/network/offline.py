"""Makes a sandbox without a network policy fail quickly, and say why."""

import os

from sandfarm_guest.light import suppress
from sandfarm_guest.system.environment import published_environment
from sandfarm_guest.system.machine import read_file, write_file

NOTE = (
    "a connection was refused because this sandbox has no network. To reach a host, give it a network policy, "
    "such as `python-packages` or `internet`"
)
_MARK = "SANDFARM_OFFLINE"
# These package managers would try again, for up to a minute.
_RETRIES = ("PIP_RETRIES", "UV_HTTP_RETRIES", "npm_config_fetch_retries", "CARGO_NET_RETRY")
OFFLINE_FILES = {
    "/etc/apt/apt.conf.d/99sandfarm-offline": 'Acquire::Retries "0";\n',
    "/etc/sudoers.d/sandfarm-offline": f'Defaults env_keep += "{" ".join(_RETRIES)}"\n',
}


def set_offline(is_offline: bool) -> dict[str, str]:
    """Returns variables for every command."""
    for path, text in OFFLINE_FILES.items():
        with suppress(OSError):  # The image lacks the program, or the disk is full.
            if not is_offline:
                os.unlink(path)
            elif not os.path.lexists(path):
                write_file(path, text)
                os.chmod(path, 0o440 if "sudoers" in path else 0o644)
    return {_MARK: "1", **dict.fromkeys(_RETRIES, "0")} if is_offline else {}


class RefusalWatch:
    """Notices refusals from its creation on, in the kernel's counters. They do not say whose packet it was."""

    def __init__(self) -> None:
        self._before = _kernels_counters()  # Few commands need them parsed.

    def needs_note(self) -> bool:
        pairs = zip(_refusals(_kernels_counters()), _refusals(self._before), strict=False)
        has_more = any(now > before for now, before in pairs)
        return has_more and _MARK in published_environment()


def _kernels_counters() -> bytes:
    try:
        return read_file("/proc/net/snmp")
    except OSError:  # Root may unmount it; commands must still run.
        return b""


def _refusals(text: bytes) -> tuple[int, ...]:
    """Of UDP and of TCP. A refusal on loopback is also sent from here, and so cancels out."""
    try:
        icmp, tcp = _counters(text, b"Icmp:"), _counters(text, b"Tcp:")
        return (
            int(icmp[b"InDestUnreachs"]) - int(icmp[b"OutDestUnreachs"]),
            int(tcp[b"AttemptFails"]) - int(tcp[b"OutRsts"]),
        )
    except (KeyError, ValueError):
        return ()


def _counters(text: bytes, label: bytes) -> dict[bytes, bytes]:
    names, values = (line.split() for line in text.splitlines() if line.startswith(label))
    return dict(zip(names, values, strict=True))
