"""The pydantic-settings sources of a profile: its variables and its `config.yaml`.

The library's own sources read `os.environ`, but each profile in a process has its own variables.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from gateway.config import keys
from gateway.config.aliases import ConfigData
from gateway.config.keys import KeyPath


class VariablesSource(PydanticBaseSettingsSource):
    """Settings from `.env` and the environment. `variables` maps each variable's name to the key that it sets."""

    def __init__(
        self, settings_cls: type[BaseSettings], env: Mapping[str, str], variables: Mapping[str, KeyPath]
    ) -> None:
        super().__init__(settings_cls)
        self._env, self._variables = env, variables

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value = None
        for name, key in self._variables.items():
            if key[0] == field_name:
                value = keys.put(value, key[1:], _decode(self._env[name]))
        return value, field_name, False

    def __call__(self) -> ConfigData:
        fields = self.settings_cls.model_fields
        found = (self.get_field_value(field, name) for name, field in fields.items())
        return {name: value for value, name, _ in found if value is not None}


class ConfigFileSource(PydanticBaseSettingsSource):
    """Settings from a parsed `config.yaml`. Unknown keys are kept, so that `config check` can name them."""

    def __init__(self, settings_cls: type[BaseSettings], config: ConfigData) -> None:
        super().__init__(settings_cls)
        self._config: ConfigData = _without_empty_keys(config)

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self._config.get(field_name), field_name, False

    def __call__(self) -> ConfigData:
        return self._config


def _decode(text: str) -> Any:
    """Decode a JSON list or object. Any other text is left for the field's validator."""
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _without_empty_keys(value: Any) -> Any:
    """Drop the keys that have no value, which would hide the value from a weaker source."""
    if not isinstance(value, dict):
        return value
    return {key: _without_empty_keys(item) for key, item in value.items() if item is not None}
