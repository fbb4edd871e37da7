"""Shells and interpreters, which run a project's script or the code that they are handed."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.guard.harms import Harm
from core.guard.languages import python, scripts
from core.guard.programs.rules import (
    HARMLESS,
    READS_FILES,
    Operands,
    ProgramCall,
    ProgramRule,
    RuleTable,
    apply,
    check_tasks,
    index_by_name,
)
from core.guard.shell.expansion import WORD_BREAK
from core.guard.words import UNKNOWN, is_literal

_MAX_PYTHON_FLAGS = 16
_PYTHON_MODULES = index_by_name(
    {
        "json.tool": ProgramRule(Operands.IN_OUT, values="--indent"),
        "venv": ProgramRule(Operands.CREATED, values="--prompt", risky_flags="--clear", harm=Harm.DELETION),
        "unittest doctest compileall py_compile build": ProgramRule(Operands.READ, runs_project_code=True),
        "site sysconfig platform calendar this pydoc uuid": HARMLESS,
        "ast dis tokenize base64 tabnanny": READS_FILES,
        "http.server": Harm.UPLOAD,
        "talaria.__main__ gateway gateway.cli": Harm.GATEWAY,
        "ensurepip": Harm.PACKAGE,
        "zipfile tarfile": ProgramRule(required_flags="-l -t"),
    }
)


def run_script(call: ProgramCall, file: str, arguments: Sequence[str], *, shell: bool = False) -> str:
    effects = call.effects
    effects.execute(file)
    if not is_literal(file):
        call.flag(Harm.UNRESOLVED)
    if shell and (contents := effects.contents.get(effects.locate(file)[0])) is not None:
        with call.reader.subshell():
            call.reader.script(contents)
    words = [word for word in arguments if not {"/", ".", " ", UNKNOWN} & set(word.partition("=")[0])]
    name = posixpath.splitext(posixpath.basename(file))[0]
    check_tasks(call, [name, *(word for word in words if (name, word) != ("build", "release"))])
    for word in arguments:
        effects.read(word.rpartition("=")[2])
    return UNKNOWN


def _flag_unknown_code(call: ProgramCall) -> str:
    call.effects.flag_opaque(Harm.DOWNLOADED if call.effects.fetched else Harm.UNRESOLVED, call.name)
    return UNKNOWN


def _shell(call: ProgramCall) -> str:
    given = call.parse("-o -O --rcfile --init-file", stop_at_operand=True)
    first, *rest = given.operands or ["-"]
    if given.has("-n"):
        return READS_FILES(call)
    if given.has("-c"):
        numbered = {str(number): word for number, word in enumerate(rest)}
        with call.reader.subshell({**numbered, "@": WORD_BREAK.join(rest[1:]), "*": " ".join(rest[1:])}):
            return call.reader.script(first, call.stdin)
    if first in ("-", "/dev/stdin") or given.has("-s"):
        with call.reader.subshell():
            return call.reader.script(call.stdin or "")
    return _flag_unknown_code(call) if first.startswith("/dev/fd/") else run_script(call, first, rest, shell=True)


def _script_only(call: ProgramCall) -> str:
    """For a language whose inline code the guard cannot read."""
    file, *arguments = call.words or ["-"]
    return _flag_unknown_code(call) if file.startswith("-") else run_script(call, file, arguments)


def _source(call: ProgramCall) -> str:
    file, *arguments = call.words or [UNKNOWN]
    if file.startswith("/dev/"):
        return _flag_unknown_code(call)
    if file.endswith(("/bin/activate", "/nvm.sh", "/.cargo/env", "/conda.sh")) and not call.effects.is_downloaded(file):
        call.effects.read_only, call.effects.is_dynamic = False, True
        return ""
    call.effects.read(file)
    return run_script(call, file, arguments, shell=True)


def _python(call: ProgramCall) -> str:
    # Whatever follows `-c CODE`, `-m MODULE` or a script belongs to that code.
    for end in range(_MAX_PYTHON_FLAGS):
        given, rest = replace(call, words=call.words[:end]).parse("-c -m -W -X", stop_at_operand=True), call.words[end:]
        if given.operands or any(given.values("-c -m")) or not rest:
            break
    else:
        return _flag_unknown_code(call)
    if modules := given.values("-m"):
        return _python_module(replace(call, name=modules[0], words=rest))
    if given.operands and given.operands != ["-"]:
        file = given.operands[0]
        return _flag_unknown_code(call) if file.startswith("/dev/") else run_script(call, file, rest)
    source = "".join(given.values("-c")) or call.stdin or ""
    if UNKNOWN in source:
        return _flag_unknown_code(call)
    python.analyze(source, call.reader, rest)
    return UNKNOWN


def _python_module(call: ProgramCall) -> str:
    if call.name in _PYTHON_MODULES:
        return apply(_PYTHON_MODULES[call.name], call)
    if call.name in ("cProfile", "profile", "trace"):
        return run_python(call, "-s --sort", writes="-o --outfile")
    if call.name == "timeit":
        given = call.parse("-s --setup -n -r -u")
        python.analyze("\n".join([*given.values("-s --setup"), *given.operands]), call.reader)
        return UNKNOWN
    if call.reader.has_rule_for(call.name):
        return call.reader.run([call.name, *call.words], call.stdin)
    check_tasks(call, call.name.split("."))
    return run_script(call, call.name.replace(".", "/"), call.words)


def run_python(call: ProgramCall, values: str = "", writes: str = "") -> str:
    """For a tool, such as a profiler, whose own flags are followed by `SCRIPT` or `-m MODULE`."""
    given = call.parse(f"{values} {writes}", stop_at_operand=True)
    for file in given.values(writes):
        call.effects.write(file)
    return _python(replace(call, words=["-m", *given.operands] if given.has("-m") else given.operands))


@dataclass(frozen=True)
class Interpreter:
    language: scripts.Language
    inline: str  # flags whose value is code
    values: str = ""
    loads: str = ""  # flags whose value is a module to load first
    checks: str = ""  # flags with which it only checks the syntax, or prints its version

    def __call__(self, call: ProgramCall) -> str:
        effects = call.effects
        given = call.parse(f"{self.inline} {self.values} {self.loads}", self.checks, stop_at_operand=True)
        sources = given.values(self.inline)
        for module in given.values(self.loads):
            scripts.check_module(self.language, module, effects)
        if given.has(self.checks) and not sources and (len(given.operands) < 2 or not given.has("-v")):
            return READS_FILES(call)
        if not sources and given.operands and given.operands[0] != "-":
            file, *arguments = given.operands
            return _flag_unknown_code(call) if file.startswith("/dev/") else run_script(call, file, arguments)
        source = "\n".join(sources) if sources else call.stdin or ""
        if source.strip().startswith(UNKNOWN):
            return _flag_unknown_code(call)
        scripts.analyze(self.language, source, effects)
        if given.has("--test"):
            effects.execute()
        # Perl and Ruby take flags after the code too.
        later = replace(call, words=given.operands).parse()
        for file in later.operands:
            (effects.write if given.has("-i") or later.has("-i") else effects.read)(file)
        return UNKNOWN


JAVASCRIPT = Interpreter(
    scripts.JAVASCRIPT, "-e --eval -p --print -pe", "--input-type", "-r --require --import", "-c --check"
)

PROGRAMS: RuleTable = {
    "sh bash zsh dash ksh ash": _shell,
    "source .": _source,
    "python pypy py ipython": _python,
    "node nodejs tsx ts-node": JAVASCRIPT,
    "perl": Interpreter(scripts.PERL, "-e -E", "-I -F", "-M -m", "-c"),
    "ruby": Interpreter(scripts.RUBY, "-e", "-I -F", "-r", "-c"),
    "php": Interpreter(scripts.PHP, "-r", "-d", checks="-l"),
    "Rscript": Interpreter(scripts.R, "-e"),
    "julia elixir groovy scala kotlin runghc ocaml racket": _script_only,
    "lua luajit": Interpreter(scripts.LUA, "-e", loads="-l"),
}
