"""A Telegram Bot API simulator that remembers what every chat shows, and since when."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from tests.benchmarks.peers.flood import FloodControl
from tests.benchmarks.peers.markup import MarkupError, Rendered, render, utf16_length

Json = dict[str, Any]

TOKEN = "7000000001:benchmark-simulated-token-0123456789"
BOT_NAME = "benchmark_bot"
TEXT_LIMIT = 4096
_BOT = {"id": 7000000001, "is_bot": True, "first_name": "Benchmark", "username": BOT_NAME}
_ACKNOWLEDGED = frozenset(
    [
        "answercallbackquery",
        "deletemycommands",
        "pinchatmessage",
        "sendchataction",
        "setchatmenubutton",
        "setmessagereaction",
        "setmycommands",
        "setmydescription",
        "setmyshortdescription",
        "unpinchatmessage",
    ]
)


class ApiError(Exception):
    def __init__(self, status: int, description: str, **parameters: int) -> None:
        self.status, self.description, self.parameters = status, description, parameters


@dataclass
class Message:
    """One of the bot's messages, as it stands now."""

    content: Rendered
    request: tuple[object, ...]
    changed_at: float


@dataclass
class Chat:
    messages: dict[int, Message] = field(default_factory=dict)
    frames: list[tuple[float, str]] = field(default_factory=list)  # every text ever shown, drafts too

    @property
    def text(self) -> str:
        """The lasting messages run together, so that a word split between two of them is whole again."""
        return "".join(message.content.text for message in self.messages.values())

    @property
    def code(self) -> str:
        return "".join(message.content.code.strip() for message in self.messages.values())


class Telegram:
    def __init__(self) -> None:
        self.flood: FloodControl | None = None
        self.chats: defaultdict[int, Chat] = defaultdict(Chat)
        self.calls: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self.delivered_at: dict[int, float] = {}
        self.unconfirmed: list[Json] = []
        self.first_poll_at: float | None = None
        self.last_write_at = 0.0
        self._update_ids = itertools.count(1)
        self._message_ids = itertools.count(1)
        self._wake_poll = asyncio.Event()
        self._methods: dict[str, Callable[[Json], object]] = {
            "getme": lambda _: _BOT | {"can_join_groups": True, "can_read_all_group_messages": True},
            "getchat": lambda params: _chat(int(params["chat_id"])),
            "getmycommands": lambda _: [],
            "getwebhookinfo": self._webhook_info,
            "deletewebhook": self._delete_webhook,
            "sendmessage": self._send,
            "sendmessagedraft": self._draft,
            "editmessagetext": self._edit,
            "deletemessage": self._delete,
        }

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", f"/bot{TOKEN}/{{method}}", self._handle)]

    def post(self, chat_id: int, user_id: int, text: str) -> int:
        """Have a user write to the bot, mentioning it if the chat is a group. Returns the update id."""
        message: Json = {
            "message_id": next(self._message_ids),
            "date": int(time.time()),
            "chat": _chat(chat_id),
            "from": {"id": user_id, "is_bot": False, "first_name": f"User{user_id}", "language_code": "en"},
            "text": text,
        }
        if text.startswith("/"):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": len(text.split()[0])}]
        elif chat_id < 0:
            message["text"] = f"@{BOT_NAME} {text}"
            message["entities"] = [{"type": "mention", "offset": 0, "length": len(BOT_NAME) + 1}]
        update_id = next(self._update_ids)
        self.unconfirmed.append({"update_id": update_id, "message": message})
        self._wake_poll.set()
        return update_id

    async def _handle(self, request: web.Request) -> web.Response:
        method = request.match_info["method"].lower()
        self.calls[method] += 1
        try:
            result = await self._call(method, await _parameters(request))
        except ApiError as error:
            self.refusals[f"{error.status} {method}: {error.description.split(': retry')[0]}"] += 1
            body: Json = {"ok": False, "error_code": error.status, "description": error.description}
            if error.parameters:
                body["parameters"] = error.parameters
            return web.json_response(body, status=error.status)
        return web.json_response({"ok": True, "result": result})

    async def _call(self, method: str, params: Json) -> object:
        if method in _ACKNOWLEDGED:
            return True
        if method != "getupdates" and method not in self._methods:
            raise ApiError(404, "Not Found")
        try:
            return await self._poll(params) if method == "getupdates" else self._methods[method](params)
        except MarkupError as error:
            raise ApiError(400, f"Bad Request: can't parse entities: {error}") from error
        except (KeyError, ValueError) as error:
            raise ApiError(400, f"Bad Request: missing or malformed parameter {error}") from error

    async def _poll(self, params: Json) -> list[Json]:
        self.first_poll_at = self.first_poll_at or time.monotonic()
        offset = int(params.get("offset") or 0)
        if offset < 0:
            self.unconfirmed = self.unconfirmed[offset:]
        else:
            self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        self._wake_poll.set()  # an older poll that is still waiting loses to this one
        self._wake_poll = wake = asyncio.Event()
        if not self.unconfirmed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), min(float(params.get("timeout") or 0), 50))
            if wake is not self._wake_poll:
                raise ApiError(409, "Conflict: terminated by other getUpdates request")
        batch = self.unconfirmed[: min(int(params.get("limit") or 100), 100)]
        for update in batch:
            self.delivered_at.setdefault(update["update_id"], time.monotonic())
        return batch

    def _webhook_info(self, _: Json) -> Json:
        return {"url": "", "has_custom_certificate": False, "pending_update_count": len(self.unconfirmed)}

    def _delete_webhook(self, params: Json) -> bool:
        if str(params.get("drop_pending_updates")).lower() in ("true", "1"):
            self.unconfirmed.clear()
        return True

    def _send(self, params: Json) -> Json:
        chat_id, content = int(params["chat_id"]), _content(params)
        self._charge(chat_id)
        message_id = next(self._message_ids)
        self.chats[chat_id].messages[message_id] = Message(content, _request(params), self._show(chat_id, content))
        return _sent(chat_id, message_id, content)

    def _draft(self, params: Json) -> bool:
        chat_id = int(params["chat_id"])
        if chat_id < 0:
            raise ApiError(400, "Bad Request: drafts are for private chats only")
        if params.get("text"):
            self._show(chat_id, _content(params))
        return True

    def _edit(self, params: Json) -> Json:
        chat_id, message_id, content = int(params["chat_id"]), int(params["message_id"]), _content(params)
        message = self.chats[chat_id].messages.get(message_id)
        if message is None:
            raise ApiError(400, "Bad Request: message to edit not found")
        self._charge(chat_id)
        if (content, _request(params)) == (message.content, message.request):
            raise ApiError(400, "Bad Request: message is not modified")
        now = self._show(chat_id, content)
        if content != message.content:
            message.changed_at = now
        message.content, message.request = content, _request(params)
        return _sent(chat_id, message_id, content)

    def _delete(self, params: Json) -> bool:
        if self.chats[int(params["chat_id"])].messages.pop(int(params["message_id"]), None) is None:
            raise ApiError(400, "Bad Request: message to delete not found")
        self.last_write_at = time.monotonic()
        return True

    def _charge(self, chat_id: int) -> None:
        if self.flood and (wait := self.flood.admit(chat_id, time.monotonic())):
            raise ApiError(429, f"Too Many Requests: retry after {wait}", retry_after=wait)

    def _show(self, chat_id: int, content: Rendered) -> float:
        self.last_write_at = time.monotonic()
        self.chats[chat_id].frames.append((self.last_write_at, content.text))
        return self.last_write_at


async def _parameters(request: web.Request) -> Json:
    if request.content_type == "application/json" and request.can_read_body:
        return {**request.query, **await request.json()}
    return {**request.query, **await request.post()}


def _structured(value: Any) -> Any:
    """Form and multipart bodies carry nested values as JSON text."""
    return json.loads(value) if isinstance(value, str) and value else value or None


def _content(params: Json) -> Rendered:
    source = str(params.get("text") or "")
    content = render(source, params.get("parse_mode") or "", _structured(params.get("entities")) or ())
    text = content.text.strip()
    if not text:
        raise ApiError(400, "Bad Request: message text is empty")
    if utf16_length(text) > TEXT_LIMIT:
        raise ApiError(400, "Bad Request: message is too long")
    return Rendered(text, content.code)


def _request(params: Json) -> tuple[object, ...]:
    """What an edit has to differ in to count as a modification."""
    return str(params["text"]).strip(), _structured(params.get("entities")), _structured(params.get("reply_markup"))


def _chat(chat_id: int) -> Json:
    if chat_id < 0:
        return {"id": chat_id, "type": "supergroup", "title": "Benchmark group"}
    return {"id": chat_id, "type": "private", "first_name": f"User{chat_id}"}


def _sent(chat_id: int, message_id: int, content: Rendered) -> Json:
    date = int(time.time())
    return {"message_id": message_id, "date": date, "chat": _chat(chat_id), "from": _BOT, "text": content.text}
