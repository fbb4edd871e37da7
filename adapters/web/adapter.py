"""The adapter for the web page's chat. Each person has one private chat, and each of their sessions is a thread."""

import asyncio
import contextlib
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from adapters.web import chats
from adapters.web.parsing import MAX_FILE_BYTES, Pressed, Said, Upload
from adapters.web.settings import WebSettings
from core.platforms.adapter import (
    AdapterHost,
    Emoji,
    Limits,
    MessageGone,
    NotSent,
    OutgoingMessage,
    Reaction,
    Receipt,
    Rejected,
)
from core.platforms.incoming import Attachment, ButtonPress, IncomingMessage
from core.platforms.message_store import MessageStore, StoredMessage
from core.platforms.styled import StyledText
from core.platforms.types import WEB, Address, Author, Caller

MAX_OPEN_PAGES = 20  # of one person

_REACTIONS = {Reaction.SEEN: "👀", Reaction.DONE: "✓", Reaction.FAILED: "✗"}

# Opens the page's port for as long as the context lasts.
Server = Callable[[], contextlib.AbstractAsyncContextManager[object]]


@dataclass(eq=False)
class Watcher:
    """An open page. The messages themselves are in the store, so it is only told to look there."""

    chat: str
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    typing: set[str] = field(default_factory=set)  # the threads with a new typing indicator; the page clears it


class WebAdapter:
    """Stores what each side says, tells the open pages, and passes people's messages on to the core."""

    limits = Limits(
        max_characters=16_000,
        dedup_seconds=math.inf,
        streaming={"edit_interval": 0.1, "buffer_threshold": 0},
        max_download_bytes=MAX_FILE_BYTES,
        max_upload_bytes=50 * 10**6,
    )

    def __init__(self, settings: WebSettings) -> None:
        self.settings = settings
        self.store: MessageStore | None = None
        self.server: Server = contextlib.nullcontext  # the gateway sets this
        self._host: AdapterHost | None = None
        self._has_unread = asyncio.Event()
        self._watchers: set[Watcher] = set()

    async def listen(self, host: AdapterHost) -> None:
        self._host = host
        async with self.server():
            host.on_connected(f"Talaria at {self.settings.url}")
            while True:
                self._has_unread.clear()
                if unread := await self._store.list_unread():
                    await asyncio.gather(*(self._pass_on(host, message) for message in unread))
                else:
                    await self._has_unread.wait()

    async def submit(self, caller: Caller, said: Said, uploads: Sequence[Upload] = ()) -> str:
        """Store a person's message, and return its ref. A second one with the same `key` is dropped."""
        to = chats.address_of(caller.id, said.thread)
        ref = chats.message_ref(to.chat, f"person:{said.key}")
        files = tuple(
            Attachment(f"{ref}-{number}", upload.name, upload.media_type, len(upload.content))
            for number, upload in enumerate(uploads)
        )
        message = StoredMessage(ref, to, time.time(), StyledText(said.text), _author(caller), files=files)
        await self._add(message, [upload.content for upload in uploads])
        self._has_unread.set()
        return ref

    async def press(self, caller: Caller, pressed: Pressed) -> Receipt:
        """Pass on a button press. A second one with the same `key` is dropped."""
        if self._host is None:
            raise NotSent("the gateway is starting")
        to = chats.address_of(caller.id, pressed.thread)
        event_id = chats.message_ref(to.chat, f"press:{pressed.key}")
        return await self._host.accept(ButtonPress(event_id, to, _author(caller), pressed.action, pressed.ref))

    @contextlib.contextmanager
    def watch(self, person: str) -> Iterator[Watcher]:
        at = chats.address_of(person)
        if len(self._watchers_of(at)) >= MAX_OPEN_PAGES:
            raise NotSent(f"You have the chat open {MAX_OPEN_PAGES} times. Close one of those pages.")
        self._watchers.add(watcher := Watcher(at.chat))
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)

    def fits(self, body: StyledText) -> bool:
        return len(body.text) <= self.limits.max_characters

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        stored = replace(_new_message(to, key), body=message.body, buttons=message.buttons)
        await self._add(stored)
        return stored.ref

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        if not await self._store.change(ref, body=message.body, buttons=message.buttons):
            raise MessageGone("the message was deleted")
        self._notify(to)

    async def delete(self, to: Address, ref: str) -> None:
        await self._store.delete(ref)
        self._notify(to)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        try:
            content = await asyncio.to_thread(file.read_bytes)
        except OSError as error:
            raise NotSent(f"the file cannot be read: {error.strerror}") from error
        message = _new_message(to, key)
        attachment = Attachment(f"{message.ref}-0", file.name, size=len(content))
        await self._add(replace(message, files=(attachment,)), [content])
        return message.ref

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        if (attachment.size or 0) > limit:
            raise Rejected("it is too large")
        try:
            await asyncio.to_thread(shutil.copyfile, self._store.path_of(attachment), target)
        except FileNotFoundError:
            raise Rejected("it was deleted") from None

    async def send_typing(self, to: Address) -> None:
        for watcher in self._watchers_of(to):
            watcher.typing.add(to.thread)
        self._notify(to)

    async def react(self, to: Address, reaction: Reaction) -> None:
        await self._store.change(to.reply_to, reaction=_REACTIONS[reaction])
        self._notify(to)

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        await self._store.change(to.reply_to, reaction=emoji)
        self._notify(to)

    async def close(self) -> None:
        pass

    @property
    def _store(self) -> MessageStore:
        assert self.store is not None
        return self.store

    async def _add(self, message: StoredMessage, contents: Sequence[bytes] = ()) -> None:
        await self._store.add(message, chats.person_of(message.to.chat), contents)
        self._notify(message.to)

    async def _pass_on(self, host: AdapterHost, message: StoredMessage) -> None:
        assert message.author is not None
        to = replace(message.to, reply_to=message.ref)
        await host.accept(
            IncomingMessage(
                message.ref, to, message.author, message.body.text, attachments=message.files, sent_at=message.sent_at
            )
        )
        await self._store.mark_read(message.ref)
        self._notify(to)

    def _watchers_of(self, at: Address) -> list[Watcher]:
        return [watcher for watcher in self._watchers if watcher.chat == at.chat]

    def _notify(self, at: Address) -> None:
        for watcher in self._watchers_of(at):
            watcher.changed.set()


def _new_message(to: Address, key: str) -> StoredMessage:
    at = Address(WEB, to.chat, to.thread, direct=True)
    return StoredMessage(chats.message_ref(to.chat, f"bot:{key}"), at, time.time(), StyledText(""))


def _author(caller: Caller) -> Author:
    platform, _, user = caller.id.partition(":")
    return Author(user, caller.name, platform=platform)
