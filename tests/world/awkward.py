"""Answers that are small enough for a model to write, and costly to lay out or to send."""

AWKWARD_ANSWERS = {
    "nested emphasis": "*a _b " * 2000 + "x" + " b_ a*" * 2000,
    "nested quotes": ">" * 20_000 + " x",
    "nested lists": "- " * 8000 + "x",
    "lopsided table": f"| {'wide ' * 8000} | b |\n|-|-|\n" + "|a|b|\n" * 8000,
    "many marks": "**a** `b` [c](https://example.org) " * 10_000,
    "long prose": "A sentence of plain words, which goes on for a while.\n\n" * 9000,
}
