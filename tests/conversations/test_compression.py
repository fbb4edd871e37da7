import pytest

from tests.world.model import Gate, call, calls, fail, overflow, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, put, result_of

pytestmark = pytest.mark.platforms("telegram")


def to_summariser(request):
    return request.model == "summariser"


def to_agent(request):
    return not to_summariser(request)


@pytest.fixture
def ana(world):
    world.configure(
        model={"context_length": 100_000},
        auxiliary={"compression": {"provider": "custom", "model": "summariser"}},
        compression={"protect_first_n": 2, "protect_last_n": 2, "target_ratio": 0.01},
        agent={"api_max_retries": 1},
        toolsets=["file", "todo", "session_search"],
    )
    world.model.always(lambda request: say("THE SUMMARY" if to_summariser(request) else "OK."))
    return world.admin()


async def talk(person, turns=6):
    """Send long messages.

    They have many bytes but few characters, so the Telegram adapter does not treat them as parts of a split paste.
    """
    for number in range(turns):
        await person.asks(f"topic-{number} " + "面包 " * 500)


def topics(request):
    return [number for number in range(20) if f"topic-{number} " in request.text]


def summaries(world):
    return list(filter(to_summariser, world.model.requests))


def wait_until_compressed(world):
    return until(lambda: world.rows("SELECT 1 FROM entries WHERE copied"))


async def test_a_summary_is_made_while_the_chat_goes_on_and_the_originals_stay_searchable(world, ana):
    await talk(ana)
    await result_of(ana, "todo", todos=["[ ] order flour"])
    assert summaries(world) == []
    world.model.will(say(gate := Gate(), "THE SUMMARY"), when=to_summariser)
    world.configure(compression={"threshold": 0.05})
    await ana.asks("this one starts it")
    await gate.reached()
    await ana.asks("said meanwhile")
    gate.open()
    await wait_until_compressed(world)
    request = await prompt_for(ana, "said last")
    assert topics(request) == [0] and topics(*summaries(world)) == [1, 2, 3, 4, 5]
    order = ["topic-0", "background, not a request", "THE SUMMARY", "order flour", "said meanwhile", "said last"]
    assert sorted(order, key=request.text.index) == order
    assert len((await result_of(ana, "session_search", query='"topic-3"')).splitlines()) == 1
    assert len((await result_of(ana, "session_search", query='"topic-0"')).splitlines()) == 1


async def test_a_smaller_window_applies_to_the_very_next_request(world, ana):
    await talk(ana)
    small = {
        "base_url": f"{world.url}/model/v1",
        "api_key": "small",
        "models": {"summariser": {"context_length": 2000}},
    }
    world.configure(providers={"small": small}, auxiliary={"compression": {"provider": "small"}})
    world.configure(model={"context_length": 5000})
    await ana.asks("go on")
    *pieces, request = world.model.requests[6:]
    assert "THE SUMMARY" in request.text and 3 not in topics(request)
    assert len(pieces) > 1 and all(len(piece.raw) < 2000 * 4 and to_summariser(piece) for piece in pieces)


async def test_a_summariser_that_overflows_is_given_smaller_pieces(world, ana):
    await talk(ana)
    world.model.always(lambda request: overflow() if len(request.raw) > 6000 else say("THE SUMMARY"))
    assert "from 12 messages" in (await ana.asks("/compress the flour order")).text
    pieces = [each for each in summaries(world) if len(each.raw) <= 6000]
    assert [topic for each in pieces for topic in topics(each)] == [1, 2, 3, 4]
    assert all("THE SUMMARY" in each.text and "the flour order" in each.system for each in pieces[1:])


@pytest.mark.parametrize("reply", [fail(500), say(""), say("Half a", cut_short=True)])
async def test_a_failed_summary_loses_nothing_is_reported_once_and_can_be_tried_again(world, ana, reply):
    await talk(ana)
    world.model.will(reply, when=to_summariser)
    world.configure(compression={"threshold": 0.05})
    await ana.says("go on")
    await ana.sees("could not be summarised. Nothing was lost.")
    await world.settled()
    assert topics(await prompt_for(ana)) == [0, 1, 2, 3, 4, 5]
    await world.settled()
    assert len(summaries(world)) == 1
    assert "Compressed" in (await ana.asks("/compress")).text


async def test_an_overflow_causes_one_compression_and_one_retry(world, ana):
    await talk(ana)
    world.model.will(overflow(), say("It fits now."), overflow(), overflow(), when=to_agent)
    assert (await ana.asks("go on")).text == "It fits now."
    assert len(summaries(world)) == 1
    assert "too long" in (await ana.asks("again")).text
    assert len(summaries(world)) == 2
    assert (await ana.asks("and again")).text == "OK."


async def test_a_window_too_small_for_a_first_message_is_named(world, ana):
    world.model.will(overflow())
    answer = (await ana.asks("hi")).text
    assert "no more can be summarised" in answer and "1000 tokens" in answer
    assert len(world.model.requests) == 1


async def test_a_summary_is_under_the_budget_too(world, ana):
    await talk(ana)
    world.configure(budgets={"daily": {"tokens": 1}})
    assert "budgets.daily" in (await ana.asks("/compress")).text
    assert summaries(world) == []


async def test_forty_large_results_in_one_turn_stay_within_the_window(world, ana):
    world.configure(model={"context_length": 30_000}, compression={"protect_last_n": 20})
    put(world.workspace / "big", "word " * 3000)
    read = call("read_file", path="big")
    world.model.will(*[calls(read, read)] * 20, say("All read."), when=to_agent)
    await ana.says("read it forty times")
    await ana.sees("All read.")
    requests = list(filter(to_agent, world.model.requests))
    assert all(len(each.raw) < 30_000 * 4 and "read it forty times" in each.text for each in requests)
    assert "No result was recorded" not in requests[-1].text
    assert "characters left out" in requests[-1].text and requests[-1].raw.count(b'"role":"tool"') >= 14
    assert requests[-1].last.count("word") == 3000


async def test_many_short_messages_are_compressed_unless_it_is_turned_off(world, ana):
    world.configure(compression={"hygiene_hard_message_limit": 8, "enabled": False})
    for _ in range(5):
        await ana.asks("hi")
    await world.settled()
    assert summaries(world) == []
    world.configure(compression={"enabled": True})
    await ana.asks("hi")
    await wait_until_compressed(world)


async def test_compress_previews_and_keeps_the_last_turns_when_asked(world, ana):
    assert "too little" in (await ana.asks("/compress")).text
    await talk(ana)
    assert "8 of 12 messages" in (await ana.asks("/compress --preview")).text
    assert summaries(world) == []
    await ana.asks("/compact here 2")
    assert topics(await prompt_for(ana)) == [4, 5]


async def test_a_summary_of_what_was_undone_meanwhile_is_dropped(world, ana):
    await talk(ana)
    world.model.will(say(gate := Gate(), "THE SUMMARY"), when=to_summariser)
    await ana.says("/compress")
    await gate.reached()
    await world.services.db.run("UPDATE entries SET active = 0 WHERE id > 6")
    gate.open()
    await ana.sees("changed while it was being summarised")
    assert topics(await prompt_for(ana)) == [0, 1, 2]
