"""Authorizes a risky tool call.

The checks run in this order: the guard, an earlier request for the same call, grants, `command_allowlist` and the
approval mode. If none of them decides, an admin is asked.
"""

import asyncio
import hashlib
import re
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from core.approvals import audit, grants, requests, smart
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.base.text import plain_text
from core.guard.risks import Code, FileWrite, Risk, ServerCall, Shell, leaves_sandbox, text_of
from core.guard.verdict import Ruling, Verdict
from core.models.messages import ToolCall
from core.runs import questions
from core.runs.execution import Execution
from core.runs.questions import QuestionBody, Questions
from core.runs.run import SourceKind, SuspendRun
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx
from core.tools.tool import ToolContext

MAX_REQUEST_CHARS = 16_000  # a request is shown in full, and a longer one would flood the chat
_SHELL_SYNTAX = re.compile(r"[\n;&|<>`$(){}]|\.\./")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")


class Approvals:
    """Decides whether a risky tool call may run, and records each decision in the audit log."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def authorize(self, ctx: ToolContext, risk: Risk) -> bool:
        """Check that a call may run. Return True if it is approved to run outside the sandbox.

        Raises `SuspendRun` to wait for an admin's answer, or `UserError` if the call must not run.
        """
        execution, db = ctx.execution, self._services.db
        verdict = await asyncio.to_thread(_analyze, execution, risk)
        if verdict.ruling is Ruling.RUN:
            return False
        entry = self._new_audit_entry(ctx, risk, verdict)
        if verdict.ruling is Ruling.DENY:
            await _record_decision(execution, entry, Decision.BLOCKED, "approvals.deny")
            raise UserError("Not run. {reason} Do not try another way to do the same.", reason=verdict.reason)
        if request := await db.read(lambda tx: audit.find_request(tx, entry)):
            return await self._apply_decision(request)
        if grant := await db.read(lambda tx: grants.find_for_call(tx, entry)):
            await _record_decision(execution, entry, Decision.GRANTED, f"grant {grant.id}")
            return grant.decision is not Decision.PASSED
        if await _is_allowlisted(execution, risk, verdict):
            await _record_decision(execution, entry, Decision.GRANTED, "command_allowlist")
            return True
        return await self._apply_mode(execution, risk, verdict, entry)

    async def _apply_mode(self, execution: Execution, risk: Risk, verdict: Verdict, entry: AuditEntry) -> bool:
        """Decide by the approval settings, for a call that no request or grant covers."""
        rules = execution.profile.settings.approvals
        if setting := await self._services.db.read(partial(_auto_approval_setting, execution=execution)):
            return await _auto_approve(execution, risk, verdict, entry, setting)
        if (
            rules.mode == "smart"
            and _model_may_approve(execution, risk, verdict)
            and await smart.finds_harmless(execution, entry)
        ):
            await _record_decision(execution, entry, Decision.PASSED, "auxiliary.approval")
            return False
        if execution.payer.source == SourceKind.JOB and rules.cron_mode == "deny":
            await _record_decision(execution, entry, Decision.BLOCKED, "approvals.cron_mode")
            raise UserError(
                "Not run: a scheduled job may not ask. {reason} Say so in your answer.", reason=verdict.reason
            )
        if len(entry.subject) > MAX_REQUEST_CHARS:
            await _record_decision(execution, entry, Decision.BLOCKED, "its length")
            raise UserError(
                "Not run: it needs an approval, and is too long to show. {reason} Put the text in a workspace file "
                "first, and keep the flagged step short.",
                reason=verdict.reason,
            )

        def ask(tx: Tx) -> None:
            audit.add(tx, entry)
            post = requests.build_post(entry, execution.caller, verdict.reason, risk, rules.timeout)
            question = QuestionBody(entry.subject, approval=True)
            self._services.get(Questions).ask(tx, execution.run, entry.call, entry.id, question, post, rules.timeout)

        raise SuspendRun(ask)

    async def _apply_decision(self, request: AuditEntry) -> bool:
        """Return True if an admin approved this earlier request. Otherwise keep waiting, or raise the reason."""
        match request.decision:
            case Decision.ONCE | Decision.SESSION | Decision.ALWAYS:
                return True
            case Decision.PENDING:
                raise SuspendRun(lambda tx: self._services.get(Questions).wake_if_closed(tx, request.id))
            case Decision.DENIED:
                question = await self._services.db.read(lambda tx: questions.get(tx, request.id))
                remark = f" They said: {question.answer}" if question and question.answer else ""
                raise UserError("An admin denied this. Do not try another way to do the same.{remark}", remark=remark)
            case Decision.EXPIRED:
                raise UserError("Not run: the request for approval expired unanswered. Say so, and try no other way.")
            case _:
                raise UserError(
                    "Not run: it needs an approval, and there is nobody to ask. {reason} Say so, and try no other way.",
                    reason=request.reason,
                )

    def _new_audit_entry(self, ctx: ToolContext, risk: Risk, verdict: Verdict) -> AuditEntry:
        """Describe the call as a pending audit entry, with secrets masked and invisible characters escaped."""
        execution, mask = ctx.execution, self._services.secrets.mask
        rights = "admins" if execution.caller.is_admin else execution.caller.id
        subject = _request_text(ctx.call, risk)
        # A grant for an MCP tool covers any arguments, because they are seldom the same twice.
        covered = "" if isinstance(risk, ServerCall) else subject
        identity = ascii((execution.profile.name, rights, ctx.call.name, covered, risk))
        return AuditEntry(
            id=questions.new_id(),
            run=execution.run.id,
            call=ctx.key,
            session=execution.payer.session,
            caller=execution.caller.id,
            fingerprint=hashlib.sha256(identity.encode()).hexdigest(),
            subject=_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], mask(subject)),
            directory=mask(risk.place.directory),
            reason=mask(plain_text(verdict.reason)),
            grantable=not verdict.is_dynamic,
            decision=Decision.PENDING,
            decided_by="",
            at=time.time(),
            decided_at=None,
        )


def _analyze(execution: Execution, risk: Risk) -> Verdict:
    """Run the guard. Call this in a thread, because the first call loads the shell parser and the rule tables."""
    from core.guard import guard  # loads tree-sitter

    return guard.analyze(risk, execution.services.home.root, _deny_rules(execution))


def _deny_rules(execution: Execution) -> tuple[str, ...]:
    """Return the deny rules of both the gateway's profile and the run's.

    The gateway's rules always apply. Otherwise a card assigned to another profile could bypass them.
    """
    return *execution.services.profile.settings.approvals.deny, *execution.profile.settings.approvals.deny


def _may_hide_a_denied_command(execution: Execution, verdict: Verdict) -> bool:
    return verdict.is_opaque and bool(_deny_rules(execution))


async def _record_decision(execution: Execution, pending: AuditEntry, decision: Decision, by: str) -> None:
    """Add the decision to the audit log. An approval by the smart-mode model also becomes a session grant."""

    def store(tx: Tx) -> None:
        entry = replace(pending, decision=decision, decided_by=by, decided_at=time.time())
        audit.add(tx, entry)
        if decision is Decision.PASSED and pending.grantable:
            grants.add(tx, entry)

    await execution.write(store)


async def _is_allowlisted(execution: Execution, risk: Risk, verdict: Verdict) -> bool:
    """Whether an admin's call matches `command_allowlist`.

    A `*` in a pattern must not match a second command. It must not match the gateway's own files either, unless the
    pattern itself names them.
    """
    text = text_of(risk).strip()
    if not (isinstance(risk, Shell | ServerCall) and execution.caller.is_admin) or _SHELL_SYNTAX.search(text):
        return False
    globs = [glob for glob in execution.profile.settings.command_allowlist if fnmatchcase(text, glob)]
    if verdict.touches_gateway:
        return await asyncio.to_thread(
            any, (_analyze(execution, Shell(glob, risk.place)).touches_gateway for glob in globs)
        )
    return bool(globs)


def _auto_approval_setting(tx: Tx, execution: Execution) -> str | None:
    """Return the name of the setting that turns approval requests off for this run, if any."""
    settings = execution.profile.settings
    is_job = execution.payer.source == SourceKind.JOB
    if settings.approvals.mode == "off":
        return "approvals.mode"
    if is_job and settings.approvals.cron_mode == "approve":
        return "approvals.cron_mode"
    may_ask = not (is_job and settings.approvals.cron_mode == "deny")
    if may_ask and execution.spec.source is SourceKind.SUBAGENT and settings.delegation.subagent_auto_approve:
        return "delegation.subagent_auto_approve"
    # The session is read again so that `/yolo` takes effect at once. It never applies to a member in the same session.
    if execution.caller.is_admin and sessions.get(tx, execution.payer.session).options.get("yolo"):
        return "yolo"
    return None


async def _auto_approve(execution: Execution, risk: Risk, verdict: Verdict, entry: AuditEntry, setting: str) -> bool:
    """Approve a call without asking, and return whether it leaves the sandbox.

    Nobody reviews the call, so only an admin's run may leave the sandbox, and never to touch the gateway's own files.
    """
    if _may_hide_a_denied_command(execution, verdict):
        await _record_decision(execution, entry, Decision.BLOCKED, "approvals.deny")
        raise UserError("Not run: it cannot be checked against the owner's deny rules. Write the commands out plainly.")
    leaves = leaves_sandbox(risk)
    if leaves and (verdict.touches_gateway or not execution.caller.is_admin):
        await _record_decision(execution, entry, Decision.BLOCKED, setting)
        raise UserError("Not run: only an admin's approval lets this out of the sandbox, and asking is turned off.")
    await _record_decision(execution, entry, Decision.WAIVED, setting)
    return leaves


def _request_text(call: ToolCall, risk: Risk) -> str:
    """Return the text that the admin is shown. For a file write, this includes the contents."""
    if isinstance(risk, Shell | Code):
        return text_of(risk)
    heading, arguments = call.name, parse_json_object(call.arguments) or {}
    if isinstance(risk, FileWrite):
        heading = f"{call.name} {risk.path}"
        arguments.pop("path", None)
    return "\n".join((heading, *(f"{name}: {value}" for name, value in arguments.items())))


def _model_may_approve(execution: Execution, risk: Risk, verdict: Verdict) -> bool:
    """Whether smart mode may decide. A model cannot approve running unconfined, or bypassing a deny rule."""
    is_confined = not (leaves_sandbox(risk) or risk.place.is_unconfined_host)
    return is_confined and not (verdict.touches_gateway or _may_hide_a_denied_command(execution, verdict))
