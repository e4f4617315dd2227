"""From a model's name to a folder on disk, through the Hugging Face cache."""

import os
import re
from dataclasses import replace
from pathlib import Path

from needle.errors import WeightsError
from needle.model.folder import (
    ADAPTER_CONFIG,
    ALL_FILES,
    SMALL_FILES,
    ModelFiles,
    has_tokenizer,
    is_adapter,
    read_settings,
    weight_files,
)

Weights = str | os.PathLike[str] | None

GRANITE = "ibm-granite/granite-4.0-350m"
TUNED = "needle:tuned"
DEFAULT_WEIGHTS = TUNED
_PACKAGED = {TUNED: Path(__file__).with_name("tuned")}  # see docs/model-card.md
_PINNED = {GRANITE: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"}
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")


def weights_name(weights: Weights) -> str:
    return DEFAULT_WEIGHTS if weights is None else os.fspath(weights)


def locate(weights: Weights, *, text_only: bool = False) -> ModelFiles:
    """The files of `weights`, and of its base if it is an adapter. The network is used only if needed.

    `text_only` asks for the config, tokenizer and chat template alone.
    """
    files = _find(weights if isinstance(weights, os.PathLike) else weights_name(weights), text_only)
    if not is_adapter(files.base):
        return files
    adapter = files.base
    settings = read_settings(adapter, ADAPTER_CONFIG)
    name, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not name or not isinstance(name, str):
        raise WeightsError(f"{adapter / ADAPTER_CONFIG} names no base model in base_model_name_or_path")
    if not text_only:
        weight_files(adapter)
    try:
        base = _find(adapter / name if (adapter / name).is_dir() else name, text_only, revision)
    except WeightsError as error:
        if weights_name(weights) in _PACKAGED:  # a path inside the package would only puzzle
            raise
        raise WeightsError(
            f"the base that {adapter / ADAPTER_CONFIG} names cannot be used: {error}"
        ) from error
    if is_adapter(base.base):
        raise WeightsError(f"the base that {adapter / ADAPTER_CONFIG} names is itself an adapter")
    return replace(base, adapter=adapter)


def _find(weights: str | os.PathLike[str], text_only: bool, revision: str | None = None) -> ModelFiles:
    name = os.fspath(weights)
    path = _PACKAGED.get(name) or Path(name).expanduser()
    if name not in _PINNED and path.exists():
        return ModelFiles(_check_folder(path.resolve()), str(path.resolve()))
    match = _HUB_ID.fullmatch(name)
    if match is None or isinstance(weights, os.PathLike):
        raise WeightsError(f"weights {name!r} is neither a folder nor a Hugging Face id such as {GRANITE!r}")
    repository, revision = match[1], match[2] or revision or _PINNED.get(match[1])
    folder = _cached(repository, revision, text_only) or _download(repository, revision, text_only)
    return ModelFiles(_check_folder(folder), repository, folder.name)  # a snapshot is named by its commit


def _check_folder(path: Path) -> Path:
    if not path.is_dir():
        raise WeightsError(
            f"{path} is a file; weights must be a folder with config.json and safetensors "
            "(pickles, .cact and .gguf files do not load)"
        )
    if not (path / "config.json").is_file() and not is_adapter(path):
        raise WeightsError(f"{path} is not a model folder: it has no config.json or {ADAPTER_CONFIG}")
    return path


def _cached(repository: str, revision: str | None, text_only: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = (
        try_to_load_from_cache(repository, n, revision=revision) for n in ("config.json", ADAPTER_CONFIG)
    )
    folder = next((Path(config).parent for config in found if isinstance(config, str)), None)
    # An interrupted download leaves some of the files.
    if folder is None or not (has_tokenizer(folder) or is_adapter(folder)):
        return None
    try:
        return folder if text_only or weight_files(folder) else None
    except WeightsError:
        return None


def _download(repository: str, revision: str | None, text_only: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    try:
        # The small files come first, so that cached weights imply a complete folder.
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=list(SMALL_FILES)))
        if not text_only:
            snapshot_download(repository, revision=revision, allow_patterns=list(ALL_FILES))
    except (RepositoryNotFoundError, RevisionNotFoundError) as error:
        raise WeightsError(
            f"{repository!r} is not a local folder, and Hugging Face has no such model or revision "
            "open to you (a private or gated model needs `hf auth login`)"
        ) from error
    except Exception as error:  # the hub's HTTP client raises its own types, which change between versions
        raise WeightsError(
            f"{repository!r} is not a local folder, is not cached, and could not be downloaded "
            f"({type(error).__name__}). Run `needle fetch {repository}` with a network connection and "
            "HF_HUB_OFFLINE unset, or pass a model folder as weights"
        ) from error
    return folder
