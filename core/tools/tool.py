"""Defines tools. A tool is a typed function: its signature is its schema and its docstring is its description."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from core.base.discovery import find_instances, import_in_thread
from core.base.loose_json import parse_json_object
from core.base.validation import parse_arguments
from core.guard.rights import NO_RIGHTS, Rights
from core.models.messages import Image, ToolCall
from core.models.model import ToolSpec
from core.tools.arguments import decode_strings

if TYPE_CHECKING:
    from core.guard.risks import Risk
    from core.runs.execution import Execution


class Effect(Enum):
    """What a tool does to the world, which decides how it is scheduled and recovered."""

    READ_ONLY = auto()  # may run in parallel with other calls
    REPEATABLE = auto()  # is run again after a crash, or after raising `SuspendRun`
    UNREPEATABLE = auto()  # after a crash its outcome is reported as unknown


@dataclass(frozen=True)
class ToolContext:
    """The first argument of every tool function."""

    execution: Execution
    call: ToolCall
    key: str  # identifies this call uniquely, even across restarts; a model's own ids can repeat
    rights: Rights = NO_RIGHTS  # standing grants, and what was approved for this call; set if the tool has a `risk`


@dataclass(frozen=True)
class Output:
    """A tool's result, for when a plain string is not enough."""

    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False
    final: bool = False  # ends the run, with this text as its answer


ToolFunction = Callable[..., Awaitable[str | Output]]
RiskFunction = Callable[..., Awaitable["Risk | None"]]
Condition = Callable[["Execution"], bool]


@dataclass(frozen=True)
class Tool:
    """A function that a model can call. A `UserError` that it raises goes to the model as a failed result."""

    function: ToolFunction
    toolset: str
    effect: Effect
    risk: RiskFunction | None = None  # takes the context, then those of the tool's arguments that it names
    # This and `deferred` must return the same value throughout a session, or the prompt cache misses.
    available_if: Condition | None = None
    deferred: bool | Condition = False  # its schema is sent only when the model asks for it
    restricted: bool = False  # members get it only if `roles.member` grants its toolset
    also_in: tuple[str, ...] = ()  # other toolsets that include it
    limits_own_output: bool = False  # the `tool_output` limits do not apply to it
    rare_options: tuple[str, ...] = ()  # parameters that are deferred, with the docstring's later paragraphs

    @cached_property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self._arguments_model.model_json_schema(schema_generator=_CompactSchema)
        return ToolSpec(self.name, " ".join((self.function.__doc__ or "").split()), schema)

    @cached_property
    def listing(self) -> ToolListing:
        return ToolListing(
            source=self,
            spec=self.spec,
            summary=" ".join((self.function.__doc__ or "").partition("\n\n")[0].split()),
            toolset=self.toolset,
            effect=self.effect,
            available_if=self.available_if,
            deferred=self.deferred,
            restricted=self.restricted,
            also_in=self.also_in,
            rare_options=self.rare_options,
        )

    def parse(self, arguments: str) -> dict[str, Any]:
        """Validate a call's JSON arguments, and return them as keyword arguments."""
        if parsed := parse_json_object(arguments):
            arguments = json.dumps(decode_strings(parsed, self.spec.parameters))
        return dict(parse_arguments(self._arguments_model, arguments))

    async def risk_of(self, ctx: ToolContext, arguments: dict[str, Any]) -> Risk | None:
        """Return what must be authorized before this call runs, if anything."""
        if self.risk is None:
            return None
        _, *names = inspect.signature(self.risk).parameters
        return await self.risk(ctx, **{name: arguments[name] for name in names})

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        fields: Any = {
            parameter.name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for parameter in parameters
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)


@dataclass(eq=False)
class ToolListing:
    """What it takes to offer a `Tool` to a model. A built-in tool's comes from an index, without its module."""

    source: Tool | str  # the tool, or until it is loaded, the name of its module
    spec: ToolSpec
    summary: str  # the docstring's first paragraph
    toolset: str
    effect: Effect
    available_if: Condition | None
    deferred: bool | Condition
    restricted: bool
    also_in: tuple[str, ...]
    rare_options: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def short_spec(self) -> ToolSpec:
        """The definition without its rare options."""
        schema = self.spec.parameters
        common = {name: each for name, each in schema["properties"].items() if name not in self.rare_options}
        return ToolSpec(self.name, f"{self.summary} find_tools has more options.", {**schema, "properties": common})

    def is_deferred_in(self, execution: Execution) -> bool:
        return self.deferred(execution) if callable(self.deferred) else self.deferred

    async def load(self) -> Tool:
        if isinstance(module := self.source, Tool):
            return module
        await import_in_thread(module)
        self.source = next(found for found in find_instances(module, Tool) if found.name == self.name)
        return self.source


def tool(
    *,
    toolset: str,
    effect: Effect,
    risk: RiskFunction | None = None,
    available_if: Condition | None = None,
    deferred: bool | Condition = False,
    restricted: bool = False,
    also_in: tuple[str, ...] = (),
    limits_own_output: bool = False,
    rare_options: tuple[str, ...] = (),
) -> Callable[[ToolFunction], Tool]:
    """Make a function into a `Tool`, whose fields these options set.

    Tools are discovered in the modules of plugins, and those of `core.builtin.tools` are indexed.
    """
    return lambda function: Tool(
        function, toolset, effect, risk, available_if, deferred, restricted, also_in, limits_own_output, rare_options
    )


class _CompactSchema(GenerateJsonSchema):
    """Generates schemas without titles, null types or empty defaults, because every request pays for them."""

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
