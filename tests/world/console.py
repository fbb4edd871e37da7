"""Runs `talaria chat` as a real process, through pipes or on a pseudo-terminal with an emulated screen."""

import asyncio
import contextlib
import fcntl
import os
import struct
import sys
import termios

import pyte

from tests.world.gateways import PROJECT
from tests.world.rig import PATIENCE_SECONDS, until
from tests.world.world import Printed

CTRL_C, CTRL_D, DOWN, ENTER, TAB, UP = "\x03", "\x04", "\x1b[B", "\r", "\t", "\x1b[A"


async def _start(world, words, cwd=None, **streams):
    (project := world.folder / "project").mkdir(exist_ok=True)
    environ = world.environ | {"PYTHONPATH": str(PROJECT), "TERM": "xterm", "LANG": "C.UTF-8"}
    argv = (sys.executable, "-m", "talaria", *words)
    return await asyncio.create_subprocess_exec(
        *argv, env=environ, cwd=cwd or project, start_new_session=True, **streams
    )


async def piped(world, *words, stdin=b"", cwd=None):
    pipe = asyncio.subprocess.PIPE
    child = await _start(world, words, cwd, stdin=pipe, stdout=pipe, stderr=pipe)
    out, err = await child.communicate(stdin)
    return Printed(child.returncode, out.decode(), err.decode())


class Terminal:
    def __init__(self, pty, process, columns, rows):
        self.process, self.raw = process, b""
        self._pty, self._screen = pty, pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def text(self):
        """The lines that have scrolled away, followed by the screen."""
        above = ("".join(row[at].data for at in range(self._screen.columns)) for row in self._screen.history.top)
        return "\n".join(line.rstrip() for line in (*above, *self._screen.display)).rstrip()

    def types(self, *keys):
        os.write(self._pty, "".join(keys).encode())

    async def sees(self, *texts):
        checked_length = -1

        def found():
            nonlocal checked_length
            is_new, checked_length = checked_length != len(self.raw), len(self.raw)
            return is_new and all(map(self.text.__contains__, texts))

        try:
            await until(found)
        except TimeoutError:
            raise AssertionError(f"{texts} never showed in:\n{self.text}") from None

    async def asks(self, line, *answers):
        self.types(line, ENTER)
        await self.sees(*answers)

    async def exit_code(self):
        return await asyncio.wait_for(self.process.wait(), PATIENCE_SECONDS)

    def read(self):
        data = os.read(self._pty, 65536)
        self.raw += data
        self._stream.feed(data)


@contextlib.asynccontextmanager
async def terminal(world, *words, columns=80, rows=20):
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    process = await _start(world, words, stdin=slave, stdout=slave, stderr=slave)
    opened, loop = Terminal(master, process, columns, rows), asyncio.get_running_loop()
    loop.add_reader(master, opened.read)
    try:
        await opened.sees("❯")
        yield opened
        assert b"Traceback" not in opened.raw, opened.text
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
        loop.remove_reader(master)
        os.close(master)
        os.close(slave)
    assert "Traceback" not in (log := (world.home / "logs" / "chat.log").read_text()), log
