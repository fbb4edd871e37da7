"""Git, and the clients of its hosts."""

import posixpath
import re
from dataclasses import replace

from core.approvals.harms import Harm
from core.approvals.programs.files import found_under
from core.approvals.programs.rules import ACTS, LOOKS, Call, Operands, Table, Usage, Verbs, only
from core.approvals.programs.text import search
from core.approvals.programs.wrappers import Wrapper
from core.approvals.words import NAME, UNKNOWN, may_be_many

# Most other settings can name a program for git to run.
_PLAIN_SETTING = re.compile(
    r"""(user|color|advice|log|status|pull|push|fetch|branch|init|commit|tag|rebase|rerere|blame|grep|column)\.[\w./-]+(=.*)?
    | core\.(autocrlf|eol|filemode|quotepath|ignorecase|abbrev)(=.*)?
    | (diff\.(renames|algorithm|noprefix)|merge\.(ff|conflictstyle))(=.*)?
    | core\.(pager|editor)=(cat|less|true|)""",
    re.VERBOSE | re.IGNORECASE,
)
_FILE_NAME = re.compile(r"^\.|/$|\.[A-Za-z]{2,}\d?$|\.[ch]$|^:|(^|/)(Makefile|Dockerfile|Gemfile|LICENSE|README)$")
_TEXT_VALUES = "-S -G -L -n -m --grep --author --since --until --format --message"


def _keeps(asks: str, values: str = "") -> Usage:
    """A verb that loses nothing without these flags."""
    return Usage(values=values, asks=asks, harm=Harm.HISTORY, acts=True)


def _show(call: Call) -> str:
    given = call.parse(f"{_TEXT_VALUES} --output")
    for file in given.values("--output"):
        call.effects.write(file)
    if given.has("--name-only"):
        return found_under([])
    for operand in given.operands:
        if not may_be_many(operand) or "." in operand:
            call.effects.read(operand.rpartition(":")[2] or ".")
    return UNKNOWN


def _list_or_change(call: Call) -> str:
    """`git branch` and `git tag`."""
    given = call.parse("-m --message" if call.name.endswith("tag") else "")
    merged_only = call.name.endswith("branch") and not any(map(may_be_many, given.operands))
    if given.may_have("-D -M -C -f --force") or (given.may_have("-d --delete") and not merged_only):
        call.flag(Harm.HISTORY)
    lists = given.has("-l --list --contains --no-contains --merged --no-merged --points-at --sort --format")
    return UNKNOWN if lists or not (given.operands or given.has("-m -u --unset-upstream")) else ACTS(call)


def _checkout(call: Call) -> str:
    names = call.parse("-b --orphan").operands
    # Given a file and not a branch, it throws the file's changes away.
    names_a_file = any(_FILE_NAME.search(name) or may_be_many(name) or call.effects.exists(name) for name in names)
    if names_a_file or len(names) > 1 or "--" in call.words:
        call.flag(Harm.HISTORY)
    return _keeps("-f --force -B -p --patch --ours --theirs --pathspec-from-file", "-b")(call)


def _remove(call: Call) -> str:
    given = call.parse()
    if not given.has("--cached -n --dry-run"):
        for name in given.operands:
            call.effects.delete(name)
        return _keeps("-r -f --force")(call)
    return ACTS(call)


def _clone(call: Call) -> str:
    given = call.parse("-b --branch --depth -o --origin -j --filter -c --config -u --upload-pack")
    if given.may_have("-c --config -u --upload-pack --template") or not given.operands:
        return call.flag(Harm.UNKNOWN)
    address, *folders = given.operands
    folder = folders[0] if folders else posixpath.basename(address.rstrip("/").rpartition(":")[2]).removesuffix(".git")
    call.effects.fetch(address)
    call.effects.add_to(folder)
    call.effects.download(folder)
    return UNKNOWN


def _config(call: Call) -> str:
    given = call.parse("-f --file --type")
    names = given.operands[1:] if given.operands[:1] in (["get"], ["set"], ["list"]) else given.operands
    for file in given.values("-f --file"):
        call.effects.read(file)
    changes = given.has("--unset --unset-all --remove-section --rename-section -e --edit") or names == ["edit"]
    if not changes and (len(names) < 2 or given.has("--get --get-all --get-regexp")):
        return UNKNOWN
    if given.has("--global --system -f --file"):
        return call.flag(Harm.OUTSIDE)
    return ACTS(call) if names and _PLAIN_SETTING.fullmatch(names[0]) else call.flag(Harm.UNKNOWN)


_VERBS = Verbs(
    {
        """status rev-list describe shortlog name-rev merge-base show-ref show-branch for-each-ref count-objects fsck
        check-ignore check-attr cherry verify-commit verify-tag var version help ls-tree range-diff""": LOOKS,
        "log show diff blame annotate whatchanged cat-file diff-tree diff-files diff-index": _show,
        "grep": search,
        "ls-files": lambda call: found_under([]),
        "rev-parse": lambda call: "." if "--show-toplevel" in call.words else NAME,
        "ls-remote": Usage(asks="--upload-pack -u --exec"),
        "add stage commit merge cherry-pick revert am sparse-checkout": Usage(values=_TEXT_VALUES, acts=True),
        "init": Usage(Operands.CREATED, values="-b --initial-branch", acts=True),
        "apply": Usage(asks="--unsafe-paths -R --reverse", harm=Harm.HISTORY, acts=True),
        "mv": Usage(Operands.WRITTEN),
        "rm": _remove,
        "fetch pull": _keeps("-f --force --upload-pack"),
        "clone": _clone,
        "branch tag": _list_or_change,
        "checkout": _checkout,
        "switch": _keeps("-f --force --discard-changes -C --force-create", "-c --create"),
        "restore": replace(_keeps("-W --worktree"), needs="-S --staged"),
        "reset": _keeps("--hard --merge --keep"),
        "clean": Usage(values="-e", needs="-n --dry-run", harm=Harm.HISTORY),
        "rebase": replace(_keeps(""), needs="--continue --abort --show-current-patch"),
        "gc": _keeps("--prune"),
        "push": Usage(needs="-n --dry-run", harm=Harm.UPLOAD),
        "stash": Verbs(
            {"list show": LOOKS, "push save pop apply branch": ACTS, "drop clear": Harm.HISTORY},
            values="-m --message",
            bare=ACTS,
        ),
        "reflog": Verbs({"expire delete drop": Harm.HISTORY, "*": LOOKS}),
        "remote": Verbs({"show get-url": LOOKS, "add update rename prune": ACTS}),
        "worktree": Verbs(
            {"list": LOOKS, "add": Usage(Operands.OUT_INS, values="-b", asks="-B"), "prune": ACTS}, Harm.HISTORY
        ),
        "submodule": Verbs({"status summary": LOOKS, "init sync update add": _keeps("-f --force")}, Harm.HISTORY),
        "bisect": Verbs({"run": Wrapper(), "log": LOOKS, "start good bad old new skip reset": ACTS}),
        "notes": Verbs({"list show": LOOKS, "add append": ACTS}, Harm.HISTORY),
        "lfs": Verbs({"ls-files status env version": LOOKS, "track pull fetch": ACTS}),
        "config": _config,
        "symbolic-ref": Usage(Operands.IN_OUT, asks="-d --delete", harm=Harm.HISTORY),
        "archive format-patch": Usage(writes="-o --output --output-directory", asks="--remote --exec", acts=True),
        "bundle": Verbs({"verify list-heads": LOOKS, "create": Usage(Operands.OUT_INS)}),
        "filter-branch filter-repo update-ref prune replace read-tree checkout-index repack": Harm.HISTORY,
        "credential*": Harm.SECRET,
    }
)


def _git(call: Call) -> str:
    given = call.parse("-C -c --git-dir --work-tree --namespace", leading=True)
    if given.has("--exec-path --config-env") or not all(map(_PLAIN_SETTING.fullmatch, given.values("-c"))):
        call.flag(Harm.UNKNOWN)
    call.effects.commands.append(" ".join(("git", *given.operands)))
    with call.effects.keeping_directory():
        for folder in given.values("-C --git-dir --work-tree"):
            call.effects.enter(folder.removesuffix(".git") or ".")
        return _VERBS(replace(call, words=given.operands))


def _api(call: Call) -> str:
    given = call.parse("-X --method -H --header -q --jq")
    methods = given.values("-X --method") or ["POST" if given.has("-f -F --field --raw-field --input") else "GET"]
    return UNKNOWN if methods == ["GET"] else call.flag(Harm.UPLOAD)


_HOST = Verbs(
    {
        "status search version help": LOOKS,
        "auth": Verbs({"status": Usage(asks="-t --show-token", harm=Harm.SECRET)}, Harm.SECRET),
        "api": _api,
        "pr mr issue repo run workflow release label gist ci project cache": Verbs(
            {"list view status diff checks watch trace": LOOKS, "checkout": _keeps("-f --force")}, Harm.UPLOAD
        ),
    },
    Harm.UPLOAD,
    values="-R --repo",
)

PROGRAMS: Table = {
    "git": _git,
    "gh glab": _HOST,
    "hg svn jj": only("status st log diff info blame annotate show summary ls list cat", Harm.HISTORY),
    "bfg git-filter-repo": Harm.HISTORY,
}
