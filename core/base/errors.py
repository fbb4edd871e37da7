"""Errors whose text is shown to whoever made the request: a person, or a model that called a tool."""

from core.base.text import Phrase, Text, plain_text

UNEXPECTED_ERROR = Phrase("Something went wrong in Talaria. The log has the details.")


class UserError(Exception):
    """An expected error that says what happened and what to do next. It takes the arguments of a `Phrase`."""

    exit_code = 1

    def __init__(self, template: str, /, **values: Text | int) -> None:
        self.text = Phrase(template, **values)
        super().__init__(plain_text(self.text))


class UsageError(UserError):
    """A command was called with invalid arguments."""

    exit_code = 2


class ConfigError(UserError):
    """The configuration is invalid. The exit code tells systemd that a restart will not help."""

    exit_code = 78


def admin_required_error() -> UserError:
    return UserError("Only an admin can do that.")
