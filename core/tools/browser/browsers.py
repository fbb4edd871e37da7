"""Starts an audience's browser when it is first used, passes actions to it, and ends it when it is idle."""

from __future__ import annotations

import asyncio
import contextlib
import json
import site
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.base.text import truncate_line
from core.platforms.audience import Audience
from core.platforms.types import Caller, Role
from core.runs import rows
from core.services import Services
from core.settings.profiles import Profile
from core.storage import file_locks
from core.terminals.machine import PROXY_PORT
from core.terminals.output import Refusals
from core.terminals.piped_process import PipedProcess
from core.terminals.terminals import Terminals
from core.terminals.workspaces import browser_folder
from core.tools.browser.chromium import Chromium

if TYPE_CHECKING:
    from core.runs.execution import Execution

MAX_BROWSERS = 4
MAX_SECONDS_IDLE_IN_A_RUN = 1800
START_SECONDS = 60
STOP_SECONDS = 5
PROGRAM = Path(__file__).with_name("program.py")

_CALLER = Caller("browser", "", Role.MEMBER)  # a browser has no admin's paths, whoever started it


@dataclass(frozen=True)
class Answer:
    """An action's result. `url` is the page's address afterwards, and `notes` say what else happened."""

    text: str
    url: str
    notes: tuple[str, ...]


class Browser:
    """One audience's browser, with a tab for each session. It takes one action at a time."""

    def __init__(self, services: Services, profile: Profile, folder: Path) -> None:
        self._services, self._profile, self._folder = services, profile, folder
        self._refusals = Refusals()
        self._lock = asyncio.Lock()
        self._process: asyncio.Future[PipedProcess | UserError] = asyncio.get_running_loop().create_future()
        self._must_stop = asyncio.Event()
        self._request_count = 0
        self.urls: dict[str, str] = {}  # each session's page
        self.used_at = time.monotonic()
        self.task = services.tasks.start(self._run())

    @property
    def is_stopping(self) -> bool:
        return self._must_stop.is_set()

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    async def stop(self) -> None:
        self._must_stop.set()
        await asyncio.wait([self.task])

    async def act(self, session: str, action: str, arguments: dict[str, object], seconds: float) -> Answer:
        async with self._lock:
            self._request_count += 1
            request = {"id": self._request_count, "tab": session, "action": action, "seconds": seconds}
            try:
                async with asyncio.timeout(START_SECONDS + seconds):
                    reply = await self._exchange(request | {"arguments": arguments})
            except TimeoutError:
                self._must_stop.set()
                raise UserError("The browser stopped answering, and was closed.") from None
            finally:
                self.used_at = time.monotonic()
            refusals, self._refusals = self._refusals, Refusals()
        self.urls[session], notes = reply["url"], (*reply["notes"].splitlines(), *refusals.reasons)
        if "error" in reply:
            raise UserError("{cause}", cause="\n".join((reply["error"], *notes)))
        return Answer(reply["text"], reply["url"], notes)

    async def _exchange(self, request: dict[str, object]) -> dict[str, str]:
        if isinstance(process := await asyncio.shield(self._process), UserError):
            raise process
        process.write(json.dumps(request).encode() + b"\n")
        while line := await process.stdout.readline():
            reply: dict[str, str] = json.loads(line)
            if reply["id"] == request["id"]:  # any other answers an action that was cancelled
                return reply
        self._must_stop.set()
        cause = " ".join(process.refusals.reasons) or process.stderr.text().strip().rpartition("\n")[2]
        raise UserError("The browser ended: {cause}", cause=truncate_line(cause, 500))

    async def _run(self) -> None:
        try:
            async with self._open_process() as process:
                self._process.set_result(process)
                try:
                    await self._wait_until_idle()
                finally:  # also when the gateway stops
                    self._must_stop.set()
                    process.write(None)  # Chromium saves its cookies as it ends
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), STOP_SECONDS)
        except (UserError, OSError) as error:
            if not self._process.done():
                self._process.set_result(UserError("The browser did not start: {cause}", cause=str(error)))
        finally:
            self._must_stop.set()

    @contextlib.asynccontextmanager
    async def _open_process(self) -> AsyncIterator[PipedProcess]:
        from core.network.proxy import Proxy  # loads cryptography
        from core.tools.browser.policy import BrowserPolicy  # loads the proxy's clients

        services, profile, folder = self._services, self._profile, self._folder
        if not (program := services.get(Chromium).find(profile)):
            raise UserError("Chromium is not installed.")
        policy = BrowserPolicy(lambda: services.profiles.get(profile.name).settings.security)
        egress = await services.get(Proxy).open_with(policy, lambda reason: self._refusals.add(reason))
        if not (lock := file_locks.try_acquire(profile.home.path / "locks" / f"browser-{folder.name}")):
            raise UserError("Another Talaria process is using this chat's browser. Try again in a few minutes.")
        with lock:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            readable = [*map(Path, (sys.prefix, sys.base_prefix, site.getusersitepackages())), PROGRAM]
            terminals = services.get(Terminals)
            run = terminals.confined_host_runner(profile, _CALLER, folder, [*readable, Path(program).resolve().parent])
            argv = (sys.executable, "-BP", str(PROGRAM), program, str(folder), str(PROXY_PORT))
            async with terminals.open_process(run, *argv, on_connection=egress.accept) as process:
                yield process

    async def _wait_until_idle(self) -> None:
        """A run that still works, or waits for a person to confirm, keeps its page for longer."""
        limit = self._profile.settings.browser.inactivity_timeout
        while not self.is_stopping:
            idle = time.monotonic() - self.used_at
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._must_stop.wait(), limit - idle if idle < limit else limit)
            allowed = max(limit, MAX_SECONDS_IDLE_IN_A_RUN) if await self._has_open_run() else limit
            if not self.is_busy and time.monotonic() - self.used_at >= allowed:
                return

    async def _has_open_run(self) -> bool:
        sessions = list(self.urls)
        return await self._services.db.read(lambda tx: any(rows.list_open(tx, session, 1) for session in sessions))


class Browsers:
    """This process's browsers, by their folders."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._browsers: dict[Path, Browser] = {}
        self._start_lock = asyncio.Lock()

    def current_url(self, execution: Execution) -> str:
        """Return the address of the session's page. Raises `UserError` if it has none."""
        browser = self._browsers.get(browser_folder(execution.profile, execution.audience))
        if not browser or browser.is_stopping or not (url := browser.urls.get(execution.session.id)):
            raise UserError("No page is open. Call browser_navigate first.")
        return url

    async def act(self, execution: Execution, action: str, **arguments: object) -> Answer:
        """Run one of `program.Tab`'s actions in the session's tab."""
        browser = await self._get_or_start(execution.profile, execution.audience)
        seconds = execution.profile.settings.browser.command_timeout
        return await browser.act(execution.session.id, action, arguments, seconds)

    async def stop(self, profile: Profile, audience: Audience) -> None:
        if browser := self._browsers.get(browser_folder(profile, audience)):
            await browser.stop()

    async def _get_or_start(self, profile: Profile, audience: Audience) -> Browser:
        folder = browser_folder(profile, audience)
        async with self._start_lock:
            if (browser := self._browsers.get(folder)) and not browser.is_stopping:
                return browser
            await self.stop(profile, audience)
            self._browsers = {key: each for key, each in self._browsers.items() if not each.task.done()}
            if len(self._browsers) >= MAX_BROWSERS:
                if not (unused := [each for each in self._browsers.values() if not each.is_busy]):
                    raise UserError("All {count} browsers are in use. Try again soon.", count=MAX_BROWSERS)
                await min(unused, key=lambda each: each.used_at).stop()
            self._browsers[folder] = Browser(self._services, profile, folder)
            return self._browsers[folder]
