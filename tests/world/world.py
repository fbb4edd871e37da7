"""The `world` fixture: a home, simulated platforms, a scripted model, and a real gateway between them.

The gateway starts when someone first says something.
"""

import contextlib
import copy
import functools
import importlib
import io
import json
import os
import sqlite3
from dataclasses import dataclass

import yaml
from aiohttp import web

from gateway.cli import execute
from gateway.config.aliases import deep_merge
from tests.world.gateways import ForkedGateway, InProcessGateway, ProcessGateway
from tests.world.model import ScriptedModel
from tests.world.people import Person, Room
from tests.world.rig import until

_USER_NUMBERS = {"admin": range(1, 10), "member": range(10, 100), "stranger": range(1000, 100_000)}


@dataclass
class Printed:
    """A command's exit code, standard output and standard error."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class World:
    def __init__(self, folder, platform="telegram", *others, process=False, forked=False, speed=None):
        """With `process`, the platforms' rate limits are the real ones. Otherwise they are `speed` times faster."""
        speed = speed or (1 if process else 100)
        self.folder, self.home = folder, folder / "home"
        self.platforms = {
            name: getattr(importlib.import_module(f"tests.world.{name}"), name.title())(speed)
            for name in (platform, *others)
        }
        self.platform = self.platforms[platform]
        speed = self.platform.speed  # a real server keeps its own
        self.model = ScriptedModel()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "TALARIA_HOME": str(self.home), "TZ": "UTC"}
        log = folder / "gateway.out"
        self.gateway = ProcessGateway(self.environ, log) if process else InProcessGateway(self.environ, speed)
        if forked:
            self.gateway = ForkedGateway(self.environ, log, speed)
        self.state = "new"  # then "up" or "down"
        self._env, self._users = {}, {}
        self._numbers = {role: iter(numbers) for role, numbers in _USER_NUMBERS.items()}
        self._roles = {}
        self.pages = {}  # HTML by name, served at `/pages/NAME`

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes([route for server in (*self.platforms.values(), self.model) for route in server.routes()])
        app.router.add_get("/pages/{name}", self._serve_page)
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0, backlog=1024).start()
        self.url = self.model.url = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        self.home.mkdir(mode=0o700)
        self.configure(model=self.model.config(), streaming={"edit_interval": 0.02, "buffer_threshold": 0})
        self.configure(auxiliary={"title_generation": {"enabled": False}})  # it would use up a scripted reply
        for name, platform in self.platforms.items():
            platform.url = self.url
            await platform.open(self)
            admins, members = (list(map(platform.user_id, _USER_NUMBERS[role])) for role in ("admin", "member"))
            access = {"allow_admin_from": admins, "allow_from": admins + members}
            self.configure(platforms={name: platform.config() | access})
            self.set_env(**platform.env())
        return self

    async def __aexit__(self, error_type, *_):
        if isinstance(self.gateway, ForkedGateway):
            await self.gateway.close()
        elif self.state == "up":
            await self.gateway.kill()
        for platform in self.platforms.values():
            await platform.close()
        await self._server.cleanup()
        if error_type is None:
            assert [fault for server in (*self.platforms.values(), self.model) for fault in server.violations] == []

    async def _serve_page(self, request):
        return web.Response(text=self.pages[request.match_info["name"]], content_type="text/html")

    @property
    def services(self):
        """The services of an in-process gateway that has started."""
        return self.gateway.services

    @property
    def workspace(self):
        """The workspace of `admin()`, the default admin in private."""
        return self.admin().workspace

    def on(self, platform):
        """Return a view of this world with its people and rooms on another platform. Start the gateway first."""
        view = copy.copy(self)
        view.platform, view._users = self.platforms[platform], {}
        view._numbers = {role: iter(numbers) for role, numbers in _USER_NUMBERS.items()}
        return view

    def configure(self, **sections):
        """Merge these sections into `config.yaml`. The gateway may be running."""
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
        if bot or role == "stranger":
            self.platform.require("bots" if bot else "strangers")
        if name not in self._users:
            self._users[name] = self.platform.add_user(next(self._numbers[role]), name, bot=bot)
            self._roles[self._users[name]] = role
        return self._users[name]

    def role_of(self, user):
        return self._roles[user]

    def group(self, name="ops"):
        self.platform.require("groups")
        return Room(self, self.platform.add_group(name))

    def admin(self, name="ana"):
        """Return an admin in a private chat with the bot. `member` and `stranger` do the same for their roles."""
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
        await until(lambda: all(platform.connected.is_set() for platform in self.platforms.values()))

    async def start_unless_stopped(self):
        if self.state == "new":
            self.state = "up"
            await self.start()

    async def stop(self):
        await self._end(self.gateway.stop)

    async def crash(self, *, between_sends=True):
        """Kill the gateway: with SIGKILL under the `process` mark, and otherwise by cancelling it.

        With `between_sends`, first wait until no send is unconfirmed, so that the test can count messages exactly.
        """
        if between_sends:
            await until(lambda: not self.rows("SELECT 1 FROM shown WHERE ref IS NULL"))
        await self._end(self.gateway.kill)

    async def _end(self, stop_gateway):
        self.state = "down"
        await stop_gateway()
        for platform in self.platforms.values():
            await platform.drop_connections()

    async def restart(self):
        await self.stop()
        await self.start()

    async def crash_and_restart(self):
        await self.crash()
        await self.start()

    async def cli(self, *words):
        """Run `talaria WORDS…` in this process, with services of its own."""
        out, err = io.StringIO(), io.StringIO()
        return Printed(await execute(words, self.environ, out, err), out.getvalue(), err.getvalue())

    def rows(self, query, *values, file="talaria.db"):
        with self._open_database(file) as database:
            return database.execute(query, values).fetchall()

    def _open_database(self, file="talaria.db"):
        return contextlib.closing(sqlite3.connect(f"file:{self.home / file}?mode=ro", uri=True))

    async def settled(self, seconds=None):
        """Wait until every event has been handled, and nothing is running or left to deliver."""
        query = """
            SELECT (SELECT count(*) FROM inbox), (SELECT count(*) FROM inbox WHERE state != 'done')
                + (SELECT count(*) FROM outbox WHERE failure IS NULL)
                + (SELECT count(*) FROM runs WHERE state IN ('ready', 'running'))
                + (SELECT count(*) FROM runs q WHERE state = 'queued'
                    AND NOT EXISTS (SELECT 1 FROM runs WHERE session = q.session AND state = 'waiting'))
        """
        last_counts, idle_checks = None, 0

        def is_idle():
            nonlocal last_counts, idle_checks
            if self.state == "up" and any(each.has_unread_events for each in self.platforms.values()):
                return False
            counts = _, unfinished = database().execute(query).fetchall()[0]
            idle_checks = idle_checks + 1 if counts == last_counts and not unfinished else 0
            last_counts = counts
            return idle_checks >= 10  # Discord has no acknowledgements, so an event may still be on its way in

        # Opening the database for each check would take a twelfth of the suite's time.
        with contextlib.ExitStack() as stack:
            database = functools.cache(lambda: stack.enter_context(self._open_database()))
            await until(is_idle, seconds)
        if self.state == "up":
            for platform in self.platforms.values():
                await platform.wait_until_shown()
