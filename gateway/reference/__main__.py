"""Writes the generated files into the project."""

from pathlib import Path

from gateway.reference import generate_files

for name, text in generate_files().items():
    (Path(__file__).parents[2] / name).write_text(text, encoding="utf-8")
