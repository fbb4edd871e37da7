"""A section's validator is built only when the section is given, so its defaults are never validated at a start."""

import pytest
from pydantic import ValidationError

from core.settings.section import Section, section
from gateway.config import schema


def test_only_the_sections_that_are_given_get_a_validator():
    class Given(Section):
        size: int = 1

    class Absent(Section):
        size: int = 2

    class Root(Section):
        given: Given = section(Given)
        absent: Absent = section(Absent)

    root = Root.model_validate({"given": {"size": "3"}})
    assert (root.given.size, root.absent.size) == (3, 2)
    assert (Given.__pydantic_complete__, Absent.__pydantic_complete__) == (True, False)
    assert root.model_dump(exclude_unset=True) == {"given": {"size": 3}}
    assert root.model_dump() == {"given": {"size": 3}, "absent": {"size": 2}}
    with pytest.raises(ValidationError) as raised:
        Root.model_validate({"given": {"size": "x"}, "absent": []})
    assert [error["loc"] for error in raised.value.errors()] == [("given", "size"), ("absent",)]


def test_an_absent_section_is_the_same_as_an_empty_one():
    settings = [setting for setting in schema.ROOT.walk() if setting.field and setting.field.default_factory]
    assert len(settings) > 40
    for setting in settings:
        assert setting.field.default_factory() == setting.annotation.model_validate({}), setting.key
    for platform in schema.ROOT.children["platforms"].children.values():
        assert platform.annotation.model_construct() == platform.annotation.model_validate({}), platform.key
