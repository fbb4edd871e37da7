"""A member who signs in sees their own things, and the server refuses them everything else."""

import json
import time

from playwright.async_api import expect

from core.platforms.types import Role
from gateway.web.routes import PageRoutes
from tests.world.dashboard import Site, browser, record_spending
from tests.world.model import call, say
from tests.world.page import IN_A_BROWSER, card_titles, item, press, submit

pytestmark = IN_A_BROWSER

FOR_MEMBERS = ("kanban", "cron", "spending", "waiting", "answer", "press", "resend")


async def site_of(web_page, person):
    return Site(f"{web_page.url}#token={(await web_page.sign_in(person)).token}", web_page.http)


async def test_the_server_gives_a_member_only_their_own(world, kanban, web_page):
    world.configure_platform(unauthorized_dm_behavior="pair")
    ben, bo = world.member(), world.member("bo")
    mine, theirs = await site_of(web_page, ben), await site_of(web_page, bo)
    await kanban.json("boards create hidden --name SECRET")
    await world.stranger().asks("hello")
    secret = (await theirs.call("kanban create", title="SECRET card"))["id"]
    await theirs.call("kanban block", card=secret, reason="SECRET reason")
    (file := world.folder / "a.txt").write_text("SECRET")
    attachment = (await kanban.json(f"attach {secret} {file}"))["attachment"]["id"]
    assert (await theirs.post("cron create", schedule="every 1h", prompt="It would report nowhere")).status == 422
    await bo.asks("/cron add every 1h SECRET job")
    (job,) = (each["id"] for each in await theirs.call("cron list"))
    world.model.will(call("clarify", question="SECRET question"))
    await bo.says("ask me")
    await bo.sees("SECRET question")
    (question,) = (await theirs.call("waiting"))["requests"]
    await record_spending(world, (time.time(), "default", "SECRET", 1, 1.0), person=f"telegram:{bo.id}")
    own = (await mine.call("kanban create", title="Own card"))["id"]
    await kanban.json(f"link {secret} {own}")

    for command, arguments in (
        *((name, {}) for name in ("kanban columns", "waiting", "cron list", "spending")),
        ("kanban columns", {"search": "secret"}),
        ("kanban card", {"card": own}),
    ):
        assert "SECRET" not in json.dumps(await mine.call(command, **arguments)), command
    assert (await mine.call("waiting"))["count"] == (await mine.call("spending"))["total"]["calls"] == 0
    assert (await theirs.call("waiting"))["count"] == 2
    for command, arguments in (
        *((f"kanban {name}", {"card": secret}) for name in ("card", "log", "cancel")),
        ("kanban answer", {"card": secret, "text": "Go"}),
        ("cron remove", {"job": job}),
        ("answer", {"question": question["id"], "text": "Mine"}),
        ("press", {"action": f"/approve {question['id']}"}),
    ):
        response = await mine.post(command, **arguments)
        assert (response.status, b"SECRET" in response.body) == (422, False), command
    assert (await mine.request("GET", f"api/files/default/{secret}/{attachment}")).status == 422
    assert (await theirs.request("GET", f"api/files/default/{secret}/{attachment}")).body == b"SECRET"

    offered = PageRoutes(world.services).commands
    assert {path.split()[0] for path, each in offered.items() if each.command.role is Role.MEMBER} == set(FOR_MEMBERS)
    for command in ("status", "turns", "kanban dispatchers", "people list", "room list", "webhook list"):
        assert (await mine.post(command)).body == b"Only an admin can do that.", command

    world.configure_platform(user_allowed_commands=["cron"])
    assert await mine.call("cron list") == []
    for command in ("kanban columns", "spending"):
        assert (await mine.post(command)).body == b"Only an admin can do that."
    assert (await theirs.request("GET", f"api/files/default/{secret}/{attachment}")).status == 422


async def test_a_members_card_does_not_outlive_their_access(world, kanban, web_page):
    ben = world.member()
    card = (await (await site_of(web_page, ben)).call("kanban create", title="Own card"))["id"]
    await kanban.until("SELECT 1 FROM dispatchers")  # its first tick is over, and the next is a minute away
    world.configure_platform(allow_from=[world.admin().id])
    await world.admin().asks("/status")  # the gateway reads its settings again
    await kanban.reaches(card, "scheduled")


async def test_a_members_page_has_their_own_views_and_requests(world, kanban, web_page):
    ben = world.member()
    await kanban.create("Not theirs")
    link = await web_page.link_for(ben)
    world.model.will(call("clarify", question="Which day?"), say("Booked."))
    await ben.says("book it")
    async with browser() as page:
        await page.goto(f"{link}&view=health")
        await submit(page, "Sign in")
        views = page.get_by_role("navigation", name="Views").get_by_role("link")
        await expect(views).to_have_text(["Chat", "Board", "Needs you1", "Jobs", "Spending"])
        await views.get_by_text("Needs you").click()
        await press(item(page, "Which day?"), "Write an answer")
        await submit(page, "Answer", {"Your answer": "Monday"})
        await ben.sees("Booked.")
        await views.get_by_text("Board").click()
        await press(page, "New card")
        await submit(page, "Create", {"Title": "Own card"})
        await expect(card_titles(page, "Ready")).to_have_text(["Own card"])

        world.configure_platform(user_allowed_commands=["cron"])
        await page.reload()
        await expect(views).to_have_text(["Chat", "Needs you", "Jobs"])
