"""Questions for whoever is at the terminal."""

import getpass
import signal
import sys
from collections.abc import Callable, Sequence

from core.base.errors import UserError
from core.base.text import Text, plain_text


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def ask(question: Text) -> str:
    return _read(input, question)


def pick(question: Text, options: Sequence[str]) -> str:
    """The option whose number is typed, or else whatever is typed."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    for number, option in numbered.items():
        print(f"{number:>3}. {option}")
    answer = ask(question)
    return numbered.get(answer, answer)


def confirm(question: Text, *, default: bool = True) -> bool:
    answer = ask((question, " [Y/n]" if default else " [y/N]"))
    return answer.lower() in ("y", "yes") if answer else default


def confirm_deletion(question: Text, *, yes: bool) -> None:
    if not (yes or (is_interactive() and confirm(question, default=False))):
        raise UserError("Nothing was deleted. --yes deletes without asking.")


def ask_secret(question: Text) -> str:
    """What is typed is not shown."""
    return _read(getpass.getpass, question)


def _read(reader: Callable[[str], str], question: Text) -> str:
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would wait for the line to end
    try:
        return reader(f"{plain_text(question)} ").strip()
    except EOFError:
        raise UserError("There was no answer, so this stops here.") from None
    finally:
        signal.signal(signal.SIGINT, handler)
