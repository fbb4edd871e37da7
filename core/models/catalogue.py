"""Prices and context windows, from a table that `catalogue_update` takes from the genai-prices package.

Importing that package costs 0.1 s and 10 MB. Searching the table costs neither.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from core.models.credentials import CODEX
from core.models.messages import Usage
from core.models.providers import PROVIDERS, Endpoint
from core.settings.models import Price

TABLE = Path(__file__).with_name("catalogue.tsv")
DEFAULT_CONTEXT_LENGTH = 128_000
_PROPRIETARY_MODEL = re.compile(
    r"claude|gpt-\d|o\d|gemini|grok"
)  # nobody hosts these, so any server passes on the maker's price
_VERSION_SUFFIX = re.compile(
    r"-(\d{8}|\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{3,4}|latest|preview)$|:(nitro|floor|online|exacto)$"
)


class Rates(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True)
class Pricing:
    context_length: int
    tiers: tuple[tuple[int, Rates], ...] = ()  # the rates for prompts of over so many tokens

    def cost_of(self, usage: Usage) -> float | None:
        if not self.tiers:
            return None
        rates = [rates for start, rates in self.tiers if usage.input > start or not start][-1]
        fresh = max(0, usage.input - usage.cache_read - usage.cache_write)
        counts = (fresh, usage.output, usage.cache_read, usage.cache_write)
        return sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6


def get_pricing(endpoint: Endpoint, override: Price | None = None) -> Pricing:
    listed = find_pricing(endpoint.vendor, endpoint.model)
    tiers = listed.tiers if endpoint.vendor or _PROPRIETARY_MODEL.match(normalize_model_name(endpoint.model)) else ()
    if override:
        read, write = (override.input if rate is None else rate for rate in (override.cache_read, override.cache_write))
        tiers = ((0, Rates(override.input, override.output, read, write)),)
    elif endpoint.provider in (CODEX, "lmstudio"):
        tiers = ((0, Rates(0, 0, 0, 0)),)
    elif endpoint.cache_ttl == "1h" and "claude" in endpoint.model:
        tiers = tuple((start, rates._replace(cache_write=2 * rates.input)) for start, rates in tiers)
    return Pricing(endpoint.context_length or listed.context_length or DEFAULT_CONTEXT_LENGTH, tiers)


def normalize_model_name(model: str) -> str:
    """Sellers differ in case, in dots and dashes, and in whether they name the maker."""
    return model.lower().rpartition("/")[2].replace(".", "-")


def find_pricing(seller: str, model: str) -> Pricing:
    """From this seller if it lists the model, else from the first that does. The window is 0 if none gives it."""
    table, name = TABLE.read_text(), normalize_model_name(model)
    while f"\n{name}\t" not in table and _VERSION_SUFFIX.search(name):
        name = _VERSION_SUFFIX.sub("", name)
    block = table[table.find(f"\n{name}\t") :].split("\n", len(PROVIDERS))  # the table is sorted by name
    rows = sorted((row.split("\t") for row in block if row.startswith(f"{name}\t")), key=lambda row: row[1] != seller)
    tiers = [tier.split() for tier in rows[0][3:]] if rows else []
    window = next((int(row[2]) for row in rows if row[2]), 0)
    return Pricing(window, tuple((int(start), Rates(*map(float, rates))) for start, *rates in tiers))
