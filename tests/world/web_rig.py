"""The web adapter with its store, its server and people's browsers, and a recorder in place of the core."""

import contextlib
import tempfile
from pathlib import Path

import yaml

from adapters.web.chats import address_of
from core.sessions.web_messages import give_store
from gateway.config.aliases import deep_merge
from gateway.config.profiles import find_home
from gateway.web.chat import ChatRoutes
from gateway.web.server import PageServer
from gateway.web.sign_in import LinkSignIns
from gateway.wiring import Wiring
from tests.world.rig import Rig


class _LatestAdapter:
    """Lets the server outlast each adapter, as another platform's server does."""

    def __init__(self, rig):
        self._rig = rig

    def __getattr__(self, name):
        return getattr(self._rig.adapter, name)


class WebRig(Rig):
    """Its one chat is Ana's private one. Each call of the adapter returns once her browser shows the result."""

    async def __aenter__(self):
        self._stack = stack = contextlib.AsyncExitStack()
        # A database's thread may still be closing its files when the folder is removed.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.home = self.data_folder = Path(folder)
        self.ana = self.ben = self.chat = self.platform.add_user(1, "ana")
        self.to, self._config = address_of(f"web:{self.ana}"), {}
        self.configure(platforms={"web": {"allow_all_users": True}})
        await self.platform.open(self)
        environ = {"TALARIA_HOME": str(self.home)}
        self._services = services = await stack.enter_async_context(Wiring(find_home(environ), environ))
        server = PageServer(services, LinkSignIns(services), ChatRoutes(services, _LatestAdapter(self)).routes())
        await stack.enter_async_context(server.listen("127.0.0.1", self.platform.port))
        await self.platform.headers_of(self.ana)
        return self

    async def __aexit__(self, error_type, *_):
        await self.stop()
        await self.platform.close()
        await self._stack.aclose()
        if error_type is None:
            assert self.platform.violations == []

    def configure(self, **sections):
        self._config = deep_merge(self._config, sections)
        (self.home / "config.yaml").write_text(yaml.safe_dump(self._config))

    def build(self, **options):
        adapter = super().build(**options)
        give_store(self._services, adapter)
        for name in ("send", "edit", "delete", "upload", "react"):
            setattr(adapter, name, self._waiting_for_browser(getattr(adapter, name)))
        return adapter

    def _waiting_for_browser(self, call):
        async def call_and_wait(to, *arguments, **options):
            result = await call(to, *arguments, **options)
            await self.platform.catch_up(to.chat, to.thread)
            return result

        return call_and_wait
