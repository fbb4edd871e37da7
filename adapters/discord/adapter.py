"""The Discord adapter: sends and edits messages, transfers files, and starts the listener."""

import asyncio
import contextlib
import io
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import discord
from discord.http import Route

from adapters.common import downloads
from adapters.common.emoji import STATUS_EMOJI, fully_qualified
from adapters.common.errors import translate_read_errors
from adapters.discord import history, members, menu, parsing, rendering
from adapters.discord.client import DiscordClient
from adapters.discord.errors import FORBIDDEN_CODES, DiscordError, ErrorCode, ignore_errors, translate_errors
from adapters.discord.interactions import Interactions, InteractionToken
from adapters.discord.listener import DiscordListener
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from adapters.discord.transport import DiscordTransport
from core.base.text import utf16_length
from core.platforms.adapter import (
    AdapterHost,
    CallKind,
    Emoji,
    HistoryWindow,
    Limits,
    Membership,
    MenuItem,
    MessageGone,
    OutgoingMessage,
    RateLimit,
    RateScope,
    Reaction,
    Rejected,
    RoomInfo,
)
from core.platforms.incoming import Attachment, Quote
from core.platforms.styled import StyledText
from core.platforms.types import Address
from core.storage.tasks import KeyedLocks

# Discord publishes only the global limit. The transport also obeys the rate limit headers, in case the others change.
LIMITS = Limits(
    max_characters=rendering.MAX_LENGTH,
    messages_start_threads=True,
    rate_limits=(
        RateLimit(5, 5, RateScope.THREAD, frozenset({CallKind.SEND, CallKind.UPLOAD})),
        RateLimit(5, 5, RateScope.THREAD, frozenset({CallKind.EDIT})),
        RateLimit(5, 5, RateScope.THREAD, frozenset({CallKind.TYPING})),
        RateLimit(5, 1, RateScope.THREAD, frozenset({CallKind.DELETE})),
        RateLimit(4, 1, RateScope.CHAT, frozenset({CallKind.REACT})),
        RateLimit(50, 1, RateScope.BOT, frozenset(CallKind)),
    ),
    dedup_seconds=120,  # Discord says "a few minutes"
    typing_seconds=10,
    backfills_channels=True,
    mentions=True,
    max_download_bytes=25 * 2**20,
    max_upload_bytes=10 * 2**20,
)
_NOT_FOUND_CODES = (ErrorCode.UNKNOWN_MESSAGE, ErrorCode.UNKNOWN_CHANNEL)
_MESSAGE_PATH = "/channels/{channel_id}/messages/{message}"


class DiscordAdapter:
    """Implements `Adapter` with Discord's gateway socket and REST API."""

    def __init__(self, settings: DiscordSettings) -> None:
        self.limits = replace(LIMITS, opens_threads=settings.auto_thread)
        self._settings = settings
        self._transport = DiscordTransport(
            settings, lambda: next(rate for rate in self.limits.rate_limits if rate.scope is RateScope.BOT)
        )
        self.client = DiscordClient(self._transport)
        self._interactions = Interactions(self.client)
        self._threads = Threads(self.client)
        self._reaction_locks = KeyedLocks()  # by channel, because a channel accepts one reaction change at a time

    async def listen(self, host: AdapterHost) -> None:
        self._interactions.host = host
        state = await host.load_state()
        await DiscordListener(self.client, self._settings, self._interactions, self._threads, host, state).run()

    async def close(self) -> None:
        await self._transport.close()

    def fits(self, body: StyledText) -> bool:
        return utf16_length(rendering.render(body)) <= rendering.MAX_LENGTH

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        return await self._create_message(to, rendering.render_message(message), None, key)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        with translate_read_errors(file):
            content = await asyncio.to_thread(file.read_bytes)
        name = "".join(char if char.isprintable() else "_" for char in file.name)
        message = {"attachments": [{"id": 0, "filename": name}], "allowed_mentions": {"parse": []}}
        try:
            return await self._create_message(to, message, (name, content), key)
        except DiscordError as error:
            if error.code == ErrorCode.NO_PERMISSION:  # not `NoAccess`, because the channel may still take text
                raise Rejected("the bot needs the permission Attach Files here") from error
            raise

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        try:
            await self._modify_message("PATCH", to, ref, json=rendering.render_message(message))
        except DiscordError as error:
            if error.code in (*_NOT_FOUND_CODES, ErrorCode.THREAD_ARCHIVED, ErrorCode.EDITED_TOO_OFTEN):
                raise MessageGone(str(error)) from error
            raise

    async def delete(self, to: Address, ref: str) -> None:
        with ignore_errors(*_NOT_FOUND_CODES):
            await self._modify_message("DELETE", to, ref)

    async def send_typing(self, to: Address) -> None:
        path = "/channels/{channel_id}/typing"
        await self._threads.call_in_thread(
            to, lambda channel: self.client.call(Route("POST", path, channel_id=channel))
        )

    async def react(self, to: Address, reaction: Reaction) -> None:
        await self._replace_seen(to, STATUS_EMOJI[reaction])

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        await self._replace_seen(to, fully_qualified(emoji))

    async def _replace_seen(self, to: Address, emoji: str) -> None:
        channel = self._threads.reply_target_channel_id(to)
        path = _MESSAGE_PATH + "/reactions/{emoji}/@me"
        route = partial(Route, path=path, metadata="reactions", channel_id=channel, message=to.reply_to)
        async with self._reaction_locks[channel]:
            with ignore_errors(*_NOT_FOUND_CODES):
                await self.client.call(route("PUT", emoji=emoji))
                if emoji != STATUS_EMOJI[Reaction.SEEN]:
                    await self.client.call(route("DELETE", emoji=STATUS_EMOJI[Reaction.SEEN]))

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        channel_id, message_id, file_id, url = attachment.ref.split(" ", 3)
        if await self._download_url(url, target, limit):
            return
        with translate_errors():  # the URL has expired, and fetching the message again gives a new one
            message = await self.client.get_partial_messageable(int(channel_id)).fetch_message(int(message_id))
        for renewed in parsing.parse_attachments(message):
            _, _, renewed_id, renewed_url = renewed.ref.split(" ", 3)
            if renewed_id == file_id and await self._download_url(renewed_url, target, limit):
                return
        raise Rejected(f"{attachment.name} is no longer on Discord")

    async def read_history(self, at: Address, window: HistoryWindow) -> Sequence[Quote]:
        return await history.read(self.client, at, window)

    async def describe_room(self, room: Address) -> RoomInfo:
        return history.describe_room(self.client, room)

    def is_public_thread(self, at: Address) -> bool:
        thread = self.client.get_channel(int(at.thread)) if at.thread.isdecimal() else None
        return isinstance(thread, discord.Thread) and not thread.is_private()

    async def find_member(self, room: Address, user: str) -> Membership | None:
        return await members.find_member(self.client, room, user)

    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        await menu.publish(self.client, items)

    async def _create_message(
        self, to: Address, message: dict[str, Any], file: tuple[str, bytes] | None, key: str
    ) -> str:
        """Send a message, and return its id.

        A slash command's first answer replaces its "thinking…" placeholder. Other messages go to the channel with `key`
        as their nonce, so that Discord drops a duplicate.
        """

        async def call(route: Route, **fields: Any) -> str:
            return str((await self.client.call(route, **_request_body(message | fields, file)))["id"])

        async def call_channel(channel: str) -> str:
            route = Route("POST", "/channels/{channel_id}/messages", channel_id=channel)
            if to.reply_to and to.reply_to != channel:
                with ignore_errors(ErrorCode.REPLY_NEEDS_HISTORY):
                    reference = {"message_id": to.reply_to, "fail_if_not_exists": False}
                    return await call(route, nonce=key, enforce_nonce=True, message_reference=reference)
            return await call(route, nonce=key, enforce_nonce=True)

        token = InteractionToken.parse_unexpired(to.token)
        if token and await self._interactions.claim_placeholder(token, key):
            with contextlib.suppress(DiscordError):  # the placeholder was deleted, or acknowledged too late
                return await call(token.route("PATCH", "@original"))
        try:
            return await self._threads.call_in_thread(to, call_channel)
        except DiscordError as error:
            if token is None or error.code not in FORBIDDEN_CODES:
                raise
            return await call(token.route("POST"))

    async def _modify_message(self, method: str, to: Address, ref: str, **request: Any) -> None:
        """Edit or delete a message. In a channel that the bot is not in, only the slash command's token works."""
        try:
            await self.client.call(
                Route(method, _MESSAGE_PATH, channel_id=self._threads.channel_id(to), message=ref), **request
            )
        except DiscordError as error:
            token = InteractionToken.parse_unexpired(to.token)
            if token is None or error.code not in FORBIDDEN_CODES:
                raise
            await self.client.call(token.route(method, ref), **request)

    async def _download_url(self, url: str, target: Path, limit: int) -> bool:
        """Save the file at `url`. Returns False if the URL has expired or the file is gone."""
        with translate_errors():
            async with self._transport.session.get(url) as response:
                if response.status in (403, 404):
                    return False
                if not response.ok:
                    raise discord.HTTPException(response, response.reason)
                await downloads.save(response.content.iter_any(), target, limit)
        return True


def _request_body(message: dict[str, Any], file: tuple[str, bytes] | None) -> dict[str, Any]:
    if file is None:
        return {"json": message}
    name, content = file
    upload = discord.File(io.BytesIO(content), name)
    parts = [
        {"name": "payload_json", "value": json.dumps(message)},
        {"name": "files[0]", "value": upload.fp, "filename": upload.filename},
    ]
    return {"form": parts, "files": [upload]}
