"""Finds the rule for a command."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from core.approvals.effects import Zone
from core.approvals.harms import Harm
from core.approvals.programs import (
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
from core.approvals.programs.rules import READS, Call, apply, spread
from core.approvals.shell.context import ShellContext
from core.approvals.words import UNKNOWN, may_be_many

AREAS = (databases, development, files, git, interpreters, network, services, system, text, wrappers)
PROGRAMS = {name: rule for area in AREAS for name, rule in spread(area.PROGRAMS).items()}

_VERSION = re.compile(r"-?\d[\d.]*$")
_INSTALLED = re.compile(r"(^|/)(s?bin|\.bin|shims)$")
_DEPENDENCIES = re.compile(r"(^|/)(\.?v?env|node_modules|vendor)/")


def run(reader: ShellContext, words: Sequence[str], stdin: str | None) -> str:
    effects = reader.effects
    folder, name = posixpath.split(words[0])
    call = Call(name, words[1:], stdin, reader)
    effects.commands += (" ".join(words), " ".join((name, *call.words)))
    if may_be_many(name) and name != "[":
        effects.give_up(Harm.DOWNLOADED if effects.fetched else Harm.UNRESOLVED, words[0])
        return UNKNOWN
    if words[0] in reader.functions:  # its body has been judged, but not with these arguments
        READS(call)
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
