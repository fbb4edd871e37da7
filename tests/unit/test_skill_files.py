from pathlib import Path

import pytest

from core.agent import documents, skills
from core.agent.skill_needs import Needs
from core.base.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: bake\ndescription: Use when: baking #1 bread\n---\nSteps.",
        "\ufeff\r\n--- \r\nname: 'bake'  # a comment\r\ndescription: \"Use when: baking #1 bread\"\r\n---\r\n",
        "---\ndescription: >\n  Use when:\n\n  baking #1 bread\nmetadata:\n  name: other\n---",
        "---\nname:bake\ndescription:\n\tUse when: baking #1 bread\n---",
    ],
)
def test_front_matter_is_read_as_people_write_it(text):
    skill = skills.parse(documents.decode(text.encode(), "SKILL.md"), Path("bake"))
    assert (skill.name, skill.description) == ("bake", "Use when: baking #1 bread")


@pytest.mark.parametrize("text", ["", "---\nname: bake\n---", "---\nname: ../x\ndescription: y\n---", "description: y"])
def test_a_skill_needs_a_description_and_a_plain_name(text):
    with pytest.raises(UserError):
        skills.parse(text, Path("bake"))


def test_deeply_nested_front_matter_is_an_ordinary_mistake():
    nested = "[" * 900 + "]" * 900
    with pytest.raises(UserError, match="not a valid skill name"):
        skills.parse(f"---\nname: {nested}\ndescription: y\n---", Path("bake"))
    assert Needs.parse(f"metadata: {nested}\nrequired_commands: [jq]").programs == ("jq",)


def test_the_index_of_many_skills_stays_small():
    many = {f"s{number}": skills.Skill(f"skill-{number}", "Does things. " * 10, Path()) for number in range(2000)}
    assert len(index := skills.format_index(many)) < 6200 and "skills_list searches all 2000" in index
