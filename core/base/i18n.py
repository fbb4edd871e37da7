"""Translations of fixed messages. A catalogue maps each English template to its own."""

import json
import re
from functools import cache
from pathlib import Path

CATALOGUES = Path(__file__).with_name("catalogues")


def translate(template: str, language: str) -> str:
    return _load_catalogue(language).get(template, template)


@cache
def _load_catalogue(language: str) -> dict[str, str]:
    file = {file.stem: file for file in CATALOGUES.glob("*.json")}.get(_catalogue_name(language))
    return dict(json.loads(file.read_bytes())) if file else {}


def _catalogue_name(language: str) -> str:
    """From a tag or a locale, such as `zh-CN`, `ZH-Hant` or `de_DE.UTF-8`. A script counts for more than a region."""
    base, *details = re.split(r"[\W_]+", language.strip().lower())
    is_traditional = "hans" not in details and not {"hant", "tw", "hk", "mo"}.isdisjoint(details)
    return "zh-hant" if base == "zh" and is_traditional else base
