"""The server's life: a port on loopback, a token, and workers that end with it."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from waitress.server import create_server

from explore.view.guards import MOST_REQUEST_BYTES
from explore.view.lanes import Lane
from explore.view.project import Project
from explore.view.routes import ACTIONS, LANES, application
from lift.ir.errors import InputError

_THREADS = 16
"""A question keeps its thread while it waits for its lane, and a stop must still get through."""


def serve(project: Project, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C, which is passed on. `announce` is told the address once that can be opened."""
    lanes = {name: Lane(project) for name in LANES}
    with _listener(port) as listener, _stopping(lanes.values()):
        lane, seconds, answer = ACTIONS["opening"]
        lanes[lane].ask(seconds, answer, b"{}")
        token, port = secrets.token_hex(16), listener.getsockname()[1]
        # It would warn of each request that waits for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(
            application(lanes, token, port),
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=MOST_REQUEST_BYTES,
        )
        announce(f"http://127.0.0.1:{port}/?token={token}")
        server.run()
        # It returns only once it has caught this.
        raise KeyboardInterrupt


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        hint = "Without --port, a free one is chosen."
        raise InputError(f"can't listen on port {port}: {cause}", hint=hint) from None


@contextmanager
def _stopping(lanes: Iterable[Lane]) -> Iterator[None]:
    """At Ctrl-C the workers go first, since the server waits for the questions at hand."""

    def interrupt(*_: object) -> None:
        for lane in lanes:
            lane.kill()
        raise KeyboardInterrupt

    handler = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for lane in lanes:
            lane.stop()
