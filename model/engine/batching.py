"""The one decoding loop, on token ids: requests in, generations out, alone or in a batch.

Each step packs prompt chunks, last tokens and drafts of the active requests into one forward pass. A request
starts from the longest prefix that is already computed, and a finished one is replaced at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import jax
import numpy as np

from needle.errors import ContextError
from needle.model.engine.allocator import MemoryTrimmer
from needle.model.engine.buckets import MAX_ROWS, ROW_COUNTS, bucket, padded
from needle.model.engine.cache import KVCache, PrefixStore, shared_length
from needle.model.engine.cached_attention import Span
from needle.model.engine.draft_length import DraftPolicy
from needle.model.engine.forward import hidden_states, logits_at
from needle.model.engine.generation import MAX_DRAFT, DraftPosition, Generation, Token
from needle.model.engine.request import Request, single_token_mask
from needle.model.engine.sampling import Choices, choose, likeliest
from needle.model.files.config import ModelConfig
from needle.model.params import Params

BATCH_SIZE = 32
_BATCH_CACHE_BYTES = 2**30
_FINISHED_BYTES = 2**29
_WORTH_WAITING = 32  # tokens of a shared prefix that another request is still computing
_WORTH_BRANCHING = 192  # tokens of a shared prefix: a shorter one is quicker to copy
_MOST_PADDING = 40  # rows: more would cost more than taking the rest of a prompt in another step
_RUN_AHEAD_STEPS = 16
_OLDEST_PROMPT_ROWS = MAX_ROWS // 4  # its share of a step, so that shorter prompts cannot starve it
_MOST_ADAPTERS = 4  # in a batch at once: each further one needs other programs to be compiled


class _ScoredRow(NamedTuple):
    """A row of a step for which the model chooses the next token."""

    row: int
    request: Request
    place: int  # in the output
    allowed: np.ndarray | None = None
    output: Sequence[int] = ()  # before this row; kept only for a logits processor


@dataclass
class _LayerStates:
    """The outputs [T, D] of some layers in one forward pass."""

    layers: set[int]
    outputs: dict[int, jax.Array] = field(default_factory=dict)

    def observe(self, layer: int, x: jax.Array) -> None:
        if layer in self.layers:
            self.outputs[layer] = x

    def rows(self, layers: Sequence[int], first: int, count: int) -> np.ndarray | None:
        """[count, layers, D]"""
        chosen = [np.asarray(self.outputs[layer])[first : first + count] for layer in layers]
        return np.stack(chosen, axis=1) if chosen else None


@dataclass(eq=False)
class Engine:
    """A model and its store of prefixes. It holds no request's state, so threads may share it."""

    config: ModelConfig
    params: Params
    stop_ids: tuple[int, ...]
    prefixes: PrefixStore = field(default_factory=PrefixStore)
    trim_memory: MemoryTrimmer = field(default_factory=lambda: MemoryTrimmer(slack=2**24))
    # On an accelerator, waiting for each token costs more than drafting saves.
    run_ahead: bool = field(default_factory=lambda: jax.default_backend() != "cpu")

    def batch(self, size: int = BATCH_SIZE) -> "Batch":
        return Batch(self, size)

    def stream(self, requests: Iterable[Request], batch_size: int = BATCH_SIZE) -> Iterator[Generation]:
        """Yield each generation whenever it has grown. The last time, it is `finished`."""
        batch = self.batch(batch_size)
        for request in requests:
            while not batch.has_room(request):
                yield from batch.step()
            batch.add(request)
        while batch.active:
            yield from batch.step()


class Batch:
    """The requests that one thread is decoding together. Others may join between any two steps."""

    def __init__(self, engine: Engine, size: int):
        if size < 1:
            raise ValueError(f"batch_size must be 1 or more, got {size}")
        self.active: list[Generation] = []
        self._engine, self._size = engine, size
        self._config, self._params = engine.config, engine.params
        self._indices = count()
        # The next turn of an episode continues one of these. The engine's store is too small for them, and
        # other threads read it, so it cannot take branches, whose parents this batch may still write.
        self._finished = PrefixStore(_FINISHED_BYTES, cheap_tail=8)

    def has_room(self, request: Request) -> bool:
        """Whether `request` should join now. It waits if an active one is computing a prefix they share."""
        active = self.active
        # A longer prompt does not keep it waiting, since the shorter ones are read first.
        ahead = (count for g in active if (count := len(g.uncached())) <= 2 * len(request.prompt))
        parents = sorted(cache.nbytes for cache in {g.cache.parent for g in active} if cache)
        if (
            len(active) >= self._size
            # The largest parent is left out, so that requests can share a prefix of any length.
            or sum(g.cache.nbytes for g in active) + sum(parents[:-1]) > _BATCH_CACHE_BYTES
            or (sum(ahead) >= MAX_ROWS and not request.continues)
            or len({request.adapter, *(g.request.adapter for g in active)} - {None}) > _MOST_ADAPTERS
        ):
            return False
        return bool(request.source) or not any(
            shared_length(g.request.prompt, request.prompt) >= len(g.cache.tokens) + _WORTH_WAITING
            for g in active
            if not g.output and g.request.adapter is request.adapter
        )

    def add(self, request: Request) -> Generation:
        _check(request, self._config)
        cache = self._starting_cache(request)
        self.active.append(Generation(next(self._indices), request, self._engine.stop_ids, cache))
        return self.active[-1]

    def remove(self, generation: Generation) -> None:
        """Give up an unfinished generation, which frees its place and its cache."""
        self.active.remove(generation)
        generation.cache = KVCache([], [])

    def step(self) -> list[Generation]:
        """Run the model once, and return the generations that grew. Finished ones leave the batch."""
        plain = all(g.output and not _needs_host(g.request) for g in self.active)
        grown = self._run_ahead() if self._engine.run_ahead and plain else self._verify_drafts()
        self.active = [generation for generation in self.active if not generation.finished]
        for generation in grown:
            if generation.finished:
                if generation.request.store_cache:
                    cache, adapter = generation.cache, generation.request.adapter
                    self._finished.add(cache, adapter)
                    if not cache.parent:
                        (adapter or self._engine).prefixes.add(cache)
                if not generation.request.hold_cache:
                    generation.cache = KVCache([], [])  # results that are kept must not hold on to its memory
        if not self.active:
            self._engine.trim_memory()
        return grown

    def _starting_cache(self, request: Request) -> KVCache:
        prompt, adapter = [*request.prompt, *request.first_output], request.adapter
        stored = (adapter or self._engine).prefixes.closest(prompt), self._finished.closest(prompt, adapter)
        running = (g.cache for g in self.active if g.request.adapter is adapter)
        sources = [request.source] if request.source else [cache for cache in (*stored, *running) if cache]

        def saving(cache: KVCache) -> int:
            """Prefer a cache that other requests already share, even if it matches slightly fewer tokens."""
            shared = shared_length(cache.tokens, prompt)
            return shared + (_WORTH_WAITING if cache.parent and shared >= _WORTH_BRANCHING else 0)

        source = max(sources, key=saving, default=None)
        # The last prompt token is always fed, since its logits are needed.
        keep = min(shared_length(source.tokens, prompt), len(prompt) - 1) if source else 0
        length = min(len(prompt) + 32, keep + MAX_ROWS)
        if not (source and keep) or request.scores_prompt:
            return KVCache.empty(self._config, length)
        if (self.active and keep >= _WORTH_BRANCHING) or not request.store_cache:
            return source.branch(keep, length)
        return source.fork(keep, length)

    def _verify_drafts(self) -> list[Generation]:
        """One forward pass over prompt chunks, last tokens and drafts."""
        active = self.active
        ids: list[int] = []
        spans: list[Span] = []
        drafts: list[tuple[Generation, list[DraftPosition], int]] = []  # with the first position's row
        scored_rows: list[_ScoredRow] = []
        prompt_rows: list[tuple[Generation, _ScoredRow]] = []
        policy = DraftPolicy(self._config.precision, len(active))
        for generation, limit in self._in_turn():
            uncached, room = generation.uncached(), limit - len(ids)
            if room <= 0:
                continue
            if (
                len(active) == 1
                and len(uncached) < room
                and bucket(len(uncached)) - len(uncached) > _MOST_PADDING
            ):
                room = max(size for size in ROW_COUNTS if size < len(uncached))
            new, position = uncached[:room], len(generation.cache.tokens)
            if generation.request.scores_prompt:
                prompt_rows += [
                    (generation, row) for row in self._prompt_rows(generation, len(ids), len(new))
                ]
            if len(uncached) > room:
                generation.cache.tokens += new
            else:
                drafted = generation.draft(room - len(new), policy)
                first_row = len(ids) + len(uncached) - 1
                drafts.append((generation, drafted, first_row))
                draft = [entry.token for entry in drafted[:-1] if entry.token is not None]
                for offset, entry in enumerate(drafted):
                    if entry.scored:
                        row, place = first_row + offset, len(generation.output) + offset
                        output = generation.ids + draft[:offset] if generation.request.processor else ()
                        scored_rows.append(_ScoredRow(row, generation.request, place, entry.allowed, output))
                new += draft
            spans.append(Span(generation.cache, position, len(new), generation.request.adapter))
            ids += new
        states = _LayerStates({layer for g, *_ in drafts for layer in g.request.state_layers})
        scored_rows += [row for _, row in prompt_rows]
        cache_only = not (drafts or prompt_rows)
        x = hidden_states(
            self._config, self._params, padded(ids), spans, states.observe, cache_only=cache_only
        )
        choices = iter(self._next_tokens(x, scored_rows) if scored_rows else ())
        for generation, drafted, first_row in drafts:
            own_states = states.rows(generation.request.state_layers, first_row, len(drafted))
            generation.accept(drafted, [next(choices) for entry in drafted if entry.scored], own_states)
        for generation, _ in prompt_rows:
            generation.prompt_scores.append(next(choices))
        if not scored_rows:
            # Otherwise a long prompt would be queued whole, holding every cache size that it grows through.
            x.block_until_ready()
        return [generation for generation, *_ in drafts]

    def _prompt_rows(self, generation: Generation, first_row: int, count: int) -> Iterator[_ScoredRow]:
        """A row that may only choose the prompt's next token gives that token's measures."""
        request, start = generation.request, len(generation.cache.tokens) + 1
        words = -(-self._config.vocab_size // 32)
        for row, token in enumerate(request.prompt[start : start + count], first_row):
            yield _ScoredRow(row, request, 0, single_token_mask(token, words))

    def _in_turn(self) -> Iterator[tuple[Generation, int]]:
        """The order in which requests take the rows of a step, each with the row that it must stay below.

        Those that are decoding go first, beside others on the same shared prefix. Prompts follow from the
        shortest, so that a long one does not hold up the rest.
        """
        left = {g: count if (count := len(g.uncached())) > MAX_DRAFT else 0 for g in self.active}
        parents = list(dict.fromkeys(g.cache.parent for g in self.active))
        oldest = next((g for g in self.active if left[g]), None)
        limit = MAX_ROWS - (_OLDEST_PROMPT_ROWS if oldest else 0)
        for generation in sorted(self.active, key=lambda g: (left[g], parents.index(g.cache.parent))):
            limit = MAX_ROWS if generation is oldest else limit
            yield generation, limit

    def _run_ahead(self) -> list[Generation]:
        """Several plain steps, each fed by the last one's tokens on the device, then one read of them all."""
        active = self.active[:MAX_ROWS]
        ids: jax.typing.ArrayLike = padded([generation.output[-1].id for generation in active])
        steps: list[Choices] = []
        for ahead in range(
            min(_RUN_AHEAD_STEPS, *(g.request.max_new_tokens - len(g.output) for g in active))
        ):
            spans = [Span(g.cache, len(g.cache.tokens) + ahead, 1, g.request.adapter) for g in active]
            x = hidden_states(self._config, self._params, ids, spans)
            scored_rows = [_ScoredRow(row, g.request, len(g.output) + ahead) for row, g in enumerate(active)]
            steps.append(self._choose(self._logits(x, scored_rows), scored_rows))
            ids = steps[-1].token
        for choices in jax.device_get(steps):
            for generation, token in zip(active, _to_tokens(choices), strict=False):
                if not generation.finished:
                    generation.accept([DraftPosition(True, None, None)], [token])
        return active

    def _next_tokens(self, x: jax.Array, scored_rows: list[_ScoredRow]) -> list[Token]:
        logits = self._logits(x, scored_rows)
        tokens = _to_tokens(self._choose(logits, scored_rows))
        for at, scored in enumerate(scored_rows):
            if wanted := scored.request.alternatives:
                tokens[at] = tokens[at]._replace(alternatives=likeliest(np.asarray(logits)[at], wanted))
        return tokens

    def _logits(self, x: jax.Array, scored_rows: list[_ScoredRow]) -> jax.Array:
        return logits_at(self._config, self._params, x, [scored.row for scored in scored_rows])

    def _choose(self, logits: jax.Array, scored_rows: list[_ScoredRow]) -> Choices:
        rows, requests, places, masks, _ = zip(*scored_rows, strict=True)
        allowed = np.full((bucket(len(rows)), -(-self._config.vocab_size // 32)), 2**32 - 1, np.uint32)
        for row, mask in enumerate(masks):
            if mask is not None:
                allowed[row] = mask
        watch = np.full((len(allowed), 2), -1, np.int32)
        for row, request in enumerate(requests):
            watch[row, : len(request.watch)] = request.watch
        seeds = padded([request.seed % 2**32 for request in requests], np.uint32)
        scores = _processed(logits, scored_rows) if any(request.processor for request in requests) else None
        return choose(logits, scores, allowed, watch, seeds, padded(places), [r.sampling for r in requests])


def _needs_host(request: Request) -> bool:
    """Whether each of its steps has work for the host, so that the device cannot run ahead."""
    return bool(request.constraint or request.processor or request.alternatives or request.state_layers)


def _processed(logits: jax.Array, scored_rows: list[_ScoredRow]) -> np.ndarray:
    scores = np.array(logits)  # [R, V]
    for row, scored in zip(scores, scored_rows, strict=False):
        if processor := scored.request.processor:
            changed = processor(list(scored.output), row)
            if np.shape(changed) != row.shape or not np.isfinite(np.max(changed)):
                raise ValueError(
                    f"logits_processor must return {len(row)} logits, the largest of them finite"
                )
            row[:] = changed
    return scores


def _check(request: Request, config: ModelConfig) -> None:
    if not request.prompt:
        raise ValueError("the prompt is empty")
    if request.max_new_tokens < 1:
        raise ValueError(f"max_new_tokens must be 1 or more, got {request.max_new_tokens}")
    if len(request.prompt) + request.max_new_tokens > config.max_positions:
        raise ContextError(
            f"{len(request.prompt)} prompt tokens and max_new_tokens={request.max_new_tokens} "
            f"exceed the model's context of {config.max_positions}"
        )


def _to_tokens(choices: Choices) -> list[Token]:
    return [Token(*row) for row in zip(*(np.asarray(column).tolist() for column in choices), strict=True)]
