"""A coding agent that follows a script. It runs in the sandbox, and uses only the standard library, to start quickly.

The script is a JSON file. Each of its `turns` is Python source that answers one prompt with the functions below, and
the last answers any further ones. Every message in either direction is kept in `~/wire.jsonl`.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = json.loads(Path(sys.argv[1]).read_text())
WIRE, PROMPTS = Path.home() / "wire.jsonl", Path.home() / "prompts"
NUMBERS = itertools.count(1)
SESSION = "the-session"


class End(Exception):
    """Ends a turn with this result or error."""


def keep(sender, message):
    with WIRE.open("a") as file:
        file.write(json.dumps([sender, message]) + "\n")


def send(**message):
    keep("agent", message)
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    keep("client", message := json.loads(line))
    return message


def request(method, **params):
    send(id=next(NUMBERS), method=method, params={"sessionId": SESSION, **params})
    return receive()


def update(name, **fields):
    send(method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": name, **fields}})


def say(text, **fields):
    update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def ask(kind, title="Do it", paths=(), **arguments):
    """Ask for permission, and return whether it was given."""
    locations = [{"path": path} for path in paths]
    call = {"toolCallId": "asked", "kind": kind, "title": title, "rawInput": arguments, "locations": locations}
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    chosen = request("session/request_permission", toolCall=call, options=options)["result"]["outcome"]["optionId"]
    return {"allow_once": True, "reject_once": False}[chosen]


def run(command):
    """Run a command as a tool call, and return its output."""
    call = {"toolCallId": f"call-{next(NUMBERS)}"}
    update("tool_call", **call, title="Terminal", kind="execute", status="in_progress", rawInput={"command": command})
    output = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    update("tool_call_update", **call, status="completed", content=content)
    return output


def call_model(path="/chat/completions", url=None, **fields):
    """Send the model a request as the provider's SDK would, and return the status and the body."""
    import urllib.error
    import urllib.request

    body = {"model": os.environ["OPENAI_MODEL"], "stream": True, "stream_options": {"include_usage": True}}
    body["messages"] = [{"role": "user", "content": "Think."}]
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    url = url or os.environ["OPENAI_BASE_URL"] + path
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body | fields).encode(), headers))
    except urllib.error.HTTPError as error:
        response = error
    return f"{response.status} {response.read().decode()}"


def stop(reason, **fields):
    raise End({"result": {"stopReason": reason, **fields}})


def error(code, message):
    raise End({"error": {"code": code, "message": message}})


def hang():
    time.sleep(60)


def answer(method, params):
    if method in SCRIPT["overrides"]:
        exec(SCRIPT["overrides"][method])
    match method:
        case "initialize":
            return {"protocolVersion": 1, "agentCapabilities": SCRIPT["capabilities"]}
        case "session/new":
            return {"sessionId": SESSION}
        case "session/load":
            say("A message of an earlier turn.")
        case "session/prompt":
            count = int(PROMPTS.read_text() or 0) if PROMPTS.exists() else 0
            PROMPTS.write_text(str(count + 1))
            exec(
                SCRIPT["turns"][min(count, len(SCRIPT["turns"]) - 1)],
                globals() | {"prompt": params["prompt"][0]["text"]},
            )
            return {"stopReason": "end_turn"}
    return {}


while message := receive():
    try:
        send(id=message["id"], result=answer(message["method"], message["params"]))
    except End as end:
        send(id=message["id"], **end.args[0])
