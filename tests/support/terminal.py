"""A real terminal with a program in it, and the screen that a user would see."""

import fcntl
import os
import select
import subprocess
import termios
from contextlib import suppress

import pyte

from tests.support.processes import eventually


class Terminal:
    def __init__(self, argv, env, cols=80, rows=24):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(cols, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.resize(cols, rows)
        self.first_settings = self.settings()
        self.process = subprocess.Popen(
            argv,
            env=env | {"TERM": "xterm"},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self.slave)

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def settings(self):
        return termios.tcgetattr(self.slave)

    def resize(self, cols, rows):
        self.screen.resize(rows, cols)
        termios.tcsetwinsize(self.master, (rows, cols))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def lines(self):
        with suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self._stream.feed(os.read(self.master, 65536))
        return [line.rstrip() for line in self.screen.display]

    def wait_until(self, condition):
        try:
            return eventually(lambda: condition(self.lines()), within_s=120)
        except AssertionError:
            raise AssertionError("the screen stayed:\n" + "\n".join(self.lines())) from None

    def wait_for(self, text):
        return self.wait_until(lambda lines: next((line for line in lines if text in line), None))

    def wait_for_exit(self):
        self.wait_until(lambda _: self.process.poll() is not None)
        self.lines()
        return self.process.returncode
