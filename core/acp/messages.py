"""Reads what an agent sends. A part that is unknown, or has the wrong type, is taken to be absent.

The protocol is at https://agentclientprotocol.com. Its own library takes longer to import than the gateway to start.
"""

import json
import shlex
from dataclasses import dataclass, field, fields, replace
from typing import Any

from core.base.loose_json import parse_json_object
from core.base.text import replace_lone_surrogates, shorten
from core.models.messages import Usage

MAX_ID_LENGTH = 1000
MAX_FIELD_LENGTH = 16_000  # of what is kept of a tool call's title, output and each argument but its command
MAX_ITEMS = 32  # of a tool call's arguments, and of its paths
MAX_COUNT = 10**12  # a larger count of tokens or dollars is not believed

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """A call of one of the client's methods. Without an id it is a notification, and gets no answer."""

    id: int | str | None
    method: str
    params: Json


@dataclass(frozen=True)
class Response:
    """The answer to one of the client's requests. `error` is empty if it succeeded."""

    id: int | str | None
    result: Json = field(default_factory=dict)
    error: str = ""
    code: object = None


@dataclass(frozen=True)
class MessageChunk:
    """The next piece of what the agent says."""

    text: str
    message: str  # the same for all pieces of one message; empty if the agent does not tell them apart


@dataclass(frozen=True)
class AgentCall:
    """A call of one of the agent's own tools. In an update, an empty field is one that has not changed."""

    id: str
    title: str = ""
    kind: str = ""  # such as `read`, `edit` or `execute`
    status: str = ""
    arguments: dict[str, str] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    output: str = ""

    def updated(self, update: "AgentCall") -> "AgentCall":
        return replace(self, **{each.name: value for each in fields(self) if (value := getattr(update, each.name))})


@dataclass(frozen=True)
class PlanStep:
    """The step of its plan that the agent is working on."""

    text: str


@dataclass(frozen=True)
class UsageReport:
    """What the agent's session has used since it began."""

    total: Usage


@dataclass(frozen=True)
class PermissionRequest:
    call: AgentCall
    options: dict[str, str]  # the id of the first option of each kind, such as `allow_once`


Update = MessageChunk | AgentCall | PlanStep | UsageReport


def parse_line(line: bytes) -> Request | Response | None:
    """Return the JSON-RPC message on a line, or None if it is not one."""
    message = parse_json_object(line) or {}
    number = message.get("id")
    if not (number is None or (isinstance(number, int | str) and len(str(number)) <= MAX_ID_LENGTH)):
        return None
    match message:
        case {"jsonrpc": "2.0", "method": str(method)}:
            return Request(number, method, as_object(message.get("params")))
        case {"jsonrpc": "2.0", "error": dict(error)}:
            parts = (_field(error.get("message")), _field(error.get("data")))
            return Response(number, error=" ".join(filter(None, parts)) or "error", code=error.get("code"))
        case {"jsonrpc": "2.0", "result": result}:
            return Response(number, as_object(result))
    return None


def parse_update(params: Json) -> Update | None:
    """Read the parameters of `session/update`. Return None for an update that Talaria has no use for."""
    match update := as_object(params.get("update")):
        case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
            return MessageChunk(replace_lone_surrogates(text), _field(update.get("messageId")))
        case {"sessionUpdate": "tool_call" | "tool_call_update"}:
            return _parse_call(update)
        case {"sessionUpdate": "plan"}:
            steps = (entry for entry in _objects(update.get("entries")) if entry.get("status") == "in_progress")
            return next((PlanStep(_field(step.get("content"))) for step in steps), None)
        case {"sessionUpdate": "usage_update"}:
            cost = as_object(update.get("cost"))
            dollars = _number(cost.get("amount")) if cost.get("currency") == "USD" else None
            return UsageReport(replace(parse_usage(update.get("cumulativeUsage")), dollars=dollars))
    return None


def parse_permission_request(params: Json) -> PermissionRequest:
    options: dict[str, str] = {}
    for option in _objects(params.get("options")):
        match option:
            case {"kind": str(kind), "optionId": str(name)} if len(name) <= MAX_ID_LENGTH:
                options.setdefault(kind, name)
    return PermissionRequest(_parse_call(as_object(params.get("toolCall"))), options)


def parse_usage(value: object) -> Usage:
    """Read token counts. Agents differ on whether `inputTokens` includes the cache, so the total decides."""
    names = ("totalTokens", "inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "thoughtTokens")
    total, prompt, output, read, written, thought = (int(_number(as_object(value).get(name))) for name in names)
    return Usage(max(prompt, total - output), output, read, written, thought)


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _parse_call(call: Json) -> AgentCall:
    given = as_object(call.get("rawInput"))
    arguments = {_field(name): _field(value) for name, value in list(given.items())[:MAX_ITEMS]}
    match given.get("command"):  # it stays whole, because the guard must read all of it
        case str(command):
            arguments["command"] = replace_lone_surrogates(command)
        case list(words) if all(isinstance(word, str) for word in words):
            arguments["command"] = replace_lone_surrogates(shlex.join(words))
    texts = (as_object(item.get("content")).get("text") for item in _objects(call.get("content")))
    return AgentCall(
        id=_field(call.get("toolCallId")),
        title=_field(call.get("title")),
        kind=_field(call.get("kind")),
        status=_field(call.get("status")),
        arguments=arguments,
        paths=tuple(_field(place.get("path")) for place in _objects(call.get("locations"))[:MAX_ITEMS]),
        output=_field("\n".join(text for text in texts if isinstance(text, str)) or call.get("rawOutput")),
    )


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _field(value: object) -> str:
    """Return a value as text of a bounded length, which can be stored."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return replace_lone_surrogates(shorten(text, MAX_FIELD_LENGTH, whole=None))


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and 0 <= value <= MAX_COUNT else 0
