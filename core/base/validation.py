"""Validates the JSON arguments that a model, the web page or another program sends."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from core.base.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)


def parse_arguments(model: type[Model], data: str | bytes) -> Model:
    """Return `data` as an instance of `model`. The error names each bad field, and quotes no value."""
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
        raise UsageError("Bad arguments. {problems}", problems="; ".join(problems)) from None
