"""Write the model that training from scratch starts with: a new tokenizer and random weights."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import jax
import sentencepiece
from flax import nnx

from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.template import to_json
from needle.errors import TrainingError
from needle.model.decoder import Decoder
from needle.model.files.checkpoint import write_weights
from needle.model.files.config import ModelConfig
from needle.model.files.folder import replace_file
from needle.training.data import Example
from needle.training.tuning.recipe import ModelShape

_END = "<|end|>"
_ROLES = [f"<|{role}|>" for role in ("tools", "system", "user", "assistant", "tool")]
_TEMPLATE = """\
{%- if tools %}<|tools|>{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|end|>{% endif %}
{%- for message in messages %}<|{{ message.role }}|>{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}
{{- "\\n" if message.content or not loop.first }}<tool_call>
{{ call.function | tojson }}
</tool_call>
{%- endfor %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""


def write_start(folder: Path, shape: ModelShape, examples: list[Example], seed: int) -> None:
    folder.mkdir(exist_ok=True)
    vocabulary = _train_tokenizer(examples, shape.vocab_size)
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
    replace_file(folder / "tokenizer.model", vocabulary)
    tokenizer_settings = {
        "tokenizer_class": "LlamaTokenizer",
        "eos_token": _END,
        "bos_token": None,
        "add_bos_token": False,
        "add_prefix_space": False,
        "chat_template": _TEMPLATE,
    }
    replace_file(folder / "tokenizer_config.json", json.dumps(tokenizer_settings, indent=1).encode())
    settings = {
        # Qwen3 normalises queries and keys, so that attention learns to copy values much sooner.
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": tokenizer.vocab_size(),
        "hidden_size": shape.hidden_size,
        "intermediate_size": shape.mlp_size,
        "num_hidden_layers": shape.num_layers,
        "num_attention_heads": shape.num_heads,
        "num_key_value_heads": shape.num_kv_heads,
        "head_dim": shape.hidden_size // shape.num_heads,
        "max_position_embeddings": shape.max_positions,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_id(),
    }
    config = ModelConfig.from_hugging_face(settings, "float32")
    params = jax.jit(lambda: nnx.to_pure_dict(nnx.state(Decoder(config, rngs=nnx.Rngs(seed)))))()
    write_weights(folder, settings, config, params)


def _train_tokenizer(examples: list[Example], size: int) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_lines(examples),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,  # a small data set may not have that many pieces
            byte_fallback=True,
            character_coverage=1.0,
            split_digits=True,  # so that a number is copied a digit at a time, whatever it is
            split_by_unicode_script=False,  # JSON's punctuation joins its keys, which shortens a catalogue
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            bos_id=-1,
            eos_id=1,
            eos_piece=_END,
            user_defined_symbols=[*_ROLES, *TOOL_CALL_JSON.tags],
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise TrainingError(f"no tokenizer of model.vocab_size {size} fits this data: {error}") from None
    return model.getvalue()


def _lines(examples: list[Example]) -> Iterator[str]:
    for example in examples:
        conversation = example.conversation
        texts = [conversation.system or "", *map(to_json, conversation.tools)]
        for message in conversation.messages:
            texts += [message.content, *map(TOOL_CALL_JSON.write_call, message.calls)]
        yield from (line for text in texts for line in text.encode(errors="replace").decode().splitlines())
