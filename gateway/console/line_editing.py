"""Input history and tab completion for the terminal chat."""

from collections.abc import AsyncGenerator, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from adapters.console.rendering import escape_controls
from core.agent.skills import SkillLibrary
from core.base.text import plain_text
from core.commands import listing
from core.commands.command import Surface
from core.commands.registry import Commands
from core.platforms.audience import TERMINAL
from core.platforms.types import CONSOLE, OPERATOR
from core.services import Services

EXIT_COMMANDS = ("/quit", "/exit")


class MaskedHistory(FileHistory):
    """The history file of typed lines, with secrets masked."""

    def __init__(self, services: Services) -> None:
        super().__init__(path := services.home.path / "chat_history")
        path.touch(0o600)
        self._secrets = services.secrets

    def store_string(self, string: str) -> None:
        super().store_string(self._secrets.mask(string).encode(errors="replace").decode())


class CommandCompleter(Completer):
    """Completes slash commands, their subcommands and skill names."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._skills: dict[str, str] = {}

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if document.text.startswith("/"):
            await self._services.get(Commands).preload()
            if document.text == "/" or not self._skills:
                skills = await self._services.get(SkillLibrary).available(self._services.profile, TERMINAL, CONSOLE)
                self._skills = {name: skill.description for name, skill in skills.items()}
            for completion in self.get_completions(document, complete_event):
                yield completion

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *before, word = document.text_before_cursor[1:].lower().replace("_", "-").split(" ")
        for name, summary in (self._subcommands(before) if before else self._first_words()).items():
            if name.startswith(word):
                yield Completion(
                    escape_controls(name), -len(word), display_meta=" ".join(escape_controls(summary).split())
                )

    def _first_words(self) -> dict[str, str]:
        commands = {item.name: plain_text(item.summary) for item in listing.list_for_chat(self._services, OPERATOR)}
        commands["quit"] = "Leave the chat."
        return commands | {name: summary for name, summary in self._skills.items() if name not in commands}

    def _subcommands(self, before: list[str]) -> dict[str, str]:
        shown = (command for command in self._services.get(Commands).all(Surface.CHAT) if not command.hidden)
        paths = ((command.path.split(), command.summary) for command in shown)
        return {path[len(before)]: summary for path, summary in paths if path[:-1][: len(before)] == before}
