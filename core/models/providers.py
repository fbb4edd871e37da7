"""The built-in providers, and the resolution of model settings to an endpoint with a URL and an API key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from core.base.text import code
from core.models import cloud
from core.models.credentials import CODEX, auth_file, load_tokens
from core.models.errors import ModelError
from core.settings.models import ModelConfig, NamedProvider, ProviderConnection
from core.settings.profiles import Profile

CUSTOM, MOA = "custom", "moa"


class Provider(NamedTuple):
    """A built-in provider's default URL, environment variables and models."""

    base_url: str
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # offered in pickers; the first is used when none is named
    vendor: str = ""  # the name under which the catalogue lists its prices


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
        ("qwen3.7-plus",),
        "alibaba",
    ),
    "minimax": Provider("https://api.minimax.io/anthropic", "", ("MINIMAX_API_KEY",), ("MiniMax-M2.7",), "minimax"),
    "minimax-cn": Provider(
        "https://api.minimaxi.com/anthropic", "", ("MINIMAX_CN_API_KEY",), ("MiniMax-M2.7",), "minimax"
    ),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", "LM_BASE_URL"),
    CODEX: Provider(
        "https://chatgpt.com/backend-api/codex", "TALARIA_CODEX_BASE_URL", (), ("gpt-6.2-sol", "gpt-6-luna"), "openai"
    ),
    # A cloud's address depends on the account and the model, so `cloud` works it out.
    cloud.BEDROCK: Provider(
        "",
        "BEDROCK_BASE_URL",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("anthropic.claude-sonnet-5-5", "anthropic.claude-opus-5-5", "openai.gpt-6.2-sol"),
    ),
    cloud.VERTEX: Provider("", "", (), ("google/gemini-3.8-flash", "google/gemini-3.1-pro-preview"), "google"),
    cloud.AZURE: Provider("", "AZURE_FOUNDRY_BASE_URL", ("AZURE_FOUNDRY_API_KEY",)),
}
_ALIASES = {"openai-api": "openai", "google": "gemini", "codex": CODEX, "main": "", "auto": ""}
_ALIASES |= dict.fromkeys(("aws", "aws-bedrock", "amazon-bedrock", "amazon"), cloud.BEDROCK)
_ALIASES |= dict.fromkeys(("google-vertex", "vertex-ai", "gcp-vertex"), cloud.VERTEX)
_ALIASES |= dict.fromkeys(("azure", "azure-ai-foundry", "azure-ai"), cloud.AZURE)
_SIGN_IN_ONLY = ("nous", "copilot")
_UNKNOWN_PROVIDER = Provider("")


@dataclass(frozen=True)
class Endpoint:
    """One model at one URL, with all the settings that affect requests to it."""

    provider: str
    model: str
    base_url: str
    api_key: str = field(default="", repr=False)
    api_mode: str = "chat_completions"
    effort: str = ""
    max_tokens: int = 0
    context_length: int = 0  # 0 if it is not configured, in which case the catalogue's applies
    cache_ttl: str = "5m"
    stall_seconds: float = 300
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    is_cloud: bool = False  # Bedrock, Vertex or Azure

    @property
    def label(self) -> str:
        return f"{self.provider}:{self.model}"

    @cached_property
    def vendor(self) -> str:
        """The catalogue's name for whoever serves this endpoint, or "" for an unknown server."""
        by_name = self.provider in PROVIDERS and self.provider != "openai"  # `OPENAI_BASE_URL` may be any server
        return PROVIDERS.get(self.provider if by_name else provider_for_url(self.base_url), _UNKNOWN_PROVIDER).vendor


def canonical_name(profile: Profile, provider: str) -> str:
    """Return a provider's canonical name, resolving case and aliases. `auto` becomes ""."""
    name = provider.strip().lower().removeprefix("custom:")
    for custom in profile.settings.providers:
        if name in (custom.lower(), custom.lower().replace(" ", "-")):
            return custom
    return _ALIASES.get(name, name)


def list_usable(profile: Profile) -> list[str]:
    """Return the providers that have an API key, a configured URL or a sign-in, in the order that `auto` prefers."""
    keyed = [name for name, known in PROVIDERS.items() if _first_env_value(profile, known.key_variables)]
    custom = [name for name, entry in profile.settings.providers.items() if entry.base_url or entry.api_key]
    local = ["lmstudio"] if profile.env.get("LM_BASE_URL") else []
    signed_in = [CODEX] if load_tokens(auth_file(profile.home)) else []
    vertex = [cloud.VERTEX] if profile.env.get("VERTEX_CREDENTIALS_PATH") else []
    return sorted(dict.fromkeys([*keyed, *custom, *local, *signed_in, *vertex]), key=lambda name: name in cloud.NAMES)


def main_provider(profile: Profile) -> str:
    """Return the provider of the profile's main model, or "" if none is set up."""
    main = profile.settings.model
    if named := canonical_name(profile, main.provider):
        return named
    if main.base_url:
        return provider_for_url(main.base_url) or CUSTOM
    return MOA if main.default in profile.settings.moa.presets else next(iter(list_usable(profile)), "")


def follows_main(profile: Profile, config: ModelConfig) -> bool:
    """Whether a model setting names no model of its own, and so uses the main model."""
    return not (config.model or config.base_url or canonical_name(profile, config.provider))


def list_models(profile: Profile, provider: str) -> list[str]:
    """Return a provider's known models, its default first."""
    custom = profile.settings.providers.get(provider) or NamedProvider.model_construct(models={})
    main = profile.settings.model.default if provider == main_provider(profile) else ""
    listed = PROVIDERS.get(provider, _UNKNOWN_PROVIDER).models
    if custom.base_url and provider_for_url(custom.base_url) != provider:
        listed = ()  # another server may not have the built-in provider's models
    return list(dict.fromkeys(filter(None, (main, custom.model, *custom.models, *listed))))


def resolve_endpoint(profile: Profile, config: ModelConfig) -> Endpoint:
    """Resolve a model setting to an endpoint. Raises `ModelError` with what to add if something is missing."""
    settings, name = profile.settings, provider_of(profile, config)
    known, layers = PROVIDERS.get(name, _UNKNOWN_PROVIDER), _connection_layers(profile, name, config)
    model = config.model.strip() or next(iter(list_models(profile, name)), "")
    url = next(filter(None, (layer.base_url for layer in layers)), "") or _default_url(profile, name)
    key = _find_api_key(profile, layers) or _first_env_value(profile, known.key_variables)
    is_main = name == main_provider(profile) and [model] == list_models(profile, name)[:1]
    model_settings = settings.providers[name].models.get(model) if name in settings.providers else None
    api_mode = next(filter(None, (layer.api_mode for layer in layers)), "")
    if is_cloud := cloud.is_cloud(name, url):
        url, model, usual_mode = cloud.find_route(profile, name, model, url)
        api_mode = api_mode or usual_mode
    if is_cloud and any(layer.auth_mode == "entra_id" for layer in layers):
        key = ""
    elif known.key_variables and not key and (name == cloud.AZURE if is_cloud else url == known.base_url):
        if name == "openai" and "openrouter" in list_usable(profile):
            routed = model if "/" in model else f"openai/{model}"
            return resolve_endpoint(profile, config.model_copy(update={"provider": "openrouter", "model": routed}))
        raise ModelError(
            "{provider} needs a key. Add {variable} to {file}.",
            provider=name,
            variable=code(known.key_variables[0]),
            file=code(".env"),
        )
    _validate_endpoint(name, model, url, key)
    url = cloud.normalize_base_url(url)
    context_length = model_settings.context_length if model_settings else 0
    if is_main and settings.model.context_length:
        context_length = settings.model.context_length
    return Endpoint(
        provider=name,
        model=_native_model_name(provider_for_url(url), model),
        base_url=f"{url}/openai" if name == "gemini" and url.endswith("/v1beta") else url,
        api_key=key,
        api_mode=api_mode or _default_api_mode(name, url),
        effort="max" if config.reasoning_effort == "ultra" else config.reasoning_effort,
        max_tokens=settings.model.max_tokens if is_main else 0,
        context_length=context_length,
        cache_ttl=settings.prompt_caching.cache_ttl,
        stall_seconds=settings.model.stall_timeout,
        is_cloud=is_cloud,
        extra_body={key: value for layer in reversed(layers) for key, value in layer.extra_body.items()},
    )


def provider_of(profile: Profile, config: ModelConfig) -> str:
    """Return the provider that a model setting selects. Raises `ModelError` if it is unknown or unsupported."""
    name = canonical_name(profile, config.provider)
    if not name:
        name = (provider_for_url(config.base_url) or CUSTOM) if config.base_url else main_provider(profile)
        name = next(iter(list_usable(profile)), "") if name == MOA else name
    names = [*PROVIDERS, *profile.settings.providers, CUSTOM]
    if name in names or (name and config.base_url):
        return name
    if name == main_provider(profile) and profile.settings.model.base_url and not _needs_a_sign_in(name):
        return name  # just a label, such as `ollama`, for `model.base_url`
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


def _connection_layers(profile: Profile, name: str, config: ModelConfig) -> list[ProviderConnection]:
    """Return the connection settings that apply, in order of precedence.

    Those for a different URL are left out, so that their API key is never sent to this one.
    """
    main = profile.settings.model
    layers: list[ProviderConnection] = [config]
    # Hermes leaves the last provider's address under `model` when another provider is chosen.
    is_stale = name != CUSTOM and provider_for_url(main.base_url) not in ("", name)
    main_name = main_provider(profile)
    if (name == main_name or (name == CUSTOM and main_name == MOA)) and not is_stale:
        layers.append(main)
    if name in profile.settings.providers:
        layers.append(profile.settings.providers[name])
    url = next(filter(None, (layer.base_url for layer in layers)), "")
    return [layer for layer in layers if layer.base_url.rstrip("/") in ("", url.rstrip("/"))]


def _find_api_key(profile: Profile, layers: list[ProviderConnection]) -> str:
    """Return the first layer's API key. Raises `ModelError` if that layer refers to a variable that is not set."""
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
    """Convert an OpenRouter name, such as `anthropic/claude-opus-4.8`, to the one that the maker's own API expects."""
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
    """Return the built-in hosted provider that this URL belongs to, or ""."""
    hosted = {name: known for name, known in PROVIDERS.items() if known.vendor and known.base_url}
    return next((name for name, known in hosted.items() if _host(known.base_url) == _host(url)), "")


def split_model_name(profile: Profile, name: str) -> tuple[str, str]:
    """Split `provider:model` into its parts. The provider is "" if the name does not start with a known one.

    A model's own name may contain a colon too, as `qwen3:8b` does.
    """
    known = {*PROVIDERS, *profile.settings.providers, CUSTOM, MOA}
    for count in (2, 1):
        *head, model = name.split(":", count)
        if len(head) == count and (provider := canonical_name(profile, ":".join(head))) in known:
            return provider, model
    return "", name
