"""Reads the fields of a form that an MCP server wants filled in, and checks the answers to them."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from core.base.errors import UserError
from core.base.text import Phrase

_TYPES = {"integer": int, "number": float, "boolean": bool}
_NUMBER_LIMITS = {"minimum": "ge", "maximum": "le"}
_TEXT_LIMITS = {"minLength": "min_length", "maxLength": "max_length"}


@dataclass(frozen=True)
class FormField:
    """One property of an elicitation's schema."""

    name: str
    schema: dict[str, Any]
    is_required: bool

    @property
    def label(self) -> str:
        title = self.schema.get("title") or self.name
        details = filter(None, (self.schema.get("description"), self.schema.get("format")))
        return " · ".join(map(str, (title, *details)))

    @property
    def takes_several(self) -> bool:
        return self.schema.get("type") == "array"

    @property
    def options(self) -> dict[str, Any]:
        """The values to choose from, by label. It is empty if the answer is free."""
        schema = self.schema.get("items", {}) if self.takes_several else self.schema
        if titled := schema.get("oneOf") or schema.get("anyOf"):
            return {str(each.get("title", each["const"])): each["const"] for each in titled if "const" in each}
        values = schema.get("enum", ())
        return dict(zip(map(str, schema.get("enumNames") or values), values, strict=False))

    def parse(self, answer: str) -> Any:
        """Return the value that an answer stands for. Raises `UserError` with what is wrong with it."""
        answer = answer.strip()
        if self.takes_several:
            words = [answer] if answer in self.options else [word.strip() for word in answer.split(",")]
            return [self._choose(word) if self.options else word for word in words]
        if self.options:
            return self._choose(answer)
        kind = _TYPES.get(str(self.schema.get("type")), str)
        keywords = _TEXT_LIMITS if kind is str else _NUMBER_LIMITS
        limits = {name: self.schema[keyword] for keyword, name in keywords.items() if keyword in self.schema}
        if kind is float:
            limits["allow_inf_nan"] = False
        try:
            return TypeAdapter(Annotated[kind, Field(**limits)]).validate_python(answer)
        except ValidationError as error:
            fault = Phrase("That answer does not fit: {cause}", cause=error.errors()[0]["msg"])
            raise UserError("{text}", text=fault) from None

    def _choose(self, word: str) -> Any:
        numbered = {str(number): value for number, value in enumerate(self.options.values(), 1)}
        named = {label.casefold(): value for label, value in self.options.items()}
        for choices, key in ((self.options, word), (numbered, word), (named, word.casefold())):
            if key in choices:
                return choices[key]
        raise UserError("{text}", text=Phrase("{answer} is not one of the choices.", answer=word))


def fields_of(schema: dict[str, Any]) -> list[FormField]:
    required = schema.get("required", ())
    return [FormField(name, each, name in required) for name, each in schema.get("properties", {}).items()]
