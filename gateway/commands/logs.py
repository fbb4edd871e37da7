"""`talaria logs`: show or follow a log file."""

import asyncio
import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, TextIO, get_args

from core.base.errors import UsageError, UserError
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from gateway.service.logs import log_file

Level = Literal["debug", "info", "warning", "error", "critical"]

POLL_INTERVAL_SECONDS = 0.1


@command("logs", role=Role.ADMIN, on=Surface.CLI)
async def logs(
    ctx: CommandContext,
    name: Literal["gateway", "dispatcher", "dispatch", "chat"] = "gateway",
    *,
    follow: Annotated[bool, Arg("keep printing new lines", flags=("-f",))] = False,
    lines: Annotated[int, Arg("how many to show; 50", flags=("-n",), metavar="N")] = 50,
    level: Annotated[Level, Arg("leave out what is less important")] = "debug",
) -> Reply:
    """Show the end of the log."""
    path = log_file(ctx.services.home, name)
    if lines < 0:
        raise UsageError("--lines cannot be negative.")
    if not path.exists():
        raise UserError("There is no log yet: the {name} has never run.", name=name)
    with _open(path) as file:
        with _open(path.with_suffix(".log.1")) as older:
            last = list(deque(_filter_by_level(level, itertools.chain(older, file)), lines))
        if not follow:
            return Reply("\n".join(last), last)
        for line in last:
            ctx.show(Reply(line))
        await _follow(ctx, file, path, level)
    while True:
        with _open(path) as file:
            await _follow(ctx, file, path, level)


async def _follow(ctx: CommandContext, file: TextIO, path: Path, level: Level) -> None:
    """Print new lines until the file has been rotated and read to its end."""
    is_current = True
    while is_current:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        with contextlib.suppress(FileNotFoundError):
            is_current = os.path.samestat(path.stat(), os.fstat(file.fileno()))
        for line in _filter_by_level(level, file):
            ctx.show(Reply(line))


def _open(path: Path) -> TextIO:
    """Open a log file. A missing one reads as empty."""
    return (path if path.exists() else Path(os.devnull)).open(encoding="utf-8", errors="replace")


def _filter_by_level(level: Level, log: Iterable[str]) -> Iterator[str]:
    """Yield the lines at `level` or above. A line with no level, as in a traceback, takes that of the line before."""
    ranks = {name.upper(): rank for rank, name in enumerate(get_args(Level))}
    rank = len(ranks)
    for line in log:
        words = line.split(" ", 3)  # date, time, level, message
        if len(words) > 2:
            rank = ranks.get(words[2], rank)
        if rank >= ranks[level.upper()]:
            yield line.rstrip("\n")
