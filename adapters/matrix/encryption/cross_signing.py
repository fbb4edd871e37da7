"""Signs the bot's device with its account's cross-signing key. Some clients give no keys to an unsigned device."""

import contextlib
import hmac
import os
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from adapters.matrix.api import MatrixApi
from adapters.matrix.encryption.encoding import decode, encode, with_signature
from adapters.matrix.events import Json, get
from adapters.matrix.store import Store, digest
from core.platforms.adapter import Rejected

_USAGES = ("master", "self_signing", "user_signing")
_SECRET_NAME = "m.cross_signing.self_signing"
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_UNSIGNED = "the bot's device is not verified, so some clients will not talk to it in encrypted rooms"


async def sign_device(api: MatrixApi, store: Store, device: Json, published: Json) -> str:
    """See that the device is signed. Return why it cannot be, or an empty string.

    `published` is the answer to a query for the account's keys. An identity that it has is never replaced.
    """
    user = device["user_id"]
    key_names = get(published, dict, "self_signing_keys", user, "keys")
    if key_names.keys() & get(published, dict, "device_keys", user, device["device_id"], "signatures", user).keys():
        return ""
    try:
        if get(published, dict, "master_keys", user):
            seed = await _find_seed(api, store, user, list(key_names.values()))
        else:
            seed = await _create_identity(api, store, user)
        if not seed:
            return f"{_UNSIGNED}; set MATRIX_RECOVERY_KEY to its account's current recovery key"
        signed = {user: {device["device_id"]: _sign(seed, user, device)}}
        answer = await api.call("POST", "v3/keys/signatures/upload", json=signed)
    except Rejected as error:
        return f"{_UNSIGNED}: {error}"
    return f"{_UNSIGNED}: the homeserver refused its signature" if answer.get("failures") else ""


def read_secret(recovery_key: str, name: str, encrypted: Json) -> str:
    """Decrypt an item of the account's secret storage. Raises `ValueError` if the recovery key is not its own."""
    number = 0
    for character in "".join(recovery_key.split()):
        number = number * 58 + _BASE58.index(character)
    key = (number >> 8 & (2**256 - 1)).to_bytes(32)  # it lies between a prefix and a parity byte
    derived = HKDF(SHA256(), 64, bytes(32), name.encode()).derive(key)
    ciphertext, iv, mac = (decode(get(encrypted, str, field)) for field in ("ciphertext", "iv", "mac"))
    if not hmac.compare_digest(hmac.digest(derived[32:], ciphertext, "sha256"), mac):
        raise ValueError("wrong recovery key")
    return Cipher(algorithms.AES(derived[:32]), modes.CTR(iv)).decryptor().update(ciphertext).decode()


async def _find_seed(api: MatrixApi, store: Store, user: str, public_keys: list[str]) -> str:
    """Return the private self-signing key: the one that the bot made, or the one in the account's secret storage."""
    seeds = [store.read(_seeds_file(user)).get("self_signing")]
    if api.settings.recovery_key:
        secret = await api.find("v3/user/{}/account_data/{}", user, _SECRET_NAME)
        for encrypted in get(secret, dict, "encrypted").values():
            with contextlib.suppress(ValueError):
                seeds.append(read_secret(api.settings.recovery_key, _SECRET_NAME, encrypted))
    return next((seed for seed in seeds if seed and _public_key(seed) in public_keys), "")


async def _create_identity(api: MatrixApi, store: Store, user: str) -> str:
    seeds: dict[str, str] = store.read(_seeds_file(user)) or {usage: encode(os.urandom(32)) for usage in _USAGES}
    await store.write(_seeds_file(user), seeds)
    keys = {}
    for usage, seed in seeds.items():
        key = {"user_id": user, "usage": [usage], "keys": {f"ed25519:{_public_key(seed)}": _public_key(seed)}}
        keys[f"{usage}_key"] = _sign(seeds["master"], user, key)
    await api.call("POST", "v3/keys/device_signing/upload", json=keys)
    return seeds["self_signing"]


def _seeds_file(user: str) -> str:
    return f"{digest(user)}-cross-signing"


def _sign(seed: str, user: str, data: Json) -> Json:
    return with_signature(data, user, _public_key(seed), partial(_signature, seed))


def _signature(seed: str, message: bytes) -> str:
    return encode(Ed25519PrivateKey.from_private_bytes(decode(seed)).sign(message))


def _public_key(seed: str) -> str:
    return encode(Ed25519PrivateKey.from_private_bytes(decode(seed)).public_key().public_bytes_raw())
