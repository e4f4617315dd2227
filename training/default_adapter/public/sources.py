"""Reads each public source into its two parts, and drops what cannot be labelled reliably."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from needle.agent.chat.conversation import Conversation, Message
from needle.errors import DataError
from needle.training.data import read_examples
from needle.training.data.arrow_nulls import Schema
from needle.training.default_adapter.public import spoken
from needle.training.default_adapter.public.labelled import (
    DEVELOPMENT,
    Decline,
    Labelled,
    alike_in,
    distinct_tools,
    gist,
    is_stated,
    part_of,
    tool_gist,
    unrelated_tools,
)
from needle.training.synthesis.english import capitalised

FILES = {
    "home_commands": "home_commands.jsonl",
    "slurp": "slurp.jsonl",
    "snips": "snips.jsonl",
    "clinc": "clinc_irrelevant.jsonl",
    "toolalpaca": "toolalpaca.jsonl",
    "callnavi": "callnavi.jsonl",
    "tooltalk": "tooltalk_multiturn.jsonl",
}

_REFUSALS = ("None of my tools covers that.", "I have no tool that fits this request.")
_TOOL_SHARE = 0.45  # of tools that go to development
_SMALL_SOURCE_SHARE = 0.7  # of ToolAlpaca's APIs and ToolTalk's conversations
_HOME_GROUPS = (
    "start_timer add_time resume_timer",
    "cancel_timer cancel_all_timers pause_timer",
    "pause mute",
    "resume unmute",
    "set_volume mute unmute",
    "set_brightness set_fan_speed set_temperature",
    "get_temperature get_weather",
    "get_date get_time",
    "start_mowing vacuum",
)
_TOOLTALK_GROUPS = (
    "AddAlarm AddReminder CreateEvent",
    "DeleteAlarm DeleteReminder DeleteEvent CompleteReminder ModifyEvent",
    "FindAlarms GetReminders QueryCalendar",
    "SendEmail SendMessage SearchInbox SearchMessages QueryUser",
    "CurrentWeather ForecastWeather HistoricWeather",
    "UserLogin RegisterUser ChangePassword ResetPassword SendVerificationCode UpdateAccountInformation",
    "GetAccountInformation QueryUser DeleteAccount LogoutUser",
)
# ToolAlpaca's labels use these tools interchangeably, and fill this parameter with any adjective.
_TOOLALPACA_UNRELIABLE = {"jokes_search_get", "jokes_random_category_get", "type"}


class Sources:
    def __init__(self, folder: Path):
        if missing := [file for file in FILES.values() if not (folder / file).is_file()]:
            raise DataError(f"{folder}: there is no {', '.join(missing)}; see docs/development-sets.md")
        self._rows = {
            name: [row.conversation for row in read_examples(folder / file)] for name, file in FILES.items()
        }
        self._home_tools = {tool["name"] for tool in distinct_tools(self._rows["home_commands"])}

    def part(self, source: str, part: str) -> list[Labelled]:
        return list(getattr(self, f"_{source}")(self._rows[source], part))

    def spare_tools(self, part: str) -> list[Schema]:
        """Tools on many subjects that no request needs. They serve as distractors."""
        return [tool for tool in distinct_tools(self._rows["clinc"]) if self._is_in(tool, part)]

    def _is_in(self, tool: Schema, part: str) -> bool:
        name = tool["name"]
        return part == (DEVELOPMENT if name in self._home_tools else part_of(name, _TOOL_SHARE))

    def _home_commands(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        for row in rows if part == DEVELOPMENT else ():
            names = [call.name for call in row.messages[1].calls]
            yield Labelled(row, frozenset().union(*(alike_in(_HOME_GROUPS, name) for name in names)))

    def _slurp(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        return self._with_catalogues(list(spoken.reliable_commands(rows, spoken.SLURP)), part)

    def _snips(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        return self._with_catalogues(list(spoken.reliable_commands(rows, spoken.SNIPS)), part)

    def _callnavi(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        """Its rows with several calls list dependent calls as if they were parallel, so they are dropped."""
        tools, items = distinct_tools(rows), []
        for row in rows:
            query, calls = row.messages[0].content, row.messages[1].calls
            if (
                len(calls) == 1
                and is_stated(calls[0].arguments, query)
                and not re.match(r"How (can|do) I", query)
            ):
                needed = [tool for tool in row.tools if tool["name"] == calls[0].name]
                alike = frozenset(tool["name"] for tool in tools if tool_gist(tool) & tool_gist(needed[0]))
                items.append(Labelled(row, alike).with_tools(needed))
        return self._with_catalogues(items, part)

    def _with_catalogues(self, items: Sequence[Labelled], part: str) -> Iterator[Labelled]:
        """The requests whose one tool is in the part, each with other tools of that part beside it."""
        items = [item for item in items if self._is_in(item.conversation.tools[0], part)]
        own, spare = distinct_tools(item.conversation for item in items), self.spare_tools(part)
        for item in items:
            rng, [needed] = Random(item.query), item.conversation.tools
            others = [tool for tool in own if tool["name"] not in item.alike | {needed["name"]}]
            item = item.with_tools([needed, *rng.sample(others, min(len(others), rng.randint(0, 3)))])
            tools = [*item.conversation.tools, *unrelated_tools(item, spare, rng.choice((0, 0, 1, 2)), rng)]
            yield item.with_tools(rng.sample(tools, len(tools)))

    def _clinc(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        for row in rows:
            query, rng = row.messages[0].content, Random(row.messages[0].content)
            about = gist(query)
            tools = [
                tool for tool in row.tools if self._is_in(tool, part) and about.isdisjoint(tool_gist(tool))
            ]
            if tools and len(query.split()) > 2 and part == part_of(sorted(about), _TOOL_SHARE):
                # The source is all lower case, which a model would otherwise take as the sign to decline.
                query = re.sub(r"\bi\b", "I", capitalised(query)) if rng.random() < 0.5 else query
                messages = Message("user", query), Message("assistant", rng.choice(_REFUSALS))
                yield Labelled(Conversation(tuple(tools), messages), decline=Decline("no_tool"))

    def _toolalpaca(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        for row in rows:
            query, calls = row.messages[0].content, row.messages[1].calls
            tools = [
                tool for tool in row.tools if tool["name"] != "components"
            ]  # a stray part of each API's file
            # A country's code follows from its name. Any other value must be in the request.
            values = [
                value for call in calls for key, value in call.arguments.items() if key != "countryCode"
            ]
            used = {name for call in calls for name in (call.name, *call.arguments)}
            is_reliable = is_stated(values, query) and used.isdisjoint(_TOOLALPACA_UNRELIABLE)
            if is_reliable and part == part_of(sorted(tool["name"] for tool in tools), _SMALL_SOURCE_SHARE):
                yield Labelled(row, frozenset(tool["name"] for tool in tools)).with_tools(tools)

    def _tooltalk(self, rows: Sequence[Conversation], part: str) -> Iterator[Labelled]:
        """Its conversations chain through all of its tools, so the two parts share them."""
        for row in rows:
            messages = [
                replace(message, context_only=message.role == "assistant" and not _is_determined(row, at))
                for at, message in enumerate(row.messages)
            ]
            targets = [at for at, message in enumerate(messages) if message.is_target]
            has_call = any(messages[at].calls for at in targets)
            if has_call and part == part_of(sorted(gist(messages[0].content)), _SMALL_SOURCE_SHARE):
                names = [call.name for message in messages for call in message.calls]
                alike = frozenset().union(*(alike_in(_TOOLTALK_GROUPS, name) for name in names))
                yield Labelled(replace(row, messages=tuple(messages[: targets[-1] + 1])), alike)


def _is_determined(row: Conversation, at: int) -> bool:
    """Whether what came before leaves one right turn. Only its calls are compared when it is scored."""
    message, following = row.messages[at], [other for other in row.messages[at + 1 :] if other.role != "tool"]
    if not message.calls:  # Whether to ask the user a question is a matter of taste, but stopping is not.
        return row.messages[at - 1].role == "tool"
    said = "\n".join([row.system or "", *(earlier.content for earlier in row.messages[:at])])
    could_be_parallel = any(
        is_stated(call.arguments, said) for other in following[:1] for call in other.calls
    )
    return all(is_stated(call.arguments, said) for call in message.calls) and not could_be_parallel
