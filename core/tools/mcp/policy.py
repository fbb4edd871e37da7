"""Decides which MCP tools need someone's yes. Servers are not sandboxed, and the guard cannot inspect them."""

import re
from functools import partial

from core.base.errors import UserError
from core.guard.risks import PersonalCall, ServerCall
from core.guard.words import word_set
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnection
from core.tools.tool import RiskFunction, ToolContext

_READ_VERBS = word_set("count describe fetch find get list lookup read search show view")
_CONJUNCTIONS = word_set("and or then")
# In `create_list_item`, the first word is a verb and not a product's name.
_WRITE_VERBS = word_set(
    """
    add append archive assign clear close copy create delete drop edit execute insert mark merge move new patch post
    publish purge put remove rename replace reset run save send set start submit sync toggle update upload upsert write
    """
)
# These verbs are seldom nouns, unlike the second word of `list_merge_requests` or `get_post`.
_CLEAR_WRITE_VERBS = word_set("add append clear create delete drop insert purge remove rename replace reset write")


def risk_of(name: str, read_only: bool | None, destructive: bool | None) -> RiskFunction | None:
    """Return a risk function, or None if the tool only reads.

    The server's hints decide. Many servers give none, and then the name must plainly say that it reads.
    """
    declared = read_only is not None or bool(destructive)

    async def risk(ctx: ToolContext) -> ServerCall:
        return ServerCall(ctx.call.name, declared)

    only_reads = read_only if declared else _is_named_as_reading(name)
    return None if only_reads else risk


def personal_risk(server: McpConnection, *, may_write: bool) -> RiskFunction:
    """Return the risk function for a tool under the caller's own sign-in. It asks unless it reads, in private.

    Some servers answer without a sign-in. The caller may then only read, because a write would not be their own.
    """

    async def risk(ctx: ToolContext) -> PersonalCall | None:
        is_crossing = ctx.execution.audience != server.sign_in.owner
        if not (may_write or is_crossing):
            return None
        if await server.services.db.read(partial(sign_ins.exists, sign_in=server.sign_in)):
            return PersonalCall(server.name, ctx.execution.caller.id, may_write, is_crossing)
        if may_write:
            raise UserError("Not run. {hint}", hint=server.sign_in_hint)
        return None

    return risk


def _is_named_as_reading(name: str) -> bool:
    """Whether the name's only verb reads, as in `get_release` or, after a product's name, `jira_list_issues`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or not (_CONJUNCTIONS | _CLEAR_WRITE_VERBS).isdisjoint(words):
        return False
    if words[0] in _READ_VERBS:
        return True
    return len(words) > 2 and words[1] in _READ_VERBS and _WRITE_VERBS.isdisjoint((words[0], words[-1]))
