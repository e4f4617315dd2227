"""Follows a turn while it is written, and gives the pieces of text that nothing later can change."""

from collections.abc import Callable, Iterator, Sequence

from needle.agent.backends.protocol import TextPiece, TurnRequest
from needle.agent.chat.call_reader import CallReader
from needle.agent.chat.chat_format import ChatFormat
from needle.agent.decoding.answer_format import answer_text
from needle.agent.decoding.response import Response
from needle.agent.decoding.stop_strings import before_stop, safe_to_stream


class TextStream:
    """Each method takes the whole output so far. A second attempt at a turn continues the same stream."""

    def __init__(self, turn: TurnRequest, chat_format: ChatFormat, can_call: bool):
        self._turn, self._options, self._format = turn, turn.options, chat_format
        self._is_only_json = bool(turn.options.answer_schema) and not can_call
        self._sent = {False: 0, True: 0}  # characters, by whether they are reasoning

    @property
    def has_sent_words(self) -> bool:
        return self._sent[False] > 0

    def has_stop_string(self, output: Sequence[int]) -> bool:
        stop = self._options.stop
        return bool(stop) and before_stop(self._read(output)[1], stop) is not None

    def new_pieces(self, output: Sequence[int], settled: Callable[[str], str]) -> Iterator[TextPiece]:
        """`settled` gives as much of the words as will not be replaced by others."""
        if not self._options.stream_text:
            return
        reader, words = self._read(output)
        if self._options.stream_reasoning and self._format.thinks:
            yield from self._unsent(reader.turn().reasoning, is_reasoning=True)
        yield from self._unsent(settled(safe_to_stream(words, self._options.stop)))

    def last_pieces(self, output: Sequence[int], response: Response) -> Iterator[TextPiece]:
        if not self._options.stream_text:
            return
        reader, words = self._read(output)
        holds_a_call = not response["success"] and reader.turn().malformed
        yield from self._unsent(words if holds_a_call else response["text"])

    def _read(self, output: Sequence[int]) -> tuple[CallReader, str]:
        written = self._format.tokenizer.to_bytes(output)
        reader = self._format.read(output)
        return reader, answer_text(written, reader) if self._is_only_json else reader.leading_words

    def _unsent(self, text: str, is_reasoning: bool = False) -> Iterator[TextPiece]:
        if piece := text[self._sent[is_reasoning] :]:
            self._sent[is_reasoning] = len(text)
            yield TextPiece(self._turn, piece, is_reasoning)
