"""Read a run's rows, split off the held-out ones, and tokenize turns exactly as the agent does."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from needle.agent.catalogue import Catalogue, schemas_from
from needle.agent.chat.chat_format import ChatFormat, load_chat_format
from needle.agent.chat.conversation import Conversation
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.model.files.hub import Weights
from needle.training.data import Example, read_examples
from needle.training.data.families import families, user_words
from needle.training.data.values import plain
from needle.training.evaluation.bfcl import is_bfcl
from needle.training.tuning.batch_order import prefix_digests
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.splitting import held_out_indices


@dataclass(frozen=True)
class Pair(Example):
    """A preference pair. Its `conversation` is the chosen one, so it is scored like any other row."""

    rejected: Conversation = field(default_factory=Conversation)


@dataclass(frozen=True)
class DataSplit:
    train: list[Example]
    held_out: list[Example]
    failed_episodes: int = 0  # the number of them that were left out
    catalogue: Catalogue | None = None  # the `tools` option, whose functions decide which calls match

    def identity(self, every_field: bool = False) -> dict[str, Any]:
        """The row counts and a hash, by which a resumed run recognises its data.

        `every_field` also counts those that Needle ignores, since the user's own functions can read them.
        """
        digest = hashlib.sha256()
        conversations = [example.conversation for example in (*self.train, *self.held_out)]
        conversations += [row.rejected for row in self.train if isinstance(row, Pair)]
        for conversation, prefix in zip(conversations, prefix_digests(conversations), strict=True):
            digest.update(prefix + json.dumps(replace(conversation, tools=()).to_row()).encode())
        for example in (*self.train, *self.held_out) if every_field else ():
            digest.update(json.dumps(comparable_fields(example.row), sort_keys=True).encode())
        return {"rows": len(self.train), "held_out": len(self.held_out), "sha256": digest.hexdigest()}


def comparable_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Rows from Python may hold any object. Its repr could differ in the next process, but not its type."""

    def comparable(value: Any) -> Any:
        try:
            return plain(value)
        except (DataError, TypeError):
            return type(value).__name__

    return {str(name): comparable(value) for name, value in row.items() if name != "id"}


def read_split(
    data: Any, eval_data: Any, read: Callable[[Any], Sequence[Example]], recipe: Recipe
) -> DataSplit:
    """`read` gives every row of a source, since a row that is left out may still relate two others."""
    rows = read(data)
    usable = [index for index, row in enumerate(rows) if _is_usable(row)]
    examples, failed = usable_rows(rows, data), sum(row.is_failed_episode for row in rows)
    if eval_data is not None:
        scored = read(eval_data)
        failed += sum(row.is_failed_episode for row in scored)
        return DataSplit(examples, usable_rows(scored, eval_data), failed)
    places = {index: place for place, index in enumerate(usable)}
    groups = ([places[index] for index in family if index in places] for family in families(rows))
    chosen = held_out_indices(filter(None, groups), [user_words(r.conversation) for r in examples], recipe)
    train = [row for place, row in enumerate(examples) if place not in chosen]
    return DataSplit(train, [examples[place] for place in sorted(chosen)], failed)


def refuse_test_data(source: Any) -> None:
    if is_bfcl(source):
        raise DataError("BFCL is test data: neither train on it nor choose a checkpoint by it")


def read_rows(source: Any, tools: Any = None, system: str | None = None) -> list[Example]:
    refuse_test_data(source)
    return [
        replace(row, conversation=replace(row.conversation, system=row.conversation.system or system))
        for row in read_examples(source, tools)
    ]


def usable_rows(rows: Sequence[Example], source: Any) -> list[Example]:
    """Without failed episodes, and without the rows whose assistant turns are all context only."""
    if usable := list(filter(_is_usable, rows)):
        return usable
    name = source if isinstance(source, str | os.PathLike) else "the data"
    failed = sum(row.is_failed_episode for row in rows)
    cause = (
        f"{failed:,} of its {len(rows):,} rows are failed episodes" if failed else 'each one has "weight": 0'
    )
    raise DataError(f"{name} has no assistant turn to train on or score: {cause}")


def _is_usable(row: Example) -> bool:
    return not row.is_failed_episode and any(message.is_target for message in row.conversation.messages)


@dataclass(frozen=True, eq=False)
class TokenizedTurn:
    """The token ids of a prompt and of the assistant's reply to it."""

    ids: np.ndarray  # [length]
    start: int  # the index of the reply's first token
    # If so, the reply is the first of some words, and any token that does not start a call is as good.
    decision_only: bool = field(default=False, kw_only=True)

    @property
    def loss_mask(self) -> np.ndarray:
        """[length]: true on the reply."""
        return np.arange(len(self.ids)) >= self.start

    @property
    def reply_positions(self) -> np.ndarray:
        """The indices of the tokens whose logits are computed. A subclass may omit those without loss."""
        return np.arange(self.start, len(self.ids))

    @property
    def reply(self) -> np.ndarray:
        return self.ids[self.reply_positions]

    @property
    def reply_length(self) -> int:
        return len(self.reply_positions)


@dataclass(frozen=True, eq=False)
class ConstrainedTurn(TokenizedTurn):
    """A turn that was sampled under the grammar."""

    free: np.ndarray  # [reply]: the offsets of the tokens that the grammar did not force
    allowed: np.ndarray  # [reply, ceil(V / 32)]: one bit for each token that the grammar allowed there

    @property
    def reply_positions(self) -> np.ndarray:
        return self.start + self.free  # a forced token has a probability of 1, and so no gradient


@dataclass(frozen=True)
class TurnTokenizer:
    format: ChatFormat
    max_length: int
    selector: Selector = field(default_factory=Selector)

    def turns(self, conversation: Conversation) -> list[TokenizedTurn]:
        """Each assistant turn that has a loss, with its prompt. If any is too long, there are none."""
        conversation, turns = self.format.in_served_turns(conversation), []
        for index, message in enumerate(conversation.messages):
            if message.is_target:
                # A call to a tool that is not shown would teach the model to invent tools.
                shown = self.selector.narrow(
                    conversation.before(index), [call.name for call in message.calls]
                )
                prompt, reply = self.format.turn(shown.extended(message), index)
                turns.append(joined_turn(prompt, reply, message.decision_only))
        return turns if all(len(turn.ids) <= self.max_length for turn in turns) else []

    def next_token(self, conversation: Conversation) -> list[TokenizedTurn]:
        """A turn that predicts only the first token after `conversation`. Its label is a placeholder."""
        prompt = self.format.prompt_ids(self.selector.narrow(conversation))
        return [joined_turn(prompt, [0])] if len(prompt) < self.max_length else []


def joined_turn(prompt: Sequence[int], reply: Sequence[int], decision_only: bool = False) -> TokenizedTurn:
    ids = np.array([*prompt, *(reply[:1] if decision_only else reply)], np.int32)
    return TokenizedTurn(ids, len(prompt), decision_only=decision_only)


def tokenize(
    row: Mapping[str, Any], weights: Weights = None, *, tools: Any = None, system: str | None = None
) -> list[TokenizedTurn]:
    """Each assistant turn that training learns from `row`, with its `ids` and their `loss_mask`.

    The prompts are those that an agent on `weights` feeds. `tools` and `system` apply if the row has none.
    """
    [example] = read_rows([row], schemas_from(tools), system)
    return TurnTokenizer(load_chat_format(weights), sys.maxsize).turns(example.conversation)
