"""Checks that a request comes from someone who has a route's secret."""

import base64
import binascii
import hmac
import time
from collections.abc import Mapping

MAX_CLOCK_DIFFERENCE_SECONDS = 300

# The header of each scheme, the strongest first. Only the first that a request has is checked, so a request whose
# timestamp has expired cannot fall back on a scheme that has none.
HEADERS = (
    "webhook-signature",
    "svix-signature",
    "x-webhook-signature-v2",
    "x-hub-signature-256",
    "x-gitea-signature",
    "x-webhook-signature",
    "x-gitlab-token",
    "authorization",
)


def find_header(headers: Mapping[str, str]) -> str | None:
    """Return the name of the header that signs a request. The keys of `headers` are in lower case."""
    return next((name for name in HEADERS if name in headers), None)


def is_authentic(headers: Mapping[str, str], body: bytes, secret: str) -> bool:
    match name := find_header(headers):
        case None:
            return False
        case "webhook-signature" | "svix-signature":
            return _is_standard_signature(name.removesuffix("signature"), headers, body, secret)
        case "x-webhook-signature-v2":
            timestamp = headers.get("x-webhook-timestamp", "")
            return _is_recent(timestamp) and _equal(headers[name], _hex_digest(secret, f"{timestamp}.".encode() + body))
        case "x-hub-signature-256":
            return _equal(headers[name], f"sha256={_hex_digest(secret, body)}")
        case "x-gitlab-token":
            return _equal(headers[name], secret)
        case "authorization":
            scheme, _, token = headers[name].partition(" ")
            return scheme.lower() == "bearer" and _equal(token, secret)
        case _:
            return _equal(headers[name], _hex_digest(secret, body))


def _is_standard_signature(prefix: str, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
    """Check Standard Webhooks, or Svix's headers for it. A sender that is changing its secret lists two signatures."""
    message_id, timestamp = headers.get(f"{prefix}id", ""), headers.get(f"{prefix}timestamp", "")
    if not (message_id and _is_recent(timestamp)):
        return False
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    except binascii.Error:
        return False
    digest = hmac.digest(key, _encode(f"{message_id}.{timestamp}.") + body, "sha256")
    expected = f"v1,{base64.b64encode(digest).decode()}"
    return bool(key) and any(_equal(each, expected) for each in headers[f"{prefix}signature"].split())


def _is_recent(timestamp: str) -> bool:
    is_number = timestamp.isdecimal() and len(timestamp) < 20
    return is_number and abs(time.time() - int(timestamp)) <= MAX_CLOCK_DIFFERENCE_SECONDS


def _hex_digest(secret: str, message: bytes) -> str:
    return hmac.digest(secret.encode(), message, "sha256").hex()


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(_encode(given), _encode(expected))


def _encode(header: str) -> bytes:
    return header.encode(errors="surrogateescape")
