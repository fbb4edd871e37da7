"""The encodings of Matrix's keys and signatures."""

import base64
import json
from collections.abc import Callable

from adapters.matrix.events import Json

OLM, MEGOLM = "m.olm.v1.curve25519-aes-sha2", "m.megolm.v1.aes-sha2"


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")


def decode(text: str) -> bytes:
    """Decode Base64, padded or not, in either alphabet. Raises `ValueError`."""
    return base64.urlsafe_b64decode(text + "==")


def signed_part(data: Json) -> bytes:
    """Return the canonical JSON that an object's signatures cover."""
    covered = {key: value for key, value in data.items() if key not in ("signatures", "unsigned")}
    return json.dumps(covered, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode()


def with_signature(data: Json, user: str, key_name: str, sign: Callable[[bytes], str]) -> Json:
    return data | {"signatures": {user: {f"ed25519:{key_name}": sign(signed_part(data))}}}
