"""The server side of the three wire formats: the requests that each rejects, and how each streams a reply."""

import json
import re
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str | None = ""  # None: the server gives it none

    @property
    def pieces(self):
        middle = len(self.arguments) // 2
        return self.arguments[:middle], self.arguments[middle:]


class Invalid(Exception):
    """A request that a real provider would answer with a 400."""


def require(condition, rule):
    if not condition:
        raise Invalid(rule)


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _tool_names(tools, schema):
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "two tools share a name")
    require(all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names), f"a bad tool name among {names}")
    require(all(tool[schema]["type"] == "object" for tool in tools), "a tool's schema is not an object")
    return names


def _required_reasoning(signed, call_id, body):
    """Return the reasoning that this model sent with this call, which the client must send back."""
    model, reasoning = signed.get(call_id, (None, ""))
    return reasoning if model == body["model"] else ""


class Format:
    def encode(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()

    def error(self, status, message, code):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class ChatCompletions(Format):
    def check(self, body, headers, signed):
        messages, waiting, previous = body["messages"], [], "system"
        require(body["stream"] is True and body.get("tools") != [], "not a stream, or an empty list of tools")
        for index, message in enumerate(messages):
            role, calls = message["role"], message.get("tool_calls", [])
            require(role != "system" or index == 0, "a system message after the first")
            require(role == "tool" or role != previous or index == 0, f"two {role} messages in a row")
            require(role != "assistant" or previous != "system", "the assistant speaks first")
            require(message["content"] or calls or role == "tool", f"an empty {role} message")
            if role == "tool":
                require(message["tool_call_id"] in waiting, "a tool result with no call")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, "a tool call with no result")
                waiting = [call["id"] for call in calls]
                require(all(waiting) and len(set(waiting)) == len(waiting), "tool call ids are missing or repeated")
            for call in calls:
                require(len(call["id"]) <= 40, "a tool call id of over 40 characters")
                require(_is_object(call["function"]["arguments"]), "tool arguments that are not a JSON object")
                required = _required_reasoning(signed, call["id"], body)
                require(
                    message.get("reasoning_content", "") == required or not required,
                    "reasoning_content was not returned",
                )
            previous = role
        require(not waiting, "a tool call with no result")
        require(previous in ("user", "tool"), "nothing to answer")
        system = _text(messages[0]["content"]) if messages[0]["role"] == "system" else ""
        tools = _tool_names([tool["function"] for tool in body.get("tools", ())], "parameters")
        return system, _text(messages[-1]["content"]), tools

    def error_event(self, message, code):
        return self.error(400, message, code)

    def stream(self, reply, body):
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}

        def chunk(finish=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant", content="")
        if reply.reasoning:
            yield chunk(reasoning_content=reply.reasoning)
        for piece in reply.chunks:
            yield chunk(content=piece) if isinstance(piece, str) else piece
        for index, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": ""}
            yield chunk(tool_calls=[{"index": index, "id": call.id, "type": "function", "function": function}])
            yield from (chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in call.pieces)
        yield chunk("length" if reply.cut_short else "tool_calls" if reply.calls else "stop")
        if body.get("stream_options", {}).get("include_usage"):
            read, written = reply.tokens
            usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
            yield head | {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": reply.cached}}}
        yield "[DONE]"


class Messages(Format):
    ERRORS: ClassVar = {401: "authentication_error", 429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}

    def check(self, body, headers, signed):
        require(headers.get("anthropic-version"), "no anthropic-version")
        require(body["stream"] is True and body["max_tokens"] > 0, "not a stream, or no max_tokens")
        require(body.get("thinking", {}).get("budget_tokens", 1024) >= 1024, "budget_tokens is under 1024")
        require(body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"], "budget_tokens is too high")
        require(json.dumps(body).count('"cache_control": {') <= 4, "over four cache breakpoints")
        waiting, seen = [], []
        for index, message in enumerate(body["messages"]):
            require(message["role"] == ("user", "assistant")[index % 2], "roles do not alternate")
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            require(blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "an empty text block")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(sorted(results) == sorted(waiting), "tool calls and results do not match")
            require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "results do not come first")
            thoughts = [block for block in blocks if block["type"] == "thinking"]
            require(all(b["signature"] == f"signed:{b['thinking']}" for b in thoughts), "a changed thinking block")
            uses = [block for block in blocks if block["type"] == "tool_use"]
            for use in uses:
                require(isinstance(use["input"], dict) and re.fullmatch(r"[\w-]+", use["id"]), "a malformed tool_use")
                require(use["id"] not in seen, "a repeated tool_use id")
                seen.append(use["id"])
                required = _required_reasoning(signed, use["id"], body)
                require(required in ("", blocks[0].get("thinking")), "the thinking block was not returned first")
            waiting = [use["id"] for use in uses]
        require(len(body["messages"]) % 2, "nothing to answer")
        last = _text(blocks[-1].get("content")) if blocks[-1]["type"] == "tool_result" else _text(blocks).strip()
        return _text(body.get("system")), last, _tool_names(body.get("tools", ()), "input_schema")

    def error(self, status, message, code):
        if code == "context_length_exceeded":
            message = "prompt is too long: 2000 tokens > 1000 maximum"
        kind = self.ERRORS.get(status, "api_error" if status > 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"}

    def error_event(self, message, code):
        return self.error(400, message, code)

    def stream(self, reply, body):
        read, written = reply.tokens
        usage = {"input_tokens": read - reply.cached, "cache_read_input_tokens": reply.cached, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
        yield {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}}
        yield {"type": "ping"}
        for index, (block, deltas) in enumerate(self._blocks(reply, body)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                is_event = isinstance(delta, dict) and delta["type"] != "ping"
                yield {"type": "content_block_delta", "index": index, "delta": delta} if is_event else delta
            yield {"type": "content_block_stop", "index": index}
        reason = "max_tokens" if reply.cut_short else "tool_use" if reply.calls else "end_turn"
        stop = {"stop_reason": reason}
        if reply.refusal:
            stop = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": reply.refusal}}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}}
        yield {"type": "message_stop"}

    def _blocks(self, reply, body):
        if reply.reasoning:
            is_omitted = re.match(r"claude-\w+-5", body["model"]) and "display" not in body.get("thinking", {})
            text = "" if is_omitted else reply.reasoning
            pings = [each for gate in reply.hidden_thinking for each in (gate, {"type": "ping"})]
            thoughts = [{"type": "thinking_delta", "thinking": text}] if text else []
            signature = {"type": "signature_delta", "signature": f"signed:{text}"}
            yield {"type": "thinking", "thinking": "", "signature": ""}, [*pings, *thoughts, signature]
        if reply.chunks:
            deltas = [{"type": "text_delta", "text": p} if isinstance(p, str) else p for p in reply.chunks]
            yield {"type": "text", "text": ""}, deltas
        for call in reply.calls:
            pieces = call.pieces if call.arguments != "{}" else ()
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas


class Responses(Format):
    def check(self, body, headers, signed):
        require(body["stream"] is True and body["store"] is False, "not a stream, or stored")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is under 16")
        waiting, thought = [], ""
        for item in body["input"]:
            kind = item["type"]
            if kind == "reasoning":
                thought = item["encrypted_content"].removeprefix("sealed:")
            elif kind == "function_call":
                require(
                    _required_reasoning(signed, item["call_id"], body) in ("", thought),
                    "the reasoning item was not returned",
                )
                require(len(item["call_id"]) <= 64, "a call_id of over 64 characters")
                waiting.append(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in waiting, "a tool result with no call")
                waiting.remove(item["call_id"])
            else:
                allowed = {"output_text"} if item["role"] == "assistant" else {"input_text", "input_image"}
                parts = () if isinstance(item["content"], str) else item["content"]
                require(item["content"] and {part["type"] for part in parts} <= allowed, "bad message content")
                require(all("detail" in part for part in parts if part["type"] == "input_image"), "no image detail")
        require(not waiting, "a tool call with no result")
        require(kind == "function_call_output" or item.get("role") == "user", "nothing to answer")
        last = _text(item.get("output") or item.get("content"))
        return body.get("instructions", ""), last, _tool_names(body.get("tools", ()), "parameters")

    def error_event(self, message, code):
        error = {"code": code or "invalid_prompt", "message": message}
        return {"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "error": error}}

    def stream(self, reply, body):
        for number, event in enumerate(self._events(reply, body)):
            yield event | {"sequence_number": number} if isinstance(event, dict) else event

    def _events(self, reply, body):
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        yield {"type": "response.created", "response": response | {"status": "in_progress"}}
        output = []
        for index, (item, blank, deltas) in enumerate(self._items(reply, body)):
            yield {"type": "response.output_item.added", "output_index": index, "item": item | blank}
            for delta in deltas:
                yield delta | {"output_index": index, "item_id": item["id"]} if isinstance(delta, dict) else delta
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
            output.append(item)
        read, written = reply.tokens
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage |= {"input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0}}
        usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
        status = "incomplete" if reply.cut_short else "completed"
        response |= {"status": status, "output": output, "usage": usage}
        details = {"incomplete_details": {"reason": "max_output_tokens"}} if reply.cut_short else {}
        yield {"type": f"response.{status}", "response": response | details}

    def _items(self, reply, body):
        if thought := reply.reasoning:
            summary = [{"type": "summary_text", "text": thought}]
            item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": f"sealed:{thought}"}
            delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": thought}
            is_omitted = body["model"].startswith("gpt-") and "summary" not in body.get("reasoning", {})
            pings = [each for gate in reply.hidden_thinking for each in (gate, {"type": "keepalive"})]
            yield item, {"summary": [], "encrypted_content": "partial"}, pings if is_omitted else [*pings, delta]
        if reply.chunks:
            part = {"type": "output_text", "text": "", "annotations": []}
            whole = part | {"text": "".join(piece for piece in reply.chunks if isinstance(piece, str))}
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [whole]}
            delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            deltas = [delta | {"delta": piece} if isinstance(piece, str) else piece for piece in reply.chunks]
            opening = {"type": "response.content_part.added", "content_index": 0, "part": part}
            yield item, {"content": [], "status": "in_progress"}, [opening, *deltas]
        for call in reply.calls:
            item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
            deltas = [{"type": "response.function_call_arguments.delta", "delta": piece} for piece in call.pieces]
            yield item | {"arguments": call.arguments}, {"arguments": ""}, deltas


FORMATS = {"chat/completions": ChatCompletions(), "messages": Messages(), "responses": Responses()}
