"""Decode requests with their hidden states, and keep them on disk so that an interrupted build resumes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save
from tqdm import tqdm

from needle.agent.backends.local import LocalBackend
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.evidence import Written
from needle.agent.retrieval import Selector
from needle.model.engine.generation import Token
from needle.model.files.folder import replace_file
from needle.training.synthesis.rows import digest
from needle.training.tuning.judge_fitting import written_turns

_CHUNK = 100  # requests in a file
_MAX_NEW_TOKENS = 256


def stored_turns(
    backend: LocalBackend, conversations: Sequence[Conversation], layers: tuple[int, ...], folder: Path
) -> Iterator[Written]:
    for start in tqdm(range(0, len(conversations), _CHUNK), unit=f"{_CHUNK} requests"):
        chunk = conversations[start : start + _CHUNK]
        path = folder / digest([layers, [each.to_row() for each in chunk]])
        if not path.exists():
            replace_file(path, _decoded(backend, chunk, layers))
        arrays = load_file(path)
        for index, conversation in enumerate(chunk):
            calls, tokens = json.loads(arrays[f"{index}.turn"].tobytes())
            output = [Token(*token) for token in tokens]
            yield Written(conversation, calls, output, arrays[f"{index}.states"])


def _decoded(backend: LocalBackend, chunk: Sequence[Conversation], layers: tuple[int, ...]) -> bytes:
    arrays = {}
    for index, written in written_turns(backend, Selector(), chunk, layers, _MAX_NEW_TOKENS):
        arrays[f"{index}.turn"] = np.frombuffer(
            json.dumps([written.calls, written.output]).encode(), np.uint8
        )
        arrays[f"{index}.states"] = written.states
    return save(arrays)
