"""What a home's files say that will not have the effect that their owner expects."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from core.base.text import Phrase, Text, code
from core.models.providers import PROVIDERS
from core.platforms.types import CONSOLE
from core.settings.profiles import Profile
from gateway.config import files, key_locations, keys, schema
from gateway.config.aliases import PLATFORM_KEY_ALIASES, ConfigData, normalize_aliases
from gateway.config.diagnostic import Diagnostic, unknown_key, unsupported_key
from gateway.config.ineffective import find_ineffective_values, surface_names
from gateway.config.keys import KeyPath
from gateway.config.loader import variable_keys
from gateway.config.variables import GENERAL_VARIABLES

MAX_SUGGESTIONS = 200  # each is a search through every key

_BY_PLATFORM = ("platforms", "platform_toolsets", "platform_disabled")
# Hermes's keys whose value is fixed in Talaria. Only another value is worth a remark.
_FIXED_VALUES: dict[KeyPath, object] = {
    ("security", "redact_secrets"): True,
    ("skills", "inline_shell"): False,
    ("compression", "abort_on_summary_failure"): True,
    ("auxiliary", "moa_aggregator", "provider"): "auto",
    ("auxiliary", "moa_reference", "provider"): "auto",
    ("moa", "presets", schema.ANY_NAME, "max_tokens"): 4096,  # Hermes writes it into each preset
}


def check_profile(profile: Profile) -> list[Diagnostic]:
    written = files.read_yaml(profile.home.config_file)
    config = normalize_aliases(files.expand_variables(written, profile.env))
    own = files.read_env(profile.home.env_file)
    as_written = key_locations.KeyLocations(written)
    strays = [
        diagnose_unknown_key(profile, key, as_written.written_key(key), suggest=count < MAX_SUGGESTIONS)
        for count, key in enumerate(_unknown_keys(config, schema.root_of(profile), (), surface_names(profile)))
    ]
    return [
        *strays,
        *_unknown_variables(profile, own, written),
        *find_ineffective_values(profile),
        *_conflicts(profile, config, as_written),
        *_unset_references(config, as_written),
    ]


def diagnose_unknown_key(profile: Profile, key: KeyPath, as_written: KeyPath, *, suggest: bool = True) -> Diagnostic:
    """About a key that Talaria does not have."""
    name, root = keys.to_dotted(as_written), schema.root_of(profile)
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
        fixed = Phrase(
            "{key} is always {value} in Talaria.", key=code(name), value=code(str(_FIXED_VALUES[key]).lower())
        )
        return Diagnostic("unsupported", name, fixed)
    if key[: depth + 1] in _hermes_keys():
        return unsupported_key(name)
    return unknown_key(name, _suggest_key(profile, key, depth) if suggest else "")


def _unknown_keys(data: Any, setting: schema.Setting, key: KeyPath, surfaces: tuple[str, ...]) -> Iterator[KeyPath]:
    if isinstance(data, dict):  # it may stand for a list of one
        setting = setting.children.get(schema.ANY_INDEX, setting)
    elif schema.ANY_INDEX not in setting.children:
        return
    for name, value in keys.children(data).items():
        child, known = setting.child(name), (*surfaces, CONSOLE) if key[:1] == ("display",) else surfaces
        if child is None or (key and key[-1] in _BY_PLATFORM and name not in known):
            if value not in (None, "", {}, [], _FIXED_VALUES.get((*setting.key, name))) and name != "_config_version":
                yield *key, name
        elif child.children:
            yield from _unknown_keys(value, child, (*key, name), surfaces)


def _suggest_key(profile: Profile, key: KeyPath, depth: int) -> str:
    """The nearest spelling of the part at `depth`, else the same name in another section."""
    parent = schema.find(key[:depth], schema.root_of(profile)) or schema.ROOT
    names = [*parent.children, *(profile.platforms if not depth or key[depth - 1] in _BY_PLATFORM else ())]
    names += PLATFORM_KEY_ALIASES if depth == 2 and key[0] == "platforms" else ()
    if near := get_close_matches(key[depth].lower()[:100], names, n=1, cutoff=0.8):
        return keys.to_dotted((*key[:depth], near[0], *key[depth + 1 :]))
    return next((keys.to_dotted(each) for each in _all_keys() if each[-1] == key[-1]), "")


@cache
def _all_keys() -> list[KeyPath]:
    return sorted((setting.key for setting in schema.ROOT.walk()), key=len)


@cache
def _hermes_keys() -> set[KeyPath]:
    _, *rows = Path(__file__).with_name("hermes_keys.txt").read_text().splitlines()
    sections = (row.split(":") for row in rows)
    return {(*filter(None, section.split(".")), name) for section, names in sections for name in names.split()}


def _unknown_variables(profile: Profile, own: Mapping[str, str], written: ConfigData) -> Iterator[Diagnostic]:
    """`.env` may hold anything for tools, so only names that look like Talaria's own are judged."""
    over, under = variable_keys(own, profile.platforms)
    mentioned = repr(written)
    known = known_variables(profile)
    for name in own:
        if name in over or name in under or name in known or name in mentioned:
            continue
        family = name.partition("_")[0].lower()
        is_ours = family in (*profile.platforms, "gateway", "terminal", "session", "talaria")
        near = get_close_matches(name.upper()[:100], known, n=1, cutoff=0.9 if is_ours else 0.93)
        is_other_platforms = (family,) in _hermes_keys() and name.endswith(("_ENABLED", "_ALLOWED_USERS"))
        if near or is_ours:
            yield unknown_key(name, near[0] if near else "")
        elif family == "hermes" or is_other_platforms:
            yield unsupported_key(name)


def known_variables(profile: Profile) -> list[str]:
    names = [name for each in PROVIDERS.values() for name in (*each.key_variables, each.url_variable) if name]
    for platform in profile.platforms.values():
        names += [
            f"{platform.name}_{option}".upper() for option in (*platform.settings.model_fields, *PLATFORM_KEY_ALIASES)
        ]
    return [*names, *GENERAL_VARIABLES, "TALARIA_KANBAN_CLAIM_TTL_SECONDS", "HERMES_KANBAN_CLAIM_TTL_SECONDS"]


def _conflicts(profile: Profile, config: ConfigData, as_written: key_locations.KeyLocations) -> Iterator[Diagnostic]:
    over, under = variable_keys(profile.env, profile.platforms)
    twins = {name: key for name, key in (over | under).items() if keys.get(config, key) is not None}
    for name, key in twins.items():
        if _comparable_words(profile.env[name]) != _comparable_words(keys.get(config, key)):
            twin = keys.to_dotted(as_written.written_key(key))
            yield Diagnostic(
                "conflict", name, _override_message(name, twin) if name in over else _override_message(twin, name)
            )
    for hidden, key in as_written.overridden_keys():
        yield Diagnostic(
            "conflict",
            keys.to_dotted(hidden),
            _override_message(keys.to_dotted(as_written.written_key(key)), keys.to_dotted(hidden)),
        )


def _override_message(winner: str, loser: str) -> Text:
    return Phrase("{winner} overrides {loser}.", winner=code(winner), loser=code(loser))


def _comparable_words(value: Any) -> set[str]:
    """What a value says, whether it was written as YAML or as a variable."""
    return set(re.findall(r"[^\s,'\"\[\]]+", str(value).lower()))


def _unset_references(config: ConfigData, as_written: key_locations.KeyLocations) -> Iterator[Diagnostic]:
    for key, value in keys.leaves(config):
        is_shell = key[0] == "quick_commands"  # there the shell fills it in
        for name in files.VARIABLE_REFERENCE.findall(value) if isinstance(value, str) and not is_shell else ():
            place = keys.to_dotted(as_written.written_key(key))
            yield Diagnostic("unset", place, Phrase("{key} uses {name}, which is not set.", key=code(place), name=name))
