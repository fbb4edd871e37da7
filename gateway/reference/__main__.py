from pathlib import Path

from gateway.reference import generated

for name, text in generated().items():
    (Path(__file__).parents[2] / name).write_text(text, encoding="utf-8")
