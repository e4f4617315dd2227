import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import CallToolResult

from needle.agent.mcp.results import result_value

DATA = base64.b64encode(random.Random(0).randbytes(3000)).decode()
IMAGE = {"type": "image", "data": DATA, "mimeType": "image/png"}
FILE = {"type": "resource", "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": DATA}}
NOTE = "[image/png, not shown]"


def value(structure, *blocks):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return result_value(CallToolResult.model_validate({"content": content, "structuredContent": structure}))


@pytest.mark.parametrize(
    ("structure", "blocks", "expected"),
    [
        ({}, ["Order 7 is late."], "Order 7 is late."),
        ({}, ["{}"], {}),
        ({}, [], {}),
        (None, ["null"], "null"),
        ({"id": 7}, ["It is late."], {"text": "It is late.", "id": 7}),
        ({"id": 7}, ['{"id": 7}', "It is late."], {"text": "It is late.", "id": 7}),
        ({"id": 7}, ['{"id": 8}'], {"text": '{"id": 8}', "id": 7}),
        ({"id": 7}, [" "], {"id": 7}),
        ({"text": "a"}, ["b"], {"text": "b", "result": {"text": "a"}}),
        ({"result": []}, ["The index is down."], {"text": "The index is down.", "result": []}),
        ({"result": 5.0}, ["5"], 5.0),
        ({"result": "5"}, ["5"], "5"),
        ({"result": [{"id": 1}, "a"]}, ['{"id": 1}', "a"], [{"id": 1}, "a"]),
        ({"content": "a\nb"}, ["a\nb"], {"content": "a\nb"}),
        ({"entities": [1, 2]}, ["[\n  1,\n  2\n]"], {"entities": [1, 2]}),
    ],
)
def test_text_stays_unless_it_repeats_the_structure(structure, blocks, expected):
    assert value(structure, *blocks) == expected


@pytest.mark.parametrize(
    ("structure", "blocks", "expected"),
    [
        ({"content": [IMAGE]}, [IMAGE], NOTE),
        ({"content": [FILE]}, [FILE], "[file:///a.pdf, not shown]"),
        ({"shot": DATA, "width": 8}, [IMAGE], {"shot": NOTE, "width": 8}),
        ({"width": 8}, [IMAGE], {"text": NOTE, "width": 8}),
        ({"pages": [IMAGE | {"data": "AAAA"}]}, [], {"pages": [IMAGE | {"data": NOTE}]}),
        (IMAGE, [json.dumps(IMAGE)], IMAGE | {"data": NOTE}),
        ({"src": f"data:image/png;base64,{DATA}"}, [], {"src": NOTE}),
        ({"archive": DATA}, [], {"archive": "[binary data, not shown]"}),
        (None, [f'{{"archive": "{DATA}"}}'], '{"archive": "[binary data, not shown]"}'),
        (None, [IMAGE | {"data": "not base64!", "mimeType": "text/x"}], "[text/x, not shown]"),
    ],
)
def test_binary_data_becomes_a_note(structure, blocks, expected):
    assert value(structure, *blocks) == expected


def test_text_in_the_letters_of_base64_stays():
    structure = {"dna": "ACGT" * 900, "hex": "0f" * 1500, "cursor": DATA[:400]}
    structure["note"] = {"mimeType": "text/plain", "data": "Paid"}
    assert value(structure) == structure


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(JSON, st.sampled_from([None, 2]))
def test_any_value_comes_back_once(result, indent):
    assert value({"result": result}, json.dumps(result, indent=indent, sort_keys=True)) == result
