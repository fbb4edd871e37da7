"""The packages that define the built-in commands and tools. They are searched by name, and imported only as needed."""

COMMAND_PACKAGES = ("core.builtin.commands", "gateway.commands")
TOOL_PACKAGE = "core.builtin.tools"
