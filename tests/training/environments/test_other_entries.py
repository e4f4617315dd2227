"""Exploration that picks another entry of a tool's result."""

import json

import numpy as np
import pytest

from needle.agent.backends.protocol import TurnOptions, TurnRequest
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.model.engine.request import allows
from needle.training.environments.branching import Attempt, Executed
from needle.training.environments.other_entries import another_entry, similar_values
from needle.training.environments.sampled_turn import SampledTurn

EVERY_TOKEN = np.full(13, 2**32 - 1, np.uint32)


@pytest.mark.parametrize(
    ("value", "result", "others"),
    [
        ("L-1", '[{"id": "L-1", "shelf": "B-2"}, {"id": "new", "shelf": "B-3"}]', ["new"]),
        ("7", '[{"id": 7, "year": 1999}, {"id": 12, "year": 2004}, {"id": 12}]', ["12"]),
        ("41", "#41 Printer 3b jams; #52 No sound", ["52"]),
        ("a1x", '{"a1x": "red, 0 left", "b22y": "blue, 14 left"}', ["b22y"]),
        ("a.txt", "a.txt\nnotes.md\nREADME", ["notes.md"]),
        ("4", "#41 and #52", []),
        ("(", "a ( b", []),
    ],
)
def test_similar_values(value, result, others):
    assert similar_values(value, result) == others


@pytest.fixture
def chat(tiny_weights):
    return load_chat_format(tiny_weights)


def attempt(chat, value, result, query="go", failed=False):
    """An episode of one turn, which passes `value` after a lookup has returned `result`."""
    messages = Message("user", query), Message("assistant", "", (Call("find", {}),)), Message("tool", result)
    call = {"name": "act", "arguments": {"a": value}}
    tokens = chat.tokenizer.encode(f"<tool_call>\n{json.dumps(call)}\n</tool_call>", continuation=True)
    turn = SampledTurn(
        TurnRequest(Conversation(messages=messages), TurnOptions()),
        {"function_calls": [call]},
        [],
        tuple(tokens),
        (0.0,) * len(tokens),
        (EVERY_TOKEN,) * len(tokens),
        1.0,
    )
    return Attempt([turn], [[Executed("act", failed)]])


@pytest.mark.parametrize("seed", range(20))
def test_a_model_that_is_sure_of_one_entry_reaches_each_of_the_others_once(chat, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.choice(130, 6, replace=False).tolist()  # some are the beginning of others
    values = [f"a-{number}" for number in numbers] if seed % 2 else numbers
    result = json.dumps([{"id": value, "count": 999} for value in values])
    attempts, untried = [attempt(chat, values[0], result)], [attempt(chat, v, result) for v in values[1:]]
    while untried:
        _, branch = another_entry(attempts, chat)
        at = branch.position
        fitting = [each for each in untried if each.turns[0].tokens[:at] == branch.turn.tokens[:at]]
        allowed = {token for token in range(410) if allows(branch.allowed, token)}
        assert allowed and allowed <= {each.turns[0].tokens[at] for each in fitting}
        attempts.append(next(each for each in fitting if each.turns[0].tokens[at] in allowed))
        untried.remove(attempts[-1])
    assert another_entry(attempts, chat) is None


def test_only_a_value_that_came_from_a_result_and_worked_is_varied(chat):
    assert another_entry([attempt(chat, 41, "41 52")], chat)
    assert not another_entry([attempt(chat, 41, "41 52", query="close 41")], chat)
    assert not another_entry([attempt(chat, 41, "41 52", failed=True)], chat)
    assert not another_entry([attempt(chat, 63, "41 52")], chat)
    assert not another_entry([attempt(chat, True, "true false")], chat)
