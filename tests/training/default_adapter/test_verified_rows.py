"""Public rows as the packaged adapter's recipe uses them."""

import pytest
from tuning_support import write_rows

from needle.model.files.hub import GRANITE
from needle.training.data import read_examples
from needle.training.default_adapter.verified_rows import contrast_rows, one_tool_requests, verified


def tool(name, description, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"name": name, "description": description, "parameters": schema}


TIDES = tool("get_tides", "Get the tide times at a harbour", "harbour")
TWIN = tool("fetch_tides", "Look up high and low water", "port")
RHYMES = tool("find_rhymes", "Find rhymes for a word", "word")
OVEN = tool("clean_oven", "Runs a cleaning programme", "programme")


def row(query, *calls):
    answers = [
        {"name": each["name"], "arguments": {each["parameters"]["required"][0]: v}} for each, v in calls
    ]
    return {"query": query, "tools": [TIDES, TWIN, RHYMES, OVEN], "answers": answers}


ROWS = [
    row("Get the tide times at Whitby", (TIDES, "Whitby")),
    row("When is high water at Oban?", (TWIN, "Oban")),
    row("Find rhymes for the word orange", (RHYMES, "orange")),
    row("Run the steam programme", (OVEN, "steam")),
]


def requests_of(rows, tmp_path):
    return list(one_tool_requests([write_rows(tmp_path / "public.jsonl", rows)]))


def test_only_short_requests_for_one_tool_are_kept_with_that_tool_alone(tmp_path):
    unfit = [
        row("Tell me a joke"),
        row("Get the tides at Looe and a rhyme for it", (TIDES, "Looe"), (RHYMES, "Looe")),
        row("Get the tides at Looe" + ", please" * 200, (TIDES, "Looe")),
    ]
    requests = requests_of(unfit + ROWS, tmp_path)
    assert [each.conversation.tools for each in requests] == [(TIDES,), (TWIN,), (RHYMES,), (OVEN,)]


def test_a_request_is_declined_only_where_no_tool_might_serve_it(tmp_path):
    requests = requests_of(ROWS, tmp_path)
    serving = dict(
        zip([each["query"] for each in ROWS], ([TIDES, TWIN], [TIDES, TWIN], [RHYMES], [OVEN]), strict=True)
    )
    examples = list(read_examples(contrast_rows(requests, requests)))

    assert sum(example.category == "call" for example in examples) == len(ROWS)
    assert any(example.category == "no_tool" for example in examples)
    for example in examples:
        asked, reply = example.conversation.messages
        offered = sum(each in example.conversation.tools for each in serving[asked.content])
        assert offered == len(reply.calls) == (example.category == "call")


@pytest.mark.weights
def test_a_label_that_the_base_does_not_give_is_dropped(tmp_path):
    requests = requests_of([row("Get the tide times at Looe", (TIDES, "x9Qz")), ROWS[0]], tmp_path)
    assert verified(requests, GRANITE, tmp_path / "run") == requests[1:]
