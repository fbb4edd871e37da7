"""The chat service that the sample plugin talks to, and a fixture that installs that plugin."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import pytest
from aiohttp import web

from tests.world.platform import Fault, Shown, Simulator

SOURCE = Path(__file__).parents[1] / "samples" / "plugin"
TOKEN = "sample-bot-token-1234"
MAX_LENGTH = 4000
MAX_WRITES_PER_SECOND = 10


@pytest.fixture(scope="session")
def sample_plugin_folder(tmp_path_factory):
    """A folder into which pip has built and installed the sample plugin, without a network."""
    folder = tmp_path_factory.mktemp("sample-plugin")
    options = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", folder, SOURCE], check=True)
    return folder


@pytest.fixture
def sample_plugin(sample_plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(sample_plugin_folder)


class Sample(Simulator):
    name = "sample"

    def __init__(self, speed=1):
        super().__init__(speed)
        self._ids = map(str, itertools.count(1))
        self._sequence = itertools.count(1)
        self._users, self._files = {}, {}
        self._events = []  # not yet acknowledged
        self._has_events = asyncio.Event()
        self._polls = set()
        self._write_times = deque(maxlen=MAX_WRITES_PER_SECOND)

    def routes(self):
        handlers = {
            ("GET", "/me"): self._me,
            ("GET", "/events"): self._poll,
            ("POST", "/messages"): self._send,
            ("PATCH", "/messages/{id}"): self._edit,
            ("DELETE", "/messages/{id}"): self._delete,
            ("POST", "/messages/{id}/reaction"): self._react,
            ("POST", "/typing"): self._typing,
            ("POST", "/files"): self._upload,
            ("GET", "/files/{id}"): self._download,
        }
        return [
            web.route(method, f"/sample{path}", _authorized(handler)) for (method, path), handler in handlers.items()
        ]

    def config(self):
        return {"base_url": f"{self.url}/sample"}

    def env(self):
        return {"SAMPLE_BOT_TOKEN": TOKEN}

    def user_id(self, number):
        return f"user{number}"

    def add_user(self, number, name, *, bot=False):
        user = self.user_id(number)
        self._users[user] = {"id": user, "name": name, "bot": bot}
        return user

    def add_group(self, name):
        return f"group{next(self._ids)}"

    def add_thread(self, chat):
        return f"thread{next(self._ids)}"

    def direct_chat(self, user):
        return user

    async def say(self, chat, thread, user, text, *, reply_to=None, files=()):
        return self._add_event(chat, thread, user, text=text, files=[self._store(file) for file in files])

    async def press(self, message, user, label):
        self._add_event(message.chat, message.thread, user, action=message.buttons[label], message=message.ref)

    async def redeliver(self):
        self._enqueue(self._last_event)

    async def drop_connections(self):
        for transport in list(self._polls):
            transport.abort()
        self.connected.clear()

    def _store(self, file):
        file_id = next(self._ids)
        self._files[file_id] = file
        size = file.claimed_size or len(file.content)
        return {"id": file_id, "name": file.name, "type": file.media_type, "size": size, "voice": file.voice}

    def _add_event(self, chat, thread, user, **fields):
        place = {"chat": chat, "thread": thread, "direct": chat == user}
        self._last_event = {"id": next(self._ids), "user": self._users[user], **place, **fields}
        self._enqueue(self._last_event)
        return self._last_event["id"]

    def _enqueue(self, event):
        self._events.append(event | {"sequence": next(self._sequence)})
        self._has_events.set()

    async def _me(self, request):
        return web.json_response({"name": "talaria"})

    async def _poll(self, request):
        self._events = [event for event in self._events if event["sequence"] > int(request.query["acknowledge"])]
        self.connected.set()
        if not self._events:
            self._has_events.clear()
            transport = request.transport
            self._polls.add(transport)
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_events.wait(), int(request.query["wait"]))
            finally:
                self._polls.discard(transport)
        return web.json_response(self._events)

    async def _send(self, request):
        body = await request.json()
        with self._writing(request, "send", body):
            message = self._new_message(request)
            message.only_for = body.get("only_for", "")
            _show(message, body)
        return web.json_response({"id": message.ref})

    async def _edit(self, request):
        body = await request.json()
        with self._writing(request, "edit", body):
            _show(self._find_message(request), body)
        return web.json_response({})

    async def _delete(self, request):
        self.messages.remove(self._find_message(request))
        return web.json_response({})

    async def _react(self, request):
        self.reactions[request.match_info["id"]] = [(await request.json())["name"]]
        return web.json_response({})

    async def _typing(self, request):
        self.typing.append((request.query["chat"], request.query["thread"]))
        return web.json_response({})

    async def _upload(self, request):
        content = await request.read()
        message = self._new_message(request)
        message.files[request.query["name"]] = content
        return web.json_response({"id": message.ref})

    async def _download(self, request):
        file = self._files[request.match_info["id"]]
        self.downloads.append(file.name)
        return web.Response(body=file.content)

    def _new_message(self, request):
        query = request.query
        self.messages.append(Shown(next(self._ids), query["chat"], query["thread"], reply_to=query["reply_to"]))
        return self.messages[-1]

    def _find_message(self, request):
        for message in self.messages:
            if message.ref == request.match_info["id"]:
                return message
        raise web.HTTPNotFound

    @contextlib.contextmanager
    def _writing(self, request, call, body):
        """Enforce the limits on a send or an edit, and apply any fault that a test has asked for."""
        now = time.monotonic()
        if len(self._write_times) == MAX_WRITES_PER_SECOND and now - self._write_times[0] < 1 / self.speed:
            self.violations.append("too many writes")
        self._write_times.append(now)
        if len(body["text"]) > MAX_LENGTH:
            self.violations.append("a message is too long")
        fault = self.take_fault(call)
        if fault is Fault.THROTTLED:
            raise web.HTTPTooManyRequests(headers={"Retry-After": str(self.throttle_seconds)})
        if fault is Fault.UNAVAILABLE:
            raise web.HTTPBadGateway
        if fault is Fault.SERVER_ERROR:
            raise web.HTTPInternalServerError
        if fault is Fault.GATEWAY_TIMEOUT:
            raise web.HTTPGatewayTimeout
        if fault is Fault.FORBIDDEN:
            raise web.HTTPForbidden
        if fault is Fault.REFUSED:
            raise web.HTTPBadRequest
        yield
        if fault is Fault.LOST_RESPONSE:
            request.transport.abort()


def _authorized(handler):
    async def check_token(request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise web.HTTPUnauthorized
        return await handler(request)

    return check_token


def _show(message, body):
    message.text = body["text"]
    message.code = "".join(body["text"][start:end] for start, end in body.get("code", ()))
    message.buttons = body.get("buttons", {})
    if message.frames[-1:] != [message.text]:
        message.frames.append(message.text)
