"""Creates the folder that a card's worker works in."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.kanban import boards
from core.kanban.cards import creation
from core.kanban.cards.card import Card
from core.kanban.cards.transaction import Board
from core.kanban.service import BoardService
from core.services import Services
from core.terminals.machine import ProcessSpec, run_and_capture
from core.terminals.terminals import Terminals


async def make(services: Services, board: Board, card: Card) -> tuple[Path, str | None]:
    """Create the card's workspace if it does not exist. Return its path, and its branch if it is a worktree."""
    creation.check_workspace(card.workspace_kind, card.caller)  # its owner may have been demoted
    is_scratch = card.workspace_kind == "scratch"
    path = (
        services.get(BoardService).folders.workspaces(card.board) / card.id
        if is_scratch
        else Path(card.workspace_path or "")
    )
    try:
        if not is_scratch and path.is_absolute() and (card.session_id or card.started_at):
            _check_no_symlink(path)
        if card.workspace_kind == "worktree":
            return await _make_worktree(services, card, card.workspace_path or await board.read(boards.default_workdir))
        if not path.is_absolute():
            raise UserError("A workspace needs an absolute path, not “{path}”.", path=str(path))
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError("Cannot create the workspace of {card}: {cause}.", card=card.id, cause=str(error)) from error
    return path if is_scratch else path.resolve(), None


def _check_no_symlink(path: Path) -> None:
    """Reject a stored path that now contains a symbolic link.

    The path was resolved before it was stored, so a worker or an agent must have added the link.
    """
    if path.resolve() != path:
        raise UserError("The workspace {path} has been replaced by a symbolic link.", path=str(path))


async def _make_worktree(services: Services, card: Card, given: str | None) -> tuple[Path, str]:
    if not given:
        raise UserError("{card} needs a repository: set one with `kanban boards set-default-workdir`.", card=card.id)
    path = Path(given).resolve()
    folders = [folder for folder in (path, *path.parents) if folder.is_dir()]
    repository = next((folder for folder in folders if (folder / ".git").exists()), folders[0])
    # Git runs in the sandbox, because a checkout runs the filters in the repository's config, which a worker may have
    # written.
    profile = services.profiles.get(
        card.assignee if card.assignee in services.home.profiles() else services.home.profile
    )
    git = partial(_git, services.get(Terminals).confined_host_runner(profile, card.caller, repository), repository)
    if repository == path and not (repository / ".git").is_file():  # in a linked worktree, `.git` is a file
        path = repository / ".worktrees" / card.id
        _check_no_symlink(path)
    if (path / ".git").is_file():
        if not _is_incomplete(Path(await git("-C", str(path), "rev-parse", "--absolute-git-dir"))):
            return path, await git("-C", str(path), "rev-parse", "--abbrev-ref", "HEAD")
        if path == repository:  # the card named it, so another card may be making it now
            raise UserError(
                "The worktree {path} is incomplete. If nothing is making it, run `git worktree remove -ff` on it.",
                path=str(path),
            )
        await git("worktree", "remove", "--force", "--force", str(path))
    branch = card.branch_name or f"wt/{card.id}"
    if await git("branch", "--list", "--", branch):
        await git("worktree", "add", str(path), branch)
    else:
        await git("worktree", "add", "-b", branch, str(path), "HEAD")
    return path, branch


def _is_incomplete(git_folder: Path) -> bool:
    """Return whether `git worktree add` has not checked out all the files, as after a kill."""
    is_locked = (git_folder / "locked").exists() and (git_folder / "index.lock").exists()
    return is_locked and not (git_folder / "index").exists()


async def _git(run: Callable[[ProcessSpec], Awaitable[int]], repository: Path, *arguments: str) -> str:
    options = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
    result = await run_and_capture(run, "git", "-C", str(repository), *options, *arguments)
    if result.code:
        cause = result.stderr.rpartition("\n")[2]
        raise UserError("Cannot create a worktree from {folder}: {cause}", folder=str(repository), cause=cause)
    return os.fsdecode(result.stdout).strip()
