import json
import threading

import pytest
from chat_server import BREAK_OFF, HANG, TOOLS, Reply, chat_server, completion

from needle.agent.backends.endpoint import client
from needle.agent.backends.endpoint.backend import EndpointBackend
from needle.agent.backends.protocol import TurnOptions, TurnRequest
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.errors import NeedleError
from needle.model.engine.request import Sampling

ASKED = Conversation(tuple(TOOLS), (Message("user", "Where is order 7?"),))
TRACK = {"name": "track", "arguments": {"order_id": 7}}


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.delenv(client.KEY_VARIABLE, raising=False)
    monkeypatch.setattr(client, "sleep", lambda seconds: None)
    with chat_server() as server:
        server.url = server.options["endpoint"]
        yield server


def calling(arguments, name="track", finish_reason="tool_calls"):
    return completion(None, finish_reason, tool_calls=[{"function": {"name": name, "arguments": arguments}}])


def rejection(message, status=400, **fields):
    return Reply({"error": {"message": message, **fields}}, status)


VLLM = "'max_completion_tokens' is too large: 256. This model's maximum context length is 512 tokens"
OVERFLOWS = [
    rejection("Too long.", code="context_length_exceeded"),
    Reply({"object": "error", "message": VLLM, "type": "BadRequestError", "code": 400}, 400),
    rejection("The decoder prompt (length 900) is longer than the maximum model length of 512."),
    rejection("The input (900 tokens) is longer than the model's context length (512 tokens)."),
    rejection("the request exceeds the available context size", 500),
    rejection("Provider returned error", 200, code=400, metadata={"raw": "prompt is too long: 900 tokens"}),
]
UNPARSED = [
    rejection("Failed to parse input at pos 12: <tool_call>", 500, code=500, type="server_error"),
    Reply({"error": "failed to parse JSON: unexpected end of JSON input"}, 500),
    rejection("error parsing tool call: raw='{', err=unexpected end of JSON input", 500),
    rejection("XML syntax error on line 3: unexpected EOF", 500),
    rejection("Please adjust your prompt.", code="tool_use_failed"),
]


def ask(url, *conversations, options=TurnOptions(), **settings):  # noqa: B008
    backend = EndpointBackend(url, "theirs", **{"concurrency": 1} | settings)
    return [turn.response for turn in backend.generate(TurnRequest(each, options) for each in conversations)]


def test_a_request_has_only_the_fields_of_openai_s_api(mock):
    earlier = Message("assistant", "", (Call(**TRACK),), context_only=True)
    asked = Conversation(ASKED.tools, (*ASKED.messages, earlier, Message("tool", "lost")), "Be brief.")
    ask(mock.url, asked)
    function = {"name": "track", "arguments": '{"order_id": 7}'}
    assert mock.requests[0][2] == {
        "model": "theirs",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Where is order 7?"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "call00001", "type": "function", "function": function}],
            },
            {"role": "tool", "content": "lost", "tool_call_id": "call00001"},
        ],
        "max_tokens": 256,
        "temperature": 0,
        "tools": [{"type": "function", "function": TOOLS[0]}],
    }
    ask(mock.url, ASKED, options=TurnOptions(9, "track", Sampling(0.5, top_p=0.9), seed=3))
    assert {key: mock.requests[1][2].get(key) for key in ("tool_choice", "seed", "top_p", "top_k")} == {
        "tool_choice": {"type": "function", "function": {"name": "track"}},
        "seed": 3,
        "top_p": 0.9,
        "top_k": None,
    }


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (calling('{"order_id": 7}'), {"type": "call", "function_calls": [TRACK], "confidence": None}),
        (calling({"order_id": 7}, finish_reason="stop"), {"function_calls": [TRACK], "success": True}),
        (calling(""), {"error_code": "invalid_call", "rejected_calls": [TRACK | {"arguments": {}}]}),
        (calling("{}", "refund"), {"error_code": "invalid_call", "error": "unknown tool: refund"}),
        (calling('{"order_id": '), {"error_code": "malformed_call", "function_calls": []}),
        (calling('{"order_id": NaN}'), {"error_code": "malformed_call"}),
        (calling("[7]"), {"error_code": "malformed_call"}),
        (
            calling('{"order_id": 7}', finish_reason="length"),
            {"error_code": "truncated", "function_calls": []},
        ),
        (completion("Hi.", reasoning_content="Hm."), {"type": "respond", "text": "Hi.", "reasoning": "Hm."}),
        (completion(None, refusal="No."), {"text": "No.", "success": True}),
        (completion(None), {"text": "", "success": True}),
        (completion("", "content_filter"), {"error_code": "truncated"}),
        (completion("The order", "model_length"), {"error_code": "truncated"}),
        (completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), {"error_code": "malformed_call"}),
        *((reply, {"error_code": "context_overflow"}) for reply in OVERFLOWS),
        *((reply, {"error_code": "malformed_call"}) for reply in UNPARSED),
    ],
)
def test_what_the_model_wrote_is_judged_as_a_local_model_s_is(mock, reply, expected):
    mock.script = [reply]
    [response] = ask(mock.url, ASKED)
    assert {key: response[key] for key in expected} == expected and len(mock.requests) == 1


def test_passing_faults_are_retried(mock):
    mock.script = [429, 503, HANG, calling('{"order_id": 7}')]
    assert ask(mock.url, ASKED, timeout=0.5)[0]["function_calls"] == [TRACK]


@pytest.mark.parametrize(
    "failing",
    [
        *([500] * 6, [400], [413], [BREAK_OFF], [Reply("<html>")]),
        [rejection("The prompt was filtered.", code="content_filter")],
        [rejection("Failed to parse the body as JSON")],
        [rejection("Failed to parse tools: no name", 500)] * 6,
        [rejection("Prompt is too long for this minute's quota.", 429)] * 6,
    ],
)
def test_a_request_that_fails_alone_does_not_stop_the_others(mock, failing):
    mock.script = list(failing)
    assert [response["error_code"] for response in ask(mock.url, ASKED, ASKED)] == ["endpoint_error", None]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([401], r"HTTP 401 \(the key is read from NEEDLE_API_KEY\): refused Bearer \*\*\*"),
        ([404], "HTTP 404"),
        ([307], "HTTP 307"),
        ([rejection("No such model.", code="model_not_found")], "No such model"),
        ([rejection("Invalid model name.")] * 2, "HTTP 400: Invalid model name"),
        ([Reply("<html>")] * 2, "/v1/chat/completions: the reply is not a chat completion"),
        (["It works.", *[503] * 9], "HTTP 503"),
    ],
)
def test_a_fault_of_the_endpoint_stops_the_run(mock, monkeypatch, script, message):
    monkeypatch.setenv(client.KEY_VARIABLE, "test-key")
    mock.script = list(script)
    with pytest.raises(NeedleError, match=message):
        ask(mock.url, *[ASKED] * 20)
    assert len(mock.requests) == len(script)


def test_a_server_that_is_not_running_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(client, "sleep", lambda seconds: pytest.fail("it waited"))
    with chat_server() as server:
        url = server.options["endpoint"]
    with pytest.raises(NeedleError, match=f"no answer from {url}"):
        ask(url, ASKED)


def test_the_name_of_the_token_limit_is_learned_once(mock):
    mock.script = [rejection("Use 'max_completion_tokens' instead.", param="max_tokens")]
    assert all(response["success"] for response in ask(mock.url, ASKED, ASKED))
    assert [body.get("max_completion_tokens") for _, _, body in mock.requests] == [None, 256, 256]


def test_names_that_the_server_refuses_are_changed_there_and_back(mock):
    tools = tuple(TOOLS[0] | {"name": name} for name in ("orders.track", "orders_track"))

    def strict(body):
        names = [tool["function"]["name"] for tool in body["tools"]]
        return rejection("Bad name.") if "." in names[0] else calling('{"order_id": 7}', names[0])

    mock.script = [strict] * 3
    responses = ask(mock.url, *[Conversation(tools, ASKED.messages)] * 2)
    assert [response["function_calls"][0]["name"] for response in responses] == ["orders.track"] * 2


def test_a_name_that_the_model_made_up_does_not_get_its_episode_rejected(mock):
    mock.script = [
        lambda body: rejection("Bad name.") if "a.b" in json.dumps(body) else completion("No.")
    ] * 2
    earlier = Message("assistant", "", (Call("a.b", {}),)), Message("tool", "unknown tool")
    assert ask(mock.url, ASKED.extended(*earlier))[0]["text"] == "No."


def test_as_many_requests_run_at_once_as_were_asked_for(mock):
    together, read = threading.Barrier(3, timeout=30), []

    def wait_for_the_others(body):
        together.wait()
        return completion(body["messages"][0]["content"])

    def requests():
        for number in range(9):
            read.append(number)
            yield TurnRequest(Conversation((), (Message("user", str(number)),)), TurnOptions(), number)

    mock.script = [wait_for_the_others] * 9
    for answered, turn in enumerate(EndpointBackend(mock.url, "theirs", concurrency=3).generate(requests())):
        assert turn.response["text"] == str(turn.request.sender) and len(read) <= answered + 3
    assert answered == 8


def test_only_the_named_key_is_sent_and_none_is_kept(mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-key")
    ask(mock.url, ASKED)
    monkeypatch.setenv(client.KEY_VARIABLE, "usual-key")
    mock.script = [rejection("another-key and query-token are wrong")]
    url = f"{mock.url}?token=query-token"
    [response] = ask(url, ASKED, api_key_env="OPENAI_API_KEY")
    assert [key for _, key, _ in mock.requests[:2]] == [None, "Bearer another-key"]
    assert mock.requests[1][0] == "/v1/chat/completions?token=query-token"
    assert response["error"].endswith("/v1/chat/completions answered HTTP 400: *** and *** are wrong")
    assert "token" not in json.dumps(EndpointBackend(url, "theirs").identity)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key_env": "sk-the-key-itself"}, "must be the name of an environment variable"),
        ({"concurrency": 65}, "from 1 to 64"),
        ({"model": ""}, "needs the name of a model"),
        ({"endpoint": "http://me:sk-word@127.0.0.1/v1"}, "holds credentials"),
        ({"endpoint": "127.0.0.1/v1?key=sk-word"}, "must be an http"),
    ],
)
def test_bad_settings_are_not_quoted(settings, message):
    with pytest.raises(NeedleError, match=message) as raised:
        EndpointBackend(**{"endpoint": "http://127.0.0.1/v1", "model": "theirs"} | settings)
    assert "sk-" not in str(raised.value)


def test_a_key_that_would_travel_unencrypted_gets_a_warning(monkeypatch):
    monkeypatch.setenv(client.KEY_VARIABLE, "test-key")
    with pytest.warns(UserWarning, match="unencrypted"):
        EndpointBackend("http://models.invalid/v1", "theirs")  # nothing is sent
