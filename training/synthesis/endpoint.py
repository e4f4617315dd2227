"""Asks a chat server for new rows until there are enough."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from random import Random

from tqdm import tqdm

from needle.agent.backends.endpoint.client import ChatClient
from needle.agent.backends.endpoint.replies import BadReply
from needle.agent.chat.conversation import Conversation
from needle.errors import NeedleError
from needle.training.data import read_examples
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.output import growing_file
from needle.training.synthesis.rows import Row, Seen, Skipped, as_row, digest
from needle.training.synthesis.source import Skip
from needle.training.synthesis.writer import candidate_rows, prompt, read_candidate

MAX_EMPTY_REPLIES = 5
_VERSION = 1  # The format of the row ids, which are all that a resumed run knows about the earlier one.
_TAKEN_SHOWN = 20


def requested_rows(
    server: ChatClient,
    examples: Sequence[Conversation],
    tools: tuple[Schema, ...],
    kinds: Sequence[str],
    count: int,
    seed: int,
    out: str | PathLike[str] | None,
    skipped: Skipped,
) -> list[Row]:
    """Returns `count` rows, including those already in `out`. Each new row is saved once it is checked."""
    groups = _by_catalogue(examples, tools)
    run = digest([server.model, seed, kinds, tools, [example.to_row() for example in examples]])[:8]
    prefix = f"synth{_VERSION}-{run}-"
    with growing_file(out, prefix) as (rows, append):
        earlier = [example.conversation for example in read_examples(rows)] if rows else []
        seen = Seen([*examples, *earlier])
        request = max((int(row["id"].split("-")[2]) for row in rows), default=0)
        empty_replies = 0
        with tqdm(total=count, initial=min(count, len(rows)), unit="row", disable=None, leave=False) as bar:
            while len(rows) < count:
                request += 1
                opening, shown = groups[(request - 1) % len(groups)]
                taken = [conversation.messages[0].content for conversation in earlier[-_TAKEN_SHOWN:]]
                messages = prompt(opening, shown, taken, kinds, Random(f"{seed}:{request}"))
                found, fault = _ask(server, messages, opening, kinds, seen, skipped)
                for number, (kind, conversation) in enumerate(found[: count - len(rows)], 1):
                    append(as_row(f"{prefix}{request}-{number}", kind, conversation))
                    earlier.append(conversation)
                    bar.update()
                empty_replies = 0 if found else empty_replies + 1
                if empty_replies == MAX_EMPTY_REPLIES:
                    raise NeedleError(
                        f"{server.name} gave no new row in {empty_replies} replies; in the last one, {fault}"
                    )
    return rows


def _by_catalogue(
    examples: Sequence[Conversation], tools: tuple[Schema, ...]
) -> list[tuple[Conversation, list[Conversation]]]:
    """Groups the examples under their opening: a conversation with only the tools and system prompt."""
    groups: dict[str, tuple[Conversation, list[Conversation]]] = {}
    for example in examples:
        if example.tools:
            key = digest([example.tools, example.system])
            groups.setdefault(key, (replace(example, messages=()), []))[1].append(example)
    if not groups and not tools:
        raise NeedleError("there are no tools to write rows for: give them with --tools or tools=")
    return list(groups.values()) or [(Conversation(tools), [])]


def _ask(
    server: ChatClient,
    messages: list[dict[str, str]],
    opening: Conversation,
    kinds: Sequence[str],
    seen: Seen,
    skipped: Skipped,
) -> tuple[list[tuple[str, Conversation]], str]:
    """The good rows of one reply, each with its kind, and the last fault that was found in it."""
    try:
        completion = server.complete({"messages": messages})
        if completion.refusal:
            raise BadReply("the model refused", completion.refusal)
        if not (completion.text or completion.is_truncated):
            raise BadReply("the reply has no text")
        if not (written := list(candidate_rows(completion.text))):
            cause = "reached the server's token limit before its first row" if completion.is_truncated else ""
            raise BadReply(f"the reply {cause or 'holds no rows'}")
    except BadReply as error:
        skipped["reply", error.reason] += 1
        return [], str(error)
    found, fault = [], ""
    for candidate in written:
        try:
            kind, conversation = read_candidate(candidate, opening)
            if kind not in kinds:
                raise Skip("it is of a kind that was not asked for")
            if not seen.add(conversation):
                raise Skip("it repeats another")
            found.append((kind, conversation))
        except Skip as skip:
            skipped["row", str(skip)] += 1
            fault = f"a row was dropped: {str(skip.__cause__ or skip).removeprefix('<rows>:1: ')}"
    return found, fault
