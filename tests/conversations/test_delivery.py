"""Every post ends as delivered or reported, and none holds up another person's."""

import asyncio
import re
import sqlite3
import threading
import time

import pytest

from core.base.text import Markdown
from core.delivery import delivery, markdown, undelivered
from core.delivery.outbox import Outbox
from core.maintenance.housekeeping import DAY, fail_stranded_posts
from core.platforms.adapter import NoAccess
from core.platforms.audience import Audience
from core.platforms.types import Address, Post
from tests.world.model import Gate, call, say
from tests.world.platform import Fault
from tests.world.rig import until

only_telegram = pytest.mark.platforms("telegram")
LONG_ANSWER = "".join(f"Line {number} of **the** report.\n\n" for number in range(5000)).strip()


@pytest.fixture(autouse=True)
def quick_retries(world, monkeypatch):
    world.configure(streaming={"enabled": False})
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(delivery, "MAX_RETRY_SECONDS", 0.02)


@pytest.fixture
def ana(world):
    return world.admin("ana")


async def retried(world, count=1):
    await until(lambda: len(world.rows("SELECT 1 FROM outbox WHERE problem IS NOT NULL")) >= count)


def refuse_every_form(world):
    """Refuse the next post as styled text, as plain text and as a file."""
    world.platform.fail_next("send", Fault.REFUSED, Fault.REFUSED)
    world.platform.fail_next("send" if world.platform.name == "discord" else "upload", Fault.REFUSED)


def files_in(room):
    return {name: content.decode() for message in room.messages for name, content in message.files.items()}


def write_row(world, query):
    database = sqlite3.connect(world.home / "talaria.db")
    with database:
        database.execute(query)
    database.close()


@pytest.mark.parametrize("fault", [Fault.SERVER_ERROR, Fault.GATEWAY_TIMEOUT, Fault.FORBIDDEN])
async def test_answers_outlast_a_burst_of_errors_in_order(world, fault):
    ben = world.group().member("ben")
    world.model.will(say("First."), say("Second."))
    await world.start()
    world.platform.fail_for(600, fault)
    await ben.says("@talaria one")
    await retried(world)
    await ben.says("@talaria two")
    await until(lambda: len(world.rows("SELECT 1 FROM outbox")) == 2)
    await asyncio.sleep(0.3)  # many more tries than there may be copies
    world.platform.recover()
    await ben.sees("Second.")
    in_doubt = world.platform.name == "telegram" and fault is not Fault.FORBIDDEN
    assert ben.room.texts == ["(may be a repeat)\nFirst." if in_doubt else "First.", "Second."]


@only_telegram
async def test_a_send_that_is_never_confirmed_leaves_few_copies_and_is_reported(world, ana, monkeypatch):
    monkeypatch.setattr(delivery, "REPEAT_DELAYS", (0.01, 0.01))
    world.platform.fail_next("send", *[Fault.LOST_RESPONSE] * 3)
    await ana.says("go")
    await ana.sees("was not delivered", "may have arrived")
    assert ana.room.texts[:-1] == ["OK.", "(may be a repeat)\nOK.", "(may be a repeat)\nOK."]


@only_telegram
async def test_a_post_that_waits_to_be_repeated_lets_later_ones_pass(world, ana, monkeypatch):
    monkeypatch.setattr(delivery, "REPEAT_DELAYS", (3600,))
    world.platform.fail_next("send", Fault.SERVER_ERROR)
    await ana.says("go")
    await retried(world)
    assert "still being tried" in (await ana.asks("/status")).text


async def test_refused_text_goes_as_a_file(world, ana):
    world.model.will(say("The **report**."))
    world.platform.fail_next("send", Fault.REFUSED, Fault.REFUSED)
    await ana.says("go")
    await ana.sees("sent as a file")
    await world.settled()
    assert files_in(ana.room) == {"answer.md": "The **report**."}
    assert not list((world.home / "cache/outbox").iterdir())


async def test_a_post_that_is_refused_in_every_form_is_reported_listed_and_can_be_sent_again(world):
    ben, cy = world.group().member("ben"), world.member("cy")
    world.model.will(say("The report."))
    refuse_every_form(world)
    await ben.says("@talaria go")
    command = re.search(r"/resend \d+", (await ben.sees("was not delivered")).text)[0]
    await until(lambda: world.rows("SELECT reported FROM outbox") == [(1,)])
    assert "Undelivered messages: 1" in (await ben.asks("/status")).text
    assert "Undelivered" not in (await cy.asks("/status")).text
    assert "is not one that failed" in (await cy.asks(command)).text
    await ben.says(command)
    await ben.sees("The report.")
    await world.settled()
    assert world.rows("SELECT * FROM outbox") == []


@only_telegram
@pytest.mark.parametrize("has_written_in_private", [True, False])
async def test_after_a_day_without_access_the_asker_is_told_or_else_the_admins(
    world, ana, monkeypatch, has_written_in_private
):
    monkeypatch.setattr(delivery, "GIVE_UP_SECONDS", 0)
    ben = world.group().member("ben")
    await ana.asks("hi")
    if has_written_in_private:
        await ben.in_private().asks("hi")
    world.model.will(say("CANARY"))
    world.platform.fail_next("send", Fault.FORBIDDEN)
    await ben.says("@talaria go")
    told, spared = (ben.in_private(), ana) if has_written_in_private else (ana, ben.in_private())
    assert "CANARY" not in (await told.sees("was not delivered", "kicked")).text
    await world.settled()
    assert "not delivered" not in "".join(spared.room.texts)


@only_telegram
async def test_a_private_jobs_words_reach_neither_a_group_nor_the_log_when_it_is_not_delivered(world, caplog):
    ops, ben = world.group(), world.member("ben")
    await ops.admin("ana").asks("/sethome")
    job = re.search(r"[0-9a-f]{8,}", (await ben.asks("/cron add 2d CANARY my interview")).text)[0]
    refuse_every_form(world)
    refuse_every_form(world)  # the notice to Ben too
    await world.cli("cron", "run", job)
    await ops.admin("ana").sees(f"The job {job} ran, but its message was not delivered")
    assert "CANARY" not in "".join(ops.texts) + caplog.text


@only_telegram
async def test_the_outbox_refuses_a_post_to_a_wider_audience(world, ana):
    ops, ben = world.group(), world.member("ben")
    await ana.asks("hi")
    await ben.asks("hi")
    anas = Audience.person(f"telegram:{ana.id}")

    def post_everywhere(tx):
        for room in (ops, ben.room, ana.room):
            world.services.get(Outbox).put(tx, Address("telegram", room.chat), Post("CANARY"), audience=anas)

    await world.services.db.write(post_everywhere)
    await ana.sees("CANARY")
    await world.settled()
    assert [ops.texts[-1], ben.room.texts[-1]] == ["A message was withheld, because it belongs to another chat."] * 2


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.abilities("many messages")
async def test_a_long_answer_goes_as_its_beginning_and_a_file(world, ana, streams):
    world.configure(streaming={"enabled": streams})
    world.model.will(say(LONG_ANSWER[:60_000], gate := Gate(), LONG_ANSWER[60_000:]))
    await ana.says("go")
    if streams:
        await ana.sees("Line 0 ", unfinished=True)
    gate.open()
    await until(lambda: files_in(ana.room))
    await world.settled()
    texts = [message.text for message in ana.room.messages if not message.files]
    assert len(texts) == (2 if world.platform.name == "web" else 5)  # its messages are long
    assert texts[0].startswith("Line 0 of the report.") and "only the beginning" in texts[-1]
    assert files_in(ana.room) == {"answer.md": LONG_ANSWER}


@only_telegram
async def test_where_its_file_is_refused_a_long_answer_is_shown_whole_and_laid_out_as_it_is_sent(
    world, ana, monkeypatch
):
    parse, pieces = markdown.parse, []

    def note_piece(source):
        pieces.append((source.count("\n"), len(ana.room.texts)))
        return parse(source)

    monkeypatch.setattr(markdown, "parse", note_piece)
    code = "".join(f"*{number}*\n" for number in range(3000))
    world.platform.fail_next("upload", Fault.REFUSED)
    world.model.will(say(f"The **code**:\n\n```c\n{code}```\n\nThe **end**."))
    await ana.says("go")
    await ana.sees("The end.")
    await world.settled()
    assert "\n".join(ana.room.texts).split() == f"The code: {code} The end.".split()
    lines, messages_shown = zip(*pieces, strict=True)
    assert max(lines) < 1100 and messages_shown[-1] > messages_shown[1]


@only_telegram
async def test_people_take_turns_between_the_parts_of_an_answer_and_stop_ends_only_their_own(world):
    ops = world.group()
    ben, cy = ops.member("ben"), ops.member("cy")
    world.platform.fail_next("upload", Fault.REFUSED)  # so it takes hundreds of messages, more than the test waits for
    world.model.will(say(f"{LONG_ANSWER}\n\n" * 10 + "The end."))
    await ben.says("@talaria go")
    await until(lambda: len(ops.texts) > 5)
    await cy.says("@talaria hi")
    await cy.sees("OK.")
    await cy.says("/stop")
    await cy.sees("Nothing is running.")
    await ben.says("/stop")
    await ben.sees("Stopped.")
    await world.settled()
    assert ops.texts[-1] == "Stopped." and "The end." not in "".join(ops.texts)
    assert world.rows("SELECT * FROM outbox") == []


async def test_a_message_that_cannot_be_edited_is_replaced(world, ana, monkeypatch):
    monkeypatch.setattr(delivery, "EDIT_RETRY_SECONDS", 0.05)
    world.configure(streaming={"enabled": True, "transport": "edit"})
    world.model.will(say("Once upon", gate := Gate(), " a time."))
    await ana.says("go")
    await ana.sees("Once upon", unfinished=True)
    world.platform.fail_for(600, Fault.SERVER_ERROR, ["edit"])
    gate.open()
    await ana.sees("Once upon a time.")
    await world.settled()
    assert ana.room.texts == ["Once upon a time."]


@only_telegram
async def test_markdown_is_parsed_outside_the_transaction_and_a_lack_of_threads_is_waited_out(world, ana, monkeypatch):
    parse, threads = markdown.parse, []

    def fail_at_first(source):
        threads.append(threading.current_thread())
        if len(threads) < 3:
            raise RuntimeError("can't start new thread")
        return parse(source)

    monkeypatch.setattr(markdown, "parse", fail_at_first)
    world.model.will(say("The **report**."))
    assert (await ana.asks("go")).text == "The report."
    assert threads == [threading.main_thread()] * 3


@only_telegram
async def test_a_post_that_keeps_killing_the_gateway_is_counted_and_sent_as_a_file(world, ana, monkeypatch):
    await ana.asks("hi")
    renderings = []

    async def never_end(self, group):
        renderings.append(self.id)
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(delivery.Delivery, "_render", never_end)
        post = Post(Markdown("*poison*"))
        await world.services.get(Outbox).send(Address("telegram", ana.room.chat), post, slot="poison")
        for count in range(1, delivery.MAX_CRASHES + 2):
            if count > 1:
                await world.start()
            await until(lambda count=count: len(renderings) == count)
            await world.crash()
    await world.start()
    await ana.sees("sent as a file")
    assert await until(lambda: files_in(ana.room)) == {"answer.md": "*poison*"}


@only_telegram
async def test_a_damaged_row_is_reported_and_blocks_nothing(world, ana):
    await ana.asks("hi")
    await world.stop()
    write_row(world, "INSERT INTO outbox (platform, slot, parcel, at) VALUES ('telegram', 'damaged', '{', 0)")
    await world.start()
    await ana.sees("was not delivered", "damaged")
    assert (await ana.asks("hi")).text == "OK."


@only_telegram
@pytest.mark.tracebacks
@pytest.mark.parametrize("stalls", [False, True])
async def test_a_text_that_cannot_be_rendered_goes_as_a_file(world, ana, monkeypatch, stalls):
    released = threading.Event()

    def fail(source):
        if stalls:
            released.wait()
        raise RecursionError

    monkeypatch.setattr(markdown, "parse", fail)
    monkeypatch.setattr(delivery, "RENDER_TIMEOUT_SECONDS", 0.5 if stalls else 30)
    world.model.will(say(LONG_ANSWER))
    await ana.says("go")
    try:
        await ana.sees("sent as a file")
    finally:
        released.set()
    assert await until(lambda: files_in(ana.room)) == {"answer.md": LONG_ANSWER}


@only_telegram
async def test_a_post_for_a_platform_that_was_turned_off_is_reported_after_a_day(world, ana):
    await ana.asks("hi")
    await world.services.get(Outbox).send(Address("slack", "C1"), Post("Hello."))
    await world.services.db.write(lambda tx: fail_stranded_posts(world.services, tx, time.time() + DAY + 1))
    await ana.sees("slack:C1 was not delivered", "not enabled")


@only_telegram
async def test_a_turn_and_a_job_that_wait_for_an_approval_say_so(world, ana, tmp_path):
    risky = call("write_file", path=str(tmp_path.parent / "outside.txt"), content="yes")
    world.model.will(risky, risky)
    await ana.says("go")
    await ana.sees(buttons=["Once"])
    assert "waiting for an approval" in (await ana.asks("/status")).text
    assert "waiting for an approval" in (await ana.asks("/agents")).text
    assert "waiting for an approval" in (await ana.asks("and then?")).text

    job = await world.cli("cron", "create", "2d", "check")
    await world.cli("cron", "run", re.search(r"[0-9a-f]{8,}", job.out)[0])
    await ana.sees("From the job", buttons=["Once"])
    assert "waiting for an approval" in (await world.cli("cron", "list")).out


async def send_message(world, person, **arguments):
    """Have the agent send a message to another chat, confirm it, and return what the model is told."""
    world.model.will(call("send_message", **arguments), say("Done."))
    await person.says("tell them")
    request = await person.sees(arguments["message"], arguments["target"], buttons=["Confirm"])
    assert not [message for message in world.platform.messages if message.text == arguments["message"]]
    await person.presses(request, "Confirm")
    await person.sees("Done.")
    return world.model.requests[-1].last


async def test_send_message_is_confirmed_and_learns_the_true_outcome(world, ana):
    ops, name = world.group(), world.platform.name
    assert await send_message(world, ana, target=f"{name}:{ops.chat}", message="We ship on Monday.") == "Delivered."
    assert ops.texts == ["We ship on Monday."]
    assert "not delivered" in await send_message(world, ana, target=f"{name}:404", message="We ship on Friday.")


@only_telegram
async def test_send_message_says_when_it_is_still_being_tried(world, ana, monkeypatch):
    wait_for = undelivered.wait_for

    async def wait_for_one_try(db, row_id, seconds):
        await retried(world)
        return await wait_for(db, row_id, 0)

    monkeypatch.setattr(undelivered, "wait_for", wait_for_one_try)
    ops = world.group()
    await ops.member("ben").asks("@talaria hi")
    adapter = world.services.adapters["telegram"]
    send = adapter.send

    async def fail_in_ops(to, *arguments, **options):
        if to.chat == ops.chat:
            raise NoAccess("muted")
        return await send(to, *arguments, **options)

    adapter.send = fail_in_ops
    assert "Not delivered yet: muted" in await send_message(world, ana, target=f"telegram:{ops.chat}", message="Hello.")
    del adapter.send
    await until(lambda: "Hello." in ops.texts)
