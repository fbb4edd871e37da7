"""Makes a tool call's request to an MCP server, and routes the server's questions to the call that caused them."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from mcp import ConnectionClosedError, MCPError, SessionNotFoundError, UrlElicitationRequiredError, types
from mcp.client import InputRequiredRoundsExceededError
from mcp.client.context import ClientRequestContext
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, UserAuth
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from core.base.errors import UserError
from core.base.secrets import Secrets
from core.tools.mcp.elicitation import Elicitation
from core.tools.mcp.servers import McpConnection, McpConnections
from core.tools.tool import Output, ToolContext


@dataclass(eq=False)
class _OpenCall:
    ctx: ToolContext
    deadline: asyncio.Timeout
    notes: list[str] = field(default_factory=list)  # for the model: what became of the server's questions


class Calls:
    """The calls of one session with a server."""

    def __init__(self, server: McpConnection, auth: UserAuth | None) -> None:
        self._server, self._auth = server, auth
        self._open: list[_OpenCall] = []
        self._current: ContextVar[_OpenCall] = ContextVar("call")

    async def run(self, ctx: ToolContext, request: Callable[[], Awaitable[Output]]) -> Output:
        """Make a request within the server's timeout. A failure becomes a failed output."""
        call = _OpenCall(ctx, asyncio.timeout(self._server.settings.timeout))
        try:
            with self._server.in_use():
                output = await self._send(call, request)
        except UserError as error:
            output = Output(str(error), failed=True)
        return replace(output, text=await self._mask_token("\n".join((output.text, *call.notes))))

    async def on_elicitation(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        """Ask the caller of the call that the request belongs to.

        Before protocol 2026-07-28, a request does not say which call that is. It is then put to a person only if all
        open calls are of one run, because anyone else must not see it.
        """
        is_modern = context.session.protocol_version in MODERN_PROTOCOL_VERSIONS
        calls = [self._current.get()] if is_modern else list(self._open)
        if len({call.ctx.execution.run.id for call in calls}) != 1:
            for call in calls:
                call.notes.append("[The server asked a question, and it was not clear whom. If it failed, try again.]")
            return types.ErrorData(code=types.INVALID_REQUEST, message="It is not clear which user to ask")
        return await self._elicit(calls, params)

    async def _elicit(self, calls: list[_OpenCall], params: types.ElicitRequestParams) -> types.ElicitResult:
        """Ask one question at a time in a run. The calls' timeouts do not count the wait."""
        server, call = self._server, calls[-1]
        async with server.services.get(McpConnections).question_locks[call.ctx.execution.run.id]:
            self._set_deadlines(calls, None)
            try:
                result = await Elicitation(call.ctx, server, params).run()
            except UserError as error:
                call.notes.append(f"[{error}]")
                return types.ElicitResult(action="cancel")
            finally:
                self._set_deadlines(calls, asyncio.get_running_loop().time() + server.settings.timeout)
        if result.action != "accept":
            outcome = "The user declined" if result.action == "decline" else "Nobody answered"
            call.notes.append(f"[{outcome} the server's question: {params.message}]")
        return result

    def _set_deadlines(self, calls: list[_OpenCall], when: float | None) -> None:
        for call in calls:
            if call in self._open and not call.deadline.expired():
                call.deadline.reschedule(when)

    async def _send(self, call: _OpenCall, request: Callable[[], Awaitable[Output]]) -> Output:
        server, token = self._server, self._current.set(call)
        self._open.append(call)
        try:
            async with call.deadline:
                return await request()
        except TimeoutError:
            seconds = f"{server.settings.timeout:g}"
            raise UserError("No answer within {seconds} s. The call may still take effect.", seconds=seconds) from None
        except AuthorizationRequiredError as error:
            note_refusal(server, error)
            return Output(f"The call was not made. {server.sign_in_hint} Then make it again.", failed=True)
        except OAuthError as error:
            raise UserError("The sign-in to {name} failed: {cause}", name=server.name, cause=str(error)) from None
        except SessionNotFoundError as error:
            server.stop(error.message)  # the next call connects again
            raise UserError("The server had ended its session, so the call was not made. Make it again.") from None
        except ConnectionClosedError as error:
            server.stop(error.message)
            raise UserError("The server was lost, so the outcome is unknown: {cause}", cause=error.message) from None
        except InputRequiredRoundsExceededError:
            return Output("The server kept asking for more input, so the call was given up.", failed=True)
        except ValidationError:
            raise UserError("The server's answer cannot be read. The call may have taken effect.") from None
        except MCPError as error:
            refusal = error
        finally:
            self._open.remove(call)
            self._current.reset(token)
        return await self._handle_refusal(call, refusal)

    async def _handle_refusal(self, call: _OpenCall, error: MCPError) -> Output:
        if error.code != types.URL_ELICITATION_REQUIRED:
            data = "" if error.data is None else f" {json.dumps(error.data, ensure_ascii=False)}"
            raise UserError("The server refused the call: {cause}", cause=error.message + data)
        for params in UrlElicitationRequiredError.from_error(error.error).elicitations:
            if (await self._elicit([call], params)).action != "accept":
                return Output("The call was not made.", failed=True)
        return Output("The call was not made until the user visited a page. They have, so make it again.", failed=True)

    async def _mask_token(self, text: str) -> str:
        """Mask the access token, in case the server repeats it. Tokens change too often to join the other secrets."""
        secrets = Secrets()
        if self._auth and (tokens := await self._auth.get_tokens()):
            secrets.add([tokens.access_token])
        return secrets.mask(text)


def note_refusal(server: McpConnection, error: AuthorizationRequiredError) -> None:
    """Record that the server wants a sign-in, with what it said about where and for which scopes."""
    server.needs_sign_in = True
    if error.challenge:
        server.challenge = error.challenge.model_dump_json()
