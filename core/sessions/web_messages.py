"""Keeps the web chat's messages and their files. Each belongs to the session that was current when it was sent."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from core.base.errors import UserError
from core.base.home import Home
from core.platforms.adapter import NotSent, Rejected
from core.platforms.audience import Audience
from core.platforms.incoming import Attachment
from core.platforms.message_store import StoredMessage, UsesMessageStore
from core.platforms.styled import StyledText
from core.platforms.types import OPERATOR, Address
from core.services import Services
from core.sessions import sessions
from core.sessions.sessions import Conversation
from core.sessions.upload_limits import check_disk_space
from core.storage import records
from core.storage.sqlite import StorageError, Tx

MAX_UNREAD_AT_ONCE = 100

_FILES = "SELECT json_extract(file.value, '$.ref') FROM web_messages, json_each(body, '$.files') file"


class WebMessages:
    """The `MessageStore` of the web chat."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._db, self._secrets, self._folder = services.db, services.secrets, services.home.web_files

    async def add(self, message: StoredMessage, person: str, contents: Sequence[bytes] = ()) -> None:
        if message.author:  # the outbox has masked what the bot says
            message = replace(message, body=StyledText(self._secrets.mask(message.body.text)))
        with _as_not_sent():
            if contents and not await self._db.read(lambda tx: _load(tx, message.ref)):
                self._check_disk_space(sum(map(len, contents)))
                await asyncio.to_thread(self._save_files, message.files, contents)
            await self._db.write(lambda tx: _insert(tx, message, person))

    async def change(self, ref: str, **fields: Any) -> bool:
        def update(tx: Tx) -> bool:
            if message := _load(tx, ref):
                body = records.dump(replace(message, **fields))
                tx.run("UPDATE web_messages SET body = ?, version = version + 1 WHERE ref = ?", body, ref)
            return message is not None

        with _as_not_sent():
            return await self._db.write(update)

    async def delete(self, ref: str) -> None:
        with _as_not_sent():
            for (file,) in await self._db.all(f"{_FILES} WHERE ref = ?", ref):
                (self._folder / file).unlink(missing_ok=True)
            await self._db.run("DELETE FROM web_messages WHERE ref = ?", ref)

    async def list_unread(self) -> list[StoredMessage]:
        query = "SELECT body FROM web_messages WHERE unread ORDER BY id LIMIT ?"
        with _as_not_sent():
            return [records.load(StoredMessage, body) for (body,) in await self._db.all(query, MAX_UNREAD_AT_ONCE)]

    async def mark_read(self, ref: str) -> None:
        """This also moves the message to the session that it started, if `session_reset` was due."""

        def update(tx: Tx) -> None:
            if message := _load(tx, ref):
                session = sessions.current(tx, _conversation(message.to))
                tx.run("UPDATE web_messages SET unread = 0, session = coalesce(?, session) WHERE ref = ?", session, ref)

        with _as_not_sent():
            await self._db.write(update)

    def path_of(self, file: Attachment) -> Path:
        return self._folder / file.ref

    def _check_disk_space(self, size: int) -> None:
        try:
            check_disk_space(self._services, size)
        except UserError as error:
            raise Rejected(str(error)) from None

    def _save_files(self, files: Sequence[Attachment], contents: Sequence[bytes]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file, content in zip(files, contents, strict=True):
            with self.path_of(file).open("wb") as target:
                target.write(content)
                target.flush()
                os.fsync(target.fileno())


def give_store(services: Services, adapter: object) -> None:
    assert isinstance(adapter, UsesMessageStore)
    adapter.store = WebMessages(services)


def find_file(tx: Tx, home: Home, reader: Audience, ref: str) -> Path | None:
    """Return the path of a message's file, if the message belongs to this audience."""
    query = f"""
        {_FILES} JOIN sessions ON sessions.id = session
        WHERE ref = ? AND json_extract(file.value, '$.ref') = ? AND audience = ?
    """
    return home.web_files / ref if tx.value(query, ref.partition("-")[0], ref, reader.key) else None


def list_files(tx: Tx, home: Home, session_ids: Sequence[str]) -> list[Path]:
    query = f"{_FILES} WHERE session IN (SELECT value FROM json_each(?))"
    return [home.web_files / file for (file,) in tx.all(query, json.dumps(list(session_ids)))]


def delete_stray_files(tx: Tx, home: Home, before: float) -> None:
    """Delete the old files that no message has, because the gateway stopped between storing the two."""
    in_use = {file for (file,) in tx.all(_FILES)}
    for path in home.web_files.glob("*"):
        with contextlib.suppress(OSError):
            if path.name not in in_use and path.stat().st_mtime < before:
                path.unlink()


def _load(tx: Tx, ref: str) -> StoredMessage | None:
    body = tx.value("SELECT body FROM web_messages WHERE ref = ?", ref)
    return records.load(StoredMessage, body) if body else None


def _insert(tx: Tx, message: StoredMessage, person: str) -> None:
    if tx.value("SELECT 1 FROM web_messages WHERE ref = ?", message.ref):
        return
    conversation = _conversation(message.to)
    if (session := sessions.current(tx, conversation)) is None:
        if not (message.author or _is_known(tx, person)):
            raise Rejected("nobody has signed in to that chat")
        session = sessions.create(tx, person, Audience.person(person), conversation=conversation)
    row = (message.ref, session, message.author is not None, message.sent_at, records.dump(message))
    tx.run("INSERT INTO web_messages (ref, session, unread, at, body) VALUES (?, ?, ?, ?, ?)", *row)


def _is_known(tx: Tx, person: str) -> bool:
    query = "SELECT 1 FROM sessions WHERE owner = ?1 UNION ALL SELECT 1 FROM web_sign_ins WHERE person = ?1 LIMIT 1"
    return person == OPERATOR.id or bool(tx.value(query, person))


def _conversation(to: Address) -> str:
    return Conversation(to.platform, to.chat, to.thread).key


@contextlib.contextmanager
def _as_not_sent() -> Iterator[None]:
    try:
        yield
    except (StorageError, OSError) as error:
        raise NotSent(f"the message could not be stored: {error}") from error
