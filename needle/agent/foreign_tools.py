"""Turns the tool objects of LangChain and smolagents into functions, without importing either library."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from needle.agent.schema.secret_defaults import without_secret_defaults
from needle.agent.schema.signature import is_record, signature_of
from needle.errors import ToolError

_MARKS = {"LangChain": ("tool_call_schema", "invoke"), "smolagents": ("to_tool_calling_prompt", "forward")}
_SCHEMA_ATTRIBUTES = ("args_schema", "inputs", "input_schema", "parameters", "metadata", "arg_types")


def library_of(tool: Any) -> str | None:
    """The library of a tool object or of its class, if it is one that `as_function` knows."""
    kind = tool if inspect.isclass(tool) else type(tool)
    return next((name for name, marks in _MARKS.items() if all(hasattr(kind, m) for m in marks)), None)


def as_function(tool: Any) -> Any:
    """A function that runs a library's tool and carries its parameters. Anything else is left as it is."""
    library = library_of(tool)
    if library is None:
        if _hides_its_parameters(tool):
            raise ToolError(
                f"cannot read the parameters of this {type(tool).__name__} object: "
                "pass the function that it wraps, or call it from a def"
            )
        return tool
    if inspect.isclass(tool):
        raise ToolError(f"{tool.__name__} is the class of a {library} tool: pass {tool.__name__}()")
    call, signature = _from_langchain(tool) if library == "LangChain" else _from_smolagents(tool)
    call.__name__, call.__doc__ = tool.name, tool.description
    vars(call)["_needle_signature"] = signature
    return call


def _from_langchain(tool: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    def call(**arguments: Any) -> Any:
        try:
            return tool.invoke(arguments)
        except NotImplementedError:  # this is how a tool says that it is only async
            if getattr(tool, "func", None) or "_arun" not in vars(type(tool)):
                raise
            return tool.ainvoke(arguments)

    declared = tool.tool_call_schema
    if tool.args_schema is None and hasattr(tool, "func"):  # the plain Tool class, which takes one string
        return call, _described(tool.args, [*tool.args])
    if isinstance(declared, dict):
        schema = {key: value for key, value in declared.items() if key not in ("title", "description")}
        return call, _described(schema.pop("properties", {}), schema.pop("required", []), **schema)
    if not is_record(declared):
        raise ToolError(f"tool {tool.name!r}: its args_schema must be a pydantic 2 model or a dict")
    for name, field in tool.get_input_schema().model_fields.items():
        if field.is_required() and name not in declared.model_fields:
            raise ToolError(f"tool {tool.name!r}: only LangChain can inject its argument {name!r}")
    signature = signature_of(declared)
    return call, {"schema": signature.schema, "hidden": signature.hidden}


def _from_smolagents(tool: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    def call(**arguments: Any) -> Any:
        return tool(**(omitted | arguments))

    own = inspect.signature(tool.forward).parameters
    defaults = {name: each.default for name, each in own.items() if each.default is not each.empty}
    optional = [name for name, body in tool.inputs.items() if body.get("nullable")]
    omitted = dict.fromkeys(name for name in optional if name in own and name not in defaults)
    properties = {}
    for name, body in tool.inputs.items():
        notes = {key: value for key, value in body.items() if key not in ("nullable", "type", "anyOf")}
        types = [body["type"]] if isinstance(body["type"], str) else body["type"]
        properties[name] = notes if "any" in types else {"type": body["type"], **notes}
        if isinstance(defaults.get(name), str | int | float):
            properties[name]["default"] = defaults[name]
    return call, _described(properties, [name for name in properties if name not in optional])


def _described(properties: dict[str, Any], required: list[str], **more: Any) -> dict[str, Any]:
    schema = copy.deepcopy({"type": "object", "properties": properties, "required": required, **more})
    hidden = without_secret_defaults(schema)
    schema["required"] = [name for name in required if name not in dict(hidden)]
    return {"schema": schema, "hidden": hidden}


def _hides_its_parameters(tool: Any) -> bool:
    """Other libraries' tools keep a schema in an attribute, and their `__call__` takes anything."""
    if isinstance(tool, type | dict | str) or inspect.isroutine(tool):
        return False
    names = set(dir(tool))
    if names.isdisjoint(_SCHEMA_ATTRIBUTES):
        return False
    if names >= {"_run", "args_schema"}:
        return True
    if not callable(tool) or not inspect.ismethod(tool.__call__) or hasattr(tool, "__wrapped__"):
        return False
    parameters = inspect.signature(tool.__call__).parameters.values()
    needed = {each.kind for each in parameters if each.default is each.empty}
    return needed - {inspect.Parameter.VAR_POSITIONAL} == {inspect.Parameter.VAR_KEYWORD}
