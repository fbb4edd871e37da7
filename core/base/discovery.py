"""Finds the commands or tools that a package defines, so that a new one needs no registration, and loads modules."""

import asyncio
import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


async def import_in_thread(name: str) -> ModuleType:
    """Import a module that is slow to load, without blocking the event loop."""
    return await asyncio.to_thread(importlib.import_module, name)


def list_modules(package: str) -> list[str]:
    """Return the full names of a package's direct submodules, without importing them."""
    return [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")]


def find_instances(name: str, kind: type[T]) -> Iterator[T]:
    """Import a module, or a package with all its submodules, and yield each top-level instance of `kind`."""
    module = importlib.import_module(name)
    yield from (value for value in list(vars(module).values()) if isinstance(value, kind))
    if hasattr(module, "__path__"):
        for submodule in list_modules(name):
            yield from find_instances(submodule, kind)
