"""An MCP server's resources, prompts, questions and results."""

import json
import re
from pathlib import Path

import pytest

from core.base.errors import UserError
from core.tools.mcp.forms import FormField
from tests.world import hosted_mcp
from tests.world.model import call, say
from tests.world.shortcuts import result_of

pytestmark = pytest.mark.platforms("telegram")


@pytest.fixture
async def url(world):
    async with hosted_mcp.serve(world) as url:
        world.configure(mcp_servers={"shop": {"url": url}}, command_allowlist=["mcp__shop__*"])
        yield url


async def test_the_model_gets_every_part_of_a_result_and_the_resources_and_prompts(world, url):
    ana = world.admin()
    assert "Order before noon." in await result_of(ana, "find_tools", query="shop")
    result = await result_of(ana, "mcp__shop__parcel")
    assert result.startswith("Here it is.\n[shop://a.csv]\nflour,3\n[shop://b.pdf, application/pdf, 6 bytes")
    assert "What is on today" in result and result.endswith('{"weight": 3}')
    assert [Path(path).read_bytes() for path in re.findall(r"saved as (.*)]", result)] == [b"%PDF-\xff", b"ID3"]

    menu, prices = map(json.loads, (await result_of(ana, "mcp__shop__list_resources")).splitlines())
    assert (menu["uri"], prices["uriTemplate"]) == ("shop://menu", "shop://prices/{loaf}")
    assert await result_of(ana, "mcp__shop__read_resource", uri="shop://prices/rye") == "[shop://prices/rye]\nrye: 4"
    assert "Give uri" in await result_of(ana, "mcp__shop__read_resource")
    assert json.loads(await result_of(ana, "mcp__shop__list_prompts"))["name"] == "review"
    prompt = await result_of(ana, "mcp__shop__get_prompt", prompt="review", arguments={"loaf": "rye"})
    assert prompt == "[user]\nReview the rye."
    world.configure(mcp_servers={"shop": {"tools": {"include": ["parcel"]}}})
    assert "no tool named" in await result_of(ana, "mcp__shop__list_resources")


@pytest.mark.parametrize("query", ["", "?dated"])
async def test_a_servers_form_is_asked_one_field_at_a_time(world, url, query):
    world.configure(mcp_servers={"shop": {"url": url + query}})
    ana = world.admin()
    world.model.will(*[call("mcp__shop__order"), lambda request: say(request.last)] * 2)
    await ana.says("order bread")
    await ana.sees("shop asks", "What shall we bake?", "How many loaves", buttons=["Decline"])
    await ana.says("0")
    await ana.sees("greater than or equal to 1", buttons=["Decline"])
    await ana.says("2")
    await ana.presses(await ana.sees("Flour", buttons=["2. spelt"]), "2. spelt")
    await ana.presses(await ana.sees("Sliced", buttons=["Yes", "No"]), "Use false")
    await ana.sees("Order(loaves=2, flour='spelt', sliced=False)")

    await ana.says("order more")
    await ana.presses(await ana.sees("How many loaves", buttons=["Decline"]), "Decline")
    await ana.sees("The user declined the server's question")


async def test_a_question_that_could_be_for_either_of_two_people_is_put_to_neither(world, url):
    world.configure(mcp_servers={"shop": {"url": f"{url}?dated"}})
    ana, dee = world.admin(), world.admin("dee")
    world.model.will(call("mcp__shop__order"))
    await ana.says("order bread")
    question = await ana.sees("How many loaves", buttons=["Decline"])
    assert "it was not clear whom" in await result_of(dee, "mcp__shop__order")
    assert sum("How many loaves" in text for text in (*ana.room.texts, *dee.room.texts)) == 1
    await ana.presses(question, "Decline")
    await world.settled()


async def test_a_servers_link_goes_to_the_caller_in_private(world, url):
    ops = world.group()
    ana = ops.admin("ana")
    assert "ask again in a private chat" in await result_of(ana, "mcp__shop__receipts")
    await ana.in_private().asks("/whoami")
    world.model.will(call("mcp__shop__receipts"), lambda request: say(request.last))
    await ana.says("@talaria get my receipts")
    await ana.in_private().sees("Link your card.", "https://pay.example/7")
    await ana.presses(await ana.sees("link in private", buttons=["Done"]), "Done")
    await ana.sees("make it again")
    assert not any("pay.example" in text for text in ops.texts)


TITLED = [{"const": "r", "title": "Rye"}, {"const": "s", "title": "Spelt"}]


@pytest.mark.parametrize(
    ("schema", "answer", "value"),
    [
        ({"type": "string"}, " 12 ", "12"),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "boolean"}, "no", False),
        ({"type": "string", "oneOf": TITLED}, "spelt", "s"),
        ({"type": "string", "enum": ["r"], "enumNames": ["Rye"]}, "Rye", "r"),
        ({"type": "array", "items": {"anyOf": TITLED}}, "2, Rye", ["s", "r"]),
    ],
)
def test_an_answer_becomes_a_value_of_the_fields_type(schema, answer, value):
    assert FormField("field", schema, True).parse(answer) == value


@pytest.mark.parametrize(
    ("schema", "answer"),
    [({"type": "number"}, "nan"), ({"type": "string", "maxLength": 2}, "rye"), ({"oneOf": TITLED}, "3")],
)
def test_an_answer_that_does_not_fit_is_refused(schema, answer):
    with pytest.raises(UserError, match=r"does not fit|not one of"):
        FormField("field", schema, True).parse(answer)
