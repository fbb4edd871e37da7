# Copy this to ~/.talaria/config.yaml, or run `talaria setup`. Secrets go beside it, in .env:
#
#   TELEGRAM_BOT_TOKEN=123456:ABC...
#   TELEGRAM_ALLOWED_USERS=111222333
#   OPENROUTER_API_KEY=sk-or-...
#
# Each commented key shows its default. NAME is a name of your own, and PLATFORM is telegram, discord, slack, matrix or web.
# Written by `python -m gateway.reference` from the definitions. Edit those instead.

# Which of its requests for permission go to an admin. `auto`: `risky` for a known agent, and otherwise `all`.
# acp_approvals: "auto"

# Its arguments. Unset: `acp` for `opencode`, and otherwise none.
# acp_args: []

# The program that works this profile's cards, such as `opencode`. It must speak the Agent Client Protocol.
# acp_command: ""

# More variables for it. They cannot hold secrets: use `credentials` for those.
# acp_env: {}

# The most seconds that it may work on a card without a break.
# acp_timeout: 14400

# Admit everyone on every platform, as a member.
# allow_all_users: false

# Users who may talk to the bot on any platform.
# allow_from: []

# Globs for single commands, or for MCP tools' names, that an admin's runs may use as if approved.
# command_allowlist: []

# Characters to read from `SOUL.md` or a project file. Unset: 20,000, and more for windows over 200,000 tokens.
# context_file_max_chars: null

# The most characters that one `read_file` call returns.
# file_read_max_chars: 100000

# Each person in a group has a session. False: the room shares one.
# group_sessions_per_user: true

# Chat turns that run at once; the rest wait. 0: no limit.
# max_concurrent_sessions: 1000

# By platform. `cli` is for the terminal, cards, and runs that come from no chat.
# platform_toolsets: {}

# The same for threads and topics. Unset: as `group_sessions_per_user`.
# thread_sessions_per_user: null

# An IANA name, for schedules and resets. Unset: the host's.
# timezone: ""

# The toolsets of a platform that has no list of its own. `talaria-P` and `hermes-P` mean all of them.
# toolsets: ["talaria-cli"]

# `pair` answers a stranger's direct message with a code. Unset: `ignore` where there is an allowlist.
# unauthorized_dm_behavior: null

agent:
  # Model calls in one turn.
  # max_turns: 90
  # Attempts for each model call.
  # api_max_retries: 3
  # How hard the model thinks. Unset: the provider's choice. One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh`,
  # `max`, `ultra`.
  # reasoning_effort: ""
  # Stop a turn after this many seconds without output from the model or a tool finishing. 0: never.
  # gateway_timeout: 1800
  # Seconds between messages saying that a turn is still working. 0: none.
  # gateway_notify_interval: 180
  # Seconds to wait for the answer to a question.
  # clarify_timeout: 3600
  # Extra instructions.
  # system_prompt: ""
  # Toolsets that are off everywhere, whatever else names them.
  # disabled_toolsets: []

approvals:
  # `manual` asks about every flagged command, `smart` lets a model approve the low-risk ones, `off` never asks.
  # mode: "manual"
  # Seconds until a request expires and nothing runs.
  # timeout: 1800
  # What a scheduled job does with a flagged command. `ask` asks in the job's chat. One of `ask`, `deny`, `approve`.
  # cron_mode: "ask"
  # Globs, in any case, for commands that are refused in every mode.
  # deny: []
  # Confirm `/new` and `/undo`.
  # destructive_slash_confirm: true

auxiliary:
  # Judges commands when `approvals.mode` is `smart`.
  approval:
    # The API's address. Unset: the provider's.
    # base_url: ""
    # The key. Unset: the provider's variable in `.env`.
    # api_key: ""
    # The variable in `.env` that holds the key.
    # key_env: ""
    # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`, `codex_responses`.
    # api_mode: ""
    # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
    # auth_mode: ""
    # Fields added to every request.
    # extra_body: {}
    # Unset or `auto`: the main model's.
    # provider: ""
    # The model's name.
    # model: ""
    # How hard it thinks. One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max`, `ultra`.
    # reasoning_effort: ""
    # Seconds for each call. Unset: from 30 to 900, by task.
    # timeout: null
  # Summarises long sessions. Takes the keys of `auxiliary.approval`.
  compression:
  # Decides whether a goal is met. Takes the keys of `auxiliary.approval`.
  goal_judge:
  # Splits a card into smaller ones. Takes the keys of `auxiliary.approval`.
  kanban_decomposer:
  # A mixture's aggregator. Its preset names the model.
  moa_aggregator:
    # Seconds for each call. Unset: 900.
    # timeout: null
  # A mixture's references. Its preset names the models. Takes the keys of `auxiliary.moa_aggregator`.
  moa_reference:
  # Names sessions. Takes the keys of `auxiliary.approval`.
  title_generation:
    # Name a session when `/sessions`, `/resume` or `/title` first shows it without a name.
    # enabled: true
  # Turns a rough card into a specification. Takes the keys of `auxiliary.approval`.
  triage_specifier:
  # Describes images. Takes the keys of `auxiliary.approval`.
  vision:
  # Condenses web pages. Takes the keys of `auxiliary.approval`.
  web_extract:

bedrock:
  # Unset: `AWS_REGION`, or else `us-east-1`.
  # region: ""

browser:
  # The Chromium to run. Unset: the one on `PATH`.
  # executable_path: ""
  # Seconds without use after which a browser ends.
  # inactivity_timeout: 120
  # Seconds that one action in the browser may take.
  # command_timeout: 30

budgets:
  # For one message, card or job, with its subagents.
  per_run:
    # Tokens read and written.
    # tokens: null
    # US dollars.
    # dollars: null
  # For one card or job, with its subagents. Takes the keys of `budgets.per_run`.
  unattended:
    # Tokens read and written.
    # tokens: 5000000
  # For each member, from midnight in `timezone`. Takes the keys of `budgets.per_run`.
  per_member_daily:
    # Tokens read and written.
    # tokens: 30000000
  # For all members and all unattended work together. Admins' own turns do not count. Takes the keys of
  # `budgets.per_run`.
  shared_daily:
    # Tokens read and written.
    # tokens: 200000000
  # For each person, admins included. Takes the keys of `budgets.per_run`.
  per_user_daily:
  # For everyone together, admins included. Takes the keys of `budgets.per_run`.
  daily:

checkpoints:
  # Snapshot the workspace once a turn, before the first write or command.
  # enabled: true
  # Checkpoints kept for each directory.
  # max_snapshots: 20
  # Above this size the oldest checkpoints are deleted. Each directory keeps its newest. A larger one gets none.
  # max_total_size_mb: 500
  # Larger files are left out.
  # max_file_size_mb: 10
  # Older checkpoints are deleted.
  # retention_days: 7

compression:
  # Summarise long sessions without being asked.
  # enabled: true
  # Summarise when the prompt reaches this share of the model's window.
  # threshold: 0.5
  # The recent part that is kept word for word, as a share of the threshold.
  # target_ratio: 0.2
  # The latest messages, which are summarised only if the session could not go on otherwise.
  # protect_last_n: 20
  # The first messages, which are protected in the same way.
  # protect_first_n: 3
  # Summarise at this many messages, however short they are.
  # hygiene_hard_message_limit: 400

# Secrets that commands can use and cannot see, by name.
credentials:
  # NAME:
  #   # The variable that holds the secret. Commands find a stand-in under the same name.
  #   key_env: null
  #   # The only hosts that get the secret. Over plain HTTP, only those written with `http://`.
  #   hosts: null
  #   # The user name that git sends with it.
  #   username: "x-access-token"
  #   # The rooms in which it may be used, each `platform:chat`, or `*`.
  #   rooms: []
  #   # Who may use it in private, each `platform:user`, or `*`. With no `rooms` either: the admins.
  #   people: []
  #   # Ask an admin before it is used for anything but a download, such as a push.
  #   ask_to_write: true

cron:
  # Name the job above its message.
  # wrap_response: true
  # Copy a job's message into the history of the chat that gets it.
  # mirror_delivery: false
  # Jobs that run at once; the rest wait. 0: no limit.
  # max_parallel_jobs: 50
  # Runs of each job whose history and delivered output are kept. 0: all.
  # output_retention: 50
  # Seconds that a job may be idle, or its script may run. 0: no limit.
  # timeout: 600

delegation:
  # The API's address. Unset: the provider's.
  # base_url: ""
  # The key. Unset: the provider's variable in `.env`.
  # api_key: ""
  # The variable in `.env` that holds the key.
  # key_env: ""
  # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`, `codex_responses`.
  # api_mode: ""
  # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
  # auth_mode: ""
  # Fields added to every request.
  # extra_body: {}
  # Unset or `auto`: the main model's.
  # provider: ""
  # The model that subagents run on. Unset: their parent's.
  # model: ""
  # How hard it thinks. One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max`, `ultra`.
  # reasoning_effort: ""
  # Subagents of one call that run at once. The rest queue.
  # max_concurrent_children: 3
  # Background batches per person. Further ones run in the foreground. Unset: `max_concurrent_children`.
  # max_async_children: null
  # 0: no delegation. 1: subagents cannot delegate. 2: they can, but theirs cannot.
  # max_spawn_depth: 1
  # False: no subagent delegates, and neither tasks nor triage cards are split automatically.
  # orchestrator_enabled: true
  # Model calls for each subagent.
  # max_iterations: 50
  # Seconds that a subagent may take, at least 30. 0: no limit.
  # child_timeout_seconds: 0
  # Seconds after which the gateway stops the subagents of a process that has died.
  # orphan_timeout: 300
  # Run subagents' flagged commands without asking. `approvals.deny` still holds.
  # subagent_auto_approve: false
  # A subagent with narrowed toolsets keeps its parent's MCP tools.
  # inherit_mcp_toolsets: true
  # A longer summary is truncated, and saved in full to a file in the workspace.
  # max_summary_chars: 24000

display:
  # The language of fixed messages: `en`, `zh`, `zh-hant`, `ja` or `de`.
  # language: "en"
  # Tool calls to show: `new` when the tool changes, `all`, `verbose` with all arguments, `log` in the log only. One of
  # `off`, `new`, `all`, `verbose`, `log`.
  # tool_progress: "off"
  # Let people change that with `/verbose`.
  # tool_progress_command: false
  # Characters of a call's argument to show. 0: all of them.
  # tool_preview_length: 40
  # Keep what the model says between tool calls, as messages of their own.
  # interim_assistant_messages: true
  # A message during a turn joins it (`steer`), waits for it (`queue`) or stops it (`interrupt`).
  # busy_input_mode: "steer"
  # Quote the model's reasoning above its answer.
  # show_reasoning: false
  runtime_footer:
    # End each answer with a footer about the turn.
    # enabled: false
    # What the footer shows, in order: `model`, `context_pct`, `cwd`, `duration`, `tokens`, `cost`.
    # fields: ["model", "context_pct", "cwd"]
  # Say under the answer which files could not be written.
  # file_mutation_verifier: true
  # Overrides `streaming.enabled` in the terminal, or under `platforms.P` for that platform.
  # streaming: null
  # The name, from `personalities`, that a session has until `/personality` chooses another.
  # personality: ""
  # The terminal's colours: `default`, `mono`, `slate`, `ares`, `poseidon` or `daylight`. Any other is `default`.
  # skin: "default"
  # In the terminal, leave out the greeting and the blank lines between messages.
  # compact: false
  # In the terminal, show the time of each message.
  # timestamps: false
  # In the terminal, show what the session has cost.
  # show_cost: false
  # Ring the terminal's bell when a turn ends or needs an answer.
  # bell_on_complete: false
  # What the terminal shows of a resumed session: its last exchanges, or one line. One of `full`, `minimal`.
  # resume_display: "full"
  # Any of the keys above, for one platform.
  platforms:
    # # Takes the keys of `display`.
    # NAME:

# Tried in order on rate limits, server errors and connection errors.
fallback_providers:
  # -
  #   # The API's address. Unset: the provider's.
  #   base_url: ""
  #   # The key. Unset: the provider's variable in `.env`.
  #   api_key: ""
  #   # The variable in `.env` that holds the key.
  #   key_env: ""
  #   # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`, `codex_responses`.
  #   api_mode: ""
  #   # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
  #   auth_mode: ""
  #   # Fields added to every request.
  #   extra_body: {}
  #   # Unset or `auto`: the main model's.
  #   provider: ""
  #   # The model's name.
  #   model: ""
  #   # How hard it thinks. One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max`, `ultra`.
  #   reasoning_effort: ""

goals:
  # Answers that `/goal` may give before it pauses.
  # max_turns: 20

kanban:
  # A PostgreSQL address, to share the boards between machines. Unset: `kanban.db`. Set it in the default profile.
  # database_url: ""
  # What this machine is called on a shared board. Unset: its host name. Set it in the default profile.
  # machine_name: ""
  # The profiles whose cards this dispatcher takes. Unset: all that are in this home.
  # profiles: []
  # False: only `talaria dispatcher`, `kanban daemon` and `kanban dispatch` start work.
  # dispatch_in_gateway: true
  # The longest wait between the dispatcher's ticks. A change to the board starts one at once.
  # dispatch_interval_seconds: 60
  # An attempt this old that has been silent for an hour is stopped and queued again. 0: never.
  # dispatch_stale_timeout_seconds: 14400
  # Failed attempts after which a card is blocked.
  # failure_limit: 2
  # The wait after a card's first failure. It doubles with each further one, up to five minutes.
  # retry_backoff_seconds: 5
  # Running cards per board, over all dispatchers. With `max_spawn` also unset: 8.
  # max_in_progress: null
  # The same limit as `max_in_progress`. The lower wins.
  # max_spawn: null
  # Running cards per assignee on a board.
  # max_in_progress_per_profile: null
  # The profile for cards that have no assignee, and steps that the decomposer cannot route.
  # default_assignee: ""
  # The profile that summarises a decomposed card. Unset: the active profile.
  # orchestrator_profile: ""
  # The dispatcher splits cards in triage into steps.
  # auto_decompose: true
  # Cards that it decomposes at once.
  # auto_decompose_per_tick: 3
  # False: the steps of a decomposed card wait for `kanban promote`.
  # auto_promote_children: true
  # Notify a chat about the cards that were created in it.
  # auto_subscribe_on_create: true
  # The size at which a card's log is rotated.
  # worker_log_rotate_bytes: 2097152
  # Rotated logs to keep for each card.
  # worker_log_backup_count: 1

logging:
  # The lowest level to log. One of `debug`, `info`, `warning`, `error`, `critical`.
  # level: "info"
  # The size at which the log is rotated.
  # max_size_mb: 5
  # Rotated logs to keep. At least one is always kept.
  # backup_count: 3

mcp_servers:
  # NAME:
  #   # The program to start, for a stdio server.
  #   command: ""
  #   # Its arguments.
  #   args: []
  #   # Its variables. It gets no other secrets.
  #   env: {}
  #   # The address of an HTTP server.
  #   url: ""
  #   # Sent with each request.
  #   headers: {}
  #   # With `oauth`, each person signs in as themselves. One of `header`, `oauth`.
  #   auth: ""
  #   oauth:
  #     # A client that you registered. Unset: Talaria registers one.
  #     client_id: ""
  #     # That client's secret, if it has one.
  #     client_secret: ""
  #     # The only authorization server to use. Unset: the one that the MCP server names.
  #     issuer: ""
  #     # The scopes to ask for, with spaces between them. Unset: those that the server suggests.
  #     scope: ""
  #     # The redirect address that the client was registered with. Nothing needs to listen there.
  #     redirect_uri: ""
  #     # The name on the consent page.
  #     client_name: "Talaria"
  #     # The address of a client metadata document that you publish, for a server that takes one.
  #     client_metadata_url: ""
  #   # `sse` for a server that uses the older HTTP transport. One of `stdio`, `http`, `streamable-http`,
  #   # `streamable_http`, `sse`.
  #   transport: ""
  #   # False keeps it off.
  #   enabled: true
  #   # Seconds for one call.
  #   timeout: 300
  #   # Seconds to start and list its tools.
  #   connect_timeout: 60
  #   tools:
  #     # If set, only these tools. Globs work.
  #     include: []
  #     # Never these tools.
  #     exclude: []

memory:
  # Keep the agent's own notes.
  # memory_enabled: true
  # Keep facts about each person.
  # user_profile_enabled: true
  # A note that would go over this is refused, so that the agent merges old ones.
  # memory_char_limit: 2200
  # The same limit for the facts about one person.
  # user_char_limit: 1375
  # Messages between reminders to save what is worth keeping. 0: none.
  # nudge_interval: 10
  # Hold each write until `/memory approve`.
  # write_approval: false
  # The accounts, such as `telegram:111222333`, of the person whom `USER.md` is about, besides the terminal's.
  # owner: []

message_limits:
  # The longest message that is read.
  # characters: 50000
  # Messages, commands and presses from one member. Further ones are delayed; `/stop` never is.
  # per_minute: 60
  # One person's turns that may be queued. Further messages wait in the inbox, and are merged.
  # queued: 32
  # One person's messages that may wait in the inbox. Further ones are not read, and one notice says which.
  # waiting: 1000
  # The files that one member may send in a day (UTC). In the web chat, their messages count too.
  # megabytes_per_day: 1000
  # Messages from other bots that are answered in one chat in an hour, unless a person writes in between.
  # bot_turns: 5

moa:
  # The preset that `/moa` uses. Unset: the first.
  # default_preset: ""
  # Only shown by `moa list`. To select a preset, set `model.provider` to `moa`.
  # active_preset: ""
  # Record what each model was asked and said, as JSON lines.
  # save_traces: false
  # Where traces go. Unset: `sessions` in the home.
  # trace_dir: ""
  # Mixtures, by name.
  presets:
    # NAME:
    #   # Shown in lists and pickers.
    #   description: ""
    #   # The advisers, each with a `provider` and a `model`.
    #   reference_models:
    #     -
    #       # The API's address. Unset: the provider's.
    #       base_url: ""
    #       # The key. Unset: the provider's variable in `.env`.
    #       api_key: ""
    #       # The variable in `.env` that holds the key.
    #       key_env: ""
    #       # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`,
    #       # `codex_responses`.
    #       api_mode: ""
    #       # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
    #       auth_mode: ""
    #       # Fields added to every request.
    #       extra_body: {}
    #       # Unset or `auto`: the main model's.
    #       provider: ""
    #       # The model's name.
    #       model: ""
    #       # How hard it thinks. One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max`, `ultra`.
    #       reasoning_effort: ""
    #   # The model that reads the advice, uses the tools and answers. Takes the keys of
    #   # `moa.presets.NAME.reference_models.N`.
    #   aggregator:
    #   # The longest advice, in tokens. 0: no limit.
    #   reference_max_tokens: 0
    #   # Unset: not sent.
    #   reference_temperature: null
    #   # Unset: not sent.
    #   aggregator_temperature: null
    #   # Ask the references once for each message, or again after every tool result. One of `user_turn`,
    #   # `per_iteration`.
    #   fanout: "user_turn"
    #   # How long to wait for the rest once half of the references have answered. 0 waits for all.
    #   straggler_seconds: 20
    #   # False hides it; a session that is already on it uses the aggregator alone.
    #   enabled: true
    #   # Overrides `moa.save_traces`.
    #   save_traces: null

model:
  # The API's address. Unset: the provider's.
  # base_url: ""
  # The key. Unset: the provider's variable in `.env`.
  # api_key: ""
  # The variable in `.env` that holds the key.
  # key_env: ""
  # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`, `codex_responses`.
  # api_mode: ""
  # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
  # auth_mode: ""
  # Fields added to every request.
  # extra_body: {}
  # The model's name. Unset: the provider's usual one.
  # default: ""
  # `auto` takes the first provider with a key.
  # provider: "auto"
  # The window, in tokens. 0: from the server or the built-in catalogue.
  # context_length: 0
  # The longest answer, in tokens. 0: the provider's choice.
  # max_tokens: 0
  # Retry a call to any model after this many seconds without output.
  # stall_timeout: 300

monitoring:
  # Serve `/healthz` and `/metrics` on this port of 127.0.0.1. Unset: nothing listens.
  # port: null

# By `PLATFORM:USER`.
people:
  # NAME:
  #   # Admits or blocks this person, whatever the allowlists say. One of `admin`, `member`, `blocked`.
  #   role: null
  #   # In place of `roles.member.toolsets`.
  #   toolsets: null
  #   # In place of `budgets.per_user_daily`.
  #   budget:
  #     # Tokens read and written.
  #     tokens: null
  #     # US dollars.
  #     dollars: null
  #   # In place of `timezone`, for the time in their turns and for their jobs.
  #   timezone: ""

# Named instructions for `/personality`: a text, or the keys below.
personalities:
  # NAME:
  #   # Its instructions.
  #   system_prompt: ""
  #   # Shown by `/personality`.
  #   description: ""
  #   # Added to the instructions.
  #   tone: ""
  #   # Added to the instructions.
  #   style: ""

platforms:
  # PLATFORM:
  #   # False keeps the platform off even though its token is set.
  #   enabled: true
  #   # The bot's token. Keep it in `.env`.
  #   token: ""
  #   # Where the platform's API is.
  #   base_url: ""
  #   # An HTTP or SOCKS proxy. Unset: `HTTPS_PROXY`.
  #   proxy: ""
  #   # Set by `/sethome`.
  #   home_channel:
  #     # The chat that gets cron results and notices.
  #     chat_id: null
  #     # What `talaria status` calls it.
  #     name: ""
  #     # A thread or topic in it.
  #     thread_id: ""
  #   # Users who may talk to the bot.
  #   allow_from: []
  #   # Admit everyone, as a member.
  #   allow_all_users: false
  #   # Admit whoever holds one of these platform roles.
  #   allowed_roles: []
  #   # Users who may talk to the bot in groups only.
  #   group_allow_from: []
  #   # Groups whose every member may talk to the bot there.
  #   group_allowed_chats: []
  #   # The admins. Unset: only the first id of the allowlist.
  #   allow_admin_from: []
  #   # If set, members get only these commands, `/help`, `/whoami` and `/stop`.
  #   user_allowed_commands: []
  #   # The admins in groups. Unset: as in private chats.
  #   group_allow_admin_from: []
  #   # Members' commands in groups. Unset: as in private chats.
  #   group_user_allowed_commands: []
  #   # Overrides the top-level key of this name. One of `pair`, `ignore`.
  #   unauthorized_dm_behavior: null
  #   # Answer other bots, as members: when they mention this one, or also wherever no mention is needed. One of `none`,
  #   # `mentions`, `all`.
  #   allow_bots: "none"
  #   # If set, the only groups, channels or threads in which the bot listens.
  #   allowed_channels: []
  #   # Groups, channels or threads that the bot ignores.
  #   ignored_channels: []
  #   # If set, the only threads or topics in which the bot listens in groups. `1` means outside any topic.
  #   allowed_topics: []
  #   # Groups, channels or threads in which no mention is needed.
  #   free_response_channels: []
  #   # Further instructions, by the id of a chat or thread. A thread without its own uses its chat's.
  #   channel_prompts: {}
  #   # Hermes's way to set a model and a prompt, by the id of a chat or thread. `rooms` wins over it.
  #   channel_overrides:
  #     NAME:
  #       # The model there.
  #       model: ""
  #       # Its provider.
  #       provider: ""
  #       # Further instructions.
  #       system_prompt: ""
  #   # Show the model what is new in a thread, and with a mention in a Discord channel, what came before it.
  #   history_backfill: true
  #   # The most messages to look back over.
  #   history_backfill_limit: 50
  #   # Days for which a room's messages are kept, on a platform that gives bots no history. 0: none are kept.
  #   history_days: 30
  #   # In groups, answer only a mention, a reply or a command.
  #   require_mention: true
  #   # Regular expressions that count as a mention, in any case.
  #   mention_patterns: []
  #   # Need a mention even in a thread that the bot has joined.
  #   thread_require_mention: false
  #   # Mark a message as seen, done or failed.
  #   reactions: true
  #   # Show that the bot is working.
  #   typing_indicator: true
  #   # After `/restart`, say in that chat that the gateway is back.
  #   gateway_restart_notification: true
  #   # Which parts of an answer quote the question. One of `off`, `first`, `all`.
  #   reply_to_mode: "first"
  # Takes the keys of `platforms.PLATFORM`.
  telegram:
    # The Bot API server. The token is appended.
    # base_url: "https://api.telegram.org/bot"
    # Need a mention even in a topic where the bot has spoken. Unlike a thread, a topic is a lasting room.
    # thread_require_mention: true
    # Mark a message as seen, done or failed.
    # reactions: false
    # Where that server keeps files. Unset: `base_url` with `/file/bot` for its `/bot`.
    # base_file_url: ""
    # Read received files from this machine's disk, for a Bot API server that runs with `--local`.
    # local_mode: false
    # The public HTTPS address at which Telegram delivers updates. Unset: Talaria polls.
    # webhook_url: ""
    # The address that the webhook listens on, behind your TLS proxy.
    # webhook_host: "127.0.0.1"
    # The port that the webhook listens on.
    # webhook_port: 8443
    # Proves that a delivery is Telegram's. Unset: one is derived from the token.
    # webhook_secret: ""
  # Takes the keys of `platforms.PLATFORM`.
  discord:
    # Where Discord's API is.
    # base_url: "https://discord.com/api/v10"
    # Answer a mention in a new thread.
    # auto_thread: true
    # Channels in which a mention opens no thread.
    # no_thread_channels: []
  # Takes the keys of `platforms.PLATFORM`.
  slack:
    # Where the Web API is.
    # base_url: "https://slack.com/api/"
    # The app-level token that opens the socket. Keep it in `.env`, as `SLACK_APP_TOKEN`.
    # app_token: ""
    # Answer a message in a channel in a thread under it.
    # reply_in_thread: true
    # Hear people from other workspaces in shared channels, even if `allow_from` does not name them.
    # allow_external_users: false
  # Takes the keys of `platforms.PLATFORM`.
  matrix:
    # The homeserver's address, such as `https://matrix.example.org`. Also `MATRIX_HOMESERVER`.
    # base_url: ""
    # The bot's id, such as `@talaria:example.org`, for signing in with a password.
    # user_id: ""
    # The bot's password, used if there is no token. Keep it in `.env`, as `MATRIX_PASSWORD`.
    # password: ""
    # The device to sign in as with the password. Unset: a new one, which is then kept.
    # device_id: ""
    # `off` keeps the bot out of encrypted rooms. `optional` does so only while the `matrix` extra is missing. One of
    # `off`, `optional`, `required`.
    # e2ee_mode: null
    # Without `e2ee_mode`, true means `required` and false means `off`.
    # encryption: true
    # Lets the bot verify its device, if another client set up its account's cross-signing. Keep it in `.env`.
    # recovery_key: ""
    # Answer a message in a room in a thread under it.
    # auto_thread: true
    # Do so in private chats too.
    # dm_auto_thread: false
    # In private chats, do so for a message that mentions the bot.
    # dm_mention_threads: false
    # Treat an `m.notice` as a person's message, and not as a bot's.
    # process_notices: false
    # Regular expressions for the ids of users to ignore, such as a bridge's.
    # ignore_user_patterns: []
    # The most characters in one message.
    # max_message_length: 16000
    # The largest file that the bot downloads.
    # max_media_bytes: 104857600
    # The rate at which the homeserver lets the bot send events. The default is Synapse's.
    # messages_per_second: 0.2
    # How many events the homeserver lets it send at once.
    # message_burst: 10
  # Takes the keys of `platforms.PLATFORM`.
  web:
    # Serve the web page with its chat. Unset: only while no other platform is set up.
    # enabled: null
    # Mark a message as seen, done or failed.
    # reactions: false
    # The address that it listens on.
    # host: "127.0.0.1"
    # The port that it listens on.
    # port: 9120
    # Where people open it, behind your TLS proxy, such as `https://talaria.example.com`. Unset: on loopback only.
    # public_url: ""

plugins:
  # The installed plugins to load. Their code runs with all of Talaria's rights.
  # load: []

# By model name, for those that the built-in catalogue lacks or has wrong.
prices:
  # NAME:
  #   # Dollars for a million tokens of prompt.
  #   input: null
  #   # Dollars for a million tokens of answer.
  #   output: null
  #   # Unset: as `input`.
  #   cache_read: null
  #   # Unset: as `input`.
  #   cache_write: null

# Hermes's way to choose a profile. The most specific route wins, and `rooms` wins over all of them.
profile_routes:
  # -
  #   # What `config check` calls it.
  #   name: ""
  #   # The platform that it applies to.
  #   platform: null
  #   # If set, only this Discord server.
  #   guild_id: ""
  #   # If set, only this chat and its threads.
  #   chat_id: ""
  #   # If set, only this thread or topic.
  #   thread_id: ""
  #   # The profile that answers there.
  #   profile: null
  #   # False turns the route off.
  #   enabled: true

prompt_caching:
  # How long Anthropic's models keep a prompt. One of `5m`, `1h`.
  # cache_ttl: "5m"

# Endpoints of your own, chosen as `NAME` or `custom:NAME`.
providers:
  # NAME:
  #   # The API's address. Unset: the provider's.
  #   base_url: ""
  #   # The key. Unset: the provider's variable in `.env`.
  #   api_key: ""
  #   # The variable in `.env` that holds the key.
  #   key_env: ""
  #   # The wire format. Unset: the provider's. One of `chat_completions`, `anthropic_messages`, `codex_responses`.
  #   api_mode: ""
  #   # `entra_id` signs in to Azure with Microsoft Entra ID instead of a key.
  #   auth_mode: ""
  #   # Fields added to every request.
  #   extra_body: {}
  #   # The model to use when none is named.
  #   model: ""
  #   # The models that it serves, by name.
  #   models:
  #     NAME:
  #       # This model's window, in tokens.
  #       context_length: 0

proxy:
  # Let commands download from the big code hosts, documentation sites and this machine's package registries.
  # default_hosts: true
  # More hosts that commands may download from: `name`, `*.name`, `name:port` or an address range.
  # download_hosts: []
  # Hosts that commands may reach freely, uploads included.
  # extra_allowed_hosts: []
  # Address ranges that no approval opens, besides cloud metadata addresses.
  # upstream_deny_cidrs: []
  # Give `docker` and `singularity` containers no network but the proxy. Off: an open one, and no credentials.
  # enforce_on_docker: true

# Slash commands of your own, by name, that need no model.
quick_commands:
  # NAME:
  #   # `exec` runs `command` on the host. `alias` runs `target`.
  #   type: "exec"
  #   # A shell line. Nothing that the caller types is added to it.
  #   command: ""
  #   # A slash command, to which the caller's arguments are added.
  #   target: ""
  #   # `admin` restricts it to admins. One of `admin`, `member`.
  #   role: "member"
  #   # Shown in help and menus.
  #   description: ""

# The repositories that cards can work on, by a name in lower case.
repos:
  # NAME:
  #   # The repository's web address.
  #   url: null
  #   # The kind of server. Forgejo counts as `gitea`. One of `gitea`, `github`, `gitlab`.
  #   forge: null
  #   # The variable that holds the token, with which the gateway fetches, pushes and opens pull requests.
  #   token_env: null
  #   # The root of the forge's API. Unset: the usual place for `url`.
  #   api_url: null
  #   # What the agent is told about it, to choose between repositories.
  #   description: ""
  #   # The branch that work starts from, and that pull requests ask to change. Unset: the default branch.
  #   base: ""
  #   # A shell command that prepares each new checkout, such as `npm ci`. It runs like a worker's commands.
  #   setup: ""
  #   # How long `setup` may run.
  #   setup_timeout_seconds: 900
  #   # A shell command that must succeed on a swarm's combined work, such as `npm test`. It runs as `setup` does.
  #   test: ""
  #   # How long `test` may run.
  #   test_timeout_seconds: 1800
  #   # The author of the workers' commits.
  #   git_name: "Talaria"
  #   # That author's address.
  #   git_email: "talaria@localhost"
  #   # The rooms in which it may be used, each `platform:chat`, or `*`. Unset: where an admin names it in a command.
  #   rooms: []
  #   # The members who may use it, in those rooms and in private, each `platform:user`. Unset: all in those rooms.
  #   people: []
  #   # How often checks, review comments and replies may send a card's worker back.
  #   max_rounds: 5
  #   # The time between two looks at an open pull request. It grows to 15 minutes while nothing happens there.
  #   poll_seconds: 60

roles:
  member:
    # What members get besides the safe tools: `terminal`, `code_execution`, `messaging`, `skills`, an MCP server.
    # toolsets: []

# By `PLATFORM:CHAT`, or `PLATFORM:CHAT:THREAD`. A thread has its chat's values for the keys that it leaves out.
rooms:
  # NAME:
  #   # The profile that answers here.
  #   profile: ""
  #   # The model, unless a session has chosen another.
  #   model: ""
  #   # That model's provider. Unset: the main model's.
  #   provider: ""
  #   # Further instructions.
  #   prompt: ""
  #   # In place of the platform's toolsets. Each person's role still limits them.
  #   toolsets: null
  #   # Folders on this host that everyone's runs here may read and write.
  #   folders: []
  #   # Folders that they may only read.
  #   read_only_folders: []
  #   # For a day of everyone's work here.
  #   budget:
  #     # Tokens read and written.
  #     tokens: null
  #     # US dollars.
  #     dollars: null
  #   # In place of the platform's `history_days`.
  #   history_days: null

security:
  # Let the web tools reach loopback and private addresses. Link-local ones stay blocked.
  # allow_private_urls: false
  website_blocklist:
    # Block the domains below for the web tools.
    # enabled: false
    # Each covers its subdomains. Globs work.
    # domains: []

session_reset:
  # When a message starts a fresh session: after a pause, each day, or whichever comes first. One of `none`, `off`,
  # `idle`, `daily`, `both`.
  # mode: "none"
  # The length of that pause.
  # idle_minutes: 1440
  # The hour at which a day begins, in `timezone`.
  # at_hour: 4
  # Tell the chat when a session is reset.
  # notify: true

sessions:
  # Each day, erase the sessions that have been idle too long, except each conversation's current one.
  # auto_prune: false
  # Days of idleness after which a session is erased.
  # retention_days: 90
  # Lets `session_search` find messages by meaning too. The searcher's messages are sent to this server.
  embeddings:
    # Any server with OpenAI's `/embeddings`. Unset: search goes by words alone.
    # base_url: ""
    # After a change, messages are embedded again.
    # model: "text-embedding-3-small"
    # Unset: no key is sent.
    # api_key: ""

skills:
  # Further folders of skills. They are read-only.
  # external_dirs: []
  # Skills that are never offered.
  # disabled: []
  # Skills that are never offered on one platform.
  # platform_disabled: {}
  # Ask an admin before the agent changes a skill.
  # write_approval: false
  # Tool calls in one turn after which the agent is reminded that it can save a skill. 0: never.
  # creation_nudge_interval: 10

streaming:
  # Show an answer as it grows.
  # enabled: true
  # `auto` and `draft` use the platform's own streaming where it has one; `edit` always edits a message. One of `auto`,
  # `draft`, `edit`, `off`.
  # transport: "auto"
  # The minimum time between updates, in seconds. The platform's rate limit may make it longer.
  # edit_interval: 0.8
  # New characters that trigger an update. With fewer, the update waits one more interval.
  # buffer_threshold: 24
  # Shown at the end of an unfinished answer.
  # cursor: " ▉"
  # If the preview is older than this, send the answer as a new message, which notifies people. 0: always edit.
  # fresh_final_after_seconds: 0

stt:
  # Transcribe voice notes.
  # enabled: true
  # `openai`, `groq`, `mistral` or `local`. Unset: the first that is set up.
  # provider: ""
  # A server of your own; it needs `base_url`.
  local:
    # Unset: the provider's usual one.
    # model: ""
    # Any server with OpenAI's `/audio/transcriptions`.
    # base_url: ""
    # Unset: the provider's variable in `.env`.
    # api_key: ""
    # An ISO 639-1 code. Unset: detected.
    # language: ""
  # Uses `GROQ_API_KEY`. Takes the keys of `stt.local`.
  groq:
  # Uses `VOICE_TOOLS_OPENAI_KEY` or `OPENAI_API_KEY`. Takes the keys of `stt.local`.
  openai:
  # Uses `MISTRAL_API_KEY`. Takes the keys of `stt.local`.
  mistral:

terminal:
  # Where the shell, file and code tools run. One of `local`, `docker`, `ssh`, `singularity`, `modal`, `daytona`.
  # backend: "local"
  # Confine commands on the `local` backend. Members are confined either way. One of `on`, `off`.
  # sandbox: "on"
  # Further files and folders that admins' commands and file tools may read without asking.
  # readable_paths: []
  # Let admins' commands on the `local` backend connect anywhere, without the proxy and without asking.
  # open_network: false
  # The memory that one confined command's processes may use together, in MB.
  # max_memory_mb: 4096
  # The processes and threads that one confined command may run at once.
  # max_processes: 2048
  # The disk space that confined commands and received files must leave free, in MB, or a tenth of a smaller disk. 0 is
  # none.
  # min_free_disk_mb: 500
  # A workspace that the admins share in every chat. With `.`, each person and room has its own.
  # cwd: "."
  # Seconds that a command may take, unless the agent asks for another limit.
  # timeout: 180
  # Keep a session's directory and exported variables between commands.
  # persistent_shell: true
  # Variables, secret or not, that admins' commands get from `.env` or the environment.
  # env_passthrough: []
  # Idle seconds before an SSH connection, a cloud sandbox or a card's container is closed.
  # lifetime_seconds: 300
  # Cores for a container or cloud sandbox. 0: the backend's default.
  # container_cpu: 1
  # Its memory, in MB. 0: the backend's default.
  # container_memory: 5120
  # Its disk, in MB, where the backend can limit that. 0: the backend's default.
  # container_disk: 51200
  # Keep its files when it stops.
  # container_persistent: true
  # The image for the `docker` backend.
  # docker_image: "nikolaik/python-nodejs:python3.11-nodejs20"
  # Mount a workspace that is outside Talaria's home at `/workspace`, with `docker` or `singularity`.
  # docker_mount_cwd_to_workspace: false
  # Run as the gateway's user and group, so that new files belong to them.
  # docker_run_as_host_user: false
  # Variables that admins' commands get in the container, from the environment or else `.env`.
  # docker_forward_env: []
  # Variables with fixed values for admins' commands in the container.
  # docker_env: {}
  # Further mounts for the admins' container, each `host:container[:ro]`.
  # docker_volumes: []
  # Further arguments for `docker run`.
  # docker_extra_args: []
  # Give the container a network, which is the proxy unless `proxy.enforce_on_docker` is off.
  # docker_network: true
  # The host for the `ssh` backend.
  # ssh_host: ""
  # The user to log in as.
  # ssh_user: ""
  # The host's port.
  # ssh_port: 22
  # The path of a private key. Unset: the ones that `ssh` would try.
  # ssh_key: ""
  # Keep a session's directory and exported variables between commands over SSH.
  # ssh_persistent: true
  # An image file, a folder or a `docker://` address.
  # singularity_image: "docker://nikolaik/python-nodejs:python3.11-nodejs20"
  # The image for the `modal` backend.
  # modal_image: "nikolaik/python-nodejs:python3.11-nodejs20"
  # The image for the `daytona` backend.
  # daytona_image: "nikolaik/python-nodejs:python3.11-nodejs20"

tool_output:
  # A longer result is truncated, and saved in full to a file in the workspace.
  # max_bytes: 50000
  # The same limit, in lines.
  # max_lines: 2000

vertex:
  # Unset: the project of the credentials file.
  # project_id: ""
  # Where requests are served.
  # region: "global"

web:
  # `tavily`, `exa`, `firecrawl`, `searxng` or `duckduckgo`. Unset: the first with a key, else `duckduckgo`.
  # backend: ""
  # For searches only.
  # search_backend: ""
  # For reading pages only. `builtin` fetches them from this host.
  # extract_backend: ""

webhook:
  # Listen for webhooks. Hermes's `platforms.webhook` and `platforms.webhook.extra` are this section too.
  # enabled: false
  # The address to listen on.
  # host: "127.0.0.1"
  # The port to listen on.
  # port: 8644
  # The secret of the routes that have none of their own.
  # secret: ""
  # Runs, posts and cards that one route starts in a minute. Further events are stored, and wait.
  # rate_limit: 30
  # The largest request that is read.
  # max_body_bytes: 1048576
  # How long a route's script may run.
  # script_timeout_seconds: 30
  # By name. Each is served at `/webhooks/NAME`.
  routes:
    # NAME:
    #   # False refuses the route's events.
    #   enabled: true
    #   # What `webhook list` says about it.
    #   description: ""
    #   # What its senders sign with. Unset: `webhook.secret`.
    #   secret: ""
    #   # A room, as `PLATFORM:CHAT`. Other bots' messages there are the route's events, in place of HTTP requests.
    #   watch: null
    #   # If set, the only types of event that it takes.
    #   events: []
    #   # Tests that an event must all pass.
    #   filters: []
    #   # A file in the home's `scripts` folder, which can change or drop each event.
    #   script: ""
    #   # A template for the prompt, the message or the card's body. Unset: the payload.
    #   prompt: ""
    #   # A template. Events for which it gives the same text join one thread or card.
    #   key: ""
    #   # The least time between two runs, posts or comments for one key. The events in between are merged.
    #   merge_seconds: 10
    #   # `log`, `PLATFORM[:CHAT[:THREAD]]` or `github_comment`. A route that watches a room answers there by default.
    #   deliver: "log"
    #   deliver_extra:
    #     # The chat, as a template. Unset: the platform's home channel.
    #     chat_id: ""
    #     # A thread or topic in it, as a template.
    #     thread_id: ""
    #     # Another name for `thread_id`.
    #     message_thread_id: ""
    #     # For `github_comment`: the repository, as a template. Unset: `{repository.full_name}`.
    #     repo: ""
    #     # For `github_comment`: the pull request, as a template. Unset: `{number}`.
    #     pr_number: ""
    #   # Post the filled prompt, with no model.
    #   deliver_only: false
    #   # Make a card in place of a run. `true` takes the defaults.
    #   card:
    #     # The card's title, as a template. Unset: the start of the prompt.
    #     title: ""
    #     # The profile that works on it. Unset: `kanban.default_assignee`.
    #     assignee: ""
    #     # The board that gets it.
    #     board: "default"
    #   # A name under `repos`. Its cards work on that repository, and any event prompts a look at its pull requests.
    #   repo: ""
    #   # Skills to load for the run or the card.
    #   skills: []
    #   # If set, a run gets only these of the room's toolsets.
    #   toolsets: null
    #   # Whose rights its runs and cards have. One of `admin`, `member`.
    #   role: "member"
