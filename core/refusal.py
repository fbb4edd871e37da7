"""Errors meant for whoever asked: a person, or a model that called a tool."""

from core.text import Phrase, Text, plain

UNFORESEEN = Phrase("Something went wrong in Talaria. The log has the details.")


class Refusal(Exception):
    """Says what happened and what to do next. Takes the arguments of a `Phrase`."""

    exit_code = 1

    def __init__(self, template: str, /, **values: Text | int) -> None:
        self.text = Phrase(template, **values)
        super().__init__(plain(self.text))


class Misuse(Refusal):
    """The command line itself is wrong."""

    exit_code = 2


class BadConfig(Refusal):
    """Starting again will not help, and the exit code tells systemd so."""

    exit_code = 78


def admins_only() -> Refusal:
    return Refusal("Only an admin can do that.")
