"""Speech to text, using any server that has OpenAI's transcription API."""

import asyncio
from pathlib import Path

import httpx

from core.base.text import code, replace_lone_surrogates
from core.models import budgets, ledger, tokens
from core.models.errors import ModelError, ModelUnavailable
from core.models.messages import Usage
from core.models.model import ModelChoice, Payer
from core.models.provider_errors import ProviderError
from core.models.providers import provider_for_url
from core.models.wire import drop_empty
from core.services import Services
from core.settings.models import SpeechService
from core.settings.profiles import Profile

MAX_RECORDING_MB = 25
_MIN_USAGE = Usage(1, dollars=1e-6)  # a nominal cost, so that an exhausted budget rejects the call
SERVICES = {  # default URL, default model, API key variables
    "local": ("", "whisper-1", ()),
    "groq": ("https://api.groq.com/openai/v1", "whisper-large-v3-turbo", ("GROQ_API_KEY",)),
    "openai": ("https://api.openai.com/v1", "gpt-transcribe", ("VOICE_TOOLS_OPENAI_KEY", "OPENAI_API_KEY")),
    "mistral": ("https://api.mistral.ai/v1", "voxtral-mini-transcribe-latest", ("MISTRAL_API_KEY",)),
}


async def transcribe(services: Services, profile: Profile, path: Path, payer: Payer) -> str:
    """Return the text of a recording, and record it in the ledger.

    These services charge by the minute, at prices that the catalogue lacks, so only the text's tokens are counted.
    """
    name, service = _select_service(profile)
    if limits := list(budgets.budgets_for(services.profile, profile, payer)):
        await services.db.read(lambda tx: budgets.check_budgets(tx, limits, _MIN_USAGE, service.model))
    text = await _request_transcription(services.http, name, service, path)
    usage = Usage(output=tokens.estimate_text(text))
    await services.db.write(lambda tx: ledger.record(tx, profile.name, payer, ModelChoice(service.model, name), usage))
    return text


async def _request_transcription(http: httpx.AsyncClient, name: str, service: SpeechService, path: Path) -> str:
    if path.stat().st_size > MAX_RECORDING_MB * 1e6:
        raise ModelError("That recording is over {limit} MB, too long to transcribe.", limit=MAX_RECORDING_MB)
    # The service detects the format from the file name, and recognises Ogg only as `.ogg`.
    suffix = ".ogg" if path.suffix.lower() in (".oga", ".opus", "") else path.suffix.lower()
    try:
        response = await http.post(
            f"{service.base_url.rstrip('/')}/audio/transcriptions",
            headers={"authorization": f"Bearer {service.api_key}"} if service.api_key else {},
            data=drop_empty(model=service.model, language=service.language),
            files={"file": (f"recording{suffix}", await asyncio.to_thread(path.read_bytes))},
            timeout=120,
        )
        if response.is_success:
            return replace_lone_surrogates(str(response.json()["text"])).strip()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        raise ModelUnavailable("Transcription by {service} failed: {cause}", service=name, cause=str(error)) from error
    raise ProviderError.from_response(response.status_code, response.content, response.headers).to_model_error(name)


def _select_service(profile: Profile) -> tuple[str, SpeechService]:
    """Return the first transcription service that is set up, with its defaults filled in.

    If `stt.provider` names one, no other is tried, so that `local` never sends a recording elsewhere.
    """
    stt = profile.settings.stt
    if not stt.enabled:
        raise ModelError("Voice notes are not transcribed, because {key} is false.", key=code("stt.enabled"))
    for name, (url, model, variables) in SERVICES.items():
        configured: SpeechService = getattr(stt, name)
        variable = next(filter(profile.env.get, variables), "")
        if variable == "OPENAI_API_KEY":  # that key belongs to whichever server chat requests go to
            url = profile.env.get("OPENAI_BASE_URL") or url
        if name == "openai" and provider_for_url(configured.base_url or url) != "openai":
            model = "whisper-1"  # the name that compatible servers know
        key = (configured.api_key or profile.env.get(variable, "")).strip()
        if stt.provider in ("", "auto", name) and (configured.base_url or (url and key)):
            return name, configured.model_copy(
                update={"base_url": configured.base_url or url, "model": configured.model or model, "api_key": key}
            )
    raise ModelError(
        "Voice notes need a transcription service. Set {provider} to groq, openai or mistral and add its key, "
        "or to local with {url}.",
        provider=code("stt.provider"),
        url=code("stt.local.base_url"),
    )
