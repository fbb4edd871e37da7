"""On the board, no action is refused or changed in silence, and no typed text is lost."""

import asyncio
import re

from playwright.async_api import expect

from tests.world.page import (
    IN_A_BROWSER,
    PHONE,
    card_titles,
    column,
    fill_in,
    is_told,
    open_card,
    open_page,
    press,
    submit,
)

pytestmark = IN_A_BROWSER

SWARM = "swarm Launch --worker a:UI --worker b:API --verifier v --synthesizer s"


async def lose_next_answer(page, command):
    """Let the server run a command, and then break the connection."""

    async def drop(route):
        await route.fetch()
        await route.abort()

    await page.route(f"**/api/kanban/{command}", drop, times=1)


async def test_a_new_card_takes_the_focus_unless_the_person_has_moved_on(world, kanban):
    may_answer = asyncio.Event()

    async def hold(route):
        await may_answer.wait()
        await route.continue_()

    async with open_page(world) as page:
        await press(page, "New card")
        await submit(page, "Create", {"Title": "First"})
        await expect(page.locator(".card-link")).to_be_focused()

        await page.route("**/api/kanban/columns*", hold)
        await press(page, "New card")
        await submit(page, "Create", {"Title": "Second"})
        await page.locator("#search").click()
        may_answer.set()
        await expect(card_titles(page, "Ready")).to_have_count(2)
        await kanban.create("Third")  # once this shows, the redraws for the second card are over
        await expect(card_titles(page, "Ready")).to_have_count(3)
        await expect(page.locator("#search")).to_be_focused()


async def test_a_form_keeps_all_that_was_typed(world, kanban):
    tasks = ["Read https://example.com/api", "Fix login: handle 401", "Pull app:latest"]
    async with open_page(world) as page:
        form, error = page.locator(".ask"), page.locator(".error-text")
        await press(page, "New swarm")
        workers = "\n".join(f"server: {task}" for task in tasks)
        await fill_in(page, {"Goal": "Go", "Workers": workers, "Verifier": "v", "Synthesizer": "s"})
        for _ in range(3):  # a browser would close the dialog at the second Esc
            await page.keyboard.press("Escape")
        await expect(form.get_by_text("Discard what you typed?")).to_be_visible()
        await press(form, "Keep editing")
        await lose_next_answer(page, "swarm")
        await press(form, "Start")
        await expect(error).to_contain_text("may not have been done")
        await submit(page, "Start")  # unchanged, so it is the same swarm
        made = await kanban.json("list --assignee server")
        assert [(card["title"], card["skills"]) for card in made] == [(task, []) for task in tasks]

        await press(page, "New card")
        await fill_in(page, {"Title": "Draft", "Assignee": "writer"})
        await lose_next_answer(page, "create")
        await press(form, "Create")
        await expect(error).to_contain_text("may not have been done")
        await fill_in(page, {"Title": "Final"})
        await press(form, "Create")
        (first,) = await kanban.json("list --assignee writer")
        await expect(error).to_contain_text(f"already made, as {first['id']}, before your edits")
        await expect(form.get_by_label("Title")).to_have_value("Final")
        await submit(page, "Create")
        assert [card["title"] for card in await kanban.json("list --assignee writer")] == ["Draft", "Final"]

        await press(page, "New card")
        await fill_in(page, {"Title": "Never mind"})
        await press(form, "Back")
        await submit(page, "Discard")

        await open_card(page, first["id"])
        await page.get_by_role("textbox", name="Comment").fill("Unsent")
        await page.keyboard.press("Escape")
        await expect(page).not_to_have_url(re.compile("card="))
        async with page.expect_event("dialog") as asked:
            await page.evaluate("setTimeout(() => location.reload())")
        await (await asked.value).dismiss()
        await open_card(page, first["id"])
        await expect(page.get_by_role("textbox", name="Comment")).to_have_value("Unsent")


async def test_a_move_that_is_refused_or_ends_elsewhere_is_explained(world, kanban):
    card, done = await kanban.create("Task"), await kanban.create("Finished")
    idea = await kanban.create(f"Idea --triage --parent {card}")
    parked = await kanban.create(f"Later --parent {card}")
    for line in (f"complete {done}", f"schedule {parked}"):
        await kanban.json(line)
    async with open_page(world) as page:
        panel = page.locator("#card")
        await card_titles(page, "Ready").drag_to(column(page, "Running"))
        await is_told(page, "Only a worker starts a card.")
        await card_titles(page, "Triage").drag_to(column(page, "Done"))
        await is_told(page, "cannot go from Triage to Done. It can go to Ready.")
        await card_titles(page, "Done").drag_to(column(page, "Ready"))
        await submit(page, "Reopen", {"What is left to do": "The tests"})
        await expect(card_titles(page, "Ready")).to_have_text(["Task", "Finished"])
        await card_titles(page, "Waiting").drag_to(column(page, "Ready"))
        await submit(page, "Unblock")
        await is_told(page, f"{parked} stays in Waiting until the cards before it are done.")

        await open_card(page, card)
        for label in ("Block", "Unblock", "Block"):
            await press(panel, label)
            await submit(page, label)
        await is_told(page, "blocked twice for the same reason, so it was moved to triage")
        await panel.get_by_role("textbox", name="Answer").fill("Use the staging key.")
        await page.keyboard.press("Control+Enter")
        await kanban.reaches(card, "ready")
        await kanban.json(f"block {card} Which region?")
        await panel.get_by_role("textbox", name="Answer").fill("Asking Bo.")
        await press(panel, "Comment")
        await expect(panel.locator(".comment").first).to_have_text("Asking Bo.")
        assert await kanban.status(card) == "blocked"
        await panel.get_by_role("textbox", name="Answer").fill("Europe.")
        await press(panel, "Answer and resume")
        await is_told(page, f"Work on {card} continues.")
        await kanban.reaches(card, "ready")  # the first answer's notice may still be showing

        await press(panel, "Assign")
        await kanban.json(f"claim {card}")
        await fill_in(page, {"Assignee": "default"})
        await press(page.locator(".ask"), "Assign")
        await expect(page.locator(".error-text")).to_have_text(
            f"{card} has just started. Press Assign again to stop its worker and assign it."
        )
        await submit(page, "Assign")
        assert await kanban.status(card) == "ready"

        await open_card(page, idea)
        await press(panel, "Make ready")
        await expect(page.locator(".ask")).to_contain_text(f"It waits for {card}.")
        await submit(page, "Start anyway")
        assert await kanban.status(idea) == "ready"

        await press(panel, "Close")
        await press(page, "New card")
        await fill_in(page, {"Title": "Urgent", "Priority": "99999999999"})
        await press(page.locator(".ask"), "Create")
        await expect(page.locator(".ask input:invalid")).to_be_focused()


async def test_a_swarm_shows_its_true_state_and_cancelling_names_every_card(world, kanban):
    root, (ui, api), verifier, last = (await kanban.json(SWARM)).values()
    await kanban.json(f"complete {ui}")
    async with open_page(world, f"&card={last}", **PHONE) as page:
        panel, named = page.locator("#card"), page.locator(".ask li")
        await expect(panel.locator(".graph [aria-current]")).to_be_in_viewport(ratio=1)
        await expect(card_titles(page, "Waiting").first).to_have_text("Swarm: Launch")
        await expect(card_titles(page, "Done")).to_have_text(["UI"])

        await open_card(page, api)
        await press(panel, "Cancel card")
        await expect(named).to_have_text([f"{api} API", f"{verifier} Verify the work", f"{last} Write up the result"])
        await submit(page, "Back")
        assert await kanban.status(api) == "ready"

        await open_card(page, root)
        await expect(panel.locator("#card-head .badge")).to_have_text("In progress")
        await expect(panel.get_by_text("1 of 4 steps done")).to_be_visible()
        await expect(panel.locator(".moves button")).to_have_text(["Cancel card"])
        await press(panel, "Cancel card")
        await submit(page, "Cancel 3 cards")
        await expect(panel.locator("#card-head .badge")).to_have_text("Cancelled")
    assert [await kanban.status(card) for card in (api, verifier, last)] == ["archived"] * 3


async def test_a_new_card_shows_on_a_phone_and_every_card_can_be_reached(world, kanban):
    await kanban.create("Fix the Zürich ÖBB invoice export --triage")
    async with open_page(world, **PHONE) as page:
        await press(page, "New card")
        await submit(page, "Create", {"Title": "First"})
        await expect(card_titles(page, "Ready")).to_be_in_viewport()
        await kanban.sql(
            """WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < 80)
            INSERT INTO cards (id, board, title, status, created_at)
            SELECT 't_' || n, 'default', 'Card ' || n, 'ready', 1 FROM numbers"""
        )
        await press(page, "New card")
        await submit(page, "Create", {"Title": "Last"})
        await page.get_by_role("link", name="Open it").click()
        await expect(page.locator("#card-title")).to_have_text("Last")
        await press(page, "Close")
        for label in ("41 more", "1 more"):
            await press(page, label)
        await expect(card_titles(page, "Ready")).to_have_text(["Last"])
        await press(page, "80 before")
        await expect(card_titles(page, "Ready").first).to_have_text("Card 41")

        await page.get_by_label("Search cards").fill("fix invoice öbb")
        await expect(page.locator(".card-link h3")).to_have_text(["Fix the Zürich ÖBB invoice export"])


async def test_a_card_for_a_repository_shows_its_pull_request(world, kanban):
    world.configure(repos={"shop": {"url": f"{world.url}/acme/shop.git", "forge": "gitea", "token_env": "SHOP_TOKEN"}})
    url = f"{world.url}/acme/shop/pulls/7"
    async with open_page(world) as page:
        await expect(page.get_by_text("Finished work")).to_be_visible()
        await press(page, "New card")
        await page.get_by_label("Repository").select_option("shop")
        await submit(page, "Create", {"Title": "Fix the cart"})
        (card,) = [each["id"] for each in await kanban.json("list") if each["repo"] == "shop"]
        await kanban.sql(
            "INSERT INTO pull_requests (card, error, changed_at, due_at) VALUES ($1, 'Refused', 0, 0)", card
        )
        await open_card(page, card)
        pull = page.get_by_role("region", name="Pull request")
        await expect(pull).to_contain_text(re.compile(f"Not opened yet.*shop.*talaria/{card}.*Refused"))
        await kanban.sql("UPDATE pull_requests SET state = 'open', number = 7, url = $1, rounds = 2, error = NULL", url)
        await expect(pull.get_by_role("link", name="Pull request #7")).to_have_attribute("href", url)
        await expect(pull).to_contain_text(re.compile("Open.*2 rounds of changes$"))
