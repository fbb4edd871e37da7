"""Translations of fixed messages. Each language has a catalogue that maps English templates to translated ones."""

import json
import re
from functools import cache
from pathlib import Path

CATALOGUES = Path(__file__).with_name("catalogues")


def translate(template: str, language: str) -> str:
    """Return the translation of a template, or the template itself if there is none."""
    return _load_catalogue(language).get(template, template)


@cache
def _load_catalogue(language: str) -> dict[str, str]:
    files = {file.stem: file for file in CATALOGUES.glob("*.json")}
    file = files.get(_catalogue_name(language))
    return dict(json.loads(file.read_bytes())) if file else {}


def _catalogue_name(language: str) -> str:
    """Return the catalogue for a language tag or a locale, such as `zh-CN`, `ZH-Hant` or `de_DE.UTF-8`.

    For Chinese, an explicit script takes precedence over the region.
    """
    base, *details = re.split(r"[\W_]+", language.strip().lower())
    is_traditional = "hans" not in details and not {"hant", "tw", "hk", "mo"}.isdisjoint(details)
    return "zh-hant" if base == "zh" and is_traditional else base
