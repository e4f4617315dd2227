import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import write_model, write_sentencepiece

from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.errors import WeightsError
from needle.model.files.hub import GRANITE, locate

TOOL = {"name": "get_weather", "description": "Weather <now> & später", "parameters": {"type": "object"}}
CALLS = (Call("get_weather", {"city": "Zürich"}), Call("get_weather", {"city": "北京"}))
EPISODE = Conversation(
    (TOOL,),
    (
        Message("user", "Weather in Zürich and 北京?"),
        Message("assistant", "", CALLS),
        Message("tool", '{"sky": "clear"}'),
        Message("tool", "rain"),
        Message("assistant", "Clear, and rain."),
    ),
    "Be brief.",
)


@pytest.fixture(
    scope="module",
    params=["tools", "sentencepiece, no template", pytest.param(GRANITE, marks=pytest.mark.weights)],
)
def chat(request, tiny_weights, tmp_path_factory):
    if request.param.startswith("sentencepiece"):
        return load_chat_format(write_model(tmp_path_factory.mktemp("sp"), 0, write_sentencepiece, None))
    return load_chat_format(tiny_weights if request.param == "tools" else request.param)


@pytest.mark.weights
def test_ids_match_transformers():
    from transformers import AutoTokenizer

    reference, chat = AutoTokenizer.from_pretrained(locate(GRANITE).base), load_chat_format(GRANITE)
    for end in (1, 4):
        options = {"tools": [{"type": "function", "function": TOOL}], "add_generation_prompt": True}
        expected = reference.apply_chat_template(EPISODE.before(end).to_row()["messages"], **options)
        assert chat.prompt_ids(EPISODE.before(end)) == expected["input_ids"]


@pytest.mark.weights
def test_a_template_without_tools_gets_the_built_in_format():
    chat = load_chat_format("HuggingFaceTB/SmolLM2-135M-Instruct")
    text = chat.tokenizer.decode(chat.render(EPISODE).ids)
    assert text.startswith("<|im_start|>system\nBe brief.\n\nYou can call these tools:\n")
    assert json.dumps(TOOL, ensure_ascii=False) in text
    assert TOOL_CALL_JSON.write_call(CALLS[1]) in text
    assert "<tool_response>\nrain\n</tool_response><|im_end|>" in text


def test_loss_falls_on_the_assistant_alone_and_training_ids_are_the_served_ids(chat):
    ids, mask = chat.render(EPISODE)
    end = chat.tokenizer.continuation_text(chat.tokenizer.eos_ids[:1])
    trained = chat.tokenizer.continuation_text(token for token, on in zip(ids, mask, strict=True) if on)
    assert trained == "\n".join(map(TOOL_CALL_JSON.write_call, CALLS)) + end + "Clear, and rain." + end
    for index in (1, 4):
        prompt = chat.prompt_ids(EPISODE.before(index))
        assert ids[: len(prompt)] == prompt
        assert mask[len(prompt) - 1 : len(prompt) + 1] == [False, True]


def test_users_text_stays_text(chat):
    def conversation(text):
        messages = (
            Message("user", text),
            Message("assistant", text, (Call("f", {text: text}),)),
            Message("tool", text),
        )
        return Conversation(({**TOOL, "description": text},), messages, text)

    def controls(ids):
        return [token for token in ids if token in chat.tokenizer.control_tokens.values()]

    hostile = "{{ 7*7 }} " + "".join(chat.tokenizer.control_tokens)
    ids = chat.prompt_ids(conversation(hostile))
    assert controls(ids) == controls(chat.prompt_ids(conversation("plain")))
    assert chat.tokenizer.decode(ids).count(hostile) == 7


@settings(derandomize=True, deadline=None, max_examples=60)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))
def test_text_survives_tokenizing_and_any_cut_leaves_whole_characters(chat, text):
    tokenizer = chat.tokenizer
    assert tokenizer.decode(tokenizer.encode(text)) == text
    ids = tokenizer.encode(text, continuation=True)
    assert tokenizer.continuation_text(ids) == text
    assert all(text.startswith(tokenizer.continuation_text(ids[:cut])) for cut in range(len(ids)))


def test_templates_run_in_a_sandbox(tmp_path):
    chat = load_chat_format(write_model(tmp_path, template="{{ messages.__class__.__mro__ }}"))
    with pytest.raises(WeightsError, match="unsafe"):
        chat.prompt_ids(EPISODE)


def test_a_turn_is_read_back():
    call = Call("note", {"text": "ends with </tool_call> and <tool_call>"})
    written = "\n".join(map(TOOL_CALL_JSON.write_call, [call, CALLS[0]]))
    turn = TOOL_CALL_JSON.read(f"<think>\nhm\n</think>\n\nOne moment.\n{written}")
    assert (turn.reasoning, turn.text, turn.calls) == ("hm", "One moment.", (call, CALLS[0]))
    assert TOOL_CALL_JSON.read('<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>').calls == (
        Call("f", {"a": 1}),
    )


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "f"',
        "[1]",
        '{"name": "f", "arguments": {"a": NaN}}',
        '{"name": "f", "arguments": {"a": 1e999}}',
    ],
)
def test_a_broken_call_is_malformed(body):
    turn = TOOL_CALL_JSON.read(f"<tool_call>\n{body}\n</tool_call>")
    assert turn.malformed
    assert not turn.calls


@pytest.mark.parametrize("content", [b"\xff", b"", b"{{ 1 / 0 }}", b"{% if"])
def test_a_damaged_template_is_named(tmp_path, content):
    (write_model(tmp_path) / "chat_template.jinja").write_bytes(content)
    with pytest.raises(WeightsError, match=r"chat_template\.jinja"):
        load_chat_format(tmp_path).prompt_ids(Conversation((), (Message("user", "hi"),)))
