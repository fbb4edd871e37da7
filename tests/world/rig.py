"""One adapter and its simulator, with a recorder in place of the core."""

import asyncio
import contextlib
import importlib
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from aiohttp import web

from adapters import PLATFORMS
from core.base.text import plain_text
from core.platforms.adapter import OutgoingMessage, PlatformError, Receipt
from core.platforms.styled import StyledText
from core.platforms.types import Address
from gateway.config.aliases import key_aliases
from gateway.config.plugins import load_plugins

PATIENCE_SECONDS = 60  # how long a test waits for something that must happen, which a busy machine can put off


async def until(condition, seconds=None):
    """Poll `condition` until it returns something true, and return that.

    A long wait polls less often, to leave the CPU to what it waits for.
    """
    began = time.monotonic()
    async with asyncio.timeout(seconds or PATIENCE_SECONDS):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(min(0.002 + (time.monotonic() - began) / 50, 0.02))
    return result


def page(text, *rows):
    return OutgoingMessage(StyledText(text), rows)


class Recorder:
    """An `AdapterHost` that records what the adapter reports."""

    def __init__(self):
        self.events = []  # every event that was passed to `accept`, including repeats
        self.states = []  # "connected", or the cause of a disconnection
        self.bot_name = None
        self.receipt = Receipt(admitted=True)
        self.strangers = set()  # the users whom `admits` refuses
        self.disk = asyncio.Event()  # clear this to make `accept` wait, as a slow disk would
        self.disk.set()
        self.stored = {}  # by id
        self.noted = {}
        self._taken = 0

    @property
    def is_connected(self):
        return self.states[-1:] == ["connected"]

    @property
    def texts(self):
        return [event.text for event in self.stored.values()]

    async def next_event(self):
        await until(lambda: len(self.stored) > self._taken)
        self._taken += 1
        return list(self.stored.values())[self._taken - 1]

    async def accept(self, event):
        self.events.append(event)
        await self.disk.wait()
        self.stored.setdefault(event.id, event)
        return self.receipt

    async def admits(self, author, at):
        return author.id not in self.strangers

    def translate(self, text):
        return plain_text(text)

    def on_connected(self, bot_name):
        self.bot_name = bot_name
        self.states.append("connected")

    def on_disconnected(self, cause):
        self.states.append(cause)

    async def load_state(self, prefix=""):
        return {key: value for key, value in self.noted.items() if key.startswith(prefix)}

    async def save_state(self, key, value):
        if value is None:
            self.noted.pop(key, None)
        else:
            self.noted[key] = value


class Rig:
    def __init__(self, name, *, speed=100):
        self.name = name
        platforms, _ = load_plugins([] if name in PLATFORMS else [name])
        self._definition = platforms[name]
        self.platform = getattr(importlib.import_module(f"tests.world.{name}"), name.title())(speed)
        self.link = Recorder()
        self.adapter = self._listening = None
        self._keys = (f"{number:024x}" for number in count(1))

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes(self.platform.routes())
        self.server = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self.server.setup()
        await web.TCPSite(self.server, "127.0.0.1", 0).start()
        self.platform.url = f"http://127.0.0.1:{self.server.addresses[0][1]}"
        self._scratch = tempfile.TemporaryDirectory()
        self.data_folder = Path(self._scratch.name)
        await self.platform.open(self)
        self.ana, self.ben = self.platform.add_user(1, "ana"), self.platform.add_user(2, "ben")
        self.chat = self.platform.add_group("ops")
        self.to = Address(self.name, self.chat)
        return self

    async def __aexit__(self, error_type, *_):
        await self.stop()
        await self.platform.close()
        await self.server.cleanup()
        self._scratch.cleanup()
        if error_type is None:
            assert self.platform.violations == []

    def settings(self, **options):
        prefix = f"{self.name.upper()}_"
        variables = {key.removeprefix(prefix).lower(): value for key, value in self.platform.env().items()}
        tokens = {key_aliases(self.name).get(key, key): value for key, value in variables.items()}
        return self._definition.settings(**self.platform.config() | tokens | options).with_data_folder(self.data_folder)

    def build(self, **options):
        """Build a new adapter, as a new process would, with its rate limits sped up to match the simulator's."""
        self.adapter = self._definition.build(self.settings(**options))
        limits = self.adapter.limits
        rates = tuple(replace(rate, seconds=rate.seconds / self.platform.speed) for rate in limits.rate_limits)
        self.adapter.limits = replace(limits, rate_limits=rates)
        return self.adapter

    async def start(self, **options):
        await self.stop()
        self.build(**options)
        self.listen()
        await until(lambda: self.link.is_connected and self.platform.connected.is_set())
        return self.adapter

    def listen(self):
        self.link.states.append("starting")
        self._listening = asyncio.create_task(self._keep_listening())

    async def stop(self):
        listening, self._listening = self._listening, None
        if listening:
            listening.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await listening
            await self.platform.drop_connections()
        if self.adapter:
            await self.adapter.close()

    def key(self):
        return next(self._keys)

    async def send(self, text, *rows, to=None):
        return await self.adapter.send(to or self.to, page(text, *rows), key=self.key())

    async def hear(self, text, *, chat=None, thread="", user=None, **more):
        """Have someone send a message, and return the event that the adapter made of it."""
        await self.platform.say(chat or self.chat, thread, user or self.ana, text, **more)
        return await self.link.next_event()

    async def _keep_listening(self):
        while True:
            try:
                await self.adapter.listen(self.link)
            except PlatformError as error:
                self.link.on_disconnected(str(error))
                await asyncio.sleep(0.02)
