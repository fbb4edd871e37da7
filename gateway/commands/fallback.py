"""Choose the models that are tried when the main one is unavailable."""

from typing import Annotated, Any

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, code, lines, plain_text
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.models import choices, presets, providers
from core.platforms.types import Role
from core.settings.models import ModelConfig
from core.settings.profiles import Profile
from gateway.config import files
from gateway.config.aliases import normalize_aliases
from gateway.tty import prompts


@command("fallback list", role=Role.ADMIN, on=Surface.CLI, aliases=("fallback", "fallback ls"))
async def list_fallbacks(ctx: CommandContext) -> Reply:
    """Show the models that are tried, in order, when the main one is unavailable."""
    profile = ctx.services.profile
    chain = [(config, presets.unusable_reason(profile, config)) for config in profile.settings.fallback_providers]
    rows = [
        (f"{number}. ", code(_label(config)), ("  ", problem) if problem else "")
        for number, (config, problem) in enumerate(chain, 1)
    ]
    data = [
        {"provider": config.provider, "model": config.model, "problem": plain_text(problem) or None}
        for config, problem in chain
    ]
    return Reply(lines(*rows) or Phrase("There are none. {add} adds one.", add=code("talaria fallback add")), data)


@command("fallback add", role=Role.ADMIN, on=Surface.CLI)
async def add_fallback(
    ctx: CommandContext, name: Annotated[str, Arg("a model, or PROVIDER:MODEL")] = "", *, provider: str = ""
) -> Reply:
    """Add a model to the end of the fallback list."""
    profile = ctx.services.profile
    if not (name or provider) and prompts.is_interactive():
        options = [choices.choice_label(choice) for choice in choices.list_choices(profile, ctx.caller)[1:]]
        name = prompts.pick(Phrase("A number or PROVIDER:MODEL:"), options)
    if not (name or provider):
        raise UsageError(
            "Name the model, as in {example}.", example=code("talaria fallback add deepseek:deepseek-flash")
        )
    choice = choices.resolve_choice(profile, name, provider)
    chain = [
        (providers.canonical_name(profile, config.provider), config.model)
        for config in profile.settings.fallback_providers
    ]
    if (choice.provider, choice.model) not in chain:
        _save(ctx, [*_chain_in_config_file(profile), {"provider": choice.provider, "model": choice.model}])
    return await list_fallbacks.function(ctx)


@command("fallback remove", role=Role.ADMIN, on=Surface.CLI, aliases=("fallback rm",))
async def remove_fallback(ctx: CommandContext, which: Annotated[str, Arg("its number or its name")] = "") -> Reply:
    """Remove a model from the fallback list."""
    profile = ctx.services.profile
    chain = profile.settings.fallback_providers
    if not which and chain and prompts.is_interactive():
        which = prompts.pick(Phrase("Which one?"), [_label(config) for config in chain])
    for index, config in enumerate(chain):
        if which and which in (str(index + 1), config.model, _label(config)):
            _save(ctx, [entry for position, entry in enumerate(_chain_in_config_file(profile)) if position != index])
            return await list_fallbacks.function(ctx)
    raise UserError("Give a number or a name that {command} shows.", command=code("talaria fallback list"))


def _label(config: ModelConfig) -> str:
    return f"{config.provider or 'auto'}:{config.model}"


def _chain_in_config_file(profile: Profile) -> list[Any]:
    return list(normalize_aliases(files.read_yaml(profile.home.config_file)).get("fallback_providers") or ())


def _save(ctx: CommandContext, chain: list[Any]) -> None:
    ctx.services.profiles.edit(ctx.services.home.profile, {"fallback_providers": chain or None, "fallback_model": None})
