"""Runs the app on uvicorn."""

import ipaddress
import socket
import time

import uvicorn
from starlette.applications import Starlette

from needle.errors import NeedleError
from needle.serve.app import stop_generating
from needle.serve.stalls import Stalls, drop_unfinished_requests

_SHUTDOWN_SECONDS = 3  # for a client that has stopped reading, or a tool that is still running


class Server(uvicorn.Server):
    """Call `run([listener])`. It returns after Ctrl-C, or once another thread sets `should_exit`."""

    def __init__(self, app: Starlette):
        self._app, self._stalls = app, Stalls()
        super().__init__(
            uvicorn.Config(
                app,
                log_level="warning",
                lifespan="on",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
        )

    async def on_tick(self, counter: int) -> bool:
        self._stalls.drop_overdue(self.server_state.connections, time.monotonic())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        stop_generating(self._app)  # uvicorn would wait until the whole queue had been answered
        drop_unfinished_requests(self.server_state.connections)  # and until these had their bodies
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free port."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise NeedleError(f"cannot listen on port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, a small chunk can wait 40 ms for the one before it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_local(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
