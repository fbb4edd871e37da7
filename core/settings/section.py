"""What every group of settings shares. Each field has a docstring, from which the reference page is made."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Section(BaseModel):
    # Unknown keys are kept so that `config check` can name them.
    model_config = ConfigDict(
        frozen=True, extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _unset_empty_keys(cls, data: Any) -> Any:
        """A key with nothing after it, such as a section whose lines are all commented out, is not set."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


def section() -> Any:
    """The default for a nested section. An instance would build that section's validator at import."""
    return Field(default={}, validate_default=True)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.replace("，", ",").split(",") if item.strip()]
    return [value] if isinstance(value, int) and not isinstance(value, bool) else value


def _as_keyword(value: Any) -> Any:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value.strip().lower() if isinstance(value, str) else value


NameList = Annotated[tuple[str, ...], BeforeValidator(_as_list)]  # a list, or one string with commas
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)  # for items that hold commas
Keyword = BeforeValidator(_as_keyword)  # for a `Literal` mode: YAML reads a bare `off` as false
