"""The `mcp_sign_in` tool, which shows a Connect button and suspends the run until its caller has signed in."""

from core.base.errors import UserError
from core.base.text import Phrase, plain_text
from core.platforms.types import Button, ButtonStyle, Post
from core.runs import questions
from core.runs.questions import QuestionBody, Questions, QuestionState
from core.runs.run import SuspendRun
from core.services import Services
from core.storage.sqlite import Tx
from core.tools import selection, toolset_names
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnection, McpConnections
from core.tools.mcp.sign_ins import SignIn, Wait
from core.tools.tool import Effect, ToolContext, tool


@tool(toolset="", effect=Effect.REPEATABLE, deferred=True)
async def mcp_sign_in(ctx: ToolContext, server: str) -> str:
    """Ask the user to sign in to an MCP server that needs it, and wait until they have."""
    execution, services = ctx.execution, ctx.execution.services
    is_granted = toolset_names.MCP_PREFIX + server in selection.toolsets_for_execution(execution)
    if not (is_granted and execution.profile.settings.mcp_servers[server].uses_oauth):
        raise UserError("There is no MCP server named {name} that takes a sign-in.", name=server)
    connections = services.get(McpConnections)
    connection = await connections.get_for(execution.profile, server, execution.caller.id, execution.audience)
    asked = await services.db.read(lambda tx: questions.get_for_call(tx, execution.run.id, ctx.key))
    if asked is None:
        await connection.try_connect()
        if connection.needs_sign_in or not (connection.is_signed_in or connection.error):
            raise _ask(ctx, connection)
    elif asked.state is QuestionState.OPEN:
        raise SuspendRun(lambda tx: services.get(Questions).wake_if_closed(tx, asked.id))
    elif asked.state is not QuestionState.ANSWERED or asked.answer:
        return f"The user did not sign in. They said: {asked.answer or 'nothing'}"
    elif connection.needs_sign_in:
        connection.stop("it was disconnected")  # another process finished the sign-in
    await connection.ensure_connected()
    return f"Signed in. The tools: {', '.join(connection.tools)}"


def wake_waiting_runs(services: Services, tx: Tx, sign_in: SignIn) -> None:
    """Close the questions that this sign-in answers. Their answer is empty, unlike one that a person typed."""
    for question_id in sign_ins.list_waiting_questions(tx, sign_in):
        question = questions.get(tx, question_id)
        assert question is not None
        services.get(Questions).answer(tx, question, "", Phrase("Signed in."))


def _ask(ctx: ToolContext, connection: McpConnection) -> Exception:
    execution, name = ctx.execution, connection.name
    if not connection.is_personal:
        return UserError(
            "The shared sign-in has ended or lacks a scope. An admin must renew it: /mcp login {name} --{owner}",
            name=name,
            owner=connection.sign_in.owner.kind.value,
        )
    question_id, seconds = questions.new_id(), execution.profile.settings.agent.clarify_timeout
    text = Phrase("{name}, the agent needs you to sign in to {server}.", name=execution.caller.name, server=name)
    connect = Button(Phrase("Connect"), f"/mcp connect {question_id}", ButtonStyle.GOOD)
    post = Post(text, ((connect, Button(Phrase("Cancel"), f"/answer {question_id} cancel")),))

    def ask(tx: Tx) -> None:
        body = QuestionBody(plain_text(text))
        execution.services.get(Questions).ask(tx, execution.run, ctx.key, question_id, body, post, seconds)
        sign_ins.add_wait(
            tx, Wait(question_id, execution.caller.id, execution.audience.key, execution.profile.name, name)
        )

    return SuspendRun(ask)
