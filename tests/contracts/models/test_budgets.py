import asyncio
import time

import pytest

from core.models.errors import OverBudget
from core.models.factory import ModelFactory
from core.models.messages import User
from core.models.model import ModelRequest, Payer
from core.platforms.audience import Audience
from tests.world.model import Gate, say
from tests.world.rig import until

PRICES = {"scripted": {"input": 1000, "output": 2000}}


async def calls_until_stopped(rig, payer, key):
    before = len(rig.model.requests)
    with pytest.raises(OverBudget, match=key):
        for _ in range(20):
            await rig.ask(payer=payer)
    return len(rig.model.requests) - before


async def move_clock(rig, monkeypatch, days):
    await rig.services.tasks.join()
    earlier = time.time
    monkeypatch.setattr(time, "time", lambda: earlier() + days * 86400)


@pytest.fixture(autouse=True)
def hundred_tokens_a_call(rig):
    rig.model.always(lambda request: say("OK.", tokens=(90, 10)))


async def test_the_daily_budget_covers_everyone_and_outlives_a_restart(rig, monkeypatch):
    rig.configure(budgets={"daily": {"tokens": 400}})
    await rig.ask(payer=Payer("ana", source="job"))
    await rig.ask(payer=Payer("ben", source="card"))
    await rig.restart()
    assert await calls_until_stopped(rig, Payer("cy"), "budgets.daily") == 2

    await move_clock(rig, monkeypatch, days=1)
    assert await calls_until_stopped(rig, Payer("cy"), "budgets.daily") == 4


async def test_each_person_has_their_own_dollar_budget(rig):
    rig.configure(budgets={"per_user_daily": {"dollars": 0.33}}, prices=PRICES)
    assert [await calls_until_stopped(rig, Payer(name), "per_user_daily") for name in ("ana", "ben")] == [3, 3]
    assert (await rig.spent(person="ana")).cost == "$0.3300"


async def test_each_run_has_its_own_token_budget(rig):
    rig.configure(budgets={"per_run": {"tokens": 200}})
    assert [await calls_until_stopped(rig, Payer("ana", "s", run), "per_run") for run in (1, 2)] == [2, 2]


async def test_an_unattended_run_is_limited_by_default(rig):
    rig.model.always(lambda request: say("OK.", tokens=(2_500_000, 10)))
    assert await calls_until_stopped(rig, Payer("ana", "s", 1, attended=False), "budgets.unattended") == 2
    assert (await rig.ask(payer=Payer("ana", "s", 1))).text == "OK."


async def test_members_are_limited_by_default_and_do_not_lock_an_admin_out(rig):
    rig.model.always(lambda request: say("OK.", tokens=(10_000_000, 0)))
    assert [await calls_until_stopped(rig, Payer(name), "per_member_daily") for name in "abcdef"] == [3] * 6
    assert await calls_until_stopped(rig, Payer("ana", attended=False, is_admin=True), "shared_daily") == 2
    assert await calls_until_stopped(rig, Payer("g"), "shared_daily") == 0
    for _ in range(4):
        await rig.ask(payer=Payer("ana", is_admin=True))


async def test_a_persons_own_budget_replaces_the_general_ones(rig):
    rig.configure(budgets={"per_member_daily": {"tokens": 100}}, people={"telegram:7": {"budget": {"tokens": 300}}})
    assert await calls_until_stopped(rig, Payer("telegram:7"), "people.telegram:7.budget") == 3
    assert await calls_until_stopped(rig, Payer("telegram:8"), "per_member_daily") == 1


async def test_a_rooms_budget_covers_everyone_in_it_and_its_private_threads(rig):
    rig.configure(rooms={"discord:5": {"budget": {"tokens": 300}}})
    room, thread = Audience.from_key("room:discord:5"), Audience.from_key("room:discord:5:6")
    await rig.ask(payer=Payer("ana", audience=thread))
    assert await calls_until_stopped(rig, Payer("ben", audience=room), "rooms.discord:5.budget") == 2
    assert await calls_until_stopped(rig, Payer("ana", audience=thread), "This room's budget") == 0
    await rig.ask(payer=Payer("ben", audience=Audience.person("ben")))
    assert (await rig.spent(audience=room.key)).calls == 2


async def test_calls_made_while_the_clock_was_ahead_do_not_count_today(rig, monkeypatch):
    rig.configure(budgets={"daily": {"tokens": 200}})
    await move_clock(rig, monkeypatch, days=30)
    assert await calls_until_stopped(rig, Payer("ana"), "budgets.daily") == 2
    await move_clock(rig, monkeypatch, days=-30)
    assert await calls_until_stopped(rig, Payer("ana"), "budgets.daily") == 2
    await rig.spent()
    assert (await rig.cli("usage --json"))["calls"] == 2


async def test_a_prompt_of_dense_text_cannot_pass_a_budget(rig):
    rig.configure(budgets={"daily": {"tokens": 120_000}})
    rig.model.always(lambda request: say("OK.", tokens=(len(request.raw) // 2, 1)))
    history = []
    with pytest.raises(OverBudget):
        for _ in range(10):
            history.append("x" * 44_000)
            history.append(await rig.ask(*history))
    assert 60_000 < (await rig.spent()).tokens <= 120_000


async def test_parallel_calls_cannot_all_pass_the_budget_check(rig):
    rig.configure(budgets={"daily": {"tokens": 3500}})
    gate = Gate()
    rig.model.always(lambda request: say(gate, "OK."))
    asking = [asyncio.create_task(rig.ask("word" * 1000)) for _ in range(20)]
    await until(lambda: gate.arrivals + sum(each.done() for each in asking) == 20)
    gate.open()
    results = await asyncio.gather(*asking, return_exceptions=True)
    assert sum(isinstance(result, OverBudget) for result in results) == 17
    assert (await rig.spent()).tokens <= 3500


async def test_a_mistyped_limit_is_an_error(rig):
    rig.home.config_file.write_text("budgets: {daily: {usd: 5}}")
    assert "budgets.daily.usd" in await rig.cli("usage", status=78)


async def test_a_budget_in_dollars_needs_a_price(rig):
    rig.configure(budgets={"daily": {"dollars": 5}})
    with pytest.raises(OverBudget, match="price of scripted is not known"):
        await rig.ask()
    rig.configure(budgets={"daily": {"dollars": 5}}, prices={"scripted": {"input": 0, "output": 0}})
    assert (await rig.ask()).usage.dollars == 0


async def test_the_gateways_budget_covers_work_done_as_another_profile(rig):
    other = rig.home.for_profile("worker")
    other.create()
    other.config_file.write_text(rig.home.config_file.read_text())
    rig.configure(budgets={"daily": {"tokens": 100}})
    await rig.ask()
    with pytest.raises(OverBudget):
        await (
            rig.services.get(ModelFactory)
            .choose(rig.services.profiles.get("worker"))
            .answer(ModelRequest(Payer("p"), "", [User("hi")]))
        )


async def test_insights_and_usage_break_the_spending_down(rig):
    rig.configure(prices=PRICES, budgets={"daily": {"dollars": 9}})
    await rig.ask(payer=Payer("ana", source="job", about="digest"))
    await rig.ask(payer=Payer("ana", source="card", about="t_1"))
    await rig.ask(payer=Payer("ben", source="chat"))
    await rig.spent()
    data = await rig.cli("insights 7 --json")
    calls = {kind: {name: row["calls"] for name, row in data[kind].items()} for kind in ("people", "jobs", "cards")}
    assert calls == {"people": {"ana": 2, "ben": 1}, "jobs": {"digest": 1}, "cards": {"t_1": 1}}
    assert "custom:scripted: 300 tokens · 3 calls · $0.3300" in await rig.cli("insights")
    assert "$0.3300 of $9.00" in await rig.cli("usage")
    await rig.cli("insights 0", status=2)
