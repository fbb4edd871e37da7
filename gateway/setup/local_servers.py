"""Finds model servers on this machine, and asks them about their models."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from core.base.http import ConnectionPool
from core.models.listing import ModelServer
from core.models.providers import CUSTOM, Endpoint
from core.models.wire import bearer_header


@dataclass(frozen=True)
class LocalServer:
    """A server that speaks OpenAI's API, and the models that it offers."""

    name: str
    base_url: str
    models: list[str]


async def find(pool: ConnectionPool, env: Mapping[str, str]) -> list[LocalServer]:
    """Look for Ollama and llama.cpp, at the address in their own variables or else on their default ports."""
    ollama = _base_url(env.get("OLLAMA_HOST") or "127.0.0.1", "11434")
    llama = _base_url(env.get("LLAMA_ARG_HOST") or "127.0.0.1", env.get("LLAMA_ARG_PORT") or "8080")
    urls = {"Ollama": ollama, "llama.cpp": llama}
    model_lists = await asyncio.gather(*(list_models(pool, url) for url in urls.values()))
    return [
        LocalServer(name, url, models) for (name, url), models in zip(urls.items(), model_lists, strict=True) if models
    ]


async def list_models(pool: ConnectionPool, base_url: str, key: str = "") -> list[str]:
    """Return the server's model names, or an empty list if nothing there speaks OpenAI's API."""
    return list(await _server(pool, base_url, "", key).list_models())


async def get_context_window(pool: ConnectionPool, base_url: str, name: str, key: str = "") -> int | None:
    """Return the context window that the server gives a model. It is often far below the model's maximum."""
    server = _server(pool, base_url, name, key)
    return (await server.list_models()).get(name) or await server.find_loaded_window() or None


def _server(pool: ConnectionPool, base_url: str, model: str, key: str) -> ModelServer:
    endpoint = Endpoint(CUSTOM, model, base_url, key)
    return ModelServer(pool, endpoint, bearer_header(endpoint))


def _base_url(host: str, port: str) -> str:
    host = host.strip().rstrip("/").replace("0.0.0.0", "127.0.0.1")
    if "://" not in host:
        has_port = ":" in host.rpartition("]")[2]  # an IPv6 address has colons inside its brackets
        host = f"http://{host}" if has_port else f"http://{host}:{port}"
    return f"{host}/v1"
