"""A gateway's key and certificate. No authority signs it: APIs trust the hash that its host has put into Redis."""

import os
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from sandfarm_core.network.authority import as_pem
from sandfarm_core.network.surroundings import loopback
from sandfarm_core.settings import Settings, split_address
from sandfarm_workers.host.machine import HostFolder


def certificate_hash(settings: Settings, host: HostFolder) -> str:
    """Empty if this host's gateway is to speak plain TCP."""
    name, _ = split_address(settings.gateway_address or settings.gateway_listen)
    is_wanted = settings.gateway_tls == "on" or (settings.gateway_tls == "auto" and not loopback(name))
    if not is_wanted:
        return ""
    try:
        certificate = x509.load_pem_x509_certificate(host.gateway_identity.read_bytes())
    except (FileNotFoundError, ValueError):
        certificate = _generate(host.gateway_identity)
    return certificate.fingerprint(hashes.SHA256()).hex()


def _generate(path: Path) -> x509.Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sandfarm gateway")])
    never = datetime(9999, 12, 31, tzinfo=UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), datetime.now(UTC), never)
    certificate = draft.sign(key, hashes.SHA256())
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(as_pem(key, certificate))  # The key comes first, so a file that is cut short is made again.
    return certificate
