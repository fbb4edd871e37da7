"""Embeddings of texts, from any server that has OpenAI's embeddings API."""

from collections.abc import Sequence

import httpx

from core.models import budgets, ledger, tokens
from core.models.errors import ModelUnavailable
from core.models.messages import Usage
from core.models.model import ModelChoice, Payer
from core.models.provider_errors import ProviderError
from core.services import Services
from core.settings.chat import EmbeddingService
from core.settings.profiles import Profile

TIMEOUT_SECONDS = 30
_PROVIDER = "embeddings"


async def embed(services: Services, profile: Profile, texts: Sequence[str], payer: Payer) -> list[list[float]]:
    """Return a vector for each text, and record the call in the ledger."""
    service = profile.settings.sessions.embeddings
    count, price = sum(map(tokens.estimate_text, texts)), profile.settings.prices.get(service.model)
    usage = Usage(count, dollars=count * price.input / 1e6 if price else None)
    if limits := list(budgets.budgets_for(services.profile, profile, payer)):
        await services.db.read(lambda tx: budgets.check_budgets(tx, limits, usage, service.model))
    vectors = await _request(services.http, service, texts)
    choice = ModelChoice(service.model, _PROVIDER)
    await services.db.write(lambda tx: ledger.record(tx, profile.name, payer, choice, usage))
    return vectors


async def _request(http: httpx.AsyncClient, service: EmbeddingService, texts: Sequence[str]) -> list[list[float]]:
    try:
        response = await http.post(
            f"{service.base_url.rstrip('/')}/embeddings",
            headers={"authorization": f"Bearer {service.api_key}"} if service.api_key else {},
            json={"model": service.model, "input": list(texts)},
            timeout=TIMEOUT_SECONDS,
        )
        if response.is_success:
            vectors = {item["index"]: item["embedding"] for item in response.json()["data"]}
            return [[float(value) for value in vectors[position]] for position in range(len(texts))]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise ModelUnavailable("{cause}", cause=f"{service.model}: {error!r}") from error
    error_reply = ProviderError.from_response(response.status_code, response.content, response.headers)
    raise error_reply.to_model_error(service.model)
