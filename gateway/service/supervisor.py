"""Runs a process's components until it is asked to stop, and then gives work in progress time to finish."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from core.agent.loop import work_on
from core.chat.connections import Connections
from core.chat.inbox import Inbox
from core.delegation.watchdog import SubagentWatchdog
from core.delivery.sender import Sender
from core.maintenance import upgrade
from core.maintenance.old_workspaces import rename_old_workspaces
from core.models.budgets import BudgetWarnings
from core.runs.questions import Questions
from core.runs.runner import Runner
from core.runs.source import report_delivery
from core.services import Services
from core.sessions.admins import tell_admins
from gateway.service.drivers import drive

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 20  # a run that has not finished by then resumes at the next start
DELIVERY_TIMEOUT_SECONDS = 5

Component = Callable[[], Awaitable[None]]


async def serve(services: Services, *components: Component, listening: bool = True) -> None:
    """Execute runs, with `components` beside them. With `listening`, also receive events and deliver the outbox."""
    services.get(BudgetWarnings).tell_admins = partial(tell_admins, services)
    await upgrade.move_files(services)
    await rename_old_workspaces(services)
    all_components: list[Component] = [
        partial(services.get(Runner).serve, partial(work_on, drive=drive)),
        services.get(Questions).serve,
        SubagentWatchdog(services).serve,
        *components,
    ]
    if listening:
        await services.get(Inbox).recover()
        all_components.append(partial(services.get(Sender).serve, partial(report_delivery, services)))
    listeners = [_start_component(services, services.get(Connections).serve)] if listening else []
    tasks = [_start_component(services, component) for component in all_components]
    try:
        await services.lifetime.stopping.wait()
        await _cancel(listeners)  # accept no new events while draining
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                if listening:
                    await services.get(Inbox).drain()
                await services.get(Runner).drain()
        if listening:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(services.get(Sender).drain(), DELIVERY_TIMEOUT_SECONDS)
    finally:
        await _cancel([*listeners, *tasks])
        if listening:
            await services.get(Inbox).close()


def _start_component(services: Services, component: Component) -> asyncio.Task[None]:
    """Start a component as a task. If it fails, the process stops."""

    async def guarded() -> None:
        try:
            await component()
        except Exception:
            log.exception("A component failed, so the process is stopping")
            services.lifetime.stop(1)

    return asyncio.create_task(guarded())


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
