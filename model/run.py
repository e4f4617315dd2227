"""Text in, text out: `generate`, `stream_generate` and `batch_generate`.

A text gets the tokens that transformers gives it, with no chat template. Its control tokens stay such.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from needle.model.decoder import Decoder
from needle.model.engine.batching import BATCH_SIZE, Engine
from needle.model.engine.draft import LookupDrafter
from needle.model.engine.generation import Generation
from needle.model.engine.request import LogitsProcessor, Request, Sampling
from needle.model.params import Params
from needle.model.tokenizer import Tokenizer, utf8_decoder

__all__ = ["batch_generate", "generate", "stream_generate"]

Prompt = str | Sequence[int]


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
    options: dict[str, Any] = {
        "temperature": temperature,
        "seed": seed,
        "top_k": top_k,
        "top_p": top_p,
        "logits_processor": logits_processor,
    }
    return batch_generate(
        model, params, tokenizer, [prompt], max_new_tokens, return_signals, draft=draft, **options
    )[0]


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
    engine = Engine(model.config, params, tokenizer.eos_ids)
    decoder, sent = utf8_decoder(), 0
    for generation in engine.stream([request]):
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
    engine = Engine(model.config, params, tokenizer.eos_ids)
    results = {
        generation.index: _signals(generation, tokenizer)
        for generation in engine.stream(requests, batch_size)
        if generation.finished
    }
    return [results[i] if return_signals else results[i]["text"] for i in range(len(results))]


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
