"""Finds the rule for a command."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from core.guard.effects import Zone
from core.guard.harms import Harm
from core.guard.programs import (
    databases,
    development,
    files,
    git,
    interpreters,
    network,
    services,
    system,
    text,
    wrappers,
)
from core.guard.programs.rules import READS_FILES, ProgramCall, apply, index_by_name
from core.guard.shell.context import ShellContext
from core.guard.words import UNKNOWN, may_match_many

RULE_MODULES = (databases, development, files, git, interpreters, network, services, system, text, wrappers)
PROGRAMS = {name: rule for module in RULE_MODULES for name, rule in index_by_name(module.PROGRAMS).items()}

_VERSION = re.compile(r"-?\d[\d.]*$")
_INSTALLED = re.compile(r"(^|/)(s?bin|\.bin|shims)$")
_DEPENDENCIES = re.compile(r"(^|/)(\.?v?env|node_modules|vendor)/")


def analyze_command(reader: ShellContext, words: Sequence[str], stdin: str | None) -> str:
    """Record the effects of one program with its arguments, and return what it would print."""
    effects = reader.effects
    folder, name = posixpath.split(words[0])
    call = ProgramCall(name, words[1:], stdin, reader)
    effects.commands += (" ".join(words), " ".join((name, *call.words)))
    if may_match_many(name) and name != "[":
        effects.flag_opaque(Harm.DOWNLOADED if effects.fetched else Harm.UNRESOLVED, words[0])
        return UNKNOWN
    if words[0] in reader.functions:  # its body has been analysed, but not with these arguments
        READS_FILES(call)
    rule = PROGRAMS.get(name) or PROGRAMS.get(_VERSION.sub("", name)) or PROGRAMS.get(name.partition(".")[0] + ".*")
    if folder and (effects.locate(folder)[1] is not Zone.OUTSIDE or not _INSTALLED.search(folder)):
        if not _DEPENDENCIES.search(words[0]) and (rule is None or not (_INSTALLED.search(folder) or name[-1:] == "w")):
            return interpreters.run_script(call, words[0], call.words, shell=True)
        effects.execute(folder)  # a project's own copy of a tool, such as `./gradlew` or `.venv/bin/pytest`
    if list(call.words) in (["--version"], ["--help"]):
        effects.read_only &= rule is not None and not isinstance(rule, Harm)
        return UNKNOWN
    if rule is None:
        # It may be a wrapper, so a deny rule is tried on everything that it might run.
        effects.commands += (" ".join(words[start:]) for start in range(1, min(len(words), 16)))
        return UNKNOWN if words[0] in reader.functions else call.flag(Harm.UNKNOWN)
    return apply(rule, call)
