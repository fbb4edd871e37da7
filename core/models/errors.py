"""The ways in which a model call can fail."""

from core.base.errors import UserError


class ModelError(UserError):
    """A model call failed. The message gives the provider's reason in a form that a person can act on."""


class ModelUnavailable(ModelError):
    """The provider is down, rate-limited or out of quota. The request itself is not at fault."""


class RetryableError(ModelUnavailable):
    """A temporary failure: the same request may succeed if it is sent again."""

    retry_after: float | None = None  # the delay in seconds that the provider asked for


class EmptyAnswer(RetryableError):
    """The model ended its answer properly, but with no text and no tool calls."""


class CallWrittenAsText(ModelError):
    """The answer is a tool call in the model's own markup, which its server should have parsed."""


class ContextOverflow(ModelError):
    """The prompt is larger than the model's context window."""


class OverBudget(ModelError):
    """A budget does not allow the call, so nothing was sent."""


class OverRunBudget(OverBudget):
    """The run has used up its own budget, so waiting for the next day will not help."""
