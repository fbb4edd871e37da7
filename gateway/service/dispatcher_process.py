"""Dispatches cards outside the gateway: as a service of its own, or one tick at a time."""

import asyncio
import logging
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from core.base.files import report_write_errors
from core.base.host import Host, HostKind
from core.builtin.commands.kanban.context import BoardContext
from core.kanban.cards import queries
from core.kanban.cards.card import Json
from core.kanban.cards.creation import check_range
from core.kanban.dispatch import tick
from core.kanban.dispatch.dispatcher import Dispatcher
from core.kanban.dispatch.serve import serve_board
from core.kanban.dispatch.tick import TickInput, TickResult
from core.kanban.service import BoardService
from core.services import Services
from core.storage import file_locks
from core.storage.dialect import AsyncTx
from gateway.service.lifecycle import run_service
from gateway.service.supervisor import serve
from gateway.service.units import TALARIA_COMMAND

log = logging.getLogger(__name__)

_REPORTED_FIELDS = ("reclaimed", "promoted", "crashed", "timed_out", "stale", "auto_blocked", "auto_assigned_default")


class _DryRunFinished(Exception):
    """Carries a dry run's report, and rolls its transaction back."""


async def run_dispatcher(
    services: Services,
    interval: float | None = None,
    max_spawn: int | None = None,
    failure_limit: int | None = None,
    pidfile: Path | None = None,
    *,
    verbose: bool = False,
) -> int:
    """Run the dispatcher service until it is stopped, and return its exit code."""
    check_range("--max", max_spawn)
    check_range("--failure-limit", failure_limit)
    overrides = {
        "dispatch_interval_seconds": interval and max(1, interval),
        "max_spawn": max_spawn,
        "failure_limit": failure_limit,
    }

    async def dispatch() -> None:
        if verbose:
            logging.getLogger("core.kanban").setLevel(logging.DEBUG)
        log.info("Dispatching the boards in %s.", services.get(BoardService).store.location)
        if pidfile:
            with report_write_errors(pidfile):
                pidfile.write_text(f"{os.getpid()}\n")
        try:
            await serve(services, partial(serve_board, services, **overrides), listening=False)
        finally:
            if pidfile:
                pidfile.unlink(missing_ok=True)

    services.host = Host(HostKind.DISPATCHER)
    return await run_service(services, dispatch)


async def run_detached(services: Services, host: Host, failure_limit: int | None) -> int:
    """Run the workers that `dispatch_once` queued for this process, and exit when they have ended."""
    services.host = host
    dispatcher = Dispatcher(services, {"failure_limit": failure_limit}, takes_cards=False)
    await asyncio.to_thread(sys.stdin.read)  # the parent closes stdin once every worker is queued
    try:
        return await run_service(services, lambda: serve(services, dispatcher.serve, listening=False))
    finally:
        dispatcher.pool.remove_runtime_files(host)


async def dispatch_once(ctx: BoardContext, *, dry_run: bool, max_starts: int | None, failure_limit: int | None) -> Json:
    """Run one tick and return its report. The workers run in a detached process."""
    check_range("--max", max_starts, 0)
    check_range("--failure-limit", failure_limit)
    await ctx.board.read(queries.board_of, "")  # fails if the board does not exist
    host, store = Host(HostKind.DETACHED, os.urandom(4).hex()), ctx.board.store
    dispatcher = Dispatcher(ctx.services, {"failure_limit": failure_limit}, host=host)
    tick_input = replace(dispatcher.tick_input(max_starts), full_scan=True, board=ctx.board.slug if ctx.named else None)
    if dry_run:
        try:
            await store.write(partial(_dry_run, tick_input=tick_input))
        except _DryRunFinished as finished:
            return dict(finished.args[0])
    result = await dispatcher.tick(tick_input)
    skipped = await store.read(partial(tick.skipped_cards, tick_input=tick_input))
    return _report(
        result, skipped, await _detach(ctx, dispatcher, host, result, failure_limit) if result.started else {}
    )


async def _detach(
    ctx: BoardContext, dispatcher: Dispatcher, host: Host, result: TickResult, failure_limit: int | None
) -> dict[str, str]:
    """Start the cards in a process that outlives this one, and return the workspace of each that did start."""
    home = ctx.services.home
    argv = [*TALARIA_COMMAND, "-p", home.profile, "kanban", "work", host.suffix]
    if failure_limit:
        argv.append(f"--failure-limit={failure_limit}")
    environ = {**ctx.services.environ, "TALARIA_HOME": str(home.root)}
    # If the gateway runs this command, the child must not report to systemd as the gateway.
    environ.pop("NOTIFY_SOCKET", None)
    with file_locks.acquire(dispatcher.pool.lock_file(host)) as lock:
        child = subprocess.Popen(  # noqa: ASYNC220  (asyncio would end it along with this process)
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environ,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    assert child.stdin is not None
    with child.stdin:
        paths = {card.id: await dispatcher.start_worker(card, child.pid, result) for card in result.started}
    dispatcher.pool.set_stop_deadline(None)  # the child renews their leases from here on
    result.started = [card for card in result.started if paths[card.id]]
    return {card: str(path) for card, path in paths.items()}


async def _dry_run(tx: AsyncTx, tick_input: TickInput) -> None:
    raise _DryRunFinished(_report(await tick.run_tick(tx, tick_input), await tick.skipped_cards(tx, tick_input), {}))


def _report(result: TickResult, skipped: Json, paths: dict[str, str]) -> Json:
    spawned = [
        {"task_id": card.id, "assignee": card.assignee, "workspace": paths.get(card.id, "")} for card in result.started
    ]
    return {name: getattr(result, name) for name in _REPORTED_FIELDS} | skipped | {"spawned": spawned}
