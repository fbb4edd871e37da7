"""Finds where `config.yaml` has a setting, and plans edits to it.

A setting has one canonical key, but the file may use any alias of it (see `aliases`). That is its written key.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from core.base.errors import UserError
from gateway.config import keys
from gateway.config.aliases import ConfigData, normalize_aliases
from gateway.config.keys import KeyPath

Edits = list[tuple[KeyPath, Any]]


class _TracedValue(str):
    """A value that remembers its written key while aliases are normalized."""

    written_key: KeyPath


class KeyLocations:
    """Maps the canonical keys of one file to its written keys."""

    def __init__(self, written: ConfigData) -> None:
        self._written = written
        self._locations: dict[KeyPath, KeyPath] = {}
        for canonical, written_key in _written_keys_by_canonical(written).items():
            for depth in range(min(len(canonical), len(written_key))):
                self._locations.setdefault(canonical[: len(canonical) - depth], written_key[: len(written_key) - depth])

    def written_key(self, key: KeyPath) -> KeyPath:
        """Return the key as the file spells it, so that the user can find it there."""
        return self._locations.get(key, key)

    def overridden_keys(self) -> Iterator[tuple[KeyPath, KeyPath]]:
        """Yield each written key that an alias with another value overrides, together with its canonical key."""
        effective = set(self._locations.values())
        unused = (key for key, value in keys.leaves(self._written) if value is not None and key not in effective)
        for loser in dict.fromkeys(map(_cut_at_first_index, unused)):
            key = canonical_key({"plugins": self._written.get("plugins")}, loser)
            winner = self._locations.get(key, loser)
            if keys.get(self._written, winner) != keys.get(self._written, loser):
                yield loser, key


def canonical_key(written: ConfigData, key: KeyPath, *, is_section: bool = True) -> KeyPath:
    """Return the canonical form of a key that a user typed.

    Unless `is_section` is true, the key names a single value, so `model` means `model.default`.
    """
    marker: Any = object() if is_section else _TracedValue("?")
    plugins = {"plugins": written.get("plugins")} if key[:1] == ("platforms",) else {}  # plugins add platforms
    for data in (plugins, written):  # `custom_providers.0` means nothing without the file
        try:
            normalized = _normalize_copy(keys.put(data, key, marker))
        except UserError:
            continue
        found = next((canonical for canonical, value in keys.leaves(normalized) if value is marker), None)
        if found and (data is written or found[0] != "custom_providers"):
            return found
    return key


def plan_edits(written: ConfigData, key: KeyPath, value: Any) -> Edits:
    """Return the smallest edits that give the setting `key` this value and change no other setting."""
    normalized = _normalize_copy(written)
    if value is None and keys.get(normalized, key) is None:
        return [(key, None)]  # it is absent, or has no single canonical key, like `custom_providers`
    wanted = keys.put(normalized, key, value)
    candidates = _ways_to_unset(written, key) if value is None else _ways_to_set(written, key, value)
    for edits in itertools.chain(candidates, _ways_to_rewrite_section(written, key, wanted)):
        if _effective_values(_apply_edits(written, edits)) == _effective_values(wanted):
            return edits
    raise UserError("{key} cannot be changed safely here. Use `talaria config edit`.", key=keys.to_dotted(key))


def _cut_at_first_index(key: KeyPath) -> KeyPath:
    return tuple(itertools.takewhile(lambda part: not part.isdecimal(), key))


def _effective_values(written: ConfigData) -> Any:
    return _drop_empty_sections(_normalize_copy(written))


def _ways_to_rewrite_section(written: ConfigData, key: KeyPath, wanted: ConfigData) -> Iterator[Edits]:
    """Yield edits that move a section around `key` to its canonical key, for a value that its alias cannot hold."""
    for depth in range(len(key), 0, -1):
        section = key[:depth]
        for edits in _ways_to_unset(written, section, keep=section):
            yield [*edits, (section, keys.get(wanted, section))]


def _ways_to_set(written: ConfigData, key: KeyPath, value: Any) -> Iterator[Edits]:
    """Yield candidate edits, best first: at the written key, beside related keys, then at the canonical key."""
    written_keys = _written_keys_by_canonical(written)
    for depth in range(len(key), 0, -1):
        if key[:depth] != ("platforms",):
            yield from ([((*canonical, *key[depth:]), value)] for canonical in _written_keys(written_keys, key[:depth]))
    yield [(key, value)]


def _ways_to_unset(written: ConfigData, key: KeyPath, keep: KeyPath | None = None) -> Iterator[Edits]:
    """Yield candidate edits that remove `key`: whole sections first, then value by value.

    Anything written under `keep` stays.
    """
    for whole_sections in (True, False):
        edits: Edits = [] if keep else [(key, None)]
        while True:  # removing one alias may uncover another
            written_keys = _written_keys_by_canonical(_apply_edits(written, edits))
            found = _written_keys(written_keys, key) if whole_sections else []
            if not found:
                found = [written_keys[canonical] for canonical in written_keys if keys.is_under(canonical, key)]
            if keep:
                found = [written_key for written_key in found if not keys.is_under(written_key, keep)]
            if not found:
                break
            edits += [(written_key, None) for written_key in reversed(found)]  # last first, so that indexes stay valid
        yield edits


def _written_keys(written_keys: dict[KeyPath, KeyPath], key: KeyPath) -> list[KeyPath]:
    """Return the written keys that stand for the canonical `key`."""
    inside = (
        (written_key, len(canonical) - len(key))
        for canonical, written_key in written_keys.items()
        if keys.is_under(canonical, key)
    )
    return list(
        dict.fromkeys(
            written_key[: len(written_key) - depth] for written_key, depth in inside if len(written_key) > depth
        )
    )


def _written_keys_by_canonical(written: ConfigData) -> dict[KeyPath, KeyPath]:
    """Map the canonical key of each effective value to its written key."""
    return {
        canonical: value.written_key
        for canonical, value in keys.leaves(normalize_aliases(_trace_values(written)))
        if isinstance(value, _TracedValue)
    }


def _trace_values(value: Any, key: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {name: _trace_values(item, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_trace_values(item, (*key, str(index))) for index, item in enumerate(value)]
    if value is None:
        return None
    traced = _TracedValue(value)
    traced.written_key = key
    return traced


def _apply_edits(written: ConfigData, edits: Edits) -> ConfigData:
    for key, value in edits:
        written = keys.put(written, key, value)
    return written


def _normalize_copy(written: ConfigData) -> ConfigData:
    return normalize_aliases(_copy_containers(written))


def _copy_containers(value: Any) -> Any:
    """Copy the mappings and lists. The values in them keep their identity, which `canonical_key` relies on."""
    if isinstance(value, dict):
        return {name: _copy_containers(item) for name, item in value.items()}
    return list(map(_copy_containers, value)) if isinstance(value, list) else value


def _drop_empty_sections(value: Any) -> Any:
    """Drop empty sections, which set nothing."""
    if not isinstance(value, dict):
        return value
    return {name: kept for name, item in value.items() if (kept := _drop_empty_sections(item)) not in (None, {})}
