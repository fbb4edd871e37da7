"""Sign in to a provider that takes a subscription instead of a key."""

from core.base.errors import UserError
from core.base.text import Phrase, bold, code, lines
from core.commands.command import CommandContext, Reply, Surface, command
from core.models import providers
from core.models.chatgpt_oauth import ChatGptAuth
from core.models.credentials import CODEX, auth_file, load_tokens, save_tokens
from core.platforms.types import Role


@command("auth login", role=Role.ADMIN, on=Surface.CLI, aliases=("auth add",))
async def login(ctx: CommandContext, provider: str = CODEX) -> Reply:
    """Sign in with a ChatGPT subscription."""

    def show(page: str, user_code: str) -> None:
        text = Phrase("Open {page} and enter {code}. Waiting…", page=page, code=bold(user_code))
        ctx.show(Reply(text, {"page": page, "code": user_code}))

    _require_chatgpt(ctx, provider)
    await ChatGptAuth(ctx.services, ctx.services.profile).sign_in(show)
    return Reply(Phrase("Signed in. To use it: {command}", command=code(f"talaria model --provider {CODEX}")))


@command("auth logout", role=Role.ADMIN, on=Surface.CLI, aliases=("auth remove",))
async def logout(ctx: CommandContext, provider: str = CODEX) -> Reply:
    """Sign out of ChatGPT."""
    _require_chatgpt(ctx, provider)
    file = auth_file(ctx.services.home)
    if not load_tokens(file):
        return Reply(Phrase("Talaria was not signed in."))
    save_tokens(file, None)
    return Reply(Phrase("Signed out."))


@command("auth status", role=Role.ADMIN, on=Surface.CLI, aliases=("auth", "auth list"))
async def status(ctx: CommandContext) -> Reply:
    """List the providers that have a key, an address or a sign-in."""
    names = providers.list_usable(ctx.services.profile)
    return Reply(lines(*names) or Phrase("No provider has a key or a sign-in."), names)


def _require_chatgpt(ctx: CommandContext, provider: str) -> None:
    if providers.canonical_name(ctx.services.profile, provider) != CODEX:
        raise UserError(
            "Only {codex} has a sign-in. Other providers take a key in {file}.", codex=code(CODEX), file=code(".env")
        )
