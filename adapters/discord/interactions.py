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
from adapters.discord.locks import Locks
from core.chat.adapter import Link, Page, PlatformError, Receipt
from core.delivery.styled import Styled

log = logging.getLogger(__name__)

TOKEN_SECONDS = 14.5 * 60  # of 15 minutes
_EPHEMERAL = 1 << 6
_Answer = discord.InteractionResponseType


@dataclass(frozen=True)
class Token:
    """What `Address.token` holds."""

    kind: str  # "command" leaves a message that says "thinking…"; "press" leaves none
    application: str
    interaction: str
    secret: str

    def __str__(self) -> str:
        return f"{self.kind} {self.application} {self.interaction} {self.secret}"

    @classmethod
    def if_live(cls, text: str) -> Self | None:
        token = cls(*text.split(" ")) if text else None
        return token if token and _is_recent(token.interaction) else None

    def route(self, method: str, message: str = "") -> Route:
        path = "/webhooks/{webhook_id}/{webhook_token}" + (f"/messages/{message}" if message else "")
        return Route(method, path, webhook_id=self.application, webhook_token=self.secret)


class Interactions:
    def __init__(self, client: Client) -> None:
        self.link: Link | None = None
        self._client = client
        self._locks = Locks()  # the core may answer while the acknowledgement is still on its way
        self._claims: dict[str, str] | None = None  # by interaction, the key of the send that fills its placeholder

    async def receive(self, interaction: discord.Interaction, link: Link) -> None:
        kind = "press" if interaction.type is discord.InteractionType.component else "command"
        token = Token(kind, str(interaction.application_id), str(interaction.id), interaction.token)
        if event := parsing.invoked(interaction, str(token)):
            async with self._locks[token.interaction]:
                receipt = await link.accept(event)
                if receipt.notice and kind == "command":
                    await self._claim(token, "notice", link)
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
            stored: dict[str, str] = json.loads((await link.notes("claims")).get("claims", "{}"))
            self._claims = stored | (self._claims or {})
        if token.interaction not in self._claims:
            self._claims = {each: by for each, by in self._claims.items() if _is_recent(each)}
            self._claims[token.interaction] = key
            await link.note("claims", json.dumps(self._claims))
        return self._claims.get(token.interaction) == key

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


def _is_recent(snowflake: str) -> bool:
    return time.time() - discord.utils.snowflake_time(int(snowflake)).timestamp() < TOKEN_SECONDS
