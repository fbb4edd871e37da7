"""The base class and field types of all settings. Each field's docstring goes into the reference page."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema, core_schema


class Section(BaseModel):
    """An immutable group of settings. Its validator is built when it is first given a value."""

    # Unknown keys are kept so that `config check` can name them.
    model_config = ConfigDict(
        frozen=True, extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _unset_empty_keys(cls, data: Any) -> Any:
        """Treat a key with no value as not set, such as a section whose lines are all commented out."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        """As another model's field, call this class's own validator, which pydantic would otherwise build in place."""
        if handler.field_name is None:
            return handler(source)
        serialization = core_schema.plain_serializer_function_ser_schema(cls._dump, info_arg=True)
        return core_schema.no_info_plain_validator_function(cls._validate, serialization=serialization)

    @classmethod
    def _validate(cls, value: Any) -> Self:
        return value if isinstance(value, cls) else cls.model_validate(value)

    @classmethod
    def _dump(cls, value: Self, info: core_schema.SerializationInfo) -> Any:
        return cls.__pydantic_serializer__.to_python(
            value, mode=info.mode, exclude_unset=info.exclude_unset, exclude_defaults=info.exclude_defaults
        )


def section(kind: type[Section] | None = None) -> Any:
    """Return the default for a nested section of this class, or else for a mapping. It builds no validator."""
    return Field(default_factory=lambda: kind.model_construct()) if kind else Field(default={}, validate_default=True)


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.replace("，", ",").split(",") if item.strip()]
    return [value] if isinstance(value, int) and not isinstance(value, bool) else value


def _as_keyword(value: Any) -> Any:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value.strip().lower() if isinstance(value, str) else value


NameList = Annotated[tuple[str, ...], BeforeValidator(as_list)]  # a list, or one string with commas
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)  # for items that hold commas
Keyword = BeforeValidator(_as_keyword)  # for a `Literal` mode: YAML reads a bare `off` as false
