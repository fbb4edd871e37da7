"""Settings for providers, models and budgets."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from core.settings.section import Keyword, Section, section

ApiMode = Annotated[
    Literal["", "chat_completions", "anthropic_messages", "codex_responses"],
    BeforeValidator(lambda value: "" if value == "bedrock_converse" else value),  # Hermes's default for Bedrock
    Keyword,
]
EffortLevel = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]
Effort = Annotated[
    Literal["", EffortLevel], Keyword, BeforeValidator(lambda value: "none" if value is False else value)
]
EFFORTS: tuple[str, ...] = get_args(EffortLevel)


class ProviderConnection(Section):
    base_url: str = ""
    """The API's address. Unset: the provider's."""
    api_key: str = ""
    """The key. Unset: the provider's variable in `.env`."""
    key_env: str = ""
    """The variable in `.env` that holds the key."""
    api_mode: ApiMode = ""
    """The wire format. Unset: the provider's."""
    auth_mode: Annotated[str, Keyword] = ""
    """`entra_id` signs in to Azure with Microsoft Entra ID instead of a key."""
    extra_body: dict[str, Any] = section()
    """Fields added to every request."""


class MainModel(ProviderConnection):
    default: str = ""
    """The model's name. Unset: the provider's usual one."""
    provider: str = "auto"
    """`auto` takes the first provider with a key."""
    context_length: NonNegativeInt = 0
    """The window, in tokens. 0: from the server or the built-in catalogue."""
    max_tokens: NonNegativeInt = 0
    """The longest answer, in tokens. 0: the provider's choice."""
    stall_timeout: PositiveFloat = 300
    """Retry a call to any model after this many seconds without output."""


class ServedModel(Section):
    context_length: NonNegativeInt = 0
    """This model's window, in tokens."""


def _models_by_name(models: Any) -> Any:
    """Accept a list of model names in place of a mapping."""
    if isinstance(models, list) and all(isinstance(name, str) for name in models):
        return {name: {} for name in models}
    return {name: details or {} for name, details in models.items()} if isinstance(models, dict) else models


class NamedProvider(ProviderConnection):
    model: str = ""
    """The model to use when none is named."""
    models: Annotated[dict[str, ServedModel], BeforeValidator(_models_by_name)] = section()
    """The models that it serves, by name."""


class ModelConfig(ProviderConnection):
    provider: str = ""
    """Unset or `auto`: the main model's."""
    model: str = ""
    """The model's name."""
    reasoning_effort: Effort = ""
    """How hard it thinks."""


class AuxiliaryTimeout(Section):
    timeout: PositiveFloat | None = None
    """Seconds for each call. Unset: 900."""


class AuxiliaryTask(ModelConfig):
    timeout: PositiveFloat | None = None
    """Seconds for each call. Unset: from 30 to 900, by task."""


class TitleGeneration(AuxiliaryTask):
    enabled: bool = True
    """Name a session when `/sessions`, `/resume` or `/title` first shows it without a name."""


class AuxiliarySection(Section):
    approval: AuxiliaryTask = section(AuxiliaryTask)
    """Judges commands when `approvals.mode` is `smart`."""
    compression: AuxiliaryTask = section(AuxiliaryTask)
    """Summarises long sessions."""
    goal_judge: AuxiliaryTask = section(AuxiliaryTask)
    """Decides whether a goal is met."""
    kanban_decomposer: AuxiliaryTask = section(AuxiliaryTask)
    """Splits a card into smaller ones."""
    moa_aggregator: AuxiliaryTimeout = section(AuxiliaryTimeout)
    """A mixture's aggregator. Its preset names the model."""
    moa_reference: AuxiliaryTimeout = section(AuxiliaryTimeout)
    """A mixture's references. Its preset names the models."""
    title_generation: TitleGeneration = section(TitleGeneration)
    """Names sessions."""
    triage_specifier: AuxiliaryTask = section(AuxiliaryTask)
    """Turns a rough card into a specification."""
    vision: AuxiliaryTask = section(AuxiliaryTask)
    """Describes images."""
    web_extract: AuxiliaryTask = section(AuxiliaryTask)
    """Condenses web pages."""


class Preset(Section):
    description: str = ""
    """Shown in lists and pickers."""
    reference_models: Annotated[
        tuple[ModelConfig, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
    ] = ()
    """The advisers, each with a `provider` and a `model`."""
    aggregator: ModelConfig = section(ModelConfig)
    """The model that reads the advice, uses the tools and answers."""
    reference_max_tokens: NonNegativeInt = 0
    """The longest advice, in tokens. 0: no limit."""
    reference_temperature: NonNegativeFloat | None = None
    """Unset: not sent."""
    aggregator_temperature: NonNegativeFloat | None = None
    """Unset: not sent."""
    fanout: Annotated[Literal["user_turn", "per_iteration"], Keyword] = "user_turn"
    """Ask the references once for each message, or again after every tool result."""
    straggler_seconds: NonNegativeFloat = 20
    """How long to wait for the rest once half of the references have answered. 0 waits for all."""
    enabled: bool = True
    """False hides it; a session that is already on it uses the aggregator alone."""
    save_traces: bool | None = None
    """Overrides `moa.save_traces`."""

    @model_validator(mode="wrap")
    @classmethod
    def _tolerate_malformed(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Any:
        try:
            return handler(data)
        except ValidationError as error:
            first = error.errors()[0]
            return MalformedPreset.model_construct(key=".".join(map(str, first["loc"])), cause=first["msg"])


class MalformedPreset(Preset):
    """Replaces a preset that is invalid, so that only this preset is unusable and the rest of the file works."""

    key: str
    cause: str


class MoaSection(Section):
    default_preset: str = ""
    """The preset that `/moa` uses. Unset: the first."""
    active_preset: str = ""
    """Only shown by `moa list`. To select a preset, set `model.provider` to `moa`."""
    save_traces: bool = False
    """Record what each model was asked and said, as JSON lines."""
    trace_dir: str = ""
    """Where traces go. Unset: `sessions` in the home."""
    presets: dict[str, Preset] = section()
    """Mixtures, by name."""


class BudgetLimit(Section):
    model_config = ConfigDict(extra="forbid")  # a mistyped key would leave spending unlimited

    tokens: NonNegativeInt | None = None
    """Tokens read and written."""
    dollars: NonNegativeFloat | None = None
    """US dollars."""


class UnattendedLimit(BudgetLimit):
    tokens: NonNegativeInt | None = 5_000_000
    """Tokens read and written."""


class MemberLimit(BudgetLimit):
    tokens: NonNegativeInt | None = 30_000_000
    """Tokens read and written."""


class SharedLimit(BudgetLimit):
    tokens: NonNegativeInt | None = 200_000_000
    """Tokens read and written."""


class BudgetsSection(Section):
    per_run: BudgetLimit = section(BudgetLimit)
    """For one message, card or job, with its subagents."""
    unattended: UnattendedLimit = section(UnattendedLimit)
    """For one card or job, with its subagents."""
    per_member_daily: MemberLimit = section(MemberLimit)
    """For each member, from midnight in `timezone`."""
    shared_daily: SharedLimit = section(SharedLimit)
    """For all members and all unattended work together. Admins' own turns do not count."""
    per_user_daily: BudgetLimit = section(BudgetLimit)
    """For each person, admins included."""
    daily: BudgetLimit = section(BudgetLimit)
    """For everyone together, admins included."""


class Price(Section):
    input: NonNegativeFloat
    """Dollars for a million tokens of prompt."""
    output: NonNegativeFloat
    """Dollars for a million tokens of answer."""
    cache_read: NonNegativeFloat | None = None
    """Unset: as `input`."""
    cache_write: NonNegativeFloat | None = None
    """Unset: as `input`."""


class PromptCaching(Section):
    cache_ttl: Annotated[Literal["5m", "1h"], Keyword] = "5m"
    """How long Anthropic's models keep a prompt."""


class SpeechService(Section):
    model: str = ""
    """Unset: the provider's usual one."""
    base_url: str = ""
    """Any server with OpenAI's `/audio/transcriptions`."""
    api_key: str = ""
    """Unset: the provider's variable in `.env`."""
    language: str = ""
    """An ISO 639-1 code. Unset: detected."""


class SpeechSection(Section):
    enabled: bool = True
    """Transcribe voice notes."""
    provider: Annotated[str, Keyword] = ""
    """`openai`, `groq`, `mistral` or `local`. Unset: the first that is set up."""
    local: SpeechService = section(SpeechService)
    """A server of your own; it needs `base_url`."""
    groq: SpeechService = section(SpeechService)
    """Uses `GROQ_API_KEY`."""
    openai: SpeechService = section(SpeechService)
    """Uses `VOICE_TOOLS_OPENAI_KEY` or `OPENAI_API_KEY`."""
    mistral: SpeechService = section(SpeechService)
    """Uses `MISTRAL_API_KEY`."""


class BedrockSection(Section):
    region: str = ""
    """Unset: `AWS_REGION`, or else `us-east-1`."""


class VertexSection(Section):
    project_id: str = ""
    """Unset: the project of the credentials file."""
    region: str = "global"
    """Where requests are served."""


class ModelSettings(Section):
    model: MainModel = section(MainModel)
    providers: dict[str, NamedProvider] = section()
    """Endpoints of your own, chosen as `NAME` or `custom:NAME`."""
    bedrock: BedrockSection = section(BedrockSection)
    vertex: VertexSection = section(VertexSection)
    fallback_providers: tuple[ModelConfig, ...] = ()
    """Tried in order on rate limits, server errors and connection errors."""
    auxiliary: AuxiliarySection = section(AuxiliarySection)
    moa: MoaSection = section(MoaSection)
    budgets: BudgetsSection = section(BudgetsSection)
    prices: dict[str, Price] = section()
    """By model name, for those that the built-in catalogue lacks or has wrong."""
    prompt_caching: PromptCaching = section(PromptCaching)
    stt: SpeechSection = section(SpeechSection)
