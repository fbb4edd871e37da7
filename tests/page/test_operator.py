"""What an operator would otherwise need a terminal for."""

import re
import time

from playwright.async_api import expect

from tests.world.dashboard import record_spending
from tests.world.model import call, say
from tests.world.page import (
    IN_A_BROWSER,
    MARKUP,
    PHONE,
    assert_nothing_sticks_out,
    fill_in,
    is_told,
    item,
    open_page,
    press,
    submit,
)
from tests.world.platform import Fault

pytestmark = IN_A_BROWSER


async def go_to(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()


async def fail_an_answer(world, person, text):
    world.model.will(say(text))
    world.platform.fail_next("send", Fault.REFUSED, Fault.REFUSED)
    world.platform.fail_next("upload", Fault.REFUSED)
    await person.says("go")
    await person.sees("was not delivered")


async def test_all_that_waits_is_in_one_list_and_can_be_dealt_with(world, kanban, tmp_path):
    world.configure_platform(unauthorized_dm_behavior="pair")
    ana, ben, bo, cy, di = world.admin(), world.member(), world.member("bo"), world.stranger(), world.stranger("di")
    await fail_an_answer(world, bo, "The report.")
    await fail_an_answer(world, bo, "Old news.")
    target = tmp_path / "outside.txt"
    world.model.will(call("write_file", path=str(target), content="yes"), say("Written."), when="write it")
    await ana.says("write it")
    await ana.sees("outside.txt", buttons=["Once"])
    colour = call("clarify", question=f"Which colour? {MARKUP}", choices=["Red", "Blue"])
    world.model.will(colour, call("clarify", question="Which wall?"), say("Painted."), when="paint it")
    await ben.says("paint it")
    for stranger in (cy, di):
        await stranger.asks("hello")
    await kanban.json("boards create ops")
    card = await kanban.create("Migrate --board ops")
    await kanban.json(f"block {card} Old invoices too? --board ops")

    async with open_page(world, **PHONE) as page:
        await expect(page.get_by_role("link", name="Needs you")).to_contain_text("7")
        await go_to(page, "Needs you")
        await expect(item(page, "Which colour?")).to_contain_text(MARKUP)
        await assert_nothing_sticks_out(page)
        await item(page, "outside.txt").get_by_role("button", name="Once").press("Enter")
        await ana.sees("Written.")
        assert target.read_text() == "yes"
        await expect(page.get_by_role("heading", name="Needs you")).to_be_focused()

        await press(item(page, "Which colour?"), "2. Blue")
        await press(item(page, "Which wall?"), "Write an answer")
        await submit(page, "Answer", {"Your answer": "The north one"})
        await ben.sees("Painted.")
        assert re.search("answered: Blue.*answered: The north one", world.model.requests[-1].text, re.DOTALL)

        await press(item(page, f"telegram:{cy.id}"), "Admit")
        await cy.sees("Your access has been approved.")
        await press(item(page, f"telegram:{di.id}"), "Deny")
        await press(item(page, "Old invoices too?"), "Answer")
        await submit(page, "Answer and resume", {"Your answer": "Yes."})
        assert await kanban.status(card) == "ready"

        await press(item(page, "Failed").last, "Discard")
        await submit(page, "Discard")
        await expect(item(page, "Failed")).to_have_count(1)
        await press(item(page, "Failed"), "Send again")
        await bo.sees("The report.")
        await expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    assert not any("Old news." in text for text in bo.room.texts)
    assert [each["name"] for each in (await world.cli("pairing", "list", "--json")).json["paired"]] == ["cy"]


async def test_jobs_rooms_people_and_spending(world, kanban):
    ben = world.group().member("ben")
    world.model.always(lambda request: say("Done."))
    await ben.asks("@talaria hi")
    await record_spending(world, *((time.time(), "default", f"model-{n}", 1000, n + 1.0) for n in range(12)))
    room = f"telegram:{ben.room.chat}"

    async def listed(*words):
        return (await world.cli(*words, "list", "--json")).json

    async with open_page(world, "&view=jobs", **PHONE) as page:
        await press(page, "New job")
        await fill_in(page, {"Name": "Digest", "What to do": MARKUP, "When": "sometimes", "Deliver to": room})
        await press(page.locator(".ask"), "Schedule")
        await expect(page.locator(".error-text")).to_contain_text("sometimes")
        await submit(page, "Schedule", {"When": "every 2h"})
        await press(item(page, MARKUP), "Run now")
        await expect(item(page, "Digest").locator(".badge")).to_have_text("Succeeded")
        await press(item(page, "Digest"), "Pause")
        await press(page.get_by_role("region", name="Paused"), "Resume")
        await press(page.get_by_role("region", name="Scheduled"), "Edit")
        await submit(page, "Save", {"When": "0 9 * * 1-5"})
        assert [(job["schedule"], job["prompt"]) for job in await listed("cron")] == [("0 9 * * 1-5", MARKUP)]
        await assert_nothing_sticks_out(page)
        await press(item(page, "Digest"), "Remove")
        await submit(page, "Remove")
        assert await listed("cron") == []

        await go_to(page, "People")
        await press(item(page, room), "Edit")
        await fill_in(page, {"Further instructions": "Answer in German.", "Daily budget": "lots"})
        await press(page.locator(".ask"), "Save")
        await expect(page.locator(".error-text")).to_have_text(re.compile("^Daily budget: .*above it were saved.$"))
        await submit(page, "Save", {"Daily budget": "$5"})
        await expect(item(page, "daily budget: $5")).to_contain_text("Answer in German.")
        await press(item(page, room), "Edit")
        await submit(page, "Save", {"Further instructions": ""})
        assert [each["settings"] for each in await listed("room")] == [{"budget": {"dollars": 5}}]
        await press(item(page, "ben"), "Edit")
        await page.get_by_label("Role").select_option("blocked")
        await submit(page, "Save")
        await expect(item(page, "ben").locator(".badge")).to_have_text("No access")
        await press(page, "Add a person")
        await submit(page, "Add", {"Platform and id": "telegram:777"})
        assert {each["id"]: each["role"] for each in await listed("people")}["telegram:777"] == "member"
        await assert_nothing_sticks_out(page)

        await go_to(page, "Spending")
        await expect(page.locator(".box", has_text="By person")).to_contain_text("ben")
        by_model = page.locator(".box", has_text="By model")
        await press(by_model, "Show all 13")
        await expect(by_model.get_by_role("listitem")).to_have_count(13)


async def test_a_webhooks_deliveries_are_listed_and_can_be_replayed(world, kanban):
    ana = world.admin()
    await world.start()
    route = ("alerts", "--deliver-only", "--deliver", f"telegram:{ana.room.chat}", "--prompt")
    await world.cli("webhook", "subscribe", *route, "Alert: {message}")
    await world.cli("webhook", "subscribe", "quiet")
    await world.cli("webhook", "test", "alerts", "--payload", '{"message": "<b>disk</b> full"}')
    await ana.sees("full")
    await world.cli("webhook", "subscribe", *route, "Again: {message}")
    async with open_page(world, "&view=webhooks") as page:
        deliveries = page.get_by_role("region", name="Deliveries")
        await expect(deliveries.locator(".badge")).to_have_text(["Done"])
        await press(deliveries, "Replay")
        await expect(page.locator(".ask pre")).to_have_text("Again: <b>disk</b> full")
        await submit(page, "Replay")
        await is_told(page, "Replayed as #2.")
        await ana.sees("Again:")
        await expect(deliveries.locator(".badge")).to_have_text(["Done", "Done"])
        await press(item(page, "quiet"), "Its deliveries")
        await expect(deliveries).to_contain_text("Nothing has arrived yet.")
