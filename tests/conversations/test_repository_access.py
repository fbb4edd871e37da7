"""Which rooms and people may use a repository. No test here gets as far as a forge."""

import pytest

from core.platforms.audience import TEAM, Audience
from core.platforms.types import Caller, Role
from core.repos.access import may_use
from core.settings.repos import Repo
from tests.world.model import call, say

telegram = pytest.mark.platforms("telegram")
SHOP = {"url": "http://127.0.0.1:1/acme/shop", "forge": "gitea", "token_env": "SHOP_FORGE"}
ANA, BEN = Caller("slack:ana", "ana", Role.ADMIN), Caller("slack:ben", "ben", Role.MEMBER)
OPS, THREAD, OTHER = map(Audience.from_key, ("room:slack:ops", "room:slack:ops:1", "room:slack:other"))
PRIVATE = None


@pytest.mark.parametrize(
    ("options", "caller", "by_agent", "by_command_too"),
    [
        ({}, ANA, [PRIVATE], [OPS, THREAD, OTHER, TEAM]),
        ({}, BEN, [], []),
        ({"rooms": ["slack:ops"]}, ANA, [PRIVATE, OPS, THREAD], []),
        ({"rooms": ["slack:ops"]}, BEN, [OPS, THREAD], []),
        ({"rooms": ["slack:ops:1"]}, BEN, [THREAD], []),
        ({"rooms": ["*"]}, BEN, [OPS, THREAD, OTHER, TEAM], []),
        ({"rooms": ["slack:ops"], "people": ["slack:cy"]}, BEN, [], []),
        ({"rooms": ["slack:ops"], "people": ["slack:ben"]}, BEN, [PRIVATE, OPS, THREAD], []),
        ({"people": ["slack:ben"]}, BEN, [PRIVATE], []),
    ],
)
def test_where_a_caller_may_use_a_repository(options, caller, by_agent, by_command_too):
    def places(*, is_agent):
        repo, own = Repo.model_validate(SHOP | options), Audience.person(caller.id)
        candidates = (PRIVATE, OPS, THREAD, OTHER, TEAM)
        return [place for place in candidates if may_use(repo, caller, place or own, is_agent=is_agent)]

    assert places(is_agent=True) == by_agent
    assert places(is_agent=False) == by_agent + by_command_too


def test_a_room_whose_id_starts_with_a_listed_one_is_another_room():
    repo = Repo.model_validate(SHOP | {"rooms": ["matrix:!abc"]})

    assert may_use(repo, BEN, Audience.from_key("room:matrix:!abc"), is_agent=True)
    assert not may_use(repo, BEN, Audience.from_key("room:matrix:!abc:other.org"), is_agent=True)


@telegram
async def test_another_room_can_neither_use_a_repository_nor_learn_of_it(world):
    ops, other = world.group("ops"), world.group("other")
    world.configure(repos={"shop": SHOP | {"rooms": [f"telegram:{ops.chat}"]}})
    ana = other.admin("ana")
    world.model.will(call("kanban_create", title="Read it", assignee="default", repo="shop"), say("I cannot."))

    await ana.says("@talaria summarise the code")
    await ana.sees("I cannot.")

    before, after = world.model.requests
    assert "acme" not in before.text and "no repository shop that you may use here" in after.last
    assert "Available: -" in (await ana.asks("/kanban create Read --repo shop")).text
    assert "Available: shop" in (await ops.member("ben").asks("/kanban create Read --repo shpo")).text
    assert (await world.cli("kanban", "list", "--json")).json == []


@telegram
async def test_a_card_fails_once_its_room_has_lost_the_repository(world):
    ops = world.group("ops")
    world.configure(repos={"shop": SHOP | {"rooms": [f"telegram:{ops.chat}"]}}, kanban={"failure_limit": 1})
    world.set_env(SHOP_FORGE="a-token-0123456789")
    ben = ops.member("ben")
    await ben.says("/kanban create Read --repo shop")
    card = await ben.sees("Read", buttons=["Start"])

    world.configure(repos={"shop": {"rooms": ["telegram:1"]}})
    await ben.presses(card, "Start")

    await ben.sees("Gave up", "no repository shop that you may use here")
    assert not (world.home / "cache/repos").exists()


@telegram
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "git@git.example.com:acme/shop.git"}, "starts with https://"),
        ({"url": "https://bot:hunter2hunter2@git.example.com/acme/shop"}, "without a user or a password"),
        ({"url": "https://git.example.com/shop"}, "a repository's address"),
        ({"room": ["slack:ops"]}, "repos.shop.room"),
    ],
)
async def test_a_mistake_in_the_settings_is_named(world, options, words):
    world.configure(repos={"shop": SHOP | options})

    printed = await world.cli("config", "check")

    assert printed.code and words in printed.err + printed.out and "hunter2" not in printed.err + printed.out
