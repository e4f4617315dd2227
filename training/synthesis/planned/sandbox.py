"""Where planned calls are executed. This file alone decides which of the user's tools may run."""

import json
import re
import threading
from dataclasses import replace
from functools import partial
from typing import Any, Self

from needle.agent.catalogue import Catalogue, catalogue_from, offers
from needle.agent.chat.conversation import Call
from needle.agent.credentials import is_credential_name
from needle.agent.execution import Outcome, check_timeout
from needle.agent.results import jsonable
from needle.errors import DataError, NeedleError
from needle.training.code_identity import tools_identity
from needle.training.environments.environment import load_environment
from needle.training.environments.instance import Fault, Instance
from needle.training.environments.worker import finished

TIMEOUT = 10.0  # seconds, for each call
_STARTING_TIMEOUT = 120.0  # starting may mean importing a large library, or launching a server
_NO_TASK = ". Planning has no task, so it calls reset() with no arguments"
MAX_TOOLS = 200
HIDDEN = "***"
_NAMED_TEXT = re.compile(r'(\b([\w-]{1,60})"?(?:=|: ?)"?)[^\s",;|]+')


class _UsersTools:
    """Lets plain tools be run as an environment is."""

    def __init__(self, tools: Any):
        self._catalogue, self._is_own = catalogue_from(tools) or Catalogue(), not isinstance(tools, Catalogue)

    def _task_tools(self) -> Catalogue:
        return self._catalogue

    def close(self) -> None:
        if self._is_own:
            self._catalogue.close()


class Sandbox:
    """With a class, every tool may run, and each session has a new instance.

    With `tools`, only those that are declared read-only run, and each distinct call only once.
    """

    def __init__(self, tools: Any = None, environment: Any = None, timeout: float | None = None):
        if (tools is None) == (environment is None):
            raise DataError("give either --tools (tools=) or --environment (environment=)")
        self.has_instances, self._timeout = environment is not None, check_timeout(timeout) or TIMEOUT
        self.hung: set[str] = set()  # the tools that have timed out, which never run again
        if self.has_instances:
            loaded = load_environment(environment, required=())
            self._factory, self._name = loaded.factory, loaded.name
        else:  # the tools load on the thread that runs them, as an SQLite connection needs
            self._factory, self._name = partial(_UsersTools, tools), "the tools"
        self._first, subject, self.schemas = self._started()
        self.declared = self._first.read_only
        self.code = (
            loaded.code_identity if self.has_instances else tools_identity(tools, subject._task_tools())
        )
        self.runnable = [tool["name"] for tool in self.schemas]
        if not self.has_instances:
            self.runnable = [name for name in subject._task_tools().functions if self.declared.get(name)]
            offers.info(
                "executing only what is declared read-only: %s", ", ".join(self.runnable) or "no tool"
            )
        self._outcomes: dict[str, Outcome] = {}
        self._one_at_a_time = threading.Lock()
        if not 0 < len(self.schemas) <= MAX_TOOLS:
            self.close()
            raise DataError(f"rows can be planned for 1 to {MAX_TOOLS} tools, not {len(self.schemas):,}")

    def session(self) -> "Session":
        return Session(self, *self._started()[:2]) if self.has_instances else Session(self, None, None)

    def trial(self, *calls: Call) -> Outcome | None:
        """The outcome of the last call in a new session, or None if it may not run."""
        with self.session() as session:
            return [session.execute(call) for call in calls][-1]

    def execute(self, call: Call, instance: Instance | None) -> Outcome | None:
        if call.name not in self.runnable:
            return None
        if call.name in self.hung:
            return Outcome("error", {"error": "not executed: the tool has timed out before"}, 0.0)
        if instance:
            return self._timed(call, instance)
        with self._one_at_a_time:
            if (key := json.dumps(call.to_dict(), sort_keys=True)) not in self._outcomes:
                self._outcomes[key] = self._timed(call, self._first)
            return self._outcomes[key]

    def close(self) -> None:
        finished(self._first.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _timed(self, call: Call, instance: Instance) -> Outcome:
        outcome = finished(instance.execute(call.to_dict(), None))
        if outcome.seconds >= self._timeout:
            self.hung.add(call.name)
        return replace(outcome, result=_without_secrets(outcome.result))

    def _started(self) -> tuple[Instance, Any, tuple[dict[str, Any], ...]]:
        instance = Instance(self._factory, self._name, max(self._timeout, _STARTING_TIMEOUT))
        try:
            subject = finished(instance.make(required=()))
            if hasattr(subject, "reset"):
                finished(instance.reset({}))
            schemas = finished(instance.tools())
            instance.limit_time(self._timeout)
            return instance, subject, schemas
        except Fault as fault:
            finished(instance.close())
            if isinstance(fault.__cause__, NeedleError):
                raise fault.__cause__ from None
            hint = _NO_TASK if str(fault).startswith("reset") else ""
            raise DataError(f"{self._name}: {fault}{hint}") from fault


def _without_secrets(result: Any) -> Any:
    """Results go into rows, into weights and to the writer, so fields that are named like secrets do not."""
    if isinstance(result, dict):
        return {
            name: HIDDEN if isinstance(value, str) and is_credential_name(name) else _without_secrets(value)
            for name, value in result.items()
        }
    if isinstance(result, str):  # it may be JSON, or lines such as "password: ..."
        return _NAMED_TEXT.sub(lambda m: m[1] + HIDDEN if is_credential_name(m[2]) else m[0], result)
    return list(map(_without_secrets, result)) if isinstance(result, list) else result


class Session:
    """A run of calls that see each other's changes."""

    def __init__(self, sandbox: Sandbox, instance: Instance | None, subject: Any):
        self._sandbox, self._instance, self._subject = sandbox, instance, subject

    def execute(self, call: Call) -> Outcome | None:
        """None means that the tool may not run."""
        return self._sandbox.execute(call, self._instance)

    def state(self) -> Any:
        """The instance's attributes. State that lives elsewhere, as in a database, does not show."""
        return jsonable(getattr(self._subject, "__dict__", None))

    def close(self) -> None:
        if self._instance:
            finished(self._instance.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
