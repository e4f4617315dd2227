"""Derives rows with a different catalogue: unrelated tools are added, or the needed tool is removed."""

from collections.abc import Iterable
from dataclasses import replace
from random import Random

from needle.agent.chat.conversation import Call, Conversation
from needle.agent.schema.validation import argument_errors
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.draws import user_text
from needle.training.synthesis.english import action, listed, subject, topics
from needle.training.synthesis.source import FirstRequest, Skip, SourceData

_MAX_ADDED = 4
_MAX_CONSIDERED = 40
# Two tools count as alike if their descriptions share more than this part of the shorter one's topics.
_ALIKE = 0.5


def with_distractors(conversation: Conversation, source: SourceData, rng: Random) -> Conversation:
    messages = conversation.messages
    answers = [messages[i + 1] for i, message in enumerate(messages[:-1]) if message.role == "user"]
    if not all(answer.calls for answer in answers):
        raise Skip("a new tool might serve a request that the row declines")
    tools = [*conversation.tools, *_unrelated_tools(conversation, source, rng)]
    if len(tools) == len(conversation.tools):
        tools = _without_unused_tools(conversation, rng)
    rng.shuffle(tools)
    return replace(conversation, tools=tuple(tools))


def _without_unused_tools(conversation: Conversation, rng: Random) -> list[Schema]:
    """Removes one or two unused tools. Otherwise only the rows that decline would have short catalogues."""
    text = f"{conversation.system} {conversation.messages}"
    unused = [tool for tool in conversation.tools if tool["name"] not in text]
    if len(unused) < 2:
        raise Skip("no unrelated tool to add: give a pool")
    dropped = rng.sample(unused, rng.randint(1, min(2, len(unused) - 1)))
    return [tool for tool in conversation.tools if tool not in dropped]


def without_tool(conversation: Conversation, source: SourceData, rng: Random) -> Conversation:
    request = FirstRequest(conversation)
    if any(tool["name"] in (conversation.system or "") for tool in request.tools):
        raise Skip("the system prompt names the tool")
    kept = [tool for tool in request.other_tools if not might_serve(tool, request.tools, request.calls)]
    kept += _unrelated_tools(conversation, source, rng)[: len(conversation.tools) - len(kept)]
    rng.shuffle(kept)
    if not kept:
        raise Skip("no unrelated tool would be left: give a pool")
    return replace(
        request.declined(request.query, _no_tool_replies(request, kept, rng), rng), tools=tuple(kept)
    )


def might_serve(tool: Schema, needed: Iterable[Schema], calls: Iterable[Call]) -> bool:
    """Whether a tool resembles a needed one in its name, its description or the arguments it accepts."""
    named, described = topics(" ".join(subject(tool))), topics(tool["description"])
    for other in needed:
        theirs = topics(other["description"])
        if named & topics(" ".join(subject(other))):
            return True
        if len(described & theirs) > _ALIKE * min(len(described), len(theirs)):
            return True
    return any(call.arguments and not argument_errors(tool, call.arguments) for call in calls)


def _unrelated_tools(conversation: Conversation, source: SourceData, rng: Random) -> list[Schema]:
    """A few tools from the pool and from other rows that have nothing to do with the conversation."""
    calls = [call for message in conversation.messages for call in message.calls]
    needed = [tool for tool in conversation.tools if any(call.name == tool["name"] for call in calls)]
    names = {tool["name"] for tool in conversation.tools}
    asked = topics(user_text(conversation))
    found: dict[str, Schema] = {}
    for tool in rng.sample(source.tools, min(len(source.tools), _MAX_CONSIDERED)):
        is_asked_for = asked & topics(" ".join(subject(tool)))
        if tool["name"] not in names and not is_asked_for and not might_serve(tool, needed, calls):
            found[tool["name"]] = tool
    return list(found.values())[: rng.randint(1, _MAX_ADDED)]


def _no_tool_replies(request: FirstRequest, kept: list[Schema], rng: Random) -> list[str]:
    about = listed([" ".join(subject(tool)) for tool in request.tools], "or")
    do = action(request.tools[0]) if len(request.tools) == 1 else None
    if not do:
        return [
            f"I have no {about} tool, so I can't do that.",
            f"I don't have any {about} tool to use for that.",
            f"Sorry, there's no {about} tool here.",
            f"With no {about} tool, I can't help there.",
            f"That's beyond me: I have no {about} tool.",
        ]
    replies = [
        f"I have no tool to {do}.",
        f"I can't {do} here.",
        f"Sorry, I have no way to {do}.",
        f"None of my tools can {do}.",
        f"I'm not able to {do}, I'm afraid.",
        f"Nothing I have here lets me {do}.",
        f"Unfortunately I'm not set up to {do}.",
    ]
    if other := action(rng.choice(kept)):
        replies += [f"I can {other}, but I can't {do}.", f"I can't {do}, though I can {other}."]
    return replies
