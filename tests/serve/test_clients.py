"""The real `openai` client and pydantic-ai, against a real server with a tiny model."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import openai
import pydantic_ai
import pytest
from live_server import live_server
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.catalogue import build_catalogue
from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.support import Support
from needle.agent.retrieval import Selector
from needle.model.engine.request import Sampling


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties]}
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def written(name, /, **arguments):
    return TOOL_CALL_JSON.write_call(Call(name, arguments))


def choosing(name):
    return {"type": "function", "function": {"name": name}}


TOOLS = [tool("get_weather", city={"type": "string"}), tool("auto", on={"type": "boolean"})]
ASK = [{"role": "user", "content": "What is the weather?"}]
TWO_CALLS = f"{written('get_weather', city='Tromsø')}\n{written('auto', on=True)}"


class Verdict(BaseModel):
    sky: Literal["clear", "grey"]
    warm: bool


@pytest.fixture(scope="module")
def url(tiny_weights):
    wary = LocalBackend(tiny_weights)
    wary.model = replace(wary.model, least_support=Support(2, 0, 0))
    with live_server({"tiny": LocalBackend(tiny_weights), "org/wary": wary}) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def complete(request, client):
    """The client builds its objects without checking them, so they are checked against its types here."""

    def complete(messages=ASK, model="tiny", **fields):
        fields |= {"model": model, "messages": messages}
        if request.param == "whole":
            return ChatCompletion.model_validate(client.chat.completions.create(**fields).to_dict())
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        extras = {}
        for chunk in client.chat.completions.create(
            **fields, stream=True, stream_options={"include_usage": True}
        ):
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict()))
            extras |= {choice.index: choice.needle for choice in chunk.choices if choice.finish_reason}
        for choice in state.current_completion_snapshot.choices:
            choice.needle = extras[choice.index]
        return state.current_completion_snapshot

    return complete


def calls(completion):
    made = completion.choices[0].message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in made]


def test_models_are_listed_and_found_by_name(client):
    assert [model.id for model in client.models.list()] == ["tiny", "org/wary"]
    assert client.models.retrieve("org/wary").id == "org/wary"
    with pytest.raises(openai.NotFoundError, match="'tiny', 'org/wary'"):
        client.models.retrieve("other")


def test_a_whole_tool_loop(complete, dictate):
    dictate(f"One moment.\n{TWO_CALLS}", "It is 4 °C.")
    first = complete(tools=TOOLS)
    [choice] = first.choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "One moment.")
    assert calls(first) == [("get_weather", {"city": "Tromsø"}), ("auto", {"on": True})]
    assert len(choice.needle["call_confidences"]) == 2
    weather, switch = choice.message.tool_calls
    results = [
        {"role": "tool", "tool_call_id": switch.id, "content": "switched"},
        {"role": "tool", "tool_call_id": weather.id, "content": [{"type": "text", "text": "4 degrees"}]},
    ]
    messages = [*ASK, choice.message.to_dict(), *results]
    [last] = complete(messages, tools=TOOLS, extra_body={"needle": {"return_prompt": True}}).choices
    assert (last.finish_reason, last.message.content, last.message.tool_calls) == (
        "stop",
        "It is 4 °C.",
        None,
    )
    assert f"{TWO_CALLS}<|end|><|role|>tool\n4 degrees<|end|><|role|>tool\nswitched" in last.needle["prompt"]


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"tool_choice": "required"}, ["get_weather", "auto"]),
        ({"parallel_tool_calls": False}, ["get_weather"]),
        ({"tool_choice": "none", "max_tokens": 9}, []),
        ({"tool_choice": choosing("auto")}, ["auto"]),
        ({"tool_choice": choosing("get_weather")}, ["get_weather"]),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "auto", "tools": [choosing("auto")]},
                }
            },
            ["auto"],
        ),
    ],
)
def test_each_form_of_tool_choice(client, dictate, fields, names):
    dictate(TWO_CALLS)
    completion = client.chat.completions.create(model="tiny", messages=ASK, tools=TOOLS, **fields)
    assert [name for name, _ in calls(completion)] == names
    assert completion.choices[0].needle["shown_tools"] == ["get_weather", "auto"]


def test_a_withdrawn_call_is_only_an_extra_field(complete, dictate):
    dictate(written("auto", on=True), "I cannot.")
    [choice] = complete(model="org/wary", tools=TOOLS).choices
    assert (choice.message.content, choice.message.tool_calls) == ("I cannot.", None)
    assert choice.needle["withdrawn_calls"] == [{"name": "auto", "arguments": {"on": True}}]
    assert "unsure" in choice.needle["refusal_reason"]


def test_an_invalid_or_unfinished_call_is_never_offered(complete, dictate):
    dictate(written("book", day="2025-02-29"), f"Wait.{TWO_CALLS}")
    [invalid] = complete(tools=[tool("book", day={"type": "string", "format": "date"})]).choices
    assert (invalid.message.tool_calls, invalid.needle["error_code"]) == (None, "invalid_call")
    assert invalid.needle["rejected_calls"][0]["name"] == "book"
    completion = complete(tools=TOOLS, max_completion_tokens=12)
    [cut] = completion.choices
    assert (cut.finish_reason, cut.message.content, cut.message.tool_calls) == ("length", "Wait.", None)
    assert "<tool_call>" in cut.needle["raw_text"] and completion.usage.completion_tokens == 12


def test_stop_logprobs_and_usage(complete, dictate, tiny_weights):
    dictate("Rome é\u2028nice. END and more")
    completion = complete(
        stop="END", logprobs=True, top_logprobs=2, extra_body={"needle": {"return_prompt": True}}
    )
    [choice], usage = completion.choices, completion.usage
    assert (choice.message.content, choice.finish_reason) == ("Rome é\u2028nice. ", "stop")
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == "Rome é\u2028nice. END"
    assert all(len(token.top_logprobs) == 2 and token.logprob < 0 for token in tokens)
    assert usage.prompt_tokens == LocalBackend(tiny_weights).count_tokens(choice.needle["prompt"])
    assert (usage.completion_tokens, usage.total_tokens) == (len(tokens), usage.prompt_tokens + len(tokens))


def test_a_seed_repeats_a_sample_and_choices_differ(complete):
    def texts(**fields):
        completion = complete(temperature=1.5, top_p=0.99, max_tokens=6, **fields)
        return [choice.message.content for choice in completion.choices]

    assert texts(seed=5) == texts(seed=5) != texts(seed=6)
    assert texts() != texts()
    assert len(set(texts(seed=5, n=3))) == 3


def test_the_client_parses_a_structured_answer(client):
    completion = client.chat.completions.parse(
        model="tiny", messages=ASK, response_format=Verdict, extra_body={"needle": {"return_prompt": True}}
    )
    assert isinstance(completion.choices[0].message.parsed, Verdict)
    assert '"enum": ["clear", "grey"]' in completion.choices[0].needle["prompt"]


def test_a_prompt_that_is_too_long_is_a_400(complete):
    with pytest.raises(openai.BadRequestError) as caught:
        complete([{"role": "user", "content": "word " * 5000}])
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


@pytest.mark.parametrize("limit", [{"max_tokens": 16_384}, {"max_completion_tokens": 10**30}])
def test_a_limit_beyond_the_context_is_only_an_upper_bound(complete, dictate, limit):
    dictate("Sunny.")
    [choice] = complete(**limit).choices
    assert (choice.message.content, choice.finish_reason) == ("Sunny.", "stop")


def test_sixteen_at_once_get_what_evaluation_gives_each_alone(client, tiny_weights):
    tools = [tool("pick", x={"enum": [*"bdfjkq"]})]
    queries = [f"pick {number}" for number in range(16)]

    def served(query):
        messages = [{"role": "user", "content": query}]
        fields = {"tools": tools, "tool_choice": choosing("pick"), "temperature": 2, "seed": 3}
        [(_, arguments)] = calls(client.chat.completions.create(model="tiny", messages=messages, **fields))
        return arguments

    def alone(query):
        conversation = Conversation(build_catalogue(tools).schemas, (Message("user", query),))
        options = TurnOptions(tool_choice="pick", one_call=True, sampling=Sampling(2), seed=3)
        [(_, response)] = respond_all(LocalBackend(tiny_weights), Selector(), [conversation], options)
        return response["function_calls"][0]["arguments"]

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(served, queries))
    assert together == list(map(alone, queries))
    assert len(set(map(str, together))) > 3


@pytest.mark.parametrize("streamed", [False, True])
def test_pydantic_ai_runs_a_tool_and_reads_a_typed_answer(url, dictate, streamed):
    dictate(written("get_weather", city="Rome"), '{"sky": "grey", "warm": true}')
    asked = []

    def get_weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "grey and 25 degrees"

    async def run():
        async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
            model = OpenAIChatModel("tiny", provider=OpenAIProvider(openai_client=client))
            agent = pydantic_ai.Agent(
                model,
                instructions="Be brief.",
                tools=[get_weather],
                output_type=pydantic_ai.NativeOutput(Verdict),
            )
            if not streamed:
                return (await agent.run("Rome?")).output
            async with agent.run_stream("Rome?") as result:
                return await result.get_output()

    assert (asyncio.run(run()), asked) == (Verdict(sky="grey", warm=True), ["Rome"])
