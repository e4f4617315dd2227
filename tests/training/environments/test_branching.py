"""Sampling by walking the tree of known turns, and the choice of where to explore."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from needle.agent.backends.protocol import TurnOptions, TurnRequest
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Conversation
from needle.model.engine.request import allows
from needle.training.environments.branching import Attempt, Executed, draw, most_promising
from needle.training.environments.sampled_turn import Branch, SampledTurn

EVERY_TOKEN = np.full(13, 2**32 - 1, np.uint32)
REQUEST = TurnRequest(Conversation(), TurnOptions())


def turn(tokens, probabilities, call_probability=1.0):
    logs = tuple(map(math.log, probabilities))
    return SampledTurn(
        REQUEST, {"function_calls": []}, [], tuple(tokens), logs, (EVERY_TOKEN,) * len(logs), call_probability
    )


def test_known_turns_and_branches_are_drawn_with_the_models_probabilities():
    known = [turn([1, 2], [0.6, 0.5]), turn([1, 3], [0.6, 0.25]), turn([4], [0.3])]
    rng = np.random.default_rng(0)
    draws = [draw(known, rng) for _ in range(2000)]
    counts = Counter(each.position if isinstance(each, Branch) else each.tokens for each in draws)
    expected = {(1, 2): 0.3, (1, 3): 0.15, (4,): 0.3, 0: 0.1, 1: 0.15}
    assert {key: count / len(draws) for key, count in counts.items()} == pytest.approx(expected, abs=0.03)
    late = next(each for each in draws if isinstance(each, Branch) and each.position == 1)
    assert [allows(late.allowed, token) for token in (1, 2, 3, 4)] == [True, False, False, True]
    assert late.probability == pytest.approx(0.25)


def call_turn(chat, digit, request=REQUEST):
    """A call whose tool is nearly certain and whose value is not, with the positions of the two."""
    head, middle, value, tail = (
        chat.tokenizer.encode(text, continuation=True)
        for text in ('<tool_call>\n{"name": "', 'add", "arguments": {"a": ', digit, "}}\n</tool_call>")
    )
    chances = [1] * len(head) + [0.995] + [1] * (len(middle) - 1) + [0.1] + [1] * len(tail)
    return (
        replace(turn(head + middle + value + tail, chances), request=request),
        len(head),
        len(head + middle),
    )


@pytest.mark.parametrize("failed", [False, True])
def test_another_tool_is_tried_once_guessed_values_keep_failing(tiny_weights, failed):
    chat = load_chat_format(tiny_weights)
    attempts = [Attempt([call_turn(chat, digit)[0]], [[Executed("add", failed)]]) for digit in "123"]
    _, tool, value = call_turn(chat, "1")
    assert most_promising(attempts, chat, True)[1].position == (tool if failed else value)


def test_the_last_call_that_worked_is_varied_first(tiny_weights):
    chat = load_chat_format(tiny_weights)
    first, _, value = call_turn(chat, "1")
    second = call_turn(chat, "2", replace(REQUEST, conversation=Conversation(system="later")))[0]
    attempt = Attempt([first, second], [[Executed("find", False)], [Executed("act", False)]])
    path, branch = most_promising([attempt], chat, True)
    assert (path, branch.turn, branch.position) == ([first], second, value)


def test_a_refusal_branches_into_a_call_and_not_into_other_words(tiny_weights):
    chat = load_chat_format(tiny_weights)
    refusal = turn(chat.tokenizer.encode("No", continuation=True)[:1], [0.4], call_probability=1e-4)
    path, branch = most_promising([Attempt([refusal], [[]])], chat, True)
    assert not path and [token for token in range(410) if allows(branch.allowed, token)] == [chat.opening]
    assert most_promising([Attempt([refusal], [[]])], chat, False)[1].probability == pytest.approx(0.6)
    assert most_promising([Attempt([turn([chat.opening], [1])], [[]])], chat, True) is None
