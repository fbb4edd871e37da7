"""The Containerfile, built with Podman on a Debian base that is made here, and run as compose.yaml describes it."""

import asyncio
import json
import os
import re
import shutil
import ssl
import subprocess

import httpx
import pytest

from tests.outside import guest
from tests.world import rig
from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.model import call, say

pytestmark = [
    pytest.mark.outside,
    pytest.mark.timeout(1900),
    pytest.mark.platforms("telegram"),
    pytest.mark.needs("podman", "runc", "slirp4netns", "mmdebstrap", "docker-compose"),
]

HOST = "10.0.2.2"  # this machine's loopback, as slirp4netns shows it. A bridge would change the machine's firewall.
# Podman's own limits can be above those that this machine allows, and crun refuses a mix of cgroup versions.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=8192:8192"]
[engine]
runtime = "runc"
"""
STORAGE = ("--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true")  # which leaves nothing mounted
BASE = guest.CACHE.with_name("bookworm.tar")
PROBE = f"""
id -un; grep -E '^(CapEff|Seccomp_filters)' /proc/self/status | cut -f2
cat /data/.env 2>/dev/null || echo no-secrets
ls /data 2>/dev/null || echo no-home
cat /proc/1/cmdline 2>/dev/null || echo no-arguments
curl -s --noproxy '*' http://{HOST}:PORT/pages/direct || echo no-network
curl -s localhost:9120 || echo no-page
curl -s http://{HOST}:PORT/pages/download
python3 -m venv v && git init -q r && echo kept >note
python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
until curl -sf localhost:8000/note; do sleep 0.2; done; kill $!
"""


@pytest.fixture(scope="module")
def service():
    """The compose file's one service, as Compose reads it."""
    config = json.loads(subprocess.check_output(["docker-compose", "config", "--format", "json"], cwd=PROJECT))
    [service] = config["services"].values()
    return service


@pytest.fixture(scope="module")
def podman(tmp_path_factory, service):
    """Build the image in a store of its own. Yields a function that runs Podman there and returns its output."""
    folder = tmp_path_factory.mktemp("podman")
    (folder / "containers.conf").write_text(CONTAINERS_CONF)
    environ = os.environ | {"CONTAINERS_CONF": str(folder / "containers.conf")}

    def podman(*arguments, text=None):
        argv = ["podman", "--root", folder / "store", "--runroot", folder / "run", *STORAGE, *arguments]
        done = subprocess.run(argv, input=text, env=environ, cwd=PROJECT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    if not BASE.exists():
        subprocess.run(["mmdebstrap", "--quiet", "--variant=apt", "bookworm", folder / "base.tar"], check=True)
        BASE.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / "base.tar", BASE)
    podman("import", BASE, "localhost/base")
    # The build trusts what this machine trusts, as it must behind a company's proxy.
    authorities = shutil.copy(ssl.get_default_verify_paths().cafile, folder / "authorities.pem")
    options = (
        "--network=host",
        f"--volume={authorities}:/authorities.pem:ro",
        f"--volume={folder}/pip.conf:/etc/pip.conf",
    )
    (folder / "pip.conf").write_text("[global]\ncert = /authorities.pem\n")
    file = service["build"]["dockerfile"]
    podman("build", *options, "--build-arg=BASE=localhost/base", "--tag", service["image"], "--file", file, ".")
    yield podman
    podman("rm", "--all", "--force", "--time=0")
    podman("rmi", "--all", "--force")


def start(podman, service, page_port):
    """Start a container with the service's settings. Only the port on the host is another."""
    [port], [volume] = service["ports"], service["volumes"]
    return podman(
        *("run", "--detach", "--network=slirp4netns:allow_host_loopback=true", "--env=WEB_ENABLED=true"),
        f"--publish={port['host_ip']}:{page_port}:{port['target']}",
        f"--volume={volume['source']}:{volume['target']}",
        f"--health-cmd={json.dumps(service['healthcheck']['test'][1:])}",
        *(f"--cap-drop={name}" for name in service["cap_drop"]),
        *(f"--security-opt={option}" for option in service["security_opt"]),
        service["image"],
    )


def copy_settings(podman, service, world):
    for name in ("config.yaml", ".env"):
        text = (world.home / name).read_text().replace("127.0.0.1", HOST)
        options = ("--rm", "--interactive", "--network=none", "--volume=data:/data", "--entrypoint=tee")
        podman("run", *options, service["image"], f"/data/{name}", text=text)


def test_the_page_is_published_on_loopback_only(service):
    assert [(port["host_ip"], port["published"], port["target"]) for port in service["ports"]] == [
        ("127.0.0.1", "9120", 9120)
    ]
    assert not {"privileged", "cap_add", "user", "network_mode"} & service.keys()


async def test_a_container_answers_confines_and_keeps_its_data(world, podman, service, monkeypatch):
    monkeypatch.setattr(rig, "PATIENCE_SECONDS", 120)
    world.state, ana, page_port = "down", world.admin(), free_port()
    port = world.url.rpartition(":")[2]
    world.pages |= {"direct": "reached\n", "download": "downloaded\n"}
    world.configure(proxy={"download_hosts": [f"127.0.0.1:{port}"]})
    copy_settings(podman, service, world)
    container = start(podman, service, page_port)

    world.model.will(call("terminal", command=PROBE.replace("PORT", port)), say("Tried it."))
    await ana.says("try the shell")
    await ana.sees("Tried it.")
    assert world.model.requests[-1].last.split("\n[")[0].split() == [
        *("talaria", "0" * 16, "2"),  # the engine's seccomp filter, and the sandbox's
        *("no-secrets", "no-home", "no-arguments", "no-network", "no-page", "downloaded", "kept"),
    ]
    await asyncio.to_thread(podman, "healthcheck", "run", container)
    async with httpx.AsyncClient(trust_env=False, headers={"Host": "127.0.0.1:9120"}) as client:
        for printed in (podman("logs", container), podman("exec", container, "talaria", "web")):
            code = re.search(r"http://127\.0\.0\.1:9120/#link=(\w+)", printed)[1]
            signed_in = await client.post(f"http://127.0.0.1:{page_port}/api/sign-in", json={"code": code})
            assert signed_in.json()["token"]

    await asyncio.to_thread(podman, "stop", "--time=60", container)
    assert podman("inspect", "--format={{.State.ExitCode}}", container) == "0"
    podman("rm", container)
    start(podman, service, free_port())
    world.model.will(call("terminal", command="cat note"), say("Read it."))
    await ana.says("and the note?")
    await ana.sees("Read it.")
    assert world.model.requests[-1].last == "kept" and "try the shell" in world.model.requests[-1].text
