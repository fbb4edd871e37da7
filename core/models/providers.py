"""The providers that Talaria knows, and how a model's name becomes an address and a key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from core.base.text import code
from core.models.credentials import CODEX, auth_file, load_tokens
from core.models.model import ModelError
from core.settings.models import ModelConfig, NamedProvider, ProviderConnection
from core.settings.profiles import Profile

CUSTOM, MOA = "custom", "moa"


@dataclass(frozen=True)
class Provider:
    base_url: str
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # offered in pickers; the first is used when none is named
    vendor: str = ""  # whose prices in the catalogue apply


PROVIDERS = {
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        ("anthropic/claude-sonnet-5.6", "anthropic/claude-opus-5.6", "openai/gpt-5.5", "deepseek/deepseek-v4-pro"),
        "openrouter",
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        ("gpt-6.2-sol", "gpt-5.5", "gpt-6-luna"),
        "openai",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        ("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"),
        "anthropic",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("gemini-3.8-flash", "gemini-3.1-pro-preview"),
        "google",
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        "DEEPSEEK_BASE_URL",
        ("DEEPSEEK_API_KEY",),
        ("deepseek-v4-pro", "deepseek-flash"),
        "deepseek",
    ),
    "xai": Provider("https://api.x.ai/v1", "XAI_BASE_URL", ("XAI_API_KEY",), ("grok-4.7",), "x-ai"),
    "zai": Provider(
        "https://api.z.ai/api/paas/v4", "GLM_BASE_URL", ("GLM_API_KEY", "ZAI_API_KEY"), ("glm-5.3",), "zai"
    ),
    "kimi-coding": Provider(
        "https://api.moonshot.ai/v1", "KIMI_BASE_URL", ("KIMI_API_KEY",), ("kimi-k3",), "moonshotai"
    ),
    "kimi-coding-cn": Provider("https://api.moonshot.cn/v1", "", ("KIMI_CN_API_KEY",), ("kimi-k3",), "moonshotai"),
    "alibaba": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_BASE_URL",
        ("DASHSCOPE_API_KEY",),
        ("qwen-plus",),
        "openrouter",
    ),
    "minimax": Provider("https://api.minimax.io/anthropic", "", ("MINIMAX_API_KEY",), ("MiniMax-M2.7",), "minimax"),
    "minimax-cn": Provider(
        "https://api.minimaxi.com/anthropic", "", ("MINIMAX_CN_API_KEY",), ("MiniMax-M2.7",), "minimax"
    ),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", "LM_BASE_URL"),
    CODEX: Provider("https://chatgpt.com/backend-api/codex", "TALARIA_CODEX_BASE_URL", (), ("gpt-5.5",), "openai"),
}
_ALIASES = {"openai-api": "openai", "google": "gemini", "codex": CODEX, "main": "", "auto": ""}
_SIGN_IN_ONLY = ("nous", "copilot", "bedrock")
_UNKNOWN_PROVIDER = Provider("")


@dataclass(frozen=True)
class Endpoint:
    """One model at one address, with everything that shapes a request to it."""

    provider: str
    model: str
    base_url: str
    api_key: str = field(default="", repr=False)
    api_mode: str = "chat_completions"
    effort: str = ""
    max_tokens: int = 0
    context_length: int = 0  # as configured; 0 leaves it to the catalogue
    cache_ttl: str = "5m"
    stall_seconds: float = 300
    extra_body: Mapping[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.provider}:{self.model}"

    @cached_property
    def vendor(self) -> str:
        by_name = self.provider in PROVIDERS and self.provider != "openai"  # `OPENAI_BASE_URL` may be any server
        return PROVIDERS.get(self.provider if by_name else provider_for_url(self.base_url), _UNKNOWN_PROVIDER).vendor


def canonical_name(profile: Profile, provider: str) -> str:
    """The one spelling of a provider's name; empty for `auto`."""
    name = provider.strip().lower().removeprefix("custom:")
    for own in profile.settings.providers:
        if name in (own.lower(), own.lower().replace(" ", "-")):
            return own
    return _ALIASES.get(name, name)


def list_usable(profile: Profile) -> list[str]:
    """The providers that have a key, an address of their own or a sign-in, in the order that `auto` takes them."""
    keyed = [name for name, known in PROVIDERS.items() if _first_env_value(profile, known.key_variables)]
    own = [name for name, entry in profile.settings.providers.items() if entry.base_url or entry.api_key]
    local = ["lmstudio"] if profile.env.get("LM_BASE_URL") else []
    signed_in = [CODEX] if load_tokens(auth_file(profile.home)) else []
    return list(dict.fromkeys([*keyed, *own, *local, *signed_in]))


def main_provider(profile: Profile) -> str:
    """Empty if nothing is set up."""
    main = profile.settings.model
    if named := canonical_name(profile, main.provider):
        return named
    if main.base_url:
        return provider_for_url(main.base_url) or CUSTOM
    return MOA if main.default in profile.settings.moa.presets else next(iter(list_usable(profile)), "")


def follows_main(profile: Profile, group: ModelConfig) -> bool:
    """Whether the slot names no model of its own."""
    return not (group.model or group.base_url or canonical_name(profile, group.provider))


def list_models(profile: Profile, provider: str) -> list[str]:
    """Its default first."""
    own = profile.settings.providers.get(provider) or NamedProvider.model_construct(models={})
    main = profile.settings.model.default if provider == main_provider(profile) else ""
    listed = (
        ()
        if own.base_url and provider_for_url(own.base_url) != provider
        else PROVIDERS.get(provider, _UNKNOWN_PROVIDER).models
    )
    return list(dict.fromkeys(filter(None, (main, own.model, *own.models, *listed))))


def resolve_endpoint(profile: Profile, group: ModelConfig) -> Endpoint:
    settings, name = profile.settings, provider_of(profile, group)
    known, layers = PROVIDERS.get(name, _UNKNOWN_PROVIDER), _connection_layers(profile, name, group)
    model = group.model.strip() or next(iter(list_models(profile, name)), "")
    url = next(filter(None, (layer.base_url for layer in layers)), "") or _default_url(profile, name)
    key = _find_api_key(profile, layers) or _first_env_value(profile, known.key_variables)
    if known.key_variables and not key and url == known.base_url:
        if name == "openai" and "openrouter" in list_usable(profile):
            routed = model if "/" in model else f"openai/{model}"
            return resolve_endpoint(profile, group.model_copy(update={"provider": "openrouter", "model": routed}))
        raise ModelError(
            "{provider} needs a key. Add {variable} to {file}.",
            provider=name,
            variable=code(known.key_variables[0]),
            file=code(".env"),
        )
    _validate_endpoint(name, model, url, key)
    is_main = name == main_provider(profile) and [model] == list_models(profile, name)[:1]
    served = settings.providers[name].models.get(model) if name in settings.providers else None
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    return Endpoint(
        name,
        _native_model_name(provider_for_url(url), model),
        f"{url}/openai" if name == "gemini" and url.endswith("/v1beta") else url,
        key,
        next(filter(None, (layer.api_mode for layer in layers)), "") or _default_api_mode(name, url),
        "max" if group.reasoning_effort == "ultra" else group.reasoning_effort,
        settings.model.max_tokens if is_main else 0,
        (settings.model.context_length if is_main else 0) or (served.context_length if served else 0),
        settings.prompt_caching.cache_ttl,
        settings.model.stall_timeout,
        {key: value for layer in reversed(layers) for key, value in layer.extra_body.items()},
    )


def provider_of(profile: Profile, group: ModelConfig) -> str:
    name = canonical_name(profile, group.provider)
    if not name:
        name = (provider_for_url(group.base_url) or CUSTOM) if group.base_url else main_provider(profile)
        name = next(iter(list_usable(profile)), "") if name == MOA else name
    names = [*PROVIDERS, *profile.settings.providers, CUSTOM]
    if name in names or (name and group.base_url):
        return name
    if name == main_provider(profile) and profile.settings.model.base_url and not _needs_a_sign_in(name):
        return name  # a label, such as `ollama`, for the address beside it
    if not name:
        raise ModelError(
            "No model is set up. Add a provider's key, such as {variable}, to {file}, or run {setup}.",
            variable=code("OPENROUTER_API_KEY"),
            file=code(str(profile.home.env_file)),
            setup=code("talaria setup"),
        )
    if _needs_a_sign_in(name):
        raise ModelError(
            "Talaria cannot sign in to {provider}. Use {other}, which serves most models, or {custom} with a {url}.",
            provider=code(name),
            other=code("openrouter"),
            custom=code(CUSTOM),
            url=code("base_url"),
        )
    choices = ", ".join(get_close_matches(name, names) or names)
    raise ModelError("There is no provider {provider}. Try: {choices}.", provider=code(name), choices=choices)


def _needs_a_sign_in(name: str) -> bool:
    return name in _SIGN_IN_ONLY or name.endswith("-oauth")


def _connection_layers(profile: Profile, name: str, group: ModelConfig) -> list[ProviderConnection]:
    """The settings that apply, strongest first. Those that name another address are left out, key and all."""
    main = profile.settings.model
    layers: list[ProviderConnection] = [group]
    # Hermes leaves the last provider's address under `model` when another provider is chosen.
    is_stale = name != CUSTOM and provider_for_url(main.base_url) not in ("", name)
    if (name, main_provider(profile)) in ((name, name), (CUSTOM, MOA)) and not is_stale:
        layers.append(main)
    if name in profile.settings.providers:
        layers.append(profile.settings.providers[name])
    url = next(filter(None, (layer.base_url for layer in layers)), "")
    return [layer for layer in layers if layer.base_url.rstrip("/") in ("", url.rstrip("/"))]


def _find_api_key(profile: Profile, layers: list[ProviderConnection]) -> str:
    for layer in layers:
        if key := layer.api_key.strip() or _first_env_value(profile, (layer.key_env,)):
            missing = key[2:-1] if key.startswith("${") else ""
        else:
            missing = layer.key_env
        if missing:
            raise ModelError("{variable} is not set. Add it to {file}.", variable=code(missing), file=code(".env"))
        if key:
            return key
    return ""


def _validate_endpoint(name: str, model: str, url: str, key: str) -> None:
    if not _host(url):
        raise ModelError(
            "{provider} needs a {key} such as {example}.",
            provider=name,
            key=code("base_url"),
            example=code("http://localhost:8080/v1"),
        )
    if not model:
        raise ModelError(
            "Specify a model for {provider}, for example in {key}.", provider=name, key=code("model.default")
        )
    if not (key.isascii() and key.isprintable()):
        raise ModelError("The API key for {provider} contains an invalid character. Copy it again.", provider=name)


def _first_env_value(profile: Profile, variables: tuple[str, ...]) -> str:
    return next(filter(None, (profile.env.get(name, "").strip() for name in variables)), "")


def _native_model_name(host: str, model: str) -> str:
    """People copy OpenRouter's names, such as `anthropic/claude-opus-4.8`, which the maker's own API refuses."""
    if host in ("", "openrouter"):
        return model
    bare = model.removeprefix(f"{host}/").removeprefix(f"{PROVIDERS[host].vendor}/")
    return bare.replace(".", "-") if host == "anthropic" else bare


def _default_url(profile: Profile, name: str) -> str:
    known = PROVIDERS.get(name, _UNKNOWN_PROVIDER)
    return profile.env.get(known.url_variable) or known.base_url


def _default_api_mode(name: str, url: str) -> str:
    if name == "anthropic" or provider_for_url(url) == "anthropic" or url.endswith("/anthropic"):
        return "anthropic_messages"
    return "codex_responses" if name == CODEX or provider_for_url(url) == "openai" else "chat_completions"


def _host(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        return (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""


def provider_for_url(url: str) -> str:
    """The hosted provider whose address this is, if any."""
    hosted = (name for name, known in PROVIDERS.items() if known.vendor and _host(known.base_url) == _host(url))
    return next(hosted, "")


def split_model_name(profile: Profile, name: str) -> tuple[str, str]:
    """The provider and the model in `provider:model`. A model's own name may hold a colon too, as `qwen3:8b` does."""
    known = {*PROVIDERS, *profile.settings.providers, CUSTOM, MOA}
    for count in (2, 1):
        *head, model = name.split(":", count)
        if len(head) == count and (provider := canonical_name(profile, ":".join(head))) in known:
            return provider, model
    return "", name
