"""Choosing the model, for a session or for good."""

from typing import Annotated, Any

from core.chat import sessions
from core.chat.vocabulary import Button, Role
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.models import catalogue, menu, providers
from core.models.model import Choice, ModelError
from core.models.models import Models
from core.refusal import Refusal, admins_only
from core.settings.models import Connection
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from core.text import Phrase, Text, code, lines
from gateway import prompts
from gateway.config import files

MOST_BUTTONS = 24
FLAT_MENU = 8  # up to this many models are offered at once; more are offered by provider


@command("model", role=Role.MEMBER)
async def model(
    ctx: CommandContext,
    name: Annotated[str, Arg("a model, PROVIDER:MODEL, a mixture's preset, or `default`")] = "",
    *,
    provider: Annotated[str, Arg("the model's provider")] = "",
    global_: Annotated[bool, Arg("save it as the default for every session (always on in the terminal)")] = False,
) -> Reply:
    """Show the models to pick from, or switch to one."""
    profile, current = ctx.services.profile, await _session_choice(ctx)
    if global_ and not ctx.caller.is_admin:
        raise admins_only()
    if not provider and name.lower() in ("list", "status"):  # as other commands take them; no model is so named
        return _picker(ctx, current, menu.offered(profile, ctx.caller))
    if not (name or provider or ctx.visit) and prompts.is_interactive():
        ctx.show(Reply(_describe(ctx, current)))
        options = [menu.label(choice) for choice in menu.offered(profile, ctx.caller)]
        if not (
            name := prompts.pick(
                Phrase("Enter a number or PROVIDER:MODEL, or leave empty to keep the current model:"), options
            )
        ):
            return Reply()
    if not (name or provider):
        return _picker(ctx, current, menu.offered(profile, ctx.caller))
    if name.lower() == "default" and not provider and "default" not in profile.settings.moa.presets:
        return await _switch(ctx, Choice())
    choice = menu.meant(profile, name, provider, current=current.provider)
    if not ctx.caller.is_admin and choice not in menu.offered(profile, ctx.caller):
        raise Refusal(
            "Only an admin can choose that model. {command} lists the models that you can use.", command="/model"
        )
    if ctx.visit and not global_:
        return await _switch(ctx, choice)
    ctx.services.get(Models).choose(profile, choice)
    ctx.services.profiles.edit(profile.name, _as_default(profile, choice))
    if ctx.visit:
        await _switch(ctx, Choice())
    saved = Phrase("The default model is now {model}.", model=code(menu.label(choice)))
    return Reply(lines(saved, _doubt(choice)), {"provider": choice.provider, "model": choice.model})


@command("model-pick", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def model_pick(ctx: CommandContext, key: str) -> Reply:
    """Press a button of the model picker."""
    offered = menu.offered(ctx.services.profile, ctx.caller)
    for choice in offered:
        if key == menu.digest(choice):
            return await _switch(ctx, choice)
    if served := [choice for choice in offered if key == menu.digest(Choice(provider=choice.provider))]:
        return _picker(ctx, await _session_choice(ctx), served, in_place=True)
    raise Refusal("That model is not available to you. {command} lists those that are.", command="/model")


async def _session_choice(ctx: CommandContext) -> Choice:
    def read(tx: Tx) -> Choice:
        session = ctx.visit and sessions.current(tx, ctx.visit.conversation)
        return sessions.get(tx, session).choice if session else Choice()

    return await ctx.services.db.read(read) if ctx.visit else Choice()


async def _switch(ctx: CommandContext, choice: Choice) -> Reply:
    chosen = ctx.services.get(Models).choose(ctx.services.profile, choice).choice
    if not ctx.visit:
        return Reply(_describe(ctx, choice))
    options = {"model": choice.model or None, "provider": choice.provider or None}
    await ctx.services.db.write(lambda tx: sessions.set_options(tx, ctx.chat.session(tx), **options))
    said = Phrase("This session now uses {model}.", model=code(menu.label(chosen)))
    return Reply(lines(said, _doubt(chosen)), {"provider": chosen.provider, "model": chosen.model}, in_place=True)


def _doubt(choice: Choice) -> Text | None:
    known = providers.PROVIDERS.get(choice.provider)
    if known and known.seller and not catalogue.find(known.seller, choice.model).tiers:
        return Phrase("Talaria does not know that model or its price. Check its spelling.")
    return None


def _describe(ctx: CommandContext, current: Choice) -> Text:
    try:
        chosen = ctx.services.get(Models).choose(ctx.services.profile, current)
    except ModelError as error:
        return error.text
    name, window = code(menu.label(chosen.choice)), f"{chosen.context_length:,}"
    return Phrase("The model is {model}, with a context window of {window} tokens.", model=name, window=window)


def _picker(ctx: CommandContext, current: Choice, offered: list[Choice], *, in_place: bool = False) -> Reply:
    labels = [menu.label(choice) for choice in offered]
    if not ctx.visit:
        chosen = ctx.services.get(Models).choose(ctx.services.profile).choice
        data = {"provider": chosen.provider, "model": chosen.model, "offered": labels}
        return Reply(lines(_describe(ctx, current), *(f"  {label}" for label in labels)), data)
    names = list(dict.fromkeys(choice.provider for choice in offered))
    if len(offered) > FLAT_MENU and len(names) > 1:
        keys = [Button(name, f"/model-pick {menu.digest(Choice(provider=name))}") for name in names]
    else:
        keys = [
            Button((menu.label(choice) if len(names) > 1 else choice.model)[-64:], f"/model-pick {menu.digest(choice)}")
            for choice in offered
        ]
    keys = keys[:MOST_BUTTONS]
    width = max(2, -(-len(keys) // 5))  # Discord takes five rows
    rows = tuple(tuple(keys[at : at + width]) for at in range(0, len(keys), width))
    usage = code(f"/model NAME --provider {names[0] if len(names) == 1 else 'P'}")
    hint = Phrase("To use another model: {usage}", usage=usage) if ctx.caller.is_admin else None
    return Reply(lines(_describe(ctx, current), hint), {"offered": labels}, rows, in_place=in_place)


def _as_default(profile: Profile, choice: Choice) -> dict[str | tuple[str, ...], object]:
    """What `model` said of the last choice moves under `providers`, where it is neither lost nor misapplied."""
    main, last = profile.settings.model, providers.main_provider(profile)
    last_model = next(iter(providers.models_of(profile, last)), "")
    written = files.as_written(profile.home.config_file).get("model")
    own: dict[str, Any] = written if isinstance(written, dict) else {}
    changes: dict[str | tuple[str, ...], object] = {}
    if choice.provider != last and (connection := [key for key in Connection.model_fields if own.get(key)]):
        keeper = last if last == providers.CUSTOM else providers.owner(main.base_url) or last
        changes |= {("providers", keeper, key): own[key] for key in connection}
        changes |= {("model", key): None for key in connection}
        if last_model and keeper == last:
            changes["providers", keeper, "model"] = last_model
    if choice != Choice(last_model, last) and main.context_length and last_model:
        changes["providers", last, "models", last_model, "context_length"] = main.context_length
        changes["model.context_length"] = None
    return changes | {"model.model": None, "model.default": choice.model, "model.provider": choice.provider}
