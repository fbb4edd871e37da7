"""`talaria backup` and `talaria import`: save and restore the whole home."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

from core.base.errors import ConfigError, UserError
from core.base.files import report_write_errors
from core.base.home import DEFAULT_PROFILE, Home
from core.base.text import Phrase, Text, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.kanban.service import BoardService
from core.platforms.types import Role
from core.terminals.sandbox import is_open_to_runs
from gateway.backup.archive import pack
from gateway.backup.unpack import Archive
from gateway.tty.progress import progress_line

Output = Annotated[
    Path | None, Arg("a file or a folder; by default backups/ in the home", flags=("-o",), metavar="PATH")
]
AnySize = Annotated[bool, Arg("unpack it even if it grows over a hundred times")]


@command("backup", role=Role.ADMIN, on=Surface.CLI)
async def backup(ctx: CommandContext, *, output: Output = None) -> Reply:
    """Save the home, with every profile and its secrets, as a zip file. The gateway may be running."""
    warnings: list[Text] = []
    if ctx.services.get(BoardService).is_shared:
        warnings.append(Phrase("The boards are in PostgreSQL, so they are not in this file. Use pg_dump for them."))
    return create_backup(ctx, ctx.services.home.for_profile(DEFAULT_PROFILE), output, warnings, whole=True)


@command("import", role=Role.ADMIN, on=Surface.CLI)
async def restore(
    ctx: CommandContext,
    archive: Annotated[Path, Arg(metavar="ZIP")],
    *,
    force: Annotated[bool, Arg("replace a home that is in use, keeping it under backups/", flags=("-f",))] = False,
    any_size: AnySize = False,
) -> Reply:
    """Restore a home from a file that `backup` made."""
    from gateway.backup.restore import restore_home  # loads pydantic

    restored = await restore_home(ctx.services, Archive(archive, "home"), force=force, any_size=any_size)
    path, set_aside = str(ctx.services.home.root), restored.set_aside and str(restored.set_aside)
    message = lines(
        Phrase("Restored {path}.", path=path),
        Phrase("What was there is in {path}.", path=set_aside) if set_aside else None,
    )
    return Reply(
        message,
        {"path": path, "set_aside": set_aside, "links_left_out": restored.links_left_out},
        warnings=restored.warnings,
    )


def check_destination(ctx: CommandContext, output: Path) -> None:
    """Refuse to write a backup or an export where the agent could read it."""
    for name in ctx.services.home.profiles():
        with contextlib.suppress(ConfigError):  # a home whose settings are broken must still be saved
            if is_open_to_runs(ctx.services.profiles.get(name), output):
                raise UserError("The agent can read {path}. Choose a place outside its folders.", path=str(output))


def create_backup(ctx: CommandContext, home: Home, output: Path | None, warnings: list[Text], *, whole: bool) -> Reply:
    """Write a zip file of the whole home, or else of one profile.

    If `output` is a folder, the file gets a dated name.
    """
    if output is None:
        output = home.root / "backups"
        with report_write_errors(output):
            output.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (output := output.absolute()).is_dir():
        output /= f"talaria-{'backup' if whole else home.profile}-{time.strftime('%Y%m%d-%H%M%S')}.zip"
    check_destination(ctx, output)
    with progress_line() as progress:
        result = pack(home, "home" if whole else "profile", output, progress)
    if result.unreadable:
        names, count = ", ".join(result.unreadable[:10]), len(result.unreadable)
        warnings.append(Phrase("Left out {count} files that cannot be read: {names}", count=count, names=names))
    size = output.stat().st_size
    message = Phrase(
        "Saved {count} files in {path} ({size} MB).", count=result.files, path=str(output), size=f"{size / 2**20:.1f}"
    )
    data = {"path": str(output), "files": result.files, "bytes": size, "unreadable": result.unreadable}
    return Reply(message, data, warnings=tuple(warnings))
