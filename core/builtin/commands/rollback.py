"""The `/rollback` command, which restores a checkpoint of the workspace."""

import os
from datetime import datetime
from pathlib import Path

from core.base.errors import UserError
from core.base.text import Phrase, block, code, join_text, lines
from core.commands.command import CommandContext, Reply, command
from core.platforms.types import Role
from core.runs import rows
from core.sessions import sessions
from core.settings.effective import zone_of
from core.storage.sqlite import Tx
from core.terminals.snapshots import Snapshot, SnapshotStore, store_of
from core.terminals.terminals import Terminals

MAX_PATHS_SHOWN = 20


@command("rollback", role=Role.MEMBER)
async def rollback(ctx: CommandContext, number: int | None = None, file: str = "") -> Reply:
    """List the workspace's checkpoints, or restore one, or one file from it."""
    directory = await _directory(ctx)
    if number is None:
        return _list_checkpoints(ctx, directory)
    resolved = directory.resolve()
    only = os.path.relpath(resolved / file, resolved)
    if only.split("/")[0] == "..":
        raise UserError("{file} is not in the workspace.", file=code(file))
    try:
        restored, skipped = await ctx.services.get(Terminals).checkpoints.work_on(
            ctx.profile, directory, lambda repository: repository.restore(_get_snapshot(repository.store, number), only)
        )
    except OSError as error:  # a rollback begins by adding a checkpoint
        raise UserError(
            "The rollback did not finish: {cause}. The checkpoints may have new numbers, so see `/rollback` first.",
            cause=error.strerror or "",
        ) from error
    outcome = Phrase("Nothing differs from checkpoint {number}.", number=number)
    if restored:
        outcome = Phrase(
            "Files restored from checkpoint {number}: {count}. To undo this: {undo}",
            number=number,
            count=len(restored),
            undo=code("/rollback 1"),
        )
    warning = Phrase(
        "Not restored, because the current version could not be backed up: {paths}",
        paths=join_text(", ", map(code, skipped[:MAX_PATHS_SHOWN])),
    )
    return Reply(
        lines(outcome if restored or not skipped else None, warning if skipped else None),
        {"restored": restored, "left": skipped},
    )


@command("rollback diff", role=Role.MEMBER)
async def diff(ctx: CommandContext, number: int = 1) -> Reply:
    """Show what has changed since a checkpoint."""
    directory = await _directory(ctx)
    changes = await ctx.services.get(Terminals).checkpoints.work_on(
        ctx.profile, directory, lambda repository: repository.diff(_get_snapshot(repository.store, number))
    )
    changes = ctx.services.secrets.mask(changes).rstrip()
    same = Phrase("Nothing differs from checkpoint {number}.", number=number)
    return Reply(block(changes, "diff") if changes else same, {"diff": changes})


def _list_checkpoints(ctx: CommandContext, directory: Path) -> Reply:
    snapshots = store_of(ctx.profile, directory).snapshots()
    data = [
        {"number": number, "at": snapshot.at, "reason": snapshot.reason} for number, snapshot in enumerate(snapshots, 1)
    ]
    if not snapshots and not ctx.profile.settings.checkpoints.enabled:
        return Reply(
            Phrase("Checkpoints are off. An admin can set {key} to true.", key=code("checkpoints.enabled")), data
        )
    if not snapshots:
        return Reply(Phrase("This workspace has no checkpoints yet."), data)
    zone = zone_of(ctx.services.profile.settings, ctx.caller.id)
    shown = (
        (f"{number}. {datetime.fromtimestamp(snapshot.at, zone):%Y-%m-%d %H:%M} ", code(snapshot.reason))
        for number, snapshot in enumerate(snapshots, 1)
    )
    hint = Phrase(
        "See the changes with {diff}, and restore with {restore}.",
        diff=code("/rollback diff N"),
        restore=code("/rollback N [FILE]"),
    )
    return Reply(lines(*shown, hint), data)


def _get_snapshot(store: SnapshotStore, number: int) -> Snapshot:
    snapshots = store.snapshots()
    if not 1 <= number <= len(snapshots):
        raise UserError(
            "There is no checkpoint {number}. This workspace has {count}.", number=number, count=len(snapshots)
        )
    return snapshots[number - 1]


async def _directory(ctx: CommandContext) -> Path:
    """Return the workspace of the caller's latest turn in this chat.

    In the CLI, return the current directory if it has checkpoints.
    """
    services, inbox_event = ctx.services, ctx.inbox_event
    if inbox_event is None and store_of(services.profile, Path.cwd()).snapshots():
        return Path.cwd()

    def latest_workspace(tx: Tx) -> str:
        session = sessions.current(tx, inbox_event.conversation) if inbox_event else None
        run = rows.latest_in(tx, session) if session else None
        return run.spec.workspace if run and run.spec.caller == ctx.caller else ""

    machine = await services.get(Terminals).machine(
        ctx.profile, ctx.caller, ctx.audience, await services.db.read(latest_workspace)
    )
    if machine.folder is None:
        raise UserError("There are no checkpoints, as the workspace is not on the gateway's host.")
    return machine.folder
