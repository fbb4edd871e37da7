"""`talaria setup` on a pseudo-terminal. Every address that it may try points to one of the test's servers."""

import asyncio
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from aiohttp import web

from core.platforms.types import OPERATOR
from core.sessions import web_sign_ins
from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.model import fail, say
from tests.world.people import Person, Room
from tests.world.rig import until
from tests.world.synapse import PASSWORD


class PtyProcess:
    """A `talaria` command on a pseudo-terminal, whose prompts a test can wait for and answer."""

    def __init__(self, environ, *words):
        self.environ, self.words, self.text, self._read_to = environ, words, "", 0

    async def __aenter__(self):
        self._master, self._slave = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        argv = (sys.executable, "-m", "talaria", *self.words)
        self.process = await asyncio.create_subprocess_exec(*argv, env=self.environ, start_new_session=True, **streams)
        asyncio.get_running_loop().add_reader(self._master, self._read_output)
        return self

    async def __aexit__(self, *_):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        asyncio.get_running_loop().remove_reader(self._master)
        os.close(self._master)
        os.close(self._slave)
        print(self.text)

    def _read_output(self):
        self.text += os.read(self._master, 65536).decode(errors="replace")

    async def shows(self, pattern):
        found = await until(lambda: re.compile(pattern).search(self.text, self._read_to))
        self._read_to = found.end()
        return found

    async def answer(self, question, answer=""):
        await self.shows(question)
        os.write(self._master, f"{answer}\n".encode())

    async def interrupt(self):
        """Send Ctrl-C once the process is blocked. `input` misses a signal between its prompt and its read."""
        await until(lambda: "(sleeping)" in Path(f"/proc/{self.process.pid}/status").read_text())
        self.process.send_signal(signal.SIGINT)


@pytest.fixture
async def empty_home(world, machine):
    """An empty home. Ollama is running, and llama.cpp's port has something else on it."""
    world.model.service.models, world.model.service.ollama_window = {"tiny:1b": 0, "small:8b": 0}, 16384
    world.model.service.serves_unlisted = True  # it also stands in for hosted providers
    app = web.Application()
    app.add_routes(world.model.routes())
    await (server := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    port = server.addresses[0][1]
    machine.config.unlink()
    machine.env.unlink()
    machine.environ |= {
        f"{world.platform.name}_{key}".upper(): str(value) for key, value in world.platform.config().items()
    }
    machine.environ |= {
        "NO_COLOR": "1",
        "OLLAMA_HOST": f"http://127.0.0.1:{port}/model",
        "LLAMA_ARG_PORT": str(port),
        "OPENROUTER_BASE_URL": f"{world.url}/model/v1",
    }
    yield machine
    await server.cleanup()


async def become_admin(world, screen, person):
    code = (await screen.shows(r"send (\w{8}) to"))[1]
    await world.platform.say(world.stranger().room.chat, "", world.stranger().id, "ABCDEFGH")
    await world.platform.say(person.room.chat, "", person.id, f" {code.lower()} ")
    await person.sees("Hello, I am yours.")


async def test_from_nothing_to_an_answer_in_the_chat(world, empty_home):
    ana = world.stranger("ana")
    world.platform.add_group("ops")
    world.model.will(say("ready"), say("Hello, I am yours."))
    async with PtyProcess(empty_home.environ, "setup") as screen:
        await screen.answer(r"1\. Ollama, found at \S+\s+2\. openrouter[^?]*\? \[1\]:")
        await screen.answer("Which model", "2")
        await screen.answer("Which platform", world.platform.name)
        for variable, token in world.platform.env().items():
            await screen.answer(f"{variable}:", token)
        await become_admin(world, screen, ana)
        await screen.answer("Start the gateway", "n")
        assert await screen.process.wait() == 0

    assert not any(token in screen.text for token in world.platform.env().values())
    saved = (await empty_home.cli("config", "--json")).json
    assert saved["model"]["default"] == "small:8b" and not saved.get("approvals")
    access = saved["platforms"][world.platform.name]
    assert (access["allow_admin_from"], access["unauthorized_dm_behavior"]) == ([ana.id], "pair")
    assert saved["model"]["context_length"] == 16384
    assert saved["memory"]["owner"] == [f"{world.platform.name}:{ana.id}"]
    assert all("pairing code" in text for text in world.stranger().room.texts)  # the platform may resend the wrong code
    assert [text for text in ana.room.texts if "asks to use the bot" not in text] == ["Hello, I am yours."]


@pytest.mark.platforms("telegram")
async def test_setup_asks_again_for_a_wrong_key_or_token_and_keeps_a_page_in_use(world, empty_home):
    ana = world.stranger("ana")
    world.model.will(fail(401, "Bad key."), say("ready"), say("Hello, I am yours."))
    async with Wiring(find_home(empty_home.environ), empty_home.environ) as services:  # the web chat has been used
        await services.db.write(lambda tx: web_sign_ins.create(tx, "browser", OPERATOR.id, "operator"))
    async with PtyProcess(empty_home.environ, "setup") as screen:
        for key in ("wrong-key-0001", "right-key-0002"):
            await screen.answer("Which provider", "openrouter")
            assert not empty_home.env.exists()
            await screen.answer("OPENROUTER_API_KEY:", key)
            await screen.answer("Which model")
        await screen.answer("Which platform")
        await screen.answer("TELEGRAM_BOT_TOKEN:", "1:wrong-token")
        await screen.answer("✗[^:]*(:[^:]*)?TELEGRAM_BOT_TOKEN: ", world.platform.env()["TELEGRAM_BOT_TOKEN"])
        await become_admin(world, screen, ana)
        await screen.answer("Keep the web page on")
        await screen.answer("Start the gateway")
        await screen.shows(r"telegram: connect.*\s+web: connect")
        world.model.will(say("Still here."))
        await world.platform.say(ana.room.chat, "", ana.id, "are you there?")
        await ana.sees("Still here.")
    assert "wrong" not in empty_home.env.read_text()


@pytest.mark.platforms("telegram")
async def test_ctrl_c_leaves_at_once_and_a_script_is_refused(empty_home):
    async with PtyProcess(empty_home.environ, "setup") as screen:
        await screen.shows(r"Which provider\? \[1\]:")
        await screen.interrupt()
        assert await screen.process.wait() == 130
    assert "Traceback" not in screen.text
    assert "needs a terminal" in (await empty_home.process("setup")).err


@pytest.mark.platforms("telegram")
async def test_a_hermes_home_is_offered_and_what_works_is_kept(world, empty_home):
    (hermes := empty_home.folder / ".hermes").mkdir()
    (hermes / "config.yaml").write_text("model: vendor/old  # mine\n")
    token = world.platform.env()["TELEGRAM_BOT_TOKEN"]
    (hermes / ".env").write_text(f"OPENROUTER_API_KEY=k\nTELEGRAM_BOT_TOKEN={token}\nTELEGRAM_ALLOWED_USERS=1\n")
    world.model.will(say("ready"))
    async with PtyProcess(empty_home.environ, "gateway", "setup") as screen:
        for question in ("Hermes has a home", "Keep it", "Which platform", "Enter to keep it:"):
            await screen.answer(question)
        await screen.answer("Start the gateway")
        await screen.shows("telegram: connected as")
    assert "model: vendor/old  # mine\n" in empty_home.config.read_text()

    async with PtyProcess(empty_home.environ, "setup") as screen:
        await screen.answer("Stop it for now")
        await screen.answer("Keep it", "\x04")  # Ctrl-D
        await screen.shows("The gateway is still stopped")


@pytest.mark.platforms("telegram")
@pytest.mark.process
async def test_three_variables_and_no_file_are_enough_for_an_answer(world):
    ana = world.stranger("ana")
    shutil.rmtree(world.home)
    world.environ |= {
        **world.platform.env(),
        "TELEGRAM_ALLOWED_USERS": ana.id,
        "OPENROUTER_API_KEY": "the-only-key",
        "TELEGRAM_BASE_URL": world.platform.config()["base_url"],
        "OPENROUTER_BASE_URL": f"{world.url}/model/v1",
    }
    assert (await ana.asks("hello")).text == "OK."
    assert world.model.requests[0].headers["authorization"] == "Bearer the-only-key"
    assert "WARNING" not in world.gateway.log.read_text()


@pytest.mark.servers
@pytest.mark.platforms("matrix")
async def test_matrix_is_set_up_with_a_password_and_an_invitation(world, empty_home):
    matrix, user = world.platform, world.user("ana", "stranger")
    del empty_home.environ["MATRIX_BASE_URL"]
    world.model.will(say("ready"), say("Hello, I am yours."))
    team = matrix.create_room(user, encrypted=False, invite=[matrix.bot.id])  # before anyone is admitted
    async with PtyProcess(empty_home.environ, "setup") as screen:
        await screen.answer(r"1\. Ollama, found at [^?]*\? \[1\]:")
        await screen.answer("Which model", "2")
        await screen.answer("Which platform", "matrix")
        await screen.answer("MATRIX_HOMESERVER:", f"{world.url}/matrix")
        await screen.answer("MATRIX_USER_ID:", matrix.bot.id)
        await screen.answer("MATRIX_PASSWORD:", PASSWORD)
        code = (await screen.shows(rf"send (\w{{8}}) to {matrix.bot.id}"))[1]
        chat = matrix.create_room(user, encrypted=True, is_direct=True, invite=[matrix.bot.id])
        await matrix.say(chat, "", user, code)
        await screen.answer("Start the gateway", "n")
        assert await screen.process.wait() == 0
    assert PASSWORD not in screen.text and f"{world.url}/matrix" in screen.text
    ana = Person(Room(world, chat), user)
    world.environ |= empty_home.environ
    assert "admin" in (await ana.asks("/whoami")).text
    assert ana.room.texts[:-1] == ["Hello, I am yours."]
    assert "admin" in (await Person(Room(world, team), user).asks("/whoami")).text
