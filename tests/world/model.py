"""A scripted model server, which validates requests as strictly as the real providers do."""

import asyncio
import itertools
import json
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.world.model_formats import FORMATS, Call, Invalid
from tests.world.model_services import Service
from tests.world.rig import PATIENCE_SECONDS


class Gate:
    """Pauses every stream that reaches it until it is opened."""

    def __init__(self):
        self.arrivals = 0
        self._opened, self._arrived = asyncio.Event(), asyncio.Event()

    def open(self):
        self._opened.set()

    async def reached(self, count=1):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while self.arrivals < count:
                self._arrived.clear()
                await self._arrived.wait()

    async def hold(self):
        self.arrivals += 1
        self._arrived.set()
        await self._opened.wait()


@dataclass(frozen=True)
class Reply:
    chunks: tuple = ()  # text, a `Gate`, or seconds to pause
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    hidden_thinking: tuple = ()  # gates inside the reasoning, each followed by a keep-alive
    refusal: str = ""  # Anthropic's explanation of a safety refusal
    tokens: tuple[int, int] | None = None  # input and output; by default, one for every four bytes
    cached: int = 0
    cut_short: bool = False  # it ends at the output limit
    dropped: int = 0  # how many of the last events are never sent
    hangs_up: bool = False  # the connection closes before the body's end
    events: tuple | None = None  # the whole stream, in place of the above
    status: int = 200
    error: dict | None = None
    headers: dict = field(default_factory=dict)


def say(*chunks, **more):
    """Stream these chunks. `more` is any field of `Reply`."""
    return Reply(chunks, **more)


def call(name, /, **arguments):
    return raw_call(name, json.dumps(arguments))


def raw_call(name, arguments):
    """The arguments are sent as they are, and need not be JSON."""
    return Reply(calls=(Call(name, arguments),))


def calls(*replies, **more):
    """One answer with all these calls, after the words of any `say` among them."""
    chunks = tuple(chunk for reply in replies for chunk in reply.chunks)
    return Reply(chunks, tuple(tool_call for reply in replies for tool_call in reply.calls), **more)


def fail(status, message="The scripted model failed.", *, code=None, retry_after=0):
    """Status 200 puts the error inside the stream. A 429 or 5xx is retried, so script one for each try."""
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Reply(status=status, error={"message": message, "code": code}, headers=headers)


def overflow():
    return fail(400, "This model's maximum context length is 1000 tokens.", code="context_length_exceeded")


def events(*items):
    """Exactly these events: a dict is sent as JSON, a string as one `data:` line, and bytes as they are."""
    return Reply(events=items)


@dataclass
class Request:
    body: dict
    raw: bytes
    headers: dict
    model: str
    text: str  # every string in it
    system: str
    last: str  # the newest user or tool text
    tools: list[str]
    path: str = ""
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)  # the client hung up before the end


class ScriptedModel:
    def __init__(self):
        self.url = ""  # of the world's one server
        self.requests: list[Request] = []
        self.violations: list[str] = []
        self.service = Service()
        self.recordings: list[dict] = []  # the forms that were sent for transcription
        self.transcript = "A voice note."
        self.embedded: list[str] = []  # the texts that were sent for embedding
        self.embed = lambda text: [1.0]
        self._queued = []
        self._default = lambda request: say("OK.")
        self._ids = itertools.count(1)
        self._signed = {}  # by call id: the model, and the reasoning that must come back with that call

    def config(self, api_mode="chat_completions"):
        base_url = f"{self.url}/model/v1"
        section = {"default": "scripted", "provider": "custom", "base_url": base_url, "api_key": "scripted-model-key"}
        return section if api_mode == "chat_completions" else section | {"api_mode": api_mode}

    def routes(self):
        prefixes = ("v1", "anthropic/v1", "openai/v1", "openapi")  # the clouds' too
        return [
            *(web.post(f"/model/{prefix}/{api}", self._answer) for prefix in prefixes for api in FORMATS),
            web.post("/model/v1/audio/transcriptions", self._transcribe),
            web.get("/model/v1/models", self._list_models),
            web.get("/model/api/ps", self._list_loaded),
            web.post("/model/api/generate", self._load),
            web.post("/model/v1/embeddings", self._embed),
        ]

    def will(self, *replies, when=None):
        """Queue replies for the next requests that contain the text `when`, or that satisfy it.

        A reply may also be a function of the request.
        """
        self._queued += [(when, reply) for reply in replies]

    def always(self, answer):
        """`answer(request)` gives the reply whenever none is queued."""
        self._default = answer

    def _reply_to(self, request):
        for index, (when, reply) in enumerate(self._queued):
            if when is None or (when(request) if callable(when) else when in request.text):
                del self._queued[index]
                return reply(request) if callable(reply) else reply
        return self._default(request)

    async def _answer(self, http):
        api = next(api for api in FORMATS if http.path.endswith(api))
        wire, raw = FORMATS[api], await http.content.read()
        body = json.loads(raw)
        try:
            system, last, tools = wire.check(body, http.headers, self._signed)
        except (Invalid, KeyError, TypeError) as error:
            self.violations.append(repr(error))
            return web.json_response(wire.error(400, repr(error), None), status=400)
        request = Request(body, raw, http.headers.copy(), body["model"], "\n".join(_strings(body)), system, last, tools)
        request.path = http.path
        self.requests.append(request)
        if refusal := self.service.refusal(api, body):
            return web.json_response(wire.error(*refusal), status=refusal[0])
        reply = self._reply_to(request)
        if reply.reasoning and api == "messages":
            self.service.bind_thinking(body, reply.reasoning)
        if reply.status != 200:
            error = wire.error(reply.status, **reply.error)
            return web.json_response(error, status=reply.status, headers=reply.headers)
        if reply.error:
            return await _stream(http, request, wire, [wire.error_event(**reply.error)])
        script = list(
            wire.stream(self._with_ids_and_usage(reply, request), body) if reply.events is None else reply.events
        )
        return await _stream(http, request, wire, script[: len(script) - reply.dropped], reply.hangs_up)

    def _with_ids_and_usage(self, reply, request):
        numbered = tuple(
            tool_call if tool_call.id is None else replace(tool_call, id=f"call_{next(self._ids)}")
            for tool_call in reply.calls
        )
        if reply.reasoning and not self.service.is_bound(reply.reasoning):
            self._signed |= {tool_call.id: (request.model, reply.reasoning) for tool_call in numbered}
        written = sum(len(chunk) for chunk in reply.chunks if isinstance(chunk, str))
        read = min(len(request.raw) // 4, self.service.ollama_window or len(request.raw))
        return replace(reply, calls=numbered, tokens=reply.tokens or (read, written // 4 + 1))

    async def _list_models(self, http):
        if (models := self.service.models) is None:
            raise web.HTTPNotFound
        if "client_version" in http.query:  # the ChatGPT backend's form
            return web.json_response({"models": [{"slug": name, "context_window": models[name]} for name in models]})
        return web.json_response({"data": [{"id": name, "max_model_len": models[name] or None} for name in models]})

    async def _list_loaded(self, _):
        if not (self.service.ollama_window and self.service.reports_window):
            raise web.HTTPNotFound
        window = self.service.ollama_window
        return web.json_response({"models": [{"name": name, "context_length": window} for name in self.service.loaded]})

    async def _load(self, http):
        name = (await http.json())["model"]
        self.service.loaded.add(name if ":" in name else f"{name}:latest")
        return web.json_response({"response": "", "done": True, "done_reason": "load"})

    async def _embed(self, http):
        texts = (await http.json())["input"]
        self.embedded += texts
        data = [{"object": "embedding", "index": at, "embedding": self.embed(text)} for at, text in enumerate(texts)]
        return web.json_response({"object": "list", "data": data[::-1]})

    async def _transcribe(self, http):
        form = await http.post()
        name = form["file"].filename
        if name.rpartition(".")[2] not in {"flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm"}:
            self.violations.append(f"a recording named {name}")
            return web.json_response({"error": {"message": "Unsupported file format."}}, status=400)
        with form["file"].file as file:
            self.recordings.append({**form, "file": file.read(), "authorization": http.headers.get("authorization")})
        return web.json_response({"text": self.transcript})


async def _stream(http, request, wire, script, hangs_up=False):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        await response.prepare(http)
        for item in script:
            if isinstance(item, Gate):
                await item.hold()
            elif isinstance(item, int | float):
                await asyncio.sleep(item)
            else:
                await response.write(item if isinstance(item, bytes) else wire.encode(item))
        if hangs_up:
            http.transport.close()
        else:
            await response.write_eof()
    except ConnectionError:
        request.abandoned.set()
    except asyncio.CancelledError:
        request.abandoned.set()
        raise
    return response


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
