"""Draws a random value that can replace an argument's value in both the schema and the sentence."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from random import Random

from needle.agent.chat.conversation import Conversation
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import ArgumentValue, Value, argument_values, is_number
from needle.training.synthesis.mentions import WordContext, after, is_plural, mentions, word_context, written

CODE = re.compile(r"([A-Za-z]*[-_]?)(\d{2,})([A-Za-z]?)")
_CALENDAR = {"year", "month", "day", "hour", "minute", "age", "percent", "percentage"}
_NARROW_RANGE = 100
# With fewer mentions of a parameter than this, the rows do not show which contexts a word fits.
_MENTIONS_TO_JUDGE = 10


class ObservedValues:
    """The values that a data set gives each parameter, and the contexts in which users write them."""

    def __init__(self, conversations: Iterable[Conversation]) -> None:
        contexts: dict[str, dict[Value, list[WordContext]]] = defaultdict(dict)
        for conversation in conversations:
            said = user_text(conversation)
            for argument in argument_values(conversation):
                if found := mentions(argument.value, said):
                    contexts[argument.parameter].setdefault(argument.value, []).extend(
                        map(word_context, found)
                    )
        self._contexts = contexts
        self._values = {parameter: list(seen) for parameter, seen in contexts.items()}

    def draw(self, argument: ArgumentValue, places: list[re.Match[str]], rng: Random) -> Value | None:
        """A new value for an argument that is mentioned at `places`. The caller checks it by the schema."""
        old, schema = argument.value, argument.schema
        known = self._values.get(argument.parameter, [old])
        if not isinstance(old, str):
            new = rng.choice(schema.get("enum") or [_number(argument, known, rng)])
            return new if is_number(new) and all(agrees(old, new, place) for place in places) else None
        if "enum" not in schema and (code := CODE.fullmatch(old)):
            return code[1] + "".join(rng.choices("0123456789", k=len(code[2]))) + code[3]
        new = rng.choice(schema.get("enum", known))
        if not isinstance(new, str) or not new.strip() or is_plural(new) != is_plural(old):
            return None
        if "enum" not in schema:
            return new
        return new if "_" not in new and all(self._suits(argument, new, place) for place in places) else None

    def _suits(self, argument: ArgumentValue, member: str, place: re.Match[str]) -> bool:
        seen = self._contexts[argument.parameter]
        if member in seen and sum(map(len, seen.values())) >= _MENTIONS_TO_JUDGE:
            return word_context(place) in seen[member]
        return not word_context(place).is_proper or member[0].isupper()


def user_text(conversation: Conversation) -> str:
    return "\n".join(message.content for message in conversation.messages if message.role == "user")


def agrees(old: Value, new: Value, place: re.Match[str]) -> bool:
    """Whether the words after a number also suit the new one: not "7 day", "1 days" or "19 am"."""
    if re.match(r" ?(a\.?m|p\.?m|o'clock)\b", after(place), re.IGNORECASE):
        return False
    return (old == 1) == (new == 1) or not re.match(r" (?!(kg|km|cm|mm|ml)\b)[^\W\d]", after(place))


def bounds(schema: Schema) -> tuple[float, float]:
    """A schema's lower and upper bound, whether inclusive or exclusive."""
    return (
        max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf)),
        min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf)),
    )


def _number(argument: ArgumentValue, known: list[Value], rng: Random) -> Value:
    old, (low, high) = argument.value, bounds(argument.schema)
    text = written(old).removeprefix("-")
    has_unstated_range = _CALENDAR.intersection(argument.words) or re.search(
        r"\d", str(argument.schema.get("description", ""))
    )
    if (
        "e" in text
        or (0 < float(text) < 1 and high == math.inf)
        or len(text) > 15
        or (has_unstated_range and math.inf in (-low, high))
    ):
        return rng.choice(known)
    whole, _, fraction = text.partition(".")
    spread = 2 if argument.is_identifier else 1
    digits = rng.randint(max(1 + 2 * argument.is_identifier, len(whole) - spread), len(whole) + spread)
    least, most = 10.0 ** (digits - 1), 10.0**digits - 1
    # A page count of 3,000 is valid, but absurd.
    if not argument.is_identifier and high - low > _NARROW_RANGE:
        least, most = float(text) / 3, float(text) * 3
    if text != written(old):
        least, most = -most, -least
    start, stop = max(low, least), min(high, most)
    if start >= stop and math.inf not in (-low, high):
        start, stop = low, high
    new = rng.uniform(start, stop)
    if step := argument.schema.get("multipleOf"):
        new = round(round(new / step) * step, 10)
    else:
        new = round(new, len(fraction))
    return int(new) if new == int(new) else new
