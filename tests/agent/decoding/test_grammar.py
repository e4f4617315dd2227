import datetime
import itertools
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import write_model, write_sentencepiece

from needle import Field
from needle.agent.catalogue import build_catalogue
from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.decoding.drafts import CallDrafter
from needle.agent.decoding.grammar import Grammars
from needle.agent.decoding.response import as_meant, call_problem
from needle.model.engine.request import allows, only_token
from needle.model.files.hub import GRANITE


class Node(pydantic.BaseModel):
    label: Literal["a", "b"]
    children: list["Node"] = []


class Stop(pydantic.BaseModel):
    hours: int = 1
    open: bool = True


def ping(): ...
def note(text: Annotated[str, Field(max_length=100_000)]): ...
def heat(
    degrees: Annotated[int, Field(ge=5, le=30)], room: Literal["hall", "den"] = "hall", eco: bool = False
): ...
def tree(root: Node): ...
def trip(stops: list[Stop], pair: tuple[int, bool] | None = None): ...
def book(day: datetime.date): ...


@pytest.fixture(scope="module", params=["tags are tokens", "tags are text"])
def chat(request, tiny_weights, tmp_path_factory):
    if request.param == "tags are tokens":
        return load_chat_format(tiny_weights)
    return load_chat_format(write_model(tmp_path_factory.mktemp("sp"), 0, write_sentencepiece, None))


def start(chat, tools, tool_choice="auto"):
    return Grammars(chat, 410).start(build_catalogue(tools).schemas, tool_choice)


def accepts(chat, tools, text, tool_choice="auto"):
    ids = [*chat.tokenizer.encode(text, continuation=True), chat.tokenizer.eos_ids[0]]
    return start(chat, tools, tool_choice)._matcher.validate_tokens(ids) == len(ids)


def call(name, **arguments):
    return TOOL_CALL_JSON.write_call(Call(name, arguments))


def test_keys_come_in_any_order_once_each(chat):
    for order in itertools.permutations({"degrees": 20, "room": "den", "eco": True}.items()):
        assert accepts(chat, [heat], call("heat", **dict(order)))
    assert accepts(chat, [trip], call("trip", stops=[{"open": False, "hours": 2}, {}]))
    assert not accepts(
        chat, [heat], call("heat", degrees=20, room="den").replace('"room": "den"', '"degrees": 9')
    )


@pytest.mark.parametrize(
    "text",
    [
        call("heat", room="den"),
        call("heat", degrees=40),
        call("heat", degrees=20, room="loft"),
        call("heat", degrees=20, fan=True),
        call("ping", loud=True),
        call("cool"),
        call("ping") + " done",
    ],
)
def test_invalid_calls_are_not_in_the_grammar(chat, text):
    assert not accepts(chat, [heat, ping, note], text)


def test_characters_may_be_written_or_escaped(chat):
    assert accepts(chat, [note], call("note", text="Tomás 提醒"))
    assert accepts(chat, [note], call("note", text="Tomás").replace("á", "\\u00e1"))


@pytest.mark.parametrize(
    ("tool_choice", "expected"),
    [("auto", [1, 1, 1, 1]), ("required", [0, 0, 1, 1]), ("none", [1, 0, 0, 0]), ("ping", [0, 0, 1, 0])],
)
def test_tool_choice(chat, tool_choice, expected):
    texts = ["No < yes.", "Sure.\n" + call("ping"), call("ping"), call("ping") + "\n" + call("note", text="")]
    assert [accepts(chat, [ping, note], text, tool_choice) for text in texts] == expected


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array", "uniqueItems": True, "items": {"type": "integer"}}, [1, 2]),
        ({"type": "string", "not": {"const": "a"}}, "b"),
        ({"type": "string", "format": "colour"}, "red"),
        ({"type": "string", "pattern": "^(?!x)[a-z]+$"}, "abc"),
        ({"type": "string", "nullable": True}, None),
        ({"type": "number", "multipleOf": 0.25}, 1.5),
        ({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 5}]}, 1),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"any": 1}),
        ({"type": "object"}, {"any": [1, {"b": None}]}),
        ({"type": ["integer", "string"]}, "x"),
        ({}, 3.5),
    ],
)
def test_schemas_that_llguidance_refuses_or_misreads_still_take_valid_values(chat, schema, value):
    tool = {"name": "f", "parameters": {"type": "object", "properties": {"x": schema}, "required": ["x"]}}
    assert accepts(chat, [tool], call("f", x=value))


def tool(parameters):
    return {"name": "f", "parameters": parameters}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
BY_CITY, BY_POINT = record(["city"], city=TEXT), record(["lat", "lon"], lat=WHOLE, lon=WHOLE)
A_OR_B = record(a=WHOLE, b=WHOLE) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
HOST = r"^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.?){1,10}$"
PETS = record(pet={"$ref": "#/$defs/Pet"}) | {
    "$defs": {
        "Pet": record(["kind"], kind=TEXT) | {"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]},
        "Cat": {"allOf": [{"$ref": "#/$defs/Pet"}, record(["lives"], lives=WHOLE)]},
        "Dog": {"allOf": [{"$ref": "#/$defs/Pet"}, record(["breed"], breed=TEXT)]},
    }
}
OPERATIONS = {
    "anyOf": [
        record(["op"], op={"const": f"op{number}"}, **{f"a{at}": WHOLE for at in range(12)})
        for number in range(200)
    ]
}
HOURS = {"minimum": 3600, "maximum": 604800, "multipleOf": 3600}
WIDE = record(["k69"], **{f"k{number}": WHOLE for number in range(70)})


@pytest.mark.parametrize(
    ("parameters", "valid", "invalid"),
    [
        ({"oneOf": [BY_CITY, BY_POINT]}, {"lon": 1, "lat": 2}, {"city": "a", "lat": 1}),
        ({"oneOf": [record(a=WHOLE), record(b=WHOLE)]}, {"b": 1}, {"a": 1, "b": 1}),
        ({"anyOf": [BY_CITY, BY_POINT]}, {"lon": 1, "city": "a", "lat": 2}, {}),
        (A_OR_B, {"b": 1}, {"a": 1, "b": 2}),
        ({"$ref": "#/$defs/A", "$defs": {"A": BY_POINT}}, {"lon": 1, "lat": 2}, {"lon": 1}),
        ({"allOf": [BY_CITY, record(limit=WHOLE)]}, {"limit": 3, "city": "a"}, {"limit": 3}),
        (record(to=WHOLE, cc={"$ref": "#/properties/to"}), {"cc": 1}, {"cc": "a"}),
        (record(x=BY_POINT | {"nullable": True}), {"x": {"lon": 1, "lat": 2}}, {"x": {"lon": 1}}),
        (record(x={"type": "string", "pattern": "^[\\p{L} ]+$"}), {"x": "Åsa Öberg"}, {"x": "R2"}),
        (record(x={"type": "string", "format": "email"}), {"x": "åsa@example.org"}, {"x": "asa"}),
        (record(["x"], x={"type": "NUMBER", "minimum": 0, "exclusiveMinimum": True}), {"x": 0.5}, {"x": 0}),
        (record(x={"type": "number", "minimum": 0, "maximum": 1}), {"x": 1e-05}, {"x": 1e16}),
        (record(x={"type": "number", "minimum": 2e-05}), {"x": 2.5e-05}, {"x": 1.5e-05}),
        (record(x={"type": "integer", "minimum": 0, "maximum": 2**63}), {"x": 2**62}, {"x": -1}),
        (record(x={"enum": [3, 2**53 + 1]}), {"x": 2**53 + 1}, {"x": 2**53}),
        (record(x=WHOLE, never=False), {"x": 1}, {"never": 1}),
        (record(a=WHOLE) | {"if": {"required": ["a"]}, "then": record(b=WHOLE)}, {"b": 1, "a": 1}, {"c": 1}),
        (record(a=WHOLE) | {"additionalProperties": TEXT}, {"ab": "x", "a": 1}, {"a": "x"}),
        (record() | {"patternProperties": {"^\\p{Lu}": WHOLE}}, {"Å": 1}, {"Å": "x"}),
        (record(x={"anyOf": [{"not": {}}, TEXT]}), {"x": "a"}, {"x": 3}),
        (record(x=TEXT | {"pattern": r"^[\w.]+$"}), {"x": "Åsa.1"}, {"x": "a b"}),
        (record(x=TEXT | {"pattern": "^[+--]$", "maxLength": 1}), {"x": ","}, {"x": ",,"}),
        (record(x=TEXT | {"format": "ipv6"}), {"x": "::ffff:192.0.2.1"}, {"x": "local"}),
        (record(x=WHOLE | {"multipleOf": 2**30, "minimum": 0}), {"x": 2**31}, {"x": -(2**30)}),
        (record(x=WHOLE | HOURS), {"x": 7200}, {"x": 7201}),
        (record(x=WHOLE | HOURS | {"exclusiveMaximum": 604800}), {"x": 601200}, {"x": 604800}),
        (record(x=WHOLE | {"multipleOf": 1.5}), {"x": 6}, {"x": 4}),
        (record(x=TEXT | {"pattern": r"^(\w+ ?){1,50}$", "maxLength": 253}), {"x": "a bc d"}, {"x": "a!"}),
        (record(x=TEXT | {"pattern": HOST, "maxLength": 253}), {"x": "shop.example"}, {"x": "a b"}),
        (PETS, {"pet": {"kind": "cat", "lives": 9}}, {"pet": {"lives": 9}}),
        (OPERATIONS, {"op": "op7", "a1": 1}, {"a1": 1}),
        (WIDE, {"k68": 1, "k69": 1, "k0": 1}, {"k68": 1}),
    ],
)
def test_the_grammar_and_the_validator_agree_on_awkward_schemas(chat, parameters, valid, invalid):
    tools = build_catalogue(tool(parameters)).schemas
    assert accepts(chat, tools, call("f", **valid))
    assert call_problem(Call("f", valid), tools) is None
    assert not accepts(chat, tools, call("f", **invalid))
    assert call_problem(Call("f", invalid), tools)


@pytest.mark.parametrize(
    ("schema", "placeholder"),
    [
        ({"type": "integer", "minimum": 1}, 0),
        ({"type": "integer", "minimum": 1}, None),
        ({"type": "string", "format": "date"}, ""),
        ({"enum": ["low", "high"]}, ""),
        ({"type": "array", "minItems": 1}, []),
        ({"type": "number", "exclusiveMinimum": 0}, 0.0),
        (BY_POINT, {}),
    ],
)
def test_a_placeholder_leaves_an_optional_argument_out_but_not_a_required_one(chat, schema, placeholder):
    nested = {"type": "array", "items": record(x=schema)}
    tools = build_catalogue(tool(record(x=schema, zero=WHOLE, nested=nested))).schemas
    written = {"x": placeholder, "zero": 0, "nested": [{"x": placeholder}]}
    assert accepts(chat, tools, call("f", **written))
    assert as_meant(Call("f", written), tools).arguments == {"zero": 0, "nested": [{}]}
    assert not accepts(chat, [tool(record(["x"], x=schema))], call("f", x=placeholder))


def test_a_tool_that_nothing_fits_leaves_the_others_usable(chat):
    tools = [tool(record(["x"], x=False)), ping]
    assert accepts(chat, tools, call("ping"))
    assert not accepts(chat, tools, call("f", x=1))


def test_what_the_grammar_lets_through_is_caught_afterwards():
    assert "date" in call_problem(Call("book", {"day": "2025-02-29"}), build_catalogue([book]).schemas)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_any_walk_through_the_grammar_is_a_valid_call_that_the_drafter_can_follow(chat, seed):
    tools, rng = build_catalogue([ping, heat, tree, trip]).schemas, np.random.default_rng(seed)
    constraint, ids = start(chat, tools, "required"), []
    drafter = CallDrafter(chat, [5], Conversation(tools, (Message("user", 'Heat the "den" to 21'),)))
    while not ids or ids[-1] not in chat.tokenizer.eos_ids:
        mask = constraint.allowed()
        guess = drafter.guess(ids, mask)
        assert guess is None or allows(mask, guess.token)
        ids.append(int(rng.choice([token for token in range(410) if allows(mask, token)])))
        constraint.advance(ids[-1])
    turn = TOOL_CALL_JSON.read(chat.tokenizer.continuation_text(ids[:-1]))
    assert turn.calls
    assert [call_problem(as_meant(each, tools), tools) for each in turn.calls] == [None] * len(turn.calls)


def test_forced_tokens_inside_a_value_are_scored_and_syntax_is_not(chat):
    def paint(colour: Literal["light blue"]): ...

    constraint, scored = start(chat, [paint], "required"), b""
    while not scored.endswith(b"\n") and (token := only_token(constraint.allowed())) is not None:
        if not constraint.is_punctuation():
            scored += chat.tokenizer.to_bytes([token])
        constraint.advance(token)
    assert b"light blue" in scored
    assert b"arguments" not in scored
    assert b"colour" not in scored


@pytest.mark.weights
def test_a_dropped_draft_leaves_no_stale_mask():
    def copy(source: str, target: str): ...

    def show(source: str): ...

    chat = load_chat_format(GRANITE)
    grammars, tools = Grammars(chat, 100_352), build_catalogue([copy, show]).schemas
    draft, kept = (
        chat.tokenizer.encode(f'<tool_call>\n{{"name": "{name}", "arguments": {{"source": "')
        for name in ("copy", "show")
    )
    drafted, plain = grammars.start(tools, "auto"), grammars.start(tools, "auto")
    for token in draft:
        drafted.advance(token)
    drafted.allowed()
    drafted.rewind(len(draft))
    for token in kept:
        drafted.advance(token)
        plain.advance(token)
    np.testing.assert_array_equal(drafted.allowed(), plain.allowed())


@pytest.mark.parametrize("step", [7, 241, 997, 3600, 86400, 99991])
@pytest.mark.parametrize(("least", "most"), [(1, 168), (2, 10**5), (-(10**9), 10**9), (1, None)])
def test_a_multiple_between_bounds_can_be_decoded(chat, step, least, most):
    number = WHOLE | {"multipleOf": step, "minimum": least * step, "maximum": most and most * step}
    matcher = start(chat, tool(record(["x"], x=number)))._matcher
    for token in chat.tokenizer.encode(call("f", x=2 * step), continuation=True):
        matcher.compute_bitmask()  # llguidance builds its lexer here, and so reaches its limits here
        assert matcher.consume_token(token), matcher.get_error()


def test_an_unannotated_parameter_takes_any_value_but_a_copy_of_its_schema(chat):
    def search(query, within=None): ...

    for value in "otters", "", 3.5, True, None, [], [{}], {"tags": {}}:
        assert accepts(chat, [search], call("search", query=value, within=value))
    assert not accepts(chat, [search], call("search", query={}))
    assert not accepts(chat, [search], call("search", query="otters", within={}))
