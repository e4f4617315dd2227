"""What the judge reads of a turn with calls: the ways to decline it, and the features of each.

Shapes: T output tokens, L recorded layers, D the hidden size.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.declines import Decline, limits_of
from needle.agent.choosing.support import value_places
from needle.agent.planning import is_mentioned

if TYPE_CHECKING:
    from needle.model.engine.generation import Token

TURN_STATES, ARGUMENT_STATES = 3, 2  # how many states of each layer the features hold
MEASURES = 4  # the last features, which come from the tokens' probabilities
_LEAST_PROBABILITY = 1e-4
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


class Written(NamedTuple):
    """A finished turn with valid calls."""

    conversation: Conversation  # before the turn
    calls: Sequence[dict[str, Any]]
    output: Sequence["Token"]
    states: np.ndarray  # [T, L, D]: those from which each token was predicted


class Ground(NamedTuple):
    """One way to decline a turn."""

    decline: Decline
    features: np.ndarray  # [states * L * D + MEASURES]


def grounds(written: Written, chat_format: ChatFormat) -> list[Ground]:
    """Only declines that the schema and the conversation do not contradict are offered.

    After a tool's result the request has been accepted, so only a value that is out of range is left.
    """
    states = written.states.astype(np.float32)
    states /= np.sqrt(np.square(states).mean(axis=-1, keepdims=True)) + 1e-6
    places, found = value_places(written.output, chat_format), []
    is_first = written.conversation.messages[-1].role == "user"
    if is_first:
        features = _turn_features(written.output, states, chat_format)
        found += [
            Ground(Decline("no_tool"), features),
            Ground(Decline("negated", written.calls[0]["name"]), features),
        ]
    for index, decline in _doubtful_arguments(written, is_first):
        if at := places.get((index, decline.parameter or "")):
            found.append(Ground(decline, _argument_features(written.output, states, at)))
    return found


def _doubtful_arguments(written: Written, is_first: bool) -> Iterator[tuple[int, Decline]]:
    """The arguments whose value nobody has stated, each with the index of its call."""
    conversation = written.conversation
    said = "\n".join([conversation.system or "", *(m.content for m in conversation.messages)])
    schemas = {tool["name"]: tool["parameters"] for tool in conversation.tools}
    for index, call in enumerate(written.calls):
        name, schema = call["name"], schemas[call["name"]]
        for key, value in call["arguments"].items():
            is_stated = is_mentioned(value, said)
            if not is_stated and limits_of(schema.get("properties", {}).get(key)):
                yield index, Decline("out_of_range", name, key)
            # A later call may be a guess at an earlier one's result, which a run asks for again.
            is_needed = is_first and index == 0 and key in schema.get("required", ())
            if is_needed and (not is_stated or _only_repeats(value, f"{name} {key}")):
                yield index, Decline("missing_value", name, key)


def _only_repeats(value: Any, names: str) -> bool:
    """In `play_podcast(title="podcast")`, the request has the word but gives no title."""
    words = {word.lower() for word in _WORD.findall(value)} if isinstance(value, str) else set()
    return bool(words) and words <= {word.lower() for word in _WORD.findall(names)}


def _turn_features(output: Sequence["Token"], states: np.ndarray, chat_format: ChatFormat) -> np.ndarray:
    """The states before the calls, over them and after them."""
    start = min(len(chat_format.tokens_before_call([token.id for token in output])), len(output) - 1)
    pooled = states[start], states[start:].mean(axis=0), states[-1]
    return _joined(pooled, output[start:])


def _argument_features(output: Sequence["Token"], states: np.ndarray, places: list[int]) -> np.ndarray:
    """The states while the value was being chosen, and once each of its tokens had been read."""
    after = np.minimum(np.add(places, 1), len(states) - 1)
    return _joined((states[places].mean(axis=0), states[after].mean(axis=0)), [output[at] for at in places])


def _joined(pooled: Sequence[np.ndarray], tokens: Sequence["Token"]) -> np.ndarray:
    probabilities = (
        tokens[0].probability,
        min(token.probability for token in tokens),
        math.prod(token.probability for token in tokens),
        min(1 - token.masked for token in tokens),
    )
    measures = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    return np.concatenate([np.ravel(pooled), measures], dtype=np.float32)
