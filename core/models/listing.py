"""Asks a provider which models it serves, and finds the successor of one that is gone."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from core.models import cloud
from core.models.auth import Auth
from core.models.credentials import CODEX
from core.models.providers import Endpoint

if TYPE_CHECKING:
    from core.base.http import ConnectionPool

TIMEOUT_SECONDS = 5
_WINDOW_FIELDS = ("max_model_len", "n_ctx", "context_window", "context_length", "max_input_tokens")


class ModelServer:
    """The parts of a provider's API that describe its models. What it does not answer is taken as unknown."""

    def __init__(
        self, pool: ConnectionPool, endpoint: Endpoint, headers: Mapping[str, str], auth: Auth | None = None
    ) -> None:
        self._pool, self._endpoint, self._headers, self._auth = pool, endpoint, headers, auth
        self._root = endpoint.base_url.removesuffix("/v1")
        self.is_down = False  # a connection could not be made

    async def list_models(self) -> dict[str, int]:
        """Return each model's context window by its name. The window is 0 if the provider does not give it."""
        url = self._models_url()
        body = await self._request("GET", url) if url else {}
        return {
            str(name).removeprefix("models/"): _window_of(entry)
            for entry in _entries(body, "data") or _entries(body, "models")
            if (name := entry.get("id") or entry.get("slug"))
        }

    async def find_loaded_window(self) -> int:
        """Return the window with which Ollama or LM Studio has loaded the model, or 0 for any other server."""
        model = self._endpoint.model
        if self._endpoint.provider == "lmstudio":
            entries = _entries(await self._request("GET", f"{self._root}/api/v0/models"), "data")
            return max(
                (_count(each.get("loaded_context_length")) for each in entries if each.get("id") == model), default=0
            )
        loaded = await self._request("GET", f"{self._root}/api/ps")
        if "models" in loaded and not _ollama_window(loaded, model):
            # Ollama reports the window only for a loaded model. A request with no prompt loads it.
            await self._request("POST", f"{self._root}/api/generate", {"model": model}, self._endpoint.stall_seconds)
            loaded = await self._request("GET", f"{self._root}/api/ps")
        return _ollama_window(loaded, model)

    def _models_url(self) -> str:
        endpoint = self._endpoint
        if endpoint.provider == CODEX:
            return f"{endpoint.base_url}/models?client_version=1.0.0"
        if endpoint.is_cloud:
            return cloud.models_url(endpoint.provider, endpoint.base_url)
        if endpoint.api_mode == "anthropic_messages":
            return f"{self._root}/v1/models?limit=1000"
        return f"{endpoint.base_url}/models"

    async def _request(
        self, method: str, url: str, body: object = None, timeout: float = TIMEOUT_SECONDS
    ) -> dict[str, Any]:
        import aiohttp  # slow to import

        headers = {**self._headers, **(await self._auth.headers(method, url, b"") if self._auth else {})}
        limits = aiohttp.ClientTimeout(connect=timeout, sock_read=timeout)
        try:
            async with await self._pool.request(method, url, headers, json=body, timeout=limits) as response:
                return dict(json.loads(await response.read())) if response.status < 300 else {}
        except TimeoutError:
            return {}
        except (aiohttp.ClientError, OSError, ValueError, TypeError) as error:
            self.is_down = self.is_down or isinstance(error, aiohttp.ClientConnectionError | OSError)
            return {}


def find_successor(model: str, served: Collection[str], preferred: Sequence[str]) -> str:
    """Return the newest served model of the same family, else a `preferred` one, else the closest name, else ""."""
    if newer := [name for name in served if _family(name) == _family(model) and _version(name) >= _version(model)]:
        return max(newer, key=_version)
    matches = [name for name in preferred if name in served] or get_close_matches(model, served, cutoff=0.4)
    return matches[0] if matches else ""


def _family(model: str) -> list[str]:
    return re.findall(r"[a-z]+", model.lower().removesuffix("-preview"))


def _version(model: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?<!\d)\d{1,2}(?!\d)", model)]


def _entries(body: Mapping[str, Any], field: str) -> list[dict[str, Any]]:
    entries = body.get(field)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _window_of(entry: dict[str, Any]) -> int:
    fields = entry | entry["meta"] if isinstance(entry.get("meta"), dict) else entry  # llama.cpp's is under `meta`
    return next(filter(None, (_count(fields.get(name)) for name in _WINDOW_FIELDS)), 0)


def _ollama_window(loaded: Mapping[str, Any], model: str) -> int:
    names = (model, f"{model}:latest")
    return max((_window_of(entry) for entry in _entries(loaded, "models") if entry.get("name") in names), default=0)


def _count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0
