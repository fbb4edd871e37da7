"""The `talaria` command line: runs one command and prints its reply."""

import asyncio
import errno
import io
import logging
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NoReturn, TextIO

import uvloop

from core.base.errors import UsageError, UserError
from core.base.lifetime import RESTART_EXIT_CODE
from core.base.secrets import Secrets
from core.base.text import Phrase
from core.commands.command import CommandContext
from core.commands.grammar import HelpRequested
from core.commands.registry import Commands
from core.platforms.types import OPERATOR
from gateway.config.profiles import find_home
from gateway.tty.printer import Printer
from gateway.wiring import Wiring

_SHORTHANDS = {
    "--version": ["version"],
    "-V": ["version"],
    "--help": ["help"],
    "-h": ["help"],
}


def main() -> NoReturn:
    """Run the process's command line, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # like Talaria's files, whatever the locale
    try:
        exit_code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = 128 + signal.SIGINT
    except BrokenPipeError:
        # Point stdout at /dev/null, or Python would fail to flush it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_code = 128 + signal.SIGPIPE
    sys.exit(exit_code)


def run(argv: Sequence[str]) -> int:
    secrets = Secrets()
    logging.lastResort = _WarningHandler(Printer(sys.stderr, os.environ, secrets))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(execute(argv, os.environ, sys.stdout, sys.stderr, secrets))


async def execute(
    argv: Sequence[str], environ: Mapping[str, str], out: TextIO, err: TextIO, secrets: Secrets | None = None
) -> int:
    """Run one command line, print its reply or error, and return the exit code."""
    secrets = secrets or Secrets()
    printer, error_printer = Printer(out, environ, secrets), Printer(err, environ, secrets)
    try:
        profile, words = _split_profile_flag(list(argv))
        async with Wiring(find_home(environ, profile), environ, secrets=secrets) as services:
            invocation = services.get(Commands).parse_argv(_expand_shorthands(words))
            show = partial(printer.print_reply, as_json=invocation.as_json, indent=None)
            reply = await invocation.run(CommandContext(services, OPERATOR, show=show))
    except HelpRequested as help_request:
        printer.print_text(help_request.text)
        return 0
    except UserError as error:
        error_printer.print_text(error.text)
        return error.exit_code
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        place = str(error.filename or "the disk")
        error_printer.print_text(Phrase("Cannot use {path}: {cause}.", path=place, cause=error.strerror or ""))
        return 1
    for warning in reply.warnings:
        error_printer.print_text(warning)
    printer.print_reply(reply, as_json=invocation.as_json, indent=2)
    if reply.exit_code == RESTART_EXIT_CODE:
        from gateway.service.lifecycle import restart_process  # loads pydantic

        # Name the profile, because the active one may have changed since the start.
        restart_process(environ, ["-p", services.home.profile, *words])
    return reply.exit_code


def _split_profile_flag(words: list[str]) -> tuple[str | None, list[str]]:
    """Return the profile that `-p` names, and the other words. The flag may stand anywhere before `--`."""
    for index, word in enumerate(words[: words.index("--")] if "--" in words else words):
        if word.startswith("--profile="):
            return word.partition("=")[2], words[:index] + words[index + 1 :]
        if word in ("-p", "--profile"):
            if index + 1 == len(words):
                raise UsageError("{flag} needs the name of a profile.", flag=word)
            return words[index + 1], words[:index] + words[index + 2 :]
    return None, words


def _expand_shorthands(words: list[str]) -> list[str]:
    """Turn `--version` and `--help` into commands. A line that names no command means `chat`."""
    if words and words[0] in _SHORTHANDS:
        return [*_SHORTHANDS[words[0]], *words[1:]]
    return words if words and not words[0].startswith("-") else ["chat", *words]


class _WarningHandler(logging.Handler):
    """Prints warnings for a command that opens no log. Python's default handler would not mask secrets."""

    def __init__(self, printer: Printer) -> None:
        super().__init__(logging.WARNING)
        self._printer = printer

    def emit(self, record: logging.LogRecord) -> None:
        self._printer.print_text(self.format(record))
