"""The sets from public data, on a tiny folder in the same layout."""

import json
import os
import re
import subprocess
import sys

import pytest

from needle.training.data import read_examples
from needle.training.default_adapter.data import main
from needle.training.default_adapter.public.labelled import DEVELOPMENT, TRAINING, gist
from needle.training.default_adapter.public.sets import development_sets
from needle.training.default_adapter.public.sources import FILES, Sources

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
    rows["slurp"] = [
        row(f"check the road traffic in {place}", traffic, location=place) for place in PLACES
    ] + [
        row("check the road traffic", traffic, vehicle="traffic"),
        row("check the road traffic in oslo", traffic),
        row("check the road traffic in morning", traffic, time_of_day="morning"),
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
    return development_sets(folder)


def query(row):
    return next(message["content"] for message in row["messages"] if message["role"] == "user")


def calls(row):
    functions = [call["function"] for message in row["messages"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_every_file_of_rows_is_readable_and_has_unique_ids(sets):
    for name, rows in sets.items():
        assert len({row["id"] for row in rows}) == len(rows) > 0, name
        assert len(list(read_examples(rows))) == len(rows)


def test_training_shares_no_request_with_development_and_only_tooltalks_tools(folder):
    sources = Sources(folder)
    parts = [
        [item for name in FILES for item in sources.part(name, part)] for part in (DEVELOPMENT, TRAINING)
    ]
    first, second = ({gist(item.query) for item in items} for items in parts)
    assert second and first.isdisjoint(second)
    first, second = ({tool["name"] for item in items for tool in item.conversation.tools} for items in parts)
    assert first & second <= {"GetReminders", "AddReminder"}
    assert not sources.part("home_commands", TRAINING)


def test_home_commands_keeps_every_command_as_it_was(sets):
    rows = [row for row in sets["home_commands"] if row["category"] == "call"]
    kept = {query(row): row["tools"] for row in rows}
    assert kept == {row["query"]: row["tools"] for row in source_rows()["home_commands"]}


def test_unreliable_labels_are_dropped(sets):
    slurp = {query(row): calls(row) for row in sets["slurp"] if row["category"] == "call"}
    assert slurp == {"check the road traffic": [("get_traffic", {})]} | {
        f"check the road traffic in {place}": [("get_traffic", {"location": place})] for place in PLACES
    }
    text = json.dumps(sets)
    assert not any(word in text for word in ("made-up", "Any ", "components", "time_of_day"))


def test_a_tooltalk_turn_that_rewords_the_request_is_only_context(sets):
    [example, *_] = read_examples(r for r in sets["tooltalk"] if r["category"] == "call")
    turns = [message for message in example.conversation.messages if message.role == "assistant"]
    assert [message.is_target for message in turns] == [True, True, False, True]


def test_each_decline_is_true_of_its_own_tools(sets):
    rows = [row for each in sets.values() for row in each]
    served = {query(row): calls(row) for row in rows if row["category"] == "call"}
    declines = [row for row in rows if row["category"] != "call"]
    assert {row["category"] for row in declines} == {"no_tool", "negated", "out_of_range", "missing_value"}
    for row in declines:
        (reason, name, key), tools = row["decline"].values(), {tool["name"]: tool for tool in row["tools"]}
        assert reason == row["category"] and not calls(row)
        if reason == "no_tool":
            assert (name, key) == (None, None)
            assert not any(called in tools for called, _ in served.get(query(row), ()))
        elif reason == "negated":
            assert name in tools and query(row) not in served
        elif reason == "missing_value":
            assert key in tools[name]["parameters"]["required"]
            assert not re.search("|".join([r"\d", *PLACES]), query(row))
        else:
            limit = tools[name]["parameters"]["properties"][key]["maximum"]
            assert any(int(number) > limit for number in re.findall(r"\d+", query(row)))


def test_a_source_without_limits_or_required_values_still_gives_those_declines(sets):
    assert "missing_value" in {row["category"] for row in sets["slurp"]}
    assert "out_of_range" in {row["category"] for row in sets["snips"]}
    assert "maximum" not in json.dumps([row for row in sets["snips"] if row["category"] == "call"])


def test_the_command_writes_the_same_bytes_in_any_process(folder, tmp_path, capsys):
    main([str(folder), str(tmp_path / "here")])
    assert "development/slurp.jsonl" in capsys.readouterr().out
    command = [sys.executable, "-m", "needle.training.default_adapter.data", folder, tmp_path / "there"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    files = sorted((tmp_path / "here").rglob("*.jsonl"))
    assert len(files) == len(FILES)
    for file in files:
        assert file.read_bytes() == (tmp_path / "there" / file.relative_to(tmp_path / "here")).read_bytes()


def test_a_folder_without_the_sources_is_refused_before_anything_is_written(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main([str(tmp_path), str(tmp_path / "out")])
    assert "there is no home_commands.jsonl, slurp.jsonl" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
