"""`session_search`: what it finds, in which order, and for whom."""

import pytest

from core.search import matching
from core.search.words import Term, parse_query
from tests.world.model import call, say
from tests.world.shortcuts import put, result_of

pytestmark = pytest.mark.platforms("telegram")


async def hits(person, query):
    return (await result_of(person, "session_search", query=query)).splitlines()


async def test_it_ranks_by_rare_words_in_any_form_and_finds_the_answer_to_a_question(world):
    ana = world.admin()
    world.model.will(say("Mondays at nine."), when="when do we renew")
    for text in ("when do we renew the cert?", "/new --yes", "the oven is hot", "the oven is cold", "/new --yes"):
        await ana.asks(text)
    question, answer, *_ = await hits(ana, "renewing certificates")
    assert question.endswith("user: when do we renew the cert?") and answer.endswith("you: Mondays at nine.")
    assert "renew" in (await hits(ana, "the oven is renewed"))[0], "the rarer word counts for more"
    assert (await hits(ana, "ovens"))[0].endswith("the oven is cold"), "of equal matches the newer comes first"
    assert "Mondays" in (await hits(ana, "mond"))[0]
    assert [hit.split(": ")[1] for hit in await hits(ana, 'cold "oven is hot"')] == ["the oven is hot"]
    assert await hits(ana, 'oven "hot oven"') == ["No matches. Try other words."]


async def test_it_finds_only_the_callers_words_and_no_private_ones_in_a_group(world):
    ben, cy = world.group("ops").member("ben"), world.member("cy")
    private = ben.in_private()
    await private.asks("我住在杭州, 東京タワーが好き. CAFÉ budget 100% ⚠️회의는")
    await ben.asks("@talaria the budget of the team")
    await cy.asks("the budget of cy in 杭州")
    await private.asks("/new --yes")
    for query in ("杭州", "州", "杭州在哪里", "ﾀﾜｰ", '"東京タワー"', "회의", "cafe budget", '"budget 100%" 杭'):
        found = await hits(private, query)
        assert "我住在杭州" in found[0] and "of cy" not in "".join(found), query
    number = int(found[0].split()[0][1:])
    assert "you: OK." in await result_of(private, "session_search", around=number)
    assert "我住在" in (listing := await result_of(private, "session_search")) and "of cy" not in listing
    assert "No matches" in await result_of(private, "session_search", query='scope:x OR ( " NEAR* -zz ^ \0')
    for stranger in (cy, ben):
        assert "no such message" in await result_of(stranger, "session_search", around=number)
    in_the_room = await result_of(ben, "session_search", query="budget")
    assert "team" in in_the_room and "100%" not in in_the_room
    elsewhere = ben.inside(world.group("all"))
    assert "No matches" in await result_of(elsewhere, "session_search", query="budget")
    await world.services.db.run("UPDATE sessions SET audience = 'team' WHERE audience LIKE 'person:%'")
    assert "100%" in (await hits(elsewhere, "budget"))[0], "the index follows a session's audience"


async def test_an_old_message_with_all_the_words_is_found_behind_many_with_one(world, monkeypatch):
    monkeypatch.setattr(matching, "MAX_MATCHES_PER_TERM", 2)
    ana = world.admin()
    for text in ("rye flour", "/new --yes", "rye", "rye", "/new --yes", "flour", "flour"):
        await ana.asks(text)
    assert (await hits(ana, "flour rye"))[0].endswith("user: rye flour")


async def test_a_tools_json_is_found_and_shown_as_text(world):
    ana = world.admin()
    put(ana.workspace / "order.json", '{"items": [{"name": "Br\\u00f6tchen", "count": 12}]}')
    world.model.will(call("terminal", command="cat order.json"), say("Read."))
    await ana.asks("read the order")
    (hit,) = await hits(ana, "brötchen")
    assert "tool terminal: items: name: Brötchen; count: 12" in hit


async def test_embeddings_find_other_words_send_only_the_searchers_and_may_fail(world):
    world.configure(sessions={"embeddings": {"base_url": f"{world.model.url}/model/v1", "model": "tiny"}})
    world.model.embed = lambda text: [1.0, -1.0] * 4 if "puppy" in text or "dog" in text else [-1.0, 1.0] * 4
    ana, ben = world.admin(), world.member()
    await ben.asks("the puppy of ben")
    await ana.asks("we adopted a puppy")
    await ana.asks("the oven is hot")
    assert (await hits(ana, "dog"))[0].endswith("we adopted a puppy")
    await hits(ana, "dog")
    assert world.model.embedded.count("we adopted a puppy") == 1 and "the puppy of ben" not in world.model.embedded
    assert world.rows("SELECT 1 FROM spending WHERE model = 'tiny' AND input > 0")

    world.model.embed = lambda text: None
    found = await hits(ana, "oven")
    assert "the oven is hot" in found[0] and found[-1].startswith("[Searched by words only.")
    await world.services.db.run("DELETE FROM sessions")
    assert not any(
        world.rows(f"SELECT 1 FROM {name}") for name in ("entry_vectors", "entry_words", "unindexed_entries")
    )


def test_common_words_are_dropped_unless_they_are_all_there_is():
    assert [term.text for term in parse_query("What is Ana's plan?")] == ["ana", "plan"]
    assert [term.text for term in parse_query("the who")] == ["the", "who"]
    assert Term("rye flour", is_required=True) in parse_query('我们上个星期在会议上讨论过的那种面粉叫什么 "rye flour"')
