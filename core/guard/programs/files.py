"""Programs that list, copy, pack and delete files."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from core.guard.harms import Harm
from core.guard.programs.rules import HARMLESS, READS_FILES, Operands, ProgramCall, ProgramRule, RuleTable, Subcommands
from core.guard.programs.wrappers import run_for_each
from core.guard.words import ANY_NAME, UNKNOWN, may_match_many

_REMOTE = re.compile(r"[^/]+:")


def paths_under(folders: Sequence[str], name: str = "") -> str:
    """What a program prints that lists the files below some folders."""
    return "\n".join(posixpath.join(folder, ANY_NAME, name).rstrip("/") for folder in folders or ["."])


def _ls(call: ProgramCall) -> str:
    given = call.parse("-I --ignore -w")
    if given.has("-l -R"):
        return UNKNOWN
    return "\n".join(name if may_match_many(name) or given.has("-d") else ANY_NAME for name in given.operands or ["."])


def _find(call: ProgramCall) -> str:
    words = [word for word in call.words if word not in ("-H", "-L", "-P")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = zip(["", *words], words, words[1:], strict=False)
    names = [name for before, test, name in tests if test in ("-name", "-iname") and before not in ("!", "-not")]
    printed = "\n".join(paths_under(roots, name) for name in names or [""])
    rest = iter(words[len(roots) :])
    for word in rest:
        if word == "-delete":
            call.flag(Harm.DELETION)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.effects.write(next(rest, ""))
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word not in (";", "+"), rest))
            for item in printed.splitlines():
                with call.effects.preserve_directory():
                    call.effects.change_directory(posixpath.dirname(item) if word.endswith("dir") else ".")
                    run_for_each(call, command, "{}", item)
    return UNKNOWN if "-printf" in words or "-exec" in words else printed


def _fd(call: ProgramCall) -> str:
    own = list(takewhile(lambda word: word not in ("-x", "-X", "--exec", "--exec-batch"), call.words))
    given = replace(call, words=own).parse("-e -t -E -d -S --extension --type --exclude --max-depth --changed-within")
    if given.has("-x -X --exec --exec-batch --base-directory --search-path"):
        return call.flag(Harm.UNRESOLVED)
    printed = paths_under(given.operands[1:])
    if command := [re.sub(r"\{[./]*\}", "{}", word) for word in call.words[len(own) + 1 :] if word != ";"]:
        for item in printed.splitlines():
            run_for_each(call, command if "{}" in "".join(command) else [*command, "{}"], "{}", item)
    return printed


def _remove(call: ProgramCall) -> str:
    given = call.parse()
    if given.has_abbreviated("-r -R --recursive"):
        call.flag(Harm.DELETION)
    for name in given.operands:
        call.effects.delete(name)
    return ""


def _transfer(call: ProgramCall, value_flags: str = "") -> list[str]:
    """Note a copy, and return what was copied."""
    effects, given = call.effects, call.parse(f"-t --target-directory -S --suffix {value_flags}")
    names = given.operands
    sources, targets = (
        (names, folders) if (folders := given.values("-t --target-directory")) else (names[:-1], names[-1:])
    )
    if not sources:
        sources, targets = names, ["."]
    for source in sources:
        effects.read(source)
    for target in targets:
        (effects.truncate if "/dev/null" in sources else effects.write)(target)
        if any(map(effects.is_downloaded, sources)):
            effects.download(target)
    return sources


def _copy(call: ProgramCall) -> str:
    _transfer(call)
    return ""


def _move(call: ProgramCall) -> str:
    for source in _transfer(call):
        call.effects.write(source)
    return call.flag(Harm.DELETION) if "/dev/null" in call.words else ""


def _install(call: ProgramCall) -> str:
    if call.parse("-m --mode").has("-d --directory"):
        return ProgramRule(Operands.CREATED, values="-m --mode -o -g")(call)
    _transfer(call, "-m --mode -o --owner -g --group")
    return ""


def _synchronise(call: ProgramCall) -> str:
    given = call.parse(
        "-e --rsh --exclude --include -f --filter --exclude-from" if call.name == "rsync" else "-P -i -o"
    )
    if call.name == "rsync" and given.has("-n --dry-run") and not given.has("-e --rsh --rsync-path"):
        return UNKNOWN
    if any(flag.startswith(("--del", "--remove-")) for flag, _ in given.flags):
        call.flag(Harm.DELETION)
    if any(map(_REMOTE.match, given.operands)) or given.has("-e --rsh --daemon"):
        call.flag(Harm.UPLOAD)
    _transfer(replace(call, words=["--", *given.operands]))
    return UNKNOWN


def _chmod(call: ProgramCall) -> str:
    names = [word for word in call.words if not re.fullmatch(r"-[Rvcf]+|--[\w-]*", word)]
    mode, *files = names or [""]
    if re.search(r"[+=][a-zA-Z]*s|^0?[2-7]\d{3}$", mode) or not all(map(call.effects.is_in_writable_zone, files)):
        call.flag(Harm.ACCESS)
    for file in files:
        call.effects.create_or_append(file)
    return ""


def _truncate(call: ProgramCall) -> str:
    for name in call.parse("-s --size -r --reference").operands:
        (call.effects.delete if may_match_many(name) else call.effects.truncate)(name)
    return ""


def _dd(call: ProgramCall) -> str:
    for key, _, value in (word.partition("=") for word in call.words):
        if key == "if":
            call.effects.read(value)
        elif key == "of":
            call.effects.truncate(value)
    return UNKNOWN


def _tee(call: ProgramCall) -> str:
    given = call.parse()
    for name in given.operands:
        (call.effects.create_or_append if given.has("-a --append") else call.effects.write)(name)
        call.effects.contents[call.effects.locate(name)[0]] = call.stdin or ""
        if call.effects.fetched:
            call.effects.download(name)
    return call.stdin or ""


def _tar(call: ProgramCall) -> str:
    effects, words = call.effects, list(call.words)
    if words and not words[0].startswith("-"):  # the old style, in which the letters' values follow in order
        letters, rest = words[0], iter(words[1:])
        words = [*(f"-{letter}{next(rest, '') if letter in 'fCT' else ''}" for letter in letters), *rest]
    given = replace(call, words=words).parse("-f --file -C --directory -T --files-from -X --exclude --transform")
    if given.has_abbreviated("--remove-files --recursive-unlink --delete"):
        call.flag(Harm.DELETION)
    if given.has_abbreviated(
        "-P --absolute-names -I --use-compress-program --to-command --checkpoint-action --rsh-command"
    ):
        call.flag(Harm.UNKNOWN)
    archives, folders = given.values("-f --file"), given.values("-C --directory") or ["."]
    packs = given.has("-c --create -r --append -u --update")
    for archive in archives:
        (effects.write if packs else effects.read)(archive)
        if _REMOTE.match(archive):
            call.flag(Harm.UPLOAD)
    for folder in folders:
        if given.has_abbreviated("-x --extract --get"):
            _unpack(call, folder)
        for name in given.operands if packs else ():
            _pack(call, name if name.startswith("~") else posixpath.join(folder, name))
    return UNKNOWN


def _pack(call: ProgramCall, name: str) -> None:
    call.effects.read(name)
    if call.effects.locate(name)[0] == "/etc":
        call.flag(Harm.SECRET)


def _unpack(call: ProgramCall, folder: str) -> None:
    call.effects.write(folder)
    if call.effects.fetched:
        call.effects.download(folder)


def _unzip(call: ProgramCall) -> str:
    given = call.parse("-d -P")
    if not given.has("-l -t -p -v -Z"):
        _unpack(call, (given.values("-d") or ["."])[0])
    return UNKNOWN


def _mktemp(call: ProgramCall) -> str:
    ProgramRule(Operands.CREATED, writes="-p")(call)
    return f"/tmp/{ANY_NAME}"


def _path_of(call: ProgramCall) -> str:
    path = next(iter(call.parse().operands), UNKNOWN)
    return path if call.name != "dirname" or UNKNOWN in path else posixpath.dirname(path) or "."


_SEVEN_ZIP = Subcommands(
    {
        "l t": READS_FILES,
        "a": ProgramRule(Operands.OUT_INS, risky_flags="-sdel"),
        "x e": ProgramRule(writes="-o", changes_files=True),
    }
)

PROGRAMS: RuleTable = {
    "ls dir exa eza lsd": _ls,
    "stat file du dust ncdu namei getfacl lsattr getfattr getcap mountpoint locate plocate mlocate zipinfo": HARMLESS,
    "tree": ProgramRule(writes="-o"),
    "basename": ProgramRule(prints=ANY_NAME),
    "dirname realpath readlink": _path_of,
    "find": _find,
    "fd fdfind": _fd,
    "mkdir touch mkfifo": ProgramRule(Operands.CREATED, values="-m --mode -d --date -t -r --reference"),
    "rmdir": ProgramRule(Operands.CREATED),  # it removes only what is empty
    "mktemp": _mktemp,
    "cp ln": _copy,
    "mv": _move,
    "install": _install,
    "rsync scp": _synchronise,
    "rename": ProgramRule(Operands.WRITTEN, read_only_flags="-n --no-act"),
    "tee sponge": _tee,
    "chmod": _chmod,
    "chown chgrp setfacl chattr setcap chcon restorecon setfattr": Harm.ACCESS,
    "rm unlink": _remove,
    "shred srm wipe rimraf trash trash-put trash-empty tmpwatch tmpreaper": Harm.DELETION,
    "truncate fallocate": _truncate,
    "dd": _dd,
    "tar bsdtar gtar": _tar,
    "zip": ProgramRule(Operands.OUT_INS, values="-x -P", risky_flags="-m --move -TT", harm=Harm.DELETION),
    "unzip": _unzip,
    "7z 7za 7zz": _SEVEN_ZIP,
    "gzip gunzip pigz bzip2 bunzip2 xz unxz zstd unzstd lz4 brotli": ProgramRule(
        Operands.WRITTEN, writes="-o", read_only_flags="-c --stdout -l --list -t --test"
    ),
    "split csplit": ProgramRule(Operands.IN_OUT, values="-l -b -n -a -C", risky_flags="--filter", changes_files=True),
    "patch": ProgramRule(
        Operands.OUT_INS, values="-p", reads="-i --input", writes="-o", chdir_flags="-d --directory", changes_files=True
    ),
    "dos2unix unix2dos optipng pngquant jpegoptim svgo mogrify": ProgramRule(Operands.WRITTEN, writes="--output"),
    "convert magick pdfunite pdfseparate sox": ProgramRule(Operands.INS_OUT),
    "ffmpeg": ProgramRule(Operands.INS_OUT, values="-f -vf -af -ss -t", reads="-i"),
    "pdftotext pdftoppm": ProgramRule(Operands.IN_OUT, values="-f -l -r"),
    "ffprobe identify mediainfo pdfinfo pdfgrep h5dump ncdump gdalinfo ogrinfo parquet-tools pqrs": READS_FILES,
    "pandoc dot rsvg-convert cwebp": ProgramRule(
        Operands.READ, values="-T", writes="-o --output", risky_flags="-F --filter", changes_files=True
    ),
}
