"""Logits, hidden states and attention against transformers, and what the loader refuses."""

import json
import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
import transformers
from reference_models import FAMILIES, reference_logits, write_reference
from safetensors.numpy import load_file, save_file
from tiny_models import write_model

import needle.model
from needle.errors import WeightsError
from needle.model.engine import processor, products
from needle.model.engine.attention import attend_part
from needle.model.files import disk_cache
from needle.model.files.hub import GRANITE, locate
from needle.model.files.loading import usual_quantization


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_transformers_from_a_sharded_checkpoint(family, tmp_path):
    reference = write_reference(family, tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1

    model, _, _ = needle.model.load(tmp_path, dtype="float32")
    ids = np.random.default_rng(0).integers(0, 410, (2, 50))  # past the window and the original context
    reference.set_attn_implementation("eager")  # the others do not return their weights
    with torch.no_grad():
        expected = reference(
            torch.tensor(ids), use_cache=False, output_hidden_states=True, output_attentions=True
        )
    logits, seen = jax.jit(lambda model: model(ids, capture=["hidden_states", "attention"]))(model)
    np.testing.assert_allclose(logits, expected.logits, atol=2e-4)
    np.testing.assert_allclose(seen["hidden_states"], np.stack(expected.hidden_states), atol=2e-4)
    attention = [weights for weights in seen["attention"] if weights is not None]
    np.testing.assert_allclose(attention, np.stack(expected.attentions), atol=2e-5)
    assert len(seen["attention"]) == len(reference.model.layers)


@pytest.mark.weights
@pytest.mark.parametrize("name", [GRANITE, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_weights_match_transformers(name):
    model, _, tokenizer = needle.model.load(name, dtype="float32")
    ids = np.array([tokenizer.encode("The capital of France is Paris, and the capital of Italy is")])
    reference = transformers.AutoModelForCausalLM.from_pretrained(locate(name).base, dtype=torch.float32)
    expected = reference_logits(reference, ids)
    np.testing.assert_allclose(model(ids), expected, atol=5e-3)

    model, params, _ = needle.model.load(name)
    signals = needle.model.run.generate(model, params, tokenizer, ids[0], 1, return_signals=True)
    assert signals["text"] == " Rome"
    assert signals["probabilities"][0] == pytest.approx(
        torch.tensor(expected[0, -1]).softmax(0).max().item(), abs=0.02
    )


@pytest.mark.parametrize(("options", "error"), [({}, 0.03), ({"quantize": "int8"}, 0.1)])
def test_lower_precisions_stay_close(tiny_weights, options, error):
    ids = np.arange(12)[None]
    exact = needle.model.load(tiny_weights, dtype="float32")[0](ids)
    rounded = needle.model.load(tiny_weights, **options)[0](ids)
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < error


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("rows", [1, 2, 4, 5, 20, 100])
@pytest.mark.parametrize("machine", ["this", "emulating", "bfloat16", "ignoring options", "refusing options"])
def test_every_form_of_a_product_gives_the_same_result(monkeypatch, precision, rows, machine):
    if machine == "emulating":
        monkeypatch.setattr(processor, "__cpu_features__", {"AVX2": True})
    if machine == "bfloat16":
        monkeypatch.setattr(processor, "__cpu_features__", {"AVX2": True, "AVX512BF16": True})
    if machine == "ignoring options":
        monkeypatch.setattr(processor, "fusing_options", lambda: {"xla_disable_hlo_passes": "no-such-pass"})
    if machine == "refusing options":
        monkeypatch.setattr(processor, "fusing_options", lambda: None)
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-128, 128, (count, 256)) for count in (rows, 1040))  # two slices and a rest

    def product(x, weight):
        if precision == "int8":
            return products.integer_product(x, weight, weight.sum(axis=1, dtype="int32"))
        return products.float_product(x.astype("float32"), weight)

    # These integers are exact in bfloat16, and their sums are exact in float32.
    result = products.compiled(product)(rows, x.astype(np.int8), weight.astype(precision))
    np.testing.assert_array_equal(result, x @ weight.T)


@pytest.mark.parametrize("tokens", [2, 16, 256])
def test_attention_is_the_same_with_heads_apart_or_together(monkeypatch, tokens):
    rng = np.random.default_rng(0)
    queries, keys, values = (
        rng.normal(size=shape).astype("f") for shape in ((tokens, 6, 8), *[(3, 40, 8)] * 2)
    )
    visible = np.arange(tokens)[:, None] + 20 >= np.arange(40)
    scores = np.exp(np.einsum("tnh,nsh->tns", queries, keys.repeat(2, 0))) * visible[:, None]
    total = scores.sum(-1, keepdims=True)
    for features in {"AVX2": True}, {"AVX2": True, "AVX512BF16": True}, {}:
        monkeypatch.setattr(processor, "__cpu_features__", features)
        mixed, mass = attend_part(queries, keys, values, visible)
        np.testing.assert_allclose(
            mixed, np.einsum("tns,nsh->tnh", scores / total, values.repeat(2, 0)), atol=1e-5
        )
        np.testing.assert_allclose(mass, np.log(total), atol=1e-5)


@pytest.mark.parametrize("key_heads", [1, 4])
@pytest.mark.parametrize("group", [1, 2])
def test_one_token_attends_in_bfloat16_whether_or_not_heads_share_their_keys(key_heads, group):
    values = np.random.default_rng(0).integers(-8, 8, (key_heads, 128, 64))
    queries, keys = np.zeros((1, key_heads * group, 64), "f"), values.astype("bfloat16")
    mixed, _ = products.compiled(attend_part)(1, queries, keys, keys, np.ones((1, 128), bool))
    np.testing.assert_allclose(mixed[0], values.mean(1).repeat(group, 0), atol=1e-6)


def test_a_large_head_gives_the_same_product_and_gradients_in_slices(monkeypatch):
    monkeypatch.setattr(processor, "__cpu_features__", {"AVX2": True})
    monkeypatch.setattr(products, "_MOST_WIDENED", 1000)
    monkeypatch.setattr(products, "_SLICE_ROWS", 128)
    rng = np.random.default_rng(0)
    x, weight, cotangent = (
        np.float32(rng.integers(-1, 2, shape)) for shape in ((96, 256), (300, 256), (96, 300))
    )

    @jax.jit
    def with_gradients(x, weight):
        result, backward = jax.vjp(products.float_product, x, weight)
        return result, *backward(cotangent)

    expected = x @ weight.T, cotangent @ weight, cotangent.T @ x
    for result, exact in zip(with_gradients(x, weight.astype("bfloat16")), expected, strict=True):
        np.testing.assert_array_equal(np.float32(result), exact)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(({"model_type": name}, name) for name in ("gemma3", "lfm2_moe", "lfm2_vl", "qwen3_5")),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "llama3"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "granitemoehybrid", "layer_types": ["mamba", "attention"]}, "mamba"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 8}, "num_local_experts"),
        ({"hidden_size": None}, "hidden_size"),
        ({"intermediate_size": 64}, "shape"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, settings, cause):
    with pytest.raises(WeightsError, match=cause):
        needle.model.load(write_model(tmp_path, **settings))


def test_damaged_and_pickled_weights_are_refused(tmp_path):
    file = write_model(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(WeightsError, match="damaged"):
        needle.model.load(tmp_path)
    file.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(WeightsError, match="pickled"):
        needle.model.load(tmp_path)
    (tmp_path / "adapter_config.json").write_text(json.dumps({}))
    with pytest.raises(WeightsError, match="adapter"):
        needle.model.load(tmp_path)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_converted_weights_are_cached_until_their_source_changes(tmp_path, monkeypatch, quantize):
    monkeypatch.setattr(disk_cache, "MIN_BYTES", 0)
    monkeypatch.setenv("NEEDLE_CACHE_DIR", str(tmp_path / "cache"))
    folder, ids = write_model(tmp_path / "model"), np.arange(12)[None]

    def logits():
        return np.asarray(needle.model.load(folder, quantize=quantize)[0](ids))

    first = logits()
    with monkeypatch.context() as patch:
        patch.setattr("needle.model.files.loading.read_params", None)
        assert np.array_equal(logits(), first)
    [stored] = (tmp_path / "cache" / "weights").iterdir()
    stored.unlink()
    stored.write_bytes(b"cut short")
    assert np.array_equal(logits(), first)

    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"lm_head.weight": -tensors["lm_head.weight"]}, folder / "model.safetensors")
    np.testing.assert_allclose(logits(), -first, atol=1e-4)


def test_the_oldest_compiled_programs_make_room(tmp_path):
    (tmp_path / "2-cores").mkdir()
    for age, name in enumerate(["2-cores/new", "older", "oldest", "2-cores/first"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (0, 1000 - age))
    disk_cache.drop_oldest(tmp_path, 25)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"new", "older"}


def test_a_program_compiled_for_one_core_is_not_used_on_several(monkeypatch):
    settings = {}
    config = SimpleNamespace(values={"jax_compilation_cache_dir": None}, update=settings.__setitem__)
    monkeypatch.setattr(disk_cache, "jax", SimpleNamespace(config=config))

    def folder(cores):
        monkeypatch.setattr(processor, "cores", lambda: cores)
        disk_cache.keep_compilations()
        return settings["jax_compilation_cache_dir"]

    assert folder(1) == folder(1) != folder(2)


@pytest.mark.parametrize(
    ("family", "width", "is_cpu", "expected"),
    [
        ("granitemoehybrid", 1024, True, "int8"),
        ("granitemoehybrid", 1024, False, "none"),
        ("granitemoehybrid", 64, True, "none"),
        ("llama", 1024, True, "none"),
    ],
)
def test_int8_is_usual_only_where_it_was_measured(tmp_path, monkeypatch, family, width, is_cpu, expected):
    granite = {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
    folder = write_model(tmp_path, model_type=family, hidden_size=width, **granite)
    monkeypatch.setattr(processor, "is_cpu", lambda: is_cpu)
    assert usual_quantization(locate(folder)) == expected
