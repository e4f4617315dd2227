"""The judge's weights, its verdict and its file.

Each ground for declining gets a linear score, and making the calls gets 0. A softmax over these scores
gives the probability of each outcome.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from needle.agent.choosing.declines import REASONS, TURN_REASONS, Decline
from needle.agent.choosing.evidence import ARGUMENT_STATES, MEASURES, TURN_STATES, Ground
from needle.errors import WeightsError
from needle.model.files.config import ModelConfig
from needle.model.files.folder import JUDGE, replace_file

VERSION = 1


class Head(NamedTuple):
    """The linear score of one reason. Refitting needs the scales, so they are not folded into the weights."""

    mean: np.ndarray  # [features]
    scale: np.ndarray  # [features]
    weights: np.ndarray  # [features + 1], with the bias last

    def inputs(self, features: np.ndarray) -> np.ndarray:
        return np.append((features - self.mean) * self.scale, np.float32(1))


class Verdict(NamedTuple):
    decline: Decline | None
    acceptance: float  # the probability that the request should be served with calls


@dataclass(frozen=True, eq=False)
class Judge:
    layers: tuple[int, ...]  # whose outputs it reads, counted from 0
    heads: Mapping[str, Head]  # by reason
    least_acceptance: float = 0.5

    def score(self, reason: str, features: np.ndarray) -> float:
        head = self.heads[reason]
        return float(head.weights @ head.inputs(features))

    def verdict(self, grounds: Sequence[Ground]) -> Verdict:
        scores = [self.score(ground.decline.reason, ground.features) for ground in grounds]
        acceptance = float(np.exp(-np.logaddexp.reduce([0.0, *scores])))
        if acceptance >= self.least_acceptance:
            return Verdict(None, acceptance)
        return Verdict(grounds[int(np.argmax(scores))].decline, acceptance)

    def write(self, folder: Path) -> None:
        from safetensors.numpy import save

        settings = {"version": VERSION, "layers": self.layers, "least_acceptance": self.least_acceptance}
        arrays = {f"{r}.{part}": a for r, head in self.heads.items() for part, a in head._asdict().items()}
        tensors = {name: np.array(value, np.float64, ndmin=1) for name, value in settings.items()}
        replace_file(folder / JUDGE, save(tensors | {n: a.astype(np.float32) for n, a in arrays.items()}))


def read_judge(folder: Path, config: ModelConfig) -> Judge | None:
    from needle.model.files.tensor_files import TensorFiles

    if not (path := folder / JUDGE).is_file():
        return None
    file = TensorFiles([path])
    if (version := file.read("version", (1,))[0]) > VERSION:
        raise WeightsError(f"{path} has format {version:g}, and this Needle reads {VERSION}: upgrade Needle")
    layers = tuple(int(layer) for layer in file.read("layers").ravel())
    if not layers or not all(0 <= layer < config.num_layers for layer in layers):
        raise WeightsError(f"{path} reads the layers {layers}, but the model has {config.num_layers}")
    if not 0 <= (least := float(file.read("least_acceptance", (1,))[0])) <= 1:
        raise WeightsError(f"least_acceptance in {path} must be from 0 to 1, not {least:g}")
    heads = {}
    for reason in REASONS:
        states = TURN_STATES if reason in TURN_REASONS else ARGUMENT_STATES
        size = states * len(layers) * config.hidden_size + MEASURES
        sizes = zip(Head._fields, (size, size, size + 1), strict=True)
        heads[reason] = Head(*(file.read(f"{reason}.{part}", (length,)) for part, length in sizes))
    return Judge(layers, heads, least)
