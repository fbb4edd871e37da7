"""Turns the errors that every platform can have into `PlatformError`s."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from core.platforms.adapter import MaybeSent, NotSent, Rejected


@contextlib.contextmanager
def translate_network_errors(server: str) -> Iterator[None]:
    """Raise aiohttp's exceptions as `PlatformError`s, without their text, which can contain a secret URL."""
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise NotSent(f"cannot reach {server}: {getattr(error, 'os_error', 'timed out')}") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise MaybeSent(f"{server} did not answer ({type(error).__name__})") from None


def check_token(token: str, variable: str) -> None:
    """Raise `NotSent` if a token cannot go into a header. That keeps answers queued until it is fixed."""
    if not token.strip().isprintable():
        raise NotSent(f"{variable} has a line break or another invisible character; paste it again, on one line")


@contextlib.contextmanager
def translate_read_errors(file: Path) -> Iterator[None]:
    """Raise `Rejected` if a file that is to be sent cannot be read."""
    try:
        yield
    except OSError as error:  # kept as the cause, by which the core knows a passing shortage
        raise Rejected(f"{file.name} cannot be read: {error.strerror}") from error
