"""Merges a profile's variables, its `config.yaml` and the defaults into validated settings."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, create_model
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict
from typing_extensions import TypedDict

from adapters import PLATFORMS
from core.base.errors import ConfigError
from core.base.text import Phrase, Text, lines
from core.platforms.types import WEB
from core.settings.platforms import PlatformSettings
from core.settings.plugins import Platform
from core.settings.root import Settings
from core.settings.section import section
from core.settings.terminal import TerminalSection
from gateway.config import keys
from gateway.config.aliases import ConfigData
from gateway.config.keys import KeyPath
from gateway.config.plugins import built_in_platforms
from gateway.config.sources import ConfigFileSource, VariablesSource
from gateway.config.variables import general_variables, platform_variables


def _platforms_type(platforms: Iterable[Platform]) -> Any:
    """Build the type of the `platforms` section: each platform's settings class, under its name."""
    return TypedDict("Platforms", {platform.name: _section_type(platform) for platform in platforms})  # type: ignore[operator]


def _section_type(platform: Platform) -> Any:
    """Give a built-in platform with no settings its defaults, without building its validator."""
    if platform.name not in PLATFORMS:  # a plugin's class may reject its own defaults
        return platform.settings
    use_defaults = BeforeValidator(lambda value: platform.settings.model_construct() if value == {} else value)
    return Annotated[platform.settings, use_defaults]


_BuiltInPlatforms = _platforms_type(built_in_platforms().values())


class FileSettings(Settings, BaseSettings):
    """The core's settings, with each built-in platform's own."""

    model_config = SettingsConfigDict(extra="allow", case_sensitive=True, validate_default=False)

    platforms: _BuiltInPlatforms = section()  # type: ignore[valid-type]


@cache
def _settings_class(*platforms: Platform) -> type[FileSettings]:
    """Return the settings class for these platforms, which may include plugins' ones."""
    if tuple(platform.name for platform in platforms) == PLATFORMS:
        return FileSettings
    return create_model("FileSettings", __base__=FileSettings, platforms=(_platforms_type(platforms), section()))


def variable_keys(
    env: Mapping[str, str], platforms: Mapping[str, Platform]
) -> tuple[dict[str, KeyPath], dict[str, KeyPath]]:
    """Return the variables that override `config.yaml`, and those that it overrides, each with its key."""
    overriding: dict[str, KeyPath] = {}
    for name, platform in platforms.items():
        overriding.update(platform_variables(env, name, platform.settings.model_fields))
    return overriding, dict(general_variables(env, TerminalSection.model_fields))


def load_settings(
    config: ConfigData, env: Mapping[str, str], path: Path, platforms: Mapping[str, Platform]
) -> FileSettings:
    """Validate the settings. Raises a `ConfigError` that names each invalid key or variable."""
    overriding, fallback = variable_keys(env, platforms)
    settings_class = _settings_class(*platforms.values())
    if isinstance(sections := config.get("platforms"), dict):
        config = config | {"platforms": {name: sections.get(name, {}) for name in platforms}}
    sources = (  # strongest first
        VariablesSource(settings_class, env, overriding),
        ConfigFileSource(settings_class, config),
        VariablesSource(settings_class, env, fallback),
    )
    try:
        settings = settings_class(_build_sources=(sources, {}))  # type: ignore[call-arg]
    except ValidationError as error:
        names = {key: name for name, key in fallback.items() if keys.get(config, key) is None}
        names |= {key: name for name, key in overriding.items()}
        raise ConfigError(
            "{errors}", errors=lines(*(_format_error(detail, names, path) for detail in error.errors()))
        ) from None
    _default_web_page(settings.platforms)
    return settings


def _default_web_page(sections: dict[str, PlatformSettings]) -> None:
    """Turn the web page off if another platform is on, unless the settings say whether to serve it."""
    has_another = any(section.is_active for name, section in sections.items() if name != WEB)
    if has_another and WEB in sections and "enabled" not in sections[WEB].model_fields_set:
        sections[WEB] = sections[WEB].model_copy(update={"enabled": False})


def _format_error(error: ErrorDetails, variables: Mapping[KeyPath, str], path: Path) -> Text:
    """Describe a validation error. The value is left out, because it may be a secret."""
    key = tuple(map(str, error["loc"]))
    cause = "Expected `key: value` lines under it" if error["type"] in ("model_type", "dict_type") else error["msg"]
    cause = cause.removeprefix("Value error, ").replace("valid tuple", "list").rstrip(".")
    for length in range(len(key), 0, -1):
        if name := variables.get(key[:length]):
            return Phrase("The variable {name}: {cause}.", name=name, cause=cause)
    return Phrase("{path}: {key}: {cause}.", path=str(path), key=".".join(key), cause=cause)
