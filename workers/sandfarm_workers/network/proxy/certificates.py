"""The farm's certificate authority, and the certificates that the proxy shows to guests."""

import functools
import ssl
import tempfile
from datetime import UTC, date, datetime, timedelta
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CONTEXTS_KEPT = 512


def generate_authority(title: str = "Sandfarm egress") -> bytes:
    """Return its private key and its certificate, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"{title} {x509.random_serial_number():040x}"[: len(title) + 9])
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and CRLs
    certificate = (
        _builder(name, name, key, days=20 * 365)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    return _private_pem(key) + certificate.public_bytes(Encoding.PEM)


def public_part(authority: bytes) -> str:
    return x509.load_pem_x509_certificate(authority).public_bytes(Encoding.PEM).decode()


class Issuer:
    def __init__(self, authority: bytes) -> None:
        key = load_pem_private_key(authority, password=None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._authority_key = key
        self._authority_name = x509.load_pem_x509_certificate(authority).subject
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._cached = functools.lru_cache(_CONTEXTS_KEPT)(self._make_context)

    def context(self, host: str | IPv4Address | IPv6Address) -> ssl.SSLContext:
        """For the server's side of a connection to `host`."""
        return self._cached(host, date.today())

    def _make_context(self, host: str | IPv4Address | IPv6Address, _day: date) -> ssl.SSLContext:
        alternative = x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)
        authority_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._authority_key.public_key())
        certificate = (
            _builder(_name(str(host)[:64]), self._authority_name, self._key, days=30)
            .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(authority_id, critical=False)
            .sign(self._authority_key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys only from files. The proxy's are in memory.
            file.write(_private_pem(self._key) + certificate.public_bytes(Encoding.PEM))
            file.flush()
            context.load_cert_chain(file.name)
        return context


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    validity = now - timedelta(days=7), now + timedelta(days=days)  # A guest's clock may lag.
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *validity)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
