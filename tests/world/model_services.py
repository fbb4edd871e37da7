"""What particular services and models refuse, in their own words."""

import json
import re
from dataclasses import dataclass, field

_MISSING_MODEL = {
    "chat/completions": (404, "The model `{}` does not exist or you do not have access to it.", "model_not_found"),
    "messages": (404, "model: {}", None),
    "responses": (400, "The '{}' model is not supported when using Codex with a ChatGPT account.", None),
}
# For each model: the efforts that it lacks, and its refusal.
_EFFORTS = {
    "glm-5.3": ("none minimal medium xhigh", "This model always thinks; please use low, high, or max", "1210"),
    "gemini-3.8-flash": ("minimal", "Thinking level MINIMAL is not supported for this model", None),
    "gpt-6.2-sol": (
        "none minimal",
        "Unsupported value: '{}' is not supported with the 'gpt-6.2-sol' model. "
        "Supported values are: 'low', 'medium', 'high', 'xhigh', and 'max'.",
        "unsupported_value",
    ),
    "claude-sonnet-5-6": ("none minimal", '"thinking.type.disabled" is not supported for this model.', None),
}
_UNVERIFIED = "Your organization must be verified to generate reasoning summaries."
_TOO_EXPENSIVE = (
    "This request requires more credits, or fewer max_tokens. You requested up to {} tokens, but can only afford {}."
)
_UNBOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation"


def effort_of(body):
    if body.get("thinking", {}).get("type") == "disabled":
        return "none"
    return body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get("effort")


@dataclass
class Service:
    """The account and the server behind the scripted model."""

    models: dict[str, int] | None = None  # each model's window; None serves any name, and has no list
    serves_unlisted: bool = False
    aliases: dict[str, str] = field(default_factory=dict)  # names that behave as a model above does
    is_verified: bool = True  # OpenAI gives reasoning summaries only to a verified organisation
    affordable_tokens: int | None = None  # OpenRouter checks the balance against the whole output limit
    ollama_window: int = 0  # if set, this is Ollama, which cuts a longer prompt without saying so
    reports_window: bool = True  # false for an Ollama whose own API is out of reach
    loaded: set[str] = field(default_factory=set)
    _prefixes: dict[str, list] = field(default_factory=dict)  # what came before each bound thinking block

    def refusal(self, api, body):
        """Return the status, message and code with which the service refuses a well-formed request, if it does."""
        model = body["model"]
        if self.models is not None and model not in self.models and not self.serves_unlisted:
            status, message, code = _MISSING_MODEL[api]
            return status, message.format(model), code
        lacking, message, code = _EFFORTS.get(self.aliases.get(model, model), ("", "", None))
        if effort_of(body) in lacking.split():
            return 400, message.format(effort_of(body)), code
        if not self.is_verified and "summary" in body.get("reasoning", {}):
            return 400, _UNVERIFIED, "unsupported_value"
        if self.affordable_tokens is not None and (limit := body.get("max_tokens", 65536)) > self.affordable_tokens:
            return 402, _TOO_EXPENSIVE.format(limit, self.affordable_tokens), 402
        if api == "messages" and not self._is_thinking_in_place(body):
            return 400, _UNBOUND, None
        return None

    def bind_thinking(self, body, thinking):
        if re.fullmatch(r"claude-\w+-5-6", body["model"]):
            self._prefixes[thinking] = _without_cache_marks(body["messages"])

    def is_bound(self, thinking):
        """Whether it is bound to its prefix, in which case a client may leave it out."""
        return thinking in self._prefixes

    def _is_thinking_in_place(self, body):
        messages = _without_cache_marks(body["messages"])
        return all(
            self._prefixes.get(block.get("thinking"), messages[:index]) == messages[:index]
            for index, message in enumerate(messages)
            for block in message["content"]
            if isinstance(block, dict)
        )


def _without_cache_marks(messages):
    return json.loads(
        json.dumps(messages), object_hook=lambda each: {k: v for k, v in each.items() if k != "cache_control"}
    )
