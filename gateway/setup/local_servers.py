"""Finds a model server on this machine."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import httpx


@dataclass(frozen=True)
class Server:
    name: str
    base_url: str
    models: list[str]


async def find(http: httpx.AsyncClient, env: Mapping[str, str]) -> list[Server]:
    """Each is looked for where its own variables put it, else on its usual port."""
    ollama = _url(env.get("OLLAMA_HOST") or "127.0.0.1", "11434")
    llama = _url(env.get("LLAMA_ARG_HOST") or "127.0.0.1", env.get("LLAMA_ARG_PORT") or "8080")
    places = {"Ollama": ollama, "llama.cpp": llama}
    served = await asyncio.gather(*(models_at(http, url) for url in places.values()))
    return [Server(name, url, models) for (name, url), models in zip(places.items(), served, strict=True) if models]


async def models_at(http: httpx.AsyncClient, base_url: str, key: str = "") -> list[str]:
    """Empty if nothing there speaks OpenAI's format."""
    try:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        answer = await http.get(f"{base_url}/models", headers=headers, timeout=2)
        return [str(model["id"]) for model in answer.json()["data"]]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
        return []


def _url(host: str, port: str) -> str:
    host = host.strip().rstrip("/").replace("0.0.0.0", "127.0.0.1")
    if "://" not in host:
        host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:{port}"
    return f"{host}/v1"
