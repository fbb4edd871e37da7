"""The framework for tools that a model can call. The built-in tools themselves are in `core.builtin.tools`."""
