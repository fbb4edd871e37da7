"""The limits in docs/limits.md match the code, and input over a limit is refused quickly and with little memory."""

import re
import resource
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from adapters.discord import adapter as discord
from adapters.slack import adapter as slack
from adapters.web import parsing as web_parsing
from core.acp import connection as acp_connection
from core.acp import messages as acp_messages
from core.acp import model_requests
from core.acp import progress as acp_progress
from core.agent import documents
from core.approvals import approvals
from core.base import command_words
from core.base.errors import UserError
from core.builtin.tools import clarify, delegation, file, skills, todo, vision, web
from core.builtin.tools import kanban as board_tools
from core.chat import turns
from core.commands import grammar
from core.cron import schedules, service
from core.kanban.cards import attachments, creation
from core.models import speech
from core.models.factory import ModelFactory
from core.models.model import Payer
from core.network import allowance, plain_addresses
from core.parsers import parsers
from core.platforms.adapter import Limits
from core.repos import processes
from core.sessions import sessions, upload_limits
from core.sessions.admins import refresh_settings
from core.settings.repos import Repo
from core.settings.root import Settings
from core.terminals import child_processes, files, piped_process, snapshot_repository
from core.terminals.edits import replace_text
from core.tools.browser import browsers, program
from core.tools.documents import MAX_DOCUMENT_BYTES
from core.tools.web import addresses
from core.webhooks import intake, payloads
from gateway.config import files as config
from gateway.config import yaml_parser
from tests.world.gateways import PROJECT
from tests.world.model import Gate, say
from tests.world.platform import File
from tests.world.shortcuts import prompt_for, put, result_of, skill

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.engines("sqlite")]
SPARE_BYTES = 400 * 2**20
HUGE_BYTES = 8 * 2**30  # the file is sparse, so it takes no disk space


@pytest.fixture(autouse=True)
def capped_memory():
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


def make_huge_file(path, start=""):
    with put(path, start).open("r+b") as opened:
        opened.truncate(HUGE_BYTES)
    return path


def test_the_manual_states_the_limits_of_the_code():
    settings = Settings()
    messages = settings.message_limits
    downloads = [each.max_download_bytes // 2**20 for each in (Limits, discord.LIMITS, slack.LIMITS)]
    in_the_code = [  # in the order of the table
        messages.characters,
        messages.per_minute,
        messages.queued,
        turns.MAX_MERGED_MESSAGES,
        messages.waiting,
        messages.queued,
        *downloads,
        web_parsing.MAX_FILES,
        web_parsing.MAX_FILE_BYTES // 2**20,
        web_parsing.MAX_MESSAGE_BYTES,
        web_parsing.MAX_ACTION_BYTES,
        messages.megabytes_per_day,
        speech.MAX_RECORDING_MB,
        grammar.MAX_OPTIONS,
        sessions.MAX_TITLE_LENGTH,
        config.MAX_FILE_BYTES,
        yaml_parser.MAX_DEPTH,
        yaml_parser.MAX_VALUES,
        documents.MAX_BYTES,
        skills.MAX_CONTENT_LENGTH,
        browsers.MAX_BROWSERS,
        program.MAX_TABS,
        int(settings.browser.command_timeout),
        int(settings.browser.inactivity_timeout),
        program.MAX_TEXT_CHARACTERS,
        settings.memory.user_char_limit,
        todo.MAX_CHARACTERS,
        clarify.MAX_CHOICES,
        clarify.MAX_CHARACTERS,
        approvals.MAX_REQUEST_CHARS,
        approvals.MAX_OPEN_REQUESTS,
        snapshot_repository.MAX_FILES,
        settings.checkpoints.max_total_size_mb,
        settings.terminal.max_memory_mb,
        settings.terminal.max_processes,
        settings.terminal.min_free_disk_mb,
        child_processes.BURST_BYTES,
        child_processes.STEADY_BYTES_PER_SECOND,
        plain_addresses.MAX_PATH_BYTES,
        allowance.MAX_MISSED_BYTES,
        files.MAX_FILE_BYTES,
        file.MAX_PATCH_BYTES,
        vision.MAX_IMAGE_BYTES,
        MAX_DOCUMENT_BYTES,
        parsers.MAX_OUTPUT_BYTES,
        parsers.MAX_SECONDS,
        parsers.MAX_MEMORY_MB,
        web.MAX_PAGES,
        addresses.MAX_URL_LENGTH,
        delegation.MAX_TASKS,
        service.MAX_JOBS_PER_MEMBER,
        service.MAX_PROMPT_LENGTH,
        schedules.MAX_SCHEDULE_LENGTH,
        settings.webhook.max_body_bytes,
        payloads.MAX_DEPTH,
        payloads.MAX_VALUE_LENGTH,
        intake.MAX_TEXT_LENGTH,
        intake.MAX_BACKLOG_EVENTS,
        intake.MAX_BACKLOG_BYTES,
        creation.MAX_PARENTS,
        creation.MAX_CARDS_PER_DAY,
        attachments.MAX_ATTACHMENT_BYTES,
        board_tools.MAX_ARTIFACTS,
        creation.MAX_NAME_LENGTH,
        processes.MAX_OUTPUT_BYTES,
        Repo.model_fields["max_rounds"].default,
        piped_process.MAX_LINE_BYTES,
        acp_connection.MAX_REQUESTS,
        acp_messages.MAX_ID_LENGTH,
        model_requests.MAX_REQUEST_BYTES // 2**20,
        acp_progress.MAX_MESSAGE_LENGTH,
        acp_messages.MAX_FIELD_LENGTH,
        acp_progress.MAX_STORED,
        acp_connection.START_SECONDS,
        int(settings.acp_timeout),
    ]
    column = [row.split("|")[2] for row in (PROJECT / "docs/limits.md").read_text().splitlines() if row[:2] == "| "]
    assert re.findall(r"\d[\d,]*\d|\d", " ".join(column)) == [f"{each:,}" for each in in_the_code]


async def test_too_much_in_a_message_or_a_command_is_refused(world, kanban, monkeypatch):
    monkeypatch.setattr(creation, "MAX_CARDS_PER_DAY", 1)
    ben = world.member()
    await ben.asks("/kanban create First")
    for text, error in (
        ("a" * 200_000, "the limit is 50,000"),
        ("/title " + "-a " * 16_000, "at most 500 options"),
        ("/title " + "a" * 49_000, "at most 100 characters"),
        ("/kanban swarm Go --verifier a --synthesizer b" + " --worker a:b" * 201, "at most 200 other cards"),
        ("/kanban create Last" + "".join(f" --parent t_{number}" for number in range(201)), "at most 200 other cards"),
        ("/kanban create Long --tenant " + "a" * 201, "at most 200 characters"),
        ("/kanban create Second", "in 24 hours"),
    ):
        await world.settled()
        assert error in (await ben.asks(text)).text
    assert "over the limit" in (await ben.asks("", files=[File("film.bin", b"x", claimed_size=HUGE_BYTES)])).text

    world.configure(stt={"provider": "local", "local": {"base_url": f"{world.url}/model/v1"}})
    refresh_settings(world.services)
    with pytest.raises(UserError, match="over 25 MB"):
        await world.services.get(ModelFactory).transcribe(
            world.services.profile, make_huge_file(world.folder / "a.ogg"), Payer("ben")
        )


@pytest.mark.parametrize(
    ("line", "count", "error"),
    [
        ("/start", 61, "over 60 messages a minute"),
        ("/background think", 33, "32 background tasks"),
        ('/cron create "every 2h" Report', 21, "20 jobs already"),
    ],
)
async def test_too_many_from_one_member_are_held_back(world, line, count, error):
    ben, gate = world.member(), Gate()
    world.model.always(lambda request: say(gate))
    for _ in range(count):
        await ben.says(line)
    await ben.sees(error)


async def test_too_much_in_a_tool_call_is_refused(world, kanban):
    world.configure(compression={"enabled": False}, auxiliary={"title_generation": {"enabled": False}})
    ana, card = world.admin(), await kanban.create("Film")
    make_huge_file(world.workspace / "huge.png")
    make_huge_file(world.workspace / "huge.pdf", "%PDF-")
    make_huge_file(put(world.home / "skills/big/SKILL.md", skill("big")).with_name("huge.txt"))
    for tool, arguments, error in (
        ("skill_view", {"name": "big", "file_path": "huge.txt"}, "over the limit of 1 MB"),
        ("memory", {"action": "add", "target": "user", "content": "a" * 1376}, "1376 of 1375"),
        ("todo", {"todos": ["a" * 4001]}, "under 4000"),
        ("clarify", {"question": "Which?", "choices": ["a"] * 11}, "at most 10 choices"),
        ("clarify", {"question": "a" * 16_001}, "under 16000"),
        ("send_file", {"path": "huge.png"}, "limit of 50000000"),
        ("patch", {"path": "huge.png", "old_string": "a", "new_string": "b"}, "limit of 10000000"),
        ("read_file", {"path": "huge.pdf"}, "limit of 50000000"),
        ("vision_analyze", {"image_url": "huge.png"}, "limit of 20000000"),
        ("kanban_complete", {"task_id": card, "summary": "Done", "artifacts": ["huge.png"]}, "limit of 26214400"),
        ("kanban_complete", {"task_id": card, "summary": "Done", "artifacts": ["a"] * 21}, "at most 20 artifacts"),
        ("web_extract", {"urls": [world.url] * 6}, "1 to 5"),
        ("web_extract", {"urls": [f"{world.url}/{'a' * 8000}"]}, "not an http"),
        ("delegate_task", {"tasks": [{"goal": "a"}] * 101}, "at most 100 tasks"),
        ("cronjob", {"action": "create", "schedule": "1," * 101, "prompt": "a"}, "at most 200 characters"),
        ("terminal", {"command": "rm -rf ~/" + "a" * 16_000}, "too long to show"),
        ("cronjob", {"action": "create", "schedule": "2h", "prompt": "a" * 50_001}, "at most 50000"),
        ("skill_manage", {"action": "create", "name": "long", "content": "a" * 100_001}, "at most 100000"),
    ):
        assert error in await result_of(ana, tool, **arguments)


async def test_settings_that_are_too_large_or_too_deep_are_refused(world):
    doubling = "".join(f"a{level}: &a{level} [*a{level - 1}, *a{level - 1}]\n" for level in range(1, 28))
    for name, text, error in (
        ("config.yaml", "a: " + "[" * 33 + "]" * 33, "more than 32 deep"),
        ("config.yaml", "a: " + "[" * 500_000, "nest"),
        ("config.yaml", f"a0: &a0 [x]\n{doubling}", "more than 100,000 values"),
        ("config.yaml", None, "over the limit of 1 MB"),
        (".env", None, "over the limit of 1 MB"),
    ):
        put(world.home / "config.yaml", text or "")
        if text is None:
            make_huge_file(world.home / name)
        printed = await world.cli("config", "check")
        assert printed.code and error in printed.err + printed.out


@pytest.mark.parametrize("piece", [" 'a", "a=‘b", '\\"'])
def test_quotes_that_never_close_are_read_in_one_pass(piece):
    """Searching again for the end of each quote would take quadratic time, and exceed the test's timeout."""
    line = 'a"' + piece * 200_000
    assert "".join(command_words.split(line)) == line.replace(" ", "")


@pytest.mark.parametrize(("blank", "old"), [(" ", " \nx"), ("\n", "\n" * 20_000 + "x")], ids=["spaces", "lines"])
def test_a_patch_searches_the_file_in_one_pass(blank, old):
    with pytest.raises(UserError, match="not in the file"):
        replace_text(blank * 1_000_000, old, "new", everywhere=False)


async def test_an_ignore_file_cannot_hold_up_the_gateway(world):
    workspace = world.folder / "project"  # only a folder that an admin named is searched below its root
    world.configure(terminal={"cwd": str(workspace)})
    put(workspace / ".gitignore", "*a" * 30 + "*b\nskipped/\n")
    put(workspace / ("a" * 200) / "AGENTS.md", "Bake daily.")
    put(workspace / "skipped/AGENTS.md", "Never bake.")
    system = (await prompt_for(world.admin())).system
    assert "Bake daily." in system and "Never bake." not in system


async def test_received_files_cannot_fill_the_disk(world, monkeypatch):
    world.configure(message_limits={"megabytes_per_day": 1})
    now = time.time()
    monkeypatch.setattr(upload_limits, "time", SimpleNamespace(time=lambda: now))

    async def answer_to_a_file(person):
        return (await person.asks("keep this", files=[File("film.bin", b"\0" * 600_000)])).text

    ana, ben = world.admin(), world.member()
    assert [await answer_to_a_file(person) for person in (ana, ana, ben)] == ["OK."] * 3
    assert "You can send 1 MB in a day" in await answer_to_a_file(ben)
    now += 86400
    assert await answer_to_a_file(ben) == "OK."
    monkeypatch.setattr(upload_limits, "bytes_above_reserve", lambda *_: 1000)
    assert "The disk is nearly full" in await answer_to_a_file(ana)
    assert len(list(world.home.glob("audiences/**/film.bin"))) == 4
