"""The proxy's certificate authority, with which it reads the requests to a host that is open only for downloads.

Its key exists only in this process's memory, and only confined commands trust it.
"""

import contextlib
import os
import ssl
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Each names a file of the authorities that some program trusts.
BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "npm_config_cafile", "AWS_CA_BUNDLE"),
)
MAX_CACHED_HOSTS = 256
_VALIDITY = timedelta(days=3650)  # longer than any process runs


class CertificateAuthority:
    """Issues a certificate for each host that the proxy answers for."""

    def __init__(self) -> None:
        self._key, self._host_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _name(f"Talaria proxy {os.urandom(4).hex()}")
        usage = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), usage)
        self.server_context = lru_cache(MAX_CACHED_HOSTS)(self._build_server_context)

    def _build_server_context(self, host: str) -> ssl.SSLContext:
        name: x509.GeneralName = x509.DNSName(host)
        with contextlib.suppress(ValueError):
            name = x509.IPAddress(ip_address(host))
        certificate = self._sign(
            _name("Talaria proxy host"),
            self._host_key,
            x509.BasicConstraints(ca=False, path_length=None),
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        # `ssl` loads a key only from a file, so the key is encrypted for its moment on the disk.
        password = os.urandom(32).hex().encode()
        key = self._host_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate.encode() + key)
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + _VALIDITY,
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def trusted_authorities(env: Mapping[str, str]) -> ssl.SSLContext:
    """Return a client context that trusts the system's authorities, and a company's that these variables name."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    defaults = ssl.get_default_verify_paths()
    # OpenSSL reads its folder of certificates only on demand, which would leave them out of `build_bundle`.
    names = (f"{defaults.openssl_capath}/ca-certificates.crt", *(env.get(name, "") for name in BUNDLE_VARIABLES))
    files = {Path(name).resolve() for name in names if Path(name).is_file()}
    # Most of the names lead to the file that the context has already, and it takes 50 ms to read.
    for file in files - {Path(defaults.cafile or "").resolve()}:
        context.load_verify_locations(file)
    return context


def build_bundle(authority: CertificateAuthority, trusted: ssl.SSLContext) -> str:
    """Return the certificates that a command must trust: the proxy's, and those of the hosts that it tunnels to."""
    return authority.pem + "".join(map(ssl.DER_cert_to_PEM_cert, trusted.get_ca_certs(binary_form=True)))
