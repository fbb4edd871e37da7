"""`config check`: finds keys and variables that will not have the effect that their author expects."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from core.base.text import Phrase, Text, code
from core.models import cloud
from core.models.providers import PROVIDERS
from core.platforms.types import CONSOLE
from core.settings.profiles import Profile
from gateway.config import files, key_locations, keys, schema
from gateway.config.aliases import ConfigData, key_aliases, normalize_aliases
from gateway.config.diagnostic import Diagnostic, unknown_key, unsupported_key
from gateway.config.ineffective import find_ineffective_values, surface_names
from gateway.config.keys import KeyPath
from gateway.config.loader import variable_keys
from gateway.config.variables import GENERAL_VARIABLES

MAX_SUGGESTIONS = 200  # each suggestion searches every key

_BY_PLATFORM = ("platforms", "platform_toolsets", "platform_disabled")
# Hermes's keys whose value is fixed in Talaria. They are reported only if set to another value.
_FIXED_VALUES: dict[KeyPath, object] = {
    ("security", "redact_secrets"): True,
    ("skills", "inline_shell"): False,
    ("compression", "abort_on_summary_failure"): True,
    ("auxiliary", "moa_aggregator", "provider"): "auto",
    ("auxiliary", "moa_reference", "provider"): "auto",
    ("moa", "presets", schema.ANY_NAME, "max_tokens"): 4096,  # Hermes writes it into each preset
}


def check_profile(profile: Profile) -> list[Diagnostic]:
    """Return every diagnostic for a profile's `config.yaml` and `.env`."""
    written = files.read_yaml(profile.home.config_file)
    config = normalize_aliases(files.expand_variables(written, profile.env))
    file_variables = files.read_env(profile.home.env_file)
    locations = key_locations.KeyLocations(written)
    unknown_keys = [
        diagnose_unknown_key(profile, key, locations.written_key(key), suggest=count < MAX_SUGGESTIONS)
        for count, key in enumerate(_unknown_keys(config, schema.root_of(profile), (), surface_names(profile)))
    ]
    return [
        *unknown_keys,
        *_unknown_variables(profile, file_variables, written),
        *find_ineffective_values(profile),
        *_conflicts(profile, config, locations),
        *_unset_references(config, locations),
    ]


def diagnose_unknown_key(profile: Profile, key: KeyPath, written_key: KeyPath, *, suggest: bool = True) -> Diagnostic:
    """Explain a key that Talaria does not have. `written_key` is how the file spells it."""
    name, root = keys.to_dotted(written_key), schema.root_of(profile)
    # The index of the first part of the key that is unknown.
    depth = next((depth for depth in range(len(key)) if not schema.find(key[: depth + 1], root)), len(key) - 1)
    if key[:2] == ("moa", "presets") and key[3:] == ("max_tokens",):
        return Diagnostic("unsupported", name, Phrase("{key} caps nothing. Use reference_max_tokens.", key=code(name)))
    if key[:2] == ("plugins", "enabled"):
        text = Phrase(
            "{key} names Hermes's plugins, which Talaria cannot run. Name Talaria's in {own}.",
            key=code(name),
            own=code("plugins.load"),
        )
        return Diagnostic("unsupported", name, text)
    if key in _FIXED_VALUES:
        text = Phrase(
            "{key} is always {value} in Talaria.", key=code(name), value=code(str(_FIXED_VALUES[key]).lower())
        )
        return Diagnostic("unsupported", name, text)
    if key[: depth + 1] in _hermes_keys():
        return unsupported_key(name)
    return unknown_key(name, _suggest_key(profile, key, depth) if suggest else "")


def _unknown_keys(data: Any, setting: schema.Setting, key: KeyPath, surfaces: tuple[str, ...]) -> Iterator[KeyPath]:
    """Yield the keys in `data` that `setting` does not have, unless they are empty or set to their fixed value."""
    if isinstance(data, dict):  # a mapping may be given in place of a list with one item
        setting = setting.children.get(schema.ANY_INDEX, setting)
    elif schema.ANY_INDEX not in setting.children:
        return
    is_by_platform = bool(key) and key[-1] in _BY_PLATFORM
    platform_names = (*surfaces, CONSOLE) if key[:1] == ("display",) else surfaces
    for name, value in keys.children(data).items():
        child = setting.child(name)
        if child is None or (is_by_platform and name not in platform_names):
            harmless_values: tuple[object, ...] = (None, "", {}, [], _FIXED_VALUES.get((*setting.key, name)))
            if value not in harmless_values and name != "_config_version":
                yield *key, name
        elif child.children:
            yield from _unknown_keys(value, child, (*key, name), surfaces)


def _suggest_key(profile: Profile, key: KeyPath, depth: int) -> str:
    """Suggest the closest name for the part at `depth`, else the same name in another section."""
    parent = schema.find(key[:depth], schema.root_of(profile)) or schema.ROOT
    names = list(parent.children)
    if depth == 0 or key[depth - 1] in _BY_PLATFORM:
        names += profile.platforms
    if depth == 2 and key[0] == "platforms":
        names += key_aliases(key[1])
    if matches := get_close_matches(key[depth].lower()[:100], names, n=1, cutoff=0.8):
        return keys.to_dotted((*key[:depth], matches[0], *key[depth + 1 :]))
    return next((keys.to_dotted(other) for other in _all_keys() if other[-1] == key[-1]), "")


@cache
def _all_keys() -> list[KeyPath]:
    return sorted((setting.key for setting in schema.ROOT.walk()), key=len)


@cache
def _hermes_keys() -> set[KeyPath]:
    """Return the keys that Hermes has and Talaria lacks."""
    _, *rows = Path(__file__).with_name("hermes_keys.txt").read_text().splitlines()
    sections = (row.split(":") for row in rows)
    return {(*filter(None, section.split(".")), name) for section, names in sections for name in names.split()}


def _unknown_variables(
    profile: Profile, file_variables: Mapping[str, str], written: ConfigData
) -> Iterator[Diagnostic]:
    """Report unknown variables in `.env` whose names look like Talaria's or Hermes's.

    Other names are not reported, because `.env` may hold any variable for tools.
    """
    overriding, fallback = variable_keys(file_variables, profile.platforms)
    mentioned = repr(written)
    known = known_variables(profile)
    for name in file_variables:
        if name in overriding or name in fallback or name in known or name in mentioned:
            continue
        prefix, _, option = name.lower().partition("_")
        is_ours = prefix in (*profile.platforms, "gateway", "terminal", "session", "talaria")
        matches = get_close_matches(name.upper()[:100], known, n=1, cutoff=0.9 if is_ours else 0.93)
        is_for_other_platform = (prefix,) in _hermes_keys() and name.endswith(("_ENABLED", "_ALLOWED_USERS"))
        if ("platforms", prefix, option) in _hermes_keys():
            yield unsupported_key(name)
        elif matches or is_ours:
            yield unknown_key(name, matches[0] if matches else "")
        elif prefix == "hermes" or is_for_other_platform:
            yield unsupported_key(name)


def known_variables(profile: Profile) -> list[str]:
    """Return the names of the variables that Talaria reads, apart from `TERMINAL_*`."""
    names = [
        name for provider in PROVIDERS.values() for name in (*provider.key_variables, provider.url_variable) if name
    ]
    for platform in profile.platforms.values():
        options = (*platform.settings.model_fields, *key_aliases(platform.name))
        names += [f"{platform.name}_{option}".upper() for option in options]
    return [
        *names,
        *cloud.VARIABLES,
        *GENERAL_VARIABLES,
        "TALARIA_KANBAN_CLAIM_TTL_SECONDS",
        "HERMES_KANBAN_CLAIM_TTL_SECONDS",
    ]


def _conflicts(profile: Profile, config: ConfigData, locations: key_locations.KeyLocations) -> Iterator[Diagnostic]:
    """Report settings that get different values from a variable and a key, or from two aliases of a key."""
    overriding, fallback = variable_keys(profile.env, profile.platforms)
    for variable, key in (overriding | fallback).items():
        value = keys.get(config, key)
        if value is not None and _comparable_words(profile.env[variable]) != _comparable_words(value):
            written_key = keys.to_dotted(locations.written_key(key))
            winner, loser = (variable, written_key) if variable in overriding else (written_key, variable)
            yield Diagnostic("conflict", variable, _override_message(winner, loser))
    for overridden_key, key in locations.overridden_keys():
        winner, loser = keys.to_dotted(locations.written_key(key)), keys.to_dotted(overridden_key)
        yield Diagnostic("conflict", loser, _override_message(winner, loser))


def _override_message(winner: str, loser: str) -> Text:
    return Phrase("{winner} overrides {loser}.", winner=code(winner), loser=code(loser))


def _comparable_words(value: Any) -> set[str]:
    """Split a value into words, so that its YAML form can be compared with its form as a variable."""
    return set(re.findall(r"[^\s,'\"\[\]]+", str(value).lower()))


def _unset_references(config: ConfigData, locations: key_locations.KeyLocations) -> Iterator[Diagnostic]:
    """Report each `${NAME}` whose variable is not set."""
    for key, value in keys.leaves(config):
        if not isinstance(value, str) or key[0] == "quick_commands":  # there the shell expands variables
            continue
        for name in files.VARIABLE_REFERENCE.findall(value):
            written_key = keys.to_dotted(locations.written_key(key))
            text = Phrase("{key} uses {name}, which is not set.", key=code(written_key), name=name)
            yield Diagnostic("unset", written_key, text)
