"""The shell's own commands, and programs that run other programs."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.guard.harms import Harm
from core.guard.programs.rules import ProgramCall, RuleTable, Verbs
from core.guard.words import ANY_NAME, UNKNOWN

_MAX_OUTPUT_CHARS = 100_000
_FORMAT = re.compile(r"%[-+ #\d.*]*[a-zA-Z]")


@dataclass(frozen=True)
class Wrapper:
    """A rule for a program that runs another command, which follows its own flags and `skip_operands` operands."""

    values: str = ""  # flags that take a value
    chdir_flags: str = ""
    scripts: str = ""  # flags whose value is a shell command
    skip_operands: int = 0
    via_shell: bool = False  # the operands are joined and given to a shell
    remote: bool = False  # the command runs on another machine or in a container

    def __call__(self, call: ProgramCall) -> str:
        reader, effects = call.reader, call.effects
        given = call.parse(f"{self.values} {self.chdir_flags} {self.scripts}", stop_at_operand=True)
        words = given.operands[self.skip_operands :]
        words = words[1:] if words[:1] == ["--"] else words
        with reader.subshell(), effects.on_remote_machine() if self.remote else contextlib.nullcontext():
            for folder in given.values(self.chdir_flags):
                effects.change_directory(folder)
            for script in given.values(self.scripts):
                reader.script(script)
            return reader.script(" ".join(words), call.stdin) if self.via_shell else _run_with_assignments(call, words)


def _run_with_assignments(call: ProgramCall, words: Sequence[str]) -> str:
    while words and re.match(r"\w+=", words[0]):
        call.reader.assign(*words[0].split("=", 1))
        words = words[1:]
    return call.reader.run(words, call.stdin)


def _project_tool(call: ProgramCall) -> str:
    """A package manager or a task runner. It runs the project's own code, and `run` or `exec` any program."""
    call.effects.is_dynamic = True
    verb, *words = call.parse("-C --cwd --prefix", stop_at_operand=True).operands or [""]
    if verb in ("run", "exec"):
        return Wrapper("--with --extra --group -p --python")(replace(call, words=words))
    return Verbs("publish unpublish yank", Harm.PUBLISH, depth=1)(call) if call.name != "make" else UNKNOWN


def _command(call: ProgramCall) -> str:
    given = call.parse(stop_at_operand=True)
    return UNKNOWN if given.has("-v -V") else call.reader.run(given.operands, call.stdin)


def _xargs(call: ProgramCall) -> str:
    valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    given = call.parse(valued, stop_at_operand=True)
    items = [UNKNOWN] if call.stdin is None or given.has("-a --arg-file") else call.stdin.split() or [UNKNOWN]
    words = given.operands or ["echo"]
    if marks := [mark or "{}" for mark in given.values("-I -J -i --replace")]:
        for item in items:
            run_for_each(call, words, marks[0], item)
    else:
        call.reader.run([*words, *items])
    return UNKNOWN


def run_for_each(call: ProgramCall, words: Sequence[str], placeholder: str, item: str) -> None:
    """Run a command in which `placeholder` stands for each of some files."""
    call.effects.is_dynamic = True
    with call.reader.subshell():
        # Inside a script, the placeholder becomes a glob for the same files, which the script can be read with.
        call.reader.run(
            [word.replace(placeholder, item.replace(ANY_NAME, "*") if " " in word else item) for word in words]
        )


def _parallel(call: ProgramCall) -> str:
    words = call.parse("-j --jobs -n -N --halt --timeout --delay", stop_at_operand=True).operands
    split = words.index(":::") if ":::" in words else len(words)
    command = " ".join(words[:split])
    if not command or any(word.startswith(("-S", "--ssh")) for word in call.words):
        return call.effects.mark_opaque()
    command = re.sub(r"\{[./]*\}", "{}", command if "{" in command else command + " {}")
    for item in words[split + 1 :] or (call.stdin or UNKNOWN).split():
        run_for_each(call, ["sh", "-c", command], "{}", item)
    return UNKNOWN


def _switch_user(call: ProgramCall) -> str:
    given = call.parse("-c --command -s --shell -u -g")
    with call.reader.subshell():
        call.reader.script("\n".join(given.values("-c --command")))
        call.reader.run(given.operands if given.has("-u") else [])
    return UNKNOWN


def _cd(call: ProgramCall) -> str:
    target = (call.parse().operands or ["~" if call.name == "cd" else "-"])[0]
    previous, variables = call.effects.directory, call.reader.variables
    call.effects.change_directory(variables.get("OLDPWD", UNKNOWN) if target == "-" else target)
    variables["OLDPWD"] = previous if call.name != "popd" else UNKNOWN
    return ""


def _read(call: ProgramCall) -> str:
    given = call.parse("-a -d -i -n -N -p -t -u")
    names, lines = [*given.operands, *given.values("-a")] or ["REPLY"], (call.stdin or UNKNOWN).splitlines()
    call.effects.is_dynamic = True
    for name in names:
        call.reader.assign(name, lines[0] if len(names) == len(lines) == 1 else UNKNOWN)
    return ""


def _echo(call: ProgramCall) -> str:
    words = call.words[1:] if call.words and re.fullmatch("-[neE]+", call.words[0]) else call.words
    return _expand_escapes(" ".join(words))


def _printf(call: ProgramCall) -> str:
    given = call.parse("-v", stop_at_operand=True)
    for name in given.values("-v"):
        call.reader.assign(name, UNKNOWN)
    template, *values = given.operands or [""]
    if len(template) * len(values) > _MAX_OUTPUT_CHARS:
        return UNKNOWN
    first, *pieces = _FORMAT.split(template)
    rounds = [values[start : start + len(pieces)] for start in range(0, len(values), len(pieces))] if pieces else []
    filled = [
        first + "".join(map("".join, zip([*each, *[""] * len(pieces)], pieces, strict=False)))
        for each in rounds or [[]]
    ]
    return _expand_escapes("".join(filled))


def _expand_escapes(text: str) -> str:
    return re.sub(r"\\[0-9xuU]", UNKNOWN, text.replace("\\n", "\n").replace("\\t", "\t"))


def _evaluate(call: ProgramCall) -> str:
    return call.reader.script(" ".join(call.words), call.stdin)


def _trap(call: ProgramCall) -> str:
    with call.reader.subshell():
        return call.reader.script(next(iter(call.parse().operands), "").removeprefix("-"))


def _benchmark(call: ProgramCall) -> str:
    hooks = "-p --prepare -s --setup -c --cleanup"
    given = call.parse(f"-w --warmup -r --runs -m --min-runs {hooks}")
    for command in (*given.operands, *given.values(hooks)):
        with call.reader.subshell():
            call.reader.script(command)
    return UNKNOWN


def _alias(call: ProgramCall) -> str:
    return call.effects.mark_opaque() if any("=" in word for word in call.words) else UNKNOWN


PROGRAMS: RuleTable = {
    "cd pushd popd": _cd,
    "pwd": lambda call: call.effects.directory,
    "echo": _echo,
    "printf": _printf,
    "read mapfile readarray": _read,
    "env": Wrapper("-u --unset", chdir_flags="-C --chdir", scripts="-S --split-string"),
    "eval": _evaluate,
    "trap": _trap,
    "alias": _alias,
    "command builtin": _command,
    "xargs": _xargs,
    "parallel": _parallel,
    "hyperfine": _benchmark,
    "make npm yarn pnpm bun uv poetry pipenv bundle cargo": _project_tool,
    "exec nohup setsid unbuffer busybox cross-env npx bunx uvx": Wrapper("-a -p --package --from --with"),
    "time": Wrapper("-f --format -o --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", skip_operands=1),
    "nice ionice stdbuf": Wrapper("-n --adjustment -c -i -o -e"),
    "flock": Wrapper("-w -E --timeout", skip_operands=1),
    "watch": Wrapper("-n --interval", via_shell=True),
    "sudo doas pkexec": Wrapper("-u -g -h -p -C -D -R -T -U --user --group"),
    "su runuser": _switch_user,
}
