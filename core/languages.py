"""Translations of fixed messages. A catalogue maps each English template to its own."""

import json
from functools import cache
from pathlib import Path

CATALOGUES = Path(__file__).with_name("catalogues")


def translated(template: str, language: str) -> str:
    return _catalogue(language).get(template, template)


@cache
def _catalogue(language: str) -> dict[str, str]:
    files = {file.stem: file for file in CATALOGUES.glob("*.json")}
    return dict(json.loads(files[language].read_bytes())) if language in files else {}
