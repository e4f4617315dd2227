"""Loads an environment: a class with `reset`, tool methods and `get_reward`, by TRL's conventions.

Needle's own optional members start with an underscore, so neither library offers them as tools.
docs/tasks.md describes them.
"""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from needle.agent.retrieval import Selector
from needle.agent.schema.callables import layers, name_of
from needle.errors import DataError
from needle.training.code_identity import code_identity
from needle.training.environments.instance import TIMEOUT, Fault, Instance
from needle.training.environments.method_tools import REQUIRED, check_class, method_tools
from needle.training.environments.worker import finished
from needle.training.user_code import import_place

MAX_INSTANCES = 64
_FORMS = 'a class, a function that makes an instance, "file.py:Class", "module:Class" or "example:NAME"'


@dataclass(frozen=True)
class Environment:
    factory: Callable[[], Any]  # makes the instance of one episode
    name: str
    module: ModuleType | None = None  # the one that the user named, which may only import the factory

    def setting(self, name: str, default: Any) -> Any:
        """The class attribute `_name`, or else `default`. Evaluation and training both get their limits here.

        The names are "max_steps", "max_new_tokens", "max_tools" (for the `Selector`), "max_context" (for the
        `LocalBackend`), "max_instances" and "max_result_chars", which `Episode.play` reads by itself.
        An option that the user gave goes before the attribute.
        """
        value = getattr(self.factory, f"_{name}", getattr(self._members, f"_{name}", default))
        if value is not default and (type(value) is not int or value < 1):
            raise DataError(f"{self.name}._{name} must be a whole number above 0, not {value!r:.60}")
        return value

    @cached_property
    def code_identity(self) -> str:
        """A SHA-256 in hex of the environment's code, and of the user's own modules that it imports."""
        roots = [self.factory, getattr(self.factory, "__self__", None)]
        roots += getattr(self.factory, "_code_files", ())  # those that no import statement leads to
        home = getattr(layers(self.factory)[-1], "__module__", None) or ""
        package = home.partition(".")[0]
        if package == "needle":  # the rest of Needle is a library, as it is for any other environment
            return code_identity(*roots, Path(inspect.getfile(sys.modules[home])))
        file = getattr(self.module, "__file__", None)
        return code_identity(*roots, *([Path(file)] if file else []), own_package=package)

    @property
    def has_reference_policy(self) -> bool:
        return hasattr(self._members, "_reference_policy")

    @property
    def reads_answers(self) -> bool:
        """Whether `get_reward` asks for the model's words, and so may depend on more than its calls."""
        return not {"answer", "messages"}.isdisjoint(inspect.signature(self._members.get_reward).parameters)

    def check_pinned(self, selector: Selector) -> None:
        """Only tools that are methods can be checked before the tasks are played."""
        if selector.pinned_tools and not hasattr(self._members, "_task_tools"):
            selector.check_pinned(method_tools(self._sample, self.factory).functions)

    @property
    def _members(self) -> Any:
        """The class, or an instance if the factory does not show what its class is."""
        inner = self.factory.func if isinstance(self.factory, partial) else self.factory
        return inner if inspect.isclass(inner) else self._sample

    @cached_property
    def _sample(self) -> Any:
        """An instance that was made only to be inspected, and has been closed."""
        instance = Instance(self.factory, self.name, TIMEOUT)
        try:
            return finished(instance.make())
        except Fault as fault:
            raise DataError(str(fault)) from fault
        finally:
            finished(instance.close())


def load_environment(source: Any, required: Sequence[str] = REQUIRED) -> Environment:
    """The environment that `source` is or names. A class is checked here, before any model loads."""
    if isinstance(source, Environment):
        return source
    factory, module = _named(os.fspath(source)) if isinstance(source, str | os.PathLike) else (source, None)
    if not callable(factory):
        hint = (
            ". Pass its class, since each episode needs a new instance" if hasattr(factory, "reset") else ""
        )
        raise DataError(f"an environment is {_FORMS}; got a {type(factory).__name__} object{hint}")
    if inspect.isclass(factory):
        check_class(factory, required)
    return Environment(factory, name_of(factory), module)


def _named(source: str) -> tuple[Any, ModuleType | None]:
    place, _, name = source.rpartition(":")
    if not place or not name or source.lower().endswith(".py"):
        raise DataError(f"an environment is {_FORMS}; got {source!r}")
    if place == "example":
        from needle.training.environments.examples import named_environments

        module, members = None, named_environments()
    else:
        module = import_place(place)
        members = vars(module)
    if name not in members:
        known = [key for key, value in members.items() if inspect.isclass(value) and hasattr(value, "reset")]
        raise DataError(f"{source}: there is no {name!r} (environments there: {', '.join(known) or 'none'})")
    return members[name], module
