"""Renders Markdown tables."""

from collections.abc import Iterable, Sequence

GENERATED_NOTICE = "Written by `python -m gateway.reference` from the definitions. Edit those instead."


def render_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = (
        [" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in (heading, ["---"] * len(heading), *rows)
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
