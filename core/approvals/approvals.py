"""Decides whether a risky call may run: by the guard, then grants, then the mode, and last by asking an admin."""

import asyncio
import hashlib
import json
import re
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from core.agent.turn import Turn
from core.approvals import audit, grants, requests, smart
from core.approvals.audit import Decision, Entry
from core.approvals.risks import FileWrite, Risk, Shell, leaves_sandbox, text_of
from core.approvals.verdict import Ruling, Verdict
from core.chat import sessions
from core.models.messages import ToolCall
from core.refusal import Refusal
from core.runs import questions
from core.runs.questions import Query
from core.runs.runner import Wait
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
        if _is_allowlisted(turn, risk):
            await _log(turn, call, Decision.GRANTED, "command_allowlist")
            return True
        return await self._apply_mode(turn, risk, verdict, call)

    async def _apply_mode(self, turn: Turn, risk: Risk, verdict: Verdict, call: Entry) -> bool:
        rules = turn.profile.settings.approvals
        if waiver := await self._services.db.read(partial(_waiver, turn=turn)):
            return await _waive(turn, risk, verdict, call, waiver)
        if rules.mode == "smart" and _model_may_pass(risk, verdict) and await smart.finds_harmless(turn, call):
            await _log(turn, call, Decision.PASSED, "auxiliary.approval")
            return False
        if turn.payer.source == "job" and rules.cron_mode == "deny":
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
            post = requests.post(call, turn.caller, verdict.reason, risk.place, rules.timeout)
            query = Query(call.subject, approval=True)
            self._services.questions.ask(tx, turn.run, call.call, call.id, query, post, rules.timeout)

        raise Wait(ask)

    async def _follow(self, request: Entry) -> bool:
        match request.decision:
            case Decision.ONCE | Decision.SESSION | Decision.ALWAYS:
                return True
            case Decision.PENDING:
                raise Wait(lambda tx: self._services.questions.go_on_waiting(tx, request.id))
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
        subject = _in_full(ctx.call, risk.path) if isinstance(risk, FileWrite) else text_of(risk)
        return Entry(
            id=questions.new_id(),
            run=turn.run.id,
            call=ctx.key,
            session=turn.payer.session,
            caller=turn.caller.id,
            fingerprint=hashlib.sha256(
                ascii((turn.profile.name, rights, ctx.call.name, subject, risk)).encode()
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

    return guard.judge(risk, turn.services.home.root, turn.profile.settings.approvals.deny)


async def _log(turn: Turn, call: Entry, decision: Decision, by: str) -> None:
    def store(tx: Tx) -> None:
        audit.add(tx, entry := replace(call, decision=decision, decided_by=by, decided_at=time.time()))
        if decision is Decision.PASSED and call.grantable:
            grants.add(tx, entry)

    await turn.write(store)


def _is_allowlisted(turn: Turn, risk: Risk) -> bool:
    """A glob's `*` must not stretch over a second command."""
    if not (isinstance(risk, Shell) and turn.caller.is_admin) or _SHELL_SYNTAX.search(risk.command.strip()):
        return False
    return any(fnmatchcase(risk.command.strip(), glob) for glob in turn.profile.settings.command_allowlist)


def _waiver(tx: Tx, turn: Turn) -> str | None:
    """What turns asking off for this run."""
    rules = turn.profile.settings.approvals
    if rules.mode == "off":
        return "approvals.mode"
    if turn.payer.source == "job" and rules.cron_mode == "approve":
        return "approvals.cron_mode"
    may_ask = not (turn.payer.source == "job" and rules.cron_mode == "deny")
    if may_ask and turn.work.source == "subagent" and turn.profile.settings.delegation.subagent_auto_approve:
        return "delegation.subagent_auto_approve"
    # Read afresh, because `/yolo` acts at once. A member who shares the session gains nothing from it.
    return "yolo" if turn.caller.is_admin and sessions.get(tx, turn.payer.session).options.get("yolo") else None


async def _waive(turn: Turn, risk: Risk, verdict: Verdict, call: Entry, waiver: str) -> bool:
    """With nobody looking, only an admin's run leaves the sandbox, and never for the gateway's own files."""
    if verdict.opaque and turn.profile.settings.approvals.deny:
        await _log(turn, call, Decision.BLOCKED, "approvals.deny")
        raise Refusal("Not run: it cannot be checked against the owner's deny rules. Write the commands out plainly.")
    leaves = leaves_sandbox(risk)
    if leaves and (verdict.private or not turn.caller.is_admin):
        await _log(turn, call, Decision.BLOCKED, waiver)
        raise Refusal("Not run: only an admin's approval lets this out of the sandbox, and asking is turned off.")
    await _log(turn, call, Decision.WAIVED, waiver)
    return leaves


def _in_full(call: ToolCall, path: str) -> str:
    """A write is approved with its contents."""
    arguments = (f"{name}: {value}" for name, value in json.loads(call.arguments).items() if name != "path")
    return "\n".join((f"{call.name} {path}", *arguments))


def _model_may_pass(risk: Risk, verdict: Verdict) -> bool:
    """A model's word never puts anything on the bare host."""
    return not (leaves_sandbox(risk) or verdict.private or risk.place.is_bare)
