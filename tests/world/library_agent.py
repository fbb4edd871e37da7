"""A coding agent that is built on the protocol's own library. It asks once, and says what it was told."""

import asyncio

import acp
from acp import schema


class Agent:
    def on_connect(self, client):
        self._client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="one")

    async def prompt(self, session_id, prompt, **_):
        call = schema.ToolCallUpdate(tool_call_id="a", title="Ring the bell", kind="other")
        option = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
        answer = await self._client.request_permission(session_id=session_id, tool_call=call, options=[option])
        update = schema.AgentMessageChunk(
            content=schema.TextContentBlock(text=f"The answer was {answer.outcome.option_id}.")
        )
        await self._client.session_update(session_id=session_id, update=update)
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Agent()))
