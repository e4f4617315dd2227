"""Rows that are planned from the tools alone. A mock server writes their requests."""

import json
import re
import sqlite3
import threading
from collections import Counter
from functools import partial
from random import Random
from typing import Annotated

import pytest
from chat_server import completion
from planning_support import Boatyard, request_server

import needle
from needle.agent.backends.endpoint import endpoint_backend
from needle.agent.choosing.dates import meant_days
from needle.agent.choosing.results import read_result
from needle.agent.results import as_text
from needle.cli import main
from needle.errors import DataError, NeedleError
from needle.training.data import read_examples
from needle.training.environments import applications
from needle.training.evaluation.replay import recorded_calls
from needle.training.synthesis import synth
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.planned.arguments import Arguments, as_argument
from needle.training.synthesis.planned.briefs import Brief, Given, How
from needle.training.synthesis.planned.examples import read_own_requests
from needle.training.synthesis.planned.exploration import Exploration
from needle.training.synthesis.planned.planner import KINDS
from needle.training.synthesis.planned.records import Collection, lone_record
from needle.training.synthesis.planned.requests import RequestWriter
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.planned.thinning import thinned
from needle.training.synthesis.planned.verbs import reworded


@pytest.fixture
def server():
    with request_server() as running:
        yield running


@pytest.fixture(scope="module")
def planned():
    with request_server() as running:
        return list(read_examples(synth(environment=Boatyard, count=220, **running.options)))


def explored(tools=None, environment=None, timeout=None):
    with Sandbox(tools, environment, timeout) as sandbox:
        invented = {
            (tool["name"], name): [30] if schema.get("type") in ("integer", "number") else ["purple raft"]
            for tool in sandbox.schemas
            for name, schema in parameter_schemas(tool).items()
        }
        return Exploration(sandbox, Arguments(invented), 0).findings()


def of_kind(rows, kind):
    found = [row.conversation for row in rows if row.category == kind]
    assert found
    return found


def changes_in(conversation):
    made = [e.call for e in recorded_calls(conversation) if not read_result(json.dumps(e.result)).failed]
    return [call for call in made if call.name not in ("fleet", "get_boat")]


def test_a_class_shows_its_records_its_reads_and_what_feeds_each_parameter():
    found = explored(environment=Boatyard)
    assert (found["records"], found["reads"], found["skipped"]) == ({"fleet": 6}, ["fleet", "get_boat"], {})
    assert found["links"] == {
        f"{tool}.boat_id": "fleet.id" for tool in ("get_boat", "launch", "plan_survey", "set_fee")
    }


@pytest.mark.parametrize(
    ("name", "link", "field"),
    [
        ("ad_campaigns", "ads_set_audience.audience_id", "ads_get_audiences.key"),  # a map of ids to names
        ("blood_donors", None, "searchDonors.0"),  # lines of text, and only a search
        ("lost_property", "item_move.tag", "item_search.99"),  # the id ends the line
        ("paper_reviews", "assign.reviewer", "committee.key"),  # the names have nothing in common
    ],
)
def test_ids_are_found_in_results_of_any_shape(name, link, field):
    links = explored(environment=applications.application_class(name))["links"]
    assert links[link] == field if link else field in links.values()


def test_only_tools_that_are_declared_read_only_are_executed(server):
    yard, executed = Boatyard(), Counter()

    def counted(method, read_only=None):
        def run(*arguments, **named):
            executed[method.__name__, json.dumps([arguments, named])] += 1
            return method(*arguments, **named)

        run.__wrapped__, run.__name__, run.__doc__ = method, method.__name__, method.__doc__
        return needle.tool(run, read_only=read_only)

    def list_fees():
        """List the fees. By its name it only reads, but nobody has said so."""
        executed["list_fees", ""] += 1

    tools = [counted(yard.fleet, True), counted(yard.get_boat, True), counted(yard.set_fee, False), list_fees]
    rows = list(
        read_examples(synth(tools=[*tools, counted(yard.launch)], count=40, explore=True, **server.options))
    )
    assert {name for name, _ in executed} == {"fleet", "get_boat"} and set(executed.values()) == {1}
    assert yard.boats == Boatyard().boats
    for row in of_kind(rows, "described"):
        if (last := row.messages[-1]).calls:  # a change has no result, so its row ends there
            assert (
                row.messages[1].calls[0].name == "fleet" and last.calls[0].arguments["boat_id"] in yard.boats
            )


def test_tools_that_fail_or_hang_are_reported_and_skipped():
    release = threading.Event()

    class Faulty(Boatyard):
        def weigh(self, boat_id: str):
            raise OSError("the scales are offline")

        def tides(self):
            release.wait()

    try:
        found = explored(environment=Faulty, timeout=0.3)
    finally:
        release.set()
    assert found["skipped"] == {
        "tides": "it timed out",
        "weigh": 'no call succeeded: {"error": "the scales are offline"}',
    }
    assert found["records"] == {"fleet": 6}


def test_a_file_of_tools_may_keep_a_database_connection(tmp_path):
    with sqlite3.connect(tmp_path / "yard.db") as database:
        database.executescript(
            "create table boats (id, name); insert into boats values (1, 'Tern'), (2, 'Skua')"
        )
    (tmp_path / "tools.py").write_text(
        f"import sqlite3, needle\n_db = sqlite3.connect({str(tmp_path / 'yard.db')!r})\n"
        "@needle.tool(read_only=True)\ndef list_boats():\n    return _db.execute('select * from boats')\n"
        "@needle.tool\ndef sell(boat_id: int): ...\n"
    )
    found = explored(tools=tmp_path / "tools.py")
    assert (found["not_executed"], found["links"]) == (["sell"], {"sell.boat_id": "list_boats.id"})


def test_exploring_stops_at_the_first_change_that_outlasts_its_instance():
    class Shared(Boatyard):
        kept = Boatyard().boats

        def __init__(self):
            self.boats = self.kept

    with pytest.raises(DataError, match=r"launch\(.*changed what a new instance shows"):
        explored(environment=Shared)
    assert sum(boat["state"] == "away" for boat in Shared.kept.values()) == 3


def test_a_tool_that_sends_something_is_no_read_although_it_changes_no_attribute():
    class Billing(Boatyard):
        def send_bill(self, boat_id: str):
            return {"id": boat_id, **self._boat(boat_id)}

    assert explored(environment=Billing)["reads"] == ["fleet", "get_boat"]


def reading(name, result):
    return needle.tool(lambda: result, name=name, description="Lists them.", read_only=True)


def test_names_link_only_ids_and_a_bare_id_goes_by_its_tool():
    @needle.tool(read_only=True)
    def get_customer(id: int):
        return {1: {"id": 1, "town": "Hull"}, 2: {"id": 2, "town": "Ely"}}[id]

    def cancel_order(id: int): ...

    def set_order_total(order_id: int, total: int): ...

    customers = reading("list_customers", [{"id": 1, "name": "Acme"}, {"id": 2, "name": "Bolt"}])
    orders = reading(
        "list_orders", [{"id": 1, "total": 30, "item": "rope"}, {"id": 7, "total": 45, "item": "oar"}]
    )
    assert explored([customers, get_customer, orders, cancel_order, set_order_total])["links"] == {
        "get_customer.id": "list_customers.id",
        "cancel_order.id": "list_orders.id",
        "set_order_total.order_id": "list_orders.id",
    }


def test_odd_tools_and_results_give_right_rows(server):
    records = [
        {
            "id": f"K-{n}",
            "name": name,
            "state": "open" if n % 2 else "shut",
            "api_key": f"sk-{n}x",
            "until": "9999-12-31",
        }
        for n, name in enumerate(["Alder", "Birch", "Cedar", "Damson", "Elder", "Fir"], 1)
    ]

    def add_note(text: str, kiosk_id: str | None = None): ...

    def book_visit(kiosk_id: str, when: Annotated[str, needle.Field(description="YYYY-MM-DD HH:MM")]): ...

    tags = {
        "name": "tag",
        "parameters": {"type": "object", "properties": {"tags": {"type": "array", "items": True}}},
    }
    tools = [
        reading("list_kiosks", {"kiosks": records, "total": 60, "has_more": True}),
        add_note,
        book_visit,
        tags,
    ]
    rows = synth(tools=tools, explore=True, count=80, **server.options)
    assert "sk-" not in json.dumps([rows, server.requests])
    assert {"count", "all_matching", "not_found"}.isdisjoint(
        row["category"] for row in rows
    )  # it is one page
    visits = re.findall(r'when\\": \\"(.*?)\\"', json.dumps(rows))
    assert visits and all(re.fullmatch(r"20\d\d-\d\d-\d\d \d\d:\d\d", each) for each in visits)


def test_planning_ends_when_its_only_tool_begins_to_hang(server):
    calls, release = [], threading.Event()

    @needle.tool(read_only=True)
    def tide(metres: int):
        calls.append(metres)
        return "high" if len(calls) < 6 else release.wait()

    try:
        assert len(synth(tools=[tide], explore=True, tool_timeout=0.2, **server.options)) < 40
    finally:
        release.set()
    assert len(calls) == 6


def test_a_number_in_plain_text_keeps_its_thousands():
    assert lone_record("balance: 12,900, owner: Acme\nstate=open") == {
        "balance": "12,900",
        "owner": "Acme",
        "state": "open",
    }


def test_every_result_is_what_the_calls_give_on_a_new_instance_or_part_of_its_list(planned):
    assert {row.category for row in planned} == KINDS.keys() - {"out_of_range"}
    for row in planned:
        yard = Boatyard()
        for call, result, *_ in recorded_calls(row.conversation):
            try:
                real = getattr(yard, call.name)(**call.arguments)
                assert result == ([each for each in real if each in result] if call.name == "fleet" else real)
            except (LookupError, ValueError) as error:
                assert result == {"error": str(error)} and row.category in ("refused", "recover")


BOATS = [{"id": f"B-{number}", "name": f"Tern {number}"} for number in range(100, 140)]


@pytest.mark.parametrize(
    "shape",
    [
        lambda boats: boats,
        lambda boats: {"count": len(boats), "boats": boats, "yard_id": 40},
        lambda boats: {"data": {boat["id"]: {"name": boat["name"]} for boat in boats}},
        lambda boats: {boat["name"]: boat["id"] for boat in boats},
        lambda boats: "\n".join(["In the yard:", *(f"{boat['id']} | {boat['name']}" for boat in boats)]),
    ],
)
def test_a_thinned_list_keeps_its_shape_and_the_records_that_are_needed(shape):
    for seed in range(5):
        text = thinned(as_text(shape(BOATS)), Collection("id", BOATS, []), BOATS[7:9], [], Random(seed))
        left = [boat for boat in BOATS if boat["id"] in text]
        assert text == as_text(shape(left)) and 4 <= len(left) <= 14 and all(b in left for b in BOATS[7:9])


def test_a_list_stays_whole_if_it_would_look_like_one_page_of_several():
    text = json.dumps({"data": BOATS, "meta": {"total": len(BOATS)}})
    assert thinned(text, Collection("id", BOATS, []), [], [], Random(0)) == text


@pytest.mark.parametrize(
    ("request_", "rival", "present", "absent"),
    [
        ("Please cancel B-12", "set_fee", "Please call off B-12", "Please void off B-12"),
        ("cancel B-12", "delete_boat", "scrap B-12", "drop B-12"),  # "drop" may also mean to delete
        ("cancel B-12", "scrap_boat", "void B-12", "scrap B-12"),
        ("send out the bill", "set_fee", "send out the bill", "email out the bill"),
    ],
)
def test_a_verb_is_replaced_only_by_one_that_suggests_no_other_tool(request_, rival, present, absent):
    variants = {reworded(request_, [{"name": rival, "description": ""}], Random(seed)) for seed in range(200)}
    assert present in variants and absent not in variants


def test_an_id_is_sometimes_given_by_its_number_alone(server):
    rows = list(read_examples(synth(environment=Boatyard, kinds=["direct"], count=60, **server.options)))
    short = [row for row in of_kind(rows, "direct") if "B-" not in row.messages[0].content]
    pairs = [(row.messages[0].content, row.messages[1].calls[0].arguments.get("boat_id")) for row in short]
    assert any(key for _, key in pairs) and all(key[2:] in request for request, key in pairs if key)


def test_a_list_of_strings_stays_a_list():
    tool = {"parameters": {"properties": {"to": {"type": "array", "items": {"type": "string"}}}}}
    assert [as_argument(tool, "to", value) for value in (["a", "b"], 7)] == [["a", "b"], ["7"]]


def test_no_answer_from_a_template_is_learned_but_a_condition_and_a_decline(planned):
    learned = {
        row.category
        for row in planned
        for message in row.conversation.messages
        if message.is_target and not (message.calls or message.decision_only)
    }
    assert learned == {"condition", "missing_value", "negated", "follow_up"}  # the last answers "thanks"


def test_a_described_record_is_the_only_one_that_fits_the_request(planned):
    boats = {
        key: f"{boat['name']} {boat['type']} {boat['state']}".split()
        for key, boat in Boatyard().boats.items()
    }
    for kind in "described", "all_matching":
        for row in of_kind(planned, kind):
            words = re.findall(
                r"\w+", re.split("set fee|launch|plan survey", row.messages[0].content, maxsplit=1)[1]
            )
            said = [word for word in words if any(word in each for each in boats.values())]
            fitting = [key for key, words in boats.items() if set(said) <= set(words)]
            assert "B-" not in row.messages[0].content
            assert [call.arguments["boat_id"] for call in changes_in(row)] == fitting


def test_a_condition_on_a_number_is_obeyed_both_ways(planned):
    outcomes, form = set(), r"(fee|feet)(?: of (?:boat )?B-\d+)? is (?:at )?(\w+)(?: than)? (\d+)"
    for row in of_kind(planned, "condition"):
        if found := re.search(form, request := row.messages[0].content):
            value = json.loads(next(m.content for m in row.messages if '"feet"' in m.content))[found[1]]
            is_true = (value > int(found[3])) == (found[2] in ("over", "above", "more", "higher", "least"))
            outcomes.add(is_true)
            assert bool(changes_in(row)) == (is_true != ("unless" in request))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "kind", ["not_found", "ambiguous", "refused", "no_tool", "missing_value", "negated", "count", "exists"]
)
def test_some_requests_change_nothing(planned, kind):
    assert not any(changes_in(row.before(len(row.exchanges()[0]))) for row in of_kind(planned, kind))


def test_a_day_in_words_is_counted_from_the_system_prompt(planned):
    pairs = [
        (meant, call.arguments["day"])
        for row in planned
        for call in changes_in(row.conversation)[:1]
        if row.conversation.system and "day" in call.arguments
        if (meant := meant_days(row.conversation.messages[0].content, row.conversation.system))
    ]
    assert pairs and all(meant[0] == day for meant, day in pairs)
    assert len({row.conversation.system for row in planned}) > 3


def test_a_stopped_run_goes_on_and_keeps_its_rows(server, tmp_path):
    plan = partial(synth, environment=Boatyard, out=tmp_path / "rows.jsonl", **server.options)
    first, more = plan(count=5), plan(count=12)
    assert more[:5] == first and len({row["id"] for row in more}) == 12
    with pytest.raises(DataError, match="is not from a run with these"):
        plan(count=20, system="Be brief.")
    assert len(list(read_examples(tmp_path / "rows.jsonl"))) == 12


def test_the_command_plans_rows_and_follows_the_users_requests(server, tmp_path, capsys):
    (tmp_path / "mine.txt").write_bytes("\ufefflaunch B-11, skipper\r\n\r\n".encode())
    flags = [f"--{name}={value}" for name, value in server.options.items()]
    files = ["--examples", str(tmp_path / "mine.txt"), "--out", str(tmp_path / "rows.jsonl")]
    assert main(["synth", "--environment", "planning_support:Boatyard", "--count", "9", *flags, *files]) == 0
    assert "rows.jsonl: 9 rows" in capsys.readouterr().out
    assert any(
        "\nLike: launch B-11, skipper\n" in body["messages"][-1]["content"] for *_, body in server.requests
    )


class NeedsATask(Boatyard):
    def reset(self, boat): ...


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"environment": Boatyard, "tools": [print]}, "give either --tools"),
        ({"environment": Boatyard, "count": 10**6}, "count can be at most 100,000"),
        ({"environment": Boatyard, "copies": 2}, "copies has no meaning when rows are planned"),
        ({"environment": Boatyard, "examples": [" "]}, "the examples must be 1 to 1,000 requests"),
        ({"environment": NeedsATask}, r"reset raised .* it calls reset\(\) with no arguments"),
        ({"tools": []}, "for 1 to 200 tools, not 0"),
        ({"tools": "absent.py"}, "absent.py: No such file"),
    ],
)
def test_bad_input_is_refused_before_any_model_loads(options, cause, monkeypatch):
    monkeypatch.delattr(RequestWriter, "invented_values")
    with pytest.raises(NeedleError, match=cause):
        synth(**options)


def test_examples_may_be_rows_without_tools():
    tools = Sandbox(environment=Boatyard).schemas
    row = {"query": "B-12 is off", "answers": [{"name": "launch", "arguments": {"boat_id": "B-12"}}]}
    [(text, example)] = read_own_requests([row], tools)
    assert (text, example.conversation.tools) == ("B-12 is off", tools)


FEE = {"name": "set_fee", "description": "Set a fee.", "parameters": {}}
STATED = Brief(FEE, (Given("boat_id", How.STATED, ("B-12",)), Given("pounds", How.STATED, (90,))))
DESCRIBED = Brief(FEE, (Given("boat_id", How.DESCRIBED, ("steel barge",)),), forbidden=frozenset({"yacht"}))


@pytest.mark.parametrize(
    ("brief", "request_", "fault"),
    [
        (STATED, "b-12 pays £90 from now on", None),
        (STATED, "charge B-12 900", "it leaves out a value"),
        (STATED, "charge B-121 90", "it leaves out a value"),
        (STATED, "charge B-12 90, up from 60", "it adds a value"),
        (STATED, "charge B-12 90 if it is moored", "it adds a condition or a negation"),
        (STATED, "do not charge B-12 90", "it adds a condition or a negation"),
        (STATED, "does B-12 pay 90?", "it is not a request to act"),
        (STATED, "set_fee B-12 90", "it is not one short message"),
        (DESCRIBED, "raise the fee for the steel barge", None),
        (DESCRIBED, "raise the fee for the barge", "it leaves out a value"),
        (DESCRIBED, "raise the fee for the steel barge and the yacht", "it adds a value"),
        (DESCRIBED, "raise the fee for all steel barges", "it is about more records, or fewer"),
    ],
)
def test_a_brief_finds_the_faults_that_words_show(brief, request_, fault):
    assert brief.fault(request_) == fault


def test_a_request_that_a_model_reads_as_another_call_is_dropped(server):
    tools, skipped, reply = Sandbox(environment=Boatyard).schemas, Counter(), server.script[0]
    server.script[0] = lambda body: reply(body) if body.get("tools") else completion("launch B-12")
    briefs = [Brief(tool, (Given("boat_id", How.STATED, ("B-12",)),), tools) for tool in tools[2:4]]
    writer = RequestWriter(endpoint_backend(server.options["endpoint"], "writer", None, 10), 0, skipped)
    assert {brief.tool["name"]: text for brief, text in writer.requests(briefs, 1).items()} == {
        "launch": "launch B-12"
    }
    assert skipped == {("request", "a model reads it as another call"): 2}


@pytest.mark.weights
def test_the_local_writer_needs_no_server():
    rows = list(read_examples(synth(environment=Boatyard, kinds=["direct"], count=6)))
    assert len(rows) == 6
    for row in rows:
        request, reply = row.conversation.messages[:2]
        if boat := reply.calls[0].arguments.get("boat_id"):  # some requests give an id by its number alone
            assert {boat, boat.removeprefix("B-")} & set(re.findall(r"(?:B-)?\d+", request.content.upper()))
    assert len({row.conversation.messages[1].calls[0].name for row in rows}) > 1
