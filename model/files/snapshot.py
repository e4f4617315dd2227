"""One commit of a Hugging Face repository, in the Hugging Face cache.

The small files are downloaded first, so that the caller can refuse a model before it downloads the weights.
Files are requested by commit, and the cache's branch moves to that commit last. An update that fails or is
interrupted therefore leaves the earlier copy in use.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from needle.errors import WeightsError
from needle.model.files.folder import (
    ADAPTER_CONFIG,
    ALL_FILES,
    RECORD,
    SMALL_FILES,
    has_tokenizer,
    is_adapter,
    weight_files,
)

_TIMEOUT_SECONDS = 10  # for the first request, which shows whether the Hub can be reached
_CONFIGS = "config.json", ADAPTER_CONFIG


class Snapshot:
    """Finds the small files of `repository`. `folder` holds them, and is named after the commit."""

    def __init__(self, repository: str, revision: str | None, *, text_only: bool, refresh: bool):
        self.repository = repository
        self._revision = revision or "main"
        self._is_pinned = bool(re.fullmatch(r"[0-9a-f]{40}", self._revision))
        self._moves_branch = False
        cached = self._cached()
        if cached is None or not (text_only or _has_weights(cached)):
            with self._explaining_failure():
                self.folder = self._download(
                    self._revision if self._is_pinned else self._latest(), SMALL_FILES
                )
        else:
            self.folder = self._updated(cached, refresh)

    def download_weights(self) -> None:
        if not _has_weights(self.folder):
            with self._explaining_failure():
                self._download(self.folder.name, ALL_FILES)
            weight_files(self.folder)  # raises if the repository has no safetensors

    def make_current(self) -> None:
        """Let later loads find this commit under the name of its branch or tag."""
        from huggingface_hub import hf_hub_download

        if self._moves_branch:
            config = ADAPTER_CONFIG if is_adapter(self.folder) else "config.json"
            with self._explaining_failure():
                hf_hub_download(self.repository, config, revision=self._revision)

    def _cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        for name in _CONFIGS:
            with self._explaining_failure():  # the id may be malformed
                found = try_to_load_from_cache(self.repository, name, revision=self._revision)
            if isinstance(found, str):
                folder = Path(found).parent
                return folder if has_tokenizer(folder) or is_adapter(folder) else None
        return None

    def _updated(self, cached: Path, refresh: bool) -> Path:
        """The Hub's copy if it is newer or has files that `cached` lacks, and if the Hub can be reached."""
        listed = self._listed_files(cached.name)
        missing = [name for name in SMALL_FILES if name in listed and not (cached / name).is_file()]
        if listed:
            must_ask = bool(missing) or (refresh and not self._is_pinned)
        else:  # PEFT, for one, downloads only its own files, and leaves no list of the others
            must_ask = refresh or (is_adapter(cached) and not (cached / RECORD).is_file())
        if not must_ask:
            return cached
        try:
            commit = self._latest() if refresh else self._commit_of(cached.name)
            if commit == cached.name and listed and not missing:
                return cached
            return self._download(commit, SMALL_FILES)
        except Exception as error:  # the HTTP client's error types change between versions
            self._moves_branch = False
            if refresh or missing:
                lack = f", which lacks {', '.join(missing)}" if missing else ""
                warnings.warn(
                    f"could not check Hugging Face for changes to {self.repository} "
                    f"({type(error).__name__}); using the cached copy{lack}",
                    stacklevel=1,
                )
            return cached

    def _listed_files(self, commit: str) -> set[str]:
        """The commit's files, if an earlier download cached their list."""
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        try:
            return {file.path for file in get_cached_repo_tree(self.repository, revision=commit)}
        except CachedRepoTreeNotFoundError:
            return set()

    def _latest(self) -> str:
        commit = self._commit_of(self._revision)
        cached = self._cached()
        self._moves_branch = cached is None or cached.name != commit
        return commit

    def _commit_of(self, revision: str) -> str:
        """The commit that files are served from. A mirror's description of a model may name another one."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import RemoteEntryNotFoundError

        for name in _CONFIGS:
            with suppress(RemoteEntryNotFoundError):
                url = hf_hub_url(self.repository, name, revision=revision)
                return str(get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash)
        raise WeightsError(f"{self.repository!r} on Hugging Face has no {' or '.join(_CONFIGS)}")

    def _download(self, commit: str, patterns: tuple[str, ...]) -> Path:
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(self.repository, revision=commit, allow_patterns=list(patterns)))

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

        try:
            yield
        except WeightsError:
            raise
        except (HFValidationError, RepositoryNotFoundError, RevisionNotFoundError) as error:
            raise WeightsError(
                f"{self.repository!r} is not a local folder, and Hugging Face has no such model or revision "
                "open to you (a private or gated model needs `hf auth login`)"
            ) from error
        except Exception as error:
            name = self.repository if self._revision == "main" else f"{self.repository}@{self._revision}"
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise WeightsError(
                f"{self.repository!r} is not a local folder, and could not be downloaded ({cause}). "
                f"Run `needle fetch {name}` with a network connection and HF_HUB_OFFLINE unset, "
                "or pass a model folder as weights"
            ) from error


def _has_weights(folder: Path) -> bool:
    try:
        return bool(weight_files(folder))
    except WeightsError:
        return False
