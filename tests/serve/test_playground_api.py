import json
import queue
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from live_server import live_server
from playground_support import forecaster
from scripted_backend import ScriptedBackend

from needle.agent.catalogue import build_catalogue
from needle.serve import playground_runs
from needle.serve.playground_tools import MAX_PROBLEMS, check_tools, editable_text
from needle.training.data import read_examples

KEY = {"Authorization": "Bearer secret"}
RAN = []
RELEASE = threading.Event()


def divide(a: int, b: int):
    """Divide two numbers."""
    RAN.append((a, b))
    return {"quotient": a / b}


async def greet(name: str):
    return f"Hello, {name}"


def hang():
    RELEASE.wait()


TOOLS = build_catalogue([divide, greet, hang])
USER = {"role": "user", "content": "Halve 8."}
HALVE = {"name": "divide", "arguments": '{"a": 8, "b": 2}'}


@pytest.fixture(scope="module")
def url():
    with live_server(
        {"a": ScriptedBackend(forecaster)}, api_key="secret", tools=TOOLS, tool_timeout=1
    ) as url:
        yield url
    RELEASE.set()


def post(url, route, body, headers=KEY):
    return urllib3.request("POST", f"{url}/playground/api/{route}", json=body, headers=headers, timeout=120)


def row_of(url, **body):
    return post(url, "row", {"tools": list(TOOLS.schemas), "messages": [USER]} | body)


def test_the_page_and_all_that_it_imports_load_without_the_key(url):
    page = urllib3.request("GET", url)
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    unread, read = set(re.findall(r'"playground/static/(.+?)"', page.data.decode())), set()
    while unread:
        read.add(name := unread.pop())
        file = urllib3.request("GET", f"{url}/playground/static/{name}")
        assert file.status == 200
        assert name.endswith(".js") == file.headers["Content-Type"].startswith("text/javascript")
        unread |= set(re.findall(r'from "\./(.+?)"', file.data.decode())) - read
    assert "storage.js" in read
    assert urllib3.request("GET", f"{url}/playground/static/..%2Fapp.py").status == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [({}, 401), (KEY | {"Origin": "http://other.example"}, 403), (KEY | {"Host": "other.example"}, 403)],
)
def test_every_route_is_guarded(url, headers, status):
    RAN.clear()
    assert urllib3.request("GET", f"{url}/playground/api/examples", headers=headers).status == status
    assert [post(url, route, HALVE, headers).status for route in ("run", "row", "tools")] == [status] * 3
    assert RAN == []


def test_examples_begin_with_the_servers_tools_and_have_no_problems(url):
    reply = urllib3.request("GET", f"{url}/playground/api/examples", headers=KEY).json()
    assert reply["runnable"] == ["divide", "greet", "hang"]
    assert json.loads(reply["examples"][0]["tools"]) == list(TOOLS.schemas)
    assert [check_tools(example["tools"])["problems"] for example in reply["examples"]] == [[]] * 4


@pytest.mark.parametrize(
    ("name", "arguments", "status", "result"),
    [
        ("divide", '{"a": 8, "b": 2}', "ok", '{"quotient": 4.0}'),
        ("divide", '{"a": 8, "b": 0}', "error", '{"error": "division by zero"}'),
        ("greet", '{"name": "Zoë"}', "ok", "Hello, Zoë"),
        ("hang", "", "error", '{"error": "timed out: the tool did not return within 1 s"}'),
    ],
)
def test_a_run_gives_the_text_that_an_agent_would_send(url, name, arguments, status, result):
    reply = post(url, "run", {"name": name, "arguments": arguments}).json()
    assert (reply["status"], reply["result"]) == (status, result)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"name": "print", "arguments": "{}"}, "unknown tool: print"),
        ({"name": "divide", "arguments": '{"a": 8, "b": "2"}'}, "b: '2' is not of type 'integer'"),
        ({"name": "divide", "arguments": "{"}, "not valid JSON"),
        ({"name": "divide"}, "arguments: Field required"),
    ],
)
def test_a_bad_call_is_not_run(url, body, cause):
    RAN.clear()
    reply = post(url, "run", body)
    assert (reply.status, RAN) == (400, [])
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("tools", [None, build_catalogue(list(TOOLS.schemas))])
def test_nothing_runs_unless_the_server_was_given_functions(tools):
    with live_server({"a": ScriptedBackend(forecaster)}, tools=tools) as url:
        reply = post(url, "run", HALVE)
    assert (reply.status, reply.json()["error"]["code"]) == (403, "tools_disabled")


def test_tools_that_hang_are_limited_and_do_not_keep_the_server_from_stopping(monkeypatch):
    monkeypatch.setattr(playground_runs, "MAX_RUNNING_TOOLS", 1)
    threads, release = queue.Queue(), threading.Event()

    def wait():
        threads.put(threading.current_thread())
        release.wait()

    call = {"name": "wait", "arguments": ""}
    with ThreadPoolExecutor() as clients:
        try:
            with live_server(
                {"a": ScriptedBackend(forecaster)}, tools=build_catalogue([wait]), token="secret"
            ) as url:
                first = clients.submit(post, url, "run", call)
                assert threads.get(timeout=60).daemon
                assert post(url, "run", call).status == 429
            assert first.result().status == 503
        finally:
            release.set()


def test_requests_with_one_id_share_a_run_and_resuming_starts_none(url):
    RAN.clear()
    call = HALVE | {"id": "once"}
    assert post(url, "run", call | {"resume": True}).json()["error"]["code"] == "unknown_run"
    with ThreadPoolExecutor() as clients:
        replies = list(clients.map(lambda body: post(url, "run", body).json(), [call] * 4))
    assert replies == [post(url, "run", call | {"resume": True}).json()] * 4
    assert RAN == [(8, 2)]


def test_a_row_learns_only_its_last_turn(url):
    earlier = {"role": "assistant", "tool_calls": [{"id": "x", "function": HALVE}]}
    messages = [USER, earlier, {"role": "tool", "tool_call_id": "x", "content": "4"}]
    rows = [row_of(url, messages=messages, content=text).json() for text in ("Four.", "<tool_call>4")]
    (example,) = read_examples([json.loads(rows[1]["line"])])
    assert [m.content for m in example.conversation.messages if m.is_target] == ["<tool_call>4"]
    assert example.id == rows[0]["id"] == rows[1]["id"] != row_of(url).json()["id"]


def test_a_row_that_could_not_be_read_is_refused(url):
    error = row_of(url, calls=[HALVE, {"name": "divide", "arguments": '{"a": 1}'}]).json()["error"]
    assert error["param"] == "calls[1]" and "'b' is a required property" in error["message"]
    gone = {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "gone"}}]}
    assert "unknown tool: gone" in row_of(url, messages=[USER, gone, USER]).json()["error"]["message"]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[\r\n {"name": "a"} ,\r\n {"type": "function", "function": {"name": "b"}}\r\n]\r\n',
        '{"tools": [{"name": "a"}, {"name": "b", "inputSchema": {"type": "object"}}]}',
    ],
)
def test_pasted_tools_are_read_in_the_usual_forms(text):
    assert [tool["function"]["name"] for tool in json.loads(check_tools(text)["tools"])] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "place", "marked", "cause"),
    [
        ('[\n {"name": "a"}\n {"name": "b"}]', "Line 3", '{"name": "b"}]', "Expecting ',' delimiter"),
        ('[{"name": "a"},\n\n  {"name": "a"}]', "Line 3", '{"name": "a"}', "also named 'a'"),
        ('[{"name": "a,]"}, 3]', "Line 1, column 19", "3", "got 3"),
        ('\n{"mcpServers": {"a": {"command": "true"}}}', "Line 2", "", ""),
        ('\ufeff{"tools": [{"name": "a"},{"name": "a"}]}', "Line 1, column 27", '{"name": "a"}', "named"),
        ('{"jsonrpc": "2.0", "error": {"code": 1}}', "Line 1", "", "error reply"),
        ('"tools.py"', "Line 1", '"tools.py"', "must be JSON"),
        ("[" * 100_000, "Line 1", "", "nested too deeply"),
        (
            '[{"name": "a", "parameters": {"properties": {"\\ud800": {}}}}]',
            "Line 1, column 2",
            "",
            "not JSON",
        ),
    ],
    ids=range(9),
)
def test_a_problem_has_its_place(url, text, place, marked, cause):
    checked = post(url, "tools", {"text": text}).json()
    (problem,) = checked["problems"]
    assert (checked["tools"], problem["place"]) == ("", place)
    assert not marked or text[problem["start"] : problem["end"]] == marked
    assert cause in problem["message"]


def test_each_bad_tool_is_found_in_any_listing_and_layout():
    rng = random.Random(0)
    listings = [
        lambda tools: tools,
        lambda tools: {"jsonrpc": "2.0", "id": [1], "result": {"tools": tools}},
        lambda tools: [{"tools": tools[:2], "nextCursor": "x"}, {"tools": tools[2:]}],
        lambda tools: [{"functionDeclarations": tools}],
    ]
    for _ in range(40):
        tools = [
            {
                "name": f"t{number}",
                "description": rng.choice(['"], {', "é😀", "\n", ": ,"]),
                "parameters": {"properties": {"a": {"type": rng.choice(["string", "strung"])}}},
            }
            for number in range(rng.randrange(1, 8))
        ]
        text = json.dumps(rng.choice(listings)(tools), indent=rng.choice([None, 1]), ensure_ascii=False)
        checked = check_tools(text)
        marked = [json.loads(text[problem["start"] : problem["end"]]) for problem in checked["problems"]]
        assert (marked, checked["notice"]) == ([tool for tool in tools if "strung" in str(tool)], "")
    assert len(check_tools(json.dumps([{}] * 100))["problems"]) == MAX_PROBLEMS
    assert check_tools(" \n") == {"tools": "", "count": 0, "problems": [], "notice": ""}


def test_editable_text_is_the_same_json():
    value = [{"k" * 60: {}, "list": ["é" * 50, [], {"a": None}]}]
    assert json.loads(editable_text(value)) == value
