"""An index of a catalogue, which scores tools by embedding similarity and by BM25."""

import logging
import threading
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import bm25s
import numpy as np
from Stemmer import Stemmer

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.retrieval.embeddings import embed, tool_vectors
from needle.agent.retrieval.texts import Schema, details, parts, spelled, summary

# Chosen on the tuning half of benchmarks/retrieval.py.
LEXICAL_WEIGHT = 0.5
# BM25 scores are divided by the best score, or by this if it is larger, so that a weak match stays weak.
_STRONG_MATCH = 5.0
_LONG_REQUEST = 200  # characters
_TOOLS_AT_ONCE = 256  # tokenized between two chances to cancel

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # bm25s sets DEBUG, which would fill the user's log.


class ToolIndex:
    def __init__(self, tools: tuple[Schema, ...], path: Path | None = None):
        self.tools, self.path = tools, path
        self._places = {tool["name"]: place for place, tool in enumerate(tools)}
        self._vectors = tool_vectors([summary(tool) for tool in tools], path)  # [tools, D]
        documents: list[list[str]] = []
        for start in range(0, len(tools), _TOOLS_AT_ONCE):
            stop_if_cancelled()
            some = tools[start : start + _TOOLS_AT_ONCE]
            documents += _words([f"{summary(tool)} {summary(tool)} {details(tool)}" for tool in some])
        self._lexical = bm25s.BM25(csc_backend="scipy")
        # BM25 fails on an empty vocabulary, so a tool with no words gets "_", which matches no request.
        self._lexical.index([words or ["_"] for words in documents], show_progress=False)
        # Every turn of a run scores the same texts.
        self.scores = lru_cache(maxsize=8)(self._scores)
        self.request_scores = lru_cache(maxsize=8)(self._request_scores)

    def places(self, names: Iterable[str]) -> list[int]:
        """The positions of the named tools in the catalogue. Unknown names are ignored."""
        return [self._places[name] for name in names if name in self._places]

    def rankers(self, texts: tuple[str, ...], vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosine similarity and the scaled BM25 score, each [texts, tools]. `vectors` is [texts, D]."""
        queries = map(self._lexical.get_tokens_ids, _words([spelled(text) for text in texts]))
        lexical = np.stack([self._lexical.get_scores_from_ids(ids) for ids in queries])
        # `@` would use BLAS, whose threads keep spinning on the cores that the model needs next.
        semantic = np.einsum("qd,td->qt", vectors, self._vectors)
        return semantic, lexical / np.maximum(lexical.max(axis=1, keepdims=True), _STRONG_MATCH)

    def _scores(self, texts: tuple[str, ...]) -> np.ndarray:
        """The combined score of each tool for each text, [texts, tools]."""
        if not texts:
            return np.zeros((0, len(self.tools)))
        return self._fused(texts, embed(texts))

    def _request_scores(self, request: str) -> np.ndarray:
        """The scores for the whole request and then for each of its parts, [1 + parts, tools]."""
        texts = (request, *parts(request))
        if len(texts) == 1 or len(request) < _LONG_REQUEST:
            return self._scores(texts)
        vectors = embed(texts[1:])  # Using their mean for the whole request halves the encoder's work.
        total = vectors.sum(axis=0)
        return self._fused(texts, np.vstack([total / np.linalg.norm(total), vectors]))

    def _fused(self, texts: tuple[str, ...], vectors: np.ndarray) -> np.ndarray:
        semantic, lexical = self.rankers(texts, vectors)
        return semantic + LEXICAL_WEIGHT * lexical


def best(scores: np.ndarray, count: int) -> list[int]:
    """The positions of the highest scores, best first. In a tie, the earlier tool wins."""
    count = min(count, len(scores))
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]].tolist()


_lock = threading.Lock()
_recent: deque[ToolIndex] = deque(maxlen=4)


def shared_index(tools: tuple[Schema, ...], path: Path | None) -> ToolIndex:
    """The index of `tools`. Agents share it, so that making a new agent for each request is cheap."""
    with _lock:
        index = next((i for i in _recent if i.path == path and (i.tools is tools or i.tools == tools)), None)
    index = index or ToolIndex(tools, path)  # Building one can take a minute, so it holds no lock.
    with _lock:
        index.tools = tools  # The next lookup then matches by identity, which is faster.
        if index in _recent:
            _recent.remove(index)
        _recent.appendleft(index)
    return index


def _words(texts: list[str]) -> list[list[str]]:
    return bm25s.tokenize(texts, stemmer=Stemmer("english"), return_ids=False, show_progress=False)
