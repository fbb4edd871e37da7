"""Uploads files to the homeserver and downloads them. In an encrypted room, each has a key of its own."""

import asyncio
import hashlib
import json
import mimetypes
import os
import re
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from adapters.common import downloads
from adapters.common.errors import translate_read_errors
from adapters.matrix.api import MatrixApi, read_json
from adapters.matrix.encryption.encoding import decode, encode
from adapters.matrix.events import Json
from core.base.text import replace_lone_surrogates
from core.platforms.adapter import MaybeSent, NoAccess, NotSent, Rejected

_MEDIA_URL = re.compile(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", re.ASCII)
_BINARY = "application/octet-stream"
_SHOWN_INLINE = {"image/png", "image/jpeg", "image/gif", "image/webp"}


async def upload(api: MatrixApi, file: Path, *, encrypted: bool) -> Json:
    """Upload a file, and return the content of the message that shares it."""
    with translate_read_errors(file):
        data = await asyncio.to_thread(file.read_bytes)
    name, media_type = replace_lone_surrogates(file.name), mimetypes.guess_type(file.name)[0] or _BINARY
    content = {
        "msgtype": _message_type(media_type),
        "body": name,
        "filename": name,
        "info": {"mimetype": media_type, "size": len(data)},
        "m.mentions": {},
    }
    if not encrypted:
        return content | {"url": await _store(api, data, media_type)}
    data, secrets = await asyncio.to_thread(_encrypt, data)
    return content | {"file": secrets | {"url": await _store(api, data, _BINARY)}}


async def download(api: MatrixApi, ref: str, target: Path, limit: int) -> None:
    """Download through the bot's own homeserver, which fetches what another one holds."""
    source = json.loads(ref)
    if not (url := _MEDIA_URL.fullmatch(source["url"])):
        raise Rejected("that file is kept outside Matrix; upload it, or paste its text")
    async with api.request("GET", "client/v1/media/download/{}/{}", *url.groups()) as response:
        chunks = response.content.iter_any()
        try:
            await downloads.save(_decrypt(chunks, source) if "key" in source else chunks, target, limit)
        except ValueError:
            target.unlink(missing_ok=True)
            raise Rejected("the file does not match its key") from None


async def _store(api: MatrixApi, data: bytes, media_type: str) -> str:
    try:
        async with api.request("POST", "media/v3/upload", data=data, headers={"Content-Type": media_type}) as response:
            return str((await read_json(response))["content_uri"])
    except MaybeSent as error:
        raise NotSent(str(error)) from None  # nobody sees a file before its message
    except NoAccess as error:
        raise Rejected(str(error)) from None  # the room may still take text


def _message_type(media_type: str) -> str:
    if media_type in _SHOWN_INLINE:
        return "m.image"
    return {"audio": "m.audio", "video": "m.video"}.get(media_type.partition("/")[0], "m.file")


def _encrypt(data: bytes) -> tuple[bytes, Json]:
    key, iv = os.urandom(32), os.urandom(8) + bytes(8)  # the counter's half starts at zero
    ciphertext = _cipher(key, iv).update(data)
    url_safe_key = encode(key).replace("+", "-").replace("/", "_")
    return ciphertext, {
        "v": "v2",
        "key": {"kty": "oct", "alg": "A256CTR", "ext": True, "key_ops": ["encrypt", "decrypt"], "k": url_safe_key},
        "iv": encode(iv),
        "hashes": {"sha256": encode(hashlib.sha256(ciphertext).digest())},
    }


async def _decrypt(chunks: AsyncIterable[bytes], source: Json) -> AsyncIterator[bytes]:
    cipher, checksum = _cipher(decode(source["key"]), decode(source["iv"])), hashlib.sha256()
    async for chunk in chunks:
        checksum.update(chunk)
        yield cipher.update(chunk)
    if checksum.digest() != decode(source["sha256"]):
        raise ValueError("wrong checksum")


def _cipher(key: bytes, iv: bytes) -> CipherContext:
    """In this mode, decrypting is the same as encrypting."""
    return Cipher(algorithms.AES(key), modes.CTR(iv)).encryptor()
