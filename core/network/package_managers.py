"""Asks this machine's package managers which registries they use. None of them reaches the network for that."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 20
_URL = re.compile(r"https?://[^\s'\",|)\\]+")


@dataclass(frozen=True)
class Registry:
    url: str
    # A page of the registry that names the host of its downloads, as a path under `url`.
    sample_page: str = ""


@dataclass(frozen=True)
class _Asker:
    """Runs package managers in an empty folder, so that no project's settings or plugins apply."""

    env: Mapping[str, str]
    folder: str

    def output(self, program: str, *arguments: str, **variables: str) -> str:
        """Return what the program prints, or "" if it is missing or fails to end."""
        env = {**self.env, **variables}
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if path := shutil.which(program, path=env.get("PATH")):
                return subprocess.run(
                    (path, *arguments),
                    env=env,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=TIMEOUT_SECONDS,
                ).stdout
        return ""


def _pip(asker: _Asker) -> Iterator[Registry]:
    """Its help shows the index in use, be it the built-in one or not."""
    program = "pip" if shutil.which("pip", path=asker.env.get("PATH")) else "pip3"
    text = asker.output(program, "download", "--help", COLUMNS="1000") + asker.output(program, "config", "list")
    for line in re.findall(r"^(?: +-i, --index-url|\S+\.(?:extra-)?index-url=).*", text, re.MULTILINE):
        yield from (Registry(url, "pip/") for url in _URL.findall(line))


def _uv(asker: _Asker) -> Iterator[Registry]:
    """Given no requirements, it prints only its indexes."""
    text = asker.output("uv", "pip", "compile", "--offline", "--no-cache", "--no-header", "--emit-index-url", "-")
    yield from (Registry(url, "pip/") for url in _URL.findall(text))


def _npm(asker: _Asker) -> Iterator[Registry]:
    with contextlib.suppress(ValueError):
        config = json.loads(asker.output("npm", "config", "list", "--json", "--no-update-notifier", "--logs-max=0"))
        for key, value in config.items():
            if key.rpartition(":")[2] == "registry":
                yield Registry(str(value), "npm/latest")


def _go(asker: _Asker) -> Iterator[Registry]:
    proxies, _, checksums = asker.output("go", "env", "GOPROXY", "GOSUMDB", GOTOOLCHAIN="local").partition("\n")
    yield from map(Registry, _URL.findall(f"{proxies} {checksums}"))
    if (name := re.match(r"[\w-]+\.[\w.-]+", checksums)) and "://" not in checksums:
        yield Registry(f"https://{name[0]}")


def _cargo(asker: _Asker) -> Iterator[Registry]:
    """No command prints its registry. So it is given a proxy that never answers, and its first request is read."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = {"CARGO_HTTP_PROXY": proxy, "CARGO_HTTP_TIMEOUT": "1", "CARGO_NET_RETRY": "0", "no_proxy": "."}
        asker.output("cargo", "search", "cargo", CARGO_HOME=asker.folder, RUSTUP_AUTO_INSTALL="0", **options)
        listener.setblocking(False)
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            if request := re.match(rb"CONNECT ([!-~]+)", connection.recv(1000)):
                yield Registry(f"https://{request[1].decode()}", "config.json")
    indexes = [value for name, value in asker.env.items() if re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", name)]
    home = Path(asker.env.get("CARGO_HOME") or Path(asker.env.get("HOME", ""), ".cargo"))
    with contextlib.suppress(OSError, ValueError):
        config = tomllib.loads((home / "config.toml").read_text())
        for table, key in (("source", "registry"), ("registries", "index")):
            indexes += [entry.get(key, "") for entry in config.get(table, {}).values()]
    yield from (Registry(url, "config.json") for url in _URL.findall(" ".join(indexes)))


async def find_registries(env: Mapping[str, str]) -> set[Registry]:
    """Return the registries in use, with the settings of the gateway's user and without them, as a member has it."""
    with tempfile.TemporaryDirectory() as folder:
        own, bare = _Asker(env, folder), _Asker({"PATH": env.get("PATH", os.defpath), "HOME": folder}, folder)
        questions = [_cargo(own), *(ask(asker) for ask in (_pip, _uv, _npm, _go) for asker in (own, bare))]
        answers = await asyncio.gather(*(asyncio.to_thread(list, question) for question in questions))
    return {registry for answer in answers for registry in answer}
