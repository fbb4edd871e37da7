"""Settings for the agent's loop, context and tools."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from core.settings.models import Effort
from core.settings.section import Keyword, NameList, Section, section
from core.settings.terminal import EnvVariables

Ratio = Annotated[float, Field(gt=0, le=1)]


class AgentSection(Section):
    max_turns: PositiveInt = 90
    """Model calls in one turn."""
    api_max_retries: PositiveInt = 3
    """Attempts for each model call."""
    reasoning_effort: Effort = ""
    """How hard the model thinks. Unset: the provider's choice."""
    gateway_timeout: NonNegativeFloat = 1800
    """Stop a turn after this many seconds without output from the model or a tool finishing. 0: never."""
    gateway_notify_interval: NonNegativeFloat = 180
    """Seconds between messages saying that a turn is still working. 0: none."""
    clarify_timeout: PositiveInt = 3600
    """Seconds to wait for the answer to a question."""
    system_prompt: str = ""
    """Extra instructions."""
    disabled_toolsets: NameList = ()
    """Toolsets that are off everywhere, whatever else names them."""


class Personality(Section):
    system_prompt: str = ""
    """Its instructions."""
    description: str = ""
    """Shown by `/personality`."""
    tone: str = ""
    """Added to the instructions."""
    style: str = ""
    """Added to the instructions."""


class CompressionSection(Section):
    enabled: bool = True
    """Summarise long sessions without being asked."""
    threshold: Ratio = 0.5
    """Summarise when the prompt reaches this share of the model's window."""
    target_ratio: Ratio = 0.2
    """The recent part that is kept word for word, as a share of the threshold."""
    protect_last_n: NonNegativeInt = 20
    """The latest messages, which are summarised only if the session could not go on otherwise."""
    protect_first_n: NonNegativeInt = 3
    """The first messages, which are protected in the same way."""
    hygiene_hard_message_limit: PositiveInt = 400
    """Summarise at this many messages, however short they are."""


class MemorySection(Section):
    memory_enabled: bool = True
    """Keep the agent's own notes."""
    user_profile_enabled: bool = True
    """Keep facts about each person."""
    memory_char_limit: PositiveInt = 2200
    """A note that would go over this is refused, so that the agent merges old ones."""
    user_char_limit: PositiveInt = 1375
    """The same limit for the facts about one person."""
    nudge_interval: NonNegativeInt = 10
    """Messages between reminders to save what is worth keeping. 0: none."""
    write_approval: bool = False
    """Hold each write until `/memory approve`."""
    owner: NameList = ()
    """The accounts, such as `telegram:111222333`, of the person whom `USER.md` is about, besides the terminal's."""


class SkillsSection(Section):
    external_dirs: NameList = ()
    """Further folders of skills. They are read-only."""
    disabled: NameList = ()
    """Skills that are never offered."""
    platform_disabled: dict[str, NameList] = section()
    """Skills that are never offered on one platform."""
    write_approval: bool = False
    """Ask an admin before the agent changes a skill."""
    creation_nudge_interval: NonNegativeInt = 10
    """Tool calls in one turn after which the agent is reminded that it can save a skill. 0: never."""


class ToolFilter(Section):
    include: NameList = ()
    """If set, only these tools. Globs work."""
    exclude: NameList = ()
    """Never these tools."""


class McpOAuth(Section):
    client_id: str = ""
    """A client that you registered. Unset: Talaria registers one."""
    client_secret: str = ""
    """That client's secret, if it has one."""
    issuer: str = ""
    """The only authorization server to use. Unset: the one that the MCP server names."""
    scope: str = ""
    """The scopes to ask for, with spaces between them. Unset: those that the server suggests."""
    redirect_uri: str = ""
    """The redirect address that the client was registered with. Nothing needs to listen there."""
    client_name: str = "Talaria"
    """The name on the consent page."""
    client_metadata_url: str = ""
    """The address of a client metadata document that you publish, for a server that takes one."""


class McpServer(Section):
    command: str = ""
    """The program to start, for a stdio server."""
    args: tuple[str, ...] = ()
    """Its arguments."""
    env: EnvVariables = section()
    """Its variables. It gets no other secrets."""
    url: str = ""
    """The address of an HTTP server."""
    headers: dict[str, str] = section()
    """Sent with each request."""
    auth: Annotated[Literal["", "header", "oauth"], Keyword] = ""
    """With `oauth`, each person signs in as themselves."""
    oauth: McpOAuth = section(McpOAuth)
    transport: Annotated[Literal["", "stdio", "http", "streamable-http", "streamable_http", "sse"], Keyword] = ""
    """`sse` for a server that uses the older HTTP transport."""
    enabled: bool = True
    """False keeps it off."""
    timeout: PositiveFloat = 300
    """Seconds for one call."""
    connect_timeout: PositiveFloat = 60
    """Seconds to start and list its tools."""
    tools: ToolFilter = section(ToolFilter)

    @model_validator(mode="after")
    def _require_command_or_url(self) -> Self:
        if self.enabled and not (self.command or self.url):
            raise ValueError("give a command or a url")
        return self

    @property
    def uses_oauth(self) -> bool:
        return self.auth == "oauth" and not self.command


class WebSection(Section):
    backend: str = ""
    """`tavily`, `exa`, `firecrawl`, `searxng` or `duckduckgo`. Unset: the first with a key, else `duckduckgo`."""
    search_backend: str = ""
    """For searches only."""
    extract_backend: str = ""
    """For reading pages only. `builtin` fetches them from this host."""


class ToolOutputSection(Section):
    max_bytes: Annotated[int, Field(ge=500)] = 50_000
    """A longer result is truncated, and saved in full to a file in the workspace."""
    max_lines: Annotated[int, Field(ge=10)] = 2000
    """The same limit, in lines."""


class Blocklist(Section):
    enabled: bool = False
    """Block the domains below for the web tools."""
    domains: NameList = ()
    """Each covers its subdomains. Globs work."""


class BrowserSection(Section):
    executable_path: str = ""
    """The Chromium to run. Unset: the one on `PATH`."""
    inactivity_timeout: PositiveFloat = 120
    """Seconds without use after which a browser ends."""
    command_timeout: PositiveFloat = 30
    """Seconds that one action in the browser may take."""


class SecuritySection(Section):
    allow_private_urls: bool = False
    """Let the web tools reach loopback and private addresses. Link-local ones stay blocked."""
    website_blocklist: Blocklist = section(Blocklist)


class MemberRole(Section):
    toolsets: NameList = ()
    """What members get besides the safe tools: `terminal`, `code_execution`, `messaging`, `skills`, an MCP server."""


class RolesSection(Section):
    member: MemberRole = section(MemberRole)


def _validate_timezone(name: str) -> str:
    try:
        return name and ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        raise ValueError("Expected a time zone's IANA name, such as Europe/Berlin") from None


TimeZone = Annotated[str, AfterValidator(_validate_timezone)]


class AgentSettings(Section):
    agent: AgentSection = section(AgentSection)
    timezone: TimeZone = ""
    """An IANA name, for schedules and resets. Unset: the host's."""
    personalities: dict[str, str | Annotated[Personality, Tag("Personality")]] = section()
    """Named instructions for `/personality`: a text, or the keys below."""
    context_file_max_chars: PositiveInt | None = None
    """Characters to read from `SOUL.md` or a project file. Unset: 20,000, and more for windows over 200,000 tokens."""
    compression: CompressionSection = section(CompressionSection)
    memory: MemorySection = section(MemorySection)
    skills: SkillsSection = section(SkillsSection)
    toolsets: NameList = ("talaria-cli",)
    """The toolsets of a platform that has no list of its own. `talaria-P` and `hermes-P` mean all of them."""
    platform_toolsets: dict[str, NameList] = section()
    """By platform. `cli` is for the terminal, cards, and runs that come from no chat."""
    roles: RolesSection = section(RolesSection)
    mcp_servers: dict[str, McpServer] = section()
    tool_output: ToolOutputSection = section(ToolOutputSection)
    web: WebSection = section(WebSection)
    browser: BrowserSection = section(BrowserSection)
    security: SecuritySection = section(SecuritySection)
