"""Looks up prices and context lengths in `catalogue.tsv`.

`catalogue_update` generates that table from the genai-prices package, which would cost 0.1 s and 10 MB to import.
"""

import re
from pathlib import Path
from typing import NamedTuple

from core.models.credentials import CODEX
from core.models.messages import Usage
from core.models.providers import PROVIDERS, Endpoint
from core.settings.models import Price

TABLE = Path(__file__).with_name("catalogue.tsv")
DEFAULT_CONTEXT_LENGTH = 128_000
CODEX_CONTEXT_LENGTH = 272_000  # a ChatGPT subscription gets a smaller window than the API
# These cannot be self-hosted, so any server that offers one passes on its maker's price.
_PROPRIETARY_MODEL = re.compile(r"claude|gpt-\d|o\d|gemini|grok")
_VERSION_SUFFIX = re.compile(
    r"-(\d{8}|\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{3,4}|latest|preview)$|:(nitro|floor|online|exacto)$"
)


class Rates(NamedTuple):
    """Prices in dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


class Pricing(NamedTuple):
    """A model's context length and prices. With no tiers, the price is unknown."""

    context_length: int
    tiers: tuple[tuple[int, Rates], ...] = ()  # (prompt tokens above which the rates apply, rates), ascending

    def cost_of(self, usage: Usage) -> float | None:
        """Return the cost in dollars, or None if the price is unknown."""
        if not self.tiers:
            return None
        rates = [rates for start, rates in self.tiers if usage.input > start or not start][-1]
        uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
        counts = (uncached, usage.output, usage.cache_read, usage.cache_write)
        return sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6


def get_pricing(endpoint: Endpoint, override: Price | None = None) -> Pricing:
    """Return the pricing of an endpoint. `override` is the model's entry in the `prices` setting."""
    listed = find_pricing(endpoint.vendor, endpoint.model)
    tiers = listed.tiers if endpoint.vendor or is_proprietary(endpoint.model) else ()
    if override:
        read, write = (override.input if rate is None else rate for rate in (override.cache_read, override.cache_write))
        tiers = ((0, Rates(override.input, override.output, read, write)),)
    elif endpoint.provider in (CODEX, "lmstudio"):
        tiers = ((0, Rates(0, 0, 0, 0)),)
    elif endpoint.cache_ttl == "1h" and "claude" in endpoint.model:
        tiers = tuple((start, rates._replace(cache_write=2 * rates.input)) for start, rates in tiers)
    window = listed.context_length or DEFAULT_CONTEXT_LENGTH
    if endpoint.provider == CODEX:
        window = min(window, CODEX_CONTEXT_LENGTH)
    return Pricing(endpoint.context_length or window, tiers)


def is_proprietary(model: str) -> bool:
    return _PROPRIETARY_MODEL.match(normalize_model_name(model)) is not None


def normalize_model_name(model: str) -> str:
    """Return the name as the table spells it. Vendors differ in case, in dots and dashes, and in maker prefixes."""
    return model.lower().rpartition("/")[2].removeprefix("anthropic.").removeprefix("openai.").replace(".", "-")


def find_pricing(vendor: str, model: str) -> Pricing:
    """Look a model up in the table, dropping version suffixes until its name matches.

    The prices are this vendor's if it lists the model, and otherwise those of the first vendor that does. The context
    length is 0 if no vendor gives one.
    """
    table, name = TABLE.read_text(), normalize_model_name(model)
    while f"\n{name}\t" not in table and _VERSION_SUFFIX.search(name):
        name = _VERSION_SUFFIX.sub("", name)
    # The table is sorted by name, with at most one row for each vendor.
    block = table[table.find(f"\n{name}\t") :].split("\n", len(PROVIDERS))
    rows = sorted((row.split("\t") for row in block if row.startswith(f"{name}\t")), key=lambda row: row[1] != vendor)
    tiers = [tier.split() for tier in rows[0][3:]] if rows else []
    context_length = next((int(row[2]) for row in rows if row[2]), 0)
    return Pricing(context_length, tuple((int(start), Rates(*map(float, rates))) for start, *rates in tiers))
