"""The engines under test, each in a process of its own so that its memory can be read."""

import multiprocessing
import resource
import time
from dataclasses import dataclass
from statistics import median

from needle.agent.chat.chat_format import load_chat_format
from needle.model.files.disk_cache import cache_folder
from needle.model.files.hub import GRANITE, TUNED, locate

THREADS = 2


@dataclass
class Timing:
    seconds: float
    text: str
    decode_tps: float


def weights_of(name):
    """Only needle-tuned has the packaged adapter."""
    return TUNED if name.endswith("tuned") else GRANITE


def quantization_of(name):
    return "none" if name.endswith("bf16") else "int8"


class NeedleEngine:
    """Timed from the conversation to the response: template, tokenizer, grammar and parsing included."""

    def __init__(self, precision):
        from needle.agent.backends.local import LocalBackend

        self._quantize = quantization_of(precision)
        self._weights = weights_of(precision)
        self._backend = LocalBackend(self._weights, quantize=self._quantize)

    def turn(self, conversation, _prompt, limit):
        from needle.agent.backends.protocol import TurnOptions, TurnRequest
        from needle.agent.chat.call_syntax import TOOL_CALL_JSON
        from needle.agent.chat.conversation import Call

        started = time.perf_counter()
        [finished] = self._backend.generate([TurnRequest(conversation, TurnOptions(limit))])
        seconds, response = time.perf_counter() - started, finished.response
        calls = "\n".join(TOOL_CALL_JSON.write_call(Call(**call)) for call in response["function_calls"])
        return Timing(seconds, calls or response["text"], response["decode_tps"])

    def step_seconds(self, rows):
        """The median time of a step of `rows` tokens that continue a prompt of 600."""
        from needle.model.engine.buckets import padded
        from needle.model.engine.cache import KVCache
        from needle.model.engine.cached_attention import Span
        from needle.model.engine.forward import hidden_states, logits_at

        model = self._backend.model
        config, params = model.engine.config, model.engine.params
        cache, times = KVCache.empty(config, 600 + rows), []
        for _ in range(6):
            started = time.perf_counter()
            x = hidden_states(
                config, params, padded([0] * rows), [Span(cache, 600, rows, adapter=model.adapter)]
            )
            logits_at(config, params, x, range(min(rows, 16))).block_until_ready()
            times.append(time.perf_counter() - started)
        return median(times[1:])

    def rates(self, tools, queries, singles):
        """Queries a second: one at a time, `singles` before and after the batch, and all as a batch."""
        from needle import Needle

        agent = Needle(tools, weights=self._weights, quantize=self._quantize)

        def one_at_a_time(part):
            for query in part:
                agent.reset()
                agent.complete(query)

        seconds = []
        for work, part in (
            (one_at_a_time, queries[:singles]),
            (agent.complete_batch, queries),
            (one_at_a_time, queries[-singles:]),
        ):
            started = time.perf_counter()
            work(part)
            seconds.append(time.perf_counter() - started)
        return 2 * singles / (seconds[0] + seconds[2]), len(queries) / seconds[1]


class _Peer:
    """Timed from token ids to token ids, greedy and with no grammar."""

    def __init__(self):
        self._tokenizer = load_chat_format(GRANITE).tokenizer

    def _timing(self, started, ids, times):
        text = self._tokenizer.decode([token for token in ids if token not in self._tokenizer.eos_ids])
        return Timing(times[-1] - started, text.strip(), (len(ids) - 1) / max(times[-1] - times[0], 1e-9))


class TransformersEngine(_Peer):
    def __init__(self, precision):
        import torch
        import transformers

        super().__init__()
        torch.set_num_threads(THREADS)
        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            locate(GRANITE).base, dtype=torch.bfloat16 if precision == "bf16" else torch.float32
        )

    def turn(self, _conversation, prompt, limit):
        import torch

        times = []

        def note_time(ids, _scores, **_):
            times.append(time.perf_counter())
            return torch.zeros(len(ids), dtype=torch.bool)

        started = time.perf_counter()
        output = self._model.generate(
            torch.tensor([prompt]), max_new_tokens=limit, do_sample=False, stopping_criteria=[note_time]
        )
        return self._timing(started, output[0, len(prompt) :].tolist(), times)


class LlamaEngine(_Peer):
    def __init__(self, precision):
        from llama_cpp import Llama

        super().__init__()
        self._model = Llama(
            str(gguf_path(precision)),
            n_ctx=2048,
            n_threads=THREADS,
            n_threads_batch=THREADS,
            flash_attn=True,
            verbose=False,
        )

    def turn(self, _conversation, prompt, limit):
        ids, times = [], []
        started = time.perf_counter()
        # `generate` keeps the part of its cache that the new prompt shares with the last one.
        for token in self._model.generate(prompt, temp=0.0, repeat_penalty=1.0):
            ids.append(token)
            times.append(time.perf_counter())
            if token in self._tokenizer.eos_ids or len(ids) == limit:
                return self._timing(started, ids, times)


ENGINES = {
    "needle-int8": NeedleEngine,
    "needle-bf16": NeedleEngine,
    "needle-tuned": NeedleEngine,
    "llama.cpp-q8_0": LlamaEngine,
    "llama.cpp-bf16": LlamaEngine,
    "transformers-bf16": TransformersEngine,
    "transformers-f32": TransformersEngine,
}


def gguf_path(precision):
    return cache_folder() / "benchmarks" / f"granite-{precision}.gguf"


def prepare(name):
    """Convert the weights ahead, so that conversion counts towards no engine's memory."""
    from needle.model.files.loading import load_params
    from needle.training.export.gguf_file import write_gguf

    precision = name.rpartition("-")[2]
    files, path = locate(weights_of(name)), gguf_path(precision)
    if not name.startswith("llama.cpp"):
        files = files.without_adapter()  # the engine does not merge it
    config, params = load_params(files, quantize=quantization_of(name) if "needle" in name else None)
    if name.startswith("llama.cpp") and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_gguf(path.with_suffix(".part"), files, config, params, precision)
        path.with_suffix(".part").rename(path)


def in_new_process(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


class Worker:
    def __init__(self, name):
        in_new_process(prepare, name)
        self._pool = multiprocessing.get_context("spawn").Pool(1, _start, (name,))

    def call(self, method, *args):
        time.sleep(0.05)  # the last engine's threads spin for a moment after their work
        return self._pool.apply(_call, (method, *args))

    def peak_gigabytes(self):
        return self._pool.apply(_peak_gigabytes)

    def close(self):
        self._pool.close()
        self._pool.join()


_engine = {}


def _start(name):
    _engine["name"] = name


def _call(method, *args):
    if "built" not in _engine:
        _engine["built"] = ENGINES[_engine["name"]](_engine["name"].rpartition("-")[2])
    return getattr(_engine["built"], method)(*args)


def _peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
