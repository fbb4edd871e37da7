"""Programs that list, copy, pack and delete files."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from core.approvals.harms import Harm
from core.approvals.programs.rules import LOOKS, READS, Call, Operands, Table, Usage, Verbs
from core.approvals.programs.wrappers import run_for_each
from core.approvals.words import NAME, UNKNOWN, may_be_many

_REMOTE = re.compile(r"[^/]+:")


def found_under(folders: Sequence[str], name: str = "") -> str:
    """What a program prints that lists the files below some folders."""
    return "\n".join(posixpath.join(folder, NAME, name).rstrip("/") for folder in folders or ["."])


def _ls(call: Call) -> str:
    given = call.parse("-I --ignore -w")
    if given.has("-l -R"):
        return UNKNOWN
    return "\n".join(name if may_be_many(name) or given.has("-d") else NAME for name in given.operands or ["."])


def _find(call: Call) -> str:
    words = [word for word in call.words if word not in ("-H", "-L", "-P")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = zip(["", *words], words, words[1:], strict=False)
    names = [name for before, test, name in tests if test in ("-name", "-iname") and before not in ("!", "-not")]
    printed = "\n".join(found_under(roots, name) for name in names or [""])
    rest = iter(words[len(roots) :])
    for word in rest:
        if word == "-delete":
            call.flag(Harm.DELETION)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.effects.write(next(rest, ""))
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word not in (";", "+"), rest))
            for item in printed.splitlines():
                with call.effects.keeping_directory():
                    call.effects.enter(posixpath.dirname(item) if word.endswith("dir") else ".")
                    run_for_each(call, command, "{}", item)
    return UNKNOWN if "-printf" in words or "-exec" in words else printed


def _fd(call: Call) -> str:
    own = list(takewhile(lambda word: word not in ("-x", "-X", "--exec", "--exec-batch"), call.words))
    given = replace(call, words=own).parse("-e -t -E -d -S --extension --type --exclude --max-depth --changed-within")
    if given.has("-x -X --exec --exec-batch --base-directory --search-path"):
        return call.flag(Harm.UNRESOLVED)
    printed = found_under(given.operands[1:])
    if command := [re.sub(r"\{[./]*\}", "{}", word) for word in call.words[len(own) + 1 :] if word != ";"]:
        for item in printed.splitlines():
            run_for_each(call, command if "{}" in "".join(command) else [*command, "{}"], "{}", item)
    return printed


def _remove(call: Call) -> str:
    given = call.parse()
    if given.may_have("-r -R --recursive"):
        call.flag(Harm.DELETION)
    for name in given.operands:
        call.effects.delete(name)
    return ""


def _transfer(call: Call, valued: str = "") -> list[str]:
    """Note a copy, and return what was copied."""
    effects, given = call.effects, call.parse(f"-t --target-directory -S --suffix {valued}")
    names = given.operands
    sources, targets = (
        (names, folders) if (folders := given.values("-t --target-directory")) else (names[:-1], names[-1:])
    )
    if not sources:
        sources, targets = names, ["."]
    for source in sources:
        effects.read(source)
    for target in targets:
        (effects.empty if "/dev/null" in sources else effects.write)(target)
        if any(map(effects.is_downloaded, sources)):
            effects.download(target)
    return sources


def _copy(call: Call) -> str:
    _transfer(call)
    return ""


def _move(call: Call) -> str:
    for source in _transfer(call):
        call.effects.write(source)
    return call.flag(Harm.DELETION) if "/dev/null" in call.words else ""


def _install(call: Call) -> str:
    if call.parse("-m --mode").has("-d --directory"):
        return Usage(Operands.CREATED, values="-m --mode -o -g")(call)
    _transfer(call, "-m --mode -o --owner -g --group")
    return ""


def _synchronise(call: Call) -> str:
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


def _chmod(call: Call) -> str:
    names = [word for word in call.words if not re.fullmatch(r"-[Rvcf]+|--[\w-]*", word)]
    mode, *files = names or [""]
    if re.search(r"[+=][a-zA-Z]*s|^0?[2-7]\d{3}$", mode) or not all(map(call.effects.is_ours, files)):
        call.flag(Harm.ACCESS)
    for file in files:
        call.effects.add_to(file)
    return ""


def _truncate(call: Call) -> str:
    for name in call.parse("-s --size -r --reference").operands:
        (call.effects.delete if may_be_many(name) else call.effects.empty)(name)
    return ""


def _dd(call: Call) -> str:
    for key, _, value in (word.partition("=") for word in call.words):
        if key == "if":
            call.effects.read(value)
        elif key == "of":
            call.effects.empty(value)
    return UNKNOWN


def _tee(call: Call) -> str:
    given = call.parse()
    for name in given.operands:
        (call.effects.add_to if given.has("-a --append") else call.effects.write)(name)
        call.effects.contents[call.effects.locate(name)[0]] = call.stdin or ""
        if call.effects.fetched:
            call.effects.download(name)
    return call.stdin or ""


def _tar(call: Call) -> str:
    effects, words = call.effects, list(call.words)
    if words and not words[0].startswith("-"):  # the old style, in which the letters' values follow in order
        letters, rest = words[0], iter(words[1:])
        words = [*(f"-{letter}{next(rest, '') if letter in 'fCT' else ''}" for letter in letters), *rest]
    given = replace(call, words=words).parse("-f --file -C --directory -T --files-from -X --exclude --transform")
    if given.may_have("--remove-files --recursive-unlink --delete"):
        call.flag(Harm.DELETION)
    if given.may_have("-P --absolute-names -I --use-compress-program --to-command --checkpoint-action --rsh-command"):
        call.flag(Harm.UNKNOWN)
    archives, folders = given.values("-f --file"), given.values("-C --directory") or ["."]
    packs = given.has("-c --create -r --append -u --update")
    for archive in archives:
        (effects.write if packs else effects.read)(archive)
        if _REMOTE.match(archive):
            call.flag(Harm.UPLOAD)
    for folder in folders:
        if given.may_have("-x --extract --get"):
            _unpack(call, folder)
        for name in given.operands if packs else ():
            _pack(call, name if name.startswith("~") else posixpath.join(folder, name))
    return UNKNOWN


def _pack(call: Call, name: str) -> None:
    call.effects.read(name)
    if call.effects.locate(name)[0] == "/etc":
        call.flag(Harm.SECRET)


def _unpack(call: Call, folder: str) -> None:
    call.effects.write(folder)
    if call.effects.fetched:
        call.effects.download(folder)


def _unzip(call: Call) -> str:
    given = call.parse("-d -P")
    if not given.has("-l -t -p -v -Z"):
        _unpack(call, (given.values("-d") or ["."])[0])
    return UNKNOWN


def _mktemp(call: Call) -> str:
    Usage(Operands.CREATED, writes="-p")(call)
    return f"/tmp/{NAME}"


def _path_of(call: Call) -> str:
    path = next(iter(call.parse().operands), UNKNOWN)
    return path if call.name != "dirname" or UNKNOWN in path else posixpath.dirname(path) or "."


_SEVEN_ZIP = Verbs({"l t": READS, "a": Usage(Operands.OUT_INS, asks="-sdel"), "x e": Usage(writes="-o", acts=True)})

PROGRAMS: Table = {
    "ls dir exa eza lsd": _ls,
    "stat file du dust ncdu namei getfacl lsattr getfattr getcap mountpoint locate plocate mlocate zipinfo": LOOKS,
    "tree": Usage(writes="-o"),
    "basename": Usage(prints=NAME),
    "dirname realpath readlink": _path_of,
    "find": _find,
    "fd fdfind": _fd,
    "mkdir touch mkfifo": Usage(Operands.CREATED, values="-m --mode -d --date -t -r --reference"),
    "rmdir": Usage(Operands.CREATED),  # it removes only what is empty
    "mktemp": _mktemp,
    "cp ln": _copy,
    "mv": _move,
    "install": _install,
    "rsync scp": _synchronise,
    "rename": Usage(Operands.WRITTEN, spares="-n --no-act"),
    "tee sponge": _tee,
    "chmod": _chmod,
    "chown chgrp setfacl chattr setcap chcon restorecon setfattr": Harm.ACCESS,
    "rm unlink": _remove,
    "shred srm wipe rimraf trash trash-put trash-empty tmpwatch tmpreaper": Harm.DELETION,
    "truncate fallocate": _truncate,
    "dd": _dd,
    "tar bsdtar gtar": _tar,
    "zip": Usage(Operands.OUT_INS, values="-x -P", asks="-m --move -TT", harm=Harm.DELETION),
    "unzip": _unzip,
    "7z 7za 7zz": _SEVEN_ZIP,
    "gzip gunzip pigz bzip2 bunzip2 xz unxz zstd unzstd lz4 brotli": Usage(
        Operands.WRITTEN, writes="-o", spares="-c --stdout -l --list -t --test"
    ),
    "split csplit": Usage(Operands.IN_OUT, values="-l -b -n -a -C", asks="--filter", acts=True),
    "patch": Usage(Operands.OUT_INS, values="-p", reads="-i --input", writes="-o", enters="-d --directory", acts=True),
    "dos2unix unix2dos optipng pngquant jpegoptim svgo mogrify": Usage(Operands.WRITTEN, writes="--output"),
    "convert magick pdfunite pdfseparate sox": Usage(Operands.INS_OUT),
    "ffmpeg": Usage(Operands.INS_OUT, values="-f -vf -af -ss -t", reads="-i"),
    "pdftotext pdftoppm": Usage(Operands.IN_OUT, values="-f -l -r"),
    "ffprobe identify mediainfo pdfinfo pdfgrep h5dump ncdump gdalinfo ogrinfo parquet-tools pqrs": READS,
    "pandoc dot rsvg-convert cwebp": Usage(
        Operands.READ, values="-T", writes="-o --output", asks="-F --filter", acts=True
    ),
}
