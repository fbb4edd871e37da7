"""Settings for where commands run, for checkpoints and for quick commands."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from core.platforms.types import Role
from core.settings.section import Keyword, NameList, Section, section

DEFAULT_IMAGE = "nikolaik/python-nodejs:python3.11-nodejs20"

# Not `NameList`: a comma is an ordinary character in a volume or an argument.
ArgumentList = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)
]
# YAML reads `DEBUG: true` as a boolean, and a program expects the text `true`.
EnvVariables = dict[
    str, Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]
]


class TerminalSection(Section):
    backend: Annotated[Literal["local", "docker", "ssh", "singularity", "modal", "daytona"], Keyword] = "local"
    """Where the shell, file and code tools run."""
    sandbox: Annotated[Literal["on", "off"], Keyword] = "on"
    """Confine commands on the `local` backend. Members are confined either way."""
    readable_paths: ArgumentList = ()
    """Further files and folders that admins' commands and file tools may read without asking."""
    open_network: bool = False
    """Let admins' commands on the `local` backend connect anywhere, without the proxy and without asking."""
    max_memory_mb: PositiveInt = 4096
    """The memory that one confined command's processes may use together, in MB."""
    max_processes: PositiveInt = 2048
    """The processes and threads that one confined command may run at once."""
    min_free_disk_mb: NonNegativeInt = 500
    """The disk space that confined commands and received files must leave free, in MB, or a tenth of a smaller disk.
    0 is none."""
    cwd: str = "."
    """A workspace that the admins share in every chat. With `.`, each person and room has its own."""
    timeout: PositiveFloat = 180
    """Seconds that a command may take, unless the agent asks for another limit."""
    persistent_shell: bool = True
    """Keep a session's directory and exported variables between commands."""
    env_passthrough: NameList = ()
    """Variables, secret or not, that admins' commands get from `.env` or the environment."""
    lifetime_seconds: PositiveFloat = 300
    """Idle seconds before an SSH connection, a cloud sandbox or a card's container is closed."""
    container_cpu: NonNegativeFloat = 1
    """Cores for a container or cloud sandbox. 0: the backend's default."""
    container_memory: NonNegativeInt = 5120
    """Its memory, in MB. 0: the backend's default."""
    container_disk: NonNegativeInt = 51200
    """Its disk, in MB, where the backend can limit that. 0: the backend's default."""
    container_persistent: bool = True
    """Keep its files when it stops."""
    docker_image: str = DEFAULT_IMAGE
    """The image for the `docker` backend."""
    docker_mount_cwd_to_workspace: bool = False
    """Mount a workspace that is outside Talaria's home at `/workspace`, with `docker` or `singularity`."""
    docker_run_as_host_user: bool = False
    """Run as the gateway's user and group, so that new files belong to them."""
    docker_forward_env: NameList = ()
    """Variables that admins' commands get in the container, from the environment or else `.env`."""
    docker_env: EnvVariables = section()
    """Variables with fixed values for admins' commands in the container."""
    docker_volumes: ArgumentList = ()
    """Further mounts for the admins' container, each `host:container[:ro]`."""
    docker_extra_args: ArgumentList = ()
    """Further arguments for `docker run`."""
    docker_network: bool = True
    """Give the container a network, which is the proxy unless `proxy.enforce_on_docker` is off."""
    ssh_host: str = ""
    """The host for the `ssh` backend."""
    ssh_user: str = ""
    """The user to log in as."""
    ssh_port: int = Field(default=22, ge=1, le=65535)
    """The host's port."""
    ssh_key: str = ""
    """The path of a private key. Unset: the ones that `ssh` would try."""
    ssh_persistent: bool = True
    """Keep a session's directory and exported variables between commands over SSH."""
    singularity_image: str = f"docker://{DEFAULT_IMAGE}"
    """An image file, a folder or a `docker://` address."""
    modal_image: str = DEFAULT_IMAGE
    """The image for the `modal` backend."""
    daytona_image: str = DEFAULT_IMAGE
    """The image for the `daytona` backend."""


class CheckpointsSection(Section):
    enabled: bool = True
    """Snapshot the workspace once a turn, before the first write or command."""
    max_snapshots: PositiveInt = 20
    """Checkpoints kept for each directory."""
    max_total_size_mb: PositiveFloat = 500
    """Above this size the oldest checkpoints are deleted. Each directory keeps its newest. A larger one gets none."""
    max_file_size_mb: PositiveFloat = 10
    """Larger files are left out."""
    retention_days: PositiveFloat = 7
    """Older checkpoints are deleted."""

    @property
    def max_file_bytes(self) -> float:
        return self.max_file_size_mb * (1 << 20)

    @property
    def max_total_bytes(self) -> float:
        return self.max_total_size_mb * (1 << 20)


class QuickCommand(Section):
    type: Annotated[Literal["exec", "alias"], Keyword] = "exec"
    """`exec` runs `command` on the host. `alias` runs `target`."""
    command: str = ""
    """A shell line. Nothing that the caller types is added to it."""
    target: str = ""
    """A slash command, to which the caller's arguments are added."""
    role: Annotated[Role, Keyword] = Role.MEMBER
    """`admin` restricts it to admins."""
    description: str = ""
    """Shown in help and menus."""

    @model_validator(mode="after")
    def _require_command_or_target(self) -> Self:
        needed = "command" if self.type == "exec" else "target"
        if not getattr(self, needed).strip():
            raise ValueError(f"a quick command of type {self.type} needs a `{needed}`")
        return self


class TerminalSettings(Section):
    terminal: TerminalSection = section(TerminalSection)
    checkpoints: CheckpointsSection = section(CheckpointsSection)
    quick_commands: dict[str, QuickCommand] = section()
    """Slash commands of your own, by name, that need no model."""
    file_read_max_chars: PositiveInt = 100_000
    """The most characters that one `read_file` call returns."""
