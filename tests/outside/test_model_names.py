"""The built-in model names and efforts, against the table in the newest release of LiteLLM."""

import json
import subprocess
import sys
import zipfile
from datetime import date, timedelta

import pytest

from core.models import speech
from core.models.families import fit_effort
from core.models.providers import PROVIDERS

pytestmark = pytest.mark.outside

NOTICE = timedelta(days=90)
PREFIXES = {
    "openai": "",
    "anthropic": "",
    "openai-codex": "chatgpt/",
    "alibaba": "dashscope/",
    "minimax-cn": "minimax/",
    "kimi-coding": "moonshot/",
    "kimi-coding-cn": "moonshot/",
    "bedrock": "bedrock_mantle/",
    "vertex": "vertex_ai/",
}
NOT_IN_TABLE = ("openrouter", "minimax", "minimax-cn")  # it lists only some of their models
MODELS = [(name, model) for name, provider in PROVIDERS.items() for model in provider.models]
SPEECH_MODELS = [(name, model) for name, (url, model, _) in speech.SERVICES.items() if url]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    download = ("download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder, "litellm")
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return json.loads(wheel.read("litellm/model_prices_and_context_window_backup.json"))


def key_of(provider, model):
    return PREFIXES.get(provider, f"{provider}/") + model.removeprefix("google/")


def entry_of(table, provider, model):
    if (key := key_of(provider, model)) not in table:
        pytest.skip(f"the table lacks {key}")  # it lags behind the newest models
    return table[key]


def test_the_table_knows_each_provider(table):
    known = {provider for provider, model in MODELS + SPEECH_MODELS if key_of(provider, model) in table}
    assert known >= {provider for provider, _ in MODELS + SPEECH_MODELS} - set(NOT_IN_TABLE)


@pytest.mark.parametrize(("provider", "model"), MODELS + SPEECH_MODELS)
def test_no_built_in_model_ends_soon(table, provider, model):
    entry = entry_of(table, provider, model)
    ends = date.fromisoformat(entry.get("deprecation_date", "9999-01-01"))
    assert ends > date.today() + NOTICE, f"It ends on {ends}. Its successor is {entry.get('successor_model')}."


@pytest.mark.parametrize(("provider", "model"), MODELS)
def test_no_effort_is_sent_that_a_built_in_model_lacks(table, provider, model):
    entry = entry_of(table, provider, model)
    sent = {fit_effort(model, level) for level in ("none", "minimal", "low", "medium", "high", "xhigh", "max")}
    assert sent <= set(entry.get("reasoning_effort_levels", sent))
    assert not [level for level in sent if entry.get(f"supports_{level}_reasoning_effort") is False]
