"""Resolving settings to a URL and an API key. Nothing here connects to a hosted provider."""

import pytest

from core.base.text import plain_text
from core.models import catalogue, presets
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.models.model import Payer
from core.models.providers import PROVIDERS, resolve_endpoint
from core.settings.models import ModelConfig


def endpoint(rig, **config):
    return resolve_endpoint(rig.services.profile, ModelConfig(**config))


@pytest.mark.parametrize("name", [name for name, known in PROVIDERS.items() if known.key_variables and known.base_url])
async def test_a_lone_key_is_enough_and_its_models_are_priced(rig, name):
    rig.configure({PROVIDERS[name].key_variables[-1]: "a-provider-key"}, model=None)
    found = endpoint(rig)
    assert (found.provider, found.api_key) == (name, "a-provider-key")
    assert (found.api_mode == "anthropic_messages") == name.startswith(("anthropic", "minimax"))
    assert found.base_url.endswith("/v1beta/openai") == (name == "gemini")
    for model in PROVIDERS[name].models:
        listed = catalogue.find_pricing(found.vendor, model)
        assert listed.tiers and listed.context_length


async def test_a_key_and_a_url_in_the_environment_are_enough(rig):
    rig.configure({"OPENAI_API_KEY": "a-provider-key", "OPENAI_BASE_URL": rig.base_url}, model=None)
    assert (await rig.ask()).text == "OK."
    assert rig.model.requests[0].headers["authorization"] == "Bearer a-provider-key"


async def test_openai_with_no_key_goes_through_openrouter(rig):
    rig.configure({"OPENROUTER_API_KEY": "a-router-key"})
    assert endpoint(rig, provider="openai-api", model="gpt-4.1").label == "openrouter:openai/gpt-4.1"


async def test_openrouters_name_for_a_model_works_at_its_maker(rig):
    rig.configure({"ANTHROPIC_API_KEY": "a-provider-key"})
    assert endpoint(rig, provider="anthropic", model="anthropic/claude-opus-4.8").model == "claude-opus-4-8"


async def test_named_providers_in_both_forms(rig):
    garage = {
        "name": "My Garage",
        "base_url": rig.base_url,
        "key_env": "GARAGE",
        "models": {"q": {"context_length": 99}},
    }
    relay = {"api": f"{rig.base_url}/chat/completions", "default_model": "glm", "transport": "codex_responses"}
    rig.configure({"GARAGE": "a-garage-key"}, custom_providers=[garage], providers={"relay": relay})
    assert rig.choose(provider="custom:my-garage").context_length == 99
    await rig.ask(choice={"provider": "custom:My Garage"})
    await rig.ask(choice={"provider": "relay"})
    sent = [(each.model, each.headers.get("authorization"), "input" in each.body) for each in rig.model.requests]
    assert sent == [("q", "Bearer a-garage-key", False), ("glm", None, True)]


async def test_a_key_goes_only_to_its_own_address(rig):
    rig.configure({"OPENAI_API_KEY": "an-openai-key", "DEEPSEEK_API_KEY": "a-deepseek-key"})
    assert endpoint(rig, base_url="http://127.0.0.1:9/v1", model="m").api_key == ""
    other = endpoint(rig, provider="deepseek")
    assert (other.base_url, other.api_key) == (PROVIDERS["deepseek"].base_url, "a-deepseek-key")

    left_over = {"provider": "deepseek", "base_url": PROVIDERS["openrouter"].base_url, "api_key": ""}
    rig.configure({"DEEPSEEK_API_KEY": "a-deepseek-key"}, model=left_over)
    assert endpoint(rig).base_url == PROVIDERS["deepseek"].base_url


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (None, "No model is set up.*OPENROUTER_API_KEY"),
        ({"provider": "xai", "base_url": "", "api_key": ""}, "XAI_API_KEY"),
        ({"provider": "nous"}, "cannot sign in to nous. Use openrouter"),
        ({"provider": "qwen-oauth"}, "cannot sign in"),
        ({"provider": "antropic", "base_url": ""}, "Try: anthropic"),
        ({"base_url": "localhost:8080"}, "needs a base_url"),
        ({"base_url": "http://localhost:port"}, "needs a base_url"),
        ({"default": ""}, "model.default"),
        ({"api_key": "${UNSET_KEY}"}, "UNSET_KEY is not set"),
        ({"api_key": "sk-…cut"}, "Copy it again"),
    ],
)
async def test_a_mistake_says_what_to_do(rig, model, advice):
    rig.configure(model=model)
    with pytest.raises(ModelError, match=advice):
        rig.choose()
    assert plain_text(presets.list_config_errors(rig.services.profile)[0]).startswith("model: ")


async def test_a_mistake_in_an_auxiliary_or_the_subagents_model_is_named(rig):
    rig.configure(
        auxiliary={"vision": {"provider": "xai"}, "approval": {"provider": "auto"}}, delegation={"provider": "opnai"}
    )
    vision, delegation = map(plain_text, presets.list_config_errors(rig.services.profile))
    assert vision.startswith("auxiliary.vision: xai needs a key") and delegation.startswith("delegation: There is no")


async def test_a_configured_window_belongs_to_the_default_model_and_applies_at_once(rig):
    rig.configure(model={"context_length": 9000})
    assert (rig.choose().context_length, rig.choose(model="claude-sonnet-4-5").context_length) == (9000, 200_000)
    rig.configure(model={"context_length": 50_000})
    assert rig.choose().context_length == 50_000


async def test_a_model_that_anyone_can_host_has_no_price_on_ones_own_server(rig):
    prices = [(await rig.ask(choice={"model": model})).usage.dollars for model in ("qwen3-32b", "gpt-4.1")]
    assert prices[0] is None and prices[1] > 0


async def test_changing_the_default_provider_keeps_the_old_one_reachable(rig):
    env = {"DEEPSEEK_API_KEY": "a-deepseek-key", "MINE": "my-own-secret"}
    rig.configure(env, model={"api_key": "${MINE}", "context_length": 4096})
    await rig.cli("model deepseek-flash")
    assert (endpoint(rig).base_url, endpoint(rig).api_key) == (PROVIDERS["deepseek"].base_url, "a-deepseek-key")
    assert rig.choose().context_length > 4096 and "my-own-secret" not in rig.home.config_file.read_text()

    await rig.cli("model --provider custom")
    await rig.ask()
    assert rig.model.requests[0].headers["authorization"] == "Bearer my-own-secret"
    assert rig.choose().context_length == 4096


async def test_the_fallback_chain_is_edited_without_expanding_its_secrets(rig):
    rig.configure({"MINE": "my-own-secret"}, fallback_model={"provider": "xai", "model": "a", "api_key": "${MINE}"})
    await rig.cli("fallback add custom:qwen3:8b")
    assert "${MINE}" in rig.home.config_file.read_text()
    assert [entry["model"] for entry in await rig.cli("fallback --json")] == ["a", "qwen3:8b"]
    assert [entry["model"] for entry in await rig.cli("fallback remove 1 --json")] == ["qwen3:8b"]
    await rig.cli("fallback remove 7", status=1)
    assert "DEEPSEEK_API_KEY" in await rig.cli("fallback add deepseek:x", status=1)


async def test_a_voice_note_is_transcribed_only_where_the_settings_say(rig, tmp_path):
    (note := tmp_path / "note.oga").write_bytes(b"OggS")
    env = {"OPENAI_API_KEY": "an-openai-key", "OPENAI_BASE_URL": rig.base_url}
    rig.configure(env, stt={"openai": {"language": "de"}})
    assert await rig.services.get(ModelFactory).transcribe(rig.services.profile, note, Payer("ana")) == "A voice note."
    sent = {"model": "whisper-1", "language": "de", "file": b"OggS", "authorization": "Bearer an-openai-key"}
    assert rig.model.recordings == [sent]

    rig.configure(env, stt={"provider": "local", "local": {"model": "base"}})
    with pytest.raises(ModelError, match=r"stt\.local\.base_url"):
        await rig.services.get(ModelFactory).transcribe(rig.services.profile, note, Payer("ana"))
