"""The web backends that there are, and which of them a profile uses."""

from dataclasses import dataclass

from core.refusal import Refusal
from core.settings.profiles import Profile


@dataclass(frozen=True)
class Backend:
    key_variable: str
    url_variable: str
    url: str = ""
    extracts: bool = False


BACKENDS = {
    "tavily": Backend("TAVILY_API_KEY", "TAVILY_BASE_URL", "https://api.tavily.com", extracts=True),
    "exa": Backend("EXA_API_KEY", "EXA_BASE_URL", "https://api.exa.ai", extracts=True),
    "firecrawl": Backend("FIRECRAWL_API_KEY", "FIRECRAWL_API_URL", "https://api.firecrawl.dev", extracts=True),
    "searxng": Backend("", "SEARXNG_URL"),
    "duckduckgo": Backend("", "DUCKDUCKGO_URL", "https://html.duckduckgo.com"),
}


def chosen(profile: Profile, name: str) -> str:
    name = (name or profile.settings.web.backend).strip().lower()
    if name in ("", "auto"):
        return next((name for name, backend in BACKENDS.items() if is_set_up(profile, backend)), "duckduckgo")
    if (name := "duckduckgo" if name == "ddgs" else name) not in BACKENDS:
        raise Refusal("There is no web backend {name}. There are: {known}.", name=name, known=", ".join(BACKENDS))
    return name


def is_set_up(profile: Profile, backend: Backend) -> bool:
    return bool(profile.env.get(backend.key_variable) or profile.env.get(backend.url_variable))
