"""The gateway's page beside a world's other platform, and people who sign in to it with a link."""

import asyncio
import contextlib
import itertools
import re

import aiohttp
import pytest

from tests.world.host import reserve_port
from tests.world.rig import PATIENCE_SECONDS, until
from tests.world.web import message_form, plain_text, read_events


class Page:
    """Makes the calls that the page makes."""

    def __init__(self, world, port, http):
        self.world, self.port, self.http, self.url = world, port, http, f"http://127.0.0.1:{port}/"

    async def wait_until_served(self):
        await self.world.start_unless_stopped()
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                with contextlib.suppress(aiohttp.ClientError):
                    return await self.request("GET", "")
                await asyncio.sleep(0.02)

    async def request(self, method, path, token="", *, headers=(), **options):
        """The body is stored in `response.body`."""
        headers = {"Authorization": f"Bearer {token}"} | dict(headers)
        async with self.http.request(method, self.url + path, headers=headers, **options) as response:
            response.body = await response.read()
        return response

    async def link_for(self, person=None):
        """Have a person ask the bot for a link. With no person, ask in the terminal."""
        await self.wait_until_served()
        text = (await person.asks("/web")).text if person else (await self.world.cli("web")).out
        return re.search(r"http\S+#link=\w+", text)[0]

    async def redeem(self, link):
        return await self.request("POST", "api/sign-in", json={"code": link.partition("#link=")[2]})

    async def sign_in(self, person=None):
        return Visitor(self, (await (await self.redeem(await self.link_for(person))).json())["token"])


class Visitor:
    """A browser that is signed in."""

    def __init__(self, page, token):
        self.page, self.token = page, token
        self._keys = itertools.count(1)

    async def request(self, method, path, **options):
        return await self.page.request(method, f"api/{path}", self.token, **options)

    async def get(self, path):
        return await (await self.request("GET", path)).json()

    async def says(self, text, *, thread="main", key=None, files=()):
        form = message_form(key or str(next(self._keys)), thread, text, files)
        return await self.request("POST", "chat/messages", data=form)

    async def presses(self, action, *, thread="main", ref=""):
        press = {"key": str(next(self._keys)), "thread": thread, "action": action, "ref": ref}
        return (await (await self.request("POST", "chat/presses", json=press)).json())["notice"]

    @contextlib.asynccontextmanager
    async def watching(self, **query):
        """Yield the `Chat` of a thread or a session, once its first event has arrived."""
        url, headers = f"{self.page.url}api/chat/events", {"Authorization": f"Bearer {self.token}"}
        async with self.page.http.get(url, params=query or {"thread": "main"}, headers=headers) as response:
            response.raise_for_status()
            chat = Chat(response)
            try:
                await until(lambda: chat.events)
                yield chat
            finally:
                chat.reading.cancel()
                await asyncio.wait([chat.reading])


class Chat:
    """What a stream has shown. `reading` is done once the stream has ended."""

    def __init__(self, response):
        self.events, self.messages, self.view, self.sessions = [], {}, None, None
        self.reading = asyncio.create_task(self._read(response))

    @property
    def texts(self):
        return [plain_text(each["body"]) for each in sorted(self.messages.values(), key=lambda each: each["at"])]

    async def shows(self, words):
        def find():
            return next((each for each in self.messages.values() if words in plain_text(each["body"])), None)

        return await until(find)

    async def _read(self, response):
        with contextlib.suppress(aiohttp.ClientError):
            async for event in read_events(response):
                self.events.append(event)
                self.view, self.sessions = event.get("view", self.view), event.get("sessions", self.sessions)
                self.messages |= {message["ref"]: message for message in event.get("messages", ())}
                for ref in event.get("removed", ()):
                    del self.messages[ref]


@pytest.fixture
async def web_page(world):
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        world.configure(platforms={"web": {"enabled": True, "port": port}})
        async with aiohttp.ClientSession() as http:
            yield Page(world, port, http)
