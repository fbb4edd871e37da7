"""A throwaway QEMU guest with Debian's kernel, no network, and read-only views of this host's programs.

For what a test host may not allow: a container engine, or systemd as the first process.
Needs the Debian packages qemu-system-x86, busybox-static and cpio.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talaria-tests" / "kernel"
MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p"),
)
FILES = {
    "/etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/sh\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/machine-id": "0" * 31 + "1\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
}
_INIT = """#!/busybox sh
/busybox mkdir -p /bin /new && /busybox --install -s /bin
for module in {modules}; do insmod /$module.ko; done
mount -t tmpfs -o mode=755 root /new && cp -a /files/. /new && cd /new
mkdir -p proc sys dev run root var/tmp && mkdir -m 1777 tmp
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
{mounts}
exec switch_root /new {init}
"""
_SCRIPT = """
export PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/root
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 cgroup /sys/fs/cgroup; mount -t devtmpfs dev /dev
mkdir /dev/shm /dev/pts; mount -t tmpfs shm /dev/shm; ln -s /proc/self/fd /dev/fd
sh /script </dev/null; echo "guest exit code: $?"
busybox poweroff -f
"""


def run(folder, script, *, shared=(), seconds=1800):
    """Run a shell script as root. Returns its exit code and all that the console showed."""
    console = boot(
        folder, ["/bin/sh", "/start"], {"/start": _SCRIPT, "/script": script}, shared=shared, seconds=seconds
    )
    ending = re.search(r"guest exit code: (\d+)", console)
    assert ending, console
    return int(ending[1]), console


def boot(folder, init, files, *, shared=(), seconds=1800):
    """Start `init` as the first process, on a root that holds `files`. Returns the console once it powers off."""
    kernel, tree = _kernel(), folder / "initramfs"
    shared = ["/usr", "/etc/alternatives", *(str(path) for path in shared if not Path(path).is_relative_to("/usr"))]
    for name, text in {**FILES, **files}.items():
        (path := tree / "files" / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    shutil.copy(shutil.which("busybox"), tree)
    for module in MODULES:
        shutil.copy(next(CACHE.rglob(f"{module}.ko")), tree)
    mounts = (
        f"mkdir -p .{path} && mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 s{number} .{path}"
        for number, path in enumerate(map(shlex.quote, shared))
    )
    (tree / "init").write_text(_INIT.format(modules=" ".join(MODULES), mounts="\n".join(mounts), init=shlex.join(init)))
    (tree / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initrd", shell=True, cwd=tree, check=True)
    argv = [
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "max",
        "-m",
        "2048",
        "-nographic",
        "-no-reboot",
        "-nic",
        "none",
    ]
    argv += ["-kernel", kernel, "-initrd", folder / "initrd", "-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    for number, path in enumerate(shared):
        argv += ["-virtfs", f"local,path={path},mount_tag=s{number},security_model=none,readonly=on"]
    with (folder / "console").open("wb") as console:
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=console, timeout=seconds, check=True)
    return (folder / "console").read_text(errors="replace")


def _kernel():
    if not any(CACHE.glob("boot/vmlinuz-*")):
        CACHE.mkdir(parents=True, exist_ok=True)
        depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
        subprocess.run(["apt-get", "download", re.search(r"Depends: (\S+)", depends)[1]], cwd=CACHE, check=True)
        package = next(CACHE.glob("*.deb"))
        subprocess.run(["dpkg", "-x", package, CACHE], check=True)
        package.unlink()
    return next(CACHE.glob("boot/vmlinuz-*"))
