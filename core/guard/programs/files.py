"""Programs that write and delete files, and those that list the files for them."""

import posixpath
import re
from collections.abc import Sequence
from itertools import takewhile

from core.guard.harms import Harm
from core.guard.programs.rules import ProgramCall, RuleTable
from core.guard.programs.wrappers import run_for_each
from core.guard.words import ANY_NAME, UNKNOWN, may_match_many

_REMOTE = re.compile(r"[^/]+:")


def _paths_under(folders: Sequence[str], name: str = "") -> list[str]:
    return [posixpath.join(folder, ANY_NAME, name).rstrip("/") for folder in folders or ["."]]


def _ls(call: ProgramCall) -> str:
    given = call.parse("-I --ignore -w")
    if given.has("-l -R"):
        return UNKNOWN
    return "\n".join(name if may_match_many(name) or given.has("-d") else "*" for name in given.operands or ["."])


def _find(call: ProgramCall) -> str:
    words = [word for word in call.words if word not in ("-H", "-L", "-P")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = zip(["", *words], words, words[1:], strict=False)
    names = [name for before, test, name in tests if test in ("-name", "-iname") and before not in ("!", "-not")]
    found = [path for name in names or [""] for path in _paths_under(roots, name)]
    rest = iter(words[len(roots) :])
    for word in rest:
        if word == "-delete" and "-empty" not in words:
            for path in found:
                call.effects.delete(path, recursive=not names)
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word not in (";", "+"), rest))
            for path in found:
                run_for_each(call, command, "{}", path)
    return UNKNOWN if "-printf" in words or "-exec" in words else "\n".join(found)


def _remove(call: ProgramCall) -> str:
    given = call.parse("-n --iterations" if call.name == "shred" else "")
    for name in filter(None, given.operands):
        call.effects.delete(name, recursive=call.name == "rimraf" or given.has_abbreviated("-r -R --recursive"))
    return ""


def _copy(call: ProgramCall) -> str:
    """`cp`, `mv`, `ln` and `install`."""
    given = call.parse("-t --target-directory -S --suffix -m --mode -o -g")
    folders = given.values("-t --target-directory")
    sources = given.operands if folders else given.operands[:-1]
    for target in folders or given.operands[1:][-1:]:
        call.effects.overwrite(target)
    for source in sources if call.name == "mv" else ():
        call.effects.write(source)
    return ""


def _rsync(call: ProgramCall) -> str:
    given = call.parse("-e --rsh --exclude --include -f --filter --exclude-from")
    if given.has("-n --dry-run") or len(given.operands) < 2:
        return UNKNOWN
    target, deletes = given.operands[-1], any(flag.startswith("--del") for flag, _ in given.flags)
    if _REMOTE.match(target):
        call.effects.upload(call.name)
        return call.flag(Harm.DELETION) if deletes else UNKNOWN
    if deletes:
        call.effects.delete(target, recursive=True)
    call.effects.write(target)
    return UNKNOWN


def _create(call: ProgramCall) -> str:
    for name in call.parse("-m --mode -d --date -t -r --reference").operands:
        call.effects.write(name)
    return ""


def _truncate(call: ProgramCall) -> str:
    for name in call.parse("-s --size -r --reference").operands:
        call.effects.overwrite(name)
    return ""


def _dd(call: ProgramCall) -> str:
    for word in call.words:
        if word.startswith("of="):
            call.effects.overwrite(word.removeprefix("of="))
    return UNKNOWN


def _tee(call: ProgramCall) -> str:
    given = call.parse()
    for name in given.operands:
        if given.has("-a --append"):
            call.effects.write(name, in_place=True)
        else:
            call.effects.overwrite(name)
        call.effects.contents[call.effects.locate(name)[0]] = call.stdin or ""
    return call.stdin or ""


def _sed(call: ProgramCall) -> str:
    given = call.parse("-e --expression -f --file -l")
    if given.has_abbreviated("-i --in-place"):
        for name in given.operands if given.has("-e --expression -f --file") else given.operands[1:]:
            call.effects.write(name)
    return UNKNOWN


def _change_access(call: ProgramCall) -> str:
    """`chmod` and `chown`. A checkpoint does not restore modes outside the workspace."""
    _, *names = [word for word in call.words if not re.fullmatch(r"-[Rvcfh]+|--[\w-]*", word)] or [""]
    return call.flag(Harm.ACCESS) if any(map(call.effects.is_outside, names)) else ""


def _pass_lines_on(call: ProgramCall) -> str:
    """A filter whose output is some of its input, so that `cat <<END | sh` and `find | sort | xargs` are followed."""
    operands = call.parse("-n -c -k -t").operands
    return UNKNOWN if operands[call.name == "grep" :] else call.stdin or ""


def _path_of(call: ProgramCall) -> str:
    path = next(iter(call.parse().operands), UNKNOWN)
    return path if call.name != "dirname" or UNKNOWN in path else posixpath.dirname(path) or "."


PROGRAMS: RuleTable = {
    "rm unlink shred rimraf": _remove,
    "cp mv ln install": _copy,
    "rsync scp": _rsync,
    "mkdir touch": _create,
    "truncate": _truncate,
    "dd": _dd,
    "tee": _tee,
    "sed": _sed,
    "chmod chown chgrp": _change_access,
    "find": _find,
    "ls": _ls,
    "cat head tail sort uniq grep": _pass_lines_on,
    "dirname realpath readlink": _path_of,
    "mktemp": lambda call: f"/tmp/{ANY_NAME}",
}
