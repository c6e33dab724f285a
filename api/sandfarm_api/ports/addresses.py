"""How a request names a port: by host name or by headers. Never by path, which would share an origin."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import request

from sandfarm_core.errors import invalid, not_found
from sandfarm_core.settings import Settings

SANDBOX_HEADER, PORT_HEADER = "Sandfarm-Sandbox", "Sandfarm-Port"


@dataclass(frozen=True)
class Address:
    sandbox_id: str
    port: int
    host: str | None = None  # the port's own host name, if the request came by that and not to the API's


def port_number(text: str, field: str = "port") -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,4}", text) or int(text) > 65535:
        raise invalid(field, "must be a port number, from 1 to 65535")
    return int(text)


def address_of_host(host: str, port_domain: str) -> Address | None:
    """None for a name that may be the API's. Any name that resembles a port's is never that."""
    name, domain = host.lower().partition(":")[0].rstrip("."), port_domain.partition(":")[0]
    match = re.fullmatch(rf"(.*\.)?([0-9]+)-([^.]*)\.{re.escape(domain)}", name) if domain else None
    if match is None:
        return None
    if match[1] or not re.fullmatch(r"[A-Za-z0-9.-]+(:[0-9]{1,5})?", host):
        raise not_found("host", host[:255])
    return Address(match[3], port_number(match[2], "Host"), host)


def requested_address(settings: Settings) -> Address | None:
    if address := address_of_host(request.headers.get("Host", ""), settings.port_domain):
        return address
    sandbox_id, port = request.headers.get(SANDBOX_HEADER), request.headers.get(PORT_HEADER)
    if sandbox_id is None and port is None:
        return None
    if not sandbox_id:
        raise invalid(SANDBOX_HEADER, f"must name a sandbox, together with {PORT_HEADER}")
    return Address(sandbox_id, port_number(port or "", PORT_HEADER))


def outer_scheme(settings: Settings) -> str:
    """What clients speak to the load balancer, if there is one."""
    is_secure = settings.public_url.startswith("https:") or request.headers.get("X-Forwarded-Proto") == "https"
    return "https" if is_secure else "http"


def port_url(settings: Settings, sandbox_id: str, port: int) -> str | None:
    """Unless the domain says otherwise, ports are served on the TCP port of the API."""
    domain = settings.port_domain
    if not domain:
        return None
    if ":" not in domain and (api_port := urlsplit(settings.public_url or f"//{request.host}").port):
        domain += f":{api_port}"
    return f"{outer_scheme(settings)}://{port}-{sandbox_id}.{domain}"
