"""Notices for whoever looks after the gateway."""

from core.chat.vocabulary import Address, Post
from core.services import Services
from core.text import Text


def home_channel(services: Services, platform: str) -> Address | None:
    home = services.profile.settings.platform(platform).home_channel
    return Address(platform, home.chat_id, home.thread_id) if home else None


async def tell_admins(services: Services, text: Text) -> None:
    for platform in services.profile.settings.platforms:
        if to := home_channel(services, platform):
            await services.outbox.send(to, Post(text))
