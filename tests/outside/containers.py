"""What the two container backends share: an image with nothing but BusyBox, and their part of the contract."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.contracts.terminal_contract import TerminalContract
from tests.world.tool_rig import BEN


def busybox_root(folder):
    for name in ("bin", "usr/bin", "etc", "tmp", "var/tmp", "proc", "sys", "dev", "root", "workspace"):
        (folder / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("busybox")
    (folder / "usr/bin/env").symlink_to("/bin/busybox")
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (folder / "etc/group").write_text("root:x:0:\n")
    return folder


def copy_program(program, root):
    """Copy one of this machine's programs into an image, with its libraries."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    for path in map(Path, (program, *libraries)):
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    if program.name == "python3":
        modules = f"usr/lib/{program.resolve().name}"
        shutil.copytree(f"/{modules}", root / modules, ignore=shutil.ignore_patterns("test", "config-*", "site*.py"))


class ContainerContract(TerminalContract):
    async def test_files_outlast_the_container_and_members_see_none_of_them(self, rig):
        assert "No such file" in await (await rig.agent()).sh(f"echo kept >note; cat {rig.home}/.env")
        await rig.restart()
        assert await (await rig.agent()).sh("cat /workspace/note") == "kept"
        assert await (await rig.agent(BEN)).sh("ls /workspace; echo empty") == "empty"
