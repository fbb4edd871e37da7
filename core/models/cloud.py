"""Where Amazon Bedrock, Google Vertex AI and Microsoft Foundry serve a model, in a wire format that Talaria has."""

import re
from pathlib import Path
from typing import NamedTuple

from core.base.files import expand_user
from core.base.loose_json import parse_json_object
from core.base.text import code
from core.models.errors import ModelError
from core.settings.profiles import Profile

BEDROCK, VERTEX, AZURE = NAMES = ("bedrock", "vertex", "azure-foundry")
VARIABLES = (
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    *("AWS_SESSION_TOKEN", "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "VERTEX_CREDENTIALS_PATH"),
    *("VERTEX_PROJECT_ID", "VERTEX_REGION", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"),
)
_BEDROCK_HOST = re.compile(r"https://bedrock-(runtime|mantle)\.([a-z0-9-]+)\.")
_API_PATH = re.compile(r"/(anthropic|anthropic/v1|openai|openai/v1|v1)$")


class Route(NamedTuple):
    base_url: str
    model: str
    api_mode: str


def normalize_base_url(url: str) -> str:
    """Return the base of an address that was configured with a final slash, or as a whole endpoint."""
    return url.strip().rstrip("/").removesuffix("/chat/completions")


def is_cloud(provider: str, url: str) -> bool:
    """Whether this is one of the clouds, and not an ordinary `/v1` server that is only labelled with its name."""
    url = normalize_base_url(url)
    is_ordinary = url.endswith("/v1") and not (
        url.endswith(("/openai/v1", "/anthropic/v1")) or _BEDROCK_HOST.match(url)
    )
    return provider in NAMES and not is_ordinary


def find_route(profile: Profile, provider: str, model: str, url: str) -> Route:
    """Return the address, name and wire format for a model. `url` is the configured address, if there is one."""
    url = normalize_base_url(url)
    if provider == VERTEX:
        return Route(url or _vertex_url(profile), model if "/" in model else f"google/{model}", "chat_completions")
    if provider == AZURE:
        return _azure_route(model, url)
    if not url or url.startswith("https://bedrock-runtime."):  # Hermes saves that address, which has another API
        url = f"https://bedrock-mantle.{aws_region(profile, url)}.api.aws"
    # This API's names have no inference profile, date or version.
    model = re.sub(r"^(us|us-gov|eu|apac|au|jp|global)\.|(-\d{8})?-v\d+(:\d+)?$", "", model)
    root = _API_PATH.sub("", url)
    if model.startswith("anthropic."):
        return Route(f"{root}/anthropic", model, "anthropic_messages")
    if re.match(r"openai\.gpt-\d", model):
        return Route(f"{root}/openai/v1", model, "codex_responses")
    return Route(f"{root}/v1", model, "chat_completions")


def models_url(provider: str, base_url: str) -> str:
    """Return the address of the list of models. Vertex has none here, and Azure's does not list deployments."""
    return f"{_API_PATH.sub('', base_url)}/v1/models" if provider == BEDROCK else ""


def aws_region(profile: Profile, url: str) -> str:
    if found := _BEDROCK_HOST.match(url):
        return found[2]
    env = profile.env
    return profile.settings.bedrock.region or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"


def google_credentials_file(profile: Profile) -> Path | None:
    name = profile.env.get("VERTEX_CREDENTIALS_PATH") or profile.env.get("GOOGLE_APPLICATION_CREDENTIALS")
    return profile.home.path / expand_user(name) if name else None


def _azure_route(deployment: str, url: str) -> Route:
    if not url:
        raise ModelError(
            "{variable} is not set. Add it to {file}.", variable=code("AZURE_FOUNDRY_BASE_URL"), file=code(".env")
        )
    root = _API_PATH.sub("", url)
    if "claude" in deployment.lower() or url.endswith(("/anthropic", "/anthropic/v1")):
        return Route(f"{root}/anthropic", deployment, "anthropic_messages")
    needs_responses = re.match(r"o\d|gpt-[5-9]|codex", deployment.lower())
    return Route(f"{root}/openai/v1", deployment, "codex_responses" if needs_responses else "chat_completions")


def _vertex_url(profile: Profile) -> str:
    env, settings = profile.env, profile.settings.vertex
    region = env.get("VERTEX_REGION") or settings.region
    project = env.get("VERTEX_PROJECT_ID") or settings.project_id or env.get("GOOGLE_CLOUD_PROJECT")
    if not project and (file := google_credentials_file(profile)):
        try:
            project = (parse_json_object(file.read_bytes()) or {}).get("project_id")
        except OSError as error:
            raise ModelError("Cannot read {path}: {cause}.", path=str(file), cause=error.strerror or "") from None
    if not project:
        raise ModelError("{key} is missing.", key=code("vertex.project_id"))
    host = "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"
    return f"https://{host}/v1beta1/projects/{project}/locations/{region}/endpoints/openapi"
