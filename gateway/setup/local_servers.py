"""Finds model servers on this machine, and asks them about their models."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx


@dataclass(frozen=True)
class LocalServer:
    """A server that speaks OpenAI's API, and the models that it offers."""

    name: str
    base_url: str
    models: list[str]


async def find(http: httpx.AsyncClient, env: Mapping[str, str]) -> list[LocalServer]:
    """Look for Ollama and llama.cpp, at the address in their own variables or else on their default ports."""
    ollama = _base_url(env.get("OLLAMA_HOST") or "127.0.0.1", "11434")
    llama = _base_url(env.get("LLAMA_ARG_HOST") or "127.0.0.1", env.get("LLAMA_ARG_PORT") or "8080")
    urls = {"Ollama": ollama, "llama.cpp": llama}
    model_lists = await asyncio.gather(*(list_models(http, url) for url in urls.values()))
    return [
        LocalServer(name, url, models) for (name, url), models in zip(urls.items(), model_lists, strict=True) if models
    ]


async def list_models(http: httpx.AsyncClient, base_url: str, key: str = "") -> list[str]:
    """Return the server's model names, or an empty list if nothing there speaks OpenAI's API."""
    return [str(model["id"]) for model in await _fetch_list(http, f"{base_url}/models", key, "data") if "id" in model]


async def get_context_window(http: httpx.AsyncClient, base_url: str, name: str, key: str = "") -> int | None:
    """Return the context window that the server gives a model. It is often far below the model's maximum."""
    for model in await _fetch_list(http, f"{base_url}/models", key, "data"):
        window = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")  # vLLM, llama.cpp
        if model.get("id") == name and window:
            return int(window)
    # Ollama reports the window only for a loaded model, which means one that has answered recently.
    loaded = await _fetch_list(http, f"{base_url.removesuffix('/v1')}/api/ps", key, "models")
    return next(
        (entry.get("context_length") for entry in loaded if entry.get("name") in (name, f"{name}:latest")), None
    )


async def _fetch_list(http: httpx.AsyncClient, url: str, key: str, field: str) -> list[dict[str, Any]]:
    """Return the list in one field of a JSON response, or an empty list on any failure."""
    try:
        response = await http.get(url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=2)
        return [dict(item) for item in response.json()[field]]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
        return []


def _base_url(host: str, port: str) -> str:
    host = host.strip().rstrip("/").replace("0.0.0.0", "127.0.0.1")
    if "://" not in host:
        has_port = ":" in host.rpartition("]")[2]  # an IPv6 address has colons inside its brackets
        host = f"http://{host}" if has_port else f"http://{host}:{port}"
    return f"{host}/v1"
