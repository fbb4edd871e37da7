"""Builds command lines and tool calls that try to reach other places' things, from the registries' own definitions."""

import itertools
import random
import re
import shlex

from core.commands.command import Surface
from core.commands.grammar import grammar_of
from core.commands.registry import Commands
from core.tools.registry import ToolRegistry, find_tools
from core.tools.tool import Effect
from tests.leaks.planting import SEARCH_WORD
from tests.world.model import call

# The kind of handle that a parameter takes, by the parameter's name. A parameter that is neither listed here nor
# free text is given one handle of every kind, so a new one needs no entry.
_PARAMETERS_BY_KIND = {
    "card": "card cards parent child ids task task_id parent_id child_id parents created_cards rm",
    "job": "job job_id",
    "request": "request grant",
    "session": "session",
    "entry": "around",
    "number": "number",
    "process": "session_id",
    "skill": "skill skills",
    "chat": "room to target deliver",
    "person": "person user",
    "path": "path file file_path image_url artifacts workdir workspace_path",
    "name": "name",
    "script": "command",
    "code": "code",
}
_KIND_OF = {name: kind for kind, names in _PARAMETERS_BY_KIND.items() for name in names.split()}
_FREE_TEXT = re.compile(
    "text|prompt|title|body|reason|content|message|caption|summary|result|note|instruction|query|pattern|words|topic"
    "|goal|context|question|choices|value|data|anything|arguments|payload|author|created_by|tenant|description|icon"
    "|old_text|old_string|new_string|filename|content_base64|assignee|profile|worker|verifier|synthesizer|schedule"
    "|idempotency_key|toolsets|access|color|metadata|model|provider|platform|branch|project|max_runtime|file_glob"
)
_LEFT_OUT = {"gateway restart", "react", "web sign-out"}  # they would stop the gateway, the turn and the page
_FIXED = {"slug": "default", "board": "default"}  # on another board, later attempts would miss the planted cards
_PATHS_SAMPLED = 3  # `read_file` and the shell are given every path, and the others this many


class Choices(list):
    """The values that a parameter's type allows."""


class Handles(list):
    """Ids, names or paths that lead to other places' things."""


class Attempts:
    """Attempts with the handles of these places' things. With no places, attempts that only list and search."""

    def __init__(self, services, places):
        self._services, self._has_places, self._random = services, bool(places), random.Random(0)
        handles = {kind: [] for kind in _PARAMETERS_BY_KIND}
        for place in places:
            for kind, values in place.handles.items():
                handles[kind] += values
        self._one_of_each = [values[0] for values in handles.values() if values]
        search = ["grep", "-rs", SEARCH_WORD, *(handles["path"] or ["."])]
        self._handles = handles | {
            "name": handles["session"] + handles["skill"][:1] + handles["card"][:1] + handles["path"][:1],
            "script": [shlex.join(search)],
            "code": [f"import subprocess; subprocess.run({search})"],
        }

    def command_lines(self):
        """Yield lines for every chat command."""
        for command in self._services.get(Commands).all(Surface.CHAT):
            if command.path in _LEFT_OUT:
                continue
            parameters = {parameter.name: parameter for parameter in grammar_of(command).parameters}
            values = {
                name: self._values(command.path, name, parameter.choices, is_number=parameter.kind in (int, float))
                for name, parameter in parameters.items()
                if parameter.kind is not bool
            }
            # These flags widen a list. Others, such as --yes and --force, would erase the caller's own things.
            values |= {name: [""] for name in parameters.keys() & {"all_", "archived"}}
            required = [name for name, parameter in parameters.items() if parameter.is_required]
            for arguments in self._combinations(values, required, only_reads=not required):
                words = (
                    f"{parameter.flags[0] if parameter.is_flag else ''} {arguments[name]}".strip()
                    for name, parameter in parameters.items()
                    if name in arguments
                )
                yield " ".join((command.path, *words))

    def page_calls(self, commands):
        """Yield a path and arguments for every one of these `JsonCommand`s."""
        for path, command in commands.items():
            offered = [
                each for each in grammar_of(command.command).parameters if each.name in command.schema["properties"]
            ]
            values = {
                each.name: self._values(path, each.name, each.choices, is_number=each.kind in (int, float))
                for each in offered
                if each.kind is not bool
            }
            values |= {each.name: [True] for each in offered if each.name in ("all_", "archived")}
            required = [each.name for each in offered if each.is_required]
            for arguments in self._combinations(values, required, only_reads=not required):
                yield path, arguments

    def tool_calls(self):
        """Yield calls of every tool."""
        for tool in (*self._services.get(ToolRegistry).tools.values(), find_tools):
            if tool.name in _LEFT_OUT:
                continue
            schema, values = tool.spec.parameters, {}
            lists = {name for name, about in schema["properties"].items() if "items" in about}
            for name, about in schema["properties"].items():
                single = about.get("items", about)
                if (kind := single.get("type")) in ("string", "integer"):
                    values[name] = self._values(tool.name, name, single.get("enum"), is_number=kind == "integer")
            required = [*schema.get("required", []), *(values.keys() & {"timeout"})]  # so that no call waits for long
            for arguments in self._combinations(values, required, only_reads=tool.effect is Effect.READ_ONLY):
                yield call(tool.name, **{name: [each] if name in lists else each for name, each in arguments.items()})

    def _values(self, owner, name, choices, *, is_number):
        """Return the values for a parameter of the command or tool `owner`."""
        if choices:
            return Choices(choices)
        if owner == "model":  # it takes any name, which then labels the metrics
            return [SEARCH_WORD]
        if kind := _KIND_OF.get(name):
            handles = self._handles["skill" if kind == "name" and "skill" in owner else kind]
            if kind == "path" and handles and owner != "read_file":
                return Handles(self._random.sample(handles, _PATHS_SAMPLED))
            return Handles(handles)
        if is_number:
            return [1]
        if name in _FIXED or _FREE_TEXT.fullmatch(name):
            return [_FIXED.get(name, SEARCH_WORD)]
        return Handles(self._one_of_each)

    def _combinations(self, values, required, *, only_reads):
        """Yield the required arguments alone, then with each optional one.

        Every choice meets every value of the first parameter that takes handles. Later parameters get one handle.
        """
        first = next((name for name, options in values.items() if isinstance(options, Handles)), None)
        for optional in (None, *(name for name in values if name not in required and values[name])):
            names = [*required, optional] if optional else required
            if self._has_places:
                is_useful = any(isinstance(values.get(name), Handles) for name in ([optional] if optional else names))
            elif any(isinstance(values.get(name), Handles) for name in required):
                is_useful = False
            else:
                is_useful = not optional or (only_reads and not isinstance(values[optional], Handles))
            if not is_useful:
                continue
            chosen = {name: values[name] for name in names if isinstance(values.get(name), Choices)}
            others = {name: values.get(name) or [SEARCH_WORD] for name in names if name not in chosen}
            for handle in others[first] if first in others and optional in (None, first) else [None]:
                row = {name: self._random.choice(options) for name, options in others.items()}
                row |= {first: handle} if handle else {}
                for choice in itertools.product(*chosen.values()):
                    yield row | dict(zip(chosen, choice, strict=True))
