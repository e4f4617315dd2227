"""The files of a model folder."""

import hashlib
import json
from pathlib import Path
from typing import Any

from needle.errors import WeightsError

TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "chat_template.jinja",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
MODEL_FILES = (*TEXT_FILES, "model*.safetensors", "model.safetensors.index.json")


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """One of the folder's JSON files, or {} if it is absent."""
    path = folder / name
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise WeightsError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise WeightsError(f"{path} must hold a JSON object")
    return settings


def weight_files(folder: Path) -> list[Path]:
    index = read_settings(folder, "model.safetensors.index.json")
    paths = [folder / name for name in sorted(set(index.get("weight_map", {}).values()))]
    paths = paths or [folder / "model.safetensors"]
    for path in paths:
        if not path.is_file():
            pickled = any(folder.glob("*.bin")) or any(folder.glob("*.p[kt]*"))
            reason = "; pickled weights can run code, so convert them to safetensors" if pickled else ""
            raise WeightsError(f"{folder} has no {path.name}{reason}")
    return paths


def stamp(folder: Path) -> str:
    """A cheap mark that changes whenever one of the model's files is rewritten."""
    files = [(path.name, path.stat()) for path in _model_files(folder)]
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files]
    return hashlib.sha256(repr((str(folder.resolve()), facts)).encode()).hexdigest()[:16]


def fingerprint(folder: Path) -> str:
    """A hash of the model's contents, the same on every machine."""
    digest = hashlib.sha256()
    for path in _model_files(folder):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.is_file()})
