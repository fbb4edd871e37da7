"""The Discord adapter."""

import asyncio
import contextlib
import io
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import discord
from discord.http import Route

from adapters import downloads
from adapters.discord import menu, parsing, rendering
from adapters.discord.client import Client
from adapters.discord.failures import Code, Rejected, despite, translated
from adapters.discord.interactions import Interactions, Token
from adapters.discord.listener import Listener
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from adapters.discord.transport import Transport
from core.chat.adapter import Call, Gone, Limits, Link, MenuItem, Page, Per, Rate, Reaction, Refused
from core.chat.vocabulary import Address, Attachment, Quote, Said
from core.delivery.styled import Styled
from core.tasks import Locks

# Only the overall rate is published. The transport also heeds the rate headers, in case the others change.
LIMITS = Limits(
    characters=rendering.CHARACTERS,
    rates=(
        Rate(5, 5, Per.THREAD, frozenset({Call.SEND, Call.UPLOAD})),
        Rate(5, 5, Per.THREAD, frozenset({Call.EDIT})),
        Rate(5, 5, Per.THREAD, frozenset({Call.TYPING})),
        Rate(5, 1, Per.THREAD, frozenset({Call.DELETE})),
        Rate(4, 1, Per.CHAT, frozenset({Call.REACT})),
        Rate(50, 1, Per.BOT, frozenset(Call)),
    ),
    drops_repeats_for=120,  # Discord says "a few minutes"
    typing_seconds=10,
    download_bytes=25 * 2**20,
    upload_bytes=10 * 2**20,
)
_EMOJI = {Reaction.SEEN: "👀", Reaction.DONE: "✅", Reaction.FAILED: "❌"}
_NOT_ALLOWED_HERE = (Code.NO_ACCESS, Code.NO_PERMISSION)
_NO_MORE = (Code.UNKNOWN_MESSAGE, Code.UNKNOWN_CHANNEL)
_MESSAGE = "/channels/{channel_id}/messages/{message}"


def build(settings: DiscordSettings) -> "DiscordAdapter":
    return DiscordAdapter(settings)


class DiscordAdapter:
    def __init__(self, settings: DiscordSettings) -> None:
        self.limits = LIMITS
        self._settings = settings
        self._transport = Transport(settings, lambda: next(rate for rate in self.limits.rates if rate.per is Per.BOT))
        self.client = Client(self._transport)
        self._interactions = Interactions(self.client)
        self._threads = Threads(self.client)
        self._reacting = Locks()  # by channel, which takes one change at a time

    async def listen(self, link: Link) -> None:
        self._interactions.link = link
        notes = await link.notes()
        await Listener(self.client, self._settings, self._interactions, self._threads, link, notes).run()

    async def close(self) -> None:
        await self._transport.close()

    def fits(self, body: Styled) -> bool:
        return rendering.length(rendering.render(body)) <= rendering.CHARACTERS

    async def send(self, to: Address, page: Page, *, key: str) -> str:
        return await self._post(to, rendering.payload(page), None, key)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        try:
            content = await asyncio.to_thread(file.read_bytes)
        except OSError as error:
            raise Refused(f"{file.name} cannot be read: {error.strerror}") from error
        name = "".join(char if char.isprintable() else "_" for char in file.name)
        message = {"attachments": [{"id": 0, "filename": name}], "allowed_mentions": {"parse": []}}
        return await self._post(to, message, (name, content), key)

    async def edit(self, to: Address, ref: str, page: Page) -> None:
        try:
            await self._change("PATCH", to, ref, json=rendering.payload(page))
        except Rejected as error:
            if error.code in (*_NO_MORE, Code.THREAD_ARCHIVED, Code.EDITED_TOO_OFTEN):
                raise Gone(str(error)) from error
            raise

    async def delete(self, to: Address, ref: str) -> None:
        with despite(*_NO_MORE):
            await self._change("DELETE", to, ref)

    async def typing(self, to: Address) -> None:
        path = "/channels/{channel_id}/typing"
        await self._threads.within(to, lambda channel: self.client.call(Route("POST", path, channel_id=channel)))

    async def react(self, to: Address, reaction: Reaction) -> None:
        if not to.reply_to:  # a slash command leaves no message of the person's
            return
        channel = self._threads.home_of_question(to)
        path = _MESSAGE + "/reactions/{emoji}/@me"
        route = partial(Route, path=path, metadata="reactions", channel_id=channel, message=to.reply_to)
        async with self._reacting[channel]:
            with despite(*_NO_MORE):
                await self.client.call(route("PUT", emoji=_EMOJI[reaction]))
                if reaction is not Reaction.SEEN:
                    await self.client.call(route("DELETE", emoji=_EMOJI[Reaction.SEEN]))

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        channel, message, file, url = attachment.ref.split(" ", 3)
        if await self._fetch(url, target, limit):
            return
        with translated():  # the address has expired, and reading the message again renews it
            again = await self.client.get_partial_messageable(int(channel)).fetch_message(int(message))
        urls = {ref[2]: ref[3] for ref in (each.ref.split(" ", 3) for each in parsing.attachments(again))}
        if file not in urls or not await self._fetch(urls[file], target, limit):
            raise Refused(f"{attachment.name} is no longer on Discord")

    async def said_before(self, said: Said, limit: int) -> Sequence[Quote]:
        """Leaves out what others said to the bot, which belongs to their own sessions."""
        if said.to.direct or self.client.user is None:
            return ()
        me, quotes = self.client.user.id, []
        number = int(self._threads.home_of_question(said.to))
        known = self.client.get_channel(number)  # with it, roles and channels are given their names
        channel = known if isinstance(known, discord.abc.Messageable) else self.client.get_partial_messageable(number)
        with despite(*_NOT_ALLOWED_HERE):
            async for message in channel.history(limit=limit, before=discord.Object(int(said.id))):
                if message.author.id == me:
                    break
                if parsing.is_chatter(message, me):
                    quotes.append(parsing.quote(message, me))
        return quotes[::-1]

    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        await menu.publish(self.client, items)

    async def _post(self, to: Address, message: dict[str, Any], file: tuple[str, bytes] | None, key: str) -> str:
        """A command's first answer replaces "thinking…". The rest go to the channel, where a repeat is dropped."""

        async def call(route: Route, **more: Any) -> str:
            return str((await self.client.call(route, **_request(message | more, file)))["id"])

        async def call_channel(channel: str) -> str:
            route = Route("POST", "/channels/{channel_id}/messages", channel_id=channel)
            if to.reply_to and to.reply_to != channel:
                with despite(Code.REPLY_NEEDS_HISTORY):
                    reference = {"message_id": to.reply_to, "fail_if_not_exists": False}
                    return await call(route, nonce=key, enforce_nonce=True, message_reference=reference)
            return await call(route, nonce=key, enforce_nonce=True)

        token = Token.if_live(to.token)
        if token and await self._interactions.claim_placeholder(token, key):
            with contextlib.suppress(Rejected):  # it was deleted, or the command was acknowledged too late
                return await call(token.route("PATCH", "@original"))
        try:
            return await self._threads.within(to, call_channel)
        except Rejected as error:
            if token is None or error.code not in _NOT_ALLOWED_HERE:
                raise
            return await call(token.route("POST"))

    async def _change(self, method: str, to: Address, ref: str, **request: Any) -> None:
        """A command can come from a channel that the bot is not in. There, only its token works."""
        try:
            await self.client.call(
                Route(method, _MESSAGE, channel_id=self._threads.channel(to), message=ref), **request
            )
        except Rejected as error:
            if not (token := Token.if_live(to.token)) or error.code not in _NOT_ALLOWED_HERE:
                raise
            await self.client.call(token.route(method, ref), **request)

    async def _fetch(self, url: str, target: Path, limit: int) -> bool:
        """False if the address leads nowhere."""
        with translated():
            async with self._transport.session.get(url) as response:
                if response.status in (403, 404):
                    return False
                if not response.ok:
                    raise discord.HTTPException(response, response.reason)
                await downloads.save(response.content.iter_any(), target, limit)
        return True


def _request(message: dict[str, Any], file: tuple[str, bytes] | None) -> dict[str, Any]:
    if file is None:
        return {"json": message}
    upload = discord.File(io.BytesIO(file[1]), file[0])
    parts = [
        {"name": "payload_json", "value": json.dumps(message)},
        {"name": "files[0]", "value": upload.fp, "filename": upload.filename},
    ]
    return {"form": parts, "files": [upload]}
