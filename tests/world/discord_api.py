"""Discord's REST API, with its limits and its errors."""

import json
import re
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from aiohttp import web

from tests.world.discord_markup import ParsedMessage
from tests.world.platform import SERVER_ERRORS, Fault, Shown

BOT = APPLICATION = "900000000000000001"
STAMP = "2026-01-01T00:00:00+00:00"
VIEW, HISTORY, CREATE_THREADS = 1 << 10, 1 << 16, 1 << 35
EPHEMERAL = 1 << 6
NONCE_SECONDS = 180
RATES = {"send": (5, 5), "edit": (5, 5), "typing": (5, 5), "delete": (5, 1), "react": (1, 0.25)}  # in each channel


class ApiError(Exception):
    def __init__(self, status, code, message, **more):
        self.status, self.body = status, {"code": code, "message": message, **more}


class Malformed(ApiError):
    def __init__(self, problem):
        super().__init__(400, 50035, f"Invalid Form Body: {problem}")


@dataclass
class Interaction:
    id: str
    channel: object
    user: str
    at: float = field(default_factory=time.monotonic)
    answer: int | None = None  # the type of the acknowledgement
    original: str = ""
    only_for: str = ""
    is_repeated: bool = False


class Api:
    def __init__(self, discord):
        self.calls = []  # the name of each, in order
        self.rates = dict(RATES)
        self.commands = {}
        self.interactions = {}  # by token
        self.ban = None  # Cloudflare's answer to every call
        self.signature = 0  # increase it to make the URLs of attachments expire
        self._discord = discord
        self._files, self._shown, self._nonces, self._windows = {}, {}, {}, {}
        self._recent = deque()

    def routes(self):
        message, hook = "/channels/{channel}/messages/{message}", "/webhooks/{application}/{token}"
        table = [
            ("GET", "/gateway/bot", "gateway", self._gateway),
            ("GET", "/oauth2/applications/@me", "application", self._application),
            ("GET", "/users/@me/guilds", "servers", lambda call: self._discord.servers),
            ("POST", "/users/@me/channels", "open_direct", self._open_direct),
            ("GET", "/applications/{application}/commands", "read_menu", lambda call: list(self.commands.values())),
            ("PUT", "/applications/{application}/commands", "set_menu", self._set_menu),
            ("GET", "/guilds/{guild}/members/{user}", "member", self._member),
            ("GET", "/channels/{channel}/thread-members/{user}", "thread_member", self._thread_member),
            ("GET", "/channels/{channel}", "channel", lambda call: self._discord.channel_json(call.channel)),
            ("GET", "/channels/{channel}/messages", "history", self._history),
            ("GET", "/channels/{channel}/threads/archived/public", "archives", self._archives),
            ("GET", "/channels/{channel}/users/@me/threads/archived/private", "archives", self._private_archives),
            ("POST", "/channels/{channel}/messages", "send", self._send),
            (
                "POST",
                "/channels/{channel}/typing",
                "typing",
                lambda call: self._discord.typing.append(call.channel.place),
            ),
            ("GET", message, "message", self._fetch),
            ("PATCH", message, "edit", self._edit),
            ("DELETE", message, "delete", self._delete),
            ("POST", message + "/threads", "thread", self._start_thread),
            ("PUT", message + "/reactions/{emoji}/@me", "react", self._react),
            ("DELETE", message + "/reactions/{emoji}/@me", "react", self._react),
            ("POST", "/interactions/{id}/{token}/callback", "acknowledge", self._acknowledge),
            ("POST", hook, "send", self._follow_up),
            ("PATCH", hook + "/messages/{message:@original}", "send", self._edit),
            ("PATCH", hook + "/messages/{message}", "edit", self._edit),
            ("DELETE", hook + "/messages/{message}", "delete", self._delete),
        ]
        return [
            web.get("/discord/cdn/{file}", self._download),
            *(web.route(verb, f"/discord/api/v10{path}", partial(self._serve, *rest)) for verb, path, *rest in table),
        ]

    def attach(self, file):
        self._files[number := self._discord.new_id()] = file
        voice = {"duration_secs": 2.0, "waveform": "AAAA"} if file.voice else {}
        fields = {
            "filename": file.name,
            "content_type": file.media_type,
            "size": file.claimed_size or len(file.content),
        }
        return self._signed({"id": number, **fields, **voice})

    async def _serve(self, name, handler, request):
        self.calls.append(name)
        if self.ban:
            return web.Response(status=429, **self.ban)
        headers, fault = {"Content-Type": "application/json"}, None
        try:
            call = await self._parse(request)
            if not call.interaction:
                self._apply_rate_limits(name, call, headers)
            self._raise_for_fault(fault := self._discord.take_fault(name))
            result = handler(call)
        except ApiError as error:
            if isinstance(error, Malformed):
                self._discord.violations.append(f"{name}: {error.body['message']}")
            return web.Response(status=error.status, body=json.dumps(error.body).encode(), headers=headers)
        if fault is Fault.LOST_RESPONSE:
            request.transport.abort()
        if result is None:
            return web.Response(status=204, headers=headers | {"Content-Type": "text/html"})
        return web.Response(body=json.dumps(result).encode(), headers=headers)

    async def _parse(self, request):
        call = SimpleNamespace(**request.match_info, method=request.method, query=request.query, files={}, body={})
        if request.content_type == "multipart/form-data":
            async for part in await request.multipart():
                if part.name == "payload_json":
                    call.body = json.loads(await part.read())
                else:
                    _require(re.fullmatch(r"files\[\d\]", part.name), f"a part named {part.name}")
                    call.files[part.filename] = bytes(await part.read())
        elif request.can_read_body:
            call.body = await request.json()
        call.interaction = self._interaction(call) if "token" in request.match_info else None
        if not call.interaction and request.headers.get("Authorization") != f"Bot {self._discord.token}":
            raise ApiError(401, 0, "401: Unauthorized")
        if "channel" in request.match_info:
            if (channel := self._discord.channels.get(call.channel)) is None:
                raise ApiError(404, 10003, "Unknown Channel")
            if channel.denied & VIEW:
                raise ApiError(403, 50001, "Missing Access")
            call.channel = channel
        return call

    def _interaction(self, call):
        interaction = self.interactions.get(call.token)
        if interaction is None or (interaction.answer is None and hasattr(call, "application")):
            raise ApiError(404, 10015, "Unknown Webhook")
        if time.monotonic() - interaction.at > 15 * 60:
            raise ApiError(401, 50027, "Invalid Webhook Token")
        call.channel = interaction.channel
        if getattr(call, "message", "") == "@original":
            call.message = interaction.original
        return interaction

    def _apply_rate_limits(self, name, call, headers):
        now, speed = time.monotonic(), self._discord.speed
        while self._recent and self._recent[0] <= now - 1 / speed:
            self._recent.popleft()
        if len(self._recent) >= 50:
            self._throttle(name, self._recent[0] + 1 / speed - now, everywhere=True)
        self._recent.append(now)
        if name in self.rates:
            count, seconds = self.rates[name]
            used, ends = self._windows.get((name, call.channel.id), (0, 0))
            used, ends = (used + 1, ends) if now < ends else (1, now + seconds / speed)
            self._windows[name, call.channel.id] = used, ends
            headers["X-RateLimit-Remaining"] = str(max(0, count - used))
            headers["X-RateLimit-Reset-After"] = f"{ends - now + 0.0005:.3f}"
            if used > count:
                self._throttle(name, ends - now)

    def _throttle(self, name, seconds, *, everywhere=False):
        self._discord.violations.append(f"429 on {name}, over the global limit" if everywhere else f"429 on {name}")
        raise ApiError(429, 0, "You are being rate limited.", retry_after=seconds, **{"global": everywhere})

    def _raise_for_fault(self, fault):
        if fault is Fault.THROTTLED:
            raise ApiError(429, 0, "You are being rate limited.", retry_after=self._discord.throttle_seconds)
        if fault in SERVER_ERRORS:
            status, reason = SERVER_ERRORS[fault]
            raise ApiError(status, 0, reason)
        if fault is Fault.FORBIDDEN:
            raise ApiError(403, 50001, "Missing Access")
        if fault is Fault.REFUSED:
            raise ApiError(400, 200000, "Message was blocked by automatic moderation")

    def _gateway(self, call):
        limit = {"total": 1000, "remaining": self._discord.gateway.identifies_left, "reset_after": 86_400_000}
        return {"url": self._discord.gateway_url, "shards": 1, "session_start_limit": limit}

    def _application(self, call):
        flags = self._discord.gateway.content_intent << 19
        return {"id": APPLICATION, "name": "talaria", "bot": self._discord.users[BOT], "flags": flags}

    def _open_direct(self, call):
        if (user := str(call.body["recipient_id"])) not in self._discord.users:
            raise ApiError(400, 50033, "Invalid Recipient(s)")
        return self._discord.channel_json(self._discord.channels[self._discord.direct_chat(user)])

    def _member(self, call):
        if any(user == call.user for _, user in self._discord.outsiders):  # one leaves a server, not a channel
            raise ApiError(404, 10007, "Unknown Member")
        return self._discord.member_json(call.user)

    def _thread_member(self, call):
        if call.user not in call.channel.members:
            raise ApiError(404, 10007, "Unknown Member")
        return {"id": call.channel.id, "user_id": call.user, "join_timestamp": STAMP, "flags": 0}

    def _set_menu(self, call):
        names = [command["name"] for command in call.body]
        _require(len(set(names)) == len(names) <= 100, "the number of commands, or a repeated name")
        for each in (each for command in call.body for each in (command, *command["options"])):
            _require(re.fullmatch(r"[-\w]{1,32}", each["name"]) and each["name"] == each["name"].lower(), "a name")
            _require(1 <= _length(each["description"]) <= 100, "a description")
        self.commands = {command["name"]: command | {"id": self._discord.new_id()} for command in call.body}
        self._discord.menu[:] = names
        return list(self.commands.values())

    def _history(self, call):
        limit, after, before = (int(call.query.get(name, 0)) for name in ("limit", "after", "before"))
        _require(1 <= limit <= 100, "limit")
        found = [each for ref, each in call.channel.messages.items() if after < int(ref) < (before or 2**64)]
        return [] if call.channel.denied & HISTORY else (found[:limit] if after else found[-limit:])[::-1]

    def _archives(self, call):
        threads = (each for each in self._discord.channels.values() if each.parent == call.channel.id and each.archived)
        latest_first = sorted(
            (each for each in threads if not each.members), key=lambda thread: thread.archived, reverse=True
        )
        return {"threads": list(map(self._discord.channel_json, latest_first)), "members": [], "has_more": False}

    def _private_archives(self, call):
        threads = [each for each in self._discord.channels.values() if each.parent == call.channel.id and each.archived]
        joined = [self._discord.channel_json(each) for each in reversed(threads) if each.members]
        return {"threads": joined, "members": [], "has_more": False}

    def _fetch(self, call):
        message = self._message(call)
        return message | {"attachments": [self._signed(each) for each in message["attachments"]]}

    def _send(self, call):
        _require(len(nonce := call.body.get("nonce", "")) <= 25, "nonce")
        first, at = self._nonces.get(nonce, (None, 0))
        if first and call.body.get("enforce_nonce") and time.monotonic() - at < NONCE_SECONDS:
            return first
        reference = call.body.get("message_reference", {})
        reply_to = reference.get("message_id", "")
        if reference and call.channel.denied & HISTORY:
            raise ApiError(400, 160002, "Cannot reply without permission to read message history")
        if reference and reply_to not in call.channel.messages:
            _require(reference.get("fail_if_not_exists") is False, "message_reference")
            reply_to = ""
        message = self._create(call, call.body, reply_to=reply_to)
        self._nonces[nonce] = message, time.monotonic()
        return message

    def _follow_up(self, call):
        return self._create(call, call.body, only_for=call.interaction.user if _is_ephemeral(call.body) else "")

    def _create(self, call, body, *, reply_to="", only_for=""):
        _check(body, call.files)
        message = self._discord.new_message(call.channel, BOT, "", reply_to)
        self._show(call, message, body, reply_to=reply_to, only_for=only_for)
        if not only_for:
            self._discord.announce("MESSAGE_CREATE", message)
        return message

    def _edit(self, call):
        message = self._message(call, changing=True)
        if message["author"]["id"] != BOT:
            raise ApiError(403, 50005, "Cannot edit a message authored by another user")
        _check(call.body, call.files)
        self._show(call, message, call.body, only_for=call.interaction.only_for if call.interaction else "")
        self._discord.announce("MESSAGE_UPDATE", message)
        return message

    def _show(self, call, message, body, **fields):
        if (shown := self._shown.get(message["id"])) is None:
            shown = self._shown[message["id"]] = Shown(message["id"], *call.channel.place, **fields)
            self._discord.messages.append(shown)
        message["content"] = body.get("content", message["content"]).strip()
        parsed = ParsedMessage(message["content"])
        shown.text, shown.code = parsed.text, parsed.styled["code"]
        shown.frames.append(shown.text)
        shown.files |= call.files
        if "components" in body:
            shown.buttons = {
                each["label"]: each["custom_id"] for row in body["components"] for each in row["components"]
            }
        patterns = {"everyone": r"@everyone|@here", "roles": r"<@&\d+>", "users": r"<@!?\d+>"}
        for kind in body.get("allowed_mentions", {"parse": patterns}).get("parse", ()):
            shown.pings += re.findall(patterns[kind], message["content"])
        allowed = body.get("allowed_mentions", {}).get("users", ())
        shown.pings += [user for user in allowed if f"<@{user}>" in message["content"]]

    def _delete(self, call):
        del call.channel.messages[self._message(call)["id"]]
        if shown := self._shown.pop(call.message, None):
            self._discord.messages.remove(shown)

    def _start_thread(self, call):
        _require(1 <= _length(call.body["name"]) <= 100, "name")
        if call.channel.type != 0:
            raise Malformed("a thread in this kind of channel")
        if call.channel.denied & CREATE_THREADS:
            raise ApiError(403, 50013, "Missing Permissions")
        if self._message(call)["id"] in self._discord.channels:
            raise ApiError(400, 160004, "A thread has already been created for this message")
        self._discord.add_thread(call.channel.id, thread=call.message, name=call.body["name"])
        return self._discord.channel_json(self._discord.channels[call.message])

    def _react(self, call):
        reactions = self._discord.reactions[self._message(call, changing=True)["id"]]
        if call.emoji in reactions:
            reactions.remove(call.emoji)
        if call.method == "PUT":
            reactions.append(call.emoji)

    def _acknowledge(self, call):
        interaction, data = call.interaction, call.body.get("data", {})
        if interaction.answer is not None:
            if not interaction.is_repeated:
                self._discord.violations.append("an interaction was acknowledged twice")
            raise ApiError(400, 40060, "Interaction has already been acknowledged.")
        if time.monotonic() - interaction.at > 3:
            raise ApiError(404, 10062, "Unknown interaction")
        _require(call.body["type"] in (4, 5, 6), "type")
        interaction.answer = call.body["type"]
        interaction.only_for = interaction.user if _is_ephemeral(data) else ""
        if interaction.answer == 4:
            interaction.original = self._create(call, data, only_for=interaction.only_for)["id"]
        elif interaction.answer == 5:  # "thinking…", which is not shown until it is filled
            interaction.original = self._discord.new_message(call.channel, BOT, "", type=20)["id"]

    def _message(self, call, *, changing=False):
        if call.message not in call.channel.messages:
            raise ApiError(404, 10008, "Unknown Message")
        if changing and call.channel.archived:
            raise ApiError(400, 50083, "Thread is archived")
        return call.channel.messages[call.message]

    def _signed(self, attachment):
        url = f"{self._discord.url}/discord/cdn/{attachment['id']}?ex={self.signature}"
        return attachment | {"url": url, "proxy_url": url}

    async def _download(self, request):
        if "Authorization" in request.headers:
            self._discord.violations.append("the token was sent to the CDN")
        if request.query["ex"] != str(self.signature):
            raise web.HTTPNotFound
        file = self._files[request.match_info["file"]]
        self._discord.downloads.append(file.name)
        return web.Response(body=file.content)


def _check(body, files):
    _require(body.get("content", "").strip() or files, "an empty message")
    _require(_length(body.get("content", "")) <= 2000, "content is over 2000 in length")
    rows = [row["components"] for row in body.get("components", ())]
    _require(len(rows) <= 5 and all(1 <= len(row) <= 5 for row in rows), "the number of buttons")
    buttons = [button for row in rows for button in row]
    _require(len({button["custom_id"] for button in buttons}) == len(buttons), "a repeated custom_id")
    _require(
        all(1 <= len(each["custom_id"]) <= 100 and 1 <= _length(each["label"]) <= 80 for each in buttons), "a button"
    )
    if any(len(content) > 10 * 2**20 for content in files.values()):
        raise Malformed("a file is over 10 MiB")


def _require(condition, problem):
    if not condition:
        raise Malformed(problem)


def _length(text):
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _is_ephemeral(body):
    return bool(body.get("flags", 0) & EPHEMERAL)
