"""The base class and field types of all settings. Each field's docstring goes into the reference page."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Section(BaseModel):
    """An immutable group of settings."""

    # Unknown keys are kept so that `config check` can name them.
    model_config = ConfigDict(
        frozen=True, extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _unset_empty_keys(cls, data: Any) -> Any:
        """Treat a key with no value as not set, such as a section whose lines are all commented out."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


def section() -> Any:
    """Return the default for a nested section. Using an instance would build its validator at import time."""
    return Field(default={}, validate_default=True)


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
