"""The Matrix adapter: sends and edits messages, and starts the listener."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from adapters.common.emoji import fully_qualified
from adapters.matrix import files, history, rendering
from adapters.matrix.client import MatrixClient
from adapters.matrix.events import ACTIONS, MEMBER, RELATES_TO, Json, Undecryptable, get
from adapters.matrix.listener import MatrixListener
from adapters.matrix.pacing import RESERVE
from adapters.matrix.reactions import Reactions
from adapters.matrix.settings import MatrixSettings
from core.platforms.adapter import (
    AdapterHost,
    CallKind,
    Emoji,
    HistoryWindow,
    Limits,
    Membership,
    MessageGone,
    NoAccess,
    NotSent,
    OutgoingMessage,
    RateLimit,
    RateScope,
    Reaction,
    RoomInfo,
)
from core.platforms.incoming import Attachment, Quote
from core.platforms.styled import StyledText
from core.platforms.types import Address

TYPING_SECONDS = 30
_EVENTS = frozenset({CallKind.SEND, CallKind.UPLOAD, CallKind.EDIT, CallKind.DELETE})


class MatrixAdapter:
    """Implements `Adapter` with the client-server API."""

    def __init__(self, settings: MatrixSettings) -> None:
        burst = settings.message_burst
        self.limits = Limits(
            max_characters=settings.max_message_length,
            rate_limits=(
                RateLimit(burst, burst / settings.messages_per_second, RateScope.BOT, _EVENTS, token_bucket=True),
            ),
            dedup_seconds=24 * 3600,  # for which Synapse keeps a transaction id
            typing_seconds=TYPING_SECONDS,
            max_download_bytes=settings.max_media_bytes,
            max_upload_bytes=50 * 2**20,
            backfills_channels=True,
            mentions=True,
            messages_start_threads=True,
            opens_threads=settings.auto_thread,
            command_prefix=rendering.COMMAND_PREFIX,
        )
        self._client = MatrixClient(settings)
        self._reactions = Reactions(self._client)

    async def listen(self, host: AdapterHost) -> None:
        await MatrixListener(self._client, host, await self._client.connect()).run()

    async def close(self) -> None:
        await self._reactions.close()
        await self._client.api.close()

    def fits(self, body: StyledText) -> bool:
        return len(body.text) <= self.limits.max_characters and rendering.fits(body)

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        content = rendering.render_message(message)
        ref = await self._send(to, rendering.placed(content, to), key, is_preview=message.unfinished)
        if content[ACTIONS]:
            self._reactions.offer_numbers(to.chat, ref, content[ACTIONS])
        return ref

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        """A homeserver accepts an edit of a redacted message, which nobody would see, so the message is read first."""
        current = None
        with contextlib.suppress(Undecryptable):
            current = await self._client.fetch(to.chat, ref)
        if current is None:
            raise MessageGone("the message has been removed, or the bot has lost its key")
        content, shown = rendering.render_message(message), current.content
        if content != {key: value for key, value in shown.items() if key != RELATES_TO}:
            await self._send(to, rendering.render_edit(ref, content, shown), is_preview=message.unfinished)
        if content[ACTIONS].keys() != get(shown, dict, ACTIONS).keys():
            self._reactions.offer_numbers(to.chat, ref, content[ACTIONS])

    async def delete(self, to: Address, ref: str) -> None:
        if await self._client.fetch_raw(to.chat, ref):
            async with self._client.pacer.permit():
                await self._client.redact(to.chat, ref)

    async def send_typing(self, to: Address) -> None:
        await self._set_typing(to, {"typing": True, "timeout": TYPING_SECONDS * 1000})

    async def clear_typing(self, to: Address) -> None:
        await self._set_typing(to, {"typing": False})

    async def react(self, to: Address, reaction: Reaction) -> None:
        await self._reactions.show_status(to.chat, to.reply_to, reaction)

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        await self._reactions.answer_with(to.chat, to.reply_to, fully_qualified(emoji))

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        encrypted = await self._client.encryption_of(to.chat) is not None
        content = await files.upload(self._client.api, file, encrypted=encrypted)
        return await self._send(to, rendering.placed(content, to), key)

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        await files.download(self._client.api, attachment.ref, target, limit)

    async def read_history(self, at: Address, window: HistoryWindow) -> Sequence[Quote]:
        return await history.read(self._client, at, window)

    async def describe_room(self, room: Address) -> RoomInfo:
        try:
            return RoomInfo(get(await self._client.rooms.state(room.chat, "m.room.name"), str, "name"))
        except NoAccess:
            return RoomInfo(problem="You cannot read this room until someone invites you to it.")

    async def find_member(self, room: Address, user: str) -> Membership | None:
        rooms = self._client.rooms
        if await rooms.person_in(room.chat):  # a private chat is not a room, whoever is in it
            return None
        if get(await rooms.state(room.chat, MEMBER, user), str, "membership") != "join":
            return None
        visibility = get(await rooms.state(room.chat, "m.room.history_visibility"), str, "history_visibility")
        # In an encrypted room a newcomer has no keys for earlier messages, whatever the visibility.
        is_encrypted = await rooms.state(room.chat, "m.room.encryption") is not None
        return Membership(reads_history=visibility not in ("invited", "joined") and not is_encrypted)

    async def _send(self, to: Address, content: Json, key: str = "", *, is_preview: bool = False) -> str:
        pacer = self._client.pacer
        if is_preview and not pacer.has_capacity(RESERVE):
            raise NotSent("the rate limit leaves no capacity for a preview")
        async with pacer.permit():
            return await self._client.send_message(to, content, key)

    async def _set_typing(self, to: Address, state: Json) -> None:
        api = self._client.api
        await api.call("PUT", "v3/rooms/{}/typing/{}", to.chat, (await api.session()).user, json=state)
