"""One request as it is decoded: what to feed the model next, and how much of that proved right."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from needle.model.cache import KVCache
from needle.model.constraint import Constraint, only_token
from needle.model.draft import Drafter, Guess

MAX_DRAFT = 31

LogitsProcessor = Callable[[list[int], np.ndarray], np.ndarray]  # (the output so far, logits [V]) -> [V]


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    max_new_tokens: int
    seed: int = 0
    constraint: Constraint | None = None
    drafter: Drafter | None = None
    watch: int = 0  # a token whose probability is recorded at every position
    processor: LogitsProcessor | None = None


class Token(NamedTuple):
    """An output token and its measures (see `Choices`). Scaffold tokens keep the defaults."""

    id: int
    probability: float = 1.0
    entropy: float = 0.0
    watched: float = 0.0
    masked: float = 0.0


class Slot(NamedTuple):
    """One output position of a step."""

    scored: bool  # whether the model is asked; if not, `token` is scaffold
    allowed: np.ndarray | None
    token: int | None  # the draft; the last slot has none, unless it ends the output


@dataclass(eq=False)
class Generation:
    index: int  # of the request, in the order given
    request: Request
    stop_ids: Sequence[int]
    cache: KVCache
    output: list[Token] = field(default_factory=list)  # the stop token included
    steps: int = 0

    def __post_init__(self) -> None:
        self._prefill_tokens = len(self.request.prompt) - len(self.cache.tokens)
        self._started = self._first_step_ended = self._last_step_ended = time.perf_counter()
        self._first_step_tokens = 0

    @property
    def ids(self) -> list[int]:
        """The output without its stop token."""
        return [token.id for token in self.output if token.id not in self.stop_ids]

    @property
    def stopped(self) -> bool:
        return bool(self.output) and self.output[-1].id in self.stop_ids

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.output) >= self.request.max_new_tokens

    @property
    def prefill_tps(self) -> float:
        """Prompt tokens that were not cached, over the time to the first output."""
        return self._prefill_tokens / max(self._first_step_ended - self._started, 1e-9)

    @property
    def decode_tps(self) -> float:
        if later := len(self.output) - self._first_step_tokens:
            return later / (self._last_step_ended - self._first_step_ended)
        return len(self.output) / max(self._first_step_ended - self._started, 1e-9)

    def unfed(self) -> list[int]:
        """The known tokens that are not in the cache yet."""
        fed, prompt = len(self.cache.tokens), self.request.prompt
        return [*prompt[fed:], *(token.id for token in self.output[max(0, fed - len(prompt)) :])]

    def plan(self, room: int, free: int, min_chance: float) -> list[Slot]:
        """Draft up to `room` tokens: `free` of them in any case, the rest while likely enough to be kept.

        The constraint is left after the draft, until `accept` settles it.
        """
        constraint, drafter = self.request.constraint, self.request.drafter
        output = self.ids
        room = min(room, MAX_DRAFT, self.request.max_new_tokens - len(output) - 1)
        slots: list[Slot] = []
        chance = 1.0
        while True:
            allowed = constraint.allowed() if constraint else None
            forced = only_token(allowed)
            scored = forced is None or constraint is None or not constraint.is_scaffold()
            guess = None
            if len(slots) < room:
                guess = (
                    Guess(forced, 1.0) if forced is not None else drafter and drafter.guess(output, allowed)
                )
            if not guess or guess.token in self.stop_ids:
                break
            chance *= guess.chance
            if chance < min_chance and len(slots) >= free:
                break
            slots.append(Slot(scored, allowed, guess.token))
            output.append(guess.token)
            if constraint:
                constraint.advance(guess.token)
        return [*slots, Slot(scored, allowed, None if scored else forced)]

    def accept(self, slots: list[Slot], choices: list[Token]) -> None:
        """Keep the draft as far as the model's `choices`, one for each scored slot, agree with it."""
        self.cache.tokens += self.unfed()
        answers = iter(choices)
        drafted = len(slots) - 1
        for kept, slot in enumerate(slots):
            token = Token(slot.token) if slot.token is not None and not slot.scored else next(answers)
            self.output.append(token)
            if kept == drafted or token.id != slot.token:
                break
            self.cache.tokens.append(token.id)
        if (constraint := self.request.constraint) and not self.finished:
            constraint.rewind(drafted - kept)
            constraint.advance(token.id)
        self._last_step_ended = time.perf_counter()
        if not self.steps:
            self._first_step_ended, self._first_step_tokens = self._last_step_ended, len(self.output)
        self.steps += 1
