"""Decides which MCP tools need an admin's approval. Servers are not sandboxed, and the guard cannot inspect them."""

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
    """Return a risk function if the tool may be destructive, and None if it needs no approval.

    The server's hints decide. Many servers give none, and then the tool's name decides.
    """
    declared = read_only is not None or destructive is not None

    async def risk(ctx: ToolContext) -> ServerCall:
        return ServerCall(ctx.call.name, declared)

    may_destroy = (not read_only and destructive is not False) if declared else _suggests_harm(name)
    return risk if may_destroy else None


def _suggests_harm(name: str) -> bool:
    """Whether the name's first verb writes, so that `get_release` counts as a read. With "and", every verb counts."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    verbs = [word for word in words if word in _READ_VERBS or word in _WRITE_VERBS]
    return not _WRITE_VERBS.isdisjoint(verbs if "and" in words else verbs[:1])
