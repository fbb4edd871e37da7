"""A home's real models, settings and database, connected to the scripted model, without any chat platform."""

import contextlib
import io
import json

import yaml
from aiohttp import web

from core.base.home import Home
from core.models import ledger
from core.models.factory import ModelFactory
from core.models.messages import User
from core.models.model import ModelChoice, ModelRequest, Payer, Restart, TextDelta, ToolSpec
from gateway.cli import execute
from gateway.wiring import Wiring
from tests.world.model import ScriptedModel

MODES = ("chat_completions", "anthropic_messages", "codex_responses")
WEATHER = ToolSpec(
    "weather",
    "The weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


class ModelRig:
    def __init__(self, folder):
        self.home = Home(folder)
        self.model = ScriptedModel()
        self.services = Wiring(self.home, {})
        self.deltas = []  # the deltas of the last call

    def configure(self, env=(), *, mode="chat_completions", model=(), **settings):
        """`model` adds to the section that points at the scripted model, and None leaves that section out."""
        main = {} if model is None else {"model": self.model.config(mode) | dict(model)}
        self.home.config_file.write_text(yaml.safe_dump(main | settings, sort_keys=False))
        self.home.env_file.write_text("# Keys\n" + "".join(f"{name}={value}\n" for name, value in dict(env).items()))
        assert not self.services.profiles.refresh()

    @property
    def base_url(self):
        return self.model.config()["base_url"]

    @property
    def shown(self):
        """The text that a preview of the last call would show at its end."""
        restart = max((at for at, delta in enumerate(self.deltas) if isinstance(delta, Restart)), default=0)
        return "".join(delta.text for delta in self.deltas[restart:] if isinstance(delta, TextDelta))

    def choose(self, **choice):
        return self.services.get(ModelFactory).choose(self.services.profile, ModelChoice(**choice))

    async def ask(self, *messages, payer=None, choice=(), system="Be brief.", **request):
        self.deltas = []
        history = [User(message) if isinstance(message, str) else message for message in messages or ["hi"]]
        asked = ModelRequest(payer or Payer("telegram:1"), system, history, **request)
        return await self.choose(**dict(choice)).answer(asked, self.deltas.append)

    async def spent(self, **scope):
        await self.services.tasks.join()
        return await self.services.db.read(lambda tx: ledger.total_spending(tx, **scope))

    async def restart(self):
        await self.services.tasks.join()
        await self.services.close()
        self.services = Wiring(self.home, {})

    async def cli(self, line, *, status=0):
        """Run `talaria LINE` and return its output, parsed if the line has `--json`."""
        out = io.StringIO()
        assert await execute(line.split(), {"TALARIA_HOME": str(self.home.root)}, out, out) == status, out.getvalue()
        self.services.profiles.refresh()
        return json.loads(out.getvalue()) if "--json" in line else out.getvalue()


@contextlib.asynccontextmanager
async def model_rig(folder, routes=()):
    rig, app = ModelRig(folder), web.Application()
    app.add_routes([*rig.model.routes(), *routes])
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    rig.model.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    rig.configure()
    try:
        yield rig
    finally:
        await rig.services.close()
        await runner.cleanup()
    assert not rig.model.violations
