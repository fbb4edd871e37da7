import pytest

from core.models.catalogue import find_pricing
from core.models.messages import Usage


@pytest.mark.parametrize(
    ("vendor", "model"),
    [
        ("anthropic", "claude-sonnet-4-5-20250929"),
        ("anthropic", "claude-opus-4-8"),
        ("openai", "gpt-4.1-2025-04-14"),
        ("openai", "gpt-4o-mini"),
        ("openai", "gpt-5.5"),
        ("google", "gemini-2.5-pro"),
        ("openrouter", "anthropic/claude-sonnet-4"),
        ("zai", "glm-4.6"),
    ],
)
@pytest.mark.parametrize("prompt", [10_000, 300_000])
def test_a_call_costs_what_the_source_of_the_table_says(vendor, model, prompt):
    import genai_prices

    counts = genai_prices.Usage(input_tokens=prompt, output_tokens=700, cache_read_tokens=4000, cache_write_tokens=1000)
    expected = genai_prices.calc_price(counts, model, provider_id=vendor).total_price
    assert find_pricing(vendor, model).cost_of(Usage(prompt, 700, 4000, 1000)) == pytest.approx(float(expected))


@pytest.mark.parametrize("model", ["scripted", "gpt-4.1-of-my-own", "", "\n"])
def test_an_unknown_model_gets_no_other_models_price(model):
    assert find_pricing("openai", model).cost_of(Usage(1, 1)) is None
