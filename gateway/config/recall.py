"""Spares a quick command the loading of pydantic, which is most of its time, while the files stay as they are."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from core.services import Services
from gateway.config import files
from gateway.config.profiles import credentials

_PROJECT = Path(__file__).parents[2]
_CODE = ("core/settings/*.py", "core/models/*.py", "adapters/*/settings.py", "gateway/*.py", "gateway/config/*.py")
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL")


def recalled(services: Services, name: str, derive: Callable[[], Any]) -> Any:
    """What `derive` returns, with secrets masked. It must be JSON, and depend on the settings and sign-ins alone."""
    file, inputs = services.home.runtime / f"recalled-{name}.json", _fingerprint(services)
    with contextlib.suppress(OSError, ValueError, KeyError):
        return json.loads(file.read_bytes())[inputs]
    text = services.secrets.mask(json.dumps({inputs: derive()}, ensure_ascii=False))
    with contextlib.suppress(OSError):
        # Under sudo, a folder of root's would lock the service out.
        if services.home.path.stat().st_uid == os.geteuid() and inputs == _fingerprint(services):
            file.parent.mkdir(mode=0o700, exist_ok=True)
            file.write_text(text, encoding="utf-8")
    return json.loads(text)[inputs]


def _fingerprint(services: Services) -> str:
    home = services.home
    sources = [home.config_file, home.env_file, home.path / "auth.json", home.root / "auth.json"]
    environ = {**services.environ, **credentials(services.environ)}
    variables = sorted(each for each in environ.items() if each[0] not in _OF_THE_SHELL)
    code = [path.stat().st_mtime_ns for pattern in _CODE for path in _PROJECT.glob(pattern)]
    return hashlib.sha256(ascii([*map(files.read_text, sources), variables, code]).encode()).hexdigest()
