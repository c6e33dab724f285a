"""The `code-interpreter` command: starts the server unless it runs, and ends once it is ready for a cell."""

import errno
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sandfarm_guest.interpreter import PORT

_ADDRESS = ("127.0.0.1", PORT)
_LOG = Path(f"/dev/shm/code-interpreter-{os.getuid()}.log")
_RESTART_PAUSE_S = 0.5


def main() -> None:
    try:
        with socket.create_server(_ADDRESS) as listener:
            if os.fork() == 0:
                _supervise(listener)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    reply = b""
    with suppress(OSError), socket.create_connection(_ADDRESS) as peer:
        peer.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        reply = peer.makefile("rb").read(4096)
    if reply.split()[1:2] != [b"200"]:
        cause = reply.partition(b"\r\n\r\n")[2] or (_LOG.read_bytes()[-1000:] if _LOG.exists() else b"")
        sys.exit(f"the code interpreter did not start: {cause.decode(errors='replace')}")


def _supervise(listener: socket.socket) -> NoReturn:
    """A server that was killed, as for want of memory, is replaced. Meanwhile its connections wait in `listener`."""
    os.setsid()
    with open(os.devnull) as nothing, _LOG.open("w") as log:
        for target, source in enumerate((nothing, log, log)):
            os.dup2(source.fileno(), target)
    while True:
        if (pid := os.fork()) == 0:
            _serve(listener)
        if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]):
            os._exit(1)
        time.sleep(_RESTART_PAUSE_S)


def _serve(listener: socket.socket) -> NoReturn:
    try:
        # A shell's `&` ignores SIGINT, and children would inherit that and be deaf to interrupts.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from sandfarm_guest.interpreter.server import serve

        serve(listener)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


main()
