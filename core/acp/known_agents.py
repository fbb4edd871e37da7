"""The variables that point an agent at its profile's model, and the settings for the agents that Talaria knows.

A known agent is told not to update itself or report usage, since each such host would be a question for an admin.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath

from core.models.providers import PROVIDERS, Endpoint, provider_for_url

Variables = dict[str, str]


@dataclass(frozen=True)
class KnownAgent:
    """How to set up one agent. `variables` gets the model as the agent is to see it, with a stand-in for its key."""

    variables: Callable[[Endpoint], Variables]
    api_mode: str = ""  # the only wire format that it speaks
    asks_permission: bool = True  # for each command, so that the guard reads it
    default_args: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # the paths and contents that its home starts with


def model_variables(model: Endpoint) -> Variables:
    """Return the variables that the providers' own SDKs read. Every agent gets them."""
    provider = PROVIDERS.get(model.provider)
    variables = dict.fromkeys(provider.key_variables if provider else (), model.api_key)
    if model.api_mode == "anthropic_messages":
        prefix, url = "ANTHROPIC", model.base_url.removesuffix("/v1")
    else:
        prefix, url = "OPENAI", model.base_url
    return variables | {f"{prefix}_BASE_URL": url, f"{prefix}_API_KEY": model.api_key, f"{prefix}_MODEL": model.model}


def _opencode(model: Endpoint) -> Variables:
    package, url = {
        "chat_completions": ("@ai-sdk/openai-compatible", model.base_url),
        "codex_responses": ("@ai-sdk/openai", model.base_url),
        "anthropic_messages": ("@ai-sdk/anthropic", f"{model.base_url.removesuffix('/v1')}/v1"),
    }[model.api_mode]
    limits = {"context": model.context_length, "output": model.max_tokens or min(32_000, model.context_length // 4)}
    provider = {
        "npm": package,
        "options": {"baseURL": url, "apiKey": model.api_key},
        "models": {model.model: {"limit": limits}},
    }
    config = {
        "provider": {"talaria": provider},
        "enabled_providers": ["talaria"],
        "model": f"talaria/{model.model}",
        "share": "disabled",
        "snapshot": False,  # the workspace has Talaria's checkpoint
        "agent": {"title": {"disable": True}},
        "permission": {"bash": "ask", "external_directory": "allow"},  # the guard reads commands; the sandbox, paths
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {"OPENCODE_CONFIG_CONTENT": json.dumps(config)} | {f"OPENCODE_DISABLE_{name}": "1" for name in switches}


def _claude_code(model: Endpoint) -> Variables:
    # Its side tasks use the profile's model too, whose prices the ledger uses.
    models = {f"ANTHROPIC_DEFAULT_{size}_MODEL": model.model for size in ("HAIKU", "SONNET", "OPUS")}
    variables = models | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "NO_BROWSER": "1"}
    is_anthropic = provider_for_url(model.base_url) == "anthropic"
    return variables if is_anthropic else variables | {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}


def _codex(model: Endpoint) -> Variables:
    provider = {"name": "Talaria", "base_url": model.base_url, "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
    config = {
        "model": model.model,
        "model_provider": "talaria",
        "model_providers": {"talaria": provider},
        "model_context_window": model.context_length,
        "web_search": "disabled",  # the provider would run it, out of the proxy's sight
    }
    return {
        "CODEX_CONFIG": json.dumps(config),
        "MODEL_PROVIDER": "talaria",
        "INITIAL_AGENT_MODE": "agent-full-access",  # its own sandbox cannot start inside Talaria's
        "NO_BROWSER": "1",
    }


# Without these, OpenCode downloads its package for writing plugins into each card's home.
_OPENCODE_FILES = (
    (".config/opencode/node_modules/.keep", ""),
    (
        ".config/opencode/package-lock.json",
        json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}),
    ),
)
_OPENCODE = KnownAgent(_opencode, default_args=("acp",), files=_OPENCODE_FILES)
_CLAUDE_SETTINGS = {
    "permissions": {
        "defaultMode": "default",  # it asks the client, and not a second model
        "deny": ["WebSearch", "EnterPlanMode", "EnterWorktree"],  # out of the proxy's sight, or of no use on a card
    },
    "skipWebFetchPreflight": True,
}
# Codex reads these before it has a session.
_CODEX_SETTINGS = """\
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.apps = false
"""
KNOWN_AGENTS = {
    "opencode": _OPENCODE,
    "opencode-ai": _OPENCODE,
    "claude-agent-acp": KnownAgent(
        _claude_code, "anthropic_messages", files=((".claude/settings.json", json.dumps(_CLAUDE_SETTINGS)),)
    ),
    "codex-acp": KnownAgent(
        _codex, "codex_responses", asks_permission=False, files=((".codex/config.toml", _CODEX_SETTINGS),)
    ),
}


def recognize(command_line: Iterable[str]) -> KnownAgent | None:
    """Return the agent that a command line starts, by its program's name or by its package's, as after `npx`."""
    names = (PurePath(word).name.partition("@")[0] for word in command_line)
    return next((KNOWN_AGENTS[name] for name in names if name in KNOWN_AGENTS), None)
