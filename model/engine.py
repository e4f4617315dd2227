"""The one decoding loop, on token ids: requests in, generations out, alone or in a batch.

Each step packs prompt chunks, last tokens and drafts of the active requests into one forward pass. A request
starts from the longest prefix that is already computed, and a finished one is replaced at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from needle.errors import ContextError
from needle.model.buckets import MAX_ROWS, bucket, padded
from needle.model.cache import KVCache, PrefixStore
from needle.model.cached_attention import Span
from needle.model.config import ModelConfig
from needle.model.forward import hidden_states, logits_at
from needle.model.generation import Generation, Request, Slot, Token
from needle.model.params import Params
from needle.model.prefix import shared_length
from needle.model.sampling import GREEDY, Choices, Sampling, choose

BATCH_SIZE = 32
_BATCH_CACHE_BYTES = 2**30
_WORTH_WAITING = 32  # tokens of a shared prefix that another request is still computing
_WORTH_BRANCHING = 192  # tokens of a shared prefix: a shorter one is quicker to copy
_RUN_AHEAD_STEPS = 16


class _Question(NamedTuple):
    """A row of a step whose next token the model is asked for."""

    row: int
    request: Request
    place: int  # in the output
    allowed: np.ndarray | None = None
    output: Sequence[int] = ()  # before this row; kept only for a logits processor


@dataclass(eq=False)
class Engine:
    """Holds no state of a request, so threads may share it."""

    config: ModelConfig
    params: Params
    stop_ids: tuple[int, ...]
    prefixes: PrefixStore = field(default_factory=PrefixStore)
    # On an accelerator, waiting for each token costs more than drafting saves.
    run_ahead: bool = field(default_factory=lambda: jax.default_backend() != "cpu")

    def stream(
        self, requests: Iterable[Request], sampling: Sampling = GREEDY, batch_size: int = BATCH_SIZE
    ) -> Iterator[Generation]:
        """Yield each generation whenever it has grown; the last time, it is `finished`."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, got {batch_size}")
        queue = enumerate(requests)
        waiting = next(queue, None)
        active: list[Generation] = []
        while active or waiting:
            while waiting and len(active) < batch_size and _has_room(active, waiting[1]):
                active.append(self._start(*waiting, active))
                waiting = next(queue, None)
            plain = all(g.output and not (g.request.constraint or g.request.processor) for g in active)
            grown = (
                self._run_ahead(active, sampling)
                if self.run_ahead and plain
                else self._step(active, sampling)
            )
            active = [generation for generation in active if not generation.finished]
            for generation in grown:
                if generation.finished:
                    if generation.cache.parent is None:  # a branch reads a cache that may still be written
                        self.prefixes.add(generation.cache)
                    generation.cache = KVCache([], [])  # results that are kept must not pin its memory
                yield generation

    def _start(self, index: int, request: Request, active: list[Generation]) -> Generation:
        prompt = request.prompt
        if not prompt:
            raise ValueError("the prompt is empty")
        if request.max_new_tokens < 1:
            raise ValueError(f"max_new_tokens must be 1 or more, got {request.max_new_tokens}")
        if len(prompt) + request.max_new_tokens > self.config.max_positions:
            raise ContextError(
                f"{len(prompt)} prompt tokens and max_new_tokens={request.max_new_tokens} "
                f"exceed the model's context of {self.config.max_positions}"
            )
        sources = [cache for cache in (self.prefixes.closest(prompt), *(g.cache for g in active)) if cache]

        def saving(cache: KVCache) -> int:
            """A few more shared tokens are worth less than sharing a parent with the other branches."""
            shared = shared_length(cache.tokens, prompt)
            return shared + (_WORTH_WAITING if cache.parent and shared >= _WORTH_BRANCHING else 0)

        source = max(sources, key=saving, default=None)
        # The last prompt token is always fed, since its logits are needed.
        keep = min(shared_length(source.tokens, prompt), len(prompt) - 1) if source else 0
        length = min(len(prompt) + 32, keep + MAX_ROWS)
        if not (source and keep):
            cache = KVCache.empty(self.config, length)
        elif active and keep >= _WORTH_BRANCHING:
            cache = source.branch(keep, length)
        else:
            cache = source.fork(keep, length)
        return Generation(index, request, self.stop_ids, cache)

    def _step(self, active: list[Generation], sampling: Sampling) -> list[Generation]:
        ids: list[int] = []
        spans: list[Span] = []
        plans: list[tuple[Generation, list[Slot]]] = []
        questions: list[_Question] = []
        # Alone, a step is bound by reading the weights and a spare row is cheap. In a batch it is not.
        min_chance = min(0.75, 0.15 + 0.05 * len(active))
        # Prompts take the rows left over.
        for generation in sorted(active, key=lambda g: not g.output):
            unfed, room = generation.unfed(), MAX_ROWS - len(ids)
            if not room:
                break
            new, position = unfed[:room], len(generation.cache.tokens)
            if len(unfed) > room:
                generation.cache.tokens += new
            else:
                free = bucket(len(new)) - len(new) if len(active) == 1 else 0
                slots = generation.plan(room - len(new), free, min_chance)
                plans.append((generation, slots))
                draft = [slot.token for slot in slots[:-1] if slot.token is not None]
                for offset, slot in enumerate(slots):
                    if slot.scored:
                        row, place = len(ids) + len(unfed) - 1 + offset, len(generation.output) + offset
                        output = generation.ids + draft[:offset] if generation.request.processor else ()
                        questions.append(_Question(row, generation.request, place, slot.allowed, output))
                new += draft
            spans.append(Span(generation.cache, position, len(new)))
            ids += new
        x = hidden_states(self.config, self.params, padded(ids), spans)
        choices = iter(_to_tokens(self._choose(x, questions, sampling)) if questions else ())
        for generation, slots in plans:
            generation.accept(slots, [next(choices) for slot in slots if slot.scored])
        if not questions:
            # Or a long prompt would be queued whole, with every cache size that it grows through.
            x.block_until_ready()
        return [generation for generation, _ in plans]

    def _run_ahead(self, active: list[Generation], sampling: Sampling) -> list[Generation]:
        """Several plain steps, each fed by the last one's tokens on the device, then one read of them all."""
        active = active[:MAX_ROWS]
        ids: jax.typing.ArrayLike = padded([generation.output[-1].id for generation in active])
        steps: list[Choices] = []
        for ahead in range(
            min(_RUN_AHEAD_STEPS, *(g.request.max_new_tokens - len(g.output) for g in active))
        ):
            spans = [Span(g.cache, len(g.cache.tokens) + ahead, 1) for g in active]
            x = hidden_states(self.config, self.params, ids, spans)
            questions = [_Question(row, g.request, len(g.output) + ahead) for row, g in enumerate(active)]
            steps.append(self._choose(x, questions, sampling))
            ids = steps[-1].token
        for choices in jax.device_get(steps):
            for generation, token in zip(active, _to_tokens(choices), strict=False):
                if not generation.finished:
                    generation.accept([Slot(True, None, None)], [token])
        return active

    def _choose(self, x: jax.Array, questions: list[_Question], sampling: Sampling) -> Choices:
        rows, requests, places, masks, _ = zip(*questions, strict=True)
        allowed = np.full((bucket(len(rows)), -(-self.config.vocab_size // 32)), 2**32 - 1, np.uint32)
        for row, mask in enumerate(masks):
            if mask is not None:
                allowed[row] = mask
        watch = padded([request.watch for request in requests])
        seeds = padded([request.seed % 2**32 for request in requests], np.uint32)
        logits = logits_at(self.config, self.params, x, rows)
        scores = _processed(logits, questions) if any(request.processor for request in requests) else None
        return choose(logits, scores, allowed, watch, seeds, padded(places), sampling)


def _processed(logits: jax.Array, questions: list[_Question]) -> np.ndarray:
    scores = np.array(logits)  # [R, V]
    for row, question in zip(scores, questions, strict=False):
        if processor := question.request.processor:
            changed = processor(list(question.output), row)
            if np.shape(changed) != row.shape or not np.isfinite(np.max(changed)):
                raise ValueError(
                    f"logits_processor must return {len(row)} logits, the largest of them finite"
                )
            row[:] = changed
    return scores


def _has_room(active: list[Generation], request: Request) -> bool:
    if (
        sum(len(g.unfed()) for g in active) >= MAX_ROWS
        or sum(g.cache.nbytes for g in active) > _BATCH_CACHE_BYTES
    ):
        return False
    return not any(
        shared_length(g.request.prompt, request.prompt) >= len(g.cache.tokens) + _WORTH_WAITING
        for g in active
        if not g.output
    )


def _to_tokens(choices: Choices) -> list[Token]:
    return [Token(*row) for row in zip(*(np.asarray(column).tolist() for column in choices), strict=True)]
