"""Decide what a new run does with its output folder: start in it, resume it, replace its contents or refuse.

Weights and checkpoints are never deleted to make room. A run that overwrites them trains in a subfolder, and
is copied over them only when it has finished. The subfolder is named by a hash of the run's settings, so the
same command finds it again after an interruption.
"""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from needle.errors import DataError, TrainingError
from needle.model.files.folder import ModelFiles, model_files
from needle.model.files.hub import resuming_advice
from needle.training.run_folders import sole_writer, user_entries
from needle.training.tuning.folder import (
    CHECKPOINTS,
    DEFINING_FILES,
    METRICS,
    REPLACEMENT_PREFIX,
    SETTINGS,
    START,
    TEACHING,
    TENSORBOARD,
    TrainingFolder,
)
from needle.training.tuning.recipe import UNSTORED

# These recipe keys may change when a run is resumed, for instance after it ran out of memory.
_CHANGEABLE_KEYS = ("checkpoint_every", "tensorboard", "pack_tokens", "rematerialize", "tool_timeout")
_SUBFOLDERS = (CHECKPOINTS, START, TENSORBOARD)
_HASH_LENGTH = 12
_OVERWRITE = "choose another folder, or replace it with --overwrite (overwrite=True)"


def refuse_unrelated(out: TrainingFolder) -> None:
    """A folder of other files is refused even with `overwrite`. Hidden files, such as .git, may stay."""
    if out.is_run() or out.has_weights() or _replacements(out) or (out.path / TEACHING).is_file():
        return
    if out.path.is_file() or any(not entry.name.startswith(".") for entry in user_entries(out.path)):
        found = f", as its {SETTINGS} is damaged or not Needle's" if (out.path / SETTINGS).exists() else ""
        raise DataError(f"{out.path} exists and is not a training run{found}: choose a new or empty folder")


def refuse_start_inside(out: TrainingFolder, start: ModelFiles) -> None:
    """The run would overwrite the weights that it is reading, and that its adapter needs."""
    subfolders = [
        path.resolve() for path in (*(out.path / name for name in _SUBFOLDERS), *_replacements(out))
    ]
    for path in filter(None, (start.base, start.adapter)):
        if path == out.path.resolve() or any(map(path.is_relative_to, subfolders)):
            raise TrainingError(f"training starts from {path}, so its result needs another folder")


def working_folder(out: TrainingFolder, settings: dict[str, Any]) -> TrainingFolder:
    """Where the run trains, once the first process has entered `writing`."""
    replacement = _replacement(out, settings)
    return replacement if (replacement.path / SETTINGS).exists() else out


@contextmanager
def writing(out: TrainingFolder, settings: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Lock `out` and prepare the working folder. If the body succeeds, the run ends up in `out`."""
    with sole_writer(out.path):
        folder = _prepare(out, settings, overwrite)
        try:
            folder.write_settings(settings)
            yield
        except BaseException:
            if folder is not out and not folder.has_progress():
                _discard(folder.path)
            raise
        shutil.rmtree(folder.path / CHECKPOINTS, ignore_errors=True)
        if folder is not out:
            _install(folder, out)


def _prepare(out: TrainingFolder, settings: dict[str, Any], overwrite: bool) -> TrainingFolder:
    replacement = _replacement(out, settings)
    if (replacement.path / SETTINGS).exists() and replacement.has_progress():
        _check_resumable(replacement, settings)
        return replacement
    _discard(replacement.path)
    # The metrics of a finished run are worth keeping even if its weights were moved elsewhere.
    if not out.has_progress() and (overwrite or not out.is_finished()):
        if out.is_run():
            _clear(out)
        return out
    if overwrite:
        replacement.path.mkdir()
        return replacement
    _check_resumable(out, settings)
    return out


def _check_resumable(folder: TrainingFolder, settings: dict[str, Any]) -> None:
    for name in METRICS, SETTINGS:
        if not (folder.path / name).is_file():
            raise DataError(f"{folder.path} holds weights, but no {name} to resume from: {_OVERWRITE}")
    if difference := _difference(folder.settings(), settings):
        raise DataError(f"{folder.path} holds a run with {difference}{_OVERWRITE}")
    if "code" in settings["data"] and "code" not in folder.settings()["data"]:
        name = settings["data"]["environment"]
        message = f"an earlier release wrote {folder.path}, so Needle cannot tell whether {name} has changed"
        warnings.warn(f"{message}. If it has, {_OVERWRITE}", stacklevel=1)
    folder.record()  # a damaged one is reported before training, and not after
    if not folder.is_finished() and not (folder.path / CHECKPOINTS).exists():
        raise folder.damaged(METRICS, f"it stops before the run's end, and there is no {CHECKPOINTS} folder")
    if folder.is_finished() and not folder.has_weights():
        raise DataError(f"{folder.path} holds a finished run whose weights are missing: {_OVERWRITE}")


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """What sets two runs apart, and then the flags that would resume the old one, if there are any."""
    was, now = UNSTORED | old["recipe"], UNSTORED | _fixed_recipe(new)
    if keys := [key for key, value in now.items() if was.get(key) != value]:
        first = keys[0]
        if {"epochs", "steps"} & {*keys} and was["rounds"] > 1:  # a stated length would mean one round
            keys.append("rounds")
        flags = " ".join(_flag(key, was[key]) for key in dict.fromkeys(keys) if was.get(key) is not None)
        dropped = " ".join(_flag(key, now[key]) for key in keys if was.get(key) is None)
        advice = " and ".join(f"{verb} {each}" for verb, each in [("pass", flags), ("drop", dropped)] if each)
        return (
            f"another recipe ({first} {was.get(first)} in its {SETTINGS}, not {now[first]}): "
            f"{advice} to resume it, or "
        )
    for kind in "loss", "optimizer", "metric":
        began_with, given = (each.get("code", {}).get(kind) for each in (old, new))
        if began_with != given:
            if not began_with:
                return f"the built-in {kind}: drop yours to resume it, or "
            name = f" ({began_with['name']})" if "name" in began_with else ""
            if not given:
                return f"your own {kind}{name}: pass it again to resume it, or "
            return f"another {kind}{name}, or another version of its code or settings: "
    # An earlier release stored no hash of the environment's code.
    if old["data"] | {"code": None} != new["data"] | {"code": None}:
        return f"other data, according to its {SETTINGS}: "
    if old["data"].get("code") not in (None, new["data"].get("code")):
        name = old["data"].get("environment")
        return f"another version of the code of {name}, or of a module that it imports: "
    if old["start"].get("sha256") != new["start"].get("sha256"):
        advice = resuming_advice(old["start"], new["start"])
        return f"other starting weights ({old['start'].get('name')} in its {SETTINGS}): {advice}"
    return None


def _flag(key: str, value: Any) -> str:
    if key == "model":  # it has no flag
        return f"model={value}"
    return f"--{key.replace('_', '-')} {','.join(map(str, value)) if isinstance(value, list) else value}"


def _fixed_recipe(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings["recipe"].items() if key not in _CHANGEABLE_KEYS}


def _replacement(out: TrainingFolder, settings: dict[str, Any]) -> TrainingFolder:
    identity = [_fixed_recipe(settings), settings["data"], settings["start"].get("sha256")]
    identity += [settings["code"]] if "code" in settings else []
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return TrainingFolder(out.path / (REPLACEMENT_PREFIX + digest[:_HASH_LENGTH]))


def _replacements(out: TrainingFolder) -> list[Path]:
    return list(out.path.glob(REPLACEMENT_PREFIX + "[0-9a-f]" * _HASH_LENGTH))


def _install(new: TrainingFolder, out: TrainingFolder) -> None:
    """Copy the finished run over the old one. `new` stays whole until the end, so this can be repeated."""
    files = [*model_files(new.path), new.path / METRICS, new.path / SETTINGS]
    with out.replacing_files() as draft:
        for file in files:  # the slow part, which may fill the disk, comes before anything is deleted
            with file.open("rb") as source, (draft / file.name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
        _clear(out)
    for name in START, TENSORBOARD:
        if (new.path / name).is_dir():
            shutil.copytree(new.path / name, out.path / name, dirs_exist_ok=True)
    for path in _replacements(out):  # including those of other, abandoned attempts
        _discard(path)


def _clear(folder: TrainingFolder) -> None:
    """Delete the weights and the run, and leave the user's other files."""
    if folder.is_run():
        for name in _SUBFOLDERS:
            shutil.rmtree(folder.path / name, ignore_errors=True)
    for path in *(folder.path / name for name in (*DEFINING_FILES, METRICS)), *model_files(folder.path):
        path.unlink(missing_ok=True)


def _discard(replacement: Path) -> None:
    (replacement / SETTINGS).unlink(missing_ok=True)  # first, so that a half-deleted run is never resumed
    shutil.rmtree(replacement, ignore_errors=True)
