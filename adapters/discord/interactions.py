"""Acknowledges slash commands and presses, and keeps track of the tokens that come with them."""

import json
import logging
import time
from dataclasses import dataclass
from typing import Any, Self

import discord
from discord.http import Route

from adapters.discord import parsing, rendering
from adapters.discord.client import Client
from core.chat.adapter import Link, Page, PlatformError, Receipt
from core.delivery.styled import Styled
from core.tasks import Locks

log = logging.getLogger(__name__)

TOKEN_SECONDS = 14 * 60  # of 15 minutes
_EPHEMERAL = 1 << 6
_Claims = dict[str, tuple[str, float]]  # by interaction: the key of the send that fills its placeholder, and when
_Answer = discord.InteractionResponseType


@dataclass(frozen=True)
class Token:
    """What `Address.token` holds."""

    kind: str  # "command" leaves a message that says "thinking…"; "press" leaves none
    application: str
    interaction: str
    secret: str
    received: float

    def __str__(self) -> str:
        return f"{self.kind} {self.application} {self.interaction} {self.secret} {self.received:.0f}"

    @classmethod
    def if_live(cls, text: str) -> Self | None:
        if not text:
            return None
        kind, application, interaction, secret, received = text.split(" ")
        token = cls(kind, application, interaction, secret, float(received))
        return token if _is_recent(token.received) else None

    def route(self, method: str, message: str = "") -> Route:
        path = "/webhooks/{webhook_id}/{webhook_token}" + (f"/messages/{message}" if message else "")
        return Route(method, path, webhook_id=self.application, webhook_token=self.secret)


class Interactions:
    def __init__(self, client: Client) -> None:
        self.link: Link | None = None
        self._client = client
        self._locks = Locks()  # the core may answer while the acknowledgement is still on its way
        self._claims: _Claims | None = None

    async def receive(self, interaction: discord.Interaction, link: Link) -> None:
        kind = "press" if interaction.type is discord.InteractionType.component else "command"
        token = Token(kind, str(interaction.application_id), str(interaction.id), interaction.token, time.time())
        if event := parsing.invoked(interaction, str(token)):
            async with self._locks[token.interaction]:
                receipt = await link.accept(event)
                try:
                    await self._acknowledge(token, receipt)
                except PlatformError as error:
                    log.warning("A Discord %s was not acknowledged, so any answer goes to its channel: %s", kind, error)

    async def claim_placeholder(self, token: Token, key: str) -> bool:
        """Whether the send under `key` is the one that replaces "thinking…". The choice outlives a restart."""
        async with self._locks[token.interaction]:
            return token.kind == "command" and self.link is not None and await self._claim(token, key, self.link)

    async def _claim(self, token: Token, key: str, link: Link) -> bool:
        if self._claims is None:
            stored: _Claims = json.loads((await link.notes("claims")).get("claims", "{}"))
            self._claims = stored | (self._claims or {})
        if token.interaction not in self._claims:
            self._claims = {each: claim for each, claim in self._claims.items() if _is_recent(claim[1])}
            self._claims[token.interaction] = key, token.received
            await link.note("claims", json.dumps(self._claims))
        return token.interaction in self._claims and self._claims[token.interaction][0] == key

    async def _acknowledge(self, token: Token, receipt: Receipt) -> None:
        if receipt.notice:
            notice = rendering.payload(Page(Styled(rendering.clipped(receipt.notice, rendering.CHARACTERS // 2))))
            await self._answer(token, _Answer.channel_message, notice | {"flags": notice["flags"] | _EPHEMERAL})
        elif token.kind == "press":
            await self._answer(token, _Answer.deferred_message_update)
        elif receipt.admitted:
            await self._answer(token, _Answer.deferred_channel_message)
        else:  # Discord has no silent answer to a command, and says that the bot is broken if it gets none
            await self._answer(token, _Answer.deferred_channel_message, {"flags": _EPHEMERAL})
            await self._client.call(token.route("DELETE", "@original"))

    async def _answer(self, token: Token, answer: _Answer, data: dict[str, Any] | None = None) -> None:
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=token.interaction, webhook_token=token.secret)
        await self._client.call(route, json={"type": answer.value} | ({"data": data} if data else {}))


def _is_recent(received: float) -> bool:
    return time.time() - received < TOKEN_SECONDS
