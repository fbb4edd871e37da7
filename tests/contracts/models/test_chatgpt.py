"""OAuth sign-in with a ChatGPT subscription, against an issuer whose refresh tokens work only once."""

import asyncio
import base64
import json
import time

import pytest
from aiohttp import web

from core.models.errors import ModelError
from core.models.model import Payer
from tests.world.model import Gate, fail, say
from tests.world.model_rig import model_rig


class Issuer:
    def __init__(self):
        self.issued, self.polls, self.token_lifetime = 0, 0, 3600
        self.gate = None  # holds back the new tokens

    def routes(self):
        device = "/api/accounts/deviceauth"
        return [
            web.post(f"{device}/usercode", self.start),
            web.post(f"{device}/token", self.poll),
            web.post("/oauth/token", self.token),
        ]

    async def start(self, request):
        return web.json_response({"device_auth_id": "device", "usercode": "ABCD-1234", "interval": "0"})

    async def poll(self, request):
        assert await request.json() == {"device_auth_id": "device", "user_code": "ABCD-1234"}
        self.polls += 1
        if self.polls < 3:
            return web.Response(status=402 + self.polls)
        return web.json_response({"authorization_code": "grant", "code_verifier": "verifier"})

    async def token(self, request):
        if request.content_type != "application/json":
            form = await request.post()
            assert (form["code"], form["code_verifier"]) == ("grant", "verifier")
        elif (await request.json())["refresh_token"] != f"refresh-{self.issued}":
            return web.json_response({"error": {"code": "refresh_token_reused"}}, status=401)
        self.issued += 1
        if self.gate:
            await self.gate.hold()
        claims = {
            "exp": time.time() + self.token_lifetime,
            "https://api.openai.com/auth": {"chatgpt_account_id": "account"},
        }
        access = f"head.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{self.issued}"
        return web.json_response({"access_token": access, "refresh_token": f"refresh-{self.issued}"})


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
async def rig(tmp_path, issuer):
    async with model_rig(tmp_path, issuer.routes()) as rig:
        rig.configure({"TALARIA_CODEX_ISSUER": rig.model.url, "TALARIA_CODEX_BASE_URL": rig.base_url}, model=None)
        yield rig


async def test_signing_in_is_enough_to_answer(rig):
    assert "ABCD-1234" in await rig.cli("auth login")
    assert (rig.home.path / "auth.json").stat().st_mode & 0o777 == 0o600
    answer = await rig.ask(system="", max_tokens=100, temperature=1)
    request = rig.model.requests[0]
    assert request.headers["chatgpt-account-id"] == "account" and request.system and answer.usage.dollars == 0
    assert not {"max_output_tokens", "temperature"} & request.body.keys()
    assert "redacted" in rig.services.secrets.mask(request.headers["authorization"])

    await rig.cli("auth logout")
    with pytest.raises(ModelError, match="talaria auth login"):
        await rig.ask()


async def test_an_expiring_token_is_refreshed_once_for_parallel_calls(rig, issuer):
    issuer.token_lifetime = 1
    await rig.cli("auth login")
    issuer.token_lifetime = 3600
    await asyncio.gather(*(rig.ask() for _ in range(3)))
    assert issuer.issued == 2


async def test_new_tokens_that_are_on_their_way_are_saved_before_the_process_stops(rig, issuer):
    issuer.token_lifetime = 1
    await rig.cli("auth login")
    issuer.gate, asking = Gate(), asyncio.create_task(rig.ask())
    await issuer.gate.reached()
    asking.cancel()
    await asyncio.wait([asking])
    closing = asyncio.create_task(rig.services.close())
    await asyncio.wait([closing], timeout=0.1)
    issuer.gate.open()
    await closing
    assert "refresh-2" in (rig.home.path / "auth.json").read_text()


async def test_a_rejected_token_is_refreshed_once_and_an_expired_sign_in_is_reported(rig, issuer):
    await rig.cli("auth login")
    rig.model.will(fail(401), say("Back."), fail(401))
    assert (await rig.ask()).text == "Back."
    issuer.issued += 1
    with pytest.raises(ModelError, match="talaria auth login"):
        await rig.ask()


async def test_an_output_limit_that_cannot_be_sent_closes_the_stream(rig):
    await rig.cli("auth login")
    rig.model.will(say(*["word "] * 10, Gate()))
    answer = await rig.ask(max_tokens=10)
    assert answer.cut_short and answer.text.startswith("word word")
    await rig.model.requests[0].abandoned.wait()


async def test_the_window_is_the_subscriptions_and_the_session_is_named_for_the_cache(rig):
    await rig.cli("auth login")
    assert rig.choose().context_length == 272_000
    rig.model.service.models = {"gpt-6.2-sol": 400_000}
    await rig.ask(payer=Payer("ana", "session-1"))
    assert rig.choose().context_length == 400_000 and rig.model.requests[0].headers["session-id"] == "session-1"
    with pytest.raises(ModelError, match=r"/model openai-codex:gpt-6\.2-sol --global"):
        await rig.ask(choice={"model": "gpt-5.5"})
