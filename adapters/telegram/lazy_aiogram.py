"""Loads aiogram in a twentieth of its usual time. Import this before anything from aiogram.

Stock aiogram imports its 600 models, and compiles for each a validator of everything that it can contain. Here a model
is imported when it is first named, and a field that holds other models is compiled when it first gets a value.
"""

import importlib
import importlib.util
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationInfo, model_validator

_IMPORT = re.compile(r"^from (\.[\w.]+) import (?:\(([^)]+)\)|([\w, ]+)$)", re.MULTILINE)
_NAME = re.compile(r"[A-Z]\w+")


class _LazyPackage(ModuleType):
    """Replaces a package whose `__init__` only re-exports names, and imports each name on first use."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin and spec.submodule_search_locations
        self.__spec__, self.__path__, self.__file__ = spec, spec.submodule_search_locations, spec.origin
        self.returns_stubs = False
        self.sources = {
            export: module
            for module, parenthesized, unparenthesized in _IMPORT.findall(Path(spec.origin).read_text(encoding="utf-8"))
            if " as " not in unparenthesized
            for export in _NAME.findall(parenthesized or unparenthesized)
        }
        sys.modules[name] = self

    def __getattr__(self, name: str) -> Any:
        if name not in self.sources:
            raise AttributeError(name)
        if self.returns_stubs:
            return lambda **fields: getattr(self, name)(**fields)
        value = vars(self)[name] = getattr(importlib.import_module(self.sources[name], self.__name__), name)
        return value


def _install() -> None:
    """Put lazy packages in `sys.modules`, and patch aiogram's base model to defer its nested fields."""
    root = _LazyPackage("aiogram")
    types, methods, enums = (_LazyPackage(f"aiogram.{name}") for name in ("types", "methods", "enums"))
    vars(root).update(types=types, methods=methods, enums=enums)
    # Importing these loads aiogram, so it must follow the lazy packages.
    from aiogram.client.context_controller import BotContextController
    from aiogram.client.default import Default
    from aiogram.types.base import MutableTelegramObject, TelegramObject

    def models_in(annotation: str) -> list[str]:
        return [name for name in _NAME.findall(annotation) if name in types.sources]

    @cache
    def validator(annotation: str) -> TypeAdapter[Any]:
        """Compile a validator for one field. It takes `{field: value}`, so that its errors name the field."""
        field_type = eval(
            annotation, {"Default": Default} | {name: getattr(types, name) for name in models_in(annotation)}
        )
        return TypeAdapter(dict[str, field_type], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]

    deferred: dict[type, dict[str, str]] = {}  # each model's annotations, by the field's name and by its alias

    def read_deferred(model: type, data: Any, info: ValidationInfo) -> Any:
        """Validate the deferred fields that have a value."""
        if not isinstance(data, dict):
            return data
        return data | {
            field: validator(annotation).validate_python({field: value}, context=info.context)[field]
            for field, value in data.items()
            if (annotation := deferred[model].get(field)) and not (value is None and annotation.endswith("| None"))
        }

    def defer_fields(model: type[BotContextController]) -> None:
        """Change each field that holds other models to `Any`, and record its real annotation in `deferred`."""
        super(BotContextController, model).__init_subclass__()
        annotations = vars(model).get("__annotations__", {})
        own = deferred[model] = {
            field: annotation
            for field, annotation in deferred.get(model.__mro__[1], {}).items()
            if field not in annotations
        }
        for field, annotation in annotations.items():
            if not isinstance(annotation, str) or not (names := models_in(annotation)):
                continue
            if names == ["DateTime"]:  # not deferred: it has a serializer, and is cheap to compile
                vars(sys.modules[model.__module__])["DateTime"] = types.DateTime
            else:
                alias = getattr(vars(model).get(field), "alias", None) or field
                own[field] = own[alias] = annotation
                annotations[field] = Any
        if own:
            model.read_deferred = model_validator(mode="before")(classmethod(read_deferred))  # type: ignore[attr-defined, arg-type]

    BotContextController.__init_subclass__ = classmethod(defer_fields)  # type: ignore[assignment]
    for base in (TelegramObject, MutableTelegramObject):
        base.model_config["defer_build"] = False  # an unbuilt model could not be serialised inside another

    # `bot.py` imports every model, but only ever calls them, so lazy stubs are enough.
    importlib.import_module("aiogram.client.session.aiohttp")
    types.returns_stubs = methods.returns_stubs = True
    importlib.import_module("aiogram.client.bot")
    types.returns_stubs = methods.returns_stubs = False


if "aiogram" not in sys.modules:
    _install()
