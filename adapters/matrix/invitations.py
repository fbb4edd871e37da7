"""Accepts invitations from people who may use the bot, and declines the others."""

import asyncio
import json
import logging
from dataclasses import asdict, dataclass
from functools import partial
from weakref import WeakValueDictionary

from adapters.common.retries import retry_call
from adapters.matrix.client import ENCRYPTION_IS_OFF, MatrixClient
from adapters.matrix.events import Event, Json, get
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Address, Author
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

JOIN_TIMEOUT_SECONDS = 3600
_KEY_PREFIX = "invitation:"
_NOT_ADMITTED = "the inviter may not use the bot here"


@dataclass(frozen=True)
class _Invitation:
    room: str
    inviter: str
    opens_private_chat: bool


class Invitations:
    """Joins in the background, since that can be slow. A sync reports an invitation once, so it is stored first."""

    def __init__(self, client: MatrixClient, host: AdapterHost, tasks: Tasks, me: str) -> None:
        self._client, self._host, self._tasks, self._me = client, host, tasks, me
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._declining = WeakValueDictionary[str, asyncio.Task[None]]()

    async def resume(self) -> None:
        for saved in (await self._host.load_state(_KEY_PREFIX)).values():
            self._start(_Invitation(**json.loads(saved)))

    async def on_invitation(self, room: str, summary: Json) -> None:
        state = [Event.parse(room, raw) for raw in get(summary, list, "invite_state", "events")]
        invite = next((event for event in reversed(state) if event.is_membership(self._me, "invite")), None)
        if invite is None or room in self._joining:
            return
        if declining := self._declining.get(room):  # it is about an earlier invitation
            declining.cancel()
        is_known_private = bool(await self._client.rooms.person_in(room))
        opens_private_chat = invite.content.get("is_direct") is True and not is_known_private
        invitation = _Invitation(room, invite.sender, opens_private_chat)
        is_admitted = await self._admits(invitation, direct=opens_private_chat or is_known_private)
        if is_admitted is None:
            return  # the gateway's first sync reports it again
        if not is_admitted:
            self._decline(invitation, _NOT_ADMITTED)
        elif self._client.keys is None and any(event.type == "m.room.encryption" for event in state):
            self._decline(invitation, ENCRYPTION_IS_OFF)
        else:
            await retry_storage(partial(self._host.save_state, _KEY_PREFIX + room, json.dumps(asdict(invitation))))
            self._start(invitation)

    async def wait_until_joined(self, room: str) -> None:
        """Wait until it is settled whether a room that the bot has just joined is a private chat."""
        if task := self._joining.get(room):
            await asyncio.wait([task])

    def _start(self, invitation: _Invitation) -> None:
        self._joining[invitation.room] = self._tasks.start(self._accept(invitation))

    async def _accept(self, invitation: _Invitation) -> None:
        try:
            async with asyncio.timeout(JOIN_TIMEOUT_SECONDS):
                await retry_call(partial(self._join, invitation))
        except (Rejected, TimeoutError) as error:
            log.warning("The bot could not join %s: %s", invitation.room, str(error) or "it took too long")
        await retry_storage(partial(self._host.save_state, _KEY_PREFIX + invitation.room, None))
        del self._joining[invitation.room]

    async def _join(self, invitation: _Invitation) -> None:
        client, room, inviter = self._client, invitation.room, invitation.inviter
        if invitation.opens_private_chat:
            await client.rooms.set_private(room, inviter, True)
        async with client.pacer.permit():
            await client.api.call("POST", "v3/rooms/{}/join", room, json={})
        # A client marks a chat with several people as direct too, and only a member can count them.
        if invitation.opens_private_chat and (await client.rooms.fetch_members(room)).others_than(inviter):
            await client.rooms.set_private(room, inviter, False)
            if not await self._admits(invitation, direct=False):
                self._decline(invitation, _NOT_ADMITTED)

    def _decline(self, invitation: _Invitation, reason: str) -> None:
        log.info("Declining an invitation from %s to %s: %s", invitation.inviter, invitation.room, reason)
        self._declining[invitation.room] = self._tasks.start(self._leave(invitation.room, reason))

    async def _leave(self, room: str, reason: str) -> None:
        client = self._client

        async def leave() -> None:
            async with client.pacer.permit(client.pacer.optional_reserve):  # or strangers could hold up answers
                await client.api.call("POST", "v3/rooms/{}/leave", room, json={"reason": reason})

        try:
            await retry_call(leave)
        except Rejected as error:
            log.warning("The bot could not leave %s: %s", room, error)

    async def _admits(self, invitation: _Invitation, *, direct: bool) -> bool | None:
        if self._client.settings.ignores(invitation.inviter):
            return False
        at = Address("matrix", invitation.room, direct=direct)
        return await retry_storage(partial(self._host.admits, Author(invitation.inviter, ""), at))
