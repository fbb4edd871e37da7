"""The bot's own reactions: the status of a person's message, and the numbers that stand in for buttons."""

import logging
from collections.abc import Collection, Sequence
from functools import partial

from adapters.common.emoji import STATUS_EMOJI
from adapters.common.retries import retry_call
from adapters.matrix.api import MatrixError
from adapters.matrix.client import MatrixClient
from adapters.matrix.events import ANNOTATION, REACTION, RELATES_TO, get
from adapters.matrix.pacing import RESERVE
from adapters.matrix.rendering import NUMBER_KEYS
from core.platforms.adapter import Reaction, Rejected
from core.storage.tasks import KeyedLocks, Tasks

log = logging.getLogger(__name__)

_SEEN = STATUS_EMOJI[Reaction.SEEN]


class Reactions:
    """Adds and removes reactions. Each counts against the rate limit as a message does, so answers come first."""

    def __init__(self, client: MatrixClient) -> None:
        self._client, self._pacer = client, client.pacer
        self._tasks = Tasks()
        self._locks = KeyedLocks()
        self._wanted_numbers: dict[str, Sequence[str]] = {}  # by message, while they are being changed

    async def show_status(self, room: str, ref: str, reaction: Reaction) -> None:
        """Show a status. While the rate limit is tight, only a failure and the end of `SEEN` are shown."""
        if reaction is Reaction.SEEN:
            if self._pacer.has_capacity(self._pacer.optional_reserve):
                await self._add(room, ref, _SEEN, RESERVE)
            return
        seen = (await self._find_own(room, ref)).get(_SEEN)
        if seen or reaction is Reaction.FAILED or self._pacer.has_capacity(self._pacer.optional_reserve):
            await self._add(room, ref, STATUS_EMOJI[reaction], RESERVE)
        if seen:
            await self._remove(room, seen, RESERVE)

    async def answer_with(self, room: str, ref: str, emoji: str) -> None:
        await self._add(room, ref, emoji, reserve=0)
        if emoji != _SEEN and (seen := (await self._find_own(room, ref)).get(_SEEN)):
            await self._remove(room, seen, reserve=0)

    def offer_numbers(self, room: str, ref: str, keys: Collection[str]) -> None:
        """In the background, put these numbers under one of the bot's messages, so that one click presses a button."""
        self._wanted_numbers[ref] = wanted = [key for key in NUMBER_KEYS if key in keys]
        self._tasks.start(self._show_numbers(room, ref, wanted))

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _show_numbers(self, room: str, ref: str, wanted: Sequence[str]) -> None:
        async with self._locks[ref]:
            try:
                shown = await retry_call(partial(self._find_own, room, ref))
                for key in wanted:
                    if key not in shown and self._wanted_numbers.get(ref) is wanted:
                        await retry_call(partial(self._add, room, ref, key, RESERVE))
                for key in shown.keys() - wanted:
                    if self._wanted_numbers.get(ref) is wanted:
                        await retry_call(partial(self._remove, room, shown[key], self._pacer.optional_reserve))
            except Rejected as error:  # the message still says what to type
                log.info("The reactions under a message in %s were refused: %s", room, error)
            if self._wanted_numbers.get(ref) is wanted:
                del self._wanted_numbers[ref]

    async def _add(self, room: str, ref: str, key: str, reserve: int) -> None:
        content = {RELATES_TO: {"rel_type": ANNOTATION, "event_id": ref, "key": key}}
        async with self._pacer.permit(reserve):
            try:
                await self._client.send_event(room, REACTION, content)
            except MatrixError as error:
                if error.code != "M_DUPLICATE_ANNOTATION":
                    raise

    async def _remove(self, room: str, reaction: str, reserve: int) -> None:
        async with self._pacer.permit(reserve):
            await self._client.redact(room, reaction)

    async def _find_own(self, room: str, ref: str) -> dict[str, str]:
        """Return the ids of the bot's reactions to a message, by their keys."""
        api = self._client.api
        me = (await api.session()).user
        found = await api.find("v1/rooms/{}/relations/{}/{}", room, ref, ANNOTATION, query={"limit": 100, "dir": "f"})
        own = (event for event in get(found, list, "chunk") if event["sender"] == me)
        return {key: event["event_id"] for event in own if (key := get(event, str, "content", RELATES_TO, "key"))}
