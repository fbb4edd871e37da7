"""Finds what a profile still lacks before people can use the bot."""

from collections.abc import Iterator

from core.platforms.types import WEB
from core.sessions import authorization
from core.settings.profiles import Profile


def setup_problems(profile: Profile) -> Iterator[str]:
    """Yield a message, with its fix, for each gap in the setup that would keep people from using the bot."""
    settings, env_file = profile.settings, profile.home.env_file
    platforms = [name for name, platform in settings.platforms.items() if platform.is_active]
    if not platforms:
        choices = [" and ".join(platform.token_variables) for platform in profile.platforms.values()]
        *others, last = filter(None, choices)
        yield f"No platform is set up. Add {', '.join(others)}, or {last} to {env_file}, or run `talaria setup`."
    for name, platform in profile.platforms.items():
        missing = [variable for variable in platform.token_variables if not profile.env.get(variable)]
        is_half_set = 0 < len(missing) < len(platform.token_variables)
        if is_half_set and name not in platforms and settings.platform(name).enabled:
            yield f"The bot is off on {name}. Add {' and '.join(missing)} to {env_file}."
    for name in platforms:
        if name != WEB and not has_admin(profile, name):  # the operator is the web page's admin
            yield f"Nobody is an admin on {name}. Add {name.upper()}_ALLOWED_USERS=YOUR_USER_ID to {env_file}."
        if invalid_ids := settings.platform(name).invalid_user_ids:
            yield (
                f"A list of {name} users has {', '.join(invalid_ids[:10])}, which is no user id and admits nobody. "
                f"Put the id in its place: docs/{name}.md says how to find it."
            )


def has_admin(profile: Profile, platform: str) -> bool:
    return bool(authorization.admin_ids(profile.settings, platform, direct=True))
