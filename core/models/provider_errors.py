"""Parses providers' error responses and classifies them: context overflow, quota, rate limit, retryable or fatal."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Self

from core.base.text import replace_lone_surrogates, truncate_line
from core.models.errors import ContextOverflow, ModelError, ModelUnavailable, RetryableError
from core.settings.models import EFFORTS

MAX_MESSAGE_LENGTH = 400
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum (context|prompt) length|prompt is too long|exceeds? (the )?(available )?context"
    r"|exceed_context_size|context size has been exceeded|request_too_large|input token count.*exceeds"
    r"|model token limit|range of input length|context (window|length).{0,20}exceed|exceeds? max length"
    r"|context length (is|of) only|(greater|longer) than the (model's )?(context|maximum model) length"
    r"|input (is )?too long|prompt too long|reduce the length of the messages|more than max tokens allowed"
    r"|input tokens exceed the configured limit|current length is.{0,20}while limit is"
)
_OUT_OF_QUOTA = re.compile(
    r"insufficient.(quota|balance|credits)|usage.limit|usage_not_included|billing_error|credit balance|spend.{0,4}limit"
    r"|key limit exceeded|exceeded_current_quota"
)
_MISSING_MODEL = re.compile(
    r"model_not_found|model_decommissioned|deploymentnotfound|^model: \S+$|not a valid model|model not exist"
    r"|unknown model|model is not supported when using codex|no endpoints found for"
    r"|model.{0,80}(not found|does not exist|no longer available|has been (retired|deprecated))"
)
_OUTPUT_LIMIT = re.compile(r"can only afford (\d+)|max_tokens: \d+ > (\d+)")
_EFFORT_CHOICES = re.compile(r"(?:supported (?:values|levels)|valid levels|please use|one of|input should be)(.*)")
_BAD_REQUEST = re.compile(r"invalid|bad.?request|policy|mismatch|not_found|permission|authentication|unsupported")


@dataclass(eq=False)
class ProviderError(Exception):
    """An error as the provider reported it, before it is classified."""

    status: int  # 200 if the error came inside a stream and had no status of its own
    message: str
    kind: str = ""  # the provider's error type and code
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_response(cls, status: int, content: bytes, headers: Mapping[str, str]) -> Self:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            text = content.decode(errors="replace").strip()
            return cls(status, "a web page instead of an answer" if text.startswith("<") else text, "", headers)
        return cls.from_body(status, body, headers)

    @classmethod
    def from_body(cls, status: int, body: Any, headers: Mapping[str, str]) -> Self:
        while isinstance(body, list | dict) and (inner := _inner_error(body)):
            body = inner
        if not isinstance(body, dict):
            return cls(status, str(body), "", headers)
        if status == 200 and re.fullmatch(r"[45]\d\d", str(body.get("code"))):
            status = int(body["code"])
        upstream = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
        message = ": ".join(str(part) for part in (body.get("message"), upstream) if part)
        kind = " ".join(str(body[key]) for key in ("type", "code") if body.get(key))
        return cls(status, message or kind or json.dumps(body), kind, headers)

    def matches(self, pattern: str | re.Pattern[str]) -> bool:
        """Whether the pattern occurs in the lower-cased message or kind."""
        return any(re.search(pattern, text[:4000].lower()) for text in (self.message, self.kind))

    @property
    def cause(self) -> str:
        """The provider's words, fit to be shown."""
        return replace_lone_surrogates(truncate_line(self.message, MAX_MESSAGE_LENGTH)) or f"HTTP {self.status}"

    @property
    def is_missing_model(self) -> bool:
        return self.status in (400, 404, 410) and self.matches(_MISSING_MODEL)

    @property
    def allowed_output(self) -> int:
        """The most output tokens that the model allows or the balance covers, or 0 if the error does not say."""
        found = _OUTPUT_LIMIT.search(self.message)
        return int(found[1] or found[2]) if found else 0

    @property
    def allowed_efforts(self) -> set[str]:
        """The reasoning efforts that the error offers to choose from."""
        found = _EFFORT_CHOICES.search(self.message.lower())
        levels = set(re.findall("[a-z]+", found[1])).intersection(EFFORTS) if found else set()
        return levels if "high" in levels else set()  # another option's choices may include `none`

    def to_model_error(self, model: str) -> ModelError:
        """Convert to the `ModelError` subclass that tells callers how to react."""
        cause = self.cause
        # OpenAI sends 429 for a prompt that exceeds the per-minute token limit on its own. Waiting does not help.
        if self.status == 413 or self.matches("^request too large" if self.status == 429 else _OVERFLOW):
            return ContextOverflow("The conversation is too long for {model}: {cause}", model=model, cause=cause)
        if self.status == 402 or self.matches(_OUT_OF_QUOTA):
            return ModelUnavailable("{model} is out of credit or quota: {cause}", model=model, cause=cause)
        if self.status == 401:
            return ModelError("{model} did not accept the key: {cause}", model=model, cause=cause)
        if not self._is_retryable():
            return ModelError("{model} refused the request: {cause}", model=model, cause=cause)
        if self.status == 429 or self.matches("rate.limit"):
            error = RetryableError("{model} is rate-limited: {cause}", model=model, cause=cause)
        else:
            error = RetryableError("{model} failed: {cause}", model=model, cause=cause)
        error.retry_after = self._retry_after()
        return ModelUnavailable("{cause}", cause=error.text) if self.headers.get("x-should-retry") == "false" else error

    def _is_retryable(self) -> bool:
        if self.status == 200:
            return not _BAD_REQUEST.search(self.kind.lower())
        return self.status in (408, 409, 429) or self.status >= 500 or self.headers.get("x-should-retry") == "true"

    def _retry_after(self) -> float | None:
        """Return the delay in seconds that the headers or the message ask for, if any."""
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time()
        found = re.search(r"(?:try again|retry) in (\d+(?:\.\d+)?) ?(ms|s)", self.message)
        if not found:
            return None
        return float(found[1]) / 1000 if found[2] == "ms" else float(found[1])


def _inner_error(body: list[Any] | dict[str, Any]) -> Any:
    if isinstance(body, list):
        return body[0] if body else None
    return body.get("error") or body.get("response") or body.get("detail")
