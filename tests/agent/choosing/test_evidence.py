"""The judge is offered only the declines that the schema and the conversation leave possible."""

import numpy as np
import pytest

from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.declines import Decline, decline_text
from needle.agent.choosing.evidence import Written, grounds
from needle.model.engine.generation import Token

KILN = {
    "name": "fire_kiln",
    "parameters": {
        "properties": {
            "kiln": {"type": "string"},
            "degrees": {"type": "integer", "minimum": 600, "maximum": 1300},
            "glaze": {"anyOf": [{"enum": ["ash", "salt"]}, {"type": "null"}]},
            "note": {"type": "string"},
        },
        "required": ["kiln", "degrees"],
    },
}
FIRING = {"kiln": "Bertha", "degrees": 900}


def offered(chat_format, messages, *arguments):
    calls = [Call("fire_kiln", each) for each in arguments]
    ids = []
    for call in calls:
        body = TOOL_CALL_JSON.write_call(call).removeprefix("<tool_call>").removesuffix("</tool_call>")
        ids += [chat_format.opening, *chat_format.tokenizer.encode(body, continuation=True)]
        ids.append(chat_format.tokenizer.control_tokens["</tool_call>"])
    states = np.random.default_rng(0).normal(size=(len(ids), 2, 8))
    conversation = Conversation((KILN,), tuple(messages))
    written = Written(conversation, [call.to_dict() for call in calls], list(map(Token, ids)), states)
    return [ground.decline for ground in grounds(written, chat_format)]


@pytest.mark.parametrize(
    ("query", "arguments", "expected"),
    [
        ("fire bertha at 900", [FIRING], []),
        ("fire Bertha at 9000", [FIRING], ["out_of_range degrees", "missing_value degrees"]),
        ("fire at 900", [FIRING], ["missing_value kiln"]),
        ("fire the kiln at 900", [FIRING | {"kiln": "kiln"}], ["missing_value kiln"]),
        ("fire Bertha at 900 with tin", [FIRING | {"glaze": "ash"}], ["out_of_range glaze"]),
        ("fire Bertha at 900 with a wash", [FIRING | {"glaze": "ash"}], ["out_of_range glaze"]),
        ("fire Bertha at 900 with ashes", [FIRING | {"glaze": "ash"}], []),
        ("fire Bertha at 900 with ash", [FIRING | {"glaze": "ash", "note": "invented"}], []),
        ("fire Bertha at 900 and another", [FIRING, FIRING | {"kiln": "Olga"}], []),
    ],
)
def test_a_stated_value_is_never_called_missing_or_out_of_range(tiny_weights, query, arguments, expected):
    no_tool, negated, *others = offered(load_chat_format(tiny_weights), [Message("user", query)], *arguments)
    assert (no_tool, negated) == (Decline("no_tool"), Decline("negated", "fire_kiln"))
    assert [f"{decline.reason} {decline.parameter}" for decline in others] == expected


def test_after_a_result_only_the_range_is_judged(tiny_weights):
    messages = [
        Message("user", "fire the big one at 9000"),
        Message("assistant", calls=(Call("list_kilns", {}),)),
        Message("tool", "[]"),
    ]
    declines = offered(load_chat_format(tiny_weights), messages, FIRING)
    assert declines == [Decline("out_of_range", "fire_kiln", "degrees")]


@pytest.mark.parametrize(
    ("reason", "parameter", "ending"),
    [
        ("out_of_range", "degrees", "degrees must be at least 600 and at most 1300."),
        ("out_of_range", "glaze", "glaze must be one of ash, salt."),
        ("missing_value", "kiln", "a value for kiln. What should it be?"),
        ("missing_value", "degrees", "a value for degrees. It must be at least 600 and at most 1300."),
    ],
)
def test_the_words_come_from_the_schema(reason, parameter, ending):
    assert decline_text(Decline(reason, "fire_kiln", parameter), [KILN]).endswith(ending)
