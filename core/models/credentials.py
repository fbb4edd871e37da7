"""Reads and writes `auth.json`, which holds the ChatGPT OAuth tokens in the layout that Hermes uses."""

import json
from pathlib import Path
from typing import Any

from core.base.files import replace_file
from core.base.home import DEFAULT_PROFILE, Home
from core.base.text import code
from core.models.errors import ModelError

CODEX = "openai-codex"


def auth_file(home: Home) -> Path:
    """Return the profile's `auth.json`, or the default profile's if it has none.

    The file is shared and not copied, because a refresh token works only once.
    """
    own = home.path / "auth.json"
    return own if own.exists() else home.for_profile(DEFAULT_PROFILE).path / "auth.json"


def load_tokens(file: Path) -> dict[str, str]:
    return dict(_read(file).get("providers", {}).get(CODEX, {}).get("tokens") or {})


def save_tokens(file: Path, tokens: dict[str, str] | None) -> None:
    """Save the tokens, or remove them if given None. The file's other entries are kept."""
    content = _read(file)
    providers = content.setdefault("providers", {})
    providers.pop(CODEX, None)
    if tokens:
        providers[CODEX] = {"tokens": tokens}
    replace_file(file, json.dumps(content, indent=2))


def signed_out_error() -> ModelError:
    return ModelError("Talaria is not signed in to ChatGPT. Run {login}.", login=code("talaria auth login"))


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {"version": 1}
    except (OSError, ValueError, TypeError) as error:
        raise ModelError("Cannot read {path}: {cause}.", path=str(file), cause=str(error)) from error
