import argparse
import json
import re
from collections import Counter
from random import Random

import pytest

from needle.agent.schema.validation import argument_errors
from needle.cli import synth as synth_command
from needle.errors import NeedleError
from needle.training.data import read_examples
from needle.training.synthesis import synth
from needle.training.synthesis.mentions import mentions, substituted
from needle.training.synthesis.values import swap_values

DECLINING = ("no_tool", "negated", "missing_value", "out_of_range")


def all_variants(*arguments):
    return [variant for variants in swap_values(*arguments) for variant in variants]


def tool(name, description, /, required=None, **properties):
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": parameters}


TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
WEATHER = tool("get_weather", "Get the weather in a city.", city=TEXT)
TIMER = tool("start_timer", "Start a timer.", minutes={**INTEGER, "minimum": 1, "maximum": 90})
LAMP = tool("set_colour", "Set the lamp's colour.", colour={**TEXT, "enum": ["red", "green", "blue"]})


def row(query, called, others=(), **arguments):
    answers = [{"name": called["name"], "arguments": arguments}]
    return {"query": query, "tools": [called, *others], "answers": answers}


def chat(tools, *turns):
    """Text alternates between the user and the assistant; (name, arguments, result) is a call."""
    messages = []
    for turn in turns:
        if isinstance(turn, tuple):
            call = {"name": turn[0], "arguments": turn[1]}
            messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": turn[2]}]
        else:
            is_answer = messages and messages[-1]["role"] != "assistant"
            messages.append({"role": "assistant" if is_answer else "user", "content": turn})
    return {"tools": tools, "messages": messages}


def derive(rows, kind, copies=5, **options):
    made = synth(rows, kinds=kind, copies=copies, **options)
    return [example.conversation for example in read_examples(made)] if made else []


def queries(conversations):
    return [conversation.messages[0].content for conversation in conversations]


def run(*argv):
    parser = argparse.ArgumentParser()
    synth_command.register(parser.add_subparsers())
    args = parser.parse_args(["synth", *map(str, argv)])
    return args.handler(args)


@pytest.fixture(scope="module")
def sources():
    return {example.id: example.conversation for example in read_examples("example:train")}


@pytest.fixture(scope="module")
def derived():
    skipped = Counter()
    return list(read_examples(synth("example:train", skipped=skipped))), skipped


def test_every_example_gives_a_row_of_each_kind_or_is_counted(sources, derived):
    examples, skipped = derived
    made = Counter(example.category for example in examples)
    assert made.keys() == {"values", "renamed", "distractors", *DECLINING}
    for kind, count in made.items():
        assert count + sum(n for (name, _), n in skipped.items() if name == kind) == len(sources)
    assert len({example.id for example in examples}) == len(examples)
    assert all(example.id.split("/")[0] in sources for example in examples)


@pytest.mark.parametrize("kind", DECLINING)
def test_refusals_make_no_call_and_vary_their_words(derived, kind):
    replies = [example.conversation.messages[1:] for example in derived[0] if example.category == kind]
    assert all(
        len(turns) == 1 and not turns[0].calls and 0 < len(turns[0].content) < 120 for turns in replies
    )
    assert max(Counter(turns[0].content for turns in replies).values()) <= len(replies) / 3


def test_the_seed_decides_the_rows():
    rows = [row("Start a timer for 25 minutes.", TIMER, [LAMP], minutes=25)]
    assert synth(rows, copies=3) == synth(rows, copies=3) != synth(rows, copies=3, seed=1)


def test_swapped_values_are_valid_and_still_copied(sources):
    originals = list(sources.values())
    known = set(queries(originals))
    variants = all_variants(originals, 3, 0)
    assert 300 < len(variants) <= 3 * len(originals)
    assert variants == all_variants(originals, 3, 0) != all_variants(originals, 3, 1)
    for original, made in zip(originals, swap_values(originals, 3, 0), strict=True):
        if len(original.messages) == 2:  # With no result to take an id from, the request itself changes.
            assert original.messages[0].content not in queries(made)
    assert len(set(queries(variants)) - known) > 275
    lengths = set()
    for variant in variants:
        tools = {schema["name"]: schema for schema in variant.tools}
        for index, message in enumerate(variant.messages):
            given = " ".join(m.content for m in variant.messages[:index] if m.role != "assistant").lower()
            for call in message.calls:
                assert not argument_errors(tools[call.name], call.arguments)
                for name in call.arguments.keys() & {"order_number", "product_id", "name"}:
                    assert str(call.arguments[name]).lower() in given
                lengths.add(len(str(call.arguments.get("order_number", "00000"))))
    assert lengths == {3, 4, 5, 6, 7}


def test_a_value_from_a_result_changes_in_the_next_call_and_the_answer():
    tools = [tool("find_user", "", name=TEXT), tool("lock_user", "", user_id=TEXT)]
    source = chat(
        tools,
        "Lock Ana out.",
        ("find_user", {"name": "Ana"}, {"user_id": "U-481"}),
        ("lock_user", {"user_id": "U-481"}, {"ok": True}),
        "Ana (U-481) is locked out.",
    )
    examples = read_examples([source, row("Find Björn", tools[0], name="Björn")])
    variants = all_variants([example.conversation for example in examples], 3, 0)
    for variant in variants[:3]:
        query, find, found, lock, _, answer = variant.messages
        name, user_id = find.calls[0].arguments["name"], json.loads(found.content)["user_id"]
        assert re.fullmatch(r"U-\d{3}", user_id) and user_id != "U-481"
        assert lock.calls[0].arguments == {"user_id": user_id}
        assert (query.content, answer.content) == (f"Lock {name} out.", f"{name} ({user_id}) is locked out.")
    assert "Lock Björn out." in queries(variants)


ADD = tool("add", "Add two numbers.", a=INTEGER, b=INTEGER)
POWER = tool("power", "", action={**TEXT, "enum": ["start", "halt"]})


@pytest.mark.parametrize(
    "source",
    [
        chat([ADD], "Add 3 and 5.", ("add", {"a": 3, "b": 5}, 8), "It is 8."),
        chat([POWER], "Please start it.", ("power", {"action": "start"}, {"state": "running"}), "It's up."),
        chat([TIMER], "Time 6 minutes.", ("start_timer", {"minutes": 6}, "ok"), "Six minutes it is."),
        row("Time half an hour.", TIMER, minutes=30),
        row("Time 5 minutes for my 5 eggs.", TIMER, minutes=5),
        row("Time 1 minute.", TIMER, minutes=1),
        row("Make it red, the redder the better.", LAMP, colour="red"),
    ],
)
def test_a_value_stays_when_changing_it_would_break_the_row(source):
    assert derive([source], "values") == []


def test_the_ends_of_a_range_keep_their_order():
    search = tool("search", "", min_price=INTEGER, max_price=INTEGER)
    variants = derive([row("From 40 to 50.", search, min_price=40, max_price=50)], "values", copies=30)
    pairs = [variant.messages[1].calls[0].arguments for variant in variants]
    assert len(pairs) > 20 and all(pair["min_price"] < pair["max_price"] for pair in pairs)


def test_substitution_keeps_articles_and_capitals():
    assert (
        substituted("A tent, a 5-day hire. Tent!", {"tent": "igloo", 5: 8})
        == "An igloo, an 8-day hire. Igloo!"
    )
    assert substituted("3 and 4", {3: 4, 4: 3}) == "4 and 3"
    assert [m.start() for m in mentions(5, "15 5.2 5:30 1,5 5th 5kg 5.")] == [20, 24]


def test_distractors_leave_the_answer_alone_and_exclude_look_alikes():
    twins = [
        tool("forecast", "Tomorrow's sky.", city=TEXT),
        tool("weather_now", "Live readings.", place=TEXT),
    ]
    source = row("What is it like in Oslo?", WEATHER, city="Oslo")
    variants = derive([source], "distractors", pool=[*twins, TIMER, LAMP])
    assert {t["name"] for v in variants for t in v.tools} == {"get_weather", "start_timer", "set_colour"}
    assert all(v.messages == next(read_examples([source])).conversation.messages for v in variants)
    declined = {"query": "Start a timer.", "tools": [WEATHER], "answers": []}
    assert derive([declined], "distractors", pool=[TIMER]) == []


def test_the_right_tool_goes_with_any_that_could_stand_in():
    twin = tool("forecast", "Tomorrow's sky.", city=TEXT)
    [variant] = derive([row("How is Oslo?", WEATHER, [twin, TIMER], city="Oslo")], "no_tool")
    assert variant.tools == (TIMER,)
    assert "weather" in variant.messages[1].content
    assert derive([row("How is Oslo?", WEATHER, city="Oslo")], "no_tool") == []


def test_negation():
    commands = queries(derive([row("Could you set the lamp to red, please?", LAMP, colour="red")], "negated"))
    assert len(commands) == 5
    assert all(re.search(r"(n't|not|No need)\b.* set the lamp to red( yet)?\.$", text) for text in commands)
    for query in ("No red, don't you dare: blue.", "Mach die Lampe blau.", "blue for the lamp"):
        assert derive([row(query, LAMP, colour="blue")], "negated") == []
    for query in queries(derive([row("Is it wet in Oslo?", WEATHER, city="Oslo")], "negated")):
        assert "Is it wet in Oslo?" in query and len(query) > 30


@pytest.mark.parametrize(
    ("source", "left", "asked"),
    [
        (
            row("Start a timer for 25 minutes, please.", TIMER, minutes=25),
            "Start a timer, please.",
            "minutes",
        ),
        (row("I need an 8-minute timer.", TIMER, minutes=8), "I need a timer.", "minutes"),
        (row("What is the weather in Oslo?", WEATHER, city="Oslo"), "What is the weather?", "city"),
        (
            row("Please set the lamp to red.", LAMP, colour="red"),
            "Please set the lamp.",
            "red, green or blue",
        ),
    ],
)
def test_a_required_value_is_cut_out_and_asked_for(source, left, asked):
    [variant] = derive([source], "missing_value")
    assert variant.messages[0].content == left and asked in variant.messages[1].content


@pytest.mark.parametrize(
    "source",
    [
        row("What is the weather in Oslo?", tool("weather", "", [], city=TEXT), city="Oslo"),
        row("What is the weather in Oslo?", WEATHER, [tool("locate", "The user's city.")], city="Oslo"),
        {**row("What is the weather in Oslo?", WEATHER, city="Oslo"), "system": "The user's city is Bergen."},
        row("Please answer my boss with thanks.", tool("reply", "", message=TEXT), message="thanks"),
        row("Start a timer for 25 minutes, as 30 is too long.", TIMER, minutes=25),
    ],
)
def test_a_value_that_is_optional_obtainable_or_composable_is_not_missing(source):
    assert derive([source], "missing_value") == []


def test_values_out_of_range_break_the_schema():
    rng = Random(0)
    for _ in range(20):
        low = rng.randint(-50, 50)
        high = low + rng.randint(3, 500)
        dial = tool("set_level", "", level={**INTEGER, "minimum": low, "maximum": high})
        variants = derive([row(f"Set it to {high - 1}.", dial, level=high - 1)], "out_of_range", copies=2)
        assert variants and not any(low <= int(text[10:-1]) <= high for text in queries(variants))
    colours = [
        text[12:-1] for text in queries(derive([row("Set them to red.", LAMP, colour="red")], "out_of_range"))
    ]
    assert colours and not {"red", "green", "blue"} & set(colours)
    longer = tool("start_countdown", "", minutes=INTEGER)
    assert derive([row("Time it for 25 minutes.", TIMER, [longer], minutes=25)], "out_of_range") == []


def test_renaming_keeps_calls_values_and_references():
    finder = tool("find_user", "Gives the user_id for lock_user.", full_name=TEXT)
    locker = tool("lock_user", "Lock.", user_id=TEXT)
    variants = derive([row("Who is Ana?", finder, [locker], full_name="Ana")], "renamed")
    assert len(variants) == 5
    for variant in variants:
        first, second = variant.tools
        [parameter] = second["parameters"]["required"]
        assert first["description"] == f"Gives the {parameter} for {second['name']}."
        [call] = variant.messages[1].calls
        assert (call.name, call.arguments) == (first["name"], {first["parameters"]["required"][0]: "Ana"})


def test_the_command_writes_a_new_file_and_never_replaces_one(tmp_path, capsys):
    data, tools, out = tmp_path / "examples.jsonl", tmp_path / "tools.json", tmp_path / "rows.jsonl"
    data.write_text(json.dumps({**row("Start a timer for 25 minutes.", TIMER, minutes=25), "tools": []}))
    tools.write_text(json.dumps([TIMER, LAMP]))
    assert run(data, "--tools", tools, "--out", out) == 0
    assert [json.loads(line) for line in out.read_text().splitlines()] == synth(data, str(tools))
    assert "1  distractors: no unrelated tool to add: give a pool" in capsys.readouterr().out
    for existing in (data, tools, out):
        content = existing.read_bytes()
        with pytest.raises(NeedleError, match="exists"):
            run(data, "--tools", tools, "--out", existing)
        assert existing.read_bytes() == content
    with pytest.raises(NeedleError, match="was not written"):
        run(data, "--tools", tools, "--kinds", "distractors", "--out", tmp_path / "none.jsonl")
    assert not (tmp_path / "none.jsonl").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "give examples"),
        ({"kinds": "negation"}, "unknown kind 'negation'"),
        ({"kinds": []}, "unknown kind"),
        ({"copies": 0}, "copies must be"),
        ({"count": 5}, "count has no meaning"),
        ({"out": "rows.jsonl.gz"}, "plain JSON Lines"),
        ({"data": [{**row("Hi.", LAMP, colour="red"), "id": "a"}] * 2}, "already used"),
        ({"data": [row("Hi.", LAMP, colour="pink")]}, "<rows>:1"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(NeedleError, match=message):
        synth(**{"data": "example:train", **options})


def unit(*members):
    return {**TEXT, "enum": list(members)}


NUMBER = {"type": "number"}
SHIP = tool("ship", "Ship a parcel.", grams=NUMBER)
BOOK = tool("book_trip", "Book a trip.", city=TEXT)
BOOKED = ("book_trip", {"city": "Paris"}, {"status": "booked", "booking_id": "B-17"})


def swaps_of(source):
    """What `needle synth` and the trainer make of a row, when other rows offer values to swap in."""
    others = [row(f"Try {city}.", each, city=city) for each in (WEATHER, BOOK) for city in ("Lima", "Oslo")]
    rows = [{**source, "id": "source"}, *others]
    [by_trainer, *_] = swap_values([example.conversation for example in read_examples(rows)], 10, 0)
    made = synth(rows, kinds="values", copies=10)
    made = read_examples(made) if made else []
    return by_trainer + [example.conversation for example in made if example.id.startswith("source/")]


@pytest.mark.parametrize("units", [("kg", "lb"), ("kilograms", "pounds")])
@pytest.mark.parametrize("result", [5000, {"grams": 5000}, "5000", "5000g", "5 {} is 5000 grams"])
def test_a_unit_and_its_quantity_stay_when_a_result_follows_from_them(units, result):
    convert = tool("to_grams", "", value=NUMBER, unit=unit(*units))
    result = result.format(units[0]) if isinstance(result, str) else result
    turns = [("to_grams", {"value": 5, "unit": units[0]}, result), ("ship", {"grams": 5000}, "ok")]
    assert swaps_of(chat([convert, SHIP], f"Ship 5 {units[0]} of tea.", *turns, "Done.")) == []


@pytest.mark.parametrize(
    "source",
    [
        chat([WEATHER], "Is it wet in Paris?", ("get_weather", {"city": "Paris"}, False), "No."),
        chat([WEATHER], "How is Paris?", ("get_weather", {"city": "Paris"}, "Sunny in Paris")),
        chat([WEATHER], "How is Paris?", ("get_weather", {"city": "Paris"}, "72F")),
        chat([BOOK], "Book Paris.", BOOKED, "Paris is booked. Enjoy France."),
        chat([BOOK], "Book Paris.", BOOKED, "Paris is booked, so pack some euros."),
        chat(
            [BOOK, tool("visa", "", country=TEXT)], "Book Paris.", BOOKED, ("visa", {"country": "FR"}, "ok")
        ),
        chat([POWER], "Please start it.", ("power", {"action": "start"}, "ok"), "It is running."),
        chat([TIMER], "Time 30 minutes.", ("start_timer", {"minutes": 30}, "ok"), "Set for half an hour."),
        chat([tool("root", "", number=INTEGER)], "Root of 144?", ("root", {"number": 144}, 12), "12."),
        chat([tool("town", "", zip_code=TEXT)], "Where is 10115?", ("town", {"zip_code": "10115"}, "Berlin")),
        chat(
            [tool("count", "", text=TEXT), TIMER],
            "Time a minute for each letter of tea.",
            ("count", {"text": "tea"}, 3),
            ("start_timer", {"minutes": 3}, "ok"),
        ),
        chat(
            [tool("bill", "", order_id=INTEGER), tool("save", "", file=TEXT)],
            "Save the bill of order 48213.",
            ("bill", {"order_id": 48213}, "ok"),
            ("save", {"file": "bill_48213.pdf"}, "ok"),
        ),
    ],
)
def test_a_value_stays_when_a_result_a_later_call_or_the_answer_may_depend_on_it(source):
    assert swaps_of(source) == []


def test_a_value_changes_when_the_rest_only_repeats_it():
    variants = swaps_of(
        chat([BOOK], "Book a trip to Paris.", BOOKED, "Your trip to Paris is booked as B-17.")
    )
    cities = [variant.messages[1].calls[0].arguments["city"] for variant in variants]
    assert set(cities) == {"Lima", "Oslo"}
    for city, variant in zip(cities, variants, strict=True):
        assert variant.messages[3].content == f"Your trip to {city} is booked as B-17."


@pytest.mark.parametrize("result", ["Call open-session first.", {"next": "open-session", "needs": "city"}])
def test_a_name_that_a_result_refers_to_is_not_renamed(result):
    session = tool("open-session", "Log in.")
    turns = [("get_weather", {"city": "Oslo"}, result), ("open-session", {}, "ok")]
    variants = derive([chat([WEATHER, session], "How is Oslo?", *turns)], "renamed")
    assert variants and {variant.messages[3].calls[0].name for variant in variants} == {"open-session"}
    if "city" in str(result):
        assert all(variant.messages[1].calls[0].arguments == {"city": "Oslo"} for variant in variants)


def test_expected_results_never_name_a_tool_that_is_gone():
    source = row("How is Oslo?", WEATHER, city="Oslo") | {"results": [{"source": "get_weather"}]}
    assert all(variant.tools[0]["name"] == "get_weather" for variant in derive([source], "renamed"))


def test_turns_with_weight_0_keep_it_and_are_never_the_source_of_a_refusal():
    turns = [
        ("start_timer", {"minutes": 25}, "ok"),
        "Done.",
        "Set the lamp to red.",
        ("set_colour", {"colour": "red"}, "ok"),
    ]
    source = chat([TIMER, LAMP], "Start a timer for 25 minutes.", *turns)
    source["messages"][1]["weight"] = 0
    skipped = Counter()
    examples = list(read_examples(synth([source], pool=[WEATHER], skipped=skipped)))
    assert {example.category for example in examples} == {"values", "renamed", "distractors"}
    assert {kind for kind, reason in skipped if "weight 0" in reason} == set(DECLINING)
    for variant in [*(example.conversation for example in examples), *swaps_of(source)]:
        assert [i for i, message in enumerate(variant.messages) if message.context_only] == [1]


BRANCHES = [TIMER["parameters"], WEATHER["parameters"]]
NESTED = {**TIMER["parameters"]["properties"], "then": {"$ref": "#/$defs/Step"}}


@pytest.mark.parametrize(
    "parameters",
    [
        {"oneOf": BRANCHES},
        {"anyOf": BRANCHES},
        {**TIMER["parameters"], "properties": {**NESTED, "then": {"$ref": "#"}}},
        {
            **TIMER["parameters"],
            "properties": NESTED,
            "$defs": {"Step": {"type": "object", "properties": NESTED}},
        },
    ],
)
def test_tools_with_alternatives_or_recursion_are_skipped_with_a_reason(parameters):
    timer, skipped = {**TIMER, "parameters": parameters}, Counter()
    source = row("Start a timer for 25 minutes.", timer, [LAMP, BOOK], minutes=25)
    examples = list(read_examples(synth([source], copies=5, skipped=skipped)))
    assert {kind for kind, reason in skipped if "alternatives" in reason} == {
        "values",
        "missing_value",
        "out_of_range",
    }
    renamed = [example.conversation for example in examples if example.category == "renamed"]
    assert renamed and all(
        not argument_errors(variant.tools[0], variant.messages[1].calls[0].arguments) for variant in renamed
    )
    assert swaps_of(source) == []
