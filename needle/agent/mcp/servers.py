"""Starts and stops a group of servers, and offers their tools as functions."""

import asyncio
import re
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import suppress
from typing import Any, Self

import anyio

from needle.agent.decoding.json_grammar import check_writable
from needle.agent.mcp.config import ServerConfig
from needle.agent.mcp.connection import Connection
from needle.agent.schema.normalise import normalised_tool, read_only_hint
from needle.errors import ToolError


class McpServers:
    """The servers run until `close`, or until neither this object nor any of its functions is in use."""

    def __init__(self, configs: Sequence[ServerConfig]):
        self._connections = [Connection(config) for config in configs]
        self._thread = _LoopThread(self._connections)
        self._finalizer = weakref.finalize(self, self._thread.stop)  # this also runs at exit
        try:
            self._thread.start()
            listings = [connection.tools for connection in self._connections]
            for listing in wait(listings, return_when=FIRST_EXCEPTION).done:
                listing.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._finalizer()

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a copy of an agent uses the same servers

    def tools(self, taken: Collection[str]) -> Iterator[tuple[dict[str, Any], Callable[..., Any]]]:
        """Each tool's schema and function. A name that is not unique gets its server's name in front."""
        offered = [(each, schema) for each in self._connections for schema in _usable_tools(each)]
        hints = {
            (each, str(tool["name"])): read_only_hint(tool)
            for each in self._connections
            for tool in each.tools.result()
        }
        uses = Counter([*taken, *(schema["name"] for _, schema in offered)])
        for connection, schema in offered:
            name = schema["name"]
            if uses[name] > 1:
                prefix = re.sub(r"\W+", "_", connection.config.name)
                while uses[name]:
                    name = f"{prefix}_{name}"
                uses[name] = 1
            function = self._function(connection, schema["name"])
            vars(function)["_needle_read_only"] = hints.get((connection, schema["name"]))
            yield schema | {"name": name}, function

    def _function(self, connection: Connection, name: str) -> Callable[..., Any]:
        async def call(**arguments: Any) -> Any:
            if not (self._finalizer.alive and self._thread.is_alive()):
                raise ToolError(f"{connection.config.label} has been closed")
            pending = asyncio.run_coroutine_threadsafe(connection.call(name, arguments), self._thread.loop)
            return await asyncio.wrap_future(pending)

        vars(call)["_needle_provider"] = connection.config.label
        return call


class _LoopThread(threading.Thread):
    """A connection must stay on one event loop, while its callers may be on any thread or loop."""

    def __init__(self, connections: list[Connection]):
        super().__init__(name="needle-mcp", daemon=True)
        self.loop = asyncio.new_event_loop()
        self._connections = connections
        self._closing = asyncio.Event()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._hold())

    def stop(self) -> None:
        with suppress(RuntimeError):  # the loop has closed already
            self.loop.call_soon_threadsafe(self._closing.set)
        if self.is_alive() and threading.current_thread() is not self:  # a collection can run on any thread
            self.join()

    async def _hold(self) -> None:
        # The SDK shields its shutdown from anyio's cancellation, but not from asyncio's.
        async with anyio.create_task_group() as group:
            for connection in self._connections:
                group.start_soon(connection.hold)
            await self._closing.wait()
            group.cancel_scope.cancel()


def _usable_tools(connection: Connection) -> list[dict[str, Any]]:
    """The user cannot repair a server's schema, so a bad one costs only its own tool."""
    config, usable = connection.config, {}
    listed = connection.tools.result()
    config.check_filters([str(declared["name"]) for declared in listed])
    for declared in listed:
        if config.entry.offers(declared["name"]):
            try:
                check_writable(schema := config.redactor.in_tool(normalised_tool(declared)))
                usable[schema["name"]] = schema
            except ToolError as error:
                cause = config.redactor.in_text(str(error))
                warnings.warn(f"{config.label}: a tool is left out: {cause}", stacklevel=1)
    if not usable:
        warnings.warn(f"{config.label} offers no tools", stacklevel=1)
    return list(usable.values())
