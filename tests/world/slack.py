"""A Slack workspace on loopback: its people, its channels and its Socket Mode."""

import asyncio
import contextlib
import itertools
import re
import time
from dataclasses import dataclass, field

from aiohttp import web

from adapters.slack.manifest import manifest
from tests.world.platform import Shown, Simulator
from tests.world.slack_api import APP_TOKEN, BOT, BOT_ID, BOT_TOKEN, TEAM, WebApi
from tests.world.slack_content import ApiError, escape, read_message

ACK_SECONDS = 3
RETRIES = 3
RESPONSE_USES = 5


@dataclass
class Channel:
    joined: bool = True
    public: bool = True
    name: str = ""
    records: dict[str, dict] = field(default_factory=dict)  # by ts, as history returns them


class Slack(Simulator):
    name = "slack"

    def __init__(self, speed=1):
        super().__init__(speed)
        app = manifest("Talaria", agent=True)  # the workspace has the app that the product asks for, and no more
        self.scopes = app["oauth_config"]["scopes"]["bot"]
        self.commands = [each["command"] for each in app["features"]["slash_commands"]]
        self.events = app["settings"]["event_subscriptions"]["bot_events"]
        self.menu = [command[1:] for command in self.commands]
        self.tokens = {BOT_TOKEN, APP_TOKEN}
        self.api = WebApi(self)
        self.users = {BOT: {"id": BOT, "name": "talaria", "team_id": TEAM, "is_bot": True}}
        self.channels: dict[str, Channel] = {}
        self.shown: dict[str, Shown] = {}
        self.files = {}  # id: its description and its content
        self.statuses = {}  # the working sign, by channel and thread
        self.sessions = {}  # (channel, thread): the agent's status
        self.stopped = set()  # streams that a person stopped
        self.unacknowledged = {}  # envelopes, by id
        self.sockets = []
        self._responses = {}  # id: channel, user and uses left
        self._ids = itertools.count(1)
        self._microseconds = 0
        self._last = []
        self._retries = set()

    @property
    def has_unread_events(self):
        return bool(self.unacknowledged)

    def routes(self):
        return [
            web.route("*", "/slack/api/{method}", self.api.handle),
            web.get("/slack/socket", self._socket),
            web.post("/slack/response/{id}", self._response),
            web.post("/slack/upload/{file}", self.api.take_upload),
            web.get("/slack/files/{file}", self._download),
        ]

    def config(self):
        return {"base_url": f"{self.url}/slack/api/", "reply_in_thread": False}

    def env(self):
        return {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}

    # People and places

    def user_id(self, number):
        return f"U{number:08}"

    def add_user(self, number, name, *, bot=False, team=TEAM):
        user = self.user_id(number)
        self.users[user] = {"id": user, "name": name, "team_id": team, "is_bot": bot, "profile": {"display_name": name}}
        return user

    def add_group(self, name, *, joined=True, public=True):
        self.channels[chat := self.new_id("C")] = Channel(joined, public, name)
        return chat

    def add_thread(self, chat):
        return self._record(chat, "", {"user": "U0NOBODY", "text": ""})["ts"]

    def direct_chat(self, user):
        self.channels.setdefault(chat := "D" + user[1:], Channel(public=False))
        return chat

    def new_id(self, prefix):
        return f"{prefix}{next(self._ids):08}"

    # What people do

    async def say(self, chat, thread, user, text, *, reply_to=None, files=(), **extra):
        text = re.sub(r"https?://[^\s&]+", r"<\g<0>>", escape(text))
        text = re.sub(r"(?i)@talaria\b", f"<@{BOT}>", text)
        text = re.sub(r"^@(\w+)", self._mention, text)
        if text.startswith("/"):
            if self.sockets and not (thread or reply_to or files or self.users[user]["is_bot"]):
                return await self._command(chat, user, text)
            text = "!" + text[1:]  # Slack runs no command in a thread, or for an app that is away
        record = {"user": user, "text": text, "team": self.users[user]["team_id"], **extra}
        if self.users[user]["is_bot"]:
            record |= {"bot_id": "B" + user[1:], "bot_profile": {"name": self.users[user]["name"]}}
        if files:
            record = {"subtype": "file_share", "files": [self._store(file) for file in files]} | record
        if reply_to:  # Slack has no replies outside threads, so the message is forwarded with a comment
            quoted = self.channels[chat].records[reply_to]
            source = {"author_id": quoted["user"], "author_name": self.users[quoted["user"]]["name"], "ts": reply_to}
            record["attachments"] = [
                {"is_share": True, "text": quoted["text"], "files": quoted.get("files", [])} | source
            ]
        record = self._record(chat, thread, record)
        events = [record | {"channel": chat}]
        if f"<@{BOT}>" in text and not chat.startswith("D"):
            events.append(events[0] | {"type": "app_mention"})
        if "<http" in text:  # the link's preview
            events.append(self._changed(chat, record))
        if self.channels[chat].joined:
            self._last = [await self.emit(event) for event in events]
        return record["ts"]

    def _mention(self, typed):
        return next((f"<@{user['id']}>" for user in self.users.values() if user["name"] == typed[1]), typed[0])

    async def edit_as_author(self, chat, thread, ref, text):
        record, text = self.channels[chat].records[ref], re.sub(r"(?i)@talaria\b", f"<@{BOT}>", escape(text))
        record |= {"text": text, "edited": {"user": record["user"], "ts": self._ts()}}
        await self.emit(self._changed(chat, dict(record)))

    async def press(self, message, user, label):
        record = self.channels[message.chat].records[message.ref]
        action = {"type": "button", "block_id": "b", "action_id": "key0", "value": message.buttons[label]}
        payload = {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": user, "username": self.users[user]["name"], "team_id": self.users[user]["team_id"]},
            "channel": {"id": message.chat},
            "container": {"type": "message", "channel_id": message.chat, "message_ts": message.ref},
            "message": record,
            "response_url": self._response_url(message.chat, user),
            "actions": [action | {"action_ts": self._ts()}],
        }
        self._last = [await self._deliver("interactive", payload)]

    async def press_stop(self, message, user):
        """The button beside a stream, which shows only while the agent's status is `processing`."""
        assert self.sessions.get((message.chat, message.thread)) == "processing", "there is no stop button"
        assert "agent_session_stopped" in self.events
        message.streaming = False
        self.stopped.add(message.ref)
        place = {"channel": message.chat, "thread_ts": message.thread, "streaming_message_ts": [message.ref]}
        await self.emit({"type": "agent_session_stopped", "user": user, **place})

    async def _command(self, chat, user, line):
        command, text = re.fullmatch(r"(?s)(\S+)\s?(.*)", line).groups()
        if command not in self.commands:
            command, text = "/talaria", line[1:]
        payload = {"command": command, "text": text, "team_id": TEAM, "channel_id": chat, "trigger_id": self._ts()}
        payload |= {"user_id": user, "user_name": self.users[user]["name"]}
        self._last = [await self._deliver("slash_commands", payload | {"response_url": self._response_url(chat, user)})]
        return payload["trigger_id"]

    # What the bot does

    async def post(self, chat, thread, content, seen):
        record = self._record(chat, thread, {"user": BOT, "bot_id": BOT_ID, **content})
        shown = self.shown[record["ts"]] = Shown(record["ts"], chat, record.get("thread_ts", ""), **seen)
        shown.frames.append(shown.text)
        self.messages.append(shown)
        await self._echo(chat, record | {"channel": chat})
        return shown

    async def change(self, shown, record, seen):
        vars(shown).update(seen, pings=shown.pings + seen["pings"])
        shown.frames.append(shown.text)
        await self._echo(shown.chat, self._changed(shown.chat, record))

    def remove(self, shown):
        del self.channels[shown.chat].records[shown.ref]
        self.messages.remove(shown)

    def post_ephemeral(self, chat, user, arguments):
        seen = read_message(arguments)
        thread = arguments.get("thread_ts", "")
        self.messages.append(Shown(self._ts(), chat, thread, only_for=user, frames=[seen["text"]], **seen))

    async def _echo(self, chat, event):
        if self.sockets and self.channels[chat].joined:
            await self.emit(event)

    # Socket Mode

    async def emit(self, event):
        payload = {"type": "event_callback", "team_id": TEAM, "event_id": self.new_id("Ev")}
        return await self._deliver("events_api", payload | {"event": {"event_ts": self._ts()} | event})

    async def redeliver(self):
        for envelope in self._last:
            await self._deliver(envelope["type"], envelope["payload"], envelope["retry_attempt"] + 1)

    def give_up_retries(self):
        """Stop retrying unacknowledged events, as Slack does after five minutes."""
        self.unacknowledged.clear()

    async def drop_connections(self):
        self.connected.clear()
        sockets, self.sockets = self.sockets, []
        for _, transport in sockets:
            transport.abort()

    async def ask_to_reconnect(self, reason="warning"):
        await self.sockets[-1][0].send_json({"type": "disconnect", "reason": reason})

    async def _deliver(self, kind, payload, attempt=0):
        envelope = {"envelope_id": self.new_id("E"), "type": kind, "payload": payload, "retry_attempt": attempt}
        if self.sockets or kind == "events_api":  # commands and presses are not kept for an app that is away
            self.unacknowledged[envelope["envelope_id"]] = envelope
        if self.sockets:
            socket = self.sockets[-1][0]
            asyncio.get_running_loop().call_later(ACK_SECONDS, self._overdue, envelope, socket)
            with contextlib.suppress(ConnectionError):
                await socket.send_json(envelope)
        return envelope

    def _overdue(self, envelope, socket):
        if all(socket is not live for live, _ in self.sockets):
            return
        if self.unacknowledged.pop(envelope["envelope_id"], None):
            if envelope["type"] != "events_api":
                self.violations.append(f"{envelope['type']} was not acknowledged within {ACK_SECONDS} s")
            elif envelope["retry_attempt"] < RETRIES:
                retry = self._deliver(envelope["type"], envelope["payload"], envelope["retry_attempt"] + 1)
                self._retries.add(asyncio.create_task(retry))

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        waiting = [] if self.sockets else [self.unacknowledged.pop(each) for each in list(self.unacknowledged)]
        self.sockets.append(connection := (socket, request.transport))
        try:
            for envelope in waiting:
                if envelope["type"] == "events_api":
                    await self._deliver("events_api", envelope["payload"], envelope["retry_attempt"] + 1)
            self.connected.set()
            async for frame in socket:
                if frame.type is web.WSMsgType.TEXT:
                    self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.sockets = [each for each in self.sockets if each is not connection]
            if not self.sockets:
                self.connected.clear()
        return socket

    # URLs that Slack provides

    def _response_url(self, chat, user):
        self._responses[name := self.new_id("R")] = [chat, user, RESPONSE_USES]
        return f"{self.url}/slack/response/{name}"

    async def _response(self, request):
        target, arguments = self._responses[request.match_info["id"]], await request.json()
        target[2] -= 1
        try:
            if target[2] < 0:
                raise ApiError("used_url")
            if arguments.get("response_type") == "in_channel":
                content = {name: arguments[name] for name in ("text", "blocks")}
                await self.post(target[0], arguments.get("thread_ts"), content, read_message(arguments))
            else:
                self.post_ephemeral(target[0], target[1], arguments)
        except ApiError as error:
            self.violations.append(f"response_url: {error.code}")
            return web.Response(status=404, text=error.code)
        return web.Response(text="ok")

    def _store(self, file):
        name = self.new_id("F")
        metadata = {"id": name, "name": file.name, "mimetype": file.media_type, "mode": "hosted"}
        metadata |= {
            "size": file.claimed_size or len(file.content),
            "url_private_download": f"{self.url}/slack/files/{name}",
        }
        self.files[name] = (metadata | ({"subtype": "slack_audio"} if file.voice else {}), file.content)
        return self.files[name][0]

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}" or "files:read" not in self.scopes:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        metadata, content = self.files[request.match_info["file"]]
        self.downloads.append(metadata["name"])
        return web.Response(body=content, content_type=metadata["mimetype"])

    # History

    def _ts(self):
        self._microseconds = max(self._microseconds + 1, time.time_ns() // 1000)
        return "{}.{:06}".format(*divmod(self._microseconds, 10**6))

    def _record(self, chat, thread, content):
        records, record = self.channels[chat].records, {"type": "message", "ts": self._ts(), **content}
        if thread:
            root = records.get(thread)
            if root is None or root.get("thread_ts", thread) != thread:
                raise ApiError("invalid_thread_ts")
            root |= {"thread_ts": thread, "latest_reply": record["ts"]}
            record |= {"thread_ts": thread, "parent_user_id": root["user"]}
        records[record["ts"]] = record
        return record

    def _changed(self, chat, record):
        return {"type": "message", "subtype": "message_changed", "channel": chat, "ts": self._ts(), "message": record}
