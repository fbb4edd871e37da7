"""Finds the rule for a command."""

import posixpath
import re
from collections.abc import Sequence

from core.guard.harms import Harm
from core.guard.programs import databases, files, git, interpreters, services, wrappers
from core.guard.programs.rules import ProgramCall
from core.guard.shell.context import ShellContext
from core.guard.words import UNKNOWN, may_match_many

RULE_MODULES = (databases, files, git, interpreters, services, wrappers)
PROGRAMS = {name: rule for module in RULE_MODULES for names, rule in module.PROGRAMS.items() for name in names.split()}

_VERSION = re.compile(r"-?\d[\d.]*$")
_MAX_WRAPPER_WORDS = 16


def analyze_command(reader: ShellContext, words: Sequence[str], stdin: str | None) -> str:
    """Record the effects of one program with its arguments, and return what it would print."""
    effects = reader.effects
    folder, name = posixpath.split(words[0])
    call = ProgramCall(name, words[1:], stdin, reader)
    effects.commands += (" ".join(words), " ".join((name, *call.words)))
    for word in words:
        effects.mention(word.rpartition("=")[2])
    if may_match_many(name) and name != "[":
        return effects.mark_opaque()
    if folder:
        interpreters.run_script(call, words[0])
    if "--help" in call.words[:2] or list(call.words) == ["--version"]:
        return UNKNOWN
    rule = PROGRAMS.get(name) or PROGRAMS.get(_VERSION.sub("", name)) or PROGRAMS.get(name.partition(".")[0] + ".*")
    if rule is None:
        # It may be a wrapper, so a deny rule is tried on everything that it might run.
        effects.commands += (" ".join(words[start:]) for start in range(1, min(len(words), _MAX_WRAPPER_WORDS)))
        return UNKNOWN
    return call.flag(rule) if isinstance(rule, Harm) else rule(call)
