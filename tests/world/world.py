"""A home, a platform, a model and a gateway between them. The gateway starts when someone first speaks."""

import contextlib
import copy
import importlib
import io
import itertools
import json
import os
import sqlite3
from dataclasses import dataclass

import yaml
from aiohttp import web

from gateway.cli import execute
from gateway.config.aliases import deep_merge
from tests.world.gateways import Forked, InProcess, Process
from tests.world.model import ScriptedModel
from tests.world.people import PATIENCE_SECONDS, Person, Room
from tests.world.rig import until

_NUMBERS = {"admin": range(1, 10), "member": range(10, 100), "stranger": range(1000, 100_000)}


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class World:
    def __init__(self, folder, platform="telegram", *others, process=False, forked=False, speed=None):
        """A `process` keeps the platforms' real rates. Otherwise they run `speed` times faster."""
        speed = speed or (1 if process else 100)
        self.folder, self.home = folder, folder / "home"
        self.platforms = {
            name: getattr(importlib.import_module(f"tests.world.{name}"), name.title())(speed)
            for name in (platform, *others)
        }
        self.platform = self.platforms[platform]
        self.model = ScriptedModel()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "TALARIA_HOME": str(self.home), "TZ": "UTC"}
        log = folder / "gateway.out"
        self.gateway = Process(self.environ, log) if process else InProcess(self.environ, speed)
        if forked:
            self.gateway = Forked(self.environ, log, speed)
        self.state = "new"  # then "up" or "down"
        self._env, self._users = {}, {}
        self._numbers = {role: iter(numbers) for role, numbers in _NUMBERS.items()}

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes([route for each in (*self.platforms.values(), self.model) for route in each.routes()])
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0, backlog=1024).start()
        self.url = self.model.url = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        self.home.mkdir(mode=0o700)
        self.configure(model=self.model.config(), streaming={"edit_interval": 0.02, "buffer_threshold": 0})
        self.configure(auxiliary={"title_generation": {"enabled": False}})  # a title would take a scripted reply
        for name, platform in self.platforms.items():
            platform.url = self.url
            admins, members = (list(map(platform.user_id, _NUMBERS[role])) for role in ("admin", "member"))
            access = {"allow_admin_from": admins, "allow_from": admins + members}
            self.configure(platforms={name: platform.config() | access})
            self.set_env(**platform.env())
        return self

    async def __aexit__(self, kind, *_):
        if isinstance(self.gateway, Forked):
            await self.gateway.close()
        elif self.state == "up":
            await self.gateway.kill()
        await self._server.cleanup()
        assert kind or [fault for each in (*self.platforms.values(), self.model) for fault in each.violations] == []

    @property
    def services(self):
        """Of an in-process gateway that has started."""
        return self.gateway.services

    def on(self, platform):
        """The same world, with its people and rooms on another of its platforms. Start the gateway first."""
        view = copy.copy(self)
        view.platform, view._users = self.platforms[platform], {}
        view._numbers = {role: iter(numbers) for role, numbers in _NUMBERS.items()}
        return view

    def configure(self, **sections):
        """Merge these into `config.yaml`, at any time."""
        file = self.home / "config.yaml"
        config = deep_merge(yaml.load(file.read_text(), yaml.CSafeLoader) if file.exists() else {}, sections)
        (draft := self.folder / "draft.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False))
        draft.replace(file)

    def configure_platform(self, **options):
        self.configure(platforms={self.platform.name: options})

    def set_env(self, **variables):
        self._env |= variables
        (self.home / ".env").write_text("".join(f"{name}={value}\n" for name, value in self._env.items()))

    def user(self, name, role, *, bot=False):
        if name not in self._users:
            self._users[name] = self.platform.add_user(next(self._numbers[role]), name, bot=bot)
        return self._users[name]

    def group(self, name="ops"):
        return Room(self, self.platform.add_group(name))

    def admin(self, name="ana"):
        """In a private chat, as with `member` and `stranger`."""
        return self._in_private(self.user(name, "admin"))

    def member(self, name="ben"):
        return self._in_private(self.user(name, "member"))

    def stranger(self, name="cy"):
        return self._in_private(self.user(name, "stranger"))

    def _in_private(self, user):
        return Person(Room(self, self.platform.direct_chat(user)), user)

    async def start(self):
        await self.gateway.start()
        self.state = "up"
        await until(lambda: all(each.connected.is_set() for each in self.platforms.values()), PATIENCE_SECONDS)

    async def start_unless_stopped(self):
        if self.state == "new":
            self.state = "up"
            await self.start()

    async def stop(self):
        await self._end(self.gateway.stop)

    async def crash(self, *, between_sends=True):
        """SIGKILL under the `process` mark; without it, a cancellation.

        It waits until no send is in doubt, so that a test can count messages. The sweep and the storm do not.
        """
        if between_sends:
            await until(lambda: not self.rows("SELECT 1 FROM shown WHERE ref IS NULL"))
        await self._end(self.gateway.kill)

    async def _end(self, how):
        self.state = "down"
        await how()
        for platform in self.platforms.values():
            await platform.drop_connections()

    async def restart(self):
        await self.stop()
        await self.start()

    async def crash_and_restart(self):
        await self.crash()
        await self.start()

    async def cli(self, *words):
        """`talaria WORDS…`, in this process but with services of its own."""
        out, err = io.StringIO(), io.StringIO()
        return Printed(await execute(words, self.environ, out, err), out.getvalue(), err.getvalue())

    def rows(self, query, *values, file="talaria.db"):
        with contextlib.closing(sqlite3.connect(f"file:{self.home / file}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()

    async def settled(self, seconds=PATIENCE_SECONDS):
        """Wait until all that was said has been dealt with, and nothing is running or left to deliver."""
        query = """
            SELECT (SELECT count(*) FROM inbox), (SELECT count(*) FROM inbox WHERE state != 'done')
                + (SELECT count(*) FROM outbox WHERE failure IS NULL)
                + (SELECT count(*) FROM runs WHERE state IN ('ready', 'running'))
                + (SELECT count(*) FROM runs q WHERE state = 'queued'
                    AND NOT EXISTS (SELECT 1 FROM runs WHERE session = q.session AND state = 'waiting'))
        """
        calm = itertools.count()  # an event may still be on its way in, so it must hold for a few looks running
        last = None

        def is_calm():
            nonlocal calm, last
            now, before = self.rows(query)[0], last
            if (last := now) != before or now[1]:
                calm = itertools.count()
            return next(calm) >= 10

        await until(is_calm, seconds)
