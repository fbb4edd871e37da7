"""Runs one command line for whoever is at the terminal, and prints its reply."""

import asyncio
import errno
import io
import logging
import os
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # whatever the locale, as the files are
    try:
        exit_code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        exit_code = 141
    sys.exit(exit_code)


def run(argv: Sequence[str]) -> int:
    secrets = Secrets()
    logging.lastResort = _WarningHandler(Printer(sys.stderr, os.environ, secrets))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(execute(argv, os.environ, sys.stdout, sys.stderr, secrets))


async def execute(
    argv: Sequence[str], environ: Mapping[str, str], out: TextIO, err: TextIO, secrets: Secrets | None = None
) -> int:
    secrets = secrets or Secrets()
    printer, errors = Printer(out, environ, secrets), Printer(err, environ, secrets)
    try:
        profile, words = _split_profile_flag(list(argv))
        async with Wiring(find_home(environ, profile), environ, secrets=secrets) as services:
            invocation = services.get(Commands).parse_argv(_expand_shorthands(words))
            show = partial(printer.print_reply, as_json=invocation.as_json, indent=None)
            reply = await invocation.run(CommandContext(services, OPERATOR, show=show))
    except HelpRequested as asked:
        printer.print_text(asked.text)
        return 0
    except UserError as refusal:
        errors.print_text(refusal.text)
        return refusal.exit_code
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        place = str(error.filename or "the disk")
        errors.print_text(Phrase("Cannot use {path}: {cause}.", path=place, cause=error.strerror or ""))
        return 1
    for warning in reply.warnings:
        errors.print_text(warning)
    printer.print_reply(reply, as_json=invocation.as_json, indent=2)
    if reply.exit_code == RESTART_EXIT_CODE:
        from gateway.service.lifecycle import restart_process

        restart_process(
            environ, ["-p", services.home.profile, *words]
        )  # by name, since the active one may have changed
    return reply.exit_code


def _split_profile_flag(words: list[str]) -> tuple[str | None, list[str]]:
    """It may stand anywhere before `--`."""
    for at, word in enumerate(words[: words.index("--")] if "--" in words else words):
        if word.startswith("--profile="):
            return word.partition("=")[2], words[:at] + words[at + 1 :]
        if word in ("-p", "--profile"):
            if at + 1 == len(words):
                raise UsageError("{flag} needs the name of a profile.", flag=word)
            return words[at + 1], words[:at] + words[at + 2 :]
    return None, words


def _expand_shorthands(words: list[str]) -> list[str]:
    if words and words[0] in _SHORTHANDS:
        return [*_SHORTHANDS[words[0]], *words[1:]]
    return words if words and not words[0].startswith("-") else ["chat", *words]


class _WarningHandler(logging.Handler):
    """For a command that opens no log. Python's own stand-in would print them with their secrets."""

    def __init__(self, printer: Printer) -> None:
        super().__init__(logging.WARNING)
        self._printer = printer

    def emit(self, record: logging.LogRecord) -> None:
        self._printer.print_text(self.format(record))
