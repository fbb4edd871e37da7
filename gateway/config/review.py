"""What a home's files say that will not have the effect that their owner expects."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from core.chat.vocabulary import CONSOLE
from core.models.providers import PROVIDERS
from core.settings.profiles import Profile
from core.text import Phrase, Text, code
from gateway.config import files, keys, origins, schema
from gateway.config.idle_values import idle_values, surface_names
from gateway.config.keys import Key
from gateway.config.layers import variable_keys
from gateway.config.remark import Remark, unknown, unsupported
from gateway.config.spellings import PLATFORM_KEYS, Data, respell
from gateway.config.variables import GENERAL

MOST_SUGGESTIONS = 200  # each is a search through every key

_BY_PLATFORM = ("platforms", "platform_toolsets", "platform_disabled")
# Hermes's keys whose value is fixed in Talaria. Only another value is worth a remark.
_FIXED: dict[Key, object] = {
    ("security", "redact_secrets"): True,
    ("skills", "inline_shell"): False,
    ("compression", "abort_on_summary_failure"): True,
    ("auxiliary", "moa_aggregator", "provider"): "auto",
    ("auxiliary", "moa_reference", "provider"): "auto",
    ("moa", "presets", schema.ANY_NAME, "max_tokens"): 4096,  # Hermes writes it into each preset
}


def remarks(profile: Profile) -> list[Remark]:
    written = files.as_written(profile.home.config_file)
    config = respell(files.expand(written, profile.env))
    own = files.variables_in(profile.home.env_file)
    as_written = origins.Spellings(written)
    strays = [
        stray(profile, key, as_written.of(key), suggest=count < MOST_SUGGESTIONS)
        for count, key in enumerate(_strays(config, schema.root_of(profile), (), surface_names(profile)))
    ]
    return [
        *strays,
        *_stray_variables(profile, own, written),
        *idle_values(profile),
        *_conflicts(profile, config, as_written),
        *_unset(config, as_written),
    ]


def stray(profile: Profile, key: Key, as_written: Key, *, suggest: bool = True) -> Remark:
    """About a key that Talaria does not have."""
    name, root = keys.dotted(as_written), schema.root_of(profile)
    depth = next((depth for depth in range(len(key)) if not schema.find(key[: depth + 1], root)), len(key) - 1)
    if key[:2] == ("moa", "presets") and key[3:] == ("max_tokens",):
        return Remark("unsupported", name, Phrase("{key} caps nothing. Use reference_max_tokens.", key=code(name)))
    if key[:2] == ("plugins", "enabled"):
        text = Phrase(
            "{key} names Hermes's plugins, which Talaria cannot run. Name Talaria's in {own}.",
            key=code(name),
            own=code("plugins.load"),
        )
        return Remark("unsupported", name, text)
    if key in _FIXED:
        fixed = Phrase("{key} is always {value} in Talaria.", key=code(name), value=code(str(_FIXED[key]).lower()))
        return Remark("unsupported", name, fixed)
    if key[: depth + 1] in _hermes_keys():
        return unsupported(name)
    return unknown(name, _meant(profile, key, depth) if suggest else "")


def _strays(data: Any, setting: schema.Setting, key: Key, surfaces: tuple[str, ...]) -> Iterator[Key]:
    if isinstance(data, dict):  # it may stand for a list of one
        setting = setting.children.get(schema.ANY_INDEX, setting)
    elif schema.ANY_INDEX not in setting.children:
        return
    for name, value in keys.children(data).items():
        child, known = setting.child(name), (*surfaces, CONSOLE) if key[:1] == ("display",) else surfaces
        if child is None or (key and key[-1] in _BY_PLATFORM and name not in known):
            if value not in (None, "", {}, [], _FIXED.get((*setting.key, name))) and name != "_config_version":
                yield *key, name
        elif child.children:
            yield from _strays(value, child, (*key, name), surfaces)


def _meant(profile: Profile, key: Key, depth: int) -> str:
    """The nearest spelling of the part at `depth`, else the same name in another section."""
    parent = schema.find(key[:depth], schema.root_of(profile)) or schema.ROOT
    names = [*parent.children, *(profile.platforms if not depth or key[depth - 1] in _BY_PLATFORM else ())]
    names += PLATFORM_KEYS if depth == 2 and key[0] == "platforms" else ()
    if near := get_close_matches(key[depth].lower()[:100], names, n=1, cutoff=0.8):
        return keys.dotted((*key[:depth], near[0], *key[depth + 1 :]))
    return next((keys.dotted(each) for each in _all_keys() if each[-1] == key[-1]), "")


@cache
def _all_keys() -> list[Key]:
    return sorted((setting.key for setting in schema.ROOT.walk()), key=len)


@cache
def _hermes_keys() -> set[Key]:
    _, *rows = Path(__file__).with_name("hermes_keys.txt").read_text().splitlines()
    sections = (row.split(":") for row in rows)
    return {(*filter(None, section.split(".")), name) for section, names in sections for name in names.split()}


def _stray_variables(profile: Profile, own: Mapping[str, str], written: Data) -> Iterator[Remark]:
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
            yield unknown(name, near[0] if near else "")
        elif family == "hermes" or is_other_platforms:
            yield unsupported(name)


def known_variables(profile: Profile) -> list[str]:
    names = [name for each in PROVIDERS.values() for name in (*each.key_variables, each.url_variable) if name]
    for platform in profile.platforms.values():
        names += [f"{platform.name}_{option}".upper() for option in (*platform.settings.model_fields, *PLATFORM_KEYS)]
    return [*names, *GENERAL, "TALARIA_KANBAN_CLAIM_TTL_SECONDS", "HERMES_KANBAN_CLAIM_TTL_SECONDS"]


def _conflicts(profile: Profile, config: Data, as_written: origins.Spellings) -> Iterator[Remark]:
    over, under = variable_keys(profile.env, profile.platforms)
    twins = {name: key for name, key in (over | under).items() if keys.get(config, key) is not None}
    for name, key in twins.items():
        if _words(profile.env[name]) != _words(keys.get(config, key)):
            twin = keys.dotted(as_written.of(key))
            yield Remark("conflict", name, _overrides(name, twin) if name in over else _overrides(twin, name))
    for hidden, key in as_written.overridden():
        yield Remark("conflict", keys.dotted(hidden), _overrides(keys.dotted(as_written.of(key)), keys.dotted(hidden)))


def _overrides(winner: str, loser: str) -> Text:
    return Phrase("{winner} overrides {loser}.", winner=code(winner), loser=code(loser))


def _words(value: Any) -> set[str]:
    """What a value says, whether it was written as YAML or as a variable."""
    return set(re.findall(r"[^\s,'\"\[\]]+", str(value).lower()))


def _unset(config: Data, as_written: origins.Spellings) -> Iterator[Remark]:
    for key, value in keys.leaves(config):
        is_shell = key[0] == "quick_commands"  # there the shell fills it in
        for name in files.REFERENCE.findall(value) if isinstance(value, str) and not is_shell else ():
            place = keys.dotted(as_written.of(key))
            yield Remark("unset", place, Phrase("{key} uses {name}, which is not set.", key=code(place), name=name))
