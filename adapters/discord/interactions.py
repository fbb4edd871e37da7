"""Acknowledges slash commands and button presses, and tracks the tokens that come with them."""

import json
import logging
import time
from dataclasses import dataclass
from typing import Any, Self

import discord
from discord.http import Route

from adapters.discord import parsing, rendering
from adapters.discord.client import DiscordClient
from core.base.text import truncate
from core.platforms.adapter import AdapterHost, OutgoingMessage, PlatformError, Receipt
from core.platforms.styled import StyledText
from core.storage.tasks import KeyedLocks

log = logging.getLogger(__name__)

TOKEN_LIFETIME_SECONDS = 14 * 60  # Discord allows 15 minutes
_EPHEMERAL = 1 << 6
# By interaction id: the key of the send that replaces its placeholder, and when the interaction was received.
_Claims = dict[str, tuple[str, float]]
_ResponseType = discord.InteractionResponseType


@dataclass(frozen=True)
class InteractionToken:
    """The credential for answering one interaction. Its string form is stored in `Address.token`."""

    kind: str  # "command" leaves a message that says "thinking…"; "press" leaves none
    application: str
    interaction: str
    secret: str
    received: float

    def __str__(self) -> str:
        return f"{self.kind} {self.application} {self.interaction} {self.secret} {self.received:.0f}"

    @classmethod
    def parse_unexpired(cls, text: str) -> Self | None:
        """Parse `Address.token`. Returns None if it is empty or has expired."""
        if not text:
            return None
        kind, application, interaction, secret, received = text.split(" ")
        token = cls(kind, application, interaction, secret, float(received))
        return token if _is_unexpired(token.received) else None

    def route(self, method: str, message: str = "") -> Route:
        """Return the route for the interaction's follow-up messages, or for one of them."""
        path = "/webhooks/{webhook_id}/{webhook_token}" + (f"/messages/{message}" if message else "")
        return Route(method, path, webhook_id=self.application, webhook_token=self.secret)


class Interactions:
    """Passes interactions to the core, and decides which answer replaces a command's placeholder."""

    def __init__(self, client: DiscordClient) -> None:
        self.host: AdapterHost | None = None
        self._client = client
        self._locks = KeyedLocks()  # by interaction, so that an answer cannot overtake the acknowledgement
        self._claims: _Claims | None = None

    async def receive(self, interaction: discord.Interaction, host: AdapterHost) -> None:
        """Store the interaction, and then acknowledge it."""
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
        """Return whether the send with this `key` replaces "thinking…". The first to ask wins, even across restarts."""
        async with self._locks[token.interaction]:
            return token.kind == "command" and self.host is not None and await self._claim(token, key, self.host)

    async def _claim(self, token: InteractionToken, key: str, host: AdapterHost) -> bool:
        if self._claims is None:
            stored: _Claims = json.loads((await host.load_state("claims")).get("claims", "{}"))
            self._claims = stored | (self._claims or {})
        if token.interaction not in self._claims:
            self._claims = {id_: claim for id_, claim in self._claims.items() if _is_unexpired(claim[1])}
            self._claims[token.interaction] = key, token.received
            await host.save_state("claims", json.dumps(self._claims))
        return token.interaction in self._claims and self._claims[token.interaction][0] == key

    async def _acknowledge(self, token: InteractionToken, receipt: Receipt) -> None:
        if receipt.notice:
            text = truncate(receipt.notice, rendering.MAX_LENGTH // 2, utf16=True)  # escaping can double its length
            notice = rendering.render_message(OutgoingMessage(StyledText(text)))
            await self._respond(token, _ResponseType.channel_message, notice | {"flags": notice["flags"] | _EPHEMERAL})
        elif token.kind == "press":
            await self._respond(token, _ResponseType.deferred_message_update)
        elif receipt.admitted:
            await self._respond(token, _ResponseType.deferred_channel_message)
        else:
            # Discord shows an error for a command with no response, so respond privately and delete the response.
            await self._respond(token, _ResponseType.deferred_channel_message, {"flags": _EPHEMERAL})
            await self._client.call(token.route("DELETE", "@original"))

    async def _respond(
        self, token: InteractionToken, response_type: _ResponseType, data: dict[str, Any] | None = None
    ) -> None:
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=token.interaction, webhook_token=token.secret)
        body: dict[str, Any] = {"type": response_type.value}
        if data:
            body["data"] = data
        await self._client.call(route, json=body)


def _is_unexpired(received: float) -> bool:
    return time.time() - received < TOKEN_LIFETIME_SECONDS
