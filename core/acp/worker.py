"""Works on a card with an outside coding agent, in place of Talaria's own loop."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from core.acp import card_prompts, messages, permissions, reported_usage
from core.acp.connection import AgentConnection, RequestFailed
from core.acp.launch import Launcher
from core.acp.messages import AgentCall, Json, MessageChunk, PlanStep, Request, UsageReport
from core.acp.model_calls import check_steps
from core.acp.permissions import PermissionRequests
from core.acp.progress import Progress
from core.acp.saved_session import SavedSession
from core.agent.calls import run_pending_calls
from core.base.errors import UserError
from core.base.text import Phrase, code, truncate_line
from core.guard.risks import Place
from core.kanban.cards import attempts
from core.kanban.dispatch.source import CardSource
from core.models.messages import Assistant, ToolResult, Usage
from core.models.model import ReasoningDelta
from core.platforms.types import Post
from core.runs.execution import Execution
from core.runs.run import Outcome, RunResult
from core.storage.sqlite import StorageError
from core.storage.tasks import retry_storage
from core.terminals.output import Refusals
from core.tools.registry import ToolRegistry
from core.tools.terminal import open_terminal

T = TypeVar("T")


async def work_on_card(execution: Execution) -> RunResult:
    """Start or resume a card's run, and return its result.

    The agent's last message becomes a call of `kanban_complete` or `kanban_block`, so the board's rules and the
    recovery of calls apply as for any worker. If that call is refused, the agent is told why and goes on.
    """
    tools = await execution.services.get(ToolRegistry).tools_for(execution)
    worker: _Worker | None = None
    while not (final := await run_pending_calls(execution, tools)):
        worker = worker or await _Worker.create(execution)
        if not (message := await worker.work()):
            return RunResult(Outcome.DONE)  # the dispatcher counts it as an exit that left the card open
        card = execution.services.get(CardSource).card_of(execution)
        await execution.record_interim_message(Assistant("", (card_prompts.ending_call(card, message),)))
    return RunResult(Outcome.DONE, Assistant(final.text))


class _Worker:
    """One execution's use of the agent. No process of the agent's is left by the time that its card is completed."""

    _session: SavedSession  # set when the agent has started

    def __init__(self, execution: Execution, launcher: Launcher, place: Place) -> None:
        self._execution, self._launcher, self._workspace = execution, launcher, place.workspace
        mode = execution.profile.settings.acp_approvals
        asks_all = mode == "all" or (mode == "auto" and not launcher.program.known)
        self._permissions = PermissionRequests(execution, place, asks_all=asks_all)
        self._progress = Progress(execution)
        self._refusals = Refusals()  # since the last prompt
        self._prompt_count = 0
        self._deadline = asyncio.get_running_loop().time() + execution.profile.settings.acp_timeout

    @classmethod
    async def create(cls, execution: Execution) -> "_Worker":
        """Check that the agent may run, and take the workspace's checkpoint."""
        board = execution.services.get(CardSource).board_of(execution)
        await retry_storage(partial(board.write, attempts.mark_coding_agent))
        await permissions.withdraw_unanswered(execution)
        terminal = await open_terminal(execution)
        launcher = Launcher(execution, terminal)
        worker = cls(execution, launcher, await terminal.place_with_checkpoint(launcher.program.name))
        if folders := await launcher.unprotected_folders(worker._progress.card):
            await worker._permissions.authorize_start(launcher.program.name, folders)
        return worker

    async def work(self) -> str:
        """Run the agent until it has ended its turn, and return its last message."""
        await reported_usage.require_budget(self._execution)
        async with self._launcher.start(self._note_refusal) as agent:
            stops = (self._launcher.calls.wait_for_stop(), self._wait_for_deadline(), self._progress.publish_notes())
            message = await _until_error(self._converse(agent), *stops)
            await agent.close()
        return message

    async def _converse(self, agent: AgentConnection) -> str:
        execution, card = self._execution, self._progress.card
        parts = (await self._open_session(agent), await card_prompts.briefing(execution, card), _objection(execution))
        message = await self._prompt(agent, *parts)
        # Some agents end their turn without a word when a call is refused, and the protocol cannot give a reason.
        while not message and self._refusals.reasons:
            message = await self._prompt(agent, *self._refusals.reasons, card_prompts.REMINDER)
        return message or await self._prompt(agent, card_prompts.REMINDER)

    async def _open_session(self, agent: AgentConnection) -> str:
        """Continue the card's session, or else start one. Return what the agent must know about earlier work."""
        execution, saved, info = self._execution, self._launcher.state.load(), await agent.initialize()
        if saved and info.resume_method:
            try:
                await agent.resume_session(info, saved.id, self._workspace)
            except RequestFailed as error:
                self._progress.log(str(error))
            else:
                self._progress.log(f"{info.label} continues its session")
                await self._save(saved)
                return card_prompts.RESUMED
        if saved:
            notice = Phrase(
                "{agent} cannot continue its earlier session, so it starts a new one in the same workspace. It is told "
                "to check what has been done, but may repeat some of it.",
                agent=code(agent.name),
            )
            source = execution.services.get(CardSource)
            await execution.write(partial(source.notify, run=execution.run, post=Post(notice)))
        self._progress.log(f"{info.label} starts a session")
        await self._save(SavedSession(await agent.new_session(self._workspace)))
        return card_prompts.RESTARTED if saved else ""

    async def _prompt(self, agent: AgentConnection, *parts: str) -> str:
        """Give the agent a turn, and return its last message."""
        calls = self._launcher.calls
        self._refusals, self._prompt_count = Refusals(), self._prompt_count + 1
        self._check_steps()
        try:
            result = await agent.prompt(
                self._session.id, "\n\n".join(filter(None, parts)), partial(self._handle, agent)
            )
        except RequestFailed as error:
            raise calls.last_failure or error from None
        if not self._session.reported.input:  # it sends no running total of tokens, but may count those of a turn
            usage = messages.parse_usage(result.get("usage"))
            await self._charge(usage if self._session.reported.dollars is None else replace(usage, dollars=0))
        message, reason = self._progress.take_message(), result.get("stopReason")
        if failure := calls.failure_behind(message):
            raise failure
        if reason == "end_turn":
            return message
        if reason == "cancelled" and self._refusals.reasons:
            return ""
        cause = truncate_line(f"{reason!a} {message}", 500)
        raise UserError("{agent} stopped before it had finished: {cause}", agent=code(agent.name), cause=cause)

    async def _handle(self, agent: AgentConnection, request: Request) -> Json | None:
        self._execution.on_delta(ReasoningDelta(""))  # whatever the agent sends is a sign of life
        if request.method == "session/request_permission":
            return await _until_error(self._answer_permission(request.params), agent.wait_for_exit())
        if request.method == "session/update" and request.params.get("sessionId") == self._session.id:
            await self._apply(messages.parse_update(request.params))
        return None

    async def _apply(self, update: messages.Update | None) -> None:
        match update:
            case MessageChunk():
                await self._progress.add_text(update)
            case AgentCall():
                await self._progress.update_call(update)
                self._check_steps()
            case PlanStep(text):
                self._progress.show(text)
            case UsageReport(total) if not self._launcher.calls.started:
                await self._charge(reported_usage.usage_since(self._session.reported, total))
                if total != self._session.reported and total != Usage():
                    await self._save(replace(self._session, reported=total))
                await reported_usage.require_budget(self._execution)

    async def _answer_permission(self, params: Json) -> Json:
        request = messages.parse_permission_request(params)
        call = await self._progress.update_call(request.call)
        try:
            await self._permissions.authorize(call)
        except StorageError:
            raise
        except UserError as error:
            self._note_refusal(f"{truncate_line(call.title, 200)}: {error}")
            return permissions.outcome(request, is_allowed=False)
        return permissions.outcome(request, is_allowed=True)

    async def _charge(self, reported: Usage) -> None:
        launcher = self._launcher
        if not launcher.calls.started:  # otherwise the proxy has counted it
            await reported_usage.charge(self._execution, launcher.program.name, launcher.access.model, reported)

    def _check_steps(self) -> None:
        """Where the proxy sees no model calls, each prompt and each tool call counts as a step."""
        check_steps(self._execution, self._launcher.calls.started or self._prompt_count + self._progress.call_count)

    async def _wait_for_deadline(self) -> UserError:
        await asyncio.sleep(self._deadline - asyncio.get_running_loop().time())
        seconds = f"{self._execution.profile.settings.acp_timeout:g}"
        return UserError("The coding agent ran for {seconds} s, which is all that acp_timeout allows.", seconds=seconds)

    async def _save(self, session: SavedSession) -> None:
        self._session = session
        await self._launcher.state.save(session)

    def _note_refusal(self, reason: str) -> None:
        known = len(self._refusals.reasons)
        self._refusals.add(reason)
        if len(self._refusals.reasons) > known:
            self._progress.log(reason)


def _objection(execution: Execution) -> str:
    """Return why the board refused the agent's last message, if it has just done so."""
    last = execution.entries[-1]
    if isinstance(last, ToolResult) and last.failed and last.name.startswith("kanban_"):
        return f"Your last message did not end the card: {last.text}"
    return ""


async def _until_error(work: Coroutine[Any, Any, T], *stops: Coroutine[Any, Any, UserError]) -> T:
    """Return the result of `work`, unless one of `stops` first returns an error, which is then raised."""
    task, waiting = asyncio.create_task(work), [asyncio.create_task(stop) for stop in stops]
    try:
        await asyncio.wait([task, *waiting], return_when=asyncio.FIRST_COMPLETED)
        if errors := [stop.result() for stop in waiting if stop.done()]:
            raise errors[0]
        return task.result()
    finally:
        for each in (task, *waiting):
            each.cancel()
        await asyncio.gather(task, *waiting, return_exceptions=True)
