"""Registers the `sample` platform: a small chat service with a JSON API."""

from talaria.api import Platform, PlatformError
from talaria_sample.adapter import SampleAdapter, SampleSettings


async def check(settings: SampleSettings) -> list[tuple[bool, str]]:
    adapter = SampleAdapter(settings)
    try:
        return [(True, f"The token belongs to {await adapter.fetch_bot_name()}.")]
    except PlatformError as error:
        return [(False, str(error))]
    finally:
        await adapter.close()


PLATFORM = Platform(
    name="sample",
    settings=SampleSettings,
    build=SampleAdapter,
    check=check,
    token_variables=("SAMPLE_BOT_TOKEN",),
    setup_hint="Ask the operator of your chat server for a bot token.",
    unsupported_options=("allowed_roles", "history_backfill", "history_backfill_limit"),
)
