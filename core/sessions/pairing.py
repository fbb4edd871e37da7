"""Pairing: the bot gives an unauthorized user a code, and an admin approves the code to make them a member."""

import secrets
import time
import unicodedata

from core.base.errors import UserError
from core.base.text import Phrase, Text, code, lines, truncate_line
from core.delivery.outbox import Outbox
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Button, ButtonStyle, Post
from core.services import Services
from core.sessions.admins import admin_chats
from core.storage.sqlite import Row, Tx

CODE_ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
CODE_LENGTH = 8
CODE_LIFETIME_SECONDS = 3600
MIN_REPLY_INTERVAL_SECONDS = 600  # between replies to one unauthorized user
MAX_PENDING_REQUESTS = 3  # on one platform
MAX_WRONG_CODES = 5
LOCKOUT_SECONDS = 3600


def new_code() -> str:
    return "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_LENGTH))


def request_pairing(services: Services, tx: Tx, message: IncomingMessage) -> Text | None:
    """Store a pairing request, ask the admins about a new one, and return the reply to its author.

    Returns None if the author had a reply recently.
    """
    platform, user, now = message.to.platform, message.sender.id, time.time()
    earlier = tx.one("SELECT * FROM pairing_requests WHERE platform = ? AND user = ?", platform, user)
    if earlier and now - earlier["told_at"] < MIN_REPLY_INTERVAL_SECONDS:
        return None
    tx.run("DELETE FROM pairing_requests WHERE expires_at <= ?", now)
    pairing_code, expires_at = None, now + CODE_LIFETIME_SECONDS
    if earlier and earlier["code"] and earlier["expires_at"] > now:  # keep it, as an admin may already have it
        pairing_code, expires_at = earlier["code"], earlier["expires_at"]
    elif sum(row["platform"] == platform for row in list_pending(tx)) < MAX_PENDING_REQUESTS:
        pairing_code = new_code()
        _ask_admins(services, tx, message, pairing_code)
    row = (platform, user, message.sender.name, message.to.chat, pairing_code, now, expires_at)
    tx.run("REPLACE INTO pairing_requests VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
    if pairing_code is None:
        return Phrase("Too many pairing requests are pending. Try again later.")
    return lines(
        Phrase("An admin must approve your access first. Your pairing code is {code}.", code=code(pairing_code)),
        Phrase("Ask an admin to run {command}", command=code(f"talaria pairing approve {platform} {pairing_code}")),
    )


def _ask_admins(services: Services, tx: Tx, message: IncomingMessage, pairing_code: str) -> None:
    """Anyone can choose any name, so the request shows the id and the code too."""
    platform, author = message.to.platform, message.sender
    text = Phrase(
        "{name} ({person}) asks to use the bot, and was given the code {code}. Admit them as a member?",
        name=truncate_line(author.name),
        person=code(f"{platform}:{author.id}"),
        code=code(pairing_code),
    )
    admit = Button(Phrase("Admit"), f"/pairing approve {platform} {pairing_code}", ButtonStyle.GOOD)
    for to in admin_chats(services, tx):
        if to.direct:  # other people read a home channel
            services.get(Outbox).put(tx, to, Post(text, ((admit,),)))


def list_pending(tx: Tx) -> list[Row]:
    """Return the requests that have a code which has not expired."""
    return tx.all("SELECT * FROM pairing_requests WHERE code IS NOT NULL AND expires_at > ?", time.time())


def approve(tx: Tx, platform: str, typed: str) -> Row | None:
    """Pair the user who was given this code, and return their request.

    A wrong code returns None, because raising would roll back the count of wrong codes.
    """
    now = time.time()
    tx.run("DELETE FROM pairing_misses WHERE at <= ?", now - LOCKOUT_SECONDS)
    locked_at = tx.value("SELECT at FROM pairing_misses WHERE platform = ? AND count >= ?", platform, MAX_WRONG_CODES)
    if locked_at:
        minutes = int(locked_at + LOCKOUT_SECONDS - now) // 60 + 1
        raise UserError("Too many wrong codes. Try again in {minutes} minutes.", minutes=minutes)
    normalized = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", typed))).upper()
    request = next((row for row in list_pending(tx) if (row["platform"], row["code"]) == (platform, normalized)), None)
    if request is None:
        query = "INSERT INTO pairing_misses VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE SET count = count + 1, at = ?2"
        tx.run(query, platform, now)
        return None
    tx.run("DELETE FROM pairing_misses WHERE platform = ?", platform)
    tx.run("DELETE FROM pairing_requests WHERE platform = ? AND user = ?", platform, request["user"])
    tx.run("REPLACE INTO paired VALUES (?, ?, ?, ?)", platform, request["user"], request["name"], now)
    return request


def deny(tx: Tx, platform: str, user: str) -> bool:
    """Cancel a user's code. Returns False if they had none. The row stays, so that they cannot ask again at once."""
    query = "UPDATE pairing_requests SET code = NULL WHERE platform = ? AND user = ? AND code IS NOT NULL"
    return bool(tx.run(query, platform, user).rowcount)


def clear_pending(tx: Tx) -> int:
    """Delete every request, and return how many had a valid code."""
    count = len(list_pending(tx))
    tx.run("DELETE FROM pairing_requests")
    return count


def list_paired(tx: Tx) -> list[Row]:
    return tx.all("SELECT * FROM paired ORDER BY platform, at")


def revoke(tx: Tx, platform: str, user: str) -> bool:
    """Remove a paired user. Returns False if they were not paired."""
    return bool(tx.run("DELETE FROM paired WHERE platform = ? AND user = ?", platform, user).rowcount)
