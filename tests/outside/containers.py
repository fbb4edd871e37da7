"""What the two container backends share: an image with nothing but BusyBox, and their part of the contract."""

import shutil
import subprocess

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


class ContainerContract(TerminalContract):
    async def test_files_outlast_the_container_and_members_see_none_of_them(self, shop):
        assert "No such file" in await (await shop.agent()).sh(f"echo kept >note; cat {shop.home}/.env")
        await shop.restart()
        assert await (await shop.agent()).sh("cat /workspace/note") == "kept"
        assert await (await shop.agent(BEN)).sh("ls /workspace; echo empty") == "empty"
