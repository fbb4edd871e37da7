"""Git and the clients of its hosts. A checkpoint restores the working tree, but nothing under `.git` or on a server."""

from dataclasses import replace

from core.guard.harms import Harm
from core.guard.programs.rules import ProgramCall, RuleTable, Verbs
from core.guard.words import ANY_NAME, UNKNOWN

_REWRITES_HISTORY = ("filter-branch", "filter-repo", "prune")
_DESTRUCTIVE_FLAGS = {
    "push": "-f --force --force-with-lease -d --delete --mirror --prune",
    "branch": "-D",
    "update-ref": "-d",
    "gc": "--prune",
}
_DESTRUCTIVE_VERBS = {"stash": ("drop", "clear"), "reflog": ("expire", "delete", "drop")}
_DISCARDS_CHANGES = {"reset": "--hard", "checkout": "-f --force", "switch": "-f --force --discard-changes"}


def _git(call: ProgramCall) -> str:
    given = call.parse("-C -c --git-dir --work-tree --namespace", stop_at_operand=True)
    call.effects.commands.append(" ".join(("git", *given.operands)))
    if any(setting.startswith(("alias.", "core.")) for setting in given.values("-c")):  # these can name a program
        call.effects.mark_opaque()
    subcommand, *words = given.operands or [""]
    with call.effects.preserve_directory():
        for folder in given.values("-C --work-tree"):
            call.effects.change_directory(folder)
        _check_subcommand(replace(call, name=f"git {subcommand}", words=words), subcommand)
    return "." if "--show-toplevel" in words else UNKNOWN


def _check_subcommand(call: ProgramCall, name: str) -> None:
    given = call.parse("-m --message -b -e")
    if given.has("-n --dry-run"):
        return
    discards_changes = (
        given.has(_DISCARDS_CHANGES.get(name, ""))
        or (name == "restore" and (given.has("-W --worktree") or not given.has("-S --staged")))
        or (name == "checkout" and bool({"--", "."} & set(call.words)))
    )
    if (
        name in _REWRITES_HISTORY
        or given.has(_DESTRUCTIVE_FLAGS.get(name, ""))
        or "".join(given.operands[:1]) in _DESTRUCTIVE_VERBS.get(name, ())
        or (name == "push" and any(refspec.startswith(("+", ":")) for refspec in given.operands))
        or (discards_changes and not call.effects.can_undo_changes_to("."))
    ):
        call.flag(Harm.HISTORY)
    elif name == "push":
        call.effects.upload(call.name)
    elif name == "clean":
        for folder in given.operands or ["."]:
            call.effects.delete(f"{folder}/{ANY_NAME}")


PROGRAMS: RuleTable = {
    "git": _git,
    "gh glab": Verbs("delete archive merge DELETE", Harm.HISTORY, depth=3),
    "bfg git-filter-repo": Harm.HISTORY,
}
