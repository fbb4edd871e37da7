"""How each gateway is configured and started."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.benchmarks.peers.model import API_KEY, CONTEXT_TOKENS, MODEL
from tests.benchmarks.peers.process import Command
from tests.benchmarks.peers.telegram import TOKEN

QUICK_COMMAND = "ping"
QUICK_OUTPUT = "pong from the shell"
ADMINS = [1000, 2000]  # the lone user, and the first of a crowd


@dataclass(frozen=True)
class Site:
    home: Path  # empty, and also the process's $HOME
    url: str  # serves both the Bot API and the model

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def command(self, program: Path, *arguments: str, **env: str) -> Command:
        """Nothing but PATH is inherited, so no real token or proxy setting can reach a gateway."""
        search_path = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
        base = {"PATH": search_path, "HOME": str(self.home), "TMPDIR": str(self.home), "LANG": "C.UTF-8", "TZ": "UTC"}
        return Command([str(program), *arguments], base | env)


def _write_hermes_format(site: Site, directory: str) -> str:
    config = {
        "model": {
            "provider": "custom",
            "default": MODEL,
            "base_url": f"{site.url}/v1",
            "api_key": API_KEY,
            "context_length": CONTEXT_TOKENS,
        },
        "platforms": {
            "telegram": {"enabled": True, "extra": {"base_url": f"{site.url}/bot", "allow_admin_from": ADMINS}}
        },
        "streaming": {"enabled": True, "transport": "edit"},  # Hermes loses text when it streams by drafts
        "group_sessions_per_user": True,
        "quick_commands": {QUICK_COMMAND: {"type": "exec", "command": f"echo {QUICK_OUTPUT}"}},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
    }
    env = {
        "TELEGRAM_BOT_TOKEN": TOKEN,
        "GATEWAY_ALLOW_ALL_USERS": "true",
        "TELEGRAM_HOME_CHANNEL": "1",  # without one, every new user gets a set-up notice
        "HERMES_TELEGRAM_TEXT_BATCH_DELAY_SECONDS": "0.08",  # the lowest value Hermes accepts
        # Hermes skips its DNS-over-HTTPS search only if it is given an address. This one is
        # reserved for documentation, and the second key keeps it from being used.
        "TELEGRAM_FALLBACK_IPS": "233.252.0.1",
        "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "true",
    }
    site.write(f"{directory}/.env", "".join(f"{key}={value}\n" for key, value in env.items()))
    return str(site.write(f"{directory}/config.yaml", yaml.safe_dump(config, sort_keys=False)).parent)


def _hermes(venv: Path, site: Site) -> Command:
    # Two catalogue downloads have no off switch; a fresh cache file makes each unnecessary.
    site.write(".hermes/models_dev_cache.json", json.dumps({"benchmark": {"models": {}}}))
    site.write(".hermes/cache/openrouter_model_metadata.json", json.dumps({MODEL: {"context_length": CONTEXT_TOKENS}}))
    return site.command(venv / "bin/hermes", "gateway", "run", HERMES_HOME=_write_hermes_format(site, ".hermes"))


def _talaria(venv: Path, site: Site) -> Command:
    return site.command(venv / "bin/talaria", "gateway", "run", TALARIA_HOME=_write_hermes_format(site, ".talaria"))


# nanobot has no setting for the Bot API address, so this changes the default of the SDK it uses.
_NANOBOT_SHIM = """\
from telegram.ext import Application, ApplicationBuilder

Application.builder = staticmethod(lambda: ApplicationBuilder().base_url({url!r}))
"""


def _nanobot(venv: Path, site: Site) -> Command:
    defaults = {"provider": "custom", "model": MODEL, "contextWindowTokens": CONTEXT_TOKENS}
    telegram = {"enabled": True, "token": TOKEN, "allowFrom": ["*"], "streaming": True}
    config = {
        "agents": {"defaults": defaults | {"langfuseEnabled": False}},
        "providers": {"custom": {"apiBase": f"{site.url}/v1", "apiKey": API_KEY}},
        "channels": {"telegram": telegram | {"poolTimeout": 30}},
    }
    site.write(".nanobot/config.json", json.dumps(config, indent=1))
    shim = site.write("shim/sitecustomize.py", _NANOBOT_SHIM.format(url=f"{site.url}/bot"))
    vocabulary = venv / "tiktoken-cache"
    if not any(vocabulary.glob("*")):
        raise FileNotFoundError("tiktoken-cache is empty; `make bench-peers` fills it")
    env = {"PYTHONPATH": str(shim.parent), "TIKTOKEN_CACHE_DIR": str(vocabulary)}
    return site.command(venv / "bin/nanobot", "gateway", "--foreground", **env)


LAUNCHERS: dict[str, Callable[[Path, Site], Command]] = {
    "hermes": _hermes,
    "nanobot": _nanobot,
    "talaria": _talaria,
}


@dataclass(frozen=True)
class Gateway:
    name: str
    installed_in: Path

    @property
    def has_quick_commands(self) -> bool:
        return self.name in ("hermes", "talaria")

    def prepare(self, site: Site) -> Command:
        return LAUNCHERS[self.name](self.installed_in, site)
