"""The sentence encoder matches transformers, and the real one chooses the right tools."""

import numpy as np
import pytest
from huggingface_hub import constants
from tiny_models import write_json_tokenizer
from tokenizers import Tokenizer

from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.retrieval import Selector, embeddings
from needle.errors import WeightsError
from needle.model.encoder import MAX_TOKENS, Encoder
from needle.model.files.hub import locate
from needle.training.data.example_tools import TOOLS

TEXTS = ["Will it rain?", "", "Zürich 天気 🙂", "a long text, cut short. " * 80, "book a taxi " * 20, "x"]


def test_a_tiny_random_encoder_matches_transformers(tmp_path):
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    reference = BertModel(BertConfig(vocab_size=400, initializer_range=0.3, **sizes)).eval()
    reference.save_pretrained(tmp_path)
    write_json_tokenizer(tmp_path)
    texts = ["Will it rain?", "book a taxi"]
    encodings = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(texts)
    with torch.no_grad():
        sums = torch.cat([reference(torch.tensor([each.ids])).last_hidden_state.sum(1) for each in encodings])
    expected = torch.nn.functional.normalize(sums).numpy()
    np.testing.assert_allclose(Encoder(tmp_path).embed(texts), expected, atol=1e-5)


@pytest.mark.weights
def test_embeddings_match_transformers():
    import torch
    from transformers import AutoModel, AutoTokenizer

    folder = locate(embeddings.MODEL).base
    batch = AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
    )
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))
    np.testing.assert_allclose(embeddings.embed(TEXTS), expected.numpy(), atol=1e-5)


@pytest.mark.weights
def test_a_cached_encoder_loads_offline_and_takes_any_text(monkeypatch):
    expected = embeddings.embed(["? [SEP]"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    encoder = Encoder(locate(embeddings.MODEL).base)
    np.testing.assert_allclose(encoder.embed(["\ud800 [ sep ]"]), expected, atol=1e-6)


def test_offline_with_no_cache_says_what_to_fetch(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(WeightsError, match=f"needle fetch {embeddings.MODEL}"):
        embeddings._encoder.__wrapped__(embeddings.MODEL)


def send_sms(contact_id: str, body: str):
    """Send a text message."""


def search_contacts(name: str):
    """Find people in the address book."""


def hail_cab(destination: str):
    """Order a taxi."""


@pytest.mark.weights
@pytest.mark.parametrize(
    ("query", "needed"),
    [
        ("text Maria that I am late", {"send_sms", "search_contacts"}),
        ("I need a ride to the airport", {"hail_cab"}),
    ],
)
def test_tools_are_found_by_meaning_and_by_need(query, needed):
    tools = (*build_catalogue(TOOLS).schemas, *build_catalogue([send_sms, search_contacts, hail_cab]).schemas)
    narrowed = Selector(4).narrow(Conversation(tools, (Message("user", query),)))
    assert needed <= {tool["name"] for tool in narrowed.tools}
