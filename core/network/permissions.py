"""The rights of one command, and its requests for more."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from core.base.errors import UserError
from core.guard.rights import Right, Rights
from core.storage.tasks import Tasks

# Returns once the right is allowed, or raises a `UserError` that says why it is not.
AskAdmin = Callable[[Right], Awaitable[object]]


class Refused(Exception):
    """The proxy stopped something. The text is for the model."""


class Permissions:
    """Asks for one right at a time, and for nothing more after a no, so that a command cannot flood the chat."""

    def __init__(self, granted: Rights, ask: AskAdmin, tasks: Tasks) -> None:
        self.granted = granted
        self.on_withdrawn: list[Callable[[Rights], object]] = []  # each is called with the rights that were lost
        self._ask, self._tasks = ask, tasks
        self._request: asyncio.Task[Right | None] | None = None
        self._refusal = ""
        self._waited = 0.0
        self._waiting_since: float | None = None

    @property
    def is_waiting(self) -> bool:
        return self._request is not None and not self._request.done()

    @property
    def seconds_waited(self) -> float:
        """How long the command has waited for admins so far."""
        return self._waited + (0 if self._waiting_since is None else time.monotonic() - self._waiting_since)

    async def require(self, right: Right, action: str) -> None:
        """Return once the command has the right. Otherwise raise `Refused`, which names the `action`."""
        while right not in self.granted:
            if not self.is_waiting:
                if self._refusal:
                    how = f'access=["{right.key}"]'
                    raise Refused(f"Stopped {action}, which needs an admin's approval ({how}). {self._refusal}")
                self._request = self._tasks.start(self._request_right(right))
            await self.wait()

    def withdraw(self, rights: Rights) -> None:
        if lost := self.granted & rights:
            self.granted -= lost
            for callback in self.on_withdrawn:
                callback(lost)

    async def wait(self) -> Right | None:
        """Wait for the open request, if any, which outlives a connection that gives up. Returns what it granted."""
        return await asyncio.shield(self._request) if self._request and self.is_waiting else None

    async def _request_right(self, right: Right) -> Right | None:
        self._waiting_since = time.monotonic()
        self._refusal = "Nobody could be asked."  # stays if `ask` fails in an unexpected way
        try:
            await self._ask(right)
        except UserError as error:
            self._refusal = str(error)
            return None
        else:
            self.granted |= {right}
            self._refusal = ""
            return right
        finally:
            self._waited, self._waiting_since = self.seconds_waited, None
