"""Renders prompts for one model, and refuses those that do not fit its context."""

import json
from collections.abc import Sequence
from itertools import takewhile
from operator import is_

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.chat.conversation import Conversation, Message
from needle.errors import ContextError

_MAX_CHARS_A_TOKEN = 32  # lets an enormous text be refused without tokenizing it


class Prompts:
    """An agent asks whether a turn fits and then asks for that turn, so the latest prompt is remembered."""

    def __init__(self, chat_format: ChatFormat, context: int):
        self.context = context
        self._format = chat_format
        self._latest: tuple[Conversation, bool, list[int]] | None = None
        self._bare: tuple[Sequence[object], list[int]] | None = (
            None  # some tools, and their prompt with no text
        )

    def ids(self, conversation: Conversation, max_new_tokens: int, thinking: bool = False) -> list[int]:
        latest = self._latest
        if latest and _is_same(latest[0], conversation) and latest[1] == thinking:
            ids = latest[2]
        elif (characters := _characters(conversation)) > self.context * _MAX_CHARS_A_TOKEN:
            raise self._overflow(f"{characters:,} characters", conversation, max_new_tokens)
        else:
            ids = self._format.prompt_ids(conversation, thinking)
            self._latest = conversation, thinking, ids
        if len(ids) + max_new_tokens > self.context:
            raise self._overflow(f"{len(ids):,} tokens", conversation, max_new_tokens)
        return ids

    def tools_part(self, conversation: Conversation, ids: Sequence[int]) -> list[int]:
        """As much of the prompt's start as depends on the tools alone. It holds nothing that anyone said."""
        if not (bare := self._bare) or bare[0] is not conversation.tools:
            unsaid = Conversation(conversation.tools, (Message("user", ""),))
            bare = self._bare = conversation.tools, self._format.prompt_ids(unsaid)
        return [
            token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(bare[1], ids, strict=False))
        ]

    def raw_ids(self, prompt: str | Sequence[int]) -> list[int]:
        """Text gets the tokens that `generate` gives it. There must be room for one more."""
        if isinstance(prompt, str) and len(prompt) > self.context * _MAX_CHARS_A_TOKEN:
            raise self._overflow(f"{len(prompt):,} characters", Conversation(), 1)
        ids = self._format.tokenizer.encode_prompt(prompt) if isinstance(prompt, str) else list(prompt)
        if len(ids) >= self.context:
            raise self._overflow(f"{len(ids):,} tokens", Conversation(), 1)
        return ids

    def _overflow(self, size: str, conversation: Conversation, max_new_tokens: int) -> ContextError:
        tools = f", with {len(conversation.tools)} tools" if conversation.tools else ""
        reply = f"max_new_tokens={max_new_tokens}" if max_new_tokens > 1 else "one token of reply"
        return ContextError(
            f"the prompt ({size}{tools}) and {reply} "
            f"do not fit the context of {self.context:,} tokens; shorten them or raise max_context"
        )


def _is_same(first: Conversation, second: Conversation) -> bool:
    """Equality is not enough: it ignores the order of keys, and takes 1 for true."""
    same_messages = all(map(is_, first.messages, second.messages))
    return first.tools is second.tools and same_messages and first == second


def _characters(conversation: Conversation) -> int:
    calls = [call.to_dict() for message in conversation.messages for call in message.calls]
    texts = [message.content + message.reasoning for message in conversation.messages]
    texts += [json.dumps(each, ensure_ascii=False) for each in (*conversation.tools, *calls)]
    return len(conversation.system or "") + sum(map(len, texts))
