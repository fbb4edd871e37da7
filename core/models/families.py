"""What each family of models accepts. For a model that is not listed, its provider's refusal has to say."""

import re
from collections.abc import Collection

from core.models.catalogue import normalize_model_name
from core.settings.models import EFFORTS

# The reasoning efforts that a family takes. The first pattern that matches applies.
_EFFORTS_BY_FAMILY = {
    r"claude-(fable|mythos)|claude-(opus|sonnet)-5-[5-9]\b": "low medium high xhigh max",
    r"claude-[a-z]+-4-6\b": "none low medium high max",
    r"claude-[a-z]+-(4-[7-9]\b|[5-9])": "none low medium high xhigh max",
    r"gpt-6(-\d)?-(luna|terra)|gpt-6-sol": "none low medium high xhigh max",
    r"gpt-6": "low medium high xhigh max",
    r"gpt-5-[2-6]\b": "none low medium high xhigh",
    r"gemini-3-(1-pro|[7-9]\b)|grok-4-[5-7]\b": "low medium high",
    r"gemini-3": "minimal low medium high",
    r"glm-5-[3-9]\b|kimi-k3": "low high max",
}


def fit_effort(model: str, effort: str) -> str:
    """Return the effort nearest to this one that the model takes."""
    levels = next((levels for pattern, levels in _EFFORTS_BY_FAMILY.items() if _matches(pattern, model)), "")
    return nearest_effort(effort, levels.split()) if effort and levels else effort


def nearest_effort(effort: str, levels: Collection[str]) -> str:
    """Return the nearest of `levels`, and the higher of two that are as near."""
    wanted = EFFORTS.index(effort)
    return min(levels, key=lambda level: (abs(EFFORTS.index(level) - wanted), -EFFORTS.index(level)))


def is_openai_reasoner(model: str) -> bool:
    return _matches(r"o\d|gpt-[5-9]", model)


def has_adaptive_thinking(model: str) -> bool:
    """Whether a Claude model decides how long to think. Earlier ones take a token budget."""
    return _matches(r".*claude-[a-z]+-(4-[6-9]\b|[5-9])", model)


def thinks_by_default(model: str) -> bool:
    return _matches(r".*claude-[a-z]+-[5-9]", model)


def binds_thinking(model: str) -> bool:
    """Whether a Claude model refuses its own thinking unless all that came before it is unchanged."""
    return _matches(r".*claude-((fable|mythos)-5-[1-9]\b|[a-z]+-(5-[5-9]\b|[6-9]))", model)


def anthropic_output_limit(model: str) -> int:
    """Return the longest answer, thinking included. The Messages API needs a limit, and rejects one that is higher."""
    if has_adaptive_thinking(model):
        return 128_000
    if _matches(r".*claude-[a-z]+-4-5\b", model):
        return 64_000
    if _matches(r".*claude-3(?!-7)", model):
        return 8192 if _matches(r".*claude-3-5", model) else 4096
    return 32_000


def _matches(pattern: str, model: str) -> bool:
    return re.match(pattern, normalize_model_name(model)) is not None
