"""A server or a fake for each remote backend. Each provides the `terminal` settings that point to it."""

import asyncio
import base64
import contextlib
import getpass
import inspect
import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest import mock

from tests.world.host import find_program, free_port, skip_for_lack_of

# Python 3.14 evaluates annotations when it reads a signature, and one of Modal's cannot be.
_UNEVALUATED = {"annotation_format": inspect.Format.FORWARDREF} if sys.version_info >= (3, 14) else {}


@contextlib.contextmanager
def sshd(folder):
    """Run a real sshd on loopback. Its user's start-up file prints a greeting."""
    for name in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "home").mkdir()
    (folder / "home" / ".bashrc").write_text("echo Welcome\n")
    port = free_port()
    options = (
        *("ListenAddress=127.0.0.1", f"AuthorizedKeysFile={folder}/client.pub", "StrictModes=no", "PidFile=none"),
        *(f"SetEnv=HOME={folder}/home", "KexAlgorithms=curve25519-sha256"),
    )
    argv = [find_program("sshd"), "-D", "-f", os.devnull, "-p", str(port), "-h", folder / "host"]
    argv += [f"-o{option}" for option in options]
    problem = subprocess.run([*argv, "-t"], capture_output=True, text=True).stderr
    if "privilege separation directory" in problem:  # Root needs it, and only sshd's own service creates it.
        skip_for_lack_of(f"a usable sshd: {problem.strip()}")
    with subprocess.Popen(argv) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, "sshd did not start"
                time.sleep(0.01)
            login = {"ssh_host": "127.0.0.1", "ssh_port": port, "ssh_user": getpass.getuser()}
            yield {"backend": "ssh", "ssh_key": str(folder / "client"), **login}
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Cloud:
    """Fakes an SDK's network calls. Each call must fit the real method's signature. Programs run on this host."""

    def __init__(self, folder):
        self.calls = []
        self.cuts = 0  # how many of the next output streams fail after their first chunk
        self.settings = {"cwd": str(folder / "cloud")}

    def named(self, name):
        return [arguments for each, arguments in self.calls if each == name]

    def method(self, real, result=None):
        signature = inspect.signature(real, **_UNEVALUATED)
        own = [None] if next(iter(signature.parameters), "") in ("self", "cls") else []

        async def call(*args, **kwargs):
            self.calls.append(
                (real.__name__.removeprefix("blocking_"), signature.bind(*own, *args, **kwargs).arguments)
            )
            value = result(*args, **kwargs) if callable(result) else result
            return await value if inspect.isawaitable(value) else value

        return call

    def should_disconnect(self):
        if not self.cuts:
            return False
        self.cuts -= 1
        return True

    async def spawn(self, *argv):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = {"PATH": os.defpath, "HOME": self.settings["cwd"]}
        return await asyncio.create_subprocess_exec(*argv, **pipes, env=variables, start_new_session=True)


async def _chunks(stream):
    while data := await stream.read(65536):
        yield data


@contextlib.contextmanager
def modal_cloud(folder):
    with mock.patch.dict(os.environ, MODAL_SERVER_URL=f"http://127.0.0.1:{free_port()}"):
        import modal
        from modal.container_process import ContainerProcess
        from modal.io_streams import MAX_BUFFER_SIZE, StreamWriter
        from modal.sandbox._common import ARG_MAX_BYTES

        cloud, children = Cloud(folder), []
        cloud.settings["backend"] = "modal"
        cloud.snapshot_seconds = 0

        def aio(real, result=None):
            return SimpleNamespace(aio=cloud.method(real, result))

        async def output(stream):
            async for data in _chunks(stream):
                yield data
                if cloud.should_disconnect():
                    raise ConnectionError("the worker is out of reach")  # Python's own, as in the SDK

        async def execute(*argv, text):
            assert text is False and sum(map(len, argv)) <= ARG_MAX_BYTES
            children.append(child := await cloud.spawn(*argv))

            def write(data):
                assert len(data) <= MAX_BUFFER_SIZE
                child.stdin.write(data)

            stdin = SimpleNamespace(write=write, write_eof=child.stdin.close, drain=aio(StreamWriter.drain))
            streams = {"stdin": stdin, "stdout": output(child.stdout), "stderr": _chunks(child.stderr)}
            return SimpleNamespace(wait=aio(ContainerProcess.wait, child.wait), **streams)

        async def terminate():
            while children:
                if (child := children.pop()).returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
                child.stdin.close()

        def snapshot(timeout=55, **_):
            if cloud.snapshot_seconds > timeout:
                raise modal.exception.TimeoutError("The snapshot timed out.")
            return SimpleNamespace(object_id=f"im-{len(cloud.named('snapshot_filesystem'))}")

        sandbox = SimpleNamespace(
            exec=aio(modal.Sandbox.exec, execute),
            terminate=aio(modal.Sandbox.terminate, terminate),
            detach=aio(modal.Sandbox.detach),
            snapshot_filesystem=aio(modal.Sandbox.snapshot_filesystem, snapshot),
        )
        client = SimpleNamespace(close=aio(modal.Client.close))
        images = SimpleNamespace(
            from_id=mock.create_autospec(modal.Image.from_id, side_effect=lambda image, client: image),
            from_registry=mock.create_autospec(modal.Image.from_registry, side_effect=lambda tag: tag),
            objects=SimpleNamespace(delete=aio(modal.Image.objects.delete)),
        )
        with mock.patch.multiple(
            modal,
            Sandbox=SimpleNamespace(create=aio(modal.Sandbox.create, sandbox)),
            App=SimpleNamespace(lookup=aio(modal.App.lookup, "app")),
            Client=SimpleNamespace(from_credentials=aio(modal.Client.from_credentials, client)),
            Image=images,
        ):
            yield cloud


@contextlib.contextmanager
def daytona_cloud(folder):
    with mock.patch.dict(os.environ, DAYTONA_V2_API_URL=f"http://127.0.0.1:{free_port()}"):
        from daytona.v2 import AsyncProcessHandle as Handle
        from daytona.v2 import AsyncSandbox, LogFrame, StreamLogFrameEvent, WaitResult, errors
        from daytona.v2.daytona import AsyncDaytona as Api
        from daytona.v2.process import AsyncProcessService
        from daytona.v2.services import AsyncImagesService

        cloud, sandboxes = Cloud(folder), {}
        cloud.settings["backend"] = "daytona"

        async def start(*, argv, stdin):
            child, log, grown = await cloud.spawn(*argv), [], asyncio.Event()

            async def copy(channel):
                async for data in _chunks(getattr(child, channel)):
                    cursor, text = str(len(log) + 1), base64.b64encode(data).decode()
                    frame = LogFrame(cursor=cursor, channel=channel, data=text, timestamp_ms=0)
                    log.append(StreamLogFrameEvent(frame=frame, cursor=cursor))
                    grown.set()

            copying = asyncio.gather(copy("stdout"), copy("stderr"))
            copying.add_done_callback(lambda _: grown.set())

            async def stream_logs(**options):
                inspect.signature(Handle.stream_logs).bind(None, **options)
                for at in itertools.count(int(options.get("cursor") or 0)):
                    while at == len(log) and not copying.done():
                        grown.clear()
                        await grown.wait()
                    if at == len(log):
                        return
                    yield log[at]
                    if cloud.should_disconnect():
                        raise errors.ConnectionError("the log stream ended early")

            async def wait():
                return WaitResult(reason="exited", exit_code=await child.wait())

            return SimpleNamespace(
                stream_logs=stream_logs,
                write_stdin=cloud.method(Handle.write_stdin, child.stdin.write),
                close_stdin=cloud.method(Handle.close_stdin, child.stdin.close),
                wait=cloud.method(Handle.wait, wait),
            )

        def create(image, *, name, **_):
            sandbox = SimpleNamespace(
                state="started", process=SimpleNamespace(start=cloud.method(AsyncProcessService.start, start))
            )
            for action, state in (("start", "started"), ("stop", "stopped"), ("delete", "destroyed")):
                change = lambda state=state, **_: setattr(sandbox, "state", state)  # noqa: E731
                setattr(sandbox, action, cloud.method(getattr(AsyncSandbox, action), change))
            sandbox.wait = cloud.method(AsyncSandbox.wait)
            sandboxes[name] = (sandbox,)
            return sandbox

        api = SimpleNamespace(
            find_by_name=cloud.method(Api.find_by_name, lambda name: sandboxes.get(name, ())),
            create=cloud.method(Api.create, create),
            images=SimpleNamespace(pull=cloud.method(AsyncImagesService.pull, SimpleNamespace(id="img_1"))),
        )
        with mock.patch("daytona.AsyncDaytona.v2", api):
            yield cloud
