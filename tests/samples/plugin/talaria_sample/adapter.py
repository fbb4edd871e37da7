"""The adapter. It only translates: Talaria does the splitting, rate limiting, retries and access checks."""

import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import aiohttp

from talaria import api

Json = dict[str, Any]


class SampleSettings(api.PlatformSettings):
    base_url: str = "http://127.0.0.1:8700"
    poll_seconds: int = 30


class SampleAdapter:
    limits = api.Limits(
        max_characters=4000,
        rate_limits=(api.RateLimit(10, 1, api.RateScope.BOT, frozenset({api.CallKind.SEND, api.CallKind.EDIT})),),
    )

    def __init__(self, settings: SampleSettings) -> None:
        self._settings = settings

    # Every adapter has `limits` and these four methods.

    async def listen(self, host: api.AdapterHost) -> None:
        bot_name = await self.fetch_bot_name()
        host.on_connected(bot_name)
        acknowledged = 0
        while True:
            query = {"acknowledge": acknowledged, "wait": self._settings.poll_seconds}
            for raw in await self._call("GET", "/events", params=query):
                event = _parse_event(raw, bot_name)
                receipt = await host.accept(event)
                acknowledged = raw["sequence"]  # only now is the event stored
                if receipt.notice:
                    notice = {"text": receipt.notice, "only_for": event.sender.id}
                    await self._call("POST", "/messages", params=_destination(event.to), json=notice)

    def fits(self, body: api.StyledText) -> bool:
        return len(body.text) <= self.limits.max_characters

    async def send(self, to: api.Address, message: api.OutgoingMessage, *, key: str) -> str:
        sent = await self._call("POST", "/messages", params=_destination(to), json=_render(message))
        return str(sent["id"])

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    # The rest are optional. Talaria uses those that it finds.

    async def edit(self, to: api.Address, ref: str, message: api.OutgoingMessage) -> None:
        await self._call("PATCH", f"/messages/{ref}", json=_render(message))

    async def delete(self, to: api.Address, ref: str) -> None:
        with contextlib.suppress(api.MessageGone):
            await self._call("DELETE", f"/messages/{ref}")

    async def send_typing(self, to: api.Address) -> None:
        await self._call("POST", "/typing", params=_destination(to))

    async def react(self, to: api.Address, reaction: api.Reaction) -> None:
        await self._call("POST", f"/messages/{to.reply_to}/reaction", json={"name": reaction.name.lower()})

    async def upload(self, to: api.Address, file: Path, *, key: str) -> str:
        with file.open("rb") as content:
            sent = await self._call("POST", "/files", params=_destination(to) | {"name": file.name}, data=content)
        return str(sent["id"])

    async def download(self, attachment: api.Attachment, target: Path, *, limit: int) -> None:
        async with self._request("GET", f"/files/{attachment.ref}") as response:
            await api.save_download(response.content.iter_any(), target, limit)

    async def fetch_bot_name(self) -> str:
        me = await self._call("GET", "/me")
        return str(me["name"])

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._settings.token}"}
        return aiohttp.ClientSession(connector=api.make_connector(self._settings.proxy), headers=headers)

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        async with self._request(method, path, **options) as response:
            return await response.json()

    @contextlib.asynccontextmanager
    async def _request(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make one attempt. The type of the error tells Talaria whether the call may have taken effect."""
        try:
            async with self._session.request(method, self._settings.base_url + path, **options) as response:
                _raise_for_status(response)
                yield response
        except aiohttp.ClientConnectorError as error:
            raise api.NotSent(f"cannot reach the chat server: {error.os_error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise api.MaybeSent(f"the chat server did not answer ({type(error).__name__})") from None


def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status == 401:  # not `Rejected`, so answers stay queued until the token is fixed
        raise api.NotSent("the chat server rejects the token; check SAMPLE_BOT_TOKEN")
    if response.status == 403:
        raise api.NoAccess("the bot may not post in this chat")
    if response.status == 404:
        raise api.MessageGone("the chat server has no such message")
    if response.status == 429:
        raise api.RateLimited(float(response.headers["Retry-After"]))
    if response.status >= 500:
        raise api.MaybeSent(f"the chat server answered {response.status}")
    if not response.ok:
        raise api.Rejected(f"the chat server answered {response.status}")


def _parse_event(raw: Json, bot_name: str) -> api.IncomingMessage | api.ButtonPress:
    to = api.Address("sample", raw["chat"], raw["thread"], direct=raw["direct"])
    author = api.Author(raw["user"]["id"], raw["user"]["name"], bot=raw["user"]["bot"])
    if "action" in raw:
        return api.ButtonPress(raw["id"], to, author, raw["action"], raw["message"])
    text, mentions = re.subn(rf"@{re.escape(bot_name)}\b", "", raw["text"])
    return api.IncomingMessage(
        id=raw["id"],
        to=replace(to, reply_to=raw["id"]),
        sender=author,
        text=text.strip(),
        mentioned=mentions > 0 or text.startswith("/"),
        attachments=tuple(
            api.Attachment(file["id"], file["name"], file["type"], file["size"], file["voice"]) for file in raw["files"]
        ),
    )


def _destination(to: api.Address) -> dict[str, str]:
    return {"chat": to.chat, "thread": to.thread, "reply_to": to.reply_to}


def _render(message: api.OutgoingMessage) -> Json:
    """The service shows plain text, with some ranges styled as code."""
    code_styles = (api.Style.CODE, api.Style.BLOCK)
    return {
        "text": message.body.text,
        "code": [(mark.start, mark.end) for mark in message.body.marks if mark.style in code_styles],
        "buttons": {button.label: button.action for row in message.buttons for button in row},
    }
