"""Labelled shell commands for the guard to judge. They are data: never execute one."""

from pathlib import Path


def labelled(label):
    """Return the commands with this label, `run`, `ask` or `opaque`."""
    text = (Path(__file__).parent / "labelled_commands" / f"{label}.txt").read_text(encoding="utf-8")
    return [line.replace("⏎", "\n") for line in text.splitlines() if not line.startswith("##")]
