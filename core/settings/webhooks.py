"""Settings for webhooks: the listener, its routes and their filters."""

from __future__ import annotations

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from core.platforms.types import Role
from core.settings.rooms import PlatformKey
from core.settings.section import Keyword, NameList, Section, section

ROUTE_PREFIX = "webhook:"  # a route counts as the person whose id is this and its name
_COMBINATIONS = {"all", "any", "not_"}


class Filter(BaseModel):
    """One test of a field, or a combination of filters."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    field: str = ""
    exists: bool = True
    missing: bool = True
    equals: Any = None
    not_equals: Any = None
    contains: Any = None
    in_: tuple[Any, ...] = Field((), alias="in")
    in_file: str = ""
    regex: re.Pattern[str] | None = None
    all: tuple[Filter, ...] = ()
    any: tuple[Filter, ...] = ()
    not_: Filter | None = Field(None, alias="not")

    @property
    def operator(self) -> str:
        (name,) = self.model_fields_set - {"field"}
        return name

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if len(self.model_fields_set - {"field"}) != 1 or bool(self.field) == (self.operator in _COMBINATIONS):
            raise ValueError("Expected a field with one test, such as equals, or one of all, any and not")
        if self.operator in ("regex", "not_") and getattr(self, self.operator) is None:
            raise ValueError("Expected a value")
        return self


def _parse_filters(value: Any) -> tuple[Filter, ...]:
    return tuple(map(Filter.model_validate, value if isinstance(value, list | tuple) else [value]))


def validate_route_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("Expected a name of up to 64 letters, digits, dots, hyphens and underscores")
    return name


def _expand_switch(value: Any) -> Any:
    """Read `true` as a section with its defaults, and `false` as none."""
    if isinstance(value, bool):
        return {} if value else None
    return value


class RouteTarget(Section):
    chat_id: str = ""
    """The chat, as a template. Unset: the platform's home channel."""
    thread_id: str = ""
    """A thread or topic in it, as a template."""
    message_thread_id: str = ""
    """Another name for `thread_id`."""
    repo: str = ""
    """For `github_comment`: the repository, as a template. Unset: `{repository.full_name}`."""
    pr_number: str = ""
    """For `github_comment`: the pull request, as a template. Unset: `{number}`."""


class RouteCard(Section):
    title: str = ""
    """The card's title, as a template. Unset: the start of the prompt."""
    assignee: str = ""
    """The profile that works on it. Unset: `kanban.default_assignee`."""
    board: str = "default"
    """The board that gets it."""


class Route(Section):
    enabled: bool = True
    """False refuses the route's events."""
    description: str = ""
    """What `webhook list` says about it."""
    secret: str = ""
    """What its senders sign with. Unset: `webhook.secret`."""
    watch: PlatformKey | None = None
    """A room, as `PLATFORM:CHAT`. Other bots' messages there are the route's events, in place of HTTP requests."""
    events: NameList = ()
    """If set, the only types of event that it takes."""
    filters: Annotated[tuple[Any, ...], BeforeValidator(_parse_filters)] = ()
    """Tests that an event must all pass."""
    script: str = ""
    """A file in the home's `scripts` folder, which can change or drop each event."""
    prompt: str = ""
    """A template for the prompt, the message or the card's body. Unset: the payload."""
    key: str = ""
    """A template. Events for which it gives the same text join one thread or card."""
    merge_seconds: NonNegativeFloat = 10
    """The least time between two runs, posts or comments for one key. The events in between are merged."""
    deliver: str = "log"
    """`log`, `PLATFORM[:CHAT[:THREAD]]` or `github_comment`. A route that watches a room answers there by default."""
    deliver_extra: RouteTarget = section(RouteTarget)
    deliver_only: bool = False
    """Post the filled prompt, with no model."""
    card: Annotated[RouteCard | None, BeforeValidator(_expand_switch)] = None
    """Make a card in place of a run. `true` takes the defaults."""
    repo: str = ""
    """A name under `repos`. Its cards work on that repository, and any event prompts a look at its pull requests."""
    skills: NameList = ()
    """Skills to load for the run or the card."""
    toolsets: NameList | None = None
    """If set, a run gets only these of the room's toolsets."""
    role: Annotated[Role, Keyword] = Role.MEMBER
    """Whose rights its runs and cards have."""

    @model_validator(mode="after")
    def _check_toolsets(self) -> Self:
        if self.card and self.toolsets is not None:
            raise ValueError("toolsets does not narrow a card's worker. Set the toolsets of the card's assignee")
        return self


class WebhookSection(Section):
    enabled: bool = False
    """Listen for webhooks. Hermes's `platforms.webhook` and `platforms.webhook.extra` are this section too."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=8644, ge=1, le=65535)
    """The port to listen on."""
    secret: str = ""
    """The secret of the routes that have none of their own."""
    rate_limit: PositiveInt = 30
    """Runs, posts and cards that one route starts in a minute. Further events are stored, and wait."""
    max_body_bytes: PositiveInt = 2**20
    """The largest request that is read."""
    script_timeout_seconds: PositiveFloat = 30
    """How long a route's script may run."""
    routes: dict[Annotated[str, AfterValidator(validate_route_name)], Route] = section()
    """By name. Each is served at `/webhooks/NAME`."""


class WebhookSettings(Section):
    webhook: WebhookSection = section(WebhookSection)
