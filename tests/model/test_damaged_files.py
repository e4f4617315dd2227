"""A damaged file of a model or an adapter gives an error that names the file."""

import json
import re
import shutil
from math import inf, nan

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import needle
import needle.model
from needle.cli import main
from needle.errors import WeightsError
from needle.model.encoder import Encoder
from needle.model.files import hub
from needle.model.files.adapter import Factors, write_adapter
from needle.model.files.folder import read_settings
from needle.model.files.tensor_files import TensorFiles

RATE = {"value": 0.5, "low": 0.4, "high": 0.6, "n": 9}
LEAST = {"opening": 0.5, "allowed": 0.2, "required": 0.1}
WEIGHT_FILES = ["base/model.safetensors", "adapter/adapter_model.safetensors"]
WRONG_VALUES = {
    "adapter/needle.json": {
        "version": [None, "1", True],
        "calibration": [None, [], {"call": None}, {"call": [1]}, {"call": [1, nan]}, {"call": ["1", 0]}],
        "least_support": [0.5, {}, LEAST | {"opening": nan}, LEAST | {"other": 1}],
        "base": [None, "granite", {"sha256": 5}],
        "scores": [None, {"after": 1}, {"after": {}}, {"after": {"exact_match": RATE | {"low": inf}}}],
        "step": ["last"],
    },
    "adapter/adapter_config.json": {
        "lora_alpha": [nan, inf, None, True, 10**400],
        "r": [0, "2"],
        "use_rslora": ["false"],
        "revision": [5],
        "rank_pattern": [[2]],
        "base_model_name_or_path": [["base"], None],
    },
    "base/config.json": {
        "model_type": [["llama"]],
        "hidden_size": ["64", 0, 64.5],
        "vocab_size": [[410]],
        "num_attention_heads": [0, 3],
        "num_hidden_layers": [-1, 10**9],
        "rms_norm_eps": [nan],
        "logits_scaling": [0],
        "rope_theta": ["high"],
        "rope_scaling": ["yarn"],
        "architectures": [[1]],
        "tie_word_embeddings": ["false"],
    },
    "base/generation_config.json": {"eos_token_id": ["0", [[0]], -1, 99_999]},
    "base/model.safetensors.index.json": {"weight_map": [None, [], {"lm_head.weight": 1}]},
    "base/special_tokens_map.json": {"eos_token": [{"text": "<|end|>"}]},
    "base/tokenizer_config.json": {
        "eos_token": [0],
        "chat_template": [5, ["text"], [{"name": "default"}]],
        "added_tokens_decoder": [{"first": {"content": "a"}}],
    },
}


@pytest.fixture
def root(tiny_weights, tmp_path):
    """A folder with a sound `base` and `adapter`."""
    shutil.copytree(tiny_weights, tmp_path / "base")
    (tmp_path / "adapter").mkdir()
    factors = Factors(np.ones((2, 64), np.float32), np.ones((64, 2), np.float32), 0.01)
    write_adapter(tmp_path / "adapter", {"model.layers.0.self_attn.q_proj": factors}, "../base", None)
    (tmp_path / "adapter/needle.json").write_text('{"version": 1}')
    return tmp_path


def assert_named(root, file, cause=""):
    with pytest.raises(WeightsError, match=re.escape(str(root / file))) as error:
        needle.model.load(root / "adapter")
    assert cause in str(error.value)


def change(path, settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.mark.parametrize(
    ("file", "key"), [(file, key) for file, keys in WRONG_VALUES.items() for key in keys]
)
def test_a_wrong_value_is_named_with_its_file(root, file, key):
    for value in WRONG_VALUES[file][key]:
        change(root / file, {key: value})
        assert_named(root, file, key)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe\xfd", b"[" * 100_000], ids=range(4))
def test_a_file_that_is_not_a_json_object_is_named(root, content):
    (root / "adapter/needle.json").write_bytes(content)
    assert_named(root, "adapter/needle.json", "JSON")


def test_the_packaged_record_is_read_whole():
    folder = hub._PACKAGED[hub.TUNED]
    assert read_settings(folder, "needle.json") == json.loads((folder / "needle.json").read_bytes())


@pytest.mark.parametrize("file", WEIGHT_FILES)
def test_truncated_weights_are_named(root, file):
    content = (root / file).read_bytes()
    for size in len(content) - 1, 20, 0:
        (root / file).write_bytes(content[:size])
        assert_named(root, file)


@pytest.mark.parametrize("file", WEIGHT_FILES)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensor: np.where(tensor == tensor.max(), nan, tensor), "NaN or infinity"),
        (lambda tensor: tensor.astype(np.int8), "I8"),
        (lambda tensor: tensor.astype(jnp.float8_e4m3fn), "F8_E4M3"),
        (lambda tensor: np.array(1, np.float32), ""),
    ],
)
def test_unusable_tensors_are_named(root, file, damage, cause):
    tensors = load_file(root / file)
    save_file(tensors | {min(tensors): damage(tensors[min(tensors)])}, root / file)
    assert_named(root, file, cause)


def test_an_adapter_that_would_overflow_is_named(root):
    change(root / "adapter/adapter_config.json", {"lora_alpha": 1e300})
    assert_named(root, "adapter/adapter_model.safetensors", "overflows")


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32, np.float64])
def test_exactly_the_values_that_are_not_finite_are_refused(dtype, tmp_path):
    largest = float(jnp.finfo(dtype).max)
    values = {"finite": [largest, -largest, -0.0], "a": [inf], "b": [-inf], "c": [nan], "d": [-nan]}
    save_file({name: np.array([1, *each, -1], dtype) for name, each in values.items()}, tmp_path / "file")
    tensors = TensorFiles([tmp_path / "file"])
    assert tensors.read("finite").tolist() == [1, largest, -largest, 0, -1]
    for name in "abcd":
        with pytest.raises(WeightsError, match=f"{name} holds NaN or infinity"):
            tensors.read(name)


def test_a_damaged_encoder_is_named(root):
    with pytest.raises(WeightsError, match=r"layer_norm_eps in .*config\.json"):
        Encoder(root / "base")
    change(root / "base/config.json", {"layer_norm_eps": 1e-12})
    with pytest.raises(WeightsError, match=r"model\.safetensors has no tensor embeddings"):
        Encoder(root / "base")


def test_the_agent_and_the_command_report_the_file(root, capsys):
    change(root / "adapter/needle.json", {"calibration": None})
    with pytest.raises(WeightsError, match=r"calibration in .*needle\.json"):
        needle.Needle(weights=root / "adapter").complete("hello")
    assert main(["run", "hello", "--weights", str(root / "adapter")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"needle: error: calibration in {root / 'adapter/needle.json'} must be")
