"""`talaria setup`: run the setup wizard, and offer to start the gateway."""

from core.base.errors import UserError
from core.base.text import Phrase, lines
from core.commands.command import CommandContext, Reply, Surface, command
from core.platforms.types import Role
from gateway.service.daemon import Daemon
from gateway.tty import prompts


@command("setup", role=Role.ADMIN, on=Surface.CLI, aliases=("gateway setup",))
async def setup(ctx: CommandContext) -> Reply:
    """Choose a model, connect a bot and become its admin. Each answer is checked as you go."""
    from gateway.setup.wizard import Wizard  # loads pydantic

    if not prompts.is_interactive():
        raise UserError("Setup asks questions, so it needs a terminal. In a script, use `talaria config set`.")
    daemon = Daemon(ctx.services)
    if was_running := daemon.running:
        if not prompts.confirm(Phrase("The gateway is running, and would take the bot's messages. Stop it for now?")):
            raise UserError("Nothing was changed.")
        await daemon.stop()
    try:
        has_bot = await Wizard(ctx).run()
    except BaseException:  # Ctrl-C too
        if was_running:
            ctx.show(Reply(Phrase("The gateway is still stopped. `talaria gateway start` starts it.")))
        raise
    if not (has_bot or was_running):
        page = Phrase("`talaria gateway run` serves a chat for your browser.")
        return Reply(
            lines(page, Phrase("`talaria chat` talks to the agent here. Run `talaria setup` again to add a bot."))
        )
    if prompts.confirm(Phrase("Start the gateway in the background?")):
        ctx.show(await daemon.start())
    hint = Phrase("`talaria gateway install` makes it a service that starts at boot.")
    return Reply("" if daemon.unit else hint)
