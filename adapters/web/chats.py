"""Names each person's private chat, and its messages. A chat's name has no colon, to fit in `web:CHAT:THREAD`."""

import hashlib
from urllib.parse import quote, unquote

from core.platforms.types import WEB, Address


def address_of(person: str, thread: str = "") -> Address:
    """Return `ana` as the chat of `web:ana`, and `telegram.42` as that of `telegram:42`."""
    platform, _, user = person.partition(":")
    chat = quote(user, safe="").replace(".", "%2E")
    return Address(WEB, chat if platform == WEB else f"{platform}.{chat}", thread, direct=True)


def message_ref(chat: str, key: str) -> str:
    """Derive a ref from a sender's key. The chat is part of it, so nobody can choose the ref of another's message."""
    return hashlib.sha256(f"{chat}:{key}".encode()).hexdigest()[:24]


def person_of(chat: str) -> str:
    platform, _, user = chat.rpartition(".")
    return f"{platform or WEB}:{unquote(user)}"
