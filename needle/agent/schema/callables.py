"""Looking through methods, partials, decorators and callable objects to the function inside."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from needle.errors import ToolError


def layers(function: Callable[..., Any]) -> list[Any]:
    """`function`, then each callable that it wraps, outermost first."""
    found: list[Any] = [function]
    while True:
        outer = found[-1]
        if inspect.ismethod(outer):
            inner = outer.__func__
        elif isinstance(outer, functools.partial):
            inner = outer.func
        else:
            inner = inspect.getattr_static(outer, "__wrapped__", None)
        if not callable(inner) or any(inner is layer for layer in found):
            return found
        found.append(inner)


def name_of(function: Callable[..., Any]) -> str:
    found = layers(function)
    names = (getattr(layer, "__name__", None) for layer in found)
    return next((name for name in names if isinstance(name, str)), type(found[-1]).__name__)


def docstring_of(function: Callable[..., Any]) -> str | None:
    for layer in layers(function):
        if inspect.isclass(layer):
            # A dataclass with no docstring is given its signature as one.
            generated = (layer.__doc__ or "").startswith(f"{layer.__name__}(")
            return None if generated else layer.__doc__
        if inspect.isroutine(layer):
            docstring = layer.__doc__ or inspect.getdoc(layer)
        elif isinstance(layer, functools.partial) or hasattr(layer, "__wrapped__"):
            # Its class's docstring describes the wrapper.
            docstring = getattr(layer, "__dict__", {}).get("__doc__")
        else:
            docstring = layer.__call__.__doc__ or docstring_of(type(layer))
        if docstring:
            return docstring
    return None


def takes_receiver(function: Callable[..., Any]) -> bool:
    """Whether this is an unbound method, which still takes `self` or `cls`."""
    if not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    in_class = bool(owner) and not owner.endswith("<locals>")
    return in_class and next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters left for the model to fill, with their annotations resolved."""
    found = layers(function)
    name = name_of(function)
    if isinstance(function, functools.partial):  # after update_wrapper, inspect ignores what it binds
        function = functools.partial(function.func, *function.args, **function.keywords)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError, NameError) as error:
        raise ToolError(f"tool {name!r}: cannot read its signature ({error}); wrap it in a def") from error
    bound = {key for layer in found if isinstance(layer, functools.partial) for key in layer.keywords}
    namespace = _namespace(found[-1])
    return [
        parameter.replace(annotation=_resolved(parameter, namespace, name))
        for parameter in parameters[takes_receiver(function) :]
        if parameter.name not in bound
    ]


def _namespace(innermost: Any) -> dict[str, Any]:
    if not inspect.isroutine(innermost):
        innermost = inspect.unwrap(innermost.__init__ if inspect.isclass(innermost) else innermost.__call__)
    module = sys.modules.get(getattr(innermost, "__module__", ""))
    return getattr(innermost, "__globals__", vars(module) if module else {})


def _resolved(parameter: inspect.Parameter, namespace: dict[str, Any], tool_name: str) -> Any:
    """Resolves only one annotation, so an error names its parameter and the return type is not needed."""
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        # Separate locals stop typing from reusing what list["Name"] meant in another module.
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)["value"]
    except Exception as error:  # an annotation in a string is arbitrary code
        raise ToolError(
            f"tool {tool_name!r}, parameter {parameter.name!r}: cannot resolve its annotation ({error}); "
            "define or import that name at the top level of the module"
        ) from error
