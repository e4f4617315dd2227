"""Generation.

`decode` is the whole algorithm, as one compiled loop on the module. Read it first, and copy it to change it.
`generate`, `stream_generate` and `batch_generate` choose the same tokens, but faster: they use the engine,
which adds batching, drafts and shared prefixes.

A text gets the tokens that transformers gives it, with no chat template. Its control tokens stay such.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from needle.model.decoder import Decoder
from needle.model.engine.batching import BATCH_SIZE, Engine
from needle.model.engine.draft import LookupDrafter
from needle.model.engine.generation import Generation
from needle.model.engine.request import LogitsProcessor, Request, Sampling
from needle.model.engine.unmerged import UnmergedAdapter
from needle.model.lora import adapter_of
from needle.model.params import Params, latest_params
from needle.model.tokenizer import Tokenizer, utf8_decoder

__all__ = ["batch_generate", "decode", "generate", "stream_generate"]

Prompt = str | Sequence[int]


@jax.jit(static_argnames="max_new_tokens")
def decode(
    model: Decoder,
    prompt: jax.Array,
    max_new_tokens: int,
    stop_ids: Sequence[int] = (),
    temperature: float = 0.0,
    seed: int = 0,
) -> tuple[jax.Array, jax.Array]:
    """The ids that follow `prompt` [T], as [max_new_tokens], and how many of them precede a stop token.

    The loop carries the output, its length so far, the token that was chosen last, and the layers' states.
    """

    def choose(logits: jax.Array, count: Any) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), count)
        return jnp.where(temperature > 0, jax.random.categorical(key, logits / temperature), logits.argmax())

    def goes_on(carry: Any) -> jax.Array:
        _, count, token, _ = carry
        return (count < max_new_tokens) & ~jnp.isin(token, jnp.asarray(stop_ids))

    def feed(carry: Any) -> Any:
        output, count, token, states = carry
        logits, states = model.step(token.reshape(1, 1), len(prompt) + count, states)
        return output.at[count].set(token), count + 1, choose(logits[0], count + 1), states

    states = model.empty_states(1, len(prompt) + max_new_tokens)
    logits, states = model.step(jnp.asarray(prompt)[None], 0, states)  # the whole prompt in one pass
    start = jnp.zeros(max_new_tokens, int), 0, choose(logits[0], 0), states
    output, count, _, _ = jax.lax.while_loop(goes_on, feed, start)
    return output, jnp.asarray(count)


def generate(
    model: Decoder,
    params: Params,
    tokenizer: Tokenizer,
    prompt: Prompt,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    seed: int = 0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    return_signals: bool = False,
    logits_processor: LogitsProcessor | None = None,
    draft: bool = True,
) -> Any:
    """The text that follows `prompt`; with `return_signals`, a dict as `batch_generate` gives."""
    options = _Options(max_new_tokens, seed, Sampling(temperature, top_k, top_p), logits_processor, draft)
    *_, finished = _stream(model, params, tokenizer, [prompt], options)
    return _result(finished, tokenizer, return_signals)


def stream_generate(
    model: Decoder,
    params: Params,
    tokenizer: Tokenizer,
    prompt: Prompt,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    seed: int = 0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    logits_processor: LogitsProcessor | None = None,
    draft: bool = True,
) -> Iterator[str]:
    """Yield the text of `generate` as it is written, in whole characters."""
    options = _Options(max_new_tokens, seed, Sampling(temperature, top_k, top_p), logits_processor, draft)
    decoder, sent = utf8_decoder(), 0
    for generation in _stream(model, params, tokenizer, [prompt], options):
        ids = generation.ids
        if piece := decoder.decode(tokenizer.to_bytes(ids[sent:])):
            yield piece
        sent = len(ids)


def batch_generate(
    model: Decoder,
    params: Params,
    tokenizer: Tokenizer,
    prompts: Iterable[Prompt],
    max_new_tokens: int = 96,
    return_signals: bool = False,
    *,
    temperature: float = 0.0,
    seed: int = 0,
    top_k: int | None = None,
    top_p: float | None = None,
    logits_processor: LogitsProcessor | None = None,
    draft: bool = True,
    batch_size: int = BATCH_SIZE,
) -> list[Any]:
    """The text that follows each prompt, in order. Prompt `i` is sampled with `seed + i`.

    With `return_signals` each item is a dict: `text`, `finish_reason` ("stop" or "length"), and for each
    token but the stop token, `token_ids`, `probabilities` and `entropies` (in nats).
    """
    if isinstance(prompts, str):
        raise TypeError("prompts must be a list; for one prompt use generate()")
    options = _Options(max_new_tokens, seed, Sampling(temperature, top_k, top_p), logits_processor, draft)
    results = {
        generation.index: _result(generation, tokenizer, return_signals)
        for generation in _stream(model, params, tokenizer, prompts, options, batch_size)
        if generation.finished
    }
    return [results[index] for index in range(len(results))]


class _Options(NamedTuple):
    max_new_tokens: int
    seed: int
    sampling: Sampling
    processor: LogitsProcessor | None
    draft: bool


def _stream(
    model: Decoder,
    params: Params,
    tokenizer: Tokenizer,
    prompts: Iterable[Prompt],
    options: _Options,
    batch_size: int = BATCH_SIZE,
) -> Iterator[Generation]:
    """Each call has a new engine, so that no keys and values outlive the weights that computed them."""
    config, (limit, seed, sampling, processor, draft) = model.config, options
    engine = Engine(config, latest_params(model, params), tokenizer.eos_ids)
    adapter = UnmergedAdapter(factors, config) if (factors := adapter_of(model)) else None

    def request(prompt: Prompt, seed: int) -> Request:
        ids = tokenizer.encode_prompt(prompt) if isinstance(prompt, str) else [int(token) for token in prompt]
        if not all(0 <= token < config.vocab_size for token in ids):
            raise ValueError(f"the prompt holds a token id outside the vocabulary of {config.vocab_size}")
        drafter = LookupDrafter(tokenizer, ids) if draft else None
        return Request(ids, limit, seed, sampling, drafter=drafter, processor=processor, adapter=adapter)

    return engine.stream((request(prompt, seed + i) for i, prompt in enumerate(prompts)), batch_size)


def _result(generation: Generation, tokenizer: Tokenizer, with_signals: bool) -> Any:
    ids = generation.ids
    text, tokens = tokenizer.continuation_text(ids), generation.output[: len(ids)]
    if not with_signals:
        return text
    return {
        "text": text,
        "finish_reason": "stop" if generation.stopped else "length",
        "token_ids": ids,
        "probabilities": [token.probability for token in tokens],
        "entropies": [token.entropy for token in tokens],
    }
