"""Where in a file a setting is written, whichever of its spellings the file uses."""

import itertools
from collections.abc import Iterator
from typing import Any

from core.refusal import Refusal
from gateway.config import keys
from gateway.config.keys import Key
from gateway.config.spellings import Data, respell

Steps = list[tuple[Key, Any]]


class _Tracer(str):
    """Stands in for a value while the file is respelt, and remembers where it came from."""

    origin: Key


class Spellings:
    def __init__(self, written: Data) -> None:
        self._written = written
        self._places: dict[Key, Key] = {}
        for place, origin in _origins(written).items():
            for below in range(min(len(place), len(origin))):
                self._places.setdefault(place[: len(place) - below], origin[: len(origin) - below])

    def of(self, key: Key) -> Key:
        """As the file has it, so that its owner can find it there."""
        return self._places.get(key, key)

    def overridden(self) -> Iterator[tuple[Key, Key]]:
        """Each key in the file that loses to another spelling with another value, and Talaria's key for both."""
        in_force = set(self._places.values())
        losers = (key for key, value in keys.leaves(self._written) if value is not None and key not in in_force)
        for loser in dict.fromkeys(
            tuple(itertools.takewhile(lambda part: not part.isdecimal(), key)) for key in losers
        ):
            key = canonical({"plugins": self._written.get("plugins")}, loser)
            winner = self._places.get(key, loser)
            if keys.get(self._written, winner) != keys.get(self._written, loser):
                yield loser, key


def canonical(written: Data, key: Key, *, is_section: bool = True) -> Key:
    """Talaria's spelling of a key that someone typed. Unless `is_section`, `model` means `model.default`."""
    marker: Any = object() if is_section else _Tracer("?")
    plugins = {"plugins": written.get("plugins")} if key[:1] == ("platforms",) else {}  # they add platforms
    for data in (plugins, written):  # `custom_providers.0` means nothing without the file
        try:
            respelt = _meaning(keys.put(data, key, marker))
        except Refusal:
            continue
        found = next((place for place, value in keys.leaves(respelt) if value is marker), None)
        if found and (data is written or found[0] != "custom_providers"):
            return found
    return key


def plan(written: Data, key: Key, value: Any) -> Steps:
    """The least that must change in the file for the setting `key` to be `value`, and the others to stay."""
    meaning = _meaning(written)
    if value is None and keys.get(meaning, key) is None:
        return [(key, None)]  # it is absent, or has no one key in Talaria's spelling, as `custom_providers`
    wanted = keys.put(meaning, key, value)
    for steps in _ways_to_unset(written, key) if value is None else _ways_to_set(written, key, value):
        if _gist(_meaning(_after(written, steps))) == _gist(_meaning(wanted)):
            return steps
    for depth in range(len(key), 0, -1):  # the file's spelling cannot say it, so a section is moved to Talaria's
        section = key[:depth]
        for steps in _ways_to_unset(written, section, sparing=section):
            steps.append((section, keys.get(wanted, section)))
            if _gist(_meaning(_after(written, steps))) == _gist(_meaning(wanted)):
                return steps
    raise Refusal("{key} cannot be changed safely here. Use `talaria config edit`.", key=keys.dotted(key))


def _ways_to_set(written: Data, key: Key, value: Any) -> Iterator[Steps]:
    """Where it is written now, else beside its nearest relatives, else as Talaria spells it."""
    origins = _origins(written)
    for depth in range(len(key), 0, -1):
        if key[:depth] != ("platforms",):
            yield from ([((*place, *key[depth:]), value)] for place in _places(origins, key[:depth]))
    yield [(key, value)]


def _ways_to_unset(written: Data, key: Key, sparing: Key | None = None) -> Iterator[Steps]:
    """Whole sections, else value by value. Removing one spelling may uncover another."""
    for whole in (True, False):
        steps: Steps = [] if sparing else [(key, None)]
        while True:
            origins = _origins(_after(written, steps))
            found = _places(origins, key) if whole else []
            found = found or [origin for place, origin in origins.items() if keys.is_under(place, key)]
            if not (found := [each for each in found if not (sparing and keys.is_under(each, sparing))]):
                break
            steps += [(each, None) for each in reversed(found)]
        yield steps


def _places(origins: dict[Key, Key], key: Key) -> list[Key]:
    """The keys in the file that stand for this one."""
    inside = ((origin, len(place) - len(key)) for place, origin in origins.items() if keys.is_under(place, key))
    return list(dict.fromkeys(origin[: len(origin) - below] for origin, below in inside if len(origin) > below))


def _origins(written: Data) -> dict[Key, Key]:
    """For each value in force, by Talaria's key, the key under which it is written."""
    return {
        place: value.origin for place, value in keys.leaves(respell(_traced(written))) if isinstance(value, _Tracer)
    }


def _traced(value: Any, key: Key = ()) -> Any:
    if isinstance(value, dict):
        return {name: _traced(item, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_traced(item, (*key, str(index))) for index, item in enumerate(value)]
    if value is None:
        return None
    tracer = _Tracer(value)
    tracer.origin = key
    return tracer


def _after(written: Data, steps: Steps) -> Data:
    for key, value in steps:
        written = keys.put(written, key, value)
    return written


def _meaning(written: Data) -> Data:
    return respell(_copied(written))


def _copied(value: Any) -> Any:
    """New sections round the very same values."""
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


def _gist(value: Any) -> Any:
    """Without empty sections, which set nothing."""
    if not isinstance(value, dict):
        return value
    return {name: gist for name, item in value.items() if (gist := _gist(item)) not in (None, {})}
