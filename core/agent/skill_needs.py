"""What a skill declares that it needs, in Hermes's or OpenClaw's front matter, and which of that is missing."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.profiles import Profile

_SECTION = re.compile(r"^(?:metadata|prerequisites|required_\w+)[^\S\n]*:.*(?:\n(?:[\s}#-].*|(?=\n)))*", re.MULTILINE)
_OPENCLAW_NAMES = ("openclaw", "clawdbot", "clawdis", "moltbot")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PROGRAM = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Needs:
    """The variables and programs that a skill declares."""

    variables: tuple[str, ...] = ()
    optional_variables: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    @staticmethod
    def parse(front_matter: str) -> "Needs":
        """Each section is parsed alone, because the description beside them is often not valid YAML."""
        fields: dict[str, object] = {}
        for section in _SECTION.findall(front_matter):
            try:
                parsed = yaml.load(section, yaml.CBaseLoader)
            except (yaml.YAMLError, RecursionError):
                continue
            fields |= parsed if isinstance(parsed, dict) else {}
        required = _items(fields, "prerequisites", "env_vars")
        optional: list[object] = []
        programs = _items(fields, "prerequisites", "commands") + _items(fields, "required_commands")
        for entry in _items(fields, "required_environment_variables"):
            names = _items(entry, "name") if isinstance(entry, dict) else [entry]
            (optional if _items(entry, "optional") == ["true"] else required).extend(names)
        for product in _OPENCLAW_NAMES:
            required += _items(fields, "metadata", product, "requires", "env")
            optional += _items(fields, "metadata", product, "primaryEnv")
            programs += _items(fields, "metadata", product, "requires", "bins")
        optional = [name for name in optional if name not in required]
        return Needs(_names(required, _VARIABLE), _names(optional, _VARIABLE), _names(programs, _PROGRAM))

    def missing_programs(self, profile: Profile) -> list[str]:
        """Only the local backend's programs can be looked for here."""
        if profile.settings.terminal.backend != "local":
            return []
        return [name for name in self.programs if not shutil.which(name, path=profile.env.get("PATH"))]

    def notes(self, profile: Profile, caller: Caller, audience: Audience) -> Iterator[str]:
        """Tell the model what this caller's commands will find, and what they will not."""
        from core.network.credentials import credentials_for  # loads pydantic

        credentials = {credential.variable for credential in credentials_for(profile, caller, audience)}
        passed = profile.settings.terminal.env_passthrough if caller.is_admin else ()
        for name in (*self.variables, *self.optional_variables):
            if name in credentials:
                yield f"[${name} is set for commands. It holds a stand-in, which works in a request's headers.]"
            elif not (name in passed and name in profile.env):
                need = "needs" if name in self.variables else "can use"
                yield (
                    f"[The skill {need} ${name}, which is not set for commands here. An admin can name it under"
                    " `credentials` in the settings, or under `terminal.env_passthrough` if it is no secret. Never ask"
                    " for a key in the chat.]"
                )
        if missing := self.missing_programs(profile):
            yield f"[The skill needs programs that are not installed: {', '.join(missing)}.]"


def _items(value: object, *keys: str) -> list[object]:
    """Return the list, or the one value, under these nested keys."""
    for key in keys:
        value = value.get(key, []) if isinstance(value, dict) else []
    return list(value) if isinstance(value, list) else [value]


def _names(items: list[object], pattern: re.Pattern[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for item in items if isinstance(item, str) and pattern.fullmatch(item)))
