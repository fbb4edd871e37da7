"""Finds known settings whose values will have no effect, for `config check`."""

from collections.abc import Iterator
from difflib import get_close_matches

from core.base.errors import UserError
from core.base.home import DEFAULT_PROFILE
from core.base.i18n import translate
from core.base.text import Phrase, code
from core.settings.models import SpeechService
from core.settings.profiles import Profile
from core.tools import toolset_names
from core.tools.web.backend_selection import select_backend
from gateway.config.diagnostic import Diagnostic, unknown_key, unsupported_key


def surface_names(profile: Profile) -> tuple[str, ...]:
    """Return the names that sections such as `platform_toolsets` take as keys."""
    return (*profile.platforms, toolset_names.CLI)


def find_ineffective_values(profile: Profile) -> Iterator[Diagnostic]:
    for find in (_misplaced_options, _unknown_toolsets, _unknown_profiles, _unknown_services, _unknown_display_values):
        yield from find(profile)
    yield from _unusable_coding_agent(profile)


def _unusable_coding_agent(profile: Profile) -> Iterator[Diagnostic]:
    """Report a coding agent that is not installed, and settings for one that is not named."""
    settings = profile.settings
    if not settings.acp_command:
        for key, value in (("acp_args", settings.acp_args), ("acp_env", settings.acp_env)):
            if value:
                yield Diagnostic("unset", key, Phrase("{key} has no effect without acp_command.", key=code(key)))
        return
    from core.acp.program import Program

    try:
        Program.find(profile)
    except UserError as error:
        yield Diagnostic("unknown", "acp_command", error.text)


def _misplaced_options(profile: Profile) -> Iterator[Diagnostic]:
    """Report options that their platform lacks, and board settings outside the default profile."""
    for platform in profile.platforms.values():
        section = profile.settings.platform(platform.name)
        for option in platform.unsupported_options:
            if option in section.model_fields_set and getattr(section, option):
                name = f"{platform.name}.{option}"
                text = Phrase(
                    "{key} has no effect, as {platform} has no such thing.", key=code(name), platform=platform.name
                )
                yield Diagnostic("unsupported", name, text)
    for option in ("database_url", "machine_name"):
        if profile.name != DEFAULT_PROFILE and getattr(profile.settings.kanban, option):
            name = f"kanban.{option}"
            yield Diagnostic(
                "unsupported", name, Phrase("{key} is read only from the default profile.", key=code(name))
            )


def _unknown_toolsets(profile: Profile) -> Iterator[Diagnostic]:
    settings, surfaces = profile.settings, surface_names(profile)
    lists = {
        f"platform_toolsets.{name}": names for name, names in settings.platform_toolsets.items() if name in surfaces
    }
    lists["toolsets"] = settings.toolsets
    lists["roles.member.toolsets"] = settings.roles.member.toolsets
    lists |= {f"rooms.{key}.toolsets": room.toolsets or () for key, room in settings.rooms.items()}
    lists |= {f"people.{key}.toolsets": person.toolsets or () for key, person in settings.people.items()}
    lists["agent.disabled_toolsets"] = tuple(
        name for name in settings.agent.disabled_toolsets if name not in toolset_names.ONLY_IN_HERMES
    )
    # These are valid names even while their servers are disabled.
    mcp_names = {"mcp", *(prefix + name for name in settings.mcp_servers for prefix in ("", toolset_names.MCP_PREFIX))}
    for key, names in lists.items():
        for name in names:
            if name in mcp_names or toolset_names.expand(profile, [name]):
                continue
            if name in toolset_names.ONLY_IN_HERMES:
                yield unsupported_key(f"{key}[{name}]")
            else:
                matches = get_close_matches(name[:100], toolset_names.expand(profile, ["all"]), n=1, cutoff=0.7)
                yield unknown_key(f"{key}[{name}]", matches[0] if matches else "")


def _unknown_profiles(profile: Profile) -> Iterator[Diagnostic]:
    """Report a room or a route whose profile does not exist."""
    settings, known = profile.settings, profile.home.profiles()
    named = {f"rooms.{key}.profile": room.profile for key, room in settings.rooms.items()}
    named |= {f"profile_routes.{route.name or route.platform}": route.profile for route in settings.profile_routes}
    for key, name in named.items():
        if name and name not in known:
            matches = get_close_matches(name[:100], known, n=1)
            yield unknown_key(f"{key}[{name}]", matches[0] if matches else "")


def _unknown_services(profile: Profile) -> Iterator[Diagnostic]:
    """Report a speech or web service that does not exist or cannot be used."""
    stt = profile.settings.stt
    if stt.provider not in ("", "auto") and not isinstance(getattr(stt, stt.provider, None), SpeechService):
        text = Phrase("{key} is not one of local, groq, openai and mistral.", key=code("stt.provider"))
        yield Diagnostic("unknown", "stt.provider", text)
    for key, name in profile.settings.web:
        if name and (key, name) != ("extract_backend", "builtin"):
            try:
                select_backend(profile, name)
            except UserError as error:
                yield Diagnostic("unknown", f"web.{key}", (code(f"web.{key}"), ": ", error.text))


def _unknown_display_values(profile: Profile) -> Iterator[Diagnostic]:
    """Report a language that has no translation, and a skin that does not exist."""
    display = profile.settings.display
    layers = {"display": display} | {
        f"display.platforms.{name}": section for name, section in display.platforms.items()
    }
    for key, layer in layers.items():
        if not layer.language.lower().startswith("en") and translate("Deny", layer.language) == "Deny":
            text = Phrase("{key} has no translation, so messages are in English.", key=code(f"{key}.language"))
            yield Diagnostic("unsupported", f"{key}.language", text)
    if display.skin != "default":
        from adapters.console.rendering import SKINS  # loads rich

        if display.skin not in SKINS:
            matches = get_close_matches(display.skin[:100], SKINS, n=1)
            yield unknown_key(f"display.skin[{display.skin}]", matches[0] if matches else "")
