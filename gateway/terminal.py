"""Runs one command line for whoever is at the terminal, and prints its reply."""

import asyncio
import errno
import json
import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TextIO

import uvloop

from core.chat.vocabulary import OPERATOR
from core.commands.command import CommandContext, Reply
from core.commands.grammar import HelpAsked
from core.lifetime import RESTART
from core.refusal import Misuse, Refusal
from core.secrets import Secrets
from core.text import Marked, Phrase, Style, Text, plain
from gateway.config.profiles import find_home
from gateway.wiring import Wiring

_SHORTHANDS = {
    "--version": ["version"],
    "-V": ["version"],
    "--help": ["help"],
    "-h": ["help"],
}
_ANSI = {
    Style.BOLD: (1, 22),
    Style.HEADING: (1, 22),
    Style.ITALIC: (3, 23),
    Style.STRIKE: (9, 29),
    Style.CODE: (36, 39),
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a card's title must not be able to drive the terminal


def run(argv: Sequence[str]) -> int:
    secrets = Secrets()
    logging.lastResort = _Warnings(Printer(sys.stderr, os.environ, secrets))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(execute(argv, os.environ, sys.stdout, sys.stderr, secrets))


async def execute(
    argv: Sequence[str], environ: Mapping[str, str], out: TextIO, err: TextIO, secrets: Secrets | None = None
) -> int:
    secrets = secrets or Secrets()
    printer, errors = Printer(out, environ, secrets), Printer(err, environ, secrets)
    try:
        profile, words = _take_profile(list(argv))
        async with Wiring(find_home(environ, profile), environ, secrets=secrets) as services:
            invocation = services.commands.from_words(_spelled_out(words))
            show = partial(printer.reply, as_json=invocation.as_json, indent=None)
            reply = await invocation.run(CommandContext(services, OPERATOR, show=show))
    except HelpAsked as asked:
        printer.say(asked.text)
        return 0
    except Refusal as refusal:
        errors.say(refusal.text)
        return refusal.exit_code
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        place = str(error.filename or "the disk")
        errors.say(Phrase("Cannot use {path}: {cause}.", path=place, cause=error.strerror or ""))
        return 1
    for warning in reply.warnings:
        errors.say(warning)
    printer.reply(reply, as_json=invocation.as_json, indent=2)
    if reply.exit_code == RESTART:
        from gateway.service import start_again

        start_again(environ, ["-p", services.home.profile, *words])  # by name, since the active one may have changed
    return reply.exit_code


def _take_profile(words: list[str]) -> tuple[str | None, list[str]]:
    """It may stand anywhere before `--`."""
    for at, word in enumerate(words[: words.index("--")] if "--" in words else words):
        if word.startswith("--profile="):
            return word.partition("=")[2], words[:at] + words[at + 1 :]
        if word in ("-p", "--profile"):
            if at + 1 == len(words):
                raise Misuse("{flag} needs the name of a profile.", flag=word)
            return words[at + 1], words[:at] + words[at + 2 :]
    return None, words


def _spelled_out(words: list[str]) -> list[str]:
    if words and words[0] in _SHORTHANDS:
        return [*_SHORTHANDS[words[0]], *words[1:]]
    return words if words and not words[0].startswith("-") else ["chat", *words]


class Printer:
    def __init__(self, stream: TextIO, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._stream, self._secrets = stream, secrets
        self._styled = stream.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"

    def reply(self, reply: Reply, *, as_json: bool, indent: int | None) -> None:
        if not as_json:
            self.say(reply.text)
        elif reply.data is not None or reply.text:
            data = {"message": plain(reply.text)} if reply.data is None else reply.data
            self._print(json.dumps(data, ensure_ascii=False, indent=indent, default=str))

    def say(self, text: Text) -> None:
        if text:
            self._print(self._drawn(text))

    def _print(self, line: str) -> None:
        print(self._secrets.mask(line), file=self._stream, flush=True)

    def _drawn(self, text: Text | int) -> str:
        match text:
            case Phrase():
                return text.template.format_map({name: self._drawn(value) for name, value in text.values.items()})
            case Marked() if self._styled and text.style in _ANSI:
                on, off = _ANSI[text.style]
                return f"\x1b[{on}m{self._drawn(text.body)}\x1b[{off}m"
            case Marked():
                return self._drawn(text.body)
            case tuple():
                return "".join(map(self._drawn, text))
            case _:
                return _CONTROL.sub("", plain(text))


class _Warnings(logging.Handler):
    """For a command that opens no log. Python's own stand-in would print them with their secrets."""

    def __init__(self, printer: Printer) -> None:
        super().__init__(logging.WARNING)
        self._printer = printer

    def emit(self, record: logging.LogRecord) -> None:
        self._printer.say(self.format(record))
