"""Takes out of a report whatever says whose host this is, or could be a secret."""

import ipaddress
import os
import re
import socket
from pathlib import Path

_SAME_EVERYWHERE = [ipaddress.ip_network(text) for text in ("0.0.0.0", "127.0.0.0/8", "192.0.2.0/24", "::/127")]
# They tell nothing, and the report's own facts have them.
_STOCK_NAMES = {"root", "localhost", "ubuntu", "debian", "linux", "admin", "sandfarm", "firecracker", "kvm", "test"}
_PATTERNS = {
    r"(?s)-----BEGIN .*?(-----END [^-]*-----|\Z)": "[secret]",
    r"(?<=://)[^/\s@]+@": "[secret]@",
    r"[0-9a-f]{32,}": "[secret]",
    r"(?<![\w+/-])(?=[\w+/-]*[A-Z])(?=[\w+/-]*[a-z])(?=[\w+/-]*\d)[\w+/-]{32,}=*|[\w+/]{43}=": "[secret]",
    r"(?i)\b([0-9a-f]{2}:){5}[0-9a-f]{2}\b": "[address]",
    r"(?<=://)(?!localhost\b|127\.|\[)([\w-]+\.)+[\w-]+": "[host]",
}
_ADDRESS = re.compile(r"(?<![\w.])(\d+(\.\d+){3}|[0-9a-f]*(:[0-9a-f]*){2,7})(?!\w|\.\d)", re.IGNORECASE)


def private_words(checkout: Path) -> dict[str, str]:
    """Each with what takes its place."""
    host, user = socket.gethostname(), os.environ.get("SUDO_USER", "root")
    words = {user: "[user]", os.path.expanduser(f"~{user}"): "[home]"} if user not in _STOCK_NAMES else {}
    as_in_ids = re.sub(r"[^a-z0-9]+", "-", host.lower())[:40].strip("-")
    words |= dict.fromkeys({host, host.partition(".")[0], as_in_ids} - _STOCK_NAMES, "[host]")
    for name in ("http_proxy", "https_proxy", "SANDFARM_DEBIAN_MIRROR"):
        words[os.environ.get(name, "")] = f"[{name}]"
    return {word: stand_in for word, stand_in in words.items() if word} | {str(checkout): "[checkout]"}


def without_private_parts(text: str, words: dict[str, str]) -> str:
    stand_ins = {word.lower(): stand_in for word, stand_in in words.items()}
    longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    text = re.sub(rf"(?i)(?<![a-z0-9])({longest_first})(?![a-z0-9])", lambda found: stand_ins[found[0].lower()], text)
    text = re.sub(r"\[host\](\.[\w-]+)+", "[host]", text)
    for pattern, stand_in in _PATTERNS.items():
        text = re.sub(pattern, stand_in, text)
    return _ADDRESS.sub(lambda found: "[address]" if _is_telling(found[0]) else found[0], text)


def _is_telling(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:  # a time of day, say
        return False
    return not any(address in network for network in _SAME_EVERYWHERE)
