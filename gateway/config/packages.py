"""The packages that define the built-in commands and tools. They are searched by name, and imported only as needed."""

from pathlib import Path

COMMAND_INDEX = Path(__file__).parents[1] / "commands" / "index.jsonl"
COMMAND_PACKAGES = ("core.builtin.commands", "gateway.commands")
TOOL_INDEX = Path(__file__).parents[2] / "core" / "builtin" / "tools" / "index.jsonl"
TOOL_PACKAGE = "core.builtin.tools"
