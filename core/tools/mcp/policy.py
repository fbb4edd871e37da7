"""Which tools of an MCP server wait for an admin. Nothing confines a server, and the guard cannot see into one."""

import re

from core.guard.risks import ServerCall
from core.guard.words import word_set
from core.tools.tool import RiskFunction, ToolContext

_READ_VERBS = word_set("check count describe fetch find get list lookup read search show view")
_WRITE_VERBS = word_set(
    """
    apply approve archive ban bash buy cancel charge clear close cmd command delete deploy destroy disable drop edit
    erase eval evaluate exec execute flush grant install kill merge modify move order overwrite patch pay payment post
    prune publish purge push put reboot refund release remove rename replace reset restart restore revert revoke rm
    rollback run scale sell send set shell shutdown sql stop terminate transfer trash truncate uninstall unlink update
    upgrade upload upsert wipe write
    """
)


def risk_of(name: str, read_only: bool | None, destructive: bool | None) -> RiskFunction | None:
    """By the server's hints. Many servers give none, so then the name tells, as it does for a project's scripts."""
    declared = read_only is not None or destructive is not None

    async def risk(ctx: ToolContext) -> ServerCall:
        return ServerCall(ctx.call.name, declared)

    may_destroy = (not read_only and destructive is not False) if declared else _suggests_harm(name)
    return risk if may_destroy else None


def _suggests_harm(name: str) -> bool:
    """The first verb decides, so that `get_release` only looks."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    verbs = [word for word in words if word in _READ_VERBS or word in _WRITE_VERBS]
    return not _WRITE_VERBS.isdisjoint(verbs if "and" in words else verbs[:1])
