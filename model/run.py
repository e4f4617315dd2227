"""Generation.

`decode` is the whole algorithm, as one compiled loop on the module. Read it first, and copy it to change it.
`generate`, `stream_generate` and `batch_generate` choose the same tokens, but faster: they use the engine,
which adds batching, drafts and shared prefixes.

A text gets the tokens that transformers gives it, with no chat template. Its control tokens stay such.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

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
    """The ids that follow `prompt` [T], as [max_new_tokens], and how many of them precede a stop token."""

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
    logits, states = model.step(jnp.asarray(prompt)[None], 0, states)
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
    options: dict[str, Any] = {"temperature": temperature, "seed": seed, "top_k": top_k, "top_p": top_p}
    options |= {"logits_processor": logits_processor, "draft": draft}
    return batch_generate(model, params, tokenizer, [prompt], max_new_tokens, return_signals, **options)[0]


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
    sampling = Sampling(temperature, top_k, top_p)
    request = _request(model, tokenizer, prompt, max_new_tokens, seed, sampling, draft, logits_processor)
    decoder, sent = utf8_decoder(), 0
    for generation in _stream(model, params, tokenizer, [request]):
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
    sampling = Sampling(temperature, top_k, top_p)
    requests = (
        _request(model, tokenizer, p, max_new_tokens, seed + i, sampling, draft, logits_processor)
        for i, p in enumerate(prompts)
    )
    results = {
        generation.index: _signals(generation, tokenizer)
        for generation in _stream(model, params, tokenizer, requests, batch_size)
        if generation.finished
    }
    return [results[i] if return_signals else results[i]["text"] for i in range(len(results))]


def _stream(
    model: Decoder,
    params: Params,
    tokenizer: Tokenizer,
    requests: Iterable[Request],
    batch_size: int = BATCH_SIZE,
) -> Iterator[Generation]:
    """Each call has a new engine, so that no keys and values outlive the weights that computed them."""
    engine = Engine(model.config, latest_params(model, params), tokenizer.eos_ids)
    adapter = UnmergedAdapter(factors, model.config) if (factors := adapter_of(model)) else None
    return engine.stream((replace(request, adapter=adapter) for request in requests), batch_size)


def _request(
    model: Decoder,
    tokenizer: Tokenizer,
    prompt: Prompt,
    limit: int,
    seed: int,
    sampling: Sampling,
    draft: bool,
    processor: LogitsProcessor | None,
) -> Request:
    ids = tokenizer.encode_prompt(prompt) if isinstance(prompt, str) else [int(token) for token in prompt]
    if not all(0 <= token < model.config.vocab_size for token in ids):
        raise ValueError(f"the prompt holds a token id outside the vocabulary of {model.config.vocab_size}")
    return Request(
        ids,
        limit,
        seed,
        sampling,
        drafter=LookupDrafter(tokenizer, ids) if draft else None,
        processor=processor,
    )


def _signals(generation: Generation, tokenizer: Tokenizer) -> dict[str, Any]:
    ids = generation.ids
    tokens = generation.output[: len(ids)]
    return {
        "text": tokenizer.continuation_text(ids),
        "finish_reason": "stop" if generation.stopped else "length",
        "token_ids": ids,
        "probabilities": [token.probability for token in tokens],
        "entropies": [token.entropy for token in tokens],
    }
