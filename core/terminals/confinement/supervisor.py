"""Starts a process inside the sandbox, and answers the system calls that it may not make by itself.

Each command has one supervisor thread, which ends with the command's last process. A second, temporary thread
confines itself and starts the process, which avoids a launcher program or a fork.
"""

import asyncio
import contextlib
import errno
import functools
import os
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future

from core.terminals import kernel, landlock
from core.terminals.confinement import mounts, proc_files, seccomp, syscall_filter
from core.terminals.confinement.devices import Devices
from core.terminals.confinement.host_support import can_supervise
from core.terminals.confinement.metadata import change_metadata
from core.terminals.confinement.seccomp import Call
from core.terminals.confinement.sockets import Sockets
from core.terminals.confinement.watches import Watches
from core.terminals.machine import ProcessSpec
from core.terminals.rulesets import build_ruleset
from core.terminals.sandbox import Sandbox

Child = subprocess.Popen[bytes]


class Supervisor:
    """Confines and serves one command."""

    def __init__(self, sandbox: Sandbox, spec: ProcessSpec, running: set["Supervisor"]) -> None:
        self._sandbox, self._spec, self._running = sandbox, spec, running
        self._loop = asyncio.get_running_loop()
        hand_over = self._hand_over if spec.on_connection else None
        self._sockets = Sockets(sandbox, hand_over, self._report_refusal, self._is_own_server)
        self.audience, self.servers = sandbox.audience, self._sockets.servers
        self._devices, self._watches = Devices(), Watches(sandbox.paths)
        self._started = Future[tuple[Child, int]]()

    def start(self, spawn: Callable[[], Child]) -> tuple[Child, int]:
        """Call `spawn` inside the sandbox. Returns the child, and the id of the thread that started it."""
        threading.Thread(target=self._run, args=(spawn, can_supervise(), mounts.can_mount()), daemon=True).start()
        return self._started.result()

    def _run(self, spawn: Callable[[], Child], supervised: bool, can_mount: bool) -> None:
        confined = Future[int]()
        try:
            if can_mount:
                mounts.isolate_this_thread(self._sandbox.paths.private_tmp)
            kernel.drop_privileges()  # what this thread does for the command, it does with the command's rights
            sandbox, serves_proc = self._sandbox, supervised and not proc_files.hides_processes()
            program = syscall_filter.build(
                landlock.version(), supervised=supervised, open_network=sandbox.open_network, serves_proc=serves_proc
            )
            with build_ruleset(sandbox, supervised=supervised, serves_proc=serves_proc) as ruleset:
                arguments = (ruleset, program, supervised, confined, spawn)
                threading.Thread(target=self._confine_and_spawn, args=arguments).start()
                listener = confined.result()
        except Exception as error:  # raised by `start`
            self._started.set_exception(error)
            return
        if supervised:
            self._serve(listener)

    def _confine_and_spawn(
        self,
        ruleset: landlock.Ruleset,
        program: bytes,
        supervised: bool,
        confined: Future[int],
        spawn: Callable[[], Child],
    ) -> None:
        try:
            ruleset.confine_this_thread()
            confined.set_result(seccomp.install(program, with_listener=supervised))
            self._started.set_result((spawn(), threading.get_native_id()))
        except Exception as error:  # raised by `start`
            (self._started if confined.done() else confined).set_exception(error)

    def _serve(self, listener: int) -> None:
        handlers: dict[str, Callable[[Call], None]] = {
            "socket": self._sockets.create,
            "bind": self._sockets.bind_or_listen,
            "listen": self._sockets.bind_or_listen,
            "connect": self._sockets.connect,
            "open": self._devices.open,
            "openat": self._devices.open,
            "unlink": self._devices.unlink,
            "unlinkat": self._devices.unlink,
            "ioctl": self._devices.open_peer,
            "inotify_init": self._watches.create,
            "inotify_init1": self._watches.create,
            "inotify_add_watch": self._watches.add,
        }
        metadata = functools.partial(change_metadata, policy=self._sandbox.paths, on_refusal=self._report_refusal)
        handlers |= dict.fromkeys(syscall_filter.METADATA_CALLS, metadata)
        self._running.add(self)
        try:
            for call in seccomp.receive(listener):
                try:
                    handlers[call.name](call)
                except OSError as error:
                    call.fail(error.errno or errno.EIO)
                except struct.error:  # an address that is too short
                    call.fail(errno.EINVAL)
        finally:
            os.close(listener)  # from now on, the calls that need a supervisor fail
            self._running.discard(self)
            self._sockets.close()
            self._devices.close()
            self._watches.close()

    def _is_own_server(self, inode: int) -> bool:
        peers = [other for other in self._running.copy() if self.audience and other.audience == self.audience]
        return any(inode in supervisor.servers for supervisor in (self, *peers))

    def _hand_over(self, connection: socket.socket) -> None:
        assert self._spec.on_connection
        try:
            self._loop.call_soon_threadsafe(self._spec.on_connection, connection)
        except RuntimeError:  # the gateway is stopping, and its loop is closed
            connection.close()

    def _report_refusal(self, reason: str) -> None:
        if self._spec.on_refusal:
            with contextlib.suppress(RuntimeError):  # as above
                self._loop.call_soon_threadsafe(self._spec.on_refusal, reason)
