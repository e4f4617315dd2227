"""`needle data check`."""

import json
import re
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from needle.agent.chat.chat_format import load_chat_format
from needle.agent.retrieval import Selector, embeddings, index
from needle.cli import main
from needle.training.data import example_tools, read_examples
from needle.training.tuning.rows import TurnTokenizer


def row(query, *numbers, **fields):
    answers = [{"name": "track_order", "arguments": {"order_number": number}} for number in numbers]
    return json.dumps({"query": query, "answers": answers, **fields})


@pytest.fixture
def check(tmp_path, monkeypatch, capsys, tiny_weights):
    """Run the command on a file of the given lines, and give its exit code and output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps([tool._needle_tool for tool in example_tools.TOOLS]))

    def run(lines, *options):
        (tmp_path / "rows.jsonl").write_text("\n".join(lines))
        defaults = ["--tools", "tools.json", "--weights", str(tiny_weights)]
        code = main(["data", "check", "rows.jsonl", *defaults, *options])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


def test_every_problem_is_reported(check):
    code, output = check(
        [row("a", id="x"), "{", '{"query": "b", "answer": []}', row("c", "seven"), row("d", id="x"), row("e")]
    )
    assert code == 1
    assert output.splitlines() == [
        "rows.jsonl:2: invalid JSON: Expecting property name enclosed in double quotes at column 2",
        'rows.jsonl:3: unknown key "answer": did you mean "answers"?',
        "rows.jsonl:4: call to track_order: order_number: 'seven' is not of type 'integer'",
        'rows.jsonl:5: id "x" is already used at rows.jsonl:1',
        "problems: 4, good rows: 2",
    ]


def test_an_empty_file_is_a_problem(check):
    assert check([]) == (1, "rows.jsonl: there are no rows\nproblems: 1, good rows: 0\n")


def test_good_data_is_described(check, tiny_weights):
    code, output = check(
        [row("Find 1", 1, category="one"), row("Hi"), row("find  1", 1), row("Find 1", 1, 2)]
    )
    chat_format = load_chat_format(tiny_weights)
    examples = read_examples("rows.jsonl", example_tools.TOOLS)
    lengths = [len(chat_format.render(example.conversation).ids) for example in examples]
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert code == 0
    assert {"rows 4", "no-call rows 1 (25.0%)", "4 track_order", "0 check_stock", "1 one"} <= set(lines)
    assert f"max {max(lengths):,}, total {sum(lengths):,}" in output
    assert "rows.jsonl:3 repeats rows.jsonl:1" in lines
    assert "rows.jsonl:4 repeats rows.jsonl:1 with other calls" in lines


def test_problems_are_found_even_without_a_tokenizer(check, tmp_path):
    code, output = check([row("a"), "{"], "--weights", str(tmp_path))
    assert code == 1
    assert "rows.jsonl:2: invalid JSON" in output


def test_show_marks_only_the_assistants_tokens(check):
    code, output = check(["{oops}", row("Where is my parcel?", 48213)], "--show", "2")
    heading, text = output.split("\n", 1)
    (trained,) = re.findall("⟦(.*?)⟧", text, re.DOTALL)
    assert code == 0
    assert heading.startswith("rows.jsonl:2 ")
    assert "48213" in trained
    assert "Where is my parcel?" in text.replace(trained, "")


@pytest.mark.parametrize(("number", "message"), [("1", "rows.jsonl:1: invalid JSON"), ("3", "no row 3")])
def test_show_needs_a_good_row(check, number, message):
    code, output = check(["{oops}", row("a")], "--show", number)
    assert code == 1
    assert message in output


def test_turns_with_no_weight_are_counted_apart(check):
    call = {"name": "track_order", "arguments": {"order_number": 1}}
    messages = [
        {"role": "user", "content": "Find 1"},
        {"role": "assistant", "tool_calls": [call], "weight": 0},
        {"role": "tool", "content": "lost"},
        {"role": "assistant", "content": "It is lost."},
    ]
    _, output = check([json.dumps({"messages": messages})])
    assert re.search("assistant turns +1\ncontext turns +1 .*\nno-call rows +1 ", output)
    assert " 0  track_order" in output
    _, output = check([json.dumps({"messages": messages})], "--show", "1")
    (trained,) = re.findall("⟦(.*?)⟧", output.split("\n", 1)[1], re.DOTALL)
    assert trained.startswith("It is lost.")


@pytest.mark.parametrize(
    ("options", "selector"),
    [((), Selector()), (("--max-tools", "3", "--pin-tool", "gauge_5"), Selector(3, ["gauge_5"]))],
)
def test_a_large_catalogue_is_narrowed_as_in_training(check, monkeypatch, tiny_weights, options, selector):
    encoder = SimpleNamespace(embed=lambda texts: np.full((len(texts), 4), 0.5, np.float32))
    monkeypatch.setattr(embeddings, "_encoder", lambda model: encoder)
    monkeypatch.setattr(embeddings, "_known", {})
    monkeypatch.setattr(index, "_recent", deque(maxlen=4))
    tools = [{"name": f"gauge_{number}", "description": f"Read g{number}."} for number in range(1000)]
    lines = [json.dumps({"query": "Read g700", "tools": tools, "answers": [{"name": "gauge_999"}]})]
    _, output = check(lines, *options)
    chat_format = load_chat_format(tiny_weights)
    (example,) = read_examples("rows.jsonl")
    (turn,) = TurnTokenizer(chat_format, 10**6, selector).turns(example.conversation)
    assert re.search("narrowed rows +1 ", output)
    _, output = check(lines, "--show", "1", *options)
    assert chat_format.tokenizer.decode(turn.ids.tolist()) in re.sub("[⟦⟧]", "", output)
    assert "gauge_700" in output
    assert "gauge_800" not in output
