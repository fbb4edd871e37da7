"""People's browsers, for the web chat. The gateway is this platform's server, so these only make the page's calls."""

import asyncio
import contextlib
import itertools
import json
from collections import defaultdict

import aiohttp

from adapters.web.chats import message_ref, person_of
from core.sessions import web_sign_ins
from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from tests.world.host import reserve_port
from tests.world.platform import Shown, Simulator
from tests.world.rig import PATIENCE_SECONDS

RETRY_SECONDS = 0.02


def plain_text(nodes):
    return "".join(node if isinstance(node, str) else plain_text(node["children"]) for node in nodes)


def code_in(nodes):
    styled = (node for node in nodes if not isinstance(node, str))
    return "".join((plain_text if node["style"] in ("code", "block") else code_in)(node["children"]) for node in styled)


def message_form(key, thread, text, files=()):
    form = aiohttp.FormData(default_to_multipart=True, quote_fields=False)
    form.add_field("message", json.dumps({"key": key, "thread": thread, "text": text}))
    for file in files:
        form.add_field("file", file.content, filename=file.name, content_type=file.media_type)
    return form


async def read_events(response):
    """Yield the events of a stream. aiohttp's own reading of lines has too low a limit."""
    unfinished = b""
    async for chunk in response.content.iter_any():
        *events, unfinished = (unfinished + chunk).split(b"\n\n")
        for event in events:
            yield json.loads(event.removeprefix(b"data: "))


class Web(Simulator):
    """Like the page, it sends in order, retries while the gateway is down, and follows each thread that it has used."""

    name = "web"
    lacks = frozenset({"groups", "strangers", "bots", "faults", "replies", "voice", "edits", "remote server"})

    def __init__(self, speed=1):
        super().__init__(speed)
        self.names, self.tokens = {}, {}  # by user
        self._numbers = itertools.count(1)
        self._requests = asyncio.Queue()
        self._streams = {}  # by user and thread: the task that follows it
        self._latest = defaultdict(dict)  # by user and thread: the messages as they were sent, by ref
        self._responses = set()  # of the streams that are connected
        self._last, self._is_posting = None, False

    async def open(self, world):
        if world.platform is self:  # as on Telegram, whose tests this platform repeats
            world.configure(display={"tool_progress": "off"})
        self.home, self._reserved = world.home, reserve_port()
        self.port = self._reserved.getsockname()[1]
        self.http = aiohttp.ClientSession(f"http://127.0.0.1:{self.port}", connector=aiohttp.TCPConnector(limit=0))
        self._signing_in = asyncio.Lock()
        self._tasks = [asyncio.create_task(self._send_in_order()), asyncio.create_task(self._watch_port())]

    async def close(self):
        tasks = [*self._tasks, *self._streams.values()]
        for task in tasks:
            task.cancel()
        endings = await asyncio.gather(*tasks, return_exceptions=True)
        self.violations += [repr(ending) for ending in endings if isinstance(ending, Exception)]
        await self.http.close()
        self._reserved.close()

    @property
    def has_unread_events(self):
        return self._is_posting or not self._requests.empty()

    def routes(self):
        return []

    def config(self):
        return {"enabled": True, "port": self.port}

    def env(self):
        return {}

    def user_id(self, number):
        return f"u{number}"

    def add_user(self, number, name, *, bot=False):
        self.names[user := self.user_id(number)] = name
        return user

    def add_group(self, name):
        self.require("groups")

    def add_thread(self, chat):
        return f"t{next(self._numbers)}"

    def direct_chat(self, user):
        return user

    async def say(self, chat, thread, user, text, *, reply_to=None, files=()):
        if reply_to:
            self.require("replies")
        if any(file.voice for file in files):
            self.require("voice")
        key, text = str(next(self._numbers)), text.removeprefix("@talaria ")
        self._last = user, thread, "messages", lambda: {"data": message_form(key, thread, text, files)}
        self._requests.put_nowait(self._last)
        return message_ref(chat, f"person:{key}")

    async def edit_as_author(self, chat, thread, ref, text):
        self.require("edits")

    async def press(self, message, user, label):
        press = {"key": str(next(self._numbers)), "thread": message.thread}
        press |= {"action": message.buttons[label], "ref": message.ref}
        self._last = user, message.thread, "presses", lambda: {"json": press}
        self._requests.put_nowait(self._last)

    async def redeliver(self):
        self._requests.put_nowait(self._last)

    async def drop_connections(self):
        self.connected.clear()
        for response in list(self._responses):
            response.close()

    async def headers_of(self, user):
        """Sign in as a link would, but by writing to the database, so that it adds no step to a crash sweep."""

        def sign_in(tx):
            return web_sign_ins.create(tx, "browser", person_of(user), self.names[user])

        async with self._signing_in:
            if user not in self.tokens:
                database = Database(self.home / "talaria.db", MAIN_SCHEMA)
                try:
                    self.tokens[user] = await database.write(sign_in)
                finally:
                    await database.close()
        return {"Authorization": f"Bearer {self.tokens[user]}"}

    async def follow(self, user, thread=""):
        """Open a thread in the user's browser, unless it is open."""
        if (user, thread) not in self._streams or self._streams[user, thread].done():
            opened = asyncio.Event()
            self._streams[user, thread] = asyncio.create_task(self._keep_reading(user, thread, opened))
            await opened.wait()

    def close_pages(self):
        """Stop following every thread. The gateway limits how many pages one person has open."""
        for stream in self._streams.values():
            stream.cancel()

    async def catch_up(self, user, thread):
        """Wait until the user's browser shows what a new one would."""
        await self.follow(user, thread)
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await self._load_messages(user, thread) != self._latest[user, thread]:  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)

    async def wait_until_shown(self):
        for (user, thread), stream in list(self._streams.items()):
            if not stream.done() and not stream.cancelling():
                with contextlib.suppress(aiohttp.ClientError):  # the gateway has died, or the user is signed out
                    await self.catch_up(user, thread)

    async def _load_messages(self, user, thread):
        """Return the messages that a newly opened page gets, by ref."""
        query, headers = {"thread": thread, "count": 2000}, await self.headers_of(user)
        async with (
            self.http.get("/api/chat/events", params=query, headers=headers, raise_for_status=True) as response,
            contextlib.aclosing(read_events(response)) as events,
        ):
            return {message["ref"]: message for message in (await anext(events)).get("messages", [])}

    async def _watch_port(self):
        while True:
            if not self.connected.is_set():
                with contextlib.suppress(aiohttp.ClientError):
                    async with self.http.get("/icon.svg"):
                        self.connected.set()
            await asyncio.sleep(RETRY_SECONDS)

    async def _send_in_order(self):
        while True:
            user, thread, kind, make_body = await self._requests.get()
            self._is_posting = True
            while (answer := await self._post(user, thread, kind, make_body())) is None:  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)
            self._is_posting = False
            if notice := answer.get("notice"):
                self.messages.append(Shown(f"notice{next(self._numbers)}", user, thread, notice, only_for=user))

    async def _post(self, user, thread, kind, body):
        """Return the server's answer, or None if the request is to be tried again."""
        await self.connected.wait()
        await self.follow(user, thread)
        with contextlib.suppress(aiohttp.ClientError):
            async with self.http.post(f"/api/chat/{kind}", headers=await self.headers_of(user), **body) as response:
                if response.status == 401:  # the next message is sent with a new sign-in
                    del self.tokens[user]
                    return {}
                if response.status != 503:
                    return await response.json() if response.ok else {"notice": await response.text()}
        return None

    async def _keep_reading(self, user, thread, opened):
        query = {"thread": thread, "count": 2000}
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                headers = await self.headers_of(user)
                async with self.http.get("/api/chat/events", params=query, headers=headers) as response:
                    if response.status == 401:
                        return opened.set()
                    if response.ok:
                        await self._read_stream(response, user, thread, opened)
            await asyncio.sleep(RETRY_SECONDS)

    async def _read_stream(self, response, user, thread, opened):
        self._responses.add(response)
        try:
            async for event in read_events(response):
                opened.set()
                await self._apply(event, user, thread)
        finally:
            self._responses.remove(response)

    async def _apply(self, event, user, thread):
        latest, messages = self._latest[user, thread], event.get("messages", ())
        is_first = "limits" in event  # it has every message
        for ref in latest.keys() - {each["ref"] for each in messages} if is_first else event.get("removed", ()):
            self.messages[:] = [each for each in self.messages if (each.ref, each.thread) != (ref, thread)]
            latest.pop(ref, None)
        for message in messages:
            await self._show(user, thread, message)
            latest[message["ref"]] = message
        if event.get("typing"):
            self.typing.append((user, thread))

    async def _show(self, user, thread, message):
        ref = message["ref"]
        if message["from"] == "person":
            self.reactions[ref] = [message["reaction"]] if message["reaction"] else []
            return
        shown = next((each for each in self.messages if (each.ref, each.thread) == (ref, thread)), None)
        if shown is None:
            files = {file["name"]: await self._fetch(user, file) for file in message["files"]}
            self.messages.append(shown := Shown(ref, user, thread, files=files))
        shown.text, shown.code = plain_text(message["body"]), code_in(message["body"])
        shown.buttons = {button["label"]: button["action"] for row in message["buttons"] for button in row}
        if shown.frames[-1:] != [shown.text]:
            shown.frames.append(shown.text)

    async def _fetch(self, user, file):
        async with self.http.get(f"/api/chat/files/{file['ref']}", headers=await self.headers_of(user)) as response:
            response.raise_for_status()
            return await response.read()
