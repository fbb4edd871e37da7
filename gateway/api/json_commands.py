"""Runs commands with their arguments as a JSON object, for the dashboard and the MCP server."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, create_model

from core.base.errors import UserError
from core.base.text import lines
from core.base.validation import parse_arguments
from core.commands.command import Command, CommandContext, Reply
from core.commands.grammar import Parameter, grammar_of
from core.commands.registry import Invocation

# These parameters would let a program act under another name, or put a worker in any folder.
ALWAYS_HIDDEN = ("author", "created_by", "workspace", "branch")

_Int64 = Annotated[int, Field(gt=-(2**63), lt=2**63)]
_JsonObject = Annotated[
    dict[str, Any],
    BeforeValidator(lambda given: json.loads(given) if isinstance(given, str) else given),
    PlainSerializer(lambda given: json.dumps(given)),
]


@dataclass(frozen=True)
class JsonCommand:
    """A command as one interface offers it. The JSON schema is derived from the command's signature."""

    command: Command
    hidden: Collection[str] = ()
    required: Collection[str] = ()  # required here, though optional on the command line
    defaults: Mapping[str, object] = field(default_factory=dict)  # a hidden parameter's default cannot be changed

    @property
    def schema(self) -> dict[str, Any]:
        return self._arguments_model.model_json_schema()

    async def call(self, ctx: CommandContext, arguments: str | bytes) -> Reply:
        """Run the command. Every failure raises a `UserError`, even if the command only set an exit code."""
        given = parse_arguments(self._arguments_model, arguments).model_dump(exclude_unset=True, exclude_none=True)
        # The settings may have changed since the server started, and new secrets must be masked.
        ctx.services.profiles.refresh()
        # A client that goes away must not leave a command half done.
        reply = await ctx.services.tasks.shield(Invocation(self.command, {**self.defaults, **given}).run(ctx))
        if reply.exit_code:
            raise UserError("{causes}", causes=lines(*reply.warnings, reply.text or None))
        return reply

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        offered = [
            each for each in grammar_of(self.command).parameters if each.name not in (*ALWAYS_HIDDEN, *self.hidden)
        ]
        fields: Any = {each.name: self._field(each) for each in offered}
        return create_model(self.command.path, __config__=ConfigDict(extra="forbid"), **fields)

    def _field(self, parameter: Parameter) -> tuple[Any, Any]:
        kind: Any = parameter.kind
        if parameter.arg.metavar == "JSON":
            kind = _JsonObject
        elif parameter.kind is int:
            kind = _Int64
        if parameter.many:
            kind = Annotated[list[kind], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
        description = ": ".join(filter(None, (parameter.arg.metavar, parameter.arg.help))) or None
        if parameter.is_required or parameter.name in self.required:
            return kind, Field(description=description)
        return kind | None, Field(self.defaults.get(parameter.name, parameter.default), description=description)
