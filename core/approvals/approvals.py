"""Decides whether a risky call may run: by the guard, then grants, then the mode, and last by asking an admin."""

import asyncio
import hashlib
import re
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from core.agent.turn import Turn
from core.approvals import audit, grants, requests, smart
from core.approvals.audit import Decision, Entry
from core.approvals.risks import Code, FileWrite, Risk, ServerCall, Shell, leaves_sandbox, text_of
from core.approvals.verdict import Ruling, Verdict
from core.chat import sessions
from core.loose_json import object_in
from core.models.messages import ToolCall
from core.refusal import Refusal
from core.runs import questions
from core.runs.questions import Query, Questions
from core.runs.run import SourceKind, Wait
from core.services import Services
from core.storage.sqlite import Tx
from core.text import plain
from core.tools.tool import ToolContext

LONGEST_REQUEST = 16_000  # a request is shown whole, and more than this would flood the chat
_SHELL_SYNTAX = re.compile(r"[\n;&|<>`$(){}]|\.\./")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")


class Approvals:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def clear(self, ctx: ToolContext, risk: Risk) -> bool:
        """Return whether an admin approved it, which lifts the sandbox. Raises `Wait` to ask, or a `Refusal`."""
        turn, db = ctx.turn, self._services.db
        verdict = await asyncio.to_thread(_judge, turn, risk)
        if verdict.ruling is Ruling.RUN:
            return False
        call = self._describe(ctx, risk, verdict)
        if verdict.ruling is Ruling.DENY:
            await _log(turn, call, Decision.BLOCKED, "approvals.deny")
            raise Refusal("Not run. {reason} Do not try another way to do the same.", reason=verdict.reason)
        if request := await db.read(lambda tx: audit.request_for(tx, call)):
            return await self._follow(request)
        if grant := await db.read(lambda tx: grants.covering(tx, call)):
            await _log(turn, call, Decision.GRANTED, f"grant {grant.id}")
            return grant.decision is not Decision.PASSED
        if await _is_allowlisted(turn, risk, verdict):
            await _log(turn, call, Decision.GRANTED, "command_allowlist")
            return True
        return await self._apply_mode(turn, risk, verdict, call)

    async def _apply_mode(self, turn: Turn, risk: Risk, verdict: Verdict, call: Entry) -> bool:
        rules = turn.profile.settings.approvals
        if waiver := await self._services.db.read(partial(_waiver, turn=turn)):
            return await _waive(turn, risk, verdict, call, waiver)
        if rules.mode == "smart" and _model_may_pass(turn, risk, verdict) and await smart.finds_harmless(turn, call):
            await _log(turn, call, Decision.PASSED, "auxiliary.approval")
            return False
        if turn.payer.source == SourceKind.JOB and rules.cron_mode == "deny":
            await _log(turn, call, Decision.BLOCKED, "approvals.cron_mode")
            raise Refusal(
                "Not run: a scheduled job may not ask. {reason} Say so in your answer.", reason=verdict.reason
            )
        if len(call.subject) > LONGEST_REQUEST:
            await _log(turn, call, Decision.BLOCKED, "its length")
            raise Refusal(
                "Not run: it needs an approval, and is too long to show. {reason} Put the text in a workspace file "
                "first, and keep the flagged step short.",
                reason=verdict.reason,
            )

        def ask(tx: Tx) -> None:
            audit.add(tx, call)
            post = requests.post(call, turn.caller, verdict.reason, risk, rules.timeout)
            query = Query(call.subject, approval=True)
            self._services.get(Questions).ask(tx, turn.run, call.call, call.id, query, post, rules.timeout)

        raise Wait(ask)

    async def _follow(self, request: Entry) -> bool:
        match request.decision:
            case Decision.ONCE | Decision.SESSION | Decision.ALWAYS:
                return True
            case Decision.PENDING:
                raise Wait(lambda tx: self._services.get(Questions).go_on_waiting(tx, request.id))
            case Decision.DENIED:
                question = await self._services.db.read(lambda tx: questions.get(tx, request.id))
                remark = f" They said: {question.answer}" if question and question.answer else ""
                raise Refusal("An admin denied this. Do not try another way to do the same.{remark}", remark=remark)
            case Decision.EXPIRED:
                raise Refusal("Not run: the request for approval expired unanswered. Say so, and try no other way.")
            case _:
                raise Refusal(
                    "Not run: it needs an approval, and there is nobody to ask. {reason} Say so, and try no other way.",
                    reason=request.reason,
                )

    def _describe(self, ctx: ToolContext, risk: Risk, verdict: Verdict) -> Entry:
        turn, mask = ctx.turn, self._services.secrets.mask
        rights = "admins" if turn.caller.is_admin else turn.caller.id
        subject = _subject(ctx.call, risk)
        covered = "" if isinstance(risk, ServerCall) else subject  # a tool's arguments are seldom the same twice
        return Entry(
            id=questions.new_id(),
            run=turn.run.id,
            call=ctx.key,
            session=turn.payer.session,
            caller=turn.caller.id,
            fingerprint=hashlib.sha256(
                ascii((turn.profile.name, rights, ctx.call.name, covered, risk)).encode()
            ).hexdigest(),
            subject=_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], mask(subject)),
            directory=mask(risk.place.directory),
            reason=mask(plain(verdict.reason)),
            grantable=not verdict.variable,
            decision=Decision.PENDING,
            decided_by="",
            at=time.time(),
            decided_at=None,
        )


def _judge(turn: Turn, risk: Risk) -> Verdict:
    from core.approvals import guard  # here, so that loading the parser and the tables does not hold up the event loop

    return guard.judge(risk, turn.services.home.root, _deny_rules(turn))


def _deny_rules(turn: Turn) -> tuple[str, ...]:
    """The gateway's too, or a card for another profile would be a way round them."""
    return *turn.services.profile.settings.approvals.deny, *turn.profile.settings.approvals.deny


def _may_hide_a_denied_command(turn: Turn, verdict: Verdict) -> bool:
    return verdict.opaque and bool(_deny_rules(turn))


async def _log(turn: Turn, call: Entry, decision: Decision, by: str) -> None:
    def store(tx: Tx) -> None:
        audit.add(tx, entry := replace(call, decision=decision, decided_by=by, decided_at=time.time()))
        if decision is Decision.PASSED and call.grantable:
            grants.add(tx, entry)

    await turn.write(store)


async def _is_allowlisted(turn: Turn, risk: Risk, verdict: Verdict) -> bool:
    """A glob's `*` must not stretch over a second command, nor over the gateway's own files."""
    text = text_of(risk).strip()
    if not (isinstance(risk, Shell | ServerCall) and turn.caller.is_admin) or _SHELL_SYNTAX.search(text):
        return False
    globs = [glob for glob in turn.profile.settings.command_allowlist if fnmatchcase(text, glob)]
    if verdict.private:
        return await asyncio.to_thread(any, (_judge(turn, Shell(glob, risk.place)).private for glob in globs))
    return bool(globs)


def _waiver(tx: Tx, turn: Turn) -> str | None:
    """What turns asking off for this run."""
    rules = turn.profile.settings.approvals
    if rules.mode == "off":
        return "approvals.mode"
    if turn.payer.source == SourceKind.JOB and rules.cron_mode == "approve":
        return "approvals.cron_mode"
    may_ask = not (turn.payer.source == SourceKind.JOB and rules.cron_mode == "deny")
    if may_ask and turn.work.source is SourceKind.SUBAGENT and turn.profile.settings.delegation.subagent_auto_approve:
        return "delegation.subagent_auto_approve"
    # Read afresh, because `/yolo` acts at once. A member who shares the session gains nothing from it.
    return "yolo" if turn.caller.is_admin and sessions.get(tx, turn.payer.session).options.get("yolo") else None


async def _waive(turn: Turn, risk: Risk, verdict: Verdict, call: Entry, waiver: str) -> bool:
    """With nobody looking, only an admin's run leaves the sandbox, and never for the gateway's own files."""
    if _may_hide_a_denied_command(turn, verdict):
        await _log(turn, call, Decision.BLOCKED, "approvals.deny")
        raise Refusal("Not run: it cannot be checked against the owner's deny rules. Write the commands out plainly.")
    leaves = leaves_sandbox(risk)
    if leaves and (verdict.private or not turn.caller.is_admin):
        await _log(turn, call, Decision.BLOCKED, waiver)
        raise Refusal("Not run: only an admin's approval lets this out of the sandbox, and asking is turned off.")
    await _log(turn, call, Decision.WAIVED, waiver)
    return leaves


def _subject(call: ToolCall, risk: Risk) -> str:
    """What the admin is shown. A write is approved with its contents."""
    if isinstance(risk, Shell | Code):
        return text_of(risk)
    heading, arguments = call.name, object_in(call.arguments) or {}
    if isinstance(risk, FileWrite):
        heading = f"{call.name} {risk.path}"
        arguments.pop("path", None)
    return "\n".join((heading, *(f"{name}: {value}" for name, value in arguments.items())))


def _model_may_pass(turn: Turn, risk: Risk, verdict: Verdict) -> bool:
    """A model's word never puts anything on the bare host, or past a deny rule."""
    is_confined = not (leaves_sandbox(risk) or risk.place.is_bare)
    return is_confined and not (verdict.private or _may_hide_a_denied_command(turn, verdict))
