"""Commands for programs, which give their arguments as a JSON object: the web page, and agents over MCP."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, create_model

from core.base.errors import UsageError, UserError
from core.base.text import lines, plain_text
from core.commands.command import Command, CommandContext, Reply
from core.commands.grammar import Parameter, grammar_of
from core.commands.registry import Invocation

# These would let a program speak as someone else, or put a worker in any folder.
ALWAYS_HIDDEN = ("author", "created_by", "workspace", "branch")

_Int64 = Annotated[int, Field(gt=-(2**63), lt=2**63)]
_JsonObject = Annotated[
    dict[str, Any],
    BeforeValidator(lambda given: json.loads(given) if isinstance(given, str) else given),
    PlainSerializer(lambda given: json.dumps(given)),
]


@dataclass(frozen=True)
class JsonCommand:
    """A command, with the terms on which one surface offers it. The signature gives the schema."""

    command: Command
    hidden: Collection[str] = ()
    required: Collection[str] = ()  # though the command line may leave them out
    defaults: Mapping[str, object] = field(default_factory=dict)  # a withheld parameter's cannot be changed

    @property
    def schema(self) -> dict[str, Any]:
        return self._arguments_model.model_json_schema()

    async def call(self, ctx: CommandContext, arguments: str | bytes) -> Reply:
        """A failure is always a `Refusal`, even where the command would only have set an exit code."""
        try:
            given = self._arguments_model.model_validate_json(arguments).model_dump(
                exclude_unset=True, exclude_none=True
            )
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
            raise UsageError("Bad arguments. {faults}", faults="; ".join(faults)) from None
        ctx.services.profiles.refresh()  # a server outlives edits to the settings, and new secrets must be masked
        reply = await Invocation(self.command, {**self.defaults, **given}).run(ctx)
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
        kind = _JsonObject if parameter.arg.metavar == "JSON" else _Int64 if parameter.kind is int else parameter.kind
        if parameter.many:
            kind = Annotated[list[kind], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]  # type: ignore[valid-type]
        about = ": ".join(filter(None, (parameter.arg.metavar, parameter.arg.help))) or None
        if parameter.is_required or parameter.name in self.required:
            return kind, Field(description=about)
        return kind | None, Field(self.defaults.get(parameter.name, parameter.default), description=about)


def reply_json(reply: Reply) -> dict[str, object]:
    """`result` is what `--json` prints."""
    return {"result": reply.data, "warnings": [plain_text(each) for each in reply.warnings]}
