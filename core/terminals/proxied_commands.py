"""Connects a shell command to the gateway's proxy."""

from dataclasses import replace

from core.network.credentials import credentials_for
from core.network.permissions import Permissions
from core.network.proxy import Proxy
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.machine import Machine
from core.terminals.shell_process import CommandSpec


async def through_proxy(
    services: Services,
    profile: Profile,
    caller: Caller,
    audience: Audience,
    machine: Machine,
    spec: CommandSpec,
    permissions: Permissions,
) -> CommandSpec:
    """Give a command the proxy as its network, and stand-ins for the credentials that it may use."""
    proxy, credentials = services.get(Proxy), credentials_for(profile, caller, audience)
    egress = await proxy.open(profile, credentials, permissions, spec.refusals.add, audience=audience.key)
    permissions.on_withdrawn.append(lambda lost: egress.disconnect())
    address, bundle = await machine.locate_proxy(egress.accept, proxy.bundle)
    variables = {**spec.variables, **egress.variables(address, bundle)}
    return replace(spec, variables=variables, on_connection=egress.accept)
