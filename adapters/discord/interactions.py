"""Acknowledges slash commands and presses, and keeps track of the tokens that come with them."""

import json
import logging
import time
from dataclasses import dataclass
from typing import Any, Self

import discord
from discord.http import Route

from adapters.discord import parsing, rendering
from adapters.discord.client import DiscordClient
from core.platforms.adapter import AdapterHost, OutgoingMessage, PlatformError, Receipt
from core.platforms.styled import StyledText
from core.storage.tasks import KeyedLocks

log = logging.getLogger(__name__)

TOKEN_LIFETIME_SECONDS = 14 * 60  # of 15 minutes
_EPHEMERAL = 1 << 6
_Claims = dict[str, tuple[str, float]]  # by interaction: the key of the send that fills its placeholder, and when
_ResponseType = discord.InteractionResponseType


@dataclass(frozen=True)
class InteractionToken:
    """What `Address.token` holds."""

    kind: str  # "command" leaves a message that says "thinking…"; "press" leaves none
    application: str
    interaction: str
    secret: str
    received: float

    def __str__(self) -> str:
        return f"{self.kind} {self.application} {self.interaction} {self.secret} {self.received:.0f}"

    @classmethod
    def parse_unexpired(cls, text: str) -> Self | None:
        if not text:
            return None
        kind, application, interaction, secret, received = text.split(" ")
        token = cls(kind, application, interaction, secret, float(received))
        return token if _is_unexpired(token.received) else None

    def route(self, method: str, message: str = "") -> Route:
        path = "/webhooks/{webhook_id}/{webhook_token}" + (f"/messages/{message}" if message else "")
        return Route(method, path, webhook_id=self.application, webhook_token=self.secret)


class Interactions:
    def __init__(self, client: DiscordClient) -> None:
        self.host: AdapterHost | None = None
        self._client = client
        self._locks = KeyedLocks()  # the core may answer while the acknowledgement is still on its way
        self._claims: _Claims | None = None

    async def receive(self, interaction: discord.Interaction, host: AdapterHost) -> None:
        kind = "press" if interaction.type is discord.InteractionType.component else "command"
        token = InteractionToken(
            kind, str(interaction.application_id), str(interaction.id), interaction.token, time.time()
        )
        if event := parsing.parse_interaction(interaction, str(token)):
            async with self._locks[token.interaction]:
                receipt = await host.accept(event)
                try:
                    await self._acknowledge(token, receipt)
                except PlatformError as error:
                    log.warning("A Discord %s was not acknowledged, so any answer goes to its channel: %s", kind, error)

    async def claim_placeholder(self, token: InteractionToken, key: str) -> bool:
        """Whether the send under `key` is the one that replaces "thinking…". The choice outlives a restart."""
        async with self._locks[token.interaction]:
            return token.kind == "command" and self.host is not None and await self._claim(token, key, self.host)

    async def _claim(self, token: InteractionToken, key: str, host: AdapterHost) -> bool:
        if self._claims is None:
            stored: _Claims = json.loads((await host.load_state("claims")).get("claims", "{}"))
            self._claims = stored | (self._claims or {})
        if token.interaction not in self._claims:
            self._claims = {each: claim for each, claim in self._claims.items() if _is_unexpired(claim[1])}
            self._claims[token.interaction] = key, token.received
            await host.save_state("claims", json.dumps(self._claims))
        return token.interaction in self._claims and self._claims[token.interaction][0] == key

    async def _acknowledge(self, token: InteractionToken, receipt: Receipt) -> None:
        if receipt.notice:
            notice = rendering.render_message(
                OutgoingMessage(StyledText(rendering.truncate(receipt.notice, rendering.MAX_LENGTH // 2)))
            )
            await self._respond(token, _ResponseType.channel_message, notice | {"flags": notice["flags"] | _EPHEMERAL})
        elif token.kind == "press":
            await self._respond(token, _ResponseType.deferred_message_update)
        elif receipt.admitted:
            await self._respond(token, _ResponseType.deferred_channel_message)
        else:  # Discord has no silent answer to a command, and says that the bot is broken if it gets none
            await self._respond(token, _ResponseType.deferred_channel_message, {"flags": _EPHEMERAL})
            await self._client.call(token.route("DELETE", "@original"))

    async def _respond(
        self, token: InteractionToken, answer: _ResponseType, data: dict[str, Any] | None = None
    ) -> None:
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=token.interaction, webhook_token=token.secret)
        await self._client.call(route, json={"type": answer.value} | ({"data": data} if data else {}))


def _is_unexpired(received: float) -> bool:
    return time.time() - received < TOKEN_LIFETIME_SECONDS
