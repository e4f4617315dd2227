"""A BERT sentence encoder in Flax NNX. A text's embedding is the normalised mean of its token states.

Several texts are packed into one row, and each attends only to itself. This needs little padding, and a few
compiled shapes serve every input.

Shapes: T tokens in a row, D hidden size, N heads, H head size.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from tokenizers import Tokenizer

from needle.errors import WeightsError
from needle.model.files.disk_cache import keep_compilations
from needle.model.files.folder import read_settings
from needle.model.files.settings import POSITIVE_NUMBER, SIZE, check_types
from needle.model.files.tensor_files import TensorFiles
from needle.model.linear import Linear

MAX_TOKENS = 256  # a longer text is cut to this length
_ROW_SIZES = (32, 64, 128, 192, MAX_TOKENS)
_CONFIG_TYPES = {"layer_norm_eps": POSITIVE_NUMBER} | dict.fromkeys(
    ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"), SIZE
)
_CHECKPOINT_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


class EncoderLayer(nnx.Module):
    def __init__(self, config: dict[str, Any], *, rngs: nnx.Rngs):
        linear = partial(Linear, precision="float32", bias=True, rngs=rngs)
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.output = (linear(hidden, hidden) for _ in range(4))
        self.up, self.down = linear(hidden, inner), linear(inner, hidden)
        self.attention_norm, self.mlp_norm = (
            nnx.LayerNorm(hidden, epsilon=config["layer_norm_eps"], rngs=rngs) for _ in range(2)
        )

    def __call__(self, x: jax.Array, text_ids: jax.Array) -> jax.Array:
        """x [T, D] and the text that each token belongs to [T] -> [T, D]"""
        queries, keys, values = (  # [N, T, H]
            project(x).reshape(len(x), self.heads, -1).swapaxes(0, 1)
            for project in (self.query, self.key, self.value)
        )
        scores = queries @ keys.swapaxes(1, 2) * queries.shape[-1] ** -0.5
        weights = jax.nn.softmax(jnp.where(text_ids[:, None] == text_ids, scores, -jnp.inf))
        x = self.attention_norm(x + self.output((weights @ values).swapaxes(0, 1).reshape(x.shape)))
        return self.mlp_norm(x + self.down(jax.nn.gelu(self.up(x), approximate=False)))


class Encoder:
    def __init__(self, folder: Path):
        keep_compilations()
        config = read_settings(folder, "config.json")
        check_types(dict.fromkeys(_CONFIG_TYPES) | config, _CONFIG_TYPES, folder / "config.json")
        tensors = TensorFiles([folder / "model.safetensors"])
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # `tokenizers` raises plain Exception
            raise WeightsError(f"{folder / 'tokenizer.json'} cannot be read: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is not the special token
        self._words = tensors.read("embeddings.word_embeddings.weight")  # [vocabulary, D]
        self._positions = (  # [positions, D]
            tensors.read("embeddings.position_embeddings.weight")
            + tensors.read("embeddings.token_type_embeddings.weight")[0]
        )
        self._norm = tensors.read("embeddings.LayerNorm.weight"), tensors.read("embeddings.LayerNorm.bias")
        self._epsilon = config["layer_norm_eps"]
        self._layers = [_layer_params(tensors, number) for number in range(config["num_hidden_layers"])]
        graph, outline = nnx.split(nnx.eval_shape(lambda: EncoderLayer(config, rngs=nnx.Rngs(0))))

        def apply(params: dict[str, Any], x: jax.Array, text_ids: jax.Array) -> jax.Array:
            layer = nnx.merge(graph, outline, copy=True)
            nnx.update(layer, params)
            return layer(x, text_ids)

        # Compiling one layer and calling it for each is quicker than compiling all of them.
        self._apply = jax.jit(apply)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """One float32 vector of length 1 for each text: [texts, D]."""
        # Tokenizers refuse lone surrogates.
        encodings = self._tokenizer.encode_batch([text.encode(errors="replace").decode() for text in texts])
        rows = [self._sums(row) for row in _packed([encoding.ids for encoding in encodings])]
        sums = np.concatenate([self._words[:0], *rows])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _sums(self, texts: list[list[int]]) -> np.ndarray:
        """The sum of the token states of each text in one packed row: [texts, D]."""
        lengths = [len(ids) for ids in texts]
        x = np.concatenate([self._words[ids] + self._positions[: len(ids)] for ids in texts])
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + self._epsilon)
        used, padding = len(x), next(size for size in _ROW_SIZES if size >= len(x)) - len(x)
        x = np.pad(x * self._norm[0] + self._norm[1], ((0, padding), (0, 0)))
        text_ids = np.repeat(np.arange(len(texts) + 1, dtype=np.int32), [*lengths, padding])
        for params in self._layers:
            x = self._apply(params, x, text_ids)
        return np.add.reduceat(np.asarray(x)[:used], np.cumsum([0, *lengths[:-1]]))


def _layer_params(tensors: TensorFiles, number: int) -> dict[str, Any]:
    params = {}
    for name, stored in _CHECKPOINT_NAMES.items():
        weight, bias = (
            tensors.read(f"encoder.layer.{number}.{stored}.{leaf}") for leaf in ("weight", "bias")
        )
        params[name] = {"scale" if name.endswith("norm") else "weight": weight, "bias": bias}
    return jax.device_put(params)


def _packed(texts: list[list[int]]) -> Iterator[list[list[int]]]:
    row: list[list[int]] = []
    for ids in texts:
        if sum(map(len, row)) + len(ids) > MAX_TOKENS:
            yield row
            row = []
        row.append(ids)
    if row:
        yield row
