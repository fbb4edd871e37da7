"""The tree of all settings, derived from the settings classes."""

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
    """One key or section in the tree. `ANY_NAME` and `ANY_INDEX` stand for the keys of mappings and lists."""

    key: KeyPath
    annotation: Any
    owner: type[BaseModel] | None = None  # the class whose field it is; None for an entry of a mapping or a list

    @property
    def field(self) -> FieldInfo | None:
        return self.owner.model_fields[self.key[-1]] if self.owner else None

    @cached_property
    def children(self) -> dict[str, "Setting"]:
        annotation, container = self.annotation, typing.get_origin(self.annotation)
        if container is dict:
            return {ANY_NAME: Setting((*self.key, ANY_NAME), _unwrap_type(typing.get_args(annotation)[1]))}
        if container in (tuple, list):
            return {ANY_INDEX: Setting((*self.key, ANY_INDEX), _unwrap_type(typing.get_args(annotation)[0]))}
        if is_typeddict(annotation):
            sections = annotation.__annotations__.items()
            return {name: Setting((*self.key, name), _unwrap_type(inner)) for name, inner in sections}
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            fields = annotation.model_fields.items()
            return {
                name: Setting((*self.key, name), _unwrap_type(field.annotation), annotation) for name, field in fields
            }
        return {}

    def child(self, name: str) -> "Setting | None":
        if self.annotation is Any:
            return self
        if name in self.children:
            return self.children[name]
        if name.isdecimal() and ANY_INDEX in self.children:
            return self.children[ANY_INDEX]
        return self.children.get(ANY_NAME)

    def walk(self) -> Iterator["Setting"]:
        """Yield every setting below this one."""
        for child in self.children.values():
            yield child
            yield from child.walk()


ROOT = Setting((), FileSettings)


def root_of(profile: Profile) -> Setting:
    """Return `ROOT`, extended with the settings of the platforms that this profile's plugins add."""
    settings_class = type(profile.settings)
    return ROOT if settings_class is FileSettings else Setting((), settings_class)


def find(key: KeyPath, root: Setting = ROOT) -> Setting | None:
    """Return the setting at `key`, or None if there is none."""
    setting: Setting | None = root
    for part in key:
        setting = setting.child(part) if setting else None
    return setting


def _unwrap_type(annotation: Any) -> Any:
    """Strip `Annotated` and `| None`. For a union of a string and a section, return the section."""
    origin = typing.get_origin(annotation)
    inner = [argument for argument in typing.get_args(annotation) if argument is not types.NoneType]
    if origin is Annotated:
        return _unwrap_type(inner[0])
    return _unwrap_type(inner[-1]) if origin in (typing.Union, types.UnionType) else annotation
