"""Settings for showing an answer while it is being written."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from core.settings.section import Keyword, Section, section


class StreamingSection(Section):
    enabled: bool = True
    """Show an answer as it grows."""
    transport: Annotated[Literal["auto", "draft", "edit", "off"], Keyword] = "auto"
    """`auto` and `draft` use the platform's own streaming where it has one; `edit` always edits a message."""
    edit_interval: NonNegativeFloat = 0.8
    """The minimum time between updates, in seconds. The platform's rate limit may make it longer."""
    buffer_threshold: NonNegativeInt = 24
    """New characters that trigger an update. With fewer, the update waits one more interval."""
    cursor: str = " ▉"
    """Shown at the end of an unfinished answer."""
    fresh_final_after_seconds: NonNegativeFloat = 0
    """If the preview is older than this, send the answer as a new message, which notifies people. 0: always edit."""


class StreamingSettings(Section):
    streaming: StreamingSection = section(StreamingSection)
