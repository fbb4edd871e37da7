"""Turn toolsets on and off for a platform."""

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, lines
from core.commands.command import CommandContext, Reply, command
from core.commands.setting_values import parse_toolsets
from core.platforms.types import CONSOLE, Role
from core.tools import toolset_names
from core.tools.browser.chromium import missing_requirement


@command("tools", role=Role.ADMIN, aliases=("tools list",))
async def list_toolsets(ctx: CommandContext, *, platform: str = "") -> Reply:
    """List the toolsets, and which are on."""
    profile, platform = ctx.services.profile, _platform(ctx, platform)
    on = toolset_names.toolsets_for_platform(profile, platform)
    states = {name: name in on for name in sorted(toolset_names.expand(profile, ["all"]))}
    rows = (f"{'✓' if is_on else '✗'} {name}" for name, is_on in states.items())
    missing = missing_requirement(profile) if "browser" in on else ""
    warnings = (missing,) if missing else ()
    return Reply(lines(Phrase("Toolsets on {platform}:", platform=platform), *rows), states, warnings=warnings)


@command("tools enable", role=Role.ADMIN)
async def enable(ctx: CommandContext, names: list[str], *, platform: str = "") -> Reply:
    """Turn toolsets on."""
    profile, platform, wanted = ctx.services.profile, _platform(ctx, platform), _toolsets(ctx, names)
    if disabled := wanted & toolset_names.expand(profile, profile.settings.agent.disabled_toolsets):
        raise UserError("Remove {names} from agent.disabled_toolsets first.", names=", ".join(sorted(disabled)))
    listed = toolset_names.configured_toolsets(profile, platform)
    if missing := wanted - toolset_names.expand(profile, listed):
        ctx.services.profiles.edit(profile.name, {("platform_toolsets", platform): [*listed, *sorted(missing)]})
    return await list_toolsets.function(ctx, platform=platform)


@command("tools disable", role=Role.ADMIN)
async def disable(ctx: CommandContext, names: list[str], *, platform: str = "") -> Reply:
    """Turn toolsets off."""
    profile, platform = ctx.services.profile, _platform(ctx, platform)
    unwanted = _toolsets(ctx, names, ignored=toolset_names.ONLY_IN_HERMES)
    kept: list[str] = []
    for name in toolset_names.configured_toolsets(profile, platform):
        members = toolset_names.expand(profile, [name])
        if not members & unwanted:
            kept.append(name)
        else:  # replace the group with its members, leaving out any that includes an unwanted toolset
            kept += [member for member in sorted(members) if not toolset_names.expand(profile, [member]) & unwanted]
    ctx.services.profiles.edit(profile.name, {("platform_toolsets", platform): list(dict.fromkeys(kept))})
    return await list_toolsets.function(ctx, platform=platform)


def _platform(ctx: CommandContext, name: str) -> str:
    name = name.lower() or (ctx.inbox_event.to.platform if ctx.inbox_event else toolset_names.CLI)
    known = [toolset_names.CLI, *ctx.services.profile.settings.platforms]
    if name == CONSOLE:
        name = toolset_names.CLI
    if name not in known:
        raise UsageError("There is no platform {name}. There are: {known}.", name=name, known=", ".join(known))
    return name


def _toolsets(ctx: CommandContext, words: list[str], ignored: tuple[str, ...] = ()) -> frozenset[str]:
    """Expand toolset names, separated by spaces or commas. Raises `UserError` for an unknown one."""
    profile = ctx.services.profile
    return toolset_names.expand(profile, parse_toolsets(profile, " ".join(words), ignored))
