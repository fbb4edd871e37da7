"""Runs a process's parts until it is asked to stop, and lets work in hand finish first."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from core.agent.loop import work_on
from core.chat.connections import Connections
from core.chat.inbox import Inbox
from core.delegation.watchdog import SubagentWatchdog
from core.delivery.sender import Sender
from core.runs.questions import Questions
from core.runs.runner import Runner
from core.runs.source import report_delivery
from core.services import Services

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 20  # for turns; what is still running then resumes at the next start
DELIVERY_TIMEOUT_SECONDS = 5

Component = Callable[[], Awaitable[None]]


async def serve(services: Services, *parts: Component, listening: bool = True) -> None:
    """Drives runs, and `parts` beside them. With `listening`, it also hears and answers the adapters."""
    always: Sequence[Component] = (
        partial(services.get(Runner).serve, work_on),
        services.get(Questions).serve,
        SubagentWatchdog(services).serve,
        *parts,
    )
    if listening:
        await services.get(Inbox).recover()
        always = (*always, partial(services.get(Sender).serve, partial(report_delivery, services)))
    ears = [_start_component(services, services.get(Connections).serve)] if listening else []
    tasks = [_start_component(services, part) for part in always]
    try:
        await services.lifetime.stopping.wait()
        await _cancel(ears)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                if listening:
                    await services.get(Inbox).drain()
                await services.get(Runner).drain()
        if listening:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(services.get(Sender).drain(), DELIVERY_TIMEOUT_SECONDS)
    finally:
        await _cancel([*ears, *tasks])
        if listening:
            await services.get(Inbox).close()


def _start_component(services: Services, part: Component) -> asyncio.Task[None]:
    async def guarded() -> None:
        try:
            await part()
        except Exception:
            log.exception("A part of the process failed, so it is stopping")
            services.lifetime.stop(1)

    return asyncio.create_task(guarded())


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
