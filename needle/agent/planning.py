"""Keep a run from executing arguments that the model could only have guessed.

Asked to add 3 and 5 and double the result, a small model writes `add(3, 5)` and `multiply(2, 3)` in one
turn. If it may write only one call at a time, it gets the numbers right but forgets the rest of a list.
So a turn with several calls is taken as a plan.

Calls run together while their values can be traced to what has been said. The others are
held back, and the model writes each again once it has seen the results before it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from needle.agent.chat.conversation import Call, Message
from needle.agent.stated_numbers import stated_numbers


@dataclass(frozen=True)
class PlannedCall:
    call: Call
    confidence: float | None  # another program's endpoint gives none


@dataclass
class Plan:
    held: list[PlannedCall] = field(default_factory=list)

    def release(self, written: list[PlannedCall], messages: Sequence[Message]) -> list[PlannedCall]:
        """Of the calls just `written` after `messages` and those held before, the ones to run now."""
        start = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
        done = [call for message in messages[start:] for call in message.calls]
        if self.held:
            # If the model only repeats calls that have already run, its original plan is the better guess.
            fresh = [planned for planned in written if planned.call not in done]
            written = fresh + self.held[len(fresh) :]
        said = "\n".join(message.content for message in messages[start:] if message.role != "assistant")
        count = 1
        while count < len(written):
            earlier = done + [planned.call for planned in written[:count]]
            if not _is_traceable(written[count].call, earlier, said):
                break
            count += 1
        self.held = written[count:]
        return written[:count]


def is_mentioned(argument: Any, text: str) -> bool:
    """Whether `text` has every string and number in `argument`, in any case."""
    folded = text.casefold()
    return all(_without_mention(value, folded) and _begins_word(value, folded) for value in _values(argument))


def _begins_word(value: str | float, text: str) -> bool:
    """The word "tired" does not mention red, but "kitchens" mentions a kitchen. Only Latin is checked."""
    if not (isinstance(value, str) and "a" <= value[0] <= "z"):
        return True
    return bool(re.search("(?<![a-z])" + re.escape(value), text))


def _is_traceable(call: Call, earlier: list[Call], said: str) -> bool:
    """Whether each value of `call` has a mention in `said` that the `earlier` calls have not used up."""
    unused = said.casefold()
    taken = [value for other in earlier for value in _values(other.arguments)]
    for value in sorted(taken, key=lambda value: -len(str(value))):  # a phrase before the numbers inside it
        unused = _without_mention(value, unused) or unused
    for name, argument in call.arguments.items():
        # One unit or date may serve a whole list. A repeated number is more often a guess at a result.
        repeated = any(other.name == call.name and other.arguments.get(name) == argument for other in earlier)
        if repeated and isinstance(argument, str | bool):
            continue
        for value in _values(argument):
            if not (unused := _without_mention(value, unused)):
                return False
    return True


def _without_mention(value: str | float, text: str) -> str:
    """`text` with the first mention of `value` blanked out, or "" if it has none."""
    if isinstance(value, str):
        # Digits at either end must not be part of a longer number.
        before, after = (r"(?<!\d)" * value[0].isdigit(), r"(?!\d)" * value[-1].isdigit())
        spans = (match.span() for match in re.finditer(before + re.escape(value) + after, text))
    else:
        spans = (span for number, span in stated_numbers(text) if number == value)
    return next((f"{text[:start]}\0{text[end:]}" for start, end in spans), "")


def _values(argument: Any) -> Iterator[str | float]:
    if isinstance(argument, dict | list) and argument:
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from _values(item)
    elif type(argument) in (int, float) and abs(argument) < 1e300:
        yield float(abs(argument))
    elif argument != {}:
        yield argument.casefold() if argument and isinstance(argument, str) else json.dumps(argument)
