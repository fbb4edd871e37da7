"""Gives a world a scripted coding agent, and checks what was said to it against the protocol's own library."""

import json
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("scripted_agent.py")
RESUMES, LOADS, FORGETS = {"sessionCapabilities": {"resume": {}}}, {"loadSession": True}, {}
_SCHEMAS = {  # of each method's parameters and result
    "initialize": ("InitializeRequest", "InitializeResponse"),
    "session/new": ("NewSessionRequest", "NewSessionResponse"),
    "session/load": ("LoadSessionRequest", "LoadSessionResponse"),
    "session/resume": ("ResumeSessionRequest", "ResumeSessionResponse"),
    "session/prompt": ("PromptRequest", "PromptResponse"),
    "session/update": ("SessionNotification", None),
    "session/request_permission": ("RequestPermissionRequest", "RequestPermissionResponse"),
    "fs/read_text_file": ("ReadTextFileRequest", None),
}


class ScriptedAgent:
    def __init__(self, world):
        self._world, self._script = world, world.folder / "agent-script.json"
        self.settings = {"acp_command": sys.executable, "acp_args": ["-IS", str(PROGRAM), str(self._script)]}
        self.will("say('Done it.')")

    @property
    def profile_settings(self):
        """All the settings of a profile whose cards it works."""
        return self.settings | {"model": self._world.model.config(), "proxy": {"default_hosts": False}}

    def will(self, *turns, capabilities=RESUMES, **overrides):
        """Set the script. An override, such as `session_new`, is source that runs before that method's answer."""
        overrides = {name.replace("_", "/"): source for name, source in overrides.items()}
        self._script.write_text(json.dumps({"turns": turns, "capabilities": capabilities, "overrides": overrides}))

    @property
    def wire(self):
        """Each message, with `agent` or `client` for its sender."""
        files = sorted(self._world.home.glob("**/coding-agents/*/*/home/wire.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines(True) if line[-1] == "\n"]

    @property
    def methods(self):
        return [message["method"] for sender, message in self.wire if sender == "client" and "method" in message]

    @property
    def prompts(self):
        sent = (message["params"] for _, message in self.wire if message.get("method") == "session/prompt")
        return [params["prompt"][0]["text"] for params in sent]

    def check_messages(self):
        from acp import schema

        methods = {}
        for sender, message in self.wire:
            if "method" in message:
                methods[sender, message.get("id")] = message["method"]
                name, content = _SCHEMAS[message["method"]][0], message["params"]
            elif "result" in message:
                asker = "client" if sender == "agent" else "agent"
                name, content = _SCHEMAS[methods[asker, message["id"]]][1], message["result"]
            else:
                continue
            # The library drops what it does not know, so nothing may be missing when it writes the message again.
            parsed = getattr(schema, name).model_validate(content)
            assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == content


@pytest.fixture
def coder(world):
    """The default profile's coding agent."""
    agent = ScriptedAgent(world)
    world.configure(**agent.profile_settings)
    yield agent
    agent.check_messages()
