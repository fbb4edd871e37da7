from hypothesis import given
from hypothesis import strategies as st

from adapters.web import chats
from adapters.web.rendering import to_nodes
from core.base.text import Style
from core.delivery import markdown
from core.platforms.styled import Mark, StyledText
from core.platforms.types import Address
from tests.world.web import plain_text

PIECES = ("**", "*", "~~", "`", "```\n", "> ", "# ", "- ", "[", "](https://a.example)", "\n", "\n\n", "word", " ", "😀")


def marks_of(nodes, offset=0):
    for node in nodes:
        length = len(plain_text([node]))
        if not isinstance(node, str):
            yield Mark(offset, offset + length, node["style"], node["detail"])
            yield from marks_of(node["children"], offset)
        offset += length


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_the_tree_has_exactly_the_text_and_its_marks(source):
    body = markdown.parse(source)
    nodes = to_nodes(body)
    assert StyledText(plain_text(nodes), tuple(marks_of(nodes))) == body


def test_a_link_that_could_run_a_script_is_only_text():
    body = StyledText("here", (Mark(0, 4, Style.LINK, "javascript:alert(1)"),))
    assert to_nodes(body) == ["here (javascript:alert(1))"]


@given(st.sampled_from(["web", "telegram", "matrix"]), st.text(min_size=1))
def test_a_chats_name_leads_back_to_its_person_and_fits_in_a_target(platform, user):
    at = chats.address_of(f"{platform}:{user}", "t1")
    assert chats.person_of(at.chat) == f"{platform}:{user}"
    assert Address.parse(f"{at.label}:t1") == Address("web", at.chat, "t1") and "|" not in at.chat
