"""Git, and the clients of its hosts."""

import posixpath
import re
from dataclasses import replace

from core.guard.harms import Harm
from core.guard.programs.files import paths_under
from core.guard.programs.rules import (
    CHANGES_FILES,
    HARMLESS,
    Operands,
    ProgramCall,
    ProgramRule,
    RuleTable,
    Subcommands,
    allow_only,
)
from core.guard.programs.text import search
from core.guard.programs.wrappers import Wrapper
from core.guard.words import ANY_NAME, UNKNOWN, may_match_many

# Most other settings can name a program for git to run.
_SAFE_SETTING = re.compile(
    r"""(user|color|advice|log|status|pull|push|fetch|branch|init|commit|tag|rebase|rerere|blame|grep|column)\.[\w./-]+(=.*)?
    | core\.(autocrlf|eol|filemode|quotepath|ignorecase|abbrev)(=.*)?
    | (diff\.(renames|algorithm|noprefix)|merge\.(ff|conflictstyle))(=.*)?
    | core\.(pager|editor)=(cat|less|true|)""",
    re.VERBOSE | re.IGNORECASE,
)
_FILE_NAME = re.compile(r"^\.|/$|\.[A-Za-z]{2,}\d?$|\.[ch]$|^:|(^|/)(Makefile|Dockerfile|Gemfile|LICENSE|README)$")
_TEXT_VALUES = "-S -G -L -n -m --grep --author --since --until --format --message"


def _safe_without(risky_flags: str, values: str = "") -> ProgramRule:
    """A rule for a subcommand that loses no work unless it is given one of these flags."""
    return ProgramRule(values=values, risky_flags=risky_flags, harm=Harm.HISTORY, changes_files=True)


def _show(call: ProgramCall) -> str:
    given = call.parse(f"{_TEXT_VALUES} --output")
    for file in given.values("--output"):
        call.effects.write(file)
    if given.has("--name-only"):
        return paths_under([])
    for operand in given.operands:
        if not may_match_many(operand) or "." in operand:
            call.effects.read(operand.rpartition(":")[2] or ".")
    return UNKNOWN


def _list_or_change(call: ProgramCall) -> str:
    """`git branch` and `git tag`."""
    given = call.parse("-m --message" if call.name.endswith("tag") else "")
    merged_only = call.name.endswith("branch") and not any(map(may_match_many, given.operands))
    if given.has_abbreviated("-D -M -C -f --force") or (given.has_abbreviated("-d --delete") and not merged_only):
        call.flag(Harm.HISTORY)
    lists = given.has("-l --list --contains --no-contains --merged --no-merged --points-at --sort --format")
    return UNKNOWN if lists or not (given.operands or given.has("-m -u --unset-upstream")) else CHANGES_FILES(call)


def _checkout(call: ProgramCall) -> str:
    names = call.parse("-b --orphan").operands
    # Given a file and not a branch, it throws the file's changes away.
    names_a_file = any(_FILE_NAME.search(name) or may_match_many(name) or call.effects.exists(name) for name in names)
    if names_a_file or len(names) > 1 or "--" in call.words:
        call.flag(Harm.HISTORY)
    return _safe_without("-f --force -B -p --patch --ours --theirs --pathspec-from-file", "-b")(call)


def _remove(call: ProgramCall) -> str:
    given = call.parse()
    if not given.has("--cached -n --dry-run"):
        for name in given.operands:
            call.effects.delete(name)
        return _safe_without("-r -f --force")(call)
    return CHANGES_FILES(call)


def _clone(call: ProgramCall) -> str:
    given = call.parse("-b --branch --depth -o --origin -j --filter -c --config -u --upload-pack")
    if given.has_abbreviated("-c --config -u --upload-pack --template") or not given.operands:
        return call.flag(Harm.UNKNOWN)
    address, *folders = given.operands
    folder = folders[0] if folders else posixpath.basename(address.rstrip("/").rpartition(":")[2]).removesuffix(".git")
    call.effects.fetch(address)
    call.effects.create_or_append(folder)
    call.effects.download(folder)
    return UNKNOWN


def _config(call: ProgramCall) -> str:
    given = call.parse("-f --file --type")
    names = given.operands[1:] if given.operands[:1] in (["get"], ["set"], ["list"]) else given.operands
    for file in given.values("-f --file"):
        call.effects.read(file)
    changes = given.has("--unset --unset-all --remove-section --rename-section -e --edit") or names == ["edit"]
    if not changes and (len(names) < 2 or given.has("--get --get-all --get-regexp")):
        return UNKNOWN
    if given.has("--global --system -f --file"):
        return call.flag(Harm.OUTSIDE)
    return CHANGES_FILES(call) if names and _SAFE_SETTING.fullmatch(names[0]) else call.flag(Harm.UNKNOWN)


_SUBCOMMANDS = Subcommands(
    {
        """status rev-list describe shortlog name-rev merge-base show-ref show-branch for-each-ref count-objects fsck
        check-ignore check-attr cherry verify-commit verify-tag var version help ls-tree range-diff""": HARMLESS,
        "log show diff blame annotate whatchanged cat-file diff-tree diff-files diff-index": _show,
        "grep": search,
        "ls-files": lambda call: paths_under([]),
        "rev-parse": lambda call: "." if "--show-toplevel" in call.words else ANY_NAME,
        "ls-remote": ProgramRule(risky_flags="--upload-pack -u --exec"),
        "add stage commit merge cherry-pick revert am sparse-checkout": ProgramRule(
            values=_TEXT_VALUES, changes_files=True
        ),
        "init": ProgramRule(Operands.CREATED, values="-b --initial-branch", changes_files=True),
        "apply": ProgramRule(risky_flags="--unsafe-paths -R --reverse", harm=Harm.HISTORY, changes_files=True),
        "mv": ProgramRule(Operands.WRITTEN),
        "rm": _remove,
        "fetch pull": _safe_without("-f --force --upload-pack"),
        "clone": _clone,
        "branch tag": _list_or_change,
        "checkout": _checkout,
        "switch": _safe_without("-f --force --discard-changes -C --force-create", "-c --create"),
        "restore": replace(_safe_without("-W --worktree"), required_flags="-S --staged"),
        "reset": _safe_without("--hard --merge --keep"),
        "clean": ProgramRule(values="-e", required_flags="-n --dry-run", harm=Harm.HISTORY),
        "rebase": replace(_safe_without(""), required_flags="--continue --abort --show-current-patch"),
        "gc": _safe_without("--prune"),
        "push": ProgramRule(required_flags="-n --dry-run", harm=Harm.UPLOAD),
        "stash": Subcommands(
            {"list show": HARMLESS, "push save pop apply branch": CHANGES_FILES, "drop clear": Harm.HISTORY},
            values="-m --message",
            default=CHANGES_FILES,
        ),
        "reflog": Subcommands({"expire delete drop": Harm.HISTORY, "*": HARMLESS}),
        "remote": Subcommands({"show get-url": HARMLESS, "add update rename prune": CHANGES_FILES}),
        "worktree": Subcommands(
            {
                "list": HARMLESS,
                "add": ProgramRule(Operands.OUT_INS, values="-b", risky_flags="-B"),
                "prune": CHANGES_FILES,
            },
            Harm.HISTORY,
        ),
        "submodule": Subcommands(
            {"status summary": HARMLESS, "init sync update add": _safe_without("-f --force")}, Harm.HISTORY
        ),
        "bisect": Subcommands({"run": Wrapper(), "log": HARMLESS, "start good bad old new skip reset": CHANGES_FILES}),
        "notes": Subcommands({"list show": HARMLESS, "add append": CHANGES_FILES}, Harm.HISTORY),
        "lfs": Subcommands({"ls-files status env version": HARMLESS, "track pull fetch": CHANGES_FILES}),
        "config": _config,
        "symbolic-ref": ProgramRule(Operands.IN_OUT, risky_flags="-d --delete", harm=Harm.HISTORY),
        "archive format-patch": ProgramRule(
            writes="-o --output --output-directory", risky_flags="--remote --exec", changes_files=True
        ),
        "bundle": Subcommands({"verify list-heads": HARMLESS, "create": ProgramRule(Operands.OUT_INS)}),
        "filter-branch filter-repo update-ref prune replace read-tree checkout-index repack": Harm.HISTORY,
        "credential*": Harm.SECRET,
    }
)


def _git(call: ProgramCall) -> str:
    given = call.parse("-C -c --git-dir --work-tree --namespace", stop_at_operand=True)
    if given.has("--exec-path --config-env") or not all(map(_SAFE_SETTING.fullmatch, given.values("-c"))):
        call.flag(Harm.UNKNOWN)
    call.effects.commands.append(" ".join(("git", *given.operands)))
    with call.effects.preserve_directory():
        for folder in given.values("-C --git-dir --work-tree"):
            call.effects.change_directory(folder.removesuffix(".git") or ".")
        return _SUBCOMMANDS(replace(call, words=given.operands))


def _api(call: ProgramCall) -> str:
    given = call.parse("-X --method -H --header -q --jq")
    methods = given.values("-X --method") or ["POST" if given.has("-f -F --field --raw-field --input") else "GET"]
    return UNKNOWN if methods == ["GET"] else call.flag(Harm.UPLOAD)


_HOSTING_CLIENT = Subcommands(
    {
        "status search version help": HARMLESS,
        "auth": Subcommands({"status": ProgramRule(risky_flags="-t --show-token", harm=Harm.SECRET)}, Harm.SECRET),
        "api": _api,
        "pr mr issue repo run workflow release label gist ci project cache": Subcommands(
            {"list view status diff checks watch trace": HARMLESS, "checkout": _safe_without("-f --force")}, Harm.UPLOAD
        ),
    },
    Harm.UPLOAD,
    values="-R --repo",
)

PROGRAMS: RuleTable = {
    "git": _git,
    "gh glab": _HOSTING_CLIENT,
    "hg svn jj": allow_only("status st log diff info blame annotate show summary ls list cat", Harm.HISTORY),
    "bfg git-filter-repo": Harm.HISTORY,
}
