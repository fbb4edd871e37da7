"""Read, change and check the settings."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import yaml

from core.base.errors import ConfigError, UsageError, UserError
from core.base.home import Home
from core.base.host import HostKind
from core.base.secrets import MASK, is_secret_name
from core.base.text import Phrase, Text, code, lines, plain_text
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.services import Services
from core.settings.profiles import Profile
from gateway.config import files, key_locations, keys
from gateway.config.aliases import normalize_aliases
from gateway.config.editor import edit_in_editor
from gateway.config.keys import KeyPath
from gateway.config.profiles import Changes
from gateway.config.setup_problems import setup_problems
from gateway.config.yaml_parser import parse_yaml
from gateway.service import instance

Name = Annotated[str, Arg("such as model.default or fallback_providers.0.model; or a variable in .env", metavar="KEY")]

_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*")
_READ_AT_START = re.compile(r"logging\.|monitoring\.|plugins\.load|kanban\.(database_url|dispatch_in_gateway)")
_CONNECTION_OPTIONS = ("token", "base_url", "proxy", "enabled")
_TOKEN = re.compile(r"platforms\.(\w+)\.(app_)?token")


@command("config show", role=Role.ADMIN, on=Surface.CLI, aliases=("config",))
async def show(ctx: CommandContext, *, all_: Annotated[bool, Arg("include the defaults")] = False) -> Reply:
    """Show the effective settings, with secrets masked."""
    values = ctx.services.profile.settings.model_dump(mode="json", exclude_unset=not all_)
    masked = _mask_secrets(values)
    return Reply(_as_yaml(masked), masked)


@command("config get", role=Role.ADMIN, on=Surface.CLI)
async def get(ctx: CommandContext, key: Name) -> Reply:
    """Print a setting's effective value. A secret is masked."""
    services = ctx.services
    if _VARIABLE.fullmatch(key):
        value = _mask_secrets(services.profile.env.get(key), key)
    else:
        key_path = key_locations.canonical_key(files.read_yaml(services.home.config_file), keys.parse(key))
        values = services.profile.settings.model_dump(mode="json", include={key_path[0]})
        value = keys.get(_mask_secrets(values), key_path)
        if value is None and (warning := _unknown_key_warning(services.profile, key_path, key)):
            raise UserError("{doubt}", doubt=warning)
    if value is None:
        raise UserError("{key} is not set.", key=key)
    return Reply(value if isinstance(value, str) else _as_yaml(value), value)


@command("config set", role=Role.ADMIN, on=Surface.CLI)
async def set_value(
    ctx: CommandContext, key: Name, value: Annotated[str, Arg("text, a number, true or false, or JSON", joined=True)]
) -> Reply:
    """Change a setting, and leave the rest of the file as it is. A name in capitals goes to .env."""
    if re.search("[\ud800-\udfff]", value):
        raise UsageError("That value is not UTF-8.")
    return _change(ctx.services, key, _straighten_quotes(value))


@command("config unset", role=Role.ADMIN, on=Surface.CLI)
async def unset(ctx: CommandContext, key: Name) -> Reply:
    """Remove a setting, so that its default applies."""
    return _change(ctx.services, key, None)


@command("config edit", role=Role.ADMIN, on=Surface.CLI)
async def edit(ctx: CommandContext) -> Reply:
    """Open config.yaml in $VISUAL or $EDITOR. The edit is saved only once it is valid."""
    edit_in_editor(ctx.services)
    return await check.function(ctx)


@command("config check", role=Role.ADMIN, on=Surface.CLI, aliases=("config validate",))
async def check(ctx: CommandContext) -> Reply:
    """Report every error, and every key that has no effect. Exits 0 if the gateway could start."""
    from core.models import presets  # loads pydantic
    from gateway.config.check import check_profile  # loads pydantic

    try:
        profile = ctx.services.profile
    except ConfigError as error:
        return Reply(error.text, {"ok": False, "faults": str(error).splitlines()}, exit_code=1)
    diagnostics = sorted(check_profile(profile), key=lambda diagnostic: diagnostic.kind)
    missing: list[Text] = [*setup_problems(profile), *presets.list_config_errors(profile)]
    data = {
        "ok": True,
        "remarks": [
            {"kind": diagnostic.kind, "key": diagnostic.key, "message": plain_text(diagnostic.text)}
            for diagnostic in diagnostics
        ],
        "missing": list(map(plain_text, missing)),
    }
    return Reply(
        lines(*(diagnostic.text for diagnostic in diagnostics), *missing, Phrase("The gateway can start.")), data
    )


@command("config path", role=Role.ADMIN, on=Surface.CLI)
async def config_path(ctx: CommandContext) -> Reply:
    """Print where config.yaml is."""
    path = str(ctx.services.home.config_file)
    return Reply(path, path)


@command("config env-path", role=Role.ADMIN, on=Surface.CLI)
async def env_path(ctx: CommandContext) -> Reply:
    """Print where .env is."""
    path = str(ctx.services.home.env_file)
    return Reply(path, path)


def _change(services: Services, typed: str, text: str | None) -> Reply:
    """Set the key that the user typed to `text`, or remove it if `text` is None."""
    home = services.home
    before, variables = _read_config_files(home), files.read_env(home.env_file)
    key = _resolve_key(home, typed, text)
    name = keys.to_dotted(key)
    is_variable = bool(_VARIABLE.fullmatch(name))
    if text is not None and not is_variable:
        _refuse_unknown_key(services, key, name, text)
    try:
        if is_variable:
            services.profiles.edit(home.profile, {}, {name: text and text.strip()})
        else:
            services.profiles.edit(home.profile, {key: None} if text is None else _assignment(home, key, text))
    except ConfigError as error:
        raise UsageError("{error} Nothing was changed.", error=error.text) from None
    file, shown = str(home.env_file if is_variable else home.config_file), code(name if is_variable else typed)
    if text is None and _read_config_files(home) == before:
        raise UserError("{key} is not in {file}.", key=shown, file=file)
    removed = sorted(variables.keys() - files.read_env(home.env_file).keys() - {name})
    warnings: list[Text] = [
        Phrase("Removed {key} from .env, where it would have won.", key=variable) for variable in removed
    ]
    if text is not None:
        warnings += _warnings_for_key(services, key)
    if _needs_restart(services.profile, key) and instance.find(home, HostKind.GATEWAY):
        warnings.append(Phrase("The gateway takes this up at `talaria gateway restart`."))
    message = Phrase("Set {key} in {file}.", key=shown, file=file)
    if text is None:
        message = Phrase("Removed {key} from {file}.", key=shown, file=file)
    return Reply(message, {"key": name, "file": file}, warnings=tuple(warnings))


def _needs_restart(profile: Profile, key: KeyPath) -> bool:
    """Whether a running gateway ignores a change to this key or variable. An adapter gets its settings only once."""
    from core.settings.platforms import PlatformSettings  # loads pydantic
    from gateway.config.loader import variable_keys  # loads pydantic

    name = keys.to_dotted(key)
    platform_variables, _ = variable_keys({name: "set"}, profile.platforms)
    match platform_variables.get(name, key):
        case ("platforms", platform, option, *_) if platform in profile.platforms:
            own_options = profile.platforms[platform].settings.model_fields.keys() - PlatformSettings.model_fields
            return option in _CONNECTION_OPTIONS or option in own_options
        case _:
            return bool(_READ_AT_START.match(name))


def _straighten_quotes(value: str) -> str:
    """Undo the curly quotes of a command that was copied from a web page, which a shell passes on.

    Quotes around the whole value are removed, and those in JSON are straightened. Those inside prose are kept.
    """
    if quoted := re.fullmatch("“([^“”]*)”|‘([^‘’]*)’", value):
        value = quoted[1] or quoted[2] or ""
    is_json = value.startswith(("[“", "{“")) and '"' not in value
    return re.sub("[“”]", '"', value) if is_json else value


def _resolve_key(home: Home, typed: str, text: str | None) -> KeyPath:
    """Return the canonical key. A secret maps to its variable in `.env`, so that it stays out of config.yaml."""
    is_section = text is None or text.lstrip().startswith(("{", "["))
    key = key_locations.canonical_key(files.read_yaml(home.config_file), keys.parse(typed), is_section=is_section)
    if text and not text.startswith("${"):
        if token := _TOKEN.fullmatch(keys.to_dotted(key)):
            return (f"{token[1]}_{token[2] or 'bot_'}token".upper(),)
        if len(key) == 1 and is_secret_name(typed):
            return (typed.upper(),)
    return key


def _assignment(home: Home, key: KeyPath, text: str) -> Changes:
    """Return the edit that sets `key`. Setting the first entry of a missing list creates the list."""
    from gateway.config import schema  # loads pydantic

    value, config = _parse_value(key, text), normalize_aliases(files.read_yaml(home.config_file))
    for depth in reversed(range(len(key))):
        is_list = (setting := schema.find(key[:depth])) and schema.ANY_INDEX in setting.children
        if is_list and key[depth].isdecimal() and keys.get(config, key[:depth]) is None:
            key, value = key[:depth], keys.put([], key[depth:], value)
    return {key: value}


def _read_config_files(home: Home) -> list[str]:
    return [files.read_text(home.config_file), files.read_text(home.env_file)]


def _warnings_for_key(services: Services, key: KeyPath) -> list[Text]:
    from gateway.config.check import check_profile  # loads pydantic

    if _VARIABLE.fullmatch(name := keys.to_dotted(key)):
        return [diagnostic.text for diagnostic in check_profile(services.profile) if diagnostic.key == name]
    is_kept = keys.get(normalize_aliases(files.read_yaml(services.home.config_file)), key) is not None
    return [warning] if is_kept and (warning := _unknown_key_warning(services.profile, key, name)) else []


def _refuse_unknown_key(services: Services, key: KeyPath, typed: str, text: str) -> None:
    """Raise `UsageError` for a key that neither Talaria nor Hermes has."""
    from gateway.config import check, schema  # loads pydantic

    try:
        profile, document = services.profile, _parse_value(key, text)
    except ConfigError:  # this change may repair the file; if not, the edit reports the error
        return
    for part in reversed(key):
        document = {part: document}
    if not schema.find(key, schema.root_of(profile)) and keys.get(normalize_aliases(document), key) is not None:
        diagnostic = check.diagnose_unknown_key(profile, key, keys.parse(typed))
        if diagnostic.kind == "unknown":
            raise UsageError("{error} Nothing was changed.", error=diagnostic.text)


def _unknown_key_warning(profile: Profile, key: KeyPath, typed: str) -> Text | None:
    from gateway.config import check, schema  # loads pydantic

    if schema.find(key, schema.root_of(profile)):
        return None
    return check.diagnose_unknown_key(profile, key, keys.parse(typed)).text


def _parse_value(key: KeyPath, text: str) -> Any:
    """Parse a typed value. A string setting stays a string, even if the value looks like a number."""
    from gateway.config import schema  # loads pydantic

    if (setting := schema.find(key)) and setting.annotation is str:
        return text
    try:
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        json.dumps(value, allow_nan=False)
        return value
    except (ValueError, RecursionError):
        if not text.lstrip().startswith(("[", "{")):
            return text
    return parse_yaml(f"value: {text}", Path("The value"))["value"]  # such as [web, file]


def _mask_secrets(value: Any, name: str = "") -> Any:
    """Mask each value whose name marks it as a secret. The printer also masks known secrets by their value."""
    if isinstance(value, dict):
        return {key: _mask_secrets(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_secrets(item, name) for item in value]
    return MASK if value and isinstance(value, str) and is_secret_name(name) else value


def _as_yaml(value: Any) -> str:
    text: str = yaml.dump(value, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False, width=2**30)
    return text.removesuffix("...\n").rstrip()
