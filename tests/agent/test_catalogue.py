import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.catalogue import build_catalogue, load_catalogue
from needle.agent.schema.validation import argument_errors
from needle.errors import ToolError

PARAMETERS = {
    "required": ["city"],
    "properties": {"city": {"title": "É", "type": "string"}},
    "type": "object",
}
WEATHER = {"name": "sky.today", "description": "Weather.", "parameters": PARAMETERS}


def add(a, b):
    return a + b


class Lamp:
    def dim(self, level: int):
        return level


def taking(schema):
    return {"name": "f", "parameters": {"type": "object", "properties": {"x": schema}}}


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "tools",
    [
        WEATHER,
        [dict(reversed(WEATHER.items()))],
        [{"type": "function", "function": WEATHER}],
        [{"type": "function", **WEATHER}],
        [{"name": "sky.today", "description": "Weather.", "input_schema": PARAMETERS}],
        {"tools": [WEATHER]},
        json.dumps([WEATHER]),
        [json.dumps(WEATHER)],
    ],
)
def test_every_spelling_gives_the_schema_as_written(tools):
    catalogue = build_catalogue(tools)
    assert json.dumps(catalogue.schemas) == json.dumps([WEATHER])
    assert catalogue.schemas[0]["parameters"] is not PARAMETERS
    assert catalogue.functions == {}


def test_missing_parts_are_filled_in():
    assert build_catalogue([{"name": "ping", "description": None}]).schemas == (
        {"name": "ping", "description": "", "parameters": {"type": "object", "properties": {}}},
    )


def test_callables_are_kept_by_name():
    catalogue = build_catalogue([add, WEATHER])
    assert catalogue.functions == {"add": add}
    assert build_catalogue(catalogue) is catalogue
    assert build_catalogue(None).schemas == build_catalogue([]).schemas == ()
    named = build_catalogue({"plus": add, "same": lambda x: x})
    assert [schema["name"] for schema in named.schemas] == ["plus", "same"]
    assert named.functions["plus"] is add


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([add, {"name": "add"}], "two tools are named 'add'"),
        ([Lamp.dim], "no instance"),
        ([3], "a tool is a function"),
        ("tools.json", "must be JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep text"),
        ({"description": "x"}, 'needs a "name"'),
        ({"name": "a\nb"}, "printable"),
        ({"name": "f", "description": 1}, "description must be a string"),
        ({"name": "f", "description": "x" * 1_000_000}, "the limit is"),
        ({"name": "f", "paramters": PARAMETERS}, 'no "parameters"'),
        ({"name": "f", "parameters": {"city": {"type": "string"}}}, "must look like"),
        (taking({"type": "str"}), r"'f': parameters\.properties\.x: unknown type 'str'"),
        (taking("string"), "expected a schema"),
        (taking({"minimum": "one"}), "minimum must be a number"),
        (taking({"enum": []}), "enum is empty"),
        (taking({"pattern": "("}), "regular expression"),
        (taking({"default": {1}}), "not JSON"),
        (taking({"$ref": "#/$defs/gone"}), "points to nothing"),
        (taking({"$ref": "other.json"}), "never fetched"),
        (taking(nested(40)), "32 levels"),
        (taking(nested(100_000)), "32 levels"),
    ],
)
def test_bad_tools_get_one_clear_line(tools, cause):
    with pytest.raises(ToolError, match=cause) as raised:
        build_catalogue(tools)
    assert "\n" not in str(raised.value)


KEYWORDS = st.sampled_from(
    ["type", "properties", "items", "anyOf", "enum", "required", "$ref", "pattern", "multipleOf", "nullable"]
)
LEAVES = st.sampled_from([None, True, 0, 0.5, "string", "object", "#", "#/properties/x", "x"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=2),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.dictionaries(KEYWORDS, VALUES, max_size=2), VALUES)
def test_a_schema_is_refused_or_else_usable(schema, value):
    try:
        (accepted,) = build_catalogue(taking(schema)).schemas
    except ToolError as error:
        assert str(error).startswith("tool 'f'")
    else:
        assert all(isinstance(reason, str) for reason in argument_errors(accepted, {"x": value}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_files(tmp_path, encoding):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([WEATHER], ensure_ascii=False, indent=1), encoding, newline="\r\n")
    assert load_catalogue(path).schemas == (WEATHER,)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def a(): ...\ndef b(): ...\nTOOLS = [b]", ["b"]),
        (
            "def get_order(): ...\ndef main(): ...\ndef test_get_order(): ...\ndef tests(): ...",
            ["get_order", "tests"],
        ),
        ("import pytest\n@pytest.fixture\ndef db(): ...\ndef setup_module(): ...\ndef a(): ...", ["a"]),
        ("def test_line(): ...\nTOOLS = [test_line]", ["test_line"]),
        ("def a(): ...\ntools = [a, {'name': 'c'}]", ["a", "c"]),
        ("from needle.agent.tools import tool\ndef a(): ...\n@tool\ndef b(): ...\nalias = b", ["b"]),
        ("\ufefffrom os.path import join\ndef b(): ...\ndef _c(): ...\ndef a(): ...", ["b", "a"]),
        (
            "from __future__ import annotations\nimport dataclasses\n"
            "@dataclasses.dataclass\nclass P:\n x: int\ndef a(p: P): ...",
            ["a"],
        ),
    ],
)
def test_python_files(tmp_path, source, names):
    path = tmp_path / "json.py"
    path.write_text(source, "utf-8")
    assert [schema["name"] for schema in load_catalogue(path).schemas] == names
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.py", b"x = 1\nimport not_installed_anywhere", "line 2: ModuleNotFoundError"),
        ("t.py", b"def (", "SyntaxError.*line 1"),
        ("t.py", b"raise SystemExit('a\\nb')", "SystemExit: a b"),
        ("t.py", b"x = 1", "no tools found"),
        ("t.json", b"[\n{", "line 2"),
        ("t.json", b"\xff", "not UTF-8"),
        ("t.yaml", b"", r"\.py or \.json"),
        ("t.json", None, "No such file"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ToolError, match=f"{name}: .*{cause}"):
        load_catalogue(tmp_path / name)
