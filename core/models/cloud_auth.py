"""Authenticates to the three clouds without an API key, through their own libraries. Each library is an extra.

Credentials in the profile's `.env` come first. With none there, the library looks in its usual places.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from core.base.text import code, truncate_line
from core.models import cloud
from core.models.errors import ModelError, RetryableError
from core.models.provider_errors import MAX_MESSAGE_LENGTH
from core.models.providers import Endpoint
from core.services import Services
from core.settings.profiles import Profile

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_SCOPE = "https://ai.azure.com/.default"


class CloudAuth(ABC):
    """An `Auth` that calls a cloud's library, which blocks, in a thread."""

    extra: str

    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self._secrets, self._profile, self._endpoint = services.secrets, profile, endpoint
        self._credentials: Any = None
        self._lock = threading.Lock()

    async def headers(
        self, method: str, url: str, content: bytes, rejected: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        def authenticate() -> dict[str, str]:
            with self._lock:
                if rejected:
                    self._credentials = None
                return self._authenticate(method, url, content)

        try:
            return await asyncio.to_thread(authenticate)
        except ImportError:
            package = code(f"talaria-gateway[{self.extra}]")
            raise ModelError(
                "Without an API key, {provider} needs an extra: install {package}.",
                provider=self._endpoint.provider,
                package=package,
            ) from None

    @abstractmethod
    def _authenticate(self, method: str, url: str, content: bytes) -> dict[str, str]: ...

    def _bearer(self, token: str) -> dict[str, str]:
        self._secrets.add([token])
        return {"authorization": f"Bearer {token}"}

    def _failure(self, cause: object, *, is_temporary: bool = False) -> ModelError:
        text = truncate_line(self._secrets.mask(str(cause)), MAX_MESSAGE_LENGTH)
        kind = RetryableError if is_temporary else ModelError
        return kind("Cannot get credentials for {provider}: {cause}", provider=self._endpoint.provider, cause=text)


class AwsAuth(CloudAuth):
    """Signs each request with Signature Version 4."""

    extra = "bedrock"

    def _authenticate(self, method: str, url: str, content: bytes) -> dict[str, str]:
        from botocore import exceptions
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
        from botocore.session import Session

        env, request = self._profile.env, AWSRequest(method, url, data=content)
        try:
            if (key := env.get("AWS_ACCESS_KEY_ID")) and (secret := env.get("AWS_SECRET_ACCESS_KEY")):
                self._credentials = Credentials(key, secret, env.get("AWS_SESSION_TOKEN") or None)
            self._credentials = self._credentials or Session(profile=env.get("AWS_PROFILE") or None).get_credentials()
            if self._credentials is None:
                raise self._failure("set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE in .env")
            current = self._credentials.get_frozen_credentials()  # refreshes them if they are about to expire
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise self._failure(error, is_temporary=isinstance(error, exceptions.ConnectionError)) from None
        self._secrets.add([current.secret_key, current.token or ""])
        SigV4Auth(current, "bedrock-mantle", cloud.aws_region(self._profile, url)).add_auth(request)
        return dict(request.headers)


class GoogleAuth(CloudAuth):
    extra = "vertex"

    def _authenticate(self, method: str, url: str, content: bytes) -> dict[str, str]:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        try:
            if self._credentials is None and (file := cloud.google_credentials_file(self._profile)):
                self._credentials, _ = google.auth.load_credentials_from_file(str(file), scopes=[GOOGLE_SCOPE])
            elif self._credentials is None:
                self._credentials, _ = google.auth.default(scopes=[GOOGLE_SCOPE])
            if not self._credentials.valid:
                self._credentials.refresh(Request())
        except GoogleAuthError as error:
            raise self._failure(error, is_temporary=isinstance(error, TransportError) or error.retryable) from None
        return self._bearer(self._credentials.token)


class AzureAuth(CloudAuth):
    """Gets tokens from Microsoft Entra ID. The library keeps each one until it is about to expire."""

    extra = "azure"

    def _authenticate(self, method: str, url: str, content: bytes) -> dict[str, str]:
        from azure.core.exceptions import AzureError, ServiceRequestError
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        tenant, client, secret = (
            self._profile.env.get(f"AZURE_{name}") for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
        )
        try:
            if self._credentials is None and tenant and client and secret:
                self._credentials = ClientSecretCredential(tenant, client, secret)
            elif self._credentials is None:
                self._credentials = DefaultAzureCredential(managed_identity_client_id=client)
            return self._bearer(self._credentials.get_token(AZURE_SCOPE).token)
        except (AzureError, ValueError) as error:
            raise self._failure(error, is_temporary=isinstance(error, ServiceRequestError)) from None


BY_PROVIDER: dict[str, type[CloudAuth]] = {cloud.BEDROCK: AwsAuth, cloud.VERTEX: GoogleAuth, cloud.AZURE: AzureAuth}
