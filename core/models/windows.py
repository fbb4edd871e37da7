"""The context windows that servers really give their models, which are often far below the models' own.

Ollama and LM Studio cut a prompt that is too long without saying so, and the model then answers without its
instructions. Such a prompt is refused here, so that the conversation is compressed instead.
"""

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple

from core.base.text import code
from core.models import catalogue, tokens
from core.models.credentials import CODEX
from core.models.errors import ContextOverflow
from core.models.listing import ModelServer
from core.models.messages import Usage
from core.models.model import ModelRequest
from core.models.providers import Endpoint
from core.services import Services

MAX_PROMPT_SHARE = 0.9  # the rest is for the answer, and for the estimate's error
LOADED_SECONDS = 60  # a local server can load a model again with another window at any time
KNOWN_SECONDS = 600
_USUAL_WINDOWS = tuple(2**power for power in range(11, 19))


class _Window(NamedTuple):
    tokens: int = 0  # 0 if the server does not say
    is_cut_silently: bool = False
    expires_at: float = 0


class ContextWindows:
    """Asks each server for its model's window before the model is used, and remembers the answer for a while."""

    def __init__(self, services: Services) -> None:
        self._known: defaultdict[tuple[str, str], _Window] = defaultdict(_Window)
        self._locks: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    def get(self, endpoint: Endpoint) -> int:
        """Return the window, or 0 if it is unknown. A configured one applies unless the server would cut it."""
        window = self._known[_key(endpoint)]
        if endpoint.context_length and window.is_cut_silently:
            return min(endpoint.context_length, window.tokens)
        return endpoint.context_length or window.tokens

    async def check_prompt(self, endpoint: Endpoint, server: ModelServer, request: ModelRequest) -> None:
        """Learn the window if need be. Raises `ContextOverflow` if the server would cut this prompt."""
        if endpoint.provider != CODEX and not _may_be_self_hosted(endpoint):
            return
        key = _key(endpoint)
        async with self._locks[key]:
            if self._known[key].expires_at <= time.monotonic():
                self._known[key] = await _ask(endpoint, server)
        window = self._known[key]
        if window.is_cut_silently:
            # The server's last count alone can be too low: it may leave out what was cached or cut.
            size = max(tokens.estimate_prompt(request), tokens.estimate_request(request))
            if size > window.tokens * MAX_PROMPT_SHARE:
                raise _overflow(endpoint, window.tokens, size)

    def check_usage(self, endpoint: Endpoint, request: ModelRequest, usage: Usage) -> None:
        """Raise `ContextOverflow` if a server that did not give its window has cut the prompt.

        The sign is a count that is far too low, and is also a usual size for a window.
        """
        is_usual = any(abs(usage.input - usual) <= 4 for usual in _USUAL_WINDOWS)
        if (
            is_usual
            and _may_be_self_hosted(endpoint)
            and (size := tokens.estimate_request(request)) > 1.5 * usage.input
        ):
            self._known[_key(endpoint)] = _Window(usage.input, True, time.monotonic() + KNOWN_SECONDS)
            raise _overflow(endpoint, usage.input, size)


async def _ask(endpoint: Endpoint, server: ModelServer) -> _Window:
    if endpoint.provider != CODEX and (loaded := await server.find_loaded_window()):
        return _Window(loaded, True, time.monotonic() + LOADED_SECONDS)
    listed = 0 if server.is_down or endpoint.context_length else (await server.list_models()).get(endpoint.model, 0)
    # LM Studio loads a model at its first request, and reports the window from then on.
    ask_again = server.is_down or endpoint.provider == "lmstudio"
    return _Window(listed, False, 0 if ask_again else time.monotonic() + KNOWN_SECONDS)


def _key(endpoint: Endpoint) -> tuple[str, str]:
    return endpoint.base_url, endpoint.model


def _may_be_self_hosted(endpoint: Endpoint) -> bool:
    return not (endpoint.vendor or endpoint.is_cloud or catalogue.is_proprietary(endpoint.model))


def _overflow(endpoint: Endpoint, window: int, size: int) -> ContextOverflow:
    return ContextOverflow(
        "The server of {model} reads only {window} tokens, and this prompt has about {size}. Raise the server's "
        "context length. For Ollama, set {variable}.",
        model=endpoint.label,
        window=f"{window:,}",
        size=f"{size:,}",
        variable=code("OLLAMA_CONTEXT_LENGTH"),
    )
