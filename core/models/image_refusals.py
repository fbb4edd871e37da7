"""Finds the image that a provider refuses, so that it alone is left out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from core.base.bounded import BoundedDict
from core.base.text import Phrase, truncate_line
from core.models.images import size_of
from core.models.messages import Assistant, Image, Message, User
from core.models.model import Panel
from core.models.provider_errors import MAX_MESSAGE_LENGTH, ProviderError
from core.platforms.types import Post

MAX_SINGLE_TRIES = 10
MAX_REMEMBERED = 10_000
REFUSAL_PANEL = "refused-images"
_REFUSED = "[An image was here, which this model could not take.]"
_ABOUT_IMAGES = r"image|\bvision|multi.?modal"
_NO_VISION = r"supports? (image|vision)(?!/| format| type)|image.input is not supported|not (a )?multi.?modal"


class ImageVerdicts:
    """Remembers which images a model has taken or refused, so that a refused one is not sent again."""

    def __init__(self) -> None:
        self._taken = BoundedDict[Image, bool](MAX_REMEMBERED)

    def get(self, image: Image) -> bool | None:
        return self._taken.get(image)

    def record(self, image: Image, *, taken: bool) -> None:
        self._taken[image] = taken


class ImageSelection:
    """The images of one call. A provider's refusal seldom says which is at fault, so they are left out in turn."""

    def __init__(self, verdicts: ImageVerdicts, messages: Sequence[Message]) -> None:
        self._verdicts, self._messages = verdicts, messages
        images = [image for message in messages if not isinstance(message, Assistant) for image in message.images]
        self._known_refused = {image for image in images if verdicts.get(image) is False}
        self._candidates = [image for image in reversed(images) if image not in self._known_refused]
        self._left_out: Collection[Image] = ()
        self._tries: Iterator[Collection[Image]] | None = None
        self._cause = ""

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """Return the messages with a note in place of each image that is left out."""
        dropped = {*self._known_refused, *self._left_out}
        return [_without(message, dropped) for message in messages]

    def try_without_some(self, error: ProviderError) -> bool:
        """Choose other images to leave out. Returns False if images are not the cause, or all have been left out."""
        if len(self._left_out) == len(self._candidates) or not (error.status == 413 or error.matches(_ABOUT_IMAGES)):
            return False
        self._cause = "HTTP 413, too large" if error.status == 413 else truncate_line(error.message, MAX_MESSAGE_LENGTH)
        self._tries = self._tries or self._plan_tries(error)
        self._left_out = next(self._tries)
        return True

    def record_success(self, model: str) -> Panel | None:
        """Remember the verdicts. Returns a notice if the model refused an image that a person has just sent."""
        for image in self._candidates:
            self._verdicts.record(image, taken=image not in self._left_out)
        just_sent = takewhile(lambda message: isinstance(message, User), reversed(self._messages))
        images = [image for message in just_sent if isinstance(message, User) for image in reversed(message.images)]
        numbers = [str(number) for number, image in enumerate(reversed(images), 1) if image in self._left_out]
        if not numbers:
            return None
        notice = Phrase(
            "{model} refused image {numbers} of {count}: {cause}",
            model=model,
            numbers=", ".join(numbers),
            count=len(images),
            cause=self._cause,
        )
        return Panel(REFUSAL_PANEL, Post(notice), final=True)

    def _plan_tries(self, error: ProviderError) -> Iterator[Collection[Image]]:
        """Yield what to leave out: each likely image alone, then all that are new, then all."""
        new = [image for image in self._candidates if self._verdicts.get(image) is None]
        suspects = sorted(self._candidates, key=size_of, reverse=True) if error.status == 413 else new
        if not error.matches(_NO_VISION):
            yield from ([image] for image in suspects[:MAX_SINGLE_TRIES])
            if len(new) > 1:
                yield new
        yield self._candidates


def _without(message: Message, dropped: Collection[Image]) -> Message:
    if isinstance(message, Assistant) or not any(image in dropped for image in message.images):
        return message
    kept = tuple(image for image in message.images if image not in dropped)
    return replace(message, text=message.text + f"\n{_REFUSED}" * (len(message.images) - len(kept)), images=kept)
