"""From a model's name to a folder on disk, through the Hugging Face cache."""

import os
import re
from pathlib import Path

from needle.errors import WeightsError
from needle.model.folder import MODEL_FILES, TEXT_FILES, weight_files

Weights = str | os.PathLike[str] | None

GRANITE = "ibm-granite/granite-4.0-350m"
DEFAULT_WEIGHTS = GRANITE
_PINNED = {GRANITE: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"}
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")


def weights_name(weights: Weights) -> str:
    return DEFAULT_WEIGHTS if weights is None else os.fspath(weights)


def locate(weights: Weights, *, text_only: bool = False) -> Path:
    """The folder that holds `weights`. The network is used only if it is not cached yet.

    `text_only` asks for the config, tokenizer and chat template alone.
    """
    name = weights_name(weights)
    path = Path(name).expanduser()
    if name not in _PINNED and path.exists():
        return _check_folder(path)
    match = _HUB_ID.fullmatch(name)
    if match is None or isinstance(weights, os.PathLike):
        raise WeightsError(f"weights {name!r} is neither a folder nor a Hugging Face id such as {GRANITE!r}")
    repository, revision = match[1], match[2] or _PINNED.get(match[1])
    folder = _cached(repository, revision, text_only) or _download(repository, revision, text_only)
    return _check_folder(folder)


def _check_folder(path: Path) -> Path:
    if not path.is_dir():
        raise WeightsError(
            f"{path} is a file; weights must be a folder with config.json and safetensors "
            "(pickles, .cact and .gguf files do not load)"
        )
    if (path / "adapter_config.json").is_file():
        raise WeightsError(f"{path} holds an adapter, which this version cannot load; merge it into its base")
    if not (path / "config.json").is_file():
        raise WeightsError(f"{path} is not a model folder: it has no config.json")
    return path


def _cached(repository: str, revision: str | None, text_only: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    # An interrupted download leaves some of the files.
    has_tokenizer = (folder / "tokenizer.json").exists() or (folder / "tokenizer.model").exists()
    if not (has_tokenizer and (folder / "tokenizer_config.json").exists()):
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
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=list(TEXT_FILES)))
        if not text_only:
            snapshot_download(repository, revision=revision, allow_patterns=list(MODEL_FILES))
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
