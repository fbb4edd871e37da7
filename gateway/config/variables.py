"""Maps environment variables to the settings that they set."""

from collections.abc import Container, Iterator, Mapping

from gateway.config.aliases import key_aliases
from gateway.config.keys import KeyPath

GENERAL_VARIABLES = {
    "GATEWAY_ALLOWED_USERS": ("allow_from",),
    "GATEWAY_ALLOW_ALL_USERS": ("allow_all_users",),
    "SESSION_IDLE_MINUTES": ("session_reset", "idle_minutes"),
    "SESSION_RESET_HOUR": ("session_reset", "at_hour"),
    "TERMINAL_ENV": ("terminal", "backend"),
    "HERMES_TIMEZONE": ("timezone",),
    "TALARIA_TIMEZONE": ("timezone",),
    "DELEGATION_MAX_CONCURRENT_CHILDREN": ("delegation", "max_concurrent_children"),
    "DELEGATION_CHILD_TIMEOUT_SECONDS": ("delegation", "child_timeout_seconds"),
    "HERMES_CRON_TIMEOUT": ("cron", "timeout"),
    "TALARIA_CRON_TIMEOUT": ("cron", "timeout"),
    "TALARIA_MONITORING_PORT": ("monitoring", "port"),
    "WEBHOOK_ENABLED": ("webhook", "enabled"),
    "WEBHOOK_HOST": ("webhook", "host"),
    "WEBHOOK_PORT": ("webhook", "port"),
    "WEBHOOK_SECRET": ("webhook", "secret"),
}
_HOME_CHANNEL = {"home_channel": "chat_id", "home_channel_name": "name", "home_channel_thread_id": "thread_id"}


def platform_variables(env: Mapping[str, str], platform: str, options: Container[str]) -> Iterator[tuple[str, KeyPath]]:
    """Yield each `PLATFORM_OPTION` variable that is set, with its key. Only these override `config.yaml`."""
    aliases = key_aliases(platform)
    found = {name: aliases.get(option, option) for name, option in _with_prefix(env, platform)}
    for name, option in found.items():
        if option in _HOME_CHANNEL:
            if "home_channel" in found.values():
                yield name, ("platforms", platform, "home_channel", _HOME_CHANNEL[option])
        elif option in options:
            yield name, ("platforms", platform, option)


def general_variables(env: Mapping[str, str], terminal_options: Container[str]) -> Iterator[tuple[str, KeyPath]]:
    """Yield each other variable that is set, with its key. `config.yaml` overrides these."""
    yield from ((name, key) for name, key in GENERAL_VARIABLES.items() if env.get(name))
    yield from ((name, ("terminal", key)) for name, key in _with_prefix(env, "terminal") if key in terminal_options)


def _with_prefix(env: Mapping[str, str], section: str) -> Iterator[tuple[str, str]]:
    prefix = f"{section.upper()}_"
    return ((name, name.removeprefix(prefix).lower()) for name in env if name.startswith(prefix) and env[name])
