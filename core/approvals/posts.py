"""Builds the messages that ask an admin for approval, or the caller for confirmation."""

from core.approvals.audit import AuditEntry
from core.approvals.entries import escape_invisible
from core.base.text import Phrase, Text, block, bold, code, join_text, lines
from core.guard.rights import Right, RightKind
from core.guard.risks import Crossing, PersonalCall, Risk, ServerCall
from core.platforms.audience import Audience
from core.platforms.types import Button, Buttons, ButtonStyle, Caller, Post


def approval_post(request: AuditEntry, caller: Caller, risk: Risk, reason: Text) -> Post:
    """Ask an admin. The first line says which right is wanted, and for whom."""
    actions = join_text(", ", map(_describe, sorted(request.asked))) if request.rights else Phrase("run this")
    heading = Phrase(
        "The agent, working for {name}, asks an admin to let it {action}.", name=caller.name, action=actions
    )
    elsewhere = risk.place.directory != risk.place.workspace
    text = lines(
        bold(heading),
        block(request.subject),
        Phrase("Directory: {directory}", directory=code(request.directory)) if elsewhere else None,
        join_text(" ", filter(None, (reason, _scope_note(request, risk)))) or None,
    )
    once = Button(Phrase("Once"), f"/approve {request.id}", ButtonStyle.GOOD)
    deny = Button(Phrase("Deny"), f"/deny {request.id}", ButtonStyle.DANGER)
    return Post(text, ((once, *_grant_buttons(request, "approve"), deny),))


def confirmation_post(request: AuditEntry, caller: Caller, crossing: Crossing) -> Post:
    """Ask the caller, showing exactly what will be shared and with whom."""
    heading = Phrase(
        "{name}, may the agent share this with {recipient}?", name=caller.name, recipient=crossing.recipient
    )
    text = lines(bold(heading), block(request.subject), _scope_note(request, crossing))
    return Post(text, _consent_buttons(request))


def sign_in_use_post(request: AuditEntry, caller: Caller, call: PersonalCall, reason: Text) -> Post:
    """Ask the caller whether a call may use their own sign-in."""
    heading = Phrase(
        "{name}, may the agent use your sign-in to {server} for this?", name=caller.name, server=call.server
    )
    notes = join_text(" ", filter(None, (reason, _scope_note(request, call))))
    return Post(lines(bold(heading), block(request.subject), notes), _consent_buttons(request))


def _consent_buttons(request: AuditEntry) -> Buttons:
    confirm = Button(Phrase("Confirm"), f"/consent {request.id} once", ButtonStyle.GOOD)
    deny = Button(Phrase("Deny"), f"/consent {request.id} deny", ButtonStyle.DANGER)
    return ((confirm, *_grant_buttons(request, "consent"), deny),)


def _grant_buttons(request: AuditEntry, command: str) -> tuple[Button, ...]:
    if not request.grantable:
        return ()
    always = Button(Phrase("Always"), f"/{command} {request.id} always")
    if not request.is_for_hosts:
        return Button(Phrase("Session"), f"/{command} {request.id} session"), always
    label = Phrase("This chat") if Audience.from_key(request.audience).is_person else Phrase("This room")
    return Button(label, f"/{command} {request.id} room"), always


def _scope_note(request: AuditEntry, risk: Risk) -> Text | None:
    """Say so if a grant would reach further than the request suggests."""
    if not request.grantable:
        return None
    if isinstance(risk, ServerCall | PersonalCall):
        return Phrase("Session and Always apply to this tool with any arguments.")
    if isinstance(risk, Crossing):
        return Phrase("Session and Always apply to anything for this recipient.")
    return Phrase("Always applies in every room.") if request.is_for_hosts else None


def _describe(right: Right) -> Text:
    target = code(escape_invisible(right.target))
    match right.kind:
        case RightKind.HOST:
            return Phrase("connect to {host}", host=target)
        case RightKind.SERVICE:
            return Phrase("use the service at {port} on this machine", port=target)
        case RightKind.READ:
            return Phrase("read {path}", path=target)
        case RightKind.WRITE:
            return Phrase("write to {path}", path=target)
        case RightKind.CREDENTIAL:
            return Phrase("make changes with the credential {name}", name=target)
        case RightKind.UNSANDBOXED:
            return Phrase("leave the sandbox and use all of the gateway's files, keys and network")
