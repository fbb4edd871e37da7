"""Arguments that a model wrote as strings."""

import pytest

from core.base.errors import UserError
from core.builtin.tools.clarify import clarify
from core.models.model import ToolSpec
from core.tools.arguments import decode_strings
from core.tools.mcp.server_tools import McpTool
from core.tools.tool import Effect

INTEGERS = {"type": "array", "items": {"type": "integer"}}


def test_a_built_in_tool_takes_a_list_in_quotes():
    assert clarify.parse(r'{"question": "[1]", "choices": "[\"red\"]"}') == {"question": "[1]", "choices": ["red"]}
    with pytest.raises(UserError, match="choices: Input should be a valid array"):
        clarify.parse('{"question": "Which?", "choices": "red"}')


def test_an_mcp_server_gets_the_types_of_its_schema():
    spec = ToolSpec("find", "", {"type": "object", "properties": {"ids": INTEGERS, "limit": {"type": "integer"}}})
    tool = McpTool(print, "mcp", Effect.READ_ONLY, server_spec=spec)
    assert tool.parse('{"ids": "[1, 2]", "limit": "5"}') == {"arguments": {"ids": [1, 2], "limit": 5}}


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ({"type": "number"}, "5", 5),
        ({"type": "boolean"}, "false", False),
        ({"anyOf": [INTEGERS, {"type": "null"}]}, '["1"]', [1]),
        ({"$ref": "#/$defs/Page"}, '{"size": "3"}', {"size": 3}),
        ({"type": ["integer", "string"]}, "5", "5"),
        ({"type": "integer"}, "true", "true"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"$ref": "#/$defs/Missing"}, "5", "5"),
        (True, "5", "5"),
    ],
)
def test_a_string_is_decoded_only_to_a_type_that_is_asked_for(schema, written, expected):
    page = {"type": "object", "properties": {"size": {"type": "integer"}}}
    assert decode_strings({"a": written}, {"properties": {"a": schema}, "$defs": {"Page": page}}) == {"a": expected}
