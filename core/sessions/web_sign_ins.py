"""Sign-ins to the web page. A link's code works once, and is exchanged for a browser's token. Only hashes are kept."""

from __future__ import annotations

import hashlib
import secrets
import time
from typing import TYPE_CHECKING, Literal

from core.base.durations import DAY
from core.platforms.types import CONSOLE, WEB, Address, Caller
from core.sessions import authorization
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.root import Settings

Kind = Literal["link", "browser"]

LINK_MINUTES = 15
BROWSER_DAYS = 30
MAX_PER_PERSON = 20  # of each kind; a further one ends the oldest

_LIFETIME_SECONDS: dict[Kind, int] = {"link": LINK_MINUTES * 60, "browser": BROWSER_DAYS * DAY}


def create(tx: Tx, kind: Kind, person: str, name: str) -> str:
    """Return a new code or token."""
    secret = secrets.token_hex(24)
    row = (_hash(secret), kind, person, name, time.time() + _LIFETIME_SECONDS[kind])
    tx.run("INSERT INTO web_sign_ins VALUES (?, ?, ?, ?, ?)", *row)
    oldest = "SELECT hash FROM web_sign_ins WHERE person = ? AND kind = ? ORDER BY expires_at DESC LIMIT -1 OFFSET ?"
    tx.run(f"DELETE FROM web_sign_ins WHERE hash IN ({oldest})", person, kind, MAX_PER_PERSON)
    return secret


def find_caller(tx: Tx, settings: Settings, kind: Kind, secret: str) -> Caller | None:
    """Return whose code or token this is, with the role that they have now, or None if it does not work."""
    query = "SELECT person, name FROM web_sign_ins WHERE hash = ? AND kind = ? AND expires_at > ?"
    row = tx.one(query, _hash(secret), kind, time.time())
    return admit(tx, settings, row["person"], row["name"]) if row else None


def admit(tx: Tx, settings: Settings, person: str, name: str) -> Caller | None:
    """Return the person as a caller, if they may use the bot in private on a platform that is on."""
    platform = person.partition(":")[0]
    if platform != CONSOLE and not settings.platform(platform).is_active:
        return None
    role = authorization.assumed_role(tx, settings, person, Address(WEB, "", direct=True))
    return Caller(person, name, role) if role else None


def redeem(tx: Tx, settings: Settings, code: str) -> str | None:
    """Use up a link, and return a browser's token, or None if the link does not work."""
    if (caller := find_caller(tx, settings, "link", code)) is None:
        return None
    delete(tx, code)
    return create(tx, "browser", caller.id, caller.name)


def exists(tx: Tx, kind: Kind, secret: str) -> bool:
    return bool(tx.value("SELECT 1 FROM web_sign_ins WHERE hash = ? AND kind = ?", _hash(secret), kind))


def has_any_browser(tx: Tx) -> bool:
    return bool(tx.value("SELECT 1 FROM web_sign_ins WHERE kind = 'browser' AND expires_at > ?", time.time()))


def delete(tx: Tx, secret: str) -> None:
    tx.run("DELETE FROM web_sign_ins WHERE hash = ?", _hash(secret))


def delete_for_person(tx: Tx, person: str) -> None:
    tx.run("DELETE FROM web_sign_ins WHERE person = ?", person)


def delete_expired(tx: Tx, now: float) -> None:
    tx.run("DELETE FROM web_sign_ins WHERE expires_at <= ?", now)


def delete_all(tx: Tx) -> None:
    tx.run("DELETE FROM web_sign_ins")


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
