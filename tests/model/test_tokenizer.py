"""A tokenizer like Gemma's: no leading space, byte fallback, and ordinary text among the added tokens."""

import json

import numpy as np
import pytest
import transformers
from chat_families import write_chat_model
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import write_model, write_sentencepiece
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

import needle.model
from needle.agent.chat.chat_format import load_chat_format
from needle.model.files.adapter import Factors, write_adapter
from needle.model.run import generate
from needle.model.tokenizer import load_tokenizer

SPECIAL, MARKERS, ORDINARY = ["<|end|>", "<turn>"], ["<escape>"], ["\n", "\n\n", "▁▁", "<b>", "</table>"]


def write_tokenizer(folder):
    pieces = [*SPECIAL, *MARKERS, *ORDINARY, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "▁"), ("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKERS + ORDINARY])
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"), write_tokenizer=write_tokenizer, eos_token_id=[0, 1])


def test_white_space_and_html_are_not_control_tokens(base):
    tokenizer = load_tokenizer(base)
    assert set(tokenizer.control_tokens) == {*SPECIAL, *MARKERS}
    assert tokenizer.encode("  <b>") == [tokenizer.added_tokens["▁▁"], tokenizer.added_tokens["<b>"]]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from(["\n", " ", "a", "é", "<b>", "<turn>"])).map("".join), st.booleans())
def test_the_bytes_of_the_tokens_are_the_text(base, text, continuation):
    tokenizer = load_tokenizer(base)
    assert tokenizer.continuation_text(tokenizer.encode(text, continuation=continuation)) == text


def test_an_adapter_with_its_own_tokenizer_stops_where_its_base_does(base, tmp_path):
    factors = Factors(np.ones((2, 64), np.float32), np.ones((64, 2), np.float32), 0.01)
    write_adapter(tmp_path, {"model.layers.0.self_attn.q_proj": factors}, str(base), None)
    write_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>"}))
    assert needle.model.load(tmp_path)[2].eos_ids == load_chat_format(tmp_path).stop_ids == (0, 1)


@pytest.mark.parametrize(("family", "adds_bos"), [("llama3", True), ("gemma3", True), ("qwen3", False)])
def test_a_prompt_has_the_tokens_that_transformers_gives(family, adds_bos, tmp_path):
    folder = write_chat_model(tmp_path, family)
    ours = load_tokenizer(folder)
    bos = ours.named_tokens["bos_token"]
    if adds_bos:
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        backend.post_processor = processors.TemplateProcessing(
            f"{bos} $A", special_tokens=[(bos, ours.control_tokens[bos])]
        )
        backend.save(str(folder / "tokenizer.json"))
    ours, theirs = load_tokenizer(folder), transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    for text in "", "Turn on the lamp", f" one{bos}two":
        assert ours.encode_prompt(text) == theirs.encode(text)
        assert len(ours.encode_prompt(text)) == len(ours.encode(text)) + adds_bos
    chat = [{"role": "user", "content": "Turn on the lamp"}]
    rendered = theirs.apply_chat_template(chat, tokenize=False)
    assert ours.encode_prompt(rendered) == theirs.apply_chat_template(chat)["input_ids"]
    if family == "llama3":
        loaded = needle.model.load(folder, dtype="float32")
        text, ids, bare = (
            generate(*loaded, prompt, 1, return_signals=True)
            for prompt in ("lamp", theirs.encode("lamp"), ours.encode("lamp"))
        )
        assert text == ids != bare


@pytest.mark.parametrize(
    "flags", [{}, {"add_bos_token": False}, {"add_bos_token": True, "add_eos_token": True}]
)
def test_sentencepiece_adds_the_tokens_that_its_settings_ask_for(flags, tmp_path):
    write_sentencepiece(tmp_path)
    names = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(names | flags))
    ours, theirs = load_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ours.encode_prompt("Turn on the lamp") == theirs.encode("Turn on the lamp")
    assert ours.encode_prompt("<s>lamp") == ours.encode("<s>lamp")
