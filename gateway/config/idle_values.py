"""Values of known settings that will do nothing."""

from collections.abc import Iterator
from difflib import get_close_matches

from core.home import DEFAULT_PROFILE
from core.languages import translated
from core.refusal import Refusal
from core.settings.models import SpeechService
from core.settings.profiles import Profile
from core.text import Phrase, code
from core.tools import selection
from core.tools.web.choice import chosen
from gateway.config.remark import Remark, unknown, unsupported


def surface_names(profile: Profile) -> tuple[str, ...]:
    """The names that sections such as `platform_toolsets` take as keys."""
    return (*profile.platforms, selection.CLI)


def idle_values(profile: Profile) -> Iterator[Remark]:
    for find in (_out_of_place, _unknown_toolsets, _unknown_services, _unknown_looks):
        yield from find(profile)


def _out_of_place(profile: Profile) -> Iterator[Remark]:
    options = ((name, option) for name, each in profile.platforms.items() for option in each.unsupported_options)
    for platform, option in options:
        section = profile.settings.platform(platform)
        if option in section.model_fields_set and getattr(section, option):
            name = f"{platform}.{option}"
            text = Phrase("{key} has no effect, as {platform} has no such thing.", key=code(name), platform=platform)
            yield Remark("unsupported", name, text)
    for option in ("database_url", "machine_name"):
        if profile.name != DEFAULT_PROFILE and getattr(profile.settings.kanban, option):
            name = f"kanban.{option}"
            yield Remark("unsupported", name, Phrase("{key} is read only from the default profile.", key=code(name)))


def _unknown_toolsets(profile: Profile) -> Iterator[Remark]:
    settings, surfaces = profile.settings, surface_names(profile)
    lists = {f"platform_toolsets.{name}": each for name, each in settings.platform_toolsets.items() if name in surfaces}
    lists |= {"toolsets": settings.toolsets, "roles.member.toolsets": settings.roles.member.toolsets}
    off = tuple(name for name in settings.agent.disabled_toolsets if name not in selection.ONLY_IN_HERMES)
    idle = {"mcp", *(prefix + name for name in settings.mcp_servers for prefix in ("", selection.MCP))}
    for key, names in (lists | {"agent.disabled_toolsets": off}).items():
        for name in (name for name in names if name not in idle and not selection.expand(profile, [name])):
            near = get_close_matches(name[:100], selection.expand(profile, ["all"]), n=1, cutoff=0.7)
            item = f"{key}[{name}]"
            yield unsupported(item) if name in selection.ONLY_IN_HERMES else unknown(item, near[0] if near else "")


def _unknown_services(profile: Profile) -> Iterator[Remark]:
    stt = profile.settings.stt
    if stt.provider not in ("", "auto") and not isinstance(getattr(stt, stt.provider, None), SpeechService):
        text = Phrase("{key} is not one of local, groq, openai and mistral.", key=code("stt.provider"))
        yield Remark("unknown", "stt.provider", text)
    for key, name in profile.settings.web:
        if name and (key, name) != ("extract_backend", "builtin"):
            try:
                chosen(profile, name)
            except Refusal as refusal:
                yield Remark("unknown", f"web.{key}", (code(f"web.{key}"), ": ", refusal.text))


def _unknown_looks(profile: Profile) -> Iterator[Remark]:
    display = profile.settings.display
    layers = {"display": display} | {f"display.platforms.{name}": each for name, each in display.platforms.items()}
    for key, layer in layers.items():
        if not layer.language.lower().startswith("en") and translated("Deny", layer.language) == "Deny":
            text = Phrase("{key} has no translation, so messages are in English.", key=code(f"{key}.language"))
            yield Remark("unsupported", f"{key}.language", text)
    if display.skin != "default":
        from adapters.console.drawing import SKINS

        if display.skin not in SKINS:
            yield unknown(f"display.skin[{display.skin}]", "".join(get_close_matches(display.skin[:100], SKINS, n=1)))
