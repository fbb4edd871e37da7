"""Lists the web search backends, and selects the one that a profile uses."""

from dataclasses import dataclass

from core.base.errors import UserError
from core.settings.profiles import Profile


@dataclass(frozen=True)
class WebBackend:
    """A backend's environment variables, its default URL, and whether it can also extract a page's text."""

    key_variable: str
    url_variable: str
    url: str = ""
    can_extract: bool = False


BACKENDS = {
    "tavily": WebBackend("TAVILY_API_KEY", "TAVILY_BASE_URL", "https://api.tavily.com", can_extract=True),
    "exa": WebBackend("EXA_API_KEY", "EXA_BASE_URL", "https://api.exa.ai", can_extract=True),
    "firecrawl": WebBackend("FIRECRAWL_API_KEY", "FIRECRAWL_API_URL", "https://api.firecrawl.dev", can_extract=True),
    "searxng": WebBackend("", "SEARXNG_URL"),
    "duckduckgo": WebBackend("", "DUCKDUCKGO_URL", "https://html.duckduckgo.com"),
}


def select_backend(profile: Profile, name: str) -> str:
    """Return the backend that `name` or `web.backend` selects. `auto` takes the first that is configured."""
    name = (name or profile.settings.web.backend).strip().lower()
    if name in ("", "auto"):
        return next((name for name, backend in BACKENDS.items() if is_configured(profile, backend)), "duckduckgo")
    if name == "ddgs":
        return "duckduckgo"
    if name not in BACKENDS:
        raise UserError("There is no web backend {name}. There are: {known}.", name=name, known=", ".join(BACKENDS))
    return name


def is_configured(profile: Profile, backend: WebBackend) -> bool:
    return bool(profile.env.get(backend.key_variable) or profile.env.get(backend.url_variable))
