"""The turns on which a KL penalty keeps the tuned model close to the starting model, to limit forgetting.

There are two kinds. Replayed conversations preserve the model's skill with other tools. Training rows that
end at a call are continued with a placeholder result, because a model that only ever sees calls learns never
to stop calling.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.training.tuning.batch_order import batches, catalogue_groups
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import TokenizedTurn, TurnTokenizer, read_rows, usable_rows

_MAX_REPLAYED_BATCHES = 64
_CONTINUE_ONE_IN = 4  # of the rows that end at a call
_MAX_CONTINUED_ROWS = 256

StartingStates = Callable[[Sequence[TokenizedTurn]], dict[TokenizedTurn, np.ndarray]]


@dataclass(frozen=True, eq=False)
class PenaltyTurn(TokenizedTurn):
    """A turn whose target is the starting model's distribution, and not the tokens of its reply."""

    starting_states: np.ndarray  # [reply, D]: the starting model's last hidden states


class PenaltySource:
    """The starting model's states are computed when they are first needed, for a bounded number of turns."""

    def __init__(
        self,
        rows: Sequence[Conversation],
        tokenizer: TurnTokenizer,
        starting_states: StartingStates,
        recipe: Recipe,
    ):
        self._rows, self._tokenizer, self._starting_states = rows, tokenizer, starting_states
        self._seed, self._every = recipe.seed, recipe.replay_every
        replay = usable_rows(read_rows(recipe.replay), recipe.replay) if recipe.kl_weight else []
        self._replay = [row.conversation for row in replay]
        size = recipe.replay_rows or max(1, recipe.batch_size // 2)
        order = batches(catalogue_groups(self._replay), size, recipe.seed) if self._replay else ()
        self._batches = list(islice(order, _MAX_REPLAYED_BATCHES))
        self._replayed: dict[int, list[PenaltyTurn]] = {}
        self._continued: dict[int, list[PenaltyTurn]] = {}

    def turns(self, step: int, batch: Sequence[int] = ()) -> list[PenaltyTurn]:
        """The turns to add to `step`, which trains on the rows whose indices are in `batch`."""
        if not self._replay:
            return []
        turns = [turn for index in batch for turn in self._continued_row(index)]
        cycle, rest = divmod(step, self._every)
        return turns if rest else turns + self._replayed_batch(cycle % _MAX_REPLAYED_BATCHES)

    def continued_turns(self) -> list[TokenizedTurn]:
        """The continuations of training rows, which come back whenever their rows do."""
        groups = self._continuations.items() if self._replay else ()
        return [turn for index, group in groups for turn in group[index]]

    def _replayed_batch(self, number: int) -> list[PenaltyTurn]:
        if number not in self._replayed:
            turns = [turn for i in self._batches[number] for turn in self._tokenizer.turns(self._replay[i])]
            self._replayed[number] = _with_states(turns, self._starting_states(turns))
        return self._replayed[number]

    def _continued_row(self, index: int) -> list[PenaltyTurn]:
        """Continuations on one catalogue share their prefix, so they are computed together."""
        if index in self._continuations and index not in self._continued:
            group = self._continuations[index]
            states = self._starting_states([turn for turns in group.values() for turn in turns])
            self._continued |= {row: _with_states(turns, states) for row, turns in group.items()}
        return self._continued.get(index, [])

    @cached_property
    def _continuations(self) -> dict[int, dict[int, list[TokenizedTurn]]]:
        """For the index of each continued row, the continuations of all rows on its catalogue."""
        rows, rng = self._rows, np.random.default_rng(self._seed)
        last_messages = enumerate(row.messages[-1] for row in rows)
        unanswered = [index for index, last in last_messages if last.calls and last.is_target]
        chosen = rng.permutation(unanswered).tolist()[::_CONTINUE_ONE_IN][:_MAX_CONTINUED_ROWS]
        turns = [self._tokenizer.next_token(_with_results(rows[index], rng)) for index in chosen]
        places = catalogue_groups([rows[index] for index in chosen])
        groups = [{chosen[place]: turns[place] for place in group} for group in places]
        return {index: group for group in groups for index in group}


def _with_states(turns: list[TokenizedTurn], states: dict[TokenizedTurn, np.ndarray]) -> list[PenaltyTurn]:
    return [PenaltyTurn(turn.ids, turn.start, states[turn]) for turn in turns]


def _with_results(conversation: Conversation, rng: np.random.Generator) -> Conversation:
    calls = conversation.messages[-1].calls
    return conversation.extended(*(Message("tool", _placeholder_result(call, rng)) for call in calls))


def _placeholder_result(call: Call, rng: np.random.Generator) -> str:
    """The real result is unknown, but only what the starting model does after some result matters."""
    number = int(rng.integers(1000))
    shapes = ({"status": "ok"}, {"result": number}, call.arguments | {"id": number}, {"error": "unavailable"})
    return json.dumps(shapes[rng.integers(len(shapes))], ensure_ascii=False)
