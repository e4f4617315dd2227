"""The sets from public data, on a tiny folder in the same layout."""

import json
import os
import re
import subprocess
import sys

import pytest

from needle.agent.schema.validation import argument_errors
from needle.training.data import read_examples
from needle.training.default_adapter.data import build_sets, main
from needle.training.default_adapter.public.labelled import gist
from needle.training.default_adapter.public.sources import FILES

THINGS = re.findall(r"\w+", "anvil barrel cactus drum easel flute globe harp igloo jacket kayak ladder")
PLACES = ["london", "paris", "tokyo", "sydney", "miami"]
TEXT = {"type": "string"}


def tool(name, description, required=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "parameters": parameters}


def row(query, tools, **arguments):
    return {"query": query, "tools": tools, "answers": [{"name": tools[0]["name"], "arguments": arguments}]}


def chat(thing, note):
    def calling(name, **arguments):
        call = {"role": "assistant", "tool_calls": [{"name": name, "arguments": arguments}]}
        return [call, {"role": "tool", "content": f"n-{thing}"}]

    tools = [tool("GetReminders", "List reminders."), tool("AddReminder", "Add a reminder.", task=TEXT)]
    messages = [{"role": "user", "content": f"Check whether I noted the {thing}."}, *calling("GetReminders")]
    messages += [{"role": "assistant", "content": "No."}, {"role": "user", "content": "Then note it."}]
    messages += [*calling("AddReminder", task=note), {"role": "assistant", "content": "Done."}]
    return {"tools": tools, "messages": messages}


def source_rows():
    dimmer = tool("set_brightness", "Set lights.", ["percent"], percent={"type": "integer", "maximum": 100})
    home = [dimmer, tool("get_time", "The time now."), tool("get_traffic", "Get traffic.")]
    rows = {name: [] for name in FILES}
    rows["home_commands"] = [row("set the lamp glow to 40", home, percent=40), row("the time", home[1:])]
    traffic = [tool("get_traffic", "Get traffic.", location=TEXT, vehicle=TEXT, time_of_day=TEXT)]
    rows["slurp"] = [row(f"check traffic in {place}", traffic, location=place) for place in PLACES] + [
        row("check traffic", traffic, vehicle="traffic"),
        row("check traffic in oslo", traffic),
        row("check traffic in morning", traffic, time_of_day="morning"),
    ]
    for number, thing in enumerate(THINGS):
        rent = [tool(f"rent_{thing}", f"Rent one {thing}.", hours={"type": "integer"}, city=TEXT)]
        rows["snips"] += [
            row(f"book {thing} in {place} for 5", rent, hours=5, city=place) for place in PLACES
        ]
        spare = [tool(f"weigh_{other}_{number}", "Weigh it.") for other in ("moss", "sand", "tin")]
        rows["clinc"].append({"query": f"who invented my {thing}", "tools": spare, "answers": []})
        find = [tool(f"{thing}_get", f"Get one {thing}.", name=TEXT), tool("components", "")]
        rows["toolalpaca"] += [
            row(f"Show the {thing} Bo.", find, name="Bo"),
            row(f"Any {thing}?", find, name="Al"),
        ]
        cancel = [tool(f"cancel{thing.title()}", f"Cancel the {thing}.", ["orderId"], orderId=TEXT)]
        rows["callnavi"] += [row(f"Cancel my {thing} with order ID X{number}.", cancel, orderId=f"X{number}")]
        rows["callnavi"] += [row(f"Drop my {thing}.", cancel, orderId="made-up")]
        rows["tooltalk"].append(chat(thing, "In other words"))
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    for name, rows in source_rows().items():  # as Windows saves them
        (folder / FILES[name]).write_text("".join(json.dumps(r) + "\r\n" for r in rows), encoding="utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def sets(folder):
    return build_sets(folder, training_tasks=96, scored_tasks=12)


def people(sets, part):
    return [r for name, rows in sets.items() if name.startswith(part) and "world" not in name for r in rows]


def query(row):
    return next(message["content"] for message in row["messages"] if message["role"] == "user")


def calls(row):
    functions = [call["function"] for message in row["messages"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_every_file_of_rows_is_readable_and_has_unique_ids(sets):
    for name, rows in sets.items():
        assert len({row["id"] for row in rows}) == len(rows) > 0, name
        if "tasks" not in name:
            assert len(list(read_examples(rows))) == len(rows)


def test_training_shares_no_request_with_development_and_only_tooltalks_tools(sets):
    parts = people(sets, "development"), people(sets, "training")
    first, second = ({gist(query(row)) for row in rows} for rows in parts)
    assert first.isdisjoint(second)
    first, second = ({tool["name"] for row in rows for tool in row["tools"]} for rows in parts)
    assert first & second <= {"GetReminders", "AddReminder"}
    assert not any(row["id"].startswith("home_commands") for row in parts[1])


def test_home_commands_keeps_every_command_as_it_was(sets):
    rows = [row for row in sets["development/home_commands.jsonl"] if row["category"] == "call"]
    kept = {query(row): row["tools"] for row in rows}
    assert kept == {row["query"]: row["tools"] for row in source_rows()["home_commands"]}


def test_unreliable_labels_are_dropped(sets):
    slurp = {query(row): calls(row) for row in sets["development/slurp.jsonl"] if row["category"] == "call"}
    assert slurp == {"check traffic": [("get_traffic", {})]} | {
        f"check traffic in {place}": [("get_traffic", {"location": place})] for place in PLACES
    }
    text = json.dumps(people(sets, ""))
    assert not any(word in text for word in ("made-up", "Any ", "components", "time_of_day"))


def test_a_tooltalk_turn_that_rewords_the_request_is_only_context(sets):
    [example, *_] = read_examples(r for r in sets["development/tooltalk.jsonl"] if r["category"] == "call")
    turns = [message for message in example.conversation.messages if message.role == "assistant"]
    assert [message.is_target for message in turns] == [True, True, False, True]


def test_each_decline_is_true_of_its_own_tools(sets):
    rows = [*people(sets, ""), *sets["training/world_pairs.jsonl"]]
    served = {query(row): calls(row) for row in rows if row["category"] == "call"}
    declines = [row for row in rows if row["category"] != "call"]
    assert {row["category"] for row in declines} == {"no_tool", "negated", "out_of_range", "missing_value"}
    for row in declines:
        (reason, name, key), tools = row["decline"].values(), {tool["name"]: tool for tool in row["tools"]}
        assert reason == row["category"] and not calls(row)
        original = served.get(query(row))
        if reason == "no_tool":
            assert (name, key) == (None, None) and not any(called in tools for called, _ in original or ())
        elif reason == "negated":
            assert name in tools and original is None
        elif reason == "missing_value":
            assert key in tools[name]["parameters"]["required"]
            assert key not in original[0][1] if original else not any(map(str.isdigit, query(row)))
        elif original:
            [error] = argument_errors(tools[name], original[0][1])
            assert error.startswith(key)
        else:
            limit = tools[name]["parameters"]["properties"][key]["maximum"]
            assert any(int(number) > limit for number in re.findall(r"\d+", query(row)))


def test_a_schema_with_limits_is_as_likely_to_serve_a_request_as_to_decline_it(sets):
    def is_limited(row):
        return any(word in json.dumps(row["tools"]) for word in ("enum", "maximum", "minimum"))

    categories = [row["category"] for row in sets["development/snips.jsonl"] if is_limited(row)]
    assert categories.count("call") == categories.count("out_of_range") > 0


def test_the_command_writes_the_same_bytes_in_any_process(folder, tmp_path, capsys):
    main([str(folder), str(tmp_path / "here"), "--tasks", "24"])
    assert "24  " in capsys.readouterr().out
    command = [sys.executable, "-m", "needle.training.default_adapter.data", folder, tmp_path / "there"]
    subprocess.run([*command, "--tasks", "24"], check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    files = sorted((tmp_path / "here").rglob("*.jsonl"))
    assert len(files) == 15
    for file in files:
        assert file.read_bytes() == (tmp_path / "there" / file.relative_to(tmp_path / "here")).read_bytes()


def test_a_folder_without_the_sources_is_refused_before_anything_is_written(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main([str(tmp_path), str(tmp_path / "out")])
    assert "there is no home_commands.jsonl, slurp.jsonl" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
