"""Bedrock, Vertex and Azure, with their real credential libraries. Every token service is on loopback."""

import base64
import hashlib
import hmac
import json
import os
import re
import sys
import time

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from core.models.errors import ModelError
from core.models.providers import resolve_endpoint
from core.settings.models import ModelConfig
from tests.world.model import fail
from tests.world.model_rig import model_rig

MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
FOUNDRY = "https://team.services.ai.azure.com"


@pytest.fixture
def scopes():
    """The scope of each token that was issued."""
    return []


@pytest.fixture
async def rig(tmp_path, monkeypatch, scopes):
    async def google(request):
        claims = (await request.post())["assertion"].split(".")[1]
        scopes.append(json.loads(base64.urlsafe_b64decode(claims + "=="))["scope"])
        return web.json_response({"access_token": f"google-token-number-{len(scopes)}", "expires_in": 3600})

    async def azure(request):
        scopes.append(request.query["resource"])
        token = {"access_token": "an-entra-token-1", "expires_on": int(time.time()) + 3600, "token_type": "Bearer"}
        return web.json_response(token | {"resource": scopes[-1]})

    async with model_rig(tmp_path, [web.post("/google", google), web.get("/azure", azure)]) as rig:
        for name in list(os.environ):
            if re.match("AWS_|AZURE_|GOOGLE_|MSI_|IDENTITY_|.*_PROXY$", name.upper()):
                monkeypatch.delenv(name)
        # No library may look for a metadata service, or read this machine's own credentials.
        for name, value in {
            "HOME": str(tmp_path),
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), rig.model.url),
            "NO_PROXY": "127.0.0.1",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), rig.model.url.removeprefix("http://")),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{rig.model.url}/azure",
            "IDENTITY_HEADER": "a-header",
        }.items():
            monkeypatch.setenv(name, value)
        yield rig


def use(rig, provider, env=(), path="/model", **model):
    rig.configure(
        env, model={"provider": provider, "default": "", "base_url": rig.model.url + path, "api_key": ""} | model
    )


@pytest.mark.parametrize(
    ("config", "url", "name", "api"),
    [
        ({"provider": "aws"}, f"{MANTLE}/anthropic", "anthropic.claude-sonnet-5-5", "anthropic_messages"),
        ({"provider": "bedrock", "model": "openai.gpt-6.2-sol"}, f"{MANTLE}/openai/v1", "", "codex_responses"),
        ({"provider": "bedrock", "model": "zai.glm-5"}, f"{MANTLE}/v1", "", "chat_completions"),
        (
            {
                "provider": "bedrock",
                "model": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
                "base_url": "https://bedrock-runtime.us-west-2.amazonaws.com",
                "api_mode": "bedrock_converse",
            },
            "https://bedrock-mantle.us-west-2.api.aws/anthropic",
            "anthropic.claude-haiku-4-5",
            "anthropic_messages",
        ),
        (
            {"provider": "google-vertex", "model": "gemini-3.8-flash"},
            "https://aiplatform.googleapis.com/v1beta1/projects/team/locations/global/endpoints/openapi",
            "google/gemini-3.8-flash",
            "chat_completions",
        ),
        ({"provider": "azure", "model": "gpt-6.2-sol"}, f"{FOUNDRY}/openai/v1", "", "codex_responses"),
        ({"provider": "azure", "model": "claude-opus-5-6"}, f"{FOUNDRY}/anthropic", "", "anthropic_messages"),
        (
            {"provider": "vertex", "model": "m", "base_url": "http://relay/v1"},
            "http://relay/v1",
            "",
            "chat_completions",
        ),
    ],
)
async def test_hermess_settings_give_each_model_its_address(rig, config, url, name, api):
    env = {"AZURE_FOUNDRY_BASE_URL": f"{FOUNDRY}/", "AZURE_FOUNDRY_API_KEY": "an-azure-key"}
    rig.configure(env, bedrock={"region": "eu-west-1"}, vertex={"project_id": "team"})
    found = resolve_endpoint(rig.services.profile, ModelConfig(**config))
    assert (found.base_url, found.model, found.api_mode) == (url, name or config["model"], api)


async def test_a_bedrock_key_alone_is_enough_and_needs_no_extra(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    env = {"AWS_BEARER_TOKEN_BEDROCK": "a-bedrock-key", "BEDROCK_BASE_URL": f"{rig.model.url}/model"}
    rig.configure(env, model=None)
    assert (await rig.ask()).usage.dollars > 0 and rig.model.requests[0].headers["x-api-key"] == "a-bedrock-key"
    use(rig, "bedrock")
    with pytest.raises(ModelError, match=r"install talaria-gateway\[bedrock\]"):
        await rig.ask()


def signature_of(request, secret):
    """Work out Signature Version 4 from the request as it arrived."""
    scope, names = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+),", request.headers["authorization"]).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", request.path, "", headers, names, hashlib.sha256(request.raw).hexdigest()])
    signed = ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), "\n".join(signed)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@pytest.mark.parametrize(
    "env", [{"AWS_PROFILE": "team"}, {"AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": "an-aws-secret"}]
)
async def test_bedrock_requests_are_signed(rig, tmp_path, env):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("[team]\naws_access_key_id=AKID\naws_secret_access_key=an-aws-secret\n")
    use(rig, "bedrock", env | {"AWS_REGION": "eu-west-1"})
    await rig.ask()
    [request] = rig.model.requests
    assert "/eu-west-1/bedrock-mantle/aws4_request" in request.headers["authorization"]
    assert request.headers["authorization"].endswith(f"Signature={signature_of(request, 'an-aws-secret')}")


@pytest.mark.parametrize(
    ("provider", "advice"),
    [("bedrock", "AWS_BEARER_TOKEN_BEDROCK"), ("vertex", "default credentials"), ("azure", "AZURE_FOUNDRY_API_KEY")],
)
async def test_missing_credentials_are_named(rig, provider, advice):
    use(rig, provider, default="a-model")
    with pytest.raises(ModelError, match=advice):
        await rig.ask()


async def test_vertex_keeps_its_token_until_it_is_rejected(rig, tmp_path, scopes):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"type": "service_account", "client_email": "bot@team.test", "token_uri": f"{rig.model.url}/google"}
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()
    (tmp_path / "account.json").write_text(json.dumps(account | {"private_key": key, "project_id": "team"}))
    use(rig, "vertex", {"VERTEX_CREDENTIALS_PATH": "account.json"}, "/model/openapi")
    await rig.ask()
    rig.model.will(fail(401, "Request had invalid authentication credentials."))
    await rig.ask()
    tokens = [request.headers["authorization"] for request in rig.model.requests]
    assert tokens == [f"Bearer google-token-number-{number}" for number in (1, 1, 2)]
    assert set(scopes) == {"https://www.googleapis.com/auth/cloud-platform"}
    assert "redacted" in rig.services.secrets.mask(tokens[-1])


async def test_azure_takes_a_key_or_an_entra_token(rig, scopes):
    env = {"AZURE_FOUNDRY_API_KEY": "an-azure-key"}
    use(rig, "azure-foundry", env, default="gpt-6.2-sol")
    await rig.ask()
    use(rig, "azure-foundry", env, default="gpt-6.2-sol", auth_mode="entra_id")
    await rig.ask()
    await rig.ask()
    tokens = [request.headers["authorization"].removeprefix("Bearer ") for request in rig.model.requests]
    assert (tokens, scopes) == (["an-azure-key", "an-entra-token-1", "an-entra-token-1"], ["https://ai.azure.com"])
