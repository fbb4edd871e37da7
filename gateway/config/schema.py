"""The settings that exist, as read from their classes."""

import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from core.settings.profiles import Profile
from gateway.config.keys import KeyPath
from gateway.config.loader import FileSettings

ANY_NAME, ANY_INDEX = "NAME", "N"


@dataclass(frozen=True)
class Setting:
    key: KeyPath
    annotation: Any
    owner: type[BaseModel] | None = None  # the class whose field it is; None for an entry of a mapping or a list

    @property
    def field(self) -> FieldInfo | None:
        return self.owner.model_fields[self.key[-1]] if self.owner else None

    @cached_property
    def children(self) -> dict[str, "Setting"]:
        kind, container = self.annotation, typing.get_origin(self.annotation)
        if container in (dict, tuple, list):
            name, inner = (
                (ANY_NAME, typing.get_args(kind)[1]) if container is dict else (ANY_INDEX, typing.get_args(kind)[0])
            )
            return {name: Setting((*self.key, name), _unwrap_type(inner))}
        if is_typeddict(kind):
            return {name: Setting((*self.key, name), inner) for name, inner in kind.__annotations__.items()}
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            fields = kind.model_fields.items()
            return {name: Setting((*self.key, name), _unwrap_type(field.annotation), kind) for name, field in fields}
        return {}

    def child(self, name: str) -> "Setting | None":
        if self.annotation is Any:
            return self
        children = self.children
        return children.get(name) or children.get(ANY_INDEX if name.isdecimal() else "") or children.get(ANY_NAME)

    def walk(self) -> Iterator["Setting"]:
        for child in self.children.values():
            yield child
            yield from child.walk()


ROOT = Setting((), FileSettings)


def root_of(profile: Profile) -> Setting:
    """Like `ROOT`, with the settings of the platforms that this profile's plugins add."""
    settings_class = type(profile.settings)
    return ROOT if settings_class is FileSettings else Setting((), settings_class)


def find(key: KeyPath, root: Setting = ROOT) -> Setting | None:
    setting: Setting | None = root
    for part in key:
        setting = setting and setting.child(part)
    return setting


def _unwrap_type(kind: Any) -> Any:
    """Without `Annotated` and `| None`. Of a text or a section, the section."""
    origin, inner = typing.get_origin(kind), [each for each in typing.get_args(kind) if each is not types.NoneType]
    if origin is Annotated:
        return _unwrap_type(inner[0])
    return _unwrap_type(inner[-1]) if origin in (typing.Union, types.UnionType) else kind
