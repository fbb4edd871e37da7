"""Rewrites Hermes's older and alternative keys as Talaria's canonical ones.

A value of the wrong shape is left as it is, so that validation reports it.
"""

from collections.abc import Mapping
from typing import Any

from adapters import PLATFORMS
from core.platforms.types import WEB

ConfigData = dict[str, Any]

_PLATFORM_KEY_ALIASES = {
    "bot_token": "token",
    "allowed_users": "allow_from",
    "group_allowed_users": "group_allow_from",
    "allowed_chats": "allowed_channels",
    "free_response_chats": "free_response_channels",
    "strict_mention": "thread_require_mention",
}
_ALIASES_ON_ONE_PLATFORM = {
    "matrix": {
        "access_token": "token",
        "homeserver": "base_url",
        "allowed_rooms": "allowed_channels",
        "free_response_rooms": "free_response_channels",
        "home_room": "home_channel",
        "home_room_name": "home_channel_name",
        "home_room_thread_id": "home_channel_thread_id",
    }
}
_PROVIDER_KEY_ALIASES = {
    "api": "base_url",
    "url": "base_url",
    "default_model": "model",
    "transport": "api_mode",
    "api_key_env": "key_env",
}
_PRESET_KEYS = (
    "description",
    "reference_models",
    "aggregator",
    "reference_max_tokens",
    "reference_temperature",
    "aggregator_temperature",
    "fanout",
    "straggler_seconds",
    "enabled",
    "max_tokens",
)


def normalize_aliases(config: ConfigData) -> ConfigData:
    """Rewrite every alias in `config` as its canonical key. Changes `config` in place and returns it."""
    for step in (
        _normalize_gateway,
        _normalize_platforms,
        _normalize_webhook,
        _normalize_model,
        _normalize_providers,
        _normalize_moa,
        _normalize_personalities,
        _normalize_display,
        _normalize_kanban,
    ):
        step(config)
    return config


def key_aliases(platform: str) -> dict[str, str]:
    """Return the canonical key for each other name that a platform's keys and variables have."""
    return _PLATFORM_KEY_ALIASES | _ALIASES_ON_ONE_PLATFORM.get(platform, {})


def plugin_names(config: ConfigData) -> list[str]:
    """Read `plugins.load` before validation, because plugins add to the settings that are validated."""
    section = config.get("plugins")
    value = section.get("load") if isinstance(section, dict) else None
    return [name for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)]


def deep_merge(lower: Any, higher: Any) -> Any:
    """Merge two values, key by key if both are mappings. `higher` wins unless it is None."""
    if isinstance(lower, dict) and isinstance(higher, dict):
        return lower | {key: deep_merge(lower.get(key), value) for key, value in higher.items()}
    return lower if higher is None else higher


def _rename(section: Any, names: Mapping[str, str]) -> None:
    """Rename keys of a section. If the old and the new key are both present, the new one wins."""
    if isinstance(section, dict):
        for old in [key for key in section if key in names]:
            section[names[old]] = deep_merge(section.pop(old), section.get(names[old]))


def _pop(section: Any, key: str) -> Any:
    return section.pop(key, None) if isinstance(section, dict) else None


def _set_defaults(config: ConfigData, values: ConfigData) -> None:
    """Add `values` to `config`, without overwriting anything that it already has."""
    config.update(deep_merge({key: value for key, value in values.items() if value is not None}, config))


def _normalize_gateway(config: ConfigData) -> None:
    """Move the keys under `gateway` to the top level."""
    if isinstance(config.get("gateway"), dict):
        _set_defaults(config, config.pop("gateway"))


def _normalize_platforms(config: ConfigData) -> None:
    """Merge `platforms.P.extra`, `platforms.P` and the top-level `P`. A later one wins."""
    sections = config.get("platforms") or {}
    if not isinstance(sections, dict):
        return
    known = dict.fromkeys([*PLATFORMS, *(name for name in plugin_names(config) if name in sections)])
    # Sections of unknown platforms move to the top level, where `config check` reports them as unknown keys.
    _set_defaults(config, {name: section for name, section in sections.items() if name not in known})
    config["platforms"] = {}
    for name in known:
        section: Any = None
        top_level = config.pop(name, None) if name in PLATFORMS and name != WEB else None  # `web` is the search
        for layer in (_pop(sections.get(name), "extra"), sections.get(name), top_level):
            _rename(layer, key_aliases(name))
            section = deep_merge(section, layer)
        if isinstance(section, dict) and isinstance(section.get("home_channel"), str | int):
            section["home_channel"] = {"chat_id": section["home_channel"]} if section["home_channel"] else None
        config["platforms"][name] = {} if section is None else section


def _normalize_webhook(config: ConfigData) -> None:
    """Merge `extra` into `webhook`. `platforms.webhook` has moved there, because it is not a chat platform."""
    if isinstance(section := config.get("webhook"), dict) and isinstance(section.get("extra"), dict):
        _set_defaults(section, section.pop("extra"))


def _normalize_model(config: ConfigData) -> None:
    if isinstance(config.get("model"), str):
        config["model"] = {"default": config["model"]}
    _rename(config.get("model"), {"model": "default"})
    if (fallback := config.pop("fallback_model", None)) and not config.get("fallback_providers"):
        config["fallback_providers"] = fallback if isinstance(fallback, list) else [fallback]


def _normalize_providers(config: ConfigData) -> None:
    """Turn the list `custom_providers` into entries of `providers`."""
    listed = config.get("custom_providers") or []
    if isinstance(listed, list) and all(isinstance(entry, dict) and entry.get("name") for entry in listed):
        config.pop("custom_providers", None)
        _set_defaults(config, {"providers": {str(entry["name"]): entry for entry in listed} or None})
    if isinstance(config.get("providers"), dict):
        for provider in config["providers"].values():
            _pop(provider, "name")
            _rename(provider, _PROVIDER_KEY_ALIASES)


def _normalize_moa(config: ConfigData) -> None:
    """Turn preset keys directly under `moa` into the preset `default`.

    If there are `presets` too, those keys are only Hermes's copy of one, and are dropped.
    """
    if isinstance(moa := config.get("moa"), dict):
        flat = {key: moa.pop(key) for key in _PRESET_KEYS if key in moa}
        if not moa.get("presets") and (flat.get("reference_models") or flat.get("aggregator")):
            moa["presets"] = {"default": flat}


def _normalize_personalities(config: ConfigData) -> None:
    _set_defaults(config, {"personalities": _pop(config.get("agent"), "personalities")})


def _normalize_display(config: ConfigData) -> None:
    if isinstance(overrides := _pop(config.get("display"), "tool_progress_overrides"), dict):
        platforms = {name: {"tool_progress": mode} for name, mode in overrides.items()}
        _set_defaults(config["display"], {"platforms": platforms})


def _normalize_kanban(config: ConfigData) -> None:
    """Move the board's keys from the top level and from `delegation` to `kanban`."""
    for section in (config, config.get("delegation")):
        found = {key: value for key in ("auto_decompose", "failure_limit") if (value := _pop(section, key)) is not None}
        _set_defaults(config, {"kanban": found or None})
