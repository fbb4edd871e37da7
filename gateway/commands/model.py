"""The `model` command: choose the model for one session, or the default for all."""

import math
from typing import Annotated, Any

from core.base.errors import UserError, admin_required_error
from core.base.text import Phrase, Text, code, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.commands.listing import thread_session_note
from core.models import catalogue, choices, presets, providers
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.models.model import ModelChoice
from core.models.remote import RemoteModel
from core.platforms.types import Button, Role
from core.sessions import room_agent, sessions
from core.settings.models import ModelConfig, ProviderConnection
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from gateway.config import files
from gateway.tty import prompts

MAX_BUTTONS = 24
MAX_BUTTON_ROWS = 5  # Discord's limit
MAX_FLAT_MENU_MODELS = 8  # up to this many models are offered at once; more are offered by provider


@command("model", role=Role.MEMBER)
async def model(
    ctx: CommandContext,
    name: Annotated[str, Arg("a model, PROVIDER:MODEL, a mixture's preset, or `default`")] = "",
    *,
    provider: Annotated[str, Arg("the model's provider")] = "",
    global_: Annotated[bool, Arg("save it as the default for every session (always on in the terminal)")] = False,
    refresh: Annotated[bool, Arg("ask the provider which models it has now; NAME narrows the list")] = False,
) -> Reply:
    """Show the models to pick from, or switch to one."""
    profile, current = ctx.profile, await _session_choice(ctx)
    if (global_ or refresh) and not ctx.caller.is_admin:
        raise admin_required_error()
    if refresh:
        return await _list_served(ctx, ModelChoice(provider=provider) if provider else current, name)
    if not provider and name.lower() in ("list", "status"):  # people expect these subcommands
        return _picker(ctx, current, choices.list_choices(profile, ctx.caller))
    if not (name or provider or ctx.inbox_event) and prompts.is_interactive():
        ctx.show(Reply(_describe(ctx, current)))
        options = [choices.choice_label(choice) for choice in choices.list_choices(profile, ctx.caller)]
        question = Phrase("Enter a number or PROVIDER:MODEL, or leave empty to keep the current model:")
        name = prompts.pick(question, options)
        if not name:
            return Reply()
    if not (name or provider):
        return _picker(ctx, current, choices.list_choices(profile, ctx.caller))
    if name.lower() == "default" and not provider and "default" not in profile.settings.moa.presets:
        return await _switch(ctx, ModelChoice())
    choice = choices.resolve_choice(profile, name, provider, current=current.provider)
    if not ctx.caller.is_admin and choice not in choices.list_choices(profile, ctx.caller):
        raise UserError(
            "Only an admin can choose that model. {command} lists the models that you can use.", command="/model"
        )
    if ctx.inbox_event and not global_:
        return await _switch(ctx, choice)
    ctx.services.get(ModelFactory).choose(profile, choice)  # raises if the model cannot be used
    ctx.services.profiles.edit(profile.name, _default_model_changes(profile, choice))
    if ctx.inbox_event:
        await _switch(ctx, ModelChoice())
    saved = Phrase("The default model is now {model}.", model=code(choices.choice_label(choice)))
    return Reply(lines(saved, _unknown_model_warning(choice)), {"provider": choice.provider, "model": choice.model})


@command("model-pick", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def model_pick(ctx: CommandContext, key: str) -> Reply:
    """Press a button of the model picker."""
    offered = choices.list_choices(ctx.profile, ctx.caller)
    for choice in offered:
        if key == choices.choice_digest(choice):
            return await _switch(ctx, choice)
    from_provider = [
        choice for choice in offered if key == choices.choice_digest(ModelChoice(provider=choice.provider))
    ]
    if from_provider:
        return _picker(ctx, await _session_choice(ctx), from_provider, in_place=True)
    raise UserError("That model is not available to you. {command} lists those that are.", command="/model")


async def _list_served(ctx: CommandContext, choice: ModelChoice, part: str) -> Reply:
    """List the models whose names contain `part`, as the provider reports them now."""
    config = ModelConfig.model_construct(provider=choice.provider, model=choice.model)
    if preset := presets.preset_name_for(ctx.profile, config):
        config = presets.get_valid_preset(ctx.profile, preset).aggregator
    # No request goes to the model, so any name will do for a provider that has no default.
    endpoint = providers.resolve_endpoint(ctx.profile, config.model_copy(update={"model": config.model or "any"}))
    if not (served := await RemoteModel(ctx.services, ctx.profile, endpoint).list_models()):
        raise UserError("{provider} did not send a list of its models.", provider=endpoint.provider)
    labels = sorted(f"{endpoint.provider}:{name}" for name in served if part.lower() in name.lower())
    heading = Phrase("Models found: {count}", count=len(labels))
    return Reply(lines(heading, *map(code, labels)), {"offered": labels})


async def _session_choice(ctx: CommandContext) -> ModelChoice:
    def read(tx: Tx) -> ModelChoice:
        session = ctx.inbox_event and sessions.current(tx, ctx.inbox_event.conversation)
        return sessions.get(tx, session).choice if session else ModelChoice()

    return _or_room_model(ctx, await ctx.services.db.read(read)) if ctx.inbox_event else ModelChoice()


def _or_room_model(ctx: CommandContext, choice: ModelChoice) -> ModelChoice:
    return room_agent.model_at(ctx.services, ctx.inbox_event.to if ctx.inbox_event else None, choice)


async def _switch(ctx: CommandContext, choice: ModelChoice) -> Reply:
    chosen = ctx.services.get(ModelFactory).choose(ctx.profile, _or_room_model(ctx, choice)).choice
    if not ctx.inbox_event:
        return Reply(_describe(ctx, choice))
    options = {"model": choice.model or None, "provider": choice.provider or None}
    await ctx.services.db.write(lambda tx: sessions.set_options(tx, ctx.chat.session(tx), **options))
    message = Phrase("This session now uses {model}.", model=code(choices.choice_label(chosen)))
    return Reply(
        lines(message, thread_session_note(ctx), _unknown_model_warning(chosen)),
        {"provider": chosen.provider, "model": chosen.model},
        in_place=True,
    )


def _unknown_model_warning(choice: ModelChoice) -> Text | None:
    known = providers.PROVIDERS.get(choice.provider)
    if known and known.vendor and not catalogue.find_pricing(known.vendor, choice.model).tiers:
        return Phrase("Talaria does not know that model or its price. Check its spelling.")
    return None


def _describe(ctx: CommandContext, current: ModelChoice) -> Text:
    try:
        chosen = ctx.services.get(ModelFactory).choose(ctx.profile, current)
    except ModelError as error:
        return error.text
    name, window = code(choices.choice_label(chosen.choice)), f"{chosen.context_length:,}"
    return Phrase("The model is {model}, with a context window of {window} tokens.", model=name, window=window)


def _picker(ctx: CommandContext, current: ModelChoice, offered: list[ModelChoice], *, in_place: bool = False) -> Reply:
    """List the models on offer: as buttons in a chat, and as text on the command line."""
    labels = [choices.choice_label(choice) for choice in offered]
    if not ctx.inbox_event:
        chosen = ctx.services.get(ModelFactory).choose(ctx.profile).choice
        data = {"provider": chosen.provider, "model": chosen.model, "offered": labels}
        return Reply(lines(_describe(ctx, current), *(f"  {label}" for label in labels)), data)
    provider_names = list(dict.fromkeys(choice.provider for choice in offered))
    if len(offered) > MAX_FLAT_MENU_MODELS and len(provider_names) > 1:
        buttons = [
            Button(name, f"/model-pick {choices.choice_digest(ModelChoice(provider=name))}") for name in provider_names
        ]
    else:
        buttons = [
            Button(
                (choices.choice_label(choice) if len(provider_names) > 1 else choice.model)[-64:],
                f"/model-pick {choices.choice_digest(choice)}",
            )
            for choice in offered
        ]
    buttons = buttons[:MAX_BUTTONS]
    width = max(2, math.ceil(len(buttons) / MAX_BUTTON_ROWS))
    rows = tuple(tuple(buttons[start : start + width]) for start in range(0, len(buttons), width))
    usage = code(f"/model NAME --provider {provider_names[0] if len(provider_names) == 1 else 'P'}")
    hint = Phrase("To use another model: {usage}", usage=usage) if ctx.caller.is_admin else None
    return Reply(lines(_describe(ctx, current), hint), {"offered": labels}, rows, in_place=in_place)


def _default_model_changes(profile: Profile, choice: ModelChoice) -> dict[str | tuple[str, ...], object]:
    """Return the edits that make `choice` the default model.

    The previous model's connection settings and context length move from `model` to `providers`, so that they are kept
    but do not apply to the new one.
    """
    main, old_provider = profile.settings.model, providers.main_provider(profile)
    old_model = next(iter(providers.list_models(profile, old_provider)), "")
    written = files.read_yaml(profile.home.config_file).get("model")
    section: dict[str, Any] = written if isinstance(written, dict) else {}
    changes: dict[str | tuple[str, ...], object] = {}
    connection = [key for key in ProviderConnection.model_fields if section.get(key)]
    if choice.provider != old_provider and connection:
        target_provider = old_provider
        if old_provider != providers.CUSTOM:
            target_provider = providers.provider_for_url(main.base_url) or old_provider
        changes |= {("providers", target_provider, key): section[key] for key in connection}
        changes |= {("model", key): None for key in connection}
        if old_model and target_provider == old_provider:
            changes["providers", target_provider, "model"] = old_model
    if choice != ModelChoice(old_model, old_provider) and main.context_length and old_model:
        changes["providers", old_provider, "models", old_model, "context_length"] = main.context_length
        changes["model.context_length"] = None
    return changes | {"model.model": None, "model.default": choice.model, "model.provider": choice.provider}
