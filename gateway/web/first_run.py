"""The routes with which an admin sets up the first model on the page."""

from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, StringConstraints

from core.base.errors import UserError, admin_required_error
from core.base.text import lines
from core.base.validation import parse_arguments
from core.models import providers
from core.services import Services
from gateway.setup import local_servers, model_setup
from gateway.setup.model_setup import ModelEdit
from gateway.web.auth import CALLER

_Typed = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[ -~]*$")]


class _Choice(BaseModel):
    provider: _Typed = ""  # empty for a server with OpenAI's API, at `base_url`
    base_url: _Typed = ""
    model: _Typed = ""  # empty for the first that is offered
    key: _Typed = ""


class FirstRunRoutes:
    """Once a model is set up, these change nothing."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/first-run", self._options), web.post("/api/first-run", self._choose)]

    async def _options(self, request: web.Request) -> web.Response:
        profile = self._services.profile
        if (is_set := model_setup.is_set(profile)) or not request[CALLER].is_admin:
            return web.json_response({"needed": not is_set})
        servers = await local_servers.find(self._services.connection_pool, profile.env)
        hosted = {name: providers.PROVIDERS[name].models for name in model_setup.hosted_providers()}
        return web.json_response({"needed": True, "servers": list(map(vars, servers)), "providers": hosted})

    async def _choose(self, request: web.Request) -> web.Response:
        if not request[CALLER].is_admin:
            raise admin_required_error()
        if model_setup.is_set(self._services.profile):
            return web.json_response({"saved": False})
        edit = await self._edit_for(parse_arguments(_Choice, await request.read()))
        findings = await model_setup.check_and_save(self._services, edit)
        if not model_setup.has_passed(findings):
            raise UserError("{causes}", causes=lines(*(text for _, text in findings)))
        return web.json_response({"saved": True})

    async def _edit_for(self, choice: _Choice) -> ModelEdit:
        profile = self._services.profile
        if choice.provider in model_setup.hosted_providers():
            variable = model_setup.key_variable(profile, choice.provider)
            if not (key := model_setup.clean_secret(variable, choice.key) or profile.env.get(variable)):
                raise UserError("Paste the provider's key.")
            model = choice.model or next(iter(providers.PROVIDERS[choice.provider].models), "")
            return model_setup.hosted_edit(profile, choice.provider, model, key)
        if choice.provider or not (url := choice.base_url.rstrip("/")).startswith(("http://", "https://")):
            raise UserError("Choose a provider, or give a server's address, such as http://localhost:8000/v1.")
        offered = (
            [choice.model]
            if choice.model
            else await local_servers.list_models(self._services.connection_pool, url, choice.key)
        )
        if not offered:
            raise UserError("{url} lists no models. Check the address, or give the model's name.", url=url)
        return model_setup.server_edit(url, offered[0], choice.key)
