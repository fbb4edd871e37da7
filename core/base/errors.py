"""Errors meant for whoever asked: a person, or a model that called a tool."""

from core.base.text import Phrase, Text, plain_text

UNEXPECTED_ERROR = Phrase("Something went wrong in Talaria. The log has the details.")


class UserError(Exception):
    """Says what happened and what to do next. Takes the arguments of a `Phrase`."""

    exit_code = 1

    def __init__(self, template: str, /, **values: Text | int) -> None:
        self.text = Phrase(template, **values)
        super().__init__(plain_text(self.text))


class UsageError(UserError):
    """The command line itself is wrong."""

    exit_code = 2


class ConfigError(UserError):
    """Starting again will not help, and the exit code tells systemd so."""

    exit_code = 78


def admin_required_error() -> UserError:
    return UserError("Only an admin can do that.")
