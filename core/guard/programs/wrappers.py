"""The shell's own commands, and programs that run other programs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from core.guard.harms import Harm
from core.guard.programs.rules import HARMLESS, ProgramCall, ProgramRule, RuleTable, Subcommands
from core.guard.words import ANY_NAME, UNKNOWN

_MAX_OUTPUT_CHARS = 100_000
_FORMAT = re.compile(r"%[-+ #\d.*]*[a-zA-Z]")


@dataclass(frozen=True)
class Wrapper:
    """A rule for a program that runs another command, which follows its own flags and `skip_operands` operands."""

    values: str = ""
    writes: str = ""
    chdir_flags: str = ""
    scripts: str = ""  # flags whose value is a shell command
    risky_flags: str = ""
    skip_operands: int = 0
    via_shell: bool = False  # the operands are joined and given to a shell
    remote: bool = False  # the command runs on another machine or in a container
    harm: Harm | None = None  # the inner command is still read, for its own reasons and for the deny rules

    def __call__(self, call: ProgramCall) -> str:
        reader, effects = call.reader, call.effects
        given = call.parse(
            f"{self.values} {self.writes} {self.chdir_flags} {self.scripts}", self.risky_flags, stop_at_operand=True
        )
        if self.harm or given.has(self.risky_flags):
            call.flag(self.harm or Harm.UNKNOWN)
        for file in given.values(self.writes):
            effects.write(file)
        words = given.operands[self.skip_operands :]
        words = words[1:] if words[:1] == ["--"] else words
        with reader.subshell():
            for folder in given.values(self.chdir_flags):
                effects.change_directory(folder)
            for script in given.values(self.scripts):
                reader.script(script)
            if self.remote:
                return self._run_remotely(call, words)
            return reader.script(" ".join(words), call.stdin) if self.via_shell else _run_with_assignments(call, words)

    def _run_remotely(self, call: ProgramCall, words: Sequence[str]) -> str:
        with call.effects.on_remote_machine():
            call.effects.read_only = False
            if not words or call.stdin is not None:
                call.flag(Harm.UPLOAD)
            call.reader.run(["sh", "-c", " ".join(words)] if self.via_shell and words else words or ["sh"], call.stdin)
        return UNKNOWN


def _run_with_assignments(call: ProgramCall, words: Sequence[str]) -> str:
    while words and re.match(r"\w+=", words[0]):
        call.reader.assign(*words[0].split("=", 1))
        words = words[1:]
    return call.reader.run(words, call.stdin)


def _env(call: ProgramCall) -> str:
    if all("=" in word or word.startswith("-") for word in call.words):
        call.effects.read_environment = True
    return (
        Wrapper("-u --unset", chdir_flags="-C --chdir", scripts="-S --split-string", risky_flags="-S --split-string")(
            call
        )
        or UNKNOWN
    )


def _printenv(call: ProgramCall) -> str:
    names = call.parse().operands
    call.effects.read_environment |= not names
    for name in names:
        call.effects.read_variable(name)
    return UNKNOWN


def _set(call: ProgramCall) -> str:
    call.effects.read_environment |= not call.words
    return UNKNOWN


def _command(call: ProgramCall) -> str:
    given = call.parse(stop_at_operand=True)
    return UNKNOWN if given.has("-v -V") else call.reader.run(given.operands, call.stdin)


def _xargs(call: ProgramCall) -> str:
    valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    given = call.parse(valued, stop_at_operand=True)
    for file in given.values("-a --arg-file"):
        call.effects.read(file)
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
        return call.flag(Harm.UNRESOLVED)
    command = re.sub(r"\{[./]*\}", "{}", command if "{" in command else command + " {}")
    for item in words[split + 1 :] or (call.stdin or UNKNOWN).split():
        run_for_each(call, ["sh", "-c", command], "{}", item)
    return UNKNOWN


def _switch_user(call: ProgramCall) -> str:
    given = call.parse("-c --command -s --shell -u -g")
    with call.reader.subshell():
        call.reader.script("\n".join(given.values("-c --command")))
        call.reader.run(given.operands if given.has("-u") else [])
    return call.flag(Harm.PRIVILEGE)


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
    return call.flag(Harm.UNRESOLVED) if any("=" in word for word in call.words) else UNKNOWN


PROGRAMS: RuleTable = {
    ": true false exit return break continue shift wait sleep shopt umask ulimit": ProgramRule(prints=""),
    "test [ type which whereis whatis apropos help jobs dirs getopts expr yes clear tput compgen": HARMLESS,
    "hash": ProgramRule(risky_flags="-p"),
    "man info tldr": ProgramRule(risky_flags="-P --pager -H --html"),
    "history": ProgramRule(risky_flags="-c -d -w -a"),
    "cd pushd popd": _cd,
    "pwd": lambda call: call.effects.directory,
    "echo": _echo,
    "printf": _printf,
    "read mapfile readarray": _read,
    "set": _set,
    "env": _env,
    "printenv": _printenv,
    "eval": _evaluate,
    "trap": _trap,
    "alias": _alias,
    "command builtin": _command,
    "xargs": _xargs,
    "parallel": _parallel,
    "hyperfine": _benchmark,
    "perf": Subcommands({"stat record": Wrapper("-e -r -F", writes="-o"), "report list": HARMLESS}),
    "exec nohup setsid unbuffer busybox chronic caffeinate cross-env ccache bear": Wrapper("-a"),
    "time": Wrapper("-f --format", writes="-o --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", skip_operands=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n --class --classdata", risky_flags="-p -P -u"),
    "taskset": Wrapper(skip_operands=1, risky_flags="-p --pid"),
    "stdbuf": Wrapper("-i -o -e"),
    "xvfb-run": Wrapper("-s -n --server-args"),
    "valgrind": Wrapper(writes="--log-file"),
    "strace ltrace": Wrapper("-e -s -p", writes="-o", risky_flags="-p"),
    "flock": Wrapper("-w -E --timeout", skip_operands=1),
    "watch": Wrapper("-n --interval", via_shell=True),
    "sudo doas pkexec": Wrapper("-u -g -h -p -C -D -R -T -U --user --group", harm=Harm.PRIVILEGE),
    "su runuser": _switch_user,
    "chroot nsenter unshare setpriv": Wrapper(skip_operands=1, harm=Harm.PRIVILEGE),
}
