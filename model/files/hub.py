"""Find the files that a `weights` argument names: a local folder, a packaged adapter or a Hugging Face id."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from needle.errors import WeightsError
from needle.model.files.adapter_config import AdapterConfig
from needle.model.files.config import read_config
from needle.model.files.folder import ADAPTER_CONFIG, ModelFiles, is_adapter, weight_files
from needle.model.files.snapshot import Snapshot

Weights = str | os.PathLike[str] | None

GRANITE = "ibm-granite/granite-4.0-350m"
TUNED = "needle:tuned"
DEFAULT_WEIGHTS = TUNED
REQUESTS = "needle:requests"  # writes the user's side of planned rows
# docs/model-card.md describes these.
_PACKAGED = {f"{TUNED}-{number}": Path(__file__).parents[1] / f"tuned_{number}" for number in (1, 2, 3)}
_PACKAGED[TUNED] = _PACKAGED[f"{TUNED}-3"]
_PACKAGED[REQUESTS] = Path(__file__).parents[1] / "requests_1"
_PINNED = {GRANITE: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"}
# Tool retrieval uses this model. It is the only one that may be downloaded although it is not a decoder.
_SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")


def weights_name(weights: Weights) -> str:
    return DEFAULT_WEIGHTS if weights is None else os.fspath(weights)


def resuming_advice(began_with: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """The start of a sentence that names the weights which a run began with, if they are not those given."""
    name, sha256 = began_with.get("name"), began_with.get("sha256")
    if not sha256 or sha256 == given.get("sha256"):
        return ""
    if name == TUNED:  # a later release may have another default
        name = next((each for each in _PACKAGED if locate(each).fingerprint() == sha256), None)
    return "" if name in (None, given.get("name")) else f"pass --weights {name} (weights=) to resume it, or "


def locate(weights: Weights, *, text_only: bool = False, refresh: bool = False) -> ModelFiles:
    """The files of `weights`, and of its base if it is an adapter. Only missing files are downloaded.

    `text_only` asks for the config, the tokenizer and the chat template, without the weights.
    `refresh` also asks the Hub whether a cached model has changed, and warns if it cannot be asked.
    """
    snapshots: list[Snapshot] = []

    def find(name: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
        source = _resolve(name, revision)
        if isinstance(source, Path):
            return ModelFiles(_check_folder(source), str(source))
        snapshots.append(snapshot := Snapshot(*source, text_only=text_only, refresh=refresh))
        folder = _check_folder(snapshot.folder)
        if not (text_only or is_adapter(folder) or snapshot.repository == _SENTENCE_ENCODER):
            read_config(folder)  # refuses an unsupported model before any weights are downloaded
        return ModelFiles(folder, snapshot.repository, folder.name)

    files = find(weights if isinstance(weights, os.PathLike) else weights_name(weights))
    if is_adapter(adapter := files.base):
        config = AdapterConfig(adapter)
        if not config.base:
            raise WeightsError(f"{config.path} names no base model in base_model_name_or_path")
        if not text_only:
            config.refuse_unimplemented()
            if not snapshots:
                weight_files(adapter)  # raises if a local adapter has none
        try:
            relative = adapter / config.base
            base = find(relative if os.path.isdir(relative) else config.base, config.revision)
        except WeightsError as error:
            if weights_name(weights) in _PACKAGED:  # the user never chose this path, so it would not help
                raise
            raise WeightsError(f"the base that {config.path} names cannot be used: {error}") from error
        if is_adapter(base.base):
            raise WeightsError(f"the base that {config.path} names is itself an adapter")
        files = ModelFiles(base.base, base.base_name, base.revision, adapter)
    if not text_only:
        for snapshot in snapshots:
            snapshot.download_weights()
    for snapshot in snapshots:
        snapshot.make_current()
    return files


def _resolve(weights: str | os.PathLike[str], revision: str | None) -> Path | tuple[str, str | None]:
    """A local path, or else a repository and its revision."""
    name = os.fspath(weights)
    path = _PACKAGED.get(name) or Path(os.path.expanduser(name))
    if name not in _PINNED and os.path.exists(path):
        return path.resolve()
    match = _HUB_ID.fullmatch(name)
    if match is None or isinstance(weights, os.PathLike):
        raise WeightsError(f"weights {name!r} is neither a folder nor a Hugging Face id such as {GRANITE!r}")
    return match[1], match[2] or revision or _PINNED.get(match[1])


def _check_folder(path: Path) -> Path:
    if not path.is_dir():
        raise WeightsError(
            f"{path} is a file; weights must be a folder with config.json and safetensors "
            "(pickles, .cact and .gguf files do not load)"
        )
    if not (path / "config.json").is_file() and not is_adapter(path):
        raise WeightsError(f"{path} is not a model folder: it has no config.json or {ADAPTER_CONFIG}")
    return path
