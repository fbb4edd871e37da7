"""The paths where boards keep their files on this machine."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from core.base.files import replace_file
from core.base.home import Home
from core.kanban.cards.card import DEFAULT_BOARD


@dataclass(frozen=True)
class BoardFolders:
    """Gives each board's folders, and stores which board is the current one."""

    root: Path  # the root home

    @property
    def current(self) -> str:
        try:
            return self._current_file.read_text(encoding="utf-8-sig").strip().lower() or DEFAULT_BOARD
        except FileNotFoundError:
            return DEFAULT_BOARD

    def switch(self, slug: str) -> None:
        replace_file(self._current_file, f"{slug}\n")

    def of(self, board: str) -> Path:
        return self.root / "kanban" if board == DEFAULT_BOARD else self.root / "kanban" / "boards" / board

    def workspaces(self, board: str) -> Path:
        return self.of(board) / "workspaces"

    def attachments(self, board: str, card: str) -> Path:
        return self.of(board) / "attachments" / card

    def logs(self, board: str) -> Path:
        return self.of(board) / "logs"

    def log(self, board: str, card: str) -> Path:
        return self.logs(board) / f"{card}.log"

    def delete_files(self, board: str, card: str) -> None:
        """Delete a card's attachments, scratch workspace and logs, and what a coding agent kept for it."""
        home = Home(self.root)
        profiles = (home.for_profile(name).path for name in home.profiles())
        patterns = (f"audiences/*/received/{card}", f"coding-agents/*/{card}")
        workers_copies = (folder for path in profiles for pattern in patterns for folder in path.glob(pattern))
        for folder in (self.attachments(board, card), self.workspaces(board) / card, *workers_copies):
            shutil.rmtree(folder, ignore_errors=True)
        for log in self.logs(board).glob(f"{card}.log*"):
            log.unlink(missing_ok=True)

    @property
    def _current_file(self) -> Path:
        return self.root / "kanban" / "current"
