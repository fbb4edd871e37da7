"""Answers an agent's requests for permission, through the same approvals as Talaria's own tool calls."""

import json
import os
import posixpath
from dataclasses import replace
from functools import partial

from core.acp.messages import AgentCall, Json, PermissionRequest
from core.approvals.approvals import Approvals
from core.base.text import shorten
from core.guard.risks import FileWrite, Place, Risk, ServerCall, Shell
from core.models.messages import ToolCall
from core.runs import questions
from core.runs.execution import Execution
from core.runs.questions import Questions
from core.storage.sqlite import Tx
from core.tools.tool import ToolContext

MAX_SHOWN_LENGTH = 400  # of each argument but the command
_KEY_PREFIX = "acp:"
_ONLY_READ = ("read", "search", "think", "fetch")  # the sandbox and the proxy decide what these can reach
_START_TOOL = "acp__start"
_START_TITLE = "Start {agent}, which may not ask before it changes or deletes files in these folders"
_KINDS = (*_ONLY_READ, "edit", "delete", "move", "execute")


class PermissionRequests:
    """The guard reads each command and edit. What it has no objection to is asked about only with `asks_all`."""

    def __init__(self, execution: Execution, place: Place, *, asks_all: bool) -> None:
        self._execution, self._asks_all = execution, asks_all
        # A running process cannot be given another path, so none is asked for. The sandbox refuses such a write.
        self._place = replace(place, writable=("/",))

    async def authorize(self, call: AgentCall) -> None:
        """Return once the call may run. Raises `UserError` with the reason if it may not."""
        risks, shown = self._risks_of(call), _as_shown(call)
        was_asked = [await self._authorize(shown, risk) for risk in risks]
        is_covered = not self._asks_all and (risks or call.kind in _ONLY_READ)
        if not (is_covered or any(was_asked)):
            await self._authorize(shown, ServerCall(shown.name, declared=False))

    async def authorize_start(self, agent: str, folders: list[str]) -> None:
        """Return once the agent may start with write access to these folders. Raises `UserError` if it may not."""
        arguments = json.dumps({"title": _START_TITLE.format(agent=agent), "folders": " ".join(folders)})
        await self._authorize(ToolCall("", _START_TOOL, arguments), ServerCall(_START_TOOL, declared=False))

    async def _authorize(self, call: ToolCall, risk: Risk) -> bool:
        """Authorize one risk, and return whether a person was asked."""
        execution = self._execution
        key = _KEY_PREFIX + questions.new_id()  # an agent's own ids may repeat, and Once must not cover a second call
        await execution.services.get(Approvals).authorize_while_running(ToolContext(execution, call, key), risk)
        find_question = partial(questions.get_for_call, run_id=execution.run.id, call=key)
        return await execution.services.db.read(find_question) is not None

    def _risks_of(self, call: AgentCall) -> list[Risk]:
        """Return what the guard can analyse of a call."""
        place = self._place
        if call.kind == "execute" and (command := call.arguments.get("command")):
            directory = call.arguments.get("workdir") or call.arguments.get("cwd") or "."
            return [Shell(command, replace(place, directory=self._resolve(directory)))]
        if call.kind == "edit":
            return [FileWrite(self._resolve(path), place) for path in call.paths]
        return []

    def _resolve(self, path: str) -> str:
        return os.path.realpath(posixpath.join(self._place.workspace, path.replace("\0", "")))


def _as_shown(call: AgentCall) -> ToolCall:
    details = {"title": call.title, "paths": " ".join(call.paths), **call.arguments}
    arguments = {
        name: value if name == "command" else shorten(value, MAX_SHOWN_LENGTH, whole=None)
        for name, value in details.items()
        if value
    }
    return ToolCall(call.id, tool_name(call), json.dumps(arguments))


def tool_name(call: AgentCall) -> str:
    """Return the name under which a call is logged and granted, such as `acp__execute`."""
    return f"acp__{call.kind if call.kind in _KINDS else 'other'}"


def outcome(request: PermissionRequest, *, is_allowed: bool) -> Json:
    """Return the answer to a request. It covers one call if the agent offers that, since Talaria keeps the grants."""
    kinds = ("allow_once", "allow_always") if is_allowed else ("reject_once", "reject_always")
    if chosen := [request.options[kind] for kind in kinds if kind in request.options]:
        return {"outcome": {"outcome": "selected", "optionId": chosen[0]}}
    return {"outcome": {"outcome": "cancelled"}}


async def withdraw_unanswered(execution: Execution) -> None:
    """Close the requests of a process that has ended. Their buttons could do nothing."""

    def list_unanswered(tx: Tx) -> list[str]:
        return [call for call in questions.list_waiting_calls(tx, execution.run.id) if call.startswith(_KEY_PREFIX)]

    for call in await execution.services.db.read(list_unanswered):
        await execution.write(partial(execution.services.get(Questions).withdraw, run=execution.run, call=call))
