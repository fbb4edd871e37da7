"""Describes a tool call as an entry of the audit log: what people are shown, and what a grant is matched by."""

import hashlib
import posixpath
import re
import time

from core.approvals.audit import AuditEntry, Decision
from core.approvals.grants import holder_of
from core.base.loose_json import parse_json_object
from core.base.text import plain_text
from core.guard.risks import Access, Code, Crossing, FileWrite, PersonalCall, Risk, ServerCall, Shell, text_of
from core.guard.verdict import Verdict
from core.models.messages import ToolCall
from core.runs import questions
from core.tools.tool import ToolContext

_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")


def new_entry(ctx: ToolContext, risk: Risk, verdict: Verdict) -> AuditEntry:
    """Return a pending entry, with secrets masked and invisible characters escaped."""
    execution, mask = ctx.execution, ctx.execution.services.secrets.mask
    rights = tuple(sorted(right.key for right in verdict.rights))
    return AuditEntry(
        id=questions.new_id(),
        run=execution.run.id,
        call=ctx.key,
        session=execution.payer.session,
        caller=execution.caller.id,
        fingerprint=_fingerprint(ctx, _identity(ctx.call, risk), rights),
        subject=escape_invisible(mask(_subject(ctx.call, risk))),
        directory=mask(risk.place.directory),
        reason=mask(plain_text(verdict.reason)),
        grantable=not verdict.is_dynamic,
        decision=Decision.PENDING,
        decided_by="",
        at=time.time(),
        decided_at=None,
        audience=execution.audience.key,
        rights=rights,
        recipient=_recipient(ctx, risk),
        holder=holder_of(execution.caller),
    )


def version_1_fingerprint(ctx: ToolContext, risk: Risk) -> str:
    """Return the fingerprint under which version 1 of the database stored a grant for this call."""
    return _fingerprint(ctx, "" if isinstance(risk, ServerCall) else _subject(ctx.call, risk), risk)


def escape_invisible(text: str) -> str:
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def command_of(call: ToolCall) -> str:
    """Return the shell command in a call's arguments, or "" if it has none."""
    return str((parse_json_object(call.arguments) or {}).get("command", ""))


def _recipient(ctx: ToolContext, risk: Risk) -> str:
    if isinstance(risk, PersonalCall):
        return ctx.execution.audience.key if risk.is_crossing else risk.server
    return risk.to if isinstance(risk, Crossing) else ""


def _fingerprint(ctx: ToolContext, *parts: object) -> str:
    identity = (ctx.execution.profile.name, holder_of(ctx.execution.caller), ctx.call.name, *parts)
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def _identity(call: ToolCall, risk: Risk) -> object:
    """Return what must be the same for a grant to cover a later call."""
    match risk:
        case Shell(text, place) | Code(text, place):
            # Relative to the workspace, because each card has its own.
            return text, posixpath.relpath(place.directory, place.workspace), place.confined, place.on_host
        case FileWrite():
            return _subject(call, risk)
        case Crossing():
            return risk.to, "" if risk.grantable else risk.content
        case PersonalCall():
            return risk.person  # the admins share their other grants
        case ServerCall() | Access():
            return ""  # with any arguments, because they are seldom the same twice


def _subject(call: ToolCall, risk: Risk) -> str:
    """Return the text that people are shown. For a file write, this includes the contents."""
    if isinstance(risk, Shell | Code | Crossing):
        return text_of(risk)
    if isinstance(risk, Access) and (command := command_of(call)):
        return command
    heading, arguments = call.name, parse_json_object(call.arguments) or {}
    if isinstance(risk, FileWrite):
        heading = f"{call.name} {risk.path}"
        arguments.pop("path", None)
    return "\n".join((heading, *(f"{name}: {value}" for name, value in arguments.items())))
