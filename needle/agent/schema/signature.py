"""Uses pydantic to derive a callable's schema, validate its arguments and convert them to Python values."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Union, get_args, get_origin
from weakref import WeakKeyDictionary

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from typing_extensions import is_typeddict

from needle.agent.credentials import is_credential_name
from needle.agent.schema.callables import docstring_of, name_of, open_parameters
from needle.agent.schema.compact import compact
from needle.agent.schema.docstrings import parse_docstring
from needle.agent.schema.secret_defaults import without_secret_defaults
from needle.agent.schema.typed_dicts import admit_typed_dicts, typed_dict
from needle.agent.schema.validation import describe_error
from needle.errors import ToolError

_MAX_REPORTED_ERRORS = 5
_INFERRED_TYPES = (bool, int, float, str, list, tuple, set, dict)

# Keyed by the plain function, because each `obj.method` is a new object, and then by whether it is bound.
_analyses: WeakKeyDictionary[Callable[..., Any], dict[bool, "Signature"]] = WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Signature:
    """What a tool takes. It holds no reference to the function, so that the cache can forget it."""

    schema: dict[str, Any]
    adapter: pydantic.TypeAdapter[Any]
    parameters: tuple[Parameter, ...] = ()
    # The names and defaults of the credentials that were taken out of the schema.
    hidden: list[tuple[str, str]] = dataclasses.field(default_factory=list, repr=False)

    def convert(self, arguments: Any) -> Any:
        """JSON arguments as Python values: an instance for a record class, else a dict by parameter."""
        # Models and dataclasses would silently drop an undeclared name.
        if isinstance(arguments, dict):
            is_closed, hidden = "additionalProperties" not in self.schema, dict(self.hidden)
            undeclared = (name for name in arguments if name not in self.schema["properties"])
            if unknown := [name for name in undeclared if is_closed or name in hidden]:
                raise invalid_arguments([describe_error([name], "no such parameter") for name in unknown])
        try:
            # Validated as JSON, so that a strict model still reads a date from a string.
            return self.adapter.validate_json(json.dumps(arguments, allow_nan=False))
        except pydantic.ValidationError as error:
            raise invalid_arguments([describe_error(e["loc"], e["msg"]) for e in error.errors()]) from error
        except (TypeError, ValueError, RecursionError) as error:
            raise invalid_arguments([describe_error((), str(error))]) from error

    def bind(self, arguments: Any) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments to call the function with."""
        keywords = self.convert(arguments)
        positional: list[Any] = []
        variadic = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self.parameters)
        for parameter in self.parameters:
            name, kind = parameter.name, parameter.kind
            if kind is Parameter.VAR_POSITIONAL:
                positional += keywords.pop(name, ())
            elif kind is Parameter.POSITIONAL_ONLY or (variadic and kind is Parameter.POSITIONAL_OR_KEYWORD):
                positional.append(keywords.pop(name, _plain_default(parameter)))
            elif kind is not Parameter.VAR_KEYWORD and not _has_plain_default(parameter):
                keywords.setdefault(name, None)
        return positional, keywords


def invalid_arguments(reasons: list[str]) -> ToolError:
    return ToolError(f"invalid arguments: {'; '.join(reasons[:_MAX_REPORTED_ERRORS])}")


def is_record(value: Any) -> bool:
    """Whether `value` is a class that pydantic builds from an object's fields."""
    return inspect.isclass(value) and (
        issubclass(value, pydantic.BaseModel) or dataclasses.is_dataclass(value) or is_typeddict(value)
    )


def signature_of(function: Callable[..., Any]) -> Signature:
    """The analysis of any callable. For a function or a method it is cached while the function exists."""
    if is_record(function):
        return _analyse_record(function)
    plain = function.__func__ if inspect.ismethod(function) else function
    if not inspect.isfunction(plain):
        return _analyse_function(function)
    known, bound = _analyses.setdefault(plain, {}), plain is not function
    if bound not in known:
        known[bound] = _analyse_function(function)
    return known[bound]


def field_of(parameter: Parameter) -> FieldInfo | None:
    """The `Field` that gives a parameter's default, or that stands in the place of one."""
    if _has_plain_default(parameter):
        return None
    standing_in = parameter.default if isinstance(parameter.default, FieldInfo) else None
    return next((field for field in reversed(_fields(parameter)) if not field.is_required()), standing_in)


def _analyse_record(cls: Any) -> Signature:
    try:
        adapter, schema = _adapt(cls)
        hidden = without_secret_defaults(schema)
        return Signature(_finished(schema, parse_docstring(docstring_of(cls))[1]), adapter, (), hidden)
    except Exception as error:  # pydantic raises many kinds of error, and runs the types' own code
        hints = inspect.get_annotations(cls).items()
        fields = {name: hint for name, hint in hints if not isinstance(hint, str)}
        raise _undeclarable(cls.__name__, fields, error) from error


def _analyse_function(function: Callable[..., Any]) -> Signature:
    parameters = open_parameters(function)
    extra = next((p for p in parameters if p.kind is Parameter.VAR_KEYWORD), None)
    if extra:  # in (*args, **kwargs), everything can be passed by name
        parameters = [p for p in parameters if p.kind is not Parameter.VAR_POSITIONAL or _type(p) is not Any]
    texts = parse_docstring(docstring_of(function))[1]
    try:
        # A TypedDict, unlike a model, can have fields named _id or model_config.
        fields = {p.name: _field_type(p) for p in parameters if p is not extra}
        options = {"extra_items": _type(extra)} if extra else {"closed": True}
        admit_typed_dicts(options.get("extra_items"))
        adapter, schema = _adapt(typed_dict("Arguments", fields, **options))
        for parameter in parameters:
            _show_default(parameter, schema["properties"].get(parameter.name, {}))
            if notes := [note for note in _metadata(parameter) if isinstance(note, str)]:
                texts[parameter.name] = notes[-1]
        hidden = without_secret_defaults(schema)
        for parameter in filter(_has_unprintable_credential, parameters):
            schema["properties"].pop(parameter.name, None)
            hidden.append((parameter.name, ""))
        signature = Signature(_finished(schema, texts), adapter, tuple(parameters), hidden)
        # The function that stands for another library's tool takes **arguments, and carries their schema.
        return dataclasses.replace(
            signature, **getattr(function, "__dict__", {}).get("_needle_signature", {})
        )
    except Exception as error:  # as in _analyse_record
        raise _undeclarable(name_of(function), {p.name: _type(p) for p in parameters}, error) from error


def _adapt(annotation: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    admit_typed_dicts(annotation)
    adapter = pydantic.TypeAdapter(annotation)
    return adapter, adapter.json_schema()


def _finished(generated: dict[str, Any], texts: dict[str, str]) -> dict[str, Any]:
    described = {name for name, body in generated.get("properties", {}).items() if "description" in body}
    schema = compact(generated)
    if schema.get("type") != "object":
        raise ToolError("it must describe an object with named fields")
    schema.pop("description", None)
    if schema.get("additionalProperties") is False:  # a tool's arguments are closed unless it says otherwise
        del schema["additionalProperties"]
    for name, body in schema.setdefault("properties", {}).items():
        # A parameter's description comes from its Field, then the docstring, then its type.
        if name in texts and name not in described:
            body["description"] = texts[name]
    return compact(schema)


def _undeclarable(tool_name: str, types: dict[str, Any], error: Exception) -> ToolError:
    """pydantic does not say which parameter it failed on, so each is tried alone."""
    where = f"tool {tool_name!r}"
    for name, annotation in types.items():
        try:
            compact(_adapt(typed_dict("Arguments", {name: annotation}))[1])
        except Exception as own_error:
            where, error = f"{where}, parameter {name!r}", own_error
            break
    # Later sentences advise on pydantic settings that a tool does not have.
    reason = str(error).partition("\n")[0].partition(". ")[0]
    return ToolError(f"{where}: cannot be described in JSON Schema: {reason}")


def _type(parameter: Parameter) -> Any:
    """The annotation, or else the default's type. A `Field` used as the default moves into `Annotated`."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is Parameter.empty:
        example = default.default if isinstance(default, FieldInfo) else default
        annotation = type(example) if type(example) in _INFERRED_TYPES else Any
    if default is None and annotation is not Any and not _allows_none(annotation):
        annotation = Union[annotation, None]  # noqa: UP007 (not every annotation supports |)
    if _has_plain_default(parameter) and any(not field.is_required() for field in _fields(parameter)):
        default = pydantic.Field(default)  # as in a direct call, it overrides the one in Annotated
    return Annotated[annotation, default] if isinstance(default, FieldInfo) else annotation


def _field_type(parameter: Parameter) -> Any:
    annotation: Any = _type(parameter)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return NotRequired[list[annotation]]
    optional = _has_plain_default(parameter) or _allows_none(annotation)
    return NotRequired[annotation] if optional else annotation


def _show_default(parameter: Parameter, body: dict[str, Any]) -> None:
    """Adds a plain default to the schema. Python applies it, so pydantic never sees it."""
    field = field_of(parameter)
    if _has_plain_default(parameter) or (
        _allows_none(_type(parameter)) and (not field or field.is_required())
    ):
        with suppress(ValueError):  # a sentinel has no JSON form
            body.setdefault("default", to_jsonable_python(_plain_default(parameter)))


def _has_unprintable_credential(parameter: Parameter) -> bool:
    """Whether a credential comes from a factory or is an object, so that the schema has no default for it."""
    if not is_credential_name(parameter.name):
        return False
    if field := field_of(parameter):
        return field.default_factory is not None
    default = _plain_default(parameter)
    return not isinstance(default, (*_INFERRED_TYPES, NoneType, Enum))


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _plain_default(parameter: Parameter) -> Any:
    return parameter.default if _has_plain_default(parameter) else None


def _fields(parameter: Parameter) -> list[FieldInfo]:
    return [item for item in (*_metadata(parameter), parameter.default) if isinstance(item, FieldInfo)]


def _metadata(parameter: Parameter) -> tuple[Any, ...]:
    return getattr(parameter.annotation, "__metadata__", ())


def _allows_none(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _allows_none(get_args(annotation)[0])
    return get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)
