"""Checks the bot's sign-in and its encryption. It does not sync, which would take keys from a running gateway."""

from adapters.matrix.client import MISSING_EXTRA, MatrixClient
from adapters.matrix.settings import MatrixSettings
from core.platforms.adapter import PlatformError


async def check(settings: MatrixSettings) -> list[tuple[bool, str]]:
    client = MatrixClient(settings)
    try:
        await client.api.call("GET", "v3/account/whoami")
        return [(True, f"Signed in as {await client.connect()}"), _check_encryption(client)]
    except PlatformError as error:
        return [(False, str(error))]
    finally:
        await client.api.close()


def _check_encryption(client: MatrixClient) -> tuple[bool, str]:
    if client.keys:
        problem = client.keys.device.trust_problem
        return not problem, problem or "Encryption is on, and the account has verified the bot's device"
    if client.settings.encryption_mode == "off":
        return True, "Encryption is off, so the bot declines invitations to encrypted rooms"
    return False, MISSING_EXTRA
