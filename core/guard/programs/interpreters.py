"""Shells and interpreters, which run a script or the code that they are handed."""

import re
from dataclasses import replace

from core.guard.harms import Harm
from core.guard.languages import python
from core.guard.programs.rules import ProgramCall, RuleTable
from core.guard.shell.expansion import WORD_BREAK
from core.guard.words import UNKNOWN

_MAX_PYTHON_FLAGS = 16
_STARTS_PROGRAMS = re.compile(r"`|\b(system|exec|spawn|popen|eval|child_process|qx|passthru|shell_exec)", re.IGNORECASE)


def run_script(call: ProgramCall, file: str) -> str:
    """A script is not opened. It is followed only if this same command wrote it."""
    call.effects.is_dynamic = True
    if (contents := call.effects.contents.get(call.effects.locate(file)[0])) is not None and _is_shell(contents):
        with call.reader.subshell():
            call.reader.script(contents)
    return call.effects.mark_opaque() if file.startswith(("/dev/", UNKNOWN)) else UNKNOWN


def _is_shell(script: str) -> bool:
    first_line = script.partition("\n")[0]
    return not first_line.startswith("#!") or "sh" in first_line


def _shell(call: ProgramCall) -> str:
    given = call.parse("-o -O --rcfile --init-file", stop_at_operand=True)
    first, *rest = given.operands or ["-"]
    if given.has("-n"):
        return UNKNOWN
    if given.has("-c"):
        numbered = {str(number): word for number, word in enumerate(rest)}
        with call.reader.subshell({**numbered, "@": WORD_BREAK.join(rest[1:]), "*": " ".join(rest[1:])}):
            return call.reader.script(first, call.stdin)
    if first in ("-", "/dev/stdin") or given.has("-s"):
        with call.reader.subshell():
            return call.reader.script(call.stdin or "")
    return run_script(call, first)


def _python(call: ProgramCall) -> str:
    # Whatever follows `-c CODE`, `-m MODULE` or a script belongs to that code.
    for end in range(_MAX_PYTHON_FLAGS):
        given, rest = replace(call, words=call.words[:end]).parse("-c -m -W -X", stop_at_operand=True), call.words[end:]
        if given.operands or any(given.values("-c -m")) or not rest:
            break
    else:
        return call.effects.mark_opaque()
    if modules := given.values("-m"):
        call.effects.is_dynamic = True
        is_gateway = modules[0].partition(".")[0] in ("talaria", "gateway")
        return call.flag(Harm.GATEWAY) if is_gateway else call.reader.run([modules[0], *rest], call.stdin)
    if given.operands and given.operands != ["-"]:
        call.effects.is_dynamic = True
        return call.reader.run(["manage.py", *rest]) if given.operands[0].endswith("manage.py") else UNKNOWN
    source = "".join(given.values("-c")) or call.stdin or ""
    if UNKNOWN in source:
        call.effects.mark_opaque()
    python.analyze(source.replace(UNKNOWN, "_"), call.reader)
    return UNKNOWN


def _other_language(call: ProgramCall) -> str:
    """The guard has no parser for these. Code that may start a program cannot be checked against the deny rules."""
    call.effects.is_dynamic = True
    source = "\n".join((*call.words, call.stdin or ""))
    is_piped_code = call.stdin is not None and UNKNOWN in call.stdin and not call.parse().operands
    return call.effects.mark_opaque() if is_piped_code or _STARTS_PROGRAMS.search(source) else UNKNOWN


PROGRAMS: RuleTable = {
    "sh bash zsh dash ksh ash": _shell,
    "source .": lambda call: run_script(call, call.words[0] if call.words else UNKNOWN),
    "python pypy py ipython": _python,
    "node nodejs perl ruby php Rscript lua awk gawk": _other_language,
}
