"""Decides whether a risky call may run: by the guard, then grants, then the mode, and last by asking an admin."""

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

MAX_REQUEST_CHARS = 16_000  # a request is shown whole, and more than this would flood the chat
_SHELL_SYNTAX = re.compile(r"[\n;&|<>`$(){}]|\.\./")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")


class Approvals:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def authorize(self, ctx: ToolContext, risk: Risk) -> bool:
        """Return whether an admin approved it, which lifts the sandbox. Raises `Wait` to ask, or a `Refusal`."""
        execution, db = ctx.execution, self._services.db
        verdict = await asyncio.to_thread(_analyze, execution, risk)
        if verdict.ruling is Ruling.RUN:
            return False
        call = self._new_audit_entry(ctx, risk, verdict)
        if verdict.ruling is Ruling.DENY:
            await _record_decision(execution, call, Decision.BLOCKED, "approvals.deny")
            raise UserError("Not run. {reason} Do not try another way to do the same.", reason=verdict.reason)
        if request := await db.read(lambda tx: audit.find_request(tx, call)):
            return await self._apply_decision(request)
        if grant := await db.read(lambda tx: grants.find_for_call(tx, call)):
            await _record_decision(execution, call, Decision.GRANTED, f"grant {grant.id}")
            return grant.decision is not Decision.PASSED
        if await _is_allowlisted(execution, risk, verdict):
            await _record_decision(execution, call, Decision.GRANTED, "command_allowlist")
            return True
        return await self._apply_mode(execution, risk, verdict, call)

    async def _apply_mode(self, execution: Execution, risk: Risk, verdict: Verdict, call: AuditEntry) -> bool:
        rules = execution.profile.settings.approvals
        if waiver := await self._services.db.read(partial(_auto_approval_setting, execution=execution)):
            return await _auto_approve(execution, risk, verdict, call, waiver)
        if (
            rules.mode == "smart"
            and _model_may_approve(execution, risk, verdict)
            and await smart.finds_harmless(execution, call)
        ):
            await _record_decision(execution, call, Decision.PASSED, "auxiliary.approval")
            return False
        if execution.payer.source == SourceKind.JOB and rules.cron_mode == "deny":
            await _record_decision(execution, call, Decision.BLOCKED, "approvals.cron_mode")
            raise UserError(
                "Not run: a scheduled job may not ask. {reason} Say so in your answer.", reason=verdict.reason
            )
        if len(call.subject) > MAX_REQUEST_CHARS:
            await _record_decision(execution, call, Decision.BLOCKED, "its length")
            raise UserError(
                "Not run: it needs an approval, and is too long to show. {reason} Put the text in a workspace file "
                "first, and keep the flagged step short.",
                reason=verdict.reason,
            )

        def ask(tx: Tx) -> None:
            audit.add(tx, call)
            post = requests.build_post(call, execution.caller, verdict.reason, risk, rules.timeout)
            query = QuestionBody(call.subject, approval=True)
            self._services.get(Questions).ask(tx, execution.run, call.call, call.id, query, post, rules.timeout)

        raise SuspendRun(ask)

    async def _apply_decision(self, request: AuditEntry) -> bool:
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
        execution, mask = ctx.execution, self._services.secrets.mask
        rights = "admins" if execution.caller.is_admin else execution.caller.id
        subject = _request_text(ctx.call, risk)
        covered = "" if isinstance(risk, ServerCall) else subject  # a tool's arguments are seldom the same twice
        return AuditEntry(
            id=questions.new_id(),
            run=execution.run.id,
            call=ctx.key,
            session=execution.payer.session,
            caller=execution.caller.id,
            fingerprint=hashlib.sha256(
                ascii((execution.profile.name, rights, ctx.call.name, covered, risk)).encode()
            ).hexdigest(),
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
    from core.guard import guard  # here, so that loading the parser and the tables does not hold up the event loop

    return guard.analyze(risk, execution.services.home.root, _deny_rules(execution))


def _deny_rules(execution: Execution) -> tuple[str, ...]:
    """The gateway's too, or a card for another profile would be a way round them."""
    return *execution.services.profile.settings.approvals.deny, *execution.profile.settings.approvals.deny


def _may_hide_a_denied_command(execution: Execution, verdict: Verdict) -> bool:
    return verdict.is_opaque and bool(_deny_rules(execution))


async def _record_decision(execution: Execution, call: AuditEntry, decision: Decision, by: str) -> None:
    def store(tx: Tx) -> None:
        audit.add(tx, entry := replace(call, decision=decision, decided_by=by, decided_at=time.time()))
        if decision is Decision.PASSED and call.grantable:
            grants.add(tx, entry)

    await execution.write(store)


async def _is_allowlisted(execution: Execution, risk: Risk, verdict: Verdict) -> bool:
    """A glob's `*` must not stretch over a second command, nor over the gateway's own files."""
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
    """What turns asking off for this run."""
    rules = execution.profile.settings.approvals
    if rules.mode == "off":
        return "approvals.mode"
    if execution.payer.source == SourceKind.JOB and rules.cron_mode == "approve":
        return "approvals.cron_mode"
    may_ask = not (execution.payer.source == SourceKind.JOB and rules.cron_mode == "deny")
    if (
        may_ask
        and execution.spec.source is SourceKind.SUBAGENT
        and execution.profile.settings.delegation.subagent_auto_approve
    ):
        return "delegation.subagent_auto_approve"
    # Read afresh, because `/yolo` acts at once. A member who shares the session gains nothing from it.
    return (
        "yolo" if execution.caller.is_admin and sessions.get(tx, execution.payer.session).options.get("yolo") else None
    )


async def _auto_approve(execution: Execution, risk: Risk, verdict: Verdict, call: AuditEntry, waiver: str) -> bool:
    """With nobody looking, only an admin's run leaves the sandbox, and never for the gateway's own files."""
    if _may_hide_a_denied_command(execution, verdict):
        await _record_decision(execution, call, Decision.BLOCKED, "approvals.deny")
        raise UserError("Not run: it cannot be checked against the owner's deny rules. Write the commands out plainly.")
    leaves = leaves_sandbox(risk)
    if leaves and (verdict.touches_gateway or not execution.caller.is_admin):
        await _record_decision(execution, call, Decision.BLOCKED, waiver)
        raise UserError("Not run: only an admin's approval lets this out of the sandbox, and asking is turned off.")
    await _record_decision(execution, call, Decision.WAIVED, waiver)
    return leaves


def _request_text(call: ToolCall, risk: Risk) -> str:
    """What the admin is shown. A write is approved with its contents."""
    if isinstance(risk, Shell | Code):
        return text_of(risk)
    heading, arguments = call.name, parse_json_object(call.arguments) or {}
    if isinstance(risk, FileWrite):
        heading = f"{call.name} {risk.path}"
        arguments.pop("path", None)
    return "\n".join((heading, *(f"{name}: {value}" for name, value in arguments.items())))


def _model_may_approve(execution: Execution, risk: Risk, verdict: Verdict) -> bool:
    """A model's word never puts anything on the bare host, or past a deny rule."""
    is_confined = not (leaves_sandbox(risk) or risk.place.is_unconfined_host)
    return is_confined and not (verdict.touches_gateway or _may_hide_a_denied_command(execution, verdict))
