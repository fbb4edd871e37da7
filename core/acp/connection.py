"""The client's side of the protocol: JSON-RPC, one message a line, on the agent's standard input and output."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from core.acp import messages
from core.acp.messages import MAX_ID_LENGTH, Json, Request, Response, as_object
from core.base.errors import UserError
from core.base.text import code, replace_lone_surrogates, truncate_line
from core.terminals.piped_process import MAX_LINE_BYTES, PipedProcess

PROTOCOL_VERSION = 1
START_SECONDS = 120  # for each request before the prompt
EXIT_SECONDS = 3  # for the agent to save its session once its input is closed
MAX_REQUESTS = 10_000  # from one process; their answers would pile up if it did not read them
MAX_CAUSE_LENGTH = 500
_AUTHENTICATION_REQUIRED = -32000
_METHOD_NOT_FOUND = -32601

# Takes a request or a notification. Returns the request's result, or None for a method that it does not have.
Handler = Callable[[Request], Awaitable[Json | None]]


class RequestFailed(UserError):
    """The agent answered with an error, and is still running."""


@dataclass(frozen=True)
class AgentInfo:
    """What an agent says about itself."""

    label: str  # its name and version
    resume_method: str  # empty if it cannot continue an earlier session


async def _ignore(request: Request) -> None:
    """The handler outside a prompt. An agent that loads a session replays all its old updates."""


class AgentConnection:
    """Makes one request at a time, and handles what the agent sends meanwhile in order. Fails with `UserError`."""

    def __init__(self, process: PipedProcess, name: str) -> None:
        self.name = name
        self._process = process
        self._sent = self._received = 0

    async def initialize(self) -> AgentInfo:
        # The client offers no files and no terminal. The agent uses its own, inside the sandbox.
        result = await self._setup_request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={})
        if result.get("protocolVersion") != PROTOCOL_VERSION:
            raise self._protocol_error(f"protocolVersion: {result.get('protocolVersion')!a}")
        info, offered = as_object(result.get("agentInfo")), as_object(result.get("agentCapabilities"))
        label = _quote(f"{info.get('name', self.name)} {info.get('version', '')}")
        if as_object(offered.get("sessionCapabilities")).get("resume") is not None:
            return AgentInfo(label, "session/resume")
        return AgentInfo(label, "session/load" if offered.get("loadSession") else "")

    async def new_session(self, folder: str) -> str:
        session = (await self._setup_request("session/new", cwd=folder, mcpServers=[])).get("sessionId")
        if not (isinstance(session, str) and 0 < len(session) <= MAX_ID_LENGTH and session.isprintable()):
            raise self._protocol_error(f"sessionId: {session!a}")
        return session

    async def resume_session(self, info: AgentInfo, session: str, folder: str) -> None:
        await self._setup_request(info.resume_method, sessionId=session, cwd=folder, mcpServers=[])

    async def prompt(self, session: str, text: str, handler: Handler) -> Json:
        """Send a prompt, and return the result once the agent's turn has ended."""
        return await self._request(
            "session/prompt", handler, sessionId=session, prompt=[{"type": "text", "text": text}]
        )

    async def close(self) -> None:
        """Let the agent exit by itself, if it does so soon."""
        self._process.write(None)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), EXIT_SECONDS)

    async def wait_for_exit(self) -> UserError:
        """Wait until the process has ended, and return the error that says so."""
        exit_code = await self._process.wait()
        last_words = " ".join((self._process.stderr.text(), *self._process.refusals.reasons)).split()
        cause = " ".join(last_words)[-MAX_CAUSE_LENGTH:]
        return UserError(
            "{agent} exited with code {number} before it had finished. {cause}",
            agent=code(self.name),
            number=str(exit_code),
            cause=cause,
        )

    async def _setup_request(self, method: str, **params: object) -> Json:
        try:
            return await asyncio.wait_for(self._request(method, _ignore, **params), START_SECONDS)
        except TimeoutError:
            raise self._protocol_error(f"{method}: no answer in {START_SECONDS} s") from None

    async def _request(self, method: str, handler: Handler, **params: object) -> Json:
        self._sent += 1
        self._send(id=self._sent, method=method, params=params)
        while True:
            match await self._receive():
                case Request() as request:
                    await self._handle(request, handler)
                case Response(id=number) as response if number in (self._sent, None):  # None: it could not read ours
                    return self._result_of(response)

    async def _handle(self, request: Request, handler: Handler) -> None:
        result = await handler(request)
        if request.id is None:
            return
        self._received += 1
        if self._received > MAX_REQUESTS:
            raise self._protocol_error(f"over {MAX_REQUESTS} requests")
        if result is None:
            self._send(id=request.id, error={"code": _METHOD_NOT_FOUND, "message": "Method not found"})
        else:
            self._send(id=request.id, result=result)

    def _result_of(self, response: Response) -> Json:
        agent, cause = code(self.name), _quote(response.error)
        if response.code == _AUTHENTICATION_REQUIRED:
            raise UserError(
                "{agent} wants a sign-in, which cannot be made in the sandbox. Give its profile a model with an API "
                "key that it accepts. It said: {cause}",
                agent=agent,
                cause=cause,
            )
        if response.error:
            raise RequestFailed("{agent} failed: {cause}", agent=agent, cause=cause)
        return response.result

    async def _receive(self) -> Request | Response:
        line = b"\n"
        while line.isspace():
            await asyncio.sleep(0)  # reading what is already buffered would never let other tasks run
            try:
                line = await self._process.stdout.readline()
            except ValueError:
                raise self._protocol_error(f"a line of over {MAX_LINE_BYTES} bytes") from None
        if not line.endswith(b"\n"):
            raise await self.wait_for_exit()
        if message := messages.parse_line(line):
            return message
        raise self._protocol_error(line[:MAX_CAUSE_LENGTH].decode(errors="replace"))

    def _send(self, **message: object) -> None:
        self._process.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _protocol_error(self, detail: str) -> UserError:
        return UserError(
            "{agent} does not follow the Agent Client Protocol ({detail}). Check acp_command and acp_args.",
            agent=code(self.name),
            detail=code(_quote(detail)),
        )


def _quote(text: str) -> str:
    return replace_lone_surrogates(truncate_line(text, MAX_CAUSE_LENGTH))
