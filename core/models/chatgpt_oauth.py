"""OAuth sign-in with a ChatGPT subscription, using the device flow of OpenAI's Codex CLI."""

from __future__ import annotations

import asyncio
import base64
import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

from core.models.credentials import auth_file, load_tokens, save_tokens, signed_out_error
from core.models.errors import ModelError, RetryableError
from core.services import Services
from core.settings.profiles import Profile
from core.storage import file_locks

if TYPE_CHECKING:
    import httpx

ISSUER = "https://auth.openai.com"
CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
DEVICE_CODE_TTL_SECONDS = 900
REFRESH_MARGIN_SECONDS = 120
_TOKEN_FIELDS = ("access_token", "refresh_token", "id_token")


class ChatGptAuth:
    """Signs a profile in to ChatGPT and keeps its access token fresh."""

    def __init__(self, services: Services, profile: Profile) -> None:
        self._services = services
        self._home = profile.home
        self._issuer = profile.env.get("TALARIA_CODEX_ISSUER", ISSUER)

    async def sign_in(self, show: Callable[[str, str], None]) -> None:
        """Run the device flow and save the tokens.

        `show` is called with the URL to open and the code to enter there.
        """
        device = _parse_body(await self._post("/api/accounts/deviceauth/usercode", json={"client_id": CLIENT_ID}))
        user_code = device.get("user_code") or device["usercode"]
        show(f"{self._issuer}/codex/device", user_code)
        poll = {"device_auth_id": device["device_auth_id"], "user_code": user_code}
        deadline = time.monotonic() + DEVICE_CODE_TTL_SECONDS
        while (response := await self._post("/api/accounts/deviceauth/token", json=poll)).status_code in (403, 404):
            if time.monotonic() > deadline:
                raise ModelError("The code was not entered within 15 minutes.")
            await asyncio.sleep(float(device.get("interval", 5)))
        grant = _parse_body(response)
        form = {
            "grant_type": "authorization_code",
            "code": grant["authorization_code"],
            "code_verifier": grant["code_verifier"],
            "client_id": CLIENT_ID,
            "redirect_uri": f"{self._issuer}/deviceauth/callback",
        }
        tokens = _parse_tokens(await self._post("/oauth/token", data=form))
        self._home.create()
        save_tokens(auth_file(self._home), tokens)

    async def headers(
        self, method: str, url: str, content: bytes, rejected: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        token = await self._get_access_token(rejected["authorization"].removeprefix("Bearer ") if rejected else "")
        account = _jwt_claims(token).get("https://api.openai.com/auth", {}).get("chatgpt_account_id", "")
        return {"authorization": f"Bearer {token}", "chatgpt-account-id": account, "originator": "talaria"}

    async def _get_access_token(self, rejected: str) -> str:
        """Return an access token, refreshing it first if it is about to expire or equals `rejected`."""
        token = self._load_tokens()["access_token"]
        if token == rejected or _jwt_claims(token).get("exp", float("inf")) < time.time() + REFRESH_MARGIN_SECONDS:
            lock = await file_locks.acquire_async(auth_file(self._home).with_suffix(".lock"))
            # Stopping a run or the process must not lose the new refresh token once the old one is used.
            return await self._services.finishing.shield(self._refresh(token, lock))
        return token

    async def _refresh(self, stale: str, held_lock: BinaryIO) -> str:
        """Replace the `stale` access token, unless another task or process has already done so. Releases the lock."""
        with held_lock:
            tokens = self._load_tokens()
            if tokens["access_token"] == stale:
                form = {"client_id": CLIENT_ID, "grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
                response = await self._post("/oauth/token", json=form)
                if response.status_code in (400, 401):
                    raise signed_out_error()
                await asyncio.to_thread(save_tokens, auth_file(self._home), tokens | _parse_tokens(response))
            return self._load_tokens()["access_token"]

    def _load_tokens(self) -> dict[str, str]:
        tokens = load_tokens(auth_file(self._home))
        if not (tokens.get("access_token") and tokens.get("refresh_token")):
            raise signed_out_error()
        self._services.secrets.add(tokens.get(name) or "" for name in _TOKEN_FIELDS)
        return tokens

    async def _post(self, path: str, **content: Any) -> httpx.Response:
        import httpx  # slow to import

        try:
            return await self._services.http.post(self._issuer + path, timeout=30, **content)
        except httpx.HTTPError as error:
            raise RetryableError("Cannot reach {host}: {cause}", host=self._issuer, cause=str(error)) from error


def _jwt_claims(token: str) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (IndexError, ValueError):
        return {}


def _parse_body(response: httpx.Response) -> dict[str, Any]:
    if not response.is_success:
        raise RetryableError("OpenAI's sign-in service answered {status}.", status=response.status_code)
    return dict(response.json())


def _parse_tokens(response: httpx.Response) -> dict[str, str]:
    return {name: value for name, value in _parse_body(response).items() if name in _TOKEN_FIELDS and value}
