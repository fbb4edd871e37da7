"""Generates docs/configuration.md and config.example.yaml from the settings classes."""

import ast
import enum
import inspect
import itertools
import json
import textwrap
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from pydantic_core import to_jsonable_python

from core.models.providers import PROVIDERS
from core.settings.platforms import PlatformSettings
from gateway.config import files, keys, schema, yaml_parser
from gateway.config.keys import KeyPath
from gateway.config.plugins import built_in_platforms
from gateway.config.schema import ANY_INDEX, ANY_NAME, Setting
from gateway.config.variables import GENERAL_VARIABLES
from gateway.reference.tables import GENERATED_NOTICE, render_table

ANY_PLATFORM = "PLATFORM"

_PAGE = """<!-- {notice} -->

# Configuration

Settings are in `config.yaml` and secrets in `.env`, both in the home: `$TALARIA_HOME`, else `~/.talaria`. Hermes
Agent's files load unchanged, including its alternative names for keys.

```sh
talaria config set streaming.edit_interval 1.5    # config.yaml
talaria config set OPENROUTER_API_KEY sk-or-...   # a name in capitals goes to .env
talaria config get model.default
talaria config check
```

## Precedence

From highest to lowest: a flag or a session's own choice, `config.yaml`, `.env`, the environment, the default. The
exception is a platform's variable, such as `DISCORD_AUTO_THREAD`, which overrides `config.yaml`.

- `${{NAME}}` in a string is replaced by that variable's value.
- A list of ids may be one string with commas. A key with nothing after it is not set.
- An edit applies from the next message. These need a restart: tokens, connections, the keys that only one platform has,
  `logging`, `monitoring`, `plugins`, `kanban.database_url` and `kanban.dispatch_in_gateway`.
- Talaria does not start with an invalid file, and the error names the line or key. If a file becomes invalid or goes
  missing, a running gateway keeps its last valid settings and tells the admins.
- Unknown keys are kept and have no effect. `config check` lists them, with every conflict and unset variable.
- `config set` changes the value where the file has it, and removes a variable that would override it. A number indexes
  a list, and a part with a dot goes in double quotes: `'prices."gpt-5.5".input'`.
- `config set` keeps comments, order and quotes. It makes uneven indentation even, and joins a value that is wrapped
  over several lines.
- Each file must be UTF-8, with at most {megabytes} MB, {values:,} values and {depth} levels of nesting.

## Variables

{variables}

{sections}
"""
_EXAMPLE = """# Copy this to ~/.talaria/config.yaml, or run `talaria setup`. Secrets go beside it, in .env:
#
#   TELEGRAM_BOT_TOKEN=123456:ABC...
#   TELEGRAM_ALLOWED_USERS=111222333
#   OPENROUTER_API_KEY=sk-or-...
#
# Each commented key shows its default. NAME is a name of your own, and PLATFORM is {platforms}.
# {notice}
"""


@dataclass(frozen=True)
class _Entry:
    key: KeyPath
    description: str
    default: str | None  # None for a section


def render_page() -> str:
    by_section = itertools.groupby(
        _entries(), lambda entry: entry.key[0] if entry.default is None or len(entry.key) > 1 else ""
    )
    sections = []
    for name, entries in by_section:
        rows = [
            (
                f"`{'.'.join(entry.key)}`",
                f"`{entry.default}`" if entry.default not in (None, "null", '""') else "",
                entry.description,
            )
            for entry in entries
            if entry.description or entry.default is not None
        ]
        sections.append(f"## {name or 'Top-level keys'}\n\n{render_table(('Key', 'Default', 'Meaning'), rows)}")
    limits = {
        "megabytes": files.MAX_FILE_BYTES // 2**20,
        "values": yaml_parser.MAX_VALUES,
        "depth": yaml_parser.MAX_DEPTH,
    }
    return _PAGE.format(notice=GENERATED_NOTICE, variables=_variables_table(), sections="\n\n".join(sections), **limits)


def render_example() -> str:
    *others, last = built_in_platforms()
    lines = [_EXAMPLE.format(notice=GENERATED_NOTICE, platforms=f"{', '.join(others)} or {last}").rstrip()]
    for entry in _entries():
        if len(entry.key) == 1:
            lines.append("")
        lines += _example_lines(entry)
    return "\n".join(lines) + "\n"


def _example_lines(entry: _Entry) -> list[str]:
    """Return an entry's description and key. Only section headings and recommended values are not commented out."""
    depth = len(entry.key) - 1
    placeholders = [index for index, part in enumerate(entry.key) if part in (ANY_NAME, ANY_INDEX, ANY_PLATFORM)]
    line = "-" if entry.key[-1] == ANY_INDEX else f"{entry.key[-1]}: {entry.default or ''}"
    if placeholders:  # everything under a name or index that the reader chooses is commented out as one block
        margin = "  " * placeholders[0] + "# " + "  " * (depth - placeholders[0])
    else:
        margin = "  " * depth
        if entry.default is not None:
            line = f"# {line}"
    description = textwrap.wrap(entry.description, 120, initial_indent=f"{margin}# ", subsequent_indent=f"{margin}# ")
    return [*description, f"{margin}{line}".rstrip()]


def _variables_table() -> str:
    rows = [
        ("`TALARIA_HOME`, `TALARIA_PROFILE`", "The home and the profile. These two come from the environment alone."),
        ("`PLATFORM_BOT_TOKEN`, such as `TELEGRAM_BOT_TOKEN`; `MATRIX_ACCESS_TOKEN`", "`platforms.PLATFORM.token`"),
        ("`PLATFORM_ALLOWED_USERS`", "`platforms.PLATFORM.allow_from`"),
        ("`PLATFORM_HOME_CHANNEL`, with `_NAME` and `_THREAD_ID`", "`platforms.PLATFORM.home_channel`"),
        ("`MATRIX_HOME_ROOM`, `MATRIX_ALLOWED_ROOMS`, `MATRIX_FREE_RESPONSE_ROOMS`", "The same as with `CHANNEL`"),
        ("`PLATFORM_KEY`, such as `SLACK_APP_TOKEN`", "`platforms.PLATFORM.KEY`"),
        ("`TERMINAL_KEY`, such as `TERMINAL_SSH_HOST`", "`terminal.KEY`"),
        *((f"`{name}`", f"`{keys.to_dotted(key)}`") for name, key in GENERAL_VARIABLES.items()),
    ]
    for name, provider in PROVIDERS.items():
        if provider.key_variables:
            rows.append((" or ".join(f"`{variable}`" for variable in provider.key_variables), f"The key for `{name}`"))
        if provider.url_variable:
            rows.append((f"`{provider.url_variable}`", f"The address of `{name}`"))
    return render_table(("Variable", "Stands for"), rows)


def _entries() -> Iterator[_Entry]:
    """Yield an entry for every setting: the top-level keys first, then the sections."""
    for setting in sorted(schema.ROOT.children.values(), key=lambda setting: (_is_section(setting), setting.key)):
        yield from _entries_under(setting, {})


def _entries_under(setting: Setting, shown: dict[tuple[type, str], KeyPath]) -> Iterator[_Entry]:
    """Yield the entries for a setting and all below it.

    A key that several sections inherit is documented once, and `shown` records under which section.
    """
    if not _is_section(setting):
        assert setting.field
        value = setting.field.get_default(call_default_factory=True)
        default = None if setting.field.is_required() else to_jsonable_python(value)
        yield _Entry(setting.key, _description(setting), json.dumps(default, ensure_ascii=False))
        return
    children = list(setting.children.values())
    if setting.key == ("platforms",):
        children.insert(0, Setting(("platforms", ANY_PLATFORM), PlatformSettings))
    documented_under = {
        child: shown.setdefault(_definition(child), setting.key) if child.owner else setting.key for child in children
    }
    references = [
        f"Takes the keys of `{'.'.join(key)}`."
        for key in dict.fromkeys(documented_under.values())
        if key != setting.key
    ]
    yield _Entry(setting.key, " ".join(filter(None, (_description(setting), *references))), None)
    for child in children:
        if documented_under[child] == setting.key:
            yield from _entries_under(child, shown)


def _is_section(setting: Setting) -> bool:
    return any(child.owner for child in setting.walk())


def _description(setting: Setting) -> str:
    """Return a setting's docstring, adding its choices if the docstring does not name them all."""
    if not setting.owner:
        return ""
    name = setting.key[-1]
    description = next(filter(None, (_docstrings(base).get(name) for base in _defining_classes(setting))), "")
    choices = typing.get_args(setting.annotation) if typing.get_origin(setting.annotation) is typing.Literal else ()
    choices = tuple(setting.annotation) if isinstance(setting.annotation, enum.EnumType) else choices
    named = [f"`{choice}`" for choice in choices if choice]
    return (
        description
        if all(name_in_code in description for name_in_code in named)
        else f"{description} One of {', '.join(named)}."
    )


def _definition(setting: Setting) -> tuple[type, str]:
    return _defining_classes(setting)[0], setting.key[-1]


def _defining_classes(setting: Setting) -> list[type]:
    assert setting.owner
    return [base for base in setting.owner.__mro__ if setting.key[-1] in inspect.get_annotations(base)]


@cache
def _docstrings(settings_class: type) -> dict[str, str]:
    """Return the docstring below each field of a class. Python keeps these only in the source."""
    found = {}
    for pair in itertools.pairwise(ast.parse(inspect.getsource(settings_class)).body[0].body):  # type: ignore[attr-defined]
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
