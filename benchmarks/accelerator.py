"""Time generation and training on JAX's default device, with random weights in Granite 4.0 350M's shape.

    python benchmarks/accelerator.py

It downloads nothing, so it runs on a machine with no network. The tokens are random too, so nothing is
drafted. It also reports how far the device's logits are from the CPU's.
"""

import statistics
import time
from dataclasses import replace

import jax
import numpy as np
from flax import nnx
from lora_step import needle_step

from needle.model.decoder import Decoder
from needle.model.engine.batching import Engine
from needle.model.engine.request import Request
from needle.model.engine.unmerged import UnmergedAdapter
from needle.model.files.adapter import Factors, merged
from needle.model.files.config import AttentionKind, ModelConfig
from needle.model.files.names import modules
from needle.model.params import bind
from needle.training.tuning.rows import TokenizedTurn

GRANITE = ModelConfig(
    vocab_size=100_352,
    hidden_size=1024,
    mlp_size=2048,
    num_layers=28,
    num_heads=16,
    num_kv_heads=4,
    head_size=64,
    max_positions=32_768,
    attention_scale=1 / 64,
    full_attention=AttentionKind(),
    embedding_scale=12,
    residual_scale=0.263,
    logit_divisor=4,
)
PROMPT, REPLY = 600, 32  # tokens, as in a call with five tools
rng = np.random.default_rng(0)


class AnyToken:
    """A grammar that allows everything. As with a real one, the host has to see every token."""

    def allowed(self):
        return np.full(GRANITE.vocab_size // 32, 2**32 - 1, np.uint32)

    def is_punctuation(self):
        return False

    def advance(self, token):
        pass

    def rewind(self, count):
        pass


def random_ids(count):
    return rng.integers(GRANITE.vocab_size, size=count).tolist()


def median_seconds(work, repeats=5):
    """The first two runs compile, and are not counted."""
    times = []
    for _ in range(repeats + 2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[2:])


def time_generation(config, params):
    engine, tools = Engine(config, params, stop_ids=()), random_ids(PROMPT - 20)

    def seconds(prompt, count=1, length=REPLY, grammar=AnyToken):
        def requests():
            return [Request(prompt(), length, constraint=grammar()) for _ in range(count)]

        return median_seconds(lambda: list(engine.stream(requests())))

    def known():
        return tools + random_ids(20)

    print(f"  a call with new tools: {seconds(lambda: random_ids(PROMPT)):.3f} s")
    print(f"  a call with known tools: {seconds(known):.3f} s")
    print(f"  a batch of 64 such calls: {64 / seconds(known, 64):.1f} calls/s")
    print(f"  free text: {128 / seconds(lambda: random_ids(8), 1, 128, lambda: None):.0f} tokens/s")


def time_adapter(config, params):
    """Half of a batch uses an unmerged adapter. Its probabilities are compared with the merged model's."""
    adapter = {
        name: Factors(
            rng.normal(0, 0.02, (16, module.leaves["weight"].shape[1])).astype(np.float32),
            rng.normal(0, 0.02, (rows.stop - rows.start, 16)).astype(np.float32),
            1.0,
        )
        for module in modules(config)
        for name, rows in module.parts
        if module.layer is not None and module.leaves["weight"].ndim == 2
    }
    engine, writers = Engine(config, params, ()), [UnmergedAdapter(adapter, config), None]
    tools = random_ids(PROMPT - 20)

    def mixed(count):
        prompts = [tools + random_ids(20) for _ in range(count)]
        requests = [
            Request(p, REPLY, constraint=AnyToken(), adapter=writers[at % 2]) for at, p in enumerate(prompts)
        ]
        return min(engine.stream(requests), key=lambda generation: generation.index)

    first = mixed(2)
    *_, alone = Engine(config, merged(params, config, adapter), ()).stream([Request(first.request.prompt, 1)])
    difference = abs(first.output[0].probability / alone.output[0].probability - 1)
    rate = 64 / median_seconds(lambda: mixed(64))
    print(
        f"  the same batch, half with an adapter: {rate:.1f} calls/s; {difference:.1e} from the merged model"
    )


def time_training(config, frozen):
    step, losses = needle_step(config, frozen, schedule_steps=10), []
    turns = [TokenizedTurn(np.array(random_ids(PROMPT + REPLY), np.int32), PROMPT) for _ in range(16)]
    seconds = median_seconds(lambda: losses.append(step(turns)))
    print(
        f"  a LoRA step on 16 rows with their own tools: {seconds:.2f} s, "
        f"{16 * (PROMPT + REPLY) / seconds:,.0f} tokens/s; loss {losses[0]:.2f} to {losses[-1]:.2f}"
    )


def difference_from_cpu(config, params):
    ids, logits = np.array([random_ids(32)]), []
    for device in jax.devices()[0], jax.devices("cpu")[0]:
        with jax.default_device(device):
            logits.append(np.asarray(bind(Decoder, config, jax.device_put(params, device))(ids)))
    return np.linalg.norm(logits[0] - logits[1]) / np.linalg.norm(logits[1])


def main():
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}")
    for precision in "bfloat16", "int8", "float32":
        config = replace(GRANITE, precision=precision)
        params = nnx.to_pure_dict(nnx.state(Decoder(config, rngs=nnx.Rngs(0))))
        print(f"{precision}: logits differ from the CPU's by {difference_from_cpu(config, params):.1e}")
        if precision != "float32":
            time_generation(config, params)
        if precision == "bfloat16":
            time_adapter(config, params)
            time_training(config, params)


if __name__ == "__main__":
    main()
