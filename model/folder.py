"""The files of a model folder, and of an adapter folder."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from needle.errors import WeightsError

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
RECORD = "needle.json"  # how Needle trained the weights beside it; see docs/formats.md
RECORD_VERSION = 1
TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "chat_template.jinja",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
SMALL_FILES = (*TEXT_FILES, ADAPTER_CONFIG, RECORD)
ALL_FILES = (*SMALL_FILES, ADAPTER_WEIGHTS, "model*.safetensors", "model.safetensors.index.json")


@dataclass(frozen=True)
class ModelFiles:
    base: Path
    base_name: str  # its Hugging Face id, or its absolute path
    revision: str | None = None
    adapter: Path | None = None

    @property
    def folder(self) -> Path:
        """The folder that was asked for."""
        return self.adapter or self.base

    @property
    def text(self) -> Path:
        """Where the tokenizer and chat template are. An adapter may have been trained with its own."""
        return self.folder if has_tokenizer(self.folder) else self.base

    def record(self) -> dict[str, Any]:
        record = read_settings(self.folder, RECORD)
        if record and record.get("version") != RECORD_VERSION:
            raise WeightsError(
                f"{self.folder / RECORD} has format {record.get('version')}, and this Needle reads "
                f"{RECORD_VERSION}: upgrade Needle"
            )
        return record

    def stamp(self) -> str:
        """A cheap mark that changes whenever one of the files is rewritten."""
        files = [(str(path.absolute()), path.stat()) for path in self._paths()]
        facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def fingerprint(self) -> str:
        """A hash of the files' contents, the same on every machine."""
        return _hash_files(self._paths())

    def base_fingerprint(self) -> str:
        return _hash_files(weight_files(self.base))

    def _paths(self) -> list[Path]:
        return [path for folder in (self.base, self.adapter) if folder for path in model_files(folder)]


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


def has_tokenizer(folder: Path) -> bool:
    vocabularies = (folder / "tokenizer.json", folder / "tokenizer.model")
    return (folder / "tokenizer_config.json").is_file() and any(path.is_file() for path in vocabularies)


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file()


def weight_files(folder: Path) -> list[Path]:
    index = read_settings(folder, "model.safetensors.index.json")
    names = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
    paths = [folder / name for name in ([ADAPTER_WEIGHTS] if is_adapter(folder) else names)]
    for path in paths:
        if not path.is_file():
            pickled = any(folder.glob("*.bin")) or any(folder.glob("*.p[kt]*"))
            reason = "; pickled weights can run code, so convert them to safetensors" if pickled else ""
            raise WeightsError(f"{folder} has no {path.name}{reason}")
    return paths


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in ALL_FILES for path in folder.glob(pattern) if path.is_file()})


def replace_file(path: Path, content: bytes) -> None:
    """A reader, or a kill, meets the old file or the new one, and never half of it."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
