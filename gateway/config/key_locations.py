"""Where in a file a setting is written, whichever of its spellings the file uses."""

import itertools
from collections.abc import Iterator
from typing import Any

from core.base.errors import UserError
from gateway.config import keys
from gateway.config.aliases import ConfigData, normalize_aliases
from gateway.config.keys import KeyPath

Edits = list[tuple[KeyPath, Any]]


class _TracedValue(str):
    """Stands in for a value while the file is respelt, and remembers where it came from."""

    origin: KeyPath


class KeyLocations:
    def __init__(self, written: ConfigData) -> None:
        self._written = written
        self._locations: dict[KeyPath, KeyPath] = {}
        for place, origin in _origins(written).items():
            for below in range(min(len(place), len(origin))):
                self._locations.setdefault(place[: len(place) - below], origin[: len(origin) - below])

    def written_key(self, key: KeyPath) -> KeyPath:
        """As the file has it, so that its owner can find it there."""
        return self._locations.get(key, key)

    def overridden_keys(self) -> Iterator[tuple[KeyPath, KeyPath]]:
        """Each key in the file that loses to another spelling with another value, and Talaria's key for both."""
        in_force = set(self._locations.values())
        losers = (key for key, value in keys.leaves(self._written) if value is not None and key not in in_force)
        for loser in dict.fromkeys(
            tuple(itertools.takewhile(lambda part: not part.isdecimal(), key)) for key in losers
        ):
            key = canonical_key({"plugins": self._written.get("plugins")}, loser)
            winner = self._locations.get(key, loser)
            if keys.get(self._written, winner) != keys.get(self._written, loser):
                yield loser, key


def canonical_key(written: ConfigData, key: KeyPath, *, is_section: bool = True) -> KeyPath:
    """Talaria's spelling of a key that someone typed. Unless `is_section`, `model` means `model.default`."""
    marker: Any = object() if is_section else _TracedValue("?")
    plugins = {"plugins": written.get("plugins")} if key[:1] == ("platforms",) else {}  # they add platforms
    for data in (plugins, written):  # `custom_providers.0` means nothing without the file
        try:
            respelt = _normalize_copy(keys.put(data, key, marker))
        except UserError:
            continue
        found = next((place for place, value in keys.leaves(respelt) if value is marker), None)
        if found and (data is written or found[0] != "custom_providers"):
            return found
    return key


def plan_edits(written: ConfigData, key: KeyPath, value: Any) -> Edits:
    """The least that must change in the file for the setting `key` to be `value`, and the others to stay."""
    meaning = _normalize_copy(written)
    if value is None and keys.get(meaning, key) is None:
        return [(key, None)]  # it is absent, or has no one key in Talaria's spelling, as `custom_providers`
    wanted = keys.put(meaning, key, value)
    for steps in _ways_to_unset(written, key) if value is None else _ways_to_set(written, key, value):
        if _drop_empty_sections(_normalize_copy(_apply_edits(written, steps))) == _drop_empty_sections(
            _normalize_copy(wanted)
        ):
            return steps
    for depth in range(len(key), 0, -1):  # the file's spelling cannot say it, so a section is moved to Talaria's
        section = key[:depth]
        for steps in _ways_to_unset(written, section, sparing=section):
            steps.append((section, keys.get(wanted, section)))
            if _drop_empty_sections(_normalize_copy(_apply_edits(written, steps))) == _drop_empty_sections(
                _normalize_copy(wanted)
            ):
                return steps
    raise UserError("{key} cannot be changed safely here. Use `talaria config edit`.", key=keys.to_dotted(key))


def _ways_to_set(written: ConfigData, key: KeyPath, value: Any) -> Iterator[Edits]:
    """Where it is written now, else beside its nearest relatives, else as Talaria spells it."""
    origins = _origins(written)
    for depth in range(len(key), 0, -1):
        if key[:depth] != ("platforms",):
            yield from ([((*place, *key[depth:]), value)] for place in _written_keys(origins, key[:depth]))
    yield [(key, value)]


def _ways_to_unset(written: ConfigData, key: KeyPath, sparing: KeyPath | None = None) -> Iterator[Edits]:
    """Whole sections, else value by value. Removing one spelling may uncover another."""
    for whole in (True, False):
        steps: Edits = [] if sparing else [(key, None)]
        while True:
            origins = _origins(_apply_edits(written, steps))
            found = _written_keys(origins, key) if whole else []
            found = found or [origin for place, origin in origins.items() if keys.is_under(place, key)]
            if not (found := [each for each in found if not (sparing and keys.is_under(each, sparing))]):
                break
            steps += [(each, None) for each in reversed(found)]
        yield steps


def _written_keys(origins: dict[KeyPath, KeyPath], key: KeyPath) -> list[KeyPath]:
    """The keys in the file that stand for this one."""
    inside = ((origin, len(place) - len(key)) for place, origin in origins.items() if keys.is_under(place, key))
    return list(dict.fromkeys(origin[: len(origin) - below] for origin, below in inside if len(origin) > below))


def _origins(written: ConfigData) -> dict[KeyPath, KeyPath]:
    """For each value in force, by Talaria's key, the key under which it is written."""
    return {
        place: value.origin
        for place, value in keys.leaves(normalize_aliases(_trace_values(written)))
        if isinstance(value, _TracedValue)
    }


def _trace_values(value: Any, key: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {name: _trace_values(item, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_trace_values(item, (*key, str(index))) for index, item in enumerate(value)]
    if value is None:
        return None
    tracer = _TracedValue(value)
    tracer.origin = key
    return tracer


def _apply_edits(written: ConfigData, steps: Edits) -> ConfigData:
    for key, value in steps:
        written = keys.put(written, key, value)
    return written


def _normalize_copy(written: ConfigData) -> ConfigData:
    return normalize_aliases(_copy_containers(written))


def _copy_containers(value: Any) -> Any:
    """New sections round the very same values."""
    if isinstance(value, dict):
        return {name: _copy_containers(item) for name, item in value.items()}
    return list(map(_copy_containers, value)) if isinstance(value, list) else value


def _drop_empty_sections(value: Any) -> Any:
    """Without empty sections, which set nothing."""
    if not isinstance(value, dict):
        return value
    return {name: gist for name, item in value.items() if (gist := _drop_empty_sections(item)) not in (None, {})}
