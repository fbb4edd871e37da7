"""The side-by-side table."""

from __future__ import annotations

from collections.abc import Mapping

from tests.benchmarks.peers.scenarios import Figures


def table(results: Mapping[str, Mapping[str, Figures]]) -> str:
    """Markdown for figures keyed by scenario, then by gateway."""
    gateways = list(dict.fromkeys(name for by_gateway in results.values() for name in by_gateway))
    rows = [["scenario", "figure", *gateways]]
    for scenario, by_gateway in results.items():
        for figure in dict.fromkeys(name for figures in by_gateway.values() for name in figures):
            rows.append([scenario, figure, *(_cell(by_gateway.get(name, {}).get(figure)) for name in gateways)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _cell(value: float | str | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
