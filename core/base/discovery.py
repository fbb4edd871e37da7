"""Finds the commands or tools that a package defines, so that adding one is adding a function."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def list_modules(package: str) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")]


def find_instances(name: str, kind: type[T]) -> Iterator[T]:
    """In a module, or anywhere in a package."""
    module = importlib.import_module(name)
    yield from (value for value in list(vars(module).values()) if isinstance(value, kind))
    for inner in list_modules(name) if hasattr(module, "__path__") else ():
        yield from find_instances(inner, kind)
