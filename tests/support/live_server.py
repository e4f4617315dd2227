"""A real server on a free local port, in a thread."""

import threading
from contextlib import contextmanager

from needle.serve.app import create_app
from needle.serve.server import Server, listen, url_of

TOKEN = "test-token"  # runs tools where there is no API key; the page takes it as f"{url}/?token={TOKEN}"


@contextmanager
def live_server(backends, port=0, **options):
    """Yields the URL, without "/v1". `backends` maps names to backends, and `options` go to `create_app`."""
    server = Server(create_app(backends, **{"token": TOKEN} | options))
    with listen("127.0.0.1", port) as listener:  # it holds connections until the server has started
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
