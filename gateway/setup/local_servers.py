"""Finds a model server on this machine."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx


@dataclass(frozen=True)
class LocalServer:
    name: str
    base_url: str
    models: list[str]


async def find(http: httpx.AsyncClient, env: Mapping[str, str]) -> list[LocalServer]:
    """Each is looked for where its own variables put it, else on its usual port."""
    ollama = _base_url(env.get("OLLAMA_HOST") or "127.0.0.1", "11434")
    llama = _base_url(env.get("LLAMA_ARG_HOST") or "127.0.0.1", env.get("LLAMA_ARG_PORT") or "8080")
    places = {"Ollama": ollama, "llama.cpp": llama}
    served = await asyncio.gather(*(list_models(http, url) for url in places.values()))
    return [
        LocalServer(name, url, models) for (name, url), models in zip(places.items(), served, strict=True) if models
    ]


async def list_models(http: httpx.AsyncClient, base_url: str, key: str = "") -> list[str]:
    """Empty if nothing there speaks OpenAI's format."""
    return [str(model["id"]) for model in await _fetch_list(http, f"{base_url}/models", key, "data") if "id" in model]


async def get_context_window(http: httpx.AsyncClient, base_url: str, name: str, key: str = "") -> int | None:
    """The tokens that the server allows a model, which is often far fewer than it was made for."""
    for model in await _fetch_list(http, f"{base_url}/models", key, "data"):
        stated = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")  # vLLM, llama.cpp
        if model.get("id") == name and stated:
            return int(stated)
    loaded = await _fetch_list(
        http, f"{base_url.removesuffix('/v1')}/api/ps", key, "models"
    )  # Ollama, once it has answered
    return next((each.get("context_length") for each in loaded if each.get("name") in (name, f"{name}:latest")), None)


async def _fetch_list(http: httpx.AsyncClient, url: str, key: str, field: str) -> list[dict[str, Any]]:
    try:
        answer = await http.get(url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=2)
        return [dict(each) for each in answer.json()[field]]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
        return []


def _base_url(host: str, port: str) -> str:
    host = host.strip().rstrip("/").replace("0.0.0.0", "127.0.0.1")
    if "://" not in host:
        host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:{port}"
    return f"{host}/v1"
