"""A tool is a typed function. Its signature is the schema and its docstring is the prompt."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from core.base.errors import UserError
from core.guard.risks import Risk
from core.models.messages import Image, ToolCall
from core.models.model import ToolSpec

if TYPE_CHECKING:
    from core.runs.execution import Execution


class Effect(Enum):
    READ_ONLY = auto()  # may run beside others
    REPEATABLE = auto()  # run again after a crash, or after raising `Wait`
    UNREPEATABLE = auto()  # after a crash its outcome is reported as unknown


@dataclass(frozen=True)
class ToolContext:
    execution: Execution
    call: ToolCall
    key: str  # names this call for good, across restarts; a model's own ids can repeat
    approved: bool = False  # an admin said yes to this call, so it runs outside the sandbox


@dataclass(frozen=True)
class Output:
    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False
    final: bool = False  # the run is done, with this text as its answer


ToolFunction = Callable[..., Awaitable[str | Output]]
RiskFunction = Callable[..., Awaitable[Risk | None]]


@dataclass(frozen=True)
class Tool:
    """The function takes a `ToolContext` first. A `Refusal` from it goes to the model as a failed result."""

    function: ToolFunction
    toolset: str
    effect: Effect
    risk: RiskFunction | None = None  # takes the context, then those of the tool's arguments that it names
    available_if: Callable[[Execution], bool] | None = (
        None  # must give one answer all session, or the prompt cache misses
    )
    deferred: bool = False  # its schema is sent only when the model asks for it
    restricted: bool = False  # members have the rest of its toolset, and this only if `roles.member` grants the toolset
    also_in: tuple[str, ...] = ()  # further toolsets that bring it
    limits_own_output: bool = False  # it bounds its own result, so `tool_output` does not apply

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self._arguments_model.model_json_schema(schema_generator=_CompactSchema)
        return ToolSpec(self.name, " ".join((self.function.__doc__ or "").split()), schema)

    def parse(self, arguments: str) -> dict[str, Any]:
        try:
            return dict(self._arguments_model.model_validate_json(arguments))
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise UserError("Bad arguments for {tool}: {faults}", tool=self.name, faults=faults) from None

    async def risk_of(self, ctx: ToolContext, arguments: dict[str, Any]) -> Risk | None:
        if self.risk is None:
            return None
        _, *names = inspect.signature(self.risk).parameters
        return await self.risk(ctx, **{name: arguments[name] for name in names})

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        fields: Any = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)


def tool(
    *,
    toolset: str,
    effect: Effect,
    risk: RiskFunction | None = None,
    available_if: Callable[[Execution], bool] | None = None,
    deferred: bool = False,
    restricted: bool = False,
    also_in: tuple[str, ...] = (),
    limits_own_output: bool = False,
) -> Callable[[ToolFunction], Tool]:
    """Tools are found by looking through the modules of `core.builtin.tools`."""
    return lambda function: Tool(
        function, toolset, effect, risk, available_if, deferred, restricted, also_in, limits_own_output
    )


class _CompactSchema(GenerateJsonSchema):
    """Every byte of a schema is paid for in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return super().default_schema(schema) if schema.get("default") else self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return {
            key: value
            for key, value in super().model_schema(schema).items()
            if key not in ("title", "additionalProperties")
        }
