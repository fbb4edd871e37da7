"""Asks the user at the terminal for input."""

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
    """Print numbered options. Return the one whose number is typed, or else the typed text."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    for number, option in numbered.items():
        print(f"{number:>3}. {option}")
    answer = ask(question)
    return numbered.get(answer, answer)


def confirm(question: Text, *, default: bool = True) -> bool:
    answer = ask((question, " [Y/n]" if default else " [y/N]"))
    return answer.lower() in ("y", "yes") if answer else default


def confirm_deletion(question: Text, *, yes: bool) -> None:
    """Raise unless `--yes` was given or the user confirms at a terminal."""
    if not (yes or (is_interactive() and confirm(question, default=False))):
        raise UserError("Nothing was deleted. --yes deletes without asking.")


def ask_secret(question: Text) -> str:
    """Ask without echoing what is typed."""
    return _read(getpass.getpass, question)


def _read(reader: Callable[[str], str], question: Text) -> str:
    # With asyncio's handler, Ctrl-C would have no effect until the line is entered.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return reader(f"{plain_text(question)} ").strip()
    except EOFError:
        raise UserError("There was no answer, so this stops here.") from None
    finally:
        signal.signal(signal.SIGINT, handler)
