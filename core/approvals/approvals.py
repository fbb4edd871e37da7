"""Authorizes a risky tool call.

The checks run in this order: the guard, an earlier request for the same call, grants, `command_allowlist` and the
approval mode. If none of them decides, an admin is asked, or for a crossing the caller.
"""

import asyncio
import logging
import re
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from core.approvals import audit, entries, grants, posts, smart
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.base.text import Phrase, join_text, truncate
from core.guard.rights import UNSANDBOXED, Right, RightKind, Rights
from core.guard.risks import Access, Crossing, PersonalCall, Risk, ServerCall, Shell, text_of
from core.guard.verdict import Ruling, Verdict
from core.runs import questions
from core.runs.execution import Execution
from core.runs.questions import QuestionBody, Questions
from core.runs.run import SourceKind, SuspendRun
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx
from core.tools.polling import wait_while
from core.tools.tool import ToolContext

log = logging.getLogger(__name__)

MAX_REQUEST_CHARS = 16_000  # a request is shown in full, and a longer one would flood the chat
MAX_CONTEXT_CHARS = 1000
MAX_OPEN_REQUESTS = 5  # for one run, so that a command that tries many hosts cannot flood the chat
_SHELL_SYNTAX = re.compile(r"[\n;&|<>`$(){}]|\.\./")


class Approvals:
    """Decides whether a risky tool call may run, and records each decision in the audit log."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def authorize(self, ctx: ToolContext, risk: Risk) -> Rights:
        """Check that a call may run, and return the rights that it has.

        Raises `SuspendRun` to wait for an answer, or `UserError` if the call must not run.
        """
        execution, db = ctx.execution, self._services.db
        standing = await db.read(partial(grants.standing_rights, execution=execution))
        verdict = (await _analyze(execution, risk)).given(standing)
        if verdict.ruling is Ruling.RUN:
            return standing
        entry = entries.new_entry(ctx, risk, verdict)
        if verdict.ruling is Ruling.DENY:
            await self._record(entry, Decision.BLOCKED, "approvals.deny")
            raise UserError("Not run. {reason} Do not try another way to do the same.", reason=verdict.reason)
        if request := await db.read(lambda tx: audit.find_request(tx, entry, entries.version_1_fingerprint(ctx, risk))):
            if request.decision is Decision.PENDING:
                raise SuspendRun(lambda tx: self._services.get(Questions).wake_if_closed(tx, request.id))
            await self._require_approved(request)
        elif not await self._decide_unasked(ctx, risk, verdict, entry):
            raise SuspendRun(lambda tx: self._ask(tx, execution, risk, verdict, entry))
        return standing | verdict.rights

    async def authorize_while_running(self, ctx: ToolContext, risk: Risk) -> Rights:
        """Like `authorize`, for a process that waits for the answer. The run is not suspended."""
        execution = ctx.execution
        try:
            return await self.authorize(ctx, risk)
        except SuspendRun as suspension:
            await execution.write(suspension.on_suspend)
        await wait_while(execution, lambda tx: ctx.key in questions.list_waiting_calls(tx, execution.run.id))
        return await self.authorize_while_running(ctx, risk)

    async def request_while_running(self, ctx: ToolContext, right: Right) -> None:
        """Get a right for a command that is running, waiting for an admin if need be. Raises `UserError` if refused.

        The run is not suspended. Cancelling leaves the request open, so that the answer serves the next try.
        """
        execution, db, risk = ctx.execution, self._services.db, Access(frozenset({right}))
        if right.is_covered_by(await db.read(partial(grants.standing_rights, execution=execution))):
            return
        verdict = await _analyze(execution, risk)
        entry = entries.new_entry(ctx, risk, verdict)
        if right.kind is not RightKind.CREDENTIAL:
            entry = replace(entry, call=right.key)  # the answer holds for the rest of the run

        def ask(tx: Tx) -> None:
            if audit.find_request(tx, entry):  # another connection asked first
                return
            if questions.count_open(tx, execution.run.id) >= MAX_OPEN_REQUESTS:
                raise UserError("Refused: too many requests of this task are already waiting for an admin.")
            self._ask(tx, execution, risk, verdict, entry)

        def is_pending(tx: Tx) -> bool:
            request = audit.find_request(tx, entry)
            return request is not None and request.decision is Decision.PENDING

        find_request = partial(audit.find_request, call=entry)
        if not await db.read(find_request):
            if await self._decide_unasked(ctx, risk, verdict, entry):
                return
            await db.write(ask)
        await wait_while(execution, is_pending)
        request = await db.read(find_request)
        await self._require_approved(request or entry)
        if right not in await db.read(partial(grants.approved_rights, run_id=execution.run.id)):
            raise UserError("An admin has revoked its grant. Do not try another way to do the same.")

    async def _decide_unasked(self, ctx: ToolContext, risk: Risk, verdict: Verdict, entry: AuditEntry) -> bool:
        """Return True if a grant or a setting allows the call, and False if someone must be asked. Else raise."""
        execution, db, rules = ctx.execution, self._services.db, ctx.execution.profile.settings.approvals
        fingerprints = (entry.fingerprint, entries.version_1_fingerprint(ctx, risk))
        grant = await db.read(lambda tx: grants.find_for_call(tx, execution, fingerprints, entry.reason))
        if grant and not (grant.decision is Decision.PASSED and entry.rights):
            await self._record(entry, Decision.GRANTED, f"grant {grant.id}")
        elif await _is_allowlisted(ctx, risk, verdict):
            await self._record(entry, Decision.GRANTED, "command_allowlist")
        elif setting := await db.read(partial(_auto_approval_setting, execution=execution)):
            await self._waive(execution, verdict, entry, setting)
        elif (
            rules.mode == "smart"
            and _model_may_approve(execution, risk, verdict)
            and await smart.finds_harmless(execution, entry)
        ):
            await self._record(entry, Decision.PASSED, "auxiliary.approval")
        elif execution.payer.source == SourceKind.JOB and rules.cron_mode == "deny":
            await self._record(entry, Decision.BLOCKED, "approvals.cron_mode")
            raise UserError("Not run: it needs an approval, and a scheduled job may not ask. Say so in your answer.")
        elif len(entry.subject) > MAX_REQUEST_CHARS and not isinstance(risk, Access):
            await self._record(entry, Decision.BLOCKED, "its length")
            raise UserError(
                "Not run: it needs an approval, and is too long to show. {reason} Put the text in a workspace file "
                "first, and keep the flagged step short.",
                reason=verdict.reason,
            )
        else:
            return False
        return True

    async def _waive(self, execution: Execution, verdict: Verdict, entry: AuditEntry, setting: str) -> None:
        """Allow a call because asking is turned off.

        Nobody reviews it, so a member's run gains no right but a host, and no run gets at the gateway's own files.
        """
        if _may_hide_a_denied_command(execution, verdict):
            await self._record(entry, Decision.BLOCKED, "approvals.deny")
            raise UserError(
                "Not run: it cannot be checked against the owner's deny rules. Write the commands out plainly."
            )
        exceeds_role = not execution.caller.is_admin and any(each.kind is not RightKind.HOST for each in verdict.rights)
        if exceeds_role or (UNSANDBOXED in verdict.rights and verdict.touches_gateway):
            await self._record(entry, Decision.BLOCKED, setting)
            raise UserError("Not run: only an admin's approval allows this, and asking is turned off.")
        await self._record(entry, Decision.WAIVED, setting)

    def _ask(self, tx: Tx, execution: Execution, risk: Risk, verdict: Verdict, entry: AuditEntry) -> None:
        if isinstance(risk, Access):  # the right is what matters, and the call only shows why it is wanted
            entry = replace(entry, subject=truncate(entry.subject, MAX_CONTEXT_CHARS))
        audit.add(tx, entry)
        log.info("Run %d needs a yes to approval request %s", execution.run.id, entry.id)
        if isinstance(risk, Crossing):
            post = posts.confirmation_post(entry, execution.caller, risk)
        elif isinstance(risk, PersonalCall):
            post = posts.sign_in_use_post(entry, execution.caller, risk, verdict.reason)
        else:
            post = posts.approval_post(entry, execution.caller, risk, verdict.reason)
        body = QuestionBody(
            entry.subject,
            approval=True,
            for_caller=isinstance(risk, Crossing | PersonalCall),
            only_caller=isinstance(risk, PersonalCall),
        )
        seconds = execution.profile.settings.approvals.timeout
        self._services.get(Questions).ask(tx, execution.run, entry.call, entry.id, body, post, seconds)

    async def _require_approved(self, request: AuditEntry) -> None:
        """Raise the reason why a closed request was not approved, if it was not."""
        match request.decision:
            case Decision.ONCE | Decision.SESSION | Decision.ROOM | Decision.ALWAYS:
                return
            case Decision.DENIED:
                question = await self._services.db.read(lambda tx: questions.get(tx, request.id))
                raise UserError(
                    "{who} denied this. Do not try another way to do the same.{remark}",
                    who="The user" if request.recipient else "An admin",
                    remark=f" They said: {question.answer}" if question and question.answer else "",
                )
            case Decision.EXPIRED:
                raise UserError("Not run: the request for approval expired unanswered. Say so, and try no other way.")
            case _:
                raise UserError("Not run: it needs an approval, and there is nobody to ask. Say so; try no other way.")

    async def _record(self, pending: AuditEntry, decision: Decision, by: str) -> None:
        """Add the decision to the audit log. An approval by the smart-mode model also becomes a session grant."""

        def store(tx: Tx) -> None:
            entry = replace(pending, decision=decision, decided_by=by, decided_at=time.time())
            audit.add(tx, entry)
            if decision is Decision.PASSED and pending.grantable:
                grants.add(tx, entry)

        await self._services.db.write(store)


async def _analyze(execution: Execution, risk: Risk) -> Verdict:
    """Return the verdict on a call. The guard runs in a thread, because it loads a parser and looks at files."""
    match risk:
        case Access(rights):
            return Verdict(Ruling.ASK, rights=rights)
        case Crossing():
            return Verdict(Ruling.ASK, Phrase("It shares something outside this chat."), is_dynamic=not risk.grantable)
        case PersonalCall():
            reasons = (
                Phrase("It may change something there.") if risk.may_write else "",
                Phrase("Everyone in this room can see what it returns.") if risk.is_crossing else "",
            )
            return Verdict(Ruling.ASK, join_text(" ", filter(None, reasons)))
        case ServerCall(declared=True):
            return Verdict(Ruling.ASK, Phrase("Its MCP server says that it may change or destroy something."))
        case ServerCall():
            return Verdict(Ruling.ASK, Phrase("Nothing says that this tool only reads."))

    def run_guard() -> Verdict:
        from core.guard import guard  # loads tree-sitter

        return guard.analyze(risk, execution.services.home.root, _deny_rules(execution))

    return await asyncio.to_thread(run_guard)


def _deny_rules(execution: Execution) -> tuple[str, ...]:
    """Return the deny rules of both the gateway's profile and the run's.

    The gateway's rules always apply. Otherwise a card assigned to another profile could bypass them.
    """
    return *execution.services.profile.settings.approvals.deny, *execution.profile.settings.approvals.deny


def _may_hide_a_denied_command(execution: Execution, verdict: Verdict) -> bool:
    return verdict.is_opaque and bool(_deny_rules(execution))


async def _is_allowlisted(ctx: ToolContext, risk: Risk, verdict: Verdict) -> bool:
    """Whether an admin's call matches `command_allowlist`.

    A `*` in a pattern must not match a second command. It must not match the gateway's own files either, unless the
    pattern itself names them.
    """
    execution = ctx.execution
    if not (isinstance(risk, Shell | ServerCall | Access) and execution.caller.is_admin):
        return False
    text = (entries.command_of(ctx.call) if isinstance(risk, Access) else text_of(risk)).strip()
    if not text or _SHELL_SYNTAX.search(text):
        return False
    globs = [glob for glob in execution.profile.settings.command_allowlist if fnmatchcase(text, glob)]
    if verdict.touches_gateway:
        verdicts = [await _analyze(execution, Shell(glob, risk.place, unconfined=True)) for glob in globs]
        return any(each.touches_gateway for each in verdicts)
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


def _model_may_approve(execution: Execution, risk: Risk, verdict: Verdict) -> bool:
    """Whether smart mode may decide. A model cannot grant a right, allow running unconfined, or bypass a deny rule."""
    is_confined = not (verdict.rights or risk.place.is_unconfined_host)
    return is_confined and not (verdict.touches_gateway or _may_hide_a_denied_command(execution, verdict))
