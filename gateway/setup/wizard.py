"""The interactive setup. Each answer is saved only after it has been tested."""

from collections.abc import Awaitable, Mapping, Sequence

from core.base.errors import UserError
from core.base.secrets import is_secret_name
from core.base.text import Phrase, Text, bold, code
from core.commands.command import CommandContext, Reply
from core.commands.registry import Commands
from core.models import providers
from core.platforms.types import WEB
from core.sessions import authorization, web_sign_ins
from core.settings.profiles import Profile
from gateway.config.profiles import ProfileFiles, hermes_home
from gateway.config.setup_problems import has_admin
from gateway.setup import doctor, local_servers, model_setup
from gateway.setup.doctor import Finding
from gateway.setup.model_setup import Changes, ModelEdit
from gateway.setup.owner_pairing import OwnerPairing, send_greeting
from gateway.tty import prompts
from gateway.wiring import Wiring, platforms_on

_OTHER_SERVER = "another server with OpenAI's API"


class Wizard:
    """Asks for a model and a bot token, and pairs the bot with its owner."""

    def __init__(self, ctx: CommandContext) -> None:
        self._ctx, self._services, self._home = ctx, ctx.services, ctx.services.home
        self._files = ProfileFiles(self._home, ctx.services.environ, ctx.services.secrets)

    @property
    def _profile(self) -> Profile:
        return self._files.read(self._home)

    async def run(self) -> bool:
        """Ask every question, and return whether a bot is now set up."""
        if not self._home.config_file.exists():
            await self._offer_import()
        self._home.create()
        await self._choose_model()
        had_page = WEB in platforms_on(self._profile)
        if platform := await self._connect_bot():
            await self._pair_owner(platform)
        if had_page and WEB not in platforms_on(self._profile):
            await self._offer_page()
        return bool(platforms_on(self._profile).keys() - {WEB})

    async def _offer_import(self) -> None:
        source = hermes_home(self._services.environ)
        question = Phrase("Hermes has a home in {path}. Bring its settings and history over?", path=str(source))
        if (source / "config.yaml").exists() and prompts.confirm(question):
            migration = self._services.get(Commands).parse_argv(["migrate", "hermes"])
            self._ctx.show(await migration.run(self._ctx))

    async def _choose_model(self) -> None:
        self._show(bold(Phrase("The model")))
        if (
            model_setup.is_set(self._profile)
            and await self._model_works(model_setup.check(self._services, self._profile))
            and prompts.confirm(Phrase("Keep it?"))
        ):
            return
        found = await local_servers.find(self._services.connection_pool, self._profile.env)
        servers = {f"{server.name}, found at {server.base_url}": server for server in found}
        hosted = model_setup.hosted_providers()
        while True:
            choice = self._pick(Phrase("Which provider?"), [*servers, *hosted, _OTHER_SERVER])
            edit = self._ask_hosted(choice) if choice in hosted else await self._ask_server(servers.get(choice))
            if await self._model_works(model_setup.check_and_save(self._services, edit)):
                return

    def _ask_hosted(self, name: str) -> ModelEdit:
        key = self._ask_secret(model_setup.key_variable(self._profile, name))
        return model_setup.hosted_edit(self._profile, name, self._pick_model(providers.PROVIDERS[name].models), key)

    async def _ask_server(self, server: local_servers.LocalServer | None) -> ModelEdit:
        key = ""
        if server is None:
            url = prompts.ask(Phrase("Its address, such as http://localhost:8000/v1:")).rstrip("/")
            key = prompts.ask_secret(Phrase("Its key, if it needs one:"))
            server = local_servers.LocalServer(
                "", url, await local_servers.list_models(self._services.connection_pool, url, key)
            )
        return model_setup.server_edit(server.base_url, self._pick_model(server.models), key)

    def _pick_model(self, names: Sequence[str]) -> str:
        if not names:
            return prompts.ask(Phrase("The model's name:"))
        return prompts.pick(Phrase("Which model? A number or any name [1]:"), names[:20]) or names[0]

    async def _model_works(self, check: Awaitable[Sequence[Finding]]) -> bool:
        self._show(Phrase("Asking the model…"))
        findings = await check
        self._show(doctor.format_findings(findings))
        return model_setup.has_passed(findings)

    async def _connect_bot(self) -> str:
        """Ask for tokens until they work. Return the platform's name, or an empty string if the user chose none."""
        self._show(bold(Phrase("The bot")))
        profile = self._profile
        bots = (name for name, platform in profile.platforms.items() if platform.token_variables)
        active_first = sorted(bots, key=lambda name: name not in platforms_on(profile))
        if (name := self._pick(Phrase("Which platform?"), [*active_first, "none"])) == "none":
            return ""
        platform = profile.platforms[name]
        self._show(platform.setup_hint)
        changes: Changes = {("platforms", name, "enabled"): None}  # it may have been turned off
        # It may be set up with other variables than these, such as a token in place of a password.
        is_set_otherwise = name in platforms_on(profile) and not all(map(profile.env.get, platform.token_variables))
        variables = () if is_set_otherwise else platform.token_variables
        while True:
            tokens = {variable: self._ask_secret(variable) for variable in variables}
            section = platforms_on(self._files.preview_edit(self._home, changes, tokens))[name]
            findings = await doctor.run_check(platform.check(section))
            self._show(doctor.format_findings(findings))
            token_works, *others = (passed for passed, _ in findings)
            if token_works and (all(others) or prompts.confirm(Phrase("Go on, and fix that later?"))):
                self._save(changes, tokens)
                return name
            variables = platform.token_variables

    async def _pair_owner(self, platform: str) -> None:
        if has_admin(self._profile, platform):
            self._show(Phrase("The bot has an admin already."))
            return

        def invite(bot: str, pairing_code: str) -> None:
            self._show(
                Phrase("To become its admin, send {code} to {bot} in a private chat.", code=code(pairing_code), bot=bot)
            )

        async with self._fresh_services() as services:
            message = await OwnerPairing(invite).wait(services.adapters[platform])
        settings, owner = self._profile.settings, message.sender
        changes: Changes = {("platforms", platform, "allow_admin_from"): [owner.id]}
        if not (settings.platform(platform).unauthorized_dm_behavior or settings.unauthorized_dm_behavior):
            changes["platforms", platform, "unauthorized_dm_behavior"] = "pair"
        changes["memory", "owner"] = [*settings.memory.owner, f"{platform}:{owner.id}"]
        if not settings.platform(platform).home_channel:
            changes["platforms", platform, "home_channel"] = {"chat_id": message.to.chat}
        self._save(changes)
        self._show(Phrase("{name} ({id}) is the admin. Answering in the chat…", name=owner.name, id=owner.id))
        async with self._fresh_services() as services:
            if not await send_greeting(services, message):
                raise UserError("The answer failed. `talaria doctor` may say why.")
        self._show(Phrase("The answer is there."))
        if authorization.offers_pairing(self._profile.settings, message):
            self._show(
                Phrase("To add a colleague, have them write to the bot in private. You will get an Admit button.")
            )

    async def _offer_page(self) -> None:
        """The first bot turns the web page off, which someone who uses the page should decide."""
        db = self._services.db
        if not await db.read(web_sign_ins.has_any_browser):
            return
        if prompts.confirm(Phrase("Keep the web page on beside the bot?")):
            self._save({("platforms", WEB, "enabled"): True})
        else:  # an open tab would send its token to the next program on that port
            await db.write(web_sign_ins.delete_all)

    def _fresh_services(self) -> Wiring:
        """Return new services. Existing ones keep the adapters that they built from the earlier settings."""
        return Wiring(self._home, self._services.environ, secrets=self._services.secrets)

    def _ask_secret(self, variable: str) -> str:
        current = self._profile.env.get(variable, "")
        question = Phrase("{name}, or Enter to keep it:", name=variable) if current else f"{variable}:"
        ask = prompts.ask_secret if is_secret_name(variable) else prompts.ask
        while True:
            answer = model_setup.clean_secret(variable, ask(question))
            if answer or current:
                return answer or current
            self._show(Phrase("Paste it here. It will not be shown."))

    def _pick(self, question: Text, options: Sequence[str]) -> str:
        while True:
            answer = prompts.pick((question, " [1]:"), options) or options[0]
            for candidate in (answer, answer.lower()):
                if candidate in options:
                    return candidate

    def _save(self, changes: Changes, variables: Mapping[str, str] | None = None) -> None:
        self._files.edit(self._home.profile, changes, variables)

    def _show(self, text: Text) -> None:
        self._ctx.show(Reply(text))
