"""The paths where boards keep their files on this machine."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from core.base.files import remove_folder, replace_file
from core.base.home import Home

DEFAULT_BOARD = "default"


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
        for folder in (self.attachments(board, card), self.workspaces(board) / card, *self._in_profiles(card)):
            remove_folder(folder, ignore_errors=True)
        for log in self.logs(board).glob(f"{card}.log*"):
            log.unlink(missing_ok=True)

    def delete_board(self, board: str, cards: Set[str]) -> None:
        """Delete a board's folder, and what the profiles have kept for its cards."""
        for folder in (self.of(board), *(each for each in self._in_profiles("*") if each.name in cards)):
            remove_folder(folder, ignore_errors=True)

    def _in_profiles(self, card_pattern: str) -> Iterator[Path]:
        """Yield the folders in which profiles keep cards' attachments and coding agents' sessions."""
        home = Home(self.root)
        for name in home.profiles():
            for parent in ("audiences/*/received", "coding-agents/*"):
                yield from home.for_profile(name).path.glob(f"{parent}/{card_pattern}")

    @property
    def _current_file(self) -> Path:
        return self.root / "kanban" / "current"
