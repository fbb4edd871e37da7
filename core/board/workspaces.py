"""Makes the folder that a card is worked in."""

import asyncio
import os
from pathlib import Path

from core.board import boards
from core.board.cards import Card
from core.board.desk import Board
from core.board.folders import Folders
from core.refusal import Refusal


async def make(board: Board, folders: Folders, card: Card) -> tuple[Path, str | None]:
    """The folder, and the branch if it is a worktree. Making it again changes nothing."""
    try:
        if card.workspace_kind == "worktree":
            return await _worktree(card, card.workspace_path or await board.read(boards.default_workdir))
        is_scratch = card.workspace_kind == "scratch"
        path = folders.workspaces(card.board) / card.id if is_scratch else Path(card.workspace_path or "")
        if not path.is_absolute():
            raise Refusal("A workspace needs an absolute path, not “{path}”.", path=str(path))
        if not is_scratch and (card.session_id or card.started_at) and path.resolve() != path:
            # Its links were followed when it was stored, so a worker or an agent has put one there since.
            raise Refusal("The workspace {path} has become a link to another place.", path=str(path))
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal("Cannot make the workspace of {card}: {cause}.", card=card.id, cause=str(error)) from error
    return path if is_scratch else path.resolve(), None


async def _worktree(card: Card, given: str | None) -> tuple[Path, str]:
    if not given:
        raise Refusal("{card} needs a repository: set one with `kanban boards set-default-workdir`.", card=card.id)
    path = Path(given).resolve()
    nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
    top = Path(await _git(nearest, "rev-parse", "--show-toplevel"))
    if top == path and not (top / ".git").is_file():  # in a linked worktree, `.git` is a file
        path = top / ".worktrees" / card.id
    if (path / ".git").is_file():
        return path, await _git(path, "rev-parse", "--abbrev-ref", "HEAD")
    branch = card.branch_name or f"wt/{card.id}"
    is_new = not await _git(top, "branch", "--list", "--", branch)
    await _git(top, "worktree", "add", *(("-b", branch, str(path), "HEAD") if is_new else (str(path), branch)))
    return path, branch


async def _git(folder: Path, *arguments: str) -> str:
    # A worker may have written to this repository, and this runs outside the sandbox.
    options = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LANG")}
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    git = await asyncio.create_subprocess_exec(
        "git", "-C", folder, *options, *arguments, stdin=nothing, stdout=pipe, stderr=pipe, env=environment
    )
    output, errors = await git.communicate()
    if git.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal("Cannot make a worktree from {folder}: {cause}", folder=str(folder), cause=cause)
    return os.fsdecode(output).strip()
