"""Finds the fixed messages that a chat can be shown. `python -m tests.catalogues` compares each catalogue with them.

A message is the template of a `Phrase` or of any kind of `UserError`, or a piece of a chat command's help.
Those in `SOURCES` count, except in a command that is only for the CLI, and except an error in `FOR_MODELS`.
"""

import ast
import json
import sys
from functools import cache
from pathlib import Path
from string import Formatter

from core.base.i18n import CATALOGUES
from core.base.text import Phrase
from core.commands import listing
from core.commands.command import Surface, translatable
from core.commands.grammar import grammar_of
from core.commands.registry import CommandRegistry
from core.platforms.types import OPERATOR
from gateway.wiring import Wiring

ROOT = Path(__file__).parent.parent
SOURCES = (
    *("core", "adapters/discord", "adapters/matrix", "adapters/slack", "adapters/telegram"),
    *("gateway/commands", "gateway/config/moa_presets.py", "gateway/web/links.py", "gateway/wiring.py"),
    *(f"gateway/config/{name}.py" for name in ("editing", "files", "loader", "profiles", "syntax_errors")),
)
FOR_MODELS = (
    "core/base/validation.py",
    "core/tools",
    "core/builtin/tools",
    "core/approvals/approvals.py",
    "core/terminals/edits.py",
    "core/terminals/files.py",
    "core/terminals/stored_files.py",
)
FORWARDERS = ("UserError", "translatable")  # these only pass on a template that is written elsewhere


@cache
def modules():
    files = (file for package in ("core", "adapters", "gateway") for file in sorted((ROOT / package).rglob("*.py")))
    return {file.relative_to(ROOT): ast.parse(file.read_bytes()) for file in files}


@cache
def message_classes():
    """Return the names of `Phrase`, `UserError` and all their subclasses."""
    classes = [node for tree in modules().values() for node in tree.body if isinstance(node, ast.ClassDef)]
    found = {"Phrase", "UserError"}
    while more := {each.name for each in classes if found & set(map(_name, each.bases))} - found:
        found |= more
    return found


def templates():
    """Return every template, with the first place where it is used."""
    found = {}
    for path, tree in modules().items():
        if _is_in(path, SOURCES):
            for call in messages_in(*_for_chat(tree)):
                if _name(call.func) == "Phrase" or not _is_in(path, FOR_MODELS):
                    found.setdefault(template_of(call), f"{path}:{call.lineno}")
    return {template: place for template, place in found.items() if template and _has_words(template)}


def help_texts():
    """Return the texts that `/help`, `/help NAME` and the menus show."""
    registry = CommandRegistry(Wiring.command_packages)
    texts = [(item.name, item.summary) for item in listing.summarize(registry.all(Surface.CHAT), OPERATOR.role)]
    for each in registry.all(Surface.CHAT):
        if not each.hidden:
            texts.append((each.path, (translatable(each.summary), grammar_of(each).help("/"))))
    return {template: f"/{name}" for name, text in texts for template in _templates_in(text)}


@cache
def messages():
    return templates() | help_texts()


def built_at_run_time():
    """Return the places where a template is not a literal, so that no catalogue can contain it."""
    return [
        f"{path}:{call.lineno}"
        for path, tree in modules().items()
        for call in messages_in(*(node for node in tree.body if getattr(node, "name", "") not in FORWARDERS))
        if template_of(call) is None
    ]


def catalogues():
    return {file.stem: json.loads(file.read_bytes()) for file in sorted(CATALOGUES.glob("*.json"))}


def placeholders(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


def _templates_in(text):
    if isinstance(text, Phrase):
        yield text.template
    elif isinstance(text, tuple):
        for piece in text:
            yield from _templates_in(piece)


def _for_chat(tree):
    """Return a module's statements without its CLI-only commands, or none if it has only such commands."""
    commands = {
        node: decorator
        for node in tree.body
        for decorator in getattr(node, "decorator_list", ())
        if _is_command(decorator)
    }
    for_cli = [node for node, decorator in commands.items() if "Surface.CLI" in ast.unparse(decorator)]
    return [] if commands and len(for_cli) == len(commands) else [node for node in tree.body if node not in for_cli]


def _is_command(decorator):
    return isinstance(decorator, ast.Call) and _name(decorator.func).endswith("command")


def messages_in(*trees):
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Call) and (_name(node.func) in message_classes() or _fills_placeholders(node)):
            yield node


def _fills_placeholders(call):
    """As in `type(error)("… {cause}", cause=…)`, where the kind is known only at run time."""
    return any(f"{{{keyword.arg}}}" in str(template_of(call)) for keyword in call.keywords)


def _name(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def template_of(call):
    return call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None


def _has_words(template):
    return any(letter.isalpha() for literal, *_ in Formatter().parse(template) for letter in literal)


def _is_in(path, places):
    return any(map(path.is_relative_to, places))


def main():
    differences = [
        line
        for language, catalogue in catalogues().items()
        for line in (
            *(
                f"{language} lacks {json.dumps(each)} ({place})"
                for each, place in messages().items()
                if each not in catalogue
            ),
            *(f"{language} has unused {json.dumps(each)}" for each in catalogue if each not in messages()),
        )
    ]
    print("\n".join(differences) or f"Every catalogue has all {len(messages())} messages.")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
