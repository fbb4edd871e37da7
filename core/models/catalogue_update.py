"""Rewrites `catalogue.tsv` from the installed genai-prices: `python -m core.models.catalogue_update`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import distribution
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ModelInfo, TieredPrices

from core.models.catalogue import TABLE, normalize_model_name
from core.models.providers import PROVIDERS

COLUMNS = "name, seller, window, then for each tier: its start, and input, output, cache read and cache write rates"
# genai-prices does not list Alibaba, whose own rates are higher than OpenRouter's for the same models.
ALIBABA_ROWS = {
    "qwen-plus": "1000000\t0 0.4 1.2 0.08 0.5\t256000 1.2 3.6 0.24 1.5",
    "qwen3-7-plus": "1000000\t0 0.4 1.6 0.08 0.5\t256000 1.2 4.8 0.24 1.5",
}


def build_table() -> str:
    """Return the contents of `catalogue.tsv`."""
    vendors = {known.vendor for known in PROVIDERS.values()}
    rows = {(name, False, "alibaba"): f"{name}\talibaba\t{row}" for name, row in ALIBABA_ROWS.items()}
    for vendor in (vendor for vendor in providers if vendor.id in vendors):
        ids = [model.id for model in vendor.models]
        for name in [*ids, *(name for model in vendor.models for name in _matched_names(model.match))]:
            if (
                (model := vendor.find_model(name))
                and (tiers := _format_tiers(model))
                and not name.endswith(("-", ":", "."))
            ):
                row = (normalize_model_name(name), vendor.id, str(model.context_window or ""), *tiers)
                # OpenRouter is a reseller, so its row sorts after the maker's own.
                sort_key = (normalize_model_name(name), vendor.id == "openrouter", vendor.id)
                rows.setdefault(sort_key, "\t".join(row))
    package = distribution("genai-prices")
    notice = f"From genai-prices {package.version}.\n\n{package.read_text('licenses/LICENSE')}\nColumns: {COLUMNS}."
    head = [f"# {line}".strip() for line in notice.splitlines()]
    return "\n".join([*head, *(rows[key] for key in sorted(rows)), ""])


def _matched_names(clause: Any) -> Iterator[str]:
    """Yield the model names that appear in a genai-prices match clause."""
    for inner in getattr(clause, "or_", ()):
        yield from _matched_names(inner)
    yield from (getattr(clause, kind) for kind in ("equals", "starts_with", "contains") if hasattr(clause, kind))


def _format_tiers(model: ModelInfo) -> list[str]:
    """Format a model's price tiers. Where the price varies by the hour, the highest is used to keep budgets safe."""
    day = (model.get_prices(datetime.now(UTC).replace(hour=hour, minute=45)) for hour in range(24))
    price = max(day, key=lambda price: _rate_at(price.output_mtok, 0))
    if price.output_mtok is None and not model.id.endswith(":free"):
        return []
    read, write = (
        price.input_mtok if rate is None else rate for rate in (price.cache_read_mtok, price.cache_write_mtok)
    )
    rates = (price.input_mtok, price.output_mtok, read, write)
    starts = sorted({0, *(tier.start for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers)})
    return [" ".join([str(start), *(f"{_rate_at(rate, start):g}" for rate in rates)]) for start in starts]


def _rate_at(rate: Any, start: int) -> float:
    if isinstance(rate, TieredPrices):
        return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])
    return float(rate or 0)


if __name__ == "__main__":
    TABLE.write_text(build_table())
